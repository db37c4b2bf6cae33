"""Temporal's side of the latency benchmark. As a program it is a worker, given the server's address."""

import asyncio
import sys
from datetime import timedelta
from uuid import uuid4

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.support.timed_notes import TIMEOUT, note

QUEUE = "timed"


@activity.defn
async def work(path: str) -> None:
    attempt = activity.info().attempt
    note(path, attempt)
    if attempt == 1:
        # The SDK holds later heartbeats back, but sends the first at once. So this is when the server last heard of it.
        activity.heartbeat()
        await asyncio.sleep(600)


@workflow.defn
class Timed:
    @workflow.run
    async def run(self, path: str) -> None:
        await workflow.execute_activity(
            work,
            path,
            start_to_close_timeout=timedelta(hours=1),
            heartbeat_timeout=timedelta(seconds=TIMEOUT),
            retry_policy=RetryPolicy(initial_interval=timedelta(milliseconds=1), backoff_coefficient=1),
        )


async def send(address, path):
    client = await Client.connect(address)
    await client.start_workflow(Timed.run, path, id=uuid4().hex, task_queue=QUEUE)


async def serve(address):
    client, runner = await Client.connect(address), UnsandboxedWorkflowRunner()
    async with Worker(client, task_queue=QUEUE, workflows=[Timed], activities=[work], workflow_runner=runner):
        print("worker ready.", flush=True)
        await asyncio.Future()


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
