"""Agents that are a loop written by hand, with `run.once`, `run.save` and `run.model`."""

import asyncio
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from pydantic import BaseModel

import roundsman
from tests.support.tasks.kit import IMPATIENT, RERUN, app, attempt, note, task

__all__ = ["app"]


class Receipt(BaseModel):
    number: int


def charge():
    note("charged")
    return Receipt(number=7)


@task("charges", bind=True, roundsman=RERUN)
def charges(self):
    """It dies, then retries itself, and then has another task take its place."""
    receipt = roundsman.current().once("charge", charge)
    note("got", receipt=repr(receipt))
    if attempt() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    if not self.request.retries:
        raise self.retry(countdown=0)
    return self.replace(charges_anew.s())


@task("charges_anew")
def charges_anew():
    return roundsman.current().once("charge", charge).number


@task("saves_and_loops", roundsman={"max_requeues": 1})
def saves_and_loops():
    run = roundsman.current()
    note("started", checkpoint=run.checkpoint)
    while True:
        with run.tool("search", "the same") as call:
            call.output = "nothing"
        run.save({"attempt": run.attempt, "at": time.time()})
        time.sleep(0.02)


@task("overflows")
def overflows():
    async def agent():
        run, context = roundsman.current(), ["a", "b"]

        async def compact(verdict):
            await asyncio.sleep(0.05)
            context[:] = [verdict.reason]

        run.on_compact(compact)
        run.context_full()
        async with run.model("some model") as call:
            call.input_tokens, call.cost_usd = 10, 0.25
            return list(context)

    return asyncio.run(agent())


async def stuck_in_a_coroutine():
    await asyncio.sleep(600)


def stuck_in_a_thread():
    time.sleep(600)


@task("hangs_elsewhere", roundsman=IMPATIENT)
def hangs_elsewhere(where):
    async def agent():
        await asyncio.gather(stuck_in_a_coroutine())

    if attempt() == 1 and where == "coroutine":
        asyncio.run(agent())
    if attempt() == 1 and where == "thread":
        ThreadPoolExecutor().submit(stuck_in_a_thread).result()
    return attempt()


@task("uses_account", roundsman={"account": os.environ["FLEET_FOLDER"][-100:], **RERUN})
def uses_account(retry_after=None):
    note("started")
    if retry_after and attempt() == 1:
        roundsman.current().usage_limit(retry_after=retry_after)
    return attempt()
