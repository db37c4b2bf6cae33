"""The tmux runtime's steps, run twice, at once, and after being cut off."""

import shlex
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from roundsman.core.events.records import Verdict
from roundsman.core.rules.policy import Policy
from roundsman.core.rules.requeue_or_fail import plan_requeue
from roundsman.runtimes.terminals.tmux_client import Tmux
from roundsman.runtimes.tmux import capture_pane
from roundsman.store.ledger import recoveries
from roundsman.store.ledger.rows import read_row
from roundsman.supervisor.app import App
from roundsman.supervisor.context import Context
from roundsman.supervisor.jobs.follow_up import follow_up
from roundsman.supervisor.jobs.handlers import Job
from roundsman.supervisor.jobs.watching import watch
from tests.support.fleet import is_running
from tests.support.waiting import until


@pytest.fixture
def context(store):
    context = Context(App(lambda: store.settings))
    yield context
    context.store.close()


def watched(context, tmux, agent, name="w"):
    watch(Job(context), name, tmux=agent.pane, socket=tmux.socket, agent="claude", restart=agent.command)
    return read_row(context.store, name)


def fenced(context, row):
    assert recoveries.requeue(
        context.store, row, plan_requeue(Policy(), row.recovery_facts(), "lost", "it is lost", None)
    )
    return read_row(context.store, row.id)


def at_once(function, times=4):
    barrier = threading.Barrier(times)
    with ThreadPoolExecutor(times) as pool:
        list(pool.map(lambda _: (barrier.wait(), function()), range(times)))


def test_jobs_that_run_at_once_restart_it_once(context, tmux):
    agent = tmux.agent()
    fenced(context, watched(context, tmux, agent))

    at_once(lambda: follow_up(context, "w"))

    assert read_row(context.store, "w").phase == "running"
    assert agent.started(2)["pid"] == int(tmux.says(agent.pane, "pane_pid"))


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("cut_after", ["stop", "restart"])
def test_a_job_that_was_cut_off_is_finished_by_the_next(context, tmux, cut_after, closed):
    agent, _ = tmux.agent(), tmux.shell()
    row = fenced(context, watched(context, tmux, agent))
    if closed:
        tmux("kill-pane", "-t", agent.pane)
    context.runtime(row).stop(row)
    if cut_after == "restart":
        context.runtime(row).restart(row, Policy())
        agent.started(2)

    follow_up(context, "w")

    assert read_row(context.store, "w").phase == "running"
    assert is_running(agent.started(2)["pid"])
    assert tmux("list-panes", "-a", "-F", "#{pane_start_command}").count("ROUNDSMAN_WATCH") == 1


def test_a_compaction_delivered_many_times_is_typed_once(context, tmux):
    agent = tmux.agent()
    verdict = Verdict(reason="loop", action="compact_and_resume", at=context.store.now(), summary="it loops")
    verdict.evidence = "make\x1b[201~\r\n!rm -rf ."
    assert recoveries.ask_to_compact(context.store, watched(context, tmux, agent), verdict)

    until(lambda: at_once(lambda: follow_up(context, "w")) or not read_row(context.store, "w").compaction)

    command, note = until(lambda: len(sent := agent.noted("messages")) > 1 and sent)
    assert command == "/compact"
    assert "make [201~ !rm -rf ." in note
    assert "".join(agent.noted("keys")).count("\x1b") == 1


def test_an_agent_behind_a_subshell_or_stopped_by_a_person_has_not_exited(context, tmux):
    wrapped, stopped = tmux.agent(), tmux.agent(in_shell=True)
    wrapped.pane = tmux.shell()
    tmux("send-keys", "-t", wrapped.pane, f"({shlex.join(wrapped.command)}; true)", "Enter")
    wrapped.started(2)
    rows = [watched(context, tmux, wrapped, "wrapped"), watched(context, tmux, stopped, "stopped")]
    subprocess.run(["kill", "-STOP", str(stopped.started(1)["pid"])], check=True)
    until(lambda: tmux.says(stopped.pane, "pane_current_command") == "bash")

    looks = context.runtime(rows[0]).capture(rows)

    assert looks[0].foreground == "program"
    assert "Ctrl-Z" in looks[1].failure


def test_a_server_that_has_only_lost_its_socket_is_not_gone(context, tmux):
    row, socket = watched(context, tmux, tmux.agent()), Path(tmux.socket)

    socket.rename(socket.with_name("moved"))
    [look] = context.runtime(row).capture([row])
    socket.with_name("moved").rename(socket)

    assert not look.gone
    assert "lost its socket" in look.failure


def test_many_panes_share_one_call(tmux, monkeypatch):
    panes, calls, run = [tmux.showing(f"pane number {number}") for number in range(5)], [], subprocess.run
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", lambda *given, **options: calls.append(given) or run(*given, **options))
        _, screens = Tmux(tmux.socket).survey(panes)
        assert len(calls) == 1
        _, around_a_gap = Tmux(tmux.socket).survey([panes[0], "%98", "%99", *panes[1:]])

    assert [screens[pane].strip() for pane in panes] == [f"pane number {number}" for number in range(5)]
    assert (around_a_gap, len(calls)) == (screens, 3)


def test_every_key_of_a_watch_expires(context, tmux):
    agent, redis = tmux.agent(), context.store.redis
    watched(context, tmux, agent)

    keys = redis.keys("*:pane:*") + redis.keys("*:watch:*")

    assert len(keys) == 3
    assert all(redis.ttl(key) > 0 for key in keys)
    assert redis.get(f"roundsman:1:pane:{context.host}:{agent.pane}") == b'{"dispatch_id":"w","attempt":1}'


def test_a_capture_says_whether_the_cursor_rests_after_the_last_line(tmux):
    asking, finished = tmux.showing("Project name: "), tmux.showing("Results:\n")

    assert capture_pane(asking, tmux.socket).mid_line
    until(lambda: not capture_pane(finished, tmux.socket).mid_line, "the cursor to be on the next line")
