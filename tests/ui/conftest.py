from urllib.parse import urlencode

import pytest

from airflow_snowlineage.store.database import Store
from tests.support.browser import browser as browser
from tests.support.browser import page as page
from tests.ui import warehouse
from tests.ui.pages import Viewer
from tests.ui.pages import errors as errors
from tests.ui.serving import serving


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The URL of a filled store. Tests only read it."""
    url = f"sqlite:///{tmp_path_factory.mktemp('shop')}/store.db"
    with Store.open(url) as store:
        warehouse.fill(store)
    return url


@pytest.fixture(scope="module")
def site(shop):
    with serving(shop) as url:
        yield url


@pytest.fixture
def visit(site, page):
    def visit(path, state="", site=site, **scope):
        page.goto("about:blank")
        page.goto(f"{site}/framed?{urlencode({'page': f'{path}?{urlencode(scope)}'})}#{state}")
        return Viewer(page, framed=True).loaded()

    return visit


@pytest.fixture
def own_store(tmp_path):
    url = f"sqlite:///{tmp_path}/store.db"
    with Store.open(url) as store, serving(url) as site:
        yield store, site
