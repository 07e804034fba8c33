"""Known SQL tells a column that only gives values from one that also decides rows."""

import pytest

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.store.database import Store
from tests.collect.commands import run
from tests.history.exports import json_lines
from tests.usage.conftest import april as april
from tests.usage.conftest import url as url
from tests.usage.rows import month, read, write

COPY = "insert into b (x, y) select x, y from a"
# Each writes B from A. With True, A.Y may decide the rows of B.
CASES = {
    "only selected": ([COPY], False),
    "another column filters": ([f"{COPY} where x > 0"], False),
    "filter": ([f"{COPY} where y <> ''"], True),
    "join": (["insert into b (x, y) select a.x, a.y from a join c on a.y = c.y"], True),
    "group": (["insert into b (x, y) select sum(x), y from a group by 2"], True),
    "distinct": (["insert into b (x, y) select distinct x, y from a"], True),
    "an earlier write filters": ([f"{COPY} where y <> ''", COPY], True),
    "filter after a temporary table": (
        [
            "create temporary table work as select x, y as z from a",
            "insert into b (x, y) select x, z from work where z <> ''",
        ],
        True,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_impact_keeps_possible_reach_only_where_a_column_may_decide_rows(world, case):
    statements, may_decide = CASES[case]
    world.task(*statements, "create table d as select x from b")
    world.poll()
    possible = Catalog(world.store).impact(f"{world.database}.s.a.y").possible_tables
    assert [table.parts[-1] for table in possible] == ["D"] * may_decide


@pytest.mark.parametrize(
    ("texts", "is_on", "idle"),
    [
        ([COPY], True, {"A": ("Y",), "B": ("Y",)}),
        ([COPY], False, {"B": ("Y",)}),
        ([f"{COPY} where y <> ''"], True, {"B": ("Y",)}),
        ([f"{COPY} where y <> ''", COPY], True, {"B": ("Y",)}),
        (["not sql", COPY], True, {"B": ("Y",)}),
    ],
)
def test_unused_lists_a_column_that_only_feeds_an_unread_one(april, url, texts, is_on, idle):
    rows = [*month(), write("A", X="RAW.X", Y="RAW.Y"), read("B.X", day=5)]
    rows += (write("B", X="A.X", Y="A.Y", day=2) | {"QUERY_TEXT": text} for text in texts)
    env = {"AIRFLOW__SNOWLINEAGE__FORMULAS": str(is_on)}
    run(url, "load", "-", "--account", "sandbox", input=json_lines(rows), env=env)
    with Store.open(url) as store:
        columns = Catalog(store).unused().columns
    assert {table.parts[-1]: names for table, names in columns.items()} == idle
