"""Who is asking, and the catalog as they may see it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from sqlalchemy import URL

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.errors import SetupError, StoreError
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store, is_absent

_CONNECT_SECONDS = 5
_CHECK_SECONDS = 30


@dataclass(frozen=True)
class Reader:
    dags: frozenset[str] | None
    """The DAGs that they may read. None means all, and lineage that has no DAG too."""
    may_read_sql: Callable[[str], bool]
    """Whether they may see the text of a DAG's statements."""


class NoStoreError(StoreError):
    """Nothing has created the store yet."""


class SharedStore:
    """One store for all requests, opened by the first that finds it. A failure is not kept.

    :param check: Raises if tasks write to another store than this one, or than none.
    """

    def __init__(
        self,
        locate: Callable[[], tuple[URL, Settings]],
        check: Callable[[Store | None], None] = lambda _: None,
    ) -> None:
        self._locate = locate
        self._check = check
        self._check_at = 0.0
        self._lock = threading.Lock()
        self._opened: tuple[Store, Settings] | None = None

    def get(self) -> tuple[Store, Settings]:
        opened = self._get()
        if time.monotonic() >= self._check_at:
            self._check(opened[0])
            self._check_at = time.monotonic() + _CHECK_SECONDS
        return opened

    def _get(self) -> tuple[Store, Settings]:
        if opened := self._opened:
            return opened
        # Outside the lock: requests must not queue for a server that is down.
        ours = self._open()
        with self._lock:
            opened = self._opened = self._opened or ours
        if opened is not ours:
            ours[0].close()
        return opened

    def close(self) -> None:
        """The next request looks the store up afresh, and so finds a changed password."""
        with self._lock:
            opened, self._opened = self._opened, None
        if opened:
            opened[0].close()

    def _open(self) -> tuple[Store, Settings]:
        url, settings = self._locate()
        # An empty store made here would hide the mistake of having the real one elsewhere.
        if is_absent(url):
            self._check(None)
            raise NoStoreError(
                "There is no lineage store yet. It is created when a task first uses Snowflake. "
                "If tasks run on other machines than the API server, they must share a "
                "PostgreSQL store: set [snowlineage] store_conn_id."
            )
        return Store.open(url, timeout=_CONNECT_SECONDS), settings


def current_reader() -> Reader:
    """The seam for a source of identity. `create_app` always replaces it."""
    raise SetupError("The app was made without a way to tell who is asking.")


CurrentReader = Annotated[Reader, Depends(current_reader)]


def _catalog(request: Request, reader: CurrentReader) -> Catalog:
    request.state.reads_everything = reader.dags is None
    store, settings = request.app.state.store.get()
    return Catalog(store, reader.dags, settings=settings, may_read_sql=reader.may_read_sql)


ReadersCatalog = Annotated[Catalog, Depends(_catalog)]
