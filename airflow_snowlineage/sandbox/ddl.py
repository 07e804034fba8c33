"""Statements that create, change or drop objects."""

from __future__ import annotations

from sqlglot import exp

from airflow_snowlineage.sandbox.catalog import (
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
from airflow_snowlineage.sandbox.text import display

_DOMAINS = {"Database", "Schema", "Table", "View", "Stage", "File format"}


def create(run: Execution, tree: exp.Expr) -> Result:
    domain = _domain(tree)
    table = tree.this.this if isinstance(tree.this, exp.Schema) else tree.this
    name = qualified(parts_of(table), run.place, family_of(domain))
    entity = run.catalog.new(
        domain, name, run.session.id if tree.find(exp.TemporaryProperty) else None
    )
    entity.definition = run.query.text
    if len(name) > 1:
        run.catalog.get(name[:-1], run.place, "Schema" if len(name) == 3 else "Database")
    existing = run.catalog.exactly(entity.family, name, entity.session)
    if existing and tree.args.get("exists"):
        return status(f"{name[-1]} already exists, statement succeeded.")
    if existing and not (tree.args.get("replace") and existing.domain == domain):
        raise _taken(name)

    reading = None
    if domain == "Table":
        reading = _build_table(run, entity, tree)
    elif domain == "View":
        _build_view(run, entity, tree)
    elif tree.args.get("clone"):
        raise unsupported(f"cloning a {domain.lower()}")
    else:
        entity.options = options_of(tree)
    properties = _column_changes(entity.columns, "ADD") if entity.columns else {}
    change = _change(entity, "REPLACE" if tree.args.get("replace") else "CREATE", properties)
    written = (
        {entity: assign({}, [column.name for column in entity.columns], reading)} if reading else {}
    )
    run.record(reading.everything if reading else set(), written, **change)

    if existing:
        _drop_with_contents(run, existing)
    run.catalog.add(entity)
    run.storage.usage.record_object(entity)
    if len(name) < 3:
        run.session.database, run.session.schema = current = (*name, "PUBLIC")[:2]
        run.catalog.ensure(current)
    return status(f"{domain} {name[-1]} successfully created.")


def drop(run: Execution, tree: exp.Expr) -> Result:
    entity = _named(run, tree, tree.args["tables"][0])
    if entity is None:
        return status("Drop statement executed successfully (already dropped).")
    run.record(set(), {}, **_change(entity, "DROP", {}))
    _drop_with_contents(run, entity)
    return status(f"{entity.name[-1]} successfully dropped.")


def alter(run: Execution, tree: exp.Expr) -> Result:
    entity = _named(run, tree, tree.this)
    if entity is None:
        return status()
    properties: Row = {}
    before = entity.reference()
    for action in tree.args["actions"]:
        if isinstance(action, exp.SwapTable):
            _swap(run, entity, run.get(action.this))
            return status()
        if isinstance(action, exp.AlterRename) and len(entity.name) == 3:
            _rename(run, entity, qualified(parts_of(action.this), run.place))
            properties = {"objectName": {"value": display(*entity.name)}}
        elif changes := _alter_columns(run, entity, action):
            properties.setdefault("columns", {}).update(changes["columns"])
    _altered(run, entity)
    run.record(
        set(),
        {},
        OBJECT_MODIFIED_BY_DDL={**before, "operationType": "ALTER", "properties": properties},
    )
    return status()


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
    return reading


def _build_view(run: Execution, view: Entity, tree: exp.Expr) -> None:
    query = run.catalog.resolve(
        tree.expression.unnest(), Place(view.name[0], view.name[1], view.session)
    )
    view.columns = run.warehouse.describe(_renamed(run, query, tree.this.expressions))
    view.query = tree.expression.unnest().copy()


def _renamed(
    run: Execution, query: exp.Expr, columns: list[exp.Expr] | list[exp.ColumnDef | exp.Identifier]
) -> str:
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
        changes = _column_changes([column], "ALTER")
        column.name = action.args["to"].name
        return changes
    if isinstance(action, exp.Drop) and action.args.get("kind") == "COLUMN":
        dropped = [table.column(each.name) for each in action.args["tables"]]
        for column in dropped:
            run.warehouse.run(f"{prefix} DROP COLUMN {_quoted(column.name)}")
            column.deleted = now()
            table.columns.remove(column)
            table.dropped_columns.append(column)
        return _column_changes(dropped, "DROP")
    if isinstance(action, exp.AlterSet | exp.AddConstraint | exp.ClusterProperty | exp.Set):
        return {}
    raise unsupported(f"ALTER ... {action.sql('snowflake')}")


def _rename(run: Execution, entity: Entity, name: Name) -> None:
    run.catalog.get(name[:2], run.place, "Schema")
    if run.catalog.exactly(entity.family, name, entity.session):
        raise _taken(name)
    run.catalog.remove(entity)
    entity.name = name
    run.catalog.add(entity)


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
            **_change(entity, "ALTER", {key: {"value": value} for key, value in target.items()}),
        )
        run.catalog.remove(entity)
    first.name, second.name = second.name, first.name
    for entity in (first, second):
        run.catalog.add(entity)
        _altered(run, entity)


def _altered(run: Execution, entity: Entity) -> None:
    entity.altered = now()
    run.storage.usage.record_object(entity)


def _drop_with_contents(run: Execution, entity: Entity) -> None:
    depth = len(entity.name)
    for each in run.catalog:
        if each is entity or (depth < len(each.name) and each.name[:depth] == entity.name):
            run.storage.drop(each)


def _named(run: Execution, tree: exp.Expr, table: exp.Expr) -> Entity | None:
    domain = _domain(tree)
    entity = run.catalog.find(parts_of(table), run.place, family_of(domain))
    if entity is None and not tree.args.get("exists"):
        raise missing(domain, display(*qualified(parts_of(table), run.place, domain)))
    if entity and entity.domain != domain and isinstance(tree, exp.Drop):
        raise compilation_error(
            2203, f"Object found is of type '{entity.domain.upper()}', not '{domain.upper()}'."
        )
    return entity


def _domain(tree: exp.Expr) -> str:
    domain = str(tree.args["kind"]).capitalize()
    if domain not in _DOMAINS or tree.find(
        exp.DynamicProperty, exp.MaterializedProperty, exp.ExternalProperty
    ):
        raise unsupported(f"this kind of {domain.lower()}")
    return domain


def _change(entity: Entity, operation: str, properties: Row) -> Row:
    return {
        "OBJECT_MODIFIED_BY_DDL": {
            **entity.reference(),
            "operationType": operation,
            "properties": properties,
        }
    }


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
