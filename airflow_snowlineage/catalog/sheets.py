"""Answers as CSV: a graph's own CSV with each edge's facts beside it, or the tasks to rerun."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Mapping, Sequence

from airflow_snowlineage.catalog.answers import Diff, Facts, Pair, Reruns, Shown, Trace
from airflow_snowlineage.catalog.lookup import name_of
from airflow_snowlineage.catalog.text import task_name
from airflow_snowlineage.formats.csv import spreadsheet_text, to_csv
from airflow_snowlineage.lineage.model import Graph

_FACTS = ("first_seen", "last_seen", "tasks")
_RERUN = ("order", "dag_id", "run_id", "task_id", "map_index", "at", "presumed", "read", "wrote")


def to_sheet(answer: Trace | Reruns | Diff | Shown, *, show_indirect: bool = False) -> str:
    graph = answer.graph
    match answer:
        case Reruns():
            return _write([_RERUN, *(map(spreadsheet_text, row) for row in _reruns(answer))])
        case Diff():
            changes = _changes(answer)
            cells = [changes[pair] for pair in graph.edges]
            return _beside(graph, (*_FACTS, "change", "reason"), cells)
        case Trace():
            facts = [*map(answer.facts.__getitem__, graph.edges)]
            facts += map(answer.indirect.__getitem__, graph.indirect)
            return _beside(graph, _FACTS, [_facts(each) for each in facts])
        case Shown():
            rows = [_facts(answer.facts[pair]) for pair in graph.edges]
            rows += [("", "", "")] * (len(graph.indirect) if show_indirect else 0)
            return _beside(graph, _FACTS, rows)


def _beside(graph: Graph, header: Sequence[str], cells: Sequence[Sequence[str]]) -> str:
    """There are cells for each edge, and then for each filter or join if those are wanted."""
    text = to_csv(graph, show_indirect=len(cells) > len(graph.edges))
    rows = csv.reader(io.StringIO(text, newline=""))
    pairs = zip(rows, (header, *cells), strict=True)
    return _write((*row, *map(spreadsheet_text, more)) for row, more in pairs)


def _changes(diff: Diff) -> Mapping[Pair, tuple[str, ...]]:
    return {
        **{pair: (*_facts(facts), "new", "") for pair, facts in diff.new.items()},
        **{pair: (*_facts(facts), "gone", "") for pair, facts in diff.gone.items()},
        **{
            pair: (*_facts(doubt.facts), "unconfirmed", doubt.reason)
            for pair, doubt in diff.unconfirmed.items()
        },
    }


def _reruns(reruns: Reruns) -> Iterable[tuple[str, ...]]:
    for order, rerun in enumerate(reruns.tasks, start=1):
        task = rerun.task
        yield (
            str(order),
            *(name or "" for name in (task.dag_id, task.run_id, task.task_id)),
            str(task.map_index) if task.map_index >= 0 else "",
            rerun.at.isoformat(),
            str(rerun.presumed).lower(),
            *(", ".join(map(name_of, datasets)) for datasets in (rerun.read, rerun.wrote)),
        )


def _facts(facts: Facts) -> tuple[str, ...]:
    tasks = ", ".join(map(task_name, facts.tasks))
    return facts.first_seen.isoformat(), facts.last_seen.isoformat(), tasks


def _write(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()
