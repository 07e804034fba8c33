"""A trace as a tree. Pure, and without recursion, since a chain can be thousands long."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from airflow_snowlineage.catalog.answers import Pair
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset


@dataclass
class Branch:
    node: Column
    edge: Pair | None = None
    """None for the root, and for a column listed under its own dataset."""
    children: list[Branch] = field(default_factory=list)
    repeats: bool = False
    """The node's children are listed where it first appears."""


def branches(edges: Iterable[Pair], start: Column, direction: str) -> Branch:
    """Each node is opened once, at the place nearest the root."""
    near = 1 if direction == "upstream" else 0
    leaving: dict[Dataset, dict[str, list[Pair]]] = defaultdict(lambda: defaultdict(list))
    for pair in edges:
        leaving[pair[near].dataset][pair[near].name].append(pair)

    def children(branch: Branch) -> list[Branch]:
        dataset, name = branch.node.dataset, branch.node.name
        by_name = leaving[dataset]
        pairs = by_name.get(name, [])
        if name != WHOLE and (branch.edge or branch.node == start):
            pairs = [*pairs, *by_name.get(WHOLE, [])]
        found = [Branch(pair[1 - near], pair) for pair in pairs]
        if name == WHOLE:
            others = (Column(dataset, other) for other in by_name if other != WHOLE)
            found += (Branch(column) for column in others if column not in opened)
        return found

    root = Branch(start)
    opened, queue = {start}, deque([root])
    while queue:
        branch = queue.popleft()
        branch.children = children(branch)
        for child in branch.children:
            if child.node in opened:
                child.repeats = bool(leaving[child.node.dataset].get(child.node.name))
            else:
                opened.add(child.node)
                queue.append(child)
    return root


def draw(root: Branch, label: Callable[[Branch], str]) -> Iterator[str]:
    stack = [(root, "", "")]
    while stack:
        branch, own, inherited = stack.pop()
        yield f"{own}{label(branch)}{'  (continued elsewhere)' if branch.repeats else ''}"
        for position, child in enumerate(reversed(branch.children)):
            joint, below = ("├── ", "│   ") if position else ("└── ", "    ")
            stack.append((child, inherited + joint, inherited + below))
