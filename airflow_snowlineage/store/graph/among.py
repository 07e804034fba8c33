"""Run one query over any number of IDs.

A walk asks many small questions, and building a statement costs more than running it. So the
graph's statements are built once, with ``IDS`` standing for the list.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from sqlalchemy import BindParameter, Connection, Executable, Row, bindparam

from airflow_snowlineage.store.schema import batches

IDS: BindParameter[Any] = bindparam("ids", expanding=True)


def among(
    conn: Connection, query: Executable, ids: Iterable[int], **values: object
) -> Iterator[Row[Any]]:
    for batch in batches(ids):
        yield from conn.execute(query, {"ids": batch, **values}).all()
