"""A webhook on loopback that keeps what it is sent, and a way to ask a server on loopback."""

import json
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError

from prometheus_client.parser import text_string_to_metric_families

SECRET = "hunter2"


class Webhook(ThreadingHTTPServer):
    """It answers with each of `statuses` in turn, and then with `status`; while `awake` is unset, not at all."""

    def __init__(self, *statuses):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.statuses, self.status = list(statuses), 200
        self.tries, self.received = [], []
        self.awake = threading.Event()
        self.awake.set()
        self.url = f"http://127.0.0.1:{self.server_port}/{SECRET}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_close(self):
        self.awake.set()
        self.shutdown()
        super().server_close()

    def handle_error(self, *_):
        """A sender that was killed leaves a broken pipe."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        hook = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        hook.tries.append(self.headers)
        hook.awake.wait()
        status = hook.statuses.pop(0) if hook.statuses else hook.status
        if status == 200:
            hook.received.append(body)
        self.send_response(status)
        self.send_header("Location", "/moved")
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def get(port, path, headers=None):
    """The status, which is None if nothing listens, and the body."""
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", headers=headers or {})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=20) as reply:
            return reply.status, reply.read().decode()
    except HTTPError as reply:
        with reply:
            return reply.code, reply.read().decode()
    except OSError:
        return None, ""


def samples(text):
    """By the metric's name and its label's value, like `roundsman_dispatches running`."""
    return {
        " ".join([sample.name, *sample.labels.values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
