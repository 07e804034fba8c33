"""What a statement puts into each table. DML is turned into a query, and read as one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from sqlglot import exp

from airflow_snowlineage.errors import NotUnderstood
from airflow_snowlineage.lineage.formulas import ClauseKind
from airflow_snowlineage.lineage.model import Dataset
from airflow_snowlineage.lineage.sql.parsing import Node, dataset_of, doubting
from airflow_snowlineage.lineage.sql.queries import Reading, read_query
from airflow_snowlineage.lineage.sql.values import Clause, Relation, Value, either

DML = (exp.Insert, exp.MultitableInserts, exp.Update, exp.Merge, exp.Delete)


class Written(NamedTuple):
    target: Dataset
    relation: Relation
    """Its columns are those that are written. It is not whole if they could not all be told."""
    listed: frozenset[str] | None
    """The columns that the statement names. None if it fills them all by position."""
    counts: tuple[int, int] | None = None
    """The numbers of values and of columns, if they differ."""


class _Assignment(NamedTuple):
    """One INSERT, UPDATE or DELETE, which may be a clause of a larger statement."""

    target: Dataset
    verb: str
    columns: Sequence[str] | None
    values: Sequence[Node] | None
    """None stands for all the columns of the statement's query."""
    condition: Node = None


def read_dml(
    tree: Node, relation_of: Callable[[Dataset], Relation]
) -> tuple[Reading, list[Written]]:
    """Read a statement whose tables have been named. The tree is changed."""
    with doubting("the statement could not be parsed"):
        assignments = list(_assignments(tree))
        query = _as_query(tree, assignments)
    reading = read_query(query, relation_of)
    result = reading.result
    given = dict(result.columns)
    rest = [value for name, value in result.columns if not name.startswith("#")]

    written = []
    for target in dict.fromkeys(own.target for own in assignments):
        values: dict[str, list[Value]] = defaultdict(list)
        clauses, rows, counts, is_whole = list(result.clauses), [result.rows], None, result.is_whole
        own_assignments = [(n, own) for n, own in enumerate(assignments) if own.target == target]
        for number, own in own_assignments:
            names = relation_of(target).names if own.columns is None else own.columns
            found = [v for name, v in result.columns if name.startswith(f"#{number} value")]
            found = rest if own.values is None else found
            if len(found) == len(names) and result.is_whole:
                for name, value in zip(names, found, strict=True):
                    values[name].append(value)
            else:
                is_whole = False
                counts = (len(found), len(names)) if result.is_whole and names else counts
            if condition := given.get(f"#{number} condition"):
                clauses.append(Clause(ClauseKind.FILTER, "WHEN", (condition,)))
            rows.append(hash((own.verb, condition and condition.key)))
            # With FIRST, ELSE or a shared WHEN, the other targets' conditions choose its rows too.
            is_first = str(tree.args.get("kind")).upper() == "FIRST"
            if isinstance(tree, exp.MultitableInserts) and (is_first or not condition):
                rows += (v.key for n in range(number) if (v := given.get(f"#{n} condition")))
        columns = tuple((name, either(own)) for name, own in values.items())
        lists = [own.columns for _, own in own_assignments]
        listed = None if None in lists else frozenset(n for own in lists for n in own or ())
        relation = Relation(columns, hash(tuple(rows)), tuple(clauses), is_whole=is_whole)
        written.append(Written(target, relation, listed, counts))
    return reading, written


def _assignments(tree: Node) -> Iterator[_Assignment]:
    if isinstance(tree, exp.MultitableInserts):
        for each in tree.expressions:
            verb = f"{tree.args.get('kind')} {each.args.get('else_')}"
            yield _insert(each.this, each.this.this, verb)._replace(condition=each.expression)
    elif isinstance(tree, exp.Merge):
        source = tree.args["using"].alias_or_name
        for when in tree.args["whens"].expressions:
            then, verb = when.args["then"], f"when matched is {when.args.get('matched')}"
            if isinstance(then, exp.Insert):
                own = _insert(then, tree.this, verb)
                for column in (c for value in own.values or () for c in value.find_all(exp.Column)):
                    if not column.table and column.find_ancestor(exp.Select, exp.Merge) is tree:
                        column.set("table", exp.to_identifier(source, quoted=True))
            elif isinstance(then, exp.Update):
                own = _update(then, tree.this, verb)
            else:
                own = _Assignment(dataset_of(tree.this), f"{verb} delete", (), ())
            yield own._replace(condition=when.args.get("condition"))
    elif isinstance(tree, exp.Insert):
        yield _insert(tree, tree.this, "overwrite" * bool(tree.args.get("overwrite")))._replace(
            values=None
        )
    elif isinstance(tree, exp.Update):
        yield _update(tree, tree.this, "")
    else:
        yield _Assignment(dataset_of(tree.this), "delete", (), ())


def _insert(node: Node, table: Node, verb: str) -> _Assignment:
    is_listed = isinstance(node.this, exp.Schema | exp.Tuple)
    columns = [own.name for own in node.this.expressions] if is_listed else None
    row = node.expression
    row = row.expressions[0] if isinstance(row, exp.Values) else row
    values = row.expressions if isinstance(row, exp.Tuple) else None
    return _Assignment(dataset_of(table), f"{verb} insert", columns, values)


def _update(node: Node, table: Node, verb: str) -> _Assignment:
    if not all(isinstance(own, exp.EQ) for own in node.expressions):
        raise NotUnderstood("the statement could not be parsed")
    columns = [own.this.name for own in node.expressions]
    values = [own.expression for own in node.expressions]
    return _Assignment(dataset_of(table), f"{verb} update", columns, values)


def _as_query(tree: Node, assignments: Sequence[_Assignment]) -> Node:
    """Return a query with a column for each value and each condition of the statement."""
    items = []
    for number, own in enumerate(assignments):
        named = [(f"value {n}", value) for n, value in enumerate(own.values or ())]
        for name, node in (*named, *[("condition", own.condition)] * bool(own.condition)):
            items.append(exp.alias_(node.copy(), f"#{number} {name}", quoted=True))
    if any(own.values is None for own in assignments):
        items.append(exp.Star())

    query = exp.Select(expressions=items or [exp.alias_(exp.null(), "#", quoted=True)])
    if isinstance(tree, exp.Insert | exp.MultitableInserts):
        source = tree.args.get("source") or tree.expression
        if isinstance(source, exp.Values):
            rows = [exp.Select(expressions=row.expressions) for row in source.expressions]
            source = rows[0] if len(rows) == 1 else exp.select("*").from_(source)
        if isinstance(tree, exp.Insert) and not tree.args.get("with_"):
            return source
        sources = [source.unnest().subquery("SOURCE")]
    else:
        using, clause = tree.args.get("using") or [], tree.args.get("from_")
        sources = [tree.this, *(using if isinstance(using, list) else [using])]
        sources += [clause.this] if clause else []
    joins = []
    for position, source in enumerate(sources):
        joins += [exp.Join(this=source, on=tree.args.get("on"))] * bool(position)
        joins += source.args.pop("joins", None) or []
    query.set("from_", exp.From(this=sources[0]))
    query.set("joins", joins)
    query.set("where", tree.args.get("where"))
    query.set("with_", tree.args.get("with_"))
    return query
