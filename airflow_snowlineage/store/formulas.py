"""The formulas of each distinct statement. Its text is never stored."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, delete, exists, func, select, update

from airflow_snowlineage.lineage.formulas import Formulas
from airflow_snowlineage.lineage.model import Dataset
from airflow_snowlineage.store.database import IDS, among, insert_new
from airflow_snowlineage.store.datasets import dataset_id
from airflow_snowlineage.store.tables import Microseconds, formulas, statements

_decode = msgspec.msgpack.Decoder(Formulas).decode


class StoredFormulas(NamedTuple):
    formulas: Formulas
    first: datetime
    last: datetime


def known_texts(conn: Connection, text_ids: Iterable[int]) -> set[int]:
    find = select(formulas.c.text_id).where(formulas.c.text_id.in_(IDS))
    return {id_ for (id_,) in among(conn, find, text_ids)}


def last_runs(
    conn: Connection, shape_ids: Iterable[int], after: int, until: int, most: int
) -> list[tuple[int, str, datetime]]:
    """Return the shape, query ID and time of each shape's last statements in a range of IDs."""
    own = statements.c
    rank = func.row_number().over(partition_by=own.shape_id, order_by=own.at.desc())
    ranked = (
        select(own.shape_id, own.query_id, own.at, rank.label("rank"))
        .where(own.shape_id.in_(IDS), own.id > after, own.id <= until)
        .subquery()
    )
    find = select(ranked).where(ranked.c.rank <= most)
    return [(row.shape_id, row.query_id, row.at) for row in among(conn, find, shape_ids)]


def add_formulas(
    conn: Connection, account: str, text_id: int, at: datetime, found: dict[Dataset, Formulas]
) -> None:
    rows = [
        {"text_id": text_id, "target_id": dataset_id(account, target)}
        | {"first_at": at, "last_at": at, "body": msgspec.msgpack.encode(own)}
        for target, own in found.items()
    ]
    insert_new(conn, formulas, rows)


def note_runs(conn: Connection, runs: Collection[tuple[int, datetime]]) -> None:
    """Record that each text, by its ID, ran at that time."""
    rows = [{"key": id_, "at": at} for id_, at in runs]
    chosen = update(formulas).where(formulas.c.text_id == bindparam("key"))
    at = bindparam("at", type_=Microseconds)
    if rows:
        conn.execute(chosen.where(formulas.c.last_at < at).values(last_at=at), rows)
        conn.execute(chosen.where(formulas.c.first_at > at).values(first_at=at), rows)


def formulas_into(
    conn: Connection, account: str, targets: Iterable[Dataset]
) -> Iterator[tuple[Dataset, StoredFormulas]]:
    names = {dataset_id(account, target): target for target in targets}
    for row in among(conn, select(formulas).where(formulas.c.target_id.in_(IDS)), names):
        yield names[row.target_id], StoredFormulas(_decode(row.body), row.first_at, row.last_at)


def has_formulas(conn: Connection) -> bool:
    return conn.scalar(select(formulas.c.text_id).limit(1)) is not None


def forget_formulas(conn: Connection, before: datetime) -> None:
    """Keep each table's last, which still says how it was made."""
    later = formulas.alias()
    is_superseded = exists().where(
        later.c.target_id == formulas.c.target_id, later.c.last_at > formulas.c.last_at
    )
    conn.execute(delete(formulas).where(formulas.c.last_at < before, is_superseded))
