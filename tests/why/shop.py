"""A shop whose tasks run each morning. A name such as ``T`` stands for ``D.S.T``."""

from datetime import UTC, datetime, timedelta
from itertools import count

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.collect.ingest import load_rows
from airflow_snowlineage.collect.settle import settle_ready
from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accounts import update_account
from airflow_snowlineage.store.records import AttemptKey, Query, QueryState, Report
from airflow_snowlineage.store.tasks import record

TODAY = datetime(2026, 3, 5, tzinfo=UTC)
"""A Thursday."""
SEVEN = TODAY + timedelta(hours=7)
PAST = range(-15, 0)


def at(day=0, minute=0):
    """Minutes are counted from six o'clock."""
    return TODAY + timedelta(days=day, hours=6, minutes=minute)


def table(name):
    return {"objectDomain": "Table", "objectName": f"D.S.{name}"}


def reading(*sources):
    read = [table(name) | {"columns": [{"columnName": "V"}]} for name in sources]
    return {"DIRECT_OBJECTS_ACCESSED": read, "BASE_OBJECTS_ACCESSED": read, "OBJECTS_MODIFIED": []}


def insert(target, rows, *sources, **cells):
    """The first source feeds the column V. The others are only joined."""
    feeding = [table(name) | {"columnName": "V"} for name in sources[:1]]
    column = {"columnName": "V", "directSources": feeding, "baseSources": feeding}
    written = {"OBJECTS_MODIFIED": [table(target) | {"columns": [column]}]}
    return reading(*sources) | written | {"QUERY_TYPE": "INSERT", "ROWS_INSERTED": rows} | cells


def ddl(name, operation, **properties):
    given = {key: {"value": f"D.S.{other}"} for key, other in properties.items()}
    change = table(name) | {"operationType": operation, "properties": given}
    return {"OBJECT_MODIFIED_BY_DDL": change}


def rebuild(target, rows, *sources, **cells):
    kind = {"QUERY_TYPE": "CREATE_TABLE_AS_SELECT"}
    return insert(target, rows, *sources, **cells) | ddl(target, "REPLACE") | kind


def update(target, rows):
    return insert(target, 0, target, QUERY_TYPE="UPDATE", ROWS_UPDATED=rows)


def delete(target, rows, kind="DELETE"):
    written = {"OBJECTS_MODIFIED": [table(target)], "QUERY_TYPE": kind, "ROWS_DELETED": rows}
    return reading(*[target] * (kind == "DELETE")) | written


def truncate(target, rows=400):
    return delete(target, rows, "TRUNCATE_TABLE")


FAILS = {}
"""A statement that fails, and so has no row."""


class Shop:
    def __init__(self, store):
        self.store, self.settings = store, Settings()
        self._numbers, self._reports, self._rows = count(), [], []

    def task(self, name, began, *statements, pending=False, came=0, try_number=1, run=None):
        """Run `DAG/TASK`. If it is pending, only the first `came` statements have rows."""
        queries = []
        for place, cells in enumerate(statements):
            start = began + timedelta(seconds=10 * place + 1)
            row = self._row(start, cells)
            counts = " ".join(
                str(cells.get(f"ROWS_{verb}", 0)) for verb in ("INSERTED", "UPDATED", "DELETED")
            )
            how = {"counts": counts} if cells else {"state": QueryState.FAILED}
            queries.append(
                Query(row["QUERY_ID"], "acme", start, start + timedelta(seconds=2), **how)
            )
            self._rows += [row] if cells and (place < came or not pending) else []
        dag_id, task_id = name.split("/")
        key = AttemptKey(dag_id, run or f"{began:%Y-%m-%d}", task_id, -1, try_number)
        self._reports.append(Report(key, began, began + timedelta(minutes=1), tuple(queries)))

    def by_hand(self, began, cells, user="SAM"):
        self._rows.append(self._row(began, cells | {"USER_NAME": user}))

    def _row(self, began, cells):
        number = next(self._numbers)
        own = {"QUERY_ID": f"q{number:05}", "QUERY_START_TIME": began, "USER_NAME": "ETL"}
        return (
            own
            | {
                "SESSION_ID": f"{began:%j%H%M}",
                "END_TIME": own["QUERY_START_TIME"] + timedelta(seconds=2),
            }
            | cells
        )

    def morning(self, day, raw=400, orders=None, **how):
        """RAW is loaded, and ORDERS is rebuilt from it in another DAG."""
        self.task("intake/load", at(day), insert("RAW", raw, "FEED"), **how)
        made = rebuild("ORDERS", raw if orders is None else orders, "RAW", "PEOPLE")
        self.task("marts/orders", at(day, 10), made, **how)

    def usual_past(self):
        for day in PAST:
            self.morning(day)

    def catalog(self, *arguments, **options):
        """Store all that has run."""
        reports, rows, self._reports, self._rows = self._reports, self._rows, [], []
        with self.store.writing() as conn:
            update_account(conn, "acme", namespace="snowflake://acme")
            for report in reports:
                record(conn, report)
        load_rows(self.store, map(parse_row, rows), "acme", self.settings)
        settle_ready(self.store, self.settings, datetime.now(UTC))
        return Catalog(self.store, *arguments, **options)

    def why(self, name="ORDERS"):
        return self.catalog().why(name)


def told(answer):
    """Each cause, and what follows from it, as `TABLE kind`."""
    return [
        [f"{own.table.parts[-1]} {own.kind}" for own in (cause.finding, *cause.follows)]
        for cause in answer.causes
    ]
