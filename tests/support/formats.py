"""What a release leaves in Redis, as a file that later releases must open.

`python -m tests.support.formats` records the present format. A file of a released format is never recorded again.
"""

import json
import re
import signal
import socket
import tempfile
from contextlib import closing
from pathlib import Path

from roundsman.store.fleet import briefs
from roundsman.store.keys import FORMAT
from tests.support.fleet import ROOT, Fleet, Site
from tests.support.servers import RedisServer
from tests.support.waiting import until

FOLDER = ROOT / "tests" / "formats"
QUEUE = "recorded"

_READ = {
    b"string": ("GET",),
    b"hash": ("HGETALL",),
    b"list": ("LRANGE", 0, -1),
    b"set": ("SMEMBERS",),
    b"zset": ("ZRANGE", 0, -1, "WITHSCORES"),
    b"stream": ("XRANGE", "-", "+"),
}


def restore(redis, commands):
    for command in commands:
        redis.execute_command(*(word.encode("latin-1") for word in command))


def _commands(redis):
    """Plain commands, since one server cannot always read another's dump.

    What the broker has unacknowledged is among them, as the proof that a prefetched task never started.
    """
    for key in sorted([*redis.keys("roundsman:*"), *redis.keys("unacked"), *redis.keys("unacked_index")]):
        kind = redis.type(key)
        name, *arguments = _READ[kind]
        # A command's name in bytes gets its reply as Redis gave it.
        value = redis.execute_command(name.encode(), key, *arguments)
        if kind == b"stream":
            yield from ([b"XADD", key, entry_id, *fields] for entry_id, fields in value)
        elif kind == b"string":
            yield [b"SET", key, value]
        else:
            write = {b"hash": b"HSET", b"list": b"RPUSH", b"set": b"SADD", b"zset": b"ZADD"}[kind]
            yield [write, key, *(value[::-1] if kind == b"zset" else value)]


def _work(fleet):
    """Leaves one dispatch in each state that outlives a restart."""

    def send(dispatch_id, name, *args, **options):
        return fleet.task(name, *args).apply_async(task_id=dispatch_id, headers={"origin": "sender"}, **options)

    supervisor, node = fleet.site.up(), fleet.node(slots=1)
    fleet.ended(send("completed", "loops", "callback"))
    fleet.ended(send("failed", "raises"), "failed")
    fleet.ended(send("brief", "notes"))
    assert briefs.count(fleet.site.store) == 1, "the machine is too busy for a dispatch to be brief"
    fleet.client.pause_supervision()
    fleet.ended(send("running", "hangs", link=fleet.task("next_step")), "progressed")
    for dispatch_id in ("prefetched", "suspended"):
        fleet.ended(send(dispatch_id, "next_step", dispatch_id), "queued")
    fleet.client.suspend("suspended")
    fleet.ended("suspended", "suspended")
    call = {"kind": "tool.started", "session_id": "session", "tool_name": "Bash", "input": "pytest -q"}
    event = json.dumps({"event_id": "e1", "ts": fleet.site.store.now(), **call})
    fleet.site.store.redis.xadd("roundsman:inbox", {"data": event})
    until(lambda: fleet.client.session("session"))
    node.kill()
    fleet.outlast(0.5)
    supervisor.signal(signal.SIGTERM)
    supervisor.wait()
    fleet.client.resume_supervision()


def main():
    with tempfile.TemporaryDirectory() as name:
        redis = RedisServer(folder := Path(name)).start()
        try:
            with closing(Site(folder, redis)) as site:
                site.env["ROUNDSMAN_HOST"] = "test"
                fleet = Fleet(site, folder)
                fleet.queue = fleet.app.conf.task_default_queue = QUEUE
                _work(fleet)
                commands = [[word.decode("latin-1") for word in command] for command in _commands(site.store.redis)]
        finally:
            redis.kill()
    text = "".join(f"{json.dumps(command)}\n" for command in commands)
    assert not re.search(rf"\b{re.escape(socket.gethostname())}\b", text), "the recording names this machine"
    (FOLDER / f"{FORMAT}.jsonl").write_text(text)


if __name__ == "__main__":
    main()
