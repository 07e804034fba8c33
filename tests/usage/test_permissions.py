"""Readers, tags and verdicts obey the permission rule. ``test_under_fab`` repeats the check."""

from fastapi.testclient import TestClient

from airflow_snowlineage.store.database import Store
from airflow_snowlineage.ui.readers import Reader
from tests.ui import warehouse
from tests.ui.serving import ADMIN, app_for
from tests.usage import people


def test_a_user_of_some_dags_sees_only_what_their_tasks_read(store_url):
    def client(reader):
        own = TestClient(app_for(store_url, reader))
        return lambda path, **query: own.get(path, params=query)

    with Store.open(store_url) as store:
        warehouse.fill(store)
        people.fill(store)
    analyst = Reader(frozenset({"orders", "reports"}), lambda _: False)
    people.check_permissions(client(ADMIN), client(analyst))
