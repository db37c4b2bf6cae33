"""Supervises agents that are a library's loop inside a task. `libraries/` has one module for each library."""

import sys
import threading
from functools import partial
from importlib import import_module
from typing import TypeVar

from wrapt import register_post_import_hook

from roundsman.errors import BadInput
from roundsman.frameworks import adapters
from roundsman.frameworks.adapters import Adapter

_Agent = TypeVar("_Agent")

_DURABLE = (
    (adapters.LANGGRAPH, "langgraph.pregel.main", "Pregel"),
    (adapters.PYDANTIC_AI, "pydantic_ai", "Agent"),
    (adapters.OPENAI_AGENTS, "agents.agent", "Agent"),
)
_attaching = threading.RLock()
_attached = False


def attach_all() -> None:
    """Have each library report once the app has imported it. None is imported for this."""
    global _attached
    with _attaching:
        if not _attached:
            _attached = True
            for adapter in adapters.ALL:
                register_post_import_hook(partial(_attach, adapter), adapter.module)


def durable(agent: _Agent) -> _Agent:
    """A copy of a compiled LangGraph graph, a Pydantic AI agent or an OpenAI Agents SDK agent, used as the original is.

    In a supervised task its finished model calls and tool calls are saved, and a later attempt makes none of them
    again. That is consent to rerun the task. Anywhere else, it is the original.
    """
    for adapter, module, name in _DURABLE:
        if isinstance(agent, getattr(sys.modules.get(module), name, ())):
            attach_all()
            return adapter.marked_durable(agent)
    hint = "call its compile() first" if hasattr(agent, "compile") else "for a loop of your own, use run.once"
    raise BadInput(
        "durable takes a compiled LangGraph graph, a Pydantic AI Agent or an OpenAI Agents SDK Agent, "
        f"not {type(agent).__name__}; {hint}"
    )


def _attach(adapter: Adapter, _module: object) -> None:
    if adapter.is_installed():
        with adapter.guard():
            adapter.check_version()
            import_module(f"roundsman.frameworks.libraries.{adapter.ours}").attach(adapter)
