"""The task that this process is running, if any. It costs little until Snowflake is used."""

from __future__ import annotations

import logging
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any

from airflow.sdk.configuration import conf

from airflow_snowlineage.errors import SetupError
from airflow_snowlineage.settings import SECTION, Settings

if TYPE_CHECKING:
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
        self.is_followed = False
        """The listener is on, and will end this task."""
        self.is_fork = False
        self.has_executed = False
        self.has_failed_us = False
        self.bad_setting = ""
        self.recorder_if_any: Recorder | None = None
        self._lock = threading.RLock()
        self._from_forks: IO[bytes] | None = None
        self._bytes_taken = 0

    @cached_property
    def settings(self) -> Settings:
        try:
            return _read_settings(_OPTIONS)
        except SetupError as error:
            # Which tasks or which store were meant is not known, so IDs go to the log alone.
            self.bad_setting = str(error).rstrip(".")
            return Settings()

    @property
    def is_watched(self) -> bool:
        return self.is_forced or is_chosen(self.settings, self.ti.dag_id, self.ti.task_id)

    def recorder(self) -> Recorder:
        with self._lock:
            if self.recorder_if_any is None:
                from airflow_snowlineage.capture.recorder import Recorder

                self.recorder_if_any = Recorder(self)
            return self.recorder_if_any

    def announce(self) -> None:
        """Record that the attempt is open, if it has anything to tell."""
        if self.recorder_if_any is not None:
            self.recorder_if_any.start()
            self.recorder_if_any.yield_to_task()

    def flush(self) -> None:
        """Save all so far, before the task's state is reported."""
        self.has_executed = True
        with harmless():
            self._take_from_forks()
            if self.recorder_if_any is not None and not self.is_fork:
                self.recorder_if_any.flush()

    def close(self) -> None:
        with harmless():
            self._take_from_forks()
            if self._from_forks is not None:
                self._from_forks.close()
        if self.recorder_if_any is not None:
            self.recorder_if_any.close()
        elif self.has_failed_us:
            log.warning("Snowlineage could not watch this task. Log at DEBUG level to see why.")

    # A forked child may use neither the store's connection nor the supervisor's channel, and ends
    # without notice. So it appends each report to a nameless file, which its parent reads.

    def before_fork(self) -> None:
        if self._from_forks is None:
            self._from_forks = tempfile.TemporaryFile("ab+", buffering=0)  # noqa: SIM115

    def after_fork_in_child(self) -> None:
        self.is_fork = True
        self.recorder_if_any = None
        self._lock = threading.RLock()

    def tell_parent(self, message: bytes) -> None:
        assert self._from_forks is not None
        self._from_forks.write(message + b"\n")

    def _take_from_forks(self) -> None:
        if self._from_forks is None or self.is_fork:
            return
        file = self._from_forks.fileno()
        unread = os.pread(file, os.fstat(file).st_size - self._bytes_taken, self._bytes_taken)
        for message in unread.split(b"\n")[:-1]:
            self._bytes_taken += len(message) + 1
            self.recorder().take_from_fork(message)
            self.recorder().start()


def is_switched_on() -> bool:
    """The one setting that a task which never uses Snowflake has to read."""
    try:
        return _read_settings({"capture"}).capture
    except SetupError:
        return True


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
        with harmless():
            task.close()


@contextmanager
def harmless() -> Iterator[None]:
    """Keep a fault of ours from the task. Timeouts are not Exceptions, and pass."""
    try:
        yield
    except Exception:
        if _current is not None:
            _current.has_failed_us = True
        with suppress(Exception):
            log.debug("Capture failed", exc_info=True)


def _before_fork() -> None:
    if _current is not None:
        with suppress(OSError):  # Only a child that uses Snowflake is the worse for it.
            _current.before_fork()


def _after_fork_in_child() -> None:
    if _current is not None:
        _current.after_fork_in_child()


os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
