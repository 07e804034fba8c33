"""How collection stands, and what is wrong with its set-up: for ``status`` and ``doctor``."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import fields
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from enum import StrEnum
from itertools import pairwise
from textwrap import indent

from msgspec import Struct
from sqlalchemy import Connection, false, func, select, update

from airflow_snowlineage.collect.fetch import CLOCK_SLACK, Fetcher
from airflow_snowlineage.collect.poll import identify, lease_name, sources_for
from airflow_snowlineage.errors import SnowlineageError
from airflow_snowlineage.history import faults, sql
from airflow_snowlineage.history.snowflake import Account, Session
from airflow_snowlineage.settings import SECTION, Settings
from airflow_snowlineage.store import outbox
from airflow_snowlineage.store.accounts import (
    StoredAccount,
    holes,
    list_accounts,
    unreadable_writes,
    update_account,
    write_spans,
)
from airflow_snowlineage.store.database import Meta, Store, is_held, read_meta
from airflow_snowlineage.store.migrations import known_versions
from airflow_snowlineage.store.reads import list_days
from airflow_snowlineage.store.records import WAITING, QueryState, Scope
from airflow_snowlineage.store.tables import attempts, leases, queries
from airflow_snowlineage.store.tasks import progress


class Level(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"


class Finding(Struct, frozen=True):
    title: str
    """What was checked, in a word or two."""
    level: Level
    detail: str = ""
    fix: str = ""
    """What to do, ready to paste where it can be. May span lines."""

    def __str__(self) -> str:
        line = f"{self.level:<5} {self.title:<11} {self.detail}"
        return f"{line}\n{indent(self.fix, ' ' * 18)}" if self.fix else line


_MAX_REASONS = 10


class OldestPending(Struct, frozen=True):
    query_id: str
    account: str
    ended_at: datetime
    dag_id: str | None
    run_id: str
    task_id: str


class AttemptCounts(Struct, frozen=True):
    open: int
    unsettled: int
    incomplete: int


class TimeSpan(Struct, frozen=True):
    start: datetime
    end: datetime


class AccountStatus(Struct, frozen=True):
    account: str
    conn_id: str | None
    last_visit: datetime | None
    last_success: datetime | None
    next_visit: datetime | None
    """At the earliest, and only if something is due."""
    error: str | None
    warning: str | None
    problems: list[str]
    """What else is being left out, and why."""
    all_writers: list[TimeSpan]
    """When the store has every writer's writes. At other times it has Airflow's tasks only."""


class StoreStatus(Struct, frozen=True, kw_only=True):
    queries: dict[str, int]
    """By state. Every state is there."""
    oldest_pending: OldestPending | None
    lag_seconds: float
    """How long the oldest pending or partial query has waited. 0 when none waits."""
    latest_by: datetime | None
    attempts: AttemptCounts
    expired: dict[str, int]
    """The commonest reasons why queries expired."""
    accounts: list[AccountStatus]
    events: dict[str, int]
    """The outbox's runs, by state."""
    events_kept: int = 0
    """With no transport, the runs that wait for one. They are not counted as pending."""


def read_status(store: Store, settings: Settings, now: datetime | None = None) -> StoreStatus:
    now = now or datetime.now(UTC)
    with store.reading() as conn:
        overall = progress(conn, Scope(), settings, now)
        oldest = _oldest_pending(conn)
        unsettled = conn.execute(select(func.count()).where(attempts.c.settled_at.is_(None)))
        events, kept = outbox.counts(conn), 0
        if read_meta(conn, Meta.HAS_TRANSPORT, bool) is False:
            kept = events[outbox.State.PENDING] + events[outbox.State.HELD]
            events |= {outbox.State.PENDING: 0, outbox.State.HELD: 0}
        return StoreStatus(
            queries={state.value: count for state, count in overall.counts.items()},
            oldest_pending=oldest,
            lag_seconds=max(0.0, (now - oldest.ended_at).total_seconds()) if oldest else 0.0,
            latest_by=overall.latest_by,
            attempts=AttemptCounts(
                overall.open_attempts, unsettled.scalar_one(), overall.incomplete_attempts
            ),
            expired=_expiry_reasons(conn),
            accounts=[_account_status(conn, own, settings, now) for own in list_accounts(conn)],
            events={state.value: count for state, count in events.items()},
            events_kept=kept,
        )


def _oldest_pending(conn: Connection) -> OldestPending | None:
    row = conn.execute(
        select(
            *queries.c["query_id", "account", "ended_at"],
            *attempts.c["dag_id", "run_id", "task_id"],
        )
        .join_from(queries, attempts)
        .where(queries.c.state.in_(WAITING))
        .order_by(queries.c.ended_at, queries.c.query_id)
        .limit(1)
    ).first()
    return OldestPending(*row) if row else None


def _expiry_reasons(conn: Connection) -> dict[str, int]:
    find = (
        select(queries.c.reason, func.count())
        .where(queries.c.state == QueryState.EXPIRED)
        .group_by(queries.c.reason)
        .order_by(func.count().desc(), queries.c.reason)
        .limit(_MAX_REASONS)
    )
    return {row[0]: row[1] for row in conn.execute(find)}


def _account_status(
    conn: Connection, stored: StoredAccount, settings: Settings, now: datetime
) -> AccountStatus:
    return AccountStatus(
        account=stored.key,
        conn_id=stored.conn_id,
        last_visit=stored.visited_at,
        last_success=stored.looked_at,
        next_visit=stored.visited_at and stored.visited_at + settings.poll_interval,
        error=stored.error,
        warning=stored.warning,
        problems=list(_problems(conn, stored, settings, now)),
        all_writers=[TimeSpan(span.start, span.end) for span in write_spans(conn, stored.key)],
    )


def _problems(
    conn: Connection, stored: StoredAccount, settings: Settings, now: datetime
) -> Iterator[str]:
    began = stored.visited_at
    if began and began > now + CLOCK_SLACK:
        yield "The last poll is dated in the future. Set the clock of the machine that made it."
    elif began != stored.looked_at and not (
        stored.error or is_held(conn, lease_name(stored.key), now)
    ):
        yield "The last poll did not finish. If its process was killed, check its memory limit."
    yield from (stored.problems or "").splitlines()
    unreadable = sorted(unreadable_writes(conn, stored.key), key=lambda write: write.query_id)
    examples = {write.problem: write.query_id for write in unreadable}
    for problem, count in Counter(write.problem for write in unreadable).most_common(_MAX_REASONS):
        example = f"such as query {examples[problem]}"
        yield f"Writes that could not be read: {count:,}, {example}: {problem}"
    yield from _holes(conn, stored.key, settings, now)
    if settings.collects_account and stored.writes_until:
        behind = now - settings.max_lag - stored.writes_until
        if behind > 2 * settings.poll_interval + CLOCK_SLACK:
            hours = behind / timedelta(hours=1)
            yield f"Collecting the writes from outside Airflow is {hours:,.0f} hours behind."


def _holes(conn: Connection, account: str, settings: Settings, now: datetime) -> Iterator[str]:
    """Name the times, between others that are covered, for which writers or readers are missing."""
    if not settings.collects_account:
        return
    oldest = now - (timedelta(days=settings.retention_days) or sql.HISTORY_KEPT)
    missing = [
        f"The writes from {hole.start:%Y-%m-%d %H:%M} to {hole.end:%Y-%m-%d %H:%M} UTC"
        for hole in holes(write_spans(conn, account))
        if hole.end > oldest
    ]
    summed = [own.day for own in list_days(conn, account) if own.is_summed]
    missing += (
        f"The reads of the days between {before} and {after}"
        for before, after in pairwise(summed)
        if (after - before).days > 1 and after > oldest.date()
    )
    for what in missing[-_MAX_REASONS:]:
        yield f"{what} are missing. Each poll fetches some, and `snowlineage backfill` fetches all."


_ON_ONE_MACHINE = ("LocalExecutor", "SequentialExecutor", "DebugExecutor")
_HISTORY = ("ACCESS_HISTORY", "QUERY_HISTORY")
_OBJECTS = ("VIEWS", "COLUMNS")
_COLLECTOR_SILENCE = timedelta(hours=1)


def check_option_names(in_file: Iterable[str], variables: Iterable[str]) -> Iterator[Finding]:
    """Airflow passes over an option that nothing reads, so a mistyped one leaves the default.

    :param in_file: The names in our section of ``airflow.cfg``.
    :param variables: The names of all environment variables.
    """
    known = [option.name for option in fields(Settings)]
    for option in fields(Settings):
        if option.metadata["sensitive"]:
            known += [f"{option.name}_cmd", f"{option.name}_secret"]
    prefix = f"AIRFLOW__{SECTION.upper()}__"
    for given, valid in (
        ([f"[{SECTION}] {name}" for name in in_file], {n: f"[{SECTION}] {n}" for n in known}),
        ([v for v in variables if v.startswith(prefix)], {n: prefix + n.upper() for n in known}),
    ):
        for unknown in sorted(set(given) - set(valid.values())):
            name = unknown.removeprefix(prefix).removeprefix(f"[{SECTION}] ").lower()
            close = get_close_matches(name, known, n=1)
            fix = f"Did you mean {valid[close[0]]}?" if close else "Remove it."
            yield Finding("settings", Level.WARN, f"{unknown} is no option, and is ignored", fix)


def check_executor(executors: str, settings: Settings) -> Finding:
    """:param executors: The value of Airflow's ``[core] executor``."""
    names = [name.strip() for name in executors.replace(";", ",").split(",") if name.strip()]
    spanning = [name for name in names if not name.endswith(_ON_ONE_MACHINE)]
    if settings.store_conn_id or not spanning:
        kind = "PostgreSQL" if settings.store_conn_id else "SQLite"
        return Finding("executor", Level.OK, f"a {kind} store suits {', '.join(names)}")
    return Finding(
        "executor",
        Level.FAIL,
        f"LINEAGE WILL BE LOST: the store is a SQLite file, but {', '.join(spanning)} may run "
        "tasks on other machines. Each would write to a file of its own that nothing reads, and "
        "SQLite is not safe on a network share.",
        "Add an Airflow connection of type 'postgres', name it in "
        f"[{SECTION}] store_conn_id, and in this project's checkout run: "
        "pip install '.[postgres]'",
    )


def check_store(store: Store, settings: Settings, now: datetime | None = None) -> Iterator[Finding]:
    """Raises StoreError if it cannot be written."""
    with store.writing() as conn:
        conn.execute(update(leases).where(false()).values(holder=""))
    yield Finding("store", Level.OK, f"{store}, format {known_versions()[-1]}, is writable")

    status = read_status(store, settings, now)
    with store.reading() as conn:
        missing = [
            f"{own.account}: {hole}"
            for own in status.accounts
            for hole in _holes(conn, own.account, settings, now or datetime.now(UTC))
        ]
    yield from (Finding("coverage", Level.WARN, hole) for hole in missing)
    allowed = settings.max_lag + 2 * settings.poll_interval + _COLLECTOR_SILENCE
    if status.oldest_pending and status.lag_seconds > allowed.total_seconds():
        yield Finding(
            "collector",
            Level.WARN,
            f"query {status.oldest_pending.query_id} has waited {status.lag_seconds / 3600:.0f} "
            "hours, so polls are not running or not succeeding",
            "Add collector_dag() to a DAG file, unpause it, and read its last log.",
        )


def check_account(
    store: Store, account: Account, settings: Settings, now: datetime | None = None
) -> Iterator[Finding]:
    """Wakes the warehouse once. If all is well, it clears the error of the last poll."""
    with Session(account) as session:
        try:
            findings = []
            for finding in _check_session(store, session, settings, now or datetime.now(UTC)):
                findings.append(finding)
                yield finding
        except SnowlineageError as error:
            yield Finding("connection", Level.FAIL, str(error))
            return
    if all(finding.level is not Level.FAIL for finding in findings):
        with store.writing() as conn:
            update_account(conn, account.key, error=None)


def _check_session(
    store: Store, session: Session, settings: Settings, now: datetime
) -> Iterator[Finding]:
    conn_id = session.account.conn_id
    identity = identify(store, session)
    role, warehouse = identity["ROLE_NAME"], identity["WAREHOUSE_NAME"]
    yield Finding(
        "connection", Level.OK, f"{conn_id!r} logs in to {session.account.key} as role {role}"
    )
    if not warehouse:
        yield Finding(
            "warehouse",
            Level.FAIL,
            f"the session of {conn_id!r} has no warehouse",
            "Set `warehouse` in the connection's extras, and run:\n"
            + faults.grant_usage(None, role),
        )
        return

    history = _check_grant(
        session, role, faults.HISTORY_ROLE, _HISTORY, Level.FAIL,
        "so no lineage can be collected",
    )  # fmt: skip
    yield history
    yield _check_grant(
        session, role, faults.OBJECT_ROLE, _OBJECTS, Level.WARN,
        "so lineage still resolves, but without the hops that only a view's definition gives, "
        "and without the full typed schemas that OpenLineage events wait for",
    )  # fmt: skip
    if history.level is not Level.OK:
        return
    for source in sources_for(settings):
        loss = f"so polls go without {source.gives}"
        finding = _check_grant(session, role, source.role, source.views, Level.WARN, loss)
        if finding.level is not Level.OK or not {*source.views} <= {*_HISTORY, *_OBJECTS}:
            yield finding
    if Fetcher(session, settings, now).is_standard_edition():
        yield Finding("edition", Level.FAIL, str(faults.StandardEditionError(conn_id)))
    else:
        yield Finding("edition", Level.OK, "no sign of Standard Edition's empty ACCESS_HISTORY")


def _check_grant(
    session: Session, role: str, needs: str, views: tuple[str, ...], level: Level, loss: str
) -> Finding:
    names = " and ".join(views)
    try:
        for view in views:
            session.fetch(sql.probe(view), needs=needs)
    except faults.MissingGrantError:
        fix = f"As ACCOUNTADMIN, run:\n{faults.grant(needs, role)}"
        return Finding("grants", level, f"role {role} may not read {names}, {loss}", fix)
    return Finding("grants", Level.OK, f"role {role} may read {names}")
