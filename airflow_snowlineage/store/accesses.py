"""What statements did to each name, with the first and the last time. A replay only adds to it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime

import msgspec
from sqlalchemy import Connection, case, delete, select

from airflow_snowlineage.lineage.accesses import Access, Seen
from airflow_snowlineage.lineage.model import Dataset, Space
from airflow_snowlineage.store.database import IDS, among, dialect_insert
from airflow_snowlineage.store.datasets import dataset_id, digest
from airflow_snowlineage.store.tables import accesses, accounts

SCHEMAS = Dataset((), Space.SCHEMA)
"""The DDL of all schemas and databases is kept under this name, since any table may be in one."""

_decode = msgspec.msgpack.Decoder(Access).decode
_SEEN = select(*accesses.c["body", "first_at", "last_at"])
_OF_DATASETS = _SEEN.where(accesses.c.dataset_id.in_(IDS))


def save_accesses(conn: Connection, account: str, seen: Iterable[Seen]) -> None:
    """Widen the times of those that are known, and add the rest."""
    rows = []
    times: dict[Access, tuple[datetime, datetime]] = {}
    for one in seen:
        first, last = times.get(one.access, (one.first, one.last))
        times[one.access] = min(first, one.first), max(last, one.last)
    for access, (first, last) in times.items():
        name = SCHEMAS if access.dataset.space is Space.SCHEMA else access.dataset
        rows.append(
            {
                "dataset_id": dataset_id(account, name),
                "id": digest(access),
                "account": account,
                "body": msgspec.msgpack.encode(access),
                "first_at": first,
                "last_at": last,
            }
        )
    if rows:
        insert = dialect_insert(conn, accesses)
        new, old = insert.excluded, accesses.c
        is_earlier, is_later = new.first_at < old.first_at, new.last_at > old.last_at
        widened = {
            "first_at": case((is_earlier, new.first_at), else_=old.first_at),
            "last_at": case((is_later, new.last_at), else_=old.last_at),
        }
        upsert = insert.on_conflict_do_update(
            index_elements=["dataset_id", "id"], set_=widened, where=is_earlier | is_later
        )
        conn.execute(upsert, rows)


def read_accesses(conn: Connection, account: str, names: Collection[Dataset]) -> Iterator[Seen]:
    for body, first, last in among(conn, _OF_DATASETS, (dataset_id(account, n) for n in names)):
        yield Seen(_decode(body), first, last)


def dashboard_of(label: str) -> Dataset:
    """Return the name under which a dashboard's reads are kept. No table can have it."""
    return Dataset(("", label), Space.FUNCTION)


def read_by_dashboard(conn: Connection, label: str) -> Iterator[tuple[str, Seen]]:
    """Give each after its account."""
    for account in {"", *conn.scalars(select(accounts.c.key))}:
        yield from ((account, own) for own in read_accesses(conn, account, [dashboard_of(label)]))


def every_access(conn: Connection) -> Iterator[tuple[str, Seen]]:
    """Give each after its account."""
    for body, first, last, account in conn.execute(_SEEN.add_columns(accesses.c.account)):
        yield account, Seen(_decode(body), first, last)


def forget_accesses(conn: Connection, before: datetime) -> None:
    conn.execute(delete(accesses).where(accesses.c.last_at < before))
