import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_snowlineage.capture.kinds import Kind, kind_of, split

KINDS = {
    Kind.READ: [
        "select 1",
        "-- insert\n/* call */ (SELECT 1) UNION (SELECT 2)",
        "WITH a AS (SELECT 1) SELECT * FROM a",
        "SELECT * FROM TABLE(RESULT_SCAN('x')), TABLE(flatten(a))",
        "SELECT * FROM TABLE(d.information_schema.query_history())",
        "SELECT 'as procedure', '->>', \"TABLE(p())\"",
        "SHOW TABLES",
        "desc table t",
        "EXPLAIN INSERT INTO t SELECT 1",
    ],
    Kind.SESSION: ["USE ROLE r", "SET a = 1", "alter /* x */ session set timezone = 'UTC'"],
    Kind.BEGIN: ["BEGIN", "begin work;", "BEGIN TRANSACTION NAME t1", "START TRANSACTION -- x"],
    Kind.COMMIT: ["COMMIT", "commit work"],
    Kind.ROLLBACK: ["ROLLBACK;"],
    Kind.WRITE: [
        "/* a */ INSERT INTO t VALUES ('->>')",
        "insert/**/into t select 1",
        "MERGE INTO t USING s",
        "TRUNCATE t",
        "COPY INTO t FROM @s",
    ],
    Kind.FILES: ["PUT file:///a @s", "COPY INTO @s FROM t", "COPY INTO 's3://b' FROM t"],
    Kind.DDL: ["CREATE TABLE t AS SELECT 1", "ALTER TABLE session SWAP WITH b", "DROP TABLE t"],
    Kind.PARENT: [
        "CALL p()",
        "EXECUTE IMMEDIATE $$ select 1 $$",
        "BEGIN INSERT INTO t VALUES (1); END",
        "DECLARE a INT; BEGIN RETURN a; END",
        "WITH p AS PROCEDURE () RETURNS INT LANGUAGE SQL AS $$ x $$ CALL p()",
        "SELECT * FROM TABLE(d.s.load_and_list(1))",
        'SELECT * FROM TABLE("My Procedure"())',
        "SELECT 1 ->> INSERT INTO t SELECT * FROM $1",
        "INSERT INTO t VALUES (1) ->> CALL p()",
    ],
    Kind.UNKNOWN: ["", "-- nothing", "SELECTED", "USE$", "FROBNICATE t"],
}


@pytest.mark.parametrize(("sql", "kind"), [(sql, k) for k, all in KINDS.items() for sql in all])
def test_kind(sql, kind):
    assert kind_of(sql) is kind


@pytest.mark.parametrize(
    ("sql", "type_id", "kind"),
    [
        ("SELECT 1", 0x1000, Kind.READ),
        ("WITH a AS (SELECT 1) INSERT INTO t SELECT * FROM a", 0x3100, Kind.UNKNOWN),
        ("SELECT 1", 0x9000, Kind.UNKNOWN),
        ("CALL p()", 0x1000, Kind.PARENT),
        ("SHOW TABLES", 0x3100, Kind.UNKNOWN),
        ("TRUNCATE t", 0x6000, Kind.WRITE),
    ],
)
def test_words_and_reply_must_agree(sql, type_id, kind):
    assert kind_of(sql, type_id) is kind


@pytest.mark.parametrize(
    "statements",
    [
        ["SELECT ';'", ' SELECT "a;b"', " SELECT $$;$$", r" SELECT '\';', ''';'"],
        ["SELECT 1 -- ;\n", "/* ; */ SELECT a$$b", "SELECT 3"],
        ["BEGIN", "INSERT INTO t VALUES (1)", "COMMIT"],
        ["BEGIN INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); END"],
        ["SELECT 1", "DECLARE a INT; BEGIN RETURN a; END"],
        ["CREATE PROCEDURE p() RETURNS INT AS BEGIN ROLLBACK; RETURN 1; END"],
    ],
)
def test_split(statements):
    assert split(";".join(statements)) == statements


def test_split_leaves_out_what_is_empty():
    assert split("SELECT 1;; -- done") == ["SELECT 1"]


@given(st.lists(st.sampled_from([*"';\"\\\n( ", "$$", "--", "/*", "*/", "BEGIN", "SELECT"])))
def test_any_text_has_statements_of_some_kind(pieces):
    sql = "".join(pieces)
    statements = split(sql)
    assert statements
    assert all(each in sql and isinstance(kind_of(each), Kind) for each in statements)
