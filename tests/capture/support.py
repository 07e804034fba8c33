"""Read back what capture stored."""

from sqlalchemy import URL, select

from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.tables import attempts, queries


class Stored:
    def __init__(self, path):
        self.url = URL.create("sqlite", database=str(path))

    def _rows(self, statement):
        with Store.open(self.url) as store, store.reading() as conn:
            return conn.execute(statement).all()

    def attempts(self, **key):
        return self._rows(select(attempts).filter_by(**key))

    def queries(self):
        """Each query by its ID, with its attempt's key."""
        key = attempts.c["dag_id", "task_id", "map_index", "try_number"]
        rows = self._rows(select(queries, *key).join_from(queries, attempts))
        return {row.query_id: row for row in rows}

    def states(self, *query_ids):
        queries = self.queries()
        return [queries[query_id].state for query_id in query_ids]


def run(connection, sql, *arguments, **options):
    """Run a statement, and give its ID whether it fails or not."""
    from snowflake.connector import ProgrammingError

    try:
        return connection.cursor().execute(sql, *arguments, **options).sfqid
    except ProgrammingError as error:
        assert "MISSING" in sql, error
        return error.sfqid


def is_connector_5():
    from snowflake.connector import __version__

    return int(__version__.split(".")[0]) >= 5


def instead_of_sending(monkeypatch, connection, function):
    """Have the connector call ``function`` where it would send a statement."""
    if is_connector_5():
        monkeypatch.setattr(type(connection.cursor()), "_execute_query", function)
    else:
        monkeypatch.setattr(connection.rest, "request", function)
