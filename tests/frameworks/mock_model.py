"""A scripted model on loopback that speaks OpenAI's two APIs and Anthropic's, streamed or not."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import NamedTuple

INPUT_TOKENS, OUTPUT_TOKENS = 1000, 20
_ids = count(1)


class Say(NamedTuple):
    text: str
    pause: float = 0
    """Before each word, where it is streamed."""


class Use(NamedTuple):
    """One call of the tool for each of `steps`, in parallel."""

    steps: tuple
    tool: str = "work"
    argument: str = "step"


def use(*steps, **options):
    return Use(steps, **options)


class Stall(NamedTuple):
    """Begins its answer, if that is streamed, and never ends it."""


class Refuse(NamedTuple):
    why: str
    """limit, busy, quota or overflow."""
    resets_in: int = 0


class Request(NamedTuple):
    body: dict
    text: str
    """The conversation, as JSON."""
    results: int
    """How many tool results that holds."""


def in_steps(*steps, then=None):
    """A script that has the tool do each step whose result the conversation lacks. A tuple is done in parallel."""

    def script(request):
        for step in steps:
            together = step if isinstance(step, tuple) else (step,)
            if f"did {together[0]}." not in request.text:
                return use(*together)
        return then or Say("all done")

    return script


class MockModel(ThreadingHTTPServer):
    """`script` is given each `Request`, and returns the reply."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = lambda request: Say("all done")
        self.requests = []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()

    def once(self, reply, when):
        """Give this reply to the first request for which `when` holds, and follow the script otherwise."""
        script, waiting = self.script, [reply]
        self.script = lambda request: waiting.pop() if waiting and when(request) else script(request)

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A task that is killed hangs up in mid-reply."""


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        body, path = json.loads(self.rfile.read(int(self.headers["content-length"]))), self.path.partition("?")[0]
        if path.endswith("/count_tokens"):
            return self._json(200, {"input_tokens": 100})
        api = {"messages": _Anthropic, "responses": _Responses, "completions": _Chat}[path.rpartition("/")[2]]
        text = json.dumps(body.get("messages") or body["input"])
        request = Request(body, text, text.count(api.result_marker))
        self.server.requests.append(request)
        reply = self.server.script(request)
        if isinstance(reply, Refuse):
            return self._json(*_refusal(reply))
        if body.get("stream"):
            self._stream(api, reply, body["model"])
        elif not isinstance(reply, Stall):
            self._json(200, api.whole(reply, body["model"]))
        return isinstance(reply, Stall) and self.server.closing.wait()

    def _stream(self, api, reply, model):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event, is_word in api.events(
            api.whole(Say("I was about to") if isinstance(reply, Stall) else reply, model)
        ):
            time.sleep(getattr(reply, "pause", 0) * is_word)
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode())
            if is_word and isinstance(reply, Stall):
                return

    def _json(self, status, body, headers=None):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)


def _refusal(reply):
    status, code, message = {
        "limit": (429, "usage_limit_reached", "The usage limit has been reached."),
        "busy": (429, "rate_limit_exceeded", "Rate limit reached for requests."),
        "quota": (429, "insufficient_quota", "You exceeded your current quota."),
        "overflow": (400, "context_length_exceeded", "prompt is too long: it exceeds the context window."),
    }[reply.why]
    headers = {"x-should-retry": "false"} | ({"retry-after": reply.resets_in} if reply.resets_in else {})
    return status, {"type": "error", "error": {"type": code, "code": code, "message": message}}, headers


def _calls(reply):
    steps = reply.steps if isinstance(reply, Use) else ()
    return [(f"call_{next(_ids)}", reply.tool, {reply.argument: step}) for step in steps]


def _words(text):
    first, *rest = text.split(" ")
    return [first, *(f" {word}" for word in rest)]


class _Chat:
    result_marker = '"role": "tool"'

    @staticmethod
    def whole(reply, model):
        calls = [
            {"id": ident, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
            for ident, name, given in _calls(reply)
        ]
        message = {
            "role": "assistant",
            **({"content": None, "tool_calls": calls} if calls else {"content": reply.text}),
        }
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": 1020}
        head = {"id": f"chatcmpl-{next(_ids)}", "object": "chat.completion", "created": int(time.time())}
        return head | {"model": model, "choices": [choice], "usage": usage}

    @staticmethod
    def events(whole):
        [choice] = whole["choices"]

        def chunk(delta, finish=None):
            choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
            return whole | {"object": "chat.completion.chunk", "choices": choices, "usage": None}

        yield chunk({"role": "assistant"}), False
        for index, call in enumerate(choice["message"].get("tool_calls", ())):
            yield chunk({"tool_calls": [call | {"index": index}]}), False
        for word in _words(text) if (text := choice["message"]["content"]) else ():
            yield chunk({"content": word}), True
        yield chunk({}, choice["finish_reason"]), False
        yield chunk({}) | {"choices": [], "usage": whole["usage"]}, False
        yield "[DONE]", False


class _Responses:
    result_marker = '_call_output"'

    @staticmethod
    def whole(reply, model):
        output = [
            {"type": "shell_call", "call_id": ident, "action": {"commands": list(given.values())}}
            if name == "shell"
            else {"type": "function_call", "call_id": ident, "name": name, "arguments": json.dumps(given)}
            for ident, name, given in _calls(reply)
        ]
        if not output:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            output = [{"type": "message", "role": "assistant", "content": content}]
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": 1020}
        usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
        head = {"id": f"resp_{next(_ids)}", "object": "response", "created_at": int(time.time()), "model": model}
        output = [item | {"id": f"item_{next(_ids)}", "status": "completed"} for item in output]
        rest = {"status": "completed", "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        return head | rest | {"output": output, "usage": usage}

    @staticmethod
    def events(whole):
        numbers = count()

        def event(kind, **fields):
            return {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}

        yield event("created", response=whole | {"status": "in_progress", "output": [], "usage": None}), False
        for index, item in enumerate(whole["output"]):
            empty = {"content": []} if item["type"] == "message" else {}
            yield event("output_item.added", output_index=index, item=item | empty), False
            place = {"output_index": index, "item_id": item["id"], "content_index": 0, "logprobs": []}
            for word in _words(item["content"][0]["text"]) if empty else ():
                yield event("output_text.delta", delta=word, **place), True
            yield event("output_item.done", output_index=index, item=item), False
        yield event("completed", response=whole), False


class _Anthropic:
    result_marker = '"tool_result"'

    @staticmethod
    def whole(reply, model):
        uses = [{"type": "tool_use", "id": ident, "name": name, "input": given} for ident, name, given in _calls(reply)]
        head = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": model}
        usage = {"input_tokens": INPUT_TOKENS - 400, "cache_read_input_tokens": 400, "output_tokens": OUTPUT_TOKENS}
        content = uses or [{"type": "text", "text": reply.text}]
        return head | {"content": content, "stop_reason": "tool_use" if uses else "end_turn", "usage": usage}

    @staticmethod
    def events(whole):
        start = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
        yield {"type": "message_start", "message": start}, False
        for index, block in enumerate(whole["content"]):
            is_text = block["type"] == "text"
            empty = {"text": ""} if is_text else {"input": {}}
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}, False
            for piece in _words(block["text"]) if is_text else [json.dumps(block["input"])]:
                delta = {"type": "text_delta", "text": piece}
                delta = delta if is_text else {"type": "input_json_delta", "partial_json": piece}
                yield {"type": "content_block_delta", "index": index, "delta": delta}, is_text
            yield {"type": "content_block_stop", "index": index}, False
        stop = {"stop_reason": whole["stop_reason"]}
        yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}}, False
        yield {"type": "message_stop"}, False
