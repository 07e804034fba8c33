"""Answers as CSV."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import singledispatch

from airflow_snowlineage.catalog.answers import (
    ChangeImpact,
    Description,
    Diff,
    EdgeInfo,
    Found,
    Impact,
    Reruns,
    Sensitive,
    Shown,
    Trace,
    Unused,
    policy_name,
    tag_text,
    tags_text,
    task_key,
    uses,
)
from airflow_snowlineage.formats.csv import edge_rows
from airflow_snowlineage.lineage.model import (
    WHOLE,
    Column,
    Graph,
    Pair,
    name_of,
)

_INFO = ("first_seen", "last_seen", "tasks")


# CSV


@singledispatch
def rows(answer: object, show_indirect: bool) -> Iterable[Sequence[str]]:
    """A header, and then the answer's rows."""
    raise TypeError(f"{type(answer).__name__} has no CSV form")


rows.register(Graph, edge_rows)


@rows.register
def _trace_rows(trace: Trace, show_indirect: bool) -> Iterable[Sequence[str]]:
    def cells(pair: Pair, indirect: bool) -> Sequence[str]:
        return _cells(trace.indirect[pair[0], pair[1].dataset] if indirect else trace.facts[pair])

    return edge_rows(trace.graph, True, _INFO, cells)


@rows.register
def _shown_rows(shown: Shown, show_indirect: bool) -> Iterable[Sequence[str]]:
    def cells(pair: Pair, indirect: bool) -> Sequence[str]:
        return [""] * len(_INFO) if indirect else _cells(shown.facts[pair])

    return edge_rows(shown.graph, show_indirect, _INFO, cells)


@rows.register
def _diff_rows(diff: Diff, show_indirect: bool) -> Iterable[Sequence[str]]:
    def cells(pair: Pair, indirect: bool) -> Sequence[str]:
        if each := diff.unconfirmed.get(pair):
            return *_cells(each.facts), "unconfirmed", each.reason
        if pair in diff.new:
            return *_cells(diff.new[pair]), "new", ""
        return *_cells(diff.gone[pair]), "gone", ""

    return edge_rows(diff.graph, False, (*_INFO, "change", "reason"), cells)


@rows.register
def _found_rows(found: Found, show_indirect: bool) -> Iterable[Sequence[str]]:
    return [("name", "account"), *((match.name, match.account) for match in found.matches)]


@rows.register
def _rerun_rows(reruns: Reruns, show_indirect: bool) -> Iterator[Sequence[str]]:
    yield (
        *("order", "dag_id", "run_id", "task_id", "map_index", "at", "presumed", "read", "wrote"),
        *("possible", "reason", "blocked"),
    )
    for order, rerun in enumerate(reruns.tasks, start=1):
        task = rerun.task
        yield (
            str(order),
            *(name or "" for name in (task.dag_id, task.run_id, task.task_id)),
            str(task.map_index) if task.map_index >= 0 else "",
            rerun.at.isoformat(),
            str(rerun.presumed).lower(),
            *(", ".join(map(name_of, datasets)) for datasets in (rerun.read, rerun.wrote)),
            str(rerun.possible).lower(),
            rerun.reason,
            rerun.blocked,
        )


def _cells(info: EdgeInfo) -> tuple[str, ...]:
    tasks = ", ".join(map(task_key, info.tasks))
    return info.first_seen.isoformat(), info.last_seen.isoformat(), tasks


# Use, personal data, races and changes


@rows.register
def _impact_rows(answer: Impact, show_indirect: bool) -> Iterator[Sequence[str]]:
    yield "use", "source", "target", "by", "queries", "last_seen"
    filters = {(read, Column(table, WHOLE)): own for (read, table), own in answer.indirect.items()}
    for use, edges in (("feeds", answer.facts), ("filters", filters)):
        for (source, target), info in edges.items():
            who = ", ".join(map(task_key, info.tasks))
            yield use, name_of(source), name_of(target), who, "", info.last_seen.isoformat()
    for own in answer.readers:
        last = own.last_read.isoformat()
        yield "read", name_of(own.dataset), "", own.reader.name, str(own.queries), last
    for each in answer.uses:
        ends, last = map(name_of, (each.source, each.target)), each.last_use.isoformat()
        yield "swapped" if each.swaps else "read by a write", *ends, each.by.name, "", last
    yield from (("possibly feeds", "", name_of(own), "", "", "") for own in answer.possible_tables)
    for own in answer.possible_readers:
        last = own.last_read.isoformat()
        yield "possibly read", name_of(own.dataset), "", own.reader.name, str(own.queries), last


@rows.register
def _description_rows(answer: Description, show_indirect: bool) -> Iterator[Sequence[str]]:
    yield "column", "type", "queries", "last_read", "tags", "masking_policy"
    for column in answer.columns:
        last = column.last_read.isoformat() if column.last_read else ""
        tags = ", ".join(map(tag_text, column.tags))
        yield (
            column.name,
            column.type or "",
            str(column.queries),
            last,
            tags,
            policy_name(column) or "",
        )


@rows.register
def _unused_rows(answer: Unused, show_indirect: bool) -> Iterator[Sequence[str]]:
    yield "kind", "name", "written_by", "last_write", "last_read"
    for table in answer.tables:
        who = ", ".join(task_key(own.writer) for own in table.writers)
        times = (at.isoformat() if at else "" for at in (table.writers[0].at, table.last_read))
        yield table.kind, name_of(table.dataset), who, *times
    for dataset, names in answer.columns.items():
        yield from (("column", name_of(Column(dataset, name)), "", "", "") for name in names)


@rows.register
def _sensitive_rows(answer: Sensitive, show_indirect: bool) -> Iterator[Sequence[str]]:
    yield (
        *("kind", "name", "sources", "tags", "retired", "written_by", "last_write"),
        *("reader", "queries", "last_read"),
    )
    for copy in answer.copies:
        own = (
            copy.kind,
            name_of(copy.column),
            ", ".join(map(name_of, copy.sources)),
            tags_text(copy),
            str(copy.retired).lower(),
            ", ".join(map(task_key, copy.writers)),
            copy.last_write.isoformat(),
        )
        readers = [(r.reader.name, str(r.queries), r.last_read.isoformat()) for r in copy.readers]
        yield from ((*own, *reader) for reader in readers or [("", "", "")])


@rows.register
def _change_rows(answer: ChangeImpact, show_indirect: bool) -> Iterator[Sequence[str]]:
    yield "name", "how", "place", "user", "use"
    for each in answer.removed:
        removal = name_of(each.removal.column), each.removal.how, str(each.removal.place)
        for user, how, by in list(uses(each, spell=lambda reader: reader.name)) or [("", "", "")]:
            yield *removal, user, f"{how} {by}".strip()
    yield from (("", "unknown", "", "", reason) for reason in answer.unknown)
