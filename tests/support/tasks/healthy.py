"""Tasks that take their time, and must be left alone."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import roundsman
from tests.support.tasks.kit import FOLDER, IMPATIENT, RERUN, attempt, hold_the_gil, log, note, task, wait_for


@task("working", roundsman=IMPATIENT)
def working(gate="gate"):
    """Healthy, and says so, until the gate opens."""
    run = roundsman.current()
    note("started", checkpoint=run.checkpoint)
    try:
        wait_for(gate, lambda: (run.activity(), (FOLDER / "worked").touch()))
    finally:
        note("unwound")
    return run.attempt


@task("holds_the_gil", roundsman={"heartbeat_timeout": 1.5, **RERUN})
def holds_the_gil(seconds):
    note("started")
    hold_the_gil(seconds)
    return attempt()


@task("quiet", roundsman={"heartbeat_timeout": 1.5})
def quiet():
    log.warning("starting a long query")
    note("started")
    wait_for()
    return attempt()


@task("chatty", bind=True, roundsman=IMPATIENT)
def chatty(self, how):
    note("started")
    signs = {
        "log": lambda: log.info("."),
        "print": lambda: print("."),
        "state": lambda: self.update_state(state="BUSY"),
    }
    wait_for(each=signs[how])
    return attempt()


@task("reports_from_threads", roundsman=IMPATIENT)
def reports_from_threads():
    note("started")
    with ThreadPoolExecutor(2) as pool:
        pool.submit(wait_for, "gate", lambda: roundsman.current().activity()).result()
    return attempt()


@task("reports_from_asyncio", roundsman=IMPATIENT)
def reports_from_asyncio():
    async def work():
        async with roundsman.current().tool("wait", "for the gate") as call:
            call.output = await asyncio.to_thread(wait_for)

    note("started")
    asyncio.run(work())
    return attempt()


@task("plain_parent", roundsman=IMPATIENT)
def plain_parent():
    """It says nothing of its child, which only Celery's own header ties to it."""
    return [working.delay().get(disable_sync_subtasks=False), attempt()]


@task("nested_steps", roundsman=IMPATIENT)
def nested_steps(how):
    run = roundsman.current()
    note("started")
    with run.step("outer") as outer, outer.step("inner"), ThreadPoolExecutor(1) as pool:
        if how == "threads":
            pool.submit(wait_for, "gate", run.activity).result()
        wait_for(each=run.activity if how == "reports" else lambda: log.info("."))
    run.record(outputs=2, memories=1)
    return attempt()


@task("parent", roundsman=IMPATIENT)
def parent():
    run = roundsman.current()
    run.activity()
    with run.joining(working.delay()) as join:
        return [join.get(), run.attempt]
