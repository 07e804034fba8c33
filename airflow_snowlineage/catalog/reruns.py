"""Follow bad data forward in time, to the task instances that took it in."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from airflow_snowlineage.catalog.answers import Match, Rerun, Reruns, Writer
from airflow_snowlineage.catalog.coverage import counted, cover, loose_in
from airflow_snowlineage.catalog.facts import assemble, survives, writer_of
from airflow_snowlineage.catalog.trace import onward
from airflow_snowlineage.catalog.viewpoint import Viewpoint
from airflow_snowlineage.lineage.model import SHOWN, WHOLE, Dataset, Evidence, Sources
from airflow_snowlineage.store.graph import links, sightings
from airflow_snowlineage.store.graph.keys import BASIS_CODES, INDIRECT, node_id
from airflow_snowlineage.store.graph.links import Link
from airflow_snowlineage.store.graph.sightings import Sighting
from airflow_snowlineage.store.records import Attempt, Scope

# Every edge into a written column, from views and from the tables under them. Hops are left out:
# a view holds no data, so there is no time at which it takes any in.
_BASES = {
    INDIRECT,
    *(BASIS_CODES[basis] for view in (Sources.DIRECT, Sources.BASE) for basis in SHOWN[view]),
}
_TICK = timedelta(microseconds=1)
_PAGE = 5000


class _Reading(NamedTuple):
    """A run of a flow. When it is only presumed, it happened at some time in a span."""

    earliest: datetime
    latest: datetime
    task: Writer
    presumed: bool


def reruns(view: Viewpoint, start: Match, since: datetime, limit: int) -> Reruns:
    spread = _Spread(view, since, whole_tables=start.column.name == WHOLE, limit=limit)
    spread.run(node_id(start.account, start.column))

    intakes = list(spread.intakes())
    taken = {link for link, _, _ in intakes}
    named = view.nodes(id_ for link in taken for id_ in link[:2])
    by_task = defaultdict(list)
    for link, reading, at in intakes:
        by_task[reading.task].append((at, link, reading.presumed))

    def datasets(ids: Iterable[int]) -> tuple[Dataset, ...]:
        return tuple(sorted({named[id_].column.dataset for id_ in ids}))

    tasks = [
        Rerun(
            task=task,
            at=min(at for at, _, _ in own),
            read=datasets(link.source_id for _, link, _ in own),
            wrote=datasets(link.target_id for _, link, _ in own),
            presumed=all(presumed for _, _, presumed in own),
        )
        for task, own in by_task.items()
    ]
    tasks.sort(key=lambda rerun: (rerun.at, repr(rerun.task)))
    ends = {link: (named[link.source_id].column, named[link.target_id].column) for link in taken}
    graph = assemble(
        Sources.COMBINED,
        {ends[link]: Evidence.RECORDED for link in taken if link.basis != INDIRECT},
        view.outlines({link.flow_id for link in taken}),
        indirect={(ends[k][0], ends[k][1].dataset) for k in taken if k.basis == INDIRECT},
        also=[start.column],
    )
    notices = []
    if spread.cut:
        notices.append(
            f"Cut after {counted(limit, 'edge')}: more tasks may have taken it in. Raise the limit."
        )
    if presumed := sum(rerun.presumed for rerun in tasks):
        notices.append(
            f"Presumed: {counted(presumed, 'task instance')}, pending or incomplete, "
            "judged by the edges that the task was last known to write."
        )
    if spread.unsure:
        notices.append("A pending or incomplete task with no earlier lineage cannot be judged.")
    coverage = cover(view, notices, moments=[since])
    return Reruns(start, since, tuple(tasks), graph, spread.cut, coverage)


class _Spread:
    """Finds the earliest time at which each node held bad data. It is taken to stay bad."""

    def __init__(self, view: Viewpoint, since: datetime, *, whole_tables: bool, limit: int) -> None:
        self._view = view
        self._since = since
        self._whole_tables = whole_tables
        self._limit = limit
        self._bad: dict[int, datetime] = {}
        self._exposed: dict[int, datetime] = {}  # From when the edges out of a node carry it.
        self._links: dict[int, list[Link]] = {}
        self._edges = 0
        self._readings: dict[int, list[_Reading]] = {}
        self._last_runs: dict[tuple[str, str], str] = {}
        self.cut = False
        self.unsure: dict[tuple[str, str], list[Attempt]] = defaultdict(list)
        for loose in loose_in(view, Scope()):
            if (key := loose.attempt.key) and _end_of(loose.attempt) >= since:
                self.unsure[key.dag_id, key.task_id].append(loose.attempt)

    def run(self, origin: int) -> None:
        turned = {origin: self._since}
        while turned:
            self._bad.update(turned)
            leaving = self._expose(turned)
            self._read_links(leaving - self._links.keys())
            turned = {}
            for link, _, at in self._intakes(leaving):
                # A statement does not read what it writes itself.
                at += _TICK
                known = turned.get(link.target_id) or self._bad.get(link.target_id)
                if known is None or at < known:
                    turned[link.target_id] = at

    def intakes(self) -> Iterator[tuple[Link, _Reading, datetime]]:
        return self._intakes(self._links)

    def _intakes(self, sources: Iterable[int]) -> Iterator[tuple[Link, _Reading, datetime]]:
        for source in sources:
            since = self._exposed[source]
            for link in self._links[source]:
                for reading in self._readings[link.flow_id]:
                    if reading.latest >= since:
                        yield link, reading, max(reading.earliest, since)

    def _expose(self, turned: dict[int, datetime]) -> set[int]:
        by_time = defaultdict(set)
        for id_, at in turned.items():
            by_time[at].add(id_)
        self._view.nodes(turned)
        sooner = set()
        for at, ids in by_time.items():
            for id_ in onward(self._view, ids, self._whole_tables):
                if id_ not in self._exposed or at < self._exposed[id_]:
                    self._exposed[id_] = at
                    sooner.add(id_)
        return sooner

    def _read_links(self, sources: set[int]) -> None:
        self._links.update((id_, []) for id_ in sources)
        if self.cut:
            return
        for page in links.pages(self._view.conn, sources, _BASES, upstream=False, size=_PAGE):
            self._read_readings({link.flow_id for link in page} - self._readings.keys())
            for link in page:
                if not self._readings[link.flow_id]:
                    continue
                if self._edges == self._limit:
                    self.cut = True
                    return
                self._edges += 1
                self._links[link.source_id].append(link)

    def _read_readings(self, flow_ids: set[int]) -> None:
        view = self._view
        self._readings.update((id_, []) for id_ in flow_ids)
        for write in view.sift(sightings.each_since(view.conn, flow_ids, self._since)):
            reading = _Reading(write.last, write.last, writer_of(write), presumed=False)
            self._readings[write.flow_id].append(reading)
        writers = view.writers(flow_ids) if self.unsure else {}
        for write in (write for id_ in flow_ids for write in writers.get(id_, ())):
            attempts = self.unsure.get((write.dag_id, write.task_id))
            if attempts and self._is_last_known(write):
                self._readings[write.flow_id] += _presumed(attempts)

    def _is_last_known(self, write: Sighting) -> bool:
        """It is still current, or was part of the task's last run that is fully known."""
        if survives(write, self._view.retirements([write.target_id])[write.target_id]):
            return True
        task = write.dag_id, write.task_id
        unsure = {attempt.key.run_id for attempt in self.unsure[task] if attempt.key}
        if task not in self._last_runs:
            writes = sightings.of_tasks(self._view.conn, *task, None)
            known = [(each.last, each.run_id) for each in writes if each.run_id not in unsure]
            self._last_runs[task] = max(known)[1] if known else ""
        return write.run_id in {self._last_runs[task], *unsure}


def _presumed(attempts: Iterable[Attempt]) -> Iterator[_Reading]:
    for attempt in attempts:
        if key := attempt.key:
            task = Writer(key.dag_id, key.task_id, key.run_id, key.map_index)
            yield _Reading(attempt.started_at, _end_of(attempt), task, presumed=True)


def _end_of(attempt: Attempt) -> datetime:
    return attempt.closed_at or attempt.abandoned_at or max(attempt.started_at, datetime.now(UTC))
