"""What happened, from the tasks' notes and the broker's append-only file. Roundsman writes neither."""

import json
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime

import hiredis

RESULT_KEY = b"celery-task-meta-"
READY = ("SUCCESS", "FAILURE", "REVOKED")


def stamp(headers, **_):
    """For every process that sends the run's tasks."""
    headers["sent_at"] = time.time()


@dataclass
class Run:
    """One execution of a task's body."""

    number: int
    attempt: int
    leg: int
    node: str
    given: object
    started: float
    finished: float | None = None


@dataclass(frozen=True)
class Answer:
    status: str
    value: str
    """What was returned, or the name of the error."""
    text: str = field(default="", compare=False)
    at: float = field(default=0.0, compare=False)


@dataclass
class Record:
    """All that is known of one dispatch."""

    runs: list[Run] = field(default_factory=list)
    receipts: list[tuple[str, float]] = field(default_factory=list)
    """The node, and the time."""
    answers: list[Answer] = field(default_factory=list)
    """Every final result that was ever stored, in order."""
    errbacks: int = 0
    pushed: Counter = field(default_factory=Counter)
    """By leg: how often a message was put on a queue."""
    sent_at: float = 0.0
    """By the header that its first sender gave it."""


class Evidence:
    def __init__(self, stage):
        self.records = defaultdict(Record)
        self._queues = {queue.encode() for queue in stage.queues}
        self._notes = (stage.folder / "notes.jsonl").open("a+b")
        self._notes.seek(0)
        self._broker_file = next(path for path in stage.broker.folder.rglob("*.aof") if ".base." not in path.name).open(
            "rb"
        )
        self._commands, self._half_line = hiredis.Reader(), b""

    def catch_up(self):
        """Only once the faults are over, for a Redis that starts may cut off the end of its file."""
        *lines, self._half_line = (self._half_line + self._notes.read()).split(b"\n")
        for line in lines:
            self._take_note(**json.loads(line))
        self._commands.feed(self._broker_file.read())
        while command := self._commands.gets():
            self._take_command(command[0].upper(), *command[1:])

    def close(self):
        self._notes.close()
        self._broker_file.close()

    def _take_note(self, what, node, at, run=None, **facts):
        record = self.records[facts.pop("id")]
        if what == "started":
            record.runs.append(Run(run, node=node, started=at, **facts))
        elif what == "finished":
            next(each for each in record.runs if each.number == run).finished = at
        elif what == "received":
            record.receipts.append((node, at))
        elif what == "errback":
            record.errbacks += 1

    def _take_command(self, name, key=b"", *values):
        if name in (b"SET", b"SETEX") and key.startswith(RESULT_KEY):
            stored = json.loads(values[name == b"SETEX"])
            if stored["status"] in READY:
                self.records[key.removeprefix(RESULT_KEY).decode()].answers.append(_answer(stored))
        elif name in (b"LPUSH", b"RPUSH") and key in self._queues:
            headers = json.loads(values[0])["headers"]
            record = self.records[headers["id"]]
            record.pushed[headers["retries"]] += 1
            record.sent_at = record.sent_at or headers["sent_at"]


def _answer(stored):
    result = stored["result"]
    if stored["status"] == "SUCCESS":
        return Answer("SUCCESS", result)
    at = datetime.fromisoformat(stored["date_done"]).timestamp()
    return Answer(stored["status"], result["exc_type"], str(result["exc_message"]), at)
