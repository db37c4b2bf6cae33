import msgspec
import pytest

from roundsman.core.state.fleet import fold
from roundsman.core.state.sessions import MOST_AGENTS, MOST_GATES, MOST_WORKTREES, Session
from tests.support.logs import Log, at, offset


def lanes(log, now=None):
    return {agent.key: agent.lane for agent in log.session(now).agents}


def explorers():
    log = Log()
    for instance, seconds in (("a", 0), ("b", 10), ("c", 20)):
        log("subagent.started", seconds, agent_role="explore", agent_instance_id=instance)
    return log


def test_an_agent_is_keyed_by_what_the_event_names_and_never_by_timing():
    log = Log()("subagent.started", agent_role="review", agent_instance_id=7)("tool.started")
    log("activity", agent_role="plan")("tool.started", agent_instance_id="7")("activity", agent_instance_id="x")
    calls = {agent.key: agent.tool_call_count for agent in log.session().agents}
    assert calls == {"main": 1, "plan": 0, "review#7": 1, "agent#x": 0}


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ([None], None),
        (["exact", None], "exact"),
        (["exact", "inferred", "exact"], "inferred"),
        (["unknown", "inferred", "exact"], "unknown"),
    ],
)
def test_an_agent_keeps_its_weakest_attribution(given, kept):
    log = Log()
    for attribution in given:
        log("activity", attribution=attribution)
    assert log.agent().attribution == kept


def test_a_call_counts_at_its_start_and_a_failure_at_its_end():
    log = Log().tool("Read", "a.py")("tool.started", tool_name="Bash")("tool.failed", tool_name="Bash")
    log("tool.completed", tool_name="Edit", outcome="permission_denied")("tool.started", agent_role="helper")
    agent = log.agent()
    assert (agent.tool_call_count, agent.tool_failures, agent.last_tool) == (2, 2, "Edit")
    assert log.session().tool_call_count == 3


def test_the_last_test_outcome_is_kept():
    log = Log()("test.completed", outcome="failed")("test.completed", outcome="ok")("verification.observed")
    assert log.agent().last_test_outcome == "ok"


@pytest.mark.parametrize(("files", "counted", "overflow"), [(3, 3, False), (500, 500, False), (501, 500, True)])
def test_distinct_files_are_counted_up_to_a_limit(files, counted, overflow):
    paths = [f"src/{number}.py" for number in range(files)]
    agent = Log()("file.changed", paths=paths)("file.changed", paths=paths[:2]).agent()
    assert (agent.files_changed, agent.files_overflow) == (counted, overflow)
    assert agent.recent_files[-2:] == paths[:2]


def test_compactions_are_counted_and_context_figures_kept():
    figures = {"context_usage_percent": 91.5, "context_tokens": 183_000, "context_window_size": 200_000}
    log = Log()("context.compacted", metrics=figures)("context.compacted", metrics={"context_tokens": 9000})
    agent = log.agent()
    assert log.session().compactions == 2
    assert (agent.context_usage_percent, agent.context_tokens, agent.context_window_size) == (91.5, 9000, 200_000)


def test_a_gate_keeps_its_latest_state_with_the_commit_it_was_for():
    commit = "9fceb02d0ae598e95dc970b74767f19372d61af8"
    log = Log()("gate.changed", gate={"name": "ci", "state": "failed"}, commit="abc1234")
    log("gate.changed", gate={"name": "ci", "state": "passed"}, commit=commit)
    log("gate.changed", gate={"name": "review", "state": "open"})("activity", commit="def5678")
    gates = {name: (gate.state, gate.commit) for name, gate in log.session().gates.items()}
    assert gates == {"ci": ("passed", commit), "review": ("open", None)}


def test_a_session_ends_with_its_outcome_and_a_start_reopens_it():
    log = Log()("session.started", 0)("session.stopped", 30, outcome="failed")("tool.started", 31)
    ended = log.session(now=5000)
    assert (ended.lane, ended.outcome, ended.elapsed_seconds, offset(ended.since)) == ("done", "failed", 30, 30)
    reopened = log("session.stopped")("session.started").session()
    assert (reopened.lane, reopened.outcome, reopened.ended_at) == ("queued", None, None)


def test_a_sessions_lane_is_its_main_agents_or_else_its_latest_agents():
    log = Log()("blocker.raised", agent_role="a")("plan.created", agent_role="z")("test.completed", agent_role="m")
    assert log.session().lane == "verifying"
    assert log("handoff.created")("file.changed", agent_role="a").session().lane == "awaiting_review"


def test_a_session_with_no_telemetry_is_unknown_however_long_ago_it_began():
    session = Log()("dispatch.spawned").session(now=86_400)
    assert (session.lane, session.basis, session.agents, session.dispatch_ids) == (
        "unknown",
        "lifecycle_only",
        [],
        ["d1"],
    )


def test_a_session_shows_since_when_where_and_by_which_sources():
    log = Log()("session.started", 0, branch="main", worktree_id="w2")("file.changed", 5, source="derived")
    session = log("tool.started", 9, branch="fix", worktree_id="w1").session(now=60)
    assert (offset(session.since), session.elapsed_seconds) == (5, 60)
    assert (session.branch, session.worktrees) == ("fix", ["w1", "w2"])
    assert session.counts_by_source == {"observed": 2, "self_reported": 0, "derived": 1}


@pytest.mark.parametrize("source", ["observed", "self_reported", "derived"])
def test_a_view_says_what_the_lane_rests_on(source):
    log = Log()("session.started")
    assert log.agent().basis == "lifecycle_only"
    assert log("status.changed", status="working", source=source)("activity").agent().basis == source


@pytest.mark.parametrize(
    ("outcome", "lane"),
    [
        ("ok", "done"),
        ("interrupted", "done"),
        (None, "done"),
        ("failed", "blocked"),
        ("timeout", "blocked"),
        ("permission_denied", "blocked"),
    ],
)
def test_a_subagent_stops_with_its_report(outcome, lane):
    log = explorers()("subagent.stopped", 50, agent_instance_id="b", outcome=outcome, metrics={"tool_call_count": 4})
    agent = log.agent("explore#b", now=9000)
    assert (agent.lane, agent.stop.outcome, agent.stop.metrics["tool_call_count"]) == (lane, outcome, 4)
    assert agent.elapsed_seconds == 40


def test_a_second_stop_never_ends_a_sibling():
    log = explorers()
    for outcome in ("ok", "failed"):
        log("subagent.stopped", agent_role="explore", agent_instance_id="b", outcome=outcome)
    assert lanes(log) == {"explore#a": "working", "explore#b": "done", "explore#c": "working"}
    assert log.session().unpaired_stops == 1


def test_a_stop_without_an_id_goes_to_the_start_that_fits_its_duration_or_else_the_earliest():
    log = explorers()("subagent.stopped", 60, agent_role="explore", metrics={"duration_ms": 48_000})
    assert lanes(log) == {"explore#a": "working", "explore#b": "done", "explore#c": "working"}
    log("subagent.stopped", agent_role="explore")
    assert lanes(log) == {"explore#a": "done", "explore#b": "done", "explore#c": "working"}


@pytest.mark.parametrize("names", [{}, {"agent_role": "review"}, {"agent_role": "explore", "agent_instance_id": "z"}])
def test_a_stop_that_fits_nobody_is_counted_and_ends_nobody(names):
    log = explorers()("tool.started")("subagent.stopped", **names)
    assert list(lanes(log).values()) == ["working"] * 4
    assert log.session().unpaired_stops == 1


def test_a_subagent_that_takes_up_work_again_can_stop_again():
    names = {"agent_role": "explore", "agent_instance_id": "a"}
    log = explorers()("subagent.stopped", **names)("tool.started", **names)("subagent.stopped", **names)
    assert (log.agent("explore#a").lane, log.session().unpaired_stops) == ("done", 0)


def test_a_subagent_with_no_events_of_its_own_is_as_alive_as_its_session():
    log = explorers()("tool.started", 30, agent_instance_id="b")("tool.started", 2000)
    assert lanes(log, 2100) == {
        "main": "working",
        "explore#a": "working",
        "explore#b": "stale_offline",
        "explore#c": "working",
    }
    assert set(lanes(log, 2901).values()) == {"stale_offline"}


def test_silence_makes_an_agent_stale_and_keeps_its_last_lane():
    log = Log()("test.completed", 0)
    assert log.agent(now=900).lane == "verifying"
    stale = log.agent(now=901)
    assert (stale.lane, stale.last_lane, offset(stale.since)) == ("stale_offline", "verifying", 900)
    assert log.fleet(now=61, stale_after=60).sessions[0].lane == "stale_offline"


@pytest.mark.parametrize("first", ["observed", "self_reported"])
def test_self_reports_do_not_keep_an_agent_fresh(first):
    log = Log()("status.changed", 0, status="working", source=first)
    for seconds in range(100, 1100, 100):
        log("status.changed", seconds, status="working", source="self_reported")
    assert log.agent().lane == "stale_offline"
    assert log("activity").agent().lane == "working"


def test_a_future_timestamp_does_not_keep_an_agent_fresh_nor_make_it_stale():
    assert Log()("tool.started", 10**8).agent(now=1000).lane == "stale_offline"
    log = Log()("tool.started", 0)("tool.started", 10**8)
    assert [log.agent(now=now).lane for now in (100, 1000)] == ["working", "stale_offline"]


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_freshness_runs_from_when_an_event_was_received(skew):
    log = Log()("tool.started", skew, received_at=at(0))
    assert [log.agent(now=now).lane for now in (100, 1000)] == ["working", "stale_offline"]


def test_issues_group_agents_across_sessions():
    log = Log(issue_ref="#7")("plan.created", session_id="s2")("blocker.raised", session_id="s2")
    log("plan.created", session_id="s1")("handoff.created", session_id="s1")
    log("plan.created", session_id="s3", issue_ref="#8")("plan.created", session_id="s4", issue_ref=None)
    first, second = log.fleet().issues
    assert (first.issue_ref, first.lane, first.plans, first.handoffs, first.blockers) == (
        "#7",
        "awaiting_review",
        2,
        1,
        1,
    )
    assert [agent.session_id for agent in first.agents] == ["s1", "s2"]
    assert (second.issue_ref, second.lane) == ("#8", "planning")


def test_what_is_past_the_limits_is_refused_and_counted_but_the_main_agent_never_is():
    log = Log()
    for number in range(MOST_AGENTS + 4):
        log("subagent.started", agent_role="worker", agent_instance_id=number)
    for number in range(MOST_GATES + 2):
        log("gate.changed", gate={"name": f"gate {number}", "state": "open"})
    for number in range(MOST_WORKTREES + 1):
        log("activity", worktree_id=f"tree {number}")
    session = log.session()
    assert (len(session.agents), len(session.gates), len(session.worktrees)) == (
        MOST_AGENTS,
        MOST_GATES,
        MOST_WORKTREES,
    )
    assert (session.agents[0].key, session.refused) == ("main", 5 + 2 + 1)


def test_a_session_is_the_same_after_being_stored():
    log = explorers()("subagent.stopped", agent_role="explore", metrics={"duration_ms": 1})("file.changed", paths=["a"])
    session = fold(log("gate.changed", gate={"name": "ci", "state": "open"}).events()).sessions["s1"]
    assert msgspec.json.decode(msgspec.json.encode(session), type=Session) == session
