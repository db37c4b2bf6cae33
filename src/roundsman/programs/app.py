"""The ready node: the one place where a task that runs agents is offered to whoever can reach the broker."""

from typing import Any

from roundsman.node.install import install
from roundsman.programs.agent import run_agent

TASK = "roundsman.run_agent"
ANSWERS_KEPT = 7 * 24 * 3600


def agents_queue(namespace: str, host: str | None = None) -> str:
    return f"{namespace}.agents.{host}" if host else f"{namespace}.agents"


def configure(app: Any, namespace: str) -> None:
    """Suit an app that has the supervisor's broker and backend to tasks that take hours."""
    own_keys = {f"{name}_key": f"{namespace}:agents:{name}" for name in ("unacked", "unacked_index", "unacked_mutex")}
    app.conf.update(
        broker_transport_options=app.conf.broker_transport_options | own_keys | {"visibility_timeout": 24 * 3600},
        task_default_queue=agents_queue(namespace),
        result_expires=ANSWERS_KEPT,
        # Together these keep a busy node from holding work that an idle one could start.
        task_acks_late=True,
        worker_prefetch_multiplier=1,
    )


def offer_agents(app: Any) -> None:
    # A shared task would be added to every other app in the process too.
    @app.task(name=TASK, shared=False)  # type: ignore[untyped-decorator]
    def run(agent: str, prompt: str, **options: Any) -> dict[str, Any]:
        return run_agent(agent, prompt, **options).__json__()

    install(app, rerun=True)
