"""Write 0003.json: a store's rows, and what its release said of them. Run it in commit e8afe71."""

import json
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

from airflow_snowlineage.collect.loading import load_rows
from airflow_snowlineage.collect.retention import prune
from airflow_snowlineage.deliver.courier import Courier
from airflow_snowlineage.deliver.queue import queue_settled
from airflow_snowlineage.store.attempts import record
from airflow_snowlineage.store.schema import metadata
from airflow_snowlineage.store.store import Store
from sqlalchemy import select

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.collect.settle import settle_ready
from airflow_snowlineage.deliver.events import drain
from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.records import AttemptKey, Query, Report, Scope
from tests.lineage.history import short, step_row

START = datetime(2026, 3, 1, tzinfo=UTC)
SETTINGS = Settings(retention_days=5)
NUMBERS = count(1)


class Consumer:
    def __init__(self):
        self.jobs = []

    def emit(self, event):
        if event.eventType.name == "COMPLETE":
            self.jobs.append(event.job.name)


def ran(store, day, task, *steps, has_rows=True):
    rows = []
    for step in steps:
        number = next(NUMBERS)
        at = START + timedelta(days=day, minutes=number)
        rows.append(parse_row({"QUERY_ID": f"q{number}", "QUERY_START_TIME": at} | step_row(step)))
    if task:
        queries = tuple(Query(row.query_id, "acme", row.at, row.at) for row in rows)
        with store.writing() as conn:
            record(
                conn,
                Report(AttemptKey("shop", f"day{day}", task), rows[0].at, rows[-1].at, queries),
            )
    load_rows(store, rows if has_rows else [], "acme", SETTINGS)
    settle_ready(store, SETTINGS, START + timedelta(days=day, hours=12))


def copy(source, target, **more):
    return {"write": target, "columns": {"A": f"{source}.A"}, **more}


def night(store, day):
    staging = copy("RAW", "STAGING", ddl="create STAGING")
    ran(store, day, "stage", staging, copy("STAGING", "ORDERS"), {"ddl": "drop STAGING"})
    ran(store, day, "build", copy("ORDERS", "REPORT_NEW", ddl="replace REPORT_NEW"))
    ran(store, day, "publish", {"ddl": "swap REPORT REPORT_NEW"}, {"ddl": "drop REPORT_NEW"})
    ran(store, day, "view", {"write": "DIGEST", "columns": {"A": "view:V.A / REPORT.A"}})
    ran(store, day, None, copy("FEED", "RAW"))


def main(store):
    ran(store, 0, "once", copy("ARCHIVE", "ORDERS"), copy("ORDERS", "AUDIT"))
    ran(store, 0, None, copy("SEED", "LOOKUP"))
    night(store, 0)
    night(store, 10)
    drain(Courier(store, SETTINGS, Consumer(), "jobs", True, "snowflake://acme"))
    assert prune(store, SETTINGS, START + timedelta(days=11)).attempts
    ran(store, 12, "queued", copy("ORDERS", "QUEUED"))
    ran(store, 12, None, copy("ORDERS", "QUEUED_BY_HAND"))
    queue_settled(store, SETTINGS)
    ran(store, 14, "settled", copy("ORDERS", "SETTLED"))
    ran(store, 14, None, copy("ORDERS", "SETTLED_BY_HAND"))
    ran(store, 14, "pending", copy("ORDERS", "PENDING"), has_rows=False)

    with store.reading() as conn:
        tables = {
            t.name: [row._asdict() for row in conn.execute(select(t))]
            for t in metadata.sorted_tables
        }
    facts = Catalog(store).show(Scope()).facts
    edges = {
        f"{short(a)}>{short(b)}": sorted(task.task_id or "" for task in known.tasks)
        for (a, b), known in facts.items()
    }
    consumer = Consumer()
    drain(Courier(store, SETTINGS, consumer, "jobs", True, "snowflake://acme"))
    return {"edges": edges, "unsent": consumer.jobs, "tables": tables}


with tempfile.TemporaryDirectory() as folder, Store.open(f"sqlite:///{folder}/a.db") as opened:
    text = json.dumps(
        main(opened), default=lambda v: v.hex() if isinstance(v, bytes) else v.isoformat()
    )
    Path(sys.argv[1]).write_text(text.replace('}, {"', '},\n{"') + "\n")
