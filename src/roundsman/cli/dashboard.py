"""`roundsman dashboard`."""

import re
from contextlib import closing
from importlib.util import find_spec

import click

from roundsman.cli.options import config_option, plain
from roundsman.errors import RoundsmanError, Unreachable
from roundsman.settings import load_settings

DEFAULT_PORT = 8765


def _read_token(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    # A secret that was read from a file often ends in a newline.
    token = (text or "").strip()
    if not re.fullmatch("[!-~]*", token):
        raise click.BadParameter("it must be ASCII with no spaces; `openssl rand -hex 24` makes a good one.")
    return token or None


def _read_flower(_context: click.Context, _option: click.Parameter, url: str | None) -> str | None:
    if url and not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
        raise click.BadParameter("write it like http://localhost:5555, with no login: every viewer sees it.")
    return url.rstrip("/") if url else None


@click.command()
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", help="Any but loopback needs a token [127.0.0.1].")
@click.option(
    "--port",
    default=DEFAULT_PORT,
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help=f"0 picks a free one [{DEFAULT_PORT}].",
)
@click.option(
    "--token",
    envvar="ROUNDSMAN_DASHBOARD_TOKEN",
    metavar="SECRET",
    callback=_read_token,
    help="What viewers must give [ROUNDSMAN_DASHBOARD_TOKEN].",
)
@click.option("--flower", metavar="URL", callback=_read_flower, help="Where a browser finds Flower, for links to it.")
@click.option("-A", "--app", metavar="APP", help="Your Celery app, for the health report's schedules.")
@config_option
def dashboard(host: str, port: int, token: str | None, flower: str | None, app: str | None) -> None:
    """Serve the live web page: what needs a person, the fleet, and its health."""
    if not all(map(find_spec, ("starlette", "uvicorn"))):
        raise RoundsmanError("the dashboard needs the `web` extra; install Roundsman with it, as roundsman[web]")
    from roundsman.cli.fleet_app import load_app
    from roundsman.cli.health.beat import read_beat
    from roundsman.client import Client
    from roundsman.store.connection import Store
    from roundsman.web.app import create_app
    from roundsman.web.pages import Pages
    from roundsman.web.server import listen, server_for, url_of

    settings = load_settings()
    with listen(host, port, token) as listener, closing(Store(settings)) as store, Client() as client:
        notes: list[str] = []
        schedules = read_beat(load_app(app), settings.rulebook, notes.append) if app else []
        try:
            store.check_format()
        except Unreachable as error:
            click.echo(f"roundsman: {plain(str(error))}. The page says so until it answers.", err=True)
        click.echo(f"The dashboard is at {url_of(listener)}")
        server_for(create_app(Pages(store, flower, schedules, notes), client, token)).run([listener])
