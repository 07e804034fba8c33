"""Answers with their column edges merged into edges between tables. Pure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeVar

import msgspec

from airflow_snowlineage.catalog.answers import Facts, Pair, Shown, Trace, Writer
from airflow_snowlineage.catalog.facts import pair_order, strongest
from airflow_snowlineage.lineage.graph import table_level, whole_of
from airflow_snowlineage.lineage.model import WHOLE, Column

_Answer = TypeVar("_Answer", bound=Trace | Shown)


def by_table(answer: _Answer) -> _Answer:
    graph = table_level(answer.graph)
    answer = msgspec.structs.replace(answer, graph=graph, facts=_merged(answer.facts))
    if not isinstance(answer, Trace):
        return answer
    uses = _merged(
        {(read, Column(t, WHOLE)): facts for (read, t), facts in answer.indirect.items()}
    )
    retired = _merged(answer.retired)
    return msgspec.structs.replace(
        answer,
        start=msgspec.structs.replace(answer.start, column=whole_of(answer.start.column)),
        indirect={
            (read, table): uses[read, Column(table, WHOLE)] for read, table in graph.indirect
        },
        retired={pair: facts for pair, facts in retired.items() if pair not in graph.edges},
        frontier=tuple(dict.fromkeys(map(whole_of, answer.frontier))),
    )


def _merged(facts: Mapping[Pair, Facts]) -> dict[Pair, Facts]:
    groups = defaultdict(list)
    for (source, target), fact in facts.items():
        groups[whole_of(source), whole_of(target)].append(fact)
    return {pair: _merge(groups[pair]) for pair in sorted(groups, key=pair_order)}


def _merge(group: Sequence[Facts]) -> Facts:
    latest_first = sorted(group, key=lambda facts: facts.last_seen, reverse=True)
    tasks: dict[tuple[str | None, str | None], Writer] = {}
    for task in (task for facts in latest_first for task in facts.tasks):
        tasks.setdefault((task.dag_id, task.task_id), task)
    return msgspec.structs.replace(
        latest_first[0],
        evidence=strongest(facts.evidence for facts in group),
        first_seen=min(facts.first_seen for facts in group),
        tasks=tuple(tasks.values()),
    )
