"""An attempt with no supervisor behind it, for tests of what `run_agent` and `run_command` report and remember."""

from contextlib import contextmanager

from roundsman.core.events.records import Event, Verdict
from roundsman.node.task.reporter import Reporter, in_context


class NotingReporter(Reporter):
    dispatch_id = "d1"
    steered = True

    def __init__(self, slots=None, attempt=1, reason=None):
        super().__init__()
        self.slots = {} if slots is None else slots
        self.attempt = attempt
        self.last_verdict = reason and Verdict(reason=reason, action="requeue", at=0, summary="it was stuck")
        self.events = []
        self.signs_of_life = 0
        self.on_event = lambda event: None

    def emit(self, kind, **fields):
        self.events.append(Event(event_id="", ts=0, kind=kind, **fields))
        self.on_event(self.events[-1])

    def touch_passively(self):
        self.signs_of_life += 1

    def load(self, slot):
        return self.slots.get(slot)

    def save(self, slot, value):
        self.slots[slot] = value

    def of_kind(self, kind):
        return [event for event in self.events if event.kind == kind]

    def next_attempt(self, reason="lost"):
        return NotingReporter(self.slots, self.attempt + 1, reason)

    @contextmanager
    def current(self):
        token = in_context.set(self)
        try:
            yield self
        finally:
            in_context.reset(token)
