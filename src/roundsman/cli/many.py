"""`requeue`, `cancel` and `dismiss`: for one dispatch, for several, or for all that pass a filter."""

import sys
from collections import Counter, defaultdict
from typing import Any, NamedTuple

import click

from roundsman.cli.options import config_option, json_option, one_line, open_store, print_json
from roundsman.cli.triggers import trigger
from roundsman.core.views import Answer
from roundsman.core.views.wording import counted, short_id, some_of
from roundsman.errors import BadInput, UnknownDispatch
from roundsman.settings import Settings
from roundsman.store.connection import Store
from roundsman.store.fleet import fleet_state, lookup
from roundsman.store.supervisor import alarms
from roundsman.supervisor.choosing import Chosen, choose, chosen
from roundsman.supervisor.jobs import handlers
from roundsman.supervisor.jobs.many import summed_up
from roundsman.supervisor.jobs.triggers import send_many

_MOST_LINES = 20


class _Action(NamedTuple):
    name: str
    done: str
    usual_states: str


def _command(action: _Action) -> click.Command:
    about = (
        f"{getattr(handlers, action.name).__doc__}\n\nGive ids, names or id prefixes; or a filter, and it asks first."
    )

    @click.command(action.name, help=about)
    @click.argument("ids", metavar="[ID]...", nargs=-1)
    @click.option("--state", multiple=True, metavar="STATE", help=f"Filter by state [{action.usual_states}].")
    @click.option("--task", metavar="NAME", help="Filter by task, or by a pattern such as 'shop.*'.")
    @click.option("--reason", help="Filter by a verdict's reason or an exception's class. With ids, as --note.")
    @click.option("--node", metavar="NAME", help="Filter by node.")
    @click.option("--since", metavar="WHEN", help="Filter by when it came to its state, such as 12h.")
    @click.option("--attempt", type=click.IntRange(min=1), help="With one id: act only if this is the latest attempt.")
    @click.option("--note", help="A note for the record, and for the waiters.")
    @click.option("--dry-run", is_flag=True, help="List what it would touch, and change nothing.")
    @click.option("--yes", "-y", is_flag=True, help="Do not ask.")
    @json_option
    @config_option
    def command(
        ids: tuple[str, ...],
        attempt: int | None,
        note: str | None,
        dry_run: bool,
        yes: bool,
        as_json: bool,
        **given: Any,
    ) -> None:
        code = given.pop("alarm", None)
        if ids:
            note = given.pop("reason") or note
        filters = {name: ",".join(value) if name == "state" else value for name, value in given.items() if value}
        if code:
            return _acknowledge(code, ids, as_json, refused=bool(filters or dry_run or attempt))
        if bool(ids) == bool(filters) or (attempt and len(ids) != 1):
            raise click.UsageError("Give either ids, or a filter. --attempt goes with one id.")
        if len(ids) == 1 and not dry_run:
            return trigger(action.name, as_json, ids[0], attempt=attempt, reason=note)
        with open_store() as store:
            found = _named(store, ids) if ids else _filtered(store, action, filters)
        if dry_run:
            return _list(action, found, as_json)
        if not ids and found and not _confirmed(action, found, yes):
            raise click.Abort
        return _act(store.settings, action, found, note, as_json)

    return command


def _named(store: Store, ids: tuple[str, ...]) -> list[Chosen]:
    """One mistyped id stops all, before anything is done."""
    resolved = list(dict.fromkeys(lookup.resolve(store, each) for each in ids))
    found = fleet_state.read_dispatches(store, resolved)
    if unknown := [each for each in resolved if each not in found]:
        raise UnknownDispatch(f"nothing was done, since {UnknownDispatch.of(unknown[0])}")
    return list(map(chosen, found.values()))


def _filtered(store: Store, action: _Action, filters: dict[str, str]) -> list[Chosen]:
    # A run that ends by asking is complete.
    asks = action.name == "dismiss" and filters.get("reason") in ("question", "permission")
    found = choose(store, **{"state": "completed" if asks else action.usual_states} | filters)
    return [each for each in found if action.name in each.actions]


def _list(action: _Action, found: list[Chosen], as_json: bool) -> None:
    if as_json:
        return print_json({"action": action.name, "done": False, "dispatches": found})
    for each in found:
        click.echo(one_line(" ".join(filter(None, (each.dispatch_id, each.state, each.task, each.reason)))))
    return _preview(action, found)


def _preview(action: _Action, found: list[Chosen]) -> None:
    alike = Counter((each.task or "-", each.state, each.reason) for each in found)
    said = [f"Would {action.name} {counted(len(found), 'dispatch', 'es')}{':' if found else '.'}"]
    said += [f"{count:>7,}  {', '.join(filter(None, kind))}" for kind, count in alike.most_common(_MOST_LINES)]
    said += [f"         and {len(alike) - _MOST_LINES:,} more kinds; --dry-run lists all"] * (len(alike) > _MOST_LINES)
    warnings = Counter(each.warning for each in found if each.warning and action.name == "requeue")
    said += [f"For {count:,} of them: {warning}." for warning, count in warnings.items()]
    click.echo("\n".join(each[:9] + one_line(each[9:]) if each.startswith(" ") else each for each in said), err=True)


def _confirmed(action: _Action, found: list[Chosen], yes: bool) -> bool:
    _preview(action, found)
    if yes:
        return True
    try:
        return click.confirm(f"{action.name.capitalize()} them?", err=True)
    except click.Abort:
        if sys.stdin.isatty():
            raise
        raise BadInput("nothing was done, since nobody answered; add --yes to go ahead without being asked") from None


def _act(settings: Settings, action: _Action, found: list[Chosen], note: str | None, as_json: bool) -> None:
    acted: list[str] = []
    declined: list[Answer] = []
    shown = [{"dispatch_id": each.dispatch_id, "seen": each.seen} for each in found]
    try:
        for part in send_many(settings, action.name, shown, note):
            acted += part["acted"]
            declined += part["declined"]
            if sys.stderr.isatty():
                click.echo(f"\r{len(acted) + len(declined):,} of {len(found):,}\r", err=True, nl=False)
    finally:
        if as_json:
            print_json(summed_up(action.name, acted, declined))
        else:
            _tell(action, found, acted, declined)


def _tell(action: _Action, found: list[Chosen], acted: list[str], declined: list[Answer]) -> None:
    click.echo(f"{action.done} {len(acted):,} of {counted(len(found), 'dispatch', 'es')}.")
    by_why = defaultdict(list)
    for each in declined:
        by_why[each["detail"]].append(short_id(each["dispatch_id"]))
    for why, ids in by_why.items():
        click.echo(one_line(f"Not {len(ids):,}, since {why}: {some_of(ids, 5)}"))
    warned = Counter(
        each.warning for each in found if each.warning and each.dispatch_id in acted and action.name == "requeue"
    )
    for warning, count in warned.items():
        click.echo(f"For {count:,} of them: {warning}.")
    if left := len(found) - len(acted) - len(declined):
        click.echo(
            f"It stopped with {left:,} to go, of which the first few may yet be done. It is safe to run it again."
        )


def _acknowledge(code: str, subjects: tuple[str, ...], as_json: bool, *, refused: bool) -> None:
    if refused:
        raise click.UsageError("--alarm goes with the subjects of alarms, and no filter.")
    with open_store() as store:
        found = alarms.acknowledge(store, code, subjects)
    if not found:
        raise BadInput(f"no such alarm is open under the code {code!r:.40}; `roundsman status` lists those that are")
    if as_json:
        return print_json({"action": "acknowledge", "done": True, "subjects": [each.subject for each in found]})
    return click.echo(one_line(f"Acknowledged {code} for {some_of([each.subject for each in found], 5)}."))


requeue = _command(_Action("requeue", "Requeued", "failed"))
cancel = _command(_Action("cancel", "Cancelled", "live"))
dismiss = click.option("--alarm", metavar="CODE", help="Acknowledge these alarms instead; the ids are their subjects.")(
    _command(_Action("dismiss", "Dismissed", "failed"))
)
