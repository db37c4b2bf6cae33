"""Tasks that leave a sidecar much to send."""

import roundsman
from tests.support.tasks import app
from tests.support.tasks.kit import attempt, note, task, wait_for

__all__ = ["app"]


@task("floods", roundsman={"inactivity_timeout": 2})
def floods(calls):
    run = roundsman.current()
    note("started")
    wait_for("flood", run.activity)
    for number in range(calls):
        with run.tool("read", number) as call:
            call.output = number
    with run.waiting("the end of the test"):
        note("flooded")
        wait_for()
    return attempt()


@task("brief")
def brief():
    note("brief")


@task("waits_at")
def waits(gate):
    note("started")
    wait_for(gate)
    return attempt()
