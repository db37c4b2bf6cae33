"""`roundsman events`: the retained log, and the entries that were set aside."""

import sys

import click
import msgspec

from roundsman.cli.options import config_option, json_option, open_store, plain, print_json
from roundsman.core.events.intake import export_event
from roundsman.core.events.records import Event
from roundsman.core.times import format_duration, format_time, parse_since
from roundsman.store.connection import Store
from roundsman.store.fleet import lookup
from roundsman.store.log.rejected import read_counts, read_rejected
from roundsman.store.log.streams import LogReader


@click.command()
@click.argument("dispatch_id", metavar="[ID]", required=False)
@click.option("--session", metavar="ID", help="Only this session's events.")
@click.option("--since", metavar="WHEN", help="Only what arrived after a time, or within a duration such as 10m.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing events as they arrive.")
@click.option("--rejected", is_flag=True, help="List the entries that were set aside, and why.")
@json_option
@config_option
def events(
    dispatch_id: str | None,
    session: str | None,
    since: str | None,
    follow: bool,
    rejected: bool,
    as_json: bool,
) -> None:
    """Print the event log, or that of dispatch ID, in order of arrival. With --json, `roundsman replay` reads it."""
    if rejected and (dispatch_id or session or follow):
        raise click.UsageError("--rejected goes with --since and --json only.")
    with open_store() as store:
        start = parse_since(since, store.now()) if since else 0.0
        if rejected:
            _print_rejected(store, start, as_json)
            return
        reader = LogReader(store, dispatch_id and lookup.resolve(store, dispatch_id), session)
        reader.skip_to(start)
        output = sys.stdout.buffer
        for event in reader.follow() if follow else reader.read():
            output.write((msgspec.json.encode(export_event(event)) if as_json else _describe(event).encode()) + b"\n")
            if follow:
                output.flush()
        output.flush()


def _print_rejected(store: Store, start: float, as_json: bool) -> None:
    kept = [each for each in read_rejected(store) if each.received_at >= start]
    for each in kept:
        if as_json:
            print_json(msgspec.structs.asdict(each) | {"received_at": format_time(each.received_at)})
        else:
            click.echo(plain(f"{_timestamp(each.received_at)}  {each.stream} {each.entry_id}  {each.reason}"))
    if not as_json:
        click.echo(f"{len(kept):,} shown, of {read_counts(store).rejected:,} set aside so far.")


def _describe(event: Event) -> str:
    subject = f"{event.dispatch_id}#{event.attempt}" if event.dispatch_id else event.session_id or "-"
    details = " ".join(" ".join(filter(None, _details(event))).split())
    return plain(f"{_timestamp(event.ts)}  {' '.join(subject.split())}  {event.kind}  {details}".rstrip())


def _details(event: Event) -> tuple[str | None, ...]:
    if verdict := event.verdict:
        return f"{verdict.reason}, {verdict.action}:", verdict.summary
    if recovery := event.recovery:
        return None if recovery.done else "no", f"{recovery.action}:", recovery.detail
    if probe := event.probe:
        return probe.status, probe.stall_reason
    if alarm := event.alarm:
        return "cleared" if alarm.cleared else None, f"{alarm.code}:", alarm.message
    if gap := event.gap:
        return gap.cause, f"for {format_duration(gap.end - gap.start)}" if gap.start else "until now"
    excerpt = event.call.get("excerpt") if event.call else None
    named = (event.task, event.node, event.agent_role, event.step, event.tool_name, excerpt, event.name)
    return *named, event.status, event.outcome, event.detail, f"x{event.count}" if event.count > 1 else None


def _timestamp(seconds: float) -> str:
    whole, milliseconds = divmod(int(seconds * 1000), 1000)
    return f"{format_time(whole).removesuffix('Z')}.{milliseconds:03d}Z"
