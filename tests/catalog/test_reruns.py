from airflow_snowlineage.store.records import QueryState
from tests.catalog.warehouse import arrows, hour, replace, through_view, write


def listed(catalog, name, since):
    return [
        f"{rerun.task.task_id} {rerun.task.run_id}{'?' * rerun.presumed}"
        for rerun in catalog.reruns(name, hour(since)).tasks
    ]


def test_a_task_took_bad_data_in_only_after_its_source_went_bad(warehouse, catalog):
    for at in (1, 4, 7):
        warehouse.ran("one/stage", replace("RAW.X>STG.X", at=at))
    for at in (3, 5):
        warehouse.ran("two/mart", replace("STG.X>MART.X", at=at))
    assert listed(catalog, "raw.x", since=2) == ["stage 01-04", "mart 01-05", "stage 01-07"]
    assert listed(catalog, "raw.x", since=6) == ["stage 01-07"]
    assert listed(catalog, "raw.x", since=8) == []


def test_a_longer_path_that_was_quicker_counts(warehouse, catalog):
    warehouse.ran("d/a", write("RAW.X>A.X", at=1))
    warehouse.ran("d/b", write("A.X>B.X", at=2))
    warehouse.ran("d/c", write("B.X>C.X", at=3))
    warehouse.ran("d/direct", write("RAW.X>B.X", at=9))
    assert listed(catalog, "raw.x", since=0) == ["a 01-01", "b 01-02", "c 01-03", "direct 01-09"]


def test_a_column_that_was_read_may_have_decided_every_row(warehouse, catalog):
    warehouse.ran("d/copy", write("RAW.X>A.X", "RAW.Y>A.Y", filters=["RAW.KEY"], at=1))
    warehouse.ran("d/uses_y", write("A.Y>B.Y", at=2))
    warehouse.ran("d/uses_z", write("RAW.Z>C.Z", at=3))
    for name in ("raw.x", "raw.key"):
        assert listed(catalog, name, since=0) == ["copy 01-01", "uses_y 01-02"]


def test_a_table_that_was_refilled_from_elsewhere_is_good_again(warehouse, catalog):
    for task, source, at in (("one", "RAW", 1), ("other", "OTHER", 2)):
        fill, use = replace(f"{source}.X>STG.X", at=at), write(f"STG.X>{source}2.X", at=at + 0.1)
        warehouse.ran(f"d/{task}", fill, use)
    assert listed(catalog, "raw.x", since=0) == ["one 01-01"]


def test_rows_that_a_rebuild_would_lose_are_written_again(warehouse, catalog):
    warehouse.ran("d/build", replace("RAW.X>A.X", at=1))
    warehouse.ran("d/add", write("OTHER.X>A.X", at=2))
    build, add = catalog.reruns("raw.x", hour(0)).tasks
    assert (build.needs, add.needs) == ((add.task,), ())
    assert add.reason == "changed DB.S.A after d/build"
    warehouse.ran(None, write("OTHER.X>A.X", at=3))
    assert "would undo what someone has since" in catalog.reruns("raw.x", hour(0)).tasks[0].blocked


def test_a_time_whose_runs_were_pruned_is_a_gap(warehouse, catalog):
    warehouse.ran("d/t", write("RAW.X>A.X", at=1))
    assert catalog.reruns("raw.x", hour(0)).gaps == ()
    warehouse.prune(48)
    [gap] = catalog.reruns("raw.x", hour(0)).gaps
    assert "the runs before 2026-03-02 have been pruned" in gap


def test_data_passes_views_stages_retired_edges_and_outside_work(warehouse, catalog):
    warehouse.ran("d/view", through_view("RAW.X", "V.X", "A.X", at=1))
    warehouse.ran(None, write("A>@OUT", at=2))
    warehouse.ran("d/load", write("@OUT>B", at=3))
    warehouse.ran("d/clean", replace(into="A", at=4))
    expected = ["view 01-01", "None None", "load 01-03"]
    assert listed(catalog, "raw.x", since=0) == listed(catalog, "v.x", since=0) == expected


def test_a_pending_task_is_judged_by_its_last_known_edges(warehouse, catalog):
    warehouse.ran("d/stage", replace("GONE.X>STG.X", at=-1))
    warehouse.ran("d/stage", replace("RAW.X>STG.X", at=0))
    warehouse.ran("d/mart", write("STG.X>MART.X", at=1))
    warehouse.ran("d/mart", at=2.5, state=QueryState.PENDING)
    # Its TRUNCATE has arrived, and its INSERT has not.
    warehouse.ran("d/stage", replace(into="STG", at=3), state=QueryState.PENDING)
    warehouse.ran("d/mart", at=4, state=QueryState.PENDING)
    warehouse.ran("d/mart", at=5, gap="it was killed")
    warehouse.ran("d/stranger", at=5, state=QueryState.PENDING)
    assert listed(catalog, "raw.x", since=2) == ["stage 01-03?", "mart 01-04?", "mart 01-05?"]
    assert listed(catalog, "gone.x", since=2) == []
    said = " ".join(catalog.reruns("raw.x", hour(2)).coverage.notices)
    assert "Presumed from an earlier run: 3 task instances" in said
    assert "cannot be judged" in said


def test_retries_are_one_instance_and_mapped_tasks_are_several(warehouse, catalog):
    warehouse.ran("d/t", write("RAW.X>A.X", at=1), run="r", map_index=0)
    warehouse.ran("d/t", write("RAW.X>A.X", at=2), run="r", map_index=1)
    warehouse.ran("d/t", write("RAW.X>A.X", at=3), run="r", map_index=0, try_number=2)
    tasks = catalog.reruns("raw", hour(0)).tasks
    assert [(rerun.task.map_index, rerun.at) for rerun in tasks] == [(0, hour(1)), (1, hour(2))]


def test_the_limit_cuts_the_graph_and_never_the_list(warehouse, catalog):
    warehouse.ran("d/t", write("RAW.X>A.X", at=1), write("A.X>B.X", at=2))
    reruns = catalog.reruns("raw.x", hour(0), limit=1)
    assert reruns.cut
    assert len(reruns.tasks[0].moves) == 2
    assert "The list of tasks is complete" in reruns.coverage.notices[0]


def test_it_follows_the_paths_of_downstream_through_views_defined_long_before(warehouse, catalog):
    warehouse.ran("dbt/v1", write("RAW.X>V1.X:parsed", at=0))
    warehouse.ran("dbt/v2", write("V1.X>V2.X:parsed", at=0))
    warehouse.ran("dbt/mart", write("V2.X>MART.X:direct", at=5))
    for name in ("raw.x", "v1.x", "v1"):
        assert listed(catalog, name, since=2) == ["mart 01-05"]
        assert arrows(catalog.reruns(name, hour(2))) == arrows(catalog.downstream(name))
    warehouse.ran("dbt/v2", replace("OTHER.X>V2.X:parsed", at=3))
    assert listed(catalog, "raw.x", since=4) == []


def test_a_task_that_built_several_dbt_models_is_listed_once(warehouse, catalog):
    writes = write("RAW.X>A.X", at=1), write("A.X>B.X", at=1.1)
    warehouse.ran("dbt/build", *writes, labels=("model.a", "model.b"))
    assert listed(catalog, "raw.x", since=0) == ["build 01-01"]


def test_the_list_has_a_long_task_after_one_that_fed_it_meanwhile(warehouse, catalog):
    warehouse.ran("d/long", write("RAW.X>A.X", at=1), write("B.X>C.X", at=1.1))
    warehouse.ran("d/feeds", write("RAW.X>B.X", at=1.05))
    assert listed(catalog, "raw.x", since=0) == ["feeds 01-01", "long 01-01"]


def test_a_task_is_listed_between_the_outside_writes_that_it_ran_between(warehouse, catalog):
    for night in (0, 24):
        warehouse.ran(None, write("RAW.X>REVENUE.X", at=night + 1))
        warehouse.ran("d/t", replace("REVENUE.X>DAILY.X", at=night + 2))
        warehouse.ran(None, write("DAILY.X>KPI.X", at=night + 3))
    tasks = catalog.reruns("RAW", hour(0)).tasks
    assert [own.wrote[0].parts[-1] for own in tasks] == ["REVENUE", "DAILY", "DAILY", "KPI"]


def test_a_pending_task_is_not_judged_by_a_run_that_raised_half_way(warehouse, catalog):
    warehouse.ran("d/t", replace("A.X>T.X", at=1), replace("B.X>U.X", at=1))
    warehouse.ran("d/t", replace("A.X>T.X", at=2), stopped_as="failed")
    warehouse.ran("d/t", run="last", at=4, state=QueryState.PENDING)
    assert listed(catalog, "B", 3) == ["t last?"]


def test_a_pending_instance_is_judged_by_its_own_map_index_or_else_by_the_latest(
    warehouse, catalog
):
    warehouse.ran("d/t", replace("A.X>T.X", at=1), map_index=0)
    warehouse.ran("d/t", replace("B.X>U.X", at=2), map_index=1)
    warehouse.ran("d/t", at=3, map_index=0, state=QueryState.NO_LINEAGE)
    warehouse.ran("other/t", replace("C.X>V.X", at=3), map_index=2)
    for index in range(3):
        warehouse.ran("d/t", run="last", at=5, map_index=index, state=QueryState.PENDING)

    def indexes(name):
        return sorted(rerun.task.map_index for rerun in catalog.reruns(name, hour(4)).tasks)

    assert (indexes("A"), indexes("B"), indexes("C")) == ([0], [1, 2], [])
