"""The entry point. Commands load on demand, so that each pays only for its own imports."""

import os
import sys
from importlib import import_module

import click

from roundsman.cli.options import config_option, one_line
from roundsman.errors import RoundsmanError

_MODULES = {
    "cancel": "many",
    "check": "triggers",
    "compact": "triggers",
    "dashboard": "dashboard",
    "demo": "demo",
    "dismiss": "many",
    "doctor": "doctor",
    "events": "events",
    "fail": "triggers",
    "health": "health",
    "hooks": "hooks",
    "logs": "transcript",
    "node": "node",
    "probe": "probe",
    "rebuild": "rebuild",
    "replay": "replay",
    "reply": "run",
    "report": "report",
    "requeue": "many",
    "resume": "triggers",
    "run": "run",
    "screen": "screen",
    "show": "show",
    "status": "status",
    "stop": "triggers",
    "supervision": "supervision",
    "suspend": "triggers",
    "unwatch": "watch",
    "up": "up",
    "watch": "watch",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = getattr(import_module(f"roundsman.cli.{_MODULES[cmd_name]}"), cmd_name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="roundsman")
@config_option
def roundsman() -> None:
    """Notice stuck and lost Celery tasks, and recover them."""


def main() -> None:
    try:
        sys.exit(roundsman.main(prog_name="roundsman", standalone_mode=False))
    except click.exceptions.Abort:
        sys.exit(130)
    except click.UsageError as error:
        if error.ctx and not error.ctx.args and error.format_message().startswith("Usage:"):
            click.echo(error.format_message(), err=True)
            sys.exit(error.exit_code)
        path = error.ctx.command_path if error.ctx else "roundsman"
        _fail(f"{error.format_message()} See `{path} --help`.", error.exit_code)
    except (click.ClickException, RoundsmanError) as error:
        _fail(str(error), 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _fail(message: str, status: int) -> None:
    click.echo(f"roundsman: {one_line(message)}", err=True)
    sys.exit(status)
