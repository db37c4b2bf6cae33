"""The `openai` and `anthropic` clients, which are built alike. Neither has a hook for all clients, so both are patched.

They run no tools. A loop that is written around them is followed through the tool results in its requests.
"""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, closing
from functools import partial
from importlib import import_module
from typing import Any

from roundsman.frameworks.adapters import Adapter
from roundsman.frameworks.conversations import Called, Dialect, Returned
from roundsman.frameworks.libraries import api_messages
from roundsman.frameworks.libraries.api_messages import field
from roundsman.frameworks.model_requests import ModelRequest, agents_to_report_to
from roundsman.frameworks.runs import Agents
from roundsman.node.task.model_calls import ModelCall, in_model_call
from roundsman.node.task.reporter import Reporter
from roundsman.node.task.usage import read_usage

_PATHS = ("/chat/completions", "/responses", "/v1/messages")
_LISTENER = "_roundsman_listener"
_MOST_REPLIES = 64


def attach(adapter: Adapter) -> None:
    clients, streams = (import_module(f"{adapter.module}.{name}") for name in ("_base_client", "_streaming"))
    dialect = Dialect(adapter, api_messages.read, api_messages.user_message)
    adapter.wrap(streams.Stream, "_iter_events", _events)
    adapter.wrap(streams.AsyncStream, "_iter_events", _async_events)
    adapter.wrap(clients.SyncAPIClient, "request", partial(_request, dialect))
    adapter.wrap(clients.AsyncAPIClient, "request", partial(_async_request, dialect))


class _StoredReplies(dict[str, tuple[str, dict[str, Called]]]):
    """By response id, the conversation and the tool calls of a reply that the next request will only refer to."""

    def __init__(self, _reporter: Reporter) -> None:
        super().__init__()


class _Request(ModelRequest):
    is_saved = False

    def __init__(self, agents: Agents, dialect: Dialect, options: Any) -> None:
        self._options, body = options, options.json_data
        self._key = "messages" if "messages" in body else "input"
        given = body.get(self._key)
        messages = [api_messages.user_message(given)] if isinstance(given, str) else list(given or ())
        super().__init__(agents, dialect, str(body.get("model") or "a model"), messages)
        self.has_tools = bool(body.get("tools"))
        self._replies = agents.reporter.part(_StoredReplies)
        self._previous = self._replies.get(body.get("previous_response_id") or "")

    def options_with(self, messages: list[Any]) -> Any:
        if messages is self.messages:
            return self._options
        return self._options.model_copy(update={"json_data": {**self._options.json_data, self._key: messages}})

    def exchange(self) -> list[tuple[Called | None, Returned]]:
        stored = self._previous[1] if self._previous else {}
        return [(call or stored.get(result.id), result) for call, result in super().exchange()]

    def conversation_key(self) -> str:
        return self._previous[0] if self._previous else super().conversation_key()

    def remember(self, reply: object) -> None:
        if self.has_tools and field(reply, "object") == "response":
            calls = {call.id: call for item in field(reply, "output") or () for call in api_messages.read(item).calls}
            key = self._previous[0] if self._previous else field(reply, "id")
            with self.agents.lock:
                self._replies[field(reply, "id")] = (key, calls)
                if len(self._replies) > _MOST_REPLIES:
                    del self._replies[next(iter(self._replies))]


class _Listener:
    """Hears the reply to one request, for that request or for the outer layer that reports it."""

    def __init__(self, adapter: Adapter, call: ModelCall, request: _Request | None) -> None:
        self.guard, self._call, self.request = adapter.guard(), call, request

    def take_result(self, result: Any, *, streamed: bool) -> None:
        with self.guard:
            raw = getattr(result, "http_response", None)
            if streamed:
                setattr(raw or result.response, _LISTENER, self)
                return
            if raw is None or (raw.is_closed and self.request):
                self._take_reply(result if raw is None else raw.json())
        if self.request:
            self.request.finish(None)

    def take_event(self, event: Any) -> None:
        if event.event == "ping":
            return
        self._call.activity()
        if '"usage":{' in event.data or '"usage": {' in event.data:
            data = json.loads(event.data)
            self._take_reply(data.get("response") or data.get("message") or data)

    def _take_reply(self, reply: object) -> None:
        if usage := read_usage(reply):
            # A stream gives its input first, and its output last.
            self._call.usage = usage.joined(self._call.usage)
        if self.request:
            self.request.remember(reply)


def _begin(dialect: Dialect, options: Any) -> _Request | ModelCall | None:
    with dialect.adapter.guard():
        if options.url.partition("?")[0].endswith(_PATHS) and isinstance(options.json_data, dict):
            agents = agents_to_report_to()
            return _Request(agents, dialect, options) if agents else in_model_call.get()
    return None


def _listen(dialect: Dialect, begun: _Request | ModelCall | None, result: Any, kwargs: dict[str, Any]) -> Any:
    if begun:
        call, request = (begun.call, begun) if isinstance(begun, _Request) else (begun, None)
        _Listener(dialect.adapter, call, request).take_result(result, streamed=bool(kwargs.get("stream")))
    return result


def _request(dialect: Dialect, original: Any, _client: Any, cast_to: Any, options: Any, **kwargs: Any) -> Any:
    if not isinstance(begun := _begin(dialect, options), _Request):
        return _listen(dialect, begun, original(cast_to, options, **kwargs), kwargs)
    begun.recall()
    result = begun.open(lambda messages: original(cast_to, begun.options_with(messages), **kwargs))
    return _listen(dialect, begun, result, kwargs)


async def _async_request(dialect: Dialect, original: Any, _: Any, cast_to: Any, options: Any, **kwargs: Any) -> Any:
    if not isinstance(begun := _begin(dialect, options), _Request):
        return _listen(dialect, begun, await original(cast_to, options, **kwargs), kwargs)
    begun.recall()
    result = await begun.aopen(lambda messages: original(cast_to, begun.options_with(messages), **kwargs))
    return _listen(dialect, begun, result, kwargs)


def _events(original: Any, stream: Any) -> Any:
    if (listener := getattr(stream.response, _LISTENER, None)) is None:
        return original()
    return listener.request.read(original(), listener.take_event) if listener.request else _heard(original(), listener)


def _async_events(original: Any, stream: Any) -> Any:
    if (listener := getattr(stream.response, _LISTENER, None)) is None:
        return original()
    if listener.request:
        return listener.request.aread(original(), listener.take_event)
    return _async_heard(original(), listener)


def _heard(events: Any, listener: _Listener) -> Iterator[Any]:
    with closing(events):
        for event in events:
            with listener.guard:
                listener.take_event(event)
            yield event


async def _async_heard(events: AsyncGenerator[Any, None], listener: _Listener) -> AsyncIterator[Any]:
    async with aclosing(events):
        async for event in events:
            with listener.guard:
                listener.take_event(event)
            yield event
