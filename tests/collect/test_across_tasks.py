"""One task of a run builds a table, and a later one swaps it in, renames it or drops it."""

import uuid

import pytest

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.deliver.plans import queue_settled
from tests.collect.world import hours, minutes
from tests.lineage.history import arrows

BUILD = "create or replace table built as select x, y from a"
SWAP = "alter table b swap with built"
LOAD = "insert into c (x) select x from built"
DROP = "drop table built"


def upstream(world, column):
    return arrows(Catalog(world.store).upstream(f"{world.database}.s.{column}").graph)


def is_settled(world, task):
    return all(attempt.settled_at for attempt in world.attempts(task))


@pytest.mark.parametrize(
    "later_tasks",
    [
        [[SWAP]],
        [[SWAP, DROP]],
        [[SWAP], [DROP]],
        [["drop table b", "alter table built rename to b"]],
        [["alter table b rename to backup"], ["alter table built rename to b"]],
        [["alter table built rename to checked"], ["alter table checked swap with b"]],
    ],
)
def test_lineage_ends_on_the_table_that_people_know(world, later_tasks):
    world.task(BUILD, task="build")
    for number, statements in enumerate(later_tasks):
        world.task(*statements, task=f"publish_{number}")
    world.poll(hours(4))
    assert world.progress().settled
    assert world.edges("build") == ["A.X>BUILT.X", "A.Y>BUILT.Y"]
    assert upstream(world, "b.x") == ["A.X -> B.X"]
    assert upstream(world, "built.x") == []


def test_only_what_was_loaded_since_the_last_build_arrives(world):
    world.task(BUILD, task="build")
    world.task("create or replace table built as select x, y from c", task="build", try_number=2)
    world.task("insert into built (y) select y from a", task="load")
    world.task(SWAP, task="swap")
    world.task("insert into built (x) select x from a", task="afterwards")
    world.poll(hours(4))
    assert world.edges("swap") == ["A.Y>B.Y", "C.X>B.X", "C.Y>B.Y"]


def test_a_scratch_name_that_two_tasks_load_arrives_whole(world):
    world.task("create table d__dbt_tmp as select x, y from a", task="build")
    load = "insert into d__dbt_tmp (x) select x from c"
    world.task(load, "alter table d__dbt_tmp rename to d", task="finish")
    world.poll(hours(4))
    assert upstream(world, "d.x") == ["A.X -> D.X", "C.X -> D.X"]


def test_a_swap_publishes_what_another_run_built(world):
    world.task(BUILD, task="build", run="yesterday")
    world.task(SWAP, task="swap")
    world.poll(hours(4))
    assert (world.edges("swap"), is_settled(world, "swap")) == (["A.X>B.X", "A.Y>B.Y"], True)


def test_a_swap_sends_nothing_until_the_earlier_tasks_rows_are_in(world):
    world.sandbox.hold()
    [first_try] = world.task(BUILD, task="build")
    [second_try] = world.task(BUILD.replace("from a", "from c"), task="build", try_number=2)
    [swap] = world.task(SWAP, task="swap")
    world.sandbox.release(first_try, swap)
    world.poll(hours(2))
    assert not is_settled(world, "swap")
    assert queue_settled(world.store, world.settings) == 1

    world.sandbox.release(second_try)
    world.poll(minutes(150))
    assert is_settled(world, "swap")
    assert upstream(world, "b.x") == ["C.X -> B.X"]
    assert queue_settled(world.store, world.settings) == 2


def test_a_swap_waits_for_the_search_for_an_earlier_tasks_tag(world):
    tag = uuid.uuid4().hex
    world.sql(BUILD, tag=tag)
    world.report(task="dbt", tag=tag)
    world.task(SWAP, task="swap")
    world.poll(hours(2))
    assert not is_settled(world, "swap")
    world.poll(hours(4))
    assert (world.progress().settled, upstream(world, "b.x")) == (True, ["A.X -> B.X"])


def test_a_swap_does_not_wait_for_later_or_running_tasks(world):
    world.task(BUILD, task="build")
    world.sandbox.hold("insert")
    world.task(LOAD, task="running", closed=False)
    world.task(SWAP, task="swap")
    world.task("insert into c select * from b", task="later")
    world.poll(hours(2))
    assert [is_settled(world, task) for task in ("running", "swap", "later")] == [
        False,
        True,
        False,
    ]


def test_a_build_that_comes_after_it_was_given_up_still_reaches_the_swap(world):
    world.sandbox.hold("create")
    world.task(BUILD, task="build")
    world.task(SWAP, task="swap")
    world.poll(hours(4))
    assert (is_settled(world, "swap"), world.edges("swap")) == (True, [])
    world.sandbox.release()
    world.poll(hours(18))
    assert upstream(world, "b.x") == ["A.X -> B.X"]


@pytest.mark.parametrize("later_tasks", [[[LOAD], [DROP]], [[LOAD, DROP]]])
def test_dropping_a_staging_table_leaves_the_path_through_it(world, later_tasks):
    world.task(BUILD, task="build")
    for number, statements in enumerate(later_tasks):
        world.task(*statements, task=f"then_{number}")
    world.poll(hours(4))
    assert upstream(world, "c.x") == ["A.X -> C.X"]


@pytest.mark.parametrize(("run", "statements"), [("run", [DROP]), ("next", [LOAD, DROP])])
def test_dropping_any_other_table_retires_its_edges(world, run, statements):
    world.task(BUILD, task="build")
    world.task(*statements, task="drop", run=run)
    world.poll(hours(4))
    assert upstream(world, "built.x") == []
