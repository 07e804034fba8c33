"""The rules of time: statements in, writes under the names that people know out."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Iterator
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice

from msgspec import Struct

from airflow_snowlineage.lineage.bridging import Contents, added, bridge, emptied, gather, reshaped
from airflow_snowlineage.lineage.ddl import Action, Ddl
from airflow_snowlineage.lineage.ledger import MICROSECOND, UNKNOWN_TIME, Entry, Ledger
from airflow_snowlineage.lineage.model import Dataset, Effect, Flow, Space, Write
from airflow_snowlineage.lineage.statements import Shape, Statement
from airflow_snowlineage.lineage.tenures import NOBODY, Census, Fate
from airflow_snowlineage.settings import Settings

__all__ = ["UNKNOWN_TIME", "Timeline"]

SCOPE = timedelta(hours=6)
"""For rows with no task, how long after its creation an object can be renamed or folded."""

MAX_FOLDED_QUERY_IDS = 100
"""A write names the newest this many of the statements that were folded into it."""

_FOREVER = 2**62


class Timeline:
    """Takes statements in any order, with repeats, and gives the same writes.

    :param transient_patterns: Names of scratch objects, as shell patterns in any case. One with
        a dot is matched against the full name, and one without against the last part.
    :param keep_transient: Show every object as recorded: fold nothing and rename nothing.
    :param one_scope: The statements are those of one task attempt, however long it took.
    """

    def __init__(
        self,
        transient_patterns: Iterable[str] = Settings.transient_patterns,
        keep_transient: bool = False,
        one_scope: bool = False,
    ) -> None:
        self._patterns = tuple(pattern.upper() for pattern in transient_patterns)
        self._keep_transient = keep_transient
        self._scope = _FOREVER if one_scope else SCOPE // MICROSECOND
        self._ledger = Ledger()
        self._unsettled: set[Dataset] = set()
        """The names that some object leaves. No rule of time can apply to the others."""

    def add(self, statement: Statement) -> None:
        if not statement.changes_anything:
            return
        self._ledger.add(statement)
        if self._keep_transient:
            return
        shape = statement.shape
        for flow in shape.flows:
            if shape.temporary or self._is_scratch(flow.target):
                self._unsettled.add(flow.target)
        if (ddl := shape.ddl) and ddl.action in (Action.DROP, Action.RENAME, Action.SWAP):
            self._unsettled.update((ddl.dataset, ddl.other or ddl.dataset))

    def writes(self) -> Iterator[Write]:
        """Oldest first. A write whose flow is just ``Flow(target)`` only retires earlier edges."""
        census = Census(self._scope, self._is_scratch)
        casts = array("i")
        if self._unsettled:
            for entry, shape, unsettled in self._entries():
                if unsettled:
                    cast = census.meet(entry, shape)
                    casts.append(len(cast))
                    casts.extend(cast)
        census.close()
        replay = _Replay(census, casts)
        for entry, shape, unsettled in self._entries():
            yield from replay.writes(entry, shape, unsettled)

    def _entries(self) -> Iterator[tuple[Entry, Shape, bool]]:
        """Each statement, and whether a rule may apply. With no time, it has no before or after."""
        for entry in self._ledger:
            shape = self._ledger.shape(entry)
            yield entry, shape, not entry.timeless and self._touches_unsettled(shape)

    def _touches_unsettled(self, shape: Shape) -> bool:
        unsettled = self._unsettled
        for flow in shape.flows:
            if flow.target in unsettled:
                return True
        altered = shape.ddl is not None and shape.ddl.dataset in unsettled
        return altered or not unsettled.isdisjoint(shape.reads)

    def _is_scratch(self, dataset: Dataset) -> bool:
        return _matches(dataset, self._patterns)


@lru_cache(maxsize=2**14)
def _matches(dataset: Dataset, patterns: tuple[str, ...]) -> bool:
    full, last = ".".join(dataset.parts).upper(), dataset.parts[-1].upper()
    return dataset.space is not Space.LOCATION and any(
        fnmatchcase(full if "." in pattern else last, pattern) for pattern in patterns
    )


class _Held(Struct, gc=False):
    contents: Contents = frozenset()
    query_ids: tuple[str, ...] = ()


_NOTHING = _Held()


class _Replay:
    """The second pass: knowing each tenure's fate, hold its writes back or let them out."""

    def __init__(self, census: Census, casts: array[int]) -> None:
        self._census = census
        self._casts = iter(casts)
        self._held: dict[int, _Held] = {}
        self._mentions_left = array("i", bytes(4 * len(census.fates)))
        numbers = iter(casts)
        for length in numbers:
            for tenure in islice(numbers, length):
                self._mentions_left[tenure] += 1

    def writes(self, entry: Entry, shape: Shape, unsettled: bool) -> list[Write]:
        cast = list(islice(self._casts, next(self._casts))) if unsettled else []
        tenures = iter(cast)
        read = [(name, tenure) for name in shape.reads if (tenure := next(tenures, NOBODY))]
        # All of a statement's reads come before any of its writes.
        bridged = [self._bridged(flow, read, entry) for flow in shape.flows]
        writes = []
        for flow, query_ids in bridged:
            tenure = next(tenures, NOBODY)
            shown = self._census.fates[tenure] == Fate.SHOWN
            if not shown or self._census.moves[tenure]:
                self._hold(tenure, flow, query_ids, shape)
            if shown:
                replaces = shape.overwrites or flow.target == shape.creates
                effect = self._effect(tenure, replaces and not shape.temporary)
                writes.append(Write(flow, entry.at, query_ids, effect))
        if shape.ddl:
            writes += self._altered(shape.ddl, tenures, entry)
        for tenure in cast:
            self._mentions_left[tenure] -= 1
            if not self._mentions_left[tenure]:
                self._held.pop(tenure, None)
        return writes

    def _effect(self, tenure: int, replaces: bool) -> Effect:
        """A temporary table proves nothing about a permanent one that shares its name."""
        return Effect.REPLACE if replaces and not self._census.temporary[tenure] else Effect.ADD

    def _bridged(
        self, flow: Flow, read: list[tuple[Dataset, int]], entry: Entry
    ) -> tuple[Flow, tuple[str, ...]]:
        folded, renamed = [], []
        earlier: tuple[str, ...] = ()
        for name, tenure in read:
            if self._census.fates[tenure] == Fate.FOLDED:
                held = self._held.get(tenure, _NOTHING)
                folded.append((name, held.contents))
                earlier += held.query_ids
            elif self._census.fates[tenure] == Fate.STAGED:
                renamed.append((name, self._census.names[tenure]))
        if folded or renamed:
            flow = bridge(flow, tuple(folded), tuple(renamed))
        return flow, _query_ids(earlier, entry)

    def _hold(self, tenure: int, flow: Flow, query_ids: tuple[str, ...], shape: Shape) -> None:
        held = self._held.get(tenure, _NOTHING)
        if shape.overwrites or shape.may_empty:
            held = _Held(emptied(held.contents, flow.target))
        contents = added(held.contents, flow)
        self._held[tenure] = _Held(contents, (held.query_ids + query_ids)[-MAX_FOLDED_QUERY_IDS:])

    def _altered(self, ddl: Ddl, tenures: Iterator[int], entry: Entry) -> Iterator[Write]:
        tenure = next(tenures, NOBODY)
        if ddl.action is Action.RESHAPE and (held := self._held.get(tenure)):
            held.contents = reshaped(held.contents, ddl.dataset, ddl.columns)
        if ddl.action in (Action.DROP, Action.RENAME) and self._has_lineage(tenure):
            yield Write(Flow(ddl.dataset), entry.at, _query_ids((), entry), Effect.DROP)
        if ddl.other:
            yield from self._moved(tenure, next(tenures, NOBODY), ddl.other, entry)
        if ddl.action is Action.SWAP:
            yield from self._moved(next(tenures, NOBODY), next(tenures, NOBODY), ddl.dataset, entry)

    def _moved(self, old: int, new: int, name: Dataset, entry: Entry) -> Iterator[Write]:
        """What an object holds reaches its new name at the moment of the move."""
        held = self._held.get(old, _NOTHING)
        if new:
            self._held[new] = _Held(held.contents, _query_ids(held.query_ids, entry))
        if self._census.fates[new] == Fate.SHOWN:
            flow, query_ids = gather(held.contents, name), _query_ids(held.query_ids, entry)
            yield Write(flow, entry.at, query_ids, self._effect(new, replaces=True))
        elif self._has_lineage(new):
            yield Write(Flow(name), entry.at, _query_ids((), entry), Effect.REPLACE)

    def _has_lineage(self, tenure: int) -> bool:
        """Whether there may be edges to retire under the tenure's own name."""
        census = self._census
        shown = census.fates[tenure] == Fate.SHOWN and not census.temporary[tenure]
        return shown or bool(census.covers[tenure])


def _query_ids(earlier: tuple[str, ...], entry: Entry) -> tuple[str, ...]:
    own = (entry.query_id,) if entry.query_id else ()
    if not earlier:
        return own
    return tuple(dict.fromkeys(earlier[-MAX_FOLDED_QUERY_IDS:] + own))
