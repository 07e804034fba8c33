"""``impact``: everything that depends on some tables or columns, and the verdict."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from airflow_snowlineage.catalog import usage
from airflow_snowlineage.catalog.answers import (
    Coverage,
    EdgeInfo,
    Trace,
    Writer,
    counted,
    listed,
    task_name,
)
from airflow_snowlineage.catalog.coverage import unknown_views
from airflow_snowlineage.catalog.render import Document, members, rows
from airflow_snowlineage.catalog.text import (
    Layout,
    Line,
    Section,
    edge_note,
    sections,
    titled,
    tree,
)
from airflow_snowlineage.catalog.trace import Walk, to_trace
from airflow_snowlineage.catalog.usage import Days, LastWrite, Task, Usage
from airflow_snowlineage.catalog.visible import VisibleGraph
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.graph import without_shortcuts
from airflow_snowlineage.lineage.lookup import Match
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset, Graph, Pair, Sources, Space
from airflow_snowlineage.lineage.names import name_of
from airflow_snowlineage.lineage.objects import is_view
from airflow_snowlineage.lineage.reads import Reading
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.graph.keys import dataset_id


class Verdict(StrEnum):
    USED = "used"
    NO_USE_SEEN = "no_use_seen"
    UNKNOWN = "unknown"
    """No use was seen, but it could have been missed."""


VERDICT_STYLES = {Verdict.USED: "red", Verdict.NO_USE_SEEN: "green", Verdict.UNKNOWN: "yellow"}


class Impact(Struct, frozen=True):
    verdict: Verdict
    summary: str
    """The verdict in a sentence."""
    trace: Trace
    """What it feeds. The walk goes on past a filter or a join, which bears on every column."""
    readers: tuple[Reading, ...]
    """Of it, and of all that it feeds. One for each reader and table."""
    tasks: tuple[Task, ...]
    """Those that depend on it."""
    writers: tuple[LastWrite, ...]
    """Who writes it. That is no use of it, but they would have to change too."""
    unknown: tuple[str, ...]
    """Why a use could have been missed."""
    days: Days
    possible_tables: tuple[Dataset, ...] = ()
    possible_readers: tuple[Reading, ...] = ()
    """What it also reaches if a write that selects it also filters or joins on it."""

    @property
    def starts(self) -> tuple[Match, ...]:
        return self.trace.starts

    @property
    def graph(self) -> Graph:
        return self.trace.graph

    @property
    def facts(self) -> dict[Pair, EdgeInfo]:
        return self.trace.facts

    @property
    def indirect(self) -> dict[tuple[Column, Dataset], EdgeInfo]:
        return self.trace.indirect

    @property
    def cut(self) -> bool:
        return self.trace.cut

    @property
    def coverage(self) -> Coverage:
        return self.trace.coverage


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
    trace = usage.with_read_kinds(view, replace(to_trace(view, walks), starts=tuple(starts)))
    kinds = {start.column.dataset: trace.graph.kinds[start.column.dataset] for start in starts}
    is_used = bool(dependents or readers or trace.cut)
    unknown = reads.unknown
    if not is_used:
        asked = [start.column for start in columns]
        unknown += tuple(blind_spots(view, accounts[0], kinds, reads, settings, asked))
    verdict = Verdict.USED if is_used else Verdict.UNKNOWN if unknown else Verdict.NO_USE_SEEN
    notices = usage.not_seen(settings) * (verdict is Verdict.NO_USE_SEEN)
    trace = replace(trace, coverage=reads.added_to(trace.coverage, *notices))
    tasks = usage.make_tasks(view, _writes(trace, dependents), readers)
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
        writers=usage.last_writes(view, (write for some in writes for write in some)),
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
    tasks: Sequence[Task],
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
    if tables := _only_filtered_by(trace):
        return (
            f"Used: {name} is filtered or joined on by {listed(tables)}, so a change to it {reach}."
        )
    return f"Used: a change to {name} {reach}."


def _only_filtered_by(trace: Trace) -> list[str]:
    """The tables that filter or join on what was asked about, if that feeds no column."""
    starts = {start.column for start in trace.starts}

    def is_asked(column: Column) -> bool:
        return column in starts or Column(column.dataset, WHOLE) in starts

    def may_hold_it(column: Column) -> bool:
        return column.name == WHOLE and any(own.dataset == column.dataset for own in starts)

    if trace.cut or any(is_asked(source) or may_hold_it(source) for source, _ in trace.facts):
        return []
    return sorted({name_of(table) for read, table in trace.indirect if is_asked(read)})


@members.register
def _document(answer: Impact) -> Document:
    return {
        "verdict": answer.verdict,
        "summary": answer.summary,
        "unknown": answer.unknown,
        "days": answer.days,
        "readers": list(map(usage.reading_document, answer.readers)),
        "tasks": list(map(usage.task_document, answer.tasks)),
        "writers": list(map(usage.write_document, answer.writers)),
        "possible": {
            "tables": list(map(name_of, answer.possible_tables)),
            "readers": list(map(usage.reading_document, answer.possible_readers)),
        },
        **members(answer.trace),
    }


@rows.register
def _rows(answer: Impact, show_indirect: bool) -> Iterator[Sequence[str]]:
    yield "use", "source", "target", "by", "queries", "last_seen"
    filters = {(read, Column(table, WHOLE)): own for (read, table), own in answer.indirect.items()}
    for use, edges in (("feeds", answer.facts), ("filters", filters)):
        for (source, target), info in edges.items():
            who = ", ".join(map(task_name, info.tasks))
            yield use, name_of(source), name_of(target), who, "", info.last_seen.isoformat()
    for own in answer.readers:
        last = own.last_read.isoformat()
        yield "read", name_of(own.dataset), "", own.reader.name, str(own.queries), last
    yield from (("possibly feeds", "", name_of(own), "", "", "") for own in answer.possible_tables)
    for own in answer.possible_readers:
        last = own.last_read.isoformat()
        yield "possibly read", name_of(own.dataset), "", own.reader.name, str(own.queries), last


@sections.register
def _text(answer: Impact, layout: Layout) -> Iterator[Section]:
    trace = replace(answer.trace, graph=without_shortcuts(answer.graph))
    if all(start.column.name == WHOLE for start in trace.starts) and not layout.list_columns:
        trace = trace.by_table()
    starts = [start.column for start in trace.starts]
    filters = {
        (read, table): info
        for (read, table), info in trace.indirect.items()
        if read != Column(table, WHOLE)
    }
    in_order = sorted(filters.items(), key=lambda item: item[0][0] not in starts)
    drawn = {*starts, *(target for _, target in trace.graph.edges)}
    roots = [*starts, *sorted({Column(table, WHOLE) for _, table in filters} - drawn)]
    yield [Line(answer.summary, style=VERDICT_STYLES[answer.verdict])]
    feeds = tree(trace.graph, trace.facts, roots, "downstream", layout, trace.written_by)
    filtering = titled(
        "Filtered or joined on:",
        (
            Line(f"{name_of(read)} by {name_of(table)}", edge_note(info, layout))
            for (read, table), info in in_order
        ),
    )
    yield from (filtering, feeds) if _only_filtered_by(answer.trace) else (feeds, filtering)
    yield titled("Readers:", usage.reading_lines(answer.readers, layout))
    unread = set(answer.possible_tables) - {own.dataset for own in answer.possible_readers}
    yield titled(
        "Possibly also, if a write that selects it filters or joins on it too:",
        [
            *(Line(name_of(table)) for table in sorted(unread)),
            *usage.reading_lines(answer.possible_readers, layout),
        ],
    )
    yield titled("Tasks:", map(usage.task_line, answer.tasks))
    yield titled("Written by:", (usage.write_line(own, layout) for own in answer.writers))
    yield [Line(reason, style="yellow") for reason in answer.unknown]
