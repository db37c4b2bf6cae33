import pytest
from playwright.sync_api import expect

from tests.browser.chromium import chromium
from tests.support.dashboard import running
from tests.support.fleet import Fleet, Site
from tests.support.servers import RedisServer

PATIENCE_MS = 45_000
LOOPBACK = ("http://127.0.0.1:", "https://127.0.0.1:")


@pytest.fixture(scope="session")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """Any script error, breach of the content policy, or request that leaves loopback fails the test."""
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}, ignore_https_errors=True), []
    page.set_default_timeout(PATIENCE_MS)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
    page.on("request", lambda request: request.url.startswith(LOOPBACK) or faults.append(request.url))
    yield page
    page.close()
    assert not faults


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    redis = RedisServer(folder).start()
    site = Site(folder, redis)
    fleet = Fleet(site, folder)
    try:
        site.up()
        fleet.node(slots=3)
        yield fleet
    finally:
        fleet.close()
        site.close()
        redis.kill()


@pytest.fixture(scope="module")
def url(fleet):
    with running("--config", str(fleet.site.config)) as (site, _):
        yield site.url


@pytest.fixture
def opened(page, fleet, url):
    """Sends a task, and opens its page once it runs."""

    def send(name):
        sent = fleet.send(name)
        fleet.seen(sent, lambda view: view.started_at)
        page.goto(f"{url}#/dispatch?id={sent.id}")
        return sent

    return send
