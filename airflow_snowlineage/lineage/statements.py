"""A row reduced to what Snowflake recorded of its statement, before any rule of time."""

from __future__ import annotations

from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from airflow_snowlineage.lineage.ddl import Action, Ddl, read_ddl
from airflow_snowlineage.lineage.flows import RowFlows
from airflow_snowlineage.lineage.model import Dataset, Flow, Space
from airflow_snowlineage.lineage.objects import Objects
from airflow_snowlineage.lineage.rows import Row

if TYPE_CHECKING:
    from airflow_snowlineage.lineage.views import Views


class Shape(Struct, frozen=True, cache_hash=True, omit_defaults=True):
    """What a statement did. It has no time and no IDs, so it is equal for repeats."""

    flows: tuple[Flow, ...] = ()
    """One for each object that was written or created, under its name at the time."""
    reads: tuple[Dataset, ...] = ()
    ddl: Ddl | None = None
    views: tuple[Dataset, ...] = ()
    """The views whose definitions could explain what the row alone does not."""
    overwrites: bool = False
    """It is known to have emptied its targets first: INSERT OVERWRITE or TRUNCATE."""
    may_empty: bool = False
    """It looks like a TRUNCATE or a DELETE with no filter, but nothing proves it."""
    temporary: bool = False
    """What it created is known to end with its session."""
    incomplete: bool = False
    """Snowflake cut the row short. If the cut took the target's name, there is no flow."""

    @property
    def creates(self) -> Dataset | None:
        return self.ddl.dataset if self.ddl and self.ddl.creates else None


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


def extract(row: Row, views: Views | None = None) -> Statement:
    """Work out a row's edges. With ``views``, definitions pair what the row cannot prove."""
    read, wrote = Objects(), Objects()
    ddl = read_ddl(row.ddl, wrote) if row.ddl else None
    ddl_id = wrote.ids[ddl.dataset] if ddl and ddl.action is not Action.SWAP else 0
    wrote.ids.clear()
    wrote.clear()

    found = RowFlows(row, read, wrote)
    definitions = partial(views.bases, at=row.at, ids=read.ids) if views and row.at else None
    flows = found.flows(definitions)
    if ddl and (ddl.creates or ddl.action is Action.TRUNCATE):
        flows = _with_target(flows, ddl, wrote.kinds[ddl.dataset], found.truncated)
    reads = sorted(read.ids.keys() - read.hidden) if flows else []

    unexplained = {column.dataset for column in found.unexplained_views}
    truncates = row.query_type.startswith("TRUNCATE") or bool(ddl and ddl.action is Action.TRUNCATE)
    shape = Shape(
        flows=tuple(flows),
        reads=tuple(reads),
        ddl=ddl,
        views=tuple(d for d in reads if d in unexplained and read.kinds[d].endswith("view")),
        overwrites=bool(flows) and (row.is_overwrite or truncates),
        may_empty=_may_empty(row, flows, found),
        temporary=row.is_temporary and bool(ddl and ddl.creates),
        incomplete=found.truncated,
    )
    ids = [read.ids[dataset] for dataset in reads]
    ids += [wrote.ids.get(flow.target) or (flow.target == shape.creates) * ddl_id for flow in flows]
    return Statement(
        row.query_id,
        row.at and row.at.astimezone(UTC),
        shape,
        (*ids, ddl_id) if ddl else tuple(ids),
        row.session_id,
        row.parent_query_id,
        row.root_query_id,
    )


def _with_target(flows: list[Flow], ddl: Ddl, kind: str, truncated: bool) -> list[Flow]:
    """An object that is created empty is not among the objects modified."""
    if any(flow.target == ddl.dataset for flow in flows):
        return flows
    kinds = frozenset({(ddl.dataset, kind)})
    return [*flows, Flow(ddl.dataset, ddl.columns, kinds=kinds, incomplete=truncated)]


def _may_empty(row: Row, flows: list[Flow], found: RowFlows) -> bool:
    """A table was changed with no column written and none read."""
    if len(flows) != 1 or flows[0].columns or row.ddl or row.direct_accessed is None:
        return False
    return (
        flows[0].target.space is Space.RELATION
        and row.query_type in ("", "DELETE")
        and not (flows[0].edges or found.truncated or found.reads_columns)
    )
