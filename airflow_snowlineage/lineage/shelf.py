"""Where a timeline keeps shapes: as they are while they are few, and packed once they are many."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from airflow_snowlineage.lineage.model import Edge, Flow
from airflow_snowlineage.lineage.statements import Shape

Ticket = int | bytes
"""What gets a shape back: its number or, when the shelf is full, the packed shape itself."""

PLAIN_EDGES = 100_000
"""How many edges are kept as objects, at about 300 bytes each."""

PACKED_SHAPES = 100_000

_EDGES_A_SHAPE_WEIGHS = 5


class Shelf:
    """Equal shapes get equal tickets. Real histories repeat a few thousand, and never pack any."""

    def __init__(self) -> None:
        self._shapes: list[Shape | bytes] = []
        self._numbers: dict[Shape | bytes, int] = {}
        self._room = PLAIN_EDGES
        self._packed_room = PACKED_SHAPES
        self._symbols: list[Any] = []
        self._symbol_numbers: dict[Hashable, int] = {}
        self._unpacked = lru_cache(maxsize=256)(self._unpack)

    def put(self, shape: Shape) -> Ticket:
        if (number := self._numbers.get(shape)) is not None:
            return number
        kept: Shape | bytes = shape
        if self._room > 0:
            self._room -= _EDGES_A_SHAPE_WEIGHS + sum(len(flow.edges) for flow in shape.flows)
        else:
            kept = self._pack(shape)
            if kept in self._numbers or not self._packed_room:
                return self._numbers.get(kept, kept)
            self._packed_room -= 1
        self._numbers[kept] = len(self._shapes)
        self._shapes.append(kept)
        return self._numbers[kept]

    def get(self, ticket: Ticket) -> Shape:
        kept = self._shapes[ticket] if isinstance(ticket, int) else ticket
        return self._unpacked(kept) if isinstance(kept, bytes) else kept

    def _pack(self, shape: Shape) -> bytes:
        """Each name becomes a number, of which a fixed set of tables has only so many."""
        number = self._number
        flows = [
            (
                number((flow.target, flow.incomplete)),
                list(map(number, flow.columns)),
                sorted((number(e.source), number(e.target), number(e.basis)) for e in flow.edges),
                sorted(map(number, flow.indirect)),
                sorted(map(number, flow.kinds)),
            )
            for flow in shape.flows
        ]
        rest = number(replace(shape, flows=(), reads=()))
        packed = msgspec.msgpack.encode((rest, list(map(number, shape.reads)), flows))
        return bytes(memoryview(packed))

    def _unpack(self, packed: bytes) -> Shape:
        symbols = self._symbols

        def named(numbers: Iterable[int]) -> Iterable[Any]:
            return map(symbols.__getitem__, numbers)

        rest, reads, packed_flows = msgspec.msgpack.decode(packed)
        flows = [
            Flow(
                symbols[head][0],
                tuple(named(columns)),
                frozenset([Edge(symbols[a], symbols[b], symbols[c]) for a, b, c in edges]),
                frozenset(named(indirect)),
                frozenset(named(kinds)),
                symbols[head][1],
            )
            for head, columns, edges, indirect, kinds in packed_flows
        ]
        shape: Shape = replace(symbols[rest], flows=tuple(flows), reads=tuple(named(reads)))
        return shape

    def _number(self, symbol: Hashable) -> int:
        # A Basis equals its text, and a column may be called "direct": the type tells them apart.
        number = self._symbol_numbers.setdefault((type(symbol), symbol), len(self._symbols))
        if number == len(self._symbols):
            self._symbols.append(symbol)
        return number
