"""This Airflow deployment's settings and store, from any of its processes or from the command."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from airflow.sdk import Connection
from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import AirflowNotFoundException

from airflow_snowlineage.errors import SetupError
from airflow_snowlineage.settings import SECTION, Settings

if TYPE_CHECKING:
    from sqlalchemy import URL

    from airflow_snowlineage.store.database import Store

_PROCESS_CONTEXT = "_AIRFLOW_PROCESS_CONTEXT"


def read_settings() -> Settings:
    return Settings.read(lambda name: conf.get(SECTION, name, fallback=None))


def is_in_a_task() -> bool:
    """Or in a trigger: in any process that asks Airflow's supervisor, not its database."""
    task_runner = sys.modules.get("airflow.sdk.execution_time.task_runner")
    return getattr(task_runner, "SUPERVISOR_COMMS", None) is not None


def use_airflows_database() -> None:
    """Outside a task, Airflow looks for connections in its database only when told to, thus."""
    if not is_in_a_task():
        os.environ.setdefault(_PROCESS_CONTEXT, "server")


def get_connection(conn_id: str, *, named_by: str) -> Connection:
    """Look a connection up. ``named_by`` tells the user where to change its ID."""
    try:
        connection: Connection = Connection.get(conn_id)
    except AirflowNotFoundException:
        raise SetupError(
            f"Airflow has no connection {conn_id!r}. Add it (airflow connections add, or "
            f"Admin > Connections), or name another in {named_by}.{_unread_database()}"
        ) from None
    return connection


def _unread_database() -> str:
    """Airflow says that a connection does not exist where it merely could not look."""
    if is_in_a_task() or os.environ.get(_PROCESS_CONTEXT) != "server":
        return ""
    try:
        from airflow.secrets.metastore import MetastoreBackend

        MetastoreBackend().get_connection("")
    except Exception:
        return (
            " This process cannot read Airflow's database, though. If the connection is there, "
            "run this where the scheduler runs, or run the checks as a task with doctor_dag()."
        )
    return ""


def store_url(settings: Settings) -> URL:
    from sqlalchemy import URL

    if not settings.store_conn_id:
        home = Path(os.path.expandvars(os.environ.get("AIRFLOW_HOME", "~/airflow"))).expanduser()
        return URL.create(
            "sqlite",
            database=str(home / Path(settings.store_path or "snowlineage.db").expanduser()),
        )

    connection = get_connection(settings.store_conn_id, named_by=f"[{SECTION}] store_conn_id")
    if connection.conn_type not in {"postgres", "postgresql"}:
        raise SetupError(
            f"[{SECTION}] store_conn_id names {settings.store_conn_id!r}, whose type is "
            f"{connection.conn_type!r}. Name a connection of type 'postgres'."
        )
    extra = connection.extra_dejson
    return URL.create(
        "postgresql+psycopg",
        username=connection.login,
        password=connection.password,
        host=connection.host,
        port=connection.port,
        database=connection.schema,
        query={name: str(extra[name]) for name in _POSTGRES_EXTRAS if name in extra},
    )


def open_store(settings: Settings) -> Store:
    # Imported here so that a task that never uses Snowflake never loads the store.
    from airflow_snowlineage.store.database import Store

    return Store.open(store_url(settings))


_POSTGRES_EXTRAS = ("schema", "sslmode", "sslcert", "sslkey", "sslrootcert", "sslcrl", "options")
