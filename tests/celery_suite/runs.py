"""Runs Celery's tests in pytest processes of their own, each with a private Redis."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.celery_suite.connections import LOOPBACK
from tests.celery_suite.outcomes import read_outcomes
from tests.support.fleet import ROOT, Site
from tests.support.servers import RedisServer

FILES = ["redis_backend", "canvas", "tasks", "inspect", "group_chains", "loader"]
"""The first fails if earlier tests have left subscriptions to results."""
NAMES_OTHER_HOSTS = "test_report_with_multiserver_result_backend"
PLUGINS = ["pytest_timeout", "celery.contrib.pytest", "tests.celery_suite.plugin", "no:cacheprovider"]
"""The plugin that reruns flaky tests is not among them: it would hide a failure, and count a test's bodies twice."""
SIDES = ("bare", "installed")


class SuiteError(Exception):
    """The tests could not be run as they should be."""


def collect(suite, folder, selection):
    files = [path for name in FILES if (path := suite / f"t/integration/test_{name}.py").exists()]
    expression = f"not {NAMES_OTHER_HOSTS}" + (f" and ({selection})" if selection else "")
    command = [sys.executable, "-m", *_pytest(suite), "--collect-only", "-q", "-k", expression, *files]
    # No Redis has been started yet, and port 0 is nobody's.
    env = os.environ | _environment(suite, folder, port=0)
    done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
    if done.returncode == pytest.ExitCode.NO_TESTS_COLLECTED:
        raise SuiteError(f"no test matches {selection!r}")
    if done.returncode:
        raise SuiteError(f"pytest could not collect the tests:\n{done.stdout}{done.stderr}")
    return [line for line in done.stdout.splitlines() if line.startswith("t/integration/") and "::" in line]


def run_on_both_sides(suite, folder, batches):
    """Each batch of tests runs bare and installed, all at once. Returns each test's outcomes, by side."""
    outcomes = {test: {side: [] for side in SIDES} for tests in batches for test in tests}
    with ExitStack() as stack:
        runs = [
            Run(stack, suite, folder / f"{side}-{number}", side, tests)
            for number, tests in enumerate(batches, 1)
            for side in SIDES
        ]
        for run in runs:
            for test, outcome in run.outcomes().items():
                outcomes[test][run.side].append(outcome)
    return outcomes


class Run:
    """One pytest process. On the installed side, `roundsman up` runs beside it."""

    def __init__(self, stack, suite, folder, side, tests):
        self.side, self._tests, self._folder = side, tests, folder
        folder.mkdir(parents=True)
        redis = RedisServer(folder).start()
        stack.callback(redis.kill)
        site = Site(folder, redis, settings="")
        stack.callback(site.close)
        env = _environment(suite, folder, redis.port) | {"SUITE_INSTALLED": "yes" if side == "installed" else ""}
        if side == "installed":
            site.up()
        paths = [f"{suite}/{test}" for test in tests]
        self._process = site.start("pytest", *_pytest(suite), "-v", "--durations=10", *paths, env=env)

    def outcomes(self):
        log = self._process.log
        try:
            status = self._process.popen.wait(600 + 15 * len(self._tests))
        except subprocess.TimeoutExpired:
            raise SuiteError(f"pytest did not end; see {log}") from None
        if status not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
            raise SuiteError(f"pytest ended with exit status {status}; see {log}")
        notes = [json.loads(line) for line in (self._folder / "notes.jsonl").read_text().splitlines()]
        if refused := {note["address"] for note in notes if note["what"] == "refused"}:
            raise SuiteError(f"a test was kept from reaching {', '.join(sorted(refused))}; see {log}")
        return read_outcomes(self._tests, notes)


def _pytest(suite):
    return ["pytest", "-c", str(suite / "pyproject.toml"), f"--rootdir={suite}", *(f"-p{name}" for name in PLUGINS)]


def _environment(suite, folder, port):
    url = f"redis://{LOOPBACK}:{port}/0"
    return {
        "PYTHONPATH": os.pathsep.join(map(str, [ROOT, suite, suite / "packages"])),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        # Some tests read the worker's log.
        "WORKER_LOGLEVEL": "INFO",
        "TMPDIR": str(folder),
        "SUITE_NOTES": str(folder / "notes.jsonl"),
        "TEST_BROKER": url,
        "TEST_BACKEND": url,
        "REDIS_HOST": LOOPBACK,
        "REDIS_PORT": str(port),
    }
