"""Store the statements that would make some writes, and derive the graph from them."""

import uuid
from itertools import zip_longest

from sqlalchemy import select

from airflow_snowlineage.collect.derive import derive
from airflow_snowlineage.collect.run_views import update_attempts
from airflow_snowlineage.lineage.model import Effect
from airflow_snowlineage.lineage.rewrite import sources_of
from airflow_snowlineage.lineage.statements import Action, Ddl, Shape, Statement
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Meta, taking_work
from airflow_snowlineage.store.statements import save_statements
from airflow_snowlineage.store.tables import queries


def shape_of(write):
    flow = write.flow
    if write.effect is Effect.DROP:
        return Shape(ddl=Ddl(Action.DROP, flow.target))
    if write.effect.retires and not (flow.columns or flow.edges):
        # Only a write with rows shows that the table's sources are gone.
        flow = type(flow)(flow.target, ("CONSTANT",), kinds=flow.kinds)
    return Shape((flow,), tuple(sorted(sources_of(flow))), overwrites=write.effect.retires)


def add_writes(store, attempt_id, account, writes, labels=()):
    """With no attempt, the writes come from outside Airflow."""
    with store.writing() as conn:
        own = select(queries.c.query_id).filter_by(attempt_id=attempt_id)
        query_id = conn.scalar(own.order_by(queries.c.state != "resolved"))
        statements = [
            Statement(query_id or uuid.uuid4().hex, write.at, shape_of(write), label=label)
            for write, label in zip_longest(writes, labels, fillvalue="")
        ]
        save_statements(conn, account, statements)
    with taking_work(store, Meta.CHANGED) as since:
        derive(store, Settings(), since)
    if attempt_id:
        update_attempts(store, Settings(), [attempt_id])
