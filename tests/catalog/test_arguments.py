from datetime import date

import pytest

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.store.records import Scope
from tests.catalog.warehouse import hour, write


@pytest.fixture(autouse=True)
def _two_days(warehouse):
    warehouse.ran("etl/load", write("A.X>B.X", at=2), run="one")
    warehouse.ran("etl2/load", write("C.X>B.X", at=26), run="two")


def test_python_takes_what_the_command_takes(catalog):
    for day in ("2026-03-01", date(2026, 3, 1)):
        assert len(catalog.upstream("b.x", "BASE", as_of=day).graph.edges) == 1
    assert catalog.reruns("a", "2026-03-01T01:00") == catalog.reruns("a", hour(1))
    assert catalog.show("etl") == catalog.show(Scope("etl"))
    assert len(catalog.diff(date(2026, 3, 2), date(2026, 3, 2)).new) == 1


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda catalog: catalog.upstream("b", "bse"), "sources is 'bse'"),
        (lambda catalog: catalog.show("etl", None), "sources is None"),
        (lambda catalog: catalog.upstream("b", as_of="soon"), "'soon' is not a time"),
        (lambda catalog: catalog.reruns("a", 6), "6 is not a time"),
        (lambda catalog: catalog.upstream("b", depth="2"), "the depth is '2'"),
        (lambda catalog: catalog.upstream(None), "None is not a name"),
        (lambda catalog: catalog.show(("etl", "one")), "cannot be the ID"),
    ],
)
def test_anything_else_is_an_input_error(catalog, ask, words):
    with pytest.raises(InputError, match=words):
        ask(catalog)


def test_a_hidden_dag_is_neither_found_nor_suggested(warehouse):
    with pytest.raises(InputError, match=r"'etl2' is on record. Did you mean 'etl'\?"):
        warehouse.seen_by("etl").diff(hour(0), dag_id="etl2")


def test_a_dag_whose_runs_are_pruned_can_be_compared_by_time(warehouse, catalog):
    warehouse.prune(100)
    assert len(catalog.diff(hour(0), dag_id="etl", task_id="load").new) == 1
