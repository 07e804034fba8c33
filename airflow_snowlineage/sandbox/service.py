"""The routes that Snowflake's drivers call, and those that the handle calls."""

from __future__ import annotations

import re
import secrets
from base64 import b64decode
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from fakesnow.transforms import SERVER_VERSION

from airflow_snowlineage.sandbox.account import Account, Binds
from airflow_snowlineage.sandbox.errors import SqlError
from airflow_snowlineage.sandbox.handle import HOST
from airflow_snowlineage.sandbox.results import encode, in_chunks
from airflow_snowlineage.sandbox.server import Reply, Request
from airflow_snowlineage.sandbox.session import VERBS, Query, Row, Session
from airflow_snowlineage.sandbox.statements import DDL, TYPE_IDS
from airflow_snowlineage.sandbox.text import bound_literal

# After this long, Snowflake answers "in progress" and the driver asks again.
_PATIENCE_SECONDS = 45
_CLIENT_PARAMETERS = {
    "CLIENT_TELEMETRY_ENABLED": False,
    "CLIENT_OUT_OF_BAND_TELEMETRY_ENABLED": False,
    "CLIENT_SESSION_KEEP_ALIVE_HEARTBEAT_FREQUENCY": 3600,
    "CLIENT_STAGE_ARRAY_BINDING_THRESHOLD": 0,
}


class Service:
    account_class = Account

    def __init__(self, directory: Path, lag: float, history_lag: float) -> None:
        self.account = self.account_class(directory, lag, history_lag)
        self._sessions: dict[str, Session] = {}
        self._requests: dict[str, Query] = {}
        self.routes: dict[str, Callable[..., Reply]] = {
            "/session/v1/login-request": self.log_in,
            "/session": self.log_out,
            "/session/heartbeat": lambda _: success(),
            "/telemetry/send": lambda _: success(),
            "/queries/v1/query-request": self.query,
            "/queries/v1/abort-request": self.abort,
            "/queries/([^/]+)/abort-request": self.abort,
            "/queries/([^/]+)/result": self.result,
            "/queries/([^/]+)/chunks/([0-9]+)": self.chunk,
            "/monitoring/queries/([^/]+)": self.monitor,
            "/sandbox/lag": self.set_lag,
            "/sandbox/rows": self.load_rows,
            "/sandbox/log": self.query_log,
        }

    def respond(self, request: Request) -> Reply:
        for pattern, route in self.routes.items():
            if match := re.fullmatch(pattern, request.path):
                try:
                    return route(request, *match.groups())
                except SqlError as error:
                    return failure(error)
                except (LookupError, TypeError, ValueError) as error:
                    return Reply(
                        {
                            "success": False,
                            "message": f"The sandbox cannot use this request: {error!r}",
                        },
                        400,
                    )
        return Reply(
            {"success": False, "message": f"The sandbox does not serve {request.path}."}, 404
        )

    def session_of(self, request: Request) -> Session:
        if session := self._sessions.get(request.authorization):
            return session
        raise SqlError(
            390111, "08001", "Session no longer exists. New login required to access the service."
        )

    def log_in(self, request: Request) -> Reply:
        login = request.body["data"]
        keys = {
            "database": "databaseName",
            "schema": "schemaName",
            "warehouse": "warehouse",
            "role": "roleName",
        }
        context = {name: request.arguments.get(key) for name, key in keys.items()}
        parameters = login.get("SESSION_PARAMETERS") or {}
        session = self.account.open_session(
            login["ACCOUNT_NAME"], login.get("LOGIN_NAME") or "", context, parameters
        )
        token = secrets.token_urlsafe()
        self._sessions[f'Snowflake Token="{token}"'] = session
        return success(
            {
                "token": token,
                "masterToken": token,
                "masterValidityInSeconds": 14400,
                "sessionId": session.id,
                "serverVersion": SERVER_VERSION,
                "parameters": _parameters(session),
                "sessionInfo": {f"{name}Name": getattr(session, name) for name in keys},
            }
        )

    def log_out(self, request: Request) -> Reply:
        if session := self._sessions.pop(request.authorization, None):
            self.account.close_session(session)
        return success()

    def query(self, request: Request) -> Reply:
        body, session = request.body, self.session_of(request)
        request_id, parameters = request.arguments["requestId"], body.get("parameters") or {}
        with self.account.lock:
            if (
                request_id not in self._requests
            ):  # A driver's retry must not run the statement twice.
                self._requests[request_id] = self.account.submit(
                    session,
                    body["sqlText"],
                    parameters,
                    batch_of(body.get("bindings") or {}),
                    describe=bool(body.get("describeOnly")),
                )
        query = self._requests[request_id]
        query.chunk_megabytes = parameters.get("CLIENT_RESULT_CHUNK_SIZE", query.chunk_megabytes)
        return _in_progress(query, "333334") if body.get("asyncExec") else _outcome(query, request)

    def abort(self, request: Request, query_id: str = "") -> Reply:
        if query := self.account.queries.get(query_id) or self._requests.get(
            request.body.get("requestId")
        ):
            query.cancelled.set()
        return success()

    def result(self, request: Request, query_id: str) -> Reply:
        return _outcome(self.account.queries[query_id], request)

    def chunk(self, request: Request, query_id: str, number: str) -> Reply:
        query = self.account.queries[query_id]
        chunk = in_chunks(query.result, query.chunk_megabytes)[int(number)]
        return Reply(b64decode(encode(chunk, as_json=False)["rowsetBase64"]))

    def monitor(self, request: Request, query_id: str) -> Reply:
        query = self.account.queries.get(query_id)
        if query and query.error:
            failed = {
                "status": "FAILED_WITH_ERROR",
                "errorCode": query.error.code,
                "errorMessage": str(query.error),
            }
            return success({"queries": [failed]})
        return success({"queries": [{"status": query.status}] if query else []})

    def set_lag(self, request: Request) -> Reply:
        with self.account.lock:
            for view, seconds in request.body.items():
                self.account.usage.set_lag(view, float(seconds))
        return success()

    def load_rows(self, request: Request) -> Reply:
        with self.account.lock:
            self.account.usage.load(request.body["view"], request.body["rows"])
        return success()

    def query_log(self, request: Request) -> Reply:
        with self.account.lock:
            return success([_log_entry(query) for query in self.account.queries.values()])


def success(data: object = None) -> Reply:
    return Reply({"success": True, "code": None, "message": None, "data": data})


def failure(error: SqlError, query_id: str | None = None) -> Reply:
    code = f"{error.code:06}"
    data = {"errorCode": code, "sqlState": error.state, "queryId": query_id}
    return Reply({"success": False, "code": code, "message": str(error), "data": data})


def batch_of(bindings: Mapping[str, Any]) -> list[Binds]:
    """Return one set of binds, or one for each row where ``executemany`` sent arrays."""
    columns = [
        [
            bound_literal(each["type"], value)
            for value in (given if isinstance(given, list) else [given])
        ]
        for each in bindings.values()
        for given in [each["value"]]
    ]
    placeholders = [f":{key.upper()}" for key in bindings]
    return [dict(zip(placeholders, row, strict=True)) for row in zip(*columns, strict=True)] or [{}]


def _outcome(query: Query, request: Request) -> Reply:
    if not query.done.wait(_PATIENCE_SECONDS):
        return _in_progress(query, "333333")
    if query.error:
        return failure(query.error, query.id)
    session = query.session
    return success(
        {
            "queryId": query.id,
            "statementTypeId": TYPE_IDS.get(query.type, DDL),
            "parameters": _parameters(session),
            "finalDatabaseName": session.database,
            "finalSchemaName": session.schema,
            "finalRoleName": session.role,
            "finalWarehouseName": session.warehouse,
            **_rows(query, request),
            **_stats(query),
        }
    )


def _stats(query: Query) -> Row:
    """Snowflake leaves them out if no row changed."""
    stats = {f"numRows{verb.capitalize()}": query.changed[verb] for verb in VERBS}
    return {"stats": stats | {"numDmlDuplicates": 0}} if query.changed.total() else {}


def _rows(query: Query, request: Request) -> Row:
    if query.type != "SELECT":
        return encode(query.result, as_json=True)
    first, *rest = in_chunks(query.result, query.chunk_megabytes)
    chunks = [
        {
            "url": f"http://{HOST}:{request.port}/queries/{query.id}/chunks/{number}",
            "rowCount": chunk.table.num_rows,
            "uncompressedSize": chunk.table.nbytes,
            "compressedSize": chunk.table.nbytes,
        }
        for number, chunk in enumerate(rest, start=1)
    ]
    more = {"total": query.result.table.num_rows, "chunks": chunks} if rest else {}
    return encode(first, as_json=False) | more


def _in_progress(query: Query, code: str) -> Reply:
    data = {"queryId": query.id, "getResultUrl": f"/queries/{query.id}/result"}
    return Reply(
        {"success": True, "code": code, "message": "Query execution in progress.", "data": data}
    )


def _parameters(session: Session) -> list[Row]:
    shared = {key: session.parameters[key] for key in ("AUTOCOMMIT", "TIMEZONE")}
    return [
        {"name": name, "value": value} for name, value in {**_CLIENT_PARAMETERS, **shared}.items()
    ]


def _log_entry(query: Query) -> Row:
    return {
        "id": query.id,
        "text": query.text,
        "type": query.type,
        "session": query.session.id,
        "user": query.session.user,
        "tag": query.tag,
        "status": query.status,
        "error_code": query.error and query.error.code,
        "transaction": query.transaction,
        "parent": query.parent and query.parent.id,
        "root": query.root and query.root.id,
        "time": query.start,
    }
