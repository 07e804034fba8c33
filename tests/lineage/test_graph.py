import pytest

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage import graph as graphs
from airflow_snowlineage.lineage.graph import build_graph, table_level
from airflow_snowlineage.lineage.lookup import GraphNames, resolve
from airflow_snowlineage.lineage.model import spell_parts
from tests.lineage.history import arrows, graph_of, rows_of, short, writes_of

ROWS = rows_of(
    [
        {"write": "RAW", "columns": {"A": "", "B": ""}, "reads": "stage:IN"},
        {"write": "MID", "columns": {"Z": "RAW.A", "B": "RAW.B", "N": ""}, "reads": "KEYS.K"},
        {"write": "TOP", "columns": {"A": "MID.Z", "B": "MID.B OTHER.B"}},
        {"write": "MID", "columns": {"Z": "TOP.A"}},
        {"write": "stage:OUT", "reads": "TOP"},
    ]
)


def focus(graph, parts, *options):
    return graphs.focus(graph, [resolve(GraphNames(graph), spell_parts(parts)).column], *options)


@pytest.mark.parametrize(
    ("name", "depth", "direction", "expected"),
    [
        ("TOP.B", None, "upstream", "IN -> RAW, MID.B -> TOP.B, OTHER.B -> TOP.B, RAW.B -> MID.B"),
        ("TOP.B", 1, "both", "MID.B -> TOP.B, OTHER.B -> TOP.B, TOP -> OUT"),
        ("RAW.A", None, "downstream", "MID.Z -> TOP.A, RAW.A -> MID.Z, TOP -> OUT, TOP.A -> MID.Z"),
        ("MID.N", None, "both", ""),
        ("IN", 2, "downstream", "IN -> RAW, RAW.A -> MID.Z, RAW.B -> MID.B"),
        ("MID", 1, "upstream", "RAW.A -> MID.Z, RAW.B -> MID.B, TOP.A -> MID.Z"),
    ],
)
def test_focus(name, depth, direction, expected):
    graph = focus(graph_of(ROWS), ("DB", "S", *name.split(".")), depth, direction)
    assert ", ".join(arrows(graph)) == expected
    assert set(graph.kinds) == set(graph.columns)
    for column in (end for pair in graph.edges for end in pair):
        assert column.name in ("", *graph.columns[column.dataset])


def test_focus_keeps_only_the_columns_and_filters_on_the_way():
    graph = focus(graph_of(ROWS), ("DB", "S", "MID", "B"), 1, "upstream")
    columns = {dataset.parts[-1]: names for dataset, names in graph.columns.items()}
    assert columns == {"KEYS": ("K",), "MID": ("B",), "RAW": ("B",)}


@pytest.mark.parametrize(("parts", "hint"), [(("TOPP",), "S.TOP"), (("MID", "z"), "S.MID.Z")])
def test_an_unknown_name_gets_suggestions(parts, hint):
    with pytest.raises(InputError, match=f"Did you mean:\n  DB.{hint}"):
        focus(graph_of(ROWS), ("DB", "S", *parts))


def test_table_level_keeps_the_strongest_evidence():
    columns = {"A": "view:V.A view:W.A / S.A R.A", "B": "S.B"}
    graph = table_level(graph_of(rows_of([{"write": "T", "columns": columns, "reads": "S.K Q.K"}])))
    assert arrows(graph) == ["R ?> T", "S -> T", "V -> T", "W -> T"]
    assert [short(column) for column, _ in graph.indirect] == ["Q"]


def test_the_order_of_flows_changes_nothing_and_columns_keep_the_table_s():
    flows = [write.flow for write in writes_of(ROWS)]
    graph = build_graph(flows)
    assert repr(graph) == repr(build_graph(flows[::-1] * 2))
    assert ("Z", "B", "N") in graph.columns.values()


@pytest.mark.parametrize("name", ["MID", "S.MID", "MID.B", "S.MID.B"])
def test_focus_takes_any_end_of_a_name_that_fits_one_thing(name):
    graph, parts = graph_of(ROWS), tuple(name.split("."))
    assert focus(graph, parts) == focus(graph, ("DB", "S", *parts[parts.index("MID") :]))


def test_focus_lists_what_a_shared_end_could_be():
    with pytest.raises(InputError, match=r"B fits 4 names. Give more.*\n  DB\.S\.MID\.B\n"):
        focus(graph_of(ROWS), ("B",))
