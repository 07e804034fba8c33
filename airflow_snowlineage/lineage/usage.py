"""Who read what, and which tags and masking policies are set. Neither makes an edge."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, date, datetime
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset, Space
from airflow_snowlineage.lineage.objects import identify
from airflow_snowlineage.lineage.rows import MARK, RecordedDdl, RecordedObject, Row, object_id

_DIRECT, _BASE = "DIRECT_OBJECTS_ACCESSED", "BASE_OBJECTS_ACCESSED"

TaskOf = Callable[[Row], tuple[str, str] | None]
"""Gives the DAG and task IDs of the task that sent a query."""


class UseKind(StrEnum):
    """The weightiest first."""

    DASHBOARD = "dashboard"
    PERSON = "person"
    TASK = "task"
    OBJECT = "dependent object"
    SWAP = "swap"
    DBT_TEST = "dbt test"
    ROW_COUNT = "row count"
    OWN_WRITER = "own writer"


def login_name(user: str | None, role: str | None) -> str:
    """Name a user and a role in a sentence."""
    names = {"user": user, "role": role}
    return " with ".join(f"{noun} {name}" for noun, name in names.items() if name)


def login_key(user: str | None, role: str | None) -> str:
    """Name them in JSON and CSV, where programs match the value."""
    return " as ".join(filter(None, (user, role))) if user else login_name(user, role)


class Reader(Struct, frozen=True, cache_hash=True, gc=False):
    """An Airflow task, or else a Snowflake user and role."""

    user: str = ""
    role: str = ""
    label: str = ""
    """The dbt model or the dashboard that its queries name."""
    dag_id: str | None = None
    task_id: str | None = None

    @property
    def name(self) -> str:
        return self._spelled(login_key)

    def __str__(self) -> str:
        return self._spelled(login_name)

    def _spelled(self, login: Callable[[str, str], str]) -> str:
        who = f"{self.dag_id}/{self.task_id}" if self.dag_id else login(self.user, self.role)
        who = who or "an unnamed user"
        return f"{self.label} ({who})" if self.label else who

    @property
    def kind(self) -> UseKind:
        if self.label.startswith(("dbt test.", "dbt unit_test.")):
            return UseKind.DBT_TEST
        if self.dag_id or self.label.startswith("dbt"):
            return UseKind.TASK
        return UseKind.DASHBOARD if self.label else UseKind.PERSON


class Reading(Struct, frozen=True, gc=False):
    """The queries with which one reader read one table or view."""

    reader: Reader
    dataset: Dataset
    columns: tuple[str, ...]
    """Sorted. Empty stands for all of them: Snowflake did not say which."""
    queries: int
    last_read: datetime
    kind: str = "table"

    @property
    def day(self) -> date:
        return self.last_read.astimezone(UTC).date()

    def plus(self, other: Reading) -> Reading:
        """With the same reader's other queries of the same dataset."""
        columns = self.columns
        if other.columns != columns:
            columns = columns and other.columns and tuple(sorted({*columns, *other.columns}))
        return replace(
            self,
            columns=columns,
            queries=self.queries + other.queries,
            last_read=max(self.last_read, other.last_read),
        )


def summed(readings: Iterable[Reading]) -> Iterable[Reading]:
    """One for each reader, dataset and set of columns."""
    totals: dict[tuple[Reader, Dataset, tuple[str, ...]], Reading] = {}
    for reading in readings:
        key = reading.reader, reading.dataset, reading.columns
        totals[key] = totals[key].plus(reading) if key in totals else reading
    return totals.values()


def by_reader(readings: Iterable[Reading]) -> list[Reading]:
    """One for each reader and dataset, the most queries first."""
    totals: dict[tuple[Reader, Dataset], Reading] = {}
    for reading in readings:
        key = reading.reader, reading.dataset
        totals[key] = totals[key].plus(reading) if key in totals else reading
    return sorted(totals.values(), key=lambda own: (-own.queries, own.dataset, own.reader.name))


def read_object(name: str | None, domain: str | None) -> tuple[Dataset, str] | None:
    """The dataset and its kind. None for Snowflake's own objects, and for those with no name."""
    dataset, kind, hidden = identify(name, domain)
    is_built_in = dataset.space is Space.FUNCTION and len(dataset.parts) == 1
    return None if hidden or is_built_in or dataset.parts[0] == "SNOWFLAKE" else (dataset, kind)


def is_plain_read(row: Row) -> bool:
    """It read something and changed nothing."""
    changes = row.modified or row.ddl or row.query_type.startswith("TRUNCATE")
    return not changes and bool(row.direct_accessed or row.base_accessed)


class _Accessed(NamedTuple):
    """A table or view that a query read."""

    object_id: int
    dataset: Dataset
    kind: str
    columns: tuple[str, ...]


class _Query(NamedTuple):
    id_hash: int | None
    at: datetime
    reader: Reader
    accessed: tuple[_Accessed, ...]


class ReadSums:
    """Sums exported rows, in any order, as ``history/reads.py`` has Snowflake sum them.

    A statement that fills a temporary table counts as a read if its session selects from one.
    Its sources would otherwise seem to lead nowhere. Which tables are temporary is known only
    after the last row, so ask for the sums then.
    """

    def __init__(self, task_of: TaskOf = lambda _: None) -> None:
        self._task_of = task_of
        self.spans: list[tuple[datetime, datetime]] = []
        """The times of the first and last row of each file that holds reads."""
        self.lacks: set[str] = set()
        """The columns that some such file, or a row of it, lacks. A read may be missing."""
        self._present: set[str] = set()
        self._is_timeless = False
        self._span: tuple[datetime, datetime] | None = None
        self._holds_reads = False
        self._sums: dict[tuple[date, Reader, _Accessed], Reading] = {}
        self._queries = 0
        self._counted: set[int] = set()
        """Hashes of query IDs, alone and with each thing read. One query can have several rows."""
        self._session_of_temporary: dict[int, str] = {}
        self._writes_into: dict[int, list[_Query]] = defaultdict(list)
        self._shared: dict[tuple[Reader, tuple[_Accessed, ...]], _Query] = {}

    def add(self, row: Row) -> None:
        """Take any row. One with no time belongs to no day."""
        if row.at is None:
            self._is_timeless |= is_plain_read(row)
            return
        if row.direct_accessed is not None:
            self._present.add(_DIRECT)
        if row.base_accessed is not None:
            self._present.add(_BASE)
        first, last = self._span or (row.at, row.at)
        self._span = min(first, row.at), max(last, row.at)
        if row.is_temporary and row.ddl and (created := _table_id(row.ddl)) > 0:
            self._session_of_temporary[created] = row.session_id
        if is_plain_read(row):
            query = self._query(row, row.at)
            # An export of writes alone may still hold the calls of procedures.
            self._holds_reads |= any(a.dataset.space is Space.RELATION for a in query.accessed)
            self._count(query)
        elif row.modified and (row.direct_accessed or row.base_accessed):
            query = self._query(row, row.at)
            for target in row.modified:
                self._writes_into[_table_id(target)].append(query)

    def end_file(self) -> None:
        """Call this after each file's last row."""
        if self._span and self._holds_reads:
            self.spans.append(self._span)
            self.lacks |= {_DIRECT, _BASE} - self._present
            self.lacks.update(["QUERY_START_TIME"] * self._is_timeless)
        self._span, self._holds_reads, self._present, self._is_timeless = None, False, set(), False

    @property
    def queries(self) -> int:
        self._count_writes_into_temporary()
        return self._queries

    def __iter__(self) -> Iterator[Reading]:
        self._count_writes_into_temporary()
        sums: dict[tuple[date, Reader, Dataset, tuple[str, ...]], Reading] = {}
        for (day, reader, accessed), reading in self._sums.items():
            if accessed.object_id not in self._session_of_temporary:
                key = day, reader, accessed.dataset, accessed.columns
                sums[key] = sums[key].plus(reading) if key in sums else reading
        return iter(sums.values())

    def _count_writes_into_temporary(self) -> None:
        session_of = self._session_of_temporary
        selecting = {session_of.get(accessed.object_id) for _, _, accessed in self._sums}
        for table, session in session_of.items():
            if session in selecting:
                for query in self._writes_into.pop(table, ()):
                    self._count(query)

    def _query(self, row: Row, at: datetime) -> _Query:
        names: dict[tuple[int, Dataset, str], set[str | None]] = defaultdict(set)
        direct, base = row.direct_accessed or [], row.base_accessed or []
        for entry in direct if base is direct else direct + base:
            if found := read_object(entry.name, entry.domain):
                read = [column.name for column in entry.columns or ()] or [None]
                names[_table_id(entry), *found].update(read)
        accessed = tuple(
            _Accessed(*key, () if row.truncated else _columns(read)) for key, read in names.items()
        )
        reader = Reader(row.user, row.role, row.label, *self._task_of(row) or ())
        query = _Query(hash(row.query_id) if row.query_id else None, at, reader, accessed)
        # A job runs the same query again and again, and its writes are held until the last row.
        like = self._shared.setdefault((reader, accessed), query)
        return _Query(query.id_hash, at, like.reader, like.accessed)

    def _count(self, query: _Query) -> None:
        self._queries += self._is_new(query)
        for accessed in query.accessed:
            if self._is_new(query, accessed):
                reading = Reading(
                    query.reader, accessed.dataset, accessed.columns, 1, query.at, accessed.kind
                )
                key = reading.day, query.reader, accessed
                self._sums[key] = self._sums[key].plus(reading) if key in self._sums else reading

    def _is_new(self, query: _Query, accessed: _Accessed | None = None) -> bool:
        if query.id_hash is None:
            return True
        key = hash((query.id_hash, accessed))
        is_new = key not in self._counted
        self._counted.add(key)
        return is_new


def _table_id(entry: RecordedObject | RecordedDdl) -> int:
    """IDs are unique only within a domain, so a stage or a function may have a table's."""
    is_table = (entry.domain or "table").lower().endswith(("table", "view"))
    return object_id(entry.id) if is_table else 0


def _columns(names: set[str | None]) -> tuple[str, ...]:
    if None in names or MARK in names:
        return ()
    return tuple(sorted(map(sys.intern, filter(None, names))))


PRIVACY_CATEGORY = ("SNOWFLAKE", "CORE", "PRIVACY_CATEGORY")
"""The tag that Snowflake's classification gives to personal data."""

Path = tuple[str, ...]
"""As much of database, schema, table and column as names something. Empty for the account."""


class Ended(StrEnum):
    DROPPED = "dropped"
    """Snowflake says that its object was dropped or replaced."""
    UNLISTED = "unlisted"
    """Snowflake no longer lists it. It was unset, or its object went."""


class Tag(Struct, frozen=True, order=True, omit_defaults=True):
    name: tuple[str, ...]
    value: str
    set_on: Path
    ended: Ended | None = None


class MaskingPolicy(Struct, frozen=True, order=True):
    name: tuple[str, ...]
    set_on: Path


def path_of(column: Column) -> Path:
    return column.dataset.parts if column.name == WHOLE else (*column.dataset.parts, column.name)


def ancestors(path: Path) -> list[Path]:
    """The path itself, then all that it inherits from."""
    return [path[:length] for length in range(len(path), -1, -1)]


class Governance:
    """One account's tags and masking policies."""

    def __init__(self, tags: Iterable[Tag], policies: Iterable[MaskingPolicy]) -> None:
        tags = list(tags)
        self.tags = sorted(tag for tag in tags if not tag.ended)
        self.former = [tag for tag in tags if tag.ended]
        self._tags: dict[Path, list[Tag]] = defaultdict(list)
        for tag in self.tags:
            self._tags[tag.set_on].append(tag)
        self._policies = {policy.set_on: policy for policy in sorted(policies)}

    def tags_of(self, column: Column) -> tuple[Tag, ...]:
        """Its own, and those that it inherits. Of one tag, the nearest values count."""
        found: list[Tag] = []
        for path in ancestors(path_of(column)):
            nearer = {tag.name for tag in found}
            found += (tag for tag in self._tags.get(path, ()) if tag.name not in nearer)
        return tuple(found)

    def policy_of(self, column: Column) -> MaskingPolicy | None:
        return self._policies.get(path_of(column))
