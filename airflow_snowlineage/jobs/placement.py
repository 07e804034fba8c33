"""Notice when Airflow's processes do not all open the same store.

Each would otherwise find its own store empty, and answer that nothing was recorded. Our tasks
keep their store's ID in an Airflow Variable, which every process can read.
"""

from __future__ import annotations

import logging
import socket
from collections.abc import Callable
from typing import cast

import msgspec
from airflow.sdk import Variable
from airflow.sdk.configuration import conf

from airflow_snowlineage.collect.health import Level, check_executor
from airflow_snowlineage.deployment import is_in_a_task, read_settings
from airflow_snowlineage.errors import SetupError
from airflow_snowlineage.settings import SECTION
from airflow_snowlineage.store.database import Store

log = logging.getLogger(__name__)

VARIABLE = "snowlineage_store"
SHARE_ONE_STORE = (
    f"Give every Airflow process the same PostgreSQL store in [{SECTION}] store_conn_id. On one "
    f"machine, a [{SECTION}] store_path on a volume that all containers mount will do."
)


class Placement(msgspec.Struct, frozen=True):
    """The store that a task had."""

    store_id: str
    store: str
    host: str

    def __str__(self) -> str:
        return f"{self.store} on {self.host} (ID {self.store_id[:8]})"


class SplitStoreError(SetupError):
    def __init__(self, theirs: Placement, who: str, own: Store | None) -> None:
        has = f"another, {placement_of(own)}" if own else "none"
        super().__init__(
            f"The lineage store is split. Tasks last used {theirs}, but {who} has {has}. "
            f"{SHARE_ONE_STORE} If you have just moved the store, run the collector once, or "
            f"delete the Airflow Variable {VARIABLE}."
        )


def placement_of(store: Store) -> Placement:
    return Placement(store.id, str(store), socket.gethostname())


def tasks_placement() -> Placement | None:
    """None until one of our tasks has run, and where Variables cannot be read."""
    try:
        return msgspec.json.decode(_read_variable() or "null", type=Placement | None)
    except Exception:
        log.debug("Cannot read the Variable %s", VARIABLE, exc_info=True)
        return None


def _read_variable() -> str | None:
    if is_in_a_task():
        return cast("str | None", Variable.get(VARIABLE, None))
    # Variable.get would print a traceback on a machine that has no route to the database.
    from airflow.secrets.metastore import MetastoreBackend

    return MetastoreBackend().get_variable(VARIABLE)


def require_same_store(theirs: Placement | None, who: str, own: Store | None) -> None:
    if theirs and not (own and own.id == theirs.store_id):
        raise SplitStoreError(theirs, who, own)


def announce(store: Store) -> SplitStoreError | None:
    """From a task, say which store it has. Gives an error if the last task had a file elsewhere."""
    last, own = tasks_placement(), placement_of(store)
    if last and last.store_id == own.store_id:
        return None
    try:
        description = "Kept by airflow-snowlineage, to notice a process that has another store."
        Variable.set(VARIABLE, msgspec.json.encode(own).decode(), description)
    except Exception:
        log.debug("Cannot set the Variable %s", VARIABLE, exc_info=True)
    # On the same machine, or under other settings, a new ID is a store that someone replaced.
    if last and store.is_sqlite and last.host != own.host:
        return SplitStoreError(last, "this worker", store)
    return None


def warn_of_executor(log_error: Callable[[str], None]) -> None:
    """Before there is any evidence, the executor may show that workers cannot share a file."""
    finding = check_executor(conf.get("core", "executor", fallback="") or "", read_settings())
    if finding.level is not Level.OK:
        log_error(f"{finding.detail} {finding.fix}")
