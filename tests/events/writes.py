"""Short ways to write down lineage: a column is ``"TABLE.COLUMN"``, in DB.S."""

from datetime import UTC, datetime, timedelta

from airflow_snowlineage.lineage.model import Basis, Column, Dataset, Edge, Field, Flow, Write

T0 = datetime(2025, 3, 1, 12, tzinfo=UTC)


def table(name):
    return Dataset(("DB", "S", name))


def column(text):
    if isinstance(text, Column):
        return text
    name, _, field = text.partition(".")
    return Column(table(name), field)


def edge(source, target, basis=Basis.RECORDED):
    return Edge(column(source), column(target), basis)


def write(target, *edges, minute=0, indirect=(), **more):
    flow = Flow(
        table(target) if isinstance(target, str) else target,
        edges=frozenset(edges),
        indirect=frozenset(map(column, indirect)),
        **more,
    )
    return Write(flow, T0 + timedelta(minutes=minute), (f"query-{minute}",))


def fields(text):
    """``"A B:NUMBER"`` is a TEXT column and a NUMBER column."""
    parts = (item.partition(":") for item in text.split())
    return tuple(Field(name, kind or "TEXT") for name, _, kind in parts)


def pairs(*texts):
    """``"A.X > B.Y"``, in the form that ``column_edges`` gives."""
    ends = ((column(end.strip()) for end in text.split(">")) for text in texts)
    return {tuple((".".join(c.dataset.parts), c.name) for c in pair) for pair in ends}
