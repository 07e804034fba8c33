"""The part of a poll that needs no Snowflake: derive what changed, and settle what is ready."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from sqlalchemy import Connection

from airflow_snowlineage.collect.derive import LEASE, derive, rules_have_changed
from airflow_snowlineage.collect.run_views import update_attempts
from airflow_snowlineage.collect.states import expire_unserved
from airflow_snowlineage.lineage.model import Dataset, Flow, Space
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store import statements
from airflow_snowlineage.store.accounts import StoredAccount, served_accounts
from airflow_snowlineage.store.database import (
    Meta,
    Store,
    batches,
    lease,
    note_work,
    taking_work,
    work_since,
)
from airflow_snowlineage.store.datasets import known_fields, want_fields
from airflow_snowlineage.store.derived import writes_of_attempts
from airflow_snowlineage.store.graph import FOREVER
from airflow_snowlineage.store.records import WAITING, QueryRow, TagSearch
from airflow_snowlineage.store.runs import (
    abandon_lost,
    give_up_tags,
    lost_attempts,
    mark_attempts_derived,
    publishers_since,
    ready_attempts,
    settle_attempts,
    stale_attempts,
)
from airflow_snowlineage.store.tasks import (
    accounts_used,
    lock_queries,
    mark_searched,
    save_queries,
    tags_to_search,
    waiting_queries,
)

Written = tuple[str, Flow, datetime]
"""An account, a flow, and when it was written."""

_Key = TypeVar("_Key")
_DORMANT_AFTER = timedelta(minutes=10)
_ATTEMPTS_AT_ONCE = 200


def settle_ready(store: Store, settings: Settings, now: datetime, *, wait: bool = False) -> int:
    """Returns how many attempts settled. With nothing to do, it only reads.

    :param wait: If another process is deriving, wait for it rather than leave the work to it.
    """
    with store.reading() as conn:
        lost = lost_attempts(conn, settings, now)
        served = served_accounts(conn)
    if lost:
        with store.writing(alone=True) as conn:
            abandon_lost(conn, lost, settings, now)
    while not _derive_stale(store, served, settings) and wait:
        time.sleep(1)
    settled = _settle(store, served, settings, now)
    if settled:
        settled += _settle(store, served, settings, now)  # Those that waited for them.
    return settled


def _derive_stale(store: Store, served: Mapping[str, StoredAccount], settings: Settings) -> bool:
    """False if another process is at it."""
    with store.reading() as conn:
        is_behind = work_since(conn, Meta.CHANGED) or rules_have_changed(conn, settings)
        if not (is_behind or stale_attempts(conn)):
            return True
    with lease(store, LEASE, datetime.now(UTC)) as taken:
        if not taken:
            return False
        with store.reading() as conn:
            stale = stale_attempts(conn)
        for ids in batches(stale, _ATTEMPTS_AT_ONCE):
            with store.writing(alone=True) as conn:
                statements.mark_attempts(conn, ids)
        with taking_work(store, Meta.CHANGED) as since:
            derive(store, settings, since)
            if since:
                with store.writing(alone=True) as conn:
                    note_work(conn, Meta.UNQUEUED, since)
                with store.reading() as conn:
                    publishers = set(publishers_since(conn, since)) - stale.keys()
                for ids in batches(sorted(publishers), _ATTEMPTS_AT_ONCE):
                    update_attempts(store, settings, ids)
        for ids in batches(stale, _ATTEMPTS_AT_ONCE):
            update_attempts(store, settings, ids)
            with store.reading() as conn:
                written = {
                    id_: [(account, w.flow, w.at) for account, own in writes.items() for w in own]
                    for id_, writes in writes_of_attempts(conn, ids).items()
                }
            due = await_schemas(store, served, settings, written)
            with store.writing(alone=True) as conn:
                mark_attempts_derived(conn, ((id_, stale[id_], due.get(id_)) for id_ in ids))
    return True


def _settle(
    store: Store, served: Mapping[str, StoredAccount], settings: Settings, now: datetime
) -> int:
    with store.reading() as conn:
        ready = ready_attempts(conn, served, settings, now)
    settled = 0
    for batch in batches(ready):
        with store.writing(alone=True) as conn:
            settled += settle_attempts(conn, batch, served, settings, now)
    return settled


def settle_overdue(store: Store, settings: Settings, now: datetime | None = None) -> int:
    """Expire the overdue queries that no account's polls will ask about. Returns how many.

    Call it after the polls. They stay watched, so adding the connection still brings their rows.
    """
    now = now or datetime.now(UTC)
    with store.reading() as conn:
        served = served_accounts(conn)
        dormant = {key for key, own in served.items() if _is_dormant(own, settings, now)}
        spared = {key: _tags_used_elsewhere(conn, served[key], settings, now) for key in dormant}
        overdue = [
            query.query_id
            for query in waiting_queries(conn, ended_before=now - settings.max_lag)
            if _is_unserved(query, served, dormant)
        ]
    for batch in batches(overdue):
        with store.writing(alone=True) as conn:
            still = [q for q in lock_queries(conn, batch).values() if q.state in WAITING]
            save_queries(conn, map(expire_unserved, still))
    for key, tags in spared.items():
        if tags:
            with store.writing(alone=True) as conn:
                mark_searched(conn, key, tags)
    if not served:
        with store.writing(alone=True) as conn:
            gap = "no connection was there to search for its tagged statements"
            give_up_tags(conn, gap, settings, now)
    settle_ready(store, settings, now)
    return len(overdue)


def _is_dormant(account: StoredAccount, settings: Settings, now: datetime) -> bool:
    """An account that only some DAG's sensor serves has no polls between that DAG's runs."""
    return (account.served_at or now) < now - 2 * settings.poll_interval - _DORMANT_AFTER


def _tags_used_elsewhere(
    conn: Connection, account: StoredAccount, settings: Settings, now: datetime
) -> list[TagSearch]:
    """Those whose attempts are known to have worked in other accounts, and not in this one."""
    return [
        tag
        for tag in tags_to_search(conn, account.key)
        if tag.is_last_search(settings, now)
        and (used := accounts_used(conn, tag.attempt_id) - {""})
        and used.isdisjoint(account.aliases)
    ]


def _is_unserved(query: QueryRow, served: Mapping[str, StoredAccount], dormant: set[str]) -> bool:
    if not query.account:
        missed_in = set(query.missed_in.split())
        return not served or (bool(missed_in) and served.keys() <= missed_in | dormant)
    return not any(query.account in account.aliases for account in served.values())


def await_schemas(
    store: Store,
    served: Mapping[str, StoredAccount],
    settings: Settings,
    written: Mapping[_Key, Sequence[Written]],
) -> dict[_Key, datetime]:
    """COLUMNS lags too, so have polls ask for columns that may have changed since it was read.

    Returns, for each key whose writes it lacks some columns of, when it must have them.
    """
    every = [each for own in written.values() for each in own if each[0]]
    with store.reading() as conn:
        known = {
            account: known_fields(
                conn, account, {flow.target for a, flow, _ in every if a == account}
            )
            for account in {account for account, _, _ in every}
        }
    wanted: dict[str, dict[Dataset, datetime]] = defaultdict(dict)
    due: dict[_Key, datetime] = {}
    for key, own in written.items():
        for account, flow, at in (each for each in own if each[0]):
            until = min(at, FOREVER) + settings.catalog_lag
            listed = {field.name for field in known[account].get(flow.target, ())}
            is_missing = flow.target.space is Space.RELATION and not listed.issuperset(flow.columns)
            polled = served.get(account)
            is_early = (
                polled and not polled.warning and polled.looked_at and polled.looked_at < until
            )
            datasets = [name for name, _ in flow.kinds] if is_early else []
            for name in (*datasets, *([flow.target] if is_missing else ())):
                if name.space is Space.RELATION:
                    wanted[account][name] = max(until, wanted[account].get(name, until))
            if is_early and is_missing:
                due[key] = max(until, due.get(key, until))
    for account, times in wanted.items():
        with store.writing(alone=True) as conn:
            want_fields(conn, account, times)
    return due
