"""`roundsman logs`: what the agents of a dispatch said and did."""

import time
from datetime import datetime
from textwrap import indent

import click

from roundsman.cli.node import is_waiting
from roundsman.cli.options import config_option, json_option, open_store, plain, print_json
from roundsman.errors import BadInput, RoundsmanError, UnknownDispatch, Unreachable
from roundsman.programs.reading import TranscriptReader
from roundsman.store.connection import Store
from roundsman.store.fleet import lookup
from roundsman.store.ledger.rows import read_row
from roundsman.store.nodes.transcripts import Entry

EVERY = 0.5
LINES_OF_A_CALL = 6


@click.command()
@click.argument("dispatch_id", metavar="ID")
@click.option("--follow", "-f", is_flag=True, help="Go on printing until the run ends.")
@click.option("--full", is_flag=True, help=f"Do not cut calls and their results to {LINES_OF_A_CALL} lines.")
@json_option
@config_option
def logs(dispatch_id: str, follow: bool, full: bool, as_json: bool) -> None:
    """Show what the agent of a run said and did. The node that ran it keeps that."""
    with open_store() as store:
        dispatch_id = lookup.resolve(store, dispatch_id)
        reader = TranscriptReader(store, dispatch_id)
        while True:
            goes_on = follow and _is_live(store, dispatch_id)
            for entry in reader.new_entries():
                if as_json:
                    print_json(entry)
                else:
                    click.echo(plain(_describe(entry, full=full)))
            if not goes_on:
                break
            time.sleep(EVERY)
        if not reader.written_at:
            raise nothing_found(store, reader, dispatch_id)
        if reader.troubles and lookup.is_on_record(store, dispatch_id):
            raise Unreachable(f"a part may be missing: {_troubles(reader)}")


def nothing_found(store: Store, reader: TranscriptReader, dispatch_id: str) -> RoundsmanError:
    if reader.troubles:
        return Unreachable(f"no transcript of {dispatch_id} can be read: {_troubles(reader)}")
    if lookup.is_on_record(store, dispatch_id):
        return BadInput(f"{dispatch_id} has no transcript; only `roundsman run` and run_agent leave one")
    if waits_for_a_node(store, dispatch_id):
        return BadInput(f"{dispatch_id} waits for a node, and has no transcript yet")
    return UnknownDispatch.of(dispatch_id)


def _troubles(reader: TranscriptReader) -> str:
    return "; ".join(f"{host} {trouble}" for host, trouble in reader.troubles.items())


def _is_live(store: Store, dispatch_id: str) -> bool:
    # The row is read last, since a run gets its row before its result loses that state.
    waits = read_row(store, dispatch_id) is None and waits_for_a_node(store, dispatch_id)
    row = read_row(store, dispatch_id)
    return not row.ended if row else waits


def waits_for_a_node(store: Store, dispatch_id: str) -> bool:
    from roundsman.supervisor.app import App

    with App(lambda: store.settings) as app:
        return is_waiting(app, dispatch_id)


def _describe(entry: Entry, *, full: bool) -> str:
    lines = entry.text.strip("\n").splitlines()
    if entry.tool and not full:
        more = [f"[{len(lines) - LINES_OF_A_CALL} more lines]"] if lines[LINES_OF_A_CALL:] else []
        lines = [line if len(line) <= 200 else f"{line[:199]}…" for line in lines[:LINES_OF_A_CALL]] + more
    who = {
        "note": f"attempt {entry.attempt}" if (entry.attempt or 1) > 1 else "roundsman",
        "said": "agent",
        "call": entry.tool,
        "result": "  result" if entry.outcome in ("ok", "unknown") else f"  {entry.outcome}".replace("_", " "),
    }.get(entry.kind, entry.kind)
    speaker = f"[{entry.subagent}] {who}" if entry.subagent else who
    first = f"{datetime.fromtimestamp(entry.at).astimezone():%H:%M:%S} {speaker}: {''.join(lines[:1])}"
    return "\n".join([first, *(indent(line, " " * 13) for line in lines[1:])])
