"""The graph as one user sees it at one time. Every question reads sightings through this."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from datetime import datetime

from sqlalchemy import Connection

from airflow_snowlineage.catalog.facts import survives
from airflow_snowlineage.store.graph import nodes, sightings
from airflow_snowlineage.store.graph.flows import Outline, read_outlines
from airflow_snowlineage.store.graph.nodes import Node
from airflow_snowlineage.store.graph.sightings import Sighting

_SHAPING = 8

_Read = Callable[[Connection, Collection[int], datetime | None], Iterable[Sighting]]


class Viewpoint:
    """Drops what hidden DAGs did, so that answers are those of a store that never saw them.

    It remembers what it has read, and so serves one question.
    """

    def __init__(
        self, conn: Connection, visible: frozenset[str] | None, as_of: datetime | None = None
    ) -> None:
        self.conn = conn
        self.visible = visible
        self.as_of = as_of
        self._by_flow: dict[int, list[Sighting]] = {}
        self._by_target: dict[int, list[Sighting]] = {}
        self._nodes: dict[int, Node] = {}

    def at(self, as_of: datetime) -> Viewpoint:
        return Viewpoint(self.conn, self.visible, as_of)

    def sees(self, dag_id: str | None) -> bool:
        return self.visible is None or dag_id in self.visible

    def sift(self, found: Iterable[Sighting]) -> list[Sighting]:
        return [sighting for sighting in found if self.sees(sighting.dag_id)]

    def writers(self, flow_ids: Iterable[int]) -> Mapping[int, list[Sighting]]:
        """Who wrote each flow. An empty list means that the flow does not exist for this user."""
        for sighting in self._read_new(self._by_flow, sightings.of_flows, flow_ids):
            self._by_flow[sighting.flow_id].append(sighting)
        return self._by_flow

    def writes_into(self, dataset_ids: Collection[int]) -> Mapping[int, list[Sighting]]:
        for sighting in self._read_new(self._by_target, sightings.into_datasets, dataset_ids):
            self._by_target[sighting.target_id].append(sighting)
        return self._by_target

    def retirements(self, dataset_ids: Collection[int]) -> dict[int, datetime | None]:
        """When each dataset was last replaced or dropped. Older edges into it are retired."""
        writes = self.writes_into(dataset_ids)
        return {
            id_: max((write.last for write in writes[id_] if write.retires), default=None)
            for id_ in dataset_ids
        }

    def outlines(self, flow_ids: Collection[int]) -> list[Outline]:
        """The outlines of visible flows, the latest written first."""
        writers = self.writers(flow_ids)
        outlines = read_outlines(self.conn, flow_ids)
        latest_first = sorted(
            ((max(w.last for w in writers[i]), i) for i in flow_ids), reverse=True
        )
        return [outlines[id_][1] for _, id_ in latest_first]

    def shaping_flows(self, dataset_ids: Collection[int]) -> dict[int, list[int]]:
        """For each dataset, the last few flows into it, which tell its kind and its columns."""
        writes, replaced = self.writes_into(dataset_ids), self.retirements(dataset_ids)
        shaping = {}
        for id_ in dataset_ids:
            current = ((w.last, w.flow_id) for w in writes[id_] if survives(w, replaced[id_]))
            shaping[id_] = list(dict.fromkeys(i for _, i in sorted(current, reverse=True)))[
                :_SHAPING
            ]
        return shaping

    def nodes(self, ids: Iterable[int]) -> Mapping[int, Node]:
        """Names by ID. The IDs must come from something that the user may see."""
        self._nodes.update(nodes.read_nodes(self.conn, set(ids) - self._nodes.keys()))
        return self._nodes

    def _read_new(
        self, cache: dict[int, list[Sighting]], read: _Read, ids: Iterable[int]
    ) -> list[Sighting]:
        missing = {id_ for id_ in ids if id_ not in cache}
        cache.update((id_, []) for id_ in missing)
        return self.sift(read(self.conn, missing, self.as_of))
