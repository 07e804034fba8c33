"""The ``--store`` option, and opening the store that a command works on."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import click

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.settings import Settings

if TYPE_CHECKING:
    from sqlalchemy import URL

    from airflow_snowlineage.store.database import Store


store_option = click.option(
    "--store",
    "location",
    metavar="PATH_OR_URL",
    help="A SQLite file or a postgresql:// URL. By default, the store in Airflow's settings.",
)


class NoStoreYetError(InputError):
    """Nothing has made the SQLite file that Airflow's settings name."""

    def __init__(self, path: str) -> None:
        super().__init__(
            f"There is no store yet at {path}. The first task to use Snowflake makes it, and so "
            "does `snowlineage load`. To use another, give --store."
        )
        self.path = path


@contextmanager
def opened_store(location: str | None, *, create: bool = False) -> Iterator[tuple[Store, Settings]]:
    """The store at ``location``, or else Airflow's.

    With a location Airflow is not imported, and settings come from ``AIRFLOW__SNOWLINEAGE__*``
    variables alone. A SQLite file must exist, unless ``create`` is set.
    """
    from airflow_snowlineage.store.database import Store, is_absent

    url: URL | str
    if location is None:
        quieten_airflow()
        from airflow_snowlineage import deployment

        settings = deployment.read_settings()
        url = deployment.store_url(settings)
        if not create and is_absent(url):
            raise NoStoreYetError(str(url.database))
    else:
        settings = Settings.from_environment()
        url = location if "://" in location else _file_url(Path(location).expanduser(), create)
    with Store.open(url) as store:
        yield store, settings


@contextmanager
def scratch_store() -> Iterator[tuple[Store, Settings]]:
    """An empty store, which is thrown away."""
    with (
        TemporaryDirectory() as folder,
        opened_store(str(Path(folder, "store.db")), create=True) as opened,
    ):
        yield opened


def quieten_airflow() -> None:
    """Call this before Airflow is imported, which is when it reads its log level.

    It also lets the command see the connections in Airflow's database.
    """
    os.environ.setdefault("AIRFLOW__LOGGING__LOGGING_LEVEL", "WARNING")
    from airflow_snowlineage.deployment import use_airflows_database

    use_airflows_database()


def _file_url(path: Path, create: bool) -> URL:
    from sqlalchemy import URL

    if not create and not path.exists():
        raise InputError(
            f"There is no store at {path}. Check the path, or make one with `snowlineage load`."
        )
    return URL.create("sqlite", database=str(path))
