"""What every table holds, as a replay goes from statement to statement.

Lineage follows the rows. A table holds *contributions*, one for each flow that it has rows from.
When it loses one, whoever read the table meanwhile gets a *carried* contribution, straight from the
lost one's sources. After each statement, what changed comes out as observations for the graph.

Checkpoints store these structs by the names of their fields.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime, timedelta

from msgspec import Struct, field
from msgspec.structs import replace

from airflow_snowlineage.lineage.model import (
    ANY_ROUTE,
    UNKNOWN_TIME,
    WHOLE,
    Column,
    Dataset,
    Edge,
    Effect,
    Flow,
    Route,
    Writer,
)
from airflow_snowlineage.lineage.rewrite import (
    Contents,
    carry,
    select,
    sources_of,
    split,
    without_sources,
)
from airflow_snowlineage.lineage.statements import ColumnIds, by_id

EMPTIED_FIRST = "the table that it came through may have been empty whenever it was read"

_TICK = timedelta(microseconds=1)
_NO_NAMES: frozenset[Dataset] = frozenset()

ContributionKey = tuple[Flow, bool, Dataset | None]


class Contribution(Struct, omit_defaults=True, gc=False):
    """One flow that a table holds rows from, however often that flow was written."""

    flow: Flow
    writer: Writer
    arrived_at: datetime
    """From when its rows have been under the table's name."""
    last_read_at: datetime
    """When it last took rows from what its sources' names then held."""
    written_at: datetime
    column_ids: ColumnIds = ()
    emptied_at: datetime | None = None
    """When its rows went. It stays until a write shows what the table is filled from now."""
    moved: bool = False
    """Its table has changed names since."""
    required_dags: frozenset[str] = frozenset()
    """The DAGs whose statements it reveals. The empty name is for writers with no DAG."""
    missing_sources: frozenset[Dataset] = frozenset()
    """The sources that are not shown, because no lasting table has their name."""
    replaced_sources: frozenset[Dataset] = frozenset()
    """The sources whose name now holds older rows than it read."""
    read_as: Dataset | None = None
    """Set when it follows a source that has moved: the name under which that was read."""
    carried: Flow | None = None
    """Set when it is carried: the flow into the table that it came through."""
    until_rebuilt: bool = False
    """The table that it came through was dropped, so no later read can supersede it."""
    redundant: bool = False
    """The table that it came through has that flow, so the path is shown without it."""
    defined: bool = False
    """It comes from a view's definition."""
    doubt: str = ""
    only_read: bool = False
    """It holds the hops that a read of the view showed."""
    route: Route = ANY_ROUTE
    taken: frozenset[tuple[Dataset, Dataset]] = frozenset()
    """Each source with a source of its own, whose rows or files this is known to have read."""

    @property
    def key(self) -> ContributionKey:
        return self.flow, self.carried is not None, self.read_as

    @property
    def through(self) -> Dataset | None:
        return self.carried.target if self.carried else None

    def had_rows_for(self, reader: Contribution) -> bool:
        """Return whether a reader of this one's table ran while the table held these rows."""
        if reader.last_read_at < self.arrived_at:
            return False  # It last ran before these rows came.
        if self.emptied_at is None or reader.moved or reader.carried:
            return True  # The rows remain, or its first read has no known time.
        return reader.arrived_at <= self.emptied_at

    def may_have_been_empty_for(self, reader: Contribution) -> bool:
        """Return whether the reader's last read found these rows gone, and its first may have."""
        if reader.read_as or not (reader.moved or reader.carried):
            return False
        return self.emptied_at is not None and self.emptied_at < reader.last_read_at

    def visible_flow(self) -> Flow:
        """Return its flow as the graph shows it. Hops belong to the views that they lead into."""
        flow = split(self.flow)[0]
        return without_sources(flow, self.missing_sources) if self.missing_sources else flow

    def only(self, columns: Collection[str]) -> Contribution | None:
        """Return a copy with just the edges into these columns, or None if it writes none."""
        flow = split(self.flow)[0]
        names = {*flow.columns, *columns_fed([self])}
        if names.isdisjoint(columns):
            return None
        if names.issubset(columns):
            return replace(self)
        ids = {name: id_ for id_, name in by_id(flow.columns, self.column_ids).items()}
        kept = tuple(name for name in flow.columns if name in columns)
        part = replace(select(flow, lambda _, target: target.name in columns), columns=kept)
        return replace(self, flow=part, column_ids=tuple(ids.get(name, 0) for name in kept))


class TableState(Struct, omit_defaults=True):
    """A table, view or stage. One that no statement created is taken to have always been there."""

    contributions: dict[ContributionKey, Contribution] = {}
    object_id: int = 0
    named_at: datetime | None = None
    named_by: Writer | None = None
    """Who created it, or moved it under its name."""
    filled_at: datetime | None = None
    """When it was last seen to start from nothing."""
    written_at: datetime | None = None
    loaded_at: datetime | None = None
    """For a stage, when a write last read its files."""
    is_empty: bool = False
    is_view: bool = False


class NameState(Struct, omit_defaults=True):
    table: TableState | None = field(default_factory=TableState)
    changed_at: datetime | None = None
    is_watched: bool = False
    """What some reader shows depends on which table has the name, and on what that holds."""
    former: TableState | None = None
    """While no table has the name: the one that had it."""
    dropped_at: datetime | None = None
    former_sources: dict[Dataset, datetime] = {}
    """The sources whose rows the name has lately lost, and when."""

    @property
    def holder(self) -> TableState | None:
        """Return its table, or the one renamed away, whose rows its readers may yet be given."""
        return self.table or (None if self.dropped_at else self.former)


class Temporary(Struct, omit_defaults=True):
    """A temporary or scratch table. It is never shown: its readers get its sources."""

    name: Dataset
    written_at: datetime
    contents: Contents = frozenset()
    object_id: int = 0
    session_id: str = ""
    ends_with_session: bool = False
    was_created: bool = True
    """False if only its name says that it is scratch, and no row showed it being made."""
    was_read: bool = False
    dags: frozenset[str] = frozenset()
    """The DAGs that filled it."""


class Observation(Struct, gc=False):
    """A flow is in its target as of ``at``. Its effect may retire what was there before."""

    flow: Flow
    at: datetime
    writer: Writer
    effect: Effect = Effect.ADD
    seen_at: datetime | None = None
    """Set when the flow is not being written now, but still stands: when it was last written."""
    through: Dataset | None = None
    doubt: str = ""
    required_dags: frozenset[str] = frozenset()
    """The other DAGs whose statements it reveals. The empty name is for writers with no DAG."""
    only_read: bool = False
    """Its writer did not write it, but read the view and so showed these hops."""
    route: Route = ANY_ROUTE
    published: bool = False
    """A rename or a swap has just brought it under this name."""
    was_work_table: bool = False
    """It is the end of a table that its writer had only just made."""


Lost = list[tuple[Contribution, Flow]]
"""Contributions, each with the part of its flow that its table no longer holds."""

_Visible = dict[tuple[Flow, Dataset | None, str, Route], Contribution]


class _Names(dict[Dataset, NameState]):
    def __init__(self, restore: Callable[[Dataset], NameState | None]) -> None:
        self._restore = restore

    def __missing__(self, name: Dataset) -> NameState:
        state = self[name] = self._restore(name) or NameState()
        return state


class ReplayState:
    """One account's tables.

    :param restore: Gives a name's state from a checkpoint, when a statement first needs it.
    """

    def __init__(self, restore: Callable[[Dataset], NameState | None] = lambda _: None) -> None:
        self.names = _Names(restore)
        self.readers: dict[Dataset, set[Dataset]] = defaultdict(set)
        """For each name that is known, those that have had a contribution from it."""
        self.temporaries: dict[Dataset, list[Temporary]] = {}
        self.begin(UNKNOWN_TIME, Writer())

    def begin(self, at: datetime, writer: Writer) -> None:
        """Start a statement."""
        self.now, self.writer = at, writer
        self.before: dict[Dataset, _Visible] = {}
        """For each name that the statement has touched, what it showed until then."""
        self.written: dict[Dataset, tuple[list[Contribution], Effect]] = {}
        self.published: list[Contribution] = []
        self.work_tables: set[Dataset] = set()

    def observations(self) -> list[Observation]:
        """Return what the statement has changed."""
        return [seen for name in self.before for seen in self._observe(name)]

    def edit(self, name: Dataset) -> NameState:
        """Return the name's state, once what it shows has been noted for comparison."""
        state = self.names[name]
        if name not in self.before:
            self.before[name] = visible(state.table)
            self.readers.setdefault(name, set())
        return state

    def table(self, name: Dataset) -> TableState:
        """Return the table that has the name, which a statement has just shown to exist."""
        state = self.edit(name)
        if state.table is None:
            state.table = TableState(named_at=self.now, named_by=self.writer)
            if state.former and not state.dropped_at:
                self.carry(name, all_lost(state.former))
                self.stop_following(name, only_unmoved=True)
            state.former = state.dropped_at = None
            self.refresh_readers(name)
        return state.table

    def put(self, name: Dataset, table: TableState, new: Contribution) -> Contribution:
        key = new.key
        if old := table.contributions.get(key):
            new.arrived_at = min(new.arrived_at, old.arrived_at)
            new.last_read_at = max(new.last_read_at, old.last_read_at)
            new.taken = new.taken or old.taken
        else:
            for source in sources_of(new.flow):
                self.readers[source].add(name)
        if new.carried:
            self.readers[new.carried.target].add(name)
        table.contributions[key] = new
        return new

    def strip(
        self, name: Dataset, table: TableState, old: Contribution, sources: frozenset[Dataset]
    ) -> None:
        """Take some sources out of a contribution for good."""
        del table.contributions[old.key]
        flow = without_sources(split(old.flow)[0], sources)
        missing = old.missing_sources - sources
        self.put(
            name,
            table,
            replace(old, flow=flow, missing_sources=missing, replaced_sources=_NO_NAMES),
        )
        for other in table.contributions.values():
            other.redundant &= other.through not in sources

    def retire(
        self,
        name: Dataset,
        table: TableState,
        contributions: list[Contribution],
        keep: Collection[str] = (),
        *,
        until_rebuilt: bool = False,
        still_emptied: bool = False,
    ) -> None:
        """Take contributions out of the table, but for their edges into the columns to ``keep``."""
        lost = []
        for old in contributions:
            del table.contributions[old.key]
            if part := old.only(keep):
                part.emptied_at = part.emptied_at if still_emptied else None
                self.put(name, table, part)
            if not old.redundant and (part is None or part.flow != old.flow):
                gone = select(old.visible_flow(), lambda _, target: target.name not in keep)
                lost.append((old, gone))
        if lost:
            staying = [other.flow for other in table.contributions.values()]
            self.carry(name, apart_from(lost, staying), until_rebuilt=until_rebuilt)
            self.refresh_readers(name)

    def contributions_from(self, name: Dataset) -> list[tuple[Dataset, TableState, Contribution]]:
        """Return those that read the name or came through it, each after its name and table."""
        found = []
        for reader in sorted(self.readers.get(name, _NO_NAMES) - {name}):
            if table := self.names[reader].holder:
                for read in table.contributions.values():
                    if name in sources_of(split(read.flow)[0]) or read.through == name:
                        self.edit(reader)
                        found.append((reader, table, read))
        return found

    def carry(
        self,
        name: Dataset,
        lost: Lost,
        *,
        until_rebuilt: bool = False,
        but: Collection[Dataset] = (),
    ) -> None:
        """Give the readers of a name an edge from each source of the rows that it has lost."""
        origins = [(old, source) for old, flow in lost for source in sources_of(flow)]
        if not origins:
            return
        state, readers = self.names[name], self.contributions_from(name)
        state.former_sources.update((source, self.now) for _, source in origins)
        for reader, table, read in readers:
            if reader not in but and not table.is_view:
                state.is_watched = True
                read.taken |= {(name, source) for old, source in origins if old.had_rows_for(read)}
                self._carry_into(reader, table, read, lost, until_rebuilt)
        # A carried edge is hidden while the path through its middle table exists. That path may
        # just have ended, so check again.
        for through in {read.through for _, _, read in readers if read.redundant}:
            if through:
                self.refresh_readers(through)

    def _carry_into(
        self,
        name: Dataset,
        table: TableState,
        read: Contribution,
        lost: Lost,
        until_rebuilt: bool,
        within: tuple[ContributionKey, ...] = (),
    ) -> None:
        for old, flow in lost:
            if not (old.had_rows_for(read) and (joined := carry(read.flow, flow))):
                continue
            dags = (old.writer.dag_id, *old.required_dags, self.writer.dag_id)
            doubt = EMPTIED_FIRST if old.may_have_been_empty_for(read) else ""
            new = Contribution(
                joined,
                read.writer,
                # A follower had the rows before they came under the name that it follows.
                arrived_at=read.arrived_at
                if read.read_as
                else max(read.arrived_at, old.arrived_at),
                last_read_at=old.last_read_at
                if old.read_as or old.moved
                else min(read.last_read_at, old.last_read_at),
                written_at=read.written_at,
                required_dags=read.required_dags.union(dags),
                doubt=read.doubt or old.doubt or doubt,
                emptied_at=read.emptied_at,
                moved=read.moved,
                missing_sources=read.missing_sources & sources_of(joined),
                # A path that is shown through another table is still shown through that one.
                carried=(read.redundant and read.carried and carry(read.carried, flow)) or flow,
                redundant=read.redundant,
                until_rebuilt=until_rebuilt,
                route=old.route,
            )
            same = table.contributions.get(new.key)
            if same is None or same.written_at <= new.written_at:
                self.put(name, table, new)
            # The table was filled from itself, so what that read is carried too.
            if flow.target in sources_of(joined) and new.key not in within:
                self._carry_into(name, table, new, lost, until_rebuilt, (*within, new.key))

    def refresh_readers(self, name: Dataset) -> None:
        """Show edges from the name again, and hide the carried ones that those make redundant."""
        state = self.names[name]
        if not state.is_watched:
            return
        held = [flow for flow, *_ in visible(state.table)]
        readers = self.contributions_from(name)
        for _, _, read in readers if state.table else ():
            read.missing_sources -= {name}
        reading = {reader for reader, _, read in readers if name in sources_of(read.visible_flow())}
        for reader, _, read in readers:
            if read.carried and read.through == name:
                read.redundant = reader in reading and _is_within(read.carried, held)
        state.is_watched = any(
            state.table is None or name in (other.through, other.read_as)
            for _, table, _ in readers
            for other in table.contributions.values()
        )

    def stop_following(self, name: Dataset, *, only_unmoved: bool) -> None:
        """Give readers' edges back to a name, now that another table has taken it."""
        if not self.names[name].is_watched:
            return
        for _, table, read in self.contributions_from(name):
            # The rows of a replaced source left before the name did, and have not been carried.
            is_carried = name in read.missing_sources - read.replaced_sources
            read.replaced_sources -= {name}
            for follower in [one for one in table.contributions.values() if one.read_as == name]:
                if is_carried and not (only_unmoved and follower.moved):
                    del table.contributions[follower.key]

    def _observe(self, name: Dataset) -> Iterator[Observation]:
        state, before = self.names[name], self.before[name]
        after = visible(state.table)
        written, effect = self.written.get(name, ([], Effect.ADD))
        written = [new for new in written if not new.carried]
        written_ids = set(map(id, written))
        standing = {key: old for key, old in after.items() if id(old) not in written_ids}
        keeps_rows = any(old.written_at < self.now for old in standing.values())
        if before.keys() <= after.keys():
            if effect is Effect.REPLACE and keeps_rows and before:
                effect = Effect.ADD  # Nothing ends, so nothing need be said again.
        elif not effect.retires or keeps_rows:
            effect = Effect.RETIRE
        retires = effect.retires
        restated = [
            old for key, old in standing.items() if retires or _is_new(old, before.get(key))
        ]
        if not (written or restated or (retires and (before or state.dropped_at or after))):
            return

        # Snowflake's clock ticks in milliseconds. Statements that share a tick keep their order.
        last = state.changed_at
        at = state.changed_at = last + _TICK if last and last >= self.now else self.now
        for new in written:
            flow = new.visible_flow() if new.moved else new.flow
            if new.missing_sources:
                flow = without_sources(flow, new.missing_sources)
            yield self._observation(new, flow, at, effect, self.writer)
        if retires and not written:
            seen_at = None if name in self.written else at
            is_work_table = name in self.work_tables
            yield Observation(
                Flow(name), at, self.writer, effect, seen_at, was_work_table=is_work_table
            )
        for old in restated:
            yield self._observation(old, old.visible_flow(), at, Effect.ADD, None)

    def _observation(
        self, held: Contribution, flow: Flow, at: datetime, effect: Effect, writer: Writer | None
    ) -> Observation:
        """With no ``writer``, it only says that the contribution still stands."""
        seen_at = None if writer else held.written_at
        writer = writer or held.writer
        return Observation(
            flow,
            at,
            writer,
            effect,
            seen_at,
            held.through,
            held.doubt,
            held.required_dags and held.required_dags - {writer.dag_id},
            held.only_read,
            held.route,
            published=bool(self.published) and any(held is moved for moved in self.published),
        )


def visible(table: TableState | None) -> _Visible:
    """Return what the graph shows of a table."""
    if table is None:
        return {}
    return {
        (held.visible_flow(), held.through, held.doubt, held.route): held
        for held in table.contributions.values()
        if not held.redundant
    }


def all_lost(table: TableState) -> Lost:
    contributions = table.contributions.values()
    return [(held, held.visible_flow()) for held in contributions if not held.redundant]


def apart_from(lost: Lost, staying: Collection[Flow]) -> Lost:
    """Split off the edges that other flows still give, which need not be shown as carried."""
    links = _links(staying) if lost else set()

    def stays(source: Column, target: Column) -> bool:
        return (source, target) in links

    return [
        (old, part)
        for old, flow in lost
        for part in (select(flow, stays), select(flow, lambda *link: not stays(*link)))
    ]


def columns_fed(contributions: Iterable[Contribution]) -> set[str]:
    return {edge.target.name for held in contributions for edge in split(held.flow)[0].edges}


def columns_kept(
    new: Iterable[Contribution], old: Iterable[Contribution], name: Dataset
) -> set[str]:
    """Return the columns that a table takes from its old rows when it is refilled from itself."""

    def loops(contributions: Iterable[Contribution]) -> list[Edge]:
        flows = (held.flow for held in contributions if name in sources_of(held.flow))
        return [edge for flow in flows for edge in flow.edges if edge.source.dataset == name]

    columns = {edge.source.name for edge in loops(new)}
    if not columns:
        return columns
    old = list(old)
    if WHOLE in columns:
        return columns.union(*(held.flow.columns for held in old))
    # A column that it takes may itself have been filled from another of its columns.
    earlier = loops(old)
    while more := {e.source.name for e in earlier if e.target.name in columns} - columns:
        columns |= more
    return columns | {WHOLE}


def _is_new(held: Contribution, before: Contribution | None) -> bool:
    return before is None or (held.carried is not None and held.written_at > before.written_at)


def _is_within(flow: Flow, others: Collection[Flow]) -> bool:
    return flow in others or _links([flow]) <= _links(others)


def _links(flows: Iterable[Flow]) -> set[tuple[Column, Column]]:
    links = set()
    for flow in flows:
        links |= {(edge.source, edge.target) for edge in flow.edges}
        links |= {(column, Column(flow.target, WHOLE)) for column in flow.indirect}
    return links
