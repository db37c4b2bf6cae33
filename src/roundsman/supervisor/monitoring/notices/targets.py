"""What a notice says, and where it goes. A target's URL is a secret, and appears in no message, log or key."""

import base64
import hashlib
import logging
import re
import urllib.request
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache, partial
from html import escape
from http.client import HTTPException
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit

import msgspec

from roundsman.core.events.records import VERSION
from roundsman.core.state.changes import Change
from roundsman.errors import SettingsError
from roundsman.settings import Notices

TIMEOUT = 8.0
_NEVER_ACCEPTED = (400, 413, 415, 422)
"""These blame the notice. Any other refusal may be mended at the other end."""


class Notice(msgspec.Struct, kw_only=True):
    v: int = VERSION
    id: str
    kind: Literal["alarm", "resolved", "failure", "report"]
    ts: datetime
    namespace: str
    code: str
    subject: str
    dispatch_id: str | None
    title: str
    message: str


class Undelivered(Exception):
    def __init__(self, cause: str, *, for_good: bool = False) -> None:
        super().__init__(cause)
        self.for_good = for_good


class Target(NamedTuple):
    name: str
    key: str
    send: Callable[[Notice], None]
    """Raises `Undelivered`."""
    prepare: Callable[[], object]
    """Apprise takes seconds to load, which a sender must not spend on a lease."""


def notice_of(entry_id: str, change: Change, namespace: str) -> Notice | None:
    """None for a change that needs nobody. An operator who fails a dispatch knows of it already."""
    kind: Literal["alarm", "resolved", "failure"]
    if change.kind == "alarm":
        kind, code, subject, message = "alarm", change.code, change.subject, change.message
        title = f"{code}: {subject}"
        if change.cleared:
            kind, title = "resolved", f"resolved: {title}"
    elif change.action == "fail" and change.done and change.reason != "failed":
        kind, code, subject, message = "failure", change.reason, change.dispatch_id, change.detail
        title = f"failed for good: {change.dispatch_id}"
    else:
        return None
    return Notice(
        id=entry_id,
        kind=kind,
        ts=change.ts,
        namespace=namespace,
        code=code or "",
        subject=subject or "",
        dispatch_id=change.dispatch_id,
        title=" ".join(f"[{namespace}] {title}".split()),
        message=message or "",
    )


def targets_of(notices: Notices) -> list[Target]:
    def target(name: str, send: Callable[[str, Notice], None], url: str) -> Target:
        key = hashlib.sha256(url.encode()).hexdigest()[:16]
        return Target(name, key, partial(send, url), lambda: send is _apprise and _service(url))

    return [
        *(target(f"webhook {number}", _post, url) for number, url in enumerate(notices.webhooks, 1)),
        *(target(f"apprise {number}", _apprise, url) for number, url in enumerate(notices.apprise, 1)),
    ]


def check_targets(notices: Notices) -> None:
    """Refuse URLs that nothing could ever be sent to. It sends nothing."""
    for number, url in enumerate(notices.webhooks, 1):
        if not _is_web_address(url):
            raise SettingsError(f"webhook {number} in [notices] is no URL; write it like https://host/path")
    if notices.apprise and not find_spec("apprise"):
        raise SettingsError("apprise in [notices] needs the `notices` extra; install roundsman[notices]")
    for number, url in enumerate(notices.apprise, 1):
        if not _service(url):
            raise SettingsError(f"apprise {number} in [notices] is no URL that Apprise knows; see its list of services")


def _is_web_address(url: str) -> bool:
    try:
        return bool(re.fullmatch("https?://[!-~]+", url) and urlsplit(url).hostname and urlsplit(url).port != 0)
    except ValueError:
        return False


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """A redirect would turn the POST into a GET, which succeeds and tells nobody."""

    def redirect_request(self, *_args: Any, **_kwargs: Any) -> None:
        return None


def _post(url: str, notice: Notice) -> None:
    if not _is_web_address(url):
        raise Undelivered("it is no http or https URL")
    parts = urlsplit(url)
    login, _, address = parts.netloc.rpartition("@")
    headers = {"Content-Type": "application/json", "User-Agent": "roundsman", "Idempotency-Key": notice.id}
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
    # Chat services show `text`, and would read <...> in it as a link or a mention.
    body = msgspec.structs.asdict(notice) | {"text": escape(f"{notice.title}\n{notice.message}", quote=False)}
    request = urllib.request.Request(parts._replace(netloc=address).geturl(), msgspec.json.encode(body), headers)
    try:
        urllib.request.build_opener(_NoRedirects).open(request, timeout=TIMEOUT).close()
    except HTTPError as refusal:
        refusal.close()
        raise Undelivered(f"it answered {refusal.code}", for_good=refusal.code in _NEVER_ACCEPTED) from None
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", None)
        raise Undelivered(type(cause if isinstance(cause, OSError) else error).__name__) from None


def _apprise(url: str, notice: Notice) -> None:
    service = _service(url)
    if not service:
        raise Undelivered("Apprise is not installed, or does not know its URL")
    level = {"alarm": "warning", "resolved": "success", "failure": "failure", "report": "info"}[notice.kind]
    if not service.notify(notice.message or notice.title, title=notice.title, notify_type=level, body_format="text"):
        raise Undelivered("Apprise could not send it")


@lru_cache(maxsize=64)
def _service(url: str) -> Any:
    """Empty if Apprise is missing, or cannot use the URL."""
    if not find_spec("apprise"):
        return None
    # These write URLs into what they log.
    for name in ("apprise", "urllib3"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    import apprise

    return apprise.Apprise(url)
