from contextlib import contextmanager
from dataclasses import replace

import pytest

from airflow_snowlineage.store.database import Store
from tests.collect.conftest import running_sandbox as running_sandbox
from tests.collect.conftest import sandbox as sandbox
from tests.collect.world import World


@contextmanager
def world_with_formulas(url, sandbox):
    with Store.open(url) as store:
        world = World(store, sandbox)
        world.settings = replace(world.settings, formulas=True)
        yield world


@pytest.fixture
def world(tmp_path, sandbox):
    with world_with_formulas(f"sqlite:///{tmp_path}/store.db", sandbox) as world:
        yield world


@pytest.fixture
def world_on_each_database(store_url, sandbox):
    with world_with_formulas(store_url, sandbox) as world:
        yield world
