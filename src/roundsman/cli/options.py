"""What every command shares: `--config`, `--json`, the way to Redis, and safe printing."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click
import msgspec

from roundsman.core.times import parse_time
from roundsman.errors import BadInput
from roundsman.settings import CONFIG_VARIABLE, load_settings

if TYPE_CHECKING:
    from roundsman.store.connection import Store

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _use_config(_context: click.Context, _option: click.Parameter, path: str | None) -> None:
    # Through the environment, `load_settings()` finds it both here and in the processes we start.
    if path:
        os.environ[CONFIG_VARIABLE] = path


def _read_time(_context: click.Context, _option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else parse_time(text)
    except BadInput as error:
        raise click.BadParameter(f"{error}.") from None


config_option = click.option(
    "--config", metavar="FILE", callback=_use_config, expose_value=False, help="Settings file [roundsman.toml]."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
now_option = click.option("--now", metavar="TIME", callback=_read_time, help="The moment to judge from.")


@contextmanager
def open_store() -> Iterator["Store"]:
    from roundsman.store.connection import Store

    store = Store(load_settings())
    try:
        store.check_format()
        with store.explained():
            yield store
    finally:
        store.close()


def print_json(value: object) -> None:
    click.echo(msgspec.json.encode(value))


def plain(text: str) -> str:
    """Text from tasks and agents, made unable to steer a terminal."""
    return _CONTROL.sub("\ufffd", text)


def one_line(text: str) -> str:
    return plain(" ".join(text.split()))
