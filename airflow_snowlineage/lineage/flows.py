"""What fed each object that one row wrote: column edges, object edges and indirect influence."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct

from airflow_snowlineage.lineage.bridging import HOPS, without_views
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset, Edge, Flow, Space
from airflow_snowlineage.lineage.objects import NAMELESS, Objects
from airflow_snowlineage.lineage.pairing import Definitions, Written, pair
from airflow_snowlineage.lineage.rows import TRUNCATED, RecordedColumn, RecordedObject, Row, Source

_FILES = (Space.STAGE, Space.LOCATION)
_Accessed = dict[Dataset, list[RecordedColumn]]


class _Target(Struct, gc=False):
    dataset: Dataset
    columns: list[RecordedColumn]
    written: list[Written]


class RowFlows:
    """Works out one row's flows. ``read`` and ``wrote`` are apart as a name can be two objects."""

    def __init__(self, row: Row, read: Objects, wrote: Objects) -> None:
        self._read = read
        self._wrote = wrote
        self._direct = self._accessed(row.direct_accessed)
        same = row.base_accessed is row.direct_accessed
        self._base = self._direct if same else self._accessed(row.base_accessed)
        self._targets = self._modified(row.modified)
        self._written = [column for target in self._targets for column in target.written]
        self._fed = {source for column in self._written for source in column.direct}
        for column in self._written:
            if column.base and column.base is not column.direct:
                self._fed.update(column.base)
        if TRUNCATED in map(attrgetter("name"), self._fed):
            self._forget_cut_sources()
        self.truncated = read.truncated or wrote.truncated
        self.unexplained_views: set[Column] = set()

    @property
    def reads_columns(self) -> bool:
        return any(column.name for columns in self._direct.values() for column in columns)

    def flows(self, definitions: Definitions | None) -> list[Flow]:
        """One flow for each target, sorted."""
        if not self._targets:
            return []
        pairing = pair(self._written, self._read, truncated=self.truncated, definitions=definitions)
        self.unexplained_views = pairing.unexplained_views
        idle = self._idle_columns()
        several = len(self._targets) > 1
        return [
            self._flow(target, _into(target, pairing.edges) if several else pairing.edges, idle)
            for target in self._targets
        ]

    def _flow(self, target: _Target, edges: list[Edge], idle: set[Column]) -> Flow:
        read = self._read
        if not edges and (whole := self._whole_sources(target)):
            edges = pair([whole], read, truncated=self.truncated).edges
            fed = {edge.source.dataset for edge in edges}
            idle = {column for column in idle if column.dataset not in fed}
        if read.hidden:
            edges = without_views(edges, read.hidden)
        kinds = {target.dataset: self._wrote.kinds[target.dataset]}
        mentioned = {edge.source.dataset for edge in edges}
        for dataset in mentioned.union([column.dataset for column in idle]):
            kinds.setdefault(dataset, read.kinds[dataset])
        return Flow(
            target.dataset,
            tuple(dict.fromkeys([column.name for column in target.columns if column.name])),
            frozenset(edges),
            frozenset(idle),
            frozenset(kinds.items()),
            self.truncated,
        )

    def _accessed(self, entries: list[RecordedObject] | None) -> _Accessed:
        accessed: _Accessed = {}
        for entry in entries or ():
            columns = _whole_columns(entry, self._read)
            for dataset in self._read.named_by(entry):
                accessed[dataset] = accessed.get(dataset, []) + columns
        return accessed

    def _modified(self, entries: list[RecordedObject]) -> list[_Target]:
        targets: dict[Dataset, _Target] = {}
        for entry in entries:
            columns = _in_table_order(_whole_columns(entry, self._wrote))
            for dataset in self._wrote.named_by(entry):
                written = self._written_columns(dataset, columns)
                consumed = self._wrote.kinds[dataset] == "stream" and dataset in self._direct
                if consumed and not written:
                    continue  # Reading a stream moves its offset, which writes no data.
                target = targets.setdefault(dataset, _Target(dataset, [], []))
                target.columns += columns
                target.written += written
        return [targets[dataset] for dataset in sorted(targets)]

    def _written_columns(self, dataset: Dataset, columns: list[RecordedColumn]) -> list[Written]:
        written = []
        for column in columns:
            if column.direct or column.base:
                direct = self._sources(column.direct)
                if column.base == column.direct:
                    base: Sequence[Column] | None = direct
                else:
                    base = None if column.base is None else self._sources(column.base)
                written.append(Written(Column(dataset, column.name or WHOLE), direct, base))
        return written

    def _sources(self, sources: list[Source] | str | None) -> list[Column]:
        read = self._read
        if type(sources) is not list:
            read.truncated |= bool(sources)
            return []
        columns = []
        for source in sources:
            dataset = read[source.name, source.domain, source.id]
            columns.append(Column(dataset, source.column or WHOLE))
        return columns

    def _forget_cut_sources(self) -> None:
        """A source's column has no ID, so only the rest of the row tells the mark from a name."""
        listed = [*self._direct.values(), *self._base.values(), *(t.columns for t in self._targets)]
        real = any(column.name == TRUNCATED for columns in listed for column in columns)
        if real and not (self._read.truncated or self._wrote.truncated):
            return
        self._read.truncated = True
        for column in self._written:
            column.direct = [source for source in column.direct if source.name != TRUNCATED]
            column.base = [source for source in column.base or () if source.name != TRUNCATED]

    def _whole_sources(self, target: _Target) -> Written | None:
        """The objects that fed a target for which Snowflake records no column sources."""
        if target.dataset.space in _FILES or _lacks_source_keys(target):
            spaces: tuple[Space, ...] = (Space.RELATION, *_FILES)
        elif target.columns:
            spaces = _FILES  # COPY lists the columns that it loads, each with no source.
        else:
            return None  # A DELETE brings no data in.
        direct, base = (
            [Column(d, WHOLE) for d in accessed if d.space in spaces and d != target.dataset]
            for accessed in (self._direct or self._base, self._base or self._direct)
        )
        if not direct or (len(direct) > 1 and len(self._targets) > 1):
            return None  # With several of each, the row does not say which fed which.
        return Written(Column(target.dataset, WHOLE), direct, base)

    def _idle_columns(self) -> set[Column]:
        """What was read but fed no column, where the row lists enough to be sure of that."""
        if self.truncated or any(map(_lacks_source_keys, self._targets)):
            return set()
        read, accessed = self._read, dict(self._direct)
        if self._base is not self._direct and all(column.base for column in self._written):
            for dataset, columns in self._base.items():
                accessed[dataset] = accessed.get(dataset, []) + columns
        if read.hidden - {NAMELESS}:
            # What a stream fed is recorded under its placeholder's name.
            accessed = {d: columns for d, columns in accessed.items() if read.kinds[d] != "stream"}
        idle = {
            Column(dataset, column.name)
            for dataset, columns in accessed.items()
            for column in columns
            if column.name
        }
        for dataset in accessed:
            if dataset.space in _FILES and all(fed.dataset != dataset for fed in self._fed):
                idle.add(Column(dataset, WHOLE))
        return idle - self._fed


def _whole_columns(entry: RecordedObject, objects: Objects) -> list[RecordedColumn]:
    """An entry's columns, less those that were cut off."""
    if not isinstance(entry.columns, list):
        objects.truncated |= bool(entry.columns)
        return []
    columns = [
        column
        for column in entry.columns
        if column.name != TRUNCATED or column.id not in (-1, "-1", TRUNCATED, None)
    ]
    objects.truncated |= len(columns) < len(entry.columns)
    return columns


def _in_table_order(columns: list[RecordedColumn]) -> list[RecordedColumn]:
    """Snowflake lists columns in any order, but numbers them in the table's."""
    try:
        return sorted(columns, key=attrgetter("id"))
    except TypeError:
        return columns


def _lacks_source_keys(target: _Target) -> bool:
    return (
        not target.written
        and bool(target.columns)
        and all(column.direct is None and column.base is None for column in target.columns)
    )


def _into(target: _Target, edges: list[Edge]) -> list[Edge]:
    """One target's share of a row's edges, with the hops into the views that it read."""
    own = [e for e in edges if e.basis not in HOPS and e.target.dataset == target.dataset]
    sources = {edge.source for edge in own}
    return own + [e for e in edges if e.basis in HOPS and {e.source, e.target} <= sources]
