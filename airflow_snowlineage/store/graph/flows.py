"""Read flows and their outlines."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

import msgspec
from sqlalchemy import Connection, select

from airflow_snowlineage.lineage.model import Column, Dataset, Edge, Flow
from airflow_snowlineage.store.graph.among import IDS, among
from airflow_snowlineage.store.graph.tables import flows


class Outline(msgspec.Struct, frozen=True, array_like=True):
    """A flow without its edges, which a wide table has thousands of."""

    target: Dataset
    columns: tuple[str, ...]
    kinds: tuple[tuple[Dataset, str], ...]
    fed: tuple[Dataset, ...]
    """The target, and the views that the flow has hops into."""

    @classmethod
    def of(cls, flow: Flow) -> Outline:
        fed = {flow.target, *(edge.target.dataset for edge in flow.edges)}
        return cls(flow.target, flow.columns, tuple(sorted(flow.kinds)), tuple(sorted(fed)))


_FLOWS = select(flows.c.id, flows.c.account, flows.c.flow).where(flows.c.id.in_(IDS))
_OUTLINES = select(flows.c.id, flows.c.account, flows.c.outline).where(flows.c.id.in_(IDS))
_decode_flow = msgspec.msgpack.Decoder(Flow).decode
_decode_outline = msgspec.msgpack.Decoder(Outline).decode


def read_flows(conn: Connection, ids: Collection[int]) -> dict[int, tuple[str, Flow]]:
    """Each flow with its account."""
    return {id_: (account, _decode_flow(body)) for id_, account, body in among(conn, _FLOWS, ids)}


def read_outlines(conn: Connection, ids: Collection[int]) -> dict[int, tuple[str, Outline]]:
    rows = among(conn, _OUTLINES, ids)
    return {id_: (account, _decode_outline(body)) for id_, account, body in rows}


def nodes_of(flow: Flow) -> set[Column]:
    """Every column that the flow names."""
    return {
        *(Column(flow.target, name) for name in flow.columns),
        *(edge.source for edge in flow.edges),
        *(edge.target for edge in flow.edges),
        *flow.indirect,
    }


def datasets_of(flow: Flow) -> set[Dataset]:
    return {flow.target, *(column.dataset for column in nodes_of(flow))}


class Accounts:
    """Fits flows for one graph: a name that two accounts have gets its account in front."""

    def __init__(self, owned: Collection[tuple[str, Flow]]) -> None:
        owners = defaultdict(set)
        if len({account for account, _ in owned}) > 1:
            for account, flow in owned:
                for dataset in datasets_of(flow):
                    owners[dataset].add(account)
        self._shared = {dataset for dataset, accounts in owners.items() if len(accounts) > 1}

    def dataset(self, account: str, dataset: Dataset) -> Dataset:
        if dataset not in self._shared:
            return dataset
        return Dataset((account, *dataset.parts), dataset.space)

    def flow(self, account: str, flow: Flow) -> Flow:
        if not self._shared:
            return flow

        def column(old: Column) -> Column:
            return Column(self.dataset(account, old.dataset), old.name)

        return msgspec.structs.replace(
            flow,
            target=self.dataset(account, flow.target),
            edges=frozenset(Edge(column(e.source), column(e.target), e.basis) for e in flow.edges),
            indirect=frozenset(map(column, flow.indirect)),
            kinds=frozenset((self.dataset(account, old), kind) for old, kind in flow.kinds),
        )
