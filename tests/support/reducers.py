"""Events to feed a reducer, and reducers to feed: stepped by hand, or as a process of their own."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from itertools import count

from roundsman.core.events.records import Event
from roundsman.core.state.fleet import digest, fold
from roundsman.store.fleet import fleet_state
from roundsman.store.keys import SHARDS
from roundsman.store.log import streams
from roundsman.store.log.listening import listening
from roundsman.store.supervisor import presence
from roundsman.supervisor.reducer.process import Reducer, run_reducer
from tests.support.waiting import until

T0 = 1_772_359_200.0

_numbers = count()
_SERVE = """
import signal, threading
from roundsman.settings import load_settings
from roundsman.supervisor.reducer.process import run_reducer
stop, settings = threading.Event(), load_settings()
signal.signal(signal.SIGTERM, lambda *_: stop.set())
run_reducer(lambda: settings, stop)
"""


def event(kind, seconds=0.0, dispatch_id="d1", **fields):
    fields.setdefault("event_id", f"e{next(_numbers):07}")
    return Event(kind=kind, ts=T0 + seconds, dispatch_id=dispatch_id, **fields)


def ledger(verb, seconds=0.0, dispatch_id="d1", **fields):
    return event(
        f"dispatch.{verb}", seconds, dispatch_id, **{"task": "t", "runtime": "celery", "ledger": True, **fields}
    )


def busy_fleet(sessions, calls):
    return [
        event("tool.started", call, f"d{number}", session_id=f"s{number}", tool_name="Read")
        for call in range(calls)
        for number in range(sessions)
    ]


def post(store, **fields):
    """To the inbox, as any producer would."""
    public = {"event_id": f"i{next(_numbers):07}", "ts": T0, **fields}
    return store.redis.xadd(store.keys.inbox, {"data": json.dumps(public)})


def offline_digest(events):
    state = fold(events)
    return digest(state.dispatches.values(), state.sessions.values())


def stored(store, dispatch_id="d1"):
    return fleet_state.read_dispatches(store, [dispatch_id]).get(dispatch_id)


def changes(store, kind=None):
    told = [json.loads(fields[b"data"]) for _, fields in store.redis.xrange(store.keys.changes)]
    return [change for change in told if kind in (None, change["kind"])]


def owners(store):
    return store.redis.hmget(store.keys.private("shards"), [f"owner:{shard}" for shard in range(SHARDS)])


def wait_until_folded(store):
    sent = store.now()
    until(lambda: min(listening(store).heard_until) > sent, "the reducer to catch up")


class SteppedReducer(Reducer):
    """Runs in the test's own thread, with the settings that `store` has at the time."""

    def __init__(self, store):
        super().__init__(lambda: store.settings)

    def drain(self):
        while self.step(0):
            pass

    def feed(self, *events):
        streams.append(self.store, events)
        self.drain()

    def run_until(self, condition, what="the condition"):
        return until(lambda: self.drain() or condition(), what)


def start_reducer_process(url):
    return subprocess.Popen([sys.executable, "-c", _SERVE], env=os.environ | {"ROUNDSMAN_REDIS_URL": url})


@contextmanager
def folding(store):
    """A real reducer, beside a beat and jobs that only say they are there. Gives a function that feeds it events."""
    stop = threading.Event()

    def be_present():
        while True:
            for part in ("beat", "jobs", "rounds"):
                presence.say_present(store, part, "here")
            if stop.wait(presence.EVERY):
                return

    def feed(events):
        streams.append(store, events)
        wait_until_folded(store)

    threads = [
        threading.Thread(target=be_present),
        threading.Thread(target=run_reducer, args=(lambda: store.settings, stop)),
    ]
    for thread in threads:
        thread.start()
    try:
        yield feed
    finally:
        stop.set()
        for thread in threads:
            thread.join()
