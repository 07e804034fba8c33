"""Statements that read or change rows. Each write is traced as the SELECT that it amounts to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sqlglot import exp

from airflow_snowlineage.sandbox.catalog import Entity, parts_of
from airflow_snowlineage.sandbox.errors import SqlError, compilation_error
from airflow_snowlineage.sandbox.execution import Execution, Written
from airflow_snowlineage.sandbox.provenance import Reading, Source
from airflow_snowlineage.sandbox.results import Result, counts, listing, status
from airflow_snowlineage.sandbox.session import VERBS


def select(run: Execution, tree: exp.Expr) -> Result:
    query = run.catalog.resolve(tree, run.place)
    named = [entity for table in query.find_all(exp.Table) if (entity := run.catalog.stored(table))]
    result = run.read(run.warehouse.translate(query))
    read: set[Source] = {(entity, "") for entity in named}
    if not any(entity.name[0] == "SNOWFLAKE" for entity in named):
        with suppress(SqlError):  # A read that cannot be traced still names its objects.
            read = run.provenance.read(query).everything
    if read := {source for source in read if len(source[0].name) == 3}:
        run.record(read, {})
    return replace(
        result, table=result.table.rename_columns(headings(tree, result.table.column_names))
    )


def headings(query: exp.Expr, names: list[str]) -> list[str]:
    """Name a column that has no alias by its text, as Snowflake does."""
    selects = query.selects if isinstance(query, exp.Query) else []
    if len(selects) != len(names) or any(select.is_star for select in selects):
        return names
    return [
        select.alias_or_name
        if isinstance(select, exp.Alias | exp.Column)
        else select.sql("snowflake").upper()
        for select in selects
    ]


def insert(run: Execution, tree: exp.Expr) -> Result:
    target, names = insert_target(run, tree.this)
    source = tree.expression
    if clause := tree.args.get("with_"):
        source.set("with_", clause)
    source = run.catalog.resolve(source, run.place)
    if isinstance(source, exp.Values):
        rows = [row for row in source.expressions if row.find(exp.Table)]
        readings = [run.provenance.read(exp.select(*row.expressions)) for row in rows]
        readings.append(Reading([set() for _ in source.expressions[0].expressions], set()))
    else:
        readings = [run.provenance.read(source)]
    written: Written = {}
    for reading in readings:
        assign(written, names, reading)
    run.record(set().union(*(reading.everything for reading in readings)), {target: written})

    statement = run.warehouse.translate(
        exp.Insert(this=stored_columns(target, names), expression=source)
    )
    if tree.args.get("overwrite"):
        # The query may read the table, so the old rows go only after the new ones are in.
        old = f"CREATE OR REPLACE TEMP TABLE old_rows AS SELECT rowid AS id FROM {target.storage}"
        _, result, deleted = run.write(
            old, statement, f"DELETE FROM {target.storage} WHERE rowid IN (FROM old_rows)"
        )
        run.query.changed.update(deleted=_count(deleted))
    else:
        result = run.write(statement)[0]
    return _changed(run, inserted=_count(result))


def insert_all(run: Execution, tree: exp.Expr) -> Result:
    source = run.catalog.resolve(tree.args["source"], run.place)
    read = run.provenance.read(source).everything
    written: dict[Entity, Written] = {}
    statements = [f"CREATE OR REPLACE TEMP TABLE new_rows AS {run.warehouse.translate(source)}"]
    condition: exp.Expr = exp.true()
    unmatched: exp.Expr = exp.true()
    for branch in tree.expressions:  # An INTO with no WHEN of its own shares the one before it.
        if when := branch.expression:
            condition = exp.and_(unmatched, when) if tree.text("kind").upper() == "FIRST" else when
            unmatched = exp.and_(
                unmatched, exp.not_(exp.func("COALESCE", when.copy(), exp.false()))
            )
        elif branch.args.get("else_"):
            condition = unmatched
        target, names = insert_target(run, branch.this.this)
        values = branch.this.expression
        chosen = exp.select(*(values.expressions[0].expressions if values else [exp.Star()])).where(
            condition
        )
        assign(
            written.setdefault(target, {}),
            names,
            run.provenance.read(chosen.from_(source.subquery("S"))),
        )
        statement = exp.Insert(
            this=stored_columns(target, names), expression=chosen.from_("new_rows")
        )
        statements.append(run.warehouse.translate(statement))
    run.record(read, written)
    inserted = [_count(result) for result in run.write(*statements)[1:]]
    return _changed(run, inserted=sum(inserted))


def update(run: Execution, tree: exp.Expr) -> Result:
    target = _writable(run, tree.this)
    tree = run.catalog.resolve(tree, run.place)
    tables = [tree.this, *([tree.args["from_"].this] if tree.args.get("from_") else [])]
    names, values = _assignments(tree)
    reading = run.provenance.read(_as_select(values, tables, tree.args.get("where")))
    run.record(reading.everything, {target: assign({}, names, reading)})
    updated = _count(run.write(run.warehouse.translate(tree))[0])
    run.query.changed.update(updated=updated)
    return listing(
        ["number of rows updated", "number of multi-joined rows updated"], [[updated, 0]]
    )


def merge(run: Execution, tree: exp.Expr) -> Result:
    target = _writable(run, tree.this)
    tree = run.catalog.resolve(tree, run.place)
    both = [tree.this, tree.args["using"]]
    read = run.provenance.read(_as_select([tree.args["on"]], both)).everything
    written: Written = {}
    verbs = set()
    for when in tree.args["whens"].expressions:
        action, condition = when.args["then"], when.args.get("condition")
        if isinstance(action, exp.Insert):
            listed = action.this.expressions if action.this else target.columns
            names, values = [column.name for column in listed], action.expression.expressions
        else:
            names, values = _assignments(action)
        verbs.add({exp.Insert: "inserted", exp.Update: "updated"}.get(type(action), "deleted"))
        tables = both if when.args.get("matched") else both[1:]
        reading = run.provenance.read(
            _as_select(values, tables, condition and exp.Where(this=condition.copy()))
        )
        read |= reading.everything
        if names:
            assign(written, names, reading)
    run.record(read, {target: written})
    result = run.write(f"{run.warehouse.translate(tree)} RETURNING merge_action")[0]
    done = Counter(action[:3].lower() for (action,) in result.rows())
    return _changed(run, **{verb: done[verb[:3]] for verb in VERBS if verb in verbs})


def delete(run: Execution, tree: exp.Expr) -> Result:
    target = _writable(run, tree.this)
    tree = run.catalog.resolve(tree, run.place)
    reading = run.provenance.read(
        _as_select([], [tree.this, *(tree.args.get("using") or [])], tree.args.get("where"))
    )
    run.record(reading.everything, {target: {}})
    return _changed(run, deleted=_count(run.write(run.warehouse.translate(tree))[0]))


def truncate(run: Execution, tree: exp.Expr) -> Result:
    table = tree.expressions[0]
    if not tree.args.get("exists") or run.catalog.find(parts_of(table), run.place):
        target = _writable(run, table)
        run.record(set(), {target: {}})
        run.query.changed.update(deleted=_count(run.write(f"DELETE FROM {target.storage}")[0]))
    return status()


def assign(written: Written, names: Sequence[str], reading: Reading) -> Written:
    """Add what a query returns to the sources of the columns that it fills."""
    if len(names) != len(reading.outputs):
        counted = f"expecting {len(names)} but got {len(reading.outputs)}"
        raise compilation_error(
            2020, f"Insert value list does not match column list {counted}", "21S01"
        )
    for name, sources in zip(names, reading.outputs, strict=True):
        written.setdefault(name, set()).update(sources)
    return written


def _writable(run: Execution, table: exp.Expr) -> Entity:
    target = run.get(table)
    if target.domain != "Table":
        raise compilation_error(
            2203, f"Object found is of type '{target.domain.upper()}', not 'TABLE'."
        )
    return target


def insert_target(run: Execution, into: exp.Expr) -> tuple[Entity, list[str]]:
    if isinstance(into, exp.Schema):
        return _writable(run, into.this), [column.name for column in into.expressions]
    target = _writable(run, into)
    return target, [column.name for column in target.columns]


def stored_columns(target: Entity, names: Sequence[str]) -> exp.Schema:
    return exp.Schema(
        this=exp.table_(target.storage),
        expressions=[exp.to_identifier(name, True) for name in names],
    )


def _assignments(action: exp.Expr) -> tuple[list[str], list[exp.Expr]]:
    for assignment in action.expressions:
        assignment.this.set("table", None)  # DuckDB refuses a qualified name on the left.
    return [each.this.name for each in action.expressions], [
        each.expression for each in action.expressions
    ]


def _as_select(
    values: Sequence[exp.Expr], tables: Sequence[exp.Expr], where: exp.Expr | None = None
) -> exp.Select:
    first, *others = (table.copy() for table in tables)
    joins = []
    for table in others:
        joins += [exp.Join(this=table), *(table.args.pop("joins", None) or [])]
    selects = [
        exp.alias_(value, f"_VALUE_{position}")
        for position, value in enumerate(values or [exp.null()])
    ]
    return exp.Select(
        expressions=selects, from_=exp.From(this=first), joins=joins, where=where and where.copy()
    )


def _changed(run: Execution, **rows: int) -> Result:
    run.query.changed.update(rows)
    return counts(**rows)


def _count(result: Result) -> int:
    return int(result.rows()[0][0])
