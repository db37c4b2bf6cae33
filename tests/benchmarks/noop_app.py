"""The Celery app that `overhead` and `memory` measure, with or without Roundsman."""

import json
import os
import time
from functools import cache

import redis
from celery import Celery, signals

import roundsman
from roundsman.settings import Settings
from roundsman.store.connection import QuickStore

app = Celery("noop", broker=os.environ["FLEET_BROKER"], backend=os.environ["FLEET_BACKEND"])
app.conf.update(json.loads(os.environ["FLEET_CONF"]), broker_connection_retry_on_startup=True)
if (mode := os.environ["BENCH_MODE"]) == "pings":
    # As many round trips as the ledger takes, from the same processes, and nothing else.
    store = cache(lambda pid: QuickStore(Settings(redis_url=app.conf.broker_url), timeout=5))
    for signal in (signals.task_received, signals.task_prerun, signals.task_postrun):
        signal.connect(lambda **_: store(os.getpid()).execute("PING"), weak=False)
elif mode != "bare":
    roundsman.install(app, mode=mode)


@app.task(name="noop")
def noop():
    pass


@app.task(name="hangs_once", roundsman={"rerun": True, "inactivity_timeout": 2})
def hangs_once():
    run = roundsman.current()
    run.activity()
    if run.attempt == 1:
        time.sleep(3600)
    return run.attempt


@app.task(name="activity")
def activity():
    """Seconds for one `run.activity()`, and for one XADD round trip."""
    run, client = roundsman.current(), redis.Redis.from_url(app.conf.broker_url)

    def each(call, times):
        began = time.perf_counter()
        for _ in range(times):
            call()
        return (time.perf_counter() - began) / times

    return each(run.activity, 200_000), each(lambda: client.xadd("bench", {"data": "{}"}, maxlen=100), 2000)
