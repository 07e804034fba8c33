"""A graph as CSV, one edge a row, safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from airflow_snowlineage.lineage.model import WHOLE, Column, Graph, Pair

_END = ("database", "schema", "object", "column", "kind")
HEADER = (*(f"source_{part}" for part in _END), *(f"target_{part}" for part in _END), "evidence")
_ACCOUNTS = ("source_account", "target_account")

# Where a spreadsheet would start a formula: at the start of the cell, or after a character at
# which another locale splits cells. The escapes are the full-width forms of the same signs.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def edge_rows(
    graph: Graph,
    show_indirect: bool = False,
    more_header: Sequence[str] = (),
    more: Callable[[Pair, bool], Sequence[str]] = lambda pair, indirect: (),
) -> Iterator[Sequence[str]]:
    """Give the header, then a row for each edge and filter, with ``more`` cells after its own.

    A whole object has an empty column, and a filter has the evidence "indirect".
    """
    rows = [(pair, why.value) for pair, why in graph.edges.items()]
    if show_indirect:
        rows += [((read, Column(table, WHOLE)), "indirect") for read, table in graph.indirect]
    yield *HEADER, *more_header, *(_ACCOUNTS if graph.with_account else ())
    for pair, evidence in rows:
        (ours, *source), (theirs, *target) = (_cells(graph, end) for end in pair)
        accounts = (ours, theirs) if graph.with_account else ()
        yield *source, *target, evidence, *more(pair, evidence == "indirect"), *accounts


def write_csv(rows: Iterable[Iterable[str]]) -> str:
    """With an apostrophe before whatever a spreadsheet would run as a formula."""
    text = io.StringIO()
    csv.writer(text).writerows([_FORMULA.sub("'", cell) for cell in row] for row in rows)
    return text.getvalue()


def _cells(graph: Graph, column: Column) -> tuple[str, ...]:
    dataset = column.dataset
    account, *parts = dataset.parts if dataset in graph.with_account else ("", *dataset.parts)
    database, schema, *rest = [""] * (3 - len(parts)) + parts
    return account, database, schema, ".".join(rest), column.name, graph.kinds.get(dataset, "")
