"""The libraries that are known, in which versions, and how an adapter is turned off without harm to the task."""

import copy
import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from types import TracebackType
from typing import Any, TypeVar

from packaging.specifiers import SpecifierSet
from wrapt import wrap_function_wrapper

from roundsman.node.faults import is_from_signal

_Agent = TypeVar("_Agent")
_DURABLE = "_roundsman_durable"

log = logging.getLogger("roundsman")

when_turned_off: list[Callable[[], None]] = []


class UnknownVersion(Exception):
    """The library is installed in a version whose seams may differ."""


@dataclass(eq=False)
class Adapter:
    distribution: str
    versions: str
    module: str
    """It is attached once this module of the library has been imported."""
    ours: str
    """Its module in `libraries/`."""
    proof: str | None = None
    """A module that only the library has, where `module` is a name that an app may use too."""
    is_on: bool = field(default=True, init=False)

    def is_installed(self) -> bool:
        return self.proof is None or self.proof in sys.modules

    def check_version(self) -> None:
        version = metadata.version(self.distribution)
        if not SpecifierSet(self.versions).contains(version, prereleases=True):
            raise UnknownVersion(f"it knows the versions {self.versions}, and this is {version}")

    def guard(self) -> "Adapter":
        """Ends its block at a fault, and turns the adapter off. What follows must do what the library alone would."""
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or is_from_signal(error):
            return False
        if self.is_on:
            self.is_on, is_fault = False, not isinstance(error, UnknownVersion)
            log.warning(
                "Roundsman has turned off its adapter for %s in this process: %s. "
                "Its agents run on, but are neither reported nor resumed",
                self.distribution,
                f"it met a {type(error).__name__}" if is_fault else error,
                exc_info=error if is_fault else None,
            )
            for callback in when_turned_off:
                callback()
        return True

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """While the adapter is on, `wrapper(original, instance, *args, **kwargs)` stands in for that function."""

        def call(original: Any, instance: Any, args: Any, kwargs: Any) -> Any:
            return wrapper(original, instance, *args, **kwargs) if self.is_on else original(*args, **kwargs)

        wrap_function_wrapper(owner, name, call)

    def marked_durable(self, agent: _Agent) -> _Agent:
        """The mark is on the copy's class, so that the library's own ways of copying an agent keep it."""
        marked = copy.copy(agent)
        if not is_durable(agent):
            marked.__class__ = _durable_class(type(agent))  # type: ignore[arg-type]
        return marked


def is_durable(agent: object) -> bool:
    return hasattr(type(agent), _DURABLE)


@cache
def _durable_class(kind: Any) -> Any:
    return type(kind)(kind.__name__, (kind,), {_DURABLE: True, "__slots__": (), "__module__": kind.__module__})


OPENAI = Adapter("openai", ">=1.66,<4", "openai", "clients")
ANTHROPIC = Adapter("anthropic", ">=0.49,<3", "anthropic", "clients")
LANGCHAIN = Adapter("langchain-core", ">=1,<2", "langchain_core.language_models.chat_models", "langchain")
LANGGRAPH = Adapter("langgraph", ">=1,<2", "langgraph.pregel", "langgraph")
PYDANTIC_AI = Adapter("pydantic-ai-slim", ">=2.85,<3", "pydantic_ai", "pydantic_ai")
OPENAI_AGENTS = Adapter("openai-agents", ">=0.30,<1", "agents", "openai_agents", proof="agents.run_config")
CLAUDE_SDK = Adapter("claude-agent-sdk", ">=0.2,<1", "claude_agent_sdk", "claude_sdk")
ALL = (OPENAI, ANTHROPIC, LANGCHAIN, LANGGRAPH, PYDANTIC_AI, OPENAI_AGENTS, CLAUDE_SDK)
