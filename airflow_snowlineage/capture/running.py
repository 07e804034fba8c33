"""The task that this process is running, if any. It costs little until Snowflake is used."""

from __future__ import annotations

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow.sdk.configuration import conf

from airflow_snowlineage.capture.signals import raised_by_handler
from airflow_snowlineage.errors import SetupError
from airflow_snowlineage.settings import SECTION, Settings

if TYPE_CHECKING:
    from airflow_snowlineage.capture.forks import ForkChannel
    from airflow_snowlineage.capture.recorder import Recorder

log = logging.getLogger(__name__)

# Only these, so that a mistake in any other option costs no task its IDs.
_OPTIONS = {
    "capture",
    "include",
    "exclude",
    "query_tag",
    "include_sql",
    "store_path",
    "store_conn_id",
}


class RunningTask:
    """One process's part of an attempt. A deferred task has two parts, and a sensor one a poke."""

    def __init__(self, ti: Any) -> None:
        self.ti = ti
        self.started_at = datetime.now(UTC)
        self.is_forced = False
        """Statements are watched whatever the settings say."""
        self.has_listener = False
        """The listener is on, and will end this task."""
        self.is_fork = False
        self.has_executed = False
        self.stopped_as: str | None = None
        self.capture_failed = False
        self.bad_setting = ""
        self.recorder_if_any: Recorder | None = None
        self._lock = threading.RLock()
        self._forks: ForkChannel | None = None

    @cached_property
    def settings(self) -> Settings:
        try:
            return _read_settings(_OPTIONS)
        except SetupError as error:
            # Which tasks or which store were meant is not known, so IDs go to the log alone.
            self.bad_setting = str(error).rstrip(".")
            return Settings()

    @property
    def is_captured(self) -> bool:
        return self.is_forced or is_chosen(self.settings, self.ti.dag_id, self.ti.task_id)

    def recorder(self) -> Recorder:
        with self._lock:
            if self.recorder_if_any is None:
                from airflow_snowlineage.capture.recorder import Recorder

                self.recorder_if_any = Recorder(self)
            return self.recorder_if_any

    def open_attempt(self) -> None:
        """Record that the attempt is open, if it has anything to tell."""
        if self.recorder_if_any is not None:
            self.recorder_if_any.start()
            self.recorder_if_any.before_task_resumes()

    def flush(self) -> None:
        """Save all so far, before the task's state is reported."""
        self.has_executed = True
        with suppress_errors():
            self._take_from_forks()
            if self.recorder_if_any is not None and not self.is_fork:
                self.recorder_if_any.flush()

    def close(self) -> None:
        with suppress_errors(self):
            self._take_from_forks()
            if self._forks is not None:
                self._forks.close()
        with suppress_errors(self):
            self._note_unpatched()
        if self.recorder_if_any is not None or (self.capture_failed and self.is_captured):
            self.recorder().close()

    def _note_unpatched(self) -> None:
        from airflow_snowlineage.capture import patches

        if (packages := patches.unpatched()) and self.is_captured:
            reason = f"capture does not support this version of {' or '.join(packages)}"
            self.recorder().note_missing(reason, carries_token=False)

    def note_failure(self) -> None:
        self.capture_failed = True
        if self.is_fork and self._forks is not None:
            self._forks.fail()

    def before_fork(self) -> None:
        with self._lock:
            if self._forks is None:
                from airflow_snowlineage.capture.forks import ForkChannel

                self._forks = ForkChannel()

    def after_fork_in_child(self) -> None:
        self.is_fork = True
        self.recorder_if_any = None
        self._lock = threading.RLock()

    def tell_parent(self, message: bytes) -> None:
        assert self._forks is not None
        self._forks.send(message)

    def _take_from_forks(self) -> None:
        if self._forks is None or self.is_fork:
            return
        self.capture_failed = self.capture_failed or self._forks.has_failed
        for message in self._forks.receive():
            self.recorder().take_from_fork(message)
            self.recorder().start()


def is_switched_on() -> bool:
    """The one setting that a task which never uses Snowflake has to read."""
    try:
        return _read_settings({"capture"}).capture
    except SetupError:
        return True


def names_tasks_in_tags() -> bool:
    try:
        return _read_settings({"query_tag"}).query_tag
    except SetupError:
        return False


def _read_settings(names: set[str]) -> Settings:
    return Settings.read(
        lambda name: conf.get(SECTION, name, fallback=None) if name in names else None
    )


def is_chosen(settings: Settings, dag_id: str, task_id: str) -> bool:
    def matches(pattern: str) -> bool:
        dag, _, task = pattern.partition("/")
        return fnmatchcase(dag_id, dag) and fnmatchcase(task_id, task or "*")

    return (
        settings.capture
        and (not settings.include or any(map(matches, settings.include)))
        and not any(map(matches, settings.exclude))
    )


_current: RunningTask | None = None
_expected_in: int | None = None


def expect() -> None:
    """This process is about to run a task."""
    global _expected_in
    _expected_in = os.getpid()


def current() -> RunningTask | None:
    if _current is None and _expected_in == os.getpid():
        # Templates can run SQL, and are rendered before listeners hear of the task.
        from airflow.sdk import get_current_context

        with suppress(RuntimeError):  # Still parsing the DAG's file, which is no task's work.
            return begin(get_current_context()["ti"])
    return _current


def is_in_its_own_process(ti: Any) -> bool:
    """The scheduler and the API server fire the same hooks, with a row of the database."""
    runner = sys.modules.get("airflow.sdk.execution_time.task_runner")
    return runner is not None and isinstance(ti, runner.RuntimeTaskInstance)


def begin(ti: Any) -> RunningTask:
    """The running task for ``ti``. Under ``airflow dags test``, one process runs many in turn."""
    global _current
    if _current is None or _current.ti is not ti:
        end()
        _current = RunningTask(ti)
    return _current


def end() -> None:
    global _current, _expected_in
    task, _current, _expected_in = _current, None, None
    if task is not None and not task.is_fork:
        with suppress_errors():
            task.close()


@contextmanager
def suppress_errors(task: RunningTask | None = None) -> Iterator[None]:
    """Keep a fault of ours from the task. Airflow's timeouts are not Exceptions, and pass."""
    try:
        yield
    except Exception as error:
        if raised_by_handler(error):
            raise
        with suppress(Exception):
            if task := task or _current:
                task.note_failure()
            log.debug("Capture failed", exc_info=True)


def _before_fork() -> None:
    if _current is not None:
        with suppress_errors():
            _current.before_fork()


def _after_fork_in_child() -> None:
    if _current is not None:
        _current.after_fork_in_child()


os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
