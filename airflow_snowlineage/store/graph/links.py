"""Read edges, one hop at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, bindparam, select

from airflow_snowlineage.store.graph.among import IDS
from airflow_snowlineage.store.graph.tables import edges
from airflow_snowlineage.store.schema import batches

_LARGEST_PAGE = 50_000


class Link(NamedTuple):
    """One flow's record of one edge."""

    source_id: int
    target_id: int
    flow_id: int
    basis: int


def pages(
    conn: Connection, nodes: Collection[int], bases: Collection[int], *, upstream: bool, size: int
) -> Iterator[list[Link]]:
    """The links into or out of the nodes. A hub has no end of them, so take only what you need.

    They come in the index's order, which needs no sort and keeps the links of one edge together.
    """
    query = _hop(frozenset(bases), upstream)
    for batch in batches(sorted(nodes)):
        offset = 0
        while True:
            rows = conn.execute(query, {"ids": batch, "offset": offset, "size": size}).all()
            yield list(map(Link._make, rows))
            if len(rows) < size:
                break
            offset += size
            size = max(size, min(2 * size, _LARGEST_PAGE))


@cache
def _hop(bases: frozenset[int], upstream: bool) -> Select[Any]:
    near, far = edges.c.source_id, edges.c.target_id
    if upstream:
        near, far = far, near
    return (
        select(edges)
        .where(near.in_(IDS), edges.c.basis.in_(sorted(bases)))
        .order_by(near, far, edges.c.flow_id, edges.c.basis)
        .offset(bindparam("offset"))
        .limit(bindparam("size"))
    )
