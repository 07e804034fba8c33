"""Objects that are renamed, swapped, cloned, dropped and restored, and the rows that say so."""

import pytest
from snowflake.connector import ProgrammingError

from airflow_snowlineage.sandbox import Sandbox


def changes(client, sql):
    """(operation, domain, name, properties) of each row, with the database called DB."""
    rows = client.access(client.run(sql.replace("DB", client.database)))
    return [
        (
            change["operationType"],
            change["objectDomain"],
            change["objectName"].replace(client.database, "DB"),
            {
                key: str(each.get("value", each)).replace(client.database, "DB")
                for key, each in change["properties"].items()
                if key in ("objectName", "swapTargetName")
            },
        )
        for change in (row["OBJECT_MODIFIED_BY_DDL"] for row in rows)
    ]


def change(client, sql):
    (row,) = client.access(client.run(sql))
    return row["OBJECT_MODIFIED_BY_DDL"]


def test_a_schema_is_cloned_swapped_renamed_and_dropped_with_its_contents(client):
    client.run("create view v as select d from u")
    assert changes(client, "create schema next clone public") == [
        ("CREATE", "Schema", "DB.NEXT", {})
    ]
    client.run("update next.u set d = 7")
    assert changes(client, "alter schema public swap with next") == [
        ("ALTER", "Schema", "DB.PUBLIC", {"swapTargetName": "DB.NEXT"}),
        ("ALTER", "Schema", "DB.NEXT", {"swapTargetName": "DB.PUBLIC"}),
    ]
    assert changes(client, "alter schema DB.next rename to DB.old") == [
        ("ALTER", "Schema", "DB.NEXT", {"objectName": "DB.OLD"})
    ]
    assert client.rows("select * from public.v a, old.v b") == [(7, 100)]
    assert changes(client, "drop schema old") == [("DROP", "Schema", "DB.OLD", {})]
    views = client.usage("views", table_catalog=client.database)
    assert {view["TABLE_SCHEMA"]: bool(view["DELETED"]) for view in views} == {
        "PUBLIC": False,
        "OLD": True,
    }
    assert changes(client, "undrop schema old") == [("UNDROP", "Schema", "DB.OLD", {})]
    assert client.rows("select * from old.v") == [(100,)]


def test_a_database_is_cloned_swapped_and_renamed(client):
    name = client.database
    client.run(f"create database {name}_b clone {name}", "delete from u")
    assert len(changes(client, "alter database DB swap with DB_b")) == 2
    assert changes(client, "alter database DB_b rename to DB_c") == [
        ("ALTER", "Database", "DB_B", {"objectName": "DB_C"})
    ]
    client.run(f"drop database {name}_c", f"undrop database {name}_c")
    assert client.rows(f"select d from {name}.public.u") == []
    assert client.rows(f"select d from {name}_c.public.u") == [(100,)]


def test_undrop_restores_the_id_and_the_rows_once_the_name_is_free(client):
    dropped = change(client, "drop table u")
    client.run("create table u (other int)")
    with pytest.raises(ProgrammingError, match="already exists"):
        client.run("undrop table u")
    client.run("alter table u rename to w")
    assert change(client, "undrop table u") == {**dropped, "operationType": "UNDROP"}
    assert client.rows("select * from u") == [(1, 100)]
    with pytest.raises(ProgrammingError, match="did not exist"):
        client.run("undrop table never")


def test_a_column_keeps_its_id_until_it_is_dropped(client):
    def column(sql):
        ((name, details),) = change(client, sql)["properties"]["columns"].items()
        return name, details["subOperationType"], details["objectId"]["value"]

    *_, number = column("alter table t add column z varchar(5)")
    assert column("alter table t rename column z to w") == ("W", "ALTER", number)
    assert column("alter table t alter column w set data type varchar(9)") == ("W", "ALTER", number)
    assert column("alter table t drop column w") == ("W", "DROP", number)
    assert column("alter table t add column w int")[2] != number


def test_create_or_alter_keeps_the_rows(client):
    altered = change(client, "create or alter table u (a int, e int)")
    columns = altered["properties"]["columns"]
    assert {name: each["subOperationType"] for name, each in columns.items()} == {
        "E": "ADD",
        "D": "DROP",
    }
    assert (altered["operationType"], client.rows("select * from u")) == ("ALTER", [(1, None)])


def test_a_dynamic_table_is_its_own_base_and_has_dependencies_but_no_definition(client):
    client.run(
        "create view v as with c as (select a from s) select a from c",
        "create dynamic table dt target_lag = '1 day' warehouse = w as select a from v",
    )
    assert client.sources(client.run("insert into t (x) select a from dt"), "baseSources") == {
        "T.X": "DT.A"
    }
    dependencies = (
        "select referenced_object_name, referencing_object_name, referencing_object_domain from "
        "snowflake.account_usage.object_dependencies where referencing_database = %s order by 1"
    )
    assert client.rows(dependencies, client.database) == [
        ("S", "V", "VIEW"),
        ("V", "DT", "DYNAMIC TABLE"),
    ]
    assert len(client.usage("views", table_catalog=client.database)) == 1
    client.run("drop dynamic table dt", "drop view v")
    assert client.rows(dependencies, client.database) == []


def test_a_statement_has_the_user_and_role_of_its_session(sandbox, client):
    sql = f"delete from {client.database}.public.t"
    sandbox.execute(sql, user="loader", role="loading")
    (row,) = client.usage("query_history", query_text=sql)
    (access,) = client.access(row["QUERY_ID"])
    assert (row["USER_NAME"], row["ROLE_NAME"], access["USER_NAME"]) == (
        "LOADER",
        "LOADING",
        "LOADER",
    )


def test_a_stage_and_a_table_can_share_an_id_and_keep_their_own_files():
    with Sandbox() as own:
        own.execute(
            "create table t as select 1 as a",
            *(f"create stage files_{number}" for number in range(12)),
            "copy into @%t from t",
            database="shop",
        )
        (namesake,) = own.execute(
            "with made as (select object_modified_by_ddl:objectId::int as id, "
            "object_modified_by_ddl:objectName::varchar as name "
            "from snowflake.account_usage.access_history) "
            "select b.name from made a join made b on a.id = b.id "
            "where a.name = 'SHOP.PUBLIC.T' and b.name like '%FILES%'"
        )
        assert own.execute("list @%t", database="shop")
        assert own.execute(f"list @{namesake[0]}") == []


def test_a_dropped_table_keeps_its_tag_and_is_marked_until_it_is_restored(client):
    marks = (
        "select object_deleted is not null from snowflake.account_usage.tag_references "
        "where object_database = %s"
    )
    client.run("alter table s set tag pii = 'yes'", "drop table s")
    assert client.rows(marks, client.database) == [(True,)]
    client.run("undrop table s")
    assert client.rows(marks, client.database) == [(False,)]
