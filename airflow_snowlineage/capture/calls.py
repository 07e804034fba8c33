"""What one call of the connector or the SQL API hook tells of a task's statements."""

from __future__ import annotations

from base64 import b64decode
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Protocol, Self

from airflow_snowlineage.capture.recorder import CUT_OFF, Recorder
from airflow_snowlineage.capture.running import RunningTask
from airflow_snowlineage.capture.session import Reply, Request, SessionState
from airflow_snowlineage.capture.tags import tag_for
from airflow_snowlineage.store.records import account_key

STOPPED = "a multi-statement request failed, and Snowflake did not name the statements that ran"
NO_ID = "Snowflake gave no ID for a statement"


class Call(Protocol):
    def returned(self, result: Any) -> None: ...
    def raised(self, error: BaseException) -> None: ...


class _Statement:
    """A request on its way. Until it is answered, it counts as cut off."""

    def __init__(self, recorder: Recorder, session: SessionState, sql: str, account: str) -> None:
        self._recorder = recorder
        self._session = session
        self._request = Request(sql, account, datetime.now(UTC), recorder.settings.include_sql)
        self._carries_token = False

    @classmethod
    def _through(cls, connection: Any, task: RunningTask, sql: str) -> Self:
        recorder = task.recorder()
        account = account_key(connection.account or "", host=connection.host)
        return cls(recorder, recorder.session_of(connection), sql, account)

    def _tag(self, own_tag: object) -> str | None:
        """The tag to send instead of the user's, if any."""
        if (
            not (self._recorder.settings.query_tag and self._request.may_touch_data)
            or not isinstance(own_tag, str)
            or "QUERY_TAG" in self._request.sql.upper()  # It must meet the user's own.
        ):
            return None
        tag = tag_for(self._recorder.key, own_tag, named=True)
        self._carries_token = self._recorder.token in tag
        return tag if self._carries_token else None

    def _tagged(self, parameters: dict[str, Any]) -> dict[str, Any] | None:
        """A connector's statement parameters with our tag, if one is to be sent."""
        name = next((name for name in parameters if name.upper() == "QUERY_TAG"), "QUERY_TAG")
        tag = self._tag(parameters.get(name, self._session.tag))
        return {**parameters, name: tag} if tag else None

    def _send(self) -> Self:
        if self._request.may_write:
            self._recorder.note_sent(self, carries_token=self._carries_token)
        self._recorder.start()
        return self

    def raised(self, error: BaseException | None) -> None:
        with self._recorder.lock:
            self._recorder.add(self._session.unanswered(self._request))
        self._finish(missed=CUT_OFF)

    def _answered(self, reply: Reply) -> None:
        request = self._request
        with self._recorder.lock:
            try:
                changes = self._session.answered(request, reply)
            except Exception:
                # Whatever we failed to make of them, the IDs themselves are good.
                query_ids = filter(None, (reply.query_id, *reply.child_ids))
                self._recorder.add(request.query(each, reply.ended_at) for each in query_ids)
                raise
            self._recorder.add(changes)
        if reply.succeeded is False:
            is_held = any(change.uncommitted for change in changes)
            self._finish(missed=STOPPED if len(request.statements) > 1 and not is_held else "")
        else:
            self._finish(missed="" if reply.query_id or reply.child_ids else NO_ID)

    def _finish(self, *, missed: str) -> None:
        if missed and self._request.may_write:
            self._recorder.note_missing(missed, carries_token=self._carries_token)
        self._recorder.note_answered(self)
        self._recorder.before_task_resumes()


class ConnectionCall(_Statement):
    """``SnowflakeConnection.cmd_query``, up to connector 4."""

    _is_async = False

    @classmethod
    def begin(cls, task: RunningTask, connection: Any, arguments: dict[str, Any]) -> Self | None:
        if arguments.get("describe_only") or _is_ours(connection):
            return None
        call = cls._through(connection, task, arguments["sql"])
        call._is_async = bool(arguments.get("_no_results"))
        if parameters := call._tagged(arguments.get("statement_params") or {}):
            arguments["statement_params"] = parameters
        return call._send()

    def returned(self, result: Any) -> None:
        data = result.get("data") or {}
        if "success" not in result:  # The connector's stand-in for no reply at all.
            self.raised(None)
            return
        succeeded = bool(result["success"])
        type_id = data.get("statementTypeId")
        self._answered(
            Reply(
                query_id=data.get("queryId") or "",
                ended_at=datetime.now(UTC),
                succeeded=None if succeeded and self._is_async else succeeded,
                type_id=None if type_id is None else int(type_id),
                child_ids=tuple(filter(None, (data.get("resultIds") or "").split(","))),
                error_code=str(result.get("code") or ""),
                status=_status(data),
                counts=_counts(data.get("stats")),
            )
        )


def _counts(stats: object) -> tuple[int, int, int] | None:
    """A statement that changed no row has no stats at all."""
    given = stats if isinstance(stats, dict) else {}
    a, b, c = (given.get(f"numRows{verb}") or 0 for verb in ("Inserted", "Updated", "Deleted"))
    return (a, b, c) if all(type(number) is int for number in (a, b, c)) else None


def _status(data: dict[str, Any]) -> str:
    """The text of a result of one value. Arrow holds text as it is, so it needs no parser."""
    if data.get("total") != 1 or len(data.get("rowtype") or ()) != 1:
        return ""
    if rows := data.get("rowset"):
        return str(rows[0][0])
    return b64decode((data.get("rowsetBase64") or "")[:8000]).decode(errors="replace")


class CursorCall(_Statement):
    """The cursor's ``_execute``, ``_execute_async`` and uploads, from connector 5 on."""

    _cursor: Any
    _is_async = False

    @classmethod
    def begin(cls, task: RunningTask, cursor: Any, arguments: dict[str, Any]) -> Self | None:
        sql = arguments.get("operation", arguments.get("command", "PUT"))
        if not (sql and sql.strip()) or _is_ours(cursor.connection):
            return None
        call = cls._through(cursor.connection, task, sql)
        call._cursor, call._is_async = cursor, "command" in arguments
        if "operation" in arguments or call._is_async:
            given = arguments.get("statement_parameters") or {}
            if parameters := call._tagged(getattr(cursor, "_statement_parameters", {}) | given):
                arguments["statement_parameters"] = parameters
        return call._send()

    def returned(self, result: Any) -> None:
        child_ids = tuple(self._cursor.multi_statement_savedIds)
        query_id = self._cursor.multi_statement_parent_sfqid if child_ids else self._cursor.sfqid
        succeeded = None if self._is_async else True
        stats = getattr(self._cursor, "stats", None)
        verbs = ("Inserted", "Updated", "Deleted")
        given = {f"numRows{v}": getattr(stats, f"num_rows_{v.lower()}", None) for v in verbs}
        counts = None if stats is None else _counts(given)
        now = datetime.now(UTC)
        self._answered(Reply(query_id or "", now, succeeded, child_ids=child_ids, counts=counts))

    def raised(self, error: BaseException | None) -> None:
        from snowflake.connector import IntegrityError, ProgrammingError

        if self._cursor.multi_statement_savedIds:  # They ran, and fetching a result failed.
            self.returned(None)
        elif query_id := getattr(error, "sfqid", None):
            # After any other error, such as the network's, the statement may be running on.
            if isinstance(error, ProgrammingError | IntegrityError):
                code = f"{error.errno:06}"
                self._answered(Reply(query_id, datetime.now(UTC), False, error_code=code))
            else:
                self._answered(Reply(query_id, datetime.now(UTC), succeeded=None))
        else:
            super().raised(error)


def _is_ours(connection: Any) -> bool:
    return bool(getattr(connection, "snowlineage_ignore", False))


class SqlApiCall(_Statement):
    """``SnowflakeSqlApiHook.execute_query``. Each request has a session to itself."""

    _hook: Any

    @classmethod
    def begin(cls, task: RunningTask, hook: Any, arguments: dict[str, Any]) -> Self:
        call = cls(task.recorder(), SessionState(), arguments["sql"], "")
        call._hook = hook
        if tag := call._tag(arguments.get("query_tag") or ""):
            arguments["query_tag"] = tag
        return call._send()

    def returned(self, result: Any) -> None:
        now = datetime.now(UTC)
        self._request = replace(self._request, account=_account_of(self._hook))
        for handle in result:
            self._recorder.submitted[handle] = self._request
        if len(result) == 1:
            self._answered(Reply(result[0], now, succeeded=None))
        else:
            self._answered(Reply("", now, succeeded=True, child_ids=tuple(result)))


class SqlApiStatusCall:
    """``SnowflakeSqlApiHook.get_sql_api_query_status``, which names a request's statements."""

    def __init__(self, recorder: Recorder, handle: str) -> None:
        self._recorder = recorder
        self._handle = handle

    @classmethod
    def begin(cls, task: RunningTask, hook: Any, arguments: dict[str, Any]) -> Self | None:
        # A task may also ask after statements that are not its own.
        recorder = task.recorder_if_any
        if recorder is None or arguments["query_id"] not in recorder.submitted:
            return None
        return cls(recorder, arguments["query_id"])

    def returned(self, result: Any) -> None:
        children = tuple(h for h in result.get("statement_handles", ()) if h != self._handle)
        if children:
            request = self._recorder.submitted.pop(self._handle)
            session = SessionState()
            reply = Reply("", datetime.now(UTC), succeeded=True, child_ids=children)
            self._recorder.add([*session.answered(request, reply), *session.ended()])

    def raised(self, error: BaseException) -> None:
        pass


def _account_of(hook: Any) -> str:
    """From what the hook has already looked up: asking it again could fetch a token."""
    given = vars(hook).get("_get_static_conn_params", {})
    return account_key(given.get("account") or "", given.get("region"), given.get("host"))
