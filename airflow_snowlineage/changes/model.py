"""A change to SQL, and what it does to the tables and views that production has."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from msgspec import Struct

from airflow_snowlineage.lineage.model import Column, Dataset
from airflow_snowlineage.lineage.usage import Reader

Schemas = Mapping[Dataset, tuple[str, ...]]
"""Each table's or view's columns, in order. Empty when they are not known."""

GAINS_A_COLUMN = "gains a column"


class Place(Struct, frozen=True, order=True):
    path: str
    line: int = 1

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


class Note(Struct, frozen=True, order=True):
    place: Place
    text: str

    def __str__(self) -> str:
        return f"{self.place}: {self.text}"


class Removal(Struct, frozen=True):
    """A column, or a WHOLE table or view, that is no longer there under its name."""

    column: Column
    how: str
    """Such as "dropped", "renamed to X" or "no longer selected"."""
    place: Place
    new_name: Dataset | None = None
    """Of a table or view that is renamed."""


class Alteration(Struct, frozen=True):
    """A column, or the rows of a WHOLE table, that stays and holds something else."""

    column: Column
    how: str
    """Such as "cents / 100 → cents"."""
    place: Place
    breaks: bool = False
    """It loses its data or changes its kind of type, so whatever uses it is broken."""


class NewWrite(Struct, frozen=True):
    """What one changed file writes into one table or view, through its scratch tables too."""

    target: Dataset
    place: Place
    columns: frozenset[str]
    sources: frozenset[Dataset]
    names: frozenset[str]
    """Every column name that it reads, of whichever source."""
    rebuilds: bool
    """It creates the table anew, as opposed to writing into it."""
    dbt_node: str = ""


class Change(Struct, frozen=True):
    removals: tuple[Removal, ...] = ()
    shifted: Mapping[Dataset, Note] = {}
    """Production's tables and views that end up with more columns, or with them in a new order."""
    writes: tuple[NewWrite, ...] = ()
    still_used: tuple[tuple[Column, Dataset | None, Place], ...] = ()
    """A removed column that the change's own SQL names, with what that SQL writes, and where."""
    not_understood: tuple[Note, ...] = ()
    dbt_nodes: Mapping[str, bool] = {}
    """Each node of a dbt project, by ID, and whether the change holds its SQL."""
    former_writes: tuple[NewWrite, ...] = ()
    """What the changed and the deleted files wrote before."""
    alterations: tuple[Alteration, ...] = ()
    emptied: tuple[Alteration, ...] = ()
    """The tables that it empties and does not fill again."""
    failing: tuple[Note, ...] = ()
    """Its own statements that would be refused."""
    recreated: Mapping[Dataset, Place] = {}
    """The tables that it replaces with new ones, which it did not do before."""
    deleted_tasks: Mapping[tuple[str, str], Place] = {}
    """By DAG and task ID."""
    new_files: tuple[str, ...] = ()
    """Those that the base checkout lacks."""
    unchanged: frozenset[Dataset] = frozenset()
    """Those whose SQL it holds, and is known not to alter."""
    was_compared: bool = False

    def replaces(self, who: Reader) -> bool:
        """Whether it is a node of this dbt project that the change holds anew, or no longer has."""
        node_id = dbt_node(who)
        return self.dbt_nodes.get(node_id, False) or is_deleted(node_id, self.dbt_nodes)


def dbt_node(who: Reader) -> str:
    """The ID in a reader's or writer's label, such as ``model.shop.orders``, if it has one."""
    return who.label.removeprefix("dbt ") if who.label.startswith("dbt ") else ""


def is_deleted(node_id: str, project: Collection[str]) -> bool:
    """It is of one of the project's packages, but is not among the project's nodes."""
    if not node_id or node_id in project:
        return False
    package = node_id.split(".")[1:2]
    return any(each.split(".")[1:2] == package for each in project)
