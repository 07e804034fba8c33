"""Races: one task reads what another task of its DAG writes, and neither depends on the other."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache

from sqlalchemy import Connection, func, select

from airflow_snowlineage.catalog.answers import OrderCheck, OrderVerdict, Race
from airflow_snowlineage.catalog.graph import VisibleGraph
from airflow_snowlineage.catalog.runs import dag_hint
from airflow_snowlineage.catalog.words import listed
from airflow_snowlineage.lineage.model import Dataset, Space, reached
from airflow_snowlineage.lineage.statements import Action, Ddl, Shape
from airflow_snowlineage.store.database import batches
from airflow_snowlineage.store.reads import reads_of_attempts
from airflow_snowlineage.store.records import UNDONE, WAITING, DagTask, QueryState
from airflow_snowlineage.store.statements import statements_of_attempts
from airflow_snowlineage.store.tables import AWAITS_READS, attempts, queries
from airflow_snowlineage.store.tasks import dag_tasks

RUNS = 30
"""How many of a DAG's latest runs are judged."""

_Table = tuple[str, Dataset]
"""With its account."""


@dataclass
class _TaskRun:
    """What one task did in one run, in the last try of each of its instances."""

    first_reads: dict[_Table, datetime] = field(default_factory=dict)
    last_writes: dict[_Table, datetime] = field(default_factory=dict)
    fills: set[_Table] = field(default_factory=set)
    first_adds: dict[_Table, datetime] = field(default_factory=dict)
    """The tables that it wrote rows into, and had not itself made or emptied."""
    schemas: list[tuple[str, Ddl, datetime]] = field(default_factory=list)
    temporary: set[_Table] = field(default_factory=set)
    is_waiting: bool = False
    has_gap: bool = False
    has_failed: bool = False

    @property
    def is_whole(self) -> bool:
        return not (self.is_waiting or self.has_gap or self.has_failed)

    def read(self, table: _Table, at: datetime) -> None:
        if self._is_shared(table):
            self.first_reads[table] = min(at, self.first_reads.get(table, at))

    def ran(self, account: str, shape: Shape, at: datetime) -> None:
        """Call it in the order of time."""
        written, ddl = shape.changes(), shape.ddl
        if ddl and ddl.dataset.space is Space.SCHEMA:
            self.schemas.append((account, ddl, at))
        elif ddl and ddl.other:  # A move takes the rows that are there at that moment.
            self.read((account, ddl.dataset), at)
            if ddl.action is Action.SWAP:
                self.read((account, ddl.other), at)
        # MERGE, UPDATE and DELETE read their own target. Two of them are two writers, and no more.
        for dataset in set(shape.reads) - written:
            self.read((account, dataset), at)
        if ddl and shape.temporary:
            self.temporary.add((account, ddl.dataset))
        for table in filter(self._is_shared, ((account, dataset) for dataset in written)):
            if table not in self.last_writes and not (
                ddl or shape.overwrites or _only_removes(shape)
            ):
                self.first_adds[table] = at
            self.last_writes[table] = at
            if not _only_removes(shape):
                self.fills.add(table)

    def _is_shared(self, table: _Table) -> bool:
        """Tasks share a stage without sharing its files, and a temporary table only by name."""
        return table[1].space is Space.RELATION and table not in self.temporary


_Run = Mapping[str, _TaskRun]


def _apply_to_tables(run: _Run) -> None:
    """Let the DDL of a schema or a database count for each of its tables that the run names."""
    written = {table for task in run.values() for table in task.last_writes}
    known = written.union(*(task.first_reads for task in run.values()))
    for task in run.values():
        for account, ddl, at in list(task.schemas):
            for member in ddl.on_each(name for owner, name in known if owner == account):
                if ddl.action not in (Action.CREATE, Action.REPLACE):
                    task.ran(account, Shape(ddl=member), at)
                elif (account, member.dataset) not in written:
                    # Nothing made it, so it is a clone, of some table of the same name.
                    task.ran(account, Shape(ddl=member), at)
                    depth = len(ddl.dataset.parts)
                    for table in written:
                        if table[1].parts[depth:] == member.dataset.parts[depth:]:
                            task.read(table, at)


def check_order(view: VisibleGraph, dag_id: str | None) -> OrderCheck:
    conn = view.conn
    on_record = select(attempts.c.dag_id).distinct()
    asked = [dag_id] if dag_id else sorted(filter(view.sees, conn.scalars(on_record)))
    races: list[Race] = []
    unknown: list[str] = []
    judged, shapeless, is_early = [], [], False
    for each in asked:
        # A hidden DAG is answered for just as an unknown one is.
        tasks = dag_tasks(conn, each) if view.sees(each) else None
        runs = _read_runs(conn, each) if tasks else []
        if tasks and runs:
            judged.append(each)
            races += _races(each, tasks, runs)
            unknown += _not_judged(each, runs[0])
            unseen = _never_seen_whole(tasks, runs)
            is_early |= bool(unseen)
            if failed := [task_id for task_id in unseen if runs[0][task_id].has_failed]:
                unknown.append(
                    f"In {each}, {listed(failed)} has failed in every run, so what it reads is not "
                    "known. A race may be why."
                )
        else:
            shapeless.append(each)
    if dag_id and shapeless and (hint := dag_hint(view, dag_id)):
        unknown.append(f"No run of DAG {dag_id!r} is on record. {hint}")
    elif shapeless or not asked:
        unknown.insert(
            0,
            f"No dependencies are on record for {listed(shapeless) or 'any DAG'}. A DAG's are "
            "recorded when one of its tasks uses Snowflake with capture on.",
        )
    # A task that is waiting in its only runs could turn out to read or write anything.
    is_clear = judged and not (shapeless or is_early)
    verdict = OrderVerdict.NO_RACE_SEEN if is_clear else OrderVerdict.UNKNOWN
    return OrderCheck(
        verdict=OrderVerdict.RACE if races else verdict,
        races=tuple(races),
        dags=tuple(judged),
        unknown=tuple(unknown),
    )


def _unordered(tasks: Mapping[str, DagTask]) -> Callable[[str, str], bool]:
    """Go by today's dependencies, so that a fix shows as soon as any task has reported it."""

    @cache
    def ancestors(task_id: str) -> set[str]:
        return reached([task_id], lambda own: tasks[own].upstream if own in tasks else ())

    return lambda a, b: (
        a != b and {a, b} <= tasks.keys() and a not in ancestors(b) and b not in ancestors(a)
    )


def _never_seen_whole(tasks: Mapping[str, DagTask], runs: Sequence[_Run]) -> list[str]:
    """Return the tasks that could turn out to be in a race, since no run shows all they do."""
    unordered = _unordered(tasks)
    return [
        task_id
        for task_id in sorted(runs[0])
        for own in [[run[task_id] for run in runs if task_id in run]]
        if all(task.is_waiting for task in own)
        or (
            not any(task.is_whole for task in own)
            and any(unordered(task_id, other) for other in runs[0])
        )
    ]


def _races(dag_id: str, tasks: Mapping[str, DagTask], runs: Sequence[_Run]) -> Iterator[Race]:
    unordered = _unordered(tasks)
    pairs = {pair for run in runs for pair in _writers_and_readers(run)}
    for writer, reader in sorted(pair for pair in pairs if unordered(*pair)):
        both = [(run[writer], run[reader]) for run in runs if writer in run and reader in run]
        if not (tables := _still_shared(both)):
            continue
        orders = [
            [
                (r.first_reads.get(table) or r.first_adds[table]) < w.last_writes[table]
                for table in _shared(w, r) & tables
            ]
            for w, r in both
        ]
        yield Race(
            dag_id=dag_id,
            writer=writer,
            reader=reader,
            tables=tuple(sorted({dataset for _, dataset in tables})),
            runs=sum(map(bool, orders)),
            read_first=sum(map(any, orders)),
            removes=all(w.fills.isdisjoint(tables) for w, _ in both),
            adds=all(tables.isdisjoint(r.first_reads) for _, r in both),
        )


def _writers_and_readers(run: _Run) -> Iterator[tuple[str, str]]:
    """Each task that wrote a table, with each other task that read it or added to it."""
    writers = defaultdict(list)
    for task_id, task in run.items():
        for table in task.last_writes:
            writers[table].append(task_id)
    for reader, task in run.items():
        for table in (*task.first_reads, *task.first_adds):
            yield from ((writer, reader) for writer in writers[table] if writer != reader)


def _shared(writer: _TaskRun, reader: _TaskRun) -> set[_Table]:
    emptied = writer.last_writes.keys() - writer.fills
    read = writer.last_writes.keys() & reader.first_reads.keys()
    return read | (emptied & reader.first_adds.keys())


def _still_shared(both: Iterable[tuple[_TaskRun, _TaskRun]]) -> set[_Table]:
    """Back to the last run that is fully known, since the tasks' SQL may have changed."""
    tables = set()
    for writer, reader in both:
        tables |= _shared(writer, reader)
        did_work = writer.last_writes and (reader.first_reads or reader.first_adds)
        if writer.is_whole and reader.is_whole and did_work:
            break
    return tables


def _only_removes(shape: Shape) -> bool:
    if shape.ddl:
        return shape.ddl.action in {Action.DROP, Action.TRUNCATE}
    is_sourceless = not any(flow.columns or flow.edges for flow in shape.flows)
    return is_sourceless and (shape.overwrites or shape.may_empty)


def _not_judged(dag_id: str, latest: _Run) -> Iterator[str]:
    if waiting := sorted(task_id for task_id, task in latest.items() if task.is_waiting):
        yield f"In the latest run of {dag_id}, rows may still come for {listed(waiting)}."
    if missing := sorted(task_id for task_id, task in latest.items() if task.has_gap):
        yield f"In the latest run of {dag_id}, statements of {listed(missing)} may be missing."


def _read_runs(conn: Connection, dag_id: str) -> list[_Run]:
    """The latest first."""
    latest = select(attempts.c.run_id).filter_by(dag_id=dag_id).group_by(attempts.c.run_id)
    run_ids = conn.scalars(latest.order_by(func.max(attempts.c.started_at).desc()).limit(RUNS))
    runs: dict[str, dict[str, _TaskRun]] = {run_id: {} for run_id in run_ids}
    tries = select(attempts).filter_by(dag_id=dag_id).where(attempts.c.run_id.in_(runs))
    last_tries = {
        (row.run_id, row.task_id, row.map_index): row
        for row in conn.execute(tries.order_by(attempts.c.try_number))
    }
    tasks: dict[int, _TaskRun] = {}
    for row in last_tries.values():
        task = tasks[row.id] = runs[row.run_id].setdefault(row.task_id, _TaskRun())
        task.is_waiting |= row.settled_at is None
        task.has_gap |= bool(row.gap)

    states = select(queries.c.attempt_id, queries.c.state, AWAITS_READS).distinct()
    for batch in batches(tasks):
        for id_, state, awaits in conn.execute(states.where(queries.c.attempt_id.in_(batch))):
            tasks[id_].is_waiting |= bool(awaits) or state in WAITING
            tasks[id_].has_gap |= state == QueryState.EXPIRED
            tasks[id_].has_failed |= state in UNDONE
    for one in sorted(statements_of_attempts(conn, tasks), key=lambda one: one.statement.moment):
        if one.attempt_id and one.statement.at and one.took_effect:
            tasks[one.attempt_id].ran(one.account, one.statement.shape, one.statement.at)
    for read in reads_of_attempts(conn, tasks):
        tasks[read.attempt_id].read((read.account, read.dataset), read.first_read)
    for run in runs.values():
        _apply_to_tables(run)
    return list(runs.values())
