"""A real headless Chromium. A test module imports the fixtures: ``browser`` and ``page``."""

from urllib.parse import urlsplit

import pytest

from tests.support import needs

# Chromium calls home at every start unless it is told not to.
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = needs.chromium()
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program, args=FLAGS, timeout=180_000)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """A page in a fresh profile. The test fails if the page asks another host for anything."""
    outside = []

    def is_outside(url):
        address = urlsplit(url)
        return address.scheme in ("http", "https") and address.hostname not in (
            "127.0.0.1",
            "localhost",
        )

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    context = browser.new_context(viewport={"width": 1500, "height": 950})
    context.set_default_timeout(120_000)
    context.route(is_outside, refuse)
    yield context.new_page()
    context.close()
    assert not outside, f"the page asked other hosts for {outside}"
