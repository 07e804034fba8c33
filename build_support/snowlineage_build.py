"""The build back end: setuptools, once the viewer's pinned libraries have been fetched."""

import runpy
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from setuptools import build_meta
from setuptools.build_meta import *  # noqa: F403

_NPM = Path(__file__).parents[1] / "airflow_snowlineage" / "formats" / "viewer" / "npm.py"


def _with_libraries(build: Callable[..., str]) -> Callable[..., str]:
    @wraps(build)
    def fetch_then_build(*arguments: Any, **options: Any) -> str:
        # Lineage does not depend on drawing it, so a registry out of reach fails no install.
        for problem in runpy.run_path(str(_NPM))["fetch_all"]():
            print(f"warning: {problem} `snowlineage doctor` gives the fix.", file=sys.stderr)
        return build(*arguments, **options)

    return fetch_then_build


build_sdist = _with_libraries(build_meta.build_sdist)
build_wheel = _with_libraries(build_meta.build_wheel)
build_editable = _with_libraries(build_meta.build_editable)
