"""What an answer rests on and what it leaves out, as figures and as sentences."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, time

from airflow_snowlineage.catalog.answers import Coverage
from airflow_snowlineage.catalog.times import spell_time
from airflow_snowlineage.catalog.viewpoint import Viewpoint
from airflow_snowlineage.store.graph import runs, sightings
from airflow_snowlineage.store.graph.runs import Loose
from airflow_snowlineage.store.graph.sightings import Sighting
from airflow_snowlineage.store.records import Scope

_NOT_COVERED = (
    "Only statements that write are covered. Plain readers, such as dashboards, "
    "SELECTs and views that no write has read, are not."
)
_OWN_DAGS = "Only the DAGs that you may read are covered."
_NAMED = 3


def cover(
    view: Viewpoint,
    notices: Iterable[str] = (),
    *,
    dag_id: str | None = None,
    moments: Iterable[datetime] = (),
) -> Coverage:
    """Of an answer drawn from one DAG's whole record, or all DAGs'.

    :param moments: The past times that the answer depends on, besides the viewpoint's.
    """
    spans = [
        span for span in sightings.spans(view.conn, dag_id, view.as_of) if view.sees(span.dag_id)
    ]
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
    cut_short = {
        write.target_id
        for write in view.sift(sightings.of_incomplete_flows(view.conn, view.as_of))
        if dag_id in (None, write.dag_id)
    }
    times = [moment for span in spans for moment in (span.first, span.last) if moment]
    return _coverage(view, times, loose_in(view, Scope(dag_id)), len(cut_short), notices)


def cover_writes(
    view: Viewpoint, writes: Sequence[Sighting], loose: Sequence[Loose], notices: Iterable[str] = ()
) -> Coverage:
    """Of an answer drawn from just these writes."""
    cut_short = {write.target_id for write in writes if write.incomplete}
    return _coverage(view, [write.last for write in writes], loose, len(cut_short), notices)


def loose_in(view: Viewpoint, scope: Scope) -> list[Loose]:
    return [
        loose
        for loose in runs.loose_attempts(view.conn, scope)
        if view.sees(loose.attempt.key.dag_id if loose.attempt.key else None)
        and (view.as_of is None or loose.attempt.started_at <= view.as_of)
    ]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _coverage(
    view: Viewpoint,
    times: Sequence[datetime],
    loose: Sequence[Loose],
    cut_short: int,
    notices: Iterable[str],
) -> Coverage:
    pending = [each for each in loose if each.waiting]
    incomplete = [each for each in loose if each.gap]

    def sentences() -> Iterator[str]:
        yield from notices
        as_of = f"As of {spell_time(view.as_of)}. " if view.as_of else ""
        if times:
            yield f"{as_of}Covers writes from {spell_time(min(times))} to {spell_time(max(times))}."
        else:
            yield f"{as_of}No writes are on record."
        if pending:
            yield f"Still pending, so edges may yet come: {_listed(pending)}."
        if incomplete:
            yield f"Incomplete, so edges may be missing: {_listed(incomplete)}."
        if cut_short:
            yield (
                f"Snowflake cut short its record of writes to {counted(cut_short, 'dataset')}, "
                "so edges may be missing."
            )
        if not (pending or incomplete or cut_short):
            yield "Nothing on record is pending or incomplete."
        if view.visible is not None:
            yield _OWN_DAGS
        yield _NOT_COVERED

    return Coverage(
        first_write=min(times, default=None),
        last_write=max(times, default=None),
        as_of=view.as_of,
        pending_attempts=len(pending),
        incomplete_attempts=len(incomplete),
        notices=tuple(sentences()),
    )


def _listed(loose: Sequence[Loose]) -> str:
    keys = (each.attempt.key for each in loose)
    tasks = sorted({f"{key.dag_id}/{key.task_id}" if key else "outside Airflow" for key in keys})
    more = f" and {len(tasks) - _NAMED:,} more" if len(tasks) > _NAMED else ""
    return f"{counted(len(loose), 'task attempt')} ({', '.join(tasks[:_NAMED])}{more})"
