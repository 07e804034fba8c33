"""What a run's events say besides its edges. It is looked up on sending, and never stored.

So a release that says more does not change the runs that were sent, and sends none of them again.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection

from airflow_snowlineage.formats.openlineage.events import Details, Role
from airflow_snowlineage.formats.openlineage.parents import Timing
from airflow_snowlineage.formats.openlineage.runs import Link, Run
from airflow_snowlineage.lineage.formulas import Derivation, Formulas
from airflow_snowlineage.lineage.model import Column, Dataset
from airflow_snowlineage.lineage.statements import Action, Statement
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.datasets import views_among
from airflow_snowlineage.store.formulas import formulas_into
from airflow_snowlineage.store.outbox import Entry
from airflow_snowlineage.store.records import Attempt
from airflow_snowlineage.store.statements import statements_of_attempts, statements_of_queries
from airflow_snowlineage.store.tasks import read_attempt


def details_of(conn: Connection, entry: Entry, run: Run, settings: Settings) -> Details:
    attempt = read_attempt(conn, entry.attempt_id) if entry.attempt_id else None
    views = views_among(conn, entry.account, (*run.inputs(), run.target))
    if run.is_of_view:
        return Details(views=frozenset({*views, run.target}))

    own = _in_order(one.statement for one in statements_of_queries(conn, run.query_ids))
    # The statement that empties a table is not among those that made its edges.
    around = (
        _in_order(s.statement for s in statements_of_attempts(conn, [attempt.id]))
        if attempt
        else own
    )
    ends = [s.at + timedelta(milliseconds=s.milliseconds) for s in own if s.at]
    starts = [statement.at for statement in own if statement.at]
    formulas = list(_formulas(conn, entry.account, own)) if settings.formulas else []
    lifecycle, former_name = _lifecycle(run.target, around)
    return Details(
        started_at=min((*starts, run.started_at)),
        ended_at=max((*ends, run.ended_at)),
        rows=None if run.failure or run.ending else _rows(run.target, own),
        lifecycle=lifecycle,
        former_name=former_name,
        views=frozenset(views),
        timing=_timing(attempt) if attempt else None,
        derivations=dict(_derivations(run.links, formulas, with_text=settings.include_sql)),
        roles=_roles(formulas, with_text=settings.include_sql),
    )


def _timing(attempt: Attempt) -> Timing | None:
    if not (run := attempt.dag_run):
        return None
    ended_at = attempt.closed_at or attempt.abandoned_at or attempt.started_at
    has_failed = attempt.stopped_as == "failed"
    return Timing(
        attempt.started_at, ended_at, run.logical_date, run.clear_number, run.interval, has_failed
    )


def _in_order(statements: Iterable[Statement]) -> list[Statement]:
    return sorted(statements, key=lambda statement: statement.moment)


def _rows(target: Dataset, statements: Sequence[Statement]) -> int | None:
    """Count what went into the table, or else into the build that took its name."""
    writes = [(flow.target, s) for s in statements for flow in s.shape.flows if flow.edges]
    names = [name for name, _ in writes]
    last = target if target in names or not names else names[-1]
    counts = [statement.counts for name, statement in writes if name == last]
    return sum(c.inserted + c.updated for c in counts if c) if counts and all(counts) else None


def _lifecycle(
    target: Dataset, statements: Iterable[Statement]
) -> tuple[str | None, Dataset | None]:
    """Return what last became of the rows that the table had, and any name that it took over."""
    found: tuple[str | None, Dataset | None] = None, None
    for shape in (statement.shape for statement in statements):
        ddl = shape.ddl
        is_swap = ddl and ddl.action is Action.SWAP
        if ddl and ddl.action is Action.RENAME and ddl.other == target:
            found = "RENAME", ddl.dataset
        elif ddl and ddl.action is Action.CREATE and ddl.dataset == target:
            found = "CREATE", None
        elif target in shape.changes() and (shape.replaces(target) or is_swap):
            found = "OVERWRITE", None
    return found


def _formulas(
    conn: Connection, account: str, statements: Sequence[Statement]
) -> Iterator[Formulas]:
    """Give those of each statement, or nothing if any statement's are in doubt."""
    times: dict[Dataset, list[datetime]] = {}
    for statement in statements:
        for flow in (own for own in statement.shape.flows if own.edges):
            times.setdefault(flow.target, []).append(statement.moment[0])
    stored = list(formulas_into(conn, account, times))
    found = [
        [own.formulas for name, own in stored if name == table and own.first <= at <= own.last]
        for table, moments in times.items()
        for at in moments
    ]
    if all(len(own) == 1 for own in found):
        yield from (own[0] for own in found)


def _derivations(
    links: Collection[Link], formulas: Sequence[Formulas], *, with_text: bool
) -> Iterator[tuple[Link, Role]]:
    order = list(Derivation)
    for source, target in links:
        steps = [own.columns.get(target.name) for own in formulas]
        known = [step for step in steps if step]
        # A copy into a temporary table is no copy if the next statement computes on it.
        if len(known) == len(steps) and any(source in step.sources for step in known):
            step = max(known, key=lambda own: order.index(own.derivation))
            yield (source, target), Role(step.derivation, step.text if with_text else None)


def _roles(formulas: Iterable[Formulas], *, with_text: bool) -> dict[Column, list[Role]]:
    found: dict[Column, list[Role]] = {}
    for clause in (clause for own in formulas for clause in own.clauses or ()):
        role = Role(clause.kind, clause.text if with_text else None)
        for column in clause.columns:
            found[column] = list(dict.fromkeys((*found.get(column, ()), role)))
    return found
