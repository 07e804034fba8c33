"""What to rerun: read the statements that bad data could have reached, and list their tasks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace as replace_fields
from datetime import UTC, datetime, timedelta
from functools import cache

from msgspec.structs import replace
from sqlalchemy import Connection

from airflow_snowlineage.catalog.answers import Rerun, Reruns, Writer
from airflow_snowlineage.catalog.coverage import cover, of_writes
from airflow_snowlineage.catalog.gaps import explain, gaps_in_graph
from airflow_snowlineage.catalog.graph import VisibleGraph, survives, to_writer
from airflow_snowlineage.catalog.trace import Walk, comes_from_the_task
from airflow_snowlineage.catalog.words import counted, listed
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage import model
from airflow_snowlineage.lineage.graph import EdgeIndex, Ends, make_graph
from airflow_snowlineage.lineage.lookup import Match
from airflow_snowlineage.lineage.model import (
    WHOLE,
    Basis,
    Column,
    Dataset,
    Effect,
    Graph,
    Pair,
    Sources,
    Write,
    name_of,
    reached,
)
from airflow_snowlineage.lineage.objects import is_view
from airflow_snowlineage.lineage.rewrite import HOPS
from airflow_snowlineage.lineage.run_view import Timeline
from airflow_snowlineage.lineage.spread import Event, Listed, Needs, Spread, follow_contents
from airflow_snowlineage.lineage.statements import Action, Shape, containers_of
from airflow_snowlineage.lineage.usage import Reader, Reading
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store import statements
from airflow_snowlineage.store.datasets import dataset_id
from airflow_snowlineage.store.derived import writes_of_attempts
from airflow_snowlineage.store.gaps import GapKind
from airflow_snowlineage.store.graph import tasks_reading, writes_of_tasks
from airflow_snowlineage.store.reads import reads_in
from airflow_snowlineage.store.records import Attempt, Scope
from airflow_snowlineage.store.runs import Unfinished, last_whole_attempts
from airflow_snowlineage.store.statements import Stored, read_horizon, statements_of_attempts
from airflow_snowlineage.store.tables import NO_TASK
from airflow_snowlineage.store.tasks import attempts_of_runs, dag_tasks

_LOOK_BACK = timedelta(days=8)
"""How long before the data went bad a build is looked for. A weekly one is then found."""


_Task = tuple[str, str]


def reruns(
    view: VisibleGraph,
    starts: Sequence[Match],
    since: datetime,
    limit: int,
    settings: Settings,
    fixed_at: Mapping[str, datetime],
    *,
    rebuild: bool = False,
) -> Reruns:
    columns = [start.column for start in starts]
    sources = {column.dataset for column in columns}
    history = _History(view, starts[0].account, since, settings)
    names = history.downstream_of(sources)
    # A listed task may also touch tables that bad data never reached. Their past counts too.
    while True:
        events = history.events_changing(names)
        final = follow_contents(history.without_partial(events))
        found = Spread(
            events, columns, since, history.beneath, lambda t: fixed_at.get(".".join(t.parts))
        ).listed
        for table in sorted(sources) if rebuild else ():
            _add_last_writer(found, history.without_partial(events), table)
        Needs(found, events, final, set() if rebuild else sources).add()
        shapes = {event.shape for event in events if event.task.dag_id and event.task in found}
        touched = {name for shape in shapes for name in (*shape.reads, *shape.changes())}
        if touched <= names:
            break
        names |= touched

    bad = sources | {table for own in found.values() for move in own.moves for table in move}
    ids = {dataset_id(history.account, table) for table in bad}
    marked = list(_marked(view, found, history))
    first = _rebuilders(marked, sources) if rebuild else set()
    tasks = [
        *in_data_order(own for own in marked if own.task in first),
        *in_data_order(own for own in marked if own.task not in first),
    ]
    near = tasks_reading(view.conn, ids) | {(own.dag_id, own.task_id) for own in found}
    near |= history.strangers
    unfinished = [own for own in history.unfinished if (own.dag_id, own.task_id) in near]
    graph, cut = _picture(view, starts, bad, history, limit)
    gaps = tuple(history.gaps())
    notices = [*_notices(tasks, history.only_reading(bad, found), limit if cut else 0), *gaps]
    pending = {(own.dag_id, own.run_id, own.task_id) for own in unfinished}
    doubted = (own.task for own in tasks if own.appends_in_doubt)
    if any((task.dag_id, task.run_id, task.task_id) in pending for task in doubted):
        notices.append('A task is marked "may append" while any of its statements is not known.')
    coverage = of_writes(cover(view, notices, downstream_of=ids, unfinished=unfinished))
    return Reruns(tuple(starts), since, tuple(tasks), graph, cut, coverage, gaps, rebuild)


def _add_last_writer(
    found: dict[model.Writer, Listed], events: Sequence[Event], table: Dataset
) -> None:
    for event in (own for own in reversed(events) if own.task.dag_id):
        for change in (own for own in event.changes if own.name == table):
            if change.publishes or (change.flow and (change.flow.columns or change.flow.edges)):
                entry = found.setdefault(event.task, Listed(event.at, presumed=bool(event.until)))
                entry.moves.update(((source, table), None) for source in change.read or [table])
                entry.possible, entry.reason = False, f"It rebuilds {name_of(table)}."
                return
    raise InputError(
        f"No Airflow task has written {name_of(table)} since {_LOOK_BACK.days} days before that "
        "time, so none can rebuild it. Fix it by hand, and leave out --rebuild."
    )


def _rebuilders(tasks: Sequence[Rerun], tables: set[Dataset]) -> set[Writer]:
    """Return the tasks that write the tables, and those that they need, whenever they last ran."""
    needs = {own.task: own.needs for own in tasks}
    writers = {own.task for own in tasks if own.task.dag_id and tables.intersection(own.wrote)}
    return writers | reached(writers, lambda task: needs.get(task, ()))


def in_data_order(tasks: Iterable[Rerun]) -> list[Rerun]:
    """Order them as they first ran, except that a long one waits for all that fed it meanwhile."""
    left = sorted(tasks, key=lambda rerun: (rerun.at, repr(rerun.task)))
    writers: dict[Dataset, list[Rerun]] = defaultdict(list)
    for rerun in left:
        for table in rerun.wrote:
            writers[table].append(rerun)
    waiting = {rerun.task: rerun for rerun in left}

    def is_ready(rerun: Rerun) -> bool:
        # The earliest writer that is left decides, and may be the task itself.
        firsts = [other for table in rerun.read for other in writers[table][:2]]
        firsts += (waiting[task] for task in rerun.needs if task in waiting)
        return not any(o is not rerun and o.at < (rerun.ended_at or rerun.at) for o in firsts)

    ordered = []
    while left:
        # Tasks that fed each other have no right order but the one in which they began.
        ordered.append(left.pop(next((n for n, each in enumerate(left) if is_ready(each)), 0)))
        waiting.pop(ordered[-1].task, None)
        for table in ordered[-1].wrote:
            writers[table].remove(ordered[-1])
    return ordered


class _History:
    """One account's statements since a little before the data went bad, as one user sees them."""

    def __init__(
        self, view: VisibleGraph, account: str, since: datetime, settings: Settings
    ) -> None:
        self._view, self.account, self._since, self._settings = view, account, since, settings
        self._start = since - min(_LOOK_BACK, since - statements.BEGINNING)
        self._shapes = {
            id_: (shape.sources(), shape.changes())
            for id_, shape in statements.shapes_run_since(view.conn, account, self._start)
        }
        self.hops: set[Pair] = set()
        self.hidden: dict[model.Writer, set[Dataset]] = defaultdict(set)
        """The tables that each task built only to rename or drop them."""
        self._selects: dict[Reader, list[Reading]] = defaultdict(list)
        self.unfinished = [own for own in view.unfinished(Scope()) if _end_of(own) >= since]
        self.strangers: set[_Task] = set()
        """The unfinished tasks that have no earlier run to be judged by."""
        self._presumed = list(self._presume())
        self.beneath = cache(self._beneath)

    def downstream_of(self, sources: Collection[Dataset]) -> set[Dataset]:
        """Return every name that could hold data of the sources, whenever it came."""
        onward: dict[Dataset, set[Dataset]] = defaultdict(set)
        presumed = ((event.shape.sources(), event.shape.changes()) for event in self._presumed)
        for reads, changes in (*self._shapes.values(), *presumed):
            for name in (*reads, *changes):
                onward[name] |= changes
        seen, new = set[Dataset](), set(sources)
        while new:
            seen |= new
            found = {*self._views_over(new), *self._loaded_by_readers(new)}
            for name in new:
                found |= onward[name]
                for schema in containers_of(name):  # It may be swapped or renamed whole.
                    rest = name.parts[len(schema.parts) :]
                    found.update(Dataset(own.parts + rest, name.space) for own in onward[schema])
            new = found - seen
        return seen

    def events_changing(self, names: set[Dataset]) -> list[Event]:
        """Return the statements that change the names, with all others of the same attempts."""
        around = names | {schema for name in names for schema in containers_of(name)}

        def is_wanted(changes: set[Dataset]) -> bool:
            inside = (schema for name in changes for schema in containers_of(name))
            return not (around.isdisjoint(changes) and names.isdisjoint(inside))

        ids = [id_ for id_, (_, changes) in self._shapes.items() if is_wanted(changes)]
        stored = statements.statements_around(self._view.conn, ids, self._start)
        events = self._with_selects([*self._events(stored), *self._presumed])
        return sorted(events, key=lambda event: event.at)

    def without_partial(self, events: Sequence[Event]) -> list[Event]:
        """Leave out the first rows of an unfinished attempt, whose earlier run shows it whole."""
        presumed = {event.attempt_id for event in self._presumed}
        return [event for event in events if event.until or event.attempt_id not in presumed]

    def only_reading(self, bad: Collection[Dataset], found: Iterable[model.Writer]) -> list[str]:
        """Return the tasks that selected from a bad table, and are not listed."""
        readers = {
            reader
            for reader, readings in self._selects.items()
            if any(own.dataset in bad and own.last_read >= self._since for own in readings)
        }
        return sorted(own.name for own in readers - set(map(_process, found)) if own.dag_id)

    def gaps(self) -> Iterator[str]:
        if self.strangers:
            yield (
                f"The list may be short: {listed(sorted(map('/'.join, self.strangers)))} cannot be "
                "judged, since no complete run is on record. Ask again once one has been collected."
            )
        if self._view.visible is None:
            lost = (g for g in gaps_in_graph(self._view, self.account) if g.at >= self._since)
            yield from explain(gap for gap in lost if gap.kind is GapKind.UNREADABLE)
        horizon = read_horizon(self._view.conn)
        if horizon and self._since < horizon:
            yield (
                f"The list may be short: the runs before {horizon:%Y-%m-%d} have been pruned. "
                "Check those by hand, and give that day as the time."
            )

    def _beneath(self, column: Column) -> set[Column]:
        if not any(column.dataset == target.dataset for _, target in self.hops):
            return {column}
        pairs = EdgeIndex(self.hops, upstream=True).within([column])
        return {column, *(source for source, _ in pairs)}

    def _views_over(self, tables: set[Dataset]) -> Iterator[Dataset]:
        """A row names only the top and the bottom of a stack of views. The graph has the rest."""
        view, ends = self._view, Ends({Column(table, WHOLE) for table in tables}, tables)
        for edge in view.edges(self.account, ends, (None, *HOPS), upstream=False):
            source, target = edge.pair
            for basis, write in edge.writes:
                kind = dict(view.flows([write.flow_id])[write.flow_id][1].kinds).get(target.dataset)
                is_hop = basis is Basis.PROVEN or kind != "table" if basis else is_view(kind or "")
                if is_hop and (
                    survives(write, view.replaced_at([edge.target_id])[edge.target_id])
                    or view.retired_at(edge.target_id, write.last) >= self._since
                ):
                    # A dynamic table is written like any other, so any source may decide its rows.
                    name = WHOLE if kind == "dynamic table" else target.name
                    self.hops.add((source, Column(target.dataset, name)))
                    yield target.dataset

    def _loaded_by_readers(self, tables: set[Dataset]) -> Iterator[Dataset]:
        view, readers = self._view, set()
        ids = [dataset_id(self.account, table) for table in tables]
        for readings in view.readings(ids, self._start.date()):
            for own in readings:
                if own.reader.dag_id or own.last_read >= self._since:
                    readers.add(reader := _process(own.reader))
                    self._selects[reader].append(own)
        tasks = {(own.dag_id or NO_TASK, own.task_id or NO_TASK) for own in readers}
        every = (own for task in tasks for own in writes_of_tasks(view.conn, *task, None))
        writes = (write for write in every if _process(write.writer) in readers)
        flows = view.flows({write.flow_id for write in writes}).values()
        return (flow.target for _, flow in flows if comes_from_the_task(flow))

    def _events(self, stored: Iterable[Stored]) -> Iterator[Event]:
        by_attempt: dict[int | None, list[Stored]] = defaultdict(list)
        for each in stored:
            if (
                each.took_effect
                and each.account == self.account
                and self._view.sees(each.writer.dag_id)
            ):
                by_attempt[each.attempt_id].append(each)
        for attempt_id, own in by_attempt.items():
            timeline = Timeline(self._settings.transient_patterns, one_scope=bool(attempt_id))
            for each in own:
                timeline.add(each.statement)
            writers = {each.statement.query_id: each.writer for each in own}
            for step in timeline.steps():
                shape, task = step.statement.shape, writers[step.statement.query_id]
                # A task instance is rerun whole, however many dbt models it built.
                task = replace(task, label="") if attempt_id else task
                self.hidden[task].update(step.hidden)
                if not shape.defines:
                    flows, ddl = tuple(filter(None, step.flows)), shape.ddl if step.alters else None
                    yield Event(step.statement.moment[0], task, shape, flows, ddl, attempt_id)

    def _presume(self) -> Iterator[Event]:
        """Take each unfinished attempt to do what its task did in its last whole run."""
        conn = self._view.conn
        models = last_whole_attempts(conn, self.unfinished)
        self.strangers.update((e.dag_id, e.task_id) for e in self.unfinished if e.id not in models)
        stored = statements_of_attempts(conn, set(models.values()))
        scripts: dict[int | None, list[Event]] = defaultdict(list)
        for event in self._events(stored):
            scripts[event.attempt_id].append(event)
        for own in self.unfinished:
            task = model.Writer(own.dag_id, own.task_id, own.run_id, own.map_index)
            for event in scripts[models.get(own.id)]:
                self.hidden[task] = self.hidden[event.task]
                yield replace_fields(
                    event, at=own.started_at, until=_end_of(own), task=task, attempt_id=own.id
                )

    def _with_selects(self, events: list[Event]) -> list[Event]:
        """Give each write from a task's own process what that process had read."""
        loads = [
            event
            for event in events
            if _process(event.task) in self._selects and any(map(comes_from_the_task, event.flows))
        ]
        exact = reads_in(self._view.conn, {_scope(event.task) for event in loads})
        for event in loads:
            task = event.task
            # An export, or a run that is pending, tells only what the task reads in general.
            readings = self._selects[_process(task)]
            if _scope(task) in exact and not event.until:
                readings = [own for first, own in exact[_scope(task)] if first <= event.at]
            written = event.shape.changes()
            readings = [own for own in readings if own.dataset not in written]
            event.selected = frozenset(
                Column(own.dataset, name) for own in readings for name in own.columns or [WHOLE]
            )
        return events


def _picture(
    view: VisibleGraph, starts: Sequence[Match], bad: set[Dataset], history: _History, limit: int
) -> tuple[Graph, bool]:
    """Return the current edges by which the data went, and whether the limit cut them."""
    walk = Walk(view, starts, Sources.COMBINED, upstream=False, limit=limit, past_filters=True)
    drawn = bad | {target.dataset for _, target in history.hops}

    def is_drawn(pair: Pair) -> bool:
        return pair[0].dataset in drawn and pair[1].dataset in drawn

    ids = [dataset_id(history.account, table) for table in drawn]
    graph = make_graph(
        Sources.COMBINED,
        {pair: info.evidence for pair, info in walk.edges.items() if is_drawn(pair)},
        (summary for _, summary in view.summaries(walk.writes, ids)),
        indirect={(source, target.dataset) for source, target in filter(is_drawn, walk.filters)},
        also=[start.column for start in starts],
    )
    return graph, walk.cut


def _notices(tasks: Sequence[Rerun], only_reading: Sequence[str], cut_at: int) -> Iterator[str]:
    if cut_at:
        yield f"The graph is cut after {counted(cut_at, 'edge')}. The list of tasks is complete."
    if presumed := sum(rerun.presumed for rerun in tasks):
        yield (
            f"Presumed from an earlier run: {counted(presumed, 'task instance')}, whose own "
            "lineage is pending or incomplete."
        )
    if possible := sum(rerun.possible for rerun in tasks):
        yield (
            f"Marked as possible: {possible:,}. Snowflake cannot see whether the rows that a task "
            "or a user selected, or the files in a shared stage, are those that were loaded next."
        )
    if only_reading:
        yield (
            f"{listed(only_reading)} selected the bad data and wrote no table from it, so no rerun "
            "is listed. Check where the results went."
        )


def _marked(
    view: VisibleGraph, found: Mapping[model.Writer, Listed], history: _History
) -> Iterator[Rerun]:
    """Add what their tries and their DAGs say that a new try would do besides."""
    runs = {(task.dag_id, task.run_id) for task in found if task.dag_id}
    shapes = {dag_id: dag_tasks(view.conn, dag_id) or {} for dag_id in {dag for dag, _ in runs}}
    tries: dict[model.Writer, list[Attempt]] = {task: [] for task in found}
    for one in attempts_of_runs(view.conn, runs):
        task = model.Writer(one.key.dag_id, one.key.task_id, one.key.run_id, one.key.map_index)
        tries.get(task, []).append(one)
    appends = appends_of(view.conn, [one.id for own in tries.values() for one in own])
    unfinished_ids = {each.id for each in history.unfinished}
    for task, entry in found.items():
        rerun = Rerun(
            to_writer(task),
            entry.at,
            _past(entry.moves, history.hidden[task] - entry.published),
            entry.presumed,
            possible=entry.possible,
            reason=entry.reason,
            needs=tuple(sorted(map(to_writer, entry.needs), key=repr)),
            blocked=entry.blocked,
        )
        if not task.dag_id:
            yield from _one_for_each_table(rerun, entry)
            continue
        own = tries[task]
        added = [each for one in own for each in appends[one.id]]
        # With its statements missing or not yet in, any of its writes may append.
        if any(one.id in unfinished_ids for one in own):
            added = [(table, False) for table in {*rerun.wrote, *dict(added)}]
        tables = {table for table, _ in added} - entry.emptied_first
        ends = (one.closed_at or one.abandoned_at for one in own)
        in_dag = shapes[task.dag_id].get(task.task_id)
        yield replace(
            rerun,
            map_name=next((one.map_name for one in reversed(own) if one.map_name), None),
            appends=tuple(sorted(tables)),
            appends_in_doubt=tuple(sorted(tables - {table for table, sure in added if sure})),
            assets=in_dag.assets if in_dag else None,
            dbt_models=_dbt_models(view, history.account, task, rerun.wrote),
            ended_at=min((end for end in ends if end and end >= rerun.at), default=None),
            ran_again_at=max(
                (one.started_at for one in own[1:] if one.started_at > rerun.at), default=None
            ),
        )


def _one_for_each_table(rerun: Rerun, entry: Listed) -> Iterator[Rerun]:
    """Split an outside user's writes, since a task may have to run between two of them."""
    for table in dict.fromkeys(target for _, target in rerun.moves):
        moves, times = tuple(own for own in rerun.moves if own[1] == table), entry.times[table]
        yield replace(rerun, moves=moves, at=times[0], ended_at=times[-1])
    if not rerun.moves:
        yield rerun


def _dbt_models(
    view: VisibleGraph, account: str, task: model.Writer, tables: Iterable[Dataset]
) -> tuple[str, ...]:
    """Return the models that build these tables, if their task also builds others."""
    ids = {dataset_id(account, table) for table in tables}
    writes = writes_of_tasks(view.conn, task.dag_id, task.task_id, None)
    models = [own for own in writes if own.label.startswith(("dbt model.", "dbt snapshot."))]
    needed = {own.label for own in models if own.target_id in ids}
    is_part = needed < {own.label for own in models}
    # A label ends with the model's name, or with that and its version.
    return tuple(sorted(label.split(".", 2)[-1] for label in needed)) if is_part else ()


def _past(
    moves: Iterable[tuple[Dataset, Dataset]], hidden: Collection[Dataset]
) -> tuple[tuple[Dataset, Dataset], ...]:
    """Join the moves into and out of each hidden table."""
    origins: dict[Dataset, list[Dataset]] = defaultdict(list)
    shown: list[tuple[Dataset, Dataset]] = []
    for source, target in moves:
        sources = origins.get(source, [source])
        if target in hidden:
            origins[target] = list(dict.fromkeys((*origins[target], *sources)))
        else:
            shown += ((own, target) for own in sources)
    return tuple(dict.fromkeys(shown or moves))


def _process(who: model.Writer | Reader) -> Reader:
    """Return who could have carried rows from a SELECT to a write: a task, or else a user."""
    return Reader(dag_id=who.dag_id, task_id=who.task_id) if who.dag_id else Reader(who.user)


def _scope(task: model.Writer) -> Scope:
    return Scope(task.dag_id, task.run_id, task.task_id, task.map_index)


def _end_of(attempt: Unfinished) -> datetime:
    return max(attempt.started_at, attempt.ended_at or datetime.now(UTC))


Appends = list[tuple[Dataset, bool]]
"""Each table, and whether it is certain. A table may be there more than once."""


def appends_of(conn: Connection, attempt_ids: Collection[int]) -> dict[int, Appends]:
    shapes: dict[int, dict[str, Shape]] = defaultdict(dict)
    for each in statements_of_attempts(conn, attempt_ids):
        shapes[each.attempt_id or 0][each.statement.query_id] = each.statement.shape
    return {
        id_: [found for writes in by_account.values() for found in _appends(writes, shapes[id_])]
        for id_, by_account in writes_of_attempts(conn, attempt_ids).items()
    }


def _appends(
    writes: Iterable[Write], shapes: Mapping[str, Shape]
) -> Iterator[tuple[Dataset, bool]]:
    ddls = (shape.ddl for shape in shapes.values() if shape.ddl)
    dropped = {ddl.dataset for ddl in ddls if ddl.action in (Action.DROP, Action.RENAME)}
    emptied: set[Dataset] = set()
    changed: set[Dataset] = set()
    for write in writes:
        flow, table = write.flow, write.flow.target
        shape = shapes.get(write.query_ids[-1], Shape()) if write.query_ids else Shape()
        # A CREATE TABLE IF NOT EXISTS made its table once, and would leave it as it is next time.
        is_made_once = shape.ddl and shape.ddl.action is Action.CREATE and table not in dropped
        if is_made_once and flow.edges and dict(flow.kinds).get(table) == "table":
            yield table, False
        if table in emptied or is_made_once:
            continue
        keeps_values = any(edge.source == edge.target for edge in flow.edges)
        # With no query type, a DELETE shows only as a write of no column.
        is_delete = not (flow.columns or flow.edges or flow.incomplete)
        if write.effect is Effect.ADD and not is_delete:
            # Snowflake does not record whether a DELETE before it took the same rows.
            yield table, table not in changed
        elif keeps_values:  # Such as SET total = total + amount, or a rebuild from itself.
            yield table, False
        elif write.effect.retires or shape.may_empty:
            emptied.add(table)
        else:
            changed.add(table)
