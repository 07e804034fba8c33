"""Keeping up with every write in an account, for ``collect = account``.

The watermark is the time before which every statement that ended has been fetched. It stays
``max_lag`` behind, so each poll lists the writes since then, and fetches those that are new.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta

from sqlalchemy import Connection

from airflow_snowlineage.collect.derive import day_of
from airflow_snowlineage.collect.fetch import (
    FETCH_SIZE,
    Fetcher,
    FetchResult,
    around,
    nearby_groups,
)
from airflow_snowlineage.collect.ingest import ingest
from airflow_snowlineage.collect.reads import sum_day
from airflow_snowlineage.history import sql
from airflow_snowlineage.history.faults import StandardEditionError
from airflow_snowlineage.history.outcomes import Transaction
from airflow_snowlineage.history.snowflake import Values
from airflow_snowlineage.history.sql import Window
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accounts import (
    Covers,
    FetchedWrite,
    add_span,
    days_touched,
    forget_writes,
    holes,
    known_writes,
    list_coverage,
    note_writes,
    open_writes,
    read_account,
    update_account,
    write_spans,
)
from airflow_snowlineage.store.database import Store, batches
from airflow_snowlineage.store.gaps import new_to_patterns, note_patterns
from airflow_snowlineage.store.reads import reopen_days
from airflow_snowlineage.store.statements import statement_counts

_DAY = timedelta(days=1)
_RECHECK_AFTER = timedelta(days=2)
"""By default, Snowflake lets a statement run for this long."""
_STEP = timedelta(hours=6)
_CATCH_UP_SECONDS = 20 * 60
"""After an outage, a poll works for this long and leaves the rest to the next."""


def keep_up(store: Store, fetcher: Fetcher) -> int:
    """Fetch and store what has been written since the watermark. Returns how many statements."""
    key, settings = fetcher.account, fetcher.settings
    # By Snowflake's clock at most: a watermark in the future would skip writes for good.
    now = min(fetcher.at, fetcher.session.clock())
    complete = now - settings.max_lag
    with store.writing() as conn:
        start = max(read_account(conn, key).writes_until or complete, now - sql.HISTORY_KEPT)
        update_account(conn, key, writes_until=start)

    count = sum(_fetch_new(store, fetcher, *group) for group in _unfinished(store, fetcher, start))
    deadline = time.monotonic() + _CATCH_UP_SECONDS
    while start < now:
        end = min(start + _STEP, now)
        count += _fetch_new(store, fetcher, None, Window(start, end))
        if fetcher.is_standard_edition(since=start):
            raise StandardEditionError(fetcher.session.account.conn_id)
        if (watermark := min(end, complete)) > start:
            _move_watermark(store, fetcher, start, watermark)
        start = end
        if time.monotonic() > deadline:
            break
    return count


def fill_a_hole(store: Store, fetcher: Fetcher) -> int:
    """Fetch the newest day of the writes missing between a backfill and the polls."""
    with store.reading() as conn:
        missing = holes(write_spans(conn, fetcher.account))
    oldest = fetcher.at - _kept_for(fetcher.settings)
    if not missing or missing[-1].end <= oldest:
        return 0
    window = Window(max(missing[-1].start, missing[-1].end - _DAY, oldest), missing[-1].end)
    count = _fetch_new(store, fetcher, None, window)
    with store.writing(alone=True) as conn:
        note_collected(conn, fetcher, window)
    return count


def recheck_a_day(store: Store, fetcher: Fetcher) -> int:
    """Read a day a second time, for long queries and for rows that came after ``max_lag``."""
    key, settings, now = fetcher.account, fetcher.settings, fetcher.at
    with store.writing(alone=True) as conn:
        if not (done := list_coverage(conn, Covers.RECHECKED, key)):
            # The first poll sums the day before its own, so that is the first to recheck.
            first = day_of(now - settings.max_lag) - _DAY
            add_span(conn, Covers.RECHECKED, key, first - _DAY, first)
            return 0
    start = max(done[-1].end, day_of(now - _kept_for(settings)) + _DAY)
    if now < start + _DAY + _RECHECK_AFTER:
        return 0
    count = _fetch_new(store, fetcher, None, Window(start, start + _DAY), again=True)
    sum_day(store, fetcher.session, settings, start.date(), now)
    with store.writing(alone=True) as conn:
        add_span(conn, Covers.RECHECKED, key, start, start + _DAY)
    return count


def note_collected(conn: Connection, fetcher: Fetcher, window: Window) -> None:
    """Record that the store has every write of this time that the patterns let in."""
    reopen_sums(conn, fetcher, window)
    note_patterns(conn, fetcher.account, fetcher.settings, days_touched(*window))
    add_span(conn, Covers.WRITES, fetcher.account, *window)


def reopen_sums(conn: Connection, fetcher: Fetcher, window: Window) -> None:
    """Sums that were made without the patterns lack what the writes that they leave out read."""
    days = new_to_patterns(conn, fetcher.account, fetcher.settings, days_touched(*window))
    reopen_days(conn, fetcher.account, days)


def _kept_for(settings: Settings) -> timedelta:
    return min(timedelta(days=settings.retention_days) or sql.HISTORY_KEPT, sql.HISTORY_KEPT)


def save_writes(store: Store, fetcher: Fetcher, fetched: FetchResult, *, send: bool) -> None:
    """Store writes that were fetched by their time, and keep word of any that made no sense."""
    ingest(store, fetched, fetcher.settings, send=send)
    note_fetched(store, fetched, fetched.unreadable)


def note_fetched(store: Store, fetched: FetchResult, query_ids: Iterable[str]) -> None:
    notes = [
        FetchedWrite(
            account=fetched.account,
            query_id=query_id,
            started_at=fetched.started_at(query_id),
            fetched_at=fetched.at,
            row_count=len(fetched.rows[query_id]),
            problem=fetched.unreadable.get(query_id),
        )
        for query_id in query_ids
        if query_id in fetched.rows
    ]
    _note(store, notes)


def _unfinished(
    store: Store, fetcher: Fetcher, watermark: datetime
) -> Iterator[tuple[list[str], Window]]:
    """The statements that were still running at the watermark, or are not yet committed."""
    running = fetcher.session.fetch(sql.running_at(watermark))
    windows = {values["QUERY_ID"]: around(values["START_TIME"]) for values in running}
    with store.reading() as conn:
        for write in open_writes(conn, fetcher.account):
            if write.open_since:
                windows[write.query_id] = Window(write.open_since, around(write.started_at).end)
    return nearby_groups(windows)


def _fetch_new(
    store: Store,
    fetcher: Fetcher,
    query_ids: Collection[str] | None,
    window: Window,
    *,
    again: bool = False,
) -> int:
    """``again`` is for a time so old that the notes of what was fetched have been deleted."""
    listed = list(
        fetcher.scan(lambda part: sql.list_writes(part, query_ids, fetcher.settings), window)
    )
    with store.reading() as conn:
        known = known_writes(conn, fetcher.account, (values["QUERY_ID"] for values in listed))
        if again:
            stored = statement_counts(conn, (values["QUERY_ID"] for values in listed))
            listed = [own for own in listed if stored[own["QUERY_ID"]] < own["ROW_COUNT"]]

    def note(values: Values, open_since: datetime | None = None) -> FetchedWrite:
        return FetchedWrite(
            account=fetcher.account,
            query_id=values["QUERY_ID"],
            started_at=values["START_TIME"],
            fetched_at=fetcher.at,
            row_count=0 if open_since else values["ROW_COUNT"],
            open_since=open_since,
        )

    new, uncommitted = [], []
    for values in listed:
        before, transaction = known.get(values["QUERY_ID"]), values["TRANSACTION_STATE"]
        if before and before.row_count >= values["ROW_COUNT"]:
            continue
        if before and before.open_since and transaction in (None, Transaction.OPEN):
            continue  # With its BEGIN outside the window, it only looks committed.
        if transaction == Transaction.OPEN:
            uncommitted.append(note(values, open_since=around(window.start).start))
        # Its row can come before QUERY_HISTORY tells of its transaction and its role.
        elif values["STATUS"] or values["START_TIME"] <= fetcher.at - fetcher.settings.max_lag:
            new.append(note(values))
    _note(store, uncommitted)

    count = 0
    for some in batches(sorted(new, key=lambda write: write.started_at), FETCH_SIZE):
        times = Window(some[0].started_at, some[-1].started_at + timedelta(seconds=1))
        unreadable: set[str] = set()
        for fetched in fetcher.writes(times, [write.query_id for write in some]):
            save_writes(store, fetcher, fetched, send=fetcher.settings.emit_account_writes)
            count += len(fetched.rows)
            unreadable.update(fetched.unreadable)
        _note(store, [write for write in some if write.query_id not in unreadable])
    return count


def _note(store: Store, writes: Iterable[FetchedWrite]) -> None:
    for batch in batches(writes, 2000):
        with store.writing(alone=True) as conn:
            note_writes(conn, batch)


def _move_watermark(store: Store, fetcher: Fetcher, start: datetime, end: datetime) -> None:
    with store.writing(alone=True) as conn:
        update_account(conn, fetcher.account, writes_until=end)
        note_collected(conn, fetcher, Window(start, end))
        forget_writes(
            conn,
            fetcher.account,
            done=end,
            still_open=end - sql.TRANSACTION_SPAN,
            unreadable=end - _kept_for(fetcher.settings),
        )
