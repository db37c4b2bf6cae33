"""The buttons, through the real command, supervisor and workers."""

import pytest
from playwright.sync_api import expect

from roundsman import DispatchFailed
from roundsman.store.log.listening import listening


def press(page, *names):
    for name in names:
        page.get_by_role("button", name=name, exact=True).click()


def test_requeue_asks_first_and_the_waiter_gets_the_next_attempts_result(page, fleet, opened):
    sent = opened("gated")
    press(page, "Cancel", "Leave it", "Stop")
    page.keyboard.press("Escape")
    press(page, "Requeue", "Requeue it")
    assert fleet.result(sent) == ["done", 2]
    expect(page.locator("h1")).to_contain_text("completed")
    assert [each.action for each in fleet.view(sent).recoveries] == ["requeue"]


def test_a_button_never_reaches_a_later_attempt_than_the_one_confirmed(page, fleet, opened):
    sent = opened("working")
    press(page, "Fail")
    expect(page.get_by_role("dialog")).to_contain_text("Fail attempt 1?")
    fleet.client.requeue(sent.id)
    expect(page.locator(".headline")).to_contain_text("attempt 2")
    press(page, "Fail it")
    expect(page.locator(".toast")).to_contain_text("Not done: attempt 1 has been superseded")
    press(page, "Fail", "Fail it")
    with pytest.raises(DispatchFailed):
        fleet.result(sent)


def test_a_suspended_task_is_resumed_from_the_front_page(page, fleet, opened):
    sent = opened("working")
    press(page, "Probe")
    expect(page.locator(".toast")).to_contain_text("Its status is progress")
    press(page, "Check", "Suspend", "Suspend it")
    page.get_by_role("link", name="Fleet").click()
    page.locator(".concern", has_text=sent.id[:8]).get_by_role("button", name="Resume").click()
    fleet.seen(sent, lambda view: [each.action for each in view.recoveries] == ["suspend", "resume"])
    page.locator(".lanes").get_by_role("link", name=sent.id[:8]).click()
    press(page, "Stop", "Stop it")
    fleet.ended(sent, "stopped")


def test_what_the_supervisor_gave_up_on_is_explained_and_can_be_run_again(page, fleet, url):
    sent = fleet.send("gated_brief")
    page.goto(url)
    card = page.locator(".concern", has_text=sent.id[:8])
    expect(card).to_contain_text("Failed for good")
    expect(card).to_contain_text("max_runtime")
    card.get_by_role("button", name="Requeue").click()
    press(page, "Requeue it")
    fleet.ended(sent)
    expect(card).to_have_count(0)


def test_an_answer_shows_as_pending_until_a_node_has_given_it(page, fleet, opened):
    sent = opened("gated_once")
    fleet.nodes[0].kill()
    expect(page.locator("h1")).to_contain_text("Answer pending")
    fleet.node()
    expect(page.locator("h1")).to_contain_text("Failed for good")
    with pytest.raises(DispatchFailed):
        fleet.result(sent)


def test_supervision_is_paused_and_resumed(page, fleet, url):
    page.goto(f"{url}#/nodes")
    expect(page.locator("h1")).to_contain_text("1 of")
    press(page, "Pause supervision")
    page.get_by_role("dialog").get_by_role("button", name="Pause supervision").click()
    expect(page.locator("#banners")).to_contain_text("Supervision has been paused")
    assert listening(fleet.site.store).paused
    press(page, "Resume supervision")
    expect(page.locator(".pulse")).to_contain_text("Supervising")
    assert not listening(fleet.site.store).paused


def test_the_search_says_why_a_task_that_no_worker_has_received_is_pending(page, fleet, url):
    sent = fleet.task("next_step").apply_async(queue="<b>typo")
    page.goto(url)
    page.get_by_label("Search").fill(sent.id)
    page.get_by_role("link", name="Why is it pending?").click()
    expect(page.locator(".facts")).to_contain_text("It waits in the queue <b>typo, and is the next in it. No worker")
    fleet.site.redis.client.delete("<b>typo")


def test_the_page_says_when_no_node_is_running(page, fleet, url):
    page.goto(url)
    for node in fleet.nodes:
        node.kill()
    expect(page.locator("#banners")).to_contain_text("No node is running")
    fleet.node(slots=3)
    expect(page.locator("#banners")).not_to_contain_text("No node is running")
