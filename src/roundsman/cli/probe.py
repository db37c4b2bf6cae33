"""`roundsman probe`."""

import time

import click
import msgspec

from roundsman.cli.options import config_option, json_option, open_store, print_json
from roundsman.core.events import Probe
from roundsman.core.views import probe_view
from roundsman.errors import RoundsmanError
from roundsman.supervisor import cases
from roundsman.supervisor.app import App
from roundsman.supervisor.context import Context
from roundsman.supervisor.jobs import Answer, describe_probe


@click.command()
@click.argument("dispatch_id", metavar="ID")
@json_option
@config_option
def probe(dispatch_id: str, as_json: bool) -> None:
    """Look at a dispatch, change nothing, and print one JSON result. What fails is `unknown`, with exit status 0."""
    try:
        answer = _probe_dispatch(dispatch_id)
    except RoundsmanError as error:
        unknown = Probe(probed_at=time.time(), status="unknown", stall_reason=str(error))
        answer = msgspec.to_builtins(probe_view(dispatch_id, 1, unknown)) | {"attempt": None}
    print_json(answer)


def _probe_dispatch(dispatch_id: str) -> Answer:
    with open_store() as store:
        context = Context(App(lambda: store.settings))
        [case] = cases.gather(context, [dispatch_id])
        cases.probe(context, [case], store.now())
        return describe_probe(context, case)
