"""The Airflow plugin. Every Airflow process loads it, so its imports stay light."""

from __future__ import annotations

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING

from airflow.plugins_manager import AirflowPlugin

from airflow_snowlineage.capture import listener
from airflow_snowlineage.capture.macros import query_tag

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Receive, Scope, Send


class _LazyApp:
    """Our FastAPI app, made on its first request so that no other process pays for it."""

    def __init__(self) -> None:
        self._app: ASGIApp | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._app is None:
            # In a thread, because the same event loop serves the heartbeats of running tasks.
            hosted = await asyncio.to_thread(import_module, "airflow_snowlineage.ui.hosted")
            self._app = self._app or hosted.hosted_app()
        await self._app(scope, receive, send)


def _view(destination: str, url_route: str, page: str) -> dict[str, object]:
    # Airflow's <base> tag completes these relative addresses, under any path prefix.
    return {
        "name": "Lineage",
        "destination": destination,
        "url_route": url_route,
        "href": f"snowlineage/{page}",
        "icon": "snowlineage/assets/icon.svg",
    }


_DAG_TAB = "tab?dag_id={DAG_ID}"
_RUN_TAB = _DAG_TAB + "&run_id={RUN_ID}"


class SnowlineagePlugin(AirflowPlugin):
    name = "snowlineage"
    listeners = [listener]  # noqa: RUF012
    macros = [query_tag]  # noqa: RUF012
    fastapi_apps = [{"name": "Lineage", "url_prefix": "/snowlineage", "app": _LazyApp()}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        _view("nav", "lineage", "explore") | {"nav_top_level": True},
        _view("dag", "dag-lineage", _DAG_TAB),
        _view("dag_run", "run-lineage", _RUN_TAB),
        _view("task", "task-current-lineage", _DAG_TAB + "&task_id={TASK_ID}"),
        _view(
            "task_instance", "task-lineage", _RUN_TAB + "&task_id={TASK_ID}&map_index={MAP_INDEX}"
        ),
    ]
