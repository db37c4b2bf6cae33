"""What Roundsman itself must look like once the work is over. Each function yields what is wrong."""

import json
import re
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from tests.chaos.stage import SETTINGS
from tests.support.waiting import until

SETTLED = "fleet state has every dispatch as ended"
DIGEST = "the live digest equals a replay's"
NO_PROCESS = "no process leaked"
NO_KEY = "no key leaked"

_STANDING = re.compile(
    r"roundsman:(format|changes|inbox|unacked(_index)?|1:(listening|shards|gaps|reducers|large:bytes|(events|briefs):\d))"
)
"""Keys that outlive all work. Their number is fixed."""
_DUE = re.compile(r"roundsman:1:(due|leased):(probe|check)")
_BRIEFLY = "[retention]\nended = 1\nhistory = 1\nevents = 1\n"


def unsettled(stage):
    def live():
        stage.keep_house()
        return stage.site.client.fleet(state="live").dispatches

    with suppress(AssertionError):
        until(lambda: not live(), timeout=45)
    for each in live():
        yield f"{each.dispatch_id} is {each.state}"


def leaked_processes(stage):
    """The reducers stay, to fold the last events."""
    for process in stage.processes():
        with suppress(psutil.Error):
            if process.name() == "sleep":
                yield f"a task's subprocess on {process.environ()['CHAOS_NAME']} outlived it"
    names = [*stage.plan.nodes, *(name for name, part in stage.plan.supervisor.items() if part != "reducer")]
    for name in stage.shut_down(*names):
        yield f"{name} did not shut down"
    with suppress(AssertionError):
        until(lambda: not any(map(stage.processes, names)), timeout=10)
    for name in names:
        for process in stage.processes(name):
            with suppress(psutil.Error):
                yield f"{name} left {' '.join(process.cmdline())[:200]}"


def export_log(stage):
    log = stage.folder / "events.jsonl"
    log.write_text(_output_of(stage, "events", "--json"))
    return log


def digest_mismatch(stage, log):
    replayed = json.loads(_output_of(stage, "replay", str(log), "--json"))["digest"]
    with suppress(AssertionError):
        until(lambda: stage.site.client.digest() == replayed, timeout=10)
    if (live := stage.site.client.digest()) != replayed:
        yield f"live {live}, replayed {replayed}"


def leaked_keys(stage):
    """Once retention has had its turn, a key either expires by itself or is one of the few that stand."""
    reducers = [name for name, part in stage.plan.supervisor.items() if part == "reducer"]
    stage.shut_down(*reducers)
    stage.site.configure(SETTINGS + _BRIEFLY)
    stage.start(reducers[0])
    redis = stage.ledger.client

    def leaked():
        keys = [key for key in redis.scan_iter("roundsman:*", 1000) if not _STANDING.fullmatch(key)]
        pipe = redis.pipeline(transaction=False)
        for key in keys:
            pipe.ttl(key)
        lasting = [key for key, ttl in zip(keys, pipe.execute(), strict=True) if ttl == -1]
        return sorted(key for key in lasting if not _falls_due(redis, key))

    with suppress(AssertionError):
        until(lambda: not leaked(), timeout=30)
    for key in leaked():
        yield f"{key} has no expiry, and outlived its retention"


def _output_of(stage, *arguments):
    """A whole run's log takes minutes on a busy machine."""
    command = [sys.executable, "-m", "roundsman", *arguments]
    return subprocess.check_output(command, env=stage.site.env, text=True, timeout=900)


def _falls_due(redis, key):
    """Beat has been stopped. It would take each entry of the due index at its time, as good as an expiry."""
    return bool(_DUE.fullmatch(key)) and not redis.zcount(key, time.time() + 3600, "+inf")
