"""Read the names of datasets and columns, by ID or by search term."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cache
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import ColumnElement, Connection, Select, Table, bindparam, select

from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset
from airflow_snowlineage.store.graph.among import IDS, among
from airflow_snowlineage.store.graph.keys import TERM_BYTES, fold
from airflow_snowlineage.store.graph.tables import (
    columns,
    datasets,
    mentions,
    observations,
    terms,
    writers,
)

_DATASETS = select(datasets).where(datasets.c.id.in_(IDS))
_COLUMNS = select(columns).where(columns.c.id.in_(IDS))
_COLUMNS_OF = select(columns.c.id, columns.c.name).where(columns.c.dataset_id.in_(IDS))
_decode_dataset = msgspec.msgpack.Decoder(Dataset).decode

# No byte of UTF-8 is this high, so it ends the range of a prefix.
_PAST_ANY_TEXT = b"\xff"


class Node(NamedTuple):
    account: str
    column: Column
    dataset_id: int


def read_nodes(conn: Connection, ids: Collection[int]) -> dict[int, Node]:
    """The columns and datasets with these IDs, and the datasets of those columns."""
    named = list(among(conn, _COLUMNS, ids))
    wholes = set(ids).difference(id_ for id_, _, _ in named) | {owner for _, owner, _ in named}
    nodes = {
        id_: Node(account, Column(_decode_dataset(dataset), WHOLE), id_)
        for id_, account, dataset in among(conn, _DATASETS, wholes)
    }
    for id_, owner, name in named:
        account, whole, _ = nodes[owner]
        nodes[id_] = Node(account, Column(whole.dataset, name.decode()), owner)
    return nodes


def column_ids(
    conn: Connection, dataset_ids: Collection[int], starting_with: str = ""
) -> Iterator[int]:
    """The columns of the datasets, whoever may see them."""
    beginning = fold(starting_with)
    rows = among(conn, _COLUMNS_OF, dataset_ids)
    return (id_ for id_, name in rows if fold(name.decode()).startswith(beginning))


def known(conn: Connection, ids: Collection[int], visible: Collection[str] | None) -> set[int]:
    """Those of the nodes that a visible DAG has read or written."""
    return {
        id_
        for table in (datasets, columns)
        for (id_,) in among(conn, _known(table, visible is None), ids, dags=list(visible or ()))
    }


def find(
    conn: Connection,
    text: str,
    visible: Collection[str] | None,
    *,
    is_column: bool,
    whole_term: bool = False,
    limit: int,
) -> list[int]:
    """Visible nodes with a word that starts with the text, or with ``whole_term`` ends in it.

    A dataset's name includes its database and schema. A node comes once for each such word.
    """
    term = fold(text)[:TERM_BYTES]
    end = term if whole_term else term + _PAST_ANY_TEXT
    values = {"start": term, "end": end, "limit": limit, "dags": list(visible or ())}
    return list(conn.scalars(_find(is_column, visible is None), values))


@cache
def _known(table: Table, sees_all: bool) -> Select[Any]:
    return select(table.c.id).where(table.c.id.in_(IDS), _is_known(table.c.id, sees_all))


@cache
def _find(is_column: bool, sees_all: bool) -> Select[Any]:
    return (
        select(terms.c.node_id)
        .where(terms.c.is_column == is_column)
        .where(terms.c.term.between(bindparam("start"), bindparam("end")))
        .where(_is_known(terms.c.node_id, sees_all))
        .order_by(terms.c.term, terms.c.node_id)
        .limit(bindparam("limit"))
    )


def _is_known(node_id: ColumnElement[int], sees_all: bool) -> ColumnElement[bool]:
    # Not EXISTS, which PostgreSQL may turn into a join of whole tables before it applies a LIMIT.
    observed = select(observations.c.id).where(observations.c.writer_id == writers.c.id)
    written = select(writers.c.id).where(
        writers.c.flow_id == mentions.c.flow_id,
        observed.order_by(observations.c.at).limit(1).scalar_subquery().is_not(None),
    )
    if not sees_all:
        written = written.where(writers.c.dag_id.in_(bindparam("dags", expanding=True)))
    mentioned = select(mentions.c.flow_id).where(
        mentions.c.node_id == node_id, written.limit(1).scalar_subquery().is_not(None)
    )
    return mentioned.order_by(mentions.c.flow_id).limit(1).scalar_subquery().is_not(None)
