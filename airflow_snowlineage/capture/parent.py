"""The run that Airflow's OpenLineage provider emits for this attempt, if it emits one."""

from __future__ import annotations

import logging
import sys
from datetime import datetime
from typing import Any

from airflow_snowlineage.capture.signals import raised_by_handler
from airflow_snowlineage.store.records import DagRun, ParentRun

log = logging.getLogger(__name__)

_PLUGINS = "airflow.providers.openlineage.plugins"


def parent_run(ti: Any) -> ParentRun | None:
    # Never imported here: that is slow, and a provider that is on has imported them already.
    plugin = sys.modules.get(f"{_PLUGINS}.openlineage")
    macros = sys.modules.get(f"{_PLUGINS}.macros")
    try:
        if not (plugin and macros and plugin.OpenLineageProviderPlugin.listeners and _emits(ti)):
            return None
        return ParentRun(
            namespace=macros.lineage_job_namespace(),
            job_name=macros.lineage_job_name(ti),
            run_id=macros.lineage_run_id(ti),
            root_namespace=macros.lineage_root_job_namespace(ti),
            root_job_name=macros.lineage_root_job_name(ti),
            root_run_id=macros.lineage_root_run_id(ti),
        )
    except Exception as error:
        if raised_by_handler(error):
            raise
        log.debug("The OpenLineage provider did not name this task's run", exc_info=True)
        return None


def dag_run_of(ti: Any) -> DagRun | None:
    """The task's context is not used, since making one costs time."""
    run: Any = getattr(getattr(ti, "_ti_context_from_server", None), "dag_run", None)
    names = ("logical_date", "run_after", "data_interval_start", "data_interval_end")
    logical_date, run_after, start, end = (_plain(getattr(run, name, None)) for name in names)
    if not (date := logical_date or run_after):
        return None
    return DagRun(
        date, getattr(run, "clear_number", 0) or 0, (start, end) if start and end else None
    )


def _plain(moment: object) -> datetime | None:
    """msgspec does not encode pendulum's subclass."""
    return datetime.fromisoformat(moment.isoformat()) if isinstance(moment, datetime) else None


def _emits(ti: Any) -> bool:
    """Ask what the provider's own listener asks."""
    listener = sys.modules[f"{_PLUGINS}.listener"]
    if policy_of := getattr(listener, "resolve_task_emission_policy", None):
        return bool(policy_of(operator=ti.task, dag_id=ti.dag_id, task_id=ti.task_id).emit)
    return bool(  # Before provider 2.19.
        listener.is_selective_lineage_enabled(ti.task)
        and not listener.is_operator_disabled(ti.task)
    )
