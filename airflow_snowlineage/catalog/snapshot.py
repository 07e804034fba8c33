"""A small new store with what is current, for CI. It is filled only from the fields listed here."""

from __future__ import annotations

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
from sqlalchemy import (
    JSON,
    URL,
    Column,
    Connection,
    MetaData,
    Select,
    Table,
    func,
    insert,
    inspect,
    select,
)

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.model import UNKNOWN_TIME, Dataset, Route, Space
from airflow_snowlineage.lineage.objects import bucket_of
from airflow_snowlineage.lineage.rewrite import renamed
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store import tables
from airflow_snowlineage.store.accounts import Covers
from airflow_snowlineage.store.database import Meta, Store, batches, insert_new, save_meta
from airflow_snowlineage.store.datasets import dataset_id
from airflow_snowlineage.store.derived import GraphWriter
from airflow_snowlineage.store.graph import datasets_of, read_flows, read_summaries
from airflow_snowlineage.store.reads import copy_reader_totals, list_days
from airflow_snowlineage.store.records import DagTask, QueryState, Scope
from airflow_snowlineage.store.runs import unfinished_attempts
from airflow_snowlineage.store.tables import AWAITS_READS
from airflow_snowlineage.store.tasks import dag_tasks, save_dag

Row = Mapping[Any, Any]
_Task = tuple[str, str]

_BATCH = 10_000

ALLOWED: dict[Table, str] = {
    tables.accounts: "key namespace organization name locator identifier",
    tables.attempts: "id dag_id task_id map_index started_at active_at closed_at abandoned_at "
    "settled_at",
    tables.queries: "attempt_id account state needs_reads uncommitted",
    tables.dags: "dag_id seen_at",
    tables.datasets: "id account dataset name fields table_id digest unparsed_at",
    tables.fetched_writes: "account started_at fetched_at row_count",
    tables.coverage: "account kind started_at ended_at from_file",
    tables.writers: "id flow_id target_id dag_id task_id user_name role_name label incomplete "
    "retires drops keeps_rows only_read published was_work_table doubt through required_dags route",
    tables.observations: "writer_id at dag_id seen_at",
}

# Only a snapshot has this table. CI has no airflow.cfg to say what production does not collect.
_SETTINGS = Table(
    "snapshot_settings",
    MetaData(),
    Column("include_objects", JSON),
    Column("exclude_objects", JSON),
)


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
            _copy_unreadable_writes(source, target)
            _SETTINGS.create(target)
            given = settings_of(source, settings or Settings())
            _add(target, _SETTINGS, [{c.name: getattr(given, c.name) for c in _SETTINGS.c}])
            _copy_dags(source, target)
            _copy_graph(source, target, _copy_unfinished(source, target), user_names)
            copy_reader_totals(source, target, user_names=user_names)
        with closing(sqlite3.connect(path)) as database:
            database.execute("VACUUM")
        return path.read_bytes()


def settings_of(conn: Connection, settings: Settings) -> Settings:
    """With those that a snapshot was made under, if the store is one."""
    if not _is_snapshot(conn):
        return settings
    made_under = conn.execute(select(_SETTINGS)).one()._asdict()
    kept: dict[str, Any] = {name: tuple(value) for name, value in made_under.items() if value}
    return replace(settings, **kept)


def require_runs(conn: Connection) -> None:
    if _is_snapshot(conn):
        raise InputError("a snapshot holds no runs. Give --store the store that it was made from.")


def _is_snapshot(conn: Connection) -> bool:
    return conn.dialect.name == "sqlite" and inspect(conn).has_table(_SETTINGS.name)


def _copy_datasets(source: Connection, target: Connection) -> None:
    """Copy the typed columns and the views. The graph and the reads bring their own names."""
    own = tables.datasets.c
    find = _allowed(tables.datasets).where(own.fields.is_not(None) | own.digest.is_not(None))
    _add(target, tables.datasets, source.execute(find).mappings())


def _copy_dags(source: Connection, target: Connection) -> None:
    for dag_id, seen_at in source.execute(_allowed(tables.dags)).all():
        if seen_at is None:
            continue
        tasks = (dag_tasks(source, dag_id) or {}).values()
        save_dag(
            target, dag_id, tuple(DagTask(t.task_id, t.upstream, t.owners) for t in tasks), seen_at
        )


def _copy_unfinished(source: Connection, target: Connection) -> set[_Task]:
    """The attempts that could hide a use, and those that make up for them. Runs are numbered.

    Returns the tasks that have lost a row.
    """
    attempts, queries = tables.attempts, tables.queries
    lacking = {each.id for each in unfinished_attempts(source, Scope(), None)}
    lacking.update(source.scalars(select(queries.c.attempt_id).where(AWAITS_READS)))
    tasks: set[_Task] = set()
    states: list[Row] = []
    for batch in batches(lacking):
        find = select(attempts.c.dag_id, attempts.c.task_id).where(attempts.c.id.in_(batch))
        tasks.update(source.execute(find).tuples())
        find_states = _allowed(queries).where(queries.c.attempt_id.in_(batch)).distinct()
        states += source.execute(find_states).mappings()

    kept: dict[int, Row] = {}
    last_run: dict[tuple[_Task, int], int] = defaultdict(int)
    run = func.dense_rank().over(partition_by=attempts.c.dag_id, order_by=attempts.c.run_id)
    find_all = (
        _allowed(attempts).add_columns(run.label("run")).order_by(attempts.c.started_at.desc())
    )
    for row in source.execute(find_all.execution_options(yield_per=_BATCH)).mappings():
        if (task := (row["dag_id"], row["task_id"])) not in tasks:
            continue
        if row["id"] in lacking:
            kept[row["id"]] = row
        # Whether a task ran again goes by both its time and its run's ID.
        elif row["run"] > last_run[task, row["map_index"]]:
            last_run[task, row["map_index"]] = row["run"]
            kept[row["id"]] = row

    gaps = set(source.scalars(select(attempts.c.id).where(attempts.c.gap > "")))
    rows = (
        {name: row[name] for name in ALLOWED[attempts].split()}
        | {"run_id": f"{row['run']:09}", "try_number": id_, "gap": "?" * (id_ in gaps)}
        for id_, row in kept.items()
    )
    _add(target, attempts, rows)
    times = dict.fromkeys(("started_at", "ended_at"), UNKNOWN_TIME)
    _add(target, queries, ({**row, **times, "query_id": str(n)} for n, row in enumerate(states)))
    expired = (kept[row["attempt_id"]] for row in states if row["state"] == QueryState.EXPIRED)
    return {(row["dag_id"], row["task_id"]) for row in expired}


def _copy_unreadable_writes(source: Connection, target: Connection) -> None:
    """So that answers still warn of them. Their query IDs and errors stay behind."""
    table = tables.fetched_writes
    rows = source.execute(_allowed(table).where(table.c.problem > "")).mappings()
    _add(target, table, ({**r, "query_id": str(n), "problem": "?"} for n, r in enumerate(rows)))


def _copy_graph(
    source: Connection, target: Connection, unsure: set[_Task], user_names: bool
) -> None:
    writers, observations = _needed_writes(source, unsure)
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


def _needed_writes(source: Connection, unsure: set[_Task]) -> tuple[list[Row], list[Row]]:
    """The writers of all that is not retired, each with its first and last observation.

    Retired ones stay where a verdict rests on them: they show what the ``unsure`` tasks may have
    read, and that a table which has changed since the last day of reads is not a new one.
    """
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

    first = {row["writer_id"]: row["at"].date() for row in reversed(observations)}
    read_until = {day.account: day.day for day in list_days(source) if day.is_whole}
    changed = {
        row["target_id"]
        for row in writers
        if first[row["id"]] > read_until.get(summaries[row["flow_id"]][0], date.max)
    }
    needed = {
        row["id"]: row
        for row in writers
        if is_current(row)
        or row["target_id"] in changed
        or (row["dag_id"], row["task_id"]) in unsure
    }
    return list(needed.values()), [row for row in observations if row["writer_id"] in needed]


def _allowed(table: Table) -> Select[Any]:
    return select(*(table.c[name] for name in ALLOWED[table].split()))


def _add(target: Connection, table: Table, rows: Iterable[Row]) -> None:
    for batch in batches(rows, _BATCH):
        target.execute(insert(table), [dict(row) for row in batch])
