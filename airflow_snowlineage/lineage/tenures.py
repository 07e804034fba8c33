"""Which object each name meant at each moment, and what became of it.

A *tenure* is one object's time under one name. Whether to show, rename or fold a tenure depends
on statements that come later, so a :class:`Census` goes through them all before any is written.
"""

from __future__ import annotations

from array import array
from collections.abc import Callable
from enum import IntEnum

from msgspec import Struct

from airflow_snowlineage.lineage.ddl import Action
from airflow_snowlineage.lineage.ledger import Entry
from airflow_snowlineage.lineage.model import Dataset
from airflow_snowlineage.lineage.objects import AMBIGUOUS
from airflow_snowlineage.lineage.statements import Shape

NOBODY = 0
"""The tenure of an object whose beginning was not seen. It is shown as recorded."""

MAX_NAMESAKES = 128
"""Objects of one name that are told apart at once. An older one is then read as recorded."""


class Fate(IntEnum):
    SHOWN = 0
    STAGED = 1
    """It is being built, and is shown under the name that it goes on to take."""
    FOLDED = 2


class _Ending(IntEnum):
    KEPT = 0
    BRIDGED = 1
    """Dropped, or scratch that something read."""
    MOVED = 2
    REPLACED = 3


class _Tenure(Struct, gc=False):
    number: int
    name: Dataset
    object_id: int
    session_id: str
    created: int | None
    """None for an object that was there before, and was only seen being emptied."""
    filled: int
    """When it was last empty: all that it holds was written since."""
    temporary: bool
    scratch: bool
    arrived_by: Action | None = None
    presumed: bool = False
    """Its name says that it is scratch, but no row showed it being created."""
    read: bool = False
    replaced: bool = False


class Census:
    """Give it every statement in order with :meth:`meet`, then call :meth:`close`."""

    def __init__(self, scope: int, is_scratch: Callable[[Dataset], bool]) -> None:
        self._scope = scope
        self._is_scratch = is_scratch
        self._holders: dict[Dataset, list[_Tenure]] = {}
        self._last_to_leave: dict[Dataset, _Tenure] = {}
        # There can be a tenure for every row, so what outlives one is kept in arrays, by number.
        self._endings = bytearray(1)
        self._heirs = array("i", [NOBODY])
        self._ended = array("q", [0])
        self._deadlines = array("q", [0])
        self.names: list[Dataset] = [Dataset(())]
        """The name that each tenure is shown under."""
        self.fates = bytearray(1)
        self.covers = bytearray(1)
        """Whether it may have displaced an object that has lineage of its own."""
        self.temporary = bytearray(1)
        self.moves = bytearray(1)
        """Whether it ends in a swap or a rename."""

    def meet(self, entry: Entry, shape: Shape) -> list[int]:
        """The tenures of the shape's reads, then its targets, then those that its DDL touches."""
        ids = iter(entry.object_ids)
        read = [self._find(dataset, next(ids, 0), entry) for dataset in shape.reads]
        wrote = [self._write(flow.target, next(ids, 0), entry, shape) for flow in shape.flows]
        for tenure in read:
            if tenure and any(target is not tenure for target in wrote):
                self._note_read(tenure)
        touched = self._alter(next(ids, 0), entry, shape)
        return [tenure.number if tenure else NOBODY for tenure in (*read, *wrote, *touched)]

    def close(self) -> None:
        """Settle the fates. An heir comes after its forebear, so one pass backwards does it."""
        for number in range(len(self.fates) - 1, NOBODY, -1):
            ending, heir = self._endings[number], self._heirs[number]
            if ending == _Ending.BRIDGED:
                self.fates[number] = Fate.FOLDED
            elif ending != _Ending.KEPT:
                fate = self.fates[heir]
                if fate != Fate.SHOWN and self._ended[heir] <= self._deadlines[number]:
                    self._ended[number] = self._ended[heir]
                    staged = ending == _Ending.MOVED and fate == Fate.STAGED
                    self.fates[number] = Fate.STAGED if staged else Fate.FOLDED
                elif ending == _Ending.MOVED:
                    self.fates[number] = Fate.STAGED
                if self.fates[number] == Fate.STAGED:
                    self.names[number] = self.names[heir]

    def _find(self, name: Dataset, object_id: int, entry: Entry) -> _Tenure | None:
        """By ID where both have one; else the newest that the session can see, its own first."""
        found = None
        for tenure in reversed(self._holders.get(name, ())):
            if object_id == AMBIGUOUS or entry.moment - tenure.filled > self._scope:
                continue
            if object_id and tenure.object_id:
                if object_id == tenure.object_id:
                    return tenure
            elif not tenure.replaced:
                if not _sessions_differ(tenure, entry):
                    return tenure
                if not (found or tenure.scratch):
                    found = tenure
        return found

    def _write(self, name: Dataset, object_id: int, entry: Entry, shape: Shape) -> _Tenure | None:
        if name == shape.creates:
            return self._create(name, object_id, entry, shape)
        tenure = self._find(name, object_id, entry)
        # With no DDL and no ID, a write after a read may well be to a new object.
        unsure = tenure and tenure.presumed and tenure.read and not tenure.object_id
        if (tenure is None or unsure) and self._is_scratch(name):
            if tenure:
                tenure.replaced = True
            tenure = self._begin(name, object_id, entry, entry.moment, temporary=False)
            tenure.presumed = True
        elif shape.overwrites:
            tenure = tenure or self._begin(name, object_id, entry, None, temporary=False)
            tenure.filled = entry.moment
        return tenure

    def _create(self, name: Dataset, object_id: int, entry: Entry, shape: Shape) -> _Tenure:
        holders = self._holders.get(name, ())
        # A temporary object hides a permanent one of its name, and leaves it be.
        old = next((t for t in reversed(holders) if t.temporary == shape.temporary), None)
        new = self._begin(name, object_id, entry, entry.moment, shape.temporary)
        replaces = bool(shape.ddl and shape.ddl.action is Action.REPLACE)
        self.covers[new.number] = replaces and not new.scratch
        if old and not old.replaced:
            old.replaced = not _sessions_differ(old, entry)
            # A plain CREATE can share a name only if one of the two objects is temporary.
            if not old.scratch and (replaces or not (object_id and old.object_id)):
                self._end(old, _Ending.REPLACED, entry, heir=new)
        return new

    def _begin(
        self, name: Dataset, object_id: int, entry: Entry, created: int | None, temporary: bool
    ) -> _Tenure:
        scratch = created is not None and (temporary or self._is_scratch(name))
        number, moment = len(self.fates), entry.moment
        tenure = _Tenure(
            number, name, object_id, entry.session_id, created, moment, temporary, scratch
        )
        self._endings.append(_Ending.KEPT)
        self._heirs.append(NOBODY)
        self._ended.append(moment)
        self._deadlines.append(0 if created is None else created + self._scope)
        self.names.append(name)
        self.fates.append(Fate.SHOWN)
        self.covers.append(False)
        self.temporary.append(temporary)
        self.moves.append(False)
        holders = self._holders.setdefault(name, [])
        holders.append(tenure)
        del holders[:-MAX_NAMESAKES]
        self._last_to_leave.pop(name, None)
        return tenure

    def _note_read(self, tenure: _Tenure) -> None:
        tenure.read = True
        if tenure.scratch:
            self._endings[tenure.number] = _Ending.BRIDGED
        elif self._endings[self._heirs[tenure.number]] == _Ending.BRIDGED:
            # It outlived what seemed to replace it, which was a temporary namesake.
            self.covers[self._heirs[tenure.number]] = False
            self._endings[tenure.number] = _Ending.KEPT

    def _end(
        self, tenure: _Tenure, ending: _Ending, entry: Entry, heir: _Tenure | None = None
    ) -> None:
        if entry.moment <= self._deadlines[tenure.number]:
            self._endings[tenure.number] = ending
            self._ended[tenure.number] = entry.moment
            self._heirs[tenure.number] = heir.number if heir else NOBODY

    def _alter(self, object_id: int, entry: Entry, shape: Shape) -> list[_Tenure | None]:
        """The tenure altered or dropped; for a move, each that ends and the one that follows it."""
        ddl = shape.ddl
        if ddl is None or ddl.creates or ddl.action is Action.TRUNCATE:
            return []
        if ddl.action is Action.UNDROP:
            if dropped := self._last_to_leave.pop(ddl.dataset, None):
                self._endings[dropped.number] = _Ending.KEPT
            return []
        tenure = self._find(ddl.dataset, object_id, entry)
        if ddl.action is Action.RESHAPE:
            return [tenure]
        self._leave(tenure)
        if ddl.other is None:
            if tenure:
                self._end(tenure, _Ending.BRIDGED, entry)
            return [tenure]
        if ddl.action is Action.RENAME:
            displaced = self._last_to_leave.get(ddl.other)
            moved = self._move(tenure, ddl.other, ddl.action, entry)
            self._keep_if_published(displaced, tenure)
            return [tenure, moved]
        other = self._find(ddl.other, 0, entry)
        self._leave(other)
        moved = self._move(tenure, ddl.other, ddl.action, entry)
        other_moved = self._move(other, ddl.dataset, ddl.action, entry)
        self._keep_if_published(tenure, other)
        self._keep_if_published(other, tenure)
        return [tenure, moved, other, other_moved]

    def _leave(self, tenure: _Tenure | None) -> None:
        if tenure:
            holders = self._holders[tenure.name]
            holders[:] = [holder for holder in holders if holder is not tenure]
            self._last_to_leave[tenure.name] = tenure

    def _move(self, old: _Tenure | None, name: Dataset, by: Action, entry: Entry) -> _Tenure | None:
        temporary = bool(old and old.temporary)
        for holder in self._holders.get(name, ()):
            holder.replaced |= holder.temporary == temporary
        if old is None:
            return None
        new = self._begin(name, old.object_id, entry, old.created, temporary)
        new.filled, new.session_id, new.arrived_by = old.filled, old.session_id, by
        self.covers[new.number] = by is Action.SWAP and not new.scratch
        self.moves[old.number] = True
        self._end(old, _Ending.MOVED, entry, heir=new)
        return new

    def _keep_if_published(self, displaced: _Tenure | None, newcomer: _Tenure | None) -> None:
        """A table that served under a name keeps it, though the next build makes it a backup."""
        if displaced is None or displaced.scratch:
            return
        superseded = newcomer is not None and newcomer.filled > displaced.filled
        served = displaced.read or displaced.arrived_by is not None
        if displaced.arrived_by is Action.SWAP or (superseded and served):
            self._endings[displaced.number] = _Ending.KEPT


def _sessions_differ(tenure: _Tenure, entry: Entry) -> bool:
    return bool(tenure.session_id and entry.session_id and tenure.session_id != entry.session_id)
