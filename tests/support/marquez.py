"""A real Marquez, for the tests that can have one."""

import subprocess
import sys
from functools import cache

import pytest

from demo.marquez import SCRIPT, running_marquez
from tests.support import needs

NO_JAR = "the Marquez jar cannot be downloaded, and MARQUEZ_JAR is not set"


@cache
def _check():
    return subprocess.run([sys.executable, SCRIPT, "--check"], capture_output=True, text=True)


def needs_marquez():
    needs.postgres_bin()
    needs.java()
    if _check().returncode == 3:
        pytest.skip(NO_JAR)
    assert _check().returncode == 0, _check().stderr


@pytest.fixture(scope="module")
def marquez():
    needs_marquez()
    with running_marquez() as server:
        yield server
