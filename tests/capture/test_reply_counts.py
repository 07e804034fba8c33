"""A reply's row counts are stored when the task ends."""

from tests.capture.support import run


def test_counts_come_from_the_reply(connect, running_task, stored, patient):
    expected = {
        "CREATE TABLE C AS SELECT 1 AS A": "1 0 0",
        "INSERT INTO C VALUES (2), (3)": "2 0 0",
        "UPDATE C SET A = 0 WHERE A > 1": "0 2 0",
        "DELETE FROM C WHERE A = 9": "0 0 0",
        "TRUNCATE TABLE C": "0 0 3",
        "SELECT * FROM C": None,
        "INSERT INTO MISSING VALUES (1)": None,
    }
    with running_task():
        connection = connect()
        ids = {sql: run(connection, sql) for sql in expected}
        submitted = connection.cursor().execute_async("INSERT INTO T VALUES (1)")["queryId"]
    queries = stored.queries()
    assert {sql: queries[query_id].counts for sql, query_id in ids.items()} == expected
    assert queries[submitted].counts is None
