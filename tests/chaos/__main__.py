"""`python -m tests.chaos`: random faults in a real fleet, and a check of what came of them.

See docs/reference/chaos.md.
"""

import argparse
import json
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from tests.chaos import aftermath, checker, plan
from tests.chaos.evidence import Evidence
from tests.chaos.stage import Stage

FULL, SHORT = (2000, 240), (250, 40)
"""So many dispatches, sent over so many seconds."""
PATIENCE = plan.QUEUE_TIMEOUT + 60
"""For how long after the last answer another is waited for."""


def play(folder, script, *, one_redis):
    """The breaches of each promise."""
    with closing(Stage(folder, script, one_redis=one_redis)) as stage:
        stage.open()
        stage.perform()
        with closing(Evidence(stage)) as evidence:
            await_answers(stage, evidence)
            found = {aftermath.SETTLED: list(aftermath.unsettled(stage))}
            found[aftermath.NO_PROCESS] = list(aftermath.leaked_processes(stage))
            evidence.catch_up()
        (folder / "faults.jsonl").write_text("".join(f"{json.dumps(asdict(blow))}\n" for blow in stage.blows))
        log = aftermath.export_log(stage)
        found[aftermath.DIGEST] = list(aftermath.digest_mismatch(stage, log))
        found[aftermath.NO_KEY] = list(aftermath.leaked_keys(stage))
    events = [json.loads(line) for line in log.read_text().splitlines()]
    conflicts = {event["alarm"]["subject"] for event in events if event.get("alarm", {}).get("code") == "conflict"}
    checked = checker.Checker(script.dispatches, evidence.records, stage.blows, conflicts).check()
    print_counts(script, evidence.records, stage.blows, events, checked.exceptions)
    return {promise: checked.breaches[promise] for promise in checker.PROMISES} | found


def play_unfenced(folder):
    """What the checker makes of steps that ran twice."""
    script = plan.waking_node()
    with closing(Stage(folder, script, fenced=False)) as stage:
        stage.open()
        stage.perform()
        with closing(Evidence(stage)) as evidence:
            await_answers(stage, evidence)
    return checker.Checker(script.dispatches, evidence.records, stage.blows, set()).check().breaches[checker.NOT_TWICE]


def await_answers(stage, evidence):
    judge = checker.Checker(stage.plan.dispatches, evidence.records, stage.blows, set())
    owed, deadline = None, None
    while deadline is None or time.monotonic() < deadline:
        stage.keep_house()
        with_broker = stage.broker.client.exists(*stage.queues, "unacked")
        evidence.catch_up()
        if (now_owed := judge.unanswered()) != owed:
            owed, deadline = now_owed, time.monotonic() + PATIENCE
        if not owed and not with_broker and not stage.broker.client.exists(*stage.queues, "unacked"):
            return
        time.sleep(0.5)


def print_counts(script, records, blows, events, exceptions):
    def show(title, things):
        counts = Counter(things)
        print(f"  {title}: {counts.total()}" + "".join(f", {n} {name}" for name, n in counts.most_common()))

    def shape(canvas):
        return "chords" if max(map(len, canvas.stages)) > 1 else "chains" if canvas.stages[1:] else "single tasks"

    sent = script.dispatches
    show("canvases", map(shape, script.canvases))
    show("dispatches", (each.behaviour for each in sent.values()))
    show("faults", (f"{blow.target.rstrip('0123456789')} ({blow.kind})" for blow in blows))
    show("runs", ("finished" if run.finished else "cut short" for each in sent for run in records[each].runs))
    show("verdicts", (event["verdict"]["reason"] for event in events if event.get("verdict")))
    answers = [records[each].answers[0] for each in sent if records[each].answers]
    show("answers", ("results" if answer.status == "SUCCESS" else answer.value for answer in answers))
    failures = [event.get("detail", "") for event in events if event["kind"] == "dispatch.failed"]
    print(f"  failed by queue_timeout: {sum('queue_timeout' in detail for detail in failures)}")
    for name in checker.EXCEPTIONS:
        print(f"  {name}: {len(exceptions[name])}", *sorted(exceptions[name])[:10])


def report(promise, breaches):
    print(f"{'FAILED' if breaches else 'passed'}  {promise}")
    for breach in breaches[:15]:
        print(f"          {breach[:300]}")
    if breaches[15:]:
        print(f"          and {len(breaches) - 15} more")
    return not breaches


def main():
    parser = argparse.ArgumentParser(prog="ops/test chaos", description=__doc__)
    parser.add_argument("--short", action="store_true", help=f"{SHORT[0]} dispatches, not {FULL[0]}")
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000), help="default: a new one")
    parser.add_argument("--one-redis", action="store_true", help="keep ledger, broker and results on one server")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    sys.stdout.reconfigure(line_buffering=True)
    folder, began = Path(tempfile.mkdtemp(prefix="chaos-")), time.monotonic()

    print(f"Seed {options.seed}, in {folder}")
    script = plan.at_random(options.seed, *(SHORT if options.short else FULL))
    outcomes = [report(*each) for each in play(folder / "fenced", script, one_redis=options.one_redis).items()]

    print("With the fence taken out, a frozen node wakes after its work has been done elsewhere")
    caught = play_unfenced(folder / "unfenced")
    print(f"  breaches of '{checker.NOT_TWICE}': {len(caught)}", *(f"such as {each}" for each in caught[:1]), sep=", ")
    outcomes.append(report("the checker fails without the fence", [] if caught else ["it found nothing"]))

    if all(outcomes):
        shutil.rmtree(folder)
    else:
        print(f"Notes, faults, events and logs are kept in {folder}")
    print(f"Seed {options.seed} took {time.monotonic() - began:.0f} s")
    print(f"{sum(outcomes)} passed, {len(outcomes) - sum(outcomes)} failed")
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
