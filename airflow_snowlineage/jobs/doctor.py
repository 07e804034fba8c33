"""Every check of the set-up, in order. The command and the task share them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from airflow.sdk.configuration import conf
from sqlalchemy import URL

from airflow_snowlineage.collect.health import (
    Finding,
    Level,
    check_account,
    check_executor,
    check_option_names,
    check_store,
)
from airflow_snowlineage.deployment import open_store, read_settings
from airflow_snowlineage.errors import SnowlineageError
from airflow_snowlineage.formats import viewer
from airflow_snowlineage.hooks.openlineage import check_openlineage
from airflow_snowlineage.jobs import placement
from airflow_snowlineage.settings import SECTION, Settings
from airflow_snowlineage.store.database import Store

_CONTAINER_MARKS = ("/.dockerenv", "/run/.containerenv")


def run_checks(
    conn_ids: str | Sequence[str],
    named: AbstractContextManager[tuple[Store, Settings]] | None = None,
    *,
    is_task: bool = False,
) -> Iterator[Finding]:
    """:param named: Opens a store to check in place of the one in Airflow's settings."""
    in_file = conf.options(SECTION) if conf.has_section(SECTION) else []
    yield from check_option_names(in_file, os.environ)
    settings = read_settings()
    executor = check_executor(conf.get("core", "executor", fallback="") or "", settings)
    with ExitStack() as stack:
        try:
            if named:
                store, _ = stack.enter_context(named)
            else:
                store = stack.enter_context(open_store(settings))
            yield from check_store(store, settings)
        except SnowlineageError as error:
            yield Finding("store", Level.FAIL, str(error))
            if executor.level is not Level.OK:
                yield executor
            # The accounts can be checked all the same; what is learned of them is thrown away.
            scratch = f"{stack.enter_context(TemporaryDirectory())}/store.db"
            store = stack.enter_context(Store.open(URL.create("sqlite", database=scratch)))
        else:
            yield executor
            if not named:
                yield from _check_sharing(store, is_task)
        yield _check_listener(settings)
        yield from _check_accounts(store, settings, conn_ids)
    yield from check_openlineage(settings)
    yield _check_viewer()


def _check_sharing(store: Store, is_task: bool) -> Iterator[Finding]:
    theirs = placement.tasks_placement()
    try:
        if not is_task:
            placement.require_same_store(theirs, "this command", store)
        elif split := placement.announce(store):
            raise split
    except placement.SplitStoreError as error:
        yield Finding("sharing", Level.FAIL, str(error))
        return
    own = placement.placement_of(store)
    is_shared = theirs and theirs.store_id == own.store_id
    if theirs and is_shared and theirs.host != own.host:
        yield Finding("sharing", Level.OK, f"tasks on {theirs.host} use this same store")
    elif store.is_sqlite and _is_in_a_container():
        yield Finding(
            "sharing",
            Level.WARN,
            "the store is a file in a container, which Airflow's other containers may not see",
            placement.SHARE_ONE_STORE,
        )
    elif is_shared:
        yield Finding("sharing", Level.OK, "tasks use this same store")


def _is_in_a_container() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ or any(
        Path(mark).exists() for mark in _CONTAINER_MARKS
    )


def _check_listener(settings: Settings) -> Finding:
    from airflow.listeners.listener import get_listener_manager

    from airflow_snowlineage.capture import listener, patches

    if not get_listener_manager().pm.is_registered(listener):
        return Finding(
            "listener",
            Level.FAIL,
            "Airflow has not loaded the plugin, so no task's queries are recorded",
            "Install airflow-snowlineage beside Airflow; `airflow plugins` must list it.",
        )
    if packages := patches.unsupported():
        versions = " or ".join(f"{package} {version(package)}" for package in packages)
        return Finding(
            "listener",
            Level.FAIL,
            f"capture does not support {versions}, so some queries are not recorded",
            f"Upgrade airflow-snowlineage, or install an earlier {' and '.join(packages)}.",
        )
    if not settings.capture:
        return Finding(
            "listener",
            Level.WARN,
            "capture is off, so only SnowflakeLineageOperator's queries are recorded",
            f"Set [{SECTION}] capture = True.",
        )
    return Finding("listener", Level.OK, "loaded, and capture is on")


def _check_accounts(
    store: Store, settings: Settings, conn_ids: str | Sequence[str]
) -> Iterator[Finding]:
    from airflow_snowlineage.hooks import access_history

    for entry in access_history.entries(settings, conn_ids):
        try:
            yield from check_account(store, access_history.account(store, entry), settings)
        except SnowlineageError as error:
            yield Finding("connection", Level.FAIL, str(error))


def _check_viewer() -> Finding:
    if missing := viewer.missing_libraries():
        detail = f"{', '.join(missing)} is not installed, so pages list edges and draw none"
        return Finding("viewer", Level.WARN, detail, viewer.MISSING_LIBRARIES_FIX)
    return Finding("viewer", Level.OK, "its libraries are installed")
