"""View definitions and table columns from ACCOUNT_USAGE, as they were at a given time."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from airflow_snowlineage.errors import InputError, NotUnderstood
from airflow_snowlineage.lineage.model import (
    WHOLE,
    Basis,
    Column,
    Dataset,
    Edge,
    Field,
    Flow,
    reached,
)
from airflow_snowlineage.lineage.rows import object_id

if TYPE_CHECKING:
    from airflow_snowlineage.lineage.sql.values import Relation

MAX_STACK_DEPTH = 32
"""Snowflake nests views at most 20 deep."""

_NEVER = datetime.max.replace(tzinfo=UTC)
_TEMPORARY = re.compile(
    r"\s*create\s+((or|replace|secure|local|global|scoped)\s+)*(temp|temporary|volatile)\s", re.I
)
_CREATE_TAKES = timedelta(minutes=1)
_LONGEST_COMMENT = 1000
_CACHE_SIZE = 4096
_Values = Mapping[str, object]


class _View(Struct, frozen=True):
    table_id: int
    definition: str
    created: datetime | None
    altered: datetime | None
    deleted: datetime


class ViewNotes(Struct, frozen=True, omit_defaults=True):
    """What a view's text says beyond its edges."""

    stars: tuple[Dataset, ...] | None = None
    """The tables that it selects with a star. It fails if one of them gains a column."""
    words: tuple[str, ...] = ()
    """If it was not understood, the names in it. With none, it may read anything."""


class Definition(Struct, frozen=True):
    """One version of a view, and what its text says."""

    flow: Flow
    table_id: int
    at: datetime | None
    """When it last changed."""
    is_understood: bool = True
    notes: ViewNotes = ViewNotes()
    result: Relation | None = None

    def added_to(self, created: Flow) -> Flow:
        """The flow of the view's CREATE statement, which names only its columns."""
        columns = created.columns or self.flow.columns
        kinds = frozenset((dict(self.flow.kinds) | dict(created.kinds)).items())
        return replace(self.flow, columns=columns, kinds=kinds, incomplete=created.incomplete)


class _Column(Struct, frozen=True, order=True):
    position: int
    name: str
    type: str
    deleted: datetime
    comment: str = ""


class Views:
    """Built from rows of ACCOUNT_USAGE.VIEWS and COLUMNS, those of dropped objects included."""

    def __init__(self, views: Iterable[_Values] = (), columns: Iterable[_Values] = ()) -> None:
        self._views: dict[Dataset, set[_View]] = defaultdict(set)
        self._columns: dict[Dataset, dict[int, set[_Column]]] = defaultdict(dict)
        changes: set[datetime | None] = set()
        for row in views:
            view = _View(
                object_id(row.get("TABLE_ID")),
                str(row.get("VIEW_DEFINITION") or ""),
                _time(row, "CREATED"),
                _time(row, "LAST_DDL") or _time(row, "LAST_ALTERED"),
                _time(row, "DELETED") or _NEVER,
            )
            self._views[_dataset(row, "VIEWS")].add(view)
            changes.update((view.created, view.altered, view.deleted))
        for row in columns:
            column = _Column(
                object_id(row.get("ORDINAL_POSITION")),
                _required(row, "COLUMN_NAME", "COLUMNS"),
                str(row.get("DATA_TYPE") or ""),
                _time(row, "DELETED") or _NEVER,
                str(row.get("COMMENT") or "")[:_LONGEST_COMMENT],
            )
            versions = self._columns[_dataset(row, "COLUMNS")]
            versions.setdefault(object_id(row.get("TABLE_ID")), set()).add(column)
            changes.add(column.deleted)
        self._changes = sorted(filter(None, changes))
        self._relations: dict[tuple[Dataset, int], Relation] = {}

    def fields(self, dataset: Dataset, at: datetime | None = None) -> tuple[Field, ...] | None:
        """The columns in order, now or at a time. COLUMNS does not say when one was added."""
        version = self._table_at(dataset, at)
        return version and tuple(Field(own.name, own.type, own.comment) for own in version[1])

    def needs(self, views: Iterable[Dataset]) -> set[Dataset]:
        """These views and all that their stacks name, as far as the definitions here show.

        Fetch VIEWS and COLUMNS for those not fetched yet, and ask again, until none is new.
        """

        def named_by(dataset: Dataset) -> Iterator[Dataset]:
            for view in self._views.get(dataset, ()):
                from airflow_snowlineage.lineage.sql.views import objects_named

                yield from objects_named(view.definition, dataset)

        starts = set(views)
        return starts | reached(starts, named_by)

    def bases(
        self, column: Column, at: datetime, id_of: Callable[[Dataset], int]
    ) -> frozenset[Column] | None:
        """The table columns under a view's column, or None when in any doubt.

        ``id_of`` gives the object IDs in the row, which the versions found here must match.
        """
        view = self._view_at(column.dataset, at)
        if view is None or _differ(view.table_id, id_of(column.dataset)):
            return None
        value = dict(self._relation(column.dataset, at, ()).columns).get(column.name)
        bases = value.sources if value else None
        for table in {base.dataset for base in bases or ()}:
            version = self._table_at(table, at)
            if version is None or _differ(version[0], id_of(table)):
                return None
        return bases

    def live(self) -> list[Dataset]:
        """The views that have not been dropped."""
        return sorted(name for name, own in self._views.items() if any(map(_is_live, own)))

    def definition(self, dataset: Dataset) -> Definition | None:
        """The view that has this name now."""
        alive = list(filter(_is_live, self._views.get(dataset, ())))
        if not alive:
            return None
        view = max(alive, key=lambda each: (each.created or _NEVER, each.table_id))
        return self._define(dataset, view, None)

    def created_as(self, dataset: Dataset, table_id: int, at: datetime) -> Definition | None:
        """The view that a statement made, going by its ID, or else by when the statement began."""
        made = [
            view
            for view in self._views.get(dataset, ())
            if (
                view.table_id == table_id
                if view.table_id and table_id
                else view.created and timedelta() <= view.created - at < _CREATE_TAKES
            )
        ]
        return self._define(dataset, made[0], made[0].created) if len(made) == 1 else None

    def _define(self, dataset: Dataset, view: _View, at: datetime | None) -> Definition:
        from airflow_snowlineage.lineage.sql.values import table_relation  # It is slow to load.
        from airflow_snowlineage.lineage.sql.views import read_view, words_in

        def columns_of(source: Dataset) -> list[str]:
            version = self._table_at(source, at)
            return (version and _names(version[1])) or []

        def relation_of(source: Dataset) -> Relation:
            return table_relation(source, dict.fromkeys(columns_of(source), ""))

        own = self._columns.get(dataset, {}).get(view.table_id)
        names = (_names(sorted(own)) if own else [] if view.table_id else columns_of(dataset)) or []
        changed_at = view.altered or view.created
        try:
            reading = read_view(view.definition, dataset, names, relation_of)
        except NotUnderstood:
            flow = Flow(dataset, tuple(names), kinds=frozenset({(dataset, "view")}))
            notes = ViewNotes(words=tuple(words_in(view.definition)))
            return Definition(flow, view.table_id, changed_at, False, notes)

        # A column that is in doubt comes from each whole object that the view names.
        result, whole = reading.result, frozenset(Column(name, WHOLE) for name in reading.tables)
        sources = {name: whole if v.sources is None else v.sources for name, v in result.columns}
        if not result.is_whole:
            sources = {**dict.fromkeys(names, frozenset[Column]()), WHOLE: whole}
        edges = frozenset(
            Edge(source, Column(dataset, name), Basis.PARSED)
            for name, own in sources.items()
            for source in own
        )
        used = {edge.source for edge in edges}
        needs = reading.needs if result.is_whole else set()
        named = {column.dataset for column in (*used, *needs)}
        others = frozenset({*needs, *(c for c in whole if c.dataset not in named)} - used)
        views = {dataset, *(name for name in reading.tables if self._was_view(name, at))}
        kinds = frozenset((name, "view") for name in views)
        flow = Flow(dataset, tuple(filter(None, sources)), edges, others, kinds)
        notes = ViewNotes(tuple(sorted(result.stars)) if result.is_whole else None)
        return Definition(flow, view.table_id, changed_at, True, notes, result)

    def _was_view(self, dataset: Dataset, at: datetime | None) -> bool:
        versions = self._views.get(dataset, ())
        return any(
            view.deleted == _NEVER if at is None else (view.created or at) <= at < view.deleted
            for view in versions
        )

    def _relation(self, dataset: Dataset, at: datetime, above: tuple[Dataset, ...]) -> Relation:
        """Return a table's columns, or a view's with the table columns that are under them."""
        key = dataset, bisect_right(self._changes, at)
        if key not in self._relations:
            relation = self._trace(dataset, at, above)
            if len(self._relations) >= _CACHE_SIZE:
                self._relations.clear()
            self._relations[key] = relation
        return self._relations[key]

    def _trace(self, dataset: Dataset, at: datetime, above: tuple[Dataset, ...]) -> Relation:
        from airflow_snowlineage.lineage.sql.values import Relation, table_relation
        from airflow_snowlineage.lineage.sql.views import read_view

        unknown = Relation((), hash(dataset), is_whole=False)
        table_id, columns = self._table_at(dataset, at) or (0, [])
        if not (names := _names(columns)) or dataset in above or len(above) > MAX_STACK_DEPTH:
            return unknown
        if dataset not in self._views:
            return table_relation(dataset, dict.fromkeys(names, ""))
        view = self._view_at(dataset, at)
        if view is None or _differ(view.table_id, table_id):
            return unknown
        beneath = partial(self._relation, at=at, above=(*above, dataset))
        try:
            reading = read_view(view.definition, dataset, names, beneath, in_the_past=True)
        except NotUnderstood:
            return unknown
        return reading.result._replace(stars=frozenset())

    def _view_at(self, dataset: Dataset, at: datetime) -> _View | None:
        alive = [
            view
            for view in self._views.get(dataset, ())
            if (view.created is None or view.created <= at) and at < view.deleted
        ]
        if len(alive) != 1 or alive[0].created is None:
            return None
        view = alive[0]
        # VIEWS holds only the last name and text, so a later change may have been to either.
        return None if view.altered and at < view.altered < view.deleted else view

    def _table_at(self, dataset: Dataset, at: datetime | None) -> tuple[int, list[_Column]] | None:
        """Versions follow one another, so the one in force is the first to be deleted after."""
        alive = []
        for table_id, columns in self._columns.get(dataset, {}).items():
            kept = [c for c in columns if c.deleted == _NEVER or (at and at < c.deleted)]
            if kept:
                alive.append((max(column.deleted for column in kept), table_id, sorted(kept)))
        alive.sort()
        if not alive or (len(alive) > 1 and alive[0][0] == alive[1][0]):
            return None
        return alive[0][1:]


def _is_live(view: _View) -> bool:
    """A temporary view does not count: it goes with its session, and no row says when."""
    return view.deleted == _NEVER and not _TEMPORARY.match(view.definition)


def is_vague(view: Flow) -> bool:
    """Whether a view lacks edges between columns, as it does until VIEWS and COLUMNS have it."""
    return not view.edges or any(edge.source.name == WHOLE for edge in view.edges)


def _names(columns: list[_Column]) -> list[str] | None:
    """None when two versions are mixed up, or the order is not known."""
    names, positions = [each.name for each in columns], {each.position for each in columns}
    return names if len(positions) == len(set(names)) == len(names) else None


def _differ(one_id: int, other_id: int) -> bool:
    return bool(one_id and other_id and one_id != other_id)


def _dataset(row: _Values, view: str) -> Dataset:
    keys = ("TABLE_CATALOG", "TABLE_SCHEMA", "TABLE_NAME")
    return Dataset(tuple(_required(row, key, view) for key in keys))


def _required(row: _Values, key: str, view: str) -> str:
    if (value := row.get(key)) is None:
        raise InputError(f"A row of {view} has no {key}. Export ACCOUNT_USAGE.{view} with it.")
    return str(value)


def _time(row: _Values, key: str) -> datetime | None:
    value = row.get(key)
    if not value:
        return None
    if not (isinstance(value, datetime) and value.tzinfo):
        raise InputError(f"{key} is {value!r}. It must be a time with a time zone.")
    return value
