"""LangGraph: where a graph's run begins and ends, its nodes, and its own checkpointer.

A node that calls a LangChain model or tool runs again on resuming, and those calls are answered from the record. Any
other node of the app's is saved whole. A checkpointer could not do this: it stores the whole state at every step.
"""

from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing, closing
from functools import lru_cache
from types import CodeType
from typing import Any
from weakref import WeakKeyDictionary

import langchain_core.language_models.chat_models  # noqa: F401 (its adapter must be attached before ours imports that)
from langchain_core.messages import BaseMessage, RemoveMessage
from langchain_core.runnables.config import ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.pregel import Pregel, _runner
from langgraph.types import Send

from roundsman.frameworks.adapters import LANGGRAPH, Adapter, is_durable
from roundsman.frameworks.conversations import digest
from roundsman.frameworks.libraries.langchain import read
from roundsman.frameworks.runs import AgentRun, Scope, begin_run, current_scope, entered, in_scope
from roundsman.frameworks.streams import Reading, arelay, relay
from roundsman.node.task import values

_RETURN, _RESUME = "__return__", "__resume__"
_BEFORE_INPUT = {"source": "fork", "step": -2, "parents": {}}
_DEEPEST = 4
_LONG_TEXT = 1000
_MOST_REMEMBERED = 20_000

_digests: WeakKeyDictionary[AgentRun, dict[int, tuple[object, str]]] = WeakKeyDictionary()
"""Of the messages and long texts in a run's state, by identity, so that each is read once."""


def attach(adapter: Adapter) -> None:
    values.slotted.add(Send)
    adapter.wrap(_runner, "run_with_retry", _run_node)
    adapter.wrap(_runner, "arun_with_retry", _arun_node)
    adapter.wrap(Pregel, "stream", _stream)
    adapter.wrap(Pregel, "astream", _astream)


def _begin(graph: Any) -> Scope | None:
    with LANGGRAPH.guard():
        return begin_run(graph.name, durable=is_durable(graph))
    return None


def _reading(scope: Scope) -> Reading[Scope | None]:
    run = scope.run
    return Reading(in_scope, scope, min(1.0, run.agents.reporter.policy.tool_timeout / 10), run.pause, run.resume)


def _stream(original: Any, graph: Any, /, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
    if (scope := _begin(graph)) is None:
        yield from original(input, config, **options)
        return
    with scope.run.ending(), closing(reading := _reading(scope)):
        if thread := _Thread.of(graph, scope, config):
            config = thread.rewound(config)
        yield from relay(original(input, config, **options), reading)


async def _astream(original: Any, graph: Any, /, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
    if (scope := _begin(graph)) is None:
        async with aclosing(original(input, config, **options)) as pieces:
            async for piece in pieces:
                yield piece
        return
    with scope.run.ending(), closing(reading := _reading(scope)):
        if thread := _Thread.of(graph, scope, config):
            config = await thread.arewound(config)
        async with aclosing(arelay(original(input, config, **options), reading)) as pieces:
            async for piece in pieces:
                yield piece


class _Thread:
    """A thread of the graph's own checkpointer. A resumed run forks it from where the run first began.

    Going on from its latest checkpoint would add the input a second time, or lead straight back into a loop.
    """

    def __init__(self, saver: Any, scope: Scope, thread_id: object) -> None:
        self._saver, self._scope = saver, scope
        self._latest = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
        self._digest = digest("thread", thread_id)
        self._saved = scope.take(self._digest)

    @classmethod
    def of(cls, graph: Any, scope: Scope, config: Any) -> "_Thread | None":
        with LANGGRAPH.guard():
            if scope.run.record and isinstance(graph.checkpointer, BaseCheckpointSaver):
                given = {**(graph.config or {}).get("configurable", {}), **ensure_config(config)["configurable"]}
                if "thread_id" in given and not given.get("checkpoint_id") and not given.get("checkpoint_ns"):
                    return cls(graph.checkpointer, scope, given["thread_id"])
        return None

    def rewound(self, config: Any) -> Any:
        if not self._has_moved(self._saver.get_tuple(self._latest)):
            return config
        if start := self._start():
            return _from(config, start) if self._saver.get_tuple(start) else config
        return _from(config, self._saver.put(self._latest, empty_checkpoint(), _BEFORE_INPUT, {}))

    async def arewound(self, config: Any) -> Any:
        if not self._has_moved(await self._saver.aget_tuple(self._latest)):
            return config
        if start := self._start():
            return _from(config, start) if await self._saver.aget_tuple(start) else config
        return _from(config, await self._saver.aput(self._latest, empty_checkpoint(), _BEFORE_INPUT, {}))

    def _has_moved(self, latest: Any) -> bool:
        checkpoint_id = latest and latest.checkpoint["id"]
        if self._saved is None:
            self._scope.save(self._digest, "where its thread stood", checkpoint_id)
        return self._saved is not None and checkpoint_id not in (None, self._saved.value)

    def _start(self) -> Any:
        checkpoint_id = self._saved and self._saved.value
        return checkpoint_id and {"configurable": {**self._latest["configurable"], "checkpoint_id": checkpoint_id}}


def _from(config: Any, start: Any) -> Any:
    config = config or {}
    checkpoint_id = start["configurable"]["checkpoint_id"]
    return {**config, "configurable": {**config.get("configurable", {}), "checkpoint_id": checkpoint_id}}


class _Node:
    """One run of one node."""

    def __init__(self, outer: Scope, task: Any) -> None:
        self._outer, self._task = outer, task
        self._inner: list[str] = []
        # The tasks that a `Send` makes are numbered. Others have their node's name.
        self.scope = outer.inner(self._inner, str(task.path[1]) if isinstance(task.path[1], int) else "")
        code = _code_of(task) if outer.run.record else None
        self._digest = code and digest("node", task.name, code, _plain(task.input, outer.run))
        self.saved = self._outer.take(self._digest) if self._digest else None

    @classmethod
    def of(cls, task: Any) -> "_Node | None":
        if scope := current_scope():
            scope.run.agents.reporter.obey()
            scope.run.agents.reporter.touch_passively()
            with LANGGRAPH.guard():
                return cls(scope, task)
        return None

    def replay(self) -> Any:
        assert self.saved is not None
        self._task.writes.clear()
        self._task.writes.extend(self.saved.value)
        return dict(self.saved.value).get(_RETURN)

    def finish(self, result: Any) -> Any:
        with LANGGRAPH.guard():
            writes = list(self._task.writes)
            if self._digest and not self._inner and _RESUME not in dict(writes):
                given = {each.id for each in _messages(self._task.input)} if (made := list(_messages(writes))) else ()
                # The id of a message that was in the state means nothing to the state of another attempt.
                if not any(isinstance(each, RemoveMessage) or (each.id and each.id in given) for each in made):
                    self._outer.save(self._digest, f"the result of node {self._task.name}", writes)
        return result


def _run_node(original: Any, _: Any, /, task: Any, *args: Any, **kwargs: Any) -> Any:
    if (node := _Node.of(task)) is None:
        return original(task, *args, **kwargs)
    if node.saved:
        return node.replay()
    with entered(node.scope):
        return node.finish(original(task, *args, **kwargs))


async def _arun_node(original: Any, _: Any, /, task: Any, *args: Any, **kwargs: Any) -> Any:
    if (node := _Node.of(task)) is None:
        return await original(task, *args, **kwargs)
    if node.saved:
        return node.replay()
    with entered(node.scope):
        return node.finish(await original(task, *args, **kwargs))


def _code_of(task: Any) -> list[str] | None:
    """Digests of the node's function and of its conditional edges. None unless the function is the app's own."""
    node, *rest = getattr(task.proc, "steps", [task.proc])
    if task.name == "__start__" or (code := _code(node)) is None:
        return None
    edges = (getattr(getattr(getattr(step, "func", None), "__self__", None), "path", None) for step in rest)
    return [code, *filter(None, map(_code, edges))]


def _code(runnable: Any) -> str | None:
    function: Any = getattr(runnable, "func", None) or getattr(runnable, "afunc", None)
    while inner := getattr(function, "__wrapped__", None) or getattr(function, "func", None):
        function = inner
    if function is None or str(getattr(function, "__module__", "")).startswith(("langchain.", "langgraph.")):
        return None
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return code and _code_digest(code)


@lru_cache(maxsize=1024)
def _code_digest(code: CodeType) -> str:
    constants = [_code_digest(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return digest(code.co_code, code.co_names, constants)


def _plain(value: Any, run: AgentRun, depth: int = 0) -> object:
    """The state without the ids of its messages, which are drawn anew in each attempt."""
    if isinstance(value, BaseMessage) or (isinstance(value, str) and len(value) > _LONG_TEXT):
        known = _digests.setdefault(run, {})
        if len(known) > _MOST_REMEMBERED:
            known.clear()
        found = known.get(id(value)) or (value, digest(value if isinstance(value, str) else read(value)))
        return known.setdefault(id(value), found)[1]
    if depth < _DEEPEST and isinstance(value, list | tuple):
        return [_plain(each, run, depth + 1) for each in value]
    if depth < _DEEPEST and (fields := _fields(value)):
        return [(name, _plain(each, run, depth + 1)) for name, each in fields.items()]
    return value


def _messages(value: Any, depth: int = 0) -> Iterator[Any]:
    if isinstance(value, BaseMessage):
        yield value
    elif depth <= _DEEPEST:
        inner = [value.arg] if isinstance(value, Send) else value if isinstance(value, list | tuple) else None
        for each in inner or _fields(value).values():
            yield from _messages(each, depth + 1)


def _fields(value: object) -> Mapping[Any, Any]:
    is_record = hasattr(value, "__pydantic_fields_set__") or hasattr(value, "__dataclass_fields__")
    return value if isinstance(value, Mapping) else getattr(value, "__dict__", {}) if is_record else {}
