"""What ACCESS_HISTORY, VIEWS and COLUMNS say, against rows stated here."""

from datetime import UTC, datetime

import pytest
from snowflake.connector import ProgrammingError

from airflow_snowlineage.sandbox import SandboxError

WRITES = {
    "insert into t select a + b, 1 from s where c = 'x'": {"T.X": "S.A S.B", "T.Y": ""},
    "insert into t (y) select count(*) from s": {"T.Y": ""},
    "insert into t values (1, 2)": {"T.X": "", "T.Y": ""},
    "insert into t select column1, column2 from values (1, 2)": {"T.X": "", "T.Y": ""},
    "insert into t select a, a from s": {"T.X": "S.A", "T.Y": "S.A"},
    "insert overwrite into t select * from u": {"T.X": "U.A", "T.Y": "U.D"},
    "insert into t select a + b as a, a as y from s": {"T.X": "S.A S.B", "T.Y": "S.A"},
    "insert into t select b as z, z + a from s": {"T.X": "S.B", "T.Y": "S.A S.B"},
    "insert into t (x) select b from s union select d from u": {"T.X": "S.B U.D"},
    "insert into t (x) select b from s except select d from u": {"T.X": "S.B"},
    "insert into t (x) select (select max(d) from u where u.a = s.a) from s": {"T.X": "U.D"},
    "insert into t (x) select q from (select b, a from s) z (q, r)": {"T.X": "S.B"},
    "insert into t (x) with s as (select b as a from s) select a from s": {"T.X": "S.B"},
    "insert into t (x) with recursive r (n) as (select a from s union all "
    "select n + 1 from r where n < 3) select n from r": {"T.X": "S.A"},
    "insert into t (x) select f.value::int from s, lateral flatten(input => [b]) f": {"T.X": "S.B"},
    "update t set y = y + b from s where x = a": {"T.Y": "S.B T.Y"},
    "update t z set z.y = d from s join u on s.a = u.a where x = s.a": {"T.Y": "U.D"},
    "merge into t using s on x = a when matched and b > 1 then update set y = b "
    "when matched then delete when not matched then insert (x) values (a)": {
        "T.X": "S.A",
        "T.Y": "S.B",
    },
    "merge into u using s on u.a = s.a when not matched then insert values (s.a, b)": {
        "U.A": "S.A",
        "U.D": "S.B",
    },
    "insert all into t (x) values (a) into u (d) values (a + b) select * from s": {
        "T.X": "S.A",
        "U.D": "S.A S.B",
    },
    "create table n clone u": {"N.A": "U.A", "N.D": "U.D"},
    "create table n (k int) as select b from s": {"N.K": "S.B"},
    "create table n (k) as select b from s": {"N.K": "S.B"},
    "create or replace table u as select d as a from u": {"U.A": "U.D"},
    'create temp table "a.""b" as select c as "列 ?" from s': {'"a.""b".列 ?': "S.C"},
}


@pytest.mark.parametrize("sql", WRITES)
def test_column_sources(client, sql):
    assert client.sources(client.run(sql)) == WRITES[sql]


def test_views_on_views_resolve_in_their_own_schema_and_as_of_now(client):
    client.run(
        "create view inner_v (k, total) as select s.a, b + d from s join u on s.a = u.a",
        "create view outer_v as select k, total from inner_v",
        "create schema elsewhere",
    )
    insert = "insert into public.t select * from public.outer_v"
    first = client.run(insert)
    assert client.sources(first) == {"T.X": "OUTER_V.K", "T.Y": "OUTER_V.TOTAL"}
    assert client.sources(first, "baseSources") == {"T.X": "S.A", "T.Y": "S.B U.D"}
    client.run("create or replace view public.inner_v as select a as k, 0 as total from u")
    assert client.sources(client.run(insert), "baseSources") == {"T.X": "U.A", "T.Y": ""}
    assert client.rows("select * from public.t") == [(1, 110), (1, 0)]


def test_filters_are_accessed_but_are_not_sources(client):
    client.run("create view v as select a, b from s where c = 'one'")
    (row,) = client.access(client.run("select a from v"))

    def read(key):
        return [(o["objectDomain"], [c["columnName"] for c in o["columns"]]) for o in row[key]]

    assert read("DIRECT_OBJECTS_ACCESSED") == [("View", ["A"])]
    assert read("BASE_OBJECTS_ACCESSED") == [("Table", ["A", "C"])]
    assert (row["OBJECTS_MODIFIED"], row["USER_NAME"]) == ([], "ADMIN")


@pytest.mark.parametrize("sql", ["delete from t using s where x = a", "truncate table t"])
def test_removing_rows_names_the_table_alone(client, sql):
    (row,) = client.access(client.run(sql))
    (target,) = row["OBJECTS_MODIFIED"]
    assert (target["objectName"], "columns" in target) == (f"{client.database}.PUBLIC.T", False)


@pytest.mark.parametrize("sql", ["use schema public", "set n = 1", "commit", "show tables"])
def test_session_statements_have_no_row(client, sql):
    assert client.access(client.run(sql)) == []


def test_a_failure_has_an_id_and_no_row(client):
    with pytest.raises(ProgrammingError) as caught:
        client.run("insert into t select a, c from s")
    assert client.access(caught.value.sfqid) == []
    (row,) = client.usage("query_history", query_id=caught.value.sfqid)
    assert (row["EXECUTION_STATUS"], row["ERROR_CODE"]) == ("FAIL", "100038")


def test_an_object_keeps_its_id_until_it_is_replaced(client):
    def changes(sql):
        return [row["OBJECT_MODIFIED_BY_DDL"] for row in client.access(client.run(sql))]

    prefix = f"{client.database}.PUBLIC"
    (created,) = changes("create table n (k int)")
    (replaced,) = changes("create or replace table n (k int)")
    (widened,) = changes("alter table n add column j text")
    (renamed,) = changes("alter table n rename to m")
    swapped = changes("alter table m swap with u")
    assert client.rows("select * from m") == [(1, 100)]
    (dropped,) = changes("drop table u")

    same = [replaced, widened, renamed, swapped[0], dropped]
    assert [each["operationType"] for each in same] == ["REPLACE", *["ALTER"] * 3, "DROP"]
    assert {each["objectId"] for each in same} == {replaced["objectId"]} != {created["objectId"]}
    assert widened["properties"]["columns"]["J"]["subOperationType"] == "ADD"
    assert renamed["objectName"] == f"{prefix}.N"
    assert renamed["properties"] == {"objectName": {"value": f"{prefix}.M"}}
    assert [(each["objectName"], each["properties"]["swapTargetName"]) for each in swapped] == [
        (f"{prefix}.M", {"value": f"{prefix}.U"}),
        (f"{prefix}.U", {"value": f"{prefix}.M"}),
    ]


def test_views_and_columns_keep_what_was_dropped(client):
    old, new = "create view v as select A  from s", "create or replace view v as select c from s"
    client.run(
        old, new, "create table n (k number(12, 2), j timestamp_ntz, p variant, q float, r date)"
    )
    views = client.usage("views", table_catalog=client.database)
    assert [(v["VIEW_DEFINITION"], v["DELETED"] is None) for v in views] == [
        (old, False),
        (new, True),
    ]
    (column,) = client.usage("columns", table_id=views[1]["TABLE_ID"])
    assert (column["COLUMN_NAME"], column["DATA_TYPE"]) == ("C", "TEXT")
    client.run("alter table n rename column j to i", "alter table n drop column q, r")
    assert client.rows(
        "select column_name, data_type, numeric_scale, deleted is null "
        "from snowflake.account_usage.columns where table_catalog = %s and table_name = 'N' "
        "order by ordinal_position",
        client.database,
    ) == [
        ("K", "NUMBER", 2, True),
        ("I", "TIMESTAMP_NTZ", None, True),
        ("P", "VARIANT", None, True),
        ("Q", "FLOAT", None, False),
        ("R", "DATE", None, False),
    ]


def test_each_view_lags_on_its_own(sandbox, client):
    early = client.run("delete from t")
    sandbox.set_lag(3600, history_lag=3600)
    late = client.run("create view v as select a from s")

    def seen():
        views = client.usage("views", table_catalog=client.database)
        return (
            len(client.access(late)),
            len(client.usage("query_history", query_id=late)),
            len(views),
        )

    assert (len(client.access(early)), seen()) == (1, (0, 0, 0))
    sandbox.set_lag(history_lag=0, catalog_lag=3600)
    assert seen()[:2] == (0, 1)
    sandbox.set_lag(0, history_lag=0)
    assert seen() == (1, 1, 1)


def test_loaded_rows_can_be_fetched_by_a_bound_array(sandbox, log_in):
    modified = '[{"objectName": "$SYS_VIEW_1"}]'
    sandbox.load_rows(
        {
            "query_id": f"loaded-{number}",
            "QUERY_START_TIME": "2023-01-30 09:00:00.250 +0100",
            "OBJECTS_MODIFIED": modified,
        }
        for number in range(3000)
    )
    rows = log_in(paramstyle="qmark").rows(
        "select query_id, query_start_time, objects_modified[0]:objectName::string "
        "from snowflake.account_usage.access_history "
        "where query_start_time between to_timestamp_ltz(?) and to_timestamp_tz(?) and query_id in "
        "(select value::string from table(flatten(input => parse_json(?))))",
        "2023-01-30T08:00:00+00:00",
        "2023-01-30 00:01:00",  # In the session's time zone, Los Angeles.
        '["loaded-2999", "absent"]',
    )
    assert rows == [("loaded-2999", datetime(2023, 1, 30, 8, 0, 0, 250000, UTC), "$SYS_VIEW_1")]


@pytest.mark.parametrize("row", [{"QUERY_START_TIME": "soon"}, {"NO_SUCH_COLUMN": 1}])
def test_a_bad_row_is_refused_and_nothing_is_loaded(sandbox, client, row):
    with pytest.raises(SandboxError, match=r"soon|NO_SUCH_COLUMN"):
        sandbox.load_rows([{"QUERY_ID": "refused"}, row])
    assert client.access("refused") == []
