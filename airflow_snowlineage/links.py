"""Links from an operator to the Lineage tabs."""

from __future__ import annotations

from typing import TYPE_CHECKING
from urllib.parse import quote

from airflow.sdk import BaseOperatorLink
from airflow.sdk.configuration import conf

if TYPE_CHECKING:
    from airflow.sdk import BaseOperator
    from airflow.sdk.types import TaskInstanceKey


class LineageLink(BaseOperatorLink):
    """Opens the Lineage tab of the task instance."""

    name = "Lineage"

    def get_link(self, operator: BaseOperator, *, ti_key: TaskInstanceKey) -> str:
        page = f"{_run_page(ti_key)}/tasks/{quote(ti_key.task_id, safe='')}"
        if ti_key.map_index is not None and ti_key.map_index >= 0:
            page += f"/mapped/{ti_key.map_index}"
        return f"{page}/plugin/task-lineage"


class RunLineageLink(BaseOperatorLink):
    """Opens the Lineage tab of the DAG run, for tasks that work on behalf of the whole run."""

    name = "Run lineage"

    def get_link(self, operator: BaseOperator, *, ti_key: TaskInstanceKey) -> str:
        return f"{_run_page(ti_key)}/plugin/run-lineage"


def _run_page(ti_key: TaskInstanceKey) -> str:
    page = f"dags/{quote(ti_key.dag_id, safe='')}/runs/{quote(ti_key.run_id, safe='')}"
    base_url = conf.get("api", "base_url", fallback="")
    # A worker may not know the server's address. Airflow's <base> tag completes a relative link.
    return f"{base_url.rstrip('/')}/{page}" if base_url else page
