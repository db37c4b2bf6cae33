"""The rules, driven through replay: a verdict is shown as its reason and the second at which it fell due."""

import pytest

from roundsman.core.events.records import Gap
from roundsman.core.rules.policy import Policy
from roundsman.core.rules.stuck import judge, next_check
from roundsman.core.state.fleet import fold
from roundsman.core.state.gaps import deadline, listened
from tests.support.logs import START, Log, at

DAY = 86_400


def started(**fields):
    return Log()("dispatch.spawned", 0, **fields)


def probed(log, seconds, status, **fields):
    return log("probe.changed", seconds, probe={"probed_at": at(seconds), "status": status, **fields})


def gap(log, start, end):
    return log(
        "gap", end, dispatch_id=None, session_id=None, gap={"start": at(start), "end": at(end), "cause": "paused"}
    )


def circling(log, seconds=10, times=12):
    for turn in range(times):
        log.tool("bash", "make build", "error: no rule", seconds + 5 * turn, outcome="failed")
    return log


def judged(log, now, **policy):
    return judge(fold(log.events()).dispatches["d1"], Policy(**policy), START + now)


def actions(log, now=None, **options):
    return [(verdict.reason, verdict.action) for verdict in log.replay(now, **options).verdicts]


def test_silence_that_was_never_promised_away_is_no_verdict():
    assert started().verdicts(now=DAY) == []
    assert started()("activity", 5, passive=True).verdicts(now=DAY) == []


def test_a_report_arms_the_automatic_timeout_and_a_log_line_resets_it():
    assert started()("activity", 5).verdicts(now=DAY) == [("inactivity", 605)]
    assert started()("activity", 5)("activity", 500, passive=True).verdicts(now=DAY) == [("inactivity", 1100)]


def test_a_chosen_timeout_binds_from_the_start():
    assert started().verdicts(now=59, inactivity_timeout=60) == []
    assert started().verdicts(now=60, inactivity_timeout=60) == [("inactivity", 60)]


@pytest.mark.parametrize("options", [{"inactivity_timeout": "off"}, {"mode": "off"}])
def test_a_rule_that_is_off_reaches_no_verdict(options):
    assert started()("activity").verdicts(now=DAY, **options) == []


def test_observe_mode_reaches_the_same_verdict_and_says_so():
    (verdict,) = started()("activity").replay(DAY, mode="observe").verdicts
    assert (verdict.reason, verdict.action, verdict.observed) == ("inactivity", "requeue", True)


def test_a_verdict_carries_its_figures():
    log = started()("dispatch.progressed", 10)("activity", 20, count=3)("activity", 50)
    (verdict,) = log.replay(DAY).verdicts
    assert (verdict.inactivity_ms, verdict.no_progress_ms, verdict.activity_since_progress) == (600_000, 640_000, 4)


@pytest.mark.parametrize("verb", ["completed", "failed", "suspended", "waiting_for_input"])
def test_work_that_has_ended_or_is_held_is_not_stuck(verb):
    assert started()("activity")(f"dispatch.{verb}").verdicts(now=DAY) == []


def test_the_clocks_start_again_when_work_resumes():
    log = started()("activity")("dispatch.suspended", 100)("dispatch.resumed", 5000)
    assert log.verdicts(now=DAY) == [("inactivity", 5600)]
    assert log.verdicts(now=5500, max_runtime=300) == [("overrun", 5200)]


def test_a_quiet_test_suite_is_left_alone_below_the_tool_timeout():
    log = started()("tool.started", 10, tool_name="bash", input="pytest")
    assert log.verdicts(now=DAY) == [("inactivity", 3610)]
    assert log("tool.completed", 2410, tool_name="bash")("dispatch.completed").verdicts(now=DAY) == []


def test_a_silent_compaction_is_left_alone_below_the_compact_timeout():
    log = started()("activity")("context.compacting", 10)
    assert log.verdicts(now=DAY, inactivity_timeout=60) == [("inactivity", 610)]
    assert log("context.compacted", 190).verdicts(now=DAY, inactivity_timeout=60) == [("inactivity", 250)]


@pytest.mark.parametrize(("timeout", "verdicts"), [("2h", [("inactivity", 7210)]), ("off", [])])
def test_a_declared_wait_has_its_own_ceiling(timeout, verdicts):
    assert started()("wait.started", 10, name="review", timeout=timeout).verdicts(now=DAY) == verdicts


def test_parallel_calls_without_ids_each_hold_the_clock():
    log = started()("tool.started", 1, tool_name="bash")("tool.started", 2, tool_name="bash")
    assert log("tool.completed", 3, tool_name="bash").verdicts(now=DAY) == [("inactivity", 3602)]


@pytest.mark.parametrize(("start", "end"), [("t1", None), (None, "t1")])
def test_a_call_ends_though_only_one_of_its_events_has_an_id(start, end):
    log = started()("tool.started", 1, tool_name="bash", tool_use_id=start)
    assert log("tool.completed", 2, tool_name="bash", tool_use_id=end).verdicts(now=DAY) == [("inactivity", 602)]


def test_lost_reports_allow_for_an_open_call_until_the_next_call_ends():
    log = started()("reports.lost", 10)
    assert log.verdicts(now=DAY) == [("inactivity", 3610)]
    assert log.tool("bash", "ls", seconds=20).verdicts(now=DAY) == [("inactivity", 621)]


def test_passive_calls_and_losses_hold_a_silent_task_to_nothing():
    call = {"tool_use_id": "t1", "passive": True}
    assert started()("tool.started", 1, **call)("tool.completed", 2, **call).verdicts(now=DAY) == []
    assert started()("reports.lost", 10, passive=True).verdicts(now=DAY) == []


def test_one_stuck_step_is_seen_among_busy_ones():
    log = started()("activity", 1, step="stuck")
    for seconds in range(100, 1000, 100):
        log("activity", seconds, step="busy")
    (verdict,) = log.replay().verdicts
    assert (verdict.dispatch_id, verdict.step, verdict.inactivity_ms) == ("d1", "stuck", 600_000)


def test_a_step_lives_while_one_inside_it_does():
    log = started()("step.started", 1, step="outer")("step.started", 2, step="inner", name="outer")
    for seconds in range(100, 1000, 100):
        log("activity", seconds, step="inner")
    (verdict,) = log("step.ended", 1000, step="inner")("activity", 1001, step="other").replay(now=DAY).verdicts
    assert (verdict.step, verdict.inactivity_ms) == ("outer", 600_000)
    assert log.verdicts(now=DAY) == [("inactivity", 1600)]


def test_what_names_no_step_may_come_from_the_threads_of_any():
    log = started()("step.started", 1, step="a")("activity", 500)
    assert log.verdicts(now=DAY) == [("inactivity", 1100)]
    assert log("tool.started", 600, tool_use_id="t1").verdicts(now=DAY) == [("inactivity", 4200)]


def test_a_failed_compaction_is_not_held_against_a_step():
    log = started()("activity", 1, step="a")("context.compacting", 2)("context.compaction_failed", 300)
    assert log.verdicts(now=DAY, inactivity_timeout=60) == [("inactivity", 360)]


def test_a_parent_is_not_stuck_while_its_child_lives():
    log = started()("activity")("dispatch.spawned", 5, dispatch_id="child", parent={"dispatch_id": "d1"})
    assert log.verdicts(now=DAY) == []
    assert log("dispatch.completed", 5000, dispatch_id="child").verdicts(now=DAY) == [("inactivity", 5600)]


def test_a_long_queue_is_not_a_failure_to_start():
    assert Log()("dispatch.queued", 0).verdicts(now=DAY) == []
    assert Log()("dispatch.queued", 0, node="w1").verdicts(now=DAY) == [("not_started", 600)]
    assert Log()("dispatch.queued", 0, node="w1", not_before=at(5000)).verdicts(now=DAY) == [("not_started", 5600)]


def test_work_is_lost_when_it_is_gone_or_its_nodes_heartbeat_stops():
    assert probed(started(), 20, "gone").verdicts() == [("lost", 20)]
    assert probed(started(), 20, "unknown", silent=True, heartbeat_at=at(8)).verdicts(now=DAY) == [("lost", 38)]


def test_a_probe_that_keeps_failing_raises_an_alarm_and_no_verdict():
    log = probed(started()("activity"), 20, "unknown", stall_reason="timed out {twice}")
    assert judged(log, 60).alarm is None
    judgement = judged(log, DAY)
    assert (judgement.verdict, judgement.alarm.code) == (None, "unknown")
    assert judgement.alarm.message.endswith("timed out {twice}")


def test_a_pane_that_is_idle_after_its_turn_is_not_stuck():
    log = probed(started()("activity"), 20, "progress", screen="idle")
    assert (log.verdicts(now=DAY), log.dispatch().state) == ([], "awaiting_input")


def test_a_prompt_is_notified_once_and_requeued_only_past_the_input_timeout():
    log = probed(started()("activity"), 20, "stall", stall_reason="approval", screen="approval")
    assert actions(log, DAY) == [("needs_input", "notify")]
    assert actions(log, DAY, input_timeout="1h") == [("needs_input", "notify"), ("needs_input", "requeue")]


def test_a_usage_limit_parks_the_account_or_tells_a_person_if_it_names_no_reset():
    (verdict,) = started()("usage.limited", account="team-a", resets_at=at(9000)).replay(DAY).verdicts
    assert (verdict.action, verdict.account, verdict.resets_at.timestamp()) == ("park", "team-a", START + 9000)
    assert actions(started()("usage.limited"), DAY) == [("usage_limit", "notify")]


def test_running_too_long_or_costing_too_much_fails():
    assert actions(started(), DAY, max_runtime="1h") == [("overrun", "fail")]
    log = started()("cost.incurred", 10, metrics={"cost_usd": 2})("cost.incurred", 20, metrics={"cost_usd": 0.01})
    assert log.verdicts(max_cost_usd=2) == [("overrun", 20)]


def test_a_loop_is_compacted_first_and_requeued_if_it_comes_back():
    log = circling(started())("context.compacting", 80, ledger=True)("context.compacted", 90)
    assert actions(circling(log, 100)) == [("loop", "compact_and_resume"), ("loop", "requeue")]
    assert actions(circling(started()), max_compactions=0) == [("loop", "requeue")]


def test_a_compaction_counts_only_on_proof():
    log = started()("context.full")("context.compacting", 10, ledger=True, name="context_full")
    assert log.verdicts(now=DAY) == [("context_full", 1), ("context_full", 610)]
    failed = log("context.compaction_failed", 20, detail="unsupported")
    assert actions(failed) == [("context_full", "compact_and_resume"), ("context_full", "requeue")]


def test_a_tasks_own_retry_does_not_inherit_a_full_context():
    log = started()("context.full")("dispatch.queued", 5, ledger=True)("dispatch.spawned", 6, ledger=True)
    assert judged(log, 7).verdict is None


def test_an_agent_that_has_answered_is_no_longer_in_its_loop():
    assert judged(circling(started())("session.stopped", outcome="ok"), 60).verdict is None


def test_inactivity_is_judged_before_a_loop():
    assert judged(circling(started()), DAY).verdict.reason == "inactivity"


@pytest.mark.parametrize(("activities", "verdicts"), [(59, []), (60, [("loop", 600)])])
def test_much_bare_activity_without_progress_is_a_loop(activities, verdicts):
    log = Log()("dispatch.progressed", 0)
    for number in range(activities):
        log("activity", 1 + 9 * number)
    assert log.verdicts(now=1000) == verdicts


def test_varied_calls_without_progress_raise_an_alarm_only():
    log = Log()("dispatch.progressed", 0)
    for number in range(100):
        log.tool("Read", {"file_path": f"src/module_{number}.py"}, f"body {number}", 1 + 10 * number)
    assert log.verdicts() == []
    assert judged(log, 1000).alarm.code == "no_progress"


def test_the_next_check_is_the_first_moment_a_verdict_could_come():
    log = started()("activity", 5)
    assert judged(log, 10).next_at == next_check(fold(log.events()).dispatches["d1"], Policy()) == START + 605


def test_time_in_which_nobody_listened_is_not_held_against_a_worker():
    log = gap(gap(started()("activity", 0), 100, 2000), 1500, 3000)
    (verdict,) = log.replay(DAY).verdicts
    assert (verdict.at.timestamp() - START, verdict.inactivity_ms) == (3500, 600_000)


def test_no_verdict_is_reached_during_a_gap():
    assert gap(started()("context.full", 50), 10, 200).verdicts() == [("context_full", 200)]


@pytest.mark.parametrize("spans", [[], [(0, 5)], [(5, 15)], [(20, 30), (12, 25)], [(12, 40), (15, 16)], [(90, 99)]])
def test_a_deadline_comes_when_the_allowance_has_been_listened_for(spans):
    gaps = [Gap(start=start, end=end, cause="paused") for start, end in spans]
    heard = [second for second in range(10, 200) if not any(start <= second < end for start, end in spans)]
    assert deadline(10, 20, gaps) == heard[19] + 1
    assert listened(10, heard[19] + 1, gaps) == 20
