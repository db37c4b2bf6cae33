"""Clearing up after a night, on the page, with real workers."""

from playwright.sync_api import expect

from tests.browser.test_buttons import press
from tests.support.dashboard import running
from tests.support.tls_proxy import tls_proxy
from tests.support.waiting import until


def test_forty_failures_take_one_action_behind_a_tls_proxy_under_a_path(page, fleet, tmp_path):
    sent = [fleet.send("needs_mending", number) for number in range(43)]
    until(lambda: fleet.client.counts(task="needs_mending").get("failed") == 43)
    with (
        running("--config", str(fleet.site.config), "--token", "the-secret") as (site, _),
        tls_proxy(site, "/ops/roundsman", tmp_path) as url,
    ):
        page.goto(url)
        page.get_by_label("token").fill("the-secret")
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Report").click()
        page.get_by_role("link", name="See all 43").click()
        for each in sent[:3]:
            page.get_by_label(f"Choose {each.id}").check()
        expect(page.locator(".many")).to_contain_text("3 chosen")
        press(page, "Dismiss chosen", "Dismiss 3")
        expect(page.locator(".toast")).to_contain_text("Dismissed 3 of 3.")

        page.get_by_role("link", name="Report").click()
        group = page.locator("li", has_text="40 × ")
        group.get_by_role("button", name="Requeue all").click()
        expect(page.get_by_role("dialog")).to_contain_text("40 needs_mending, failed, ConnectionError")
        unseen = fleet.ended(fleet.send("needs_mending", 99), "failed")
        fleet.open("mended")
        press(page, "Requeue 40")
        expect(page.locator(".toast").last).to_contain_text("Requeued 40 of 40.")

    fleet.noted("done", count=40)
    assert sorted(each["number"] for each in fleet.notes("done")) == list(range(3, 43))
    assert fleet.view(unseen.dispatch_id).state == "failed"


def test_requeue_does_what_it_says_when_the_budget_is_spent(page, fleet, url):
    sent = fleet.send("spent")
    page.goto(f"{url}#/dispatch?id={fleet.seen(sent, lambda view: view.attempt == 2 and view.started_at).dispatch_id}")

    press(page, "Requeue", "Requeue it")

    assert fleet.result(sent) == 3


def test_a_dialog_that_was_left_open_does_not_restart_what_has_been_cancelled(page, fleet, opened):
    sent = opened("working")
    expect(page.get_by_role("button", name="Suspend")).to_be_visible()
    assert page.get_by_role("button", name="Compact").count() == page.get_by_role("button", name="Resume").count() == 0
    press(page, "Requeue")
    fleet.client.cancel(sent.id)

    press(page, "Requeue it")

    expect(page.locator(".toast.warn")).to_contain_text("Not done")
    assert fleet.ended(sent, "cancelled").attempt == 1


def test_retries_are_drawn_with_their_waits(page, fleet, opened):
    fleet.ended(opened("retries_slowly"))

    expect(page.locator(".attempts rect.ran")).to_have_count(3)
    expect(page.locator(".timeline")).to_contain_text("TimeoutError: try 1 timed out")


def test_a_prompt_in_a_real_pane_is_shown_with_where_to_answer_it(page, fleet, url, tmux):
    pane = tmux.shell()
    fleet.client.watch("in-a-pane", tmux=pane, socket=tmux.socket)
    tmux("send-keys", "-t", pane, "clear; read -p 'Overwrite the backup? [y/N] ' answer", "Enter")

    page.goto(url)

    card = page.locator(".concern", has_text="in-a-pane")
    expect(card).to_contain_text("Overwrite the backup?")
    expect(card).to_contain_text(f"Answer it in {pane}")
    tmux("send-keys", "-t", pane, "n", "Enter")
    expect(card).to_have_count(0)
    fleet.client.unwatch("in-a-pane")
