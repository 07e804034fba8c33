"""``unused``: the tables and columns that are written, and lead to no reader."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import chain

from airflow_snowlineage.catalog.answers import (
    Days,
    EdgeInfo,
    Unused,
    UnusedTable,
)
from airflow_snowlineage.catalog.coverage import cover, with_readers
from airflow_snowlineage.catalog.formulas import FormulaFinder
from airflow_snowlineage.catalog.gaps import NOT_RECORDED, explain, find_gaps
from airflow_snowlineage.catalog.graph import VisibleGraph, edge_info, writer_of
from airflow_snowlineage.catalog.record import Record
from airflow_snowlineage.catalog.words import listed
from airflow_snowlineage.catalog.writers import last_writes, make_tasks
from airflow_snowlineage.lineage.accesses import How
from airflow_snowlineage.lineage.graph import EdgeIndex, Ends, whole_of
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
from airflow_snowlineage.lineage.usage import UseKind
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accesses import every_access
from airflow_snowlineage.store.datasets import (
    find_datasets,
    read_datasets,
)
from airflow_snowlineage.store.gaps import GapKind
from airflow_snowlineage.store.graph import WriteSummary, writes_of_tasks


def unused(view: VisibleGraph, account: str, days: int, settings: Settings) -> Unused:
    record = Record(view, account, days)
    if not record.days.count:
        unknown = explain(find_gaps(record, settings, {}, ()))
        return Unused(account, (), {}, (), unknown, record.days, with_readers(cover(view), Days()))

    writes = list(writes_of_tasks(view.conn, None, None, None))
    targets = {write.target_id for write in writes}
    named = read_datasets(view.conn, targets)
    ids = {named[id_].dataset: id_ for id_ in targets if named[id_].account == account}
    into = view.writes_into(targets)
    kinds, columns = _still_there(view, ids)
    asked = [Column(table, name) for table in kinds for name in (WHOLE, *columns[table])]
    gaps = [gap for gap in find_gaps(record, settings, kinds, asked) if gap.kind not in _IGNORED]

    # Where a reader could have been missed, count one.
    doubts = [gap for gap in gaps if gap.names and gap.kind is not GapKind.NO_VIEWS]
    wanted = {name for gap in doubts for name in gap.names}
    wanted |= {Column(table, WHOLE) for table in kinds if table.space is not Space.RELATION}
    selecting = set()
    for readings in record.readings(
        own.dataset for own in find_datasets(view.conn) if own.last_read
    ):
        for own in (each for each in readings if each.reader.kind is not UseKind.DBT_TEST):
            wanted.update(Column(own.dataset, name) for name in own.columns or [WHOLE])
            selecting.add((own.reader.dag_id, own.reader.task_id))
    needed, used = _leading_to_readers(record, wanted, _current_edges(view, account, ids), kinds)

    idle = {
        table: tuple(name for name in names if Column(table, name) not in used)
        for table, names in sorted(columns.items())
        if table in needed and Column(table, WHOLE) not in used
    }
    tables = sorted(kinds.keys() - needed)
    ever = read_datasets(view.conn, (ids[table] for table in tables))
    # A work table is no reason for its task to go on, unless it leads to a reader.
    in_use = {ids[table] for table in needed & ids.keys()} | targets.difference(ids.values())
    busy = selecting | {(own.dag_id, own.task_id) for own in writes if own.target_id in in_use}
    stoppable = (
        (writer_of(write), table)
        for table in tables
        for write in into[ids[table]]
        if write.is_write and (write.dag_id, write.task_id) not in busy
    )

    doubts = [gap for gap in doubts if gap.kind not in _NEVER_JUDGED]
    not_judged = sorted({name for gap in doubts for name in gap.names})
    notices = [NOT_RECORDED]
    if not_judged:
        # The sentence on new names lists them itself, and those on other gaps name only a cause.
        if others := sorted(
            {n for gap in doubts if gap.kind is not GapKind.YOUNG for n in gap.names}
        ):
            notices.append(f"Not judged: {listed([name_of(name) for name in others])}.")
        notices += explain(doubts)
    if no_views := [gap for gap in gaps if gap.kind is GapKind.NO_VIEWS]:
        idle = {}
        notices.append(f"Columns are not judged. {explain(no_views)[0]}")
    return Unused(
        account=account,
        tables=tuple(
            UnusedTable(
                table,
                kinds[table],
                last_writes(view, into[ids[table]]),
                ever[ids[table]].last_read if ids[table] in ever else None,
            )
            for table in tables
        ),
        columns={table: names for table, names in idle.items() if names},
        tasks=make_tasks(view, stoppable),
        unknown=explain(gap for gap in gaps if not gap.names),
        days=record.days,
        coverage=with_readers(cover(view, notices, downstream_of=list(ids.values())), record.days),
        not_judged=tuple(not_judged),
    )


_IGNORED = (GapKind.LOST_TAGS,)
_NEVER_JUDGED = (GapKind.UNRECORDED, GapKind.LEFT_OUT)


def _leading_to_readers(
    record: Record,
    wanted: set[Column],
    current: Mapping[Pair, EdgeInfo],
    kinds: Mapping[Dataset, str],
) -> tuple[set[Dataset], set[Column]]:
    """Return the tables and the columns that lead to those wanted, by an edge or a recent write."""
    edges = set(current)
    for account, seen in every_access(record.view.conn):
        access = seen.access
        is_recent = account == record.account and seen.last >= record.since
        if is_recent and access.how is How.READ and access.other:
            target = Column(access.other, WHOLE)
            edges.update((Column(access.dataset, n), target) for n in access.columns or [WHOLE])
            if access.other.space is not Space.RELATION:
                wanted = wanted | {target}

    # A table that feeds only a column that no one reads is still needed to fill that column.
    between = {(whole_of(source), whole_of(target)) for source, target in edges}
    tables = {*kinds, *(end.dataset for end in (*wanted, *chain.from_iterable(between)))}
    record.accesses(tables)
    between |= {
        (Column(other, WHOLE), Column(table, WHOLE))
        for table in tables
        for other in record.other_names(table)
    }
    needed = {own.dataset for own in _leading_to(map(whole_of, wanted), between)}
    # A column that a write reads may also decide its rows, unless its SQL shows otherwise.
    filled = {table for table in needed if not is_view(kinds.get(table, ""))}
    uses = {(source, target.dataset) for source, target in edges if target.dataset in filled}
    deciding = {source for source, _ in uses - _only_selected(record, current, filled)}
    used = _leading_to(record.under_every_name(wanted | deciding), current)
    return needed, record.under_every_name(used)


def _only_selected(
    record: Record, edges: Mapping[Pair, EdgeInfo], tables: Collection[Dataset]
) -> set[tuple[Column, Dataset]]:
    """Return each column and a table that it feeds, where it is known to decide no rows."""
    finder = FormulaFinder(record.view, record.account)
    finder.load(tables)
    feeding, deciding = set(), set()
    for (source, target), info in edges.items():
        if target.dataset in tables:
            feeding.add((source, target.dataset))
            if finder.may_decide((source, target), info):
                deciding.add((source, target.dataset))
    return feeding - deciding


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


def _current_edges(
    view: VisibleGraph, account: str, written: Collection[Dataset]
) -> dict[Pair, EdgeInfo]:
    """Every edge, filter and join. A view that no one was seen to define is found from below."""
    bases: dict[Basis | None, Evidence] = {None: Evidence.RECORDED}
    bases.update(SHOWN[Sources.COMBINED].items())
    edges: dict[Pair, EdgeInfo] = {}
    seen: set[Dataset] = set()
    while tables := {*written, *(source.dataset for source, _ in edges)} - seen:
        seen |= tables
        ends = Ends({Column(table, WHOLE) for table in tables}, tables)
        for edge in view.edges(account, ends, bases, upstream=True):
            writes: list[tuple[Evidence, WriteSummary]] = [(bases[b], w) for b, w in edge.writes]
            if not (info := edge_info(writes, view, edge.target_id)).retired_at:
                edges[edge.pair] = info
    return edges


def _leading_to(ends: Iterable[Column], edges: Iterable[Pair]) -> set[Column]:
    ends = set(ends)
    return ends | {source for source, _ in EdgeIndex(edges, upstream=True).within(ends)}
