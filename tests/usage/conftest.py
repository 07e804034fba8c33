import pytest
import time_machine
from sqlalchemy import URL

from tests.collect.commands import run
from tests.history.exports import json_lines
from tests.support.snowflake import FaultySandbox
from tests.usage.rows import NOW


@pytest.fixture
def sandbox():
    with FaultySandbox() as sandbox:
        yield sandbox


@pytest.fixture
def april():
    """The day after ``rows.month`` ends."""
    with time_machine.travel(NOW):
        yield


@pytest.fixture
def url(tmp_path):
    return URL.create("sqlite", database=str(tmp_path / "store.db"))


@pytest.fixture
def load(url):
    def load(*rows, into=url):
        return run(into, "load", "-", "--account", "sandbox", input=json_lines(rows))

    return load
