"""How long things take to reach Snowflake's views, and so when a visit is worth its cost."""

from __future__ import annotations

from datetime import datetime, timedelta

from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.records import WAITING, QueryState
from airflow_snowlineage.store.tracking import Tag, Tracked

DOCUMENTED_LAG = timedelta(hours=3)
"""ACCESS_HISTORY's, whatever ``max_lag`` is set to."""

WATCH_EXPIRED_FOR = timedelta(days=7)
"""The longest that a statement can run."""

_RIDE_ALONG_FOR = timedelta(days=1)
_BACKOFF = 4


def history_lag(settings: Settings) -> timedelta:
    """QUERY_HISTORY's."""
    return min(settings.max_lag, timedelta(minutes=45))


def catalog_lag(settings: Settings) -> timedelta:
    """That of VIEWS and COLUMNS."""
    return min(settings.max_lag, timedelta(minutes=90))


def soonest(settings: Settings) -> timedelta:
    """A visit sooner than this after a statement would most likely be wasted."""
    return min(settings.poll_interval / 3, settings.max_lag / 3, timedelta(minutes=10))


def query_is_due(query: Tracked, account: str, settings: Settings, now: datetime) -> bool:
    """Whether a watched query is reason enough for a visit. The others just ride along."""
    was_missed = account in query.missed_in.split()
    if query.state in WAITING:
        return not was_missed and now >= query.ended_at + soonest(settings)
    if query.state is not QueryState.EXPIRED:
        return False
    if not was_missed or query.looked_at is None:
        return True
    # Each look comes four times as late as the last: at 3 hours, 12 hours, 2 days and 8 days.
    waited = max(query.looked_at - query.ended_at, timedelta(seconds=1))
    return now >= query.ended_at + _BACKOFF * waited


def is_worth_asking(query: Tracked, account: str, settings: Settings, now: datetime) -> bool:
    """Whether a watched query joins a visit. An old one would widen every scan for days."""
    is_old = query.state is QueryState.EXPIRED and now > query.ended_at + _RIDE_ALONG_FOR
    return not is_old or query_is_due(query, account, settings, now)


def tag_is_due(tag: Tag, looked_at: datetime | None, settings: Settings, now: datetime) -> bool:
    if tag.ended_at is None:
        return False
    if is_last_search(tag, settings, now):
        return True
    may_be_news = looked_at is None or looked_at < tag.ended_at + history_lag(settings)
    return may_be_news and now >= tag.ended_at + soonest(settings)


def is_last_search(tag: Tag, settings: Settings, now: datetime) -> bool:
    return tag.ended_at is not None and now > tag.ended_at + settings.max_lag
