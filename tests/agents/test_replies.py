"""The morning after a run of a real CLI: its question, its transcript, and a reply."""

import pytest
from playwright.sync_api import expect

from tests.agents.mock_model import Say, Shell
from tests.browser.chromium import chromium
from tests.support.dashboard import running


def test_a_question_is_read_and_answered_in_the_same_conversation(fleet, model, run):
    model.follow(Shell("cat notes.txt"), Say("Shall I delete the notes?"), Say("They are kept."))

    answer, view = run()
    read = fleet.site.command("logs", view.dispatch_id[:8]).stdout
    replied = fleet.site.command("reply", view.dispatch_id[:8], "No, keep them.")

    assert (answer["text"], view.needs_person) == (
        "Shall I delete the notes?",
        "asked a question: Shall I delete the notes?",
    )
    assert read.index("cat notes.txt") < read.index("hello from the notes") < read.index("agent: Shall I delete")
    assert replied.stdout == "They are kept.\n", replied.stderr
    assert all(words in model.requests[-1] for words in ("PINEAPPLE", "hello from the notes", "No, keep them."))


@pytest.mark.parametrize("agent", ["claude"])
def test_a_denied_permission_is_on_the_page_until_it_is_replied_to(fleet, model, run, tmp_path):
    model.follow(Shell(f"echo x > {tmp_path}/outside.txt"), Say("I may not write there."), Say("Understood."))
    _, view = run("--permission-mode", "default")

    with running("--config", str(fleet.site.config)) as (site, _), chromium() as browser:
        page = browser.new_page()
        page.goto(site.url)
        card = page.locator(".concern", has_text=view.dispatch_id[:8])
        expect(card).to_contain_text("was denied a permission", timeout=45_000)
        expect(card).to_contain_text("I may not write there.")
        fleet.site.command("reply", view.dispatch_id, "Leave it, then.")
        expect(card).to_have_count(0, timeout=45_000)
