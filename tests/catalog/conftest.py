import pytest

from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.tables import metadata
from tests.catalog.warehouse import Warehouse


@pytest.fixture(scope="session", params=["sqlite", "postgres"])
def stores(request, tmp_path_factory):
    """Two stores on each kind of database. Emptying one is far quicker than making one."""

    def url():
        if request.param == "sqlite":
            return f"sqlite:///{tmp_path_factory.mktemp('catalog') / 'store.db'}"
        return request.getfixturevalue("postgres").new_database()

    with Store.open(url()) as first, Store.open(url()) as second:
        yield first, second


def emptied(store):
    with store.writing() as conn:
        for table in reversed(metadata.sorted_tables):
            conn.execute(table.delete())
    return Warehouse(store)


@pytest.fixture
def warehouse(stores):
    return emptied(stores[0])


@pytest.fixture
def catalog(warehouse):
    return warehouse.catalog
