"""Putting the routes together: one login for all of them, safe headers, and errors as JSON."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from airflow_snowlineage.catalog.output.json import match_document
from airflow_snowlineage.catalog.runs import FindRun
from airflow_snowlineage.errors import InputError, NotPermittedError, SnowlineageError
from airflow_snowlineage.lineage.lookup import UnresolvedNameError
from airflow_snowlineage.ui import exploration, pages, questions, tabs, usage
from airflow_snowlineage.ui.readers import NoStoreError, Reader, SharedStore, current_reader

log = logging.getLogger(__name__)

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def create_app(
    store: SharedStore,
    *,
    log_in: Callable[..., Any],
    identify: Callable[..., Reader],
    find_run: FindRun,
) -> FastAPI:
    """``log_in`` and ``identify`` are FastAPI dependencies. The first guards every route."""
    # FastAPI's own documentation pages would be open to anyone, and load scripts from a CDN.
    app = FastAPI(dependencies=[Depends(log_in)], openapi_url=None, redirect_slashes=False)
    app.state.store = store
    app.state.find_run = find_run
    app.dependency_overrides[current_reader] = identify
    app.include_router(questions.router, prefix="/api/v1")
    app.include_router(usage.router, prefix="/api/v1")
    app.include_router(exploration.router)
    app.include_router(tabs.router)
    app.include_router(pages.router)
    app.add_middleware(_with_safe_headers)
    app.exception_handler(HTTPException)(_refused)
    app.exception_handler(RequestValidationError)(_misspelt)
    app.exception_handler(InputError)(_unusable)
    app.exception_handler(SnowlineageError)(_unavailable)
    return app


def _with_safe_headers(app: ASGIApp) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await app(scope, receive, send_with_headers)

    return serve


def _problem(status: int, error: str, detail: str, **more: object) -> Response:
    return JSONResponse({"error": error, "detail": detail, **more}, status)


def _refused(request: Request, error: HTTPException) -> Response:
    if error.status_code not in {401, 403}:
        return _problem(error.status_code, "no_such_route", error.detail)
    if "text/html" in request.headers.get("accept", "") and "/api/v1/" not in request.url.path:
        return HTMLResponse(pages.LOG_IN, error.status_code)
    return _problem(error.status_code, "not_logged_in", "Log in to Airflow, then try again.")


def _misspelt(_: Request, error: RequestValidationError) -> Response:
    faults = (f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors())
    return _problem(400, "bad_input", " ".join(faults))


def _unusable(_: Request, error: InputError) -> Response:
    if isinstance(error, NotPermittedError):
        return _problem(403, "needs_all_dags", str(error))
    if not isinstance(error, UnresolvedNameError):
        return _problem(400, "bad_input", str(error))
    suggestions = [match_document(match) for match in error.suggestions]
    return _problem(404, "unresolved_name", error.reason, suggestions=suggestions)


def _unavailable(request: Request, error: SnowlineageError) -> Response:
    if isinstance(error, NoStoreError):
        return _problem(503, "no_store", str(error))
    request.app.state.store.close()
    log.error("Lineage cannot be served: %s", error)
    # The cause names hosts, logins and paths, which a user of a few DAGs has no need of.
    is_trusted = getattr(request.state, "reads_everything", False)
    cause = str(error) if is_trusted else "The API server's log has the cause."
    return _problem(503, "store_unavailable", f"{cause} `snowlineage doctor` checks the setup.")
