"""What came of each case on one side, in terms that hold no random id and no winner of a race."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.differential.older_celery import in_fixed_order

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@dataclass
class Outcome:
    bodies: Counter = field(default_factory=Counter)
    answers: dict = field(default_factory=dict)
    crashes: list = field(default_factory=list)


def read_outcomes(fleet, programs):
    """By case number. Call it when the fleet is idle."""
    outcomes = {program.case.number: Outcome() for program in programs}
    watched = {program.case.number: {"the program": program.watched} for program in programs}
    returned = defaultdict(set)
    for note in fleet.notes():
        if note["what"] == "returned":
            returned[note["id"]].add(json.dumps(note["value"]))
            continue
        number = int(note["label"].partition(".")[0])
        if note["what"] == "ran":
            outcomes[number].bodies[_body(note)] += 1
        elif note["what"] == "sent":
            watched[number][f"sender {note['label']}"] = note["ids"]
        else:
            outcomes[number].crashes.append(note["traceback"])
    for number, senders in watched.items():
        outcomes[number].answers = {
            f"result {index} of {sender}, task {position}": _answer(fleet.app.backend, task_id, returned[task_id])
            for sender, results in senders.items()
            for index, task_ids in enumerate(results, 1)
            for position, task_id in enumerate(task_ids, 1)
        }
    for program in programs:
        if program.refusals:
            outcomes[program.case.number].answers["sending"] = ", ".join(program.refusals)
    return outcomes


def _body(note):
    arguments = UUID.sub("<id>", ", ".join(map(repr, note["args"])))
    return f"{note['name']} {note['label']}({arguments})" + (f", retry {note['retries']}" if note["retries"] else "")


def _answer(backend, task_id, returned):
    meta = backend.get_task_meta(task_id, cache=False)
    state, result = meta["status"], meta["result"]
    if isinstance(result, BaseException):
        # An id that has expired once is called revoked from then on, but only by the worker that saw it expire.
        described = f"{state} {result!r}".replace("TaskRevokedError('expired')", "TaskRevokedError('revoked')")
        return UUID.sub("<id>", described)
    value = json.dumps(in_fixed_order(result))
    # Of several tasks with one id, any may be the one whose value stays.
    return f"{state} {' or '.join(sorted(returned)) if value in returned else value}"
