import csv
import io

import pytest

from airflow_snowlineage.formats.csv import edge_rows, write_csv
from airflow_snowlineage.lineage.model import Column, Dataset, Space
from tests.formats.graphs import EVERYTHING, column, graph_of


def rows_of(graph, **how):
    return list(csv.DictReader(io.StringIO(write_csv(edge_rows(graph, **how)), newline="")))


def test_each_edge_is_a_row():
    assert write_csv(edge_rows(EVERYTHING)).splitlines()[1:] == [
        "DB,S,RAW,ID,table,DB,S,V,ID,view,proven",
        "DB,S,RAW,PRICE,table,DB,S,MART,TOTAL,table,unresolved",
        "DB,S,RAW,QTY,table,DB,S,V,N,view,parsed",
        "DB,S,RAW,,stage,DB,S,RAW,,table,recorded",
        "DB,S,V,ID,view,DB,S,MART,ID,table,recorded",
        "DB,S,V,N,view,DB,S,MART,TOTAL,table,recorded",
    ]


def test_influence_is_listed_on_request():
    rows = [r for r in rows_of(EVERYTHING, show_indirect=True) if r["evidence"] == "indirect"]
    assert [(r["source_column"], r["target_object"]) for r in rows] == [
        ("KEY", "MART"),
        ("STATUS", "MART"),
    ]


def test_a_location_is_an_object_with_no_database():
    bucket = Column(Dataset(("s3://bucket/a.b",), Space.LOCATION), "")
    (row,) = rows_of(graph_of([(bucket, column("T"))]))
    assert (row["source_database"], row["source_object"]) == ("", "s3://bucket/a.b")


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("+A", "'+A"),
        ("-A", "'-A"),
        ("@SUM(A1)", "'@SUM(A1)"),
        (" =A", "' =A"),
        ("＝A", "'＝A"),
        ("\t=A", "'\t'=A"),
        ("A;=B", "A;'=B"),
        ('A-B, "C"\nD', 'A-B, "C"\nD'),
    ],
)
def test_no_name_becomes_a_formula(name, cell):
    (row,) = rows_of(graph_of([(column(name, name), column("T", "X"))]))
    assert row["source_object"] == row["source_column"] == cell
