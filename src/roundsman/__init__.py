"""Notices stuck and lost Celery tasks, and recovers them.

Names load on first use, so that the agent hook, which must start in milliseconds, pays for none of them.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from roundsman import tasks as tasks
    from roundsman import testing as testing
    from roundsman.client import Client
    from roundsman.errors import AgentError, CommandError, DispatchFailed, RoundsmanError
    from roundsman.frameworks import durable
    from roundsman.node.install import install
    from roundsman.node.task.run import Run, current
    from roundsman.programs.agent import AgentResult, run_agent
    from roundsman.programs.command import CommandResult, run_command

__all__ = [
    "AgentError",
    "AgentResult",
    "Client",
    "CommandError",
    "CommandResult",
    "DispatchFailed",
    "RoundsmanError",
    "Run",
    "current",
    "durable",
    "install",
    "run_agent",
    "run_command",
]

_HOMES = {
    "AgentError": "errors",
    "AgentResult": "programs.agent",
    "Client": "client",
    "CommandError": "errors",
    "CommandResult": "programs.command",
    "DispatchFailed": "errors",
    "RoundsmanError": "errors",
    "Run": "node.task.run",
    "current": "node.task.run",
    "durable": "frameworks",
    "install": "node.install",
    "run_agent": "programs.agent",
    "run_command": "programs.command",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in ("tasks", "testing"):
            return import_module(f"roundsman.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'roundsman' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"roundsman.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "tasks", "testing"]
