"""``impact`` and ``describe``: what depends on a table or a column."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from airflow_snowlineage.catalog.answers import (
    Days,
    DescribedColumn,
    Description,
    EdgeInfo,
    Impact,
    TableWrite,
    TaskUse,
    Trace,
    Verdict,
    Writer,
    WriteUse,
    only_filtered_by,
)
from airflow_snowlineage.catalog.coverage import with_readers
from airflow_snowlineage.catalog.findings import TableCheck
from airflow_snowlineage.catalog.formulas import FormulaFinder, with_formulas
from airflow_snowlineage.catalog.gaps import NOT_RECORDED, explain, find_gaps
from airflow_snowlineage.catalog.graph import VisibleGraph
from airflow_snowlineage.catalog.record import Record, names_any
from airflow_snowlineage.catalog.table_writes import PastReader
from airflow_snowlineage.catalog.trace import Walk, to_trace
from airflow_snowlineage.catalog.words import counted, listed
from airflow_snowlineage.catalog.writers import last_writes, make_tasks
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.accesses import How, Seen, reader_of
from airflow_snowlineage.lineage.formulas import RowClause
from airflow_snowlineage.lineage.lookup import Match
from airflow_snowlineage.lineage.model import (
    WHOLE,
    Column,
    Dataset,
    Sources,
)
from airflow_snowlineage.lineage.objects import is_view
from airflow_snowlineage.lineage.usage import Governance, Reader, Reading, UseKind, by_reader
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.datasets import (
    dataset_id,
    known_fields,
    read_datasets,
    read_governance,
)
from airflow_snowlineage.store.formulas import has_formulas
from airflow_snowlineage.store.gaps import GapKind


def impact(
    view: VisibleGraph, starts: Sequence[Match], days: int, limit: int, settings: Settings
) -> Impact:
    if len(accounts := sorted({start.account for start in starts})) > 1:
        raise InputError(f"the names are in several accounts: {listed(accounts)}. Ask about each.")
    tables = [start for start in starts if start.column.name == WHOLE]
    columns = [start for start in starts if start.column.name != WHOLE]
    walks = [
        Walk(view, some, Sources.COMBINED, upstream=False, limit=limit, past_filters=True)
        for some in (tables, columns)
        if some
    ]
    reached = {start.column for start in starts}
    dependents: set[Dataset] = set()
    for walk in walks:
        by_table = walk.starts is tables
        for source, target in (*walk.edges, *walk.filters):
            reached.add(Column(target.dataset, WHOLE) if by_table else target)
            # What is only refilled from itself goes when it goes.
            if (source.dataset != target.dataset) if by_table else (source != target):
                dependents.add(target.dataset)

    record = Record(view, accounts[0], days)
    asked = [start.column for start in starts]
    names = record.under_every_name(asked)
    readers = record.readers_of(reached | names)
    trace = with_read_kinds(view, replace(to_trace(view, walks), starts=tuple(starts)))
    kinds = {start.column.dataset: trace.graph.kinds[start.column.dataset] for start in starts}
    by_writes = record.read_by_writes(names)
    by_writes += (
        seen
        for table in tables
        for _, seen in record.moves(table.column.dataset)
        if seen.access.how is How.SWAP
    )
    uses = write_uses(record, _unexplained(by_writes, trace, dependents))
    is_used = bool(dependents or readers or by_writes or trace.cut)
    gaps = find_gaps(record, settings, kinds, () if is_used else asked)
    # Once a use is found, only a lack of days matters: the list of readers may then be short.
    unknown = explain(
        gap
        for gap in gaps
        if (not record.days.count if is_used else gap.kind is not GapKind.LOST_TAGS)
    )
    verdict = Verdict.USED if is_used else Verdict.UNKNOWN if unknown else Verdict.NO_USE_SEEN
    notices = [NOT_RECORDED] * (verdict is Verdict.NO_USE_SEEN)
    trace = replace(trace, coverage=with_readers(trace.coverage, record.days, *notices))
    written_with = ((_as_writer(own.by), own.source if own.swaps else own.target) for own in uses)
    tasks = make_tasks(view, (*_writes(trace, dependents), *written_with), readers)
    own = {dataset_id(start.account, start.column.dataset) for start in starts}
    writes = view.current_writes(own).values()
    finder = FormulaFinder(view, accounts[0])
    written = {
        pair[1].dataset for pair, info in trace.facts.items() if finder.may_decide(pair, info)
    }
    further = _further(view, accounts[0], written, trace, limit) if columns else set()
    certain = {(own.reader, own.dataset) for own in readers}
    maybe = record.readers_of(Column(dataset, WHOLE) for dataset in further)
    return Impact(
        verdict=verdict,
        summary=_summary(verdict, trace, dependents, readers, uses, tasks, record.days),
        trace=trace,
        readers=tuple(readers),
        tasks=tasks,
        writers=last_writes(view, (write for some in writes for write in some)),
        unknown=unknown,
        days=record.days,
        uses=uses,
        dependents=tuple(sorted(dependents)),
        kinds=_kinds(names, dependents, readers, by_writes),
        last_use=max(
            (*(own.last_read for own in readers), *(seen.last for seen in by_writes)), default=None
        ),
        possible_tables=tuple(sorted(further - dependents - kinds.keys())),
        possible_readers=tuple(own for own in maybe if (own.reader, own.dataset) not in certain),
    )


def _further(
    view: VisibleGraph, account: str, written: Iterable[Dataset], trace: Trace, limit: int
) -> set[Dataset]:
    """Return the tables whose rows a column may decide, and all that those feed.

    Without its SQL, it cannot be told that a column which a write selects also filters or joins.
    """
    tables = [own for own in sorted(written) if not is_view(trace.graph.kinds[own])]
    if not tables:
        return set()
    starts = [Match.of(account, Column(table, WHOLE)) for table in tables]
    walk = Walk(view, starts, Sources.COMBINED, upstream=False, limit=limit, past_filters=True)
    return {*tables, *(target.dataset for _, target in (*walk.edges, *walk.filters))}


def _unexplained(by_writes: Iterable[Seen], trace: Trace, dependents: set[Dataset]) -> list[Seen]:
    """Return the uses that the graph does not show. It skips a writer's temporary tables."""
    facts = (*trace.facts.items(), *trace.indirect.items())
    shown = {
        replace(writer, run_id=None, map_index=-1) for _, info in facts for writer in info.tasks
    }
    return [
        seen
        for seen in by_writes
        if not dependents
        or (seen.access.other not in dependents and _as_writer(seen.access.by) not in shown)
    ]


def _as_writer(who: Reader) -> Writer:
    user, role, label = (text or None for text in (who.user, who.role, who.label))
    return Writer(who.dag_id, who.task_id, None, -1, user, role, label)


def write_uses(record: Record, by_writes: Iterable[Seen]) -> tuple[WriteUse, ...]:
    """Return one for each writer, source and target, the latest first."""
    groups: dict[tuple[Reader, Dataset, Dataset, bool], list[Seen]] = defaultdict(list)
    for seen in by_writes:
        if other := (access := seen.access).other:
            groups[access.by, access.dataset, other, access.how is How.SWAP].append(seen)
    ids = {key[2]: dataset_id(record.account, key[2]) for key in groups}
    into = record.view.writes_into(ids.values())
    found = []
    for (by, source, target, swaps), own in groups.items():
        last, lists = max(seen.last for seen in own), [seen.access.columns for seen in own]
        columns = tuple(sorted(set().union(*lists))) if all(lists) else ()
        runs = (w.seen_at for w in into[ids[target]] if w.is_write and reader_of(w.writer) == by)
        # One run may read a table and then publish its target a moment later.
        since = max((at for at in runs if at > last + _ONE_RUN and not swaps), default=None)
        found.append(WriteUse(by, source, columns, target, last, since, swaps))
    return tuple(
        sorted(found, key=lambda use: (use.last_use, use.target, use.by.name), reverse=True)
    )


_ONE_RUN = timedelta(hours=1)


def _kinds(
    names: Collection[Column],
    dependents: Collection[Dataset],
    readers: Iterable[Reading],
    by_writes: Iterable[Seen],
) -> tuple[UseKind, ...]:
    tables = {name.dataset for name in names}
    found = {UseKind.OBJECT} if set(dependents) - tables else set()
    for reading in readers:
        is_count = not reading.columns and reading.reader.kind is not UseKind.DBT_TEST
        found.add(UseKind.ROW_COUNT if is_count else reading.reader.kind)
    for access in (seen.access for seen in by_writes):
        if access.how is How.SWAP:
            found.add(UseKind.SWAP)
        else:
            found.add(UseKind.OWN_WRITER if access.other in tables else access.by.kind)
    if dependents and not found:
        found.add(UseKind.OWN_WRITER)
    return tuple(kind for kind in UseKind if kind in found)


def _writes(trace: Trace, dependents: set[Dataset]) -> Iterator[tuple[Writer, Dataset]]:
    edges = ((target.dataset, info) for (_, target), info in trace.facts.items())
    filters = ((table, info) for (_, table), info in trace.indirect.items())
    for dataset, info in (*edges, *filters):
        if dataset in dependents and not is_view(trace.graph.kinds[dataset]):
            yield from ((writer, dataset) for writer in info.tasks)
    for dataset in dependents:
        if is_view(trace.graph.kinds[dataset]):  # Its edges may have come from those who read it.
            yield from ((writer, dataset) for writer in trace.written_by.get(dataset, ()))


def _summary(
    verdict: Verdict,
    trace: Trace,
    dependents: Collection[Dataset],
    readers: Collection[Reading],
    uses: Collection[WriteUse],
    tasks: Sequence[TaskUse],
    days: Days,
) -> str:
    name = listed([start.name for start in trace.starts])
    if verdict is Verdict.NO_USE_SEEN:
        return f"No use seen of {name} on {days}."
    if verdict is Verdict.UNKNOWN:
        return f"Unknown: no use of {name} was seen, but one could have been missed."
    if uses and all(use.swaps for use in uses) and not (dependents or readers):
        who = listed(sorted({str(use.by) for use in uses}))
        return f"Used: {name} is swapped with another table by {who}, which would fail without it."
    counts = Counter(sorted(trace.graph.kinds[dataset] for dataset in dependents))
    counts.update(
        writer=len({use.by for use in uses if not use.by.dag_id}),
        reader=len({own.reader for own in readers}),
        task=len(tasks),
    )
    parts = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    reach = f"reaches {'at least ' * trace.cut}{parts or 'more'}"
    if tables := only_filtered_by(trace):
        return (
            f"Used: {name} is filtered or joined on by {listed(tables)}, so a change to it {reach}."
        )
    return f"Used: a change to {name} {reach}."


def describe(
    view: VisibleGraph,
    matches: Sequence[Match],
    days: int,
    limit: int,
    may_read_sql: Callable[[str], bool],
) -> Description:
    """A column stands for its table."""
    tables = {Match.of(own.account, Column(own.column.dataset, WHOLE)) for own in matches}
    if len(tables) > 1:
        raise InputError(f"the pattern fits {len(tables):,} tables. Name one, or use `search`.")
    [table] = tables
    account, dataset = table.account, table.column.dataset
    id_ = dataset_id(account, dataset)

    walk = Walk(view, [table], Sources.COMBINED, upstream=False, limit=limit, depth=1)
    walk.frontier = set()  # What lies further on was not asked about.
    trace = with_read_kinds(view, to_trace(view, [walk]))
    edges = sorted((*walk.edges.items(), *walk.filters.items()), key=lambda e: e[1].last_seen)
    feeds = {target.dataset: info for (_, target), info in edges if target.dataset != dataset}
    fed: dict[str, set[Dataset]] = defaultdict(set)
    for source, target in (*walk.edges, *(own for own in walk.filters if own[0].name != WHOLE)):
        if source != target:
            fed[source.name].add(target.dataset)

    record = Record(view, account, days)
    readings = [own for some in record.readings([dataset]) for own in some]
    times = [own.last_read for own in readings]
    types, comments, governance = {}, {}, Governance((), ())
    if view.visible is None:
        fields = known_fields(view.conn, account, [dataset]).get(dataset, ())
        types = {field.name: field.type for field in fields}
        comments = {field.name: field.comment for field in fields}
        governance = read_governance(view.conn, account, dataset.parts)
        if (ever := read_datasets(view.conn, [id_]).get(id_)) and ever.last_read:
            times.append(ever.last_read)
    written = view.summaries((), [id_])
    names = [
        *types,
        *trace.graph.columns[dataset],
        *sorted(name for _, summary in written for name in summary.columns),
        *sorted(name for own in readings for name in own.columns),
    ]

    formulas: dict[str, EdgeInfo] = {}
    clauses: tuple[RowClause, ...] = ()
    if has_formulas(view.conn):
        above = Walk(view, [table], Sources.COMBINED, upstream=True, limit=limit, depth=1)
        made = with_formulas(view, replace(trace, facts=above.edges), may_read_sql)
        newest_last = sorted(made.facts.items(), key=lambda edge: edge[1].last_seen)
        formulas = {target.name: info for (_, target), info in newest_last if info.formula}
        clauses = made.clauses.get(dataset, ())

    def described(name: str) -> DescribedColumn:
        column, own = Column(dataset, name), [r for r in readings if names_any(r.columns, {name})]
        return DescribedColumn(
            name=name,
            type=types.get(name),
            comment=comments.get(name, ""),
            queries=sum(reading.queries for reading in own),
            last_read=max((reading.last_read for reading in own), default=None),
            tags=governance.tags_of(column),
            masking_policy=governance.policy_of(column),
            feeds=tuple(sorted(fed[name] | fed[WHOLE])),
            formula=formulas[name].formula if name in formulas else None,
            derivation=formulas[name].derivation if name in formulas else None,
        )

    columns = tuple(map(described, dict.fromkeys(names)))
    gone, kind = view.gone({dataset: id_}).get(dataset), trace.graph.kinds[dataset]
    return Description(
        table=table,
        kind=kind,
        columns=columns,
        tags=governance.tags_of(table.column),
        writers=last_writes(view, view.writes_into([id_])[id_]),
        readers=tuple(by_reader(readings)),
        feeds=dict(sorted(feeds.items())),
        defined_by=trace.written_by,
        last_read=max(times, default=None),
        dropped_at=gone.at if gone else None,
        renamed_to=gone.renamed_to if gone else None,
        former_columns=_former_columns(view, id_, columns, feeds),
        days=record.days,
        coverage=with_readers(trace.coverage, record.days),
        clauses=clauses,
        writes=() if is_view(kind) else _recent_writes(view, account, dataset),
    )


def _former_columns(
    view: VisibleGraph, id_: int, columns: Iterable[DescribedColumn], feeds: dict[Dataset, EdgeInfo]
) -> tuple[str, ...]:
    current = view.current_writes([id_])[id_]
    rebuilt = max((write.seen_at for write in current if write.rebuilds), default=None)
    written = {name for _, summary in view.summaries(current) for name in summary.columns}
    if rebuilt is None or not written or any(write.incomplete for write in current):
        return ()
    fed_since = {table for table, info in feeds.items() if info.last_seen > rebuilt}
    return tuple(
        column.name
        for column in columns
        if column.name not in written
        and not (column.type or fed_since.intersection(column.feeds))
        and not (column.last_read and column.last_read > rebuilt)
    )


def _recent_writes(view: VisibleGraph, account: str, table: Dataset) -> tuple[TableWrite, ...]:
    now = datetime.now(UTC)
    past = PastReader(view, account, now).of(table)
    return tuple(reversed(TableCheck(table, past, now, now).writes(past.runs[-_RECENT_WRITES:])))


_RECENT_WRITES = 60


def with_read_kinds(view: VisibleGraph, trace: Trace) -> Trace:
    """Only its reads may tell that a start is a view."""
    kinds = dict(trace.graph.kinds)
    ids = (dataset_id(start.account, start.column.dataset) for start in trace.starts)
    for own in read_datasets(view.conn, ids).values():
        if own.kind and kinds[own.dataset] == "table" and own.dataset not in trace.written_by:
            kinds[own.dataset] = own.kind
    return replace(trace, graph=replace(trace.graph, kinds=kinds))
