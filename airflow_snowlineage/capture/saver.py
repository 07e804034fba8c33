"""Carry an attempt's reports to the store from a thread, so that the store cannot hold a task."""

from __future__ import annotations

import contextvars
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from msgspec.structs import replace

from airflow_snowlineage import deployment
from airflow_snowlineage.capture.signals import timeout_paused
from airflow_snowlineage.errors import SnowlineageError
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.records import Report

if TYPE_CHECKING:
    from sqlalchemy import URL

    from airflow_snowlineage.store.database import Store

log = logging.getLogger(__name__)

# The most seconds that a task waits for us in all. The promise is two, with our own work.
MAX_WAIT = 1.7
_KEPT_FOR_LAST_WRITE = 0.3
_FORK_MARGIN = _KEPT_FOR_LAST_WRITE + 0.2
_MAX_WAIT_FOR_LOOKUP = 0.7
_SAVE_INTERVAL = 0.5
_RETRY_INTERVAL = 5.0
_DISCONNECT_AFTER = 10.0


class Saver:
    """Saves what ``report_since(n)`` gives: a report of the changes after the first n, and a count.

    The task's side uses only SimpleQueue, which a signal handler may interrupt and re-enter.
    """

    def __init__(
        self, settings: Settings, report_since: Callable[[int], tuple[Report, int]]
    ) -> None:
        self.saved = 0
        self.problem = ""
        self.in_store = threading.RLock()
        """Held by the thread while it uses the store."""
        self._task_forks = False
        self._settings = settings
        self._report_since = report_since
        self._wait_left = MAX_WAIT
        self._last_header: Report | None = None
        self._url: URL | None = None
        self._store: Store | None = None
        self._prepared: SimpleQueue[bool] = SimpleQueue()
        self._has_waited = False
        # None says that there is news. A queue asks for a write now, and takes the outcome.
        self._inbox: SimpleQueue[SimpleQueue[bool] | None] = SimpleQueue()
        self._stopping = False

    def start(self) -> None:
        # Loading our code is work, not a wait for the store. Only its CPU time is charged, so a
        # starved worker does not use up the task's wait before the store has been asked.
        began = time.thread_time()
        with timeout_paused():
            _import_store(postgres=bool(self._settings.store_conn_id))
        self._wait_left -= time.thread_time() - began
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=(self._work,), name="snowlineage", daemon=True).start()

    def wait_until_prepared(self) -> None:
        """Hold the task's code while the thread may be asking Airflow's supervisor.

        A child process started meanwhile would inherit the channel's lock held, or share it.
        """
        has_waited, self._has_waited = self._has_waited, True
        if not has_waited:
            self._wait(self._prepared, _MAX_WAIT_FOR_LOOKUP)

    def wake(self) -> None:
        self._inbox.put(None)

    def flush(self, *, last: bool = False) -> bool:
        """Wait, for what is left of ``MAX_WAIT``, until all so far is saved."""
        outcome: SimpleQueue[bool] = SimpleQueue()
        self._inbox.put(outcome)
        try:
            return self._wait(outcome, self._wait_left - (0 if last else _KEPT_FOR_LAST_WRITE))
        finally:
            if last:
                self._stopping = True
                self.wake()

    def hold_for_fork(self) -> bool:
        """Take ``in_store``. A thread that outlasts the wait is itself waiting, for the store."""
        self._task_forks = True
        with self._waiting(self._wait_left - _KEPT_FOR_LAST_WRITE) as timeout:
            return self.in_store.acquire(timeout=timeout)

    def _wait(self, outcome: SimpleQueue[bool], seconds: float) -> bool:
        try:
            with self._waiting(seconds) as timeout:
                return outcome.get(timeout=timeout)
        except Empty:
            return False

    @contextmanager
    def _waiting(self, seconds: float) -> Iterator[float]:
        """Gives how long the task may wait, and counts how long it does."""
        started = time.monotonic()
        try:
            with timeout_paused():
                yield max(0, min(seconds, self._wait_left))
        finally:
            self._wait_left -= time.monotonic() - started

    def _work(self) -> None:
        _running.add(self)
        self._try(self._prepare)
        self._prepared.put(True)
        waiting: list[SimpleQueue[bool]] = []
        while True:
            while not self._inbox.empty():
                waiting += filter(None, [self._inbox.get()])
            stopping = self._stopping
            # When a fork could no longer wait for a write, write only while the task waits too.
            is_safe = waiting or stopping or not self._task_forks or self._wait_left > _FORK_MARGIN
            done = bool(is_safe) and self._url is not None and self._try(self._write)
            for outcome in waiting:
                outcome.put(done)
            if stopping:
                break
            waiting = self._sleep(_SAVE_INTERVAL if done else _RETRY_INTERVAL, has_news=not done)
        self._disconnect()
        _running.discard(self)

    def _sleep(self, seconds: float, *, has_news: bool) -> list[SimpleQueue[bool]]:
        """Return once there is news and ``seconds`` have passed, or at once if someone waits."""
        until = time.monotonic() + seconds
        while not self._stopping:
            timeout = max(0, until - time.monotonic()) if has_news else _DISCONNECT_AFTER
            try:
                asked = self._inbox.get(timeout=timeout)
            except Empty:
                if has_news:
                    break
                self._disconnect()  # A task may run for hours, and thousands may run at once.
                continue
            if asked is not None:
                return [asked]
            has_news = True
        return []

    def _disconnect(self) -> None:
        store, self._store = self._store, None
        if store is not None:
            with self.in_store, suppress(Exception):
                store.close()

    def _try(self, step: Callable[[], None]) -> bool:
        try:
            with self.in_store:
                step()
        except Exception as error:
            log.debug("The store failed", exc_info=True)
            self.problem = describe(error)
            return False
        self.problem = ""
        return True

    def _prepare(self) -> None:
        self._url = deployment.store_url(self._settings)

    def _write(self) -> None:
        from airflow_snowlineage.store.database import Store
        from airflow_snowlineage.store.tasks import record

        assert self._url is not None
        report, count = self._report_since(self.saved)
        if report != self._last_header:
            self._store = self._store or Store.open(self._url)
            with self._store.writing() as connection:
                record(connection, report)
        self.saved = count
        self._last_header = replace(report, queries=())


def _import_store(*, postgres: bool) -> None:
    from sqlalchemy import URL

    import airflow_snowlineage.store.database
    import airflow_snowlineage.store.tasks  # noqa: F401

    with suppress(ImportError):  # Opening the store says what to install.
        URL.create("postgresql+psycopg" if postgres else "sqlite").get_dialect().import_dbapi()


def describe(error: Exception) -> str:
    """An error in one short line. Only our own messages are known to hold no secret."""
    if isinstance(error, SnowlineageError):
        return " ".join(str(error).split()).rstrip(".")[:500]
    return f"{type(error).__name__} (log at DEBUG level for the traceback)"


# A fork copies the locks that other threads hold, SQLite's among them, and nothing in the child
# would ever release them. So a fork waits for each thread to leave the store.

_running: set[Saver] = set()
_held = threading.local()


def _before_fork() -> None:
    _held.locks = []
    for saver in list(_running):
        if saver.hold_for_fork():
            _held.locks.append(saver.in_store)


def _after_fork_in_parent() -> None:
    for lock in vars(_held).pop("locks", ()):
        lock.release()


def _after_fork_in_child() -> None:
    _held.inherited = list(_running)  # If they were freed, they would close the parent's store.
    _running.clear()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
