import pytest

from airflow_snowlineage.catalog.render import to_document
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.model import Effect
from airflow_snowlineage.store.records import QueryState, Scope
from tests.catalog.warehouse import arrows, hour, replace, through_view, write


def test_the_last_two_runs(warehouse, catalog):
    warehouse.ran("etl/t", write("A.X>B.X", "NEW.Y>B.Y", at=3), run="a")
    warehouse.ran("etl/t", write("A.X>B.X", "OLD.Y>B.Y", at=2), run="z")
    warehouse.ran("etl/t", write("A.X>B.X", "OLD.Y>B.Y", at=1), run="m")
    diff = catalog.diff(dag_id="etl")
    assert (diff.before, diff.after) == ("z", "a")
    assert (arrows(diff.new), arrows(diff.gone)) == ({"NEW.Y>B.Y"}, {"OLD.Y>B.Y"})
    assert not catalog.diff("m", "z", dag_id="etl").differs
    changes = catalog.show(Scope("etl", "a"), changes=True).changes
    assert to_document(changes) == to_document(diff)
    assert catalog.show(Scope("etl", "m"), changes=True).changes is None


def test_an_edge_that_moved_to_another_task_is_no_change(warehouse, catalog):
    warehouse.ran("etl/old_name", write("A.X>B.X", at=1))
    warehouse.ran("etl/new_name", write("A.X>B.X", at=2))
    assert not catalog.diff(dag_id="etl").differs


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        (None, "it was skipped"),
        ({"state": QueryState.PENDING}, "is still pending"),
        ({"state": QueryState.FAILED}, "failed or rolled back"),
        ({"state": QueryState.EXPIRED}, "never appeared"),
        ({"gap": "it was killed"}, "is incomplete: it was killed"),
    ],
)
def test_edges_of_a_task_in_doubt_are_not_called_gone(warehouse, catalog, second, reason):
    warehouse.ran("etl/t", write("A.X>B.X", at=1))
    warehouse.ran("etl/other", at=2)
    if second:
        warehouse.ran("etl/t", at=2, **second)
    diff = catalog.diff(dag_id="etl")
    assert not diff.gone
    assert diff.differs
    (doubt,) = diff.unconfirmed.values()
    assert reason in doubt.reason
    assert "Not confirmed: 1 edge" in diff.coverage.notices[0]
    reverse = catalog.diff(diff.after, diff.before, dag_id="etl")
    assert "earlier run has no complete record" in reverse.coverage.notices[0]


def test_a_retry_that_went_well_removes_the_doubt(warehouse, catalog):
    warehouse.ran("etl/t", write("A.X>B.X", at=1))
    warehouse.ran("etl/t", at=2, run="r", state=QueryState.FAILED)
    warehouse.ran("etl/t", write("C.X>B.X", at=3), run="r", try_number=2)
    assert arrows(catalog.diff(dag_id="etl").gone) == {"A.X>B.X"}


def test_two_times_also_after_pruning(warehouse, catalog):
    warehouse.ran("etl/t", replace("OLD.X>B.X", "SAME.Y>B.Y", at=1), write("RARE.X>C.X", at=1))
    warehouse.ran("etl/v", through_view("A.X", "V.X", "D.X", at=1))
    warehouse.ran("etl/t", replace("NEW.X>B.X", "SAME.Y>B.Y", at=30))
    warehouse.ran("ddl/v", write(into="V", effect=Effect.DROP, at=30))
    warehouse.prune(before=100)
    diff = catalog.diff(hour(24), hour(48))
    assert arrows(diff.new) == {"NEW.X>B.X", "A.X>D.X"}
    assert arrows(diff.gone) == {"OLD.X>B.X", "A.X>V.X"}
    assert {facts.retired_at for facts in diff.gone.values()} == {hour(30)}
    assert arrows(catalog.diff(hour(24), dag_id="etl", task_id="v").gone) == {"A.X>V.X"}
    assert not catalog.diff(hour(31)).differs
    assert catalog.diff(hour(0), limit=2).cut


def test_an_edge_that_a_pending_run_has_yet_to_write_again_is_not_called_gone(warehouse, catalog):
    warehouse.ran("etl/t", replace("FIRST.X>B.X", at=1), write("A.X>B.X", at=1.1))
    warehouse.ran("etl/t", replace("FIRST.X>B.X", at=5), state=QueryState.PARTIAL)
    diff = catalog.diff(hour(4))
    assert (arrows(diff.gone), arrows(diff.unconfirmed)) == (set(), {"A.X>B.X"})


@pytest.mark.parametrize(
    ("arguments", "dag_id", "message"),
    [
        ((), "nope", "no run of DAG 'nope'"),
        (("nope",), "etl", "The latest is '01-01'"),
        ((), "etl", "nothing to compare"),
        ((hour(2), hour(1)), None, "earlier one first"),
        (("01-01", hour(1)), "etl", "or give two times"),
        ((), None, "give a DAG"),
    ],
)
def test_what_cannot_be_compared(warehouse, catalog, arguments, dag_id, message):
    warehouse.ran("etl/t", write("A.X>B.X", at=1))
    with pytest.raises(InputError, match=message):
        catalog.diff(*arguments, dag_id=dag_id)


def test_a_cut_diff_between_times_keeps_to_the_first_tables(warehouse, catalog):
    warehouse.ran("etl/t", *(write(f"A.X>T{n}.X", f"A.Y>T{n}.Y", at=1) for n in range(5)))
    diff = catalog.diff(hour(0), limit=3)
    assert (arrows(diff.new), diff.cut) == ({"A.X>T0.X", "A.X>T1.X", "A.Y>T0.Y"}, True)
    assert not catalog.diff(hour(0), limit=10).cut
