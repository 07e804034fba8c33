"""Readers and tags for the shop of ``tests/ui/warehouse.py``."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import update

from airflow_snowlineage.catalog.record import DAYS_NEEDED
from airflow_snowlineage.collect.reads import _save_task_reads
from airflow_snowlineage.lineage.usage import (
    PRIVACY_CATEGORY,
    MaskingPolicy,
    Reader,
    Reading,
    Tag,
    path_of,
)
from airflow_snowlineage.store.datasets import POLICIES, TAGS, Copy, save_copy
from airflow_snowlineage.store.reads import PackedReads, ReadDay, save_day
from airflow_snowlineage.store.records import QueryState
from airflow_snowlineage.store.tables import queries
from tests.ui.warehouse import ACCOUNT, SECOND_RUN, TUESDAY, column, ran

# Only those who may read every DAG may learn of these.
PRIVATE = ("BI_USER", "TASK_USER", "SOME_ROLE", "Metabase", "ONLY_READ", "IS_PERSONAL", "MASK_IT")
# Only `payroll` knows these.
PAYROLL = ("payroll", "check_pay", "TAX_RATES")


def reading(name, reader):
    own = column(name)
    return Reading(reader, own.dataset, (own.name,), 1, TUESDAY + timedelta(hours=1))


def fill(store):
    dashboard = Reader("BI_USER", "SOME_ROLE", "Metabase dashboard 1")
    summed = [reading(name, dashboard) for name in ("MARTS.SALES.REVENUE", "RAW.ONLY_READ.X")]
    buyer = path_of(column("RAW.ORDERS.BUYER"))
    with store.writing() as conn:
        save_day(conn, ReadDay(ACCOUNT, TUESDAY.date(), True, True), PackedReads(ACCOUNT, summed))
        for age in range(1, DAYS_NEEDED + 1):
            day = datetime.now(UTC).date() - timedelta(days=age)
            save_day(conn, ReadDay(ACCOUNT, day, True, True), PackedReads(ACCOUNT, []))
        save_copy(conn, Copy(ACCOUNT, TAGS, TUESDAY), [Tag(PRIVACY_CATEGORY, "IS_PERSONAL", buyer)])
        save_copy(conn, Copy(ACCOUNT, POLICIES, TUESDAY), [MaskingPolicy(("MASK_IT",), buyer)])
    # While a task's first run is pending, no one gets an all-clear.
    long_ago = TUESDAY - timedelta(days=2)
    ran(store, ("troubles", "earlier", "waits"), at=long_ago, state=QueryState.NO_LINEAGE)
    for dag_id, task_id, names in (
        ("reports", "check_sales", ("MARTS.SALES.REVENUE", "RAW.TARGETS.GOAL")),
        (
            "payroll",
            "check_pay",
            ("MARTS.SALES.REVENUE", "RAW.TAX_RATES.X", "RAW.TARGETS.TAX_RATES"),
        ),
    ):
        key = dag_id, SECOND_RUN, task_id
        query_id = ran(store, key, at=TUESDAY, state=QueryState.NO_LINEAGE)
        with store.writing() as conn:
            conn.execute(update(queries).filter_by(query_id=query_id).values(needs_reads=True))
        own = [reading(name, Reader("TASK_USER", "SOME_ROLE")) for name in names]
        _save_task_reads(store, ACCOUNT, {query_id: own})


def check_permissions(admin, analyst):
    """Each gets a route by its path. The analyst may read `orders` and `reports`."""
    questions = [
        ("impact", {"name": "SHOP.RAW.ORDERS.CENTS"}),
        ("impact", {"name": "SHOP.RAW.ORDERS", "to": "csv"}),
        ("impact", {"name": "SHOP.RAW.ORDERS", "to": "html"}),
        ("impact", {"name": "SHOP.RAW.ONLY_REED"}),
        ("impact", {"name": "SHOP.RAW.TAX_RATS"}),
        ("describe", {"name": "SHOP.MARTS.SALES"}),
        ("describe", {"name": "SHOP.RAW.ORDERS"}),
        ("describe", {"name": "SHOP.RAW.TARGETS"}),
        ("search", {"text": "raw."}),
        ("search", {"text": "targets."}),
        ("sensitive", {}),
    ]
    shown = ""
    for question, query in questions:
        seen = admin(f"api/v1/{question}", **query).text
        assert any(word in seen for word in PRIVATE + PAYROLL), (query, seen[:500])
        shown += seen
        reply = analyst(f"api/v1/{question}", **query).text
        assert not [word for word in PRIVATE + PAYROLL if word in reply], (question, query)
    assert all(word in shown for word in PRIVATE + PAYROLL)

    theirs = analyst("api/v1/impact", name="targets.goal").json()
    assert [own["name"] for own in theirs["readers"]] == ["reports/check_sales"]
    assert admin("api/v1/impact", name="SHOP.REPORTS.COSTS").json()["verdict"] == "no_use_seen"
    assert analyst("api/v1/impact", name="SHOP.REPORTS.COSTS").json()["verdict"] == "unknown"
    assert admin("api/v1/unused").json()["tables"]
    for question in ("unused", "sensitive"):
        reply = analyst(f"api/v1/{question}")
        assert (reply.status_code, reply.json()["error"]) == (403, "needs_all_dags")
