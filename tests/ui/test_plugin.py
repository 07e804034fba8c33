import subprocess
import sys

import pytest
from airflow.sdk.types import TaskInstanceKey

from airflow_snowlineage.links import LineageLink, RunLineageLink
from airflow_snowlineage.plugin import SnowlineagePlugin

RUN = "dags/shop/runs/manual__02%3A00%2B00%2Fx"


def test_loading_the_plugin_imports_neither_the_app_nor_the_store():
    code = """
import sys, airflow.plugins_manager, airflow.sdk
before = set(sys.modules)
import airflow_snowlineage.plugin, airflow_snowlineage.links
print(*set(sys.modules) - before)
"""
    added = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "airflow_snowlineage.plugin" in added
    heavy = ("fastapi", "starlette", "airflow_snowlineage.ui", "airflow_snowlineage.store.database")
    assert not [name for name in added if name.startswith(heavy)]


@pytest.mark.parametrize(
    ("link", "map_index", "base_url", "wanted"),
    [
        (LineageLink, -1, "", f"{RUN}/tasks/g.load/plugin/task-lineage"),
        (LineageLink, 0, "", f"{RUN}/tasks/g.load/mapped/0/plugin/task-lineage"),
        (
            RunLineageLink,
            -1,
            "https://a.invalid/b/",
            f"https://a.invalid/b/{RUN}/plugin/run-lineage",
        ),
    ],
)
def test_a_link_leads_to_a_tab(monkeypatch, link, map_index, base_url, wanted):
    monkeypatch.setenv("AIRFLOW__API__BASE_URL", base_url)
    key = TaskInstanceKey("shop", "g.load", "manual__02:00+00/x", 1, map_index)
    assert link().get_link(None, ti_key=key) == wanted
    routes = [view["url_route"] for view in SnowlineagePlugin.external_views]
    assert wanted.rpartition("/")[2] in routes
