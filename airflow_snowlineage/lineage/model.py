"""The nouns of lineage: datasets, columns, edges and flows, and how their names are spelled."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from enum import StrEnum
from typing import TypeVar

from msgspec import Struct

from airflow_snowlineage.errors import InputError

WHOLE = ""
"""The column name that stands for a whole object: a stage, a function, a table loaded by COPY."""

UNKNOWN_TIME = datetime(1970, 1, 1, tzinfo=UTC)
"""The time of a write whose row gave none."""


class Space(StrEnum):
    """Snowflake lets a table, a stage and a function share one name. This tells them apart."""

    RELATION = "relation"
    STAGE = "stage"
    FUNCTION = "function"
    LOCATION = "location"
    SCHEMA = "schema"
    """A schema or a database. Only DDL names one."""


class Dataset(Struct, frozen=True, order=True, cache_hash=True, gc=False):
    """Something that is read or written. A view that becomes a table stays the same dataset."""

    parts: tuple[str, ...]
    """Unquoted, in Snowflake's own case. Usually database, schema, object; a location is a URL."""
    space: Space = Space.RELATION


class Column(Struct, frozen=True, order=True, cache_hash=True, gc=False):
    dataset: Dataset
    name: str


Pair = tuple[Column, Column]
"""An edge's source and target. Either may be a WHOLE object."""


class Sources(StrEnum):
    """The three views of a graph."""

    COMBINED = "combined"
    DIRECT = "direct"
    BASE = "base"


class Basis(StrEnum):
    """Why an edge is known. It decides which views show the edge."""

    RECORDED = "recorded"
    """Into the written column, from a source that is both direct and base."""
    DIRECT = "direct"
    """Into the written column, from a view, stream or function that the statement named."""
    BASE = "base"
    """Into the written column, from a base that a proven hop leads to one of its sources."""
    BASE_PARSED = "base_parsed"
    """Into the written column, from a base that only a parsed hop leads to one of its sources."""
    UNRESOLVED = "unresolved"
    """Into the written column, from a base whose way there is not known."""
    PROVEN = "proven"
    """A hop from a base into a view's column, which the row itself proves."""
    PARSED = "parsed"
    """A hop from a base into a view's column, read from the view's definition."""


class Evidence(StrEnum):
    """What a view of the graph says of an edge, strongest first."""

    RECORDED = "recorded"
    PROVEN = "proven"
    PARSED = "parsed"
    UNRESOLVED = "unresolved"


SHOWN: dict[Sources, dict[Basis, Evidence]] = {
    Sources.DIRECT: dict.fromkeys((Basis.RECORDED, Basis.DIRECT), Evidence.RECORDED),
    Sources.BASE: dict.fromkeys(
        (Basis.RECORDED, Basis.BASE, Basis.BASE_PARSED, Basis.UNRESOLVED), Evidence.RECORDED
    ),
    Sources.COMBINED: {
        Basis.RECORDED: Evidence.RECORDED,
        Basis.DIRECT: Evidence.RECORDED,
        Basis.PROVEN: Evidence.PROVEN,
        Basis.PARSED: Evidence.PARSED,
        Basis.UNRESOLVED: Evidence.UNRESOLVED,
    },
}
"""For each view, the edges that it shows and the evidence that it gives them."""


class Edge(Struct, frozen=True, order=True, gc=False):
    """Data went from one column to another. Either end may be a WHOLE object."""

    source: Column
    target: Column
    basis: Basis


class Flow(Struct, frozen=True, cache_hash=True):
    """What fed one dataset. It has no time and no IDs, so repeats of a statement share one."""

    target: Dataset
    columns: tuple[str, ...] = ()
    """The written columns, with or without a source, in the table's order as far as known."""
    edges: frozenset[Edge] = frozenset()
    """The edges into the target, and the hops into the views that it read."""
    indirect: frozenset[Column] = frozenset()
    """Columns that were read but fed no column: filters and join keys."""
    kinds: frozenset[tuple[Dataset, str]] = frozenset()
    """Each dataset's domain in lower case: "table", "view", "dynamic table", "stage" and so on."""
    incomplete: bool = False
    """Snowflake cut the row short, so edges may be missing."""


class Effect(StrEnum):
    """What a write did to the rows that were in its target before."""

    ADD = "add"
    CHANGE = "change"
    """Merged, updated or deleted."""
    REPLACE = "replace"
    """Created, replaced, overwritten, truncated or swapped."""
    RETIRE = "retire"
    """Some of its edges ended, though it keeps older rows."""
    DROP = "drop"
    """Dropped or renamed away."""

    @property
    def retires(self) -> bool:
        """Whether the edges that are not seen again at that moment end."""
        return self not in (Effect.ADD, Effect.CHANGE)


class Write(Struct, frozen=True):
    """What a statement wrote to one dataset, under the name that people know."""

    flow: Flow
    at: datetime
    """When the statement began, in UTC."""
    query_ids: tuple[str, ...]
    """The statement that wrote, after those that filled the temporary tables that it read."""
    effect: Effect = Effect.ADD


class Writer(Struct, frozen=True, array_like=True, omit_defaults=True):
    """Who ran a statement: an Airflow task instance, or else a Snowflake user and role."""

    dag_id: str = ""
    task_id: str = ""
    run_id: str = ""
    map_index: int = -1
    user: str = ""
    role: str = ""
    label: str = ""
    """The dbt model or the dashboard that the statement names."""


class Route(Struct, frozen=True, cache_hash=True, omit_defaults=True):
    """Whose rows a write can have got by way of its sources. Each pair is a source and its own."""

    skipped: frozenset[tuple[Dataset, Dataset]] = frozenset()
    """The write has run since these first filled its source, and never while that held them."""
    only: frozenset[tuple[Dataset, Dataset]] = frozenset()
    """Of a stage that is named here, it took only the files from these."""

    def passes(self, source: Dataset, origin: Dataset) -> bool:
        if any(stage == source for stage, _ in self.only):
            return (source, origin) in self.only
        return (source, origin) not in self.skipped


ANY_ROUTE = Route()


class Field(Struct, frozen=True, omit_defaults=True):
    """A column of a dataset's full schema."""

    name: str
    type: str
    comment: str = ""


class Gone(Struct, frozen=True):
    """When a name stopped being a table's."""

    at: datetime
    renamed_to: str | None = None
    """None if the table was dropped."""

    def __str__(self) -> str:
        return f"renamed to {self.renamed_to}" if self.renamed_to else "dropped"


class Graph(Struct, frozen=True):
    """One view of some lineage: all that a format needs in order to draw it."""

    sources: Sources
    edges: dict[tuple[Column, Column], Evidence]
    """Source and target, sorted."""
    indirect: tuple[tuple[Column, Dataset], ...]
    """A column that was only filtered or joined on, and the dataset then written; sorted."""
    columns: dict[Dataset, tuple[str, ...]]
    """Every dataset, sorted, with its columns in table order as far as known. Never WHOLE."""
    kinds: dict[Dataset, str]
    incomplete: frozenset[Dataset] = frozenset()
    """Written datasets whose edges may be missing."""
    with_account: frozenset[Dataset] = frozenset()
    """Datasets whose first part is their account, because another account has the same name."""
    dropped: dict[Dataset, Gone] = {}
    """Those that have since been dropped or renamed away."""


_PART = re.compile(r'"((?:[^"]|"")*+)"(?=\.|\Z)|([^.]*)')
_TYPED_PART = r'\s*+(?:"((?:[^"]|"")++)"|([^."\s]++))\s*+'
_TYPED_NAME = re.compile(rf"{_TYPED_PART}(?:\.{_TYPED_PART})*+")
_NEEDS_NO_QUOTES = re.compile(r"[A-Z_][A-Z0-9_$]*")


def parse_name(text: str) -> tuple[str, ...]:
    """Split a recorded ``objectName``. It never fails, and it keeps each part's case."""
    if '"' not in text:
        return tuple(text.split("."))
    parts = []
    position = 0
    while position <= len(text) and (match := _PART.match(text, position)):
        quoted, bare = match.groups()
        parts.append(bare if quoted is None else quoted.replace('""', '"'))
        position = match.end() + 1
    return tuple(parts)


def resolve_name(text: str) -> tuple[str, ...]:
    """Split a name that a person typed. As in SQL, a part without quotes is in upper case."""
    if "://" in text and '"' not in text:
        return (text.strip(),)
    if not _TYPED_NAME.fullmatch(text):
        raise InputError(
            f"{text!r} is not a Snowflake name. Write DB.SCHEMA.TABLE or DB.SCHEMA.TABLE.COLUMN, "
            "with double quotes around a part that holds a space, a dot or lower case."
        )
    return tuple(
        quoted.replace('""', '"') or bare.upper() for quoted, bare in re.findall(_TYPED_PART, text)
    )


def spell_parts(parts: tuple[str, ...]) -> str:
    """Join parts so that :func:`resolve_name` gives them back."""
    return ".".join(
        part if _NEEDS_NO_QUOTES.fullmatch(part) else '"' + part.replace('"', '""') + '"'
        for part in parts
    )


def spell(named: Dataset | Column) -> str:
    """The dotted name, quoted only where needed. A location is its URL."""
    if isinstance(named, Column):
        dataset = spell(named.dataset)
        return dataset if named.name == WHOLE else f"{dataset}.{spell_parts((named.name,))}"
    return named.parts[0] if named.space is Space.LOCATION else spell_parts(named.parts)


def name_of(named: Column | Dataset) -> str:
    """The name as it can be asked for: a stage has its @."""
    dataset = named if isinstance(named, Dataset) else named.dataset
    return ("@" if dataset.space is Space.STAGE else "") + spell(named)


def printable(text: str) -> str:
    """Write out whatever a terminal would obey or hide, such as an escape or a line break."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\u3000" else ascii(c)[1:-1] for c in text)


_Node = TypeVar("_Node")


def reached(starts: Iterable[_Node], step: Callable[[_Node], Iterable[_Node]]) -> set[_Node]:
    """Return all that one step or more leads to. A start is among them only if one leads to it."""
    found: set[_Node] = set()
    waiting = list(starts)
    while waiting:
        new = set(step(waiting.pop())) - found
        found |= new
        waiting += new
    return found
