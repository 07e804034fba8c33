"""What happens outside Airflow: loaders, views, dashboards, a forgotten copy and a short load."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from uuid import uuid4

from airflow_snowlineage.sandbox import Sandbox
from demo.local_airflow import LocalAirflow

_DAYS = 34
"""An all-clear needs 32 whole days, and a table that was there through all of them."""

_LOADER = """
CREATE SCHEMA crm.reporting;
CREATE TABLE crm.raw.members (member_id INT, email STRING, plan_code STRING, has_left BOOLEAN);
INSERT INTO crm.raw.members VALUES (1, 'one@example.com', 'year', FALSE);
ALTER TABLE crm.raw.members MODIFY COLUMN email
    SET TAG snowflake.core.privacy_category = 'IDENTIFIER';
"""
_ANALYST = """
CREATE VIEW crm.reporting.active AS
    SELECT member_id, email, plan_code FROM crm.raw.members WHERE NOT has_left;
CREATE VIEW crm.reporting.by_plan AS
    SELECT plan_code, COUNT(member_id) AS members FROM crm.reporting.active GROUP BY plan_code;
CREATE TABLE crm.reporting.members_backup AS SELECT member_id, email FROM crm.raw.members;
CREATE STAGE crm.reporting.newsletter;
COPY INTO @crm.reporting.newsletter FROM (SELECT email FROM crm.reporting.active);
"""
_DASHBOARD = """\
SELECT plan_code, members FROM crm.reporting.by_plan
-- {"client":"Metabase","dashboardId":12}"""
_SALES_DASHBOARD = """\
SELECT COUNT(order_id), SUM(amount) FROM webshop.marts.orders
-- {"client":"Metabase","dashboardId":7}"""
_ORDERS_BY_WEEKDAY = (380, 390, 410, 400, 460, 240, 210)

# Each with the exit status that its verdict should give.
_QUESTIONS = {
    "impact members.plan_code": 1,
    "impact members_backup.email": 0,
    "unused": 0,
    "sensitive": 1,
    'why "Metabase dashboard 7"': 1,
}

_Entry = dict[str, object]


class _Statement(NamedTuple):
    at: datetime
    user: str
    role: str
    read: list[_Entry]
    written: list[_Entry]
    rows: int | None = None
    text: str | None = None


def show_whole_account(sandbox: Sandbox, airflow: LocalAirflow) -> None:
    sandbox.execute(_LOADER, database="CRM", schema="RAW", user="loader", role="loading")
    sandbox.execute(_ANALYST, user="analyst", role="reporting")
    sandbox.execute(*[_DASHBOARD] * 3, user="metabase", role="reporting")
    _record(sandbox, [*_past_of_members(), *_past_of_orders()])
    sandbox.set_lag(0)

    # With no lag left, yesterday is whole at any time of day.
    env = {"AIRFLOW__SNOWLINEAGE__COLLECT": "account", "AIRFLOW__SNOWLINEAGE__MAX_LAG": "0"}
    airflow.run("snowlineage", "backfill", "--since", f"{_DAYS + 1}d", env=env)
    for question, status in _QUESTIONS.items():
        result = airflow.run("snowlineage", *shlex.split(question), check=False)
        if result.returncode != status:
            raise ChildProcessError(f"{question} gave:\n{result.stdout}{result.stderr}")
        print(f"\n$ snowlineage {question}\n{result.stdout}", flush=True)


def _past_of_members() -> Iterator[_Statement]:
    """Each day the members were loaded and looked at, and a backup was made that no one read."""
    members, copied = "CRM.RAW.MEMBERS", ("MEMBER_ID", "EMAIL")
    loaded = _table(members, (*copied, "PLAN_CODE", "HAS_LEFT"))
    backup = _table("CRM.REPORTING.MEMBERS_BACKUP", copied, made_from=members)
    for days in range(1, _DAYS + 1):
        at = datetime.now(UTC) - timedelta(days=days)
        yield _Statement(at, "LOADER", "LOADING", [], [loaded])
        yield _Statement(at, "ANALYST", "REPORTING", [_table(members, copied)], [backup])
        yield _Statement(at, "SUPPORT", "REPORTING", [_table(members, ["MEMBER_ID"])], [])


def _past_of_orders() -> Iterator[_Statement]:
    """Each night the orders were loaded, copied and shown. Last night only half of them came."""
    columns = ("ORDER_ID", "AMOUNT")
    raw = _table("WEBSHOP.RAW.ORDERS", columns)
    mart = _table("WEBSHOP.MARTS.ORDERS", columns, made_from="WEBSHOP.RAW.ORDERS")
    shown = _table("WEBSHOP.MARTS.ORDERS", columns)
    step, now = timedelta(minutes=5), datetime.now(UTC)
    last_night = now.replace(hour=2, minute=39, second=0, microsecond=0)
    if last_night + 3 * step > now:
        last_night -= timedelta(days=1)
    for days in range(_DAYS):
        at = last_night - timedelta(days=days)
        usual = _ORDERS_BY_WEEKDAY[at.weekday()]
        rows = usual + days * 5 % 13 - 6 if days else usual // 2
        yield _Statement(at, "LOADER", "LOADING", [], [raw], rows)
        yield _Statement(at + step, "DBT", "TRANSFORMING", [raw], [mart], rows * 99 // 100)
        yield _Statement(at + 2 * step, "METABASE", "REPORTING", [shown], [], text=_SALES_DASHBOARD)


def _record(sandbox: Sandbox, statements: Iterable[_Statement]) -> None:
    accesses, queries = [], []
    for at, user, role, read, written, rows, text in statements:
        who = {"query_id": str(uuid4()), "user_name": user}
        lists = {"direct_objects_accessed": read, "base_objects_accessed": read}
        accesses.append({**who, **lists, "query_start_time": at, "objects_modified": written})
        outcome = {"query_type": "INSERT" if written else "SELECT", "execution_status": "SUCCESS"}
        more = {"role_name": role, "query_text": text, "rows_inserted": rows}
        queries.append({**who, **outcome, **more, "start_time": at, "end_time": at})
    sandbox.load_rows(accesses)
    sandbox.load_rows(queries, "QUERY_HISTORY")


def _table(name: str, columns: Iterable[str], made_from: str = "") -> _Entry:
    """Return its entry in a row of ACCESS_HISTORY."""

    def column(own: str) -> dict[str, object]:
        source = {"objectDomain": "Table", "objectName": made_from, "columnName": own}
        sources = [source] if made_from else []
        return {"columnName": own, "directSources": sources, "baseSources": sources}

    return {"objectDomain": "Table", "objectName": name, "columns": list(map(column, columns))}
