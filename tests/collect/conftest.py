import pytest

from airflow_snowlineage.store.database import Store
from tests.collect.world import World
from tests.support.snowflake import FaultySandbox


@pytest.fixture(scope="session")
def running_sandbox():
    with FaultySandbox() as sandbox:
        yield sandbox


@pytest.fixture
def sandbox(running_sandbox):
    yield running_sandbox
    running_sandbox.heal()
    for view in ("ACCESS_HISTORY", "QUERY_HISTORY", "VIEWS", "COLUMNS"):
        running_sandbox.release(view=view)


@pytest.fixture
def world(store_url, sandbox):
    with Store.open(store_url) as store:
        yield World(store, sandbox)
