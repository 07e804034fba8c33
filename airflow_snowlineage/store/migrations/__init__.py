"""The store's format: which version a database has, and how to bring it up to date.

Each file in ``versions/`` is named ``NNNN_subject.py`` after its revision. That lets a store be
created or opened without importing alembic, for which a task has no time to wait.
"""

from __future__ import annotations

import threading
import uuid
from functools import cache
from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, PrimaryKeyConstraint, String, Table

from airflow_snowlineage.errors import StoreError
from airflow_snowlineage.store.tables import meta, metadata

VERSION_TABLE = "snowlineage_version"

_FOLDER = Path(__file__).parent
_ALEMBIC = threading.Lock()  # It keeps the running migration in module globals.


@cache
def known_versions() -> tuple[str, ...]:
    """Oldest first."""
    return tuple(sorted(path.name[:4] for path in (_FOLDER / "versions").glob("[0-9]*.py")))


def stored_version(conn: Connection) -> str | None:
    if not conn.dialect.has_table(conn, VERSION_TABLE):
        return None
    version: str | None = conn.exec_driver_sql(f"SELECT version_num FROM {VERSION_TABLE}").scalar()
    return version


def is_current(conn: Connection, place: str) -> bool:
    """Whether no migration is needed. Refuses what we must not touch."""
    version = stored_version(conn)
    if version is None:
        if conn.dialect.name == "sqlite" and conn.dialect.get_table_names(conn):
            raise StoreError(
                f"{place} is another program's database, not a lineage store. Name another file."
            )
    elif version not in known_versions():
        raise StoreError(
            f"The store at {place} has format {version}, and this release knows formats up to "
            f"{known_versions()[-1]}. Upgrade airflow-snowlineage here. The store is unchanged."
        )
    return version == known_versions()[-1]


def create(conn: Connection) -> None:
    """Give an empty database what all the migrations would, inside the caller's transaction."""
    version = Table(
        VERSION_TABLE,
        MetaData(),
        Column("version_num", String(32), nullable=False),
        PrimaryKeyConstraint("version_num", name=f"{VERSION_TABLE}_pkc"),
    )
    metadata.create_all(conn, checkfirst=False)
    conn.execute(meta.insert(), {"key": "id", "value": f'"{uuid.uuid4().hex}"'})
    version.create(conn, checkfirst=True)
    conn.execute(version.insert(), {"version_num": known_versions()[-1]})


def upgrade(conn: Connection, version: str = "head") -> None:
    """Run the migrations inside the caller's transaction, so that all happen or none."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": conn})
    config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
    with _ALEMBIC:
        command.upgrade(config, version)
