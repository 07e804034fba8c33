"""The newest full, typed list of each dataset's columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import msgspec
from sqlalchemy import Connection, select

from airflow_snowlineage.lineage.model import Dataset, Field, Space
from airflow_snowlineage.store.schema import batches, schemas, upsert

_FIELDS = msgspec.json.Decoder(tuple[Field, ...])


def known_fields(
    conn: Connection, account: str, datasets: Iterable[Dataset]
) -> dict[Dataset, tuple[Field, ...]]:
    """Datasets whose columns no round has fetched are left out."""
    by_name = {_name(dataset): dataset for dataset in datasets if dataset.space is Space.RELATION}
    find = select(schemas.c.dataset, schemas.c.fields).where(schemas.c.account == account)
    return {
        by_name[name]: _FIELDS.decode(fields)
        for batch in batches(by_name)
        for name, fields in conn.execute(find.where(schemas.c.dataset.in_(batch)))
    }


def save_fields(
    conn: Connection, account: str, fields: Mapping[Dataset, tuple[Field, ...]]
) -> None:
    rows = [
        {"account": account, "dataset": _name(dataset), "fields": msgspec.json.encode(own).decode()}
        for dataset, own in sorted(fields.items())
    ]
    upsert(conn, schemas, rows)


def _name(dataset: Dataset) -> str:
    return msgspec.json.encode(dataset.parts).decode()
