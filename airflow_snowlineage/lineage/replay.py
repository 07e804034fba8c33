"""Which edges are current: one forward pass, with one rule for each kind of statement.

docs/lineage.md gives each rule with its SQL. Raise ``RULES_VERSION`` when a rule changes, and every
store derives its graph again.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable
from datetime import timedelta

from msgspec.structs import replace

from airflow_snowlineage.lineage.model import (
    UNKNOWN_TIME,
    WHOLE,
    Basis,
    Column,
    Dataset,
    Effect,
    Flow,
    Route,
    Space,
    Writer,
)
from airflow_snowlineage.lineage.objects import AMBIGUOUS, is_scratch, is_view
from airflow_snowlineage.lineage.rewrite import (
    added,
    collapse,
    emptied,
    renamed,
    reshaped,
    rewritten,
    select,
    sources_of,
    split,
)
from airflow_snowlineage.lineage.state import (
    Contribution,
    ContributionKey,
    Observation,
    ReplayState,
    TableState,
    Temporary,
    all_lost,
    apart_from,
    columns_fed,
    columns_kept,
    visible,
)
from airflow_snowlineage.lineage.statements import Action, Ddl, Statement, by_id

log = logging.getLogger(__name__)

RULES_VERSION = 1

UNSEEN_BUILD = "the table that took this name was not seen being built, so it may hold these rows"
UNKNOWN_FILES = (
    "the stage holds files from several sources, and Snowflake does not say which it read"
)

DAY = timedelta(days=1)
_TASK_TIME = timedelta(hours=12)
"""With no task to go by, a user's statements within this time count as one piece of work."""
_FORMER_SOURCES_KEPT = timedelta(days=8)
_SESSIONS_KEPT, _SCRATCH_KEPT = timedelta(days=2), timedelta(days=35)
_MAX_NAMESAKES = 128


def replay(
    state: ReplayState, statement: Statement, writer: Writer, transient_patterns: tuple[str, ...]
) -> list[Observation]:
    """Apply the next statement to the state, and return what it changes in the graph."""
    state.begin(statement.at or UNKNOWN_TIME, writer)
    try:
        _apply(state, statement, transient_patterns)
        return state.observations()
    except Exception:
        # A statement that the rules cannot follow must not stop the others, nor pass unnoticed.
        message = "The rules of time failed on query %s, so its tables are marked incomplete."
        log.warning(message, statement.query_id)
        log.debug("The cause:", exc_info=True)
        flows = {name: Flow(name) for name in statement.shape.changes()}
        flows |= {flow.target: flow for flow in statement.shape.flows}
        return [Observation(replace(f, incomplete=True), state.now, writer) for f in flows.values()]


def add_late_write(state: ReplayState, seen: Observation) -> None:
    """Put a write from before a checkpoint into it, unless its table has since been emptied."""
    name, at = seen.flow.target, seen.at
    table = state.edit(name).table
    if table and (table.filled_at or at) <= at:
        late = Contribution(seen.flow, seen.writer, at, at, at)
        if late.key not in table.contributions:
            state.put(name, table, late)


def _apply(state: ReplayState, statement: Statement, patterns: tuple[str, ...]) -> None:
    shape = statement.shape
    flows, dags = _read_temporaries(state, statement)
    for position, flow in enumerate(flows):
        if _write_temporary(state, flow, position, statement, dags, patterns):
            continue
        for hops in split(flow)[1]:
            _read_view(state, hops, flow, statement.id_of_read(hops.target))
        if shape.defines:
            _define_view(state, _contribution(state, flow), statement.id_of_target(position))
        else:
            _write(state, flow, position, statement, dags)
    if shape.ddl and statement.at and not _alter_temporary(state, shape.ddl, statement):
        _alter(state, shape.ddl, statement)


def _contribution(state: ReplayState, flow: Flow) -> Contribution:
    return Contribution(flow, state.writer, state.now, state.now, state.now)


# Temporary tables


def has_expired(table: Temporary, state: ReplayState) -> bool:
    kept = _SESSIONS_KEPT if table.ends_with_session else _SCRATCH_KEPT
    return state.now - table.written_at > kept


def _find_temporary(
    state: ReplayState, name: Dataset, object_id: int, session_id: str
) -> Temporary | None:
    """Go by ID where both have one. Otherwise take the newest that the session can see."""
    found = None
    for table in reversed(state.temporaries.get(name, ())):
        if object_id == AMBIGUOUS or has_expired(table, state):
            continue
        if object_id and table.object_id:
            if object_id == table.object_id:
                return table
        elif not session_id or table.session_id in ("", session_id):
            return table
        elif not table.ends_with_session:
            found = found or table
    return found


def _read_temporaries(
    state: ReplayState, statement: Statement
) -> tuple[Iterable[Flow], frozenset[str]]:
    """Return the flows, read through temporary tables, and the DAGs that filled those tables."""
    shape = statement.shape
    read = [
        table
        for name in shape.reads
        if name in state.temporaries
        and (
            table := _find_temporary(state, name, statement.id_of_read(name), statement.session_id)
        )
    ]
    if not read:
        return shape.flows, frozenset()
    for table in read:
        table.was_read |= any(flow.target != table.name for flow in shape.flows)
    contents = tuple((table.name, table.contents) for table in read)
    dags = frozenset().union(*(table.dags for table in read))
    return [collapse(flow, contents, ()) for flow in shape.flows], dags


def _write_temporary(
    state: ReplayState,
    flow: Flow,
    position: int,
    statement: Statement,
    dags: frozenset[str],
    patterns: tuple[str, ...],
) -> bool:
    """Return whether the flow's target is a temporary table, which then holds it."""
    name, shape = flow.target, statement.shape
    is_named_so = is_scratch(name, patterns)
    if statement.at is None or not (is_named_so or shape.temporary or name in state.temporaries):
        return False
    object_id, creates = statement.id_of_target(position), name == shape.creates
    table = None if creates else _find_temporary(state, name, object_id, statement.session_id)
    # With no DDL and no ID, a write after a read may well be to a new table.
    if table is None or (table.was_read and not (table.was_created or table.object_id)):
        if not (is_named_so or (creates and shape.temporary)):
            return False
        table = Temporary(
            name,
            state.now,
            object_id=object_id,
            session_id=statement.session_id,
            ends_with_session=shape.temporary,
            was_created=creates,
        )
        namesakes = state.temporaries.get(name, [])
        state.temporaries[name] = [*namesakes[1 - _MAX_NAMESAKES :], table]
        if creates and not shape.temporary and name in state.readers:
            _drop(state, name)  # It replaces the table that a swap left under this name.
    if shape.overwrites or shape.may_empty:
        table.contents = emptied(table.contents, name)
    table.contents, table.written_at = added(table.contents, flow), state.now
    table.dags |= {state.writer.dag_id, *dags}
    return True


def _alter_temporary(state: ReplayState, ddl: Ddl, statement: Statement) -> bool:
    """Return whether the DDL was about temporary tables alone."""
    if ddl.creates or not state.temporaries:
        return False
    object_id = statement.object_ids[-1] if statement.object_ids else 0
    table = _find_temporary(state, ddl.dataset, object_id, statement.session_id)
    if ddl.action is Action.SWAP and ddl.other and table is None:
        table = _find_temporary(state, ddl.other, 0, statement.session_id)
    if table is None:
        return False
    if ddl.action is Action.RESHAPE:
        table.contents = reshaped(table.contents, table.name, ddl.columns)
    if ddl.action not in (Action.DROP, Action.RENAME, Action.SWAP):
        return True
    state.temporaries[table.name] = [t for t in state.temporaries[table.name] if t is not table]
    if ddl.action is Action.DROP:
        return True
    if ddl.action is Action.RENAME and ddl.other and table.ends_with_session:
        names = ((table.name, ddl.other),)
        contents = frozenset(renamed(flow, names) for flow in table.contents)
        moved = replace(table, name=ddl.other, contents=contents)
        state.temporaries.setdefault(ddl.other, []).append(moved)
        return True
    # A scratch table that takes a lasting name moves like any other.
    lasting = state.edit(table.name).table = TableState(
        named_at=state.now, named_by=state.writer, filled_at=state.now, written_at=state.now
    )
    for flow in sorted(table.contents, key=lambda flow: (len(flow.edges), flow.columns)):
        lasting.is_view = is_view(dict(flow.kinds).get(table.name, ""))
        state.put(table.name, lasting, _contribution(state, flow)).required_dags = table.dags
    lasting.is_empty = not any(flow.edges for flow in table.contents)
    return False


# Writes


def _write(
    state: ReplayState, flow: Flow, position: int, statement: Statement, dags: frozenset[str]
) -> None:
    name, shape = flow.target, statement.shape
    creates = name == shape.creates
    table = state.table(name)
    keys = set(table.contributions)
    if creates:
        if table.named_at is None:
            table.named_at, table.named_by = state.now, state.writer
        _recreate(state, name, table, flow)
    if creates or shape.overwrites:
        table.filled_at, table.is_empty = state.now, True
        for old in table.contributions.values():
            old.emptied_at = old.emptied_at or state.now
    table.object_id = statement.id_of_target(position) or table.object_id
    table.written_at = state.now

    new = _contribution(state, flow)
    new.column_ids = statement.column_ids[position] if statement.column_ids else ()
    new.required_dags = dags
    if creates and table.is_view and sources_of(flow):
        _define_view(state, new, table.object_id)
    elif flow.columns or flow.edges or flow.indirect:
        state.put(name, table, new)
        _find_route(state, new)
    effect = Effect.CHANGE if shape.changes_rows else Effect.ADD
    has_rows = flow.columns and (not creates or shape.constants)
    if (flow.edges or has_rows) and not table.is_view:
        _retire_superseded(state, name, table, new)
        if table.is_empty:
            effect, table.is_empty = Effect.REPLACE, False
    state.written[name] = [new], effect
    if table.contributions.keys() != keys:
        state.refresh_readers(name)


def _recreate(state: ReplayState, name: Dataset, table: TableState, flow: Flow) -> None:
    """End the old list of columns at once, and all that a table held if a view replaces it."""
    becomes_view = is_view(dict(flow.kinds).get(name, ""))
    ended = [
        old
        for old in table.contributions.values()
        if (becomes_view and not table.is_view) or (old.flow != flow and not sources_of(old.flow))
    ]
    state.retire(name, table, ended)
    table.is_view = becomes_view


def _retire_superseded(
    state: ReplayState, name: Dataset, table: TableState, new: Contribution
) -> None:
    """Retire what the first write after a table was emptied shows that it no longer has."""
    superseded = []
    for old in list(table.contributions.values()):
        if old is new:
            continue
        is_old = state.now - old.written_at >= DAY
        is_reread = is_old and not old.until_rebuilt and old.through in sources_of(new.flow)
        says_nothing = not sources_of(old.flow) and set(new.flow.columns) >= set(old.flow.columns)
        if old.emptied_at or is_reread or (says_nothing and table.is_empty):
            superseded.append(old)
        elif is_old and old.missing_sources:  # Or staging tables with random names would pile up.
            state.strip(name, table, old, old.missing_sources)
    if superseded:
        fresh = [held for held in table.contributions.values() if held.written_at == state.now]
        state.retire(name, table, superseded, keep=columns_kept(fresh, superseded, name))


# A path must be possible in time


def _find_route(state: ReplayState, read: Contribution) -> None:
    """Note whose rows a write cannot have got by way of each of its sources."""
    skipped, only = set(), set()
    for source in sources_of(read.flow):
        name = state.names[source] if source in state.readers else None
        if name is None or name.table is None or source == read.flow.target:
            continue
        if source.space is Space.STAGE:
            only |= _files_read(state, source, name.table, read)
        elif name.former_sources and not name.table.is_empty:
            recent = state.now - _FORMER_SOURCES_KEPT
            name.former_sources = {s: at for s, at in name.former_sources.items() if at > recent}
            held = {origin for flow, *_ in visible(name.table) for origin in sources_of(flow)}
            known = {(source, origin) for origin in name.former_sources}
            read.taken = frozenset(p for p in read.taken if p[0] != source or p in known)
            skipped |= {pair for pair in known - read.taken if pair[1] not in held}
    if skipped or only:
        read.route = Route(frozenset(skipped), frozenset(only))


def _files_read(
    state: ReplayState, stage: Dataset, table: TableState, read: Contribution
) -> set[tuple[Dataset, Dataset]]:
    """Return the stage's sources that a load got, if it had put files there itself.

    It is then taken to load those, and not the files that other such loads put there for theirs.
    """
    uploads = table.contributions.values()
    read.taken |= {
        (stage, origin)
        for upload in uploads
        if upload.writer == state.writer
        and upload.written_at >= max(table.loaded_at or UNKNOWN_TIME, state.now - _TASK_TIME)
        for origin in sources_of(upload.flow)
    }
    table.loaded_at = state.now
    origins = {(stage, origin) for upload in uploads for origin in sources_of(upload.flow)}
    if len(origins) > 1:
        others = [other for _, _, other in state.contributions_from(stage) if other is not read]
        if read.taken & origins:
            origins -= frozenset().union(*(other.taken for other in others)) - read.taken
        for load in (read, *others) if others else ():
            got = origins if load is read else load.route.only or origins | read.taken
            if len(got) > 1 and len(uploads) > 1:
                load.doubt = load.doubt or UNKNOWN_FILES
    return origins if read.taken & origins else set()


# Views


def _view(state: ReplayState, name: Dataset, object_id: int) -> TableState:
    view = state.table(name)
    view.is_view = True
    if object_id > 0 and view.object_id not in (0, object_id):
        for old in view.contributions.values():
            old.emptied_at = old.emptied_at or state.now
    view.object_id = object_id or view.object_id
    return view


def _read_view(state: ReplayState, hops: Flow, flow: Flow, object_id: int) -> None:
    """Add the hops that a read showed. They replace those of the view's earlier definitions."""
    name = hops.target
    view = _view(state, name, object_id)
    keys = set(view.contributions)
    state.put(name, view, _contribution(state, hops)).only_read = True
    outdated = [old for old in view.contributions.values() if old.emptied_at]
    if (
        outdated
        and not flow.incomplete
        and all(e.basis is not Basis.UNRESOLVED for e in flow.edges)
    ):
        shown = {edge.target.name for edge in hops.edges}
        outdated = [old for old in outdated if not shown.isdisjoint(columns_fed([old]))]
        state.retire(name, view, outdated, keep=columns_fed(outdated) - shown, still_emptied=True)
    if view.contributions.keys() != keys:
        state.refresh_readers(name)


def _define_view(state: ReplayState, new: Contribution, object_id: int) -> None:
    """Let a definition supersede the last one, and what was proved of earlier views."""
    name = new.flow.target
    view = _view(state, name, object_id)
    held = list(view.contributions.values())
    if any(old.flow == new.flow and not old.emptied_at for old in held):
        return  # Its CREATE statement has said the same, and names its writer.
    new.defined = True
    state.put(name, view, new)
    earlier = [old for old in held if old.defined]
    if earlier and all(old.flow == new.flow for old in earlier):
        return
    state.retire(name, view, [old for old in earlier if old.flow != new.flow])
    in_doubt = {edge.target.name for edge in new.flow.edges if edge.source.name == WHOLE}
    if sources_of(new.flow) and WHOLE not in in_doubt:
        outdated = [old for old in view.contributions.values() if old.emptied_at and old is not new]
        state.retire(
            name, view, outdated, keep=columns_fed(outdated) & in_doubt, still_emptied=True
        )
    state.refresh_readers(name)


# DDL


def _alter(state: ReplayState, ddl: Ddl, statement: Statement) -> None:
    is_schema = ddl.dataset.space is Space.SCHEMA
    members = ddl.on_each(list(state.readers) if is_schema else ())
    if is_schema and ddl.action is Action.REPLACE:
        for member in members:  # It may be a clone, whose tables come with no rows of their own.
            if table := state.edit(member.dataset).table:
                table.filled_at = table.written_at = None
                for old in table.contributions.values():
                    old.doubt = UNSEEN_BUILD
    elif ddl.action is Action.DROP:
        for member in members:
            _drop(state, member.dataset)
    elif ddl.action is Action.UNDROP:
        _undrop(state, [member.dataset for member in members])
    elif ddl.action in (Action.RENAME, Action.SWAP):
        _move(state, members)
    elif ddl.action is Action.RESHAPE and (dropped := set(ddl.columns) - set(ddl.added)):
        _drop_columns(state, ddl.dataset, dropped)
    elif ddl.action is Action.RENAME_COLUMN and isinstance(id_ := statement.column_ids[-1], int):
        _rename_column(state, ddl.dataset, id_, ddl.columns[0])


def _drop(state: ReplayState, name: Dataset) -> None:
    entry = state.edit(name)
    if (table := entry.table) is None:
        return
    state.carry(name, all_lost(table), until_rebuilt=True)
    readers = [read for _, _, read in state.contributions_from(name)]
    if table.named_at and state.now - table.named_at < DAY:
        for read in readers:
            read.missing_sources |= {name}
    entry.table, entry.former, entry.dropped_at = None, table, state.now
    if state.before[name] or not all(name in read.missing_sources for read in readers):
        _end(state, name, table)
    entry.is_watched = bool(readers)
    state.refresh_readers(name)


def _end(state: ReplayState, name: Dataset, table: TableState) -> None:
    state.written[name] = [], Effect.DROP
    is_its_own = table.named_by and replace(table.named_by, label="") == replace(
        state.writer, label=""
    )
    if is_its_own and table.named_at and state.now - table.named_at < _TASK_TIME:
        state.work_tables.add(name)


def _undrop(state: ReplayState, names: Iterable[Dataset]) -> None:
    """Bring back those that went last. A schema's other tables had been dropped before it."""
    times = {name: state.edit(name).dropped_at for name in names}
    latest = max(filter(None, times.values()), default=None)
    for name in (name for name, at in times.items() if at and at == latest):
        entry = state.names[name]
        entry.table, entry.former, entry.dropped_at = entry.former, None, None
        state.written[name] = [], Effect.REPLACE
        state.refresh_readers(name)


def _drop_columns(state: ReplayState, name: Dataset, dropped: set[str]) -> None:
    table = state.table(name)
    ended = [old for old in table.contributions.values() if dropped & set(old.flow.columns)]
    others = {column for old in ended for column in (WHOLE, *old.flow.columns)} - dropped
    state.retire(name, table, ended, keep=others, until_rebuilt=True, still_emptied=True)


def former_column(state: ReplayState, statement: Statement) -> str | None:
    """Return the old name of the column that the next statement renames, if it is known."""
    ddl = statement.shape.ddl
    if ddl and ddl.action is Action.RENAME_COLUMN and ddl.dataset in state.readers:
        table, column_id = state.names[ddl.dataset].table, statement.column_ids[-1]
        if table and isinstance(column_id, int):
            return _column_with_id(table, column_id)
    return None


def _column_with_id(table: TableState, column_id: int) -> str | None:
    held = table.contributions.values()
    known = (by_id(old.flow.columns, old.column_ids).get(column_id) for old in held)
    return next(filter(None, known), None)


def _rename_column(state: ReplayState, name: Dataset, column_id: int, new_name: str) -> None:
    table = state.table(name)
    held = list(table.contributions.values())
    old_name = _column_with_id(table, column_id) or new_name
    if old_name == new_name:
        return
    before, after = Column(name, old_name), Column(name, new_name)
    for owner, holder, old in (
        *((name, table, old) for old in held),
        *state.contributions_from(name),
    ):
        del holder.contributions[old.key]
        flow = rewritten(old.flow, lambda column: after if column == before else column)
        state.put(owner, holder, replace(old, flow=flow))


# Renames and swaps


def _move(state: ReplayState, moves: list[Ddl]) -> None:
    """Rename or swap one table, or all those of a schema at once."""
    incoming = {ddl.dataset: ddl.other for ddl in moves if ddl.other}
    outgoing: dict[Dataset, Dataset] = {}
    if any(ddl.action is Action.SWAP for ddl in moves):
        outgoing = {new: old for old, new in incoming.items()}
        if _is_newer(state, list(outgoing), than=list(incoming)):
            incoming, outgoing = outgoing, incoming
    elif len(moves) > 1:
        incoming = {old: new for old, new in incoming.items() if state.edit(old).table}
    moving = {name: state.edit(name).table or TableState() for name in (*incoming, *outgoing)}

    # Whoever read a name that gets newer rows stays with the name.
    kept, displaced = {}, dict(moving)
    for old, new in incoming.items():
        displaced[new] = state.edit(new).holder or TableState()
        kept[old] = _make_way(state, new, displaced[new], moving[old], old, outgoing.keys())
    for old, new in outgoing.items():
        kept[old] = _own_past(moving[old], moving[new], new)
    # Whoever read a name that is left, or that gets older rows, follows the table too.
    for old, new in incoming.items():
        _follow(state, old, new, is_left=old not in outgoing.values(), but=incoming.keys())

    arrivals = {
        new: _arrival(state, moving[old], new, side, displaced[new].contributions)
        for side in (incoming, outgoing)
        for old, new in side.items()
    }
    for old in incoming.keys() - arrivals.keys():
        entry = state.names[old]
        entry.table, entry.former, entry.dropped_at = None, moving[old], None
        _end(state, old, moving[old])
        state.refresh_readers(old)
    for new, table in arrivals.items():
        entry = state.names[new]
        entry.table, entry.former, entry.dropped_at = table, None, None
        _forget_replaced(state, new, table)
        state.written[new] = list(table.contributions.values()), Effect.REPLACE
    for new in incoming.values():
        arrived = visible(arrivals[new]).values()
        state.published += (held for held in arrived if not (held.doubt or held.emptied_at))
    for old, new in (incoming | outgoing).items():
        held = arrivals[new].contributions
        for own_past in kept[old]:
            if held.setdefault(own_past.key, own_past).emptied_at:
                held[own_past.key] = own_past
        if not held and moving[old].written_at is None and len(moves) == 1:
            # It has no sources that we know of, which must not look like having none.
            mark = replace(_contribution(state, Flow(new)), doubt=UNSEEN_BUILD)
            state.written[new] = [state.put(new, arrivals[new], mark)], Effect.REPLACE
    for new in arrivals:
        state.refresh_readers(new)


def _is_newer(state: ReplayState, side: list[Dataset], than: list[Dataset]) -> bool:
    """Compare when the sides of a swap were rebuilt if both were seen to be, or else written."""
    sides = [[t for name in names if (t := state.edit(name).table)] for names in (side, than)]
    rebuilt = all(len(tables) == 1 and tables[0].filled_at for tables in sides)
    ours, theirs = (
        max(filter(None, (t.filled_at if rebuilt else t.written_at for t in tables)), default=None)
        for tables in sides
    )
    if ours and theirs is None:
        return not _is_live(state, side, than)
    if theirs and ours is None:
        return _is_live(state, than, side)
    return bool(ours and theirs and ours > theirs)


def _is_live(state: ReplayState, seen: list[Dataset], unseen: list[Dataset]) -> bool:
    """Return whether the one side of a swap that was seen written is the one being replaced.

    A build is usually named after the table that it replaces, as REPORT_NEW is after REPORT.
    """
    [name, *_], [other, *_] = seen, unseen
    differing = [(a, b) for a, b in zip(name.parts, other.parts, strict=False) if a != b]
    if any(a in b or b in a for a, b in differing):
        return any(a in b for a, b in differing)
    table = state.names[name].table
    return (
        len(seen) == 1 and table is not None and any(c.moved for c in table.contributions.values())
    )


def _make_way(
    state: ReplayState,
    name: Dataset,
    displaced: TableState,
    table: TableState,
    old_name: Dataset,
    but: Collection[Dataset],
) -> list[Contribution]:
    """Carry what ``name`` loses to its readers, and return the contributions that it keeps."""
    held = list(displaced.contributions.values())
    if table.is_view:
        shown = columns_fed(table.contributions.values())
        kept = [replace(old, emptied_at=state.now) for old in held if columns_fed([old]) - shown]
    elif table.is_empty:
        kept = [replace(old, emptied_at=state.now) for old in held]
    elif table.filled_at is None:
        kept = [replace(old, doubt=UNSEEN_BUILD) for old in held]
    else:
        kept = _own_past(table, displaced, name)
    staying = {old.flow for old in kept}
    staying |= {renamed(new.flow, ((old_name, name),)) for new in table.contributions.values()}
    lost = [
        (old, old.visible_flow()) for old in held if old.flow not in staying and not old.redundant
    ]
    state.carry(name, apart_from(lost, staying), but=but)
    state.stop_following(name, only_unmoved=False)
    return kept


def _follow(
    state: ReplayState, old: Dataset, new: Dataset, *, is_left: bool, but: Collection[Dataset]
) -> None:
    """Give each reader of a table an edge from its new name."""
    moving = state.names[old].table or TableState()
    filled = min((held.arrived_at for held in moving.contributions.values()), default=None)
    for reader, table, read in state.contributions_from(old):
        if reader in but or (reader == new and not is_left) or old not in sources_of(read.flow):
            continue
        if old in read.replaced_sources:  # It has followed the table that it read. This is another.
            read.missing_sources |= {old} if is_left else set()
            continue
        state.names[old].is_watched = state.names[new].is_watched = True
        part = select(read.flow, lambda source, _: source.dataset == old)
        follower = replace(
            read,
            flow=renamed(split(part)[0], ((old, new),)),
            last_read_at=read.last_read_at if filled and read.last_read_at < filled else state.now,
            read_as=read.read_as or old,
            required_dags=read.required_dags | {state.writer.dag_id},
            missing_sources=frozenset(),
            replaced_sources=frozenset(),
        )
        if read.read_as:
            del table.contributions[read.key]
        elif is_left:
            read.missing_sources |= {old}
        else:
            read.replaced_sources |= {old}
        state.put(reader, table, follower)
        _forget_replaced(state, reader, table)


def _forget_replaced(state: ReplayState, name: Dataset, table: TableState) -> None:
    """Let a table that was built beside its source, and moved with it, read the new name alone."""
    held = table.contributions
    for old in [old for old in held.values() if old.moved and old.replaced_sources]:
        state.strip(name, table, old, old.replaced_sources)
        for follower in [other for other in held.values() if other.read_as in old.replaced_sources]:
            del held[follower.key]
            state.put(name, table, replace(follower, read_as=None))


def _arrival(
    state: ReplayState,
    table: TableState,
    name: Dataset,
    side: dict[Dataset, Dataset],
    displaced: dict[ContributionKey, Contribution],
) -> TableState:
    """Return the table under its new name. Sources that move with it are renamed too."""
    arrived = replace(table, contributions={}, named_at=state.now, named_by=state.writer)
    for old in table.contributions.values():
        along = sources_of(old.flow) & side.keys()
        flow = renamed(old.flow, tuple(sorted((n, side[n]) for n in (*along, old.flow.target))))
        # What the name held already is not carried to its readers, so it must not seem new.
        arrivals = (held.arrived_at for held in displaced.values() if held.flow == flow)
        moved = replace(
            old,
            flow=flow,
            writer=state.writer,
            arrived_at=min(arrivals, default=state.now),
            last_read_at=state.now if along else old.last_read_at,
            written_at=old.written_at if old.carried else state.now,
            required_dags=old.required_dags | {old.writer.dag_id},
            moved=True,
            missing_sources=old.missing_sources - along - {name},
        )
        state.put(name, arrived, moved)
    return arrived


def _own_past(table: TableState, displaced: TableState, name: Dataset) -> list[Contribution]:
    """Return what a name keeps because the table that takes it was filled from the name."""
    held = displaced.contributions.values()
    columns = columns_kept(table.contributions.values(), held, name)
    parts = (old.only(columns) for old in held)
    return [replace(part, emptied_at=None) for part in parts if part]
