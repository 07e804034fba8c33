"""The account's objects. Names are resolved here; DuckDB only ever sees storage names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from typing import NamedTuple, TypeVar

from sqlglot import exp

from airflow_snowlineage.sandbox.errors import SqlError, compilation_error, missing
from airflow_snowlineage.sandbox.session import Row, now
from airflow_snowlineage.sandbox.text import display

Name = tuple[str, ...]
Tree = TypeVar("Tree", bound=exp.Expr)

# Objects of one family share a namespace and a series of IDs. Tables and views are one family.
RELATION = "Object"
DYNAMIC = "Dynamic table"
MATERIALIZED = "Materialized view"
_NAME_LENGTHS = {"Database": 1, "Schema": 2}


class Place(NamedTuple):
    """The current database and schema, and the session whose temporary objects show."""

    database: str | None
    schema: str | None
    session: int | None = None


@dataclass
class Column:
    id: int
    name: str
    type: str
    """DuckDB's name for it."""
    deleted: datetime | None = None
    tags: dict[Name, str] = field(default_factory=dict)
    masking_policy: Name | None = None


@dataclass(eq=False)
class Entity:
    """A database, schema, table, view, stream, stage, file format, routine or task."""

    id: int
    """Unique only within its family, as in Snowflake."""
    storage: str
    """Its name in DuckDB, which no other object has."""
    domain: str
    name: Name
    session: int | None = None
    """The owner of a temporary object."""
    columns: list[Column] = field(default_factory=list)
    dropped_columns: list[Column] = field(default_factory=list)
    definition: str = ""
    """The CREATE statement, as it was written."""
    query: exp.Expr | None = None
    """The query of a view, dynamic table, stream or table function, with its names unresolved."""
    options: dict[str, str] = field(default_factory=dict)
    tags: dict[Name, str] = field(default_factory=dict)
    created: datetime = field(default_factory=now)
    altered: datetime = field(default_factory=now)
    deleted: datetime | None = None

    @property
    def family(self) -> str:
        return family_of(self.domain)

    def column(self, name: str) -> Column:
        for column in self.columns:
            if column.name == name:
                return column
        raise compilation_error(904, f"invalid identifier '{display(name)}'")

    def reference(self) -> Row:
        """Name the object as ACCESS_HISTORY does."""
        return {"objectDomain": self.domain, "objectId": self.id, "objectName": display(*self.name)}

    def change(self, operation: str, properties: Row) -> Row:
        """Describe DDL on the object as ACCESS_HISTORY does."""
        ddl = {**self.reference(), "operationType": operation, "properties": properties}
        return {"OBJECT_MODIFIED_BY_DDL": ddl}


def family_of(domain: str) -> str:
    return RELATION if domain in {"Table", "View", DYNAMIC, MATERIALIZED, "Stream"} else domain


def parts_of(table: exp.Expr) -> Name:
    return tuple(table.text(part) for part in ("catalog", "db", "this") if table.text(part))


def qualified(parts: Name, place: Place, family: str = RELATION) -> Name:
    name = (*place[: max(0, _NAME_LENGTHS.get(family, 3) - len(parts))], *parts)
    for part, kind, code in zip(name, ("database", "schema"), (90105, 90106), strict=False):
        if part is None:
            advice = f"Call 'USE {kind.upper()}', or use a qualified name."
            raise SqlError(code, "22000", f"This session does not have a current {kind}. {advice}")
    return tuple(map(str, name))


class Catalog:
    def __init__(self) -> None:
        self.ids = count(1001)
        """For all but objects: columns, sessions, transactions and storage names."""
        self._object_ids: dict[str, Iterator[int]] = defaultdict(lambda: count(1001))
        self._live: dict[tuple[str, Name, int | None], Entity] = {}
        self._by_storage: dict[str, Entity] = {}

    def __iter__(self) -> Iterator[Entity]:
        return iter(list(self._live.values()))

    def new(self, domain: str, name: Name, session: int | None = None) -> Entity:
        """Make an object that no name leads to until it is added."""
        number = next(self._object_ids[family_of(domain)])
        entity = Entity(number, f"_OBJECT_{next(self.ids)}", domain, name, session)
        self._by_storage[entity.storage] = entity
        return entity

    def add(self, entity: Entity) -> None:
        self._live[entity.family, entity.name, entity.session] = entity

    def remove(self, entity: Entity) -> None:
        del self._live[entity.family, entity.name, entity.session]

    def dropped(self) -> list[Entity]:
        return [entity for entity in self._by_storage.values() if entity.deleted]

    def with_contents(self, entity: Entity) -> list[Entity]:
        """Return an object, followed by all that it holds if it is a database or a schema."""
        depth = len(entity.name)
        inside = (each for each in self if len(each.name) > depth)
        return [entity, *(each for each in inside if each.name[:depth] == entity.name)]

    def exactly(self, family: str, name: Name, session: int | None = None) -> Entity | None:
        return self._live.get((family, name, session))

    def find(self, parts: Name, place: Place, family: str = RELATION) -> Entity | None:
        name = qualified(parts, place, family)
        return self.exactly(family, name, place.session) or self.exactly(family, name)

    def get(self, parts: Name, place: Place, family: str = RELATION) -> Entity:
        if entity := self.find(parts, place, family):
            return entity
        raise missing(family, display(*qualified(parts, place, family)))

    def ensure(self, name: Name) -> None:
        """Create a database and schema if they are missing."""
        for domain, length in _NAME_LENGTHS.items():
            if not self.exactly(domain, name[:length]):
                self.add(self.new(domain, name[:length]))

    def stored(self, table: exp.Expr) -> Entity | None:
        """Return the object behind a table in a resolved tree."""
        return self._by_storage.get(table.name) if isinstance(table, exp.Table) else None

    def called(self, node: exp.Expr) -> Entity | None:
        """Return the function whose body this is, in place of a call."""
        return self._by_storage.get(node.meta.get("function", ""))

    def resolve(self, tree: Tree, place: Place) -> Tree:
        """Copy a tree, with each table under its storage name and aliased to the name it had."""
        tree = tree.copy()
        for table in list(tree.find_all(exp.Table)):
            if (
                isinstance(table.this, exp.Identifier)
                and not self.stored(table)
                and not _is_cte(table)
            ):
                point_at(table, self.get(parts_of(table), place))
        for column in tree.find_all(exp.Column):
            column.set("catalog", None)
            column.set("db", None)
        for values in tree.find_all(exp.Values):
            if isinstance(values.parent, exp.From | exp.Join) and not values.alias_column_names:
                names = [f"COLUMN{n + 1}" for n in range(len(values.expressions[0].expressions))]
                exp.alias_(values, values.alias or "_VALUES", table=names, copy=False)
        return tree

    def view_query(self, view: Entity) -> exp.Expr | None:
        """Resolve a view's query as of now, in the view's own schema."""
        return view.query and self.resolve(
            view.query, Place(view.name[0], view.name[1], view.session)
        )

    def named_by(self, view: Entity) -> list[Entity]:
        """Return the objects that a view's query names, as far as they exist."""
        place = Place(view.name[0], view.name[1], view.session)
        tables = view.query.find_all(exp.Table) if view.query else ()
        names = [parts_of(table) for table in tables if table.name and not _is_cte(table)]
        return list(dict.fromkeys(filter(None, (self.find(name, place) for name in names))))


def point_at(table: exp.Table, entity: Entity) -> None:
    if not table.alias:
        table.set("alias", exp.TableAlias(this=exp.to_identifier(entity.name[-1], quoted=True)))
    table.set("this", exp.to_identifier(entity.storage))
    table.set("db", None)
    table.set("catalog", None)


def _is_cte(table: exp.Table) -> bool:
    node: exp.Expr = table
    while not table.db and (parent := node.parent):
        if isinstance(
            parent, exp.With
        ):  # A CTE sees those before it, and itself only if recursive.
            visible = parent.expressions[: (node.index or 0) + bool(parent.recursive)]
        else:
            clause = parent.args.get("with_")
            visible = clause.expressions if clause and clause is not node else []
        if any(cte.alias == table.name for cte in visible):
            return True
        node = parent
    return False
