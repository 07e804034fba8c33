"""Polling one account: see what is due, wake the warehouse once, save, and settle."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from airflow_snowlineage.collect.account_writes import (
    fill_a_hole,
    keep_up,
    note_fetched,
    recheck_a_day,
)
from airflow_snowlineage.collect.fetch import CLOCK_SLACK, FETCH_SIZE, Fetcher, FetchResult
from airflow_snowlineage.collect.formulas import fetch_formulas
from airflow_snowlineage.collect.ingest import find_tagged_tasks, ingest
from airflow_snowlineage.collect.metadata import (
    copy_if_due,
    copy_view,
    fetch_definitions,
    fetch_dependencies,
)
from airflow_snowlineage.collect.reads import fetch_task_reads, sum_due_days
from airflow_snowlineage.collect.settle import settle_ready
from airflow_snowlineage.errors import SetupError, StoreError, TransientError
from airflow_snowlineage.history import sql
from airflow_snowlineage.history.faults import (
    HISTORY_ROLE,
    OBJECT_ROLE,
    QueryTimeoutError,
    StandardEditionError,
    describe,
)
from airflow_snowlineage.history.snowflake import Account, Session, Values
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accounts import (
    StoredAccount,
    add_task_users,
    read_account,
    rekey_watched_queries,
    served_accounts,
    trusted_users,
    update_account,
)
from airflow_snowlineage.store.database import Store, batches, lease
from airflow_snowlineage.store.datasets import POLICIES, TAGS, wanted_fields
from airflow_snowlineage.store.records import WAITING, QueryRow, QueryState, TagSearch
from airflow_snowlineage.store.runs import awaiting_schemas
from airflow_snowlineage.store.tasks import (
    has_waiting,
    mark_searched,
    mark_stale,
    tags_to_search,
    watched_queries,
)


class Source(NamedTuple):
    gives: str
    """What is missing without it, for ``status`` and ``doctor``, such as "daily reads"."""
    views: tuple[str, ...]
    """The ACCOUNT_USAGE views that it reads."""
    role: str
    """The database role that may read them."""
    collect: Callable[[Store, Session, Settings, datetime], object]
    """Called in every poll. It decides for itself whether it has anything to do."""
    account_only: bool = True
    refresh: Callable[[Store, Session, datetime], object] | None = None
    """What ``backfill`` calls instead, if the source would otherwise wait for its next day."""


def _daily_copy(gives: str, view: str) -> Source:
    collect, refresh = partial(copy_if_due, view), partial(copy_view, view)
    return Source(gives, (view,), HISTORY_ROLE, collect, refresh=refresh)


SOURCES: tuple[Source, ...] = (
    Source(
        "tasks' reads",
        ("ACCESS_HISTORY", "QUERY_HISTORY"),
        HISTORY_ROLE,
        fetch_task_reads,
        account_only=False,
    ),
    Source("views", ("VIEWS", "COLUMNS"), OBJECT_ROLE, fetch_definitions, account_only=False),
    Source(
        "the sources of dynamic tables and streams",
        ("OBJECT_DEPENDENCIES",),
        OBJECT_ROLE,
        fetch_dependencies,
        account_only=False,
    ),
    Source("daily reads", ("ACCESS_HISTORY", "QUERY_HISTORY"), HISTORY_ROLE, sum_due_days),
    _daily_copy("tags", TAGS),
    _daily_copy("masking policies", POLICIES),
)
_FORMULAS = Source("formulas", ("QUERY_HISTORY",), HISTORY_ROLE, fetch_formulas)


def sources_for(settings: Settings) -> list[Source]:
    sources = [own for own in SOURCES if settings.collects_account or not own.account_only]
    return sources + [_FORMULAS] * settings.formulas


@contextmanager
def noting_faults(gives: str, problems: list[str]) -> Iterator[None]:
    """Go on without whatever fails, and say what is missing."""
    try:
        yield
    except Exception as error:
        problems.insert(0, f"Could not collect {gives}. {describe(error)}")


_SERVED_AT_PRECISION = timedelta(minutes=1)
_BACKOFF = 4
_MAX_PROBLEMS = 10


class PollResult(Struct, frozen=True, kw_only=True):
    """Counts and no names, so that it may go to a log or an XCom that anyone reads."""

    polled: bool = False
    requests: int = 0
    """Queries sent to Snowflake."""
    queries: dict[str, int] = {}
    """How many queries came into each state."""
    other_writes: int = 0
    """Statements that ``collect = account`` found."""
    settled_attempts: int = 0
    warning: str | None = None

    def __str__(self) -> str:
        settled = f"Attempts settled: {self.settled_attempts}."
        if not self.polled:
            return f"Snowflake was not polled. {settled}"
        counts = self.queries | {"other writes": self.other_writes}
        changes = ", ".join(f"{count} {state}" for state, count in counts.items() if count)
        return f"Sent Snowflake {self.requests} queries; {changes or 'no news'}. {settled}"


def run_poll(
    store: Store, account: Account, settings: Settings, now: datetime | None = None
) -> PollResult:
    """Cheap to call at any rate, from any number of processes.

    A poll that failed counts against ``poll_interval`` too. Until the next one, its SetupError
    or TransientError is raised again to whoever waits on the account.

    :param now: By default this machine's time, which is then checked against Snowflake's.
    """
    at = now or datetime.now(UTC)
    stored = _register(store, account, at)
    result = PollResult()
    try:
        if _may_poll(store, stored, settings, at):
            with lease(store, lease_name(account.key), at) as is_ours:
                if is_ours and (before := _claim_poll(store, account, settings, at)):
                    with Session(account) as session:
                        fetcher = Fetcher(session, settings, at, before.scan_seconds)
                        result = _Poll(store, fetcher, before).run(check_clock=now is None)
    except (SetupError, TransientError):
        _settle(store, account, settings, at)  # What needs no Snowflake does not wait for it.
        raise
    return replace(result, settled_attempts=_settle(store, account, settings, at))


def _settle(store: Store, account: Account, settings: Settings, now: datetime) -> int:
    try:
        return settle_ready(store, settings, now)
    except StoreError:
        raise
    except Exception as error:
        message = f"Lineage could not be derived from what was fetched. {describe(error)}"
        with store.writing() as conn:
            update_account(conn, account.key, error=message, error_is_transient=True)
        raise TransientError(message) from error


def lease_name(account: str) -> str:
    return f"poll {account}"


def identify(store: Store, session: Session) -> Values:
    """Learn the account's other names, and where it is in Snowsight."""
    [identity] = session.fetch(sql.identity())
    with store.writing() as conn:
        update_account(
            conn,
            session.account.key,
            namespace=session.account.namespace,
            organization=identity["ORGANIZATION_NAME"],
            name=identity["ACCOUNT_NAME"],
            locator=identity["LOCATOR"],
        )
        rekey_watched_queries(conn)
    return identity


class _Poll:
    """One wake-up of the warehouse. Each step saves as it goes, so a fault undoes nothing."""

    def __init__(self, store: Store, fetcher: Fetcher, before: StoredAccount) -> None:
        self._store, self._fetcher, self._before = store, fetcher, before
        self._key, self._settings, self._now = fetcher.account, fetcher.settings, fetcher.at
        self._changed: Counter[QueryState] = Counter()
        self._other_writes = 0
        with store.reading() as conn:
            self._served = frozenset(served_accounts(conn))

    def run(self, *, check_clock: bool) -> PollResult:
        fetcher = self._fetcher
        try:
            if check_clock:
                self._check_clock()
            self._collect()
        except StoreError:
            raise
        except Exception as error:
            is_setup = isinstance(error, SetupError)
            self._save(error=describe(error), error_is_transient=not is_setup)
            if is_setup or isinstance(error, TransientError):
                raise
            raise TransientError(describe(error)) from error
        return PollResult(
            polled=True,
            requests=fetcher.session.requests,
            queries={state.value: n for state in QueryState if (n := self._changed[state])},
            other_writes=self._other_writes,
            warning=" ".join(filter(None, [fetcher.warning, *self._problems()])) or None,
        )

    def _check_clock(self) -> None:
        """A wrong clock would expire queries that are not late, or look for them in vain."""
        skew = self._now - self._fetcher.session.clock()
        if abs(skew) > CLOCK_SLACK:
            with self._store.writing() as conn:  # The turn goes to a machine that is right.
                update_account(conn, self._key, visited_at=self._before.visited_at)
            raise TransientError(
                f"A collector's clock is {abs(skew) / timedelta(hours=1):,.1f} hours "
                f"{'ahead of' if skew > timedelta(0) else 'behind'} Snowflake's, so it does not "
                "poll. Set that machine's clock."
            )

    def _collect(self) -> None:
        fetcher = self._fetcher
        if _is_ahead(self._before.visited_at, self._now):
            fetcher.problems.append(
                f"The poll before was dated {self._before.visited_at:%Y-%m-%d %H:%M} UTC, by a "
                "clock that was ahead. Set that machine's clock."
            )
        if self._before.name is None:
            identify(self._store, fetcher.session)
        if self._settings.collects_account:
            with noting_faults("the tasks that only tags name", fetcher.problems):
                find_tagged_tasks(self._store, fetcher)
        faults: list[Exception] = []
        for step in (self._search_tags, self._fetch_queries):
            try:
                step()
            except Exception as error:
                is_ours = isinstance(error, SetupError | TransientError | StoreError)
                if is_ours and not isinstance(error, QueryTimeoutError):
                    raise  # Every other step would meet it too.
                faults.append(error)
        self._collect_the_rest()
        if faults:
            raise faults[0]
        self._save(looked_at=self._now, error=None)
        with self._store.writing(alone=True) as conn:
            mark_stale(conn, awaiting_schemas(conn, self._key))
        if fetcher.has_no_history:
            raise StandardEditionError(fetcher.session.account.conn_id)

    def _collect_the_rest(self) -> None:
        """No task waits for any of this, so a fault in it is only noted."""
        store, fetcher, settings = self._store, self._fetcher, self._settings
        if settings.collects_account:
            with noting_faults("the writes from outside Airflow", fetcher.problems):
                self._other_writes = keep_up(store, fetcher)
                self._other_writes += fill_a_hole(store, fetcher)
            with noting_faults("the rows that came late", fetcher.problems):
                self._other_writes += recheck_a_day(store, fetcher)
        with noting_faults("full column lists", fetcher.problems):
            with store.reading() as conn:
                wanted = wanted_fields(conn, self._key)
            for fetched in fetcher.columns(wanted):
                ingest(store, fetched, settings)
        for source in sources_for(settings):
            with noting_faults(source.gives, fetcher.problems):
                source.collect(store, fetcher.session, settings, self._now)

    def _search_tags(self) -> None:
        with self._store.reading() as conn:
            tags = tags_to_search(conn, self._key)
            trusted = trusted_users(conn, self._key, self._settings)
        for some in batches(tags, FETCH_SIZE):
            fetched = self._fetcher.by_tag(some, trusted)
            self._changed += ingest(self._store, fetched, self._settings, self._served)
            with self._store.writing(alone=True) as conn:
                done = [tag for tag in some if tag.is_last_search(self._settings, self._now)]
                mark_searched(conn, self._key, done)

    def _fetch_queries(self) -> None:
        """The warehouse is awake anyway, so ask about all that waits, due or not."""
        with self._store.reading() as conn:
            queries = watched_queries(conn, _keys(read_account(conn, self._key)))
        asked: list[QueryRow] = []
        if_nearby: list[QueryRow] = []
        for query in queries:
            is_due = _query_is_due(query, self._key, self._settings, self._now)
            was_missed = self._key in query.missed_in.split()
            (if_nearby if was_missed and not is_due else asked).append(query)
        for some in batches(asked, FETCH_SIZE):
            for fetched in self._fetcher.by_id(some, if_nearby[-FETCH_SIZE:]):
                self._changed += ingest(self._store, fetched, self._settings, self._served)
                self._note_users(fetched, some)
                if self._settings.collects_account:
                    saved = (id_ for id_, rows in fetched.rows.items() if rows[0].statement)
                    note_fetched(self._store, fetched, saved)

    def _note_users(self, fetched: FetchResult, queries: Iterable[QueryRow]) -> None:
        outcomes = (fetched.outcomes.get(query.query_id) for query in queries if query.reported)
        if users := {outcome.user for outcome in outcomes if outcome and outcome.user}:
            with self._store.writing() as conn:
                add_task_users(conn, self._key, users)

    def _problems(self) -> list[str]:
        return self._fetcher.problems[:_MAX_PROBLEMS]

    def _save(self, **columns: object) -> None:
        with self._store.writing() as conn:
            update_account(
                conn,
                self._key,
                warning=self._fetcher.warning,
                problems="\n".join(self._problems()),
                scan_seconds=round(self._fetcher.scan_width.total_seconds()),
                **columns,
            )


def _register(store: Store, account: Account, now: datetime) -> StoredAccount:
    with store.reading() as conn:
        stored = read_account(conn, account.key)
    is_fresh = stored.served_at and abs(now - stored.served_at) < _SERVED_AT_PRECISION
    if is_fresh and (stored.namespace, stored.conn_id) == (account.namespace, account.conn_id):
        return stored
    with store.writing() as conn:
        update_account(
            conn, account.key, namespace=account.namespace, conn_id=account.conn_id, served_at=now
        )
        return read_account(conn, account.key)


def _may_poll(store: Store, stored: StoredAccount, settings: Settings, now: datetime) -> bool:
    is_too_soon = _is_too_soon(stored, settings, now)
    if is_too_soon and not stored.error:
        return False
    with store.reading() as conn:
        if not is_too_soon:
            return settings.collects_account or _is_anything_due(conn, stored, settings, now)
        if (
            settings.collects_account
            or has_waiting(conn, _keys(stored))
            or tags_to_search(conn, stored.key)
        ):
            raise (TransientError if stored.error_is_transient else SetupError)(stored.error)
    return False


def _claim_poll(
    store: Store, account: Account, settings: Settings, now: datetime
) -> StoredAccount | None:
    """Record the poll before it is made, so that one that crashes is counted too.

    Returns the account as it stood before, or None if another process has just polled.
    """
    with store.writing() as conn:
        before = read_account(conn, account.key)
        if _is_too_soon(before, settings, now):
            return None
        update_account(conn, account.key, visited_at=now)
    return before


def _is_too_soon(stored: StoredAccount, settings: Settings, now: datetime) -> bool:
    last = stored.visited_at
    return last is not None and now < last + settings.poll_interval and not _is_ahead(last, now)


def _is_ahead(moment: datetime | None, now: datetime) -> bool:
    """Whether a stored time came from a wrong clock."""
    return moment is not None and moment > now + CLOCK_SLACK


def _is_anything_due(
    conn: Connection, stored: StoredAccount, settings: Settings, now: datetime
) -> bool:
    queries = watched_queries(conn, _keys(stored))
    if any(_query_is_due(query, stored.key, settings, now) for query in queries):
        return True
    tags = tags_to_search(conn, stored.key)
    if any(_tag_is_due(tag, stored.looked_at, settings, now) for tag in tags):
        return True
    return bool(awaiting_schemas(conn, stored.key))


def _query_is_due(query: QueryRow, account: str, settings: Settings, now: datetime) -> bool:
    """Whether a query is reason enough for a poll."""
    was_missed = account in query.missed_in.split()
    if query.state in WAITING:
        is_ripe = now >= query.ended_at + _soonest(settings) or _is_ahead(query.ended_at, now)
        return is_ripe and not was_missed
    if query.state is QueryState.RESOLVED and not query.may_have_children:
        return now > query.ended_at + settings.catalog_lag  # It names a view too new for VIEWS.
    if query.state is not QueryState.EXPIRED:
        # One last poll for a row that nothing waited for.
        may_get_a_row = query.state is QueryState.NO_LINEAGE or query.may_have_children
        return may_get_a_row and now > query.ended_at + settings.max_lag
    if not was_missed or query.looked_at is None or _is_ahead(query.looked_at, now):
        return True
    # Each poll comes four times as late as the last: at 3 hours, 12 hours, 2 days and 8 days.
    waited = max(query.looked_at - query.ended_at, timedelta(seconds=1))
    return now >= query.ended_at + _BACKOFF * waited


def _tag_is_due(
    tag: TagSearch, looked_at: datetime | None, settings: Settings, now: datetime
) -> bool:
    if tag.ended_at is None:
        return False
    if tag.is_last_search(settings, now):
        return True
    may_be_news = looked_at is None or looked_at < tag.ended_at + settings.history_lag
    return may_be_news and now >= tag.ended_at + _soonest(settings)


def _soonest(settings: Settings) -> timedelta:
    """A poll sooner than this after a statement would most likely be wasted."""
    return min(settings.poll_interval / 3, settings.max_lag / 3, timedelta(minutes=10))


def _keys(stored: StoredAccount) -> set[str]:
    """A query of no known account is asked about in every account."""
    return {"", *stored.aliases}
