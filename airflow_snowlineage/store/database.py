"""Opening the store, its transactions and leases, and SQL that both databases take alike."""

from __future__ import annotations

import random
import re
import threading
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from enum import StrEnum
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
from more_itertools import chunked
from sqlalchemy import (
    URL,
    BindParameter,
    Column,
    Connection,
    Engine,
    Executable,
    Row,
    Table,
    bindparam,
    create_engine,
    delete,
    make_url,
    select,
    text,
    update,
)
from sqlalchemy.exc import ArgumentError, OperationalError, SQLAlchemyError
from sqlalchemy.pool import QueuePool

from airflow_snowlineage.errors import SetupError, StoreError
from airflow_snowlineage.store import migrations
from airflow_snowlineage.store.tables import Microseconds, UtcDateTime, leases, meta

_Item = TypeVar("_Item")


def dialect_insert(conn: Connection, table: Table) -> Any:
    """An INSERT with the ``on_conflict_*`` methods, which the two dialects spell alike."""
    return import_module(f"sqlalchemy.dialects.{conn.dialect.name}").insert(table)


def insert_new(conn: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert the rows that no unique key already has. All rows must have the same keys."""
    if rows:
        conn.execute(dialect_insert(conn, table).on_conflict_do_nothing(), rows)


def insert_in_bulk(
    conn: Connection, table: Table, rows: Collection[tuple[Any, ...]], names: Sequence[str] = ()
) -> None:
    """As ``insert_new``, several times faster, for values in the order of the columns or names."""
    if not rows:
        return
    columns = [table.c[name] for name in names] or list(table.c)
    arrays = [
        _as_stored(conn, column, values)
        for column, values in zip(columns, zip(*rows, strict=True), strict=True)
    ]
    insert = f"INSERT INTO {table.name} ({', '.join(column.name for column in columns)})"
    if conn.dialect.name == "sqlite":
        source = f"VALUES ({', '.join('?' * len(columns))})"
        parameters: Any = list(zip(*arrays, strict=True))
    else:
        casts = ", ".join(f"%b::{column.type.compile(conn.dialect)}[]" for column in columns)
        source, parameters = f"SELECT * FROM unnest({casts})", tuple(arrays)
    conn.exec_driver_sql(f"{insert} {source} ON CONFLICT DO NOTHING", parameters)


def _as_stored(conn: Connection, column: Column[Any], values: Iterable[Any]) -> list[Any]:
    """The drivers take every value as it is, but for times."""
    is_time = isinstance(column.type, UtcDateTime | Microseconds)
    convert = is_time and column.type.dialect_impl(conn.dialect).bind_processor(conn.dialect)
    return list(map(convert, values) if convert else values)


def upsert(conn: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert rows, or set the given columns of those whose primary key exists."""
    if not rows:
        return
    insert = dialect_insert(conn, table)
    key = table.primary_key.columns
    changes = {name: insert.excluded[name] for name in rows[0] if name not in key}
    conn.execute(insert.on_conflict_do_update(index_elements=list(key), set_=changes), rows)


def batches(items: Iterable[_Item], size: int = 900) -> Iterator[list[_Item]]:
    """Split into lists short enough to bind in an ``IN``, on any build of SQLite."""
    return chunked(items, size)


def with_word(words: str, word: str) -> str:
    """Add to a set of account keys that is kept as one column."""
    return " ".join(sorted({*words.split(), word}))


_ADVISORY_LOCK = int.from_bytes(b"snowline")

# SQLite has no queue: those who wait for its lock try again every 0.1 s. Long jobs leave them gaps.
_TURN_SECONDS = 0.4
_GAP_SECONDS = 0.12

# PostgreSQL ends a write that has been silent this long, so that a lost node gives up its locks.
_FROZEN_SECONDS = 120
# And we give up on a server that has been silent for a minute.
_KEEPALIVES = {
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
}
_SEARCH_PATH = re.compile(r"(?:-c ?|--)search_path=(\w+)(?!\S)")

_NAME_IT = 'Name it as {"schema": "NAME"} in the connection\'s extra, or as ?schema=NAME in a URL.'
_OWN_A_SCHEMA = f"Make the login the owner of the database, or of a schema. {_NAME_IT}"
_FIX_BY_SQLSTATE = {
    "25P03": "This process stood still for too long in a write, which was undone. Run it again.",
    "3F000": _OWN_A_SCHEMA,
    "42501": _OWN_A_SCHEMA,
    "42P07": f"That name is another program's. Give the store a schema of its own. {_NAME_IT}",
    "55P03": "Another job is writing. Try again: if that job has frozen, the server ends it "
    f"within {_FROZEN_SECONDS} seconds.",
}


class Store:
    """A SQLite file or a PostgreSQL database. Threads may share one; processes may not."""

    def __init__(self, url: URL, timeout: float) -> None:
        self.url = url
        self.is_sqlite = url.get_backend_name() == "sqlite"
        url, self._schema = _without_schema(url)
        self._engine = _create_engine(url, timeout)
        self._timeout = timeout
        self._turn_began = self._last_write_ended = 0.0

    @classmethod
    def open(cls, url: URL | str, *, timeout: float = 30) -> Self:
        """Open the store, creating or migrating it if need be.

        :param timeout: Seconds to wait for a connection, or for a lock.
        """
        store = cls(_parse_url(url), timeout)
        try:
            store._make_current()
        except BaseException:
            store.close()
            raise
        return store

    @cached_property
    def id(self) -> str:
        """Made with the store, and the same for all who open it, by whatever path."""
        with self.reading() as conn:
            return str(read_meta(conn, Meta.ID, str))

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
        place = URL.create("postgresql", url.username, None, url.host, url.port, url.database)
        return str(place.set(query={"schema": self._schema} if self._schema else {}))

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A snapshot, which blocks no writer."""
        with self._connection("read") as conn:
            if self.is_sqlite:
                conn.exec_driver_sql("BEGIN")
            else:
                self._configure(conn, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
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
            else:
                self._configure(
                    conn, f"SET LOCAL idle_in_transaction_session_timeout = '{_FROZEN_SECONDS}s'"
                )
                if alone:
                    conn.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_ADVISORY_LOCK})")
            yield conn
            conn.commit()
        self._last_write_ended = time.monotonic()

    def _configure(self, conn: Connection, first: str) -> None:
        """For this transaction only: behind a pooler, the next may get another session."""
        settings = [first, f"SET LOCAL lock_timeout = {max(1, round(self._timeout * 1000))}"]
        if self._schema:
            settings.append(f"SET LOCAL search_path = {_quoted(conn, self._schema)}")
        conn.exec_driver_sql("; ".join(settings))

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
            original = getattr(error, "orig", None) or error
            cause = " ".join(str(original).partition("\nLINE ")[0].split())
            if self.url.password:
                cause = cause.replace(str(self.url.password), "***")
            fix = self._fix(getattr(original, "sqlstate", ""), cause)
            raise StoreError(f"Cannot {verb} the store at {self}: {cause}. {fix}") from None

    def _fix(self, sqlstate: str, cause: str) -> str:
        if self.is_sqlite:
            return "Check that the file is a store, and that it and its folder are writable."
        if "unsupported startup parameter" in cause:
            return "A pooler refuses `options`. Take it out, and name a schema with `schema`."
        return _FIX_BY_SQLSTATE.get(
            sqlstate, "Check the server, and the connection's host, database, login and password."
        )

    def _make_current(self) -> None:
        with self.reading() as conn:
            if migrations.is_current(conn, str(self)):
                return
        if self.is_sqlite:
            self._switch_to_wal()
        with self.writing(alone=True) as conn:
            if migrations.is_current(conn, str(self)):
                return
            if migrations.stored_version(conn):
                migrations.upgrade(conn)
                return
            # Even with IF NOT EXISTS, CREATE SCHEMA needs a right that the schema's owner may lack.
            if self._schema and conn.scalar(text("SELECT current_schema()")) is None:
                conn.exec_driver_sql(f"CREATE SCHEMA {_quoted(conn, self._schema)}")
            migrations.create(conn)

    def _switch_to_wal(self) -> None:
        # This pragma can fail at once, whatever the busy timeout, while others open a new file.
        deadline = time.monotonic() + self._timeout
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


def _without_schema(url: URL) -> tuple[URL, str]:
    """The URL to connect with, and the schema that it named. A pooler refuses ``options``."""
    if url.get_backend_name() == "sqlite":
        return url, ""
    query = dict(url.query)
    schema, options = str(query.pop("schema", "")), str(query.pop("options", ""))
    if search_path := _SEARCH_PATH.search(options):
        schema = schema or search_path[1].lower()
        options = _SEARCH_PATH.sub("", options).strip()
    return url.set(query=query | ({"options": options} if options else {})), schema


def _quoted(conn: Connection, name: str) -> str:
    return conn.dialect.identifier_preparer.quote_identifier(name)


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
            "connect_args": {"connect_timeout": max(2, round(timeout)), "prepare_threshold": None}
            | {name: value for name, value in _KEEPALIVES.items() if name not in url.query},
            "pool_pre_ping": True,
        }
    try:
        return create_engine(url, poolclass=QueuePool, hide_parameters=True, **options)
    except ImportError:
        raise SetupError(
            "A PostgreSQL store needs psycopg. In this project's checkout, run: "
            "pip install '.[postgres]'"
        ) from None


TERM = timedelta(seconds=60)
"""How long a lease outlives its holder."""

_CLOCK_AHEAD = timedelta(hours=2)
"""A lease that ends this much too late was dated by a wrong clock."""


def is_held(conn: Connection, name: str, now: datetime) -> bool:
    live = select(leases.c.name).where(leases.c.name == name, leases.c.expires_at > now)
    return conn.scalar(live) is not None


@contextmanager
def lease(store: Store, name: str, now: datetime, term: timedelta = TERM) -> Iterator[bool]:
    """Try to take a lease, and say whether it was taken. A thread renews it until the block ends.

    A holder that is frozen for a whole term loses it, so the work must be safe to do twice.
    """
    holder = uuid.uuid4().hex
    too_late = now + term + _CLOCK_AHEAD
    named = leases.c.name == name
    with store.writing() as conn:
        is_over = (leases.c.expires_at <= now) | (leases.c.expires_at > too_late)
        conn.execute(delete(leases).where(named, is_over))
        insert_new(conn, leases, [{"name": name, "holder": holder, "expires_at": now + term}])
        taken = conn.scalar(select(leases.c.holder).where(named)) == holder
    if not taken:
        yield False
        return

    ours = named & (leases.c.holder == holder)
    began = time.monotonic()
    done = threading.Event()

    def renew() -> None:
        while not done.wait(term.total_seconds() / 3):
            expires_at = now + timedelta(seconds=time.monotonic() - began) + term
            with suppress(StoreError), store.writing() as conn:
                conn.execute(update(leases).where(ours).values(expires_at=expires_at))

    renewer = threading.Thread(target=renew, name=f"snowlineage lease {name}", daemon=True)
    renewer.start()
    try:
        yield True
    finally:
        done.set()
        renewer.join()
        # If the store is gone the lease runs out by itself, and the block's own error matters more.
        with suppress(StoreError), store.writing() as conn:
            conn.execute(delete(leases).where(ours))


class Meta(StrEnum):
    """The keys of ``meta``."""

    ID = "id"
    HORIZON = "horizon"
    """The midnight before which statements have been pruned."""
    RULES = "rules"
    """What the graph was derived by."""
    CHANGED = "changed since"
    """The time of the oldest statement that has changed since the graph was derived."""
    UNQUEUED = "unqueued since"
    """The same, since the events of statements with no task were queued."""
    OVERVIEW = "overview"
    FORMULAS = "formulas up to"
    """With an account's key, the ID of its last statement whose formulas have been looked for."""
    HAS_TRANSPORT = "has transport"
    """Whether the last delivery of events had one."""
    SNAPSHOT = "snapshot"
    """Set if the store is one, and so holds no runs and no statements."""


def read_meta(conn: Connection, key: str, kind: type[_Item]) -> _Item | None:
    value = conn.scalar(select(meta.c.value).where(meta.c.key == key))
    return None if value is None else msgspec.json.decode(value, type=kind)


def save_meta(conn: Connection, key: str, value: object) -> None:
    if value is None:
        conn.execute(delete(meta).where(meta.c.key == key))
    else:
        upsert(conn, meta, [{"key": key, "value": msgspec.json.encode(value).decode()}])


def note_work(conn: Connection, key: Meta, since: datetime) -> None:
    """Record that there is work to do from a time on. Call it in a job's transaction."""
    known = read_meta(conn, key, datetime)
    if known is None or since < known:
        save_meta(conn, key, since)


def work_since(conn: Connection, key: Meta) -> datetime | None:
    """Return the time from which work is due or under way."""
    times = (read_meta(conn, name, datetime) for name in (key, f"{key}, begun"))
    return min(filter(None, times), default=None)


@contextmanager
def taking_work(store: Store, key: Meta) -> Iterator[datetime | None]:
    """Give the time from which work is due. It stays due if the block fails, or more is noted."""
    with store.writing(alone=True) as conn:
        since = work_since(conn, key)
        save_meta(conn, f"{key}, begun", since)
        save_meta(conn, key, None)
    yield since
    with store.writing(alone=True) as conn:
        save_meta(conn, f"{key}, begun", None)


IDS: BindParameter[Any] = bindparam("ids", expanding=True)
"""A walk asks many small questions, and building a statement costs more than running it. So the
statements here are built once, with this standing for the list."""


def among(
    conn: Connection, query: Executable, ids: Iterable[int | str], **values: object
) -> Iterator[Row[Any]]:
    for batch in batches(ids):
        yield from conn.execute(query, {"ids": batch, **values}).all()
