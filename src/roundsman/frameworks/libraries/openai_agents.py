"""The OpenAI Agents SDK.

Its hooks and its tracing can watch a call, but can neither answer it nor send it again, and a run has room for only one
set of hooks. So its runner is patched, with the places where it gets a model and where it executes a tool.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from functools import partial
from typing import Any

from agents import ToolCallOutputItem, run
from agents.run_internal import run_loop, tool_actions, tool_execution
from wrapt import ObjectProxy

from roundsman.frameworks.adapters import OPENAI_AGENTS, Adapter, is_durable
from roundsman.frameworks.conversations import Dialect, digest
from roundsman.frameworks.libraries import api_messages
from roundsman.frameworks.model_requests import ModelRequest, agents_to_report_to
from roundsman.frameworks.runs import Agents, Scope, begin_run, current_scope, entered
from roundsman.frameworks.streams import aprefixed
from roundsman.frameworks.tool_calls import UNFINISHED, Outcome, ToolRequest

DIALECT = Dialect(OPENAI_AGENTS, api_messages.read, api_messages.user_message)

_PARAMETERS = ("system_instructions", "input", "model_settings", "tools", "output_schema", "handoffs", "tracing")
_OPENING = ("response.created", "response.in_progress", "response.queued")
_ALL_ITEMS = 2**31 - 1
_ACTIONS = ("ComputerAction", "LocalShellAction", "ShellAction", "CustomToolAction", "ApplyPatchAction")


def attach(adapter: Adapter) -> None:
    adapter.wrap(run_loop, "get_model", _get_model)
    adapter.wrap(tool_execution, "_invoke_function_tool_with_metadata", _invoke_function)
    for action in _ACTIONS:
        adapter.wrap(getattr(tool_actions, action), "execute", _execute_action)
    adapter.wrap(run.AgentRunner, "run", _run)
    adapter.wrap(run.AgentRunner, "run_streamed", _run_streamed)


def _begin(agent: Any, options: dict[str, Any]) -> Scope | None:
    with OPENAI_AGENTS.guard():
        scope = begin_run(agent.name, durable=is_durable(agent))
        if scope and scope.run.record and options.get("session") is not None:
            options["session"] = _Session(options["session"], scope)
        return scope
    return None


async def _run(original: Any, _: Any, /, starting_agent: Any, input: Any, **options: Any) -> Any:
    if (scope := _begin(starting_agent, options)) is None:
        return await original(starting_agent, input, **options)
    with scope.run.ending(), entered(scope):
        return await original(starting_agent, input, **options)


def _run_streamed(original: Any, _: Any, /, starting_agent: Any, input: Any, **options: Any) -> Any:
    if (scope := _begin(starting_agent, options)) is None:
        return original(starting_agent, input, **options)
    try:
        with entered(scope):
            result = original(starting_agent, input, **options)
    except BaseException as error:
        scope.run.end(error)
        raise
    with OPENAI_AGENTS.guard():
        result.run_loop_task.add_done_callback(partial(_end_streamed, scope))
    return result


def _end_streamed(scope: Scope, task: "asyncio.Task[Any]") -> None:
    scope.run.end(asyncio.CancelledError() if task.cancelled() else task.exception())


class _Session(ObjectProxy):  # type: ignore[type-arg]
    """A resumed run first takes back what its earlier attempt added to the session, since it will add that again."""

    def __init__(self, session: Any, scope: Scope) -> None:
        super().__init__(session)
        self._self_scope: Scope | None = scope

    async def get_items(self, *args: Any, **kwargs: Any) -> Any:
        session, scope, self._self_scope = self.__wrapped__, self._self_scope, None
        if scope:
            key, items = digest("session", session.session_id), await session.get_items(limit=_ALL_ITEMS)
            if saved := scope.take(key):
                for _ in range(len(items) - saved.value):
                    await session.pop_item()
            else:
                scope.save(key, "the length of its session", len(items))
        return await session.get_items(*args, **kwargs)


def _get_model(original: Any, _: Any, agent: Any, run_config: Any) -> Any:
    model = original(agent, run_config)
    with OPENAI_AGENTS.guard():
        if scope := current_scope():
            if agent.name != scope.run.role:
                scope.run.hand_off(agent.name)
            return _Model(model)
    return model


class _Request(ModelRequest):
    def __init__(self, agents: Agents, model: Any, given: dict[str, Any], *, streamed: bool) -> None:
        items = [api_messages.user_message(given["input"])] if isinstance(given["input"], str) else given["input"]
        super().__init__(agents, DIALECT, str(getattr(model, "model", None) or type(model).__name__), items)
        self._given, self._streamed = given, streamed
        self._events: list[Any] = []

    def given_with(self, items: list[Any]) -> dict[str, Any]:
        return self._given if items is self.messages else {**self._given, "input": items}

    def settings(self) -> object:
        given, schema = self._given, self._given["output_schema"]
        return (
            [given.get(name) for name in ("system_instructions", "previous_response_id", "conversation_id", "prompt")],
            [(each.name, getattr(each, "params_json_schema", None)) for each in given["tools"]],
            [each.tool_name for each in given["handoffs"]],
            None if schema is None or schema.is_plain_text() else schema.json_schema(),
            self._streamed,
        )

    def with_usage(self, reply: Any) -> object:
        return reply[-1].response if self._streamed else reply

    def take_event(self, event: Any) -> None:
        """What is kept has each text in one piece, and no echo of the request."""
        self.call.activity()
        last = self._events[-1] if self._events else None
        if event.type == "response.completed":
            response = event.response.model_copy(update={"tools": [], "instructions": None})
            self.finish([*self._events, event.model_copy(update={"response": response})])
        elif last and isinstance(getattr(event, "delta", None), str) and _place(last) == _place(event):
            self._events[-1] = last.model_copy(update={"delta": last.delta + event.delta})
        elif event.type not in _OPENING:
            self._events.append(event)


def _place(event: Any) -> object:
    return [getattr(event, name, None) for name in ("type", "item_id", "output_index", "content_index")]


class _Model(ObjectProxy):  # type: ignore[type-arg]
    """A proxy, since the runner asks what class its model has."""

    async def get_response(self, *args: Any, **kwargs: Any) -> Any:
        model = self.__wrapped__
        if (request := _begin_request(model, args, kwargs, streamed=False)) is None:
            return await model.get_response(*args, **kwargs)
        return await request.aask(lambda items: model.get_response(**request.given_with(items)))

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        model = self.__wrapped__
        if (request := _begin_request(model, args, kwargs, streamed=True)) is None:
            events = model.stream_response(*args, **kwargs)
        elif saved := request.recall():
            events = aprefixed(saved[0])
        else:
            events = request.aread(await request.aopen(partial(_start_stream, model, request)), request.take_event)
        async with aclosing(events):
            async for event in events:
                yield event


def _begin_request(model: Any, args: Any, kwargs: dict[str, Any], *, streamed: bool) -> _Request | None:
    with OPENAI_AGENTS.guard():
        if OPENAI_AGENTS.is_on and (agents := agents_to_report_to()):
            return _Request(agents, model, dict(zip(_PARAMETERS, args, strict=False)) | kwargs, streamed=streamed)
    return None


async def _start_stream(model: Any, request: _Request, items: list[Any]) -> AsyncIterator[Any]:
    """A refusal may come just after the opening events. While those are held back, it can still be sent again."""
    given = request.given_with(items).copy()
    in_order = [given.pop(name) for name in _PARAMETERS]
    events, held = model.stream_response(*in_order, **given), []
    async for event in events:
        held.append(event)
        if event.type not in (*_OPENING, "response.failed", "error"):
            break
    return aprefixed(held, events)


class _Function(ToolRequest):
    def outcome(self, result: Any) -> Outcome:
        return Outcome(result.output, result.is_sdk_generated_error)


def _invoke_function(original: Any, _: Any, /, **given: Any) -> Any:
    with OPENAI_AGENTS.guard():
        if scope := current_scope():
            name, call_id = given["function_tool"].name, given["context"].tool_call_id
            return _Function(OPENAI_AGENTS, scope, name, given["arguments"], call_id).acall(partial(original, **given))
    return original(**given)


class _Action(ToolRequest):
    """A shell, a patch, a computer or a custom tool. Its result is an item, which names its agent."""

    agent: Any

    def outcome(self, result: Any) -> Outcome:
        return Outcome(getattr(result, "output", None))

    def to_save(self, result: Any) -> object:
        is_output = isinstance(result, ToolCallOutputItem)
        return {"output": result.output, "raw_item": result.raw_item} if is_output else UNFINISHED

    def from_saved(self, saved: Any) -> Any:
        return ToolCallOutputItem(agent=self.agent, **saved)


def _execute_action(original: Any, _: Any, /, **given: Any) -> Any:
    with OPENAI_AGENTS.guard():
        if scope := current_scope():
            [call] = api_messages.read((given.get("call") or given["action"]).tool_call).calls
            request = _Action(OPENAI_AGENTS, scope, call.name, call.arguments, call.id)
            request.agent = given["agent"]
            return request.acall(partial(original, **given))
    return original(**given)
