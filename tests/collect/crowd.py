"""Many pending IDs with their rows in the sandbox, and many settled ones in a store."""

import uuid
from datetime import UTC, datetime, timedelta

from sqlalchemy import Integer, Text, cast, func, literal, select

from airflow_snowlineage.collect.derive import rules_of
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Meta, batches, save_meta
from airflow_snowlineage.store.derived import read_checkpoint, save_checkpoint
from airflow_snowlineage.store.records import AttemptKey, Query, Report
from airflow_snowlineage.store.tables import attempts, queries, shapes, statements
from airflow_snowlineage.store.tasks import record
from tests.history.exports import source, written

IDS_A_TASK = 10
TABLES = 200


def pending(sandbox, count):
    """Reports of ``count`` IDs in all. Every task has a procedure with a child, a read through a
    stack of three views and a tag; the rest are plain inserts."""
    database = f"D{uuid.uuid4().hex[:8].upper()}"
    sandbox.execute(
        "create table base (x int, y int)",
        "create view v1 as select x, y from base",
        "create view v2 as select x, y from v1",
        "create view v3 as select x, y from v2",
        database=database,
        schema="S",
    )
    at = datetime.now(UTC)
    access, history, reports = [], [], []

    def sources(name, domain="Table"):
        found = [source(f"{database}.S.{name}", column, domain) for column in "XY"]
        return [each | {"objectId": None} for each in found]

    def ran(number, query_type, tag, parent=None, through_view=False):
        query_id = str(uuid.uuid4())
        target = {"objectName": f"{database}.S.T{number % TABLES}", "objectDomain": "Table"}
        direct = sources("V3", "View") if through_view else sources("BASE")
        target["columns"] = [written("TOTAL", direct, sources("BASE"))]
        links = {"PARENT_QUERY_ID": parent, "ROOT_QUERY_ID": parent}
        modified = {"OBJECTS_MODIFIED": [] if query_type == "CALL" else [target]}
        access.append({"QUERY_ID": query_id, "QUERY_START_TIME": str(at)} | links | modified)
        history.append(
            {"QUERY_ID": query_id, "QUERY_TYPE": query_type, "EXECUTION_STATUS": "SUCCESS"}
            | {"START_TIME": str(at), "END_TIME": str(at), "SESSION_ID": len(reports)}
            | {"QUERY_TAG": f'{{"snowlineage": "{tag}"}}'}
        )
        return query_id

    for numbers in batches(range(count), IDS_A_TASK):
        tag = uuid.uuid4().hex
        call = ran(0, "CALL", tag)
        ran(numbers[0], "INSERT", tag, parent=call)
        ids = [call, *(ran(n, "INSERT", tag, through_view=n % 10 == 1) for n in numbers[1:])]
        key = AttemptKey("crowd", database, f"task{len(reports)}")
        sent = tuple(Query(query_id, "sandbox", at, at) for query_id in ids)
        reports.append(Report(key, at, at, sent, tag))

    sandbox.load_rows(access)
    sandbox.load_rows(history, "QUERY_HISTORY")
    table = {"TABLE_CATALOG": database, "TABLE_SCHEMA": "S", "COLUMN_NAME": "TOTAL"}
    sandbox.load_rows(
        (table | {"TABLE_NAME": f"T{n}", "DATA_TYPE": "NUMBER"} for n in range(TABLES)), "COLUMNS"
    )
    return reports


def record_all(store, reports):
    with store.writing() as conn:
        for report in reports:
            record(conn, report)


def add_settled(store, count):
    """Bulk-insert settled attempts and their resolved queries, each with a statement."""
    long_ago = datetime.now(UTC) - timedelta(days=30)

    def numbers(limit):
        counter = select(cast(literal(0), Integer).label("n")).cte(recursive=True)
        return counter.union_all(select(counter.c.n + 1).where(counter.c.n + 1 < limit)).c.n

    def fill(conn, table, **columns):
        values = (
            value if hasattr(value, "label") else literal(value, table.c[name].type)
            for name, value in columns.items()
        )
        conn.execute(table.insert().from_select(list(columns), select(*values)))

    with store.writing() as conn:
        times = dict.fromkeys(("started_at", "active_at", "closed_at", "settled_at"), long_ago)
        run_id = cast(numbers(count // IDS_A_TASK), Text)
        fill(conn, attempts, dag_id="old", run_id=run_id, task_id="task", **times)
        first = conn.scalar(select(func.min(attempts.c.id)).where(attempts.c.dag_id == "old"))
        n = numbers(count)
        fill(
            conn, queries, query_id=cast(n, Text) + "-settled", attempt_id=first + n // IDS_A_TASK,
            account="sandbox", started_at=long_ago, ended_at=long_ago, state="resolved",
        )  # fmt: skip
        conn.execute(shapes.insert(), {"id": 1, "account": "sandbox", "body": b""})
        query_id = cast(numbers(count), Text) + "-settled"
        fill(
            conn,
            statements,
            query_id=query_id,
            part=0,
            at=long_ago,
            shape_id=1,
            details=b"",
            send=True,
        )
        derived_until = long_ago + timedelta(days=1)
        save_checkpoint(conn, derived_until, read_checkpoint(conn, derived_until)[1].encode())
        save_meta(conn, Meta.RULES, rules_of(Settings()))
        if not store.is_sqlite:
            conn.exec_driver_sql("ANALYZE")  # As autovacuum would have, long since.
