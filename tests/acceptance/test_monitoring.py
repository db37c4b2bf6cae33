"""`roundsman up --listen --log-format json`, with notices, as an operator would run it."""

import json
import socket

import pytest

from roundsman import DispatchFailed
from tests.support.fleet import QUICK
from tests.support.listeners import SECRET, Webhook, get, samples
from tests.support.servers import free_port
from tests.support.waiting import until


def listening(site, *options):
    port = free_port()
    process = site.start(f"up-{port}", "roundsman", "up", "--listen", str(port), *options)
    until(lambda: get(port, "/readyz")[0] == 200, "it to be ready")
    return process, port


def test_recoveries_show_in_metrics_logs_and_notices_while_a_webhook_hangs(own_fleet):
    with Webhook() as hook, Webhook() as hanging:
        hanging.awake.clear()
        fleet = own_fleet(f'{QUICK}[notices]\nwebhooks = ["{hanging.url}", "{hook.url}"]\n')
        up, port = listening(fleet.site, "--log-format", "json")
        series = samples(get(port, "/metrics")[1]).keys()
        fleet.node()

        doomed = fleet.send("gated_brief")
        with pytest.raises(DispatchFailed):
            fleet.result(doomed)
        until(lambda: hanging.tries, "the webhook that hangs to be called")
        mended = fleet.send("gated_impatient")
        assert fleet.result(mended) == ["done", 2]
        fleet.ended(mended)

        [notice] = until(lambda: hook.received, "the notice")
        assert (notice["kind"], notice["code"], notice["dispatch_id"]) == ("failure", "overrun", doomed.id)

    metrics = samples(get(port, "/metrics")[1])
    assert metrics.keys() == series
    for name in ("verdicts_total overrun", "verdicts_total inactivity", "recoveries_total requeue", "nodes up"):
        assert metrics[f"roundsman_{name}"] == 1
    assert metrics["roundsman_dispatches failed"] == metrics["roundsman_attempts_ended_total completed"] == 1

    until(lambda: f"{mended.id}: requeue" in up.output(), "the requeue to be logged")
    records = [json.loads(line) for line in up.output().splitlines()]
    told = [(each["event"], each["reason"]) for each in records if each.get("dispatch_id") == mended.id]
    assert told == [("verdict", "inactivity"), ("recovery", "inactivity")]
    assert SECRET not in up.output()


def test_without_redis_it_is_alive_but_not_ready(own_fleet):
    site = own_fleet().site
    _, port = listening(site, "--only", "reducer")
    assert get(port, "/nothing")[0] == 404
    site.redis.kill()
    assert get(port, "/readyz") == (503, '{"ok":false,"problems":["Redis does not answer"]}')
    assert get(port, "/healthz")[0] == 200
    assert samples(get(port, "/metrics")[1]) == {"roundsman_redis_up": 0}
    site.redis.start()
    until(lambda: get(port, "/readyz")[0] == 200, "it to be ready again")
    assert samples(get(port, "/metrics")[1])["roundsman_part_up beat"] == 0


@pytest.mark.parametrize(("address", "cause"), [("{taken}", "cannot listen"), ("70000", "write it like")])
def test_an_address_that_cannot_be_used_is_refused_in_one_line(shared_site, address, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = shared_site.command("up", "--listen", address.format(taken=taken.getsockname()[1]))
    [line] = ran.stderr.splitlines()
    assert ran.returncode != 0
    assert cause in line
