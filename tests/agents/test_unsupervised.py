"""`run_agent` on the real CLIs, where no supervisor is needed to tell."""

import pytest

from roundsman import AgentError, run_agent
from tests.agents.mock_model import Say, Shell


def test_a_cli_that_is_logged_out_says_so(agent, place):
    env = {name: value for name, value in place.env.items() if not name.endswith(("_KEY", "_TOKEN"))}

    with pytest.raises(AgentError, match=f"{agent} is not logged in") as caught:
        run_agent(agent, "Go.", cwd=place.cwd, env=env)

    assert caught.value.reason == "logged_out"


def test_what_the_agent_may_not_do_stays_undone(agent, model, place):
    model.follow(Shell("touch forbidden"), Say("I may not."))

    assert run_agent(agent, "Go.", cwd=place.cwd, env=place.env).text == "I may not."

    assert len(model.requests) == 2
    assert not (place.cwd / "forbidden").exists()
