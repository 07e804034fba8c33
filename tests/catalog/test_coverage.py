"""An answer mentions a gap only if the gap could bear on it."""

import pytest

from airflow_snowlineage.store.accounts import Covers, add_span
from airflow_snowlineage.store.records import QueryState, Scope
from tests.catalog.warehouse import hour, replace, write

UNFINISHED = pytest.mark.parametrize(
    "how", [{"state": QueryState.PENDING}, {"state": QueryState.EXPIRED}, {"gap": "it was killed"}]
)


@pytest.fixture(autouse=True)
def pipelines(warehouse):
    warehouse.ran("shop/stage", write("RAW.X>STG.X", columns=("X", "Y"), at=1))
    warehouse.ran("shop/mart", write("STG.X>MART.X", at=2))
    warehouse.ran("hr/pay", write("STAFF.X>PAY.X", at=3))


def gaps(answer):
    return [notice for notice in answer.coverage.notices if notice.startswith("Edges may be")]


@UNFINISHED
def test_an_unrelated_task_is_not_mentioned(warehouse, catalog, how):
    warehouse.ran("hr/pay", at=5, **how)
    for answer in (
        catalog.downstream("raw.x"),
        catalog.upstream("mart"),
        catalog.reruns("raw.x", hour(0)),
        catalog.show("shop"),
        catalog.diff(hour(0), dag_id="shop"),
    ):
        assert answer.coverage.notices == (answer.coverage.summary,)
        assert answer.coverage.pending_attempts == answer.coverage.incomplete_attempts == 0
    for answer in (catalog.downstream("staff"), catalog.show(Scope()), catalog.diff(hour(0))):
        assert "(hr/pay)" in gaps(answer)[0]


@UNFINISHED
def test_a_reader_of_a_table_bears_on_what_is_downstream_of_any_column(warehouse, catalog, how):
    warehouse.ran("shop/mart", at=5, **how)
    assert "(shop/mart)" in gaps(catalog.downstream("stg.y"))[0]
    assert "(shop/mart)" in gaps(catalog.upstream("mart.x"))[0]
    assert not gaps(catalog.upstream("stg.x"))
    assert not gaps(catalog.downstream("mart.x"))


@UNFINISHED
def test_a_task_with_no_lineage_yet_could_bear_on_anything(warehouse, catalog, how):
    warehouse.ran("new/task", at=5, **how)
    for answer in (catalog.downstream("mart.x"), catalog.reruns("mart.x", hour(4))):
        assert "(new/task)" in gaps(answer)[0]
    assert not gaps(catalog.reruns("mart.x", hour(6)))
    assert not gaps(warehouse.seen_by("shop").downstream("mart.x"))


def test_a_later_run_in_full_makes_up_for_a_gap_but_not_in_the_rerun_list(warehouse, catalog):
    warehouse.ran("shop/mart", at=5, gap="it was killed")
    warehouse.ran("shop/mart", at=6, map_index=1)
    assert gaps(catalog.downstream("raw.x"))
    warehouse.ran("shop/mart", write("STG.X>MART.X", at=7))
    assert not gaps(catalog.downstream("raw.x"))
    assert gaps(catalog.downstream("raw.x", as_of=hour(6.5)))
    assert gaps(catalog.reruns("stg.x", hour(4)))


def test_a_record_that_was_cut_short_counts_until_its_table_is_rebuilt(warehouse, catalog):
    warehouse.ran("hr/pay", write(into="PAY", columns=("X",), incomplete=True, at=5))
    assert gaps(catalog.downstream("raw.x")), "it may have lost any source"
    assert gaps(catalog.upstream("pay.x"))
    assert not gaps(catalog.upstream("mart.x"))
    warehouse.ran("hr/pay", replace("STAFF.X>PAY.X", at=6))
    assert not gaps(catalog.downstream("raw.x"))


def test_the_line_of_coverage_says_whose_writes_it_has(warehouse, catalog):
    span = "from 2026-03-01 01:00 to 03:00 UTC"
    assert f"writes by Airflow's tasks only, {span}" in catalog.upstream("mart").coverage.summary
    assert "DAGs that you may read" in warehouse.seen_by("shop").upstream("mart").coverage.summary
    warehouse.ran(None, write("RAW.X>COPY.X", at=2))
    assert f"Covers writes, {span}" in catalog.upstream("mart").coverage.summary
    for end, words in (
        (2, "covered from 2026-03-01 00:00 to 02:00 UTC"),
        (4, "by all tasks and users"),
    ):
        with warehouse.store.writing() as conn:
            add_span(conn, Covers.WRITES, "acme", hour(0), hour(end))
        assert words in catalog.upstream("mart").coverage.summary
