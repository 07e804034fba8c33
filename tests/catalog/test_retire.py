from datetime import timedelta

import pytest
from sqlalchemy import func, select

from airflow_snowlineage.catalog.words import parse_time
from airflow_snowlineage.lineage.model import Effect, Sources
from airflow_snowlineage.store.records import Scope
from airflow_snowlineage.store.tables import flows, links, observations, writers
from tests.catalog.warehouse import arrows, column, facts_of, hour, replace, through_view, write


def count(warehouse, table):
    with warehouse.store.reading() as conn:
        return conn.scalar(select(func.count()).select_from(table))


def test_a_branch_that_did_not_run_is_not_a_removed_edge(warehouse, catalog):
    warehouse.ran("etl/t", write("MONTH_END.X>B.X", at=1))
    warehouse.ran("etl/t", write("DAILY.X>B.X", at=900))
    trace = catalog.upstream("b.x")
    assert arrows(trace) == {"MONTH_END.X>B.X", "DAILY.X>B.X"}
    assert facts_of(trace, "MONTH_END.X>B.X").last_seen == hour(1)


@pytest.mark.parametrize("effect", [Effect.REPLACE, Effect.DROP])
def test_a_later_replace_or_drop_of_the_target_retires(warehouse, catalog, effect):
    warehouse.ran("other/clean", write(into="B", effect=effect, at=2))
    warehouse.ran("etl/t", write("A.X>B.X", filters=["A.KEY"], at=1), write("B.X>C.X", at=1.5))
    trace = catalog.upstream("c.x")
    assert arrows(trace) == {"B.X>C.X", "A.X>C.X"}
    assert facts_of(trace, "A.X>C.X").through == ("DB.S.B",)
    assert {facts.retired_at for facts in trace.retired.values()} == {hour(2)}
    assert "1 retired edge" in trace.coverage.notices[0]
    assert [table.parts[-1] for _, table in catalog.downstream("a.key").indirect] == ["C"]
    assert arrows(catalog.upstream("c.x", as_of=hour(1.9))) == {"A.X>B.X", "B.X>C.X"}


def test_hops_end_with_their_view_and_not_with_a_reader(warehouse, catalog):
    warehouse.ran("etl/t", through_view("A.X", "V.X", "B.X", at=1))
    warehouse.ran("etl/u", replace("Z.X>B.X", at=2))
    assert arrows(catalog.downstream("a.x")) == {"A.X>V.X"}
    assert arrows(catalog.show(Scope("etl"))) == {"A.X>V.X", "Z.X>B.X"}

    warehouse.ran("etl/t", through_view("A.X", "V.X", "B.X", at=3))
    warehouse.ran("etl/define", write(into="V", effect=Effect.DROP, at=4))
    assert arrows(catalog.upstream("b.x")) == {"Z.X>B.X", "V.X>B.X", "A.X>B.X"}
    assert arrows(catalog.upstream("b.x", Sources.BASE)) == {"Z.X>B.X", "A.X>B.X"}


def test_evidence_comes_from_current_records_only(warehouse, catalog):
    warehouse.ran("etl/t", write("A.X>B.X", at=1))
    warehouse.ran("etl/t", replace("A.X>B.X:unresolved", at=2))
    assert catalog.upstream("b.x").graph.edges[column("A.X"), column("B.X")] == "unresolved"


def test_as_of_survives_pruning_for_an_edge_that_came_back(warehouse, catalog):
    for day, source in enumerate("AZA"):
        for at in range(24 * day, 24 * day + 24, 4):
            warehouse.ran("etl/t", replace(f"{source}.X>B.X", at=at))
    days = [parse_time(f"2026-03-0{day}", end_of_day=True) for day in (1, 2, 3)]
    before = [catalog.upstream("b.x", as_of=day) for day in days]
    assert [arrows(trace) for trace in before] == [{"A.X>B.X"}, {"Z.X>B.X"}, {"A.X>B.X"}]

    warehouse.prune(before=30)
    warehouse.prune(before=100)
    assert count(warehouse, observations) == 6
    assert [catalog.upstream("b.x", as_of=day) for day in days] == before
    assert "pruning has kept only" in " ".join(
        catalog.upstream("b.x", as_of=hour(30)).coverage.notices
    )
    assert not catalog.upstream("b.x", as_of=hour(0) - timedelta(seconds=1)).graph.edges


def test_a_repeat_adds_an_observation_and_no_edges(warehouse):
    warehouse.ran("etl/t", write("A.X>B.X", "A.Y>B.Y", at=0))
    others = (flows, links, writers)
    once = [count(warehouse, table) for table in others]
    for at in range(1, 5):
        warehouse.ran("etl/t", write("A.X>B.X", "A.Y>B.Y", at=at))
    assert [count(warehouse, table) for table in others] == once
    assert (once[0], count(warehouse, observations)) == (1, 5)
