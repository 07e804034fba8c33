"""Reads, summed by day. The tables stand apart from the graph's, and share only its dataset IDs.

One row holds all of a day's sums for one dataset. A row for each reader would take several times
the room, and every question asks for all of a dataset's readers anyway.
"""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, date, datetime, time
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace
from sqlalchemy import (
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Date,
    Index,
    LargeBinary,
    Row,
    Table,
    Text,
    delete,
    func,
    insert,
    literal,
    select,
    true,
)

from airflow_snowlineage.lineage.model import Dataset, Space
from airflow_snowlineage.lineage.reads import Reader, Reading, summed
from airflow_snowlineage.store.graph.keys import dataset_id, digest, fold
from airflow_snowlineage.store.schema import (
    Id,
    UtcDateTime,
    batches,
    dialect_insert,
    metadata,
    upsert,
)
from airflow_snowlineage.store.task_reads import task_readings

readers = Table(
    "readers",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("user_name", Text, nullable=False),
    Column("role_name", Text, nullable=False),
    Column("label", Text, nullable=False),
    Column("dag_id", Text),
    Column("task_id", Text),
    Column("last_read", UtcDateTime, nullable=False),
)

# These outlive their sums, so that an answer can say when a dataset was last read.
read_datasets = Table(
    "read_datasets",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("account", Text, nullable=False),
    Column("name", LargeBinary, nullable=False),  # Backwards, so that the index finds an ending.
    Column("dataset", LargeBinary, nullable=False),
    Column("kind", Text, nullable=False),
    Column("columns", LargeBinary, nullable=False),
    Column("last_read", UtcDateTime, nullable=False),
    Index("read_datasets_by_name", "name"),
)

read_sums = Table(
    "read_sums",
    metadata,
    Column("dataset_id", Id, primary_key=True),
    Column("day", Date, primary_key=True),
    Column("account", Text, nullable=False),
    Column("sums", LargeBinary, nullable=False),
    Index("read_sums_by_day", "day", "account"),
)

read_days = Table(
    "read_days",
    metadata,
    Column("account", Text, primary_key=True),
    Column("day", Date, primary_key=True),
    Column("is_whole", Boolean, nullable=False),
    Column("from_file", Boolean, nullable=False),
)


class ReadDay(NamedTuple):
    """A day, in UTC, whose reads the store has."""

    account: str
    day: date
    is_whole: bool
    """False for a day that had not ended. Its readers count, but it is not covered."""
    from_file: bool = False


class ReadDataset(NamedTuple):
    account: str
    dataset: Dataset
    kind: str
    columns: tuple[str, ...]
    """All that have ever been read."""
    last_read: datetime


class _Sum(Struct, array_like=True, gc=False):
    reader_id: int
    columns: tuple[str, ...]
    queries: int
    last_read: int
    """In seconds since 1970."""


_SUMS = msgspec.msgpack.Decoder(list[_Sum])
_DATASET = msgspec.msgpack.Decoder(Dataset)


class PackedReads:
    """Some readings of one account, made ready before the store is locked."""

    def __init__(self, account: str, readings: Iterable[Reading]) -> None:
        self.account = account
        self.sums: dict[int, list[_Sum]] = defaultdict(list)
        self._readers: dict[Reader, tuple[int, datetime]] = {}
        self._datasets: dict[int, Reading] = {}
        for reading in summed(readings):
            self._add(reading)
        self.packed = {id_: _pack(sums) for id_, sums in self.sums.items()}

    def _add(self, reading: Reading) -> None:
        at, id_ = reading.last_read, dataset_id(self.account, reading.dataset)
        reader_id, last = self._readers.get(reading.reader) or (digest(astuple(reading.reader)), at)
        self._readers[reading.reader] = reader_id, max(last, at)
        if id_ not in self._datasets or self._datasets[id_].last_read < at:
            self._datasets[id_] = reading
        self.sums[id_].append(
            _Sum(reader_id, reading.columns, reading.queries, int(at.timestamp()))
        )

    def save_readers(self, conn: Connection) -> None:
        people = [
            # PostgreSQL's text cannot hold a NUL.
            (id_, *(text and text.replace("\0", "") for text in astuple(own)), at)
            for own, (id_, at) in self._readers.items()
        ]
        if people:
            new = dialect_insert(conn, readers)
            keep_latest = new.on_conflict_do_update(
                index_elements=["id"],
                set_={"last_read": new.excluded.last_read},
                where=readers.c.last_read < new.excluded.last_read,
            )
            conn.execute(
                keep_latest, [dict(zip(readers.c.keys(), own, strict=True)) for own in people]
            )

    def save_datasets(self, conn: Connection) -> None:
        """So that what is only ever read can be found by name."""
        known, rows = datasets_by_id(conn, self._datasets), []
        for id_, latest in self._datasets.items():
            columns = {name for own in self.sums[id_] for name in own.columns}
            kind, last_read = latest.kind, latest.last_read
            if before := known.get(id_):
                columns.update(before.columns)
                last_read, kind = max((last_read, kind), (before.last_read, before.kind))
            rows.append(
                {
                    "id": id_,
                    "account": self.account,
                    "name": _backwards(".".join(latest.dataset.parts)),
                    "dataset": msgspec.msgpack.encode(latest.dataset),
                    "kind": kind,
                    "columns": msgspec.msgpack.encode(sorted(columns)),
                    "last_read": last_read,
                }
            )
        upsert(conn, read_datasets, rows)


def save_day(conn: Connection, day: ReadDay, reads: PackedReads) -> None:
    """A whole day from Snowflake replaces all else, and is final. Others only raise counts."""
    found = conn.execute(select(read_days).filter_by(account=day.account, day=day.day)).first()
    known = found and ReadDay(*found)
    packed = dict(reads.packed)
    if day.is_whole and not day.from_file:
        conn.execute(delete(read_sums).filter_by(account=day.account, day=day.day))
    elif known and known.is_whole and not known.from_file:
        return
    elif known:
        day = known if known.is_whole else day
        stored = select(read_sums.c.dataset_id, read_sums.c.sums)
        for id_, sums in conn.execute(stored.filter_by(account=day.account, day=day.day)):
            if id_ in packed and packed[id_] != sums:
                packed[id_] = _pack(_highest([*_unpack(sums), *reads.sums[id_]]))
    reads.save_readers(conn)
    reads.save_datasets(conn)
    common = {"day": day.day, "account": day.account}
    upsert(conn, read_sums, [{"dataset_id": i, **common, "sums": s} for i, s in packed.items()])
    upsert(conn, read_days, [day._asdict()])


def list_days(conn: Connection, account: str | None = None) -> list[ReadDay]:
    """Oldest first."""
    find = select(read_days).order_by(read_days.c.day)
    rows = conn.execute(find if account is None else find.filter_by(account=account))
    return [ReadDay(*row) for row in rows]


def readings_of(
    conn: Connection, dataset_ids: Iterable[int], since: date = date.min
) -> Iterator[tuple[int, list[Reading]]]:
    """Each dataset that has been read since that day, with a total for each reader and columns.

    They come from the daily sums, and from what tasks reported.
    """
    people: dict[int, Reader] = {}
    for batch in batches(dataset_ids, 100):
        totals = _totals(conn, batch, since)
        named = datasets_by_id(conn, totals)
        wanted = {own.reader_id for sums in totals.values() for own in sums} - people.keys()
        for some in batches(wanted):
            rows = conn.execute(select(readers).where(readers.c.id.in_(some)))
            people.update((row.id, Reader(*row[1:-1])) for row in rows)
        reported: dict[int, list[Reading]] = defaultdict(list)
        for id_, reading in task_readings(conn, batch, datetime.combine(since, time(), UTC)):
            reported[id_].append(reading)
        for id_ in sorted(totals.keys() | reported.keys()):
            found = (
                _reading(own, people[own.reader_id], named[id_]) for own in totals.get(id_, ())
            )
            yield id_, reported[id_] + [own for own in found if not _is_among(own, reported[id_])]


def _is_among(summed: Reading, reported: Iterable[Reading]) -> bool:
    """What tasks read is in the sums too: under a task that its tag names, or its user."""
    covering = [own for own in reported if own.plus(summed).columns == own.columns]
    if summed.reader.dag_id:
        return any(own.reader == summed.reader for own in covering)
    same = [
        own
        for own in covering
        if replace(own.reader, dag_id=None, task_id=None) == summed.reader
        and own.columns == summed.columns
    ]
    is_no_later = any(summed.last_read <= own.last_read for own in same)
    return is_no_later and summed.queries <= sum(own.queries for own in same)


def queries_by_day(conn: Connection, id_: int, since: date) -> dict[date, int]:
    """How often one dataset was read on each day that it was."""
    find = select(read_sums.c.day, read_sums.c.sums).filter_by(dataset_id=id_)
    rows = conn.execute(find.where(read_sums.c.day >= since))
    return {day: sum(own.queries for own in _unpack(sums)) for day, sums in rows}


def datasets_by_id(conn: Connection, ids: Iterable[int]) -> dict[int, ReadDataset]:
    find = select(read_datasets)
    return {
        row.id: _read_dataset(row)
        for batch in batches(ids)
        for row in conn.execute(find.where(read_datasets.c.id.in_(batch)))
    }


def find_datasets(
    conn: Connection, text: str, *, at_end: bool = False, limit: int | None = None
) -> list[ReadDataset]:
    """Those with the text in their full names, in any case."""
    name, wanted = read_datasets.c.name, _backwards(text)
    fits: ColumnElement[bool] = name.between(wanted, wanted + b"\xff")
    if not at_end:
        position = func.instr if conn.dialect.name == "sqlite" else func.pg_catalog.position
        fits = position(name, literal(wanted, LargeBinary)) > 0 if wanted else true()
    found = conn.execute(select(read_datasets).where(fits).order_by(name).limit(limit))
    return list(map(_read_dataset, found))


def delete_reads(conn: Connection, before: date) -> None:
    """Forget earlier days, and whoever has not read since."""
    conn.execute(delete(read_sums).where(read_sums.c.day < before))
    midnight = datetime(before.year, before.month, before.day, tzinfo=UTC)
    conn.execute(delete(readers).where(readers.c.last_read < midnight))
    conn.execute(delete(read_days).where(read_days.c.day < before))


def forget_unnamed(conn: Connection, days: Iterable[date]) -> None:
    """Forget what was loaded for these days under no account, now that it has one."""
    unnamed = {own.day for own in list_days(conn, "")}.intersection(days)
    for day in unnamed:
        for table in (read_sums, read_days):
            conn.execute(delete(table).filter_by(account="", day=day))
    if unnamed:
        unread = read_datasets.c.id.not_in(select(read_sums.c.dataset_id).filter_by(account=""))
        conn.execute(delete(read_datasets).filter_by(account="").where(unread))


def copy_reader_totals(source: Connection, target: Connection, *, user_names: bool = False) -> None:
    """Fill an empty store with each reader's totals, kept under the last day that it read."""
    if days := [day._asdict() for day in list_days(source)]:
        target.execute(insert(read_days), days)
    named = datasets_by_id(source, source.scalars(select(read_datasets.c.id)).all())
    for id_, readings in readings_of(source, named):
        if not user_names:
            readings = [replace(own, reader=replace(own.reader, user="")) for own in readings]
        if named[id_].dataset.space is Space.LOCATION:
            continue  # Its path may name a person, and no verdict rests on who read a file.
        reads = PackedReads(named[id_].account, readings)
        reads.save_readers(target)
        reads.save_datasets(target)
        by_day = defaultdict(list)
        for total in reads.sums[id_]:
            by_day[datetime.fromtimestamp(total.last_read, UTC).date()].append(total)
        row = {"dataset_id": id_, "account": reads.account}
        rows = [{**row, "day": day, "sums": _pack(sums)} for day, sums in by_day.items()]
        target.execute(insert(read_sums), rows)


def _totals(conn: Connection, dataset_ids: Collection[int], since: date) -> dict[int, list[_Sum]]:
    find = select(read_sums.c.dataset_id, read_sums.c.sums).where(
        read_sums.c.dataset_id.in_(dataset_ids), read_sums.c.day >= since
    )
    totals: dict[int, dict[tuple[int, tuple[str, ...]], _Sum]] = defaultdict(dict)
    for id_, sums in conn.execute(find):
        for own in _unpack(sums):
            if (total := totals[id_].setdefault((own.reader_id, own.columns), own)) is not own:
                total.queries += own.queries
                total.last_read = max(total.last_read, own.last_read)
    return {id_: list(sums.values()) for id_, sums in totals.items()}


def _highest(sums: Iterable[_Sum]) -> list[_Sum]:
    """Two sources may have counted the same queries, so their counts are not added."""
    kept: dict[tuple[int, tuple[str, ...]], _Sum] = {}
    for own in sums:
        other = kept.get((own.reader_id, own.columns), own)
        kept[own.reader_id, own.columns] = replace(
            own,
            queries=max(own.queries, other.queries),
            last_read=max(own.last_read, other.last_read),
        )
    return list(kept.values())


def _reading(own: _Sum, reader: Reader, read: ReadDataset) -> Reading:
    at = datetime.fromtimestamp(own.last_read, UTC)
    return Reading(reader, read.dataset, own.columns, own.queries, at, read.kind)


def _read_dataset(row: Row[Any]) -> ReadDataset:
    columns = tuple(msgspec.msgpack.decode(row.columns))
    return ReadDataset(row.account, _DATASET.decode(row.dataset), row.kind, columns, row.last_read)


def _backwards(name: str) -> bytes:
    return fold(name)[::-1]


def _pack(sums: list[_Sum]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(sorted(sums, key=astuple)))


def _unpack(packed: bytes) -> list[_Sum]:
    return _SUMS.decode(zlib.decompress(packed))
