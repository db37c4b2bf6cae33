"""The ready node: the one place where a task that runs agents is offered to whoever can reach the broker."""

from typing import Any

from roundsman.node.install import install, installed
from roundsman.programs import runs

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
    @app.task(name=TASK, bind=True, shared=False)  # type: ignore[untyped-decorator]
    def run(task: Any, agent: str, prompt: str, reply_to: str | None = None, **options: Any) -> dict[str, Any]:
        if reply_to:
            return runs.reply(installed[0], reply_to, prompt, **options)
        return runs.start(installed[0], task.request.id, agent, prompt, **options)

    install(app, rerun=True)
