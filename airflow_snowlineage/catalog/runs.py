"""``show`` and ``diff``: what a run, a task or a DAG wrote, and how that has changed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from functools import partial
from itertools import groupby, islice
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from sqlalchemy import Connection, select, union

from airflow_snowlineage.catalog.answers import (
    Coverage,
    Diff,
    EdgeInfo,
    Shown,
    ShownAttempt,
    ShownQuery,
    Status,
    Unconfirmed,
)
from airflow_snowlineage.catalog.coverage import cover, cover_runs
from airflow_snowlineage.catalog.graph import VisibleGraph, WrittenEdges, recency, survives
from airflow_snowlineage.catalog.trace import link_notices, links_of
from airflow_snowlineage.catalog.words import counted, listed, spell_time
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.graph import pair_order, subgraph
from airflow_snowlineage.lineage.model import SHOWN, Dataset, Graph, Pair, Sources, name_of
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accounts import StoredAccount, list_accounts
from airflow_snowlineage.store.database import batches
from airflow_snowlineage.store.datasets import dataset_id
from airflow_snowlineage.store.graph import (
    WriteSummary,
    each_write_of_attempts,
    read_summaries,
    writes_of_tasks,
)
from airflow_snowlineage.store.records import UNDONE, WAITING, Attempt, QueryRow, QueryState, Scope
from airflow_snowlineage.store.runs import Unfinished, list_run_ids
from airflow_snowlineage.store.tables import NO_TASK, attempts, writers
from airflow_snowlineage.store.tasks import list_attempts, list_queries, progress

# Attempts are pruned and lineage is not, so an ID may be in either alone.
_TABLES = (attempts, writers)
_LISTED = 5


def require_on_record(view: VisibleGraph, scope: Scope) -> None:
    """A hidden DAG is refused just as an unknown one is, and is never suggested."""
    dag_id, run_id, task_id = scope.dag_id, scope.run_id, scope.task_id
    if dag_id is None:
        return
    if not (view.sees(dag_id) and _has(view, dag_id=dag_id)):
        raise InputError(f"no run of DAG {dag_id!r} is on record. {dag_hint(view, dag_id)}")
    if task_id is not None and not _has(view, dag_id=dag_id, task_id=task_id):
        hint = _hint(task_id, _ids(view, "task_id", dag_id=dag_id))
        raise InputError(f"no task {task_id!r} of DAG {dag_id!r} is on record. {hint}")
    if run_id is not None and run_id not in (known := list_run_ids(view.conn, Scope(dag_id))):
        hint = f"The latest is {known[-1]!r}." if known else "All of its runs have been pruned."
        raise InputError(f"no run {run_id!r} of DAG {dag_id!r} is on record. {hint}")


def dag_hint(view: VisibleGraph, dag_id: str) -> str:
    """What may have been meant. Empty if the DAG is on record."""
    dags = [each for each in _ids(view, "dag_id") if view.sees(each)]
    return "" if dag_id in dags else _hint(dag_id, dags)


def _has(view: VisibleGraph, **ids: str) -> bool:
    finds = (select(table.c.id).filter_by(**ids).limit(1) for table in _TABLES)
    return any(view.conn.scalar(find) is not None for find in finds)


def _ids(view: VisibleGraph, column: str, **within: str) -> list[str]:
    find = union(*(select(table.c[column]).filter_by(**within) for table in _TABLES))
    return [each for each in view.conn.scalars(find) if each not in (None, NO_TASK)]


def _hint(wanted: str, known: Collection[str]) -> str:
    by_lower = {each.lower(): each for each in sorted(known)}
    if close := get_close_matches(wanted.lower(), by_lower):
        return f"Did you mean {' or '.join(repr(by_lower[each]) for each in close)}?"
    hint = "Check the ID. Only tasks that were captured using Snowflake are recorded."
    if not known:
        return hint
    more = ", and more" if len(known) > _LISTED else ""
    return f"{hint} On record: {', '.join(map(repr, sorted(known)[:_LISTED]))}{more}."


def last_tries(attempts: Iterable[Attempt]) -> set[int]:
    """The ID of each task instance's last try."""
    keyed = sorted((attempt.key, attempt.id) for attempt in attempts)
    return set({(key.task_id, key.map_index): id_ for key, id_ in keyed}.values())


def standing_writes(
    conn: Connection, attempts: Sequence[Attempt], since: datetime | None = None
) -> list[WriteSummary]:
    """A run's writes, less those into a table that a later try of the same task wrote again."""
    keyed = sorted(((a.key.try_number, a.id) for a in attempts), reverse=True)
    standing: list[WriteSummary] = []
    for _, same_try in groupby(keyed, key=lambda pair: pair[0]):
        rewritten = {(write.task_id, write.map_index, write.target_id) for write in standing}
        standing += [
            write
            for write in each_write_of_attempts(conn, [id_ for _, id_ in same_try])
            if (write.task_id, write.map_index, write.target_id) not in rewritten
            and (since is None or write.last >= since)
        ]
    return sorted(standing)


class TaskTry(NamedTuple):
    task_id: str
    map_index: int
    try_number: int
    state: str | None


class AirflowRun(msgspec.Struct, frozen=True):
    """What Airflow knows of a scope's run, or of its latest. The store hears only of statements."""

    run_id: str = ""
    """Empty for the latest run of a DAG that has none."""
    created_at: datetime | None = None
    is_unfinished: bool = False
    """A task of the scope is running, or has yet to."""
    tasks: tuple[TaskTry, ...] = ()
    """The current try of each task instance in the scope."""
    past_tries: tuple[TaskTry, ...] = ()
    """Those that were retried or cleared."""
    earlier: tuple[str, ...] = ()
    """The IDs of the runs that were created before it, the latest first."""

    def covers(self, moment: datetime) -> bool:
        """Say whether a write at this time was its own, and not a deleted run's with its ID."""
        return moment >= (_earliest(self.created_at) or moment)


FindRun = Callable[[Scope], AirflowRun | None]


def without_airflow(_: Scope) -> None:
    """Stand in for Airflow where only the store can be asked."""


class RunChanges(Diff, frozen=True):
    """A run against each task's last complete run. ``before`` is the latest of those."""

    compared_with: dict[str, str]
    """The run ID for each task ID."""
    not_compared: tuple[str, ...]
    """The tasks that wrote in this run, and whose earlier runs are all incomplete."""


_RUNS_LOOKED_BACK = 10
_ABSENT = "sent nothing to Snowflake in this run: it was skipped, has not run yet, or was removed"
_STATE_DOUBTS = {
    "failed": "failed in Airflow",
    "skipped": "was skipped",
    "upstream_failed": "did not run, because an upstream task failed",
    "removed": "was removed from the DAG",
}


class _Run(NamedTuple):
    attempts: list[Attempt]
    writes: list[WriteSummary]
    unfinished: list[Unfinished]
    doubts: dict[str, str]
    """For each task in the run, why its lineage may not be all there. Empty when it is."""

    def doubt(self, facts: EdgeInfo) -> str:
        """Why an edge that this run lacks may still belong to it."""
        for writer in facts.tasks:
            if reason := self.doubts.get(writer.task_id or "", _ABSENT):
                return f"{writer.task_id} {reason}"
        return ""


def diff_runs(
    view: VisibleGraph,
    scope: Scope,
    before: str | None,
    after: str | None,
    sources: Sources,
    limit: int | None,
) -> Diff:
    """``after`` defaults to the latest run, and ``before`` to the run before that."""
    known = list_run_ids(view.conn, Scope(scope.dag_id)) if view.sees(scope.dag_id) else []
    if not known:
        raise InputError(f"the runs of DAG {scope.dag_id!r} are pruned. Compare two times instead.")
    for run_id in (before, after):
        if run_id is not None and run_id not in known:
            raise InputError(
                f"no run {run_id!r} of DAG {scope.dag_id!r} is on record. The latest is "
                f"{known[-1]!r}. For a run that has been pruned, compare two times instead."
            )
    after = after or known[-1]
    before = before or _run_before(known, after)
    if before is None:
        raise InputError(f"no run before {after!r} is on record, so there is nothing to compare.")
    old, new = (_read_run(view, _in_run(scope, run_id)) for run_id in (before, after))
    return _compare_runs(view, (before, after), old, new, sources, limit)


def since_the_run_before(
    view: VisibleGraph,
    run: Scope,
    sources: Sources,
    limit: int | None,
    since: datetime | None,
    find_run: FindRun,
) -> RunChanges | None:
    """Compare each task with its last complete run, as that stood when this run ended.

    A run that Airflow has deleted is passed over: nothing says any longer whether it failed.
    """
    in_airflow = find_run(run)
    new = _read_run(view, run, in_airflow, since)
    for task in in_airflow.tasks if in_airflow else ():
        new.doubts.setdefault(task.task_id, "sent no SQL" if task.state else "has not run yet")
    ends = [attempt.closed_at or attempt.abandoned_at for attempt in new.attempts]
    until = max(filter(None, ends)) if ends and all(ends) else None
    known = list_run_ids(view.conn, _in_run(run, None))[::-1]
    if in_airflow:
        earlier = list(filter(set(known).__contains__, in_airflow.earlier))
    else:
        earlier = known[known.index(run.run_id or "") + 1 :]

    old = _Run([], [], [], {})
    compared_with: dict[str, str] = {}
    lacking = {attempt.key.task_id for attempt in new.attempts}
    incomplete: set[str] = set()
    for run_id in earlier[: _RUNS_LOOKED_BACK + 1]:
        scope = _in_run(run, run_id)
        found = find_run(scope)
        other = _read_run(view, scope, found, _earliest(found.created_at) if found else None, until)
        incomplete.update(task for task, doubt in other.doubts.items() if doubt)
        whole = {task for task, doubt in other.doubts.items() if not doubt} - compared_with.keys()
        if not compared_with or whole & lacking:
            compared_with.update(dict.fromkeys(sorted(whole), run_id))
            old.writes.extend(write for write in other.writes if write.task_id in whole)
            old.doubts.update(dict.fromkeys(whole, ""))
            lacking -= whole
        if not lacking:
            break
    if not compared_with:
        return None

    unknown = {write.task_id for write in new.writes} & lacking & incomplete
    labels = next(iter(compared_with.values())), run.run_id or ""
    diff = _compare_runs(view, labels, old, new, sources, limit, not_compared=unknown)
    return RunChanges(
        **msgspec.structs.asdict(diff),
        compared_with=compared_with,
        not_compared=tuple(sorted(unknown)),
    )


def _in_run(scope: Scope, run_id: str | None) -> Scope:
    return msgspec.structs.replace(scope, run_id=run_id)


def _earliest(created_at: datetime | None) -> datetime | None:
    """Anything older than this is of a deleted run that had the same ID."""
    return created_at and created_at - _CLOCK_SKEW


def _ended_since(attempts: Iterable[Attempt], since: datetime | None) -> list[Attempt]:
    return [a for a in attempts if not (since and a.closed_at and a.closed_at < since)]


def diff_times(
    view: VisibleGraph,
    scope: Scope,
    before: datetime,
    after: datetime,
    sources: Sources,
    limit: int | None,
) -> Diff:
    """The lineage that was current at one time against that at the other."""
    if before > after:
        raise InputError("the first time is later than the second. Give the earlier one first.")
    views = view.at(before), view.at(after)
    sides = [
        each.only_visible(writes_of_tasks(view.conn, scope.dag_id, scope.task_id, each.as_of))
        for each in views
    ]
    summaries = read_summaries(view.conn, {write.flow_id for write in sides[1]})
    fed = {
        id_: {dataset_id(account, dataset): dataset for dataset in summary.fed}
        for id_, (account, summary) in summaries.items()
    }
    old, new = (_feeders(each, writes, fed) for each, writes in zip(views, sides, strict=True))
    names = {id_: dataset for own in fed.values() for id_, dataset in own.items()}

    def pairs(flow_ids: Collection[int], table: Dataset) -> set[Pair]:
        edges = (edge for _, flow in view.flows(flow_ids).values() for edge in flow.edges)
        into = (e for e in edges if e.target.dataset == table and e.basis in SHOWN[sources])
        return {(edge.source, edge.target) for edge in into}

    # Most tables are fed by the same flows at both times, and their edges need not be read. Nor
    # need those of any table after the limit is passed.
    changed, differences = set(), 0
    for id_ in sorted((i for i in names if old[i] != new[i]), key=lambda i: (names[i], i)):
        changed.add(id_)
        differences += len(pairs(old[id_], names[id_]) ^ pairs(new[id_], names[id_]))
        if limit is not None and differences > limit:
            break
    sides = [
        [write for write in side if not changed.isdisjoint(fed[write.flow_id])] for side in sides
    ]

    written = WrittenEdges(view, sides[1], sources)
    then, now = (
        {
            pair: info
            for pair, info in written.info(writes, each).items()
            if written.dataset_ids[pair[1].dataset] in changed
        }
        for each, writes in zip(views, sides, strict=True)
    )
    was, is_now = ({p for p, info in side.items() if not info.retired_at} for side in (then, now))
    unfinished = [each for each in views[1].unfinished(scope) if not each.ran_again]
    awaited = _unfinished_doubts(unfinished)

    def doubt(info: EdgeInfo) -> str:
        """A rebuild may have arrived ahead of the INSERT that brings the edge back."""
        tasks = ((task.dag_id, task.task_id) for task in info.tasks)
        return next((f"{task[1]} {awaited[task]}" for task in tasks if task in awaited), "")

    return _diff(
        (spell_time(before), spell_time(after)),
        new={pair: now[pair] for pair in is_now - was},
        missing={pair: now[pair] for pair in was - is_now},
        doubt=doubt,
        graph=written.graph(sides[1]),
        limit=limit,
        covered=partial(cover, views[1], scope=scope, unfinished=unfinished, moments=[before]),
        of_runs=False,
    )


def _run_before(known: Sequence[str], run_id: str) -> str | None:
    position = known.index(run_id)
    return known[position - 1] if position else None


def _compare_runs(
    view: VisibleGraph,
    labels: tuple[str, str],
    old: _Run,
    new: _Run,
    sources: Sources,
    limit: int | None,
    *,
    not_compared: Collection[str] = (),
) -> Diff:
    writes = old.writes + new.writes
    written = WrittenEdges(view, writes, sources)
    then, now = written.info(old.writes), written.info(new.writes)
    added = {
        pair: now[pair]
        for pair in now.keys() - then.keys()
        if any(task.task_id not in not_compared for task in now[pair].tasks)
    }
    notices = []
    if not_compared:
        tasks = listed(sorted(not_compared))
        notices.append(f"Not compared, for lack of a complete earlier run: {tasks}.")
    if unsure := sum(bool(old.doubt(facts)) for facts in added.values()):
        notices.append(
            f"Of the new edges, {unsure:,} came from tasks that the earlier run has no complete "
            "record of."
        )
    return _diff(
        labels,
        new=added,
        missing={pair: then[pair] for pair in then.keys() - now.keys()},
        doubt=new.doubt,
        graph=written.graph(writes),
        limit=limit,
        covered=lambda more: cover_runs(
            view, writes, old.unfinished + new.unfinished, more + notices
        ),
        of_runs=True,
    )


def _read_run(
    view: VisibleGraph,
    run: Scope,
    in_airflow: AirflowRun | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> _Run:
    every = _ended_since(list_attempts(view.conn, run), since)
    attempts = [attempt for attempt in every if until is None or attempt.started_at <= until]
    keys = {attempt.id: attempt.key for attempt in attempts}
    writes = standing_writes(view.conn, attempts, since)
    unfinished = [each for each in view.unfinished(run) if each.id in keys]
    doubts = dict.fromkeys((key.task_id for key in keys.values()), "")
    tried = {(key.task_id, key.map_index): key.try_number for key in sorted(keys.values())}
    for attempt in every:
        if (attempt.key.task_id, attempt.key.map_index) not in tried:
            doubts[attempt.key.task_id] = "had not run yet"
    # A retry that went well makes up for the tries before it.
    last = last_tries(attempts)
    for attempt in attempts:
        if attempt.stopped_as and attempt.id in last:
            doubts[attempt.key.task_id] = _STATE_DOUBTS[attempt.stopped_as]
    if in_airflow:
        doubts.update(_airflow_doubts(in_airflow, tried))
    for query in list_queries(view.conn, last):
        is_own = since is None or query.started_at >= since
        if is_own and query.state in UNDONE:
            doubts[keys[query.attempt_id].task_id] = "had a statement that failed or rolled back"
    for write in writes:
        if write.incomplete:
            doubts[write.task_id] = "has a statement whose record Snowflake cut short"
    telling = [each for each in unfinished if each.waiting or each.id in last]
    doubts.update((task[1] or "", why) for task, why in _unfinished_doubts(telling).items())
    return _Run(attempts, writes, unfinished, doubts)


def _airflow_doubts(run: AirflowRun, tried: Mapping[tuple[str, int], int]) -> dict[str, str]:
    """Judge each task instance by its last try that sent SQL, or else by its current state."""
    states = {each[:3]: each.state for each in (*run.tasks, *run.past_tries)}
    senders = {task_id for task_id, _ in tried}
    doubts = {}
    for task_id, map_index, _, current in run.tasks:
        last = tried.get((task_id, map_index))
        state = current if last is None else states.get((task_id, map_index, last))
        # A mapped task may skip some of its instances in every run.
        is_routine = state == "skipped" and last is None and task_id in senders
        if state and state != "success" and not is_routine:
            which_try = "" if state == current else f" (try {last})"
            doubts[task_id] = _STATE_DOUBTS.get(state, "has not finished") + which_try
    return doubts


def _unfinished_doubts(unfinished: Iterable[Unfinished]) -> dict[tuple[str | None, ...], str]:
    """By DAG and task ID."""
    return {
        (e.dag_id, e.task_id): "is still pending" if e.waiting else f"is incomplete: {e.gap}"
        for e in sorted(unfinished, key=lambda each: (each.waiting, each.started_at))
    }


def _feeders(
    view: VisibleGraph, writes: Iterable[WriteSummary], fed: Mapping[int, Collection[int]]
) -> dict[int, set[int]]:
    """For each dataset, the flows whose edges into it are current."""
    replaced = view.replaced_at(set().union(*fed.values()))
    feeders = defaultdict(set)
    for write in writes:
        for id_ in fed[write.flow_id]:
            if survives(write, replaced[id_]):
                feeders[id_].add(write.flow_id)
    return feeders


def _diff(
    labels: tuple[str, str],
    *,
    new: Mapping[Pair, EdgeInfo],
    missing: Mapping[Pair, EdgeInfo],
    doubt: Callable[[EdgeInfo], str],
    graph: Graph,
    limit: int | None,
    covered: Callable[[list[str]], Coverage],
    of_runs: bool,
) -> Diff:
    differing = {**new, **missing}
    kept = sorted(differing, key=pair_order)[:limit]
    reasons = {pair: doubt(missing[pair]) for pair in kept if pair in missing}
    unconfirmed = {pair: Unconfirmed(missing[pair], why) for pair, why in reasons.items() if why}
    notices = []
    if cut := len(kept) < len(differing):
        notices.append(f"Cut at {len(kept):,} differences: there are more. Ask for one task.")
    if unconfirmed:
        notices.append(
            f"Not confirmed: {counted(len(unconfirmed), 'edge')} that may be gone, "
            "or whose task may only have failed, been skipped, or not be collected yet."
        )
    return Diff(
        before=labels[0],
        after=labels[1],
        of_runs=of_runs,
        graph=subgraph(graph, kept),
        new={pair: new[pair] for pair in kept if pair in new},
        gone={pair: missing[pair] for pair, why in reasons.items() if not why},
        unconfirmed=unconfirmed,
        cut=cut,
        coverage=covered(notices),
    )


_FLOWS_AT_ONCE = 50
_CLOCK_SKEW = timedelta(seconds=2)


def show(
    view: VisibleGraph,
    scope: Scope,
    sources: Sources,
    settings: Settings,
    *,
    changes: bool,
    limit: int | None,
    find_run: FindRun = without_airflow,
) -> Shown:
    """A run's graph is what it wrote. Without a run, it is what is current of all its runs."""
    run, attempts = _listed_run(view, scope, find_run)
    in_airflow = find_run(run)
    queries = list_queries(view.conn, {attempt.id for attempt in attempts})
    notices, deleted = [], 0
    if since := _earliest(in_airflow.created_at if in_airflow else None):
        deleted = sum(query.started_at < since for query in queries)
        queries = [query for query in queries if query.started_at >= since]
        attempts = _ended_since(attempts, since)
    ids = {attempt.id for attempt in attempts}
    unfinished = [each for each in view.unfinished(run) if each.id in ids] if ids else []
    if scope.run_id is None:
        writes = view.only_visible(
            writes_of_tasks(view.conn, scope.dag_id, scope.task_id, view.as_of)
        )
    else:
        writes = each_write_of_attempts(view.conn, ids)
        writes = [write for write in writes if not deleted or not since or write.last >= since]

    current_in = view if scope.run_id is None else None
    recent = writes if limit is None else _recent(view, writes, sources, limit, current_in)
    written = WrittenEdges(view, recent, sources)
    facts, graph = written.info(recent, current_in), written.graph(recent, current_in)
    if limit is not None and (len(graph.edges) > limit or len(recent) < len(writes)):
        notices.append(
            f"Cut at {limit:,} edges, of the most recent writes. Ask for one DAG or one task."
        )
        graph = _first_edges(graph, limit)
    if limit is not None and len(queries) > limit:
        notices.append(f"Cut at {limit:,} of {len(queries):,} queries, problems first.")
    cut = bool(notices)
    if deleted and scope.run_id is not None:
        notices.append(f"Not shown: {counted(deleted, 'statement')} of a deleted run with this ID.")
    last = last_tries(attempts)
    superseded: frozenset[Pair] = frozenset()
    if scope.run_id is not None and last != ids:
        standing = set(standing_writes(view.conn, attempts)).intersection(recent)
        superseded = frozenset(graph.edges.keys() - written.info(standing).keys())
    targets = [
        written.dataset_ids[end.dataset] for (_, end), own in facts.items() if own.retired_at
    ]
    work_tables = view.work_tables(set(targets))
    if retired := sum(id_ not in work_tables for id_ in targets):
        notices.append(
            f"Not shown: {counted(retired, 'retired edge')}, "
            "whose target has since been replaced or dropped."
        )

    links = links_of(view, recent)
    notices += link_notices(links)

    gaps = {each.id: each.gap for each in unfinished if each.gap}
    counts = Counter(query.state for query in queries)
    accounts = {account.key: account for account in list_accounts(view.conn)}
    latest_by = None
    if any(each.waiting for each in unfinished):
        latest_by = progress(view.conn, run, settings, datetime.now(UTC)).latest_by
        status, explanation = Status.WAITING, _awaited(attempts, queries, accounts, latest_by)
    else:
        # A retry that went well makes up for the failures before it.
        undone = sum(query.state in UNDONE for query in queries if query.attempt_id in last)
        status, explanation = _outcome(graph, attempts, undone, gaps, has_writes=bool(writes))
        if status is Status.EMPTY and (removed := _only_removed(view, recent)):
            explanation = f"No lineage. The statements only emptied or dropped {listed(removed)}."

    keys = {attempt.id: attempt.key for attempt in attempts}
    return Shown(
        scope=scope,
        run_id=run.run_id,
        status=status,
        explanation=explanation,
        latest_by=latest_by,
        graph=graph,
        facts={pair: facts[pair] for pair in graph.edges},
        written_by={
            d: own for d, own in written.writers(recent, current_in).items() if d in graph.columns
        },
        superseded=superseded,
        attempts=tuple(
            ShownAttempt(
                keys[a.id],
                a.started_at,
                a.closed_at,
                not a.settled_at,
                gaps.get(a.id, ""),
                a.map_name,
                a.by_tag,
            )
            for a in attempts
        ),
        queries=tuple(
            ShownQuery(
                key=keys[query.attempt_id],
                query_id=query.query_id,
                account=query.account,
                started_at=query.started_at,
                state=query.state,
                reason=query.reason,
                snowsight_url=_snowsight_url(query, accounts.get(query.account)),
                sql=query.sql,
            )
            for query in _most_telling(queries, limit)
        ),
        counts={state: counts[state] for state in QueryState},
        changes=since_the_run_before(
            view, run, sources, limit, since if deleted else None, find_run
        )
        if changes and ids
        else None,
        cut=cut,
        coverage=cover(view, notices, scope=scope)
        if scope.run_id is None
        else cover_runs(view, writes, unfinished, notices),
        possible_links=tuple(links),
    )


def _listed_run(view: VisibleGraph, scope: Scope, find_run: FindRun) -> tuple[Scope, list[Attempt]]:
    """The scope's own run or else its latest on record, and the attempts in that."""
    if scope.dag_id is None or not view.sees(scope.dag_id):
        return scope, []
    if scope.run_id is None:
        run_ids = list_run_ids(view.conn, scope, view.as_of)[::-1]
        if latest := find_run(scope):
            run_ids = list(filter(set(run_ids).__contains__, (latest.run_id, *latest.earlier)))
        if not run_ids:
            return scope, []
        scope = _in_run(scope, run_ids[0])
    return scope, list_attempts(view.conn, scope)


def _only_removed(view: VisibleGraph, writes: Sequence[WriteSummary]) -> list[str]:
    """Name the tables that were truncated or dropped, if nothing else was written."""
    flows = view.flows({write.flow_id for write in writes})
    if all(w.drops or (w.rebuilds and not flows[w.flow_id][1].columns) for w in writes):
        return sorted({name_of(flows[write.flow_id][1].target) for write in writes})
    return []


def _awaited(
    attempts: Sequence[Attempt],
    queries: Sequence[QueryRow],
    accounts: Mapping[str, StoredAccount],
    latest_by: datetime | None,
) -> str:
    counts = Counter(query.state for query in queries)
    awaited = [
        phrase.format(counted(number, noun))
        for number, noun, phrase in (
            (sum(attempt.is_open for attempt in attempts), "task run", "{} to end"),
            (counts[QueryState.PENDING], "statement", "{} to appear in ACCESS_HISTORY"),
            (counts[QueryState.PARTIAL], "procedure call", "any further statements of {}"),
        )
        if number
    ]
    text = f"Waiting for {' and for '.join(awaited) or 'the next poll'}"
    text += f", until {spell_time(latest_by)} at the latest." if latest_by else "."
    needed = {query.account for query in queries if query.state in WAITING and query.account}
    states = [accounts.get(account) for account in needed]
    if any(state and state.error for state in states):
        text += " The last poll of Snowflake failed: `snowlineage doctor` says why."
    elif any(not (state and state.served_at) for state in states):
        text += " Nothing has collected for this account yet: is the collector DAG switched on?"
    return text


def _outcome(
    graph: Graph,
    attempts: Sequence[Attempt],
    undone: int,
    gaps: Mapping[int, str],
    *,
    has_writes: bool,
) -> tuple[Status, str]:
    failures = f"{counted(undone, 'statement')} failed or rolled back, and so wrote nothing."
    reasons = sorted(set(gaps.values()))
    if graph.incomplete:
        reasons.append("Snowflake cut its record of a statement short")
    if reasons:
        return Status.INCOMPLETE, f"Edges may be missing: {'; '.join(reasons)}."
    if graph.edges or graph.indirect:
        summary = (
            f"{counted(len(graph.edges), 'edge')} among {counted(len(graph.columns), 'object')}."
        )
        return Status.READY, f"{summary} {failures}" if undone else summary
    if undone:
        return Status.FAILED, f"No lineage. {failures}"
    if attempts or has_writes:
        return Status.EMPTY, (
            "No lineage. The statements only read, changed the session or a definition, "
            "or wrote values that came from no other column."
        )
    return Status.UNKNOWN, (
        "Nothing is on record. It has not run yet, sent nothing to Snowflake, "
        "is excluded from capture, or ran so long ago that it has been pruned."
    )


def _recent(
    view: VisibleGraph,
    writes: list[WriteSummary],
    sources: Sources,
    limit: int,
    current_in: VisibleGraph | None,
) -> list[WriteSummary]:
    """Those of just enough flows to pass the limit, so that a whole store is never read."""
    edges: set[Pair] = set()
    flow_ids: set[int] = set()
    for some in batches(sorted(writes, key=recency, reverse=True), _FLOWS_AT_ONCE):
        replaced = current_in.replaced_at({w.target_id for w in some}) if current_in else {}
        flows = view.flows({write.flow_id for write in some})
        for write in some:
            if write.flow_id not in flow_ids and survives(write, replaced.get(write.target_id)):
                own = flows[write.flow_id][1].edges
                edges.update((e.source, e.target) for e in own if e.basis in SHOWN[sources])
            flow_ids.add(write.flow_id)
            if len(edges) > limit:
                return [write for write in writes if write.flow_id in flow_ids]
    return writes


def _first_edges(graph: Graph, limit: int) -> Graph:
    edges = list(islice(graph.edges, limit))
    kept = {end.dataset for pair in edges for end in pair}
    return subgraph(
        graph, edges, [use for use in graph.indirect if {use[0].dataset, use[1]} <= kept]
    )


def _most_telling(queries: Sequence[QueryRow], limit: int | None) -> list[QueryRow]:
    """In order of time. Where some must go, those that need no attention go first."""
    fine = {QueryState.RESOLVED, QueryState.NO_LINEAGE}
    kept = {q.query_id for q in sorted(queries, key=lambda query: query.state in fine)[:limit]}
    return [query for query in queries if query.query_id in kept]


def _snowsight_url(query: QueryRow, account: StoredAccount | None) -> str | None:
    if not (account and account.snowsight_url):
        return None
    query_id = quote(query.query_id, safe="")
    return f"{account.snowsight_url}#/compute/history/queries/{query_id}/detail"
