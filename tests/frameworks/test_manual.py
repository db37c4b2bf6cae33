"""The manual's examples run, and resume as it says."""

import pydantic_ai
import pytest
from celery import Celery

import roundsman
from roundsman.testing import Harness, Stopped
from tests.frameworks import libraries
from tests.frameworks.mock_model import Say, use
from tests.support.pages import examples


@pytest.mark.parametrize(
    "page", ["README.md", *(f"docs/how-to/{name}.md" for name in ("langgraph", "pydantic-ai", "openai-agents"))]
)
def test_the_example_resumes_with_no_model_call_made_twice(page, model, monkeypatch):
    def search(query: str) -> str:
        return f"Nothing about {query}."

    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", libraries.KEY)
    model.script = lambda request: Say("None.") if request.results else use("leave", tool="search", argument="query")
    with Celery(set_as_current=False) as app:
        agent = pydantic_ai.Agent("openai:gpt-4o", tools=[search])
        names = {"__name__": "manual", "app": app, "roundsman": roundsman, "agent": agent}
        exec(examples(page, "python")[-1].replace("@app.task", "@app.task(shared=False)"), names)
        harness = Harness(names["answer"])
        harness.crash(at="search")

        with pytest.raises(Stopped, match="lost"):
            harness.run("How much leave do I get?")
        assert (harness.requeue(), len(model.requests)) == ("None.", 2)
        assert "Nothing about leave." in model.requests[1].text
