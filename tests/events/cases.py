"""The outside cases, as writes and as the edges that must arrive."""

import json

from airflow_snowlineage.cli.inputs import Inputs
from airflow_snowlineage.formats.openlineage.names import identify, storable
from airflow_snowlineage.lineage.graph import build_graph
from airflow_snowlineage.lineage.model import Dataset, Evidence, Sources
from airflow_snowlineage.lineage.run_view import Timeline
from airflow_snowlineage.lineage.statements import extract


def writes_in(path):
    timeline = Timeline()
    for row in Inputs((str(path),), None, None).rows():
        timeline.add(extract(row))
    return list(timeline.writes())


def expected_edges(path):
    """The labelled combined edges, and the unresolved ones, which the labels leave out."""
    graph = build_graph((write.flow for write in writes_in(path)), Sources.COMBINED)
    ours = {
        pair: evidence for pair, evidence in graph.edges.items() if pair[0].name and pair[1].name
    }
    expected = {tuple(_sent(c.dataset, c.name) for c in pair) for pair in ours}
    labels = json.loads(path.with_suffix(".expected.json").read_text())
    if "combined" in labels:
        expected = {
            tuple(_sent(c.dataset, c.name) for c in pair)
            for pair, evidence in ours.items()
            if evidence is Evidence.UNRESOLVED
        }
        expected |= labelled(labels["combined"])
    return expected


def labelled(pairs):
    return {tuple(_sent(Dataset(tuple(end[:-1])), end[-1]) for end in pair) for pair in pairs}


def _sent(dataset, column):
    return identify(dataset, "")[1], storable(column)


def arrived(marquez, namespace):
    """Marquez's edges, in the same form."""
    return {
        tuple((column.dataset, column.name) for column in pair)
        for pair in marquez.column_edges(namespace)
    }
