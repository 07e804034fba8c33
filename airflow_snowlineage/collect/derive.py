"""Keep the graph in step with the statements: restore a checkpoint, and replay all that followed.

Nothing decides which names a new statement touches. Checkpoints are hourly while rows may still
come, so a poll replays a few hours, and only the observations that differ are written.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace
from sqlalchemy import Connection

from airflow_snowlineage.collect.run_views import task_steps
from airflow_snowlineage.lineage.accesses import How, Seen, accesses_of, reader_of
from airflow_snowlineage.lineage.replay import RULES_VERSION, add_late_write, former_column, replay
from airflow_snowlineage.lineage.rewrite import size_of
from airflow_snowlineage.lineage.state import Observation
from airflow_snowlineage.lineage.usage import Reader
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store import derived, statements
from airflow_snowlineage.store.accesses import save_accesses
from airflow_snowlineage.store.database import Meta, Store, batches, read_meta, save_meta
from airflow_snowlineage.store.derived import Checkpoint, ObservationRow
from airflow_snowlineage.store.graph import FOREVER, was_written
from airflow_snowlineage.store.statements import BEGINNING, Stored, read_horizon

LEASE = "derive"
"""Whoever derives or prunes holds it."""

_HOURLY_FOR = timedelta(hours=12)
_TICK = timedelta(microseconds=1)

# On SQLite a task's report waits for each transaction, and it will not wait for long.
_ROWS_AT_ONCE = 4000

_STATEMENTS_AT_ONCE = 20_000
_EDGES_IN_MEMORY = 60_000


def rules_of(settings: Settings) -> list[str]:
    """Return all that the graph depends on besides the statements."""
    return [str(RULES_VERSION), *settings.transient_patterns]


def rules_have_changed(conn: Connection, settings: Settings) -> bool:
    stored = read_meta(conn, Meta.RULES, list[str])
    return stored != rules_of(settings) and statements.newest_statement(conn) is not None


def derive(store: Store, settings: Settings, since: datetime | None) -> None:
    """Bring the graph up to date, given the time of the oldest statement that has changed."""
    with store.reading() as conn:
        horizon, has_new_rules = read_horizon(conn), rules_have_changed(conn, settings)
    if has_new_rules:
        since = BEGINNING
        with store.writing(alone=True) as conn:  # If this process dies, the next starts again.
            save_meta(conn, Meta.RULES, None)
    if since is None:
        return
    if horizon and since < horizon:
        _add_late_statements(store, settings, horizon)
    _Replay(store, settings, max(since, horizon or BEGINNING), horizon).run()
    with store.writing(alone=True) as conn:
        save_meta(conn, Meta.RULES, rules_of(settings))


def day_of(moment: datetime) -> datetime:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)


class _Replay:
    """One pass, saved in segments that each fit in memory."""

    def __init__(
        self, store: Store, settings: Settings, since: datetime, horizon: datetime | None
    ) -> None:
        self._store, self._patterns = store, tuple(settings.transient_patterns)
        with store.reading() as conn:
            restored_at, self._checkpoint = derived.read_checkpoint(conn, since)
            newest = min(statements.newest_statement(conn) or since, datetime.now(UTC))
        self._start = restored_at or horizon or BEGINNING
        self._hourly_from = newest - min(_HOURLY_FOR, newest - BEGINNING)
        self._accesses = _Accesses()
        self._shapes: set[int] = set()
        self._edges = 0

    def run(self) -> None:
        store = self._store
        with store.writing(alone=True) as conn:
            outdated = [at for at in derived.checkpoint_times(conn) if at > self._start]
            derived.delete_checkpoints(conn, outdated)
        is_last = False
        while not is_last:
            with store.reading() as conn:
                rows, end, is_last = self._segment(conn)
                new, gone = derived.compare_observations(
                    conn, self._start, None if is_last else end, rows
                )
            _save(store, self._checkpoint, new, gone)
            self._accesses.save(store)
            if end > self._start and (is_last or end == self._period_of(end)):
                state = self._checkpoint.encode()
                with store.writing(alone=True) as conn:
                    derived.save_checkpoint(conn, end, state)
            if self._edges >= _EDGES_IN_MEMORY:
                for account in self._checkpoint.values():
                    account.release()
                self._shapes, self._edges = set(), 0
            self._start = end
        with store.writing(alone=True) as conn:
            derived.delete_checkpoints(conn, self._superfluous(derived.checkpoint_times(conn)))

    def _segment(self, conn: Connection) -> tuple[list[ObservationRow], datetime, bool]:
        """Return some statements' observations, when they end, and whether they are the last."""
        rows: list[ObservationRow] = []
        done = None  # The latest time that a statement or an observation has had.
        next_period = self._next_period(self._start)
        for count, stored in enumerate(statements.statements_from(conn, self._start)):
            at = stored.statement.moment[0]
            if at >= next_period and (done is None or done < self._period_of(at)):
                return rows, self._period_of(at), False
            if done and done < at and self._is_full(count):
                return rows, at, False
            done = max(at, done or at)
            if stored.took_effect and stored.statement.changes_anything:
                for row in self._apply(conn, stored):
                    rows.append(row)
                    done = max(done, row[1])
        return rows, min(done, FOREVER) + _TICK if done else self._start, True

    def _apply(self, conn: Connection, stored: Stored) -> list[ObservationRow]:
        account = self._checkpoint[stored.account]
        account.conn = conn
        if stored.shape_id not in self._shapes:
            self._shapes.add(stored.shape_id)
            self._edges += size_of(stored.statement.shape.flows)
        self._accesses.add(stored, former_column(account.state, stored.statement))
        seen = replay(account.state, stored.statement, stored.writer, self._patterns)
        return list(map(account.graph.row_of, seen))

    def _is_full(self, count: int) -> bool:
        return count >= _STATEMENTS_AT_ONCE or self._edges >= _EDGES_IN_MEMORY

    def _period_of(self, at: datetime) -> datetime:
        """Return the start of the hour, or of the day if rows no longer come for that time."""
        hour = min(at, FOREVER).replace(minute=0, second=0, microsecond=0)
        return hour if hour >= self._hourly_from and day_of(hour) <= self._start else day_of(hour)

    def _next_period(self, start: datetime) -> datetime:
        if start >= FOREVER:
            return datetime.max.replace(tzinfo=UTC)
        hour = max(start, self._hourly_from).replace(minute=0, second=0, microsecond=0)
        return min(hour + timedelta(hours=1), day_of(start) + timedelta(days=1))

    def _superfluous(self, times: list[datetime]) -> Iterator[datetime]:
        for at in times[:-1]:
            is_on_the_hour = at == at.replace(minute=0, second=0, microsecond=0)
            if at != day_of(at) and not (is_on_the_hour and at >= self._hourly_from):
                yield at


class _Accesses:
    """Gathers when each writer ran each shape, so that a repeat costs next to nothing."""

    def __init__(self) -> None:
        self._runs: dict[tuple[int, Reader, str | None], tuple[Stored, datetime]] = {}

    def add(self, stored: Stored, former_column: str | None = None) -> None:
        """Call it in the order of time."""
        key = stored.shape_id, reader_of(stored.writer), former_column
        known = self._runs.get(key)
        self._runs[key] = known[0] if known else stored, stored.statement.moment[0]

    def save(self, store: Store) -> None:
        by_account: dict[str, list[Seen]] = defaultdict(list)
        for (shape_id, by, column), (first, last) in self._runs.items():
            found = accesses_of(first.statement.shape, by, column)
            by_account[first.account] += (
                Seen(access, first.statement.moment[0], last)
                for own in found
                for access in [own if own.how is How.READ else replace(own, shape_id=shape_id)]
            )
        self._runs.clear()
        for account, seen in by_account.items():
            for some in batches(seen, _ROWS_AT_ONCE):
                with store.writing(alone=True) as conn:
                    save_accesses(conn, account, some)


def _save(
    store: Store, checkpoint: Checkpoint, new: Iterable[ObservationRow], gone: Iterable[int]
) -> None:
    with store.reading() as conn:
        parts = [part for account in checkpoint.values() for part in account.graph.unsaved(conn)]
    for part in parts:
        with store.writing(alone=True) as conn:
            part.save(conn)
    for rows in batches(new, _ROWS_AT_ONCE):
        with store.writing(alone=True) as conn:
            derived.add_observations(conn, rows)
    for ids in batches(gone):
        with store.writing(alone=True) as conn:
            derived.delete_observations(conn, ids)


def _add_late_statements(store: Store, settings: Settings, horizon: datetime) -> None:
    """Add the edges of rows from the pruned days, which can no longer be replayed in their turn."""
    rows, repeats = [], set()
    with store.reading() as conn:
        _, checkpoint = derived.read_checkpoint(conn, horizon)
        late = statements.late_statements(conn)
        for stored, step in task_steps(late, settings):
            account = checkpoint[stored.account]
            account.conn = conn
            for write in step.writes:
                if was_written(conn, stored.account, write.flow, write.at, stored.writer):
                    repeats.add(stored.id)
                else:
                    seen = Observation(write.flow, write.at, stored.writer)
                    add_late_write(account.state, seen)
                    rows.append(account.graph.row_of(seen))
    if late:
        accesses = _Accesses()
        for stored in sorted(late, key=lambda one: one.statement.moment):
            accesses.add(stored)
        accesses.save(store)
        _save(store, checkpoint, (), ())
        state = checkpoint.encode()
        with store.writing(alone=True) as conn:
            derived.add_observations(conn, rows)
            derived.save_checkpoint(conn, horizon, state)
            statements.clear_late(conn, [stored.id for stored in late], repeats)
