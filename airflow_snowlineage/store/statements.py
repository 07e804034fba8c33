"""What Snowflake recorded of each statement. A repeat adds one small row, not its edges."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, delete, exists, func, literal_column, select, update

from airflow_snowlineage.lineage.caches import flow_cache, make_room
from airflow_snowlineage.lineage.model import UNKNOWN_TIME, Basis, Writer
from airflow_snowlineage.lineage.statements import (
    ColumnIds,
    Shape,
    Statement,
    decode_shape,
    encode_shape,
)
from airflow_snowlineage.store.graph.read import IDS, among
from airflow_snowlineage.store.records import QueryState
from airflow_snowlineage.store.schema import (
    attempts,
    batches,
    insert_in_bulk,
    queries,
    shapes,
    statements,
)

BEGINNING = datetime.min.replace(tzinfo=UTC)
TOOK_EFFECT = frozenset({QueryState.RESOLVED, QueryState.PARTIAL})


class _Details(Struct, array_like=True, omit_defaults=True, gc=False):
    """The rest of a statement. It is stored by position, so a new field goes last."""

    has_time: bool
    object_ids: tuple[int, ...] = ()
    session_id: str = ""
    column_ids: tuple[ColumnIds, ...] = ()
    user: str = ""
    role: str = ""
    label: str = ""


class Stored(Struct, gc=False):
    id: int
    statement: Statement
    attempt_id: int | None
    writer: Writer
    took_effect: bool
    send: bool


class Stale(NamedTuple):
    """A statement that is new, or has changed since it was derived."""

    id: int
    stale: int
    at: datetime
    shape_id: int
    former_shape_id: int | None
    attempt_id: int | None


class StaleShape(NamedTuple):
    """How many stale statements have one shape, and when the oldest of them ran."""

    id: int
    statements: int
    since: datetime


class _Encoded(NamedTuple):
    id: int
    body: bytes
    part: int


_encode_details = msgspec.msgpack.Encoder().encode
_decode_details = msgspec.msgpack.Decoder(_Details).decode
_WITH_QUERIES = statements.outerjoin(queries, queries.c.query_id == statements.c.query_id)
_IS_STALE = statements.c.stale.is_not(None)
_ONE_MORE = func.coalesce(statements.c.stale, 0) + 1


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def save_statements(
    conn: Connection,
    account: str,
    new: Iterable[Statement],
    *,
    overwrite: bool = True,
    send: bool = True,
) -> set[str]:
    """Returns the query IDs that this changed.

    :param overwrite: Let a new reading of a row replace an old one, since it may know more.
    :param send: Tell OpenLineage of them even if no task ran them.
    """
    rows: dict[tuple[str, int], dict[str, Any]] = {}
    bodies = {}
    for each in new:
        shape = _encode(account, each.shape)
        bodies[shape.id] = shape.body
        details = _Details(
            each.at is not None,
            each.object_ids,
            each.session_id,
            each.column_ids,
            each.user,
            each.role,
            each.label,
        )
        rows[each.query_id, shape.part] = {
            "query_id": each.query_id,
            "part": shape.part,
            "at": each.at or UNKNOWN_TIME,
            "shape_id": shape.id,
            "details": _encode_details(details),
            "parent_id": each.parent_query_id,
            "root_id": each.root_query_id,
            "send": send,
            "stale": 1,
        }
    changed = []
    find = select(statements, shapes.c.account).join(shapes, shapes.c.id == statements.c.shape_id)
    for known in among(conn, find.where(statements.c.query_id.in_(IDS)), {id_ for id_, _ in rows}):
        row = rows.pop((known.query_id, known.part), None)
        if row is None or (known.account and not account):
            continue
        differs = (row["shape_id"], row["details"]) != (known.shape_id, known.details)
        if known.account != account or (overwrite and differs):
            former = known.former_shape_id or known.shape_id
            again = {"stale": (known.stale or 0) + 1, "send": send or known.send}
            changed.append(row | again | {"key": known.id, "former_shape_id": former})

    saved = [*rows.values(), *changed]
    used = sorted({row["shape_id"] for row in saved})
    insert_in_bulk(conn, shapes, [(id_, account, bodies[id_]) for id_ in used])
    if first := next(iter(rows.values()), None):
        insert_in_bulk(conn, statements, [tuple(row.values()) for row in rows.values()], [*first])
    if changed:
        conn.execute(update(statements).where(statements.c.id == bindparam("key")), changed)
    return {str(row["query_id"]) for row in saved}


def mark_attempts(conn: Connection, attempt_ids: Collection[int]) -> None:
    """Have their statements derived again, each in the account that its query is now known in."""
    theirs = queries.c.attempt_id.in_(attempt_ids)
    chosen = statements.c.query_id.in_(select(queries.c.query_id).where(theirs))
    conn.execute(update(statements).where(chosen).values(stale=_ONE_MORE))
    misplaced = (
        select(statements.c.id, statements.c.shape_id, queries.c.account, shapes.c.body)
        .select_from(_WITH_QUERIES.join(shapes, shapes.c.id == statements.c.shape_id))
        .where(theirs, queries.c.account != shapes.c.account, queries.c.account != "")
    )
    for id_, shape_id, account, body in conn.execute(misplaced).all():
        shape = _encode(account, _decode(body))
        insert_in_bulk(conn, shapes, [(shape.id, account, shape.body)])
        former = func.coalesce(statements.c.former_shape_id, shape_id)
        one = update(statements).where(statements.c.id == id_)
        conn.execute(one.values(shape_id=shape.id, former_shape_id=former))


def any_stale(conn: Connection) -> bool:
    return bool(conn.scalar(select(exists().where(_IS_STALE))))


def stale_shapes(conn: Connection) -> list[StaleShape]:
    """Oldest first."""
    # Grouping by the column itself would have SQLite read every statement, in its index's order.
    id_, since = statements.c.shape_id + literal_column("0"), func.min(statements.c.at)
    find = select(id_, func.count(), since).where(_IS_STALE).group_by(id_).order_by(since)
    return list(map(StaleShape._make, conn.execute(find)))


def stale_statements(conn: Connection, of_shapes: Collection[StaleShape]) -> list[Stale]:
    own = (statements.c[name] for name in Stale._fields[:-1])
    find = (
        select(*own, queries.c.attempt_id)
        .select_from(_WITH_QUERIES)
        .where(
            _IS_STALE,
            statements.c.shape_id.in_([each.id for each in of_shapes]),
            statements.c.at >= min(each.since for each in of_shapes),
        )
    )
    return list(map(Stale._make, conn.execute(find)))


def mark_derived(conn: Connection, derived: Iterable[Stale]) -> None:
    """Unless they have changed again meanwhile."""
    by_count: dict[int, list[int]] = {}
    for each in derived:
        by_count.setdefault(each.stale, []).append(each.id)
    for count, ids in by_count.items():
        for batch in batches(ids):
            same = update(statements).where(
                statements.c.id.in_(batch), statements.c.stale + 0 == count
            )
            conn.execute(same.values(stale=None, former_shape_id=None))


def read_shapes(conn: Connection, ids: Collection[int]) -> dict[int, tuple[str, Shape]]:
    """Each with its account."""
    rows = among(conn, select(shapes).where(shapes.c.id.in_(IDS)), ids)
    return {id_: (account, _decode(body)) for id_, account, body in rows}


def last_runs(conn: Connection, shape_ids: Collection[int]) -> dict[int, datetime]:
    """When a statement of each shape last ran."""
    last = select(func.max(statements.c.at)).where(statements.c.shape_id == shapes.c.id)
    find = select(shapes.c.id, last.scalar_subquery()).where(shapes.c.id.in_(IDS))
    return {id_: at for id_, at in among(conn, find, shape_ids) if at}


_READ = select(
    *(statements.c[name] for name in ("id", "query_id", "at", "shape_id", "details", "send")),
    queries.c.attempt_id,
    queries.c.state,
).select_from(_WITH_QUERIES)


def read_statements(
    conn: Connection,
    of_shapes: Mapping[int, Shape],
    since: datetime,
    ids: Collection[int] | None = None,
) -> Iterator[Stored]:
    """Those of some shapes from a time on, or else those with the given IDs."""
    chosen = statements.c.shape_id if ids is None else statements.c.id
    find = _READ.where(chosen.in_(IDS), statements.c.at >= since)
    rows = list(among(conn, find, of_shapes if ids is None else ids))
    tasks = select(
        *(attempts.c[name] for name in ("id", "dag_id", "task_id", "run_id", "map_index"))
    )
    task_ids = {row[6] for row in rows} - {None}
    instances = {
        id_: Writer(*key)
        for id_, *key in among(conn, tasks.where(attempts.c.id.in_(IDS)), task_ids)
    }
    for id_, query_id, at, shape_id, body, send, attempt_id, state in rows:
        own = _decode_details(body)
        statement = Statement(
            query_id,
            at if own.has_time else None,
            of_shapes[shape_id],
            own.object_ids,
            own.session_id,
            column_ids=own.column_ids,
        )
        if attempt_id is None:
            writer = Writer(user=own.user, role=own.role, label=own.label)
        else:
            writer = replace(instances[attempt_id], label=own.label)
        yield Stored(
            id_, statement, attempt_id, writer, state is None or state in TOOK_EFFECT, send
        )


def statements_of_attempts(
    conn: Connection, attempt_ids: Collection[int], account: str | None = None
) -> Iterator[Stored]:
    """Return those that took effect, in one account or in all."""
    find = select(statements.c.id, statements.c.shape_id).select_from(_WITH_QUERIES)
    shape_ids = {
        row.id: row.shape_id
        for row in among(conn, find.where(queries.c.attempt_id.in_(IDS)), attempt_ids)
    }
    owned = read_shapes(conn, set(shape_ids.values()))
    of_shapes = {id_: shape for id_, (owner, shape) in owned.items() if account in (None, owner)}
    ids = [id_ for id_, shape_id in shape_ids.items() if shape_id in of_shapes]
    return (each for each in read_statements(conn, of_shapes, BEGINNING, ids) if each.took_effect)


def shapes_run_since(
    conn: Connection, account: str, since: datetime
) -> Iterator[tuple[int, Shape]]:
    has_run = exists().where(statements.c.shape_id == shapes.c.id, statements.c.at >= since)
    find = select(shapes.c.id, shapes.c.body).where(shapes.c.account == account, has_run)
    return ((id_, _decode(body)) for id_, body in conn.execute(find))


def statements_around(
    conn: Connection, account: str, shape_ids: Collection[int], since: datetime
) -> list[Stored]:
    """Return the shapes' statements from a time on, and the others of the same attempts."""
    of_shapes = {id_: shape for id_, (_, shape) in read_shapes(conn, shape_ids).items()}
    found = list(read_statements(conn, of_shapes, since))
    attempt_ids = {each.attempt_id for each in found if each.attempt_id}
    unowned = (each for each in found if not each.attempt_id)
    return [*unowned, *statements_of_attempts(conn, attempt_ids, account)]


def delete_unused_shapes(conn: Connection) -> None:
    conn.execute(delete(shapes).where(~exists().where(statements.c.shape_id == shapes.c.id)))


@flow_cache
def _encode(account: str, shape: Shape) -> _Encoded:
    make_room(shape.flows)
    body = encode_shape(shape)
    # Only what neither view definitions nor QUERY_HISTORY's hints can change tells rows apart.
    recorded = [
        (flow.target, {edge for edge in flow.edges if edge.basis in (Basis.RECORDED, Basis.DIRECT)})
        for flow in shape.flows
    ]
    part = int(digest(encode_shape((recorded, shape.ddl)))[:7], 16)
    id_ = int(digest(account.encode() + body)[:15], 16)
    return _Encoded(id_, zlib.compress(body, 1), part)


@flow_cache
def _decode(body: bytes) -> Shape:
    shape = decode_shape(zlib.decompress(body))
    make_room(shape.flows)
    return shape
