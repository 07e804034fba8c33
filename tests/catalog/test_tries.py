"""A run is judged by its tasks' last tries, and compared with their last whole runs."""

import pytest

from airflow_snowlineage.catalog.runs import AirflowRun
from airflow_snowlineage.store.records import QueryState, Scope
from tests.catalog.warehouse import arrows, hour, replace


def test_a_cleared_task_marks_the_earlier_try_and_the_next_run_is_unchanged(warehouse):
    warehouse.ran("d/t", replace("A.X>T.X", at=1), replace("A.X>U.X", at=1), run="one")
    warehouse.ran("d/t", replace("B.X>T.X", at=2), run="one", try_number=2)
    warehouse.ran("d/t", replace("B.X>T.X", at=3), replace("A.X>U.X", at=3), run="two")
    shown = warehouse.catalog.show(Scope("d", "one"))
    assert arrows(shown) == {"A.X>T.X", "B.X>T.X", "A.X>U.X"}
    assert arrows(shown.superseded) == {"A.X>T.X"}
    assert not warehouse.catalog.show(Scope("d", "two"), changes=True).changes.differs


def test_a_retry_that_went_well_is_no_failure(warehouse):
    warehouse.ran("d/t", run="one", at=1, state=QueryState.FAILED)
    warehouse.ran("d/t", run="one", at=2, try_number=2)
    assert warehouse.catalog.show(Scope("d", "one")).status == "empty"


def test_a_run_after_a_failed_one_is_compared_with_the_last_good_one(warehouse):
    warehouse.ran("d/t", replace("A.X>T.X", "A.Y>T.Y", at=1), run="good")
    warehouse.ran("d/t", run="failed", at=2, state=QueryState.FAILED)
    warehouse.ran("d/t", replace("A.X>T.X", "B.Y>T.Y", at=3), run="again")
    changes = warehouse.catalog.show(Scope("d", "again"), changes=True).changes
    assert (arrows(changes.new), arrows(changes.gone)) == ({"B.Y>T.Y"}, {"A.Y>T.Y"})
    assert changes.before == "good"


def test_clearing_an_old_run_leaves_the_next_runs_changes_alone(warehouse):
    warehouse.ran("d/t", replace("A.X>T.X", at=1), run="one")
    warehouse.ran("d/t", replace("B.X>T.X", at=2), run="two")
    warehouse.ran("d/t", replace("B.X>T.X", at=3), run="one", try_number=2)
    changes = warehouse.catalog.show(Scope("d", "two"), changes=True).changes
    assert (arrows(changes.new), arrows(changes.gone)) == ({"B.X>T.X"}, {"A.X>T.X"})


def test_a_deleted_run_with_the_same_id_is_left_out_and_said_to_be(warehouse):
    warehouse.ran("d/t", replace("A.X>T.X", at=1), run="one")
    warehouse.ran("d/u", replace("B.X>T.X", at=3), run="one")
    shown = warehouse.catalog.show(Scope("d", "one"), find_run=lambda _: AirflowRun("one", hour(2)))
    assert arrows(shown) == {"B.X>T.X"}
    assert [query.key.task_id for query in shown.queries] == ["u"]
    assert "1 statement of a deleted run" in " ".join(shown.coverage.notices)


def test_a_deleted_runs_failure_casts_no_doubt_on_the_run_that_took_its_id(warehouse):
    warehouse.ran("d/t", replace("A.X>T.X", at=1), run="before")
    warehouse.ran("d/t", run="same", at=2, state=QueryState.FAILED, map_index=0)
    warehouse.ran("d/t", replace("B.X>T.X", at=4), run="same")
    runs = {
        "before": AirflowRun("before"),
        "same": AirflowRun("same", hour(3), earlier=("before",)),
    }
    changes = warehouse.catalog.show(
        Scope("d", "same"), changes=True, find_run=lambda scope: runs[scope.run_id]
    ).changes
    assert arrows(changes.gone) == {"A.X>T.X"}


@pytest.mark.parametrize(
    ("state", "why"), [("failed", "t failed in Airflow"), ("skipped", "t was skipped")]
)
def test_the_store_alone_knows_that_a_task_raised_between_statements(warehouse, state, why):
    for at, run in enumerate(("one", "raised", "three"), start=1):
        writes = [replace("A.X>T.X", at=at), replace("B.X>U.X", at=at)]
        if run == "raised":
            warehouse.ran("d/t", writes[0], run=run, stopped_as=state)
        else:
            warehouse.ran("d/t", *writes, run=run)
    diff = warehouse.catalog.diff("one", "raised", dag_id="d")
    assert (diff.gone, [each.reason for each in diff.unconfirmed.values()]) == ({}, [why])
    changes = warehouse.catalog.show(Scope("d", "three"), changes=True).changes
    assert (changes.before, changes.differs) == ("one", False)


def test_a_run_that_takes_a_failed_run_s_id_has_not_failed(warehouse):
    warehouse.ran("d/t", replace("A.X>T.X", at=1), run="one")
    warehouse.ran("d/t", run="same", at=2, stopped_as="failed")
    warehouse.ran("d/t", replace("B.X>T.X", at=3), run="same")
    assert arrows(warehouse.catalog.diff(dag_id="d").gone) == {"A.X>T.X"}
