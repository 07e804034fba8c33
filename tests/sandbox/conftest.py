import json
from itertools import count

import pytest

from tests.support.snowflake import FaultySandbox

numbers = count(1)


class Client:
    """A session in a database of its own."""

    def __init__(self, sandbox, database, **options):
        self.sandbox, self.database = sandbox, database
        self.connection = sandbox.connect(database=database, **options)

    def run(self, *statements):
        """Return the ID of the last statement."""
        return [self.connection.cursor().execute(sql).sfqid for sql in statements][-1]

    def rows(self, sql, *binds):
        return self.connection.cursor().execute(sql, binds or None).fetchall()

    def usage(self, view, **where):
        from snowflake.connector import DictCursor

        ((column, value),) = where.items()
        sql = f"select * from snowflake.account_usage.{view} where {column} = {value!r}"
        rows = self.connection.cursor(DictCursor).execute(sql).fetchall()
        return [
            {key: json.loads(v) if v and "OBJECT" in key else v for key, v in row.items()}
            for row in rows
        ]

    def access(self, query_id):
        return self.usage("access_history", query_id=query_id)

    def sources(self, query_id, kind="directSources"):
        """{"TARGET.COLUMN": "SOURCE.COLUMN SOURCE.COLUMN"}, without database and schema."""

        def short(entity, column):
            return f"{entity['objectName'].split('.', 2)[2]}.{column['columnName']}"

        (row,) = self.access(query_id)
        return {
            short(target, column): " ".join(sorted(short(each, each) for each in column[kind]))
            for target in row["OBJECTS_MODIFIED"]
            for column in target["columns"]
        }


@pytest.fixture(scope="package")
def running_sandbox():
    with FaultySandbox() as sandbox:
        yield sandbox


@pytest.fixture
def sandbox(running_sandbox):
    yield running_sandbox
    running_sandbox.heal()
    running_sandbox.release()
    running_sandbox.set_lag(0, history_lag=0)


@pytest.fixture
def log_in(sandbox):
    """Open sessions that share a new database."""
    database, clients = f"DB_{next(numbers)}", []

    def log_in(**options):
        clients.append(Client(sandbox, options.pop("database", database), **options))
        return clients[-1]

    yield log_in
    for client in clients:
        client.connection.close()


@pytest.fixture
def client(log_in):
    client = log_in()
    client.run(
        "create table s (a int, b int, c text)",
        "create table u (a int, d int)",
        "create table t (x int, y int)",
        "insert into s values (1, 10, 'one'), (2, 20, 'two')",
        "insert into u values (1, 100)",
    )
    return client
