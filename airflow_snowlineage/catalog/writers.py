"""Who writes the tables of an answer, and which tasks depend on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from airflow_snowlineage.catalog.answers import (
    LastWrite,
    TaskUse,
    Writer,
    each_task_once,
    is_named,
)
from airflow_snowlineage.catalog.graph import VisibleGraph, recency, writer_of
from airflow_snowlineage.lineage.model import Dataset
from airflow_snowlineage.lineage.usage import Reading
from airflow_snowlineage.store.datasets import (
    KINDS,
)
from airflow_snowlineage.store.graph import (
    WriteSummary,
)
from airflow_snowlineage.store.tasks import task_owners


def make_tasks(
    view: VisibleGraph, writes: Iterable[tuple[Writer, Dataset]], readings: Iterable[Reading] = ()
) -> tuple[TaskUse, ...]:
    """The Airflow tasks among some writers and readers."""
    written: dict[tuple[str, str], set[Dataset]] = defaultdict(set)
    for writer, dataset in writes:
        if writer.dag_id and writer.task_id:
            written[writer.dag_id, writer.task_id].add(dataset)
    reading = {(dag, task) for dag, task in map(_task_of, readings) if dag and task}
    keys = reading.union(written)
    owners = task_owners(view.conn, keys)
    return tuple(
        TaskUse(*key, owners.get(key, ()), key in reading, tuple(sorted(written[key])))
        for key in sorted(keys)
    )


def last_writes(view: VisibleGraph, writes: Iterable[WriteSummary]) -> tuple[LastWrite, ...]:
    """One for each writer, the latest first."""
    writes = [own for own in writes if own.is_write]
    nameless = [own for own in writes if not is_named(writer_of(own))]
    if 0 < len(nameless) < len(writes):  # A definition that a poll looked up is no second writer.
        summary = view.summaries(nameless)[-1][1]
        if dict(summary.kinds).get(summary.target) in KINDS:
            writes = [own for own in writes if own not in nameless]
    times = {writer_of(own): own.seen_at for own in sorted(writes, key=recency)}
    writers = each_task_once(sorted(times, key=times.__getitem__, reverse=True))
    keys = {own: (own.dag_id or "", own.task_id or "") for own in writers}
    owners = task_owners(view.conn, set(keys.values()))
    return tuple(LastWrite(own, times[own], owners.get(keys[own], ())) for own in writers)


def _task_of(reading: Reading) -> tuple[str | None, str | None]:
    return reading.reader.dag_id, reading.reader.task_id
