"""Who may read the dashboard and who may act through it."""

import pytest

from roundsman.store.log.listening import listening
from tests.support.dashboard import serving

TOKEN = "a-long-enough-secret"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def site(store):
    with serving(store) as site:
        yield site


@pytest.fixture
def locked(store):
    with serving(store, TOKEN) as site:
        yield site


def test_without_a_token_it_answers_only_to_loopback_names(site):
    def status(host):
        return site.request("GET", "/api/board", {"Host": host}).status

    assert {status(host) for host in ("localhost:9000", "LOCALHOST", "127.0.0.1:1", "[::1]:8765", "[::1]")} == {200}
    assert {status(host) for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test:80", "")} == {403}


def test_no_other_site_can_act(store, site):
    for headers, status in [
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "other.test", "Origin": "http://other.test", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
    ]:
        assert site.act("pause_supervision", headers).status == status, headers
    assert site.request("GET", "/api/actions/pause_supervision").status == 405
    preflight = site.request("OPTIONS", "/api/actions/pause_supervision", {"Origin": "http://other.test"})
    assert "Access-Control-Allow-Origin" not in preflight.headers
    assert not listening(store).paused
    assert site.act("pause_supervision", {"Origin": site.url.rstrip("/")}).status == 200
    assert listening(store).paused


def test_with_a_token_nothing_is_told_or_done_without_it(store, locked):
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": TOKEN}, {"Authorization": "Bearer é"}):
        for page in ("board", "dispatch", "session", "nodes", "health", "news"):
            assert locked.request("GET", f"/api/{page}?token={TOKEN}", headers).status == 401
        assert locked.act("pause_supervision", headers).status == 401
    assert not listening(store).paused
    assert locked.request("GET", "/api/board", BEARER | {"Host": "fleet.test"}).status == 200
    assert locked.act("pause_supervision", BEARER).status == 200


def test_the_sign_in_page_and_the_health_check_need_no_token(locked):
    page = locked.request("GET", "/")
    assert (page.status, page.body[:15]) == (401, b"<!doctype html>")
    assert locked.request("GET", "/static/js/main.js").status == 200
    assert locked.request("GET", "/static/../guard.py").status == 404
    assert locked.request("GET", "/healthz").json == {"ok": True}


def test_every_reply_forbids_inline_script_and_framing(site):
    for path in ("/", "/static/icon.svg", "/api/board", "/nowhere"):
        headers = site.request("GET", path).headers
        policy = headers["Content-Security-Policy"]
        assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} < set(policy.split("; "))
        assert headers["X-Content-Type-Options"] == "nosniff"


def test_a_bad_action_is_explained(site):
    for name, target, status, said in [
        ("close", {}, 400, "not an action"),
        ("probe", {}, 400, "needs a dispatch_id"),
        ("requeue", {"dispatch_id": "d1"}, 400, "needs the attempt"),
        ("fail", {"dispatch_id": "d1", "attempt": "1"}, 400, "cannot read the request"),
        ("fail", {"dispatch_id": "d" * 20_000, "attempt": 1}, 413, "over 16 KiB"),
        ("check_all", {}, 503, "no supervisor is running"),
    ]:
        reply = site.act(name, **target)
        assert (reply.status, said in reply.json["error"]) == (status, True), reply.body
    for body in (b"{", b"\xff", b"[" * 10_000):
        assert site.request("POST", "/api/actions/fail", {"Content-Type": "application/json"}, body).status == 400
