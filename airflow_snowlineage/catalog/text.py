"""Answers as text for a terminal. Pure."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from airflow_snowlineage.catalog.answers import (
    Diff,
    Facts,
    Pair,
    Reruns,
    Shown,
    Trace,
    Writer,
)
from airflow_snowlineage.catalog.coverage import counted
from airflow_snowlineage.catalog.levels import by_table
from airflow_snowlineage.catalog.lookup import name_of, printable
from airflow_snowlineage.catalog.times import spell_time
from airflow_snowlineage.catalog.tree import Branch, branches, draw
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset, Evidence, Graph
from airflow_snowlineage.store.records import AttemptKey

_TASKS_NAMED = 3


def to_text(answer: Trace | Reruns | Diff | Shown, *, list_columns: bool = False) -> str:
    """A table's tree is one of tables. ``list_columns`` adds the edges between their columns."""
    match answer:
        case Trace():
            sections = _trace(answer, list_columns)
        case Reruns():
            sections = _reruns(answer)
        case Diff():
            sections = _diff(answer)
        case Shown():
            sections = _shown(answer)
    blocks = ([*section] for section in (*sections, answer.coverage.notices))
    return "\n".join("".join(f"{printable(line)}\n" for line in block) for block in blocks if block)


def task_name(task: Writer | AttemptKey) -> str:
    return "outside Airflow" if task.dag_id is None else f"{task.dag_id}/{task.task_id}"


def _trace(trace: Trace, list_columns: bool) -> Iterator[Iterable[str]]:
    columns = trace.facts if list_columns else {}
    if trace.start.column.name == WHOLE:
        trace = by_table(trace)
    graph = trace.graph

    def label(branch: Branch) -> str:
        text = _node(graph, branch.node)
        return f"{text}  {_facts(trace.facts[branch.edge])}" if branch.edge else text

    lines = list(draw(branches(graph.edges, trace.start.column, trace.direction), label))
    if not graph.edges:
        lines.append(f"No column or table is known to be {trace.direction} of it.")
    yield lines
    yield _section("Edges:", (_edge(pair, facts) for pair, facts in columns.items()))
    yield _section(
        "Only filtered or joined on:",
        (
            f"{name_of(read)} by {name_of(written)}  {_facts(facts)}"
            for (read, written), facts in trace.indirect.items()
        ),
    )
    yield _section("Retired:", (_edge(pair, facts) for pair, facts in trace.retired.items()))


def _reruns(reruns: Reruns) -> Iterator[Iterable[str]]:
    what = f"{reruns.start.name} since {spell_time(reruns.since)}"
    if not reruns.tasks:
        yield [f"No task is known to have taken in {what}."]
        return
    lines = [f"Took in {what}, in rerun order:"]
    for number, rerun in enumerate(reruns.tasks, start=1):
        run = f"  run {rerun.task.run_id}" if rerun.task.run_id else ""
        mark = "  (presumed: judged by its last known edges)" if rerun.presumed else ""
        lines.append(f"{number:>3}. {task_name(rerun.task)}{_index(rerun.task)}{run}{mark}")
        lines.append(
            f"     {spell_time(rerun.at)}  {_datasets(rerun.read)} -> {_datasets(rerun.wrote)}"
        )
    yield lines


def _diff(diff: Diff) -> Iterator[Iterable[str]]:
    counts = f"{counted(len(diff.new), 'new edge')}, {len(diff.gone):,} gone"
    if diff.unconfirmed:
        counts += f", {len(diff.unconfirmed):,} not confirmed"
    yield [
        f"From {diff.before} to {diff.after}: {counts if diff.differs else 'no edge differs'}.",
        *(f"+ {_edge(pair, facts)}" for pair, facts in diff.new.items()),
        *(f"- {_edge(pair, facts)}" for pair, facts in diff.gone.items()),
        *(f"? {_arrow(pair)}  ({doubt.reason})" for pair, doubt in diff.unconfirmed.items()),
    ]


def _shown(shown: Shown) -> Iterator[Iterable[str]]:
    scope, graph = shown.scope, shown.graph
    names = zip(("DAG", "run", "task"), (scope.dag_id, scope.run_id, scope.task_id), strict=True)
    title = ", ".join(f"{noun} {name}" for noun, name in names if name) or "Every DAG"
    yield [f"{title}: {shown.status}", shown.explanation]

    into: dict[Dataset, list[Pair]] = {}
    for pair in sorted(graph.edges, key=lambda pair: (pair[1], pair[0])):
        into.setdefault(pair[1].dataset, []).append(pair)
    for dataset, pairs in into.items():
        order = {name: position for position, name in enumerate(graph.columns[dataset])}
        pairs.sort(key=lambda pair: order.get(pair[1].name, -1))
        tasks = dict.fromkeys(task for pair in pairs for task in shown.facts[pair].tasks)
        yield [
            f"{_node(graph, Column(dataset, WHOLE))}  {_tasks(tasks)}",
            *(
                f"  {target.name or '(whole)'} <- {name_of(source)}"
                + _doubt(graph.edges[source, target])
                for source, target in pairs
            ),
        ]
    yield _section(f"Attempts and queries of run {shown.run_id}:", _attempts(shown))
    if shown.changes:
        yield from _diff(shown.changes)


def _attempts(shown: Shown) -> Iterator[str]:
    lines: dict[AttemptKey, list[str]] = {attempt.key: [] for attempt in shown.attempts}
    for query in shown.queries:
        reason = f": {query.reason}" if query.reason else ""
        lines[query.key].append(f"  {query.query_id}  {query.state}{reason}")
    for attempt in shown.attempts:
        key = attempt.key
        state = "waiting" if attempt.waiting else "settled"
        gap = f", incomplete: {attempt.gap}" if attempt.gap else ""
        yield f"{key.task_id}{_index(key)}, try {key.try_number}: {state}{gap}"
        yield from lines[key]


def _section(title: str, lines: Iterable[str]) -> list[str]:
    indented = [f"  {line}" for line in lines]
    return [title, *indented] if indented else []


def _node(graph: Graph, node: Column) -> str:
    kind = graph.kinds.get(node.dataset, "table")
    notes = [kind] * (kind != "table") + ["incomplete"] * (node.dataset in graph.incomplete)
    return f"{name_of(node)} ({', '.join(notes)})" if notes else name_of(node)


def _edge(pair: Pair, facts: Facts) -> str:
    return f"{_arrow(pair)}  {_facts(facts)}"


def _arrow(pair: Pair) -> str:
    return f"{name_of(pair[0])} -> {name_of(pair[1])}"


def _facts(facts: Facts) -> str:
    retired = f", retired {spell_time(facts.retired_at)}" if facts.retired_at else ""
    seen = f"last seen {spell_time(facts.last_seen)}"
    return f"{_tasks(facts.tasks)}, {seen}{retired}{_doubt(facts.evidence)}"


def _tasks(tasks: Iterable[Writer]) -> str:
    names = list(dict.fromkeys(map(task_name, tasks)))
    more = f" and {len(names) - _TASKS_NAMED:,} more" if len(names) > _TASKS_NAMED else ""
    return f"[{', '.join(names[:_TASKS_NAMED])}{more}]"


def _doubt(evidence: Evidence) -> str:
    return "" if evidence is Evidence.RECORDED else f" ({evidence})"


def _index(task: Writer | AttemptKey) -> str:
    return f"[{task.map_index}]" if task.map_index >= 0 else ""


def _datasets(datasets: Iterable[Dataset]) -> str:
    return ", ".join(map(name_of, datasets))
