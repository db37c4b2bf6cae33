"""`roundsman hooks install` and `uninstall`: our entries in an agent CLI's settings file, and nothing else in it."""

import os
import re
import shlex
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from roundsman.agents import find_agent
from roundsman.agents.base import Agent
from roundsman.agents.settings_text import SettingsText
from roundsman.cli.options import config_option, json_option, plain, print_json
from roundsman.core.text import decode_text, encoding_of
from roundsman.errors import BadInput
from roundsman.settings import config_path, load_settings

LARGEST_FILE = 4 * 1024 * 1024

_OUR_COMMAND = re.compile(r"""(?:^|[/\s'"])(?:roundsman-hook|-m roundsman\.hook)['"]? """)


@click.group()
def hooks() -> None:
    """Make interactive agent sessions appear in the fleet."""


def _subcommand(function: Callable[..., None]) -> click.Command:
    for decorate in (
        config_option,
        json_option,
        click.option("--file", type=click.Path(path_type=Path), help="Change this file instead."),
        click.option("--project", is_flag=True, help="Change the settings of the project in this folder, not yours."),
        click.argument("name", metavar="AGENT"),
    ):
        function = decorate(function)
    return hooks.command()(function)


@_subcommand
def install(name: str, project: bool, file: Path | None, as_json: bool) -> None:
    """Add our hooks to the settings of AGENT: claude, codex, gemini or cursor."""
    agent = find_agent(name)
    load_settings()
    file, command = file or _settings_file(agent, project), _hook_command(agent)
    changed = _rewrite(file, agent, command)
    advice = [agent.hook_advice]
    if variables := [name for name in ("ROUNDSMAN_REDIS_URL", "ROUNDSMAN_NAMESPACE") if os.environ.get(name)]:
        advice.append(f"The agent needs {' and '.join(variables)} in its environment too.")
    if as_json:
        print_json({"agent": name, "file": str(file), "changed": changed, "command": command, "advice": advice})
    else:
        done = f"Added our hooks to {file}." if changed else f"Our hooks are already in {file}."
        click.echo(plain("\n".join([done, *advice])))


@_subcommand
def uninstall(name: str, project: bool, file: Path | None, as_json: bool) -> None:
    """Take our hooks out of the settings of AGENT."""
    agent = find_agent(name)
    file = file or _settings_file(agent, project)
    changed = _rewrite(file, agent, None)
    if as_json:
        print_json({"agent": name, "file": str(file), "changed": changed})
    else:
        click.echo(plain(f"Took our hooks out of {file}." if changed else f"None of our hooks are in {file}."))


def _settings_file(agent: Agent, project: bool) -> Path:
    return Path(agent.hook_folder if project else agent.user_folder(os.environ), agent.hook_file).absolute()


def _hook_command(agent: Agent) -> str:
    """With whole paths: the agent has neither our virtual environment nor our working directory."""
    script = shutil.which("roundsman-hook", path=sysconfig.get_path("scripts")) or shutil.which("roundsman-hook")
    program = [script] if script else [sys.executable, "-m", "roundsman.hook"]
    config = config_path()
    return shlex.join([*program, agent.name, *(["--config", str(config.absolute())] if config else [])])


def _rewrite(file: Path, agent: Agent, command: str | None) -> bool:
    """Make our hooks call `command`, or with None take them out. Returns whether that changed the file."""
    try:
        raw = b""
        with suppress(FileNotFoundError), file.open("rb") as stream:
            raw = stream.read(LARGEST_FILE + 1)
        if len(raw) > LARGEST_FILE:
            raise ValueError("it is over 4 MiB")
        settings = SettingsText(decode_text(raw))
        present = settings.values.get("hooks") or {}
        wanted = _with_ours(present, agent, command)
        if wanted == present:
            return False
        for member, value in agent.hook_file_header.items():
            settings = SettingsText(settings.with_member(member, settings.values.get(member, value)))
        # Cursor refuses a file that has a version and no hooks.
        text = settings.with_member("hooks", wanted if wanted or agent.hook_file_header else None)
        _replace(file.resolve(), text.encode(encoding_of(raw)))
    except OSError as error:
        raise BadInput(f"cannot change {file}: {error.strerror}; check the path and its permissions") from None
    except (ValueError, RecursionError) as error:
        cause = "it nests too deeply" if isinstance(error, RecursionError) else error
        raise BadInput(f"cannot edit {file} as JSON settings ({cause}); it is unchanged: mend it and retry") from None
    return True


def _with_ours(present: object, agent: Agent, command: str | None) -> dict[str, Any]:
    if not isinstance(present, dict):
        raise ValueError('"hooks" is not an object')
    wanted = dict(present)
    for event in dict.fromkeys([*present, *agent.hook_names]):
        ours = [agent.hook_entry(command)] if command and event in agent.hook_names else []
        entries = present.get(event, [])
        if not isinstance(entries, list):
            if ours:
                raise ValueError(f'"hooks.{event}" is not a list')
            continue
        theirs = _theirs(entries)
        # Codex ties its trust in a hook to the hook's place in the list, so an entry that is right does not move.
        if len(entries) == len(theirs) + len(ours) and [entry for entry in entries if entry not in theirs] == ours:
            continue
        wanted[event] = theirs + ours
        if not wanted[event]:
            del wanted[event]
    return wanted


def _theirs(entries: list[Any]) -> list[Any]:
    kept = []
    for entry in entries:
        if isinstance(entry, dict) and isinstance(group := entry.get("hooks"), list) and group:
            if rest := _theirs(group):
                kept.append(entry | {"hooks": rest})
        elif not (isinstance(entry, dict) and _OUR_COMMAND.search(str(entry.get("command")))):
            kept.append(entry)
    return kept


def _replace(file: Path, content: bytes) -> None:
    """In one step, since a running CLI may read the file at any moment."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".roundsman-") as folder:
        draft = Path(folder, file.name)
        with draft.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if file.exists():
            shutil.copymode(file, draft)
            with suppress(PermissionError):
                os.chown(draft, file.stat().st_uid, file.stat().st_gid)
        draft.replace(file)
