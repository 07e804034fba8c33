"""Who read what: sums for each day, and what each task attempt selected.

One row holds all of a day's sums for one dataset. A row for each reader would take several times
the room, and every question asks for all of a dataset's readers anyway.
"""

from __future__ import annotations

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace
from sqlalchemy import (
    Connection,
    Row,
    delete,
    func,
    insert,
    select,
    update,
)

from airflow_snowlineage.lineage.accesses import Access, How, Seen
from airflow_snowlineage.lineage.model import Dataset, Space
from airflow_snowlineage.lineage.usage import Reader, Reading, UseKind, summed
from airflow_snowlineage.store.accesses import dashboard_of, save_accesses
from airflow_snowlineage.store.accounts import Covers, Span, add_coverage, list_coverage
from airflow_snowlineage.store.database import batches, dialect_insert, upsert
from airflow_snowlineage.store.datasets import (
    StoredDataset,
    dataset_id,
    decode_dataset,
    digest,
    find_datasets,
    read_datasets,
    save_datasets,
)
from airflow_snowlineage.store.records import Scope
from airflow_snowlineage.store.tables import (
    AWAITS_READS,
    attempts,
    coverage,
    datasets,
    queries,
    readers,
    reads,
    task_reads,
)
from airflow_snowlineage.store.tasks import lock_queries

_decode_columns = msgspec.json.Decoder(tuple[str, ...]).decode
_TASK_READS = task_reads.join(datasets, datasets.c.id == task_reads.c.dataset_id)
_NAMED = select(task_reads, *datasets.c["account", "dataset", "kind"]).select_from(_TASK_READS)


class UnfetchedRead(NamedTuple):
    query_id: str
    started_at: datetime
    ended_at: datetime


class AttemptRead(NamedTuple):
    attempt_id: int
    account: str
    dataset: Dataset
    first_read: datetime


def unfetched_reads(conn: Connection, accounts: Collection[str], limit: int) -> list[UnfetchedRead]:
    """The newest, oldest first."""
    find = select(queries.c.query_id, queries.c.started_at, queries.c.ended_at)
    find = find.where(AWAITS_READS, queries.c.account.in_(accounts))
    rows = conn.execute(find.order_by(queries.c.started_at.desc()).limit(limit)).all()
    return [UnfetchedRead(*row) for row in reversed(rows)]


def save_reads(conn: Connection, account: str, found: Mapping[str, Iterable[Reading]]) -> None:
    """Add each query's readings to its attempt's, once, and stop asking for the query."""
    fresh = [query for query in lock_queries(conn, found).values() if query.needs_reads]
    sums: dict[tuple[int, int, str], tuple[Reading, datetime]] = {}
    for batch in batches({query.attempt_id for query in fresh}):
        for row in conn.execute(_NAMED.where(task_reads.c.attempt_id.in_(batch))):
            sums[row.attempt_id, row.dataset_id, row.label] = _reading(row), row.first_read

    changed = set()
    for query in fresh:
        for reading in found[query.query_id]:
            key = query.attempt_id, dataset_id(account, reading.dataset), reading.reader.label
            first = reading.last_read
            if before := sums.get(key):
                reading, first = before[0].plus(reading), min(before[1], first)
            sums[key] = reading, first
            changed.add(key)
    PackedReads(account, (sums[key][0] for key in changed)).save_datasets(conn)
    upsert(conn, task_reads, [_row(*key, *sums[key]) for key in changed])
    for ids in batches(query.query_id for query in fresh):
        conn.execute(update(queries).where(queries.c.query_id.in_(ids)).values(needs_reads=False))


def task_readings(
    conn: Connection, dataset_ids: Iterable[int], since: datetime
) -> Iterator[tuple[int, Reading]]:
    """Totals for each task, dataset and set of columns, each after its dataset's ID."""
    names = ("dataset_id", "column_names", "user_name", "role_name", "label")
    alike = (
        attempts.c.dag_id,
        attempts.c.task_id,
        datasets.c.dataset,
        datasets.c.kind,
        *(task_reads.c[name] for name in names),
    )
    totals = (
        select(
            *alike,
            func.sum(task_reads.c.queries).label("queries"),
            func.max(task_reads.c.last_read).label("last_read"),
        )
        .select_from(_TASK_READS.join(attempts))
        .where(task_reads.c.last_read >= since)
        .group_by(*alike)
    )
    for batch in batches(dataset_ids):
        for row in conn.execute(totals.where(task_reads.c.dataset_id.in_(batch))).all():
            yield row.dataset_id, _reading(row, row.dag_id, row.task_id)


def reads_of_attempts(conn: Connection, attempt_ids: Iterable[int]) -> list[AttemptRead]:
    return [
        AttemptRead(row.attempt_id, row.account, decode_dataset(row.dataset), row.first_read)
        for batch in batches(attempt_ids)
        for row in conn.execute(_NAMED.where(task_reads.c.attempt_id.in_(batch)))
    ]


def reads_in(
    conn: Connection, instances: Collection[Scope]
) -> dict[Scope, list[tuple[datetime, Reading]]]:
    """What each task instance read, each after the time at which it first did."""
    key = [attempts.c[name] for name in Scope.__struct_fields__]
    find = _NAMED.add_columns(*key).join(attempts)
    found: dict[Scope, list[tuple[datetime, Reading]]] = {}
    for batch in map(set, batches(instances, 300)):
        # Three lists, and not one of tuples, so that the index on the attempts' key is used.
        near = (column.in_({getattr(each, column.name) for each in batch}) for column in key[:3])
        for row in conn.execute(find.where(*near)):
            if (instance := Scope(*row[-len(key) :])) in batch:
                found.setdefault(instance, []).append((row.first_read, _reading(row)))
    return found


def _reading(row: Row[Any], dag_id: str | None = None, task_id: str | None = None) -> Reading:
    return Reading(
        Reader(row.user_name, row.role_name, row.label, dag_id, task_id),
        decode_dataset(row.dataset),
        _decode_columns(row.column_names),
        int(row.queries),
        row.last_read,
        row.kind,
    )


def _row(
    attempt_id: int, id_: int, label: str, reading: Reading, first_read: datetime
) -> dict[str, Any]:
    return {
        "attempt_id": attempt_id,
        "dataset_id": id_,
        "label": label,
        "column_names": msgspec.json.encode(reading.columns).decode(),
        "user_name": reading.reader.user,
        "role_name": reading.reader.role,
        "queries": reading.queries,
        "first_read": first_read,
        "last_read": reading.last_read,
    }


class ReadDay(NamedTuple):
    """A day, in UTC, whose reads the store has."""

    account: str
    day: date
    is_whole: bool
    """False for a day that had not ended. Its readers count, but it is not covered."""
    from_file: bool = False

    @property
    def is_summed(self) -> bool:
        """Whether Snowflake has summed all of it."""
        return self.is_whole and not self.from_file


class _Sum(Struct, array_like=True, gc=False):
    reader_id: int
    columns: tuple[str, ...]
    queries: int
    last_read: int
    """In seconds since 1970."""


_SUMS = msgspec.msgpack.Decoder(list[_Sum])


class PackedReads:
    """Some readings of one account, made ready before the store is locked."""

    def __init__(self, account: str, readings: Iterable[Reading]) -> None:
        self.account = account
        self.sums: dict[int, list[_Sum]] = defaultdict(list)
        self._readers: dict[Reader, tuple[int, datetime]] = {}
        self._datasets: dict[int, Reading] = {}
        self._shown: dict[tuple[str, Dataset], Reading] = {}
        for reading in summed(readings):
            self._add(reading)
            if reading.reader.kind is UseKind.DASHBOARD:
                key = reading.reader.label, reading.dataset
                self._shown[key] = self._shown[key].plus(reading) if key in self._shown else reading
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

    def save_dashboards(self, conn: Connection) -> None:
        """The sums are found by table, so this is the way from a dashboard to its tables."""
        seen = (
            Seen(Access(dashboard_of(label), How.SHOWS, own.columns, table), *[own.last_read] * 2)
            for (label, table), own in self._shown.items()
            if table.space is Space.RELATION
        )
        save_accesses(conn, self.account, seen)

    def save_datasets(self, conn: Connection) -> None:
        """So that what is only ever read can be found by name."""
        known, values = read_datasets(conn, self._datasets), {}
        for id_, latest in self._datasets.items():
            columns = {name for own in self.sums[id_] for name in own.columns}
            kind, last_read = latest.kind, latest.last_read
            if (before := known.get(id_)) and before.last_read and before.kind:
                columns.update(before.columns)
                last_read, kind = max((last_read, kind), (before.last_read, before.kind))
            read_columns = msgspec.msgpack.encode(sorted(columns))
            values[latest.dataset] = {
                "kind": kind,
                "read_columns": read_columns,
                "last_read": last_read,
            }
        save_datasets(conn, self.account, values)


def save_day(conn: Connection, day: ReadDay, new: PackedReads) -> None:
    """The first whole day from Snowflake replaces all else. Others only add readers or counts."""
    known = next((own for own in list_days(conn, day.account) if own.day == day.day), None)
    packed, key = dict(new.packed), {"account": day.account, "day": day.day}
    if day.is_summed and not (known and known.is_summed):
        conn.execute(delete(reads).filter_by(**key))
    elif known:
        day = known if known.is_whole else day
        for id_, sums in conn.execute(select(reads.c.dataset_id, reads.c.sums).filter_by(**key)):
            if id_ in packed and packed[id_] != sums:
                packed[id_] = _pack(_highest([*_unpack(sums), *new.sums[id_]]))
    new.save_readers(conn)
    new.save_dashboards(conn)
    new.save_datasets(conn)
    upsert(conn, reads, [{"dataset_id": id_, **key, "sums": sums} for id_, sums in packed.items()])
    _note_day(conn, day)


def cover_days(conn: Connection, account: str, days: Collection[date]) -> None:
    """Record that loaded files hold all of these days."""
    for known in list_days(conn, account):
        if known.day in days and not known.is_whole:
            _note_day(conn, ReadDay(account, known.day, is_whole=True, from_file=True))


def reopen_days(conn: Connection, account: str, days: Collection[date]) -> None:
    """Record that these days must be summed again. Until then, their readers still count."""
    for known in list_days(conn, account) if days else ():
        if known.day in days and known.is_summed:
            _note_day(conn, known._replace(is_whole=False))


def _note_day(conn: Connection, day: ReadDay) -> None:
    start = _midnight(day.day)
    conn.execute(_FORGET_DAYS.filter_by(account=day.account, started_at=start))
    span = Span(day.account, start, start + timedelta(days=1, microseconds=-1), day.from_file)
    add_coverage(conn, Covers.READS if day.is_whole else Covers.SOME_READS, span)


_FORGET_DAYS = delete(coverage).where(coverage.c.kind.in_((Covers.READS, Covers.SOME_READS)))


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)


def list_days(conn: Connection, account: str | None = None) -> list[ReadDay]:
    """Return the days whose reads the store has, oldest first."""
    days = (
        ReadDay(span.account, span.start.date(), kind is Covers.READS, span.from_file)
        for kind in (Covers.READS, Covers.SOME_READS)
        for span in list_coverage(conn, kind, account)
    )
    return sorted(days, key=lambda own: own.day)


def readings_of(
    conn: Connection, dataset_ids: Iterable[int], since: date = date.min
) -> Iterator[tuple[int, list[Reading]]]:
    """Each dataset that has been read since that day, with a total for each reader and columns.

    They come from the daily sums, and from what tasks reported.
    """
    people: dict[int, Reader] = {}
    for batch in batches(dataset_ids, 100):
        totals = _totals(conn, batch, since)
        named = read_datasets(conn, totals)
        wanted = {own.reader_id for sums in totals.values() for own in sums} - people.keys()
        for some in batches(wanted):
            rows = conn.execute(select(readers).where(readers.c.id.in_(some)))
            people.update((row.id, Reader(*row[1:-1])) for row in rows)
        reported: dict[int, list[Reading]] = defaultdict(list)
        for id_, reading in task_readings(conn, batch, _midnight(since)):
            reported[id_].append(reading)
        for id_ in sorted(totals.keys() | reported.keys()):
            found = (
                _summed_reading(own, people[own.reader_id], named[id_])
                for own in totals.get(id_, ())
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


def dashboard_labels(conn: Connection) -> list[str]:
    labels = conn.scalars(select(readers.c.label).where(readers.c.dag_id.is_(None)).distinct())
    return [label for label in labels if Reader(label=label).kind is UseKind.DASHBOARD]


def queries_by_day(conn: Connection, id_: int, since: date) -> dict[date, int]:
    """How often one dataset was read on each day that it was."""
    find = select(reads.c.day, reads.c.sums).filter_by(dataset_id=id_)
    rows = conn.execute(find.where(reads.c.day >= since))
    return {day: sum(own.queries for own in _unpack(sums)) for day, sums in rows}


def delete_reads(conn: Connection, before: date) -> None:
    """Forget earlier days, and whoever has not read since."""
    conn.execute(delete(reads).where(reads.c.day < before))
    conn.execute(delete(readers).where(readers.c.last_read < _midnight(before)))
    conn.execute(_FORGET_DAYS.where(coverage.c.started_at < _midnight(before)))


def forget_unnamed(conn: Connection, days: Iterable[date]) -> None:
    """Forget what was loaded for these days under no account, now that it has one."""
    unnamed = {own.day for own in list_days(conn, "")}.intersection(days)
    for day in unnamed:
        conn.execute(delete(reads).filter_by(account="", day=day))
        conn.execute(_FORGET_DAYS.filter_by(account="", started_at=_midnight(day)))
    if unnamed:
        unread = datasets.c.id.not_in(select(reads.c.dataset_id).filter_by(account=""))
        chosen = update(datasets).filter_by(account="").where(unread)
        conn.execute(chosen.values(kind=None, read_columns=None, last_read=None))


def copy_reader_totals(source: Connection, target: Connection, *, user_names: bool = False) -> None:
    """Fill an empty store with each reader's totals, kept under the last day that it read."""
    # A location's path may name a person, and no verdict rests on who read a file.
    read = (own for own in find_datasets(source) if own.last_read)
    named = {own.id: own for own in read if own.dataset.space is not Space.LOCATION}
    for id_, readings in readings_of(source, named):
        if not user_names:
            readings = [replace(own, reader=replace(own.reader, user="")) for own in readings]
        totals = PackedReads(named[id_].account, readings)
        totals.save_readers(target)
        totals.save_datasets(target)
        by_day = defaultdict(list)
        for total in totals.sums[id_]:
            by_day[datetime.fromtimestamp(total.last_read, UTC).date()].append(total)
        row = {"dataset_id": id_, "account": totals.account}
        rows = [{**row, "day": day, "sums": _pack(sums)} for day, sums in by_day.items()]
        target.execute(insert(reads), rows)


def _totals(conn: Connection, dataset_ids: Collection[int], since: date) -> dict[int, list[_Sum]]:
    find = select(reads.c.dataset_id, reads.c.sums).where(
        reads.c.dataset_id.in_(dataset_ids), reads.c.day >= since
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


def _summed_reading(own: _Sum, reader: Reader, read: StoredDataset) -> Reading:
    at = datetime.fromtimestamp(own.last_read, UTC)
    return Reading(reader, read.dataset, own.columns, own.queries, at, read.kind or "table")


def _pack(sums: list[_Sum]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(sorted(sums, key=astuple)))


def _unpack(packed: bytes) -> list[_Sum]:
    return _SUMS.decode(zlib.decompress(packed))
