"""The app as Airflow hosts it: with Airflow's login, its rules for DAGs, and its settings."""

from __future__ import annotations

import uuid
from typing import Annotated

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import get_user
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.taskinstancehistory import TaskInstanceHistory
from airflow.utils.session import create_session
from airflow.utils.state import State
from fastapi import Depends, FastAPI
from sqlalchemy import URL, func, select

from airflow_snowlineage import deployment
from airflow_snowlineage.catalog.runs import AirflowRun, TaskTry
from airflow_snowlineage.jobs.placement import require_same_store, tasks_placement
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import Scope
from airflow_snowlineage.ui.app import create_app
from airflow_snowlineage.ui.readers import Reader, SharedStore

_EARLIER_RUNS = 1000


def hosted_app() -> FastAPI:
    return create_app(
        SharedStore(_locate_store, _check_store),
        log_in=get_user,
        identify=_identify,
        find_run=_find_run,
    )


def _locate_store() -> tuple[URL, Settings]:
    settings = deployment.read_settings()
    return deployment.store_url(settings), settings


def _check_store(store: Store | None) -> None:
    require_same_store(tasks_placement(), "the API server", store)


def _identify(user: Annotated[BaseUser, Depends(get_user)]) -> Reader:
    manager = get_auth_manager()

    def may_read(dag_id: str, entity: DagAccessEntity | None = None) -> bool:
        details = DagDetails(id=dag_id, team_name=DagModel.get_team_name(dag_id))
        return manager.is_authorized_dag(
            method="GET", access_entity=entity, details=details, user=user
        )

    permitted = frozenset(manager.get_authorized_dag_ids(user=user))
    # Auth managers cannot be asked "every DAG?". Leave to read each DAG that exists is not enough,
    # as it may have been granted one by one; so ask too about a DAG that no rule can name.
    reads_everything = len(permitted) >= _count_dags() and may_read(uuid.uuid4().hex)
    return Reader(
        dags=None if reads_everything else permitted,
        # SQL can hold secrets. Whoever may read a task's log can already see it there.
        may_read_sql=lambda dag_id: may_read(dag_id, DagAccessEntity.TASK_LOGS),
    )


def _count_dags() -> int:
    with create_session(scoped=False) as session:
        return session.scalar(select(func.count(DagModel.dag_id))) or 0


def _find_run(scope: Scope) -> AirflowRun | None:
    runs = select(DagRun).filter_by(dag_id=scope.dag_id).order_by(DagRun.id.desc())
    own = runs.with_only_columns(DagRun.id, DagRun.run_id, DagRun.created_at, DagRun.state)
    if scope.run_id is not None:
        own = own.where(DagRun.run_id == scope.run_id)
    within = {"task_id": scope.task_id, "map_index": scope.map_index}
    with create_session(scoped=False) as session:
        run = session.execute(own.limit(1)).first()
        if run is None:
            return AirflowRun() if scope.run_id is None else None
        tries = (
            select(table.task_id, table.map_index, table.try_number, table.state)
            .filter_by(dag_id=scope.dag_id, run_id=run.run_id)
            .filter_by(**{name: value for name, value in within.items() if value is not None})
            for table in (TaskInstance, TaskInstanceHistory)
        )
        tasks, past = (tuple(map(TaskTry._make, session.execute(find))) for find in tries)
        before = runs.with_only_columns(DagRun.run_id).where(DagRun.id < run.id)
        earlier = tuple(session.scalars(before.limit(_EARLIER_RUNS)))
    is_active = run.state not in State.finished_dr_states
    return AirflowRun(
        run_id=run.run_id,
        created_at=run.created_at,
        is_unfinished=is_active and any(task.state not in State.finished for task in tasks),
        tasks=tasks,
        past_tries=past,
        earlier=earlier,
    )
