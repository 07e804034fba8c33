"""What one call of the connector or the SQL API hook tells of a task's statements."""

from __future__ import annotations

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Protocol, Self

from airflow_snowlineage.capture.kinds import NO_LINEAGE, kind_of, split
from airflow_snowlineage.capture.recorder import CUT_OFF, Recorder
from airflow_snowlineage.capture.running import RunningTask
from airflow_snowlineage.capture.session import Reply, Request, Session
from airflow_snowlineage.capture.tags import with_token
from airflow_snowlineage.store.records import account_key


class Call(Protocol):
    def returned(self, result: Any) -> None: ...
    def raised(self, error: BaseException) -> None: ...


class _Statement:
    """A request on its way. Until it is answered, it counts as cut off."""

    def __init__(self, recorder: Recorder, session: Session, sql: str, account: str) -> None:
        self._recorder = recorder
        self._session = session
        self._request = Request(
            sql, account_key(account), datetime.now(UTC), recorder.settings.include_sql
        )
        self._may_write = any(kind_of(each) not in NO_LINEAGE for each in split(sql))
        recorder.is_tagged = recorder.is_tagged or recorder.settings.query_tag
        if self._may_write:
            recorder.in_flight.add(self)
        recorder.start()

    @property
    def _wants_tag(self) -> bool:
        # A request that reads or sets the tag must meet the user's own.
        return (
            self._recorder.settings.query_tag
            and self._may_write
            and "QUERY_TAG" not in self._request.sql.upper()
        )

    def raised(self, error: BaseException) -> None:
        self._recorder.in_flight.discard(self)
        self._unanswered()

    def _unanswered(self) -> None:
        recorder = self._recorder
        if self._may_write:
            recorder.gap = CUT_OFF
        with recorder.lock:
            recorder.add(self._session.unanswered(self._request))
        recorder.yield_to_task()

    def _answered(self, reply: Reply) -> None:
        recorder = self._recorder
        with recorder.lock:
            recorder.add(self._session.answered(self._request, reply))
        recorder.in_flight.discard(self)
        recorder.yield_to_task()


class ConnectorCall(_Statement):
    """``SnowflakeConnection.cmd_query``."""

    _is_async = False

    @classmethod
    def begin(cls, task: RunningTask, connection: Any, arguments: dict[str, Any]) -> Self | None:
        if arguments.get("describe_only"):
            return None
        recorder = task.recorder()
        session = recorder.session_of(connection)
        call = cls(recorder, session, arguments["sql"], connection.account or "")
        call._is_async = bool(arguments.get("_no_results"))
        if call._wants_tag:
            parameters = dict(arguments.get("statement_params") or {})
            name = next((name for name in parameters if name.upper() == "QUERY_TAG"), "QUERY_TAG")
            if isinstance(own_tag := parameters.get(name, session.tag), str):
                parameters[name] = with_token(own_tag, recorder.token)
                arguments["statement_params"] = parameters
        return call

    def returned(self, result: Any) -> None:
        data = result.get("data") or {}
        if "success" not in result:  # The connector's stand-in for no reply at all.
            self.raised(ConnectionError())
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
            )
        )


class SqlApiCall(_Statement):
    """``SnowflakeSqlApiHook.execute_query``. Each request has a session to itself."""

    @classmethod
    def begin(cls, task: RunningTask, hook: Any, arguments: dict[str, Any]) -> Self:
        call = cls(task.recorder(), Session(), arguments["sql"], "")
        call._hook = hook
        if call._wants_tag:
            arguments["query_tag"] = with_token(
                arguments.get("query_tag") or "", call._recorder.token
            )
        return call

    _hook: Any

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
            session = Session()
            reply = Reply("", datetime.now(UTC), succeeded=True, child_ids=children)
            self._recorder.add([*session.answered(request, reply), *session.ended()])

    def raised(self, error: BaseException) -> None:
        pass


def _account_of(hook: Any) -> str:
    """From what the hook has already looked up: asking it again could fetch a token."""
    return account_key(vars(hook).get("_get_static_conn_params", {}).get("account") or "")
