"""What one task or one file wrote, with temporary tables collapsed and build tables renamed.

That depends on the statements which follow a write, so this looks ahead. It serves a run's page,
events and `convert`. What is current is the business of :mod:`airflow_snowlineage.lineage.replay`.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import Enum, auto
from itertools import groupby
from operator import itemgetter
from weakref import WeakKeyDictionary

import msgspec
from msgspec import Struct

from airflow_snowlineage.lineage.model import UNKNOWN_TIME, Dataset, Effect, Flow, Write
from airflow_snowlineage.lineage.objects import AMBIGUOUS, is_scratch
from airflow_snowlineage.lineage.rewrite import Contents, added, collapse, emptied, gather, reshaped
from airflow_snowlineage.lineage.statements import (
    Action,
    ColumnIds,
    Ddl,
    Shape,
    Statement,
    creation_first,
)
from airflow_snowlineage.settings import Settings

MAX_NAMESAKES = 128
"""Tables of one name that are told apart at once. An older one is then read as recorded."""


class DisplayMode(Enum):
    SHOWN = 1
    RENAMED = 2
    """It is being built, and is shown under the name that it goes on to take."""
    COLLAPSED = 3


class _Ending(Enum):
    GONE = auto()
    """Dropped, or temporary and read."""
    MOVED = auto()
    REPLACED = auto()


@dataclass(eq=False, slots=True, weakref_slot=True)
class Version:
    """One table's time under one name. How it is shown depends on the statements that follow."""

    name: Dataset
    object_id: int
    session_id: str
    created: datetime | None
    """None for a table that was there before, and was only seen being emptied."""
    filled: datetime
    """When it was last empty: all that it holds was written since."""
    temporary: bool
    """It ends with its session, and leaves a permanent table of its name alone."""
    scratch: bool
    """It is temporary, or its name matches ``transient_patterns``."""
    shown_as: Dataset
    fate: DisplayMode = DisplayMode.SHOWN
    arrived_by: Action | None = None
    presumed: bool = False
    """Its name says that it is scratch, but no row showed it being created."""
    read: bool = False
    replaced: bool = False
    moves: bool = False
    ending: _Ending | None = None
    ended: datetime | None = None
    gone_at: datetime | None = None
    """When the last of its successors that are not shown ended."""
    successor: Version | None = None
    """The same table under its next name, or the table that replaced it."""


class Resolved(Struct):
    """A statement, with the versions that it names. None is a table whose start was not seen."""

    statement: Statement
    reads: list[Version | None]
    targets: list[Version | None]
    altered: list[tuple[Dataset, Version | None]]
    """The tables that its DDL drops, moves or changes."""
    moves: list[tuple[Version, Version]]


def find_versions(
    statements: Iterable[Statement], scope: timedelta, is_transient: Callable[[Dataset], bool]
) -> Iterator[Resolved]:
    """Give statements in order. What befalls a table after ``scope`` does not decide its fate."""
    names = _Names(scope, is_transient)
    waiting: deque[Resolved] = deque()

    def age(resolved: Resolved) -> timedelta:
        return names.now - resolved.statement.moment[0]

    for statement in statements:
        waiting.append(names.resolve(statement))
        # Reading only so far ahead keeps the memory of a long history small.
        if age(waiting[0]) / 4 > scope:
            names.decide_fates()
            while age(waiting[0]) / 2 > scope:
                yield waiting.popleft()
            names.forget_before(waiting[0].statement.moment[0])
    names.decide_fates()
    yield from waiting


def _decide_fate(version: Version, scope: timedelta) -> None:
    successor, is_moved = version.successor, version.ending is _Ending.MOVED
    version.fate, version.shown_as, version.gone_at = DisplayMode.SHOWN, version.name, version.ended
    if version.ending is _Ending.GONE:
        version.fate = DisplayMode.COLLAPSED
    elif version.ending and successor:
        if successor.fate is not DisplayMode.SHOWN and _is_young(version, successor.gone_at, scope):
            version.gone_at = successor.gone_at
            version.fate = successor.fate if is_moved else DisplayMode.COLLAPSED
        elif is_moved:
            version.fate = DisplayMode.RENAMED
        if version.fate is DisplayMode.RENAMED:
            version.shown_as = successor.shown_as


def _is_young(version: Version, at: datetime | None, scope: timedelta) -> bool:
    return version.created is not None and (at or version.created) - version.created <= scope


class _Names:
    """The versions that hold each name, as of the statement being read."""

    def __init__(self, scope: timedelta, is_transient: Callable[[Dataset], bool]) -> None:
        self._scope = scope
        self._is_scratch = is_transient
        self._holders: dict[Dataset, list[Version]] = {}
        self._last_to_leave: dict[Dataset, Version] = {}
        self.now = UNKNOWN_TIME
        self._session_id = ""
        self._undecided: deque[tuple[datetime, Version]] = deque()

    def decide_fates(self) -> None:
        # A successor comes after its predecessor, so one pass backwards decides every fate.
        for _, version in reversed(self._undecided):
            _decide_fate(version, self._scope)

    def forget_before(self, moment: datetime) -> None:
        """The fates of versions that began before it are final."""
        while self._undecided and self._undecided[0][0] < moment:
            self._undecided.popleft()[1].successor = None
        self._holders = {
            name: recent
            for name, holders in self._holders.items()
            if (recent := [each for each in holders if each.filled >= moment])
        }
        self._last_to_leave = {n: v for n, v in self._last_to_leave.items() if v.filled >= moment}

    def resolve(self, statement: Statement) -> Resolved:
        shape, ids = statement.shape, iter(statement.object_ids)
        if statement.at is None:  # It has no before or after.
            return Resolved(statement, [None] * len(shape.reads), [None] * len(shape.flows), [], [])
        self.now, self._session_id = statement.at, statement.session_id
        reads = [self._find(name, next(ids, 0)) for name in shape.reads]
        targets = [self._write(flow.target, next(ids, 0), statement) for flow in shape.flows]
        for version in reads:
            if version and any(target is not version for target in targets):
                self._note_read(version)
        resolved = Resolved(statement, reads, targets, [], [])
        if (ddl := shape.ddl) and ddl.action not in (
            Action.CREATE,
            Action.REPLACE,
            Action.TRUNCATE,
        ):
            object_id = next(ids, 0)
            for each in ddl.on_each(self._holders):
                self._alter(each, object_id if each is ddl else 0, resolved)
        return resolved

    def _find(self, name: Dataset, object_id: int) -> Version | None:
        """By ID where both have one; else the newest that the session can see, its own first."""
        found = None
        for version in reversed(self._holders.get(name, ())):
            if object_id == AMBIGUOUS or self.now - version.filled > self._scope:
                continue
            if object_id and version.object_id:
                if object_id == version.object_id:
                    return version
            elif not version.replaced:
                if not self._is_of_another_session(version):
                    return version
                if not (found or version.scratch):
                    found = version
        return found

    def _is_of_another_session(self, version: Version) -> bool:
        return bool(self._session_id) and version.session_id not in ("", self._session_id)

    def _write(self, name: Dataset, object_id: int, statement: Statement) -> Version | None:
        shape = statement.shape
        if shape.ddl and name == shape.creates:
            return self._create(shape.ddl, object_id, shape.temporary)
        version = self._find(name, object_id)
        # With no DDL and no ID, a write after a read may well be to a new table.
        unsure = version and version.presumed and version.read and not version.object_id
        if (version is None or unsure) and self._is_scratch(name):
            if version:
                version.replaced = True
            version = self._begin(name, object_id, self.now)
            version.presumed = True
        elif shape.overwrites:
            version = version or self._begin(name, object_id, None)
            version.filled = self.now
        return version

    def _create(self, ddl: Ddl, object_id: int, temporary: bool) -> Version:
        holders = reversed(self._holders.get(ddl.dataset, ()))
        old = next((version for version in holders if version.temporary == temporary), None)
        new = self._begin(ddl.dataset, object_id, self.now, temporary)
        if old and not old.replaced:
            old.replaced = not self._is_of_another_session(old)
            # A plain CREATE can share a name only if one of the two tables is temporary.
            if not old.scratch and (
                ddl.action is Action.REPLACE or not (object_id and old.object_id)
            ):
                self._end(old, _Ending.REPLACED, new)
        return new

    def _begin(
        self, name: Dataset, object_id: int, created: datetime | None, temporary: bool = False
    ) -> Version:
        scratch = created is not None and (temporary or self._is_scratch(name))
        version = Version(
            name, object_id, self._session_id, created, self.now, temporary, scratch, name
        )
        self._undecided.append((self.now, version))
        holders = self._holders.setdefault(name, [])
        holders.append(version)
        del holders[:-MAX_NAMESAKES]
        self._last_to_leave.pop(name, None)
        return version

    def _note_read(self, version: Version) -> None:
        version.read = True
        successor = version.successor if version.ending is _Ending.REPLACED else None
        if version.scratch:
            version.ending = _Ending.GONE
        elif successor and successor.ending is _Ending.GONE:
            # It outlived what seemed to replace it, which was a temporary namesake.
            successor.temporary, version.ending = True, None

    def _end(self, version: Version, ending: _Ending, successor: Version | None = None) -> None:
        if _is_young(version, self.now, self._scope):
            version.ending, version.ended, version.successor = ending, self.now, successor

    def _alter(self, ddl: Ddl, object_id: int, resolved: Resolved) -> None:
        if ddl.action is Action.UNDROP:
            if dropped := self._last_to_leave.pop(ddl.dataset, None):
                dropped.ending = None
            return
        version = self._find(ddl.dataset, object_id)
        resolved.altered.append((ddl.dataset, version))
        if ddl.action is Action.DROP and version:
            self._leave(version)
            self._end(version, _Ending.GONE)
            version.temporary |= self._has_older_namesake(version)
        elif ddl.action is Action.RENAME and ddl.other:
            displaced = self._last_to_leave.get(ddl.other)
            self._leave(version)
            self._move(version, ddl.other, ddl.action, resolved)
            _keep_if_published(displaced, version)
        elif ddl.action is Action.SWAP and ddl.other:
            other = self._find(ddl.other, 0)
            resolved.altered.append((ddl.other, other))
            self._leave(version)
            self._leave(other)
            self._move(version, ddl.other, ddl.action, resolved)
            self._move(other, ddl.dataset, ddl.action, resolved)
            _keep_if_published(version, other)
            _keep_if_published(other, version)

    def _has_older_namesake(self, version: Version) -> bool:
        """Whether a permanent table had the name all along, which proves this one temporary."""
        return version.arrived_by is None and any(
            other.created
            and other.ending is None
            and not other.scratch
            and _is_young(other, self.now, self._scope)
            and other.filled < version.filled
            for other in self._holders[version.name]
        )

    def _leave(self, version: Version | None) -> None:
        if version:
            self._holders[version.name].remove(version)
            self._last_to_leave[version.name] = version

    def _move(self, old: Version | None, name: Dataset, by: Action, resolved: Resolved) -> None:
        temporary = bool(old and old.temporary)
        for holder in self._holders.get(name, ()):
            holder.replaced |= holder.temporary == temporary
        if old:
            new = self._begin(name, old.object_id, old.created, temporary)
            new.filled, new.session_id, new.arrived_by = old.filled, old.session_id, by
            old.moves = True
            self._end(old, _Ending.MOVED, new)
            resolved.moves.append((old, new))


def _keep_if_published(displaced: Version | None, newcomer: Version | None) -> None:
    """A table that was in use under a name keeps it, though the next build makes it a backup."""
    if displaced is None or displaced.scratch:
        return
    superseded = newcomer is not None and newcomer.filled > displaced.filled
    was_in_use = displaced.read or displaced.arrived_by is not None
    if displaced.arrived_by is Action.SWAP or (superseded and was_in_use):
        displaced.ending = None


SCOPE = timedelta(hours=12)
"""With no task, how long after its creation a table can still be renamed or collapsed."""

MAX_COLLAPSED_QUERY_IDS = 100
"""A write names the newest this many of the statements that were collapsed into it."""


_YEAR_ONE = datetime.min.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(
    tuple[int, str, int, tuple[int, ...], str, tuple[ColumnIds, ...]]
).decode


class Step(Struct):
    """A statement, once the rules for its task have run."""

    statement: Statement
    writes: list[Write]
    """What it wrote, under the names that people know."""
    flows: list[Flow | None]
    """Its own flows with only temporary tables collapsed. None for a write to one of those."""
    alters: bool = True
    """False when its DDL is about a temporary table."""
    hidden: frozenset[Dataset] = frozenset()
    """The tables that it writes or moves and that the same task goes on to drop or rename."""
    is_provisional: bool = False
    """It names a new table that a statement yet to come could still rename or drop."""


class Timeline:
    """Takes statements in any order, with repeats, and gives the same writes.

    :param transient_patterns: Names of scratch tables, as shell patterns in any case. One with
        a dot is matched against the full name, and one without against the last part.
    :param keep_transient: Show every object as recorded: collapse nothing and rename nothing.
    :param one_scope: The statements are those of one task attempt, however long it took.
    """

    def __init__(
        self,
        transient_patterns: Iterable[str] = Settings.transient_patterns,
        keep_transient: bool = False,
        one_scope: bool = False,
    ) -> None:
        self._patterns = tuple(transient_patterns)
        self._keep_transient = keep_transient
        self._scope = timedelta.max if one_scope else SCOPE
        self._shapes: dict[Shape, int] = {}
        self._packed: list[bytes] = []

    def add(self, statement: Statement) -> None:
        """A statement is kept in about 150 bytes, and each shape once."""
        if statement.changes_anything:
            number = self._shapes.setdefault(statement.shape, len(self._shapes))
            at = statement.at and (statement.at - _YEAR_ONE) // _MICROSECOND + 1
            ids = statement.object_ids, statement.session_id, statement.column_ids
            # The encoder's result keeps its spare room; a copy does not.
            self._packed.append(
                bytes(memoryview(_pack((at or 0, statement.query_id, number, *ids))))
            )

    def writes(self) -> Iterator[Write]:
        """Oldest first."""
        statements = self._in_order()
        if self._keep_transient:
            return (_as_recorded(each, flow) for each in statements for flow in each.shape.flows)
        writes = _Writes()
        return (write for each in self._resolve(statements) for write in writes.of(each))

    def steps(self) -> Iterator[Step]:
        """Oldest first."""
        resolved = self._resolve(self._in_order())
        writes, held = _Writes(), _Held(_is_temporary, renames=False)
        for each in resolved:
            flows = zip(held.write(each), each.targets, strict=True)
            written = filter(None, (*each.targets, *(new for _, new in each.moves)))
            hidden = frozenset(v.name for v in written if v.fate is not DisplayMode.SHOWN)
            named = filter(None, (*each.reads, *each.targets))
            yield Step(
                each.statement,
                writes.of(each),
                [None if _is_session_only(version) else flow for (flow, _), version in flows],
                alters=not any(version and version.temporary for _, version in each.altered),
                hidden=hidden,
                is_provisional=any(v.created and not v.arrived_by for v in named),
            )

    def _in_order(self) -> Iterator[Statement]:
        """Each once, by time, then query ID, then content: never by the order of arrival."""
        shapes = list(self._shapes)
        self._packed.sort()  # MessagePack's bytes sort as its unsigned numbers do.
        for _, group in groupby(map(_unpack, self._packed), itemgetter(0, 1)):
            rows = {
                number: Statement(
                    query_id,
                    _YEAR_ONE + (at - 1) * _MICROSECOND if at else None,
                    shapes[number],
                    object_ids,
                    session_id,
                    column_ids=column_ids,
                )
                for at, query_id, number, object_ids, session_id, column_ids in group
            }
            yield from (
                sorted(rows.values(), key=creation_first) if len(rows) > 1 else rows.values()
            )

    def _resolve(self, statements: Iterable[Statement]) -> Iterator[Resolved]:
        return find_versions(statements, self._scope, lambda name: is_scratch(name, self._patterns))


def _is_session_only(version: Version | None) -> bool:
    return version is not None and version.temporary and version.fate is not DisplayMode.SHOWN


def _is_temporary(version: Version) -> bool:
    was_made_so = version.temporary or (version.scratch and not version.arrived_by)
    return version.fate is DisplayMode.COLLAPSED and was_made_so


def _as_recorded(statement: Statement, flow: Flow) -> Write:
    return Write(
        flow,
        statement.at or UNKNOWN_TIME,
        _query_ids((), statement),
        effect_of(statement.shape, flow),
    )


def effect_of(shape: Shape, flow: Flow) -> Effect:
    # A temporary table proves nothing about a permanent one that shares its name.
    if shape.replaces(flow.target) and not shape.temporary:
        return Effect.REPLACE
    return Effect.CHANGE if shape.changes_rows else Effect.ADD


def _query_ids(earlier: tuple[str, ...], statement: Statement) -> tuple[str, ...]:
    own = (statement.query_id,) if statement.query_id else ()
    return tuple(dict.fromkeys(earlier[-MAX_COLLAPSED_QUERY_IDS:] + own)) if earlier else own


class _Held:
    """What each version holds so far, and the statements that put it there."""

    def __init__(self, is_collapsed: Callable[[Version], bool], *, renames: bool) -> None:
        self._is_collapsed = is_collapsed
        self._renames = renames
        self._held: WeakKeyDictionary[Version, tuple[Contents, tuple[str, ...]]] = (
            WeakKeyDictionary()
        )

    def __getitem__(self, version: Version) -> tuple[Contents, tuple[str, ...]]:
        return self._held.get(version, (frozenset(), ()))

    def write(self, resolved: Resolved) -> list[tuple[Flow, tuple[str, ...]]]:
        """Apply a statement. Returns its flows, read through collapsed tables, with query IDs."""
        statement, shape = resolved.statement, resolved.statement.shape
        # All of a statement's reads come before any of its writes.
        flows = self._read(resolved)
        for (flow, query_ids), version in zip(flows, resolved.targets, strict=True):
            if version and (version.moves or version.fate is not DisplayMode.SHOWN):
                contents, earlier = self[version]
                if shape.overwrites or shape.may_empty:
                    contents, earlier = emptied(contents, flow.target), ()
                self._held[version] = (
                    added(contents, flow),
                    (earlier + query_ids)[-MAX_COLLAPSED_QUERY_IDS:],
                )
        for name, version in resolved.altered:
            if (
                version
                and version in self._held
                and shape.ddl
                and shape.ddl.action is Action.RESHAPE
            ):
                contents, earlier = self[version]
                self._held[version] = reshaped(contents, name, shape.ddl.columns), earlier
        for old, new in resolved.moves:
            if old in self._held:
                contents, earlier = self[old]
                self._held[new] = contents, _query_ids(earlier, statement)
        return flows

    def _read(self, resolved: Resolved) -> list[tuple[Flow, tuple[str, ...]]]:
        gone, new_names = [], []
        earlier: tuple[str, ...] = ()
        for version in filter(None, resolved.reads):
            if self._is_collapsed(version):
                contents, query_ids = self[version]
                gone.append((version.name, contents))
                earlier += query_ids
            elif self._renames and version.fate is DisplayMode.RENAMED:
                new_names.append((version.name, version.shown_as))
        query_ids = _query_ids(earlier, resolved.statement)
        return [
            (
                collapse(flow, tuple(gone), tuple(new_names)) if gone or new_names else flow,
                query_ids,
            )
            for flow in resolved.statement.shape.flows
        ]


class _Writes:
    """Holds a write back until its table has the name that it is shown under."""

    def __init__(self) -> None:
        self._held = _Held(lambda version: version.fate is DisplayMode.COLLAPSED, renames=True)

    def of(self, resolved: Resolved) -> list[Write]:
        statement = resolved.statement
        at = statement.at or UNKNOWN_TIME
        writes = [
            Write(flow, at, query_ids, effect_of(statement.shape, flow))
            for (flow, query_ids), version in zip(
                self._held.write(resolved), resolved.targets, strict=True
            )
            if version is None or version.fate is DisplayMode.SHOWN
        ]
        for _, new in resolved.moves:
            if new.fate is DisplayMode.SHOWN:
                contents, query_ids = self._held[new]
                effect = Effect.ADD if new.temporary else Effect.REPLACE
                writes.append(Write(gather(contents, new.name), at, query_ids, effect))
        return writes
