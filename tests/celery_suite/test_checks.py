"""The parts of `ops/test celery` that decide whether it passes. These need no sdist."""

import socket
import subprocess
import sys

import pytest

from tests.celery_suite.outcomes import Outcome, is_same, needs_reruns, read_outcomes
from tests.support.fleet import ROOT

THREE, TWO = Outcome("passed", (("add", 3),)), Outcome("passed", (("add", 2),))
FAILED, SKIPPED = Outcome("failed", (("add", 3),)), Outcome("skipped")
CONNECT = """
import socket, sys
from tests.celery_suite.connections import allow_only
allow_only(int(sys.argv[1]), print)
address = "127.0.0.1", int(sys.argv[2])
"""


def reports(test, *outcomes):
    phases = zip(("call", "call", "teardown"), outcomes, strict=False)
    return [{"what": "report", "test": test, "when": when, "outcome": outcome} for when, outcome in phases]


def test_a_test_gets_the_bodies_that_ran_in_it_and_the_worst_of_its_reports():
    ran = {"what": "ran", "task": "add"}
    notes = [ran, {"what": "began", "test": "good"}, ran, ran, *reports("good", "passed", "passed", "passed"), ran]
    notes += [{"what": "began", "test": "bad"}, ran, ran, ran, *reports("bad", "failed", "passed", "passed")]
    notes += [{"what": "began", "test": "cut off"}, *reports("cut off", "passed")]

    outcomes = read_outcomes(["good", "bad", "cut off"], notes)

    assert outcomes == {"good": TWO, "bad": FAILED, "cut off": Outcome("unfinished")}


@pytest.mark.parametrize(
    ("bare", "installed", "again"),
    [(THREE, THREE, False), (SKIPPED, SKIPPED, False), (THREE, TWO, True), (FAILED, FAILED, True)],
)
def test_what_differs_or_fails_is_run_again(bare, installed, again):
    assert needs_reruns([bare], [installed]) == again


@pytest.mark.parametrize(
    ("bare", "installed", "same"),
    [
        pytest.param([THREE], [THREE], True, id="equal at once"),
        pytest.param([THREE] * 4, [TWO] * 4, False, id="a body is lost"),
        pytest.param([THREE] * 4, [FAILED] * 4, False, id="it fails"),
        pytest.param([THREE] * 4, [TWO, THREE, TWO, THREE], False, id="only the installed side varies"),
        pytest.param([THREE] * 4, [FAILED, THREE, THREE, THREE], True, id="it does not happen again"),
        pytest.param([THREE, TWO, THREE, THREE], [TWO] * 4, True, id="plain Celery varies"),
        pytest.param([THREE, FAILED, THREE, THREE], [FAILED] * 4, False, id="only a failure is in common"),
    ],
)
def test_a_difference_counts_unless_plain_celery_has_it_too(bare, installed, same):
    assert is_same(bare, installed) == same


@pytest.mark.parametrize("connect", ["socket.create_connection(address)", "socket.socket().connect(address)"])
def test_only_the_given_port_can_be_reached(connect):
    def run(allowed, wanted):
        command = [sys.executable, "-c", CONNECT + connect, str(allowed), str(wanted)]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        own, other = first.getsockname()[1], second.getsockname()[1]
        allowed, refused = run(own, own), run(own, other)

    assert (allowed.returncode, allowed.stdout) == (0, "")
    assert (refused.returncode, refused.stdout) == (1, f"127.0.0.1:{other}\n")
    assert "PermissionError" in refused.stderr
