"""What the demo shows, and how it tells whether that really happened."""

from typing import NamedTuple
from uuid import uuid4

from msgspec import Struct, field

from roundsman.core.views import DispatchView
from roundsman.errors import DispatchFailed

_RECOVERIES = ("compact_and_resume", "requeue", "fail")


class Outcome(Struct, frozen=True):
    state: str
    attempts: int
    verdicts: list[str]
    recoveries: list[str]
    answer: object
    """What a waiter gets from the result backend."""


class Example(NamedTuple):
    name: str
    task: str
    description: str
    conclusion: str
    expected: Outcome
    next_task: str | None = None
    """The next task of its chain, whose answer is the one that counts."""


HEALTHY = Example(
    "healthy",
    "demo.healthy",
    "is silent for 6 s, inside a tool call",
    "a healthy task was left alone",
    Outcome("completed", 1, [], [], "212 tests passed"),
)
HUNG = Example(
    "hung",
    "demo.hangs",
    "hangs at page 4 of 6",
    "a hung task was requeued from its checkpoint",
    Outcome("completed", 2, ["inactivity"], ["requeue"], {"first_page": 4, "last_page": 6}),
)
LOOPING = Example(
    "looping",
    "demo.loops",
    "makes the same search again and again",
    "a looping task was compacted and resumed",
    Outcome("completed", 1, ["loop"], ["compact_and_resume"], "found it in settings.py"),
)
RESUMED = Example(
    "resumed",
    "demo.agent",
    "is an agent that gets SIGKILL in its 4th tool call of 6",
    "a killed agent resumed, and paid for no finished call twice",
    Outcome("completed", 2, ["lost"], ["requeue"], {"model_calls": 7, "tool_calls": 7}),
)
KILLED = Example(
    "killed",
    "demo.crunch",
    "is the first of a chain, and its node gets SIGKILL",
    "a killed node's chain completed on the other",
    Outcome("completed", 2, ["lost"], ["requeue"], "report on 4 batches"),
    next_task="demo.report",
)
HOPELESS = Example(
    "hopeless",
    "demo.hopeless",
    "hangs every time, with a budget of 2 requeues",
    "a hopeless task failed for good",
    Outcome("failed", 3, ["inactivity"] * 3, ["requeue", "requeue", "fail"], "DispatchFailed (inactivity)"),
)
EXAMPLES = (HEALTHY, HUNG, LOOPING, RESUMED, KILLED, HOPELESS)


class ExampleDispatch(Struct):
    """One example's task, from its sending to its answer."""

    example: Example
    dispatch_id: str = field(default_factory=lambda: str(uuid4()))
    next_id: str = field(default_factory=lambda: str(uuid4()))
    view: DispatchView | None = None
    answered: bool = False
    answer: object = None

    @property
    def awaited_id(self) -> str:
        return self.next_id if self.example.next_task else self.dispatch_id

    @property
    def finished(self) -> bool:
        return self.answered and self.view is not None and self.view.ended_at is not None

    def take_answer(self, answer: object) -> None:
        if isinstance(answer, DispatchFailed):
            answer = f"DispatchFailed ({answer.reason})"
        self.answered, self.answer = True, repr(answer) if isinstance(answer, BaseException) else answer

    @property
    def outcome(self) -> Outcome:
        if (view := self.view) is None:
            return Outcome("unknown", 0, [], [], self.answer)
        verdicts = [str(each.reason) for each in view.verdicts]
        recoveries = [each.action for each in view.recoveries if each.done and each.action in _RECOVERIES]
        return Outcome(view.state, view.attempt, verdicts, recoveries, self.answer)

    def differences(self) -> list[str]:
        """Empty if it ended as expected."""
        found, expected = self.outcome, self.example.expected
        pairs = {name: (getattr(found, name), getattr(expected, name)) for name in Outcome.__struct_fields__}
        return [f"{name} {got!r}, not {wanted!r}" for name, (got, wanted) in pairs.items() if got != wanted]
