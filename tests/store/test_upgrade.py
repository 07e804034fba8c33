"""A store as the release of format 0003 wrote it, with pruned, sent, unsent and pending work."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from sqlalchemy import DateTime, LargeBinary, MetaData, create_engine

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.collect.ingest import load_rows
from airflow_snowlineage.collect.prune import prune
from airflow_snowlineage.collect.settle import settle_ready
from airflow_snowlineage.deliver.events import Sender
from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store import migrations
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.outbox import Selection
from airflow_snowlineage.store.records import Scope
from airflow_snowlineage.store.tasks import watched_queries
from tests.lineage.history import arrows, short, step_row
from tests.support.consumer import Consumer

RELEASED = json.loads(Path(__file__).with_name("released").joinpath("0003.json").read_text())
NOW = datetime(2026, 3, 16, tzinfo=UTC)
SETTINGS = Settings(retention_days=1)


@pytest.fixture
def store(store_url):
    is_sqlite = store_url.get_backend_name() == "sqlite"
    engine = create_engine(
        store_url if is_sqlite else store_url.set(drivername="postgresql+psycopg")
    )
    with engine.begin() as conn:
        migrations.upgrade(conn, "0003")
        schema = MetaData()
        schema.reflect(conn)
        for name, rows in RELEASED["tables"].items():
            table = schema.tables[name]
            for row in rows:
                conn.execute(table.insert(), {key: typed(table.c[key], row[key]) for key in row})
        for name in () if is_sqlite else ("attempts", "graph_observations"):
            conn.exec_driver_sql(f"SELECT setval('{name}_id_seq', max(id)) FROM {name}")
    engine.dispose()
    with Store.open(store_url) as opened:
        yield opened


def typed(column, value):
    if value is not None and isinstance(column.type, DateTime):
        return datetime.fromisoformat(value)
    return bytes.fromhex(value) if value and isinstance(column.type, LargeBinary) else value


def send(store, again=False):
    sender = Sender(store, SETTINGS, Consumer(), "jobs", True, "snowflake://acme")
    sender.replay(Selection()) if again else sender.drain()
    return sender.transport.jobs


def edges(store):
    return {
        f"{short(a)}>{short(b)}": sorted(task.task_id or "" for task in info.tasks)
        for (a, b), info in Catalog(store).show(Scope()).facts.items()
    }


def load(store, query_id, step, at=NOW):
    row = parse_row({"QUERY_ID": query_id, "QUERY_START_TIME": at} | step_row(step))
    load_rows(store, [row], "acme", SETTINGS)
    settle_ready(store, SETTINGS, NOW)


def test_no_edge_or_writer_is_lost_by_opening_deriving_or_pruning(store):
    def published():
        return arrows(Catalog(store).show(Scope("shop", "day10", "publish")).graph)

    assert (edges(store), published()) == (RELEASED["edges"], ["ORDERS.A -> REPORT.A"])
    settle_ready(store, SETTINGS, NOW)
    assert (edges(store), published()) == (RELEASED["edges"], ["ORDERS.A -> REPORT.A"])
    send(store)
    assert prune(store, SETTINGS, NOW).attempts
    assert edges(store) == RELEASED["edges"]


def test_what_was_unsent_goes_once_and_nothing_goes_again(store):
    settle_ready(store, SETTINGS, NOW)
    assert (send(store), send(store)) == (RELEASED["unsent"], [])
    assert len(send(store, again=True)) == len(RELEASED["tables"]["outbox"]) + 2


def test_a_pending_query_is_still_asked_for_and_resolves(store):
    with store.reading() as conn:
        [query] = watched_queries(conn, ["acme"])
    load(
        store, query.query_id, {"write": "PENDING", "columns": {"A": "ORDERS.A"}}, query.started_at
    )
    assert edges(store) == RELEASED["edges"] | {"ORDERS.A>PENDING.A": ["pending"]}
    assert sorted(send(store)) == sorted([*RELEASED["unsent"], "shop.pending.write.DB.S.PENDING"])


def test_the_rules_of_time_reach_lineage_that_was_pruned(store):
    load(store, "rename", {"ddl": "rename LOOKUP CODES"})
    load(store, "drop", {"ddl": "drop ORDERS"})
    now = edges(store).keys()
    assert {"SEED.A>CODES.A", "ORDERS.A>AUDIT.A", "ARCHIVE.A>AUDIT.A"} <= now
    assert not {"SEED.A>LOOKUP.A", "ARCHIVE.A>ORDERS.A", "RAW.A>AUDIT.A"} & now


def test_loading_a_pruned_row_again_invents_no_writer(store):
    at = datetime(2026, 3, 1, 0, 1, tzinfo=UTC)
    load(store, "q1", {"write": "ORDERS", "columns": {"A": "ARCHIVE.A"}}, at)
    assert edges(store) == RELEASED["edges"]
    # That release gave no event to a swap in another task, or to a drop, so these are the first.
    new = ["shop.publish.write.DB.S.REPORT", "shop.publish.drop.DB.S.REPORT_NEW"]
    assert send(store) == [*new, *RELEASED["unsent"]]
