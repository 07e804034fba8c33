"""All that one process learns of an attempt's statements, and where that goes."""

from __future__ import annotations

import logging
import os
import threading
import weakref
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec

from airflow_snowlineage.capture.dag import dag_shape
from airflow_snowlineage.capture.parent import dag_run_of, parent_run
from airflow_snowlineage.capture.saver import MAX_WAIT, Saver, describe
from airflow_snowlineage.capture.session import Request, SessionState
from airflow_snowlineage.capture.signals import raised_by_handler
from airflow_snowlineage.capture.tags import key_of
from airflow_snowlineage.store.records import WAITING, DagTask, Query, Report, token_of

if TYPE_CHECKING:
    from airflow_snowlineage.capture.running import RunningTask

log = logging.getLogger(__name__)

CUT_OFF = "a statement was cut off before Snowflake gave its ID"
FAULT = "capture failed while the task ran"

# The child's ID, whether each of its unanswered requests carries the token, and its news.
_ForkMessage = tuple[str, list[bool], Report]


class Recorder:
    """Keeps every change of a query's state in order. The newest word on a query counts."""

    def __init__(self, task: RunningTask) -> None:
        self.key = key_of(task.ti)
        self.settings = task.settings
        self.token = token_of(self.key)
        self.needs_search = False
        """Some statements can be found only by the token."""
        self.gap = ""
        self.submitted: dict[str, Request] = {}
        """The SQL API's requests, by handle."""
        # Re-entrant: on_kill runs in a signal handler, at any line of the main thread.
        self.lock = threading.RLock()
        self._task = task
        self._changes: list[Query] = []
        # Each request that awaits its reply (or child with one), and whether it carries the token.
        self._in_flight: dict[object, bool] = {}
        self._id = os.urandom(8).hex()
        self._sessions: dict[int, tuple[weakref.ref[Any], SessionState]] = {}
        self._closed_at: datetime | None = None
        self._parent = None if task.is_fork else parent_run(task.ti)
        self._dag_run = dag_run_of(task.ti)
        self._dag: tuple[DagTask, ...] = ()
        if not task.is_fork:
            try:
                self._dag = dag_shape(task.ti)
            except Exception as error:  # The IDs matter more.
                if raised_by_handler(error):
                    raise
                log.debug("The DAG's shape could not be read", exc_info=True)
        self._saver = Saver(self.settings, self._report_since)
        self._is_started = False

    def start(self) -> None:
        """Record, in the background, that the attempt is open."""
        with self.lock:
            if self._is_started or self._task.is_fork or self._task.bad_setting:
                return
            self._is_started = True
        try:
            self._saver.start()
        except Exception as error:  # The IDs can still go to the log.
            self._is_started = False
            if raised_by_handler(error):
                raise
            self._saver.problem = describe(error)

    def add(self, changes: Iterable[Query]) -> None:
        changes = tuple(changes)
        if self._task.is_fork:
            message = (self._id, list(self._in_flight.values()), self._report(changes))
            self._task.tell_parent(msgspec.json.encode(message))
            return
        self._changes += changes
        if self._is_started and any(map(_may_have_lineage, changes)):
            self._saver.wake()

    def note_sent(self, request: object, *, carries_token: bool) -> None:
        with self.lock:
            self._in_flight[request] = carries_token
            self.add(())  # A forked child may be killed before it can say more.

    def note_answered(self, request: object) -> None:
        with self.lock:
            if self._in_flight.pop(request, None) is not None:
                self.add(())

    def note_missing(self, reason: str, *, carries_token: bool) -> None:
        """Note a statement that may have written, and whose ID is not known."""
        if carries_token:
            self.needs_search = True
        else:
            self.gap = self.gap or reason
        self.add(())

    def before_task_resumes(self) -> None:
        """Call before the task's code goes on."""
        if self._is_started:
            self._saver.wait_until_prepared()
            if self._task.has_executed and self._changes[self._saver.saved :]:
                self._saver.flush()  # The task's state may be reported next.

    def session_of(self, connection: Any) -> SessionState:
        with self.lock:
            known = self._sessions.get(id(connection))
            if known is None or known[0]() is not connection:
                self._end_sessions(_is_closed)
                session = SessionState.of(connection)
                known = self._sessions[id(connection)] = weakref.ref(connection), session
            return known[1]

    def take_from_fork(self, line: bytes) -> None:
        try:
            child, in_flight, report = msgspec.json.decode(line, type=_ForkMessage)
        except msgspec.DecodeError:  # The child was killed while it wrote.
            self.gap = self.gap or FAULT
            return
        self.gap = self.gap or report.gap
        self.needs_search = self.needs_search or report.tag is not None
        self._changes += report.queries
        if in_flight:
            self._in_flight[child] = all(in_flight)
        else:
            self._in_flight.pop(child, None)

    def flush(self) -> None:
        self._end_sessions(_is_closed)
        if self._is_started:
            self._saver.flush()

    def close(self) -> None:
        """Save the attempt as closed, and print the one log line."""
        saved, problem = False, self._task.bad_setting
        try:
            self._end_sessions(lambda connection: True)
            for carries_token in list(self._in_flight.values()):
                self.note_missing(CUT_OFF, carries_token=carries_token)
            self._closed_at = datetime.now(UTC)
            self.start()
            if self._is_started:
                saved = self._saver.flush(last=True)
                problem = self._saver.problem or f"it gave no answer within {MAX_WAIT} s"
        except Exception as error:
            if raised_by_handler(error):
                raise
            log.debug("Capture failed", exc_info=True)
            problem = describe(error)
        finally:
            self._log_outcome("" if saved else problem or self._saver.problem or "it was not asked")

    def _log_outcome(self, problem: str) -> None:
        report, _ = self._report_since(0)
        count = len(report.queries)
        summary = (
            f"{count} query ID{'' if count == 1 else 's'} "
            f"({sum(query.state in WAITING for query in report.queries)} awaiting lineage)"
        )
        notes = [f"Some may be missing: {report.gap}."] if report.gap else []
        if problem:
            notes.append(f"The store did not take them: {problem}.")
        elif executor := _executor_that_cannot_share(self.settings.store_conn_id):
            notes.append(
                f"The store is a SQLite file on this worker, but {executor} spans machines: "
                "set [snowlineage] store_conn_id to a PostgreSQL connection."
            )
            problem = executor
        if problem:
            from airflow_snowlineage.store.records import to_log_line

            notes.append(f"Run `snowlineage load` on this log to add them. {to_log_line(report)}")
        level = logging.WARNING if notes else logging.INFO
        outcome = f"Snowlineage captured {summary}."
        if self.needs_search:
            outcome += " It will find the rest by QUERY_TAG."
            if not count:
                outcome = "Snowlineage will find this task's statements by their QUERY_TAG."
        log.log(level, "%s", " ".join([outcome, *notes]))

    def _end_sessions(self, has_ended: Callable[[Any], bool]) -> None:
        with self.lock:
            for key, (connection, session) in list(self._sessions.items()):
                if has_ended(connection()):
                    self._sessions.pop(key, None)
                    self.add(session.ended())

    def _report_since(self, start: int) -> tuple[Report, int]:
        closed_at = self._closed_at  # Read first, so that a closed report lacks nothing.
        changes = self._changes[start:]
        newest = {query.query_id: query for query in changes}
        return self._report(tuple(newest.values()), closed_at), start + len(changes)

    def _report(self, queries: tuple[Query, ...], closed_at: datetime | None = None) -> Report:
        # While the attempt is open, a kill could cut any statement off.
        may_need_search = self.settings.query_tag and closed_at is None
        return Report(
            key=self.key,
            started_at=self._task.started_at,
            closed_at=closed_at,
            queries=queries,
            tag=self.token if self.needs_search or may_need_search else None,
            gap=self.gap or (FAULT if self._task.capture_failed else ""),
            parent=self._parent,
            dag_run=self._dag_run,
            dag=self._dag,
            map_name=_map_name(self._task.ti),
            stopped_as=self._task.stopped_as,
        )


def _map_name(ti: Any) -> str | None:
    """Airflow renders it once the task has run. It is the user's text, so it is made safe."""
    name = getattr(ti, "rendered_map_index", None)
    if not (name and isinstance(name, str)):
        return None
    from airflow_snowlineage.lineage.model import printable

    return printable(name[:250])


def _may_have_lineage(query: Query) -> bool:
    return query.state in WAITING or query.may_have_children or query.uncommitted


def _is_closed(connection: Any) -> bool:
    return connection is None or connection.is_closed()


def _executor_that_cannot_share(store_conn_id: str) -> str:
    """The name of an executor whose workers would each have a SQLite store of their own."""
    from airflow.sdk.configuration import conf

    if store_conn_id:
        return ""
    if os.environ.get("AIRFLOW_IS_K8S_EXECUTOR_POD"):  # Pods are told that they are local.
        return "KubernetesExecutor"
    executors = (conf.get("core", "executor", fallback="") or "").replace(";", ",").split(",")
    return next((name.strip() for name in executors if "LocalExecutor" not in name), "")
