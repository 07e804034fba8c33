import os
import shutil
import tempfile

import pytest
from hypothesis import settings

from tests.support.postgres import running_postgres
from tests.support.shared import ABSENT, SHARED

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--connector", help="a folder with another snowflake-connector-python")


def pytest_itemcollected(item):
    """PostgreSQL and the browser take seconds to start, so their tests are in the slow set."""
    params = getattr(getattr(item, "callspec", None), "params", {})
    if "postgres" in params.values() or {"postgres", "browser"} & set(item.fixturenames):
        item.add_marker(pytest.mark.slow)


def pytest_configure(config):
    """Keep the tests away from the user's own Airflow, and from every other host."""
    for name in list(os.environ):
        if name.startswith(("AIRFLOW", "OPENLINEAGE")):
            del os.environ[name]
    home = tempfile.mkdtemp(prefix="snowlineage-tests-")
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    os.environ.update(
        AIRFLOW_HOME=home,
        AIRFLOW__CORE__LOAD_EXAMPLES="false",
        SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true",
    )
    # In this process alone: the sandbox needs the connector that was installed with it.
    if folder := config.getoption("connector"):
        import snowflake

        snowflake.__path__ = [f"{folder}/snowflake", *snowflake.__path__]


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip(ABSENT)
    return SHARED


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, tmp_path):
    """Where an empty store can be made, on each kind of database."""
    from sqlalchemy import URL

    if request.param == "sqlite":
        return URL.create("sqlite", database=str(tmp_path / "store.db"))
    return request.getfixturevalue("postgres").new_database()
