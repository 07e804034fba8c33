"""Plan the OpenLineage runs of what has settled, and queue them.

The outbox only lists the runs. They are planned again when they are sent.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime

from more_itertools import bucket
from msgspec.structs import asdict
from sqlalchemy import Connection

from airflow_snowlineage.collect.run_views import steps_with_no_task, write_rows
from airflow_snowlineage.collect.settle import await_schemas
from airflow_snowlineage.formats.openlineage.runs import (
    Gap,
    Origin,
    Run,
    RunRef,
    Task,
    ending_runs,
    failed_run,
    plan_runs,
)
from airflow_snowlineage.lineage.model import Dataset
from airflow_snowlineage.lineage.run_view import SCOPE, Step
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store import outbox
from airflow_snowlineage.store.accounts import served_accounts
from airflow_snowlineage.store.database import (
    Meta,
    Store,
    batches,
    lease,
    taking_work,
    work_since,
)
from airflow_snowlineage.store.datasets import dataset_id, known_fields
from airflow_snowlineage.store.derived import (
    Writes,
    replace_writes,
    writes_of_attempts,
    writes_of_statements,
)
from airflow_snowlineage.store.graph import FOREVER, writes_into
from airflow_snowlineage.store.outbox import Entry
from airflow_snowlineage.store.records import Attempt, QueryRow, QueryState, sent_by_task
from airflow_snowlineage.store.runs import last_attempt_that_wrote
from airflow_snowlineage.store.statements import Stored, statements_by_id, statements_of_attempts
from airflow_snowlineage.store.tasks import list_queries, read_attempt

Plan = list[tuple[str, Run]]
"""Runs, each with its account."""


def queue_settled(store: Store, settings: Settings) -> int:
    """Queue what has settled or changed since the last call. Returns the number of runs."""
    with store.reading() as conn:
        attempts, has_statements = outbox.unqueued_attempts(conn), work_since(conn, Meta.UNQUEUED)
    queued, parsed_hops = 0, settings.emit_parsed_hops
    # Planned outside the write lock, which tasks wait for.
    for batch in batches(attempts, 20):
        with store.reading() as conn:
            plans = _worth_telling(conn, _plan_attempts(conn, batch, parsed_hops))
        with store.writing(alone=True) as conn:
            queued += sum(
                outbox.enqueue(conn, each, plans[each.id], parsed_hops=parsed_hops)
                for each in batch
            )
    if has_statements:
        with lease(store, "queue", datetime.now(UTC)) as is_ours:
            if is_ours:
                queued += _queue_statements(store, settings)
    return queued


def _queue_statements(store: Store, settings: Settings) -> int:
    """Queue the runs of the statements with no task whose writes are new or have changed."""
    queued, told = 0, set[object]()
    with taking_work(store, Meta.UNQUEUED) as since:
        for steps in batches(steps_with_no_task(store, settings, since) if since else (), 200):
            queued += _queue_steps(store, settings, steps, told)
    return queued


def _queue_steps(
    store: Store, settings: Settings, steps: Sequence[tuple[Stored, Step]], told: set[object]
) -> int:
    rows, parsed_hops = write_rows(store, steps), settings.emit_parsed_hops
    wait = SCOPE + settings.max_lag
    not_before = {
        one.id: min(one.statement.moment[0], FOREVER) + wait * step.is_provisional
        for one, step in steps
    }
    with store.writing(alone=True) as conn:
        written = writes_of_statements(conn, sorted(replace_writes(conn, rows)))
        plans = {
            id_: _without_repeated_views(_plan(written[id_], Origin(), parsed_hops), told)
            for id_ in not_before
            if id_ in written
        }
        endings = _worth_telling(conn, {one.id: _endings([one], Origin()) for one, _ in steps})
        # A statement's runs are replaced together, so one with an ending is planned whole.
        plans |= _plan_statements(conn, [id_ for id_, own in endings.items() if own], parsed_hops)
        queued = outbox.enqueue_statements(conn, plans, not_before, parsed_hops=parsed_hops)
        served = served_accounts(conn)
    by_account = (pair for own in written.values() for pair in own.items())
    flows = [(account, write.flow, write.at) for account, writes in by_account for write in writes]
    await_schemas(store, served, settings, {None: flows})
    return queued


def plan_entries(conn: Connection, entries: Collection[Entry]) -> dict[str, Run]:
    """The runs of some entries, by run ID. One that has since been revised away is absent."""
    runs = {entry.run_id: entry.stored_run for entry in entries if entry.stored_run}
    for parsed_hops in (False, True):
        own = [
            entry for entry in entries if entry.plan is None and entry.parsed_hops == parsed_hops
        ]
        attempt_ids = {entry.attempt_id for entry in own if entry.attempt_id}
        attempts = [attempt for id_ in attempt_ids if (attempt := read_attempt(conn, id_))]
        statement_ids = {entry.statement_id for entry in own if entry.statement_id}
        plans = (
            *_plan_attempts(conn, attempts, parsed_hops).values(),
            *_plan_statements(conn, statement_ids, parsed_hops).values(),
        )
        runs |= {run.run_id: run for plan in plans for _, run in plan}
    return runs


def _plan_attempts(
    conn: Connection, attempts: Sequence[Attempt], parsed_hops: bool
) -> dict[int, Plan]:
    written = writes_of_attempts(conn, [attempt.id for attempt in attempts])
    stored = bucket(statements_of_attempts(conn, list(written)), lambda one: one.attempt_id)
    plans = {}
    for each in attempts:
        queries = list_queries(conn, [each.id])
        origin = _origin(each, queries)
        plan = _plan(written[each.id], origin, parsed_hops) + _endings(stored[each.id], origin)
        plans[each.id] = plan + _failures(conn, each, queries, origin, plan)
    return plans


def _plan_statements(conn: Connection, ids: Collection[int], parsed_hops: bool) -> dict[int, Plan]:
    plans = {
        i: _plan(own, Origin(), parsed_hops) for i, own in writes_of_statements(conn, ids).items()
    }
    for one in statements_by_id(conn, ids):
        plans[one.id] += _endings([one], Origin())
    return plans


def _endings(stored: Iterable[Stored], origin: Origin) -> Plan:
    in_order = sorted((one for one in stored if one.took_effect), key=lambda o: o.statement.moment)
    return [
        (account, run)
        for account in sorted({one.account for one in in_order})
        for run in ending_runs(
            [o.statement for o in in_order if o.account == account], account, origin
        )
    ]


def _worth_telling(conn: Connection, plans: Mapping[int, Plan]) -> dict[int, Plan]:
    """Leave out the end of a work table, of which the consumer never hears."""

    def is_known(account: str, table: Dataset) -> bool:
        was_sent = known_fields(conn, account, [table], "sent_fields")
        writes = writes_into(conn, [dataset_id(account, table)], None)
        flags = [own.was_work_table for own in writes if own.drops or own.is_write]
        return bool(was_sent) or (bool(flags) and not any(flags))

    return {
        id_: [(key, run) for key, run in plan if not run.ending or is_known(key, run.target)]
        for id_, plan in plans.items()
    }


def _failures(
    conn: Connection, attempt: Attempt, queries: Sequence[QueryRow], origin: Origin, plan: Plan
) -> Plan:
    """A failed statement has no row, so it is taken to be the one at its place in the last run."""
    failed = [(n, q) for n, q in enumerate(sent_by_task(queries)) if q.state is QueryState.FAILED]
    if not (failed and (last := last_attempt_that_wrote(conn, attempt))):
        return []
    earlier = list_queries(conn, [last])
    before = [
        {sent.query_id, *(own.query_id for own in earlier if own.root_id == sent.query_id)}
        for sent in sent_by_task(earlier)
    ]
    runs = _plan(writes_of_attempts(conn, [last])[last], origin, parsed_hops=False)
    told = {run.job_name for _, run in plan}
    found = {
        run.job_name: (
            account,
            failed_run(run, account, origin, query.query_id, times, query.reason),
        )
        for place, query in failed
        for times in [(query.started_at, query.ended_at)]
        for account, run in runs
        if before[place:] and not before[place].isdisjoint(run.query_ids)
        if not run.is_of_view and run.job_name not in told
    }
    return list(found.values())


def _plan(written: Writes, origin: Origin, parsed_hops: bool) -> Plan:
    return [
        (account, run)
        for account, own in sorted(written.items())
        for run in plan_runs(own, account, origin, parsed_hops=parsed_hops)
    ]


def _without_repeated_views(plan: Plan, told: set[object]) -> Plan:
    """Every write through a view shows its hops again. Once a day is enough."""
    kept = []
    for account, run in plan:
        hops = account, run.links, run.ended_at.date()
        if not run.is_of_view or hops not in told:
            kept.append((account, run))
        if run.is_of_view:
            told.add(hops)
    return kept


def _origin(attempt: Attempt, queries: Sequence[QueryRow]) -> Origin:
    key, run = attempt.key, attempt.parent
    gaps = [Gap(attempt.gap)] if attempt.gap else []
    gaps += [
        Gap("ACCESS_HISTORY had no row for it in time, so edges may be missing.", query.query_id)
        for query in queries
        if query.state is QueryState.EXPIRED
    ]
    return Origin(
        task=Task(**asdict(key)),
        parent=RunRef(run.namespace, run.job_name, run.run_id) if run else None,
        root=RunRef(run.root_namespace, run.root_job_name, run.root_run_id) if run else None,
        gaps=tuple(gaps),
        sql={query.query_id: query.sql for query in queries if query.sql},
    )
