"""An adapter loads only after its library, and a fault turns it off. Each case needs an interpreter of its own."""

import subprocess
import sys
import textwrap

import pytest

from tests.frameworks.mock_model import in_steps
from tests.support.fleet import ROOT

ASK_TWICE = """
from tests.frameworks import libraries
def task():
    return libraries.make("langgraph", sys.argv[1], lambda step: f"did {step}.", roundsman.durable)("Do it.")
for _ in range(2):
    harness = Harness(task, frameworks=True)
    print(harness.run(), harness.verdict(silent_for="1d"))
"""


def run(program, *arguments):
    start = "import sys, roundsman\nfrom roundsman.testing import Harness\n"
    command = [sys.executable, "-c", start + textwrap.dedent(program), *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_no_library_is_imported_until_the_task_imports_it(model):
    program = """
    def task():
        print(*sorted({"openai", "anthropic", "agents", "langchain_core", "langgraph", "pydantic_ai"} & {*sys.modules}))
        from langgraph.graph import START, MessagesState, StateGraph
        from langchain_openai import ChatOpenAI
        chat = ChatOpenAI(model="gpt-4o", base_url=sys.argv[1] + "/v1", api_key="fake")
        graph = StateGraph(MessagesState).add_node("ask", lambda state: {"messages": [chat.invoke("Well?")]})
        graph.add_edge(START, "ask").compile().invoke({"messages": []})
        print(*sorted({"anthropic", "agents", "pydantic_ai", "claude_agent_sdk"} & {*sys.modules}))
    harness = Harness(task, frameworks=True)
    harness.run()
    print(harness.models)
    """
    done = run(program, model.url)

    assert (done.stdout, done.stderr) == ("\n\n['gpt-4o']\n", "")


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        ("from roundsman.frameworks import adapters; adapters.LANGCHAIN.versions = '<1'", "knows the versions <1"),
        ("from roundsman.frameworks.libraries import langchain as ours; ours._Tool.outcome = None", "TypeError"),
    ],
    ids=["version", "fault"],
)
def test_an_adapter_is_turned_off_with_one_warning_and_the_agent_runs_on(spoil, why, model):
    model.script = in_steps("a", "b")
    done = run(spoil + ASK_TWICE, model.url)

    assert (done.stdout, len(model.requests)) == ("all done None\n" * 2, 6)
    assert done.stderr.count("turned off") == 1
    assert why in next(line for line in done.stderr.splitlines() if "turned off its adapter for langchain-core" in line)
