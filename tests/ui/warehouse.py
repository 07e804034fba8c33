"""Lineage for the pages to show, put into a store by the functions that polls use."""

import uuid
from collections import defaultdict
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace
from sqlalchemy import update

from airflow_snowlineage.lineage.model import Basis, Column, Dataset, Edge, Effect, Flow, Write
from airflow_snowlineage.store.accounts import update_account
from airflow_snowlineage.store.records import AttemptKey, Query, QueryState, Report, Scope
from airflow_snowlineage.store.tables import attempts
from airflow_snowlineage.store.tasks import list_attempts, record
from tests.support.graph import add_writes

ACCOUNT = "acme-main"
MONDAY = datetime(2026, 3, 2, 2, 0, tzinfo=UTC)
TUESDAY = MONDAY + timedelta(days=1)
# As Airflow spells them: the plus sign and the colons must survive every address.
FIRST_RUN, SECOND_RUN = (f"manual__{day.isoformat()}" for day in (MONDAY, TUESDAY))


def column(path):
    """From ``SCHEMA.TABLE.COLUMN`` in the database SHOP, or from four parts."""
    *parts, name = ["SHOP", *path.split(".")] if isinstance(path, str) else path
    return Column(Dataset(tuple(parts)), name)


def edge(source, target, basis=Basis.RECORDED):
    return Edge(column(source), column(target), basis)


def flows_of(pairs):
    """A flow for each table that the (source, target) pairs write."""
    by_target = defaultdict(list)
    for pair in pairs:
        by_target[column(pair[1]).dataset].append(edge(*pair))
    return [flow(edges) for edges in by_target.values()]


def flow(edges, *, filters=(), views=()):
    """The last edge names the target. Its columns are in the order of the edges."""
    target = edges[-1].target.dataset
    datasets = {end.dataset for each in edges for end in (each.source, each.target)}
    return Flow(
        target,
        tuple(dict.fromkeys(each.target.name for each in edges if each.target.dataset == target)),
        frozenset(edges),
        frozenset(map(column, filters)),
        frozenset((each, "view" if each.parts[-1] in views else "table") for each in datasets),
    )


def ran(store, key, *flows, at=MONDAY, state=QueryState.RESOLVED, gap="", account=ACCOUNT, **query):
    """Record one task attempt of one query. ``key`` is (DAG, run, task[, map index])."""
    key = AttemptKey(*key)
    sent = Query(str(uuid.uuid4()), account, at, at, state, **query)
    with store.writing() as conn:
        update_account(conn, account, organization="ACME", name="MAIN", served_at=at)
        record(conn, Report(key, at, at, (sent,), gap=gap))
        [attempt] = list_attempts(conn, Scope(key.dag_id, key.run_id, key.task_id, key.map_index))
        if state is not QueryState.PENDING:
            conn.execute(update(attempts).filter_by(id=attempt.id).values(settled_at=at))
    add_writes(store, attempt.id, account, [Write(each, at, (), Effect.REPLACE) for each in flows])
    return sent.query_id


STAGE = flow(
    [
        edge("RAW.ORDERS.ID", "STAGING.ORDERS.ORDER_ID"),
        edge("RAW.ORDERS.CENTS", "STAGING.ORDERS.AMOUNT"),
        edge("RAW.ORDERS.BUYER", "STAGING.ORDERS.CUSTOMER"),
    ],
    filters=["RAW.ORDERS.IS_TEST"],
)
STAGE_BEFORE = flow(
    [
        edge("RAW.ORDERS.ID", "STAGING.ORDERS.ORDER_ID"),
        edge("RAW.ORDERS.CENTS", "STAGING.ORDERS.AMOUNT"),
        edge("RAW.ORDERS.EMAIL", "STAGING.ORDERS.CUSTOMER"),
    ]
)
SELL = flow(
    [
        edge("STAGING.ORDERS.AMOUNT", "STAGING.PAID.AMOUNT", Basis.PROVEN),
        edge("STAGING.ORDERS.AMOUNT", "MARTS.SALES.REVENUE", Basis.BASE),
        edge("STAGING.PAID.AMOUNT", "MARTS.SALES.REVENUE", Basis.DIRECT),
        edge("RAW.RATES.RATE", "MARTS.SALES.REVENUE", Basis.UNRESOLVED),
        edge("STAGING.ORDERS.CUSTOMER", "MARTS.SALES.CUSTOMER"),
    ],
    views=["PAID"],
)
BONUS = flow(
    [
        edge("MARTS.SALES.REVENUE", "PAY.BONUSES.BONUS"),
        edge("PAY.SALARIES.SALARY", "PAY.BONUSES.BONUS"),
    ]
)
REPORT = flow([edge("PAY.BONUSES.BONUS", "REPORTS.COSTS.TOTAL")])
WIDE_COLUMNS = [f"F{number * 7 % 300:03}" for number in range(300)]
WIDE = flow([edge(f"RAW.EVENTS.{name}", f"MARTS.FEATURES.{name}") for name in WIDE_COLUMNS])


def fill(store):
    """``orders`` feeds ``payroll``, which feeds ``reports``. ``troubles`` has each bad outcome."""
    minute = timedelta(minutes=1)
    ran(store, ("orders", FIRST_RUN, "stage"), STAGE_BEFORE)
    ran(store, ("orders", FIRST_RUN, "sell"), SELL, at=MONDAY + minute)
    ran(store, ("orders", SECOND_RUN, "stage"), STAGE, at=TUESDAY, sql="SELECT '<i>key</i>'")
    ran(store, ("orders", SECOND_RUN, "sell"), SELL, at=TUESDAY + minute)
    ran(store, ("payroll", SECOND_RUN, "pay_bonus"), BONUS, at=TUESDAY + 2 * minute)
    ran(store, ("reports", SECOND_RUN, "report", 0), REPORT, at=TUESDAY + 3 * minute)
    ran(store, ("features", SECOND_RUN, "build"), WIDE, at=TUESDAY)

    cut = replace(flow([edge("RAW.LOGS.LINE", "STAGING.LOGS.LINE")]), incomplete=True)
    ran(store, ("troubles", FIRST_RUN, "waits"), state=QueryState.PENDING, at=datetime.now(UTC))
    ran(store, ("troubles", FIRST_RUN, "fails"), state=QueryState.FAILED, reason="Division by zero")
    ran(store, ("troubles", FIRST_RUN, "reads"), state=QueryState.NO_LINEAGE)
    ran(store, ("troubles", FIRST_RUN, "killed"), cut, gap="the task was killed")
