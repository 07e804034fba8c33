"""Rows of ACCOUNT_USAGE.VIEWS and COLUMNS, for objects in DB.S."""

from datetime import timedelta

import sqlglot

from airflow_snowlineage.lineage.views import Views
from tests.lineage.history import START

IS_OLD_SQLGLOT = int(sqlglot.__version__.split(".")[0]) < 30
EARLIER = START - timedelta(days=1)
LATER = START + timedelta(days=1)


class Account:
    def __init__(self):
        self.view_rows, self.column_rows = [], []

    def table(self, name, columns, deleted=None):
        """Add a version of a table, and return its ID."""
        table_id = len(self.column_rows) + 1
        self.column_rows += [
            _identity(name, table_id, deleted)
            | {"COLUMN_NAME": column, "ORDINAL_POSITION": position, "DATA_TYPE": "NUMBER"}
            for position, column in enumerate(columns, start=1)
        ]
        return table_id

    def view(self, name, columns, sql, created=EARLIER, deleted=None, last_ddl=None):
        table_id = self.table(name, columns, deleted)
        text = sql if sql.startswith("create") else f"create view {name} as {sql}"
        self.view_rows.append(
            _identity(name, table_id, deleted)
            | {"VIEW_DEFINITION": text, "CREATED": created, "LAST_DDL": last_ddl or created}
        )
        return table_id

    def views(self):
        return Views(self.view_rows, self.column_rows)


def _identity(name, table_id, deleted):
    names = {"TABLE_CATALOG": "DB", "TABLE_SCHEMA": "S", "TABLE_NAME": name}
    return names | {"TABLE_ID": table_id, "DELETED": deleted}
