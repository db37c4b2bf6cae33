"""Tasks of the test fleet that run agents and commands."""

import roundsman
from tests.support.tasks.kit import RERUN, app, note, task

__all__ = ["app"]

IMPATIENT = {"rerun": True, "inactivity_timeout": 3}


def ask(prompt, cwd, env):
    return roundsman.run_agent("claude", prompt, cwd=cwd, env=env)


task("agent", roundsman=RERUN)(ask)
task("impatient_agent", roundsman=IMPATIENT)(ask)
task("movable_agent", roundsman={"rerun": True, "relocate": True})(ask)
task("limited_agent", roundsman={"rerun": True, "account": "stand-in"})(ask)
task("agent_without_consent")(ask)


@task("plan_and_build", roundsman=RERUN)
def plan_and_build(prompt, cwd, env):
    note("started")
    plan = ask(prompt, cwd, env).text
    return [plan, ask(f"Build: {plan}", cwd, env).text]


@task("command", roundsman=IMPATIENT)
def command(script, cwd=None):
    return roundsman.run_command(["sh", "-c", script], cwd=cwd).stdout
