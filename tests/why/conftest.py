import shutil

import pytest
import time_machine
from sqlalchemy import URL

from airflow_snowlineage.store.database import Store
from tests.why.shop import SEVEN, Shop


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("why") / "store.db"
    Store.open(f"sqlite:///{path}").close()
    return path


@pytest.fixture
def url(empty_store, tmp_path):
    return URL.create("sqlite", database=str(shutil.copy(empty_store, tmp_path)))


@pytest.fixture
def clock():
    with time_machine.travel(SEVEN, tick=False) as clock:
        yield clock


@pytest.fixture
def shop(url, clock):
    with Store.open(url) as store:
        yield Shop(store)
