"""The two shapes of deployment: one machine, and workers that share no directory."""

import shutil
from contextlib import ExitStack, contextmanager

from airflow_snowlineage.store.database import Store
from demo.processes import Server, free_port, stop
from tests.support.airflow import running_airflow
from tests.support.needs import redis_server
from tests.support.postgres import airflow_uri, running_postgres


@contextmanager
def one_machine(folder, dags, env):
    """LocalExecutor, and the default store. Yields Airflow and the store's URL."""
    airflow = running_airflow(folder, dags, env)
    url = f"sqlite:///{airflow.home}/snowlineage.db"
    Store.open(url).close()
    with airflow:
        yield airflow, url


@contextmanager
def two_workers(folder, dags, env):
    """CeleryExecutor, with the store in PostgreSQL. Each worker has a home and DAGs of its own."""
    with ExitStack() as stack:
        port = str(free_port())
        command = [redis_server(), "--bind", "127.0.0.1", "--port", port, "--save", ""]
        stack.callback(stop, [Server(command, env={}, log=folder / "redis.log")])
        postgres = stack.enter_context(running_postgres())
        metadata = postgres.new_database().set(drivername="postgresql+psycopg2")
        url = postgres.new_database()
        Store.open(url).close()
        settings = {
            "AIRFLOW_CONN_LINEAGE_STORE": airflow_uri(url),
            "AIRFLOW__CELERY__BROKER_URL": f"redis://127.0.0.1:{port}/0",
            "AIRFLOW__CELERY__OPERATION_TIMEOUT": "60",
            "AIRFLOW__CELERY__SYNC_PARALLELISM": "1",
            "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
            "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": str(metadata),
            "AIRFLOW__SNOWLINEAGE__STORE_CONN_ID": "lineage_store",
        }
        airflow = stack.enter_context(running_airflow(folder, dags, env | settings))
        for name in ("first", "second"):
            home = folder / name
            shutil.copytree(airflow.home / "dags", home / "dags")
            airflow.worker_homes.append(home)
            airflow.start(
                "celery worker",
                *("--celery-hostname", name, "--concurrency", "2"),
                *("--without-gossip", "--without-mingle"),
                env={"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__DAGS_FOLDER": str(home / "dags")},
            )
        yield airflow, url
