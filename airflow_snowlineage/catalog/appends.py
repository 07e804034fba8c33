"""The tables to which a new try of a task would add its rows a second time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from sqlalchemy import Connection

from airflow_snowlineage.lineage.ddl import Action
from airflow_snowlineage.lineage.model import Dataset, Effect, Write
from airflow_snowlineage.lineage.statements import Shape
from airflow_snowlineage.store.statements import statements_of_attempts
from airflow_snowlineage.store.writes import writes_of_attempts

Appends = list[tuple[Dataset, bool]]
"""Each table, and whether it is certain. A table may be there more than once."""


def appends_of(conn: Connection, attempt_ids: Collection[int]) -> dict[int, Appends]:
    shapes: dict[int, dict[str, Shape]] = defaultdict(dict)
    for each in statements_of_attempts(conn, attempt_ids):
        shapes[each.attempt_id or 0][each.statement.query_id] = each.statement.shape
    return {
        id_: [found for writes in by_account.values() for found in _appends(writes, shapes[id_])]
        for id_, by_account in writes_of_attempts(conn, attempt_ids).items()
    }


def _appends(
    writes: Iterable[Write], shapes: Mapping[str, Shape]
) -> Iterator[tuple[Dataset, bool]]:
    ddls = (shape.ddl for shape in shapes.values() if shape.ddl)
    dropped = {ddl.dataset for ddl in ddls if ddl.action in (Action.DROP, Action.RENAME)}
    emptied: set[Dataset] = set()
    changed: set[Dataset] = set()
    for write in writes:
        flow, table = write.flow, write.flow.target
        shape = shapes.get(write.query_ids[-1], Shape()) if write.query_ids else Shape()
        # A CREATE TABLE IF NOT EXISTS made its table once, and would leave it as it is next time.
        is_made_once = shape.ddl and shape.ddl.action is Action.CREATE and table not in dropped
        if is_made_once and flow.edges and dict(flow.kinds).get(table) == "table":
            yield table, False
        if table in emptied or is_made_once:
            continue
        keeps_values = any(edge.source == edge.target for edge in flow.edges)
        # With no query type, a DELETE shows only as a write of no column.
        is_delete = not (flow.columns or flow.edges or flow.incomplete)
        if write.effect is Effect.ADD and not is_delete:
            # Snowflake does not record whether a DELETE before it took the same rows.
            yield table, table not in changed
        elif keeps_values:  # Such as SET total = total + amount, or a rebuild from itself.
            yield table, False
        elif write.effect.retires or shape.may_empty:
            emptied.add(table)
        else:
            changed.add(table)
