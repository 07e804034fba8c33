"""``impact``, ``describe`` and ``unused``: what depends on a table or a column."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from airflow_snowlineage.catalog.answers import (
    Days,
    DescribedColumn,
    Description,
    Impact,
    TaskUse,
    Trace,
    Unused,
    UnusedTable,
    Verdict,
    Writer,
    only_filtered_by,
)
from airflow_snowlineage.catalog.gaps import (
    Usage,
    cover,
    last_writes,
    make_tasks,
    not_seen,
    reads_any,
    unknown_views,
    with_read_kinds,
)
from airflow_snowlineage.catalog.graph import VisibleGraph, edge_info, writer_of
from airflow_snowlineage.catalog.trace import Walk, to_trace
from airflow_snowlineage.catalog.words import counted, listed
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.graph import EdgeIndex, Ends, whole_of
from airflow_snowlineage.lineage.lookup import Match
from airflow_snowlineage.lineage.model import (
    SHOWN,
    WHOLE,
    Basis,
    Column,
    Dataset,
    Evidence,
    Pair,
    Sources,
    Space,
    name_of,
)
from airflow_snowlineage.lineage.objects import is_view
from airflow_snowlineage.lineage.usage import Governance, Reading, by_reader
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.datasets import (
    dataset_id,
    find_datasets,
    known_fields,
    read_datasets,
    read_governance,
)
from airflow_snowlineage.store.graph import WriteSummary, writes_of_tasks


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

    reads = Usage(view, accounts[0], days)
    readers = reads.readers_of(reached)
    trace = with_read_kinds(view, replace(to_trace(view, walks), starts=tuple(starts)))
    kinds = {start.column.dataset: trace.graph.kinds[start.column.dataset] for start in starts}
    is_used = bool(dependents or readers or trace.cut)
    unknown = reads.unknown
    if not is_used:
        asked = [start.column for start in columns]
        unknown += tuple(blind_spots(view, accounts[0], kinds, reads, settings, asked))
    verdict = Verdict.USED if is_used else Verdict.UNKNOWN if unknown else Verdict.NO_USE_SEEN
    notices = not_seen(settings) * (verdict is Verdict.NO_USE_SEEN)
    trace = replace(trace, coverage=reads.added_to(trace.coverage, *notices))
    tasks = make_tasks(view, _writes(trace, dependents), readers)
    own = {dataset_id(start.account, start.column.dataset) for start in starts}
    writes = view.current_writes(own).values()
    written = {target.dataset for _, target in trace.facts}
    further = _further(view, accounts[0], written, trace, limit) if columns else set()
    certain = {(own.reader, own.dataset) for own in readers}
    maybe = reads.readers_of(Column(dataset, WHOLE) for dataset in further)
    return Impact(
        verdict=verdict,
        summary=_summary(verdict, trace, dependents, readers, tasks, reads.days),
        trace=trace,
        readers=tuple(readers),
        tasks=tasks,
        writers=last_writes(view, (write for some in writes for write in some)),
        unknown=unknown,
        days=reads.days,
        possible_tables=tuple(sorted(further - dependents - kinds.keys())),
        possible_readers=tuple(own for own in maybe if (own.reader, own.dataset) not in certain),
    )


def _further(
    view: VisibleGraph, account: str, written: Iterable[Dataset], trace: Trace, limit: int
) -> set[Dataset]:
    """Return the tables whose rows a column may decide, and all that those feed.

    ACCESS_HISTORY cannot show that a column which a write selects also filters or joins.
    """
    tables = [own for own in sorted(written) if not is_view(trace.graph.kinds[own])]
    if not tables:
        return set()
    starts = [Match.of(account, Column(table, WHOLE)) for table in tables]
    walk = Walk(view, starts, Sources.COMBINED, upstream=False, limit=limit, past_filters=True)
    return {*tables, *(target.dataset for _, target in (*walk.edges, *walk.filters))}


def blind_spots(
    view: VisibleGraph,
    account: str,
    kinds: Mapping[Dataset, str],
    reads: Usage,
    settings: Settings,
    columns: Sequence[Column] = (),
) -> Iterator[str]:
    """Why a use of these datasets, or of these columns of theirs, could have been missed."""
    ids = {dataset: dataset_id(account, dataset) for dataset in kinds}
    writes = view.writes_into(ids.values())
    undefined = reads.undefined(kinds)
    for dataset in sorted(ids):
        if dataset.space in (Space.STAGE, Space.LOCATION):
            yield f"Snowflake does not record every read of the files in {name_of(dataset)}."
        elif not settings.wants_object(dataset.parts):
            yield f"include_objects or exclude_objects leaves {name_of(dataset)} out."
        elif reads.is_too_new(writes[ids[dataset]]):
            yield f"{name_of(dataset)} was first written after the last whole day of reads."
        elif dataset in undefined:
            yield (
                f"The definitions of views are not on record, so others may be built on "
                f"{name_of(dataset)}. Give `load` --views, or see what `snowlineage doctor` says."
            )
        elif asked := [own for own in columns if own.dataset == dataset]:
            new = reads.new_columns(writes[ids[dataset]])
            for column in (own for own in asked if own.name in new):
                yield f"{name_of(column)} was first written after the last whole day of reads."
    if columns and (reason := reads.column_gap()):
        yield reason
    yield from unknown_views(view)
    bearing = (gap for gap in reads.gaps() if not gap.datasets or gap.datasets & kinds.keys())
    yield from dict.fromkeys(gap.reason for gap in bearing)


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
    dependents: Iterable[Dataset],
    readers: Iterable[Reading],
    tasks: Sequence[TaskUse],
    days: Days,
) -> str:
    name = listed([start.name for start in trace.starts])
    if verdict is Verdict.NO_USE_SEEN:
        return f"No use seen of {name} on {days}."
    if verdict is Verdict.UNKNOWN:
        return f"Unknown: no use of {name} was seen, but one could have been missed."
    counts = Counter(sorted(trace.graph.kinds[dataset] for dataset in dependents))
    counts.update(reader=len({own.reader for own in readers}), task=len(tasks))
    parts = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    reach = f"reaches {'at least ' * trace.cut}{parts or 'more'}"
    if tables := only_filtered_by(trace):
        return (
            f"Used: {name} is filtered or joined on by {listed(tables)}, so a change to it {reach}."
        )
    return f"Used: a change to {name} {reach}."


def describe(view: VisibleGraph, matches: Sequence[Match], days: int, limit: int) -> Description:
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

    reads = Usage(view, account, days)
    readings = [own for some in reads.readings([dataset]) for own in some]
    times = [own.last_read for own in readings]
    types, governance = {}, Governance((), ())
    if view.visible is None:
        fields = known_fields(view.conn, account, [dataset]).get(dataset, ())
        types = {field.name: field.type for field in fields}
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

    def described(name: str) -> DescribedColumn:
        column, own = Column(dataset, name), [r for r in readings if reads_any(r, {name})]
        return DescribedColumn(
            name=name,
            type=types.get(name),
            queries=sum(reading.queries for reading in own),
            last_read=max((reading.last_read for reading in own), default=None),
            tags=governance.tags_of(column),
            masking_policy=governance.policy_of(column),
            feeds=tuple(sorted(fed[name] | fed[WHOLE])),
        )

    return Description(
        table=table,
        kind=trace.graph.kinds[dataset],
        columns=tuple(map(described, dict.fromkeys(names))),
        tags=governance.tags_of(table.column),
        writers=last_writes(view, view.writes_into([id_])[id_]),
        readers=tuple(by_reader(readings)),
        feeds=dict(sorted(feeds.items())),
        defined_by=trace.written_by,
        last_read=max(times, default=None),
        dropped_at=view.dropped_at({dataset: id_}).get(dataset),
        days=reads.days,
        coverage=reads.added_to(trace.coverage),
    )


def unused(view: VisibleGraph, account: str, days: int, settings: Settings) -> Unused:
    reads = Usage(view, account, days)
    if reads.days.last is None:
        return Unused(account, (), {}, (), reads.unknown, reads.days, reads.added_to(cover(view)))

    writes = list(writes_of_tasks(view.conn, None, None, None))
    named = read_datasets(view.conn, {write.target_id for write in writes})
    targets = {write.target_id for write in writes}
    ids = {named[id_].dataset: id_ for id_ in targets if named[id_].account == account}
    into = view.writes_into(targets)
    kinds, columns = _still_there(view, ids)
    edges = _current_edges(view, account, ids)

    # Where a reader could have been missed, count one.
    unjudged = {
        dataset
        for dataset in kinds
        if dataset.space is not Space.RELATION or not settings.wants_object(dataset.parts)
    }
    too_new = {own for own in kinds.keys() - unjudged if reads.is_too_new(into[ids[own]])}
    gaps = reads.gaps()
    in_doubt = reads.undefined(kinds).union(*(gap.datasets for gap in gaps))
    if unknown_views(view):  # A read of such a view names the tables beneath, but no views.
        in_doubt.update(dataset for dataset, kind in kinds.items() if kind.endswith("view"))
    new = {Column(dataset, WHOLE) for dataset in too_new}
    for dataset in kinds.keys() - unjudged - too_new:
        new.update(Column(dataset, name) for name in reads.new_columns(into[ids[dataset]]))
    missed = {Column(dataset, WHOLE) for dataset in in_doubt.intersection(kinds)} - new
    wanted = new | {Column(dataset, WHOLE) for dataset in unjudged | in_doubt}
    selecting = set()
    for readings in reads.readings(
        own.dataset for own in find_datasets(view.conn) if own.last_read
    ):
        for own in readings:
            wanted.update(Column(own.dataset, name) for name in own.columns or [WHOLE])
            selecting.add((own.reader.dag_id, own.reader.task_id))

    # A table that feeds only a column that no one reads is still needed to fill that column.
    between_tables = {(whole_of(source), whole_of(target)) for source, target in edges}
    needed = {own.dataset for own in _leading_to(map(whole_of, wanted), between_tables)}
    # A column that a write reads may also decide its rows, whichever column it feeds.
    tables_needed = {dataset for dataset in needed if not is_view(kinds.get(dataset, ""))}
    deciding = {source for source, target in edges if target.dataset in tables_needed}
    used = _leading_to(wanted | deciding, edges)
    idle = {
        dataset: tuple(name for name in names if Column(dataset, name) not in used)
        for dataset, names in sorted(columns.items())
        if dataset in needed and Column(dataset, WHOLE) not in used
    }
    tables = sorted(kinds.keys() - needed)
    ever = read_datasets(view.conn, (ids[dataset] for dataset in tables))
    in_use = {ids[dataset] for dataset in needed & ids.keys()} | targets.difference(ids.values())
    busy = selecting | {(own.dag_id, own.task_id) for own in writes if own.target_id in in_use}
    stoppable = (
        (writer_of(write), dataset)
        for dataset in tables
        for write in into[ids[dataset]]
        if write.is_write and (write.dag_id, write.task_id) not in busy
    )
    notices = not_seen(settings)
    for why, left_out in (
        ("they are newer than the last whole day of reads", new),
        ("a use could have been missed", missed),
    ):
        if left_out:
            notices.append(f"Not judged, since {why}: {listed(sorted(map(name_of, left_out)))}.")
    if reason := reads.column_gap():
        idle = {}
        notices.append(f"Columns are not judged. {reason}")
    coverage = cover(view, notices, downstream_of=list(ids.values()))
    return Unused(
        account=account,
        tables=tuple(
            UnusedTable(
                dataset,
                kinds[dataset],
                last_writes(view, into[ids[dataset]]),
                ever[ids[dataset]].last_read if ids[dataset] in ever else None,
            )
            for dataset in tables
        ),
        columns={dataset: names for dataset, names in idle.items() if names},
        tasks=make_tasks(view, stoppable),
        unknown=tuple(dict.fromkeys(gap.reason for gap in gaps if not gap.datasets)),
        days=reads.days,
        coverage=reads.added_to(coverage),
        not_judged=tuple(sorted(new | missed)),
    )


def _still_there(
    view: VisibleGraph, ids: dict[Dataset, int]
) -> tuple[dict[Dataset, str], dict[Dataset, dict[str, None]]]:
    """The kind and the written columns of each dataset that has not been dropped."""
    kinds: dict[Dataset, str] = {}
    columns: dict[Dataset, dict[str, None]] = defaultdict(dict)
    writes, dropped = view.writes_into(ids.values()), view.dropped_at(ids)
    written = [
        i for d, i in ids.items() if d not in dropped and any(own.is_write for own in writes[i])
    ]
    for _, summary in view.summaries((), written):
        target = summary.target
        kinds[target] = dict(summary.kinds).get(target) or kinds.get(target, "table")
        columns[target].update(dict.fromkeys(summary.columns))
    return kinds, columns


def _current_edges(view: VisibleGraph, account: str, written: Collection[Dataset]) -> set[Pair]:
    """Every edge, filter and join. A view that no one was seen to define is found from below."""
    bases: dict[Basis | None, Evidence] = {None: Evidence.RECORDED}
    bases.update(SHOWN[Sources.COMBINED].items())
    edges: set[Pair] = set()
    seen: set[Dataset] = set()
    while tables := {*written, *(source.dataset for source, _ in edges)} - seen:
        seen |= tables
        ends = Ends({Column(table, WHOLE) for table in tables}, tables)
        for edge in view.edges(account, ends, bases, upstream=True):
            writes: list[tuple[Evidence, WriteSummary]] = [(bases[b], w) for b, w in edge.writes]
            if not edge_info(writes, view, edge.target_id).retired_at:
                edges.add(edge.pair)
    return edges


def _leading_to(ends: Iterable[Column], edges: Iterable[Pair]) -> set[Column]:
    ends = set(ends)
    return ends | {source for source, _ in EdgeIndex(edges, upstream=True).within(ends)}
