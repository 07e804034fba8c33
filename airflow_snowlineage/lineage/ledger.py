"""Statements, held compactly and given back in order of time, each once."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import groupby
from operator import attrgetter

import msgspec
from msgspec import Struct

from airflow_snowlineage.lineage.shelf import Shelf, Ticket
from airflow_snowlineage.lineage.statements import Shape, Statement, encode_shape

UNKNOWN_TIME = datetime(1970, 1, 1, tzinfo=UTC)
"""The time of a write whose row gave none."""

MICROSECOND = timedelta(microseconds=1)
_YEAR_ONE = datetime.min.replace(tzinfo=UTC)
_TIMELESS = 0


class Entry(Struct, array_like=True, gc=False):
    """A statement, with a ticket in place of the shape."""

    moment: int
    """Microseconds since the year 1, or 0. MessagePack's bytes sort as these numbers do."""
    query_id: str
    shape: Ticket
    object_ids: tuple[int, ...]
    session_id: str

    @property
    def timeless(self) -> bool:
        return self.moment == _TIMELESS

    @property
    def at(self) -> datetime:
        return UNKNOWN_TIME if self.timeless else _YEAR_ONE + self.moment * MICROSECOND


_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Entry).decode


class Ledger:
    """Takes about 120 bytes a statement, and keeps each shape once."""

    def __init__(self) -> None:
        self._entries: list[bytes] = []
        self._shelf = Shelf()

    def add(self, statement: Statement) -> None:
        ticket = self._shelf.put(statement.shape)
        if statement.at is None:
            entry = Entry(_TIMELESS, statement.query_id, ticket, (), "")
        else:
            moment = (statement.at - _YEAR_ONE) // MICROSECOND
            entry = Entry(
                moment, statement.query_id, ticket, statement.object_ids, statement.session_id
            )
        # The encoder's result keeps its spare room; a copy does not.
        self._entries.append(bytes(memoryview(_pack(entry))))

    def shape(self, entry: Entry) -> Shape:
        return self._shelf.get(entry.shape)

    def __iter__(self) -> Iterator[Entry]:
        """By time, then query ID, then content: never by the order of arrival."""
        self._entries.sort()
        entries = (_unpack(packed) for packed, _ in groupby(self._entries))
        for _, same_query in groupby(entries, attrgetter("moment", "query_id")):
            rows = list(same_query)
            if len(rows) > 1:
                rows.sort(key=self._creation_first)
            yield from rows

    def _creation_first(self, entry: Entry) -> tuple[bool, bytes]:
        shape = self.shape(entry)
        return shape.creates is None, encode_shape(shape)
