"""A table's past as people think of it: one write for each run, with its writer and its rows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from airflow_snowlineage.catalog.answers import TableWrite
from airflow_snowlineage.catalog.graph import VisibleGraph, to_writer
from airflow_snowlineage.lineage.accesses import Access, How, reader_of
from airflow_snowlineage.lineage.model import Dataset, Flow, Writer
from airflow_snowlineage.lineage.rows import Counts
from airflow_snowlineage.lineage.statements import Action, containers_of
from airflow_snowlineage.lineage.usage import Reader
from airflow_snowlineage.store.accesses import SCHEMAS, read_accesses
from airflow_snowlineage.store.records import UNDONE, WAITING, Attempt, QueryRow, sent_by_task
from airflow_snowlineage.store.runs import attempts_since
from airflow_snowlineage.store.statements import Stored, statements_of_shapes
from airflow_snowlineage.store.tasks import list_queries, read_attempt

PAST = timedelta(weeks=8)
"""How far back a table's writes are compared."""

_FILLS = (How.WRITE, How.CREATE, How.REPLACE)
_TAKES = (How.RENAMED_FROM, How.SWAP)
_PAUSE, _LONGEST = timedelta(minutes=5), timedelta(hours=1)
"""Outside Airflow, a user's statements are one write until they pause, or for this long."""
_MODELS = 5
"""How many of a task's last attempts are searched for one that shows all that it does."""


@dataclass
class Run:
    """All that one writer did to a table in one run."""

    writer: Writer
    began: datetime
    ended: datetime
    rows: int | None = 0
    rebuilds: bool = False
    presumed: bool = False
    flows: list[Flow] = field(default_factory=list)
    query_ids: list[str] = field(default_factory=list)
    tries: Counter[tuple[int, int | None]] = field(default_factory=Counter)
    """The rows of each try, by map index and attempt."""

    @property
    def who(self) -> Reader:
        return reader_of(self.writer)

    def shown(self) -> TableWrite:
        rows = self.rows if self.flows else None
        ids = tuple(self.query_ids)
        return TableWrite(self.began, self.ended, to_writer(self.writer), rows, ids, self.presumed)


@dataclass
class TablePast:
    runs: list[Run]
    """Oldest first."""
    failures: list[tuple[Writer, QueryRow]]
    """Each writer whose last try failed before it wrote the table."""
    names: set[Dataset]
    """The table, and the build tables that have taken its name."""


class PastReader:
    """Reads the tables of one account, and remembers what they share."""

    def __init__(self, view: VisibleGraph, account: str, now: datetime) -> None:
        self._view, self._account, self._since = view, account, now - PAST
        self._of_schemas = self._accesses([SCHEMAS])
        self._queries: dict[int, list[QueryRow]] = {}

    def of(self, table: Dataset) -> TablePast:
        own, containers = self._accesses([table]), containers_of(table)
        moves = [a for a in own if a.how in _TAKES]
        moves += (a for a in self._of_schemas if a.how in _TAKES and a.dataset in containers)
        builds = {
            move.shape_id: Dataset(move.other.parts + table.parts[len(move.other.parts) :])
            for move in moves
            if move.other
        }
        fills = (a for a in (*own, *self._accesses({*builds.values()})) if a.how in _FILLS)
        shape_ids = {*builds, *(access.shape_id for access in fills)}
        stored = [
            one
            for one in statements_of_shapes(self._view.conn, shape_ids, self._since)
            if one.took_effect and self._view.sees(one.writer.dag_id or None)
        ]
        stored.sort(key=lambda one: one.statement.moment)
        presumed, failures = self._since_recorded(stored)
        every = sorted((*stored, *presumed), key=lambda one: one.statement.moment)
        runs = _runs(table, every, builds, {one.statement.query_id for one in presumed})
        rebuilt = max(
            (run.began for run in runs if run.rebuilds and run.flows), default=self._since
        )
        failures = [(writer, query) for writer, query in failures if query.started_at > rebuilt]
        return TablePast(runs, failures, {table, *builds.values()})

    def _accesses(self, names: Collection[Dataset]) -> list[Access]:
        found = read_accesses(self._view.conn, self._account, names)
        return [seen.access for seen in found if seen.last >= self._since]

    def _since_recorded(
        self, stored: Sequence[Stored]
    ) -> tuple[list[Stored], list[tuple[Writer, QueryRow]]]:
        """Return what tasks have run since their last rows came, and how they have failed.

        Until its row comes, a statement is taken to be the one at its place in the last run.
        """
        by_attempt: dict[int, list[Stored]] = defaultdict(list)
        for one in stored:
            by_attempt[one.attempt_id or 0].append(one)
        by_task: dict[tuple[str, str], list[int]] = defaultdict(list)
        for attempt_id, (first, *_) in by_attempt.items():
            if attempt_id:
                by_task[first.writer.dag_id, first.writer.task_id].append(attempt_id)
        presumed: list[Stored] = []
        failures = []
        for (dag_id, task_id), ids in by_task.items():
            attempt_id = next(filter(self._is_whole, reversed(ids[-_MODELS:])), ids[-1])
            model = by_attempt[attempt_id]
            began = model[0].statement.moment[0]
            later = attempts_since(self._view.conn, dag_id, task_id, began - _LONGEST)
            for attempt in (
                own for own in later if own.id != attempt_id and own.started_at > began
            ):
                own = by_attempt[attempt.id]
                came = {one.shape_id for one in own}
                guessed = self._presumed(attempt, attempt_id, model)
                more = [one for one in guessed if one.statement.counts or one.shape_id not in came]
                presumed += more
                by_attempt[attempt.id] = sorted((*own, *more), key=lambda one: one.statement.moment)
            failed = (
                [q for q in self._queries_of(later[-1].id) if q.state in UNDONE] if later else []
            )
            # A task that fails after it has filled the table has done the table no harm.
            if failed and not _has_filled(by_attempt[later[-1].id], model):
                failures.append((replace(model[0].writer, run_id=later[-1].key.run_id), failed[0]))
        return presumed, failures

    def _is_whole(self, attempt_id: int) -> bool:
        """Say whether it ran to its end, with no statement that failed or still lacks its row."""
        attempt = read_attempt(self._view.conn, attempt_id)
        if attempt and attempt.stopped_as:
            return False
        return not any(q.state in UNDONE | WAITING for q in self._queries_of(attempt_id))

    def _presumed(
        self, attempt: Attempt, model_id: int, model: Sequence[Stored]
    ) -> Iterator[Stored]:
        before, now = self._queries_of(model_id), self._queries_of(attempt.id)
        places = {query.query_id: place for place, query in enumerate(before)}
        has_failed = attempt.stopped_as or any(query.state in UNDONE for query in now)
        is_alike = len(now) == len(before) or has_failed
        waiting = [query for query in now if query.state in WAITING]
        for one in model if waiting and not attempt.is_open else ():
            place = places.get(one.statement.query_id) if is_alike else None
            if has_failed and (place is None or place >= len(now)):
                continue
            query = waiting[-1] if place is None else now[place]
            if query.state in WAITING:
                is_counted = place is not None and query.counts and one.statement.counts
                statement = replace(
                    one.statement,
                    query_id=query.query_id,
                    at=query.started_at,
                    counts=Counts.parse(query.counts) if is_counted else None,
                    milliseconds=(query.ended_at - query.started_at) // timedelta(milliseconds=1),
                )
                key = attempt.key
                writer = replace(one.writer, run_id=key.run_id, map_index=key.map_index)
                yield replace(one, statement=statement, writer=writer, attempt_id=attempt.id)

    def _queries_of(self, attempt_id: int) -> list[QueryRow]:
        if attempt_id not in self._queries:
            self._queries[attempt_id] = sent_by_task(list_queries(self._view.conn, [attempt_id]))
        return self._queries[attempt_id]


def _has_filled(ran: Sequence[Stored], model: Sequence[Stored]) -> bool:
    """A task that ends with a swap or a rename has filled the table only once that has run."""
    if _moves(model[-1]) or (ran and _moves(ran[-1])):
        return any(map(_moves, ran))
    return bool(ran) and any(map(_has_rows, _flows_with_rows(ran[-1])))


def _moves(one: Stored) -> bool:
    ddl = one.statement.shape.ddl
    return bool(ddl and ddl.other)


def _flows_with_rows(one: Stored) -> Iterator[Flow]:
    shape = one.statement.shape
    is_only_declared = shape.creates and not shape.constants
    return (flow for flow in shape.flows if flow.edges or not is_only_declared)


def _has_rows(flow: Flow) -> bool:
    return bool(flow.columns or flow.edges)


def _runs(
    table: Dataset, stored: Iterable[Stored], builds: dict[int, Dataset], presumed: Collection[str]
) -> list[Run]:
    """A build's rows are the table's once the build has taken its name."""
    runs: list[Run] = []
    latest: dict[Reader, Run] = {}
    built: dict[Dataset, Run] = {}
    for one in stored:
        shape, at, is_presumed = (
            one.statement.shape,
            one.statement.moment[0],
            one.statement.query_id in presumed,
        )
        for flow in shape.flows:
            if flow.target == table:
                run = latest.get(reader_of(one.writer))
                if run is None or not _goes_on(run, one):
                    runs.append(run := Run(one.writer, at, at))
                    latest[run.who] = run
                _add(run, one, flow, is_presumed)
            elif flow.target in builds.values():
                if flow.target not in built or shape.replaces(flow.target):
                    built[flow.target] = Run(one.writer, at, at)
                _add(built[flow.target], one, flow, is_presumed)
        if one.shape_id in builds and (build := built.pop(builds[one.shape_id], None)):
            build.ended, build.rebuilds = at, True
            build.presumed |= is_presumed
            build.query_ids.append(one.statement.query_id)
            runs.append(build)
    return sorted(runs, key=lambda run: run.ended)


def _goes_on(run: Run, one: Stored) -> bool:
    at = one.statement.moment[0]
    if one.writer.dag_id:
        return run.writer.run_id == one.writer.run_id
    return at - run.ended <= _PAUSE and at - run.began <= _LONGEST


def _count_once(run: Run, one: Stored, counts: Counts) -> None:
    """What a retry deletes or updates is taken to be what the earlier tries wrote."""
    index, redone = one.writer.map_index, counts.deleted + counts.updated
    for key, rows in run.tries.items():
        if key[0] == index and key[1] != one.attempt_id and run.rows is not None:
            taken = min(rows, redone)
            run.tries[key], run.rows, redone = rows - taken, run.rows - taken, redone - taken
    run.tries[index, one.attempt_id] += counts.inserted + counts.updated


def _add(run: Run, one: Stored, flow: Flow, is_presumed: bool) -> None:
    statement, shape = one.statement, one.statement.shape
    at, counts = statement.moment[0], statement.counts
    if shape.replaces(flow.target) or (shape.may_empty and not shape.changes_rows):
        run.rows, run.flows, run.rebuilds, run.began, run.writer = 0, [], True, at, one.writer
        run.tries.clear()
    run.ended = at + timedelta(milliseconds=statement.milliseconds)
    run.presumed |= is_presumed
    run.query_ids.append(statement.query_id)
    is_emptying = shape.ddl and shape.ddl.action is Action.TRUNCATE
    if flow in _flows_with_rows(one) and not is_emptying and (_has_rows(flow) or flow.indirect):
        # A DELETE before an INSERT only makes room for it, and counts only if it stands alone.
        if _has_rows(flow) and run.flows and not any(map(_has_rows, run.flows)):
            run.rows = 0
        if counts:
            _count_once(run, one, counts)
        if _has_rows(flow) or not any(map(_has_rows, run.flows)):
            changed = counts and (
                counts.inserted + counts.updated if _has_rows(flow) else counts.deleted
            )
            run.rows = None if changed is None or run.rows is None else run.rows + changed
        run.flows.append(flow)
