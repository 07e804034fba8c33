"""What happens outside Airflow: a loader, a stack of views, a dashboard and a forgotten copy."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import product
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

# Each with the exit status that its verdict should give.
_QUESTIONS = {
    "impact members.plan_code": 1,
    "impact members_backup.email": 0,
    "unused": 0,
    "sensitive": 1,
}


def show_whole_account(sandbox: Sandbox, airflow: LocalAirflow) -> None:
    sandbox.execute(_LOADER, database="CRM", schema="RAW", user="loader", role="loading")
    sandbox.execute(_ANALYST, user="analyst", role="reporting")
    sandbox.execute(*[_DASHBOARD] * 3, user="metabase", role="reporting")
    _add_past_days(sandbox)
    sandbox.set_lag(0)

    # With no lag left, yesterday is whole at any time of day.
    env = {"AIRFLOW__SNOWLINEAGE__COLLECT": "account", "AIRFLOW__SNOWLINEAGE__MAX_LAG": "0"}
    airflow.run("snowlineage", "backfill", "--since", f"{_DAYS + 1}d", env=env)
    for question, status in _QUESTIONS.items():
        result = airflow.run("snowlineage", *question.split(), check=False)
        if result.returncode != status:
            raise ChildProcessError(f"{question} gave:\n{result.stdout}{result.stderr}")
        print(f"\n$ snowlineage {question}\n{result.stdout}", flush=True)


def _add_past_days(sandbox: Sandbox) -> None:
    """Each day the members were loaded and looked at, and a backup was made that no one read."""
    members, copied = "CRM.RAW.MEMBERS", ("MEMBER_ID", "EMAIL")
    loaded = _table(members, (*copied, "PLAN_CODE", "HAS_LEFT"))
    backup = _table("CRM.REPORTING.MEMBERS_BACKUP", copied, made_from=members)
    jobs = (
        ("LOADER", "LOADING", [], [loaded]),
        ("ANALYST", "REPORTING", [_table(members, copied)], [backup]),
        ("SUPPORT", "REPORTING", [_table(members, ["MEMBER_ID"])], []),
    )
    accesses, queries = [], []
    for days, (user, role, read, written) in product(range(1, _DAYS + 1), jobs):
        at = datetime.now(UTC) - timedelta(days=days)
        who = {"query_id": str(uuid4()), "user_name": user}
        lists = {"direct_objects_accessed": read, "base_objects_accessed": read}
        accesses.append({**who, **lists, "query_start_time": at, "objects_modified": written})
        outcome = {"query_type": "INSERT" if written else "SELECT", "execution_status": "SUCCESS"}
        queries.append({**who, **outcome, "role_name": role, "start_time": at, "end_time": at})
    sandbox.load_rows(accesses)
    sandbox.load_rows(queries, "QUERY_HISTORY")


def _table(name: str, columns: Iterable[str], made_from: str = "") -> dict[str, object]:
    """Return its entry in a row of ACCESS_HISTORY."""

    def column(own: str) -> dict[str, object]:
        source = {"objectDomain": "Table", "objectName": made_from, "columnName": own}
        sources = [source] if made_from else []
        return {"columnName": own, "directSources": sources, "baseSources": sources}

    return {"objectDomain": "Table", "objectName": name, "columns": list(map(column, columns))}
