"""Loaded into the pytest that runs Celery's tests. It notes how each test ends, and each task body that runs in it."""

import json
import os
from datetime import UTC, datetime, timedelta
from functools import wraps
from pathlib import Path

import pytest
import redis
from celery.contrib.testing.manager import Manager
from celery.contrib.testing.worker import test_worker_starting
from celery.worker import state

import roundsman
from tests.celery_suite.connections import LOOPBACK, allow_only
from tests.support.waiting import until

INSTALLED = bool(os.environ.get("SUITE_INSTALLED"))
PORT = int(os.environ["REDIS_PORT"])
FIRST_TASK = "t.integration.tasks.identity"
"""Run before the tests, to show that the installed worker is supervised."""
PATIENCE = 120
"""Seconds to wait for what a test leaves behind."""
LONGEST_COUNTDOWN = timedelta(seconds=30)
"""A message that a test leaves with a longer one is revoked, or it would run in some later test."""
LOOKS = 4
"""How often in a row the worker must be found idle: a message on its way from Redis to the worker shows nowhere."""


def note(what, **facts):
    with Path(os.environ["SUITE_NOTES"]).open("ab", buffering=0) as notes:
        notes.write(json.dumps({"what": what, **facts}).encode() + b"\n")


def pytest_configure():
    allow_only(PORT, lambda address: note("refused", address=address))


def pytest_collection_modifyitems(items):
    """A test's own time limit may be too short for it once none of its messages is purged."""
    for item in items:
        item.add_marker(pytest.mark.timeout(300), append=False)


@test_worker_starting.connect
def prepare_the_worker(sender, **_):
    """The count lies inside whatever Roundsman wraps around a task, so a message that it refuses is not counted."""
    for task in sender.tasks.values():
        task.run = _counted(task.name, task.run)
    if INSTALLED:
        roundsman.install(sender)


def _counted(name, run):
    @wraps(run)
    def counted(*args, **kwargs):
        note("ran", task=name)
        return run(*args, **kwargs)

    return counted


class Backlog:
    def __init__(self, broker):
        self._broker, self._abandoned = broker, set()

    def wait_until_done(self):
        looks = 0

        def is_done():
            nonlocal looks
            looks = 0 if self._has_work() else looks + 1
            return looks == LOOKS

        until(is_done, "the worker to finish", PATIENCE)

    def _has_work(self):
        held = [json.loads(each)[0]["headers"] for each in self._broker.hvals("unacked")]
        horizon = datetime.now(UTC) + LONGEST_COUNTDOWN
        for headers in held:
            if headers.get("eta") and datetime.fromisoformat(headers["eta"]).astimezone(UTC) > horizon:
                self._abandoned.add(headers["id"])
                state.revoked.add(headers["id"])
        awaited = {headers["id"] for headers in held} - self._abandoned
        return self._broker.llen("celery") or awaited or state.reserved_requests or state.active_requests


@pytest.fixture(scope="session", autouse=True)
def backlog(celery_session_worker):
    """Every test has the worker, whichever tests came before it. Celery's `wait_until_idle` purges the queue, so that a
    race would decide how many bodies run: here it lets the worker finish first."""
    celery_session_worker.app.tasks[FIRST_TASK].delay(1).get(timeout=PATIENCE)
    if INSTALLED:
        with roundsman.Client() as client:
            until(lambda: client.dispatches(task=FIRST_TASK).dispatches, "the supervisor to know of a task")
    with redis.Redis(LOOPBACK, PORT) as broker, pytest.MonkeyPatch.context() as patch:
        backlog, purge = Backlog(broker), Manager.wait_until_idle

        def finish_and_purge(manager):
            backlog.wait_until_done()
            purge(manager)

        patch.setattr(Manager, "wait_until_idle", finish_and_purge)
        yield backlog


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    note("began", test=item.nodeid)
    try:
        return (yield)
    finally:
        item.funcargs["backlog"].wait_until_done()


def pytest_runtest_logreport(report):
    """A test has a report for its setup, its call, its teardown and each of its subtests."""
    note("report", test=report.nodeid, when=report.when, outcome=report.outcome)
