"""Two accounts never share a key, and a key never changes."""

from datetime import UTC, datetime

import pytest

from airflow_snowlineage.formats.openlineage import dataset_namespace
from airflow_snowlineage.store.accounts import (
    StoredAccount,
    key_for,
    keys_named,
    list_accounts,
    rekey_watched_queries,
    update_account,
)
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import AttemptKey, Query, Report, account_key
from airflow_snowlineage.store.tasks import record, watched_queries

NOW = datetime(2026, 5, 1, tzinfo=UTC)
HOST = "acme.eu-west-1.privatelink.snowflakecomputing.com"
SPELLINGS = {
    "acme": [("ACME",), ("acme", "us-west-2")],
    "acme.eu-west-1": [("acme.eu-west-1.aws",), ("acme", "eu-west-1"), ("acme", None, HOST)],
    "acme.us-east-1": [("acme.us-east-1",), ("acme.us-east-1.privatelink",)],
    "acme.westeurope": [("acme.westeurope.azure",)],
    "myorg.prod": [("myorg.prod",)],
    "myorg.dev": [("MYORG.DEV",)],
    "myorg-my-prod": [("myorg-my_prod",), ("myorg-my_prod.privatelink",)],
    "proxied.eu-west-1": [("proxied", "eu-west-1", "127.0.0.1")],
}
CASES = [(identifier, place) for identifier, places in SPELLINGS.items() for place in places]


@pytest.fixture
def store(tmp_path):
    with Store.open(f"sqlite:///{tmp_path}/store.db") as store:
        yield store


def serve(store, *place, key=None, **columns):
    key = key or key_for(store, account_key(*place), dataset_namespace(*place))
    with store.writing() as conn:
        update_account(conn, key, namespace=dataset_namespace(*place), served_at=NOW, **columns)
    return key


def report(store, query_id, account):
    queries = (Query(query_id, account, NOW, NOW),)
    with store.writing() as conn:
        record(conn, Report(AttemptKey("dag", "run", "task"), NOW, queries=queries))


def asked_in(store, key):
    with store.reading() as conn:
        return {query.query_id for query in watched_queries(conn, [key])}


def test_each_account_has_one_key_however_it_is_spelled(store):
    for identifier, place in CASES * 2:
        assert serve(store, *place) == identifier


@pytest.mark.parametrize(("identifier", "place"), CASES)
def test_an_older_key_stays_with_its_account_whoever_comes_first(store, identifier, place):
    old = serve(store, *place, key=identifier.partition(".")[0])
    others = [serve(store, *places[0]) for name, places in SPELLINGS.items() if name != identifier]
    assert serve(store, *place) == old
    assert len({old, *others}) == len(SPELLINGS)
    with store.reading() as conn:
        assert keys_named(list_accounts(conn), identifier) == [old]


def test_rows_loaded_with_no_region_join_the_first_connection_of_that_name(store):
    with store.writing() as conn:
        update_account(conn, "acme", namespace=dataset_namespace("acme"))
    assert serve(store, "acme", "eu-west-1") == "acme"
    assert serve(store, "acme", "us-east-1") == "acme.us-east-1"


def test_a_tasks_query_goes_to_the_account_that_ran_it(store):
    serve(store, "acme.us-east-1", key="acme", locator="ACME")
    serve(store, "acme.us-east-1")
    report(store, "east", "acme.us-east-1")
    report(store, "west", "acme.eu-west-1")
    assert asked_in(store, "acme") == {"east"}
    assert asked_in(store, serve(store, "acme.eu-west-1")) == {"west"}


def test_a_task_may_log_in_by_locator_and_the_collector_by_name(store):
    report(store, "before", "xy12345.eu-west-1")
    serve(store, "myorg-prod", locator="XY12345")
    with store.writing() as conn:
        rekey_watched_queries(conn)
    report(store, "after", "xy12345.eu-west-1")
    assert asked_in(store, "myorg-prod") == {"before", "after"}


@pytest.mark.parametrize(
    ("account", "host"),
    [
        ("org-my_prod", "app.snowflake.com"),
        ("org-my_prod.privatelink", "app-org-my-prod.privatelink.snowflakecomputing.com"),
        ("xy12345.eu-west-1.privatelink", "app-org-my-prod.privatelink.snowflakecomputing.com"),
    ],
)
def test_snowsight_is_reached_as_the_account_is(account, host):
    namespace = dataset_namespace(account)
    stored = StoredAccount(key="k", namespace=namespace, organization="ORG", name="MY_PROD")
    assert stored.snowsight_url == f"https://{host}/org/my_prod/"
