"""Wrap the methods through which statements leave for Snowflake, once they are imported.

Importing the connector takes seconds, so a task that never does so must not pay for it.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from airflow_snowlineage.capture.running import harmless

_WATCHERS = {
    "snowflake.connector.connection": "watch_connector",
    "snowflake.connector.aio._connection": "watch_connector",
    "airflow.providers.snowflake.hooks.sql_api": "watch_sql_api",
}


def install() -> None:
    """Safe to call again."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    for name in _WATCHERS:
        if module := sys.modules.get(name):
            _watch(module)


def _watch(module: ModuleType) -> None:
    with harmless():
        from airflow_snowlineage.capture import wrappers

        getattr(wrappers, _WATCHERS[module.__name__])(module)


class _Finder:
    """Finds nothing of its own. It lets the other finders work, and watches what they load."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _WATCHERS:
            return None
        # Only those after us: one before us may be another watcher, which is asking us.
        for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :]:
            find_spec = getattr(finder, "find_spec", None)
            spec: ModuleSpec | None = find_spec and find_spec(name, path, target)
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _watch(module)
