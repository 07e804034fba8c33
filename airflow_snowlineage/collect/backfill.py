"""History from before the install, or from outside Airflow: newest first, and resumably."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from airflow_snowlineage.collect.account_writes import note_collected, reopen_sums, save_writes
from airflow_snowlineage.collect.derive import day_of
from airflow_snowlineage.collect.fetch import WIDEST_SCAN, Fetcher, FetchResult
from airflow_snowlineage.collect.ingest import credit_tags, ingest
from airflow_snowlineage.collect.poll import identify, noting_faults, sources_for
from airflow_snowlineage.collect.reads import sum_days
from airflow_snowlineage.errors import TransientError
from airflow_snowlineage.history.faults import StandardEditionError
from airflow_snowlineage.history.snowflake import Account, Session
from airflow_snowlineage.history.sql import Window
from airflow_snowlineage.lineage.model import Dataset
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accounts import Span, days_touched, write_spans
from airflow_snowlineage.store.database import TERM, Store, lease
from airflow_snowlineage.store.gaps import replace_patterns

_FIRST_STEP = timedelta(hours=6)


class Step(NamedTuple):
    """A window of writes that has been saved."""

    window: Window
    queries: int
    done: float
    """The share of this backfill's time that is now fetched."""


@dataclass
class Found:
    """What a backfill has found so far."""

    queries: int = 0
    written: Counter[Dataset] = field(default_factory=Counter)
    """How many statements wrote each table."""
    read: Counter[Dataset] = field(default_factory=Counter)
    """How many writes read each table."""
    days_of_reads: int = 0
    warnings: list[str] = field(default_factory=list)

    def add(self, fetched: FetchResult) -> None:
        self.queries += len(fetched.rows)
        for rows in fetched.rows.values():
            for shape in (row.statement.shape for row in rows if row.statement):
                self.written.update(flow.target for flow in shape.flows)
                self.read.update(shape.reads)


def backfill(
    store: Store,
    account: Account,
    settings: Settings,
    wanted: Window,
    found: Found | None = None,
    *,
    restart: bool = False,
    now: datetime | None = None,
) -> Iterator[Step]:
    """Fetch what the store lacks. Call ``settle_ready`` to derive lineage from it."""
    now, found = now or datetime.now(UTC), found or Found()
    replaces_patterns = restart and settings.collects_account
    if replaces_patterns:
        wanted = _to_whole_days(wanted, now)
    with lease(store, f"backfill {account.key}", now) as is_ours, Session(account) as session:
        if not is_ours:
            raise TransientError(
                f"Another backfill of account {account.key!r} is running. If it has just been "
                f"killed, try again in {TERM.total_seconds():.0f} seconds."
            )
        identify(store, session)
        fetcher = Fetcher(session, settings, now)
        if fetcher.is_standard_edition(since=wanted.start):
            raise StandardEditionError(account.conn_id)
        with store.writing(alone=True) as conn:
            gaps = _gaps(wanted, [] if restart else write_spans(conn, account.key))
            for gap in () if restart else gaps:
                reopen_sums(conn, fetcher, gap)
        total, done = sum((end - start for start, end in gaps), timedelta()), timedelta()
        read_days = sum_days(store, session, settings, wanted, now, restart=restart)
        sources = sources_for(settings)

        def catch_up(first_day: date) -> None:
            """Have reads keep pace with the writes. The other sources have no past."""
            with noting_faults("daily reads", fetcher.problems):
                for day in read_days if settings.collects_account else ():
                    found.days_of_reads += 1
                    if day <= first_day:
                        break
            while sources:
                source = sources.pop(0)
                with noting_faults(source.gives, fetcher.problems):
                    if source.refresh:
                        source.refresh(store, session, now)
                    else:
                        source.collect(store, session, settings, now)

        for window in _windows(gaps):
            before = found.queries
            _save_window(store, fetcher, window, found)
            catch_up(window.start.date())
            done += window.end - window.start
            yield Step(window, found.queries - before, done / total)
        catch_up(date.min)
        if replaces_patterns and not fetcher.problems:
            with store.writing(alone=True) as conn:
                replace_patterns(conn, account.key, settings, days_touched(*wanted))
        found.warnings = list(dict.fromkeys(filter(None, [fetcher.warning, *fetcher.problems])))


def _to_whole_days(wanted: Window, now: datetime) -> Window:
    """Patterns are recorded by the day, so all that has happened on a day must be read again."""
    midnight = day_of(wanted.end - timedelta.resolution) + timedelta(days=1)
    return Window(day_of(wanted.start), max(wanted.end, min(midnight, now)))


def _save_window(store: Store, fetcher: Fetcher, window: Window, found: Found) -> None:
    for fetched in fetcher.writes(window):
        found.add(fetched)
        if fetcher.settings.collects_account:
            credit_tags(store, fetched, fetcher.settings)
        save_writes(store, fetcher, fetched, send=True)
        for query_id, problem in fetched.unreadable.items():
            fetcher.problems.append(f"The row of query {query_id} could not be read: {problem}")
    for fetched in fetcher.columns({}):
        ingest(store, fetched, fetcher.settings)
    # Rows and commits may still be coming for the last hours, so the next backfill reads those.
    complete = min(fetcher.at, fetcher.session.clock()) - fetcher.settings.max_lag
    end = min(window.end, complete, fetcher.first_uncommitted or complete)
    with store.writing(alone=True) as conn:
        note_collected(conn, fetcher, Window(window.start, end))


def _gaps(wanted: Window, spans: Sequence[Span]) -> list[Window]:
    """The parts of ``wanted`` that no span covers, newest first."""
    gaps, end = [], wanted.end
    for span in reversed(spans):
        gaps.append(Window(max(span.end, wanted.start), end))
        end = min(end, span.start)
    return [gap for gap in (*gaps, Window(wanted.start, end)) if gap.start < gap.end]


def _windows(gaps: Iterable[Window]) -> Iterator[Window]:
    """The first is small, so that there are answers soon."""
    size = _FIRST_STEP
    for start, end in gaps:
        while start < end:
            window = Window(max(start, end - size), end)
            yield window
            end, size = window.start, min(2 * size, WIDEST_SCAN)
