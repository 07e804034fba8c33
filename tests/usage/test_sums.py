"""How exported rows are summed into readings."""

from datetime import datetime
from itertools import permutations

import pytest

from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.lineage.usage import ReadSums
from tests.usage.rows import read, rebuild, stage_and_table_of_one_id, write


def summed(rows):
    sums = ReadSums()
    for row in rows:
        sums.add(
            parse_row(row | {"QUERY_START_TIME": datetime.fromisoformat(row["QUERY_START_TIME"])})
        )
    return sorted((reading.dataset.parts[-1], reading.queries) for reading in sums), sums.queries


def of_temporary_table(row):
    for cell in ("OBJECTS_MODIFIED", "DIRECT_OBJECTS_ACCESSED", "OBJECT_MODIFIED_BY_DDL"):
        entries = row.get(cell, [])
        for entry in entries if isinstance(entries, list) else [entries]:
            if entry["objectName"] == "D.S.T":
                entry["objectId"] = 7
    return row | {"SESSION_ID": "1"}


def test_every_row_of_a_query_counts_and_a_repeated_row_does_not():
    of_a, of_b = read("A.X", QUERY_ID="q"), read("B.X", QUERY_ID="q")
    assert summed([of_a, of_b, of_a]) == ([("A", 1), ("B", 1)], 1)


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_a_select_from_a_temporary_table_reads_its_sources_in_any_order_of_rows(order):
    rows = [rebuild("T", X="A.X") | {"IS_TEMPORARY": "true"}, write("T", X="B.X"), read("T.X")]
    assert summed(of_temporary_table(rows[n]) for n in order) == ([("A", 1), ("B", 1)], 3)


def test_a_temporary_table_that_nobody_selects_from_reads_nothing():
    created = rebuild("T", X="A.X") | {"IS_TEMPORARY": "true"}
    assert summed([of_temporary_table(created)]) == ([], 0)


def test_a_temporary_stage_does_not_hide_a_table_that_has_its_id():
    assert summed(stage_and_table_of_one_id()) == ([("T", 1)], 1)
