import json

from airflow_snowlineage.formats.json import graph_document, to_json
from airflow_snowlineage.lineage.model import Column, Dataset
from tests.formats.graphs import EVERYTHING, column, graph_of


def end(table, name=None, space="relation"):
    return {"name": ["DB", "S", table], "space": space, "column": name}


def test_edges_join_columns_and_only_an_unknown_way_is_unresolved():
    edges = graph_document(EVERYTHING)["edges"]
    assert [(e["source"][2:], e["target"][2:], e["resolved"], e["evidence"]) for e in edges] == [
        (["RAW", "ID"], ["V", "ID"], True, "proven"),
        (["RAW", "PRICE"], ["MART", "TOTAL"], False, "unresolved"),
        (["RAW", "QTY"], ["V", "N"], True, "parsed"),
        (["V", "ID"], ["MART", "ID"], True, "recorded"),
        (["V", "N"], ["MART", "TOTAL"], True, "recorded"),
    ]


def test_whole_objects_and_influence_stay_apart_from_the_edges():
    document = graph_document(EVERYTHING)
    assert document["object_edges"] == [
        {
            "source": end("RAW", space="stage"),
            "target": end("RAW"),
            "resolved": True,
            "evidence": "recorded",
        }
    ]
    assert document["indirect"] == [
        {"source": end("FILTER", "KEY"), "target": end("MART")},
        {"source": end("V", "STATUS"), "target": end("MART")},
    ]


def test_datasets_keep_their_columns_in_table_order():
    assert graph_document(EVERYTHING)["datasets"][1] == {
        "name": ["DB", "S", "MART"],
        "space": "relation",
        "kind": "table",
        "columns": ["TOTAL", "ID"],
        "incomplete": True,
    }


def test_edges_sort_as_lists_even_when_names_differ_in_length():
    short = Column(Dataset(("DB", "S")), "Z")
    graph = graph_of([(short, column("T", "X")), (column("A", "X"), column("T", "X"))])
    sources = [edge["source"] for edge in graph_document(graph)["edges"]]
    assert sources == [["DB", "S", "A", "X"], ["DB", "S", "Z"]]


def test_the_text_is_the_document():
    for graph in (EVERYTHING, graph_of([]), graph_of([(column("売", '"\n'), column("B", "X"))])):
        assert json.loads(to_json(graph)) == graph_document(graph)
