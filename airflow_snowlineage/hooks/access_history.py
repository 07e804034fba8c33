"""From Airflow's Snowflake connections to the accounts that polls poll."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from airflow.sdk import Connection

from airflow_snowlineage.deployment import get_connection
from airflow_snowlineage.errors import SetupError
from airflow_snowlineage.formats.openlineage import dataset_namespace
from airflow_snowlineage.history.snowflake import Account
from airflow_snowlineage.settings import SECTION, Settings
from airflow_snowlineage.store.accounts import key_for
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import account_key

if TYPE_CHECKING:
    from snowflake.connector import SnowflakeConnection

_DEFAULT = ("snowflake_default",)
_NAMED_BY = f"[{SECTION}] conn_ids, or the conn_ids argument"


def entries(settings: Settings, conn_ids: str | Sequence[str] | None = None) -> Sequence[str]:
    """The connections asked for, or else the configured ones. Each is ``ID`` or ``ID=READER``."""
    asked = (conn_ids,) if isinstance(conn_ids, str) and conn_ids else conn_ids
    return asked or settings.conn_ids or _DEFAULT


def accounts(
    store: Store, settings: Settings, conn_ids: str | Sequence[str] | None = None
) -> list[Account]:
    """One for each account. Where two connections share an account, the first serves it."""
    found: dict[str, Account] = {}
    for entry in entries(settings, conn_ids):
        served = account(store, entry)
        found.setdefault(served.key, served)
    return list(found.values())


def account(store: Store, entry: str) -> Account:
    """The tasks' connection names the account and its datasets; the reader's logs in."""
    tasks_id, _, reader_id = (part.strip() for part in entry.partition("="))
    connection = _snowflake_connection(tasks_id)
    if reader_id:
        _snowflake_connection(reader_id)
    name = _extra(connection, "account")
    if not name:
        raise SetupError(
            f"Connection {tasks_id!r} names no Snowflake account. Set `account` in its extra."
        )
    place = name, _extra(connection, "region"), _extra(connection, "host")
    namespace = dataset_namespace(*place)
    return Account(
        key=key_for(store, account_key(*place), namespace),
        namespace=namespace,
        conn_id=reader_id or tasks_id,
        connect=partial(_connect, reader_id or tasks_id),
    )


def as_tasks(served: Account, entry: str) -> Account:
    """The same account, logging in as its tasks do, and watched by capture as they are."""
    tasks_id = entry.partition("=")[0].strip()
    return replace(served, conn_id=tasks_id, connect=partial(_connect, tasks_id, watched=True))


def snowflake_conn_ids(candidates: Iterable[str]) -> list[str]:
    """Those of the candidates that are Snowflake connections."""
    found = []
    for conn_id in candidates:
        try:
            _snowflake_connection(conn_id)
        except SetupError:
            continue
        found.append(conn_id)
    return found


def _snowflake_connection(conn_id: str) -> Connection:
    connection = get_connection(conn_id, named_by=_NAMED_BY)
    if connection.conn_type != "snowflake":
        raise SetupError(
            f"Connection {conn_id!r} is of type {connection.conn_type!r}. Name one of type "
            f"'snowflake' in {_NAMED_BY}."
        )
    return connection


def _extra(connection: Connection, name: str) -> str | None:
    extra = connection.extra_dejson
    # The Snowflake provider still accepts the prefixed spelling.
    value = extra.get(name, extra.get(f"extra__snowflake__{name}"))
    return str(value) if value else None


def _connect(conn_id: str, *, watched: bool = False) -> SnowflakeConnection:
    from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook

    connection = SnowflakeHook(snowflake_conn_id=conn_id).get_conn()
    connection.snowlineage_ignore = not watched  # type: ignore[attr-defined]
    return connection
