"""The ledger's rules, over random orders of deliveries, claims, jobs and crashes, on real Redis."""

from collections import Counter
from itertools import count

import msgspec
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from roundsman.core import ladder
from roundsman.core.events import Recovery, Verdict
from roundsman.core.fleet import fold
from roundsman.core.lifecycle import STATE_OF_KIND, TERMINAL
from roundsman.core.policy import Policy
from roundsman.store import claims, ledger
from roundsman.store.claims import Delivery
from roundsman.store.keys import shard_of
from roundsman.store.rows import read_field, read_row
from roundsman.store.streams import LogReader

POLICY = Policy(rerun=True, max_requeues=2)
_ids = count()
index = st.integers(0, 5)


def delivery_of(dispatch_id, token, mark, attempt=0, leg=0):
    return Delivery(
        id=dispatch_id,
        token=token,
        mark=mark,
        attempt=attempt or 1,
        leg=leg,
        shard=shard_of(dispatch_id),
        task="t",
        node="n",
        node_name="n",
        host="h",
        keep=600,
        remember=600,
        seen=1,
        probe_in=30,
        patience=30,
        waited=0,
        stamped=bool(attempt),
    )


def pick(items, number):
    """Counted from the newest, which is most often the one that can still do something."""
    return items[-1 - number % len(items)]


class Ledger(RuleBasedStateMachine):
    """Nothing is ever taken back: any message may be delivered again, any job run again, any node wake up."""

    def __init__(self, store):
        super().__init__()
        store.redis.flushdb()
        self.store, self.id = store, f"d{next(_ids)}"
        self.messages = [("first", 0, 0)]
        self.received, self.running, self.jobs = [], [], []
        self.started, self.committed, self.progress = Counter(), set(), set()
        self.charged_in_a_row, self.final = 0, None

    @property
    def row(self):
        return read_row(self.store, self.id)

    @rule(which=index)
    def deliver(self, which):
        delivery = delivery_of(self.id, f"t{next(_ids)}", *pick(self.messages, which))
        decision, delivery.attempt, delivery.leg = claims.receive(self.store, delivery, b"message")
        if decision == "run":
            self.received.append(delivery)

    @precondition(lambda self: self.received)
    @rule(which=index)
    def claim(self, which):
        ticket = pick(self.received, which)
        if claims.claim(self.store, ticket).decision == "run" and ticket not in self.running:
            self.started[ticket.attempt, ticket.leg] += 1
            self.running.append(ticket)

    @precondition(lambda self: self.running)
    @rule(which=index, mark=st.sampled_from("abc"))
    def make_progress(self, which, mark):
        ticket = pick(self.running, which)
        if claims.progress(self.store, ticket, mark, 2, mark.encode()):
            assert ticket.attempt == self.row.attempt
            if mark not in self.progress:
                self.charged_in_a_row = 0
            self.progress.add(mark)

    @precondition(lambda self: self.running)
    @rule(which=index, crashes=st.booleans())
    def finish(self, which, crashes):
        ticket = pick(self.running, which)
        if ticket.mark != "handed" and claims.commit(self.store, ticket, "completed", b"outcome"):
            self.committed.add(ticket.token)
            claims.leave(self.store, ticket, "gone" if crashes else "completed", "it died")

    @precondition(lambda self: self.running)
    @rule(which=index)
    def retry(self, which):
        ticket = pick(self.running, which)
        if (
            ticket.token not in self.committed
            and ticket.mark != "handed"
            and claims.confirm(self.store, ticket, "handing")
        ):
            self.messages.append((f"m{next(_ids)}", ticket.attempt, ticket.leg + 1))
            ticket.mark = "handed"
            claims.leave(self.store, ticket, "handed")

    @precondition(lambda self: self.row and not self.row.ended and self.row.phase not in ("handed", "sending"))
    @rule()
    def judge(self):
        ledger.owe(self.store, self.row, Verdict(reason="lost", action="requeue", at=1, summary="lost"))
        self.jobs.append(self.row)

    @precondition(lambda self: self.jobs)
    @rule(which=index)
    def run_job(self, which):
        """It acts on the row as it saw it, however long ago that was, and dies before it has sent anything."""
        seen = pick(self.jobs, which)
        if seen.phase != "finishing" and ladder.refusal(POLICY, seen.standing(), "lost"):
            assert (
                self.charged_in_a_row >= POLICY.max_requeues or seen.progress != self.row.progress or seen != self.row
            )
            ledger.end(self.store, seen, "failed", Recovery(action="fail", done=True, detail="spent", reason="lost"))
            return
        plan = ladder.plan_requeue(POLICY, seen.standing(), "lost", "lost", None)
        if ledger.requeue(self.store, seen, plan) and seen.phase == "running":
            self.charged_in_a_row += 1

    @precondition(lambda self: self.row and self.row.phase == "sending")
    @rule(crashes=st.booleans())
    def send(self, crashes):
        row = self.row
        self.messages.append((f"m{next(_ids)}", row.attempt, row.leg))
        if not crashes:
            ledger.sent(self.store, row)

    @precondition(lambda self: self.row and self.row.phase == "answering")
    @rule()
    def answer(self):
        owed = claims.take_answer(self.store, "t", "answerer", 0)
        assert owed.message == b"message"
        assert (owed.outcome == b"outcome") == bool(self.committed) == (owed.row.failure is None)
        assert ledger.answered(self.store, owed.row)

    @invariant()
    def each_leg_of_each_attempt_starts_once_and_one_outcome_is_committed(self):
        assert max(self.started.values(), default=0) <= 1
        assert len(self.committed) <= 1

    @invariant()
    def the_budget_is_never_passed_and_only_new_progress_refills_it(self):
        assert self.charged_in_a_row <= POLICY.max_requeues
        assert (self.row.requeues if self.row else 0) == self.charged_in_a_row

    @invariant()
    def an_ending_is_final(self):
        row = self.row
        if row and (self.final or row.ended or self.committed):
            self.final = self.final or (row.attempt, row.state)
            assert (row.attempt, row.state) == self.final

    @invariant()
    def nothing_is_stranded_or_kept_for_ever(self):
        row, keys, redis = self.row, self.store.keys, self.store.redis
        if row is None:
            return
        due = any(redis.zscore(keys.private("due", duty), self.id) for duty in ("probe", "check"))
        assert due == (row.phase != "settled") == (redis.ttl(keys.private("ledger", self.id)) < 0)
        assert bool(read_field(self.store, self.id, "message")) == ((row.phase, row.state) != ("settled", "completed"))

    def teardown(self):
        """The log tells the same story as the row."""
        if row := self.row:
            events = [msgspec.structs.replace(event) for event in LogReader(self.store, self.id).read()]
            endings = Counter(event.attempt for event in events if STATE_OF_KIND.get(event.kind) in TERMINAL)
            assert all(endings[attempt] == 1 for attempt in range(1, row.attempt))
            [dispatch] = fold(events)[0].values()
            assert dispatch.attempt.number == row.attempt
            assert row.phase != "settled" or dispatch.state == row.state


def test_the_rules_hold_in_any_order(store):
    run_state_machine_as_test(lambda: Ledger(store), settings=settings(max_examples=50, stateful_step_count=40))


def test_a_task_that_starts_over_earns_a_refill_only_by_going_further_than_ever(store):
    def run_attempt(number, steps):
        ticket = delivery_of("long", f"t{number}", f"m{number}", number)
        claims.receive(store, ticket, b"message")
        claims.claim(store, ticket)
        for step in range(1, steps + 1):
            claims.progress(store, ticket, f"step{step}", step, b"")
        row = read_row(store, "long")
        ledger.requeue(store, row, ladder.plan_requeue(Policy(), row.standing(), "lost", "lost", None))
        return row.requeues

    assert [run_attempt(number, steps) for number, steps in enumerate([300, 200, 290, 301], start=1)] == [0, 1, 2, 0]


def test_an_attempt_from_an_earlier_use_of_an_id_cannot_take_over_the_next(store):
    old = delivery_of("nightly", "old", "resent", attempt=2)
    claims.receive(store, old, b"message")
    claims.claim(store, old)
    ledger.end(store, read_row(store, "nightly"), "failed", Recovery(action="fail", done=True, detail="hung"))
    ledger.answered(store, read_row(store, "nightly"))
    new = delivery_of("nightly", "new", "sent anew")
    assert claims.receive(store, new, b"message") == ("run", 1, 0)
    claims.claim(store, new)

    assert claims.receive(store, old, b"message")[0] == "refuse"
    assert [claims.commit(store, ticket, "completed", b"") for ticket in (old, new)] == [False, True]


def test_a_delivery_that_went_back_to_the_broker_cannot_be_registered_again(store):
    first, second = (delivery_of("rejected", token, "mark") for token in ("first", "second"))
    claims.receive(store, first, b"message")
    claims.claim(store, first)
    claims.leave(store, first, "returned")

    assert claims.receive(store, first, b"message")[0] == "refuse"
    assert claims.receive(store, second, b"message")[0] == "run"
    assert claims.claim(store, second).decision == "run"
