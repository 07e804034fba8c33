"""The way in to the catalog for Python code."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from sqlalchemy import URL

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store, is_absent


def open_catalog(
    store: str | os.PathLike[str] | None = None, *, visible_dags: Iterable[str] | None = None
) -> Catalog:
    """Open the catalog. Close it, or use it in a ``with`` statement.

    :param store: A SQLite file or a ``postgresql://`` URL. By default, the store in Airflow's
        settings; only then is Airflow imported.
    :param visible_dags: Answer as if no other DAG had ever run.
    """
    if isinstance(visible_dags, str):
        raise InputError(f"visible_dags is one string. Give a list, such as [{visible_dags!r}].")
    url: URL | str
    settings = Settings()
    if store is None:
        from airflow_snowlineage import deployment

        deployment.use_airflows_database()
        settings = deployment.read_settings()
        url = deployment.store_url(settings)
    elif "://" in os.fspath(store):
        url = os.fspath(store)
    else:
        url = URL.create("sqlite", database=str(Path(store).expanduser()))
    if isinstance(url, URL) and is_absent(url):
        raise InputError(
            f"There is no store at {url.database}. Check the path, run a task that uses "
            "Snowflake, or make one with `snowlineage load`."
        )
    visible = None if visible_dags is None else frozenset(visible_dags)
    return Catalog(Store.open(url), visible, settings=settings)
