"""One module per agent CLI: its stream and hooks as events, and its recipes. Nothing here starts a process.

A module of this package that defines `AGENT` is an agent under the module's name; there is no list to add it to.
The hook imports all this, so it keeps to the light parts of the standard library.
"""

from importlib import import_module

from roundsman.agents.base import Agent
from roundsman.errors import BadInput


def find_agent(name: str) -> Agent:
    if agent := _defined_in(name):
        return agent
    raise BadInput(f"{name!r:.40} is not an agent that Roundsman knows; use one of {', '.join(known_agents())}")


def known_agents() -> dict[str, Agent]:
    from pkgutil import iter_modules

    return {module.name: agent for module in iter_modules(__path__) if (agent := _defined_in(module.name))}


def _defined_in(name: object) -> Agent | None:
    if not isinstance(name, str) or not name.isidentifier():
        return None
    try:
        return getattr(import_module(f"{__name__}.{name}"), "AGENT", None)
    except ModuleNotFoundError:
        return None
