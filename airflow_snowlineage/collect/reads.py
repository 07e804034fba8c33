"""Collecting reads: the daily sums, and what tasks' SELECTs read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from itertools import chain, islice

from msgspec.structs import replace

from airflow_snowlineage.collect.fetch import CLOCK_SLACK, FETCH_SIZE, Fetcher, nearby_groups
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.history import reads, sql
from airflow_snowlineage.history.faults import QueryTimeoutError
from airflow_snowlineage.history.snowflake import Session, Values
from airflow_snowlineage.history.sql import HISTORY_KEPT, Window
from airflow_snowlineage.lineage.model import parse_name
from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.lineage.usage import Reading, ReadSums
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accounts import (
    Covers,
    Span,
    add_span,
    days_touched,
    list_coverage,
    read_account,
    trusted_users,
    whole_days,
)
from airflow_snowlineage.store.database import Store, batches
from airflow_snowlineage.store.datasets import want_views
from airflow_snowlineage.store.gaps import note_patterns, patterns_in, replace_patterns, stored_gaps
from airflow_snowlineage.store.reads import (
    PackedReads,
    ReadDay,
    cover_days,
    delete_reads,
    forget_unnamed,
    list_days,
    save_day,
    save_reads,
    unfetched_reads,
)
from airflow_snowlineage.store.records import key_in

_DAY = timedelta(days=1)
_DAYS_A_POLL = 3
_BETWEEN_FILES = timedelta(hours=1)
_NARROWEST = timedelta(minutes=45)


def sum_due_days(store: Store, session: Session, settings: Settings, now: datetime) -> None:
    """Sum the days that have ended, and any hole among those summed. The first poll sums one."""
    now = min(now, session.clock())
    last = _last_whole_day(settings, now)
    with store.reading() as conn:
        begun = [own for own in list_days(conn, session.account.key) if not own.from_file]
    done = {own.day for own in begun if own.is_whole}
    first = max(min([last, *(own.day for own in begun)]), _oldest_kept(settings, now))
    for day in [day for day in reversed(_days(first, last)) if day not in done][:_DAYS_A_POLL]:
        sum_day(store, session, settings, day, now)


def sum_days(
    store: Store,
    session: Session,
    settings: Settings,
    wanted: Window,
    now: datetime,
    *,
    restart: bool = False,
) -> Iterator[date]:
    """Sum each day that the window touches, newest first, but for those already done."""
    done = set() if restart else _summed_days(store, session)
    first, last = (at.astimezone(UTC).date() for at in (wanted.start, wanted.end - time.resolution))
    now = min(now, session.clock())
    for day in reversed(_days(max(first, _oldest_kept(settings, now)), last)):
        if day not in done:
            sum_day(store, session, settings, day, now)
            yield day


def save_exported_reads(
    store: Store, account: str, sums: ReadSums, settings: Settings, *, is_whole: bool = True
) -> list[date]:
    """Return the days that are now covered, of those that the files touch.

    :param is_whole: False if reads may be missing. The rest count, but no day is covered.
    """
    by_day: dict[date, list[Reading]] = defaultdict(list)
    for reading in _kept(sums, settings):
        by_day[reading.day].append(reading)
    touched = sorted({d for a, b in sums.spans for d in days_touched(a, b + time.resolution)})
    # The export was made before now, and rows were then still to come for its last hours.
    complete = datetime.now(UTC) - settings.max_lag
    spans = [Span(account, start, min(end, complete)) for start, end in _joined(sums.spans)]
    spans *= is_whole
    with store.writing(alone=True) as conn:
        note_patterns(conn, account, settings, touched)
    for day in touched:
        _save(store, ReadDay(account, day, False, from_file=True), by_day[day])
    with store.writing(alone=True) as conn:
        for _, start, end, _ in spans:
            add_span(conn, Covers.EXPORTS, account, start, end)
        exported = list_coverage(conn, Covers.EXPORTS, account) if spans else []
        covered = sorted(whole_days(exported).intersection(touched))
        cover_days(conn, account, covered)
        replace_patterns(conn, account, settings, whole_days(spans))
        if account and is_whole:
            forget_unnamed(conn, touched)
    return covered


def _joined(spans: Iterable[tuple[datetime, datetime]]) -> list[tuple[datetime, datetime]]:
    """One export may come in several files, each beginning about where another ends."""
    joined: list[tuple[datetime, datetime]] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1] + _BETWEEN_FILES:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def prune_reads(store: Store, before: date, *, dry_run: bool = False) -> int:
    """Delete the sums of earlier days. Returns how many days had any."""
    with store.reading() as conn:
        old = sorted({own.day for own in list_days(conn) if own.day < before})
    for day in () if dry_run else old:
        with store.writing(alone=True) as conn:
            delete_reads(conn, before=day + _DAY)
    return len(old)


def sum_day(store: Store, session: Session, settings: Settings, day: date, now: datetime) -> None:
    account, start = session.account.key, datetime.combine(day, time(), UTC)
    with store.writing(alone=True) as conn:
        trusted = trusted_users(conn, account, settings)
        note_patterns(conn, account, settings, [day])
        patterns = patterns_in((g for g in stored_gaps(conn, account) if g.at == start), settings)
    rows = _fetch(session, Window(start, start + _DAY), settings, with_writes=bool(patterns))
    counted = (row for row in rows if _counts_as_a_read(row["WRITTEN_NAME"], patterns))
    readings = _kept(filter(None, (_reading(row, trusted) for row in counted)), settings)
    _save(store, ReadDay(account, day, day <= _last_whole_day(settings, now)), readings)


def _counts_as_a_read(written: str | None, patterns: Iterable[Settings]) -> bool:
    """A write into what the patterns leave out is not stored, so only the sums show its sources."""
    if written is None:
        return True
    return "://" not in written and not all(p.wants_object(parse_name(written)) for p in patterns)


def _fetch(
    session: Session, window: Window, settings: Settings, *, with_writes: bool
) -> Iterator[Values]:
    """A window that times out is halved. Each query is in one half, so the counts add up."""
    try:
        rows = iter(session.stream(reads.sums(window, settings, with_writes=with_writes)))
        first = list(islice(rows, 1))  # The statement has ended by the time that a row comes.
    except QueryTimeoutError:
        middle = window.start + (window.end - window.start) / 2
        if middle - window.start < _NARROWEST:
            raise
        for half in (Window(window.start, middle), Window(middle, window.end)):
            yield from _fetch(session, half, settings, with_writes=with_writes)
    else:
        yield from chain(first, rows)


def _reading(values: Values, trusted: Collection[str]) -> Reading | None:
    """Anyone can write a tag that names a task, so only a trusted user's is believed."""
    reading = reads.parse_sum(values)
    if reading and reading.reader.user in trusted and (key := key_in(f"{values['TASK']}/-1/1/any")):
        reader = replace(reading.reader, dag_id=key.dag_id, task_id=key.task_id)
        return replace(reading, reader=reader)
    return reading


def _kept(readings: Iterable[Reading], settings: Settings) -> Iterable[Reading]:
    return (own for own in readings if settings.wants_object(own.dataset.parts))


def _save(store: Store, day: ReadDay, readings: Iterable[Reading]) -> None:
    packed = PackedReads(day.account, readings)
    with store.writing(alone=True) as conn:
        save_day(conn, day, packed)


def _summed_days(store: Store, session: Session) -> set[date]:
    with store.reading() as conn:
        days = list_days(conn, session.account.key)
    return {own.day for own in days if own.is_summed}


def _last_whole_day(settings: Settings, now: datetime) -> date:
    return (now - settings.max_lag).astimezone(UTC).date() - _DAY


def _oldest_kept(settings: Settings, now: datetime) -> date:
    days = min(settings.retention_days or HISTORY_KEPT.days, HISTORY_KEPT.days - 1)
    return (now - timedelta(days=days)).astimezone(UTC).date()


def _days(first: date, last: date) -> list[date]:
    return [first + count * _DAY for count in range((last - first).days + 1)]


_MOST_IN_A_POLL = 5 * FETCH_SIZE
_SAVED_AT_ONCE = 400


def fetch_task_reads(store: Store, session: Session, settings: Settings, now: datetime) -> None:
    account, fetcher = session.account.key, Fetcher(session, settings, now)
    with store.reading() as conn:
        wanted = unfetched_reads(conn, read_account(conn, account).aliases, _MOST_IN_A_POLL)

    for some in batches(wanted, FETCH_SIZE):
        windows = {
            read.query_id: Window(read.started_at - CLOCK_SLACK, read.ended_at + CLOCK_SLACK)
            for read in some
        }
        found: dict[str, list[Reading]] = {}
        for query_ids, window in nearby_groups(windows):
            for values in fetcher.scan(partial(sql.reads, query_ids), window):
                # One query can have several rows.
                found.setdefault(values["QUERY_ID"], []).extend(_readings(values))
        # A statement that names no table never gets a row.
        overdue = (read.query_id for read in some if now > read.ended_at + settings.max_lag)
        _save_task_reads(store, account, {query_id: [] for query_id in overdue} | found)


def _readings(values: Values) -> list[Reading]:
    sums = ReadSums()
    with suppress(InputError):  # One row that makes no sense must not stop the others for good.
        sums.add(parse_row(values))
    return list(sums)


def _save_task_reads(store: Store, account: str, found: Mapping[str, list[Reading]]) -> None:
    for some in batches(found.items(), _SAVED_AT_ONCE):
        with store.writing(alone=True) as conn:
            save_reads(conn, account, dict(some))
            want_views(conn, account, ((r.dataset, r.kind) for _, own in some for r in own))
