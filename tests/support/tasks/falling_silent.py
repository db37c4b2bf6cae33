"""Tasks with no timeout of their own, which fall silent in different ways."""

from contextlib import ExitStack

import roundsman
from tests.support.tasks import app
from tests.support.tasks.kit import RERUN, log, note, task, wait_for

__all__ = ["app"]


@task("falls_silent", roundsman=RERUN)
def falls_silent(after):
    run = roundsman.current()
    if run.attempt > 1:
        return run.attempt
    with ExitStack() as blocks:
        if after == "activity":
            run.activity()
        elif after == "a call":
            with run.tool("read"):
                pass
        elif after == "a log record":
            log.info("starting")
        elif after == "a wait begins":
            blocks.enter_context(run.waiting("review", timeout="2h"))
        elif after == "a call begins in a step":
            for block in (run.step("outer"), run.step("inner"), run.tool("build", timeout="2h")):
                blocks.enter_context(block)
        note("started")
        wait_for()
    return run.attempt
