"""What tasks report: their attempts, their queries and their DAGs.

This is the only writer of ``queries``. It runs in every task's process too, so it imports little.
What a poll's findings mean is decided in ``collect/states.py``.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    Select,
    Table,
    and_,
    bindparam,
    case,
    exists,
    func,
    select,
    true,
    union,
    update,
)

from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accounts import with_stored_keys
from airflow_snowlineage.store.database import batches, dialect_insert, insert_new, with_word
from airflow_snowlineage.store.records import (
    WAITING,
    Attempt,
    AttemptKey,
    DagRun,
    DagTask,
    ParentRun,
    Progress,
    Query,
    QueryRow,
    QueryState,
    Report,
    Scope,
    TagSearch,
)
from airflow_snowlineage.store.tables import (
    DEFINITION_PREFIX,
    attempts,
    dags,
    queries,
    shapes,
    statements,
)

_WITHOUT_SQL = select(*(column for column in queries.c if column.name != "sql"))
_OWNERS = select(queries.c.attempt_id).where(queries.c.query_id.in_(bindparam("ids")))

# When reports disagree about a query, the one that knows more wins, whichever came first.
_CERTAINTY = {
    QueryState.PENDING: 0,
    QueryState.PARTIAL: 0,
    QueryState.EXPIRED: 0,
    QueryState.NO_LINEAGE: 1,
    QueryState.RESOLVED: 2,
    QueryState.ROLLED_BACK: 3,
    QueryState.FAILED: 4,
}


def list_queries(conn: Connection, attempt_ids: Iterable[int]) -> list[QueryRow]:
    """Oldest first. A procedure's children are listed once they have been found."""
    found = [
        query
        for batch in batches(attempt_ids)
        for query in _read(conn, select(queries).where(queries.c.attempt_id.in_(batch)))
    ]
    return sorted(found, key=lambda query: (query.started_at, query.query_id))


def watched_queries(conn: Connection, accounts: Collection[str]) -> list[QueryRow]:
    """Oldest first."""
    find = _WITHOUT_SQL.where(queries.c.watched == true(), queries.c.account.in_(accounts))
    return sorted(_read(conn, find), key=lambda query: query.started_at)


def waiting_queries(conn: Connection, ended_before: datetime) -> list[QueryRow]:
    find = _WITHOUT_SQL.where(queries.c.state.in_(WAITING), queries.c.ended_at < ended_before)
    return _read(conn, find)


def has_waiting(conn: Connection, accounts: Collection[str]) -> bool:
    waiting = exists().where(queries.c.state.in_(WAITING), queries.c.account.in_(accounts))
    return bool(conn.scalar(select(waiting)))


def lock_queries(conn: Connection, query_ids: Iterable[str]) -> dict[str, QueryRow]:
    """Those that are stored, held against a task's report until the transaction ends."""
    found: dict[str, QueryRow] = {}
    for batch in batches(query_ids):
        # A report locks its attempt and then its queries. The same order rules out a deadlock.
        if owners := set(conn.scalars(_OWNERS, {"ids": batch})):
            locked = select(attempts.c.id).where(attempts.c.id.in_(owners)).with_for_update()
            conn.execute(locked).all()
            chosen = _WITHOUT_SQL.where(queries.c.query_id.in_(batch))
            found |= {query.query_id: query for query in _read(conn, chosen)}
    return found


def add_queries(conn: Connection, new: Iterable[QueryRow]) -> None:
    insert_new(conn, queries, [msgspec.structs.asdict(query) for query in new])


def save_queries(conn: Connection, changed: Iterable[QueryRow]) -> None:
    rows = [msgspec.structs.asdict(query) for query in changed]
    for row in rows:
        row["key"] = row.pop("query_id")
        del row["sql"], row["attempt_id"]  # Only `move_queries` moves one.
        if row["state"] is QueryState.RESOLVED:
            row["counts"] = None  # Its statement has them now.
    if rows:
        conn.execute(update(queries).where(queries.c.query_id == bindparam("key")), rows)


def accounts_used(conn: Connection, attempt_id: int) -> set[str]:
    used = select(queries.c.account).filter_by(attempt_id=attempt_id).distinct()
    return set(conn.scalars(used))


def merge_reported(conn: Connection, attempt_id: int, reported: list[Query]) -> None:
    """The number of SQL statements does not depend on the number of queries."""
    claim_statements(conn, attempt_id, [query.query_id for query in reported])
    rows: list[dict[str, Any]] = [
        _columns(query) | {"attempt_id": attempt_id} for query in reported
    ]
    insert_new(conn, queries, rows)
    find = select(queries).where(queries.c.query_id.in_([query.query_id for query in reported]))
    stored = {row.query_id: row._asdict() for row in conn.execute(find)}

    changed: dict[str, dict[str, Any]] = {}
    _take_from_tags(conn, attempt_id, stored.values())
    for row in rows:
        query_id = row["query_id"]
        if changes := _changes(stored[query_id], row):
            stored[query_id] |= changes
            changed.setdefault(query_id, {}).update(changes)
    if changed:
        _save_changes(conn, changed)


def _take_from_tags(conn: Connection, attempt_id: int, rows: Iterable[dict[str, Any]]) -> None:
    """A task's report outranks a tag that named another task."""
    if elsewhere := [row["query_id"] for row in rows if row["attempt_id"] != attempt_id]:
        links = (queries.c.query_id, queries.c.parent_id, queries.c.root_id)
        tagged = select(queries.c.query_id).join(attempts).where(attempts.c.by_tag)
        taken = {id_ for link in links for id_ in conn.scalars(tagged.where(link.in_(elsewhere)))}
        if taken:
            move_queries(conn, taken, attempt_id)


_ONLY_GAINED = (
    "account",
    "sql",
    "counts",
    "may_have_children",
    "failed",
    "took_effect",
    "reported",
)


def _changes(known: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """What a report of a query adds to its stored row."""
    changes = {name: new[name] for name in _ONLY_GAINED if new[name] and not known[name]}
    overrules = _CERTAINTY[new["state"]] > _CERTAINTY[known["state"]]
    # A procedure whose own row was loaded from history may still have children to come.
    reopens = "may_have_children" in changes and known["state"] != QueryState.ROLLED_BACK
    # A write whose transaction is still open has no lineage until any other report says more.
    is_held = known["uncommitted"] and known["state"] == QueryState.NO_LINEAGE
    if not new["uncommitted"] and (is_held or overrules or (reopens and new["watched"])):
        changes |= {name: new[name] for name in ("state", "reason", "watched", "uncommitted")}
    elif "failed" in changes and known["state"] in WAITING:
        changes["reason"] = new["reason"]
    return changes


def _save_changes(conn: Connection, changed: dict[str, dict[str, Any]]) -> None:
    # A COMMIT or a ROLLBACK changes all its writes alike, so they share one UPDATE.
    alike: dict[frozenset[tuple[str, Any]], list[str]] = defaultdict(list)
    for query_id, changes in changed.items():
        alike[frozenset(changes.items())].append(query_id)
    for items, query_ids in alike.items():
        changes = dict(items)
        _update(conn, query_ids, changes)
        if changes.get("state") == QueryState.ROLLED_BACK:
            undone = {name: changes[name] for name in ("state", "reason", "watched")}
            _update(conn, _family(conn, queries, query_ids), undone)


def _columns(query: Query) -> dict[str, Any]:
    failed = query.state == QueryState.FAILED
    # What a procedure committed before it failed is still lineage.
    state = QueryState.PARTIAL if failed and query.may_have_children else query.state
    return msgspec.structs.asdict(query) | {
        "state": state,
        "failed": failed,
        "reported": True,
        "watched": state in WAITING,
        "reason": _storable(query.reason),
        "sql": query.sql and _storable(query.sql),
    }


def _storable(text: str) -> str:
    """Neither database takes a lone surrogate, and PostgreSQL takes no NUL."""
    return text.encode(errors="replace").decode().replace("\0", "\ufffd")


def claim_statements(conn: Connection, attempt_id: int, query_ids: Collection[str]) -> None:
    """Give a task the statements of these queries, and of their descendants, that came before it.

    Rows from a file, a backfill or the account's history can be stored before a task reports.
    """
    family = _family(conn, statements, query_ids)
    if not family:
        return
    links = (statements.c[name] for name in ("query_id", "parent_id", "root_id", "at"))
    find = select(*links, shapes.c.account).join(shapes, shapes.c.id == statements.c.shape_id)
    find = find.where(~exists().where(queries.c.query_id == statements.c.query_id))
    new = [
        QueryRow(
            query_id=row.query_id,
            attempt_id=attempt_id,
            account=row.account,
            parent_id=row.parent_id,
            root_id=row.root_id,
            started_at=row.at,
            ended_at=row.at,
            state=QueryState.RESOLVED,
            watched=False,
        )
        for batch in batches(family)
        for row in conn.execute(find.where(statements.c.query_id.in_(batch)))
    ]
    if new:
        add_queries(conn, new)
        mark_stale(conn, [attempt_id])


def move_queries(conn: Connection, query_ids: Collection[str], attempt_id: int) -> None:
    _update(conn, query_ids, {"attempt_id": attempt_id})
    mark_stale(conn, [attempt_id])


def _update(conn: Connection, query_ids: Iterable[str], changes: dict[str, Any]) -> None:
    """Also has their attempts derived again, if this can change their lineage."""
    for batch in batches(query_ids):
        chosen = queries.c.query_id.in_(batch)
        if changes.keys() & {"state", "account", "attempt_id"}:
            mark_stale(conn, set(conn.scalars(select(queries.c.attempt_id).where(chosen))))
        conn.execute(update(queries).where(chosen), changes)


def mark_stale(conn: Connection, attempt_ids: Iterable[int]) -> None:
    """Have these attempts derived again."""
    for batch in batches(sorted(attempt_ids)):
        chosen = update(attempts).where(attempts.c.id.in_(batch))
        conn.execute(chosen.values(changes=attempts.c.changes + 1, settled_at=None))


def _family(conn: Connection, table: Table, query_ids: Collection[str]) -> set[str]:
    """Those of these queries that the table has, and all their descendants in it."""
    links = (table.c.query_id, table.c.parent_id, table.c.root_id)
    found: set[str] = set()
    asked: set[str] = set()
    generation = set(query_ids)
    while generation:
        asked |= generation
        for batch in batches(generation, 300):
            related = (select(table.c.query_id).where(link.in_(batch)) for link in links)
            found.update(conn.scalars(union(*related)))
        generation = found - asked
    return found


def _read(conn: Connection, find: Select[Any]) -> list[QueryRow]:
    rows: list[dict[str, Any]] = [row._asdict() for row in conn.execute(find)]
    for row in rows:
        row["state"] = QueryState(row["state"])
    return [QueryRow(**row) for row in rows]


# Every task of a DAG shares its row, so most of them must not lock it.
_SEEN_AT_PRECISION = timedelta(minutes=10)


def save_dag(conn: Connection, dag_id: str, tasks: tuple[DagTask, ...], at: datetime) -> None:
    body = msgspec.json.encode(tasks)
    digest = hashlib.blake2b(body, digest_size=16).hexdigest()
    seen_at = conn.scalar(select(dags.c.seen_at).filter_by(dag_id=dag_id, digest=digest))
    if seen_at is None or at > seen_at + _SEEN_AT_PRECISION:
        values = {"seen_at": at, "digest": digest, "tasks": body.decode()}
        conn.execute(
            dialect_insert(conn, dags)
            .values(dag_id=dag_id, **values)
            .on_conflict_do_update(
                index_elements=["dag_id"],
                set_=values,
                where=dags.c.seen_at.is_(None) | (dags.c.seen_at <= at),
            )
        )


def dag_tasks(conn: Connection, dag_id: str) -> dict[str, DagTask] | None:
    """By task ID. None if no task has reported the DAG's shape."""
    body = conn.scalar(select(dags.c.tasks).filter_by(dag_id=dag_id))
    if body is None:
        return None
    return {task.task_id: task for task in msgspec.json.decode(body, type=list[DagTask])}


def task_owners(
    conn: Connection, keys: Collection[tuple[str, str]]
) -> dict[tuple[str, str], tuple[str, ...]]:
    """For each DAG and task ID that is on record, the task's owners."""
    tasks = {dag_id: dag_tasks(conn, dag_id) or {} for dag_id in {dag_id for dag_id, _ in keys}}
    return {(dag, task): tasks[dag][task].owners for dag, task in keys if task in tasks[dag]}


NEVER_CLOSED = "the task ended without reporting its last statements"


def record(conn: Connection, report: Report) -> None:
    """Merge a report into the store. Repeats, and any order, give the same result."""
    report = with_stored_keys(conn, report)
    attempt_id = _merge_attempt(conn, report)
    for batch in batches(report.queries):
        merge_reported(conn, attempt_id, batch)
    if report.dag:
        save_dag(conn, report.key.dag_id, report.dag, report.started_at)


def record_by_tag(conn: Connection, report: Report) -> int:
    """Store an attempt that only tags name, unless its task has reported it. Returns its ID."""
    key = msgspec.structs.asdict(report.key)
    known = conn.execute(select(attempts).filter_by(**key).with_for_update()).first()
    if known is None:
        return _merge_attempt(conn, report, by_tag=True)
    if known.by_tag:
        first = min(known.started_at, report.started_at)
        last = max(known.closed_at, report.closed_at or first)
        if (first, last, known.tag or report.tag) != (known.started_at, known.closed_at, known.tag):
            wider = msgspec.structs.replace(report, started_at=first, closed_at=last)
            _merge_attempt(conn, wider, by_tag=True)
    return int(known.id)


def _merge_attempt(conn: Connection, report: Report, *, by_tag: bool = False) -> int:
    key = msgspec.structs.asdict(report.key)
    times = [report.closed_at or report.started_at, *(query.ended_at for query in report.queries)]
    values: dict[str, Any] = {
        "started_at": report.started_at,
        "opened_at": report.started_at,
        "active_at": max(times),
        "closed_at": report.closed_at,
        "gap": report.gap,
        "tag": report.tag,
        "by_tag": by_tag,
        "parent": report.parent and msgspec.json.encode(report.parent).decode(),
        "map_name": report.map_name,
        "stopped_as": report.stopped_as,
        "dag_run": report.dag_run and msgspec.json.encode(report.dag_run).decode(),
    }
    find = select(attempts).filter_by(**key).with_for_update()
    known = conn.execute(find).first()
    if known is None:
        insert = dialect_insert(conn, attempts).on_conflict_do_nothing().returning(attempts.c.id)
        if (attempt_id := conn.execute(insert, key | values).scalar()) is not None:
            return int(attempt_id)
        known = conn.execute(find).one()  # Another process got there first.

    gaps = {gap for gap in (known.gap, report.gap) if gap != NEVER_CLOSED}
    # Each process of a task that defers or reschedules opens the attempt and closes it again.
    opened_at = max(known.opened_at, report.started_at)
    closings = {own.closed_at: own.stopped_as for own in (known, report)}
    if known.by_tag and not by_tag:  # The task knows better than its tags whether it has ended.
        opened_at, closings = report.started_at, {report.closed_at: report.stopped_as}
    closed_at = max((at for at in closings if at and at >= opened_at), default=None)
    values = {
        "started_at": min(known.started_at, report.started_at),
        "opened_at": opened_at,
        "active_at": max(known.active_at, *times),
        "closed_at": closed_at,
        "gap": max(gaps, default=""),
        "tag": known.tag or report.tag,
        "by_tag": known.by_tag and by_tag,
        "parent": known.parent or values["parent"],
        "dag_run": known.dag_run or values["dag_run"],
        "map_name": report.map_name or known.map_name,
        "stopped_as": closed_at and closings[closed_at],
        "abandoned_at": None,
        "settled_at": None,
    }
    if values["active_at"] != known.active_at:
        values["tag_searched_in"] = ""
    conn.execute(update(attempts).where(attempts.c.id == known.id), values)
    return int(known.id)


def in_scope(scope: Scope) -> ColumnElement[bool]:
    """A condition on ``attempts``."""
    parts = msgspec.structs.asdict(scope).items()
    return and_(true(), *(attempts.c[name] == value for name, value in parts if value is not None))


def list_attempts(conn: Connection, scope: Scope) -> list[Attempt]:
    """Oldest first."""
    find = select(attempts).where(in_scope(scope)).order_by(attempts.c.started_at, attempts.c.id)
    return [to_attempt(row) for row in conn.execute(find)]


def attempts_of_runs(conn: Connection, runs: Collection[tuple[str, str]]) -> list[Attempt]:
    """Of these DAG and run IDs, oldest first."""
    rows: list[Row[Any]] = []
    for dag_id, own in groupby(sorted(runs), key=lambda run: run[0]):
        for batch in batches(run_id for _, run_id in own):
            find = select(attempts).filter_by(dag_id=dag_id).where(attempts.c.run_id.in_(batch))
            rows += conn.execute(find)
    return [to_attempt(row) for row in sorted(rows, key=lambda row: (row.started_at, row.id))]


def to_attempt(row: Row[Any]) -> Attempt:
    """From a row of ``attempts``."""
    return Attempt(
        id=row.id,
        key=AttemptKey(row.dag_id, row.run_id, row.task_id, row.map_index, row.try_number),
        started_at=row.started_at,
        closed_at=row.closed_at,
        abandoned_at=row.abandoned_at,
        settled_at=row.settled_at,
        gap=row.gap,
        tag=row.tag,
        map_name=row.map_name,
        stopped_as=row.stopped_as,
        parent=msgspec.json.decode(row.parent, type=ParentRun) if row.parent else None,
        dag_run=msgspec.json.decode(row.dag_run, type=DagRun) if row.dag_run else None,
        revision=row.revision,
        by_tag=row.by_tag,
    )


def progress(conn: Connection, scope: Scope, settings: Settings, now: datetime) -> Progress:
    scoped = in_scope(scope)
    by_state = select(queries.c.state, func.count()).group_by(queries.c.state)
    if scope != Scope():
        by_state = by_state.join_from(queries, attempts).where(scoped)
    counts = dict.fromkeys(QueryState, 0)
    counts.update((QueryState(state), count) for state, count in conn.execute(by_state))
    if scope == Scope():
        has_task = exists().where(queries.c.query_id == statements.c.query_id)
        is_query = ~statements.c.query_id.startswith(DEFINITION_PREFIX)
        with_no_task = select(func.count(statements.c.query_id.distinct())).where(
            is_query, ~has_task
        )
        counts[QueryState.RESOLVED] += conn.execute(with_no_task).scalar_one()

    is_unsettled = and_(scoped, attempts.c.settled_at.is_(None))
    unsettled = conn.execute(select(attempts).where(is_unsettled)).all()
    last_end = conn.scalar(
        select(func.max(queries.c.ended_at))
        .join_from(queries, attempts)
        .where(is_unsettled, queries.c.state.in_(WAITING))
    )
    deadlines = [_deadline(row, settings, now) for row in unsettled]
    if last_end is not None:
        deadlines.append(last_end + settings.max_lag)
    incomplete = select(func.count()).select_from(attempts).where(scoped, attempts.c.gap != "")
    return Progress(
        counts=counts,
        settled=not unsettled,
        # The look that settles it comes with the first poll after the last deadline.
        latest_by=max(now, *deadlines) + settings.poll_interval if deadlines else None,
        open_attempts=sum(not (row.closed_at or row.abandoned_at) for row in unsettled),
        incomplete_attempts=conn.execute(incomplete).scalar_one(),
    )


def silence_timeout(settings: Settings) -> timedelta:
    """How long an open attempt may be silent before it is given up: a day, by default."""
    return max(8 * settings.max_lag, timedelta(hours=1))


def _deadline(attempt: Row[Any], settings: Settings, now: datetime) -> datetime:
    ended_at: datetime = (
        attempt.closed_at
        or attempt.abandoned_at
        or (attempt.active_at or attempt.started_at) + silence_timeout(settings)
    )
    if attempt.tag or attempt.inherits:
        ended_at += settings.max_lag
    return max(ended_at, attempt.schemas_due_at or now)


def abandon(conn: Connection, keys: Iterable[AttemptKey], now: datetime | None = None) -> None:
    """Stop waiting for these attempts to close, since their tasks are known to have ended.

    Those that did close are left alone, and a later report reopens the rest.
    """
    now = now or datetime.now().astimezone()
    for key in keys:
        parts = msgspec.structs.asdict(key).items()
        abandon_where(conn, and_(*(attempts.c[name] == value for name, value in parts)), now)


def abandon_where(conn: Connection, condition: ColumnElement[bool], now: datetime) -> None:
    # With a tag, whatever the task did not report is found in QUERY_HISTORY.
    is_blind = and_(attempts.c.gap == "", attempts.c.tag.is_(None))
    conn.execute(
        update(attempts)
        .where(condition, attempts.c.closed_at.is_(None), attempts.c.abandoned_at.is_(None))
        .values(abandoned_at=now, gap=case((is_blind, NEVER_CLOSED), else_=attempts.c.gap))
    )


def tags_to_search(conn: Connection, account: str) -> list[TagSearch]:
    find = select(attempts).where(attempts.c.settled_at.is_(None), attempts.c.tag.is_not(None))
    return [
        TagSearch(row.tag, row.id, row.started_at, row.closed_at or row.abandoned_at, row.by_tag)
        for row in conn.execute(find)
        if account not in row.tag_searched_in.split()
    ]


def mark_searched(conn: Connection, account: str, tags: Collection[TagSearch]) -> None:
    """Note each tag's last search in an account, unless its attempt was reopened meanwhile."""
    ended_at = {tag.attempt_id: tag.ended_at for tag in tags}
    for batch in batches(sorted(ended_at)):
        rows = conn.execute(select(attempts).where(attempts.c.id.in_(batch)).with_for_update())
        marks = [
            {"key": row.id, "tag_searched_in": with_word(row.tag_searched_in, account)}
            for row in rows
            if (row.closed_at or row.abandoned_at) == ended_at[row.id]
        ]
        if marks:
            conn.execute(update(attempts).where(attempts.c.id == bindparam("key")), marks)


def read_attempt(conn: Connection, attempt_id: int) -> Attempt | None:
    row = conn.execute(select(attempts).filter_by(id=attempt_id)).first()
    return to_attempt(row) if row else None
