"""What a write or some DDL did to each name, whatever later became of its edges.

The graph says where data goes today. Whether a column is in use goes by these instead.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from airflow_snowlineage.lineage.model import WHOLE, Dataset, Flow, Space, Writer
from airflow_snowlineage.lineage.statements import Action, Ddl, Shape, containers_of
from airflow_snowlineage.lineage.usage import Reader


class How(StrEnum):
    READ = "read"
    """A statement read it to write the other dataset."""
    WRITE = "write"
    CREATE = "create"
    REPLACE = "replace"
    DROP = "drop"
    ADD_COLUMNS = "add columns"
    RENAME_COLUMN = "rename column"
    """The columns are the new name, and then the old one if that is known."""
    RENAMED_TO = "renamed to"
    RENAMED_FROM = "renamed from"
    SWAP = "swap"
    SHOWS = "shows"
    """The dataset is a dashboard, by its label, and its queries read the other."""


MOVES = frozenset({How.RENAMED_TO, How.RENAMED_FROM, How.SWAP})


class Access(Struct, frozen=True, array_like=True, omit_defaults=True, cache_hash=True):
    """One way in which statements touched a dataset, however often they did."""

    dataset: Dataset
    how: How
    columns: tuple[str, ...] = ()
    """A read that names none counts for every column."""
    other: Dataset | None = None
    by: Reader = Reader()
    """It is kept only for a read or a move."""
    shape_id: int = 0
    """For a write or a move, it leads to the statements."""


class Seen(Struct, frozen=True):
    access: Access
    first: datetime
    last: datetime


def name_after(move: Access, table: Dataset) -> Dataset | None:
    """Return the table's other name, if the move was of it, or of its schema or database."""
    moved, other = move.dataset, move.other
    if other and (moved == table or moved in containers_of(table)):
        return Dataset(other.parts + table.parts[len(moved.parts) :], table.space)
    return None


def reader_of(writer: Writer) -> Reader:
    if writer.dag_id:
        return Reader(label=writer.label, dag_id=writer.dag_id, task_id=writer.task_id)
    return Reader(writer.user, writer.role, writer.label)


def accesses_of(shape: Shape, by: Reader, former_column: str | None = None) -> Iterator[Access]:
    """Give all that a statement touched. ``former_column`` is the name that a column had."""
    if shape.defines:
        return
    for flow in shape.flows:
        # A view reads nothing until it is read, and stands on its sources only while it exists.
        if flow.target != shape.creates_view:
            for name, columns in _columns_read(shape, flow).items():
                yield Access(name, How.READ, columns, flow.target, by)
        if flow.target.space is Space.RELATION:
            is_made = shape.ddl and flow.target == shape.creates
            how = How(shape.ddl.action) if shape.ddl and is_made else How.WRITE
            yield Access(flow.target, how, flow.columns)
    if shape.ddl and not shape.creates:
        yield from _altered(shape.ddl, by, former_column)


def _columns_read(shape: Shape, flow: Flow) -> dict[Dataset, tuple[str, ...]]:
    names: dict[Dataset, set[str]] = defaultdict(set)
    for edge in flow.edges:
        names[edge.source.dataset].add(edge.source.name)
    for column in flow.indirect:
        names[column.dataset].add(column.name)
    if len(shape.flows) == 1:
        names.update((name, {WHOLE}) for name in {*shape.reads} - names.keys() - {flow.target})
    return {
        name: () if WHOLE in columns or flow.incomplete else tuple(sorted(columns))
        for name, columns in names.items()
        if name.space is not Space.LOCATION
    }


def _altered(ddl: Ddl, by: Reader, former_column: str | None) -> Iterator[Access]:
    name, other = ddl.dataset, ddl.other
    if other:
        is_swap = ddl.action is Action.SWAP
        yield Access(name, How.SWAP if is_swap else How.RENAMED_TO, (), other, by)
        yield Access(other, How.SWAP if is_swap else How.RENAMED_FROM, (), name, by)
    elif ddl.action in (Action.CREATE, Action.REPLACE, Action.DROP):
        yield Access(name, How(ddl.action))
    elif ddl.added:
        yield Access(name, How.ADD_COLUMNS, ddl.added)
    elif ddl.action is Action.RENAME_COLUMN and former_column != ddl.columns[0]:
        columns = (*ddl.columns, *filter(None, [former_column]))
        yield Access(name, How.RENAME_COLUMN, columns, None, by)
