"""A dashboard to talk to: served from a thread, or by the command itself."""

import http.client
import json
import os
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from roundsman.client import Client
from roundsman.web.app import create_app
from roundsman.web.pages import Pages
from roundsman.web.server import listen, server_for, url_of
from tests.support.waiting import until

COMMAND = [sys.executable, "-m", "roundsman", "dashboard"]


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Site(NamedTuple):
    url: str

    def request(self, method, path, headers=(), body=None):
        with closing(http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=60)) as connection:
            connection.request(method, path, body, dict(headers))
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())

    def read(self, page, /, **query):
        reply = self.request("GET", f"/api/{page}?{urlencode(query)}")
        assert reply.status == 200, reply.body
        return reply.json

    def act(self, name, headers=(), **target):
        headers = {"Content-Type": "application/json", **dict(headers)}
        return self.request("POST", f"/api/actions/{name}", headers, json.dumps(target))


@contextmanager
def serving(store, token=None, **options):
    servers = {"redis_url": store.settings.redis_url, "broker_url": store.settings.broker_url}
    with listen("127.0.0.1", 0, token) as listener, Client(**servers) as client:
        site, server = Site(url_of(listener)), server_for(create_app(Pages(store, **options), client, token))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            until(lambda: server.started, "the dashboard to start")
            yield site
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def running(*arguments, cwd=None, **variables):
    """The command, in a process of its own."""
    command, environment = [*COMMAND, "--port", "0", *arguments], os.environ | variables
    with subprocess.Popen(command, env=environment, cwd=cwd, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Site(process.stdout.readline().split()[-1]), process
        finally:
            process.terminate()
