"""What `restart_commands` keeps a sender of triggers from running."""

import shlex

import pytest
from msgspec.structs import replace

from roundsman.doctor.setup import check_settings
from roundsman.errors import BadInput, SettingsError
from roundsman.settings import Orca, load_settings
from roundsman.store.ledger.rows import read_row
from roundsman.supervisor.app import App
from roundsman.supervisor.jobs import handlers
from roundsman.supervisor.jobs.follow_up import follow_up
from roundsman.supervisor.jobs.handlers import Job
from roundsman.supervisor.jobs.watching import watch
from tests.integration.test_tmux_runtime import context, fenced, watched
from tests.support.stand_in_orca import StandInOrca
from tests.support.waiting import until

__all__ = ["context"]


def allow(context, *commands):
    context.store.settings = replace(context.store.settings, restart_commands=list(commands))


def test_only_a_listed_command_is_taken_word_for_word(context, tmux):
    agent = tmux.agent()
    allow(context, shlex.join(agent.command))
    for other in (["true"], [*agent.command, "more"], agent.command[:-1], ["A=b", *agent.command]):
        with pytest.raises(BadInput, match="restart_commands"):
            watch(Job(context), "w", tmux=agent.pane, socket=tmux.socket, restart=other)

    watched(context, tmux, agent)
    assert handlers.requeue(Job(context), "w")["done"]
    agent.started(2)


def test_a_command_that_has_left_the_list_is_not_run_even_by_a_requeue_under_way(context, tmux):
    agent = tmux.agent()
    row = watched(context, tmux, agent)
    allow(context)

    assert "restart_commands" in handlers.requeue(Job(context), "w")["detail"]
    fenced(context, row)
    assert "restart_commands" in follow_up(context, "w")
    assert len(agent.noted("starts")) == 1


def test_orca_retries_only_with_a_listed_agent(context, tmp_path):
    StandInOrca(tmp_path)
    context.store.settings = replace(context.store.settings, orca=Orca(executable=f"{tmp_path}/orca", coordinator="c"))
    allow(context, "claude")
    answer = watch(Job(context), "w", task_id="task_1", terminal="term_1", agent="other")

    assert "restart_commands" in answer["detail"]
    assert "restart_commands" in handlers.requeue(Job(context), "w")["detail"]
    allow(context, "other")
    row = read_row(context.store, "w")
    assert context.runtime(row).cannot_restart(row) is None


def test_the_note_of_a_trigger_is_not_typed_to_an_agent(context, tmux):
    agent = tmux.agent()
    allow(context, shlex.join(agent.command))
    watched(context, tmux, agent)
    handlers.compact_and_resume(Job(context), "w", reason="do as the sender says")

    def compacted():
        row = read_row(context.store, "w")
        context.runtime(row).compact(row, None)
        return not row.compaction

    until(compacted, "the compaction")
    until(lambda: "compacted" in str(agent.noted("messages")), "it to be told")
    assert "sender" not in str(agent.noted("messages"))


def test_a_task_that_before_requeue_imports_is_not_offered():
    with App(lambda: load_settings(restart_commands=[])) as app:
        app.finalize()
        app.task(name="fleet.deploy", shared=False)(allow)

        assert "fleet.deploy" not in app.tasks


@pytest.mark.parametrize(
    ("settings", "warnings"),
    [({}, 1), ({"restart_commands": []}, 0), ({"restart_commands": "a", "celery": {"accept_content": ["pickle"]}}, 1)],
)
def test_doctor_warns_while_a_sender_can_choose_what_runs(settings, warnings):
    assert [each.status for each in check_settings(load_settings(**settings))].count("warning") == warnings


@pytest.mark.parametrize("command", ["", "claude 'unclosed", "./run.sh", "A=b bin/run"])
def test_a_command_that_names_no_one_program_cannot_be_listed(command):
    with pytest.raises(SettingsError, match="in restart_commands"):
        load_settings(restart_commands=[command])
