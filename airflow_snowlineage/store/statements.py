"""What Snowflake recorded of each statement. A repeat adds one small row, not its edges."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from sqlalchemy import (
    Connection,
    Row,
    bindparam,
    delete,
    exists,
    func,
    select,
    true,
    update,
)

from airflow_snowlineage.lineage.model import UNKNOWN_TIME, Basis, Writer
from airflow_snowlineage.lineage.rewrite import flow_cache, make_room
from airflow_snowlineage.lineage.rows import Counts
from airflow_snowlineage.lineage.statements import (
    ColumnIds,
    Shape,
    Statement,
    creation_first,
    decode_shape,
    encode_shape,
)
from airflow_snowlineage.store.database import (
    IDS,
    Meta,
    among,
    batches,
    insert_in_bulk,
    note_work,
    read_meta,
)
from airflow_snowlineage.store.datasets import hex_digest
from airflow_snowlineage.store.records import QueryState
from airflow_snowlineage.store.tables import attempts, queries, shapes, statements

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
    counts: Counts | None = None
    milliseconds: int = 0


class Stored(Struct, gc=False):
    id: int
    statement: Statement
    attempt_id: int | None
    writer: Writer
    took_effect: bool
    send: bool
    account: str
    shape_id: int


class _Encoded(NamedTuple):
    id: int
    body: bytes
    part: int


_encode_details = msgspec.msgpack.Encoder().encode
_decode_details = msgspec.msgpack.Decoder(_Details).decode
# With an outer join, SQLite would scan every statement to find those of a few attempts.
_OF_TASKS = statements.join(queries, queries.c.query_id == statements.c.query_id)
_WITH_QUERIES = statements.outerjoin(queries, queries.c.query_id == statements.c.query_id)


def read_horizon(conn: Connection) -> datetime | None:
    return read_meta(conn, Meta.HORIZON, datetime)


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
    bodies, horizon = {}, read_horizon(conn) or BEGINNING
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
            each.counts,
            each.milliseconds,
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
            "is_late": (each.at or UNKNOWN_TIME) < horizon or None,
        }
    changed, times = [], []
    find = select(statements, shapes.c.account).join(shapes, shapes.c.id == statements.c.shape_id)
    for known in among(conn, find.where(statements.c.query_id.in_(IDS)), {id_ for id_, _ in rows}):
        row = rows.pop((known.query_id, known.part), None)
        if row is None or (known.account and not account):
            continue
        differs = (row["shape_id"], row["details"]) != (known.shape_id, known.details)
        if known.account != account or (overwrite and differs):
            changed.append(row | {"key": known.id, "send": send or known.send})
            times.append(known.at)

    saved = [*rows.values(), *changed]
    used = sorted({row["shape_id"] for row in saved})
    insert_in_bulk(conn, shapes, [(id_, account, bodies[id_]) for id_ in used])
    if first := next(iter(rows.values()), None):
        insert_in_bulk(conn, statements, [tuple(row.values()) for row in rows.values()], [*first])
    if changed:
        conn.execute(update(statements).where(statements.c.id == bindparam("key")), changed)
    if saved:
        note_work(conn, Meta.CHANGED, min([*times, *(row["at"] for row in saved)]))
    return {str(row["query_id"]) for row in saved}


def mark_attempts(conn: Connection, attempt_ids: Collection[int]) -> None:
    """Have their statements derived again, each in the account that its query is now known in."""
    theirs = queries.c.attempt_id.in_(attempt_ids)
    first = select(func.min(statements.c.at)).select_from(_OF_TASKS).where(theirs)
    if since := conn.scalar(first):
        note_work(conn, Meta.CHANGED, since)
    misplaced = (
        select(statements.c.id, queries.c.account, shapes.c.body)
        .select_from(_OF_TASKS.join(shapes, shapes.c.id == statements.c.shape_id))
        .where(theirs, queries.c.account != shapes.c.account, queries.c.account != "")
    )
    for id_, account, body in conn.execute(misplaced).all():
        shape = _encode(account, _decode(body))
        insert_in_bulk(conn, shapes, [(shape.id, account, shape.body)])
        conn.execute(update(statements).where(statements.c.id == id_).values(shape_id=shape.id))


_COLUMNS = select(
    *statements.c["id", "query_id", "at", "shape_id", "details", "send"],
    queries.c.attempt_id,
    queries.c.state,
    *attempts.c["dag_id", "task_id", "run_id", "map_index"],
)
_READ = _COLUMNS.select_from(
    _WITH_QUERIES.outerjoin(attempts, attempts.c.id == queries.c.attempt_id)
)
_READ_OF_TASKS = _COLUMNS.select_from(
    _OF_TASKS.join(attempts, attempts.c.id == queries.c.attempt_id)
)
_SHAPES = select(shapes).where(shapes.c.id.in_(IDS))
_PAGE = 2000


def statements_from(
    conn: Connection, since: datetime, until: datetime | None = None
) -> Iterator[Stored]:
    """Give the statements of a time in the order of replay. Take only as many as you need."""
    while True:
        later = statements.c.at >= since, statements.c.at < until if until else true()
        in_order = select(statements.c.at).where(*later).order_by(statements.c.at)
        last = conn.scalar(in_order.offset(_PAGE).limit(1))
        page = _READ.where(*later, statements.c.at <= last if last else true())
        rows = sorted(conn.execute(page), key=lambda row: (row[2], row[1]))
        for _, same_query in groupby(_stored(conn, rows), lambda one: one.statement.moment):
            group = list(same_query)
            yield from (
                sorted(group, key=lambda one: creation_first(one.statement)) if group[1:] else group
            )
        if last is None or last == datetime.max.replace(tzinfo=UTC):
            return
        since = last + timedelta(microseconds=1)


def statements_of_attempts(conn: Connection, attempt_ids: Collection[int]) -> Iterator[Stored]:
    find = _READ_OF_TASKS.where(queries.c.attempt_id.in_(IDS))
    return _stored(conn, list(among(conn, find, attempt_ids)))


def statements_of_queries(conn: Connection, query_ids: Collection[str]) -> Iterator[Stored]:
    return _stored(conn, list(among(conn, _READ.where(statements.c.query_id.in_(IDS)), query_ids)))


def statements_by_id(conn: Connection, ids: Collection[int]) -> Iterator[Stored]:
    return _stored(conn, list(among(conn, _READ.where(statements.c.id.in_(IDS)), ids)))


def statements_of_shapes(
    conn: Connection, shape_ids: Collection[int], since: datetime
) -> Iterator[Stored]:
    find = _READ.where(statements.c.shape_id.in_(IDS), statements.c.at >= bindparam("since"))
    return _stored(conn, list(among(conn, find, shape_ids, since=since)))


def statements_around(
    conn: Connection, shape_ids: Collection[int], since: datetime
) -> list[Stored]:
    """Return the shapes' statements from a time on, and the others of the same attempts."""
    find = _READ.where(statements.c.shape_id.in_(IDS), statements.c.at >= since)
    rows = list(among(conn, find, shape_ids))
    unowned = _stored(conn, [row for row in rows if not row.attempt_id])
    return [*unowned, *statements_of_attempts(conn, {row.attempt_id for row in rows} - {None})]


def newest_of_each_shape(
    conn: Connection, account: str, after: int | None, limit: int
) -> tuple[list[Stored], int | None]:
    """Return them from among the statements stored after an ID, and the ID to go on from."""
    own = statements.join(shapes, shapes.c.id == statements.c.shape_id)
    find = select(*statements.c["id", "shape_id", "at"]).select_from(own).order_by(statements.c.id)
    newest: dict[int, tuple[datetime, int]] = {}
    with conn.execute(
        find.where(statements.c.id > (after or 0), shapes.c.account == account)
    ) as rows:
        for id_, shape_id, at in rows:
            if shape_id not in newest and len(newest) == limit:
                break
            newest[shape_id], after = max((at, id_), newest.get(shape_id, (at, id_))), id_
    chosen = among(conn, _READ.where(statements.c.id.in_(IDS)), (i for _, i in newest.values()))
    return [one for one in _stored(conn, list(chosen)) if one.took_effect], after


def statement_counts(conn: Connection, query_ids: Iterable[str]) -> Counter[str]:
    find = select(statements.c.query_id).where(statements.c.query_id.in_(IDS))
    return Counter(query_id for (query_id,) in among(conn, find, query_ids))


def late_statements(conn: Connection) -> list[Stored]:
    return list(_stored(conn, conn.execute(_READ.where(statements.c.is_late.is_not(None))).all()))


def clear_late(conn: Connection, ids: Iterable[int], repeats: Iterable[int]) -> None:
    """:param repeats: Those that were pruned and then loaded again. They are not sent again."""
    for some, values in ((ids, {"is_late": None}), (repeats, {"send": False})):
        for batch in batches(some):
            conn.execute(update(statements).where(statements.c.id.in_(batch)), values)


def newest_statement(conn: Connection) -> datetime | None:
    newest: datetime | None = conn.scalar(select(func.max(statements.c.at)))
    return newest


def next_to_send(conn: Connection, since: datetime) -> datetime | None:
    """Return the time of the next statement with no task that OpenLineage is to be told of."""
    find = select(statements.c.at).select_from(_WITH_QUERIES).order_by(statements.c.at).limit(1)
    wanted = statements.c.at >= since, statements.c.send, queries.c.query_id.is_(None)
    return conn.scalar(find.where(*wanted))


def shapes_run_since(
    conn: Connection, account: str, since: datetime
) -> Iterator[tuple[int, Shape]]:
    has_run = exists().where(statements.c.shape_id == shapes.c.id, statements.c.at >= since)
    find = select(shapes.c.id, shapes.c.body).where(shapes.c.account == account, has_run)
    return ((id_, _decode(body)) for id_, body in conn.execute(find))


def delete_unused_shapes(conn: Connection) -> None:
    conn.execute(delete(shapes).where(~exists().where(statements.c.shape_id == shapes.c.id)))


def _stored(conn: Connection, rows: Sequence[Row[Any]]) -> Iterator[Stored]:
    """Decode each shape only when its turn comes, since a wide one takes much memory."""
    bodies = {id_: rest for id_, *rest in among(conn, _SHAPES, {row[3] for row in rows})}
    for id_, query_id, at, shape_id, body, send, attempt_id, state, *task in rows:
        details, (account, shape) = _decode_details(body), bodies[shape_id]
        statement = Statement(
            query_id,
            at if details.has_time else None,
            _decode(shape),
            details.object_ids,
            details.session_id,
            column_ids=details.column_ids,
            counts=details.counts,
            milliseconds=details.milliseconds,
        )
        if attempt_id is None:
            writer = Writer(user=details.user, role=details.role, label=details.label)
        else:
            writer = Writer(task[0], task[1], task[2], task[3], label=details.label)
        took_effect = state is None or state in TOOK_EFFECT
        yield Stored(id_, statement, attempt_id, writer, took_effect, send, account, shape_id)


@flow_cache
def _encode(account: str, shape: Shape) -> _Encoded:
    make_room(shape.flows)
    body = encode_shape(shape)
    # Only what neither view definitions nor QUERY_HISTORY's hints can change tells rows apart.
    recorded = [
        (flow.target, {edge for edge in flow.edges if edge.basis in (Basis.RECORDED, Basis.DIRECT)})
        for flow in shape.flows
    ]
    part = int(hex_digest(encode_shape((recorded, shape.ddl)))[:7], 16)
    id_ = int(hex_digest(account.encode() + body)[:15], 16)
    return _Encoded(id_, zlib.compress(body, 1), part)


@flow_cache
def _decode(body: bytes) -> Shape:
    shape = decode_shape(zlib.decompress(body))
    make_room(shape.flows)
    return shape
