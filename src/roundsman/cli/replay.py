"""`roundsman replay`: what the stuck rules make of an exported log."""

from collections import Counter
from collections.abc import Iterator
from textwrap import indent

import click

from roundsman.cli.logfile import read_log
from roundsman.cli.options import config_option, json_option, now_option, one_line, plain, print_json
from roundsman.core.rules import replay as replaying
from roundsman.core.times import format_duration, format_time
from roundsman.core.views import DispatchView, VerdictView
from roundsman.core.views.wording import counted
from roundsman.settings import load_settings

_WOULD = {
    "compact_and_resume": "would be compacted and resumed",
    "requeue": "would be stopped, and requeued if it may run again",
    "fail": "would be failed for good",
    "park": "would be parked until the limit resets",
    "notify": "would be reported to a person",
}


@click.command()
@click.argument("file")
@now_option
@json_option
@config_option
def replay(file: str, now: float | None, as_json: bool) -> None:
    """Tell what would have been stopped in a log, when and why.

    FILE holds one event a line, as `roundsman events --json` prints them; - is standard input. Try thresholds with
    --config. --now defaults to the last event's time. No Redis is needed.
    """
    settings = load_settings()
    events = read_log(file, _warn)
    if not events:
        _warn("the log holds no events; export one with `roundsman events --json`")
    result = replaying.replay(events, settings.rulebook, settings.stale_after, now)
    if as_json:
        print_json(result)
    elif events:
        click.echo(plain("\n".join(_report_lines(result, len(events)))))


def _warn(message: str) -> None:
    click.echo(f"roundsman: {plain(message)}", err=True)


def _report_lines(result: replaying.Replay, events: int) -> Iterator[str]:
    fleet = result.fleet
    yield (
        f"Replayed {counted(events, 'event')} of {counted(len(fleet.dispatches), 'dispatch', 'es')} "
        f"and {counted(len(fleet.sessions), 'session')}, up to {format_time(fleet.now.timestamp())}."
    )
    dispatches = {dispatch.dispatch_id: dispatch for dispatch in fleet.dispatches}
    for verdict in result.verdicts:
        yield ""
        yield from _describe(verdict, dispatches[verdict.dispatch_id])
    yield ""
    if reasons := Counter(verdict.reason for verdict in result.verdicts):
        judged = counted(len({verdict.dispatch_id for verdict in result.verdicts}), "dispatch", "es")
        tally = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common())
        yield f"{counted(len(result.verdicts), 'verdict')} on {judged}: {tally}."
    else:
        yield "No verdicts: nothing would have been stopped."
    yield f"Digest {result.digest}"


def _describe(verdict: VerdictView, dispatch: DispatchView) -> Iterator[str]:
    task = f" ({dispatch.task})" if dispatch.task else ""
    subject = one_line(f"{verdict.dispatch_id}{task}")
    yield f"{format_time(verdict.at.timestamp())}  {subject}, attempt {verdict.attempt}, {_WOULD[verdict.action]}"
    yield f"  {verdict.reason}: {one_line(verdict.summary)}"
    if verdict.evidence:
        yield indent(verdict.evidence, "    ")
    # Work that went on to complete is the sign of a threshold that is too tight.
    attempt = next((each for each in dispatch.attempts if each.attempt == verdict.attempt), None)
    if attempt and attempt.ended_at and attempt.ended_at >= verdict.at:
        later = format_duration((attempt.ended_at - verdict.at).total_seconds())
        yield f"  In the log, this attempt ended {later} later, as {attempt.state}."
