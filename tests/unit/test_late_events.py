import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from roundsman.core.state import journal as journals
from roundsman.core.state.fleet import fold
from roundsman.core.state.journal import Journal
from roundsman.store.fleet.journals import DISPATCHES, SESSIONS
from tests.support.reducers import T0, event, ledger

LATENESS = 900


class Live:
    """One journal over a log in memory. An event arrives at its own time, or with the latest if that is later."""

    def __init__(self, subject=SESSIONS):
        self.subject, self.journal, self.log = subject, None, []
        self.now, self.fetched, self.too_late, self.told = 0, 0, 0, []

    def take(self, *events, received=None):
        rows = []
        for each in events:
            self.now = max(self.now, each.ts if received is None else T0 + received)
            self.log.append(replace(each, received_at=self.now))
            rows.append((each.ts, each.event_id, len(self.log) - 1, self.log[-1]))
        self.journal = self.journal or Journal.begin(self.subject, "s1" if self.subject is SESSIONS else "d1", rows[0])
        folded = self.journal.take(rows, self.fetch, LATENESS)
        self.too_late += folded.too_late
        self.told += [phase for _, phase in folded.moves]

    def fetch(self, places):
        self.fetched += len(places)
        return [self.log[place] for place in places]

    @property
    def calls(self):
        return self.journal.state.agents["main"].tool_call_count


def call(seconds, **fields):
    return event("tool.started", seconds, None, session_id="s1", **fields)


def long_session(events, pace):
    live = Live()
    for start in range(0, events, 50):
        live.take(*(call(number * pace) for number in range(start, start + 50)))
    return live


KINDS = ["tool.started", "plan.created", "handoff.created", "file.changed", "blocker.raised", "session.stopped"]
EVENTS = st.builds(
    lambda kind, seconds, number: event(kind, seconds, None, session_id="s1", event_id=f"e{number}"),
    st.sampled_from(KINDS),
    st.integers(0, 30),
    st.integers(0, 60),
)


@given(st.lists(st.lists(EVENTS, min_size=1, max_size=6), min_size=8, max_size=25))
def test_any_order_repeats_and_batching_fold_as_the_sorted_set_does(batches):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(journals, "SEGMENT", 3)
        live = Live()
        for batch in batches:
            live.take(*batch, received=100)
    assert live.journal.state == fold(live.log).sessions["s1"]


def test_events_in_order_fetch_nothing():
    assert long_session(1000, pace=1).fetched == 0


@pytest.mark.parametrize("events", [500, 20_000])
def test_a_slightly_late_event_costs_the_same_however_long_the_session(events):
    live = long_session(events, pace=0.01)
    live.take(call((events - 1) * 0.01 - 0.005))
    assert live.calls == events + 1
    assert live.fetched <= journals.SEGMENT


def test_a_repeat_fetches_only_its_twin():
    live = long_session(2000, pace=0.1)
    live.take(live.log[3])
    assert (live.calls, live.fetched) == (2000, 1)


def test_an_event_at_the_edge_of_the_horizon_takes_its_proper_place():
    live = long_session(5000, pace=2)
    live.take(event("handoff.created", 4999 * 2 - LATENESS, None, session_id="s1"))
    assert live.journal.state == fold(live.log).sessions["s1"]
    assert live.fetched < 1000


def test_a_repeat_from_beyond_the_horizon_is_counted_and_changes_nothing():
    live = long_session(5000, pace=2)
    before = msgspec.json.encode(live.journal.state)
    live.take(live.log[10])
    assert (live.too_late, msgspec.json.encode(live.journal.state)) == (1, before)


def test_a_journal_stays_small_however_long_the_session():
    journal = long_session(10_000, pace=10).journal
    assert len(msgspec.msgpack.encode([journal.tip, journal.past])) < 3500


def test_a_flood_moves_the_horizon_by_count(monkeypatch):
    monkeypatch.setattr(journals, "MOST_EVENTS", 1000)
    journal = long_session(10_000, pace=0.001).journal
    assert 1000 <= sum(len(checkpoint.refs) for checkpoint in journal.past) // 12 + len(journal.tip.refs) // 12 < 2500


def test_a_backfill_of_old_events_may_come_in_any_order():
    live = Live()
    for hour in reversed(range(300)):
        live.take(call(hour * 3600), received=10**7)
    assert (live.calls, live.too_late) == (300, 0)


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_producer_whose_clock_is_an_hour_off_loses_nothing_and_hides_no_ledger_event(skew):
    live = Live(DISPATCHES)
    live.take(ledger("spawned", 0))
    for second in range(10, 9000, 10):
        live.take(event("activity", second + skew), received=second)
        if second % 100 == 0:
            live.take(ledger("resumed", second))
    assert live.journal.state.attempt.clocks.active_at == T0 + 8990
    live.take(ledger("completed", 9000))
    assert (live.too_late, live.told[-1]) == (0, (1, "completed"))


def test_one_event_from_the_far_future_does_not_make_the_rest_too_late():
    live = Live()
    live.take(call(10**9), received=0)
    for second in range(0, 6000, 10):
        live.take(call(second))
    assert (live.calls, live.too_late) == (601, 0)


def test_a_late_event_whose_neighbours_were_trimmed_is_counted_and_corrupts_nothing():
    live = long_session(50, pace=1)
    live.log[:10] = [None] * 10
    live.take(call(20.5), call(60))
    assert (live.calls, live.too_late) == (51, 1)


def test_states_that_a_late_ledger_event_brings_are_all_told():
    live = Live(DISPATCHES)
    live.take(ledger("spawned", 0), event("dispatch.progressed", 5.002))
    live.take(ledger("cancelled", 5), ledger("queued", 5.001, attempt=2))
    assert live.told == [(1, "running"), (1, "progressed"), (1, "cancelled"), (2, "queued")]


def test_a_state_that_has_already_passed_is_not_told_afterwards():
    live = Live(DISPATCHES)
    live.take(event("dispatch.spawned", 1))
    live.take(event("dispatch.queued", 0))
    assert live.told == [(1, "running")]
