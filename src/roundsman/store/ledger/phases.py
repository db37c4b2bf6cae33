"""The phases of a ledger row, and every change of phase that a script may make.

The ledger's property test fails on a change that is not listed here, and the manual's table is checked against this.
"""

from typing import Literal, NamedTuple

Phase = Literal["sending", "queued", "running", "handed", "finishing", "answering", "settled"]

MEANINGS: dict[Phase, str] = {
    "sending": "Only the ledger has its message, which is sent once any backoff or suspension is over",
    "queued": "The broker has its message, or a node has it and has not started it",
    "running": "A node has claimed it",
    "handed": "The task has sent its own retry or replacement, which no node has received yet",
    "finishing": "Its body has ended, and its node is storing the outcome",
    "answering": "It has ended, and a node has yet to tell its waiters",
    "settled": "Nothing more is owed",
}


class Transition(NamedTuple):
    script: str
    before: tuple[Phase | None, ...]
    """None stands for no row."""
    after: tuple[Phase, ...]
    when: str


_LIVE: tuple[Phase, ...] = ("sending", "queued", "running", "handed", "finishing")

TRANSITIONS = (
    Transition("receive", (None, "settled"), ("queued",), "A node receives a new message, or one is overdue"),
    Transition("receive", ("sending", "running", "handed"), ("queued",), "It receives a resend, retry or replacement"),
    Transition("receive", ("finishing", "answering"), ("queued",), "It receives a message that we had given up on"),
    Transition("receive", ("running", "handed"), ("sending",), "It receives the retry of a suspended task"),
    Transition("enrol", (None, "settled"), ("running",), "A terminal is watched"),
    Transition("claim", ("sending", "queued"), ("running",), "The task is about to start"),
    Transition("claim", ("answering", "settled"), ("running",), "A node starts a task that we had given up on"),
    Transition("commit", ("running",), ("finishing",), "Its body has ended"),
    Transition("complete", ("running",), ("settled",), "Its body has returned, and only its result follows"),
    Transition("leave", (None, "settled", *_LIVE), ("settled",), "Its node has stored the outcome"),
    Transition("leave", (None, "settled", *_LIVE[:3]), ("handed",), "It has sent its own retry or replacement"),
    Transition("leave", (None, "settled", *_LIVE), ("queued", "sending"), "Its message goes back to the broker"),
    Transition("leave", ("finishing",), ("answering",), "The result backend would not take the outcome"),
    Transition("requeue", (*_LIVE[:4], "answering", "settled"), ("sending",), "The next attempt is opened"),
    Transition("requeue", ("running",), ("queued",), "The broker's own redelivery is the next attempt"),
    Transition("requeue", ("finishing",), ("answering",), "Its node died before it stored the outcome"),
    Transition("hold", ("queued",), ("sending",), "It is suspended before its start"),
    Transition("park", ("queued",), ("sending",), "It is about to start while its account is parked"),
    Transition("sent", ("sending",), ("queued", "running"), "The message is sent, or the terminal started"),
    Transition("end", _LIVE, ("answering", "settled"), "It is failed, stopped, cancelled or forgotten"),
    Transition("answered", ("answering",), ("settled",), "Its waiters have been told"),
)


def is_legal(script: str, before: Phase | None, after: Phase | None) -> bool:
    """Any script may leave the phase as it is."""
    return before == after or any(
        script == each.script and before in each.before and after in each.after for each in TRANSITIONS
    )
