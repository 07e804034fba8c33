"""Statements that create, change or drop objects."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from airflow_snowlineage.sandbox.catalog import (
    DYNAMIC,
    MATERIALIZED,
    Column,
    Entity,
    Name,
    Place,
    family_of,
    parts_of,
    qualified,
)
from airflow_snowlineage.sandbox.dml import assign
from airflow_snowlineage.sandbox.errors import compilation_error, missing, unsupported
from airflow_snowlineage.sandbox.execution import Execution
from airflow_snowlineage.sandbox.provenance import Reading
from airflow_snowlineage.sandbox.results import Result, status
from airflow_snowlineage.sandbox.session import Row, now
from airflow_snowlineage.sandbox.stages import options_of
from airflow_snowlineage.sandbox.text import display, name_parts

_DOMAINS = {
    "Database",
    "Schema",
    "Table",
    "View",
    DYNAMIC,
    MATERIALIZED,
    "Stream",
    "Stage",
    "File format",
}


def create(run: Execution, tree: exp.Expr) -> Result:
    domain = _domain(tree)
    table = tree.this.this if isinstance(tree.this, exp.Schema) else tree.this
    name = qualified(parts_of(table), run.place, family_of(domain))
    entity = run.catalog.new(
        domain, name, run.session.id if tree.find(exp.TemporaryProperty) else None
    )
    entity.definition = run.query.text
    _require_parent(run, name)
    existing = run.catalog.exactly(entity.family, name, entity.session)
    if existing and tree.args.get("exists"):
        return status(f"{name[-1]} already exists, statement succeeded.")
    if existing and domain == existing.domain == "Table" and tree.meta.get("or_alter"):
        return _alter_to_match(run, existing, tree)
    if existing and not (tree.args.get("replace") and existing.domain == domain):
        raise _taken(name)

    reading, contents = None, []
    if domain == "Table":
        reading = _build_table(run, entity, tree)
    elif domain in {"View", DYNAMIC, MATERIALIZED}:
        define_by_query(run, entity, tree.expression.unnest(), tree.this.expressions)
    elif domain == "Stream":
        raise unsupported("this kind of stream")
    elif clone := tree.args.get("clone"):
        contents = _clone_contents(run, run.get(clone.this, domain), name)
    else:
        entity.options = options_of(tree)
    properties = _column_changes(entity.columns, "ADD") if entity.columns else {}
    replaces = tree.args.get("replace") and not tree.meta.get("or_alter")
    made = entity.change("REPLACE" if replaces else "CREATE", properties)
    written = (
        {entity: assign({}, [column.name for column in entity.columns], reading)} if reading else {}
    )
    run.record(reading.everything if reading else set(), written, **made)

    if existing:
        run.storage.drop(existing)
    _add(run, [entity, *contents])
    if len(name) < 3:
        run.session.database, run.session.schema = current = (*name, "PUBLIC")[:2]
        run.catalog.ensure(current)
    return status(f"{domain} {name[-1]} successfully created.")


def drop(run: Execution, tree: exp.Expr) -> Result:
    entity = _named(run, tree, tree.args["tables"][0])
    if entity is None:
        return status("Drop statement executed successfully (already dropped).")
    run.record(set(), {}, **entity.change("DROP", {}))
    run.storage.drop(entity)
    return status(f"{entity.name[-1]} successfully dropped.")


def undrop(run: Execution, match: re.Match[str]) -> Result:
    domain = match["kind"].capitalize()
    name = qualified(name_parts(match["name"]), run.place, domain)
    require_free(run, family_of(domain), name)
    everything = run.storage.dropped.pop((domain, name), None)
    if not everything:
        raise compilation_error(2043, f"{domain} {name[-1]} did not exist or was purged.", "02000")
    for entity in everything:
        entity.deleted = None
    _add(run, everything)
    run.record(set(), {}, **everything[0].change("UNDROP", {}))
    return status(f"{domain} {name[-1]} successfully restored.")


def move(run: Execution, match: re.Match[str]) -> Result:
    """Rename or swap a schema or a database."""
    domain, parts = match["kind"].capitalize(), name_parts(match["name"])
    if match["if_exists"] and not run.catalog.find(parts, run.place, domain):
        return status()
    entity, other = run.catalog.get(parts, run.place, domain), name_parts(match["other"])
    if match["swap"]:
        _swap(run, entity, run.catalog.get(other, run.place, domain))
    else:
        _rename(run, entity, qualified(other, run.place, domain))
    return status()


def alter(run: Execution, tree: exp.Expr) -> Result:
    entity = _named(run, tree, tree.this)
    if entity is None:
        return status()
    properties: Row = {}
    for action in tree.args["actions"]:
        if isinstance(action, exp.SwapTable):
            _swap(run, entity, run.get(action.this))
            return status()
        if isinstance(action, exp.AlterRename):
            _rename(run, entity, qualified(parts_of(action.this), run.place))
            return status()
        if changes := _alter_columns(run, entity, action):
            properties.setdefault("columns", {}).update(changes["columns"])
    _add(run, [entity])
    run.record(set(), {}, **entity.change("ALTER", properties))
    return status()


def _alter_to_match(run: Execution, table: Entity, tree: exp.Expr) -> Result:
    """CREATE OR ALTER, as far as adding and dropping columns. The table keeps its ID and rows."""
    declared = {each.name: each for each in tree.find_all(exp.ColumnDef)}
    present = [column.name for column in table.columns]
    actions: list[exp.Expr] = [each for name, each in declared.items() if name not in present]
    if gone := [exp.column(name) for name in present if name not in declared]:
        actions.append(exp.Drop(kind="COLUMN", tables=gone))
    return alter(run, exp.Alter(this=tree.this.this, kind="TABLE", actions=actions))


def _clone_contents(run: Execution, original: Entity, name: Name) -> list[Entity]:
    """Copy what a schema or database holds, but for stages and temporary objects."""
    if len(name) == 3:
        raise unsupported(f"cloning a {original.domain.lower()}")
    copies = []
    for each in run.catalog.with_contents(original)[1:]:
        if each.session or each.domain == "Stage":
            continue
        copy = run.catalog.new(each.domain, (*name, *each.name[len(name) :]))
        copy.definition, copy.query, copy.options = each.definition, each.query, {**each.options}
        copy.columns = [replace(column, id=next(run.catalog.ids)) for column in each.columns]
        if each.domain == "Table":
            run.warehouse.run(f"CREATE TABLE {copy.storage} AS FROM {each.storage}")
        copies.append(copy)
    return copies


def _build_table(run: Execution, table: Entity, tree: exp.Expr) -> Reading | None:
    query = tree.expression
    if model := tree.find(exp.Clone, exp.LikeProperty):
        query = exp.select("*").from_(model.this).where(exp.convert(isinstance(model, exp.Clone)))
    query = query and run.catalog.resolve(query.unnest(), run.place)
    reading = (
        run.provenance.read(query) if query and not isinstance(model, exp.LikeProperty) else None
    )
    declared = [
        each for each in tree.this.expressions if isinstance(each, exp.ColumnDef | exp.Identifier)
    ]

    with run.warehouse.transaction(keep=True):
        if declared and all(column.args.get("kind") for column in declared):
            columns = ", ".join(_column_sql(run, column) for column in declared)
            run.warehouse.run(f"CREATE TABLE {table.storage} ({columns})")
            if query:
                run.warehouse.run(f"INSERT INTO {table.storage} {run.warehouse.translate(query)}")
        elif query:
            run.warehouse.run(f"CREATE TABLE {table.storage} AS {_renamed(run, query, declared)}")
        else:
            raise compilation_error(1003, "A table needs columns or a query.")
    table.columns = run.warehouse.describe(table.storage)
    if query and not model:
        ((rows,),) = run.warehouse.run(f"SELECT count(*) FROM {table.storage}").rows()
        run.query.changed.update(inserted=rows)
    return reading


def define_by_query(
    run: Execution, view: Entity, query: exp.Expr, columns: Sequence[exp.Expr]
) -> None:
    resolved = run.catalog.resolve(query, Place(view.name[0], view.name[1], view.session))
    view.columns = run.warehouse.describe(_renamed(run, resolved, columns))
    view.query = query.copy()


def _renamed(run: Execution, query: exp.Expr, columns: Sequence[exp.Expr]) -> str:
    sql = run.warehouse.translate(query)
    return (
        f"FROM ({sql}) AS renamed({', '.join(_quoted(column.name) for column in columns)})"
        if columns
        else sql
    )


def _column_sql(run: Execution, column: exp.Expr) -> str:
    """Keep only the constraints that Snowflake acts on."""
    sql = f"{_quoted(column.name)} {run.warehouse.translate(column.args['kind'])}"
    if default := column.find(exp.DefaultColumnConstraint):
        sql += f" DEFAULT ({run.warehouse.translate(default.this)})"
    elif column.find(exp.AutoIncrementColumnConstraint, exp.GeneratedAsIdentityColumnConstraint):
        sequence = f"sequence_{next(run.catalog.ids)}"
        run.warehouse.run(f"CREATE SEQUENCE {sequence}")
        sql += f" DEFAULT nextval('{sequence}')"
    required = column.find(exp.NotNullColumnConstraint)
    return f"{sql} NOT NULL" if required and not required.args.get("allow_null") else sql


def _alter_columns(run: Execution, table: Entity, action: exp.Expr) -> Row:
    prefix = f"ALTER TABLE {table.storage}"
    if isinstance(action, exp.ColumnDef):
        if action.args.get("exists") and any(
            column.name == action.name for column in table.columns
        ):
            return {}
        run.warehouse.run(f"{prefix} ADD COLUMN {_column_sql(run, action)}")
        table.columns.append(run.warehouse.describe(table.storage)[-1])
        return _column_changes(table.columns[-1:], "ADD")
    if isinstance(action, exp.RenameColumn):
        column = table.column(action.this.name)
        run.warehouse.run(
            f"{prefix} RENAME COLUMN {_quoted(column.name)} TO {_quoted(action.args['to'].name)}"
        )
        column.name = action.args["to"].name
        return _column_changes([column], "ALTER")
    if isinstance(action, exp.AlterColumn):
        column = table.column(action.this.name)
        if kind := action.args.get("dtype"):
            run.warehouse.run(
                f"{prefix} ALTER {_quoted(column.name)} TYPE {run.warehouse.translate(kind)}"
            )
            column.type = run.warehouse.describe(table.storage)[table.columns.index(column)].type
        return _column_changes([column], "ALTER")
    if isinstance(action, exp.Drop) and action.args.get("kind") == "COLUMN":
        present = {column.name for column in table.columns}
        dropped = [
            table.column(each.name)
            for each in action.args["tables"]
            if each.name in present or not action.args.get("exists")
        ]
        for column in dropped:
            run.warehouse.run(f"{prefix} DROP COLUMN {_quoted(column.name)}")
            column.deleted = now()
            table.columns.remove(column)
            table.dropped_columns.append(column)
        return _column_changes(dropped, "DROP") if dropped else {}
    if isinstance(action, exp.AlterSet | exp.AddConstraint | exp.ClusterProperty | exp.Set):
        return {}
    raise unsupported(f"ALTER ... {action.sql('snowflake')}")


def _rename(run: Execution, entity: Entity, name: Name) -> None:
    require_free(run, entity.family, name, entity.session)
    run.record(set(), {}, **entity.change("ALTER", {"objectName": {"value": display(*name)}}))
    _add(run, _take_out(run, entity, name))


def _swap(run: Execution, first: Entity, second: Entity) -> None:
    for entity, other in ((first, second), (second, first)):
        # In rows from real accounts, swapTargetId repeats objectId.
        target = {
            "swapTargetDomain": other.domain,
            "swapTargetId": entity.id,
            "swapTargetName": display(*other.name),
        }
        run.record(
            set(),
            {},
            **entity.change("ALTER", {key: {"value": value} for key, value in target.items()}),
        )
    first_name = first.name
    _add(run, [*_take_out(run, first, second.name), *_take_out(run, second, first_name)])


def _take_out(run: Execution, entity: Entity, name: Name) -> list[Entity]:
    """Take an object and its contents out of the catalog, ready to be added under a new name."""
    everything = run.catalog.with_contents(entity)
    for each in everything:
        run.catalog.remove(each)
        each.name = (*name, *each.name[len(name) :])
    return everything


def _add(run: Execution, entities: list[Entity]) -> None:
    entities[0].altered = now()
    for entity in entities:
        run.catalog.add(entity)
        run.storage.usage.record_object(entity)


def require_free(run: Execution, family: str, name: Name, session: int | None = None) -> None:
    _require_parent(run, name)
    if run.catalog.exactly(family, name, session):
        raise _taken(name)


def _require_parent(run: Execution, name: Name) -> None:
    if len(name) > 1:
        run.catalog.get(name[:-1], run.place, "Schema" if len(name) == 3 else "Database")


def _named(run: Execution, tree: exp.Expr, table: exp.Expr) -> Entity | None:
    domain = _domain(tree)
    entity = run.catalog.find(parts_of(table), run.place, family_of(domain))
    if entity is None and not tree.args.get("exists"):
        raise missing(domain, display(*qualified(parts_of(table), run.place, domain)))
    if (
        entity
        and entity.domain.split()[-1].lower() != domain.split()[-1].lower()
        and isinstance(tree, exp.Drop)
    ):
        raise compilation_error(
            2203, f"Object found is of type '{entity.domain.upper()}', not '{domain.upper()}'."
        )
    return entity


def _domain(tree: exp.Expr) -> str:
    domain = str(tree.args["kind"]).capitalize()
    if tree.find(exp.DynamicProperty):
        domain = DYNAMIC
    elif tree.find(exp.MaterializedProperty):
        domain = MATERIALIZED
    if domain not in _DOMAINS or tree.find(exp.ExternalProperty):
        raise unsupported(f"this kind of {domain.lower()}")
    return domain


def _column_changes(columns: list[Column], operation: str) -> Row:
    return {
        "columns": {
            each.name: {"objectId": {"value": each.id}, "subOperationType": operation}
            for each in columns
        }
    }


def _quoted(name: str) -> str:
    return exp.to_identifier(name, quoted=True).sql()


def _taken(name: Name) -> Exception:
    return compilation_error(2002, f"Object '{display(*name)}' already exists.", "42710")
