"""Whatever goes wrong in our code, and whatever we do not understand, the message is treated as by plain Celery."""

import json

from roundsman.store.nodes.faults import read_counts
from tests.support.fleet import QUICK
from tests.support.waiting import until


def test_messages_with_odd_headers_run(fleet):
    node = fleet.node()
    undecodable = fleet.task("gated", "caf\udce9.txt").apply_async(argsrepr="('caf\udce9.txt',)")
    odd = [fleet.task("next_step", 1).apply_async(task_id=name) for name in ("nul\0id", "x" * 255, "snow ☃ ~id")]
    if not fleet.site.rabbit:
        odd.append(fleet.task("next_step", 1).apply_async(headers={"trace": 2**80, "name": "\udce9"}))

    assert all(fleet.result(sent) == ["next", 1] for sent in odd)
    fleet.kill_process_of(undecodable)
    assert fleet.result(undecodable) == ["caf\udce9.txt", 2]
    assert node.popen.poll() is None


def test_a_fault_at_any_seam_is_logged_and_counted_and_the_chain_runs_once(own_fleet):
    fleet = own_fleet()
    fleet.site.up()
    node = fleet.node(app="tests.support.faulty_app", task_track_started=True)
    seams = ("receiving", "claiming", "committing", "publishing", "storing")
    for seam in seams:
        fleet.open(f"fault-{seam}")
        sent = (fleet.task("prompt", seam) | fleet.task("next_step")).apply_async()

        assert fleet.result(sent) == ["next", seam]
        assert f"ZeroDivisionError: a fault in {seam}" in node.output()
        assert read_counts(fleet.site.store).faults[seam] >= 1
        (fleet.folder / f"fault-{seam}").unlink()
    fleet.outlast(2)
    assert [note["value"] for note in fleet.notes("ran")] == [note["value"] for note in fleet.notes("next_step")]
    assert [note["value"] for note in fleet.notes("ran")] == list(seams)


def test_an_error_in_a_script_is_no_outage_and_raises_an_alarm_if_it_lasts(own_fleet):
    fleet = own_fleet()
    fleet.site.up()
    node, store = fleet.node(), fleet.site.store
    store.redis.set(store.keys.private("ledger", "spoiled"), "not a hash")

    def run_one():
        fleet.task("notes").apply_async(task_id="spoiled")
        fleet.noted("ran", count=len(sent) + 1)
        sent.append(None)
        return fleet.alarms("node_fault", node.name)

    sent = []
    [alarm] = until(run_one, "the alarm")
    assert "WRONGTYPE" in alarm.message
    assert "Traceback" in node.output()
    assert "cannot use Redis" not in node.output()
    assert read_counts(store).faults["ledger"] >= len(sent)


def test_a_task_with_its_own_strategy_is_left_alone_and_listed(own_fleet):
    fleet = own_fleet(QUICK)
    fleet.site.up()
    fleet.node(env={"FLEET_BATCHES": "1"})
    sent = fleet.send("batched")
    until((fleet.folder / "batched").exists)
    fleet.outlast(3)

    assert (fleet.folder / "batched").read_text().split() == [sent.id]
    assert fleet.view(sent) is None
    findings = json.loads(fleet.site.command("doctor", "--json").stdout)["findings"]
    assert [each["status"] for each in findings if "Strategy of their own: batched" in each["message"]] == ["warning"]
