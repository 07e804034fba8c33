"""The Snowflake accounts that polls serve, and how much of each has been collected."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from enum import StrEnum
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, delete, select, true, update

from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import batches, upsert
from airflow_snowlineage.store.records import Report, account_key
from airflow_snowlineage.store.tables import accounts, coverage, fetched_writes, queries

if TYPE_CHECKING:
    from airflow_snowlineage.store.database import Store


# A collector that is down serves nothing, so an account is measured against the others.
_FORGOTTEN_AFTER = timedelta(days=2)


class StoredAccount(Struct, frozen=True, kw_only=True):
    """A row of ``accounts``."""

    key: str
    identifier: str | None = None
    namespace: str | None = None
    conn_id: str | None = None
    organization: str | None = None
    name: str | None = None
    locator: str | None = None
    served_at: datetime | None = None
    visited_at: datetime | None = None
    looked_at: datetime | None = None
    error: str | None = None
    error_is_transient: bool = False
    warning: str | None = None
    writes_until: datetime | None = None
    scan_seconds: int | None = None
    problems: str | None = None
    task_users: str | None = None

    @property
    def aliases(self) -> set[str]:
        """Every key by which a task may know it: one account has a locator and a name."""
        names = [self.identifier, self.locator, self.name and f"{self.organization}-{self.name}"]
        # Behind a proxy, a task does not see the region.
        return {self.key, _name(self.key), *(account_key(name) for name in names if name)}

    @property
    def snowsight_url(self) -> str | None:
        if not (self.organization and self.name):
            return None
        organization, name = (quote(p.lower(), safe="") for p in (self.organization, self.name))
        host = "app.snowflake.com"
        if ".privatelink" in (self.namespace or ""):
            host = f"app-{organization}-{name}.privatelink.snowflakecomputing.com".replace("_", "-")
        return f"https://{host}/{organization}/{name}/"


def list_accounts(conn: Connection) -> list[StoredAccount]:
    rows = conn.execute(select(accounts).order_by(accounts.c.key))
    return [StoredAccount(**row._asdict()) for row in rows]


def read_account(conn: Connection, key: str) -> StoredAccount:
    row = conn.execute(select(accounts).filter_by(key=key)).first()
    return StoredAccount(**row._asdict()) if row else StoredAccount(key=key)


def update_account(conn: Connection, key: str, **columns: object) -> None:
    upsert(conn, accounts, [{"key": key, **columns}])


def served_accounts(conn: Connection) -> dict[str, StoredAccount]:
    """Those that polls are run for, less any whose connection has been taken away."""
    served = [(own, own.served_at) for own in list_accounts(conn) if own.served_at]
    latest = max((at for _, at in served), default=None)
    return {own.key: own for own, at in served if latest and at >= latest - _FORGOTTEN_AFTER}


def key_for(store: Store, identifier: str, namespace: str) -> str:
    """The key under which the store keeps this account, and no other.

    A key is part of every dataset's ID and every event's, so it never changes. One that was made
    without the region, as by `load --account`, stays with the account that it was made for.
    """
    with store.reading() as conn:
        known = list_accounts(conn)
    for own in known:
        if own.identifier == identifier:
            return own.key
    key = next((own.key for own in known if _was_made_for(own, identifier, namespace)), None)
    if key is None:
        if all(own.key != identifier for own in known):
            return identifier
        key = f"{identifier}.us-west-2"  # The region of an identifier that names none.
    with store.writing() as conn:
        update_account(conn, key, identifier=identifier)
    return key


def keys_named(known: Sequence[StoredAccount], account: str) -> list[str]:
    """The accounts that someone may mean by a key, or by an identifier in any spelling."""
    identifier = account_key(account)
    return (
        [own.key for own in known if own.key == account.lower()]
        or [own.key for own in known if identifier in own.aliases]
        or [own.key for own in known if _was_made_for(own, identifier, "")]
    )


def with_stored_keys(conn: Connection, report: Report) -> Report:
    """A task knows an account by its identifier, and the store by its key."""
    with_region = {query.account for query in report.queries if "." in query.account}
    if not with_region:
        return report
    known = list_accounts(conn)
    keys = {identifier: _reported_key(known, identifier) for identifier in with_region}
    renamed = (replace(q, account=keys.get(q.account, q.account)) for q in report.queries)
    return replace(report, queries=tuple(renamed))


def rekey_watched_queries(conn: Connection) -> None:
    """Give their keys to queries that were reported before their account's locator was known."""
    known, watched = list_accounts(conn), queries.c.watched == true()
    for reported in conn.scalars(select(queries.c.account).where(watched).distinct()).all():
        if "." in reported and (key := _reported_key(known, reported)) != reported:
            conn.execute(
                update(queries).where(watched).filter_by(account=reported), {"account": key}
            )


def _reported_key(known: Sequence[StoredAccount], identifier: str) -> str:
    for own in known:
        if identifier in (own.key, own.identifier):
            return own.key
    for own in known:
        # The task logged in by locator, and the collector by name.
        if account_key(own.locator or "") == _name(identifier) != _name(own.key):
            return own.key
    return identifier


def _was_made_for(own: StoredAccount, identifier: str, namespace: str) -> bool:
    if own.identifier or own.key not in (identifier, _name(identifier)):
        return False
    # OpenLineage's namespace kept the region, or has this one in place of none.
    host = (own.namespace or "").removeprefix("snowflake://").removesuffix(".us-west-1.aws")
    made_for = account_key(host)
    if own.key == _name(made_for) != made_for:
        return made_for == identifier
    is_only_loaded = own.served_at is None and own.locator is None
    return own.key == identifier or own.namespace == namespace or is_only_loaded


def _name(identifier: str) -> str:
    return identifier.partition(".")[0]


def trusted_users(conn: Connection, account: str, settings: Settings) -> frozenset[str]:
    """Those that ran a statement which a task reported, and those that ``tag_users`` lists."""
    seen = json.loads(read_account(conn, account).task_users or "[]")
    listed = (
        name[1:-1] if name[0] == name[-1] == '"' else name.upper() for name in settings.tag_users
    )
    return frozenset({*seen, *listed})


def add_task_users(conn: Connection, account: str, users: Collection[str]) -> None:
    known = json.loads(read_account(conn, account).task_users or "[]")
    update_account(conn, account, task_users=json.dumps(sorted({*known, *users})))


_DAY = timedelta(days=1)


class Covers(StrEnum):
    """The kinds of coverage. The name of a view of tags or policies is one too."""

    WRITES = "writes"
    """Every writer's. No two of one account's spans touch."""
    READS = "reads"
    """Every reader's, for one day."""
    SOME_READS = "some reads"
    """Those of a day that had not ended, or of a file that lacked some."""
    EXPORTS = "exports"
    """Every writer's and reader's, from loaded files."""
    RECHECKED = "rechecked"
    """The days that were read a second time, for rows that came late."""
    DEPENDENCIES = "dependencies"
    """When OBJECT_DEPENDENCIES was last read whole."""


class Span(NamedTuple):
    """From ``start`` up to but not including ``end``."""

    account: str
    start: datetime
    end: datetime
    from_file: bool = False


def list_coverage(conn: Connection, kind: str, account: str | None = None) -> list[Span]:
    """Return the spans of one kind, oldest first."""
    find = select(*coverage.c["account", "started_at", "ended_at", "from_file"]).filter_by(
        kind=kind
    )
    if account is not None:
        find = find.filter_by(account=account)
    return [Span(*row) for row in conn.execute(find.order_by(*coverage.c["started_at", "account"]))]


def add_coverage(conn: Connection, kind: str, span: Span) -> None:
    times = {"started_at": span.start, "ended_at": span.end}
    upsert(
        conn,
        coverage,
        [{"account": span.account, "kind": kind, "from_file": span.from_file} | times],
    )


def replace_coverage(conn: Connection, kind: str, span: Span) -> None:
    """Make this the only span of its kind, for its account or for none."""
    replaced = coverage.c.account.in_(("", span.account))
    conn.execute(delete(coverage).filter_by(kind=kind).where(replaced))
    add_coverage(conn, kind, span)


def write_spans(conn: Connection, account: str | None = None) -> list[Span]:
    return list_coverage(conn, Covers.WRITES, account)


def whole_days(spans: Iterable[Span]) -> set[date]:
    """Return the days, in UTC, that a span covers whole."""
    return {
        day
        for _, start, end, _ in spans
        for day in days_touched(start, end)
        if start <= datetime.combine(day, time.min, UTC) <= end - _DAY
    }


def days_touched(start: datetime, end: datetime) -> list[date]:
    first, last = (at.astimezone(UTC).toordinal() for at in (start, end - time.resolution))
    return list(map(date.fromordinal, range(first, last + 1)))


def holes(spans: Sequence[Span]) -> list[Span]:
    """Return the times between one account's spans, oldest first."""
    return [Span(before.account, before.end, after.start) for before, after in pairwise(spans)]


def add_span(conn: Connection, kind: Covers, account: str, start: datetime, end: datetime) -> None:
    """Join it with the spans that it touches. Call it in a job's transaction."""
    if start >= end:
        return
    own = coverage.c.account == account, coverage.c.kind == kind
    touching = (*own, coverage.c.started_at <= end, coverage.c.ended_at >= start)
    for known in conn.execute(select(coverage).where(*touching)):
        start, end = min(start, known.started_at), max(end, known.ended_at)
    conn.execute(delete(coverage).where(*touching))
    add_coverage(conn, kind, Span(account, start, end, kind is Covers.EXPORTS))


class FetchedWrite(Struct, frozen=True, kw_only=True):
    """A row of ``fetched_writes``."""

    account: str
    query_id: str
    started_at: datetime
    fetched_at: datetime
    row_count: int = 0
    open_since: datetime | None = None
    """Set while its transaction is open: a time that is before the BEGIN."""
    problem: str | None = None
    """Why a row of it could not be read."""


def note_writes(conn: Connection, writes: Iterable[FetchedWrite]) -> None:
    upsert(conn, fetched_writes, [msgspec.structs.asdict(write) for write in writes])


def known_writes(
    conn: Connection, account: str, query_ids: Iterable[str]
) -> dict[str, FetchedWrite]:
    find = select(fetched_writes).filter_by(account=account)
    return {
        row.query_id: FetchedWrite(**row._asdict())
        for batch in batches(query_ids)
        for row in conn.execute(find.where(fetched_writes.c.query_id.in_(batch)))
    }


def open_writes(conn: Connection, account: str) -> list[FetchedWrite]:
    find = select(fetched_writes).filter_by(account=account)
    rows = conn.execute(find.where(fetched_writes.c.open_since.is_not(None)))
    return [FetchedWrite(**row._asdict()) for row in rows]


def unreadable_writes(conn: Connection, account: str | None) -> list[FetchedWrite]:
    # Unlike IS NOT NULL, this uses the index.
    find = select(fetched_writes).where(fetched_writes.c.problem > "")
    if account is not None:
        find = find.filter_by(account=account)
    return [FetchedWrite(**row._asdict()) for row in conn.execute(find)]


def forget_writes(
    conn: Connection, account: str, *, done: datetime, still_open: datetime, unreadable: datetime
) -> None:
    """Delete the notes of each kind that were made before its time."""
    columns = fetched_writes.c
    is_open, has_problem = columns.open_since.is_not(None), columns.problem.is_not(None)
    is_old = (
        (~is_open & ~has_problem & (columns.fetched_at < done))
        | (is_open & (columns.fetched_at < still_open))
        | (has_problem & (columns.fetched_at < unreadable))
    )
    conn.execute(delete(fetched_writes).where(columns.account == account, is_old))
