"""Sets a change against what production was seen to do: what it breaks, and what it mends.

Nothing says which task runs a changed file. So a file stands in for a recorded writer of the same
table only if it resembles that writer, and does so more than it resembles any other.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from airflow_snowlineage.changes.model import (
    GAINS_A_COLUMN,
    Change,
    NewWrite,
    Note,
    Place,
    Removal,
    Schemas,
)
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset, spell
from airflow_snowlineage.lineage.usage import Reader


class RecordedWrite(Struct, frozen=True, cache_hash=True):
    """All that one writer currently does to one table. A view's definition has no writer."""

    target: Dataset
    writer: Reader | None
    columns: frozenset[str]
    reads: frozenset[Column]
    """Its sources, and the columns that it filters and joins on."""
    rebuilds: bool
    """It creates or empties the table first."""
    views: frozenset[Dataset] = frozenset()
    """The views that it names."""
    behind_views: frozenset[Dataset] = frozenset()
    """Tables that it is known to read through them."""
    named: frozenset[Dataset] = frozenset()
    """Tables that it is known to name itself."""
    recurs: bool = True
    """It is expected to run again, unlike a backfill by hand."""
    stars: frozenset[Dataset] | None = None
    """For a view whose text is known, the tables that it selects with a star."""

    @property
    def sources(self) -> set[Dataset]:
        return {column.dataset for column in self.reads} - {self.target}


class Break(Struct, frozen=True):
    """Something that uses a removed column, table or view by name."""

    removal: Removal
    dataset: Dataset | None
    """What it writes or defines. None for a plain query."""
    writer: Reader | None = None
    place: Place | None = None
    """Set when the change's own SQL is what uses it."""


class Breaks(Struct, frozen=True):
    removals: tuple[Removal, ...]
    broken: tuple[Break, ...]
    mended: tuple[Dataset, ...]
    doubts: tuple[Note, ...]
    failing: tuple[Note, ...] = ()


def find_breaks(change: Change, recorded: Sequence[RecordedWrite], before: Schemas) -> Breaks:
    successors = _successors(change, recorded)
    # A view goes on working when its file is deleted. A writer stops.
    stopped = {
        old: former
        for old, former in _successors(Change(writes=change.former_writes), recorded).items()
        if old.writer and old.recurs and old not in successors
    }
    for old in recorded:
        task = old.writer and (old.writer.dag_id or "", old.writer.task_id or "")
        if task and task in change.deleted_tasks and old not in successors:
            gone = frozenset[str]()
            place = change.deleted_tasks[task]
            stopped.setdefault(old, NewWrite(old.target, place, gone, frozenset(), gone, False))
    kept = [
        write
        for write in recorded
        if write not in successors
        and write not in stopped
        and not (write.writer and change.replaces(write.writer))
    ]
    removals = {each.column: each for each in change.removals}
    unfilled = list(_no_longer_written(successors, stopped, kept, change, before))
    removals = {each.column: each for each in unfilled} | removals

    def removed(columns: Iterable[Column]) -> list[Removal]:
        found = (removals.get(Column(c.dataset, WHOLE)) or removals.get(c) for c in columns)
        return sorted(set(filter(None, found)), key=lambda removal: removal.column)

    broken = [Break(removals[gone], at, None, place) for gone, at, place in change.still_used]
    broken += (
        Break(removal, write.target, None, write.place)
        for removal in unfilled
        for write in change.writes
        if removal.column.dataset in write.sources - {write.target}
        and removal.column.name in {WHOLE, *write.names}
    )
    unsure: list[tuple[Dataset, Removal]] = []
    doubts = list(_doubts_from_shifts(change, kept, before))
    failing = [
        Note(
            shift.place,
            f"{spell(table)} gains a column, and {spell(view.target)} selects * from it.",
        )
        for table, shift in change.shifted.items()
        for view in kept
        if shift.text == GAINS_A_COLUMN and table in (view.stars or ())
    ]
    rebuilt = {write.target for write in change.writes if write.rebuilds}
    for write in kept:
        dropped = removals.get(Column(write.target, WHOLE))
        if write.writer is None and dropped and not dropped.new_name:
            continue
        writes_again = write.writer and (write.recurs or not write.rebuilds)
        own = [Column(write.target, name) for name in (WHOLE, *write.columns) if writes_again]
        own = [column for column in own if removals.get(column) not in unfilled]
        for each in removed([*write.reads, *own]):
            if write.views & rebuilt and each.column.dataset in write.behind_views - write.named:
                unsure.append((write.target, each))
            else:
                broken.append(Break(each, write.target, write.writer))
        vague = {column.dataset for column in write.reads if column.name == WHOLE}
        if vague and write.writer and not write.columns:  # A COPY that lists no columns.
            vague.add(write.target)
        doubts += (
            Note(
                each.place,
                f"{spell(write.target)} may use {spell(column)}: its columns are not on record.",
            )
            for column, each in removals.items()
            if column.name != WHOLE and column.dataset in vague
        )
    for old, new in successors.items():
        if (old.views & new.sources) - rebuilt:
            direct = new.sources - old.behind_views
            unsure += (
                (old.target, r) for r in removed(old.reads) if r.column.dataset not in direct
            )
    users = {write.target for write in recorded if removed(write.reads)}
    mended = users - {each.dataset for each in broken} - {dataset for dataset, _ in unsure}
    mended -= change.unchanged
    return Breaks(
        tuple(removals[column] for column in sorted(removals)),
        tuple(dict.fromkeys(broken)),
        tuple(sorted(mended)),
        tuple(sorted({*_doubts_from_views(unsure), *doubts})),
        tuple(failing),
    )


def _successors(change: Change, recorded: Sequence[RecordedWrite]) -> dict[RecordedWrite, NewWrite]:
    """The recorded writes that the change replaces, each with what replaces it."""
    gone = {each.column.dataset: each for each in change.removals if each.column.name == WHOLE}
    by_target = defaultdict(list)
    for old in recorded:
        new_name = gone[old.target].new_name if old.target in gone else None
        by_target[new_name or old.target].append(old)
    found = {}
    for new in change.writes:
        alike = [old for old in by_target[new.target] if _may_replace(new, old, gone.keys())]
        writers = [old for old in by_target[new.target] if old.writer]
        best = max(writers, key=lambda old: _likeness(new, old), default=None)
        rivals = [old for old in writers if best and _likeness(new, old) == _likeness(new, best)]
        # Tasks that do exactly the same share a file. Any other tie leaves the choice open.
        is_clear = len({(old.columns, old.reads) for old in rivals}) == 1
        for old in alike:
            if old.writer is None or new.dbt_node or (is_clear and old in rivals):
                found[old] = new
    return found


def _may_replace(new: NewWrite, old: RecordedWrite, gone: Iterable[Dataset]) -> bool:
    if old.writer is None:
        return new.rebuilds
    if old.sources and not new.sources - {new.target}:
        return False  # A backfill from the table itself is no new version of its load.
    shares_source = bool(old.sources & {*new.sources, *gone})
    if new.dbt_node:
        return shares_source or (old.rebuilds and not old.writer.label)
    if new.rebuilds:
        return old.rebuilds
    shared = len(new.columns & old.columns)
    is_same_shape = 2 * shared >= max(len(new.columns), len(old.columns))
    return is_same_shape and (shares_source or not old.sources)


def _likeness(new: NewWrite, old: RecordedWrite) -> float:
    ours = {*new.sources - {new.target}, *new.names, *(("writes", n) for n in new.columns)}
    theirs = {*old.sources, *(c.name for c in old.reads), *(("writes", n) for n in old.columns)}
    return len(ours & theirs) / (len(ours | theirs) or 1)


def _no_longer_written(
    successors: dict[RecordedWrite, NewWrite],
    stopped: dict[RecordedWrite, NewWrite],
    kept: Sequence[RecordedWrite],
    change: Change,
    before: Schemas,
) -> Iterator[Removal]:
    """Tables and columns that stay, and that nothing will fill any more."""
    removed = {removal.column for removal in change.removals}
    going_on: list[NewWrite | RecordedWrite] = [*change.writes]
    going_on += (write for write in kept if write.writer and write.recurs)
    filled = {Column(write.target, name) for write in going_on for name in (WHOLE, *write.columns)}
    accounted_for = filled | removed
    for old, new in successors.items():
        for name in sorted(old.columns & {*before.get(new.target, ())}):
            if not new.rebuilds and (column := Column(new.target, name)) not in accounted_for:
                yield Removal(column, "no longer written", new.place)
    for old, former in stopped.items():
        if Column(old.target, WHOLE) not in removed:
            is_filled = Column(old.target, WHOLE) in filled
            for name in sorted(old.columns) if is_filled else [WHOLE]:
                if (column := Column(old.target, name)) not in accounted_for:
                    yield Removal(column, "no longer written", former.place)


def _doubts_from_views(unsure: Iterable[tuple[Dataset, Removal]]) -> Iterator[Note]:
    for target, removal in unsure:
        yield Note(
            removal.place,
            f"{spell(target)} is written through a view, and uses {spell(removal.column)}. "
            "Snowflake does not record whether the view or the statement names it, and this "
            "change holds only one of them.",
        )


def _doubts_from_shifts(
    change: Change, kept: Sequence[RecordedWrite], before: Schemas
) -> Iterator[Note]:
    """Snowflake's record does not show whether SQL pairs columns by position."""
    for dataset, shift in change.shifted.items():
        every = {Column(dataset, name) for name in before[dataset]}
        for write in kept:
            if write.stars is not None and (
                shift.text == GAINS_A_COLUMN or dataset not in write.stars
            ):
                continue
            who = str(write.writer) if write.writer else spell(write.target)
            if write.target == dataset and write.writer and len(write.columns) >= len(every):
                risk = "writes every column, which breaks if it does not list them"
            elif (
                write.target != dataset
                and every <= write.reads
                and len(write.columns) >= len(every)
            ):
                risk = "copies every column, which may break if it selects *"
            else:
                continue
            yield Note(shift.place, f"{spell(dataset)} {shift.text}, and {who} {risk}.")
