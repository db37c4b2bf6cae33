"""The ledger's rules, over random orders of deliveries, claims, jobs and crashes, on real Redis.

Every message bears one task id. Nothing is ever taken back: any message may be delivered again, any job run again, and
any node wake up.
"""

import os
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import count
from random import Random
from types import SimpleNamespace

import msgspec
import pytest

from roundsman.core.events.records import Verdict
from roundsman.core.rules import requeue_or_fail
from roundsman.core.rules.policy import Policy
from roundsman.core.state.fleet import fold
from roundsman.node.consumer.takeover import Takeover
from roundsman.store.keys import shard_of
from roundsman.store.ledger import claims, phases, recoveries, send_records
from roundsman.store.ledger.messages import SHARED, MessageIdentity
from roundsman.store.ledger.rows import read_field, read_rows
from roundsman.store.log.streams import LogReader
from roundsman.store.nodes.faults import read_counts
from roundsman.store.scripts import Script
from tests.support.deliveries import delivery_of

POLICY = Policy(rerun=True, max_requeues=2)
ID = "task-id"
SEEDS = int(os.environ.get("TEST_SEEDS", 60))


RECENT, BOTH = (0, 0, 0, 0, 1, 1, 2, 3, 5), (False, True)
STEPS, INVARIANTS = [], []


def step(is_possible, **choices):
    def add(method):
        STEPS.append((method, is_possible, choices))
        return method

    return add


def invariant(method):
    INVARIANTS.append(method)
    return method


@dataclass(frozen=True)
class Message:
    identity: MessageIdentity
    work: int
    """Which of the user's sendings it stems from."""
    nesting: int = 0


def pick(items, number):
    """Counted from the newest, which is most often the one that can still do something."""
    return items[-1 - number % len(items)]


class Ledger:
    def __init__(self, store, monkeypatch, seen, *, observed, most_sendings):
        store.redis.flushdb()
        self.store, self.observed, self.most_sendings = store, observed, most_sendings
        self.takeover = Takeover(None, None, None, SimpleNamespace(by_task={"t": SimpleNamespace(policy=POLICY)}))
        self.ids, self.messages, self.delivered, self.overdue = {ID}, [], set(), set()
        self.received, self.running, self.jobs = [], [], []
        self.message_of, self.work_of, self.nesting_of = {}, {}, defaultdict(int)
        self.started, self.committed, self.handed_on = Counter(), {}, set()
        self.progress, self.charged, self.endings = defaultdict(set), Counter(), {}
        self.sendings = self.drops = 0
        self.was_recovered = False
        self.numbers, self.rows = count(), {}
        self.send()
        self._watch_transitions(monkeypatch, seen)

    def _watch_transitions(self, monkeypatch, seen):
        def call(script, store, *arguments):
            if script.name == "read_rows":
                return unwatched(script, store, *arguments)
            reply = unwatched(script, store, *arguments)
            before, self.rows = self.rows, read_rows(store, sorted(self.ids))
            for dispatch_id, row in self.rows.items():
                change = script.name, before[dispatch_id].phase if dispatch_id in before else None, row.phase
                assert phases.is_legal(*change), change
                seen.add(change)
                self.was_recovered |= script.name in ("requeue", "end")
            return reply

        monkeypatch.undo()
        unwatched = Script.__call__
        monkeypatch.setattr(Script, "__call__", call)

    def rows_in(self, *wanted):
        return [row for row in self.rows.values() if row.phase in wanted]

    def work(self, delivery):
        return self.message_of[delivery.token].work

    @step(lambda self: self.sendings < self.most_sendings)
    def send(self):
        self.sendings += 1
        self.messages.append(Message(MessageIdentity(f"tag{next(self.numbers)}"), self.sendings))

    def _describe(self, message, patient=False):
        identity, use = message.identity, message.identity.use
        aside = ID + (use if use.startswith(SHARED) else SHARED + use)
        self.ids.add(aside)
        facts = {"task_id": ID} if use.startswith(SHARED) else {"shard_aside": shard_of(aside)}
        facts |= {"use": use, "observed": self.observed, "nesting": message.nesting or None, "patience": 30 * patient}
        dispatch_id = aside if "task_id" in facts else ID
        token = f"t{next(self.numbers)}"
        return delivery_of(dispatch_id, token, identity.mark, identity.attempt, identity.leg, **facts)

    def _begin_replacement(self, message):
        if message.nesting > self.nesting_of[message.work]:
            self.nesting_of[message.work], self.charged[message.work] = message.nesting, 0
            self.progress[message.work].clear()

    @step(lambda self: True, which=RECENT)
    def be_overdue(self, which):
        """Its send record may have outlived its start."""
        message, drops = pick(self.messages, which), read_counts(self.store)
        unreceived = self._describe(message)
        self.overdue.add(message)
        unreceived.record, unreceived.queue_timeout = send_records.name_of(unreceived.token, ID), 1
        send_records.write(self.store, [(unreceived.record, -1, msgspec.json.encode(unreceived), b"message")])
        assert send_records.open_overdue(self.store, 1) == 1
        assert read_counts(self.store) == drops
        self.work_of |= dict.fromkeys((unreceived.use, SHARED + unreceived.use), message.work)
        own = [row for row in self.rows.values() if self.work_of.get(row.use) == message.work]
        if any(row.waits_since and row.nesting == message.nesting for row in own):
            self._begin_replacement(message)

    @step(lambda self: True, which=RECENT, patient=BOTH)
    def deliver(self, which, patient):
        message = pick(self.messages, which)
        identity, delivery = message.identity, self._describe(message, patient)
        receipt = claims.receive(self.store, delivery, b"message")
        if receipt.decision == "orphan":
            row = self.rows[receipt.dispatch_id]
            self.takeover.by_redelivery(self.store, row.id, identity.mark)
            self.charged[message.work] += self.rows[row.id].attempt > row.attempt
            receipt = claims.receive(self.store, delivery, b"message")

        runs = receipt.decision in ("run", "revived")
        is_no_copy = message not in self.delivered and not (
            self.was_recovered and (identity.attempt or message in self.overdue)
        )
        assert runs or not (self.observed or is_no_copy), receipt
        self.delivered.add(message)
        self.drops += bool(receipt.why)
        if runs:
            if receipt.dispatch_id != delivery.id:
                delivery.id, delivery.task_id, delivery.shard = receipt.dispatch_id, ID, delivery.shard_aside
            delivery.attempt, delivery.leg, delivery.use = receipt.attempt, receipt.leg, receipt.use
            self.message_of[delivery.token], self.work_of[delivery.use] = message, message.work
            self.received.append(delivery)
            self._begin_replacement(message)

    @step(lambda self: self.received, which=RECENT)
    def claim(self, which):
        delivery = pick(self.received, which)
        claim = claims.claim(self.store, delivery)
        assert claim.decision != "refuse" or not self.observed
        if claim.decision != "refuse" and delivery not in self.running:
            assert (
                self.observed
                or claim.checkpoint is None
                or claim.checkpoint.decode() in self.progress[self.work(delivery)]
            )
            self.started[self.work(delivery), delivery.attempt, delivery.leg] += 1
            self.running.append(delivery)

    def _in_its_body(self, which):
        delivery = pick(self.running, which)
        return None if delivery.token in self.handed_on or delivery.token in self.committed else delivery

    @step(lambda self: self.running, which=RECENT, mark="abc")
    def make_progress(self, which, mark):
        if (delivery := self._in_its_body(which)) and claims.progress(self.store, delivery, mark, 2, mark.encode()):
            if mark not in self.progress[self.work(delivery)]:
                self.charged[self.work(delivery)] = 0
            self.progress[self.work(delivery)].add(mark)

    @step(lambda self: self.running, which=RECENT, how=["completed", "gone", "untold"])
    def finish(self, which, how):
        if delivery := self._in_its_body(which):
            owner = claims.commit(self.store, delivery, "completed", b"outcome")
            assert owner or not self.observed
            if owner:
                self.committed[delivery.token] = self.work(delivery)
                claims.leave(self.store, delivery, "completed" if self.observed else how, "it died")

    @step(lambda self: self.running, which=RECENT)
    def complete_in_one_step(self, which):
        if delivery := self._in_its_body(which):
            key = f"result-{delivery.token}".encode()
            if owner := claims.complete(self.store, delivery, claims.StoredResult(key, b"value", 60, 0, 0)):
                self.committed[delivery.token] = self.work(delivery)
            assert self.store.redis.get(key) == (b"value" if owner else None)

    @step(lambda self: True)
    def let_a_moment_pass(self):
        claims.announce(self.store, self.ids)

    @step(lambda self: self.running, which=RECENT)
    def die(self, which):
        if delivery := self._in_its_body(which):
            claims.leave(self.store, delivery, "gone", "it died")

    @step(lambda self: self.running, which=RECENT, how=["retry", "replace", "canvas"], leaves=(True, True, False))
    def hand_on(self, which, how, leaves):
        delivery = self._in_its_body(which)
        if delivery and claims.confirm(self.store, delivery, "handing" if how == "retry" else "replacing"):
            was = self.message_of[delivery.token]
            if how == "canvas":
                # Its last step bears the task id, but is sent by another task, as work of its own.
                self.send()
                self.charged[was.work] = 0
            else:
                claims.confirm(self.store, delivery, "handing")
                identity = MessageIdentity.within(delivery.use, delivery.attempt, delivery.leg + 1, 0)
                self.messages.append(Message(identity, was.work, was.nesting + (how == "replace")))
            self.handed_on.add(delivery.token)
            if leaves:
                claims.leave(self.store, delivery, "handed")

    @step(lambda self: self.handed_on, which=RECENT)
    def leave_late_or_again(self, which):
        """What it handed on may have ended by now, and its id be in another use."""
        claims.leave(self.store, pick([each for each in self.running if each.token in self.handed_on], which), "handed")

    @step(lambda self: not self.observed and self.rows_in("queued", "running", "finishing"), which=RECENT)
    def judge(self, which):
        row = pick(self.rows_in("queued", "running", "finishing"), which)
        recoveries.owe(self.store, row, Verdict(reason="lost", action="requeue", at=1, summary="lost"))
        self.jobs.append(self.rows[row.id])

    @step(lambda self: self.jobs, which=RECENT)
    def run_job(self, which):
        """It acts on the row as it saw it, however long ago that was, and dies before it has sent anything."""
        seen = pick(self.jobs, which)
        now = self.rows[seen.id]
        plan = requeue_or_fail.decide(POLICY, seen.recovery_facts(), "t", "lost", "lost")
        if isinstance(plan, requeue_or_fail.Fail):
            done = recoveries.end(self.store, seen, "failed", plan.recovery)
        else:
            done = recoveries.requeue(self.store, seen, plan)
            if done and seen.phase == "running":
                self.charged[self.work_of[seen.use]] = seen.requeues + 1
        assert not done or now.use == seen.use, "a job acted on another use of the id"

    @step(lambda self: self.rows_in("sending"), which=RECENT, crashes=BOTH)
    def resend(self, which, crashes):
        row = pick(self.rows_in("sending"), which)
        work = self.work_of[row.use]
        self.messages.append(
            Message(MessageIdentity.within(row.use, row.attempt, row.leg, 0), work, self.nesting_of[work])
        )
        if not crashes:
            recoveries.sent(self.store, row)

    @step(lambda self: self.rows_in("answering"))
    def answer(self):
        owed = claims.take_answer(self.store, "t", "answerer", 0)
        assert owed.message == b"message"
        has_committed = self.work_of[owed.row.use] in self.committed.values()
        assert (owed.outcome == b"outcome") == has_committed == (owed.row.failure is None)
        assert recoveries.answered(self.store, owed.row)

    @invariant
    def each_leg_of_each_attempt_starts_once_and_one_outcome_is_committed(self):
        if not self.observed:
            assert max(self.started.values(), default=0) <= 1
            assert max(Counter(self.committed.values()).values(), default=0) <= 1

    @invariant
    def the_budget_is_never_passed_and_only_new_progress_or_a_replacement_refills_it(self):
        for row in self.rows.values():
            assert row.requeues <= POLICY.max_requeues
            assert row.replacing or row.phase == "settled" or row.requeues == self.charged[self.work_of[row.use]]

    @invariant
    def an_ending_is_final(self):
        for row in () if self.observed else self.rows.values():
            if row.ended or row.phase == "finishing" or row.use in self.endings:
                assert self.endings.setdefault(row.use, (row.attempt, row.state)) == (row.attempt, row.state)

    @invariant
    def every_drop_is_counted(self):
        counts = read_counts(self.store)
        assert (counts.would_drop if self.observed else counts.dropped) >= self.drops
        assert not (counts.dropped if self.observed else counts.would_drop)

    @invariant
    def nothing_is_stranded_or_kept_for_ever(self):
        keys, redis = self.store.keys, self.store.redis
        for row in self.rows.values():
            due = any(redis.zscore(keys.private("due", duty), row.id) for duty in ("probe", "check"))
            due |= redis.zscore(keys.private("unannounced"), row.id) is not None
            lifetimes = [
                left for kind in ("ledger", "new", "done") if (left := redis.ttl(keys.private(kind, row.id))) != -2
            ]
            assert len(lifetimes) == 1
            assert due == (row.phase != "settled") == (lifetimes[0] < 0)
            assert bool(
                read_field(self.store, row.id, "message") or redis.hget(keys.private("new", row.id), "message")
            ) == ((row.phase, row.state) != ("settled", "completed"))

    def the_log_agrees_with_each_row(self):
        self.let_a_moment_pass()
        for row in self.rows.values():
            dispatch = fold(list(LogReader(self.store, row.id).read()))[0][row.id]
            assert dispatch.attempt.number == row.attempt
            assert row.phase != "settled" or dispatch.state == row.state


@pytest.mark.parametrize(
    ("observed", "most_sendings"), [(False, 1), (False, 4), (True, 3)], ids=["one use", "ids used again", "observed"]
)
def test_the_rules_hold_in_any_order(store, monkeypatch, observed, most_sendings):
    seen = set()
    for seed in range(SEEDS):
        ledger, random = Ledger(store, monkeypatch, seen, observed=observed, most_sendings=most_sendings), Random(seed)
        for _ in range(40):
            method, _, choices = random.choice([each for each in STEPS if each[1](ledger)])
            arguments = {name: random.choice(values) for name, values in choices.items()}
            print(seed, method.__name__, arguments)
            method(ledger, **arguments)
            for check in INVARIANTS:
                check(ledger)
        ledger.the_log_agrees_with_each_row()

    assert {
        ("receive", "handed", "queued"),
        ("leave", "finishing", "settled"),
        ("complete", "running", "settled"),
    } <= seen
    assert observed or ("requeue", "running", "queued") in seen
