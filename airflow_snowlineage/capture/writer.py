"""Carry an attempt's reports to the store from a thread, so that the store cannot hold a task."""

from __future__ import annotations

import contextvars
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from msgspec.structs import replace

from airflow_snowlineage import deployment
from airflow_snowlineage.errors import SnowlineageError
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.records import Report

if TYPE_CHECKING:
    from sqlalchemy import URL

    from airflow_snowlineage.store.store import Store

log = logging.getLogger(__name__)

# The most seconds that a task waits for us in all. The promise is two, with our own work.
PATIENCE = 1.7
_KEPT_FOR_LAST_WRITE = 0.3
_MOST_FOR_LOOKUP = 0.7
_REST = 0.5
_RETRY = 5.0
_IDLE = 10.0


class Writer:
    """Saves what ``report_since(n)`` gives: a report of the changes after the first n, and a count.

    The task's side uses only SimpleQueue, which a signal handler may interrupt and re-enter.
    """

    def __init__(
        self, settings: Settings, report_since: Callable[[int], tuple[Report, int]]
    ) -> None:
        self.saved = 0
        self.problem = ""
        self._settings = settings
        self._report_since = report_since
        self._patience = PATIENCE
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
        # starved worker does not use up the task's patience before the store has been asked.
        began = time.thread_time()
        with _timeout_paused():
            _import_store(postgres=bool(self._settings.store_conn_id))
        self._patience -= time.thread_time() - began
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=(self._work,), name="snowlineage", daemon=True).start()

    def wait_until_prepared(self) -> None:
        """Hold the task's code while the thread may be asking Airflow's supervisor.

        A child process started meanwhile would inherit the channel's lock held, or share it.
        """
        has_waited, self._has_waited = self._has_waited, True
        if not has_waited:
            self._wait(self._prepared, _MOST_FOR_LOOKUP)

    def nudge(self) -> None:
        self._inbox.put(None)

    def flush(self, *, last: bool = False) -> bool:
        """Wait, within what is left of the task's patience, until all so far is saved."""
        outcome: SimpleQueue[bool] = SimpleQueue()
        self._inbox.put(outcome)
        try:
            return self._wait(outcome, self._patience - (0 if last else _KEPT_FOR_LAST_WRITE))
        finally:
            if last:
                self._stopping = True
                self.nudge()

    def _wait(self, outcome: SimpleQueue[bool], seconds: float) -> bool:
        started = time.monotonic()
        try:
            with _timeout_paused():
                return outcome.get(timeout=max(0, min(seconds, self._patience)))
        except Empty:
            return False
        finally:
            self._patience -= time.monotonic() - started

    def _work(self) -> None:
        self._try(self._prepare)
        self._prepared.put(True)
        waiting: list[SimpleQueue[bool]] = []
        while True:
            while not self._inbox.empty():
                waiting += filter(None, [self._inbox.get()])
            stopping = self._stopping
            done = self._url is not None and self._try(self._write)
            for outcome in waiting:
                outcome.put(done)
            if stopping:
                break
            waiting = self._rest(_REST if done else _RETRY, has_news=not done)
        self._disconnect()

    def _rest(self, seconds: float, *, has_news: bool) -> list[SimpleQueue[bool]]:
        """Return once there is news and ``seconds`` have passed, or at once if someone waits."""
        until = time.monotonic() + seconds
        while not self._stopping:
            timeout = max(0, until - time.monotonic()) if has_news else _IDLE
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
            with suppress(Exception):
                store.close()

    def _try(self, step: Callable[[], None]) -> bool:
        try:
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
        from airflow_snowlineage.store.recording import record
        from airflow_snowlineage.store.store import Store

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

    import airflow_snowlineage.store.recording
    import airflow_snowlineage.store.store  # noqa: F401

    with suppress(ImportError):  # Opening the store says what to install.
        URL.create("postgresql+psycopg" if postgres else "sqlite").get_dialect().import_dbapi()


def describe(error: Exception) -> str:
    """An error in one short line. Only our own messages are known to hold no secret."""
    if isinstance(error, SnowlineageError):
        return " ".join(str(error).split()).rstrip(".")[:500]
    return f"{type(error).__name__} (log at DEBUG level for the traceback)"


@contextmanager
def _timeout_paused() -> Iterator[None]:
    """Keep our waiting from counting against the task's ``execution_timeout``."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    left, interval = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        if left:
            signal.setitimer(signal.ITIMER_REAL, left, interval)
