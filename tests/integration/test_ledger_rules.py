"""Single rules of the ledger, on real Redis. `test_ledger_properties` tries them all in random orders."""

import re

import pytest

from roundsman.core.events.records import Recovery
from roundsman.core.rules import requeue_or_fail
from roundsman.core.rules.policy import Policy
from roundsman.store.ledger import claims, recoveries
from roundsman.store.ledger.rows import Row, read_row
from tests.support.deliveries import delivery_of
from tests.support.fleet import ROOT

POLICY = Policy(rerun=True, max_requeues=2)


def test_a_task_that_starts_over_earns_a_refill_only_by_going_further_than_ever(store):
    def run_attempt(number, steps):
        delivery = delivery_of("long", f"t{number}", f"m{number}", number)
        claims.receive(store, delivery, b"message")
        claims.claim(store, delivery)
        for step in range(1, steps + 1):
            claims.progress(store, delivery, f"step{step}", step, b"")
        row = read_row(store, "long")
        recoveries.requeue(
            store, row, requeue_or_fail.plan_requeue(Policy(), row.recovery_facts(), "lost", "lost", None)
        )
        return row.requeues

    assert [run_attempt(number, steps) for number, steps in enumerate([300, 200, 290, 301], start=1)] == [0, 1, 2, 0]


@pytest.mark.parametrize("use", ["old", None], ids=["this release", "release 1"])
def test_an_attempt_from_an_earlier_use_of_an_id_cannot_take_over_the_next(store, use):
    old = delivery_of("nightly", "old", "resent", attempt=2, use=use)
    claims.receive(store, old, b"message")
    claims.claim(store, old)
    recoveries.end(store, read_row(store, "nightly"), "failed", Recovery(action="fail", done=True, detail="hung"))
    recoveries.answered(store, read_row(store, "nightly"))
    new = delivery_of("nightly", "new", "sent anew", use="new")
    assert claims.receive(store, new, b"message")[:3] == ("run", 1, 0)
    claims.claim(store, new)

    assert claims.receive(store, old, b"message")[0] == "refuse"
    assert [claims.commit(store, delivery, "completed", b"") for delivery in (old, new)] == [False, True]


def test_a_delivery_that_went_back_to_the_broker_cannot_be_registered_again(store):
    first, second = (delivery_of("rejected", token, "mark") for token in ("first", "second"))
    claims.receive(store, first, b"message")
    claims.claim(store, first)
    claims.leave(store, first, "returned")

    assert claims.receive(store, first, b"message")[0] == "refuse"
    assert claims.receive(store, second, b"message")[0] == "run"
    assert claims.claim(store, second).decision == "run"


def test_resends_at_no_charge_have_a_limit(store):
    delivery = delivery_of("idle", "token", "mark", use="u")
    claims.receive(store, delivery, b"message")

    def decide():
        return requeue_or_fail.decide(
            POLICY, read_row(store, "idle").recovery_facts(), "t", "not_started", "it did not start"
        )

    for _ in range(requeue_or_fail.MOST_FREE_REQUEUES):
        assert recoveries.requeue(store, read_row(store, "idle"), decide())
    assert "which is the limit" in decide().recovery.detail


def test_on_amqp_a_message_that_only_looks_like_another_runs(store):
    def receive(token, *, fresh):
        delivery = delivery_of("same", token, "crc", use="crc", fresh=fresh, fresh_use=token if fresh else None)
        receipt = claims.receive(store, delivery, b"message")
        delivery.use = receipt.use
        return delivery, receipt.decision

    first, _ = receive("first", fresh=True)
    claims.claim(store, first)
    claims.leave(store, first, "completed")
    assert receive("redelivered", fresh=False)[1] == "refuse"

    second, decision = receive("second", fresh=True)
    assert (decision, second.use) == ("run", "second")
    assert receive("third", fresh=True)[1] == "plain"


def test_the_scripts_use_no_field_that_the_row_lacks():
    scripts = "".join(re.sub("--.*", "", path.read_text()) for path in (ROOT / "src").rglob("*.lua"))
    used = set(re.findall(r"\b(?:row|other|other_use|settled)\.(\w+)", scripts))

    assert "phase" in used
    assert used <= set(Row.__struct_encode_fields__)


@pytest.mark.parametrize("use", ["u", None], ids=["unannounced", "announced"])
def test_a_task_that_the_pool_gives_to_a_second_process_is_lost_and_not_run_again(store, use):
    delivery = delivery_of("d1", "token", "mark", use=use)
    claims.receive(store, delivery, b"message")

    assert [claims.claim(store, delivery, pid).decision for pid in (10, 10, None, 11)] == ["run"] * 3 + ["refuse"]
    assert "died" in read_row(store, "d1").gone


def test_a_node_may_still_start_what_was_given_up_on_while_it_had_it(store):
    delivery = delivery_of("stalled", "token", "mark", use="u")
    claims.receive(store, delivery, b"message")
    forget = Recovery(action="forget", done=True, detail="")
    recoveries.end(store, read_row(store, "stalled"), "stopped", forget, quietly=True)

    assert claims.claim(store, delivery).decision == "run"
    assert (read_row(store, "stalled").phase, store.redis.ttl(store.keys.private("ledger", "stalled"))) == (
        "running",
        -1,
    )


def test_two_amqp_messages_that_look_the_same_both_run_when_both_are_redelivered(store):
    def receive(token, **facts):
        return claims.receive(store, delivery_of("same", token, "crc", use="crc", **facts), b"message").decision

    assert [receive(token, fresh=True, fresh_use=token) for token in ("a", "b")] == ["run", "plain"]
    claims.leave(store, delivery_of("same", "a", "crc", use="a"), "returned")
    assert [receive(token) for token in ("c", "d")] == ["run", "plain"]


def test_a_replacement_runs_though_another_use_of_its_id_came_just_as_it_was_sent(store):
    first = delivery_of("shared", "first", "m1", use="a", shard_aside=0)
    claims.receive(store, first, b"message")
    claims.claim(store, first)
    claims.confirm(store, first, "replacing")
    other = delivery_of("shared", "other", "m2", use="b", shard_aside=0)
    replacement = delivery_of("shared", "replacement", "m3", attempt=1, leg=1, use="a", shard_aside=0)

    assert [claims.receive(store, each, b"message").decision for each in (other, replacement)] == ["run", "run"]
    assert claims.receive(store, delivery_of("shared", "copy", "m1", use="a", shard_aside=0), b"").decision == "refuse"


def test_a_death_that_is_reported_again_does_not_void_the_order_to_recover_from_it(store):
    delivery = delivery_of("killed", "token", "mark")
    claims.receive(store, delivery, b"message")
    claims.claim(store, delivery)
    claims.leave(store, delivery, "gone", "its process died")
    row = read_row(store, "killed")

    claims.leave(store, delivery, "gone", "its process died")

    assert recoveries.requeue(store, row, requeue_or_fail.plan_requeue(POLICY, row.recovery_facts(), "lost", "", None))
