"""A scripted model on loopback that speaks enough of the Anthropic, OpenAI and Gemini APIs for their CLIs."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import NamedTuple

SUMMARY = "MOCK-SUMMARY of the work so far."
_ASKS_FOR_SUMMARY = (
    "create a detailed summary",
    "CONTEXT CHECKPOINT COMPACTION",
    "the <state_snapshot>",
    "a new <state_snapshot>",
)
_ids = count(1)


class Say(NamedTuple):
    text: str


class Shell(NamedTuple):
    command: str
    escalate: bool = False
    """Asks Codex to leave its sandbox, which takes an approval."""


class Use(NamedTuple):
    """A call of any of the CLI's tools."""

    tool: str
    given: dict
    namespace: str | None = None


class Stall(NamedTuple):
    """Begins an answer and never ends it."""


class Ramble(NamedTuple):
    """Streams these words over and over, and never ends."""

    text: str


class Refuse(NamedTuple):
    why: str
    """limit, overflow, login, capacity, invalid (a 400 for the conversation), or free (opencode's free usage)."""
    resets_in: int = 0


class MockModel(ThreadingHTTPServer):
    """`script` is given the text of each request of the conversation, and returns the reply."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = lambda request: Say("No script was set.")
        self.summary = Say(SUMMARY)
        self.requests = []
        self.tools = []
        self.summaries = 0
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()

    def follow(self, *replies):
        """Give these replies in order, and the last for ever."""
        waiting = list(replies)
        self.script = lambda request: waiting.pop(0) if len(waiting) > 1 else waiting[0]

    def reply_to(self, body):
        history = body.get("messages") or body.get("input") or body.get("contents")
        if any(words in json.dumps(history[-3:]) for words in _ASKS_FOR_SUMMARY):
            self.summaries += 1
            return self.summary
        request = json.dumps(history)
        # For its newer models, Codex lists the tools in the input.
        if (not body.get("tools") and "exec_command" not in request) or "single-line task title" in request:
            return Say("A title")
        if "answer only: paused" in json.dumps(history[-1]):
            return Say("paused")
        self.requests.append(request)
        self.tools = body.get("tools", [])
        reply = self.script(request)
        if isinstance(reply, Shell) and any(tool.get("name") == "bash" for tool in self.tools):  # opencode
            return Use("bash", {"command": reply.command, "description": "Run a command"})
        return reply

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A CLI that is killed hangs up in mid-reply."""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        path = self.path.partition("?")[0]
        if path.endswith(("/count_tokens", ":countTokens")):
            return self._json(200, {"input_tokens": 100, "totalTokens": 100})
        if "/deviceauth/" in path:  # Codex's sign-in with a code, which nobody ever enters.
            code = {"device_auth_id": "device_1", "user_code": "WXYZ-12345", "interval": "5"}
            return self._json(200, code) if path.endswith("/usercode") else self._json(403, {})
        api = _Anthropic if path.endswith("/messages") else _OpenAI if path.endswith("/responses") else _Gemini
        reply = self.server.reply_to(body)
        if isinstance(reply, Refuse):
            return self._json(*api.refusal(reply))
        if path.endswith(":generateContent"):
            return self._json(200, next(api.stream(reply)))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in api.stream(reply):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
            if isinstance(reply, Ramble) and self.server.closing.wait(0.005):
                break
        if isinstance(reply, Stall):
            self.server.closing.wait()
        return None

    def _json(self, status, body, headers=None):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)


def _words(reply):
    return reply.text if isinstance(reply, Say | Ramble) else "I was about to"


class _Anthropic:
    @staticmethod
    def stream(reply):
        number = next(_ids)
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "claude-opus-5-6"}
        usage = {"input_tokens": 20_000, "output_tokens": 1}
        yield {"type": "message_start", "message": message | {"content": [], "usage": usage}}
        if isinstance(reply, Shell):
            reply = Use("Bash", {"command": reply.command})
        if isinstance(reply, Use):
            block = {"type": "tool_use", "id": f"toolu_{number}", "name": reply.tool, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.given)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": _words(reply)}
        yield {"type": "content_block_start", "index": 0, "content_block": block}
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
        while isinstance(reply, Ramble):
            yield {"type": "content_block_delta", "index": 0, "delta": delta}
        if not isinstance(reply, Stall):
            stop = {"stop_reason": "tool_use" if isinstance(reply, Use) else "end_turn"}
            yield {"type": "content_block_stop", "index": 0}
            yield {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 20}}
            yield {"type": "message_stop"}

    @staticmethod
    def refusal(reply):
        status, kind, message = {
            "limit": (429, "rate_limit_error", "This request would exceed your account's rate limit."),
            "overflow": (400, "invalid_request_error", "prompt is too long: 1200000 tokens > 1000000 maximum"),
            "login": (401, "authentication_error", "invalid x-api-key"),
            "free": (429, "FreeUsageLimitError", "Rate limit exceeded."),
            "capacity": (529, "overloaded_error", "Overloaded"),
            "invalid": (400, "invalid_request_error", "messages.2.content.0: unexpected block in the conversation"),
        }[reply.why]
        limit = {"status": "rejected", "reset": int(time.time()) + reply.resets_in, "representative-claim": "five_hour"}
        headers = {f"anthropic-ratelimit-unified-{name}": value for name, value in limit.items() if status == 429}
        if status == 429 and reply.resets_in > 3600:
            headers["retry-after"] = reply.resets_in
        return status, {"type": "error", "error": {"type": kind, "message": message}}, headers


class _OpenAI:
    @staticmethod
    def stream(reply):
        number = next(_ids)
        yield {"type": "response.created", "response": {"id": f"resp_{number}"}}
        if isinstance(reply, Stall):
            return
        if isinstance(reply, Ramble):
            item = {"type": "message", "role": "assistant", "content": [], "id": f"item_{number}"}
            yield {"type": "response.output_item.added", "item": item}
            while True:
                yield {"type": "response.output_text.delta", "item_id": item["id"], "delta": reply.text}
        if isinstance(reply, Shell):
            leave = {"sandbox_permissions": "require_escalated", "justification": "May I?"} if reply.escalate else {}
            reply = Use("exec_command", {"cmd": reply.command, "login": False} | leave)
        if isinstance(reply, Use):
            item = {"type": "function_call", "call_id": f"call_{number}", "name": reply.tool}
            item |= {"arguments": json.dumps(reply.given)} | ({"namespace": reply.namespace} if reply.namespace else {})
        else:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply.text}]}
        yield {"type": "response.output_item.done", "item": item | {"id": f"item_{number}"}}
        usage = {"input_tokens": 20_000, "output_tokens": 20, "total_tokens": 20_020}
        yield {"type": "response.completed", "response": {"id": f"resp_{number}", "usage": usage}}

    @staticmethod
    def refusal(reply):
        status, error = {
            "limit": (429, {"type": "usage_limit_reached", "resets_at": int(time.time()) + reply.resets_in}),
            "overflow": (400, {"code": "context_length_exceeded", "message": "Your input exceeds the context window."}),
            "login": (401, {"code": "invalid_api_key", "message": "Incorrect API key provided."}),
            "capacity": (503, {"code": "server_is_overloaded", "message": "The server is overloaded."}),
            "invalid": (400, {"type": "invalid_request_error", "message": "Invalid 'input[4]': unexpected item."}),
        }[reply.why]
        return status, {"error": error}


class _Gemini:
    @staticmethod
    def stream(reply):
        part = {"text": _words(reply)}
        if isinstance(reply, Shell):
            reply = Use("run_shell_command", {"command": reply.command})
        if isinstance(reply, Use):
            part = {"functionCall": {"name": reply.tool, "args": reply.given}}
        while isinstance(reply, Ramble):
            yield {"candidates": [{"content": {"role": "model", "parts": [part]}}]}
        end = {} if isinstance(reply, Stall) else {"finishReason": "STOP"}
        usage = {"promptTokenCount": 20_000, "candidatesTokenCount": 20, "totalTokenCount": 20_020}
        yield {"candidates": [{"content": {"role": "model", "parts": [part]}, **end}], "usageMetadata": usage}

    @staticmethod
    def refusal(reply):
        status, name, message = {
            "limit": (429, "RESOURCE_EXHAUSTED", f"Quota exceeded. Please retry in {reply.resets_in}s."),
            "overflow": (400, "INVALID_ARGUMENT", "The input token count (1200000) exceeds the maximum allowed."),
            "login": (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
            "capacity": (503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
            "invalid": (400, "INVALID_ARGUMENT", "Function response turns must follow a function call turn."),
        }[reply.why]
        spent = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "QUOTA_EXHAUSTED"}
        details = [spent | {"domain": "cloudcode-pa.googleapis.com"}] if status == 429 else []
        return status, {"error": {"code": status, "status": name, "message": message, "details": details}}
