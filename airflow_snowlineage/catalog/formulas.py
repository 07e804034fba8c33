"""Which formula explains each edge of an answer, and what decides each table's rows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from airflow_snowlineage.catalog.answers import EdgeInfo, Trace
from airflow_snowlineage.catalog.graph import VisibleGraph
from airflow_snowlineage.lineage.accesses import MOVES
from airflow_snowlineage.lineage.formulas import Derivation, Formula, Formulas, RowClause
from airflow_snowlineage.lineage.model import Column, Dataset, Evidence, Pair
from airflow_snowlineage.store.accesses import read_accesses
from airflow_snowlineage.store.datasets import dataset_id
from airflow_snowlineage.store.formulas import StoredFormulas, formulas_into, has_formulas

HOW_TO_TURN_ON = "To see each hop's formula, set [snowlineage] formulas = True."

_ONE_BUILD = timedelta(hours=12)
_MOST_COPIES = 3

Found = tuple[Formula, tuple[RowClause, ...] | None]


class _Period(NamedTuple):
    since: datetime
    until: datetime


_ALWAYS = _Period(datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC))


class FormulaFinder:
    """Formulas are kept under the name that a statement wrote, which may be a build table's."""

    def __init__(self, view: VisibleGraph, account: str) -> None:
        self._view, self._account = view, account
        self.has_any = has_formulas(view.conn)
        self._stored: dict[Dataset, list[StoredFormulas]] = {}
        self._loaded: set[Dataset] = set()
        self._names: dict[Dataset, set[Dataset]] = defaultdict(set)
        self._only_selected: dict[Dataset, set[Column]] = {}

    def load(self, tables: Collection[Dataset]) -> None:
        conn, new = self._view.conn, set(tables) - self._loaded
        self._loaded |= new
        if not (new and self.has_any):
            return
        for access in (seen.access for seen in read_accesses(conn, self._account, new)):
            if access.how in MOVES and access.other:
                self._names[access.dataset].add(access.other)
        new = new.union(*(self._names[table] for table in new)) - self._stored.keys()
        self._stored.update((table, []) for table in new)
        for table, stored in formulas_into(conn, self._account, new):
            self._stored[table].append(stored)

    def find(self, pair: Pair, info: EdgeInfo) -> Found | None:
        """Return the formula of the last statement that had the edge, and its clauses."""
        if not self.has_any:
            return None
        # A view's text stands from when it was defined, and a write's only while it is run.
        if info.evidence in (Evidence.PROVEN, Evidence.PARSED):
            period = _Period(_ALWAYS.since, self._view.as_of or _ALWAYS.until)
        else:
            period = _Period(info.last_seen - _ONE_BUILD, info.last_seen)
        return self._find(*pair, period, _MOST_COPIES)

    def may_decide(self, pair: Pair, info: EdgeInfo) -> bool:
        """Return whether an edge's source may also decide the rows of its target's table."""
        source, table = pair[0], pair[1].dataset
        if not self.find(pair, info):
            return True
        if table not in self._only_selected:
            self._only_selected[table] = self._find_only_selected(table)
        return source not in self._only_selected[table]

    def _find_only_selected(self, table: Dataset) -> set[Column]:
        """Return the columns that give a table values, and decide no rows in any of its writes."""
        every = self._formulas_of({table})
        if any(own.clauses is None for own in every):
            return set()
        selected, deciding = _selected(every), _deciding(every)
        # A column may also come by way of a temporary table, and decide rows under another name.
        between = selected | deciding
        for _ in range(_MOST_COPIES):
            earlier = self._formulas_of({column.dataset for column in between})
            between = _selected(earlier) | _deciding(earlier)
            deciding |= between
        return selected - deciding

    def _formulas_of(self, tables: Collection[Dataset]) -> list[Formulas]:
        self.load(tables)
        return [own.formulas for table in tables for own in self._newest_first(table, _ALWAYS)]

    def _find(self, source: Column, target: Column, period: _Period, copies: int) -> Found | None:
        for stored in self._newest_first(target.dataset, period):
            formula, clauses = stored.formulas.columns.get(target.name), stored.formulas.clauses
            if not formula and clauses is None:
                return None  # It was not understood, and may have replaced an older formula.
            if formula and source in formula.sources:
                return formula, clauses
            # A plain copy from a temporary table, as in dbt's MERGE, is explained by that table.
            if formula and copies and formula.derivation is Derivation.COPY:
                for between in formula.sources:
                    if found := self._find(source, between, period, copies - 1):
                        both = None if clauses is None or found[1] is None else found[1] + clauses
                        return found[0], both
        return None

    def _newest_first(self, table: Dataset, period: _Period) -> list[StoredFormulas]:
        self.load([table])
        since, until = period
        every = (own for name in {table, *self._names[table]} for own in self._stored[name])
        in_time = (own for own in every if own.first <= until and own.last >= since)
        # A text that ran before and after that time gives way to one that ran right then.
        return sorted(in_time, key=lambda own: (min(own.last, until), own.first), reverse=True)


def _selected(every: Iterable[Formulas]) -> set[Column]:
    return {source for own in every for each in own.columns.values() for source in each.sources}


def _deciding(every: Iterable[Formulas]) -> set[Column]:
    return {column for own in every for clause in own.clauses or () for column in clause.columns}


def with_formulas(view: VisibleGraph, trace: Trace, may_read_sql: Callable[[str], bool]) -> Trace:
    """Add what the user may see. A formula is as secret as the SQL of the DAGs that ran it."""
    finder = FormulaFinder(view, trace.start.account)
    if not finder.has_any:
        return trace
    finder.load({target.dataset for _, target in trace.facts})
    facts = dict(trace.facts)
    clauses: dict[Dataset, dict[RowClause, None]] = defaultdict(dict)
    for pair, info in trace.facts.items():
        target = dataset_id(trace.start.account, pair[1].dataset)
        if may_see_formulas(view, target, may_read_sql) and (found := finder.find(pair, info)):
            facts[pair] = replace(info, formula=found[0].text, derivation=found[0].derivation)
            clauses[pair[1].dataset].update(dict.fromkeys(found[1] or ()))
    return replace(trace, facts=facts, clauses={t: tuple(own) for t, own in clauses.items() if own})


def may_see_formulas(
    view: VisibleGraph, target_id: int, may_read_sql: Callable[[str], bool]
) -> bool:
    """A formula does not say whose it is, so every writer of the table counts, hidden or not."""
    writes = view.unfiltered.writes_into([target_id])[target_id]
    dags = {dag for write in writes for dag in (write.dag_id, *write.required_dags)}
    return all(view.sees(dag) and (not dag or may_read_sql(dag)) for dag in dags)
