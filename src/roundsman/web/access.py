"""Who may read and who may act, and the headers that keep other sites and agents' text from running in the page."""

import hmac
import ipaddress
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_PORT = re.compile(r":\d*$")


def is_loopback(host: str) -> bool:
    """By its spelling alone: what a name resolves to is in the hands of whoever owns it."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class AccessControl:
    """The token travels in a header and never in a cookie, so a browser lends it to no other site or port."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers, path = Headers(scope=scope), scope["path"]
        admitted = self._has_token(headers)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                told = MutableHeaders(scope=message)
                told.update(_HEADERS | {"Cache-Control": "no-cache" if path.startswith("/static/") else "no-store"})
                if path == "/" and not admitted and message["status"] == 200:
                    # The page holds no data, and is what asks for the token.
                    message["status"] = 401
                if message["status"] == 401:
                    told["WWW-Authenticate"] = "Bearer"
            await send(message)

        refusal = self._refusal(scope["method"], path, headers, admitted)
        app = JSONResponse({"error": refusal[1]}, refusal[0]) if refusal else self._app
        await app(scope, receive, send_with_headers)

    def _has_token(self, headers: Headers) -> bool:
        if self._token is None:
            return True
        scheme, _, given = headers.get("authorization", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), self._token.encode())

    def _refusal(self, method: str, path: str, headers: Headers, admitted: bool) -> tuple[int, str] | None:
        host, reads = headers.get("host", ""), method in ("GET", "HEAD")
        if self._token is None and not is_loopback(_PORT.sub("", host).removeprefix("[").removesuffix("]")):
            return 403, "without a token, the dashboard answers only as localhost; open it so, or give it --token"
        if not admitted and not (reads and (path in ("/", "/healthz") or path.startswith("/static/"))):
            return 401, "the token is missing or wrong; send it as `Authorization: Bearer TOKEN`"
        if reads:
            return None
        if not _is_same_origin(headers, host):
            return 403, "the request came from another site; behind a proxy, have it pass the Host header on"
        # No form can send this type, and no other site's script without a consent that we never give.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return 415, "send the request as application/json"
        return None


def _is_same_origin(headers: Headers, host: str) -> bool:
    """A program that is no browser sends neither header."""
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    return headers.get("origin") in (None, f"http://{host}", f"https://{host}")
