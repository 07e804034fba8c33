import pytest

from airflow_snowlineage.store.store import Store
from tests.support.browser import browser as browser
from tests.support.browser import page as page
from tests.ui import warehouse
from tests.ui.pages import errors as errors


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The URL of a filled store. Tests only read it."""
    url = f"sqlite:///{tmp_path_factory.mktemp('shop')}/store.db"
    with Store.open(url) as store:
        warehouse.fill(store)
    return url
