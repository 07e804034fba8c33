"""Opening the store, and its two kinds of transaction."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from sqlalchemy import URL, Connection, Engine, create_engine, make_url
from sqlalchemy.exc import ArgumentError, OperationalError, SQLAlchemyError
from sqlalchemy.pool import QueuePool

from airflow_snowlineage.errors import SetupError, StoreError
from airflow_snowlineage.store import migrations

_ADVISORY_LOCK = int.from_bytes(b"snowline")

# SQLite has no queue: those who wait for its lock try again every 0.1 s. Long jobs leave them gaps.
_TURN_SECONDS = 0.4
_GAP_SECONDS = 0.12


class Store:
    """A SQLite file or a PostgreSQL database. Threads may share one; processes may not."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.url = engine.url
        self.is_sqlite = engine.dialect.name == "sqlite"
        self._turn_began = self._last_write_ended = 0.0

    @classmethod
    def open(cls, url: URL | str, *, timeout: float = 30) -> Self:
        """Open the store, creating or migrating it if need be.

        :param timeout: Seconds to wait for a connection, or for SQLite's write lock.
        """
        store = cls(_create_engine(_parse_url(url), timeout))
        try:
            store._make_current(timeout)
        except BaseException:
            store.close()
            raise
        return store

    def close(self) -> None:
        self._engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        """Where the store is, with nothing secret."""
        if self.is_sqlite:
            return str(self.url.database)
        url = self.url
        return str(URL.create("postgresql", url.username, None, url.host, url.port, url.database))

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A snapshot, which blocks no writer."""
        with self._connection("read") as conn:
            conn.exec_driver_sql(
                "BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            )
            yield conn

    @contextmanager
    def writing(self, *, alone: bool = False) -> Iterator[Connection]:
        """One transaction. Keep it short: on SQLite, tasks wait for it.

        :param alone: For jobs, as against tasks' reports. Jobs write one at a time, and on SQLite
            they pause now and then to let reports in.
        """
        if alone and self.is_sqlite:
            self._give_way()
        with self._connection("write to") as conn:
            if self.is_sqlite:
                # The busy timeout does not cover a read lock's upgrade, so lock from the start.
                conn.exec_driver_sql("BEGIN IMMEDIATE")
            elif alone:
                conn.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")
            yield conn
            conn.commit()
        self._last_write_ended = time.monotonic()

    def _give_way(self) -> None:
        idle = time.monotonic() - self._last_write_ended
        if idle >= _GAP_SECONDS or self._last_write_ended - self._turn_began > _TURN_SECONDS:
            time.sleep(max(0, _GAP_SECONDS - idle))
            self._turn_began = time.monotonic()

    @contextmanager
    def _connection(self, verb: str) -> Iterator[Connection]:
        try:
            with self._engine.connect() as conn:
                if self.is_sqlite:
                    conn.exec_driver_sql("PRAGMA foreign_keys = ON")
                    conn.exec_driver_sql("PRAGMA synchronous = NORMAL")
                yield conn
        except SQLAlchemyError as error:
            cause = " ".join(str(getattr(error, "orig", None) or error).split())
            if self.url.password:
                cause = cause.replace(str(self.url.password), "***")
            fix = (
                "Check that the file is a store, and that it and its folder are writable."
                if self.is_sqlite
                else "Check the server, and the connection's host, database, login and password."
            )
            raise StoreError(f"Cannot {verb} the store at {self}: {cause}. {fix}") from None

    def _make_current(self, timeout: float) -> None:
        with self.reading() as conn:
            if migrations.is_current(conn, str(self)):
                return
        if self.is_sqlite:
            self._switch_to_wal(timeout)
        with self.writing(alone=True) as conn:
            if migrations.is_current(conn, str(self)):
                return
            if migrations.stored_version(conn):
                migrations.upgrade(conn)
            else:
                migrations.create(conn)

    def _switch_to_wal(self, timeout: float) -> None:
        # This pragma can fail at once, whatever the busy timeout, while others open a new file.
        deadline = time.monotonic() + timeout
        with self._connection("write to") as conn:
            while True:
                try:
                    conn.exec_driver_sql("PRAGMA journal_mode = WAL")
                    return
                except OperationalError as error:
                    if "locked" not in str(error.orig) or time.monotonic() > deadline:
                        raise
                    time.sleep(random.uniform(0.005, 0.025))


def is_absent(url: URL | str) -> bool:
    """Whether this names a SQLite file that opening would create."""
    parsed = _parse_url(url)
    return parsed.get_backend_name() == "sqlite" and not Path(str(parsed.database)).exists()


def _parse_url(given: URL | str) -> URL:
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        # The text may hold a password, so it is not repeated.
        raise SetupError(
            "The store's URL cannot be read. Write it as postgresql://USER:PASSWORD@HOST/DATABASE."
        ) from None
    backend = url.get_backend_name()
    if backend in {"postgres", "postgresql"}:
        return url.set(drivername="postgresql+psycopg")
    if backend == "sqlite" and url.database not in {None, "", ":memory:"}:
        return url
    raise SetupError(f"The store must be a SQLite file or a PostgreSQL database, not {backend!r}.")


def _create_engine(url: URL, timeout: float) -> Engine:
    options: dict[str, Any]
    if url.get_backend_name() == "sqlite":
        folder = Path(str(url.database)).parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(
                f"Cannot make the store's folder {folder}: {error.strerror}. "
                "Set [snowlineage] store_path to a file in a writable folder."
            ) from None
        # With no isolation level the driver begins no transaction of its own.
        options = {"connect_args": {"timeout": timeout, "isolation_level": None}}
    else:
        options = {
            # Prepared statements break behind a transaction pooler.
            "connect_args": {"connect_timeout": max(2, round(timeout)), "prepare_threshold": None},
            "pool_pre_ping": True,
        }
    try:
        return create_engine(url, poolclass=QueuePool, hide_parameters=True, **options)
    except ImportError:
        raise SetupError(
            "A PostgreSQL store needs psycopg. In this project's checkout, run: "
            "pip install '.[postgres]'"
        ) from None
