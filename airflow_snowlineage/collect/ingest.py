"""From a fetch or an export into the store, in short transactions that are each safe to repeat.

A task that has no route to the store gets its attempt here, from the tags on its statements.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import chain, islice

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from airflow_snowlineage.collect.fetch import CLOCK_SLACK, Fetcher, FetchResult, last_named
from airflow_snowlineage.collect.formulas import Text, has_edges, save_texts
from airflow_snowlineage.collect.states import Evidence, as_child_of
from airflow_snowlineage.history import sql
from airflow_snowlineage.history.outcomes import Transaction
from airflow_snowlineage.history.sql import Window
from airflow_snowlineage.lineage.model import UNKNOWN_TIME
from airflow_snowlineage.lineage.rows import Row
from airflow_snowlineage.lineage.statements import Shape, Statement, encode_shape, extract
from airflow_snowlineage.lineage.usage import TaskOf
from airflow_snowlineage.lineage.views import Views
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accounts import read_account, trusted_users
from airflow_snowlineage.store.database import Store, batches
from airflow_snowlineage.store.datasets import (
    hex_digest,
    note_statements,
    save_fields,
    stop_wanting,
)
from airflow_snowlineage.store.records import (
    WAITING,
    AttemptKey,
    QueryRow,
    QueryState,
    Report,
    key_in,
)
from airflow_snowlineage.store.statements import TOOK_EFFECT, save_statements
from airflow_snowlineage.store.tasks import (
    add_queries,
    claim_statements,
    lock_queries,
    mark_stale,
    move_queries,
    record_by_tag,
    save_queries,
)

# On SQLite a task's report waits for each transaction, and it will not wait for long.
_CHUNK = 400

_NOT_COMMITTED = (Transaction.OPEN, Transaction.ROLLED_BACK)


def ingest(
    store: Store,
    fetched: FetchResult,
    settings: Settings,
    served: frozenset[str] = frozenset(),
    *,
    overwrite: bool = True,
    send: bool = True,
) -> Counter[QueryState]:
    """Returns how many queries came into each state.

    A procedure moves on only after its children are stored, so dying part way loses none.

    :param send: Whether OpenLineage is told of the statements that no task ran.
    """
    evidence = Evidence(fetched, settings, served)
    if fetched.fields_asked:
        with store.writing(alone=True) as conn:
            save_fields(conn, fetched.account, fetched.fields)
            stop_wanting(conn, fetched.account, fetched.fields_asked, fetched.at)

    def is_parent(query_id: str) -> bool:
        return query_id in fetched.parents or query_id in fetched.ran_within

    changed: Counter[QueryState] = Counter()
    found = fetched.found()
    for chunk in batches(found, _CHUNK):
        with store.writing(alone=True) as conn:
            unowned = _adopt(conn, fetched, chunk)
            statements = _unowned_statements(fetched, unowned)
            saved = save_statements(
                conn, fetched.account, statements, overwrite=overwrite, send=send
            )
            changed += Counter({QueryState.RESOLVED: len(saved)})
            rows = (row for query_id in chunk for row in fetched.rows.get(query_id, ()))
            note_statements(conn, fetched.account, (r.statement for r in rows if r.statement))
            owned = [id_ for id_ in set(chunk).difference(unowned) if not is_parent(id_)]
            changed += _advance(conn, evidence, sorted(owned), overwrite)
    advanced = {query_id for query_id in found if not is_parent(query_id)}
    for chunk in batches(sorted({*fetched.asked, *fetched.parents, *found} - advanced), _CHUNK):
        with store.writing(alone=True) as conn:
            changed += _advance(conn, evidence, chunk, overwrite)
    return changed


def _adopt(conn: Connection, fetched: FetchResult, query_ids: Sequence[str]) -> list[str]:
    """Give each query to its tag's attempt, or its nearest ancestor's. Returns those with none."""
    ancestors = {id_ for query_id in query_ids for id_ in fetched.ancestors(query_id)}
    stored = lock_queries(conn, {*query_ids, *ancestors})
    new: list[QueryRow] = []
    unowned: list[str] = []
    moves: dict[int, list[str]] = defaultdict(list)
    for query_id in query_ids:
        known = stored.get(query_id)
        above = next((stored[id_] for id_ in fetched.ancestors(query_id) if id_ in stored), None)
        owner = known or above
        # A tag that no task has vouched for takes nothing from another attempt.
        tagged = None if owner and query_id in fetched.only_tagged else fetched.tagged.get(query_id)
        attempt_id = tagged or (owner.attempt_id if owner else None)
        if attempt_id is None:
            unowned.append(query_id)
            continue
        stored[query_id] = replace(
            known or _new_query(fetched, query_id, above), attempt_id=attempt_id
        )
        if known is None:
            new.append(stored[query_id])
        elif known.attempt_id != attempt_id:
            moves[attempt_id].append(query_id)

    mark_stale(conn, {query.attempt_id for query in new})
    add_queries(conn, new)
    for attempt_id, moved in moves.items():
        move_queries(conn, moved, attempt_id)
    # History may have been loaded in any order, so the children of these may be here already.
    callers: dict[int, list[str]] = defaultdict(list)
    for query in new:
        if not any(row.wrote for row in fetched.rows.get(query.query_id, ())):
            callers[query.attempt_id].append(query.query_id)
    for attempt_id, caller_ids in callers.items():
        claim_statements(conn, attempt_id, caller_ids)
    return unowned


def _unowned_statements(fetched: FetchResult, query_ids: Sequence[str]) -> Iterator[Statement]:
    """Those that took effect, and the calls within calls by which a task could yet claim them."""
    for query_id in query_ids:
        outcome = fetched.outcomes.get(query_id)
        if outcome and (outcome.failed or outcome.transaction in _NOT_COMMITTED):
            continue
        for row in fetched.rows.get(query_id, ()):
            if row.statement:
                yield row.statement
            elif row.parent_id and query_id in fetched.parents and not row.wrote:
                yield Statement(
                    query_id, row.at, parent_query_id=row.parent_id, root_query_id=row.root_id
                )


def _new_query(fetched: FetchResult, query_id: str, above: QueryRow | None = None) -> QueryRow:
    started_at = fetched.started_at(query_id)
    row = fetched.first_row(query_id)
    query = QueryRow(
        query_id=query_id,
        attempt_id=0,
        account=above.account if above and fetched.is_from_file else fetched.account,
        parent_id=(row and row.parent_id) or fetched.scripts.get(query_id),
        root_id=row.root_id if row else None,
        started_at=started_at,
        ended_at=started_at,
    )
    return as_child_of(above, query) if above else query


def _advance(
    conn: Connection, evidence: Evidence, query_ids: Sequence[str], overwrite: bool
) -> Counter[QueryState]:
    stored = lock_queries(conn, query_ids)
    after = {id_: evidence.next_state(query) for id_, query in stored.items()}
    save_queries(conn, (new for id_, new in after.items() if new != stored[id_]))
    by_account: dict[str, list[Statement]] = defaultdict(list)
    for id_, query in after.items():
        rows = evidence.fetched.rows.get(id_, ())
        by_account[query.account] += [_timed(row.statement, query) for row in rows if row.statement]
    restated = {
        query_id
        for account, own in by_account.items()
        for query_id in save_statements(conn, account, own, overwrite=overwrite)
    }
    stale = {
        new.attempt_id
        for id_, new in after.items()
        if id_ in restated or _standing(new) != _standing(stored[id_])
    }
    mark_stale(conn, stale)
    return Counter(new.state for id_, new in after.items() if new.state != stored[id_].state)


def _timed(statement: Statement, query: QueryRow) -> Statement:
    """An export may leave the time out, and yet the task that ran the query knew it."""
    if statement.at is None and query.started_at != UNKNOWN_TIME:
        return replace(statement, at=query.started_at)
    return statement


def _standing(query: QueryRow) -> object:
    """What of a query bears on its attempt's lineage, or on whether the attempt has settled."""
    return query.state in WAITING, query.account if query.state in TOOK_EFFECT else None


_SAVED_AT_ONCE = 100


def find_tagged_tasks(store: Store, fetcher: Fetcher) -> None:
    """Call it before the account's watermark moves, and it misses no time."""
    settings, now = fetcher.settings, fetcher.at
    with store.reading() as conn:
        users = trusted_users(conn, fetcher.account, settings)
        watermark = read_account(conn, fetcher.account).writes_until or now - settings.max_lag
    if not users:
        return
    window = Window(max(watermark, now - sql.HISTORY_KEPT), now + CLOCK_SLACK)
    reports = [
        Report(
            key,
            started_at=values["FIRST_START"].astimezone(UTC),
            closed_at=values["LAST_START"].astimezone(UTC),
            tag=values["TAG"],
        )
        for values in fetcher.scan(lambda part: sql.named_tasks(users, part), window)
        if (key := key_in(values["TASK"] or "", values["TAG"] or ""))
    ]
    for some in batches(reports, _SAVED_AT_ONCE):
        with store.writing(alone=True) as conn:
            for report in some:
                record_by_tag(conn, report)


def credit_tags(store: Store, fetched: FetchResult, settings: Settings) -> None:
    """Before they are ingested, give writes from the past to the tasks that their tags name.

    These attempts get no token, since a search for one would scan all the history since.
    """
    if not fetched.named_tasks:
        return
    with store.reading() as conn:
        users = trusted_users(conn, fetched.account, settings)
    named: dict[AttemptKey, list[str]] = defaultdict(list)
    for query_id, (user, key) in fetched.named_tasks.items():
        if user in users:
            named[key].append(query_id)
    for some in batches(named.items(), _SAVED_AT_ONCE):
        with store.writing(alone=True) as conn:
            for key, query_ids in some:
                times = sorted(map(fetched.started_at, query_ids))
                attempt_id = record_by_tag(conn, Report(key, times[0], times[-1]))
                fetched.tagged.update(dict.fromkeys(query_ids, attempt_id))
                fetched.only_tagged.update(query_ids)


def tagged_readers(store: Store, account: str, settings: Settings) -> TaskOf:
    """Tells which task, if any, to credit with an exported read."""
    with store.reading() as conn:
        users = trusted_users(conn, account, settings)

    def task_of(row: Row) -> tuple[str, str] | None:
        key = key_in(row.tag_task, row.tag_token) if row.user in users else None
        return (key.dag_id, key.task_id) if key else None

    return task_of


_ROWS_AT_ONCE = 2000


class LoadResult(Struct):
    rows: int = 0
    changes: int = 0
    """Rows that wrote or altered something."""
    timeless: int = 0


def load_rows(
    store: Store, rows: Iterable[Row], account: str, settings: Settings, views: Views | None = None
) -> LoadResult:
    """Loading a row again changes nothing. Call ``settle_ready`` afterwards to derive lineage.

    :param account: Its key, or empty if it is not known.
    """
    result = LoadResult()
    shapes: dict[Shape, Shape] = {}
    remaining = iter(rows)
    for first in remaining:
        fetched = FetchResult(account, datetime.now(UTC), is_from_file=True)
        statements, texts = [], []
        # A row is many times the size of its statement, so none is kept longer than need be.
        for row in chain([first], islice(remaining, _ROWS_AT_ONCE - 1)):
            statement = extract(row, views)
            query_id = statement.query_id or f"unknown-{hex_digest(encode_shape(extract(row)))}"
            shape = shapes.setdefault(statement.shape, statement.shape)
            statements.append(replace(statement, query_id=query_id, shape=shape))
            fetched.add(row, statements[-1], statement.at or UNKNOWN_TIME)
            if settings.formulas and row.text and has_edges(statement):
                texts.append(Text(statements[-1], row.text, row.text))
            result.rows += 1
            result.changes += statement.changes_anything
            result.timeless += statement.at is None
        if len(shapes) > _ROWS_AT_ONCE:
            shapes.clear()
        if views:
            fetched.find_fields(views, last_named(statements))
        credit_tags(store, fetched, settings)
        # A file may lack the hints that a poll had, so it replaces nothing unless it adds views.
        ingest(store, fetched, settings, overwrite=views is not None)
        if texts:
            save_texts(store, account, texts)
    return result
