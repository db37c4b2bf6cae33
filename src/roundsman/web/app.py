"""The routes. Their JSON serves the page and is no public interface."""

from collections.abc import Awaitable, Callable
from pathlib import Path

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from roundsman.client import Client
from roundsman.errors import BadInput, RoundsmanError, UnknownDispatch
from roundsman.supervisor.monitoring.report import USUAL_SPAN
from roundsman.web.access import AccessControl
from roundsman.web.actions import act
from roundsman.web.change_listener import ChangeListener
from roundsman.web.fleet_page import Json, Query
from roundsman.web.pages import Pages

LARGEST_REQUEST = 16 * 1024

_STATIC = Path(__file__).with_name("static")


def create_app(pages: Pages, client: Client, token: str | None = None) -> ASGIApp:
    store = pages.store
    changes = ChangeListener(store)

    def page(read: Callable[[QueryParams], Json]) -> Callable[[Request], Response]:
        def endpoint(request: Request) -> Response:
            seen = changes.count
            store.check_format()
            with store.explained():
                return _json(read(request.query_params) | {"seen": seen})

        return endpoint

    async def news(request: Request) -> Response:
        seen = request.query_params.get("seen", "")[:18]
        await changes.wait(int(seen) if seen.isdecimal() else -1)
        return _json({"seen": changes.count})

    def healthz(_request: Request) -> Response:
        try:
            store.check_format()
        except RoundsmanError:
            # Anyone may ask, so the address of Redis is left out.
            return _json({"ok": False, "error": "Redis does not answer"}, 503)
        return _json({"ok": True})

    routes = [
        Route("/", lambda _request: FileResponse(_STATIC / "index.html")),
        Route("/healthz", healthz),
        Route("/api/board", page(lambda given: pages.fleet(_query(given)))),
        Route("/api/dispatch", page(lambda given: pages.dispatch(given.get("id", ""), _query(given).page))),
        Route("/api/pending", page(lambda given: pages.pending(given.get("id", "")))),
        Route("/api/session", page(lambda given: pages.session(given.get("id", "")))),
        Route("/api/selection", page(lambda given: pages.selection(_query(given)))),
        Route("/api/report", page(lambda given: pages.report(given.get("since") or USUAL_SPAN))),
        Route("/api/nodes", page(lambda _given: pages.nodes())),
        Route("/api/health", page(lambda given: pages.health(given.get("window", "24h")))),
        Route("/api/news", news),
        Route("/api/actions/{name}", _action(client), methods=["POST"]),
        Mount("/static", StaticFiles(directory=_STATIC)),
    ]
    app = Starlette(
        routes=routes,
        middleware=[Middleware(GZipMiddleware, compresslevel=3)],
        exception_handlers={RoundsmanError: _explain, HTTPException: _explain},
        lifespan=lambda _app: changes.running(),
    )
    return AccessControl(app, token)


def _action(client: Client) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        body = b""
        async for part in request.stream():
            body += part
            if len(body) > LARGEST_REQUEST:
                raise HTTPException(
                    413, f"the request is over {LARGEST_REQUEST // 1024} KiB; send an id and an attempt"
                )
        return _json(await run_in_threadpool(act, client, request.path_params["name"], body))

    return endpoint


def _query(given: QueryParams) -> Query:
    try:
        return msgspec.convert(dict(given), Query, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"cannot read the filters ({error!s:.100}); go back to the fleet") from None


def _explain(_request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code)
    status = 404 if isinstance(error, UnknownDispatch) else 400 if isinstance(error, BadInput) else 503
    return _json({"error": str(error)}, status)


def _json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")
