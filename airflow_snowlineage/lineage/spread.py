"""Follow bad data forward through statements, and find what else a rerun must run to be safe.

Both go by what each table held when a statement ran, so a path counts only if it was possible in
time. docs/rerun.md gives the rules.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from airflow_snowlineage.lineage.model import (
    UNKNOWN_TIME,
    WHOLE,
    Column,
    Dataset,
    Flow,
    Space,
    Writer,
    name_of,
)
from airflow_snowlineage.lineage.objects import is_view
from airflow_snowlineage.lineage.rewrite import sources_of
from airflow_snowlineage.lineage.statements import Action, Ddl, Shape


@dataclass(eq=False, slots=True)
class Event:
    """One statement of a task instance, or of a user outside Airflow."""

    at: datetime
    task: Writer
    shape: Shape
    flows: tuple[Flow, ...]
    """The shape's flows, read through temporary tables."""
    ddl: Ddl | None
    attempt_id: int | None = None
    until: datetime | None = None
    """Set if the statement is only presumed. It then ran at some time from ``at`` to this."""
    selected: frozenset[Column] = frozenset()
    """What the task had read into its own process, if it writes rows from there."""
    changes: list[Change] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Contents:
    """What a name holds, as a chain of the statements that have made it so."""

    by: Event | None = None
    before: Contents | None = None
    start: Event | None = None
    """The statement that last created, emptied, dropped or moved it. None if none is on record."""
    exists: bool = True
    fillers: frozenset[tuple[str, str]] = frozenset()
    """The DAG and task IDs of those whose rows it holds."""
    written_at: datetime = UNKNOWN_TIME
    is_displaced: bool = False
    """It is the table that made way for a newer one."""

    def makers(self) -> set[Writer]:
        found, link = set(), self
        while link.by:
            found.add(link.by.task)
            link = link.before or _UNSEEN
        return found

    @property
    def has_rows(self) -> bool:
        return self.exists and not self.is_displaced and bool(self.fillers or not self.start)


_UNSEEN = Contents()


@dataclass(eq=False, slots=True)
class Change:
    """What a statement did to one name."""

    name: Dataset
    found: Contents
    left: Contents
    flow: Flow | None = None
    read: Mapping[Dataset, Contents] = field(default_factory=dict)
    """The flow's sources, or the one table that was moved here."""
    moved_from: Dataset | None = None

    @property
    def resets(self) -> bool:
        return self.left.before is None

    @property
    def publishes(self) -> bool:
        return self.moved_from is not None and not self.left.is_displaced


@dataclass
class Listed:
    """A task instance to rerun, or a user who would have to repeat some statements."""

    at: datetime
    moves: dict[tuple[Dataset, Dataset], None] = field(default_factory=dict)
    """Each bad table that it read, with the one that it wrote from it."""
    times: dict[Dataset, list[datetime]] = field(default_factory=dict)
    """When it wrote bad data into each table."""
    published: set[Dataset] = field(default_factory=set)
    """The names that it left on a bad table by a swap or a rename."""
    presumed: bool = True
    possible: bool = True
    reason: str = ""
    """Why it must run though it read no bad data."""
    needs: set[Writer] = field(default_factory=set)
    """A new try is safe only if these get one too."""
    blocked: str = ""
    """Why no new try is safe."""
    emptied_first: set[Dataset] = field(default_factory=set)
    """The tables that it adds to, and that a task which it needs empties first."""


# What each table held


def follow_contents(events: Iterable[Event]) -> dict[Dataset, Contents]:
    """Fill in each event's changes, oldest first, and return what each name holds at the end."""
    held: dict[Dataset, Contents] = {}
    renamed_away: dict[Dataset, Change] = {}
    for event in events:
        event.changes = [*_writes(event, held), *_alterations(event, held)]
        for change in event.changes:
            held[change.name] = change.left
            # Only what next takes a name shows whether its table was published or set aside.
            if change.left.exists and (away := renamed_away.pop(change.name, None)):
                away.left.is_displaced |= _displaces(change, away.left)
            if change.moved_from and event.ddl and event.ddl.action is Action.RENAME:
                renamed_away[change.moved_from] = change
    return held


def _displaces(change: Change, former: Contents) -> bool:
    if change.moved_from:
        return change.left.written_at > former.written_at
    return bool(change.left.by and former.by and change.left.by.task == former.by.task)


def _writes(event: Event, held: Mapping[Dataset, Contents]) -> Iterator[Change]:
    shape, filler = event.shape, (event.task.dag_id, event.task.task_id)
    for flow in event.flows:
        name, sources = flow.target, sources_of(flow)
        found = held.get(name, _UNSEEN)
        has_rows = flow.edges or (flow.columns and (name != shape.creates or shape.constants))
        fillers = frozenset([filler] if has_rows else [])
        if (shape.replaces(name) and name not in sources) or shape.may_empty:
            left = Contents(event, None, event, True, fillers, event.at)
        else:
            left = Contents(event, found, found.start, True, found.fillers | fillers, event.at)
        yield Change(name, found, left, flow, {own: held.get(own, _UNSEEN) for own in sources})


def _alterations(event: Event, held: Mapping[Dataset, Contents]) -> Iterator[Change]:
    ddl = event.ddl
    if ddl is None or ddl.creates or ddl.action in (Action.CREATE, Action.TRUNCATE):
        return
    gone = Contents(event, None, event, exists=False)
    members = ddl.on_each(held)
    moves = {each.dataset: each.other for each in members if each.other}

    def last_write(names: Iterable[Dataset]) -> datetime:
        return max((held.get(name, _UNSEEN).written_at for name in names), default=UNKNOWN_TIME)

    def move(old: Dataset, new: Dataset, displaced: bool) -> Change:
        table = held.get(old, _UNSEEN)
        left = replace(table, by=event, before=None, start=event, is_displaced=displaced)
        left.fillers = table.fillers or frozenset([("", "")] if table.has_rows else [])
        return Change(new, held.get(new, _UNSEEN), left, read={old: table}, moved_from=old)

    if ddl.action is Action.SWAP:
        if last_write(moves.values()) > last_write(moves):
            moves = {new: old for old, new in moves.items()}
        for old, new in moves.items():
            yield move(old, new, displaced=False)
            yield move(new, old, displaced=True)
    elif ddl.action is Action.RENAME:
        for old, new in moves.items():
            table = held.get(old, _UNSEEN)
            if table.exists or ddl.dataset.space is not Space.SCHEMA:
                yield Change(old, table, gone)
                yield move(old, new, displaced=table.is_displaced)
    else:
        for name in (each.dataset for each in members):
            found = held.get(name, _UNSEEN)
            if ddl.action in (Action.DROP, Action.REPLACE):
                # A schema that is replaced may be a clone, whose tables come with no statements.
                yield Change(name, found, gone if ddl.action is Action.DROP else Contents(event))
            else:
                yield Change(name, found, replace(found, by=event, before=found, exists=True))


# Where the bad data went


class Spread:
    """The task instances that read bad data.

    ACCESS_HISTORY cannot show that a selected column also filters or joins. So a write that reads
    any bad column may have spoilt all of its rows.

    :param beneath: Gives a column, and those that it stands on if it is a view's.
    :param fixed_at: When a table was put right, if it has been.
    """

    def __init__(
        self,
        events: Iterable[Event],
        starts: Collection[Column],
        since: datetime,
        beneath: Callable[[Column], Iterable[Column]],
        fixed_at: Callable[[Dataset], datetime | None],
    ) -> None:
        self.listed: dict[Writer, Listed] = {}
        self._starts, self._beneath, self._fixed_at = set(starts), beneath, fixed_at
        self._start_tables = {start.dataset for start in starts}
        self._bad: dict[Dataset, tuple[datetime, bool]] = {}
        """When bad rows last came into each table, and whether they only may have."""
        self._files = _Files()
        self._now = since
        presumed: list[Event] = []
        for event in events:
            if (event.until or event.at) < since:
                continue
            self._now = max(since, event.at)
            before = set(self._bad)
            self._apply(event)
            presumed = [own for own in presumed if own.until and own.until >= self._now]
            # A presumed statement may have run after any other that falls within its task's time.
            while presumed and before != self._bad.keys():
                before = set(self._bad)
                for own in presumed:
                    self._apply(own)
            if event.until:
                presumed.append(event)

    def _apply(self, event: Event) -> None:
        # All of a statement's reads come before any of its writes.
        changes = event.changes or [Change(f.target, _UNSEEN, _UNSEEN, f) for f in event.flows]
        intake = [(change, self._bad_sources(event, change)) for change in changes]
        for change, sources in intake:
            if change.name.space is Space.STAGE and change.flow:
                self._files.put(change.name, event.task, is_bad=bool(sources))
            is_emptied = change.left.start is event and not (event.until or event.shape.may_empty)
            if is_emptied:
                self._bad.pop(change.name, None)
            if not sources:
                continue
            possible = all(sources.values())
            if possible and change.name in self._start_tables and not event.task.dag_id:
                continue  # A person who looks at the wrong numbers and then fixes their source.
            self._bad[change.name] = (
                self._now,
                possible and self._state_of(change.name) is not False,
            )
            if change.flow or change.publishes:
                listed = self.listed.setdefault(event.task, Listed(self._now))
                listed.moves.update(((source, change.name), None) for source in sorted(sources))
                listed.times.setdefault(change.name, []).append(self._now)
                if change.publishes:
                    listed.published = listed.published - {change.moved_from} | {change.name}
                listed.presumed &= event.until is not None
                listed.possible &= possible

    def _bad_sources(self, event: Event, change: Change) -> dict[Dataset, bool]:
        """Return each bad table that went into a change, and whether it only may have."""
        certain: set[Column] = set()
        unsure: set[Column] = set()
        if flow := change.flow:
            if is_view(dict(flow.kinds).get(flow.target, "")):
                return {}  # A view holds no data, so nobody has to rerun it.
            certain = {*(edge.source for edge in flow.edges), *flow.indirect}
            unsure = set(event.selected)
            if flow.incomplete:
                unsure.update(Column(name, WHOLE) for name in event.shape.reads)
        elif change.moved_from:
            certain = {Column(change.moved_from, WHOLE)}
        found: dict[Dataset, bool] = {}
        for columns, is_unsure in ((unsure, True), (certain, False)):
            for column in (own for read in columns for own in self._beneath(read)):
                state = False if self._is_start(column) else self._state_of(column.dataset)
                if column.dataset.space is Space.STAGE and not self._is_start(column):
                    state = self._files.load(column.dataset, event.task, state)
                if state is not None:
                    found[column.dataset] = state or is_unsure
        return found

    def _is_start(self, column: Column) -> bool:
        table = column.dataset
        if table not in self._start_tables or (self._fixed_at(table) or self._now) < self._now:
            return False
        return column.name == WHOLE or not self._starts.isdisjoint({column, Column(table, WHOLE)})

    def _state_of(self, table: Dataset) -> bool | None:
        """Return None if the table is good, and otherwise whether it only may be bad."""
        if table not in self._bad:
            return None
        spoilt_at, possible = self._bad[table]
        fixed_at = self._fixed_at(table)
        return None if fixed_at and spoilt_at < fixed_at < self._now else possible


class _Files:
    """Who has put files into each stage. Snowflake does not record which of them a load reads."""

    def __init__(self) -> None:
        self._is_bad: dict[Dataset, dict[Writer, bool]] = defaultdict(dict)
        self._loaded: set[tuple[Dataset, Writer]] = set()

    def put(self, stage: Dataset, task: Writer, *, is_bad: bool) -> None:
        self._is_bad[stage][task] = is_bad or self._is_bad[stage].get(task, False)

    def load(self, stage: Dataset, task: Writer, possible: bool | None) -> bool | None:
        """Return None if a load got no bad file, and otherwise whether it only may have.

        A task that puts files and then loads is taken to load its own, and not those of its like.
        """
        uploads = self._is_bad[stage]
        if task in uploads and task.dag_id:
            self._loaded.add((stage, task))
            uploads = {
                t: bad for t, bad in uploads.items() if t == task or (stage, t) not in self._loaded
            }
        if possible is None or not any(uploads.values()):
            return None
        return possible or not (uploads.get(task) or all(uploads.values()))


# What else must run


class Needs:
    """Adds to a list the task instances without which a rerun would fail or do harm.

    It plays the list against what the tables hold now, and compares what each statement would find
    with what it found the first time.

    :param final: What each name holds now.
    :param fixed: The tables that the user has put right by hand.
    """

    def __init__(
        self,
        listed: dict[Writer, Listed],
        events: Iterable[Event],
        final: Mapping[Dataset, Contents],
        fixed: Collection[Dataset],
    ) -> None:
        self._listed, self._final, self._fixed = listed, final, fixed
        tries: dict[Writer, dict[int | None, list[Event]]] = defaultdict(lambda: defaultdict(list))
        for event in events:
            if event.changes and event.task.dag_id:
                tries[event.task][event.attempt_id].append(event)
        self._began = {task: next(iter(own.values()))[0].at for task, own in tries.items()}
        # A try that failed part way does not show all that a new one would do.
        self._scripts = {task: max(reversed(own.values()), key=len) for task, own in tries.items()}

    def add(self) -> None:
        count = 0
        while count < len(self._listed):
            count = len(self._listed)
            held = dict(self._final)
            for task in sorted(self._listed.keys() & self._scripts, key=self._position):
                for event in self._scripts[task]:
                    for change in event.changes:
                        self._check(event, change, held)
                    held.update((change.name, change.left) for change in event.changes)

    def _position(self, task: Writer) -> datetime:
        return self._listed[task].at if task in self._listed else self._began[task]

    def _check(self, event: Event, change: Change, held: Mapping[Dataset, Contents]) -> None:
        task, name, found = event.task, change.name, change.found

        def now(table: Dataset) -> Sequence[Contents]:
            """Give both states, since the task that changes it first may yet be left out."""
            return held.get(table, _UNSEEN), self._final.get(table, _UNSEEN)

        for source, read in change.read.items():
            if change.flow and dict(change.flow.kinds).get(source) == "stream":
                self._block(task, f"it read the stream {name_of(source)}, which has moved on")
            elif change.publishes:
                self._need_build(event, source, read)
            elif source not in self._fixed and any(_lost(read, own, task) for own in now(source)):
                self._need(task, read, source, "fills", "reads")

        is_new = change.moved_from or (event.ddl and event.ddl.action is Action.CREATE)
        if is_new and not found.exists and any(own.exists for own in now(name)):
            self._need_tasks(task, found.makers(), f"frees the name {name_of(name)} for")
        if change.resets:
            self._need_later_writers(task, name)
        elif found.start and _same_run(found.start.task, task) and _starts_afresh(found):
            self._need(task, found, name, "empties or fills", "adds to")
            if found.start.task != task:
                self._listed[task].emptied_first.add(name)
        elif found.exists and not all(own.exists for own in now(name)):
            self._need(task, found, name, "creates", "writes to")

    def _need_build(self, event: Event, name: Dataset, table: Contents) -> None:
        start = table.start
        is_one_of_many = event.ddl is not None and event.ddl.dataset.space is Space.SCHEMA
        if is_one_of_many and (not table.exists or table.is_displaced):
            return  # Nothing was built under this name, so the schema's move only takes it along.
        was_displaced = start and any(c.name == name and c.left.is_displaced for c in start.changes)
        if start is None or was_displaced:
            self._block(
                event.task, f"it publishes {name_of(name)}, which was not seen being built afresh"
            )
        else:
            self._need(event.task, table, name, "builds", "publishes")

    def _need_later_writers(self, task: Writer, name: Dataset) -> None:
        """A task that empties a table loses what others have put there since."""
        final = self._final[name]
        makers = final.makers() - {task}
        if len(makers) == 1 and self._is_work_table(name, final, task):
            return
        if final.has_rows and (users := sorted(own.user for own in makers if not own.dag_id)):
            who = users[0] or "someone"
            self._block(task, f"it would undo what {who} has since written to {name_of(name)}")
        position = self._position(task)
        later = (own for own in makers if own.dag_id and self._position(own) > position)
        self._need_tasks(task, later, f"changed {name_of(name)} after")

    def _is_work_table(self, name: Dataset, final: Contents, task: Writer) -> bool:
        """Whether another task has since emptied the table, filled it and read it for itself."""
        user = final.start.task if final.start else task
        if (user.dag_id, user.task_id) == (task.dag_id, task.task_id):
            return False
        changes = (change for event in self._scripts.get(user, ()) for change in event.changes)
        return any(
            change.flow and name in change.read and change.name != name for change in changes
        )

    def _need(self, task: Writer, table: Contents, name: Dataset, does: str, use: str) -> None:
        makers = table.makers()
        if not table.start or not all(own.dag_id for own in makers):
            self._block(task, f"it {use} {name_of(name)}, which no task on record would restore")
        else:
            self._need_tasks(task, makers, f"{does} {name_of(name)} for")

    def _need_tasks(self, task: Writer, others: Iterable[Writer], reason: str) -> None:
        for other in (own for own in others if own.dag_id and own != task):
            self._listed[task].needs.add(other)
            if other not in self._listed:
                self._listed[other] = Listed(
                    self._began[other],
                    presumed=self._scripts[other][0].until is not None,
                    possible=False,
                    reason=f"{reason} {task.dag_id}/{task.task_id}",
                )

    def _block(self, task: Writer, reason: str) -> None:
        self._listed[task].blocked = self._listed[task].blocked or reason


def _lost(then: Contents, now: Contents, reader: Writer) -> bool:
    """Whether a table no longer holds what a task read, nor a later load of the same."""
    if not then.has_rows or now.start is then.start:
        return then.exists and not now.exists
    was_filled_for_it = then.by is not None and _same_run(then.by.task, reader)
    return not now.has_rows or (was_filled_for_it and then.fillers.isdisjoint(now.fillers))


def _starts_afresh(table: Contents) -> bool:
    """A plain CREATE may be a CREATE IF NOT EXISTS, which leaves the rows in place next time."""
    start = table.start
    if start is None or start.ddl is None or start.ddl.action is not Action.CREATE:
        return True
    return any(not change.found.exists for change in start.changes)


def _same_run(one: Writer, other: Writer) -> bool:
    return bool(one.dag_id) and (one.dag_id, one.run_id) == (other.dag_id, other.run_id)
