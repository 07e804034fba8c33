"""Put writes straight into the graph, for tests of how it is read rather than how it is derived."""

from itertools import count, zip_longest

from sqlalchemy import delete, select

from airflow_snowlineage.lineage.collapse import sources_of
from airflow_snowlineage.lineage.model import Writer
from airflow_snowlineage.lineage.statements import Shape, Statement
from airflow_snowlineage.lineage.tables import Observation
from airflow_snowlineage.store.graph import runs, tables
from airflow_snowlineage.store.graph.write import GraphWriter, add_observations, add_writers
from airflow_snowlineage.store.schema import attempts, queries, statements
from airflow_snowlineage.store.statements import save_statements

_positions = count(1)


def add_writes(conn, attempt_id, account, writes, labels=()):
    """With no attempt, the writes come from outside Airflow."""
    writer = Writer()
    if attempt_id:
        row = conn.execute(select(attempts).filter_by(id=attempt_id)).one()
        writer = Writer(row.dag_id, row.task_id, row.run_id, row.map_index)
    graph = GraphWriter(account)
    rows = [graph.row_of(Observation(w.flow, w.at, writer, w.effect)) for w in writes]
    graph.add_flows(conn, graph.new_flows(conn))
    add_writers(conn, graph.writer_rows())
    add_observations(conn, rows)
    query_id = conn.scalar(select(queries.c.query_id).filter_by(attempt_id=attempt_id))
    for write, label in zip_longest(writes, labels, fillvalue=""):
        reads, overwrites = tuple(sorted(sources_of(write.flow))), write.effect.retires
        shape = Shape((write.flow,), reads, overwrites=overwrites)
        own = Statement(query_id or f"q{next(_positions)}", write.at, shape, label=label)
        save_statements(conn, account, [own])
    conn.execute(statements.update().values(stale=None))
    if attempt_id and writes:
        conn.execute(delete(tables.writes).filter_by(attempt_id=attempt_id))
        own = [
            {"position": next(_positions), "writer_id": row[0], "at": w.at, "effect": w.effect}
            | {"statement_id": -attempt_id, "attempt_id": attempt_id}
            for w, row in zip(writes, rows, strict=True)
        ]
        conn.execute(tables.writes.insert(), own)
        runs.mark_stale(conn, writer.dag_id, writer.run_id)
