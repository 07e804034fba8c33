"""One look at whether a run's lineage is in. The sensor and its trigger share it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from airflow_snowlineage.collect.settle import settle_ready
from airflow_snowlineage.deployment import open_store, read_settings, store_url
from airflow_snowlineage.errors import SetupError, StoreError
from airflow_snowlineage.jobs.placement import Placement, announce, placement_of, require_same_store
from airflow_snowlineage.jobs.polling import poll_accounts
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store, is_absent
from airflow_snowlineage.store.records import WAITING, AttemptKey, Progress, Scope
from airflow_snowlineage.store.tasks import abandon, list_attempts, list_queries, progress

_ENDED = {"success", "failed", "skipped", "upstream_failed", "removed"}


@dataclass(frozen=True)
class Wait:
    is_over: bool
    news: str
    """For the log: what is awaited and until when, or how it ended."""


def look(scope: Scope, conn_ids: Sequence[str], sensors: Placement | None = None) -> Wait:
    """Raises SetupError where waiting cannot help. Any other fault is only news.

    :param sensors: For the trigger: the store that its sensor had.
    """
    settings = read_settings()
    try:
        if is_absent(store_url(settings)):
            require_same_store(sensors, "the triggerer", None)
        with open_store(settings) as store:
            require_same_store(sensors, "the triggerer", store)
            return _look(store, settings, scope, conn_ids)
    except StoreError as error:
        return Wait(is_over=False, news=f"{error} Trying again.")


def locate_store(scope: Scope) -> Placement:
    """For the sensor. Raises SetupError if the run's queries may be in another worker's store."""
    with open_store(read_settings()) as store:
        if split := announce(store):
            with store.reading() as conn:
                if not list_attempts(conn, scope):
                    raise split
        return placement_of(store)


def give_up_on_ended_tasks(scope: Scope, task_states: Mapping[str, str | None]) -> None:
    """A killed task never closes its attempt. Airflow knows that it ended, so do not wait."""

    def has_ended(key: AttemptKey) -> bool:
        name = key.task_id if key.map_index < 0 else f"{key.task_id}_{key.map_index}"
        return task_states.get(name) in _ENDED

    with open_store(read_settings()) as store, store.writing(alone=True) as conn:
        keys = [attempt.key for attempt in list_attempts(conn, scope) if attempt.is_open]
        abandon(conn, [key for key in keys if key and has_ended(key)])


def _look(store: Store, settings: Settings, scope: Scope, conn_ids: Sequence[str]) -> Wait:
    def standing() -> Progress:
        with store.reading() as conn:
            return progress(conn, scope, settings, datetime.now(UTC))

    # A run that wrote nothing needs no poll, and so no connection.
    settle_ready(store, settings, datetime.now(UTC))
    if (so_far := standing()).settled:
        return Wait(is_over=True, news=_describe(so_far))
    polls = poll_accounts(store, settings, conn_ids)
    if (so_far := standing()).settled:
        return Wait(is_over=True, news=_describe(so_far))

    used = _accounts_used(store, scope)
    is_served = bool(used) and used <= polls.results.keys()
    faults = [] if is_served else list(polls.faults.values())
    for fault in faults:
        if isinstance(fault, SetupError):
            raise fault
    return Wait(is_over=False, news=" ".join([_describe(so_far), *map(str, faults)]))


def _accounts_used(store: Store, scope: Scope) -> set[str]:
    with store.reading() as conn:
        attempt_ids = [attempt.id for attempt in list_attempts(conn, scope)]
        return {query.account for query in list_queries(conn, attempt_ids)}


def _describe(so_far: Progress) -> str:
    counts = ", ".join(f"{count} {state}" for state, count in so_far.counts.items() if count)
    if so_far.settled:
        return f"Every query is settled: {counts}." if counts else "This run recorded no query."
    if any(so_far.counts[state] for state in WAITING):
        awaited = "ACCESS_HISTORY"
    elif so_far.open_attempts:
        awaited = "tasks that are still running"
    else:
        awaited = "table columns or tagged statements to reach ACCOUNT_USAGE"
    until = (
        f", until {so_far.latest_by:%Y-%m-%d %H:%M} UTC at the latest" if so_far.latest_by else ""
    )
    return f"Waiting for {awaited}{until}. Queries: {counts or 'none yet'}."
