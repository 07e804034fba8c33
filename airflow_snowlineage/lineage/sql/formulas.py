"""A statement's formulas, as far as they agree with what Snowflake recorded of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from airflow_snowlineage.errors import NotUnderstood
from airflow_snowlineage.lineage.formulas import ClauseKind, Formula, Formulas, RowClause
from airflow_snowlineage.lineage.model import Basis, Column, Dataset, Flow
from airflow_snowlineage.lineage.sql.parsing import (
    Name,
    doubting,
    name_tables,
    parse,
    parse_view,
)
from airflow_snowlineage.lineage.sql.queries import deciding_columns, read_query
from airflow_snowlineage.lineage.sql.values import Relation, table_relation
from airflow_snowlineage.lineage.sql.writes import DML, read_dml
from airflow_snowlineage.lineage.statements import Shape

_AS_NAMED = (Basis.RECORDED, Basis.DIRECT)


def formulas_of(
    text: str, shape: Shape, fields: Mapping[Dataset, Sequence[str]]
) -> dict[Dataset, Formulas]:
    """Return those of each table that the statement writes. They are empty if it cannot be read.

    :param fields: Each table's columns in order, where they are known.
    """
    found = {flow.target: Formulas() for flow in shape.flows}
    with suppress(NotUnderstood), doubting("the statement could not be read"):
        for flow, relation in _written(text, shape, fields):
            recorded = defaultdict(set)
            for edge in flow.edges:
                if edge.target.dataset == flow.target and edge.basis in _AS_NAMED:
                    recorded[edge.target.name].add(edge.source)
            agreeing = tuple(
                (n, v) for n, v in relation.columns if v.sources == frozenset(recorded[n])
            )
            # If any column disagrees, the text may have been misread, and so may its clauses.
            is_trusted = relation.is_whole and len(agreeing) == len(relation.columns)
            found[flow.target] = spelled(relation._replace(columns=agreeing, is_whole=is_trusted))
    return found


def spelled(relation: Relation) -> Formulas:
    """Return what may be kept of a relation: its formulas as text, with literals masked."""
    columns = {
        name: Formula(value.text(), value.derivation, tuple(sorted(value.sources)))
        for name, value in relation.columns
        if value.sources is not None
    }
    if not relation.is_whole or deciding_columns(relation.clauses) is None:
        return Formulas(columns)
    clauses = (
        RowClause(own.kind, own.text(), tuple(sorted(deciding_columns([own]) or ())))
        for own in relation.clauses
        if own.kind is not ClauseKind.TABLE and own.words != "JOIN"
    )
    return Formulas(columns, tuple(dict.fromkeys(clauses)))


def _written(
    text: str, shape: Shape, fields: Mapping[Dataset, Sequence[str]]
) -> Iterator[tuple[Flow, Relation]]:
    flows = {flow.target: flow for flow in shape.flows}
    read: dict[Dataset, set[str]] = defaultdict(set)
    for flow in shape.flows:
        columns: tuple[Column, ...] = (*(edge.source for edge in flow.edges), *flow.indirect)
        for column in (own for own in columns if own.name):
            read[column.dataset].add(column.name)

    def full_name(name: Name) -> Name:
        """The record says which tables the session's database and schema led to."""
        [parts] = {d.parts for d in (*shape.reads, *flows) if d.parts[-len(name) :] == name}
        return parts

    def relation_of(table: Dataset) -> Relation:
        written = flows[table].columns if table in flows else ()
        # A star reads every column, so those that were not read cannot matter.
        listed = [name for name in fields.get(table, ()) if name in read[table]]
        return table_relation(table, dict.fromkeys((*written, *listed, *sorted(read[table])), ""))

    if shape.creates:  # As with a view, all that matters is the query after the header.
        query, declared = parse_view(text)
        name_tables(query, full_name)
        result = read_query(query, relation_of).result
        flow = flows[shape.creates]
        names = declared or (result.names if {*result.names} == {*flow.columns} else flow.columns)
        values = (value for _, value in result.columns)
        yield flow, result._replace(columns=tuple(zip(names, values, strict=True)))
    elif isinstance(tree := parse(text), DML):
        name_tables(tree, full_name)
        yield from ((flows[own.target], own.relation) for own in read_dml(tree, relation_of)[1])
