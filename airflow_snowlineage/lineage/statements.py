"""A row reduced to what Snowflake recorded of its statement: its flows and its DDL."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime
from enum import StrEnum
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from msgspec import Struct

from airflow_snowlineage.lineage.model import (
    UNKNOWN_TIME,
    WHOLE,
    Column,
    Dataset,
    Edge,
    Flow,
    Space,
)
from airflow_snowlineage.lineage.objects import CONTAINERS, NAMELESS, Objects, keys_of
from airflow_snowlineage.lineage.pairing import Definitions, Pairing, Target, pair
from airflow_snowlineage.lineage.rewrite import HOPS, sources_of, without_views
from airflow_snowlineage.lineage.rows import (
    MARK,
    Counts,
    RecordedColumn,
    RecordedDdl,
    RecordedId,
    RecordedObject,
    Row,
    Source,
    object_id,
    without_cuts,
)

if TYPE_CHECKING:
    from airflow_snowlineage.lineage.views import Views


class Action(StrEnum):
    CREATE = "create"
    REPLACE = "replace"
    TRUNCATE = "truncate"
    DROP = "drop"
    UNDROP = "undrop"
    RENAME = "rename"
    SWAP = "swap"
    RESHAPE = "reshape"
    """Columns were added or dropped."""
    RENAME_COLUMN = "rename column"


class Ddl(Struct, frozen=True, omit_defaults=True):
    action: Action
    dataset: Dataset
    other: Dataset | None = None
    """The new name, or the other side of a swap."""
    columns: tuple[str, ...] = ()
    """The columns that were created, added or dropped, or a renamed column's new name."""
    added: tuple[str, ...] = ()
    """Those of the columns that a RESHAPE added."""

    @property
    def creates(self) -> bool:
        is_schema = self.dataset.space is Space.SCHEMA
        return self.action in (Action.CREATE, Action.REPLACE) and not is_schema

    def on_each(self, known: Iterable[Dataset]) -> list[Ddl]:
        """The same DDL for each known object of a schema or database that it names."""
        if self.dataset.space is not Space.SCHEMA:
            return [self]
        sides = [self.dataset, *([self.other] if self.action is Action.SWAP and self.other else [])]
        members = {
            Dataset(name.parts[len(side.parts) :], name.space)
            for name in known
            for side in sides
            if side in containers_of(name)
        }
        return [
            Ddl(self.action, _inside(self.dataset, each), self.other and _inside(self.other, each))
            for each in sorted(members)
        ]


def containers_of(dataset: Dataset) -> list[Dataset]:
    """Its database and its schema."""
    return [Dataset(dataset.parts[:n], Space.SCHEMA) for n in range(1, len(dataset.parts))]


def _inside(container: Dataset, member: Dataset) -> Dataset:
    return Dataset(container.parts + member.parts, member.space)


_ACTIONS = {
    "CREATE": Action.CREATE,
    "REPLACE": Action.REPLACE,
    "CREATE OR REPLACE": Action.REPLACE,
    "TRUNCATE": Action.TRUNCATE,
    "DROP": Action.DROP,
    "UNDROP": Action.UNDROP,
}
_KINDS_WITH_DATA = ("table", "view", "stream", "stage")
_GOVERNANCE = ("tags", "maskingPolicies")


class _ChangedColumn(NamedTuple):
    id: int
    name: str
    operation: str


def read_ddl(
    recorded: RecordedDdl, objects: Objects, query_type: str = ""
) -> tuple[Ddl | None, tuple[int, ...]]:
    """What it did, and its columns' IDs. None for DDL that moves no data and no name."""
    domain = (recorded.domain or "table").lower()
    if not (domain.endswith(_KINDS_WITH_DATA) or domain in CONTAINERS):
        return None, ()
    named = objects.add((recorded.name, recorded.domain, recorded.id))
    if named.hidden:
        return None, ()
    dataset = named.dataset
    properties = _as_map(recorded.properties, objects)
    changed = _changed_columns(properties.get("columns"), objects)
    reshaped = [column for column in changed if column.operation != "ALTER"]
    names, ids = tuple(c.name for c in reshaped), tuple(c.id for c in reshaped)
    if action := _ACTIONS.get((recorded.operation or "").upper().replace("_", " ")):
        return Ddl(action, dataset, columns=names), ids
    for action, key in ((Action.SWAP, "swapTargetName"), (Action.RENAME, "objectName")):
        if isinstance(name := _unwrap(properties.get(key)), str):
            partner = objects.add((name, recorded.domain, None))
            other = partner.dataset
            if partner.hidden or other == dataset:
                return None, ()
            # The two mirrored rows of a swap become one and the same.
            first, second = sorted((dataset, other)) if action is Action.SWAP else (dataset, other)
            return Ddl(action, first, second), ()
    if reshaped:
        added = tuple(column.name for column in reshaped if column.operation == "ADD")
        return Ddl(Action.RESHAPE, dataset, columns=names, added=added), ids
    # A change of type looks the same. Only the name that the column's ID had before tells.
    if len(changed) == 1 and changed[0].id > 0 and query_type in ("", "RENAME_COLUMN"):
        return Ddl(Action.RENAME_COLUMN, dataset, columns=(changed[0].name,)), (changed[0].id,)
    return None, ()


def _changed_columns(recorded: Any, objects: Objects) -> list[_ChangedColumn]:
    """In the table's order."""
    changed = []
    for name, value in _as_map(recorded, objects).items():
        details = value if isinstance(value, dict) else {}
        number = object_id(_unwrap(details.get("objectId", details.get("columnId"))))
        operation = _unwrap(details.get("subOperationType"))
        is_governance = operation == "ALTER" and not details.keys().isdisjoint(_GOVERNANCE)
        if name == MARK and number <= 0:
            objects.marked = True
        elif name and not is_governance:
            changed.append(_ChangedColumn(number, name, operation))
    return sorted(changed, key=attrgetter("id"))


def _as_map(value: Any, objects: Objects) -> dict[str, Any]:
    """The old format keys entries by name. The new one lists them, each with its name."""
    if isinstance(value, dict):
        return value
    objects.marked |= value == MARK
    entries = {}
    for entry in value if isinstance(value, list) else ():
        if isinstance(entry, dict):
            name = _unwrap(entry.get("columnName") or entry.get("objectName") or entry.get("name"))
        else:
            name = entry
        if isinstance(name, str):
            entries[name] = entry
    return entries


def _unwrap(value: Any) -> Any:
    return value.get("value") if isinstance(value, dict) else value


_FILES = frozenset({Space.STAGE, Space.LOCATION})
_id = attrgetter("id")


def read_flows(
    row: Row, read: Objects, wrote: Objects, definitions: Definitions | None
) -> tuple[list[Flow], list[Column]]:
    """A flow for each target, and the view columns whose bases the row does not prove.

    ``read`` and ``wrote`` are kept apart because one name can mean two objects: a table is often
    replaced by a selection from itself.
    """
    targets = _targets(row, wrote)
    pairing = pair(targets, read, row.truncated, definitions)
    idle = _idle(row, pairing, read)
    kinds = {}
    for dataset, mention in read.shown.items():
        kinds[dataset] = mention.kind
        read.marked |= MARK in mention.fed

    flows = []
    for written, columns in targets:
        edges = pairing.edges if len(targets) == 1 else _into(written.dataset, pairing.edges)
        indirect = idle
        if not edges:
            edges = _object_edges((written, columns), row, read, only_target=len(targets) == 1)
            # With no source keys, a column that was read may have fed any column.
            fed = kinds if _lack_source_keys(columns) else {edge.source.dataset for edge in edges}
            indirect = frozenset(column for column in idle if column.dataset not in fed)
        if counted := _only_counted(row, read, wrote, edges):
            indirect |= counted
        incomplete = row.truncated
        if read.hidden:
            incomplete = incomplete or any(edge.source.dataset == NAMELESS for edge in edges)
            edges = without_views(edges, read.hidden)
        names = {column.name: None for column in columns if column.name}
        read.marked |= MARK in names
        own_kinds = frozenset((kinds | {written.dataset: written.kind}).items())
        flows.append(
            Flow(written.dataset, tuple(names), frozenset(edges), indirect, own_kinds, incomplete)
        )
    return flows, pairing.unproven


def _targets(row: Row, wrote: Objects) -> list[Target]:
    targets: dict[Dataset, Target] = {}
    for entry in row.modified:
        for key in keys_of(entry):
            mention = wrote.add(key)
            if mention.hidden or (mention.kind == "stream" and _is_read(entry, row)):
                continue  # Reading a stream moves its offset, which Snowflake counts as a change.
            columns = entry.columns or []
            if mention.dataset in targets:
                columns = targets[mention.dataset][1] + columns
            targets[mention.dataset] = mention, _in_table_order(columns)
    return list(map(targets.__getitem__, sorted(targets)))


def _is_read(entry: RecordedObject, row: Row) -> bool:
    return any(accessed.name == entry.name for accessed in row.direct_accessed or ())


def _in_table_order(columns: list[RecordedColumn]) -> list[RecordedColumn]:
    """Snowflake lists columns in any order, but numbers them in the table's."""
    try:
        return sorted(columns, key=_id)
    except TypeError:
        return columns


def _idle(row: Row, pairing: Pairing, read: Objects) -> frozenset[Column]:
    """What was read but fed no column, where the row lists enough to be sure of that."""
    idle = _unused(row.direct_accessed, read)
    if row.base_accessed is not row.direct_accessed:
        bases = _unused(row.base_accessed, read)
        if pairing.bases_known:
            idle += bases
    if read.hidden:
        # What a stream fed is recorded under a placeholder's name.
        idle = [column for column in idle if read.kind_of(column.dataset) != "stream"]
    return frozenset(() if row.truncated else idle)


def _unused(entries: list[RecordedObject] | None, read: Objects) -> list[Column]:
    unused = []
    for entry in entries or ():
        for key in keys_of(entry):
            mention = read.by_key.get(key) or read.add(key)
            if mention.hidden:
                continue
            dataset, fed = mention.dataset, mention.fed
            if not fed and dataset.space in _FILES:
                unused.append(Column(dataset, WHOLE))
            for column in entry.columns or ():
                if column.name not in fed and column.name:
                    read.marked |= column.name == MARK
                    unused.append(Column(dataset, column.name))
    return unused


def _only_counted(row: Row, read: Objects, wrote: Objects, edges: list[Edge]) -> set[Column]:
    """The tables of which no column was read, as by COUNT(*). The write still depends on them."""
    counted = set()
    for entries in () if row.truncated else (row.direct_accessed, row.base_accessed):
        for entry in entries or ():
            if not entry.columns and (mention := read.by_key.get(keys_of(entry)[0])):
                is_table = mention.dataset.space is Space.RELATION and mention.kind != "stream"
                if is_table and not mention.hidden and mention.dataset not in wrote.shown:
                    counted.add(Column(mention.dataset, WHOLE))
    if counted:
        counted.difference_update(Column(edge.source.dataset, WHOLE) for edge in edges)
    return counted


def _lack_source_keys(columns: list[RecordedColumn]) -> bool:
    for column in columns:
        if column.direct is not None or column.base is not None:
            return False
    return bool(columns)


def _object_edges(target: Target, row: Row, read: Objects, only_target: bool) -> list[Edge]:
    """Edges between whole objects, for a target that Snowflake gives no column sources."""
    written, columns = target
    is_unload = written.dataset.space in _FILES
    if is_unload or _lack_source_keys(columns):
        spaces = _FILES | {Space.RELATION}
    elif columns:
        spaces = _FILES  # COPY lists the columns that it loads, each with no source.
    else:
        return []  # A DELETE brings no data in.

    def sources(entries: list[RecordedObject] | None) -> list[Source]:
        return [
            Source(*key, column)
            for entry in entries or ()
            for key in keys_of(entry)
            if (dataset := read.by_key[key].dataset).space in spaces and dataset != written.dataset
            for column in columns_of(entry)
        ]

    def columns_of(entry: RecordedObject) -> list[str]:
        """An unload's files hold no more than the columns that it read."""
        listed = [column.name or WHOLE for column in entry.columns or ()]
        return listed if is_unload and listed and not row.truncated else [WHOLE]

    direct = sources(row.direct_accessed or row.base_accessed)
    base = sources(row.base_accessed or row.direct_accessed)
    if len(direct) > 1 and not only_target:
        return []  # With several of each, the row does not say which fed which.
    # What an unload read beneath a view includes that view's filters, so it proves no hop.
    proves_nothing = row.truncated or is_unload
    return pair(
        [(written, [RecordedColumn(WHOLE, None, direct, base)])], read, proves_nothing
    ).edges


def _into(target: Dataset, edges: list[Edge]) -> list[Edge]:
    """One target's share of a row's edges, with the hops into the views that it read."""
    own = [edge for edge in edges if edge.basis not in HOPS and edge.target.dataset == target]
    sources = {edge.source for edge in own}
    return own + [e for e in edges if e.basis in HOPS and {e.source, e.target} <= sources]


class Shape(Struct, frozen=True, cache_hash=True, omit_defaults=True):
    """What a statement did. It has no time and no IDs, so it is equal for repeats."""

    flows: tuple[Flow, ...] = ()
    """One for each object that was written or created, under its name at the time."""
    reads: tuple[Dataset, ...] = ()
    ddl: Ddl | None = None
    views: tuple[Dataset, ...] = ()
    """The views whose definitions could explain more, or the one that it creates."""
    overwrites: bool = False
    """It is known to have emptied its targets first: INSERT OVERWRITE or TRUNCATE."""
    may_empty: bool = False
    """It looks like a TRUNCATE or a DELETE with no filter, but nothing proves it."""
    temporary: bool = False
    """What it created is known to end with its session."""
    incomplete: bool = False
    """The row was cut short, or lacks a target's name. That target then has no flow."""
    constants: bool = False
    """What it created has rows, though no column has a source."""
    changes_rows: bool = False
    """It is known to be a MERGE, an UPDATE or a DELETE."""
    defines: bool = False
    """It is no row of ACCESS_HISTORY, but what a view's definition says."""

    @property
    def creates(self) -> Dataset | None:
        return self.ddl.dataset if self.ddl and self.ddl.creates else None

    def changes(self) -> set[Dataset]:
        """The names that it writes or alters."""
        names = {flow.target for flow in self.flows}
        return names | {self.ddl.dataset, self.ddl.other or self.ddl.dataset} if self.ddl else names

    def sources(self) -> set[Dataset]:
        """Return the names that it reads, with those that a view's definition adds."""
        return set(self.reads).union(*map(sources_of, self.flows))

    @property
    def creates_view(self) -> Dataset | None:
        return self.creates if self.creates in self.views else None

    def replaces(self, target: Dataset) -> bool:
        return self.overwrites or target == self.creates


ColumnIds = int | tuple[int, ...]
"""The IDs of some columns, or only the first when they run on from it, as most do."""


def by_id(columns: tuple[str, ...], ids: ColumnIds) -> dict[int, str]:
    every = range(ids, ids + len(columns)) if isinstance(ids, int) else ids
    return dict(zip(every, columns, strict=False))


class Statement(Struct, frozen=True, omit_defaults=True):
    """One occurrence of a shape. A query ID can have several: it is not unique in the view."""

    query_id: str = ""
    at: datetime | None = None
    shape: Shape = Shape()
    object_ids: tuple[int, ...] = ()
    """The IDs of the shape's reads, then of its targets, then of its DDL's object. 0 is unknown."""
    session_id: str = ""
    parent_query_id: str | None = None
    root_query_id: str | None = None
    column_ids: tuple[ColumnIds, ...] = ()
    """For each of the shape's flows, and then for a column that its DDL renames."""
    user: str = ""
    role: str = ""
    label: str = ""
    counts: Counts | None = None
    """None if they are not known, or are of several tables together."""
    milliseconds: int = 0
    """How long it ran."""

    @property
    def moment(self) -> tuple[datetime, str]:
        """Its place in the order of statements."""
        return self.at or UNKNOWN_TIME, self.query_id

    def id_of_read(self, dataset: Dataset) -> int:
        return dict(zip(self.shape.reads, self.object_ids, strict=False)).get(dataset, 0)

    def id_of_target(self, position: int) -> int:
        position += len(self.shape.reads)
        return self.object_ids[position] if position < len(self.object_ids) else 0

    @property
    def changes_anything(self) -> bool:
        """False for reads, calls, and DDL that has no bearing on lineage."""
        return bool(self.shape.flows or self.shape.ddl)

    @property
    def views_needed(self) -> tuple[Dataset, ...]:
        """Extracting the row again, with these views' definitions, may pair more."""
        return self.shape.views


encode_shape = msgspec.json.Encoder(order="deterministic").encode
"""Canonical JSON: equal shapes give equal bytes."""

decode_shape = msgspec.json.Decoder(Shape).decode


def creation_first(statement: Statement) -> tuple[bool, bytes]:
    """Order the rows of one query, the same way whichever came first."""
    return not statement.shape.creates, encode_shape(statement.shape)


def extract(row: Row, views: Views | None = None) -> Statement:
    """Work out a row's edges. With ``views``, definitions pair what the row cannot prove."""
    if row.ddl and not row.modified and _is_external_write(row.ddl):
        row = _as_write(row, row.ddl)
    read, wrote = Objects(), Objects()
    definitions = partial(views.bases, at=row.at, id_of=read.id_of) if views and row.at else None
    flows, unproven = read_flows(row, read, wrote, definitions)
    # Cuts are rare, so the work is done on trust, and done again if it met a mark.
    if (read.marked or wrote.marked) and not row.truncated and (mended := without_cuts(row)):
        return extract(mended, views)
    reads = tuple(sorted(read.shown)) if flows else ()
    ids = []
    for dataset in reads:
        ids.append(read.shown[dataset].id)
    for flow in flows:
        ids.append(wrote.shown[flow.target].id)

    column_ids = [_column_ids(flow, row) for flow in flows]
    constants = len(flows) == 1 and bool(row.ddl and flows[0].columns and not flows[0].edges)

    ddl, incomplete = None, row.truncated or NAMELESS in wrote.hidden
    if row.ddl:
        altered = Objects()
        ddl, ddl_column_ids = read_ddl(row.ddl, altered, row.query_type)
        incomplete = incomplete or altered.marked
    overwrites = row.is_overwrite or row.query_type.startswith("TRUNCATE")
    if ddl:
        # In the rows of a swap, which ID belongs to which name varies.
        ddl_id = 0 if ddl.action is Action.SWAP else altered.id_of(ddl.dataset)
        overwrites = overwrites or ddl.action is Action.TRUNCATE
        if (ddl.creates or ddl.action is Action.TRUNCATE) and ddl.dataset not in wrote.shown:
            # An object that is created empty is not among the objects modified.
            kinds = frozenset({(ddl.dataset, altered.kind_of(ddl.dataset))})
            flows.append(Flow(ddl.dataset, ddl.columns, kinds=kinds, incomplete=incomplete))
            ids.append(ddl_id)
            column_ids.append(_shortened(ddl_column_ids))
        elif ddl.action is Action.RENAME_COLUMN:
            column_ids.append(_shortened(ddl_column_ids))
        ids.append(ddl_id)

    needed = _views_among(unproven, read) if unproven else ()
    if ddl and ddl.creates and altered.kind_of(ddl.dataset).endswith("view"):
        needed += (ddl.dataset,)
        if views and row.at and (made := views.created_as(ddl.dataset, ddl_id, row.at)):
            flows = [made.added_to(f) if f.target == ddl.dataset else f for f in flows]

    shape = Shape(
        tuple(flows),
        reads,
        ddl,
        needed,
        overwrites=overwrites and bool(flows),
        may_empty=len(flows) == 1 and not flows[0].columns and _reads_nothing(row, flows[0]),
        temporary=row.is_temporary and ddl is not None and ddl.creates,
        incomplete=incomplete,
        constants=constants,
        changes_rows=row.query_type in ("MERGE", "UPDATE", "DELETE"),
    )
    return Statement(
        row.query_id,
        row.at and row.at.astimezone(UTC),
        shape,
        tuple(ids),
        row.session_id,
        row.parent_query_id,
        row.root_query_id,
        tuple(column_ids),
        row.user,
        row.role,
        row.label,
        row.counts if len(flows) == 1 else None,
        row.milliseconds,
    )


_EXTERNAL_WRITES = frozenset({"INSERT", "UPDATE", "DELETE", "MERGE", "APPEND", "OVERWRITE"})


def _is_external_write(recorded: RecordedDdl) -> bool:
    """Snowflake records an external Iceberg engine's DML in the column for DDL."""
    is_table = (recorded.domain or "table").lower().endswith("table")
    return is_table and (recorded.operation or "").upper() in _EXTERNAL_WRITES


def _as_write(row: Row, recorded: RecordedDdl) -> Row:
    """Keep only the target. Snowflake sees neither the engine's sources nor which rows it kept."""
    return msgspec.structs.replace(
        row,
        modified=[RecordedObject(recorded.name, recorded.domain, recorded.id)],
        direct_accessed=None,
        base_accessed=None,
        ddl=None,
        is_overwrite=False,
    )


def _column_ids(flow: Flow, row: Row) -> ColumnIds:
    """With several targets, names could be mistaken, so a rename is then not followed."""
    if len(row.modified) != 1:
        return ()
    by_name = {column.name: column.id for column in row.modified[0].columns or ()}
    return _shortened(tuple(map(by_name.get, flow.columns)))


def _shortened(ids: tuple[RecordedId, ...]) -> ColumnIds:
    if not any(ids):
        return ()
    first = object_id(ids[0])
    in_a_row = tuple(range(first, first + len(ids)))
    if ids == in_a_row or (numbers := tuple(map(object_id, ids))) == in_a_row:
        return first
    return numbers


def _views_among(columns: list[Column], read: Objects) -> tuple[Dataset, ...]:
    datasets = {column.dataset for column in columns}
    return tuple(sorted(d for d in datasets if read.kind_of(d).endswith("view")))


def _reads_nothing(row: Row, flow: Flow) -> bool:
    """Whether the row shows a table changed with no filter."""
    if row.ddl or row.direct_accessed is None or row.query_type not in ("", "DELETE"):
        return False
    filters = any(column.name for entry in row.direct_accessed for column in entry.columns or ())
    return flow.target.space is Space.RELATION and not (filters or flow.edges or flow.incomplete)
