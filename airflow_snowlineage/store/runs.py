"""How attempts and runs stand: which are ready to settle, unfinished, or due for artifacts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

from more_itertools import first, map_reduce
from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    and_,
    bindparam,
    case,
    exists,
    false,
    func,
    select,
    tuple_,
    union_all,
    update,
)

from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import batches
from airflow_snowlineage.store.graph import FOREVER
from airflow_snowlineage.store.records import WAITING, Attempt, QueryState, Scope
from airflow_snowlineage.store.statements import BEGINNING
from airflow_snowlineage.store.tables import (
    AWAITS_READS,
    UtcDateTime,
    attempts,
    queries,
    same_run,
    statements,
    writers,
)
from airflow_snowlineage.store.tasks import (
    abandon_where,
    in_scope,
    read_attempt,
    silence_timeout,
)

_LONGEST_TASK = timedelta(days=7)
_UNSETTLED = attempts.c.settled_at.is_(None)
_ENDED_AT = func.coalesce(attempts.c.closed_at, attempts.c.abandoned_at)


def stale_attempts(conn: Connection) -> dict[int, int]:
    """Those whose statements have changed since they were derived, with their count of changes."""
    is_stale = attempts.c.changes != attempts.c.derived
    find = select(attempts.c.id, attempts.c.changes).where(_UNSETTLED, is_stale)
    return {row.id: row.changes for row in conn.execute(find)}


def mark_attempts_derived(
    conn: Connection, derived: Iterable[tuple[int, int, datetime | None]]
) -> None:
    """Give each attempt's ID, its count of changes, and when COLUMNS must have what it wrote."""
    rows = [{"key": id_, "derived": count, "schemas_due_at": due} for id_, count, due in derived]
    conn.execute(update(attempts).where(attempts.c.id == bindparam("key")), rows)


def mark_publishers(conn: Connection, attempt_ids: Collection[int]) -> None:
    for batch in batches(attempt_ids):
        conn.execute(update(attempts).where(attempts.c.id.in_(batch)).values(inherits=True))


def publishers_since(conn: Connection, since: datetime) -> list[int]:
    """Return the attempts that moved another's table, whose writes a late row may change."""
    has_run = exists().where(queries.c.attempt_id == attempts.c.id, statements.c.at >= since)
    has_run = has_run.where(statements.c.query_id == queries.c.query_id)
    recent = attempts.c.started_at >= since - min(_LONGEST_TASK, since - BEGINNING)
    return list(conn.scalars(select(attempts.c.id).where(attempts.c.inherits, recent, has_run)))


def awaiting_schemas(conn: Connection, account: str) -> list[int]:
    in_account = exists().where(queries.c.attempt_id == attempts.c.id, queries.c.account == account)
    waiting = (_UNSETTLED, attempts.c.schemas_due_at.is_not(None), in_account)
    return list(conn.scalars(select(attempts.c.id).where(*waiting)))


def lost_attempts(conn: Connection, settings: Settings, now: datetime) -> list[int]:
    return list(conn.scalars(select(attempts.c.id).where(_is_lost(settings, now))))


def abandon_lost(
    conn: Connection, attempt_ids: Collection[int], settings: Settings, now: datetime
) -> None:
    for batch in batches(attempt_ids):
        abandon_where(conn, attempts.c.id.in_(batch) & _is_lost(settings, now), now)


def _is_lost(settings: Settings, now: datetime) -> ColumnElement[bool]:
    """Open, and either long silent or followed by another try."""
    later = attempts.alias()
    same_task = (
        later.c[name] == attempts.c[name] for name in ("dag_id", "run_id", "task_id", "map_index")
    )
    was_retried = exists().where(*same_task, later.c.try_number > attempts.c.try_number)
    is_silent = attempts.c.active_at < now - silence_timeout(settings)
    return and_(_UNSETTLED, _ENDED_AT.is_(None), is_silent | was_retried)


def ready_attempts(
    conn: Connection,
    served: Collection[str],
    settings: Settings,
    now: datetime,
    among: Collection[int] | None = None,
) -> list[int]:
    """Those that wait for nothing more. A tag must have had its last search in every account."""
    is_waiting = exists().where(queries.c.attempt_id == attempts.c.id, queries.c.state.in_(WAITING))
    # A poll ends the wait for COLUMNS. This bound is for when polls have stopped succeeding.
    schemas_given_up = attempts.c.schemas_due_at < now - 2 * settings.poll_interval
    find = select(attempts.c.id, attempts.c.tag, attempts.c.tag_searched_in).where(
        _UNSETTLED,
        _ENDED_AT.is_not(None),
        attempts.c.changes == attempts.c.derived,
        attempts.c.schemas_due_at.is_(None) | schemas_given_up,
        attempts.c.tag.is_(None) | (now - settings.max_lag > _ENDED_AT),
        ~is_waiting,
        ~attempts.c.inherits | ~_awaits_earlier_tasks(),
    )
    if among is not None:
        find = find.where(attempts.c.id.in_(among))
    return [
        attempt_id
        for attempt_id, tag, searched_in in conn.execute(find)
        if tag is None or (served and set(served) <= set(searched_in.split()))
    ]


@cache
def _awaits_earlier_tasks() -> ColumnElement[bool]:
    """Half of a table's history could give false edges, and a catalog keeps those for good."""
    earlier = attempts.alias()
    waits = exists().where(queries.c.attempt_id == earlier.c.id, queries.c.state.in_(WAITING))
    # An attempt with a tag of its own is searched for no sooner than those before it.
    is_searched_for = earlier.c.tag.is_not(None) & attempts.c.tag.is_(None)
    return exists().where(
        same_run(earlier),
        earlier.c.settled_at.is_(None),
        func.coalesce(earlier.c.closed_at, earlier.c.abandoned_at).is_not(None),
        earlier.c.active_at < attempts.c.active_at,
        waits.correlate(earlier) | is_searched_for,
    )


def settle_attempts(
    conn: Connection,
    attempt_ids: Collection[int],
    served: Collection[str],
    settings: Settings,
    now: datetime,
) -> int:
    """Settle those that are still ready, now that no report can slip in between."""
    conn.execute(select(attempts.c.id).where(attempts.c.id.in_(attempt_ids)).with_for_update())
    ready = ready_attempts(conn, served, settings, now, among=attempt_ids)
    # The run's artifacts are due again, since they say which of its attempts are pending.
    settled = update(attempts).where(attempts.c.id.in_(ready))
    conn.execute(settled.values(settled_at=now, exported=-1))
    # One that only failed, or only dropped a table, has no lineage and yet has events.
    own = exists().where(queries.c.attempt_id == attempts.c.id)
    has_news = own.where(queries.c.state.in_((QueryState.FAILED, QueryState.RESOLVED)))
    conn.execute(settled.where(has_news).values(queued=-1))
    return len(ready)


def give_up_tags(conn: Connection, gap: str, settings: Settings, now: datetime) -> None:
    """For when no account is served, so that no tag can ever be searched for."""
    overdue = (_UNSETTLED, attempts.c.tag.is_not(None), now - settings.max_lag > _ENDED_AT)
    conn.execute(update(attempts).where(*overdue).values(tag=None, gap=gap))


EXPIRED = "a statement never appeared in ACCESS_HISTORY"


class DueRun(NamedTuple):
    dag_id: str
    run_id: str
    revisions: tuple[tuple[int, int, bool], ...]
    """The ID and the revision of each of its attempts, and whether that one still waits."""

    @property
    def has_lineage(self) -> bool:
        return any(revision for _, revision, _ in self.revisions)


class Unfinished(NamedTuple):
    """An attempt whose lineage is not all there: it is waiting, or it has a gap."""

    id: int
    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    started_at: datetime
    ended_at: datetime | None
    waiting: bool
    gap: str
    ran_again: bool
    """It has a gap, but the same task instance has since ended in a later try or run."""
    has_lineage: bool
    """Its task has some, from any run."""


LastActive = tuple[str, str, datetime]
"""A DAG, a task, and when the task last ran."""

_MOST_IDS = 900
_UNTIL = bindparam("until", type_=UtcDateTime)
_EXPIRED = select(queries.c.attempt_id).where(queries.c.state == QueryState.EXPIRED)
_IS_WAITING = attempts.c.settled_at.is_(None)
_GAP = case(
    (attempts.c.gap > "", attempts.c.gap),
    (_EXPIRED.where(queries.c.attempt_id == attempts.c.id).exists(), EXPIRED),
    else_="",
)
_IS_UNFINISHED = attempts.c.id.in_(
    union_all(
        select(attempts.c.id).where(_IS_WAITING),
        select(attempts.c.id).where(attempts.c.gap > ""),
        _EXPIRED,
    )
)
_HAS_LINEAGE = exists().where(
    writers.c.dag_id == attempts.c.dag_id, writers.c.task_id == attempts.c.task_id
)
_LATER = attempts.alias()
_NEXT_RUN = select(_LATER.c.id).where(
    *(_LATER.c[name] == attempts.c[name] for name in ("dag_id", "task_id", "map_index")),
    _LATER.c.run_id >= attempts.c.run_id,  # Run IDs sort by time, so the index starts nearby.
    _LATER.c.started_at > attempts.c.started_at,
    _LATER.c.started_at <= _UNTIL,
    _LATER.c.settled_at.is_not(None),
)
_UNFINISHED = select(
    *attempts.c["id", "dag_id", "task_id", "run_id", "map_index", "started_at"],
    func.coalesce(attempts.c.closed_at, attempts.c.abandoned_at),
    _IS_WAITING,
    _GAP,
    case((_IS_WAITING, false()), else_=_NEXT_RUN.limit(1).scalar_subquery().is_not(None)),
    _HAS_LINEAGE,
).where(attempts.c.started_at <= _UNTIL)


def unfinished_attempts(
    conn: Connection, scope: Scope, as_of: datetime | None, task_ids: Collection[str] | None = None
) -> list[Unfinished]:
    """With ``task_ids``, it may leave out any other task that has lineage to be judged by."""
    # A run has few attempts, and a DAG or a store has few that are unfinished.
    query = _UNFINISHED.where(
        in_scope(scope), _IS_WAITING | (_GAP > "") if scope.run_id else _IS_UNFINISHED
    )
    if task_ids is not None and len(task_ids) < _MOST_IDS:
        query = query.where(attempts.c.task_id.in_(sorted(task_ids)) | ~_HAS_LINEAGE)
    return list(map(Unfinished._make, conn.execute(query, {"until": as_of or FOREVER})))


def tasks_never_seen_whole(
    conn: Connection, accounts: Collection[str] | None, since: datetime, covered_until: datetime
) -> list[LastActive]:
    """Return those that have run since then, and have no attempt that is whole.

    Before ``covered_until``, the account's history makes up for what capture missed.
    """
    unread = attempts.c.id.in_(select(queries.c.attempt_id).where(AWAITS_READS))
    recent = _tasks(accounts, since)
    tasks = recent.where(_IS_UNFINISHED).union(recent.where(unread)).subquery()
    is_whole = exists().where(
        attempts.c.dag_id == tasks.c.dag_id,
        attempts.c.task_id == tasks.c.task_id,
        ~_IS_WAITING,
        (attempts.c.active_at < covered_until) | ((attempts.c.gap == "") & ~unread),
    )
    return _each_once(conn.execute(select(tasks).where(~is_whole)))


def tasks_missing_a_row(
    conn: Connection, accounts: Collection[str] | None, since: datetime
) -> list[LastActive]:
    """Return those with a statement that expired since then, and no later run to make up for it."""
    find = _tasks(accounts, since).where(attempts.c.id.in_(_EXPIRED), ~_NEXT_RUN.exists())
    return _each_once(conn.execute(find, {"until": FOREVER}))


def _each_once(rows: Iterable[Sequence[Any]]) -> list[LastActive]:
    latest = {(dag, task): at for dag, task, at in sorted(map(tuple, rows))}
    return [(*task, at) for task, at in latest.items()]


def attempts_since(conn: Connection, dag_id: str, task_id: str, since: datetime) -> list[Attempt]:
    """Return a task's, oldest first."""
    own = attempts.c.dag_id == dag_id, attempts.c.task_id == task_id
    # Without this subquery, SQLite would go through every DAG's attempts of that time.
    ids = select(attempts.c.id).where(*own).correlate(None)
    chosen = select(attempts.c.id).where(attempts.c.id.in_(ids), attempts.c.started_at >= since)
    found = (read_attempt(conn, id_) for id_ in conn.scalars(chosen).all())
    return sorted(filter(None, found), key=lambda attempt: (attempt.started_at, attempt.id))


def last_attempt_that_wrote(conn: Connection, attempt: Attempt) -> int | None:
    """Return the ID of the task's last one before this that has lineage and no failure."""
    own = exists().where(queries.c.attempt_id == attempts.c.id)
    find = (
        select(attempts.c.id)
        .filter_by(dag_id=attempt.key.dag_id, task_id=attempt.key.task_id)
        .where(attempts.c.id < attempt.id, attempts.c.revision > 0)
        .where(~own.where(queries.c.state == QueryState.FAILED), attempts.c.stopped_as.is_(None))
    )
    return max(conn.scalars(find), default=None)


def last_whole_attempts(conn: Connection, unfinished: Iterable[Unfinished]) -> dict[int, int]:
    """Map each of these attempts to the one that best shows what its task does, if there is one.

    That is one of the same map index that wrote and did not fail, or else the nearest to it.
    """
    own = queries.c.attempt_id == attempts.c.id
    has_failed = exists().where(own, queries.c.state == QueryState.FAILED)
    merits = (
        exists().where(own, queries.c.state == QueryState.RESOLVED).label("wrote"),
        (~has_failed & attempts.c.stopped_as.is_(None)).label("ended_well"),
        attempts.c.started_at,
    )
    instance = attempts.c.task_id, attempts.c.map_index
    place = func.row_number().over(partition_by=instance, order_by=[m.desc() for m in merits])
    whole = select(*instance, attempts.c.id, *merits, place.label("place"))
    whole = whole.where(~_IS_WAITING, _GAP == "")
    found = {}
    for dag_id, waiting in map_reduce(unfinished, lambda each: each.dag_id).items():
        best: dict[str, dict[int, int]] = defaultdict(dict)
        for task_ids in batches(sorted({each.task_id for each in waiting})):
            ranked = whole.filter_by(dag_id=dag_id).where(attempts.c.task_id.in_(task_ids))
            table = ranked.subquery()
            firsts = select(*table.c["task_id", "map_index", "id"]).where(table.c.place == 1)
            order = (table.c[merit.name].desc() for merit in merits)
            for task_id, map_index, id_ in conn.execute(firsts.order_by(*order)):
                best[task_id][map_index] = id_
        for each in waiting:
            if by_index := best[each.task_id]:
                found[each.id] = by_index.get(each.map_index, first(by_index.values()))
    return found


def _tasks(accounts: Collection[str] | None, since: datetime) -> Select[Any]:
    """Leaves out the attempts that are known to have worked only in other accounts."""
    find = select(*attempts.c["dag_id", "task_id", "active_at"]).where(
        attempts.c.active_at >= since
    )
    if accounts is None:
        return find
    own = exists().where(queries.c.attempt_id == attempts.c.id)
    return find.where(own.where(queries.c.account.in_(accounts)) | ~own)


def list_run_ids(conn: Connection, scope: Scope, as_of: datetime | None = None) -> list[str]:
    """The runs on record, in the order in which their first attempts began."""
    firsts = select(func.min(attempts.c.id)).where(in_scope(scope)).group_by(attempts.c.run_id)
    query = select(attempts.c.run_id).where(attempts.c.id.in_(firsts.correlate(None)))
    if as_of:
        query = query.where(attempts.c.started_at <= as_of)
    return list(conn.scalars(query.order_by(attempts.c.started_at, attempts.c.run_id)))


def artifacts_due(conn: Connection) -> list[DueRun]:
    """Return the runs whose lineage or coverage has changed since their artifacts were written."""
    is_due = attempts.c.revision != attempts.c.exported
    due = conn.execute(select(attempts.c.dag_id, attempts.c.run_id).where(is_due).distinct())
    return [DueRun(dag, run, _revisions(conn, dag, run)) for dag, run in sorted(due)]


def mark_artifacts_written(conn: Connection, run: DueRun) -> None:
    # If it has changed meanwhile, our files may have landed on top of another writer's newer ones.
    is_current = _revisions(conn, run.dag_id, run.run_id) == run.revisions
    rows = [{"key": id_, "exported": n if is_current else -1} for id_, n, _ in run.revisions]
    conn.execute(update(attempts).where(attempts.c.id == bindparam("key")), rows)


def _revisions(conn: Connection, dag_id: str, run_id: str) -> tuple[tuple[int, int, bool], ...]:
    find = select(attempts.c.id, attempts.c.revision, _IS_WAITING)
    find = find.filter_by(dag_id=dag_id, run_id=run_id)
    return tuple(sorted(conn.execute(find).tuples()))


def forget_runs(conn: Connection, attempt_ids: list[int]) -> None:
    """A run that is losing attempts could only be drawn in part, so it is no longer due."""
    pruned = attempts.alias()
    theirs = select(pruned.c.dag_id, pruned.c.run_id).where(pruned.c.id.in_(attempt_ids))
    chosen = update(attempts).where(tuple_(attempts.c.dag_id, attempts.c.run_id).in_(theirs))
    conn.execute(chosen.values(exported=attempts.c.revision))
