"""An attempt that goes ahead out of the ledger's reach raises an alarm if it was superseded or lost meanwhile."""

import os

import pytest

from roundsman.core.events.records import Recovery
from roundsman.core.rules import requeue_or_fail
from roundsman.core.rules.policy import Policy
from roundsman.core.state.fleet import fold
from roundsman.node import channel
from roundsman.node.context import NodeContext
from roundsman.node.ledger_client import LedgerAway
from roundsman.node.sidecar.outbox import Outbox
from roundsman.node.sidecar.outbox_backup import OutboxBackup
from roundsman.node.task.attempt import RunningAttempt
from roundsman.store.ledger import claims, recoveries
from roundsman.store.ledger.rows import read_field, read_row
from roundsman.store.log.streams import LogReader
from roundsman.store.supervisor.alarms import open_alarms
from tests.integration.test_ledger_rules import POLICY
from tests.support.deliveries import delivery_of


class Node:
    """One received delivery, with the attempt's process and the sidecar played by the test."""

    def __init__(self, store, context, sidecar):
        self.store, self.context, self.sidecar = store, context, sidecar
        self.start_sidecar()
        self.delivery = delivery_of("d1", "token", "mark")
        claims.receive(store, self.delivery, b"message")
        self.attempt = RunningAttempt(context, self.delivery, Policy(), {})

    def start_sidecar(self):
        self.outbox = Outbox(OutboxBackup(self.context.outbox_backup))

    def out_of_reach(self, act):
        def away(*_):
            raise LedgerAway

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(self.context.ledger, "call_now", away)
            assert act()

    def supersede(self):
        row = read_row(self.store, "d1")
        assert recoveries.requeue(
            self.store, row, requeue_or_fail.plan_requeue(POLICY, row.recovery_facts(), "lost", "silent", None)
        )

    def alarms(self):
        for message in self.sidecar.receive():
            self.outbox.add_ending(message)
        self.outbox.flush(self.store)
        return [(alarm.code, alarm.subject) for alarm in open_alarms(self.store)]


@pytest.fixture
def node(store, tmp_path, monkeypatch):
    monkeypatch.setattr("faulthandler.register", lambda *_, **__: None)
    near, far = channel.pair()
    context = NodeContext(store.settings, tmp_path / "node", channel.Channel(near), pool="threads")
    yield Node(store, context, channel.Channel(far))
    context.ledger.store.close()
    for descriptor in (context.stack_file, context.outbox_backup, near, far):
        os.close(descriptor)


def test_a_start_that_the_ledger_then_refuses_is_a_conflict(node):
    node.out_of_reach(lambda: node.attempt.claim(resent=False))
    assert node.alarms() == []
    node.supersede()
    assert node.alarms() == [("conflict", "d1")]


def test_a_sidecar_takes_over_what_the_last_had_yet_to_tell_and_nothing_that_it_had_told(node):
    node.out_of_reach(lambda: node.attempt.claim(resent=False))
    assert node.alarms() == []
    os.pwrite(node.context.outbox_backup, b'{"type":"cut sho', os.fstat(node.context.outbox_backup).st_size)
    node.start_sidecar()
    node.supersede()
    assert node.alarms() == [("conflict", "d1")]

    node.start_sidecar()
    assert not node.outbox


def test_a_start_that_the_ledger_then_accepts_is_none_whatever_follows(node):
    node.out_of_reach(lambda: node.attempt.claim(resent=False))
    claims.claim(node.store, node.delivery)
    assert node.alarms() == []
    node.supersede()
    assert node.alarms() == []
    assert not node.outbox


def test_a_death_that_the_ledger_knows_nothing_of_is_not_passed_over_in_silence(node):
    node.store.redis.flushdb()
    assert node.attempt.claim(resent=False)
    node.context.channel.send(channel.DeliveryEnded(node.delivery, "gone", "its node died"))
    assert node.alarms() == [("conflict", "d1")]


def test_a_task_that_was_received_out_of_reach_is_registered_as_it_starts(node):
    node.store.redis.flushdb()
    assert node.attempt.claim(resent=False, unregistered=channel.Unregistered(node.delivery, b"message"))
    assert (read_row(node.store, "d1").claimed_by, read_field(node.store, "d1", "message")) == ("token", b"message")
    assert node.alarms() == []
    assert not node.outbox


@pytest.mark.parametrize("superseded", [True, False])
def test_an_ending_is_a_conflict_though_the_ledger_is_back_in_time_to_hear_of_it(node, superseded):
    assert node.attempt.claim(resent=False)
    if superseded:
        node.supersede()
    node.out_of_reach(lambda: node.attempt.commit("completed", b"outcome"))
    node.attempt.leave("completed")
    assert node.alarms() == [("conflict", "d1")] * superseded


def test_an_outcome_that_waits_to_be_told_reaches_the_ledger_meanwhile(node):
    assert node.attempt.claim(resent=False)
    node.out_of_reach(lambda: node.attempt.commit("completed", b"outcome"))
    node.attempt.stand_by()
    assert read_row(node.store, "d1").phase == "finishing"


def test_an_outcome_too_large_for_the_sidecar_still_ends_the_dispatch(node):
    assert node.attempt.claim(resent=False)
    node.out_of_reach(lambda: node.attempt.commit("completed", bytes(1_000_000)))
    node.out_of_reach(lambda: node.attempt.leave("untold") is None)
    assert node.alarms() == []
    row = read_row(node.store, "d1")
    assert (row.phase, row.state) == ("answering", "completed")


def test_a_retry_that_arrives_after_it_was_given_up_on_runs_once(node):
    assert node.attempt.claim(resent=False)
    node.attempt.leave("handed")
    recoveries.end(
        node.store, read_row(node.store, "d1"), "stopped", Recovery(action="forget", done=True, detail=""), quietly=True
    )
    retry, copy = (delivery_of("d1", token, "retry", attempt=1, leg=1) for token in ("second", "third"))

    assert claims.receive(node.store, retry, b"message")[:3] == ("run", 1, 1)
    assert claims.claim(node.store, retry).decision == "run"
    assert claims.leave(node.store, retry, "completed")
    assert claims.receive(node.store, copy, b"message")[0] == "refuse"
    assert fold(LogReader(node.store).read()).dispatches["d1"].state == "completed"
