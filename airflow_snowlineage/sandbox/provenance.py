"""Which columns a query reads, and which of them feed each column that it returns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from sqlglot import exp
from sqlglot.errors import OptimizeError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, traverse_scope, walk_in_scope

from airflow_snowlineage.sandbox.catalog import Catalog, Entity
from airflow_snowlineage.sandbox.errors import compilation_error, unsupported
from airflow_snowlineage.sandbox.session import Row

Source = tuple[Entity, str]
"""An object and one of its columns; or no column, for an object that is only counted or joined."""


@dataclass(frozen=True)
class Reading:
    outputs: list[set[Source]]
    """The sources of each returned column, by position."""
    filters: set[Source]
    """Whatever else was read."""

    @property
    def everything(self) -> set[Source]:
        return self.filters.union(*self.outputs)


class Provenance:
    """Traces the resolved queries of one statement."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._views: dict[Entity, Reading] = {}
        self._scopes: dict[int, Scope] = {}

    def read(self, query: exp.Expr) -> Reading:
        if any(node.args.get("pivots") or node.args.get("by_name") for node in query.walk()):
            raise unsupported("lineage through PIVOT, UNPIVOT or UNION BY NAME")
        entities = [
            entity for table in query.find_all(exp.Table) if (entity := self._catalog.stored(table))
        ]
        schema: dict[str, Any] = {
            entity.storage: {
                exp.to_identifier(column.name, True).sql(): "unknown" for column in entity.columns
            }
            for entity in entities
        }
        try:
            query = qualify(
                query.unnest().copy(), schema=schema, dialect="snowflake", quote_identifiers=False
            )
        except OptimizeError as error:
            raise compilation_error(904, f"invalid identifier: {error}") from None
        scopes = traverse_scope(query)
        self._scopes.update({id(scope.expression): scope for scope in scopes})
        filters = {(entity, "") for entity in entities}
        for scope in scopes:
            for clause in scope.expression.iter_expressions():
                if isinstance(scope.expression, exp.Select) and clause.arg_key not in {
                    "expressions",
                    "with_",
                }:
                    filters |= self._sources(clause, scope)
        selects = scopes[-1].expression.selects  # type: ignore[attr-defined]
        if any(select.is_star for select in selects):
            raise unsupported("lineage through * over this kind of source")
        return Reading(
            [self._output(scopes[-1], position) for position in range(len(selects))], filters
        )

    def bases(self, sources: Iterable[Source], *, with_filters: bool = False) -> set[Source]:
        """Follow sources through views, down to tables."""
        found: set[Source] = set()
        for entity, name in sources:
            if entity.query is None or entity.domain not in {"View", "Stream", "Function"}:
                found.add((entity, name))
                continue
            reading = self._view(entity)
            inner = reading.outputs[entity.columns.index(entity.column(name))] if name else set()
            found |= self.bases(
                inner | reading.filters if with_filters else inner, with_filters=with_filters
            )
        return found

    def accessed(self, sources: set[Source]) -> Row:
        return {
            "DIRECT_OBJECTS_ACCESSED": _objects(sources),
            "BASE_OBJECTS_ACCESSED": _objects(self.bases(sources, with_filters=True)),
        }

    def modified(self, target: Entity, written: dict[str, set[Source]]) -> Row:
        columns = [
            {
                "baseSources": _column_sources(self.bases(sources)),
                "columnId": target.column(name).id,
                "columnName": name,
                "directSources": _column_sources(sources),
            }
            for name, sources in written.items()
        ]
        return {"columns": columns, **target.reference()} if columns else target.reference()

    def _view(self, view: Entity) -> Reading:
        if view not in self._views and (query := self._catalog.view_query(view)):
            reading = self._views[view] = self.read(query)
            if len(reading.outputs) != len(view.columns):
                raise compilation_error(
                    2057,
                    f"View definition for '{view.name[-1]}' declared {len(view.columns)} "
                    f"column(s), but view query produces {len(reading.outputs)} column(s).",
                )
        return self._views[view]

    def _output(self, scope: Scope, position: int) -> set[Source]:
        query = scope.expression.unnest()
        if isinstance(query, exp.SetOperation):
            branches = [query.left] if isinstance(query, exp.Except) else [query.left, query.right]
            return set().union(
                *(self._output(self._scopes[id(side.unnest())], position) for side in branches)
            )
        if isinstance(query, exp.Select):
            return self._sources(query.selects[position], self._scopes.get(id(query), scope))
        return set()

    def _sources(self, expression: exp.Expr, scope: Scope) -> set[Source]:
        found: set[Source] = set()
        for node in walk_in_scope(expression):
            if function := self._catalog.called(node):
                found.add((function, ""))
            if isinstance(node, exp.Column):
                found |= self._column(node, scope)
            elif isinstance(node, exp.Select | exp.SetOperation) and _is_value(node):
                for position in range(len(node.selects)):
                    found |= self._output(self._scopes[id(node)], position)
        return found

    def _column(self, column: exp.Column, scope: Scope) -> set[Source]:
        owner = next((outer for outer in _outward(scope) if column.table in outer.sources), None)
        if owner is None:
            if column.table:  # Better no row than one that leaves a source out.
                raise unsupported(f"lineage for {column.sql('snowflake')}")
            return set()  # An alias of the select list.
        source = owner.sources[column.table]
        if isinstance(source, exp.Table):
            entity = self._catalog.stored(source)
            return {(entity, column.name)} if entity else set()
        query = source.expression
        if isinstance(query, exp.Lateral) and isinstance(query.this, exp.Subquery):
            query = query.this.unnest()
        if isinstance(query, exp.Query):
            inner = self._scopes.get(id(query))  # A recursive CTE's reference to itself has none.
            return self._output(inner, query.named_selects.index(column.name)) if inner else set()
        # A table function, such as FLATTEN: each of its columns comes from all of its arguments.
        return set().union(
            *(self._column(argument, owner) for argument in query.find_all(exp.Column))
        )


def _is_value(query: exp.Expr) -> bool:
    """Tell a subquery that gives values from a derived table, or one under EXISTS."""
    return not isinstance(query.parent, exp.Exists) and not isinstance(
        query.parent and query.parent.parent, exp.From | exp.Join | exp.Lateral
    )


def _outward(scope: Scope | None) -> Iterator[Scope]:
    while scope:
        yield scope
        scope = scope.parent


def _in_order(sources: set[Source]) -> list[Source]:
    return sorted(sources, key=lambda source: (source[0].id, source[0].domain, source[1]))


def _column_sources(sources: set[Source]) -> list[Row]:
    return [
        entity.reference() | ({} if entity.domain == "Function" else {"columnName": name})
        for entity, name in _in_order(sources)
    ]


def _objects(sources: set[Source]) -> list[Row]:
    columns: dict[Entity, list[Row]] = {}
    for entity, name in _in_order(sources):
        listed = columns.setdefault(entity, [])
        if name:
            listed.append({"columnId": entity.column(name).id, "columnName": name})
    return [
        ({} if entity.domain == "Function" else {"columns": listed}) | entity.reference()
        for entity, listed in columns.items()
    ]
