"""Opening, migrating and refusing a store."""

import json
import re
import sqlite3
import subprocess
import sys

import pytest
from sqlalchemy import URL, create_engine, func, inspect, select

from airflow_snowlineage.errors import SetupError, StoreError
from airflow_snowlineage.store import migrations
from airflow_snowlineage.store.accounts import read_account, update_account
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.tables import accounts
from demo.processes import free_port


def layout(conn):
    """Each table's columns, keys, indexes and options, as the database reports them."""
    database = inspect(conn)
    parts = ("columns", "foreign_keys", "indexes", "unique_constraints")
    found = {
        (table, part): sorted(
            json.dumps(each, default=str) for each in getattr(database, f"get_{part}")(table)
        )
        for table in database.get_table_names()
        for part in parts
    }
    found |= {table: database.get_pk_constraint(table) for table in database.get_table_names()}
    if conn.dialect.name == "sqlite":
        for table, sql in conn.exec_driver_sql("SELECT name, sql FROM sqlite_master"):
            found[table, "options"] = re.findall("AUTOINCREMENT|WITHOUT ROWID", sql or "")
    return found, migrations.stored_version(conn)


def test_the_migrations_make_exactly_the_tables_of_a_new_store(store_url):
    engine = create_engine(store_url)
    with engine.connect() as conn:
        if conn.dialect.name == "sqlite":
            conn.exec_driver_sql("BEGIN")
        migrations.upgrade(conn)
        migrated = layout(conn)
        conn.rollback()
        assert not inspect(conn).get_table_names()
    engine.dispose()
    with Store.open(store_url) as store, store.reading() as conn:
        assert layout(conn) == migrated


def test_an_older_format_is_migrated_and_keeps_its_data(store_url):
    engine = create_engine(store_url)
    with engine.begin() as conn:
        migrations.upgrade(conn, "0001")
        update_account(conn, "old", namespace="kept")
    engine.dispose()
    with Store.open(store_url) as store, store.reading() as conn:
        assert migrations.stored_version(conn) == migrations.known_versions()[-1]
        assert read_account(conn, "old").namespace == "kept"


def test_a_store_keeps_one_id_that_no_other_has(store_url, tmp_path):
    engine = create_engine(store_url)
    with engine.begin() as conn:
        migrations.upgrade(conn, "0003")
    engine.dispose()
    other = URL.create("sqlite", database=str(tmp_path / "other.db"))
    with Store.open(store_url) as one, Store.open(store_url) as same, Store.open(other) as new:
        assert one.id == same.id != new.id
        assert len(one.id) == len(new.id) == 32


def test_a_newer_format_is_refused(store_url):
    with Store.open(store_url) as store:
        with store.writing() as conn:
            conn.exec_driver_sql(f"UPDATE {migrations.VERSION_TABLE} SET version_num = '9999'")
        with pytest.raises(StoreError, match=r"format 9999.*Upgrade airflow-snowlineage"):
            Store.open(store_url)
        with store.reading() as conn:
            assert migrations.stored_version(conn) == "9999"


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("CREATE TABLE dag_run (id)", "another program's database"),
        (f"CREATE TABLE {migrations.VERSION_TABLE} AS SELECT '9999' AS version_num", "format 9999"),
        (None, "not a database"),
    ],
)
def test_a_file_that_is_refused_keeps_every_byte(tmp_path, script, words):
    path = tmp_path / "other.db"
    if script:
        database = sqlite3.connect(path)
        database.executescript(script)
        database.close()
    else:
        path.write_text("QUERY_ID,OBJECTS_MODIFIED\n" * 100)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=words):
        Store.open(URL.create("sqlite", database=str(path)))
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_a_transaction_that_fails_leaves_nothing(store_url):
    with Store.open(store_url) as store:
        with pytest.raises(StoreError, match="Cannot write"), store.writing() as conn:
            update_account(conn, "half", namespace="done")
            conn.exec_driver_sql("SELECT * FROM nowhere")
        with store.reading() as conn:
            assert conn.scalar(select(func.count()).select_from(accounts)) == 0


def test_a_reader_sees_one_snapshot_and_blocks_no_writer(store_url):
    with Store.open(store_url) as store, store.reading() as reader:
        assert read_account(reader, "a").namespace is None
        with store.writing() as writer:
            update_account(writer, "a", namespace="new")
        assert read_account(reader, "a").namespace is None


def test_passwords_never_reach_messages():
    for url in (
        f"postgresql://user:hunter2@127.0.0.1:{free_port()}/db",
        f"postgresql://user@127.0.0.1:{free_port()}/db?password=hunter2",
        "postgresql://user:hunter2@127.0.0.1:port/db",
        "mysql://user:hunter2@127.0.0.1/db",
        "user:hunter2@127.0.0.1",
    ):
        with pytest.raises((StoreError, SetupError)) as raised:
            Store.open(url, timeout=2)
        assert "hunter2" not in str(raised.value)


def test_a_missing_driver_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(SetupError, match=r"pip install .\.\[postgres\]"):
        Store.open(f"postgresql://127.0.0.1:{free_port()}/db")


def test_creating_and_opening_a_store_import_nothing_heavy(tmp_path):
    url = f"sqlite:///{tmp_path}/store.db"
    script = f"""
import sys
from airflow_snowlineage.store.tasks import record
from airflow_snowlineage.store.database import Store
Store.open({url!r})
heavy = ("alembic", "sqlalchemy.dialects.postgresql", "airflow_snowlineage.lineage", "airflow")
print([name for name in heavy if name in sys.modules])
"""
    command = [sys.executable, "-c", script]
    creating, opening = (subprocess.check_output(command, text=True) for _ in range(2))
    assert (creating, opening) == ("[]\n", "[]\n")
