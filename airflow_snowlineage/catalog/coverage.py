"""The lines beside an answer that say what it covers, and where edges may be missing."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, time

from msgspec.structs import replace

from airflow_snowlineage.catalog.answers import (
    Coverage,
    Days,
)
from airflow_snowlineage.catalog.gaps import explain, gaps_in_graph
from airflow_snowlineage.catalog.graph import VisibleGraph, survives
from airflow_snowlineage.catalog.words import counted, listed, spell_span, spell_time
from airflow_snowlineage.lineage.model import name_of
from airflow_snowlineage.store.accounts import (
    write_spans,
)
from airflow_snowlineage.store.datasets import (
    read_datasets,
)
from airflow_snowlineage.store.gaps import GapKind
from airflow_snowlineage.store.graph import (
    DagSpan,
    WriteSummary,
    dag_spans,
    tasks_reading,
    writes_cut_short,
)
from airflow_snowlineage.store.records import Scope
from airflow_snowlineage.store.runs import Unfinished

WITHOUT_READS = " Plain SELECTs are not included."


def cover(
    view: VisibleGraph,
    notices: Iterable[str] = (),
    *,
    scope: Scope | None = None,
    writes: Iterable[WriteSummary] = (),
    upstream_of: Collection[int] = (),
    downstream_of: Collection[int] = (),
    unfinished: Collection[Unfinished] | None = None,
    moments: Iterable[datetime] = (),
) -> Coverage:
    """Of an answer about a scope's whole record, or about what lies around some datasets.

    An unfinished task bears on a scope that it is in. It bears on a dataset's upstream if it has
    written the dataset, and on its downstream if it has read it. One with no lineage on record
    could do either.

    :param writes: Those behind the answer's edges.
    :param unfinished: The attempts that bear on the answer, if the caller knows better.
    :param moments: The past times that the answer depends on, besides the view's.
    """
    dag_id = scope.dag_id if scope else None
    spans = [span for span in dag_spans(view.conn, dag_id, view.as_of) if view.sees(span.dag_id)]
    notices = list(notices)
    thinned = max((span.thinned_until for span in spans if span.thinned_until), default=None)
    if thinned and any(
        moment and moment < thinned and moment.time() != time.max
        for moment in (view.as_of, *moments)
    ):
        notices.append(
            f"Up to {thinned:%Y-%m-%d}, pruning has kept only each day's first and last repeat of "
            "a write. The ends of those days are exact; times within them may not be."
        )

    # A record that was cut short may have lost any source, so it may be downstream of anything.
    cut_short = view.only_visible(writes_cut_short(view.conn, view.as_of))
    replaced = view.replaced_at({write.target_id for write in cut_short})
    cut_short = [
        write
        for write in cut_short
        if survives(write, replaced[write.target_id])
        and (_is_in(scope, write) if scope else downstream_of or write.target_id in upstream_of)
    ]

    if not scope and view.visible is None:
        notices += explain(
            gap
            for gap in gaps_in_graph(view, None)
            if gap.kind is not GapKind.UNKNOWN_SOURCES
            or downstream_of
            or gap.subject in _names(view, upstream_of)
        )

    if unfinished is None and scope:
        unfinished = [each for each in view.unfinished(scope) if not each.ran_again]
    elif unfinished is None:
        into = view.writes_into(upstream_of)
        own = (*writes, *(write for id_ in upstream_of for write in into[id_]))
        near = {(w.dag_id, w.task_id) for w in own} | tasks_reading(view.conn, downstream_of)
        unfinished = [each for each in view.unfinished_among(near) if not each.ran_again]

    times = [moment for span in spans for moment in (span.first, span.last) if moment]
    whose = _whose(view, times, spans) if dag_id is None else (f" by DAG {dag_id}", "")
    return _coverage(view, times, unfinished, cut_short, notices, *whose)


def _names(view: VisibleGraph, ids: Collection[int]) -> set[str]:
    return {name_of(own.dataset) for own in read_datasets(view.conn, ids).values()}


def cover_runs(
    view: VisibleGraph,
    writes: Sequence[WriteSummary],
    unfinished: Collection[Unfinished],
    notices: Iterable[str] = (),
) -> Coverage:
    """Of an answer drawn from just these writes."""
    times, cut_short = [write.last for write in writes], [w for w in writes if w.incomplete]
    return _coverage(view, times, unfinished, cut_short, notices, " by these tasks")


def _whose(
    view: VisibleGraph, times: Sequence[datetime], spans: Iterable[DagSpan]
) -> tuple[str, str]:
    """Return whose writes are all covered, and a sentence on those that are covered in part.

    Writers other than tasks are known only for the times that were collected or loaded.
    """
    if view.visible is not None:
        return " by the DAGs that you may read", ""
    latest = {span.account: span for span in write_spans(view.conn)}.values()
    if not latest or not times:
        has_others = any(span.first and not span.dag_id for span in spans)
        return "" if has_others else " by Airflow's tasks only", ""
    start, end = max(span.start for span in latest), min(span.end for span in latest)
    if start <= min(times) and max(times) <= end:
        return " by all tasks and users", ""
    part = spell_span(start, end) if start < end else "in part"
    return " by Airflow's tasks", f" Other writers are covered {part}."


def _is_in(scope: Scope, task: WriteSummary) -> bool:
    return scope.dag_id in (None, task.dag_id) and scope.task_id in (None, task.task_id)


def _coverage(
    view: VisibleGraph,
    times: Sequence[datetime],
    unfinished: Collection[Unfinished],
    cut_short: Iterable[WriteSummary],
    notices: Iterable[str],
    whose: str,
    others: str = "",
) -> Coverage:
    pending, incomplete = [e for e in unfinished if e.waiting], [e for e in unfinished if e.gap]
    gaps = [
        f"{counted(len(own), 'task run')} {state} "
        f"({listed(sorted({f'{each.dag_id}/{each.task_id}' for each in own}))})"
        for state, own in (("pending", pending), ("incomplete", incomplete))
        if own
    ]
    if tables := {write.target_id for write in cut_short}:
        gaps.append(f"Snowflake cut short its record of writes to {counted(len(tables), 'table')}")

    summary = f"As of {spell_time(view.as_of)}. " if view.as_of else ""
    if times:
        span = spell_span(min(times), max(times))
        summary += f"Covers writes{whose}, {span}.{others}{WITHOUT_READS}"
    else:
        summary += "No writes are on record."
    warning = [f"Edges may be missing: {'; '.join(gaps)}."] if gaps else []
    return Coverage(
        first_write=min(times, default=None),
        last_write=max(times, default=None),
        as_of=view.as_of,
        pending_attempts=len(pending),
        incomplete_attempts=len(incomplete),
        notices=tuple(dict.fromkeys((*notices, *warning, summary))),
        summary=summary,
    )


def of_writes(coverage: Coverage) -> Coverage:
    """Return the coverage of an answer that names some readers, but makes no claim about all."""
    return _summarised(coverage, coverage.summary.removesuffix(WITHOUT_READS))


def with_readers(coverage: Coverage, days: Days, *notices: str) -> Coverage:
    """Return the coverage of an answer that has readers as well as edges."""
    reads = f"All reads are known for {days}." if days.count else "Some reads may not be known."
    return _summarised(coverage, f"{of_writes(coverage).summary} {reads}", *notices)


def _summarised(coverage: Coverage, summary: str, *notices: str) -> Coverage:
    others = (own for own in coverage.notices if own != coverage.summary)
    return replace(coverage, summary=summary, notices=(*others, *notices, summary))
