"""Rows that others published, and cases labelled apart from this code."""

import json
from datetime import datetime

import pytest

from airflow_snowlineage.lineage.model import WHOLE, Evidence, Sources
from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.lineage.statements import extract
from tests.lineage.history import arrows, graph_of
from tests.support.shared import shared_files


def rows_in(path):
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    for row in rows:
        started = row["QUERY_START_TIME"]
        row["QUERY_START_TIME"] = datetime.strptime(started, "%Y-%m-%d %H:%M:%S.%f %z")
    return rows


@pytest.mark.parametrize(
    "path", [*shared_files("cases/*/*.jsonl"), *shared_files("histories/*.jsonl")]
)
def test_case_comes_out_exactly(path):
    views = json.loads(path.with_suffix(".expected.json").read_text(encoding="utf-8"))
    for view, expected in views.items():
        edges = [
            [[*end.dataset.parts, end.name] for end in pair]
            for pair, evidence in graph_of(rows_in(path), view).edges.items()
            if evidence is not Evidence.UNRESOLVED and WHOLE not in (end.name for end in pair)
        ]
        assert sorted(edges) == sorted(expected), view


@pytest.mark.parametrize("path", shared_files("samples/*.jsonl"))
def test_sample_converts_and_shows_no_mark(path):
    assert any(extract(parse_row(row)).changes_anything for row in rows_in(path))
    for view in Sources:
        for dataset, columns in graph_of(rows_in(path), view).columns.items():
            assert "TRUNCATED" not in (*dataset.parts, *columns)


@pytest.mark.parametrize("path", shared_files("samples/real-*.jsonl"))
def test_every_real_row_about_data_changes_something(path):
    for row in rows_in(path):
        assert extract(parse_row(row)).changes_anything


def test_a_real_row_has_its_thirteen_edges(shared):
    graph = graph_of(rows_in(shared / "samples/real-metaphor-column-lineage.jsonl"))
    assert len(graph.edges) == 13


def test_every_documented_cut_is_flagged(shared):
    rows = rows_in(shared / "samples/docs-truncated.jsonl")
    assert [extract(parse_row(row)).shape.incomplete for row in rows] == [True] * 4


def test_the_documented_movement_between_stages(shared):
    graph = graph_of(rows_in(shared / "samples/docs-stage-movement.jsonl"))
    assert arrows(graph) == [
        *("S1 -> T1", "S1 -> T3", "T1 -> T2"),
        *("T1 -> T4", "T1 -> T6", "T1.CONTENT -> S2", "T6 -> T7"),
    ]


def test_real_renames_and_swaps_read_the_same_in_both_formats(shared):
    rows = rows_in(shared / "samples/real-datahub-rename-swap.jsonl")
    shapes = [extract(parse_row(row)).shape for row in rows]
    assert [shape.ddl.action for shape in shapes] == ["rename", "rename", "swap", "swap"]
    assert shapes[0::2] == shapes[1::2]
