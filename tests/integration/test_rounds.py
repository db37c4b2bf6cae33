"""When probes and checks fall due, and in what order beat sends them."""

from contextlib import closing

import pytest

from roundsman.core.rules.policy import Policy
from roundsman.core.state.fleet import fold
from roundsman.core.times import NEVER
from roundsman.store.ledger import claims
from roundsman.store.ledger.rows import read_row
from roundsman.store.log.streams import LogReader
from roundsman.store.supervisor import due
from roundsman.supervisor import scheduler
from roundsman.supervisor.jobs import facts
from roundsman.supervisor.jobs.checks import _restated, run_checks
from roundsman.supervisor.jobs.probes import run_probes
from roundsman.supervisor.reducer.process import Reducer
from roundsman.supervisor.scheduler import BATCH, BETWEEN_PROBES, LONGEST_SPREAD, Scheduler
from tests.support.contexts import supervisor_context
from tests.support.deliveries import run_through
from tests.support.simulated_nodes import SimulatedNode
from tests.support.waiting import until

TIMEOUT = Policy().heartbeat_timeout


@pytest.fixture
def context(redis_server):
    with supervisor_context(redis_server.url, broker_url=redis_server.url) as context:
        yield context


def due_at(store, duty, dispatch_id):
    return store.redis.zscore(store.keys.private("due", duty), dispatch_id)


def test_an_end_that_a_check_says_again_leaves_the_dispatchs_record_whole(store):
    run_through(store, "d1", announced=True)
    told = until(
        lambda: (events := list(LogReader(store).read())) and events[-1].kind == "dispatch.completed" and events
    )

    dispatch = fold([*told, *_restated(read_row(store, "d1"), store.now() + 1)]).dispatches["d1"]

    assert (dispatch.earlier_count, dispatch.state, bool(dispatch.attempt.started_at)) == (0, "completed", True)


def test_beat_leases_just_what_it_takes(store):
    due.make_due(store, "probe", {"first": 1.0, "second": 2.0, "third": 3.0, "later": store.now() + 600})
    due.make_due(store, "check", {"later": store.now() + 600})

    taken, now, next_at = due.take(store, 2, 10.0)

    assert (taken, next_at) == ({"probe": ["first", "second"], "check": []}, 3.0)
    assert store.redis.zrange(store.keys.private("due", "probe"), 0, -1) == [b"third", b"later"]
    assert store.redis.zcard(store.keys.private("due", "check")) == 1
    leases = dict(store.redis.zrange(store.keys.private("leased", "probe"), 0, -1, withscores=True))
    assert leases == dict.fromkeys([b"first", b"second"], pytest.approx(now + 10, abs=0.002))


class TestBeat:
    NOW = 1000.0

    @pytest.fixture
    def tick(self, context, monkeypatch):
        """Gives the jobs that one round sends, and the moments until which it then sleeps."""

        def tick(probes, checks, next_at, *, show_rounds=True):
            monkeypatch.setattr(context.settings(), "show_rounds", show_rounds)
            sent, slept = [], []
            taken = {"probe": [f"p{n}" for n in range(probes)], "check": [f"c{n}" for n in range(checks)]}
            monkeypatch.setattr(scheduler, "context_of", lambda _app: context)
            monkeypatch.setattr(due, "take", lambda *_: (taken, self.NOW, next_at))
            monkeypatch.setattr(context, "send", lambda name, _queue, **_: sent.append(name))
            monkeypatch.setattr(Scheduler, "_sleep", lambda _self, _offset, until, **_: slept.append(until))
            with closing(Scheduler(context.app)) as beat:
                assert beat.tick() == 0
            return sent, slept

        return tick

    def test_checks_go_before_probes(self, tick):
        assert tick(10, 10, self.NOW + 5) == (["check_batch", "probe_batch"], [self.NOW + 5])

    def test_a_few_are_sent_as_tasks_that_flower_shows_unless_that_is_off(self, tick):
        assert tick(1, 1, self.NOW + 5)[0] == ["check", "probe"]
        assert tick(1, 1, self.NOW + 5, show_rounds=False)[0] == ["check_batch", "probe_batch"]

    def test_full_batches_of_probes_are_spread_out(self, tick):
        assert tick(BATCH, 0, self.NOW) == (["probe_batch"], [self.NOW + BETWEEN_PROBES])

    def test_probes_that_have_fallen_behind_are_not(self, tick):
        assert tick(BATCH, 0, self.NOW - 2 * LONGEST_SPREAD) == (["probe_batch"], [])

    def test_checks_that_are_left_over_do_not_wait(self, tick):
        assert tick(BATCH, BATCH, self.NOW) == (["check_batch", "probe_batch"], [])


class TestAHeartbeatThatStaysPut:
    @pytest.fixture
    def case(self, context):
        """A running attempt whose first probe is in fleet state, and for which nothing is due."""
        store = context.store
        dispatch_id = SimulatedNode(store, 0, None).start_attempt().delivery.id
        claims.announce(store, [dispatch_id])
        with closing(Reducer(context.settings)) as reducer:
            for _ in range(2):
                [case] = run_probes(context, [dispatch_id])
                while reducer.step(0):
                    pass
        store.redis.delete(*(store.keys.private("due", duty) for duty in ("probe", "check")))
        return case

    @pytest.fixture
    def deadline(self, case):
        return case.result.probe.heartbeat_at + TIMEOUT

    @pytest.mark.parametrize("left", [TIMEOUT, TIMEOUT / 2, TIMEOUT / 4])
    def test_is_probed_again_before_its_deadline(self, context, case, deadline, left):
        facts.probe(context, [case], deadline - left)
        assert deadline - left < case.result.next_at < deadline
        assert case.check_at == NEVER

    def test_is_checked_at_its_deadline_and_probed_only_later(self, context, case, deadline, monkeypatch):
        monkeypatch.setattr(context.store, "now", lambda: deadline - 0.1)
        run_probes(context, [case.id])
        assert due_at(context.store, "check", case.id) == deadline < due_at(context.store, "probe", case.id)

    def test_keeps_that_check_if_another_comes_just_before(self, context, case, deadline, monkeypatch):
        probe = facts.probe
        monkeypatch.setattr(facts, "probe", lambda context, cases, _now: probe(context, cases, deadline - 0.1))
        run_checks(context, [case.id])
        assert due_at(context.store, "check", case.id) == deadline
