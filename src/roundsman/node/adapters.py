"""The node's one way up to `roundsman.frameworks`, which is loaded only where it is wanted."""

import sys

LIBRARIES = {
    "langchain_core": "LangChain",
    "langgraph": "LangGraph",
    "pydantic_ai": "Pydantic AI",
    "agents.run_config": "the OpenAI Agents SDK",
    "claude_agent_sdk": "the Claude Agent SDK",
    "openai": "openai",
    "anthropic": "anthropic",
}
"""By a module that shows it to be in use. Many an app has a package of its own called `agents`."""


def imported_libraries() -> list[str]:
    return [name for module, name in LIBRARIES.items() if module in sys.modules]


def attach() -> None:
    """Have each agent library report, as soon as the app has imported it."""
    from roundsman.frameworks import attach_all

    attach_all()
