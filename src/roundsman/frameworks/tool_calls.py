"""A tool call that a library makes for an agent: reported, saved, or answered from the record."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from roundsman.errors import BadInput
from roundsman.frameworks.adapters import Adapter
from roundsman.frameworks.conversations import digest
from roundsman.frameworks.runs import Scope, entered
from roundsman.node.task.spans import label
from roundsman.node.task.values import class_named, name_of

WITHOUT_ID = "without an id"
"""Stands among a run's reported calls for any that cannot be told again in its messages."""
UNFINISHED: Any = object()
"""What `to_save` gives for a result that only asks for something, such as an approval."""


class Outcome(NamedTuple):
    output: object
    """As the model gets it."""
    failed: bool = False


class ToolRequest:
    """A library's module overrides the methods that know its types."""

    def __init__(self, adapter: Adapter, scope: Scope, name: str, arguments: object, call_id: str | None) -> None:
        self._adapter, self._scope, self._run = adapter, scope, scope.run
        self._name, self._arguments, self._id = label(name), arguments, ""
        self._digest = digest("tool", name, arguments, call_id) if scope.run.record else ""
        self._inner: list[str] = []
        self._run.is_new(call_id or WITHOUT_ID)

    def outcome(self, result: Any) -> Outcome:
        return Outcome(result)

    def to_save(self, result: Any) -> object:
        return result

    def from_saved(self, saved: Any) -> Any:
        return saved

    def failure(self, error: Exception) -> Exception | None:
        """What the tool itself raised. None if the error is the library's way to put the call off."""
        return error

    def call(self, execute: Callable[[], Any]) -> Any:
        if saved := self._recall():
            return saved[0]
        with self._executing():
            result = execute()
        return self._finish(result)

    async def acall(self, execute: Callable[[], Awaitable[Any]]) -> Any:
        if saved := self._recall():
            return saved[0]
        with self._executing():
            result = await execute()
        return self._finish(result)

    def _recall(self) -> tuple[Any] | None:
        self._run.agents.reporter.obey()
        error = None
        with self._adapter.guard():
            if saved := self._scope.take(self._digest):
                if "result" in saved.value:
                    return (self.from_saved(saved.value["result"]),)
                error = _rebuilt(**saved.value)
        if error:
            raise error
        return None

    @contextmanager
    def _executing(self) -> Iterator[None]:
        self._id = self._run.begin_tool(self._name)
        try:
            with entered(self._scope.inner(self._inner)):
                yield
        except BaseException as error:
            with self._adapter.guard():
                self._fail(self.failure(error) if isinstance(error, Exception) else None)
            raise

    def _finish(self, result: Any) -> Any:
        outcome = Outcome(None)
        with self._adapter.guard():
            outcome = self.outcome(result)
            if self._run.record and (value := self.to_save(result)) is not UNFINISHED:
                self._scope.save(self._digest, f"the result of {self._name}", {"result": value}, self._inner)
        with self._adapter.guard():
            self._end(outcome)
        return result

    def _fail(self, error: Exception | None) -> None:
        if error is None:
            self._run.interrupt_tool(self._id, self._name)
            return
        self._end(Outcome(error, failed=True))
        value: dict[str, Any] = {"kind": name_of(type(error)), "args": list(error.args)}
        if self._run.record and repr(_rebuilt(**value)) == repr(error):
            self._run.failures.append((self._scope, self._digest, f"the error of {self._name}", value))

    def _end(self, outcome: Outcome) -> None:
        # A tool that returns nothing has still given its result.
        output = "None" if outcome.output is None else outcome.output
        self._run.end_tool(self._id, self._name, self._arguments, output, self._scope.branch, failed=outcome.failed)


def _rebuilt(kind: str, args: list[Any]) -> Exception | None:
    """None for an error that is more than its arguments. Its call is made again."""
    try:
        found = class_named(kind)
        error: Exception | None = found(*args) if issubclass(found, Exception) else None
    except (BadInput, TypeError, ValueError, AttributeError):
        return None
    return error
