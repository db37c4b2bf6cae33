"""The page in a real browser, over a real reducer."""

import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from roundsman.core.events.records import Parent
from roundsman.store.nodes import heartbeats
from roundsman.store.supervisor.alarms import raise_alarm
from tests.browser.picture import busy_night
from tests.support.dashboard import serving
from tests.support.stories import Story, failed_for_good

MARKUP = '<img src=x onerror="window.ran=1"></pre><b>&amp;'


@pytest.fixture(scope="module")
def night():
    with busy_night() as site:
        yield site


@pytest.fixture
def site(store):
    with serving(store) as site:
        yield site


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_the_first_screen_says_what_is_stuck_why_what_was_done_and_what_is_left(page, night):
    page.goto(night.url)
    expect(page.locator("h1")).to_have_text("2 things need you")
    expect(page).to_have_title("(2) Fleet · Roundsman")
    for said in (
        "Do you want to proceed?",
        "Answer it in agents:2.0",
        "went round",
        "budget is spent",
        "Mend the cause",
    ):
        expect(page.locator(".concerns").get_by_text(said)).to_be_in_viewport(ratio=1)
    expect(page.locator("section", has_text="Handled for you").locator(".handled li")).to_have_count(2)


def test_a_dispatch_shows_attempts_evidence_subagents_and_lineage(page, night):
    page.goto(night.url)
    page.locator(".concerns").get_by_role("link", name="agents.fix_issue").click()
    expect(page.locator(".attempts rect.ran")).to_have_count(3)
    bars = [bar.bounding_box() for bar in page.locator(".attempts rect.ran").all()]
    assert bars[0]["x"] + bars[0]["width"] < bars[1]["x"] < bars[2]["x"]
    expect(page.locator(".timeline .evidence").first).to_contain_text("pytest tests/test_billing.py")
    expect(page.locator(".subagent")).to_have_text("reviewer")
    expect(page.get_by_role("link", name="Open in Flower")).to_have_attribute("href", re.compile(":5555/task/"))
    expect(page.locator(".lineage")).to_contain_text("waited 1m22s")
    page.locator(".lineage").get_by_role("link", name="agents.release").click()
    page.get_by_role("link", name="session").click()
    expect(page.locator("h1")).to_contain_text("Session")


def test_search_and_filters_work_by_keyboard_and_live_in_the_address(page, night):
    rows = page.locator(".lanes td.name")
    page.goto(night.url)
    expect(rows.first).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("bill-381")
    expect(rows).to_have_count(1)
    page.reload()
    expect(page.get_by_label("Search")).to_have_value("bill-381")
    button(page, "Clear filters").press("Enter")
    expect(page.get_by_label("Search")).to_have_value("")
    page.get_by_label("Filter by task").select_option("ci.run_tests")
    expect(page.locator(".pager")).to_contain_text("Page 1 of 9")
    button(page, "Older").press("Enter")
    expect(page.locator(".pager")).to_contain_text("Page 2 of 9")
    expect(button(page, "Older")).to_be_focused()


def test_health_has_flags_a_table_and_plots(page, night):
    page.goto(f"{night.url}#/health")
    expect(page.locator(".flags")).to_contain_text("failed at about the time limit")
    expect(page.get_by_role("row", name="ci.run_tests")).to_contain_text("421")
    expect(page.locator(".plots rect.failed").first).to_be_visible()
    expect(page.locator(".plots circle.median").first).to_be_visible()
    button(page, "1h").click()
    expect(page.locator("h1")).to_contain_text("in 1h")


def test_every_page_fits_a_phone_and_follows_the_colour_scheme(page, night):
    failed = night.read("board")["attention"]["concerns"][1]["dispatch_id"]
    page.set_viewport_size({"width": 360, "height": 740})
    for path, heading in (("", "need"), (f"dispatch?id={failed}", "agents"), ("health", "runs"), ("nodes", "nodes")):
        page.goto(f"{night.url}#/{path}")
        expect(page.locator("h1")).to_contain_text(heading)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    expect(page.locator("body")).to_have_css("background-color", "rgb(244, 245, 247)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 23)")


def test_news_arrives_by_itself_and_leaves_the_focus_on_the_same_dispatch(page, site, tell):
    tell()
    page.goto(site.url)
    expect(page.locator("h1")).to_have_text("Nothing needs you")
    tell(failed_for_good("first", "one"))
    button(page, "Dismiss").focus()
    tell(failed_for_good("second", "two"))
    expect(page.locator("h1")).to_have_text("2 things need you")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("first")
    expect(button(page, "Leave it")).to_be_focused()


def test_agents_text_stays_text(page, store, site, tell):
    story = Story(MARKUP, MARKUP, node=MARKUP, session_id=MARKUP, issue_ref=MARKUP, branch=MARKUP)
    story.start(parent=Parent(dispatch_id=f"{MARKUP}2")).tool(MARKUP, agent_role=MARKUP)
    tell(story.judge("loop", "fail", MARKUP, evidence=f"{MARKUP}\x1b[2J\u202egnp.exe").fail())
    raise_alarm(store, "conflict", MARKUP, MARKUP, MARKUP)
    heartbeats.beat(store, heartbeats.Node(token="t", name=MARKUP, host=MARKUP, pool="solo", broker=""), [])
    for path in ("session?id=", "health?x=", "nodes?x=", "?q=", "dispatch?id="):
        page.goto(f"{site.url}#/{path}{quote(MARKUP)}")
        page.reload()
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("main img, main b").count() == 0
    expect(page.locator(".timeline .evidence")).to_have_text(f"{MARKUP}\ufffd[2J\ufffdgnp.exe")
    button(page, "Dismiss").click()
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    assert page.evaluate("window.ran") is None


def test_it_never_looks_well_while_it_cannot_know(page, redis_server, site):
    banner = page.locator("#banners")
    page.goto(site.url)
    expect(banner).to_contain_text("No supervisor is listening")
    expect(page.locator("h1")).to_have_text("Nothing is being supervised")
    redis_server.kill()
    expect(banner).to_contain_text("Not live. Cannot reach Redis")
    redis_server.start()
    expect(banner).to_contain_text("No supervisor is listening")
    page.context.set_offline(True)
    expect(banner).to_contain_text("server does not answer. This is the fleet as it was at")


def test_the_token_is_asked_for_once(page, store):
    with serving(store, "the-secret") as site:
        page.goto(f"{site.url}#/nodes")
        page.get_by_label("token").fill("a-guess")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_have_text("That token was refused.")
        page.get_by_label("token").fill("another")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("refused too")
        page.get_by_label("token").fill("the-secret")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("No nodes")
        page.reload()
        button(page, "Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in")


def test_the_list_behaves_as_a_list_should(page, site, tell):
    long = "billing." + "very_long_name_" * 20
    tell(*(failed_for_good(f"d{number:02}", long if number == 44 else "sync") for number in range(45)))
    rows = page.locator(".lanes td.name")
    page.goto(f"{site.url}#/?state=failed")

    expect(rows.first).to_be_in_viewport()
    expect(page.get_by_role("columnheader", name="Since (UTC)")).to_be_visible()
    expect(rows.first.get_by_text("d44")).to_be_in_viewport(ratio=1)
    rows.last.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    rows.last.get_by_role("link").click()
    button(page, "Dismiss").click()
    page.go_back()
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(page.get_by_label("Filter by state")).to_have_value("failed")
    page.wait_for_function("place => Math.abs(scrollY - place) < 2", arg=place)

    page.goto(f"{site.url}#/?lane=queued&node=gone")
    page.get_by_role("button", name="Queued 0").click()
    page.get_by_role("button", name="Node gone").click()
    expect(rows).to_have_count(45)


def test_a_long_chain_says_that_it_is_cut_and_all_children_can_be_opened(page, site, tell):
    chain = [Story(f"step{number}").start(parent=Parent(dispatch_id=f"step{number - 1}")) for number in range(1, 14)]
    children = [Story(f"child{number:03}").start(parent=Parent(dispatch_id="step13")) for number in range(130)]
    tell(Story("step0").start(), *chain, *children)

    page.goto(f"{site.url}#/dispatch?id=step13")

    expect(page.locator(".lineage")).to_contain_text("Earlier steps, up to")
    button(page, "Next").click()
    page.get_by_role("link", name="child129").click()
    expect(page).to_have_url(re.compile("child129"))
