"""LangChain's chat models and tools.

Its callbacks can watch a call, but can neither change it nor answer it, and its middleware serves `create_agent` alone.
So the four methods that every chat model's calls pass through are patched, and the two of every tool.
"""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from functools import partial
from itertools import islice
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models.chat_models import BaseChatModel
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables.fallbacks import RunnableWithFallbacks
from wrapt import register_post_import_hook

from roundsman.frameworks.adapters import LANGCHAIN, Adapter
from roundsman.frameworks.conversations import Called, Dialect, Message, Returned
from roundsman.frameworks.model_requests import ModelRequest, agents_to_report_to, leaving_errors_to_library
from roundsman.frameworks.runs import Agents, current_scope
from roundsman.frameworks.streams import END, aprefixed, prefixed
from roundsman.frameworks.tool_calls import Outcome, ToolRequest

_OWN_FALLBACKS = {
    "langchain.agents.middleware.model_fallback": "ModelFallbackMiddleware",
    "langchain.agents.middleware.summarization": "SummarizationMiddleware",
}


def read(message: Any) -> Message:
    if isinstance(message, ToolMessage):
        return Message("tool", results=[Returned(message.tool_call_id, message.content, message.status == "error")])
    if hasattr(message, "tool_calls"):
        calls = [Called(each["id"], each["name"], each["args"]) for each in message.tool_calls]
        calls += [Called(each["id"], each["name"] or "", each["args"]) for each in message.invalid_tool_calls]
        return Message("assistant", message.content, calls)
    return Message("system" if message.type == "system" else "user", message.content)


DIALECT = Dialect(LANGCHAIN, read, HumanMessage)


def attach(adapter: Adapter) -> None:
    adapter.wrap(BaseChatModel, "_generate_with_cache", _generate)
    adapter.wrap(BaseChatModel, "_agenerate_with_cache", _agenerate)
    adapter.wrap(BaseChatModel, "stream", _stream)
    adapter.wrap(BaseChatModel, "astream", _astream)
    adapter.wrap(RunnableWithFallbacks, "invoke", _with_fallback)
    adapter.wrap(RunnableWithFallbacks, "ainvoke", _awith_fallback)
    register_post_import_hook(_attach_to_tools, "langchain_core.tools.base")
    for module in _OWN_FALLBACKS:
        register_post_import_hook(_attach_to_middleware, module)


def _attach_to_tools(module: Any) -> None:
    with LANGCHAIN.guard():
        LANGCHAIN.wrap(module.BaseTool, "run", _run_tool)
        LANGCHAIN.wrap(module.BaseTool, "arun", _arun_tool)


def _attach_to_middleware(module: Any) -> None:
    with LANGCHAIN.guard():
        middleware = getattr(module, _OWN_FALLBACKS[module.__name__])
        if "wrap_model_call" in vars(middleware):
            LANGCHAIN.wrap(middleware, "wrap_model_call", _with_fallback)
            LANGCHAIN.wrap(middleware, "awrap_model_call", _awith_fallback)


class _Request(ModelRequest):
    def __init__(self, agents: Agents, model: Any, messages: list[Any], options: dict[str, Any]) -> None:
        name = options.get("model") or getattr(model, "model_name", None) or getattr(model, "model", None)
        super().__init__(agents, DIALECT, name if isinstance(name, str) else type(model).__name__, messages)
        self._options, self.has_tools = options, bool(options.get("tools"))
        self._chunks: list[Any] | None = None

    def settings(self) -> object:
        return self._options, self._chunks is None

    def with_usage(self, reply: Any) -> object:
        return reply.generations[0].message if self._chunks is None else reply

    def streamed(self) -> "_Request":
        self._chunks = []
        return self

    def take_chunk(self, chunk: Any) -> None:
        self.call.activity()
        if self._chunks is not None:
            self._chunks.append(chunk)

    def whole_reply(self) -> Any:
        first, *rest = self._chunks or [None]
        return first + rest if rest else first


class _Tokens(BaseCallbackHandler):  # type: ignore[misc]
    """Shows that a call is alive, where the model streams inside `invoke`."""

    run_inline = True

    def __init__(self, request: _Request) -> None:
        self._request = request

    def on_llm_new_token(self, *_: Any, **__: Any) -> None:
        self._request.call.activity()

    on_stream_event = on_llm_new_token


def _begin(model: Any, given: Any, options: dict[str, Any], manager: Any = None) -> _Request | None:
    if (agents := agents_to_report_to()) is None:
        return None
    # Input that cannot be converted is the task's error, and no fault of ours.
    messages = model._convert_input(given).to_messages()
    with LANGCHAIN.guard():
        request = _Request(agents, model, messages, options)
        if manager:
            manager.handlers = [*manager.handlers, _Tokens(request)]
        return request
    return None


def _generate(original: Any, model: Any, messages: Any, stop: Any = None, run_manager: Any = None, **more: Any) -> Any:
    send = partial(original, stop=stop, run_manager=run_manager, **more)
    request = _begin(model, messages, {"stop": stop, **more}, run_manager)
    return request.ask(send) if request else send(messages)


def _agenerate(original: Any, model: Any, messages: Any, stop: Any = None, run_manager: Any = None, **more: Any) -> Any:
    send = partial(original, stop=stop, run_manager=run_manager, **more)
    request = _begin(model, messages, {"stop": stop, **more}, run_manager)
    return request.aask(send) if request else send(messages)


def _stream(original: Any, model: Any, input: Any, config: Any = None, **options: Any) -> Iterator[Any]:
    def start(messages: list[Any]) -> Iterator[Any]:
        chunks = original(messages, config, **options)
        return prefixed(list(islice(chunks, 1)), chunks)

    if (request := _begin(model, input, options)) is None:
        yield from original(input, config, **options)
    elif saved := request.streamed().recall():
        yield saved[0]
    else:
        yield from request.read(request.open(start), request.take_chunk)


async def _astream(original: Any, model: Any, input: Any, config: Any = None, **options: Any) -> AsyncIterator[Any]:
    async def start(messages: list[Any]) -> AsyncIterator[Any]:
        chunks = original(messages, config, **options)
        return aprefixed([] if (first := await anext(chunks, END)) is END else [first], chunks)

    if (request := _begin(model, input, options)) is None:
        chunks = original(input, config, **options)
    elif saved := request.streamed().recall():
        chunks = aprefixed(list(saved))
    else:
        chunks = request.aread(await request.aopen(start), request.take_chunk)
    async with aclosing(chunks):
        async for chunk in chunks:
            yield chunk


def _with_fallback(original: Any, _: Any, /, *args: Any, **kwargs: Any) -> Any:
    with leaving_errors_to_library():
        return original(*args, **kwargs)


async def _awith_fallback(original: Any, _: Any, /, *args: Any, **kwargs: Any) -> Any:
    with leaving_errors_to_library():
        return await original(*args, **kwargs)


class _Tool(ToolRequest):
    def outcome(self, result: Any) -> Outcome:
        if isinstance(result, ToolMessage):
            return Outcome(result.content, result.status == "error")
        # A command to the graph holds messages with fresh ids, so it is known by where it leads.
        update = getattr(result, "update", None)
        if isinstance(update, dict):
            said = [each.content for each in update.get("messages", ()) if isinstance(each, ToolMessage)]
            return Outcome([str(result.goto), said[-1:], {name: update[name] for name in update.keys() - {"messages"}}])
        return Outcome(result)

    def failure(self, error: Exception) -> Exception | None:
        is_interrupt = any(kind.__name__ == "GraphBubbleUp" for kind in type(error).__mro__)
        return None if is_interrupt else error


def _begin_tool(tool: Any, given: Any, options: dict[str, Any]) -> _Tool | None:
    with LANGCHAIN.guard():
        if scope := current_scope():
            arguments = tool._filter_injected_args(given) if isinstance(given, dict) else given
            return _Tool(LANGCHAIN, scope, tool.name, arguments, options.get("tool_call_id"))
    return None


def _run_tool(original: Any, tool: Any, /, tool_input: Any, *args: Any, **options: Any) -> Any:
    execute = partial(original, tool_input, *args, **options)
    return request.call(execute) if (request := _begin_tool(tool, tool_input, options)) else execute()


def _arun_tool(original: Any, tool: Any, /, tool_input: Any, *args: Any, **options: Any) -> Any:
    execute = partial(original, tool_input, *args, **options)
    return request.acall(execute) if (request := _begin_tool(tool, tool_input, options)) else execute()
