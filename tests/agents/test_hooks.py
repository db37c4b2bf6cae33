"""The real CLIs fire the hooks that `roundsman hooks install` gives them."""

import os
import subprocess

from roundsman import run_agent
from roundsman.agents import find_agent
from roundsman.core.events.intake import read_event
from tests.agents.mock_model import Say, Shell


def test_a_session_reports_through_its_hooks_except_under_run_agent(agent, model, place, redis_server):
    env = os.environ | place.env | {"ROUNDSMAN_REDIS_URL": redis_server.url}
    subprocess.run(["roundsman", "hooks", "install", agent], env=env, check=True)
    args = ["--dangerously-bypass-hook-trust"] if agent == "codex" else []
    model.follow(Shell("cat notes.txt"), Say("Done."), Shell("cat notes.txt"), Say("Done."))

    command = find_agent(agent).turn("", args, None).command
    subprocess.run(command, input=b"Read the notes.", cwd=place.cwd, env=env, check=True)
    assert run_agent(agent, "Read the notes.", cwd=place.cwd, env=env, args=args).text == "Done."

    events = [read_event(fields["data"]) for _, fields in redis_server.client.xrange("roundsman:inbox")]
    assert [event.status or event.kind for event in events] == [
        "session.started",
        "working",
        "tool.started",
        "tool.completed",
        "waiting",
        "session.stopped",
    ]
    assert len({event.session_id for event in events}) == 1
    assert events[2].tool_use_id == events[3].tool_use_id
