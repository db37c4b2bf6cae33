"""The triggers that act on a dispatch, by hand."""

import click

from roundsman.cli.options import config_option, json_option, open_store, plain, print_json
from roundsman.cli.transcript import waits_for_a_node
from roundsman.errors import BadInput, UnknownDispatch
from roundsman.store.fleet import lookup
from roundsman.supervisor.jobs import handlers
from roundsman.supervisor.jobs.triggers import send


def trigger(name: str, as_json: bool, dispatch_id: str | None, *, known: bool = True, **arguments: object) -> None:
    """Send it and print its answer. With `known`, the id must be on record."""
    with open_store() as store:
        if known and dispatch_id and not lookup.is_on_record(store, dispatch_id := lookup.resolve(store, dispatch_id)):
            if waits_for_a_node(store, dispatch_id):
                raise BadInput(f"{dispatch_id} waits for a node, and can be acted on only once one has taken it")
            raise UnknownDispatch.of(dispatch_id)
    given = {key: value for key, value in {"dispatch_id": dispatch_id, **arguments}.items() if value is not None}
    answer = send(store.settings, name, **given)
    if as_json:
        return print_json(answer)
    lead = f"{dispatch_id}: " if dispatch_id else ""
    click.echo(plain(f"{lead}{'' if answer['done'] else 'nothing done: '}{answer['detail']}"))
    for verdict in () if dispatch_id else answer.get("verdicts", ()):
        click.echo(plain(f"{verdict['dispatch_id']}: {verdict['reason']}: {verdict['summary']}"))
    return None


def _acting(command_name: str, name: str) -> click.Command:
    @click.command(command_name, help=getattr(handlers, name).__doc__)
    @click.argument("dispatch_id", metavar="ID")
    @click.option("--attempt", type=click.IntRange(min=1), help="Act only if this is still the latest attempt.")
    @click.option("--reason", help="A note for the record, and for the waiters.")
    @json_option
    @config_option
    def command(dispatch_id: str, attempt: int | None, reason: str | None, as_json: bool) -> None:
        trigger(name, as_json, dispatch_id, attempt=attempt, reason=reason)

    return command


@click.command(help=handlers.check.__doc__)
@click.argument("dispatch_id", metavar="[ID]", required=False)
@json_option
@config_option
def check(dispatch_id: str | None, as_json: bool) -> None:
    trigger("check", as_json, dispatch_id)


compact = _acting("compact", "compact_and_resume")
fail = _acting("fail", "fail")
suspend = _acting("suspend", "suspend")
resume = _acting("resume", "resume")
stop = _acting("stop", "stop")
