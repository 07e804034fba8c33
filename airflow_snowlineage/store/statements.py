"""What Snowflake recorded of each query. A repeated statement adds one small row, not its edges."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, delete, exists, select

from airflow_snowlineage.lineage.model import Basis
from airflow_snowlineage.lineage.statements import Shape, Statement, decode_shape, encode_shape
from airflow_snowlineage.store.records import QueryState
from airflow_snowlineage.store.schema import (
    batches,
    insert_new,
    queries,
    shapes,
    statements,
    upsert,
)

_decode_statement = msgspec.json.Decoder(Statement).decode


class _Encoded(NamedTuple):
    digest: str
    body: str
    part: str


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def save_statements(conn: Connection, new: Iterable[Statement], *, overwrite: bool) -> set[str]:
    """Store statements whose queries are stored. Returns the query IDs that this changed.

    :param overwrite: Let a new reading of a row replace an old one, since it may know more.
    """
    rows, bodies = {}, {}
    for statement in new:
        shape = _encode(statement.shape)
        bodies[shape.digest] = shape.body
        rows[statement.query_id, shape.part] = {
            "query_id": statement.query_id,
            "part": shape.part,
            "shape": shape.digest,
            "body": msgspec.json.encode(replace(statement, shape=Shape())).decode(),
        }
    for batch in batches({query_id for query_id, _ in rows}):
        for known in conn.execute(select(statements).where(statements.c.query_id.in_(batch))):
            key = known.query_id, known.part
            if not overwrite or rows.get(key) == known._asdict():
                rows.pop(key, None)
    used = sorted({row["shape"] for row in rows.values()})
    insert_new(conn, shapes, [{"digest": name, "body": bodies[name]} for name in used])
    upsert(conn, statements, list(rows.values()))
    return {query_id for query_id, _ in rows}


def read_statements(
    conn: Connection, attempt_ids: Collection[int]
) -> Iterator[tuple[int, str, Statement]]:
    """The statements that took effect, each after its attempt's ID and its account."""
    find = (
        select(queries.c.attempt_id, queries.c.account, statements.c.shape, statements.c.body)
        .join_from(queries, statements)
        .where(queries.c.state.in_([QueryState.RESOLVED, QueryState.PARTIAL]))
    )
    rows = [
        row
        for batch in batches(attempt_ids)
        for row in conn.execute(find.where(queries.c.attempt_id.in_(batch)))
    ]
    decoded = {
        name: _decode(body)
        for batch in batches({row.shape for row in rows})
        for name, body in conn.execute(select(shapes).where(shapes.c.digest.in_(batch)))
    }
    for attempt_id, account, shape, body in rows:
        yield attempt_id, account, replace(_decode_statement(body), shape=decoded[shape])


def delete_unused_shapes(conn: Connection) -> None:
    conn.execute(delete(shapes).where(~exists().where(statements.c.shape == shapes.c.digest)))


@lru_cache(maxsize=1024)
def _encode(shape: Shape) -> _Encoded:
    body = encode_shape(shape)
    # Only what neither view definitions nor QUERY_HISTORY's hints can change tells rows apart.
    recorded = [
        (flow.target, {edge for edge in flow.edges if edge.basis in (Basis.RECORDED, Basis.DIRECT)})
        for flow in shape.flows
    ]
    return _Encoded(digest(body), body.decode(), digest(encode_shape((recorded, shape.ddl)))[:12])


@lru_cache(maxsize=1024)
def _decode(body: str) -> Shape:
    return decode_shape(body)
