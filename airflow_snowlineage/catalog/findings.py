"""What is unusual about one table's latest writes, by its own past. It reads no data."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from msgspec.structs import replace

from airflow_snowlineage.catalog.answers import Finding, FindingKind, TableWrite, Usual, task_name
from airflow_snowlineage.catalog.graph import to_writer
from airflow_snowlineage.catalog.table_writes import Run, TablePast
from airflow_snowlineage.catalog.usual import DAY, FEWEST, Series, overdue_since, usual_gap
from airflow_snowlineage.catalog.words import counted, listed
from airflow_snowlineage.lineage.accesses import reader_of
from airflow_snowlineage.lineage.model import Basis, Dataset, name_of, spell_parts
from airflow_snowlineage.lineage.rewrite import sources_of
from airflow_snowlineage.lineage.usage import Reader
from airflow_snowlineage.store.formulas import StoredFormulas

_STEADY = 3
"""A change is news only after this many writes that were alike."""


class TableCheck:
    """One table, whose writes since a time are judged, and always each writer's last."""

    def __init__(self, table: Dataset, past: TablePast, since: datetime, now: datetime) -> None:
        self.table, self.past, self._now = table, past, now
        self._by_writer: dict[Reader, list[Run]] = defaultdict(list)
        for run in past.runs:
            self._by_writer[run.who].append(run)
        self.regular = {who: own for who, own in self._by_writer.items() if len(own) > FEWEST}
        # A rebuild does away with whatever was wrong before it.
        rebuilt = max((n for n, run in enumerate(past.runs) if run.rebuilds), default=0)
        last_regular = max((own[-1].began for own in self.regular.values()), default=since)
        self.judged = [
            run
            for run in past.runs[rebuilt:]
            if run.ended >= min(since, last_regular) or run is self._by_writer[run.who][-1]
            if run.ended >= min(since, last_regular) or run.who in self.regular
        ]

    def writes(self, runs: Sequence[Run]) -> list[TableWrite]:
        """Return some of the table's runs, each with what is usual for it."""
        usual: dict[int, Usual | None] = {}
        for who in {run.who for run in runs}:
            counted_runs = [
                own for own in self._by_writer[who] if own.flows and own.rows is not None
            ]
            series = Series([(own.began, own.rows or 0) for own in counted_runs])
            wanted = set(map(id, runs))
            usual |= {
                id(own): series.usual(n) for n, own in enumerate(counted_runs) if id(own) in wanted
            }
        return [replace(run.shown(), usual=usual.get(id(run))) for run in runs]

    def of_rows(self) -> Iterator[Finding]:
        for run, write in zip(self.judged, self.writes(self.judged), strict=True):
            usual, rows = write.usual, write.rows
            if usual and rows is not None and write.is_unusual:
                if rows < usual.low and self._is_under_way(run):
                    continue
                kind = FindingKind.FEWER_ROWS if rows < usual.low else FindingKind.MORE_ROWS
                text = (
                    f"got {counted(rows, 'row')} at {self._time(run.began)}, and usually gets "
                    f"about {usual.rows:,} on a {run.began:%A}"
                )
                yield self._finding(kind, run.began, text, write)

    @property
    def is_known(self) -> bool:
        """Whether its last write has a count, and a past to compare that with."""
        filling = [run for run in self.judged if run.flows and run.who in self.regular]
        return bool(filling) and self.writes(filling[-1:])[0].usual is not None

    def of_writers(self, seen_until: Mapping[Reader, datetime]) -> Iterator[Finding]:
        """``seen_until`` says up to when each writer's writes would be on record."""
        for writer, query in self.past.failures:
            shown = TableWrite(
                query.started_at, query.ended_at, to_writer(writer), None, (query.query_id,)
            )
            when = self._time(shown.at)
            latest = self.past.runs[-1]
            is_empty = latest.rebuilds and not latest.flows and latest.who == reader_of(writer)
            harm = "was emptied and not refilled" if is_empty else "was not written"
            text = f"{harm}: a statement of {task_name(shown.writer)} failed at {when}"
            yield self._finding(FindingKind.FAILED, shown.at, text, shown)
        for run in self.judged:
            # Someone who has written it on other days is only an infrequent writer.
            is_new = self._by_writer[run.who][0].began > run.began - DAY / 2
            if self.regular and is_new and run.who not in self.regular:
                rows = "" if run.shown().rows is None else f" ({counted(run.rows or 0, 'row')})"
                stranger = f"{run.who}, who does not usually write it"
                text = f"was written at {self._time(run.began)}{rows} by {stranger}"
                yield self._finding(FindingKind.UNUSUAL_WRITER, run.began, text, run.shown())
        for who, runs in self.regular.items():
            due = overdue_since([run.began for run in runs], seen_until[who])
            # A writer that another has replaced is not missed.
            others = (own for own in self._by_writer.values() if own[0].began > runs[-1].began)
            if (
                due
                and not self.past.failures
                and not any(own[0].writer.dag_id or own[1:] for own in others)
            ):
                last = self._time(runs[-1].began)
                text = f"has not been written since {last}, and usually is by {self._time(due)}"
                yield self._finding(FindingKind.MISSING, due, text, runs[-1].shown())

    def of_sources(self) -> Iterator[Finding]:
        for run in (own for own in self.judged if own.flows and not own.presumed):
            runs = [
                own for own in self.regular.get(run.who, ()) if own.flows and own.began < run.began
            ]
            earlier = [_shape_of(own) for own in runs]
            is_steady = len(earlier) >= _STEADY and len(set(earlier[-_STEADY:])) == 1
            if is_steady and _shape_of(run) not in earlier:
                text = f"{_difference(runs[-1], run)} since {self._time(run.began)}"
                yield self._finding(FindingKind.CHANGED_SOURCES, run.began, text, run.shown())

    def of_formulas(self, stored: Sequence[StoredFormulas]) -> Iterator[Finding]:
        for run in (own for own in self.judged if own.who in self.regular):
            earlier = [own for own in stored if own.first < run.began and own.formulas.columns]
            new = (own for own in stored if run.began <= own.first <= run.ended)
            for now in (
                own.formulas for own in new if all(own.formulas != e.formulas for e in earlier)
            ):
                alike = [own for own in earlier if own.formulas.columns.keys() & now.columns.keys()]
                if not alike:
                    continue
                was = max(alike, key=lambda own: own.last).formulas
                # A number that a template puts in changes every day, and is no news.
                if min(own.first for own in alike if own.formulas == was) > run.began - 2.5 * DAY:
                    continue
                changes = [
                    f"{spell_parts((name,))}: {was.columns[name].text} → {formula.text}"
                    for name, formula in now.columns.items()
                    if name in was.columns and formula.text != was.columns[name].text
                ]
                if was.clauses is not None and now.clauses is not None:
                    changes += (f"adds {own.text}" for own in now.clauses if own not in was.clauses)
                    changes += (
                        f"drops {own.text}" for own in was.clauses if own not in now.clauses
                    )
                if changes:
                    text = f"has other SQL since {self._time(run.began)} ({listed(changes)})"
                    yield self._finding(FindingKind.CHANGED_FORMULA, run.began, text, run.shown())

    def of_order(self, source: TableCheck) -> Iterator[Finding]:
        """Find a write that read its source before that was loaded, as it does not usually."""
        for runs in self.regular.values():
            last = runs[-1]
            reads_it = any(source.table in sources_of(flow) for flow in last.flows)
            for loads in source.regular.values() if reads_it and last in self.judged else ():
                ends = [own.ended for own in loads]
                fresh = [
                    bisect_right(ends, earlier.began) < bisect_right(ends, later.began)
                    for earlier, later in pairwise(runs[-15:])
                ]
                after = ends[bisect_right(ends, last.began) :]
                is_just_after = after and after[0] - last.began < usual_gap(ends) / 2
                if is_just_after and all(fresh[:-1]) and not fresh[-1]:
                    text = (
                        f"was written at {self._time(last.began)}, before its source "
                        f"{name_of(source.table)} was loaded at {self._time(after[0])}"
                    )
                    yield self._finding(FindingKind.EARLY_READ, last.began, text, last.shown())

    def _is_under_way(self, run: Run) -> bool:
        """A run of several statements or mapped tasks may not have ended."""
        before = self._by_writer[run.who][-2]
        is_recent = self._now - run.ended < timedelta(hours=1)
        return is_recent and len(run.query_ids) < len(before.query_ids)

    def _time(self, at: datetime) -> str:
        return f"{at:%H:%M}" if at.date() == self._now.date() else f"{at:%Y-%m-%d %H:%M}"

    def _finding(self, kind: FindingKind, at: datetime, text: str, write: TableWrite) -> Finding:
        return Finding(kind, self.table, at, f"{name_of(self.table)} {text}.", write)


def _edges_of(run: Run) -> set[tuple[Dataset, str, str]]:
    """Leave out the target's name, which may be a build table's."""
    edges = (
        e for flow in run.flows for e in flow.edges if e.basis in (Basis.RECORDED, Basis.DIRECT)
    )
    return {(edge.source.dataset, edge.source.name, edge.target.name) for edge in edges}


def _tables_of(run: Run) -> set[Dataset]:
    return {table for flow in run.flows for table in sources_of(flow) - {flow.target}}


def _columns_of(run: Run) -> set[str]:
    return {name for flow in run.flows for name in flow.columns}


def _shape_of(run: Run) -> tuple[frozenset[object], ...]:
    return tuple(frozenset(part(run)) for part in (_tables_of, _columns_of, _edges_of))


def _difference(before: Run, run: Run) -> str:
    was, now = ({name_of(table) for table in _tables_of(own)} for own in (before, run))
    nouns = "is made from", "is no longer made from"
    if was == now:
        was, now = ({spell_parts((name,)) for name in _columns_of(own)} for own in (before, run))
        nouns = "gets", "no longer gets"
    if was == now:
        moved = {spell_parts((name,)) for _, _, name in _edges_of(before) ^ _edges_of(run)}
        return f"takes {listed(sorted(moved))} from other columns"
    parts = zip(nouns, (now - was, was - now), strict=True)
    return ", and ".join(f"{noun} {listed(sorted(names))}" for noun, names in parts if names)
