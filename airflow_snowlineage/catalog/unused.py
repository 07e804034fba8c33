"""``unused``: what is written but leads to no reader, and the tasks that could then stop."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime

from msgspec import Struct

from airflow_snowlineage.catalog import usage
from airflow_snowlineage.catalog.answers import Coverage, counted, listed, task_name
from airflow_snowlineage.catalog.coverage import cover, unknown_views
from airflow_snowlineage.catalog.edges import edge_info, writer_of
from airflow_snowlineage.catalog.render import Document, members, rows
from airflow_snowlineage.catalog.text import Layout, Line, Section, sections, titled
from airflow_snowlineage.catalog.usage import Days, LastWrite, Task, Usage
from airflow_snowlineage.catalog.visible import VisibleGraph
from airflow_snowlineage.lineage.graph import whole_of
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
)
from airflow_snowlineage.lineage.names import name_of, spell_parts
from airflow_snowlineage.lineage.objects import is_view
from airflow_snowlineage.lineage.walk import EdgeIndex, Ends
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.graph import read
from airflow_snowlineage.store.graph.read import WriteSummary
from airflow_snowlineage.store.reads import datasets_by_id, find_datasets


class UnusedTable(Struct, frozen=True):
    dataset: Dataset
    kind: str
    writers: tuple[LastWrite, ...]
    last_read: datetime | None
    """From before the days covered."""


class Unused(Struct, frozen=True):
    """With anything in ``unknown``, the lists are no all-clear. With no days, they are empty."""

    account: str
    tables: tuple[UnusedTable, ...]
    columns: dict[Dataset, tuple[str, ...]]
    """Of the other tables."""
    tasks: tuple[Task, ...]
    """Those that write only these tables, and select from nothing."""
    unknown: tuple[str, ...]
    days: Days
    coverage: Coverage
    not_judged: tuple[Column, ...] = ()
    """The tables, and the columns of others, that are too new or whose use may have been missed."""


def unused(view: VisibleGraph, account: str, days: int, settings: Settings) -> Unused:
    reads = Usage(view, account, days)
    if reads.days.last is None:
        return Unused(account, (), {}, (), reads.unknown, reads.days, reads.added_to(cover(view)))

    writes = list(read.writes_of_tasks(view.conn, None, None, None))
    named = view.nodes(write.target_id for write in writes)
    targets = {write.target_id for write in writes}
    ids = {named[id_].column.dataset: id_ for id_ in targets if named[id_].account == account}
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
    for readings in reads.readings(own.dataset for own in find_datasets(view.conn, "")):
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
    ever = datasets_by_id(view.conn, (ids[dataset] for dataset in tables))
    in_use = {ids[dataset] for dataset in needed & ids.keys()} | targets.difference(ids.values())
    busy = selecting | {(own.dag_id, own.task_id) for own in writes if own.target_id in in_use}
    stoppable = (
        (writer_of(write), dataset)
        for dataset in tables
        for write in into[ids[dataset]]
        if write.is_write and (write.dag_id, write.task_id) not in busy
    )
    notices = usage.not_seen(settings)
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
                usage.last_writes(view, into[ids[dataset]]),
                ever[ids[dataset]].last_read if ids[dataset] in ever else None,
            )
            for dataset in tables
        ),
        columns={dataset: names for dataset, names in idle.items() if names},
        tasks=usage.make_tasks(view, stoppable),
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
    for _, outline in view.outlines((), written):
        target = outline.target
        kinds[target] = dict(outline.kinds).get(target) or kinds.get(target, "table")
        columns[target].update(dict.fromkeys(outline.columns))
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
        for edge in view.edges(account, ends, bases, upstream=True, wanted=usage.PAGE):
            writes: list[tuple[Evidence, WriteSummary]] = [(bases[b], w) for b, w in edge.writes]
            if not edge_info(writes, view, edge.target_id).retired_at:
                edges.add(edge.pair)
    return edges


def _leading_to(ends: Iterable[Column], edges: Iterable[Pair]) -> set[Column]:
    ends = set(ends)
    return ends | {source for source, _ in EdgeIndex(edges, upstream=True).within(ends)}


@members.register
def _document(answer: Unused) -> Document:
    return {
        "account": answer.account,
        "tables": [
            {
                "name": name_of(table.dataset),
                "kind": table.kind,
                "writers": list(map(usage.write_document, table.writers)),
                "last_write": table.writers[0].at,
                "last_read": table.last_read,
            }
            for table in answer.tables
        ],
        "columns": [{"table": name_of(d), "columns": names} for d, names in answer.columns.items()],
        "tasks": list(map(usage.task_document, answer.tasks)),
        "not_judged": list(map(name_of, answer.not_judged)),
        "unknown": answer.unknown,
        "days": answer.days,
        "coverage": answer.coverage,
    }


@rows.register
def _rows(answer: Unused, show_indirect: bool) -> Iterator[Sequence[str]]:
    yield "kind", "name", "written_by", "last_write", "last_read"
    for table in answer.tables:
        who = ", ".join(task_name(own.writer) for own in table.writers)
        times = (at.isoformat() if at else "" for at in (table.writers[0].at, table.last_read))
        yield table.kind, name_of(table.dataset), who, *times
    for dataset, names in answer.columns.items():
        yield from (("column", name_of(Column(dataset, name)), "", "", "") for name in names)


@sections.register
def _text(answer: Unused, layout: Layout) -> Iterator[Section]:
    if not answer.days.count:
        yield [Line("Unknown: it cannot be said what has no readers.", style="yellow")]
        yield answer.unknown
        return
    columns = sum(map(len, answer.columns.values()))
    counts = {"table": len(answer.tables), "other column" if answer.tables else "column": columns}
    what = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
    verdict = f"No use seen of {what}" if what else "Nothing was found without a reader"
    if answer.unknown:
        doubt = f"{verdict[0].lower()}{verdict[1:]} on {answer.days}, but the record has a gap"
        yield [Line(f"Unknown: {doubt}.", style="yellow"), *answer.unknown]
    else:
        kinds = Counter("table" if own.name == WHOLE else "column" for own in answer.not_judged)
        rest = " and ".join(counted(kinds[kind], kind) for kind in sorted(kinds, reverse=True))
        caveat = f", but {rest} could not be judged" if rest else ""
        yield [Line(f"{verdict} on {answer.days}{caveat}.", style="bold")]

    def note(table: UnusedTable) -> str:
        last = table.writers[0]
        notes = [table.kind] * (table.kind != "table")
        notes.append(f"written by {task_name(last.writer)}, {layout.time(last.at)}")
        notes += [f"last read {layout.time(table.last_read)}"] if table.last_read else []
        return "; ".join(notes)

    yield titled("Tables:", (Line(name_of(own.dataset), note(own)) for own in answer.tables))
    yield titled(
        "Columns:",
        (
            Line(f"{name_of(dataset)}: {', '.join(spell_parts((name,)) for name in names)}")
            for dataset, names in answer.columns.items()
        ),
    )
    yield titled("Tasks that could then stop:", map(usage.task_line, answer.tasks))
