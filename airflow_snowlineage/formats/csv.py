"""A graph as CSV, one edge a row, safe to open in a spreadsheet."""

from __future__ import annotations

import csv
import io
import re

from airflow_snowlineage.lineage.model import WHOLE, Column, Graph

_END = ("database", "schema", "object", "column", "kind")
HEADER = (*(f"source_{part}" for part in _END), *(f"target_{part}" for part in _END), "evidence")

# Where a spreadsheet would start a formula: at the start of the cell, or after a character at
# which another locale splits cells. The escapes are the full-width forms of the same signs.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def to_csv(graph: Graph, show_indirect: bool = False) -> str:
    """Every edge. A whole object has an empty column; influence has the evidence "indirect"."""
    rows = [(source, target, why.value) for (source, target), why in graph.edges.items()]
    if show_indirect:
        rows += [(source, Column(target, WHOLE), "indirect") for source, target in graph.indirect]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(HEADER)
    for source, target, evidence in rows:
        cells = (*_cells(graph, source), *_cells(graph, target), evidence)
        writer.writerow(map(spreadsheet_text, cells))
    return text.getvalue()


def spreadsheet_text(cell: str) -> str:
    """Put an apostrophe before whatever a spreadsheet would run as a formula."""
    return _FORMULA.sub("'", cell)


def _cells(graph: Graph, column: Column) -> tuple[str, ...]:
    parts = column.dataset.parts
    database, schema, *rest = ("",) * (3 - len(parts)) + parts
    return database, schema, ".".join(rest), column.name, graph.kinds.get(column.dataset, "")
