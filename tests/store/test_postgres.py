"""A store in a database that it shares, behind a pooler, and beside a job that has frozen."""

import uuid

import pytest
from sqlalchemy import create_engine, inspect

from airflow_snowlineage.errors import StoreError
from airflow_snowlineage.store import database as store_module
from airflow_snowlineage.store import migrations
from airflow_snowlineage.store.accounts import read_account, update_account
from airflow_snowlineage.store.database import Store
from tests.support.postgres import behind_pgbouncer


@pytest.fixture
def url(postgres):
    return postgres.new_database()


def run(url, *statements):
    engine = create_engine(url)
    with engine.begin() as conn:
        for statement in statements:
            conn.exec_driver_sql(statement)
        tables = inspect(conn).get_table_names("public")
    engine.dispose()
    return tables


@pytest.mark.parametrize(
    "query", [{"schema": 'Line "age" 100%'}, {"options": "-c search_path=snowlineage"}]
)
def test_a_schema_of_its_own_behind_a_pooler(url, query):
    run(url, "CREATE TABLE accounts (balance int)")
    with behind_pgbouncer(url) as pooled:
        with Store.open(pooled.set(query=query)) as store, store.writing(alone=True) as conn:
            update_account(conn, "a", namespace="kept")
        # The next client of the same session finds it as it was.
        assert run(pooled, "SELECT balance FROM accounts") == ["accounts"]
    with Store.open(url.set(query=query)) as store, store.reading() as conn:
        assert read_account(conn, "a").namespace == "kept"


def test_an_older_store_is_migrated_in_its_schema(url):
    run(url, "CREATE SCHEMA own")
    own = url.set(query={"options": "-csearch_path=own"})
    engine = create_engine(own)
    with engine.begin() as conn:
        migrations.upgrade(conn, "0003")
        update_account(conn, "a", namespace="kept")
    engine.dispose()
    with Store.open(own) as store, store.reading() as conn:
        assert read_account(conn, "a").namespace == "kept"
    assert run(url) == []


def test_owning_the_schema_is_enough_and_each_refusal_names_its_fix(url):
    role = f"role_{uuid.uuid4().hex}"
    run(
        url,
        "REVOKE CREATE ON SCHEMA public FROM PUBLIC",
        f"CREATE ROLE {role} LOGIN",
        f"CREATE SCHEMA own AUTHORIZATION {role}",
        "CREATE TABLE accounts (balance int)",
    )
    Store.open(url.set(username=role, query={"schema": "own"})).close()
    for query in ({}, {"schema": "absent"}):
        with pytest.raises(StoreError, match=r"permission denied.*the owner of"):
            Store.open(url.set(username=role, query=query))
    with pytest.raises(StoreError, match=r'"accounts" already exists.*a schema of its own'):
        Store.open(url)
    with behind_pgbouncer(url) as pooled, pytest.raises(StoreError, match="A pooler refuses"):
        Store.open(pooled.set(query={"options": "-c geqo=off"}))


def test_a_job_gives_up_on_a_lock_with_a_reason(url):
    with (
        Store.open(url) as frozen,
        Store.open(url, timeout=0.2) as other,
        frozen.writing(alone=True),
        pytest.raises(StoreError, match="Another job is writing"),
        other.writing(alone=True),
    ):
        pass


def test_a_frozen_job_loses_its_lock_and_its_write(url, monkeypatch):
    with Store.open(url) as frozen, Store.open(url) as other:
        monkeypatch.setattr(store_module, "_FROZEN_SECONDS", 1)
        with pytest.raises(StoreError), frozen.writing(alone=True) as held:
            update_account(held, "a", namespace="frozen")
            monkeypatch.undo()
            with other.writing(alone=True) as conn:
                update_account(conn, "a", namespace="other")
        with other.reading() as conn:
            assert read_account(conn, "a").namespace == "other"
