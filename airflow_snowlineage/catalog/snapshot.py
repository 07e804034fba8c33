"""A small new store with what is current, for CI. It is filled only from the fields listed here."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import (
    URL,
    Connection,
    Select,
    Table,
    func,
    insert,
    select,
)

from airflow_snowlineage.catalog.gaps import gaps_in_runs
from airflow_snowlineage.catalog.graph import VisibleGraph
from airflow_snowlineage.catalog.record import Record
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.accesses import Seen
from airflow_snowlineage.lineage.model import Column, Dataset, Field, Route, Space
from airflow_snowlineage.lineage.objects import bucket_of
from airflow_snowlineage.lineage.rewrite import renamed
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store import tables
from airflow_snowlineage.store.accesses import every_access, save_accesses
from airflow_snowlineage.store.accounts import Covers, list_accounts, unreadable_writes
from airflow_snowlineage.store.database import (
    Meta,
    Store,
    batches,
    insert_new,
    read_meta,
    save_meta,
)
from airflow_snowlineage.store.datasets import DEPENDENTS, dataset_id
from airflow_snowlineage.store.derived import GraphWriter
from airflow_snowlineage.store.gaps import (
    Gap,
    GapKind,
    note_patterns,
    patterns_in,
    save_gaps,
    stored_gaps,
)
from airflow_snowlineage.store.graph import datasets_of, read_flows, read_summaries
from airflow_snowlineage.store.reads import copy_reader_totals, list_days
from airflow_snowlineage.store.records import DagTask
from airflow_snowlineage.store.tasks import dag_tasks, save_dag

Row = Mapping[Any, Any]

_BATCH = 10_000

ALLOWED: dict[Table, str] = {
    tables.accounts: "key namespace organization name locator identifier",
    tables.dags: "dag_id seen_at",
    tables.datasets: "id account dataset name fields kind table_id digest unparsed_at notes",
    tables.coverage: "account kind started_at ended_at from_file",
    tables.writers: "id flow_id target_id dag_id task_id user_name role_name label incomplete "
    "retires drops keeps_rows only_read published was_work_table doubt through required_dags route",
    tables.observations: "writer_id at dag_id seen_at",
}


def make_snapshot(
    store: Store, settings: Settings | None = None, *, user_names: bool = False
) -> bytes:
    """The contents of one SQLite file."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "snapshot.db")
        with (
            Store.open(URL.create("sqlite", database=str(path))) as snapshot,
            store.reading() as source,
            snapshot.writing() as target,
        ):
            _add(target, tables.accounts, source.execute(_allowed(tables.accounts)).mappings())
            spans = _allowed(tables.coverage).where(tables.coverage.c.kind.in_(Covers))
            _add(target, tables.coverage, source.execute(spans).mappings())
            _copy_datasets(source, target)
            save_meta(target, Meta.SNAPSHOT, True)
            _copy_gaps(source, target, settings or Settings())
            _copy_accesses(source, target, user_names)
            _copy_dags(source, target)
            _copy_graph(source, target, user_names)
            copy_reader_totals(source, target, user_names=user_names)
        with closing(sqlite3.connect(path)) as database:
            database.execute("VACUUM")
        return path.read_bytes()


def require_runs(conn: Connection) -> None:
    if read_meta(conn, Meta.SNAPSHOT, bool):
        raise InputError("a snapshot holds no runs. Give --store the store that it was made from.")


def _copy_datasets(source: Connection, target: Connection) -> None:
    """Copy the typed columns and the views. The graph and the reads bring their own names."""
    own = tables.datasets.c
    find = _allowed(tables.datasets).where(
        own.fields.is_not(None) | own.digest.is_not(None) | own.kind.in_(DEPENDENTS)
    )
    rows = source.execute(find).mappings()
    _add(
        target,
        tables.datasets,
        ({**row, "fields": _without_comments(row["fields"])} for row in rows),
    )


def _without_comments(fields: str | None) -> str | None:
    known = msgspec.json.decode(fields or "[]", type=list[Field])
    return fields and msgspec.json.encode([Field(own.name, own.type) for own in known]).decode()


def _copy_dags(source: Connection, target: Connection) -> None:
    for dag_id, seen_at in source.execute(_allowed(tables.dags)).all():
        if seen_at is None:
            continue
        tasks = (dag_tasks(source, dag_id) or {}).values()
        save_dag(
            target, dag_id, tuple(DagTask(t.task_id, t.upstream, t.owners) for t in tasks), seen_at
        )


def _copy_gaps(source: Connection, target: Connection, settings: Settings) -> None:
    """Store what production would work out from its runs. Query IDs and paths stay behind."""
    view = VisibleGraph(source, None)
    days = list_days(source)
    for account in {"", *(own.account for own in days), *(a.key for a in list_accounts(source))}:
        gaps = stored_gaps(source, account)
        gaps += gaps_in_runs(Record(view, account, len(days) or 1))
        unreadable = enumerate(unreadable_writes(source, account))
        gaps += (Gap(GapKind.UNREADABLE, str(n), write.started_at) for n, write in unreadable)
        if not patterns_in((), settings):
            gaps = [gap for gap in gaps if gap.kind is not GapKind.PATTERNS_UNKNOWN]
        save_gaps(target, account, map(_without_paths, gaps))
        # CI has no airflow.cfg to say what production leaves out now.
        note_patterns(target, account, settings, [datetime.now(UTC).date()])


def _without_paths(gap: Gap) -> Gap:
    return replace(gap, names=frozenset(Column(bucket_of(n.dataset), n.name) for n in gap.names))


def _copy_accesses(source: Connection, target: Connection, user_names: bool) -> None:
    by_account: dict[str, list[Seen]] = defaultdict(list)
    for account, seen in every_access(source):
        access = seen.access
        by = access.by if user_names else replace(access.by, user="")
        access = replace(access, other=access.other and bucket_of(access.other), by=by, shape_id=0)
        by_account[account].append(replace(seen, access=access))
    for account, every in by_account.items():
        save_accesses(target, account, every)


def _copy_graph(source: Connection, target: Connection, user_names: bool) -> None:
    writers, observations = _needed_writes(source)
    owned = read_flows(source, {writer["flow_id"] for writer in writers})
    graphs = {account: GraphWriter(account) for account, _ in owned.values()}
    rows, numbers = [], {}
    for number, writer in enumerate(writers, start=1):
        account, flow = owned[writer["flow_id"]]
        places = tuple((own, bucket_of(own)) for own in sorted(datasets_of(flow)))
        flow = renamed(flow, places)
        through = writer["through"] and msgspec.msgpack.decode(writer["through"], type=Dataset)
        # A writer's ID is a hash of its user's name, among other things, so it is not kept.
        numbers[writer["id"]] = number
        rows.append(
            {
                **writer,
                "id": number,
                "flow_id": graphs[account].flow_id(flow),
                "target_id": dataset_id(account, flow.target),
                "through": through and msgspec.msgpack.encode(bucket_of(through)),
                "route": writer["route"] and _route_by_bucket(writer["route"]),
                "user_name": writer["user_name"] if user_names else "",
            }
        )
    for part in (part for graph in graphs.values() for part in graph.unsaved(target)):
        part.save(target)
    _add(target, tables.writers, rows)
    seen = ({**row, "run_id": "", "map_index": -1} for row in observations)
    _add(target, tables.observations, ({**r, "writer_id": numbers[r["writer_id"]]} for r in seen))
    insert_new(target, tables.dags, [{"dag_id": id_} for id_ in {w["dag_id"] for w in writers}])
    if observations:  # It has no statements, so no replay may ever reach these.
        save_meta(target, Meta.HORIZON, observations[-1]["at"] + timedelta(microseconds=1))


def _route_by_bucket(stored: bytes) -> bytes:
    route = msgspec.msgpack.decode(stored, type=Route)
    skipped = frozenset(pair for pair in route.skipped if pair[1].space is not Space.LOCATION)
    only = frozenset((stage, bucket_of(origin)) for stage, origin in route.only)
    return msgspec.msgpack.encode(Route(skipped, only))


def _needed_writes(source: Connection) -> tuple[list[Row], list[Row]]:
    """Return the writers of all that is current or cut short, and their first and last writes."""
    own = tables.observations.c
    ends = select(own.writer_id, func.min(own.at).label("first"), func.max(own.at).label("last"))
    span = ends.group_by(own.writer_id).subquery()
    at_an_end = (span.c.writer_id == own.writer_id) & own.at.in_([span.c.first, span.c.last])
    find = _allowed(tables.observations).join(span, at_an_end).order_by(own.at, own.id)
    observations = source.execute(find).mappings().all()
    last = {row["writer_id"]: row["at"] for row in observations}

    find = _allowed(tables.writers)
    writers = [row for row in source.execute(find).mappings() if row["id"] in last]
    writers.sort(key=lambda row: last[row["id"]])
    replaced_at = {row["target_id"]: last[row["id"]] for row in writers if row["retires"]}
    summaries = read_summaries(source, {row["flow_id"] for row in writers})

    def is_current(writer: Row) -> bool:
        account, summary = summaries[writer["flow_id"]]
        at = last[writer["id"]]
        return any(at >= replaced_at.get(dataset_id(account, fed), at) for fed in summary.fed)

    needed = {row["id"]: row for row in writers if is_current(row) or row["incomplete"]}
    return list(needed.values()), [row for row in observations if row["writer_id"] in needed]


def _allowed(table: Table) -> Select[Any]:
    return select(*(table.c[name] for name in ALLOWED[table].split()))


def _add(target: Connection, table: Table, rows: Iterable[Row]) -> None:
    for batch in batches(rows, _BATCH):
        target.execute(insert(table), [dict(row) for row in batch])
