"""Which tasks a rerun marks, because a new try would add their rows a second time."""

import pytest

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.catalog.render import to_document
from airflow_snowlineage.rerun.plan import steps_of
from airflow_snowlineage.store.records import DagTask
from airflow_snowlineage.store.tasks import save_dag
from tests.collect.world import COPY_A_TO_B, COPY_A_TO_C, hours

INTO_NEW = "insert into new (x) select x from a"
MERGE = "merge into b using a on a.x = b.x when not matched then insert (x) values (a.x)"


@pytest.mark.parametrize(
    ("statements", "appends"),
    [
        ([COPY_A_TO_B], ["B"]),
        (["truncate table c", COPY_A_TO_B], ["B"]),
        (["create table if not exists new (x int)", INTO_NEW], ["NEW"]),
        ([COPY_A_TO_B, "delete from b where x > 1"], ["B"]),
        (["delete from b where x > 1", COPY_A_TO_B], ["B?"]),
        (["update b set y = 'old'", COPY_A_TO_B], ["B?"]),
        ([MERGE, COPY_A_TO_B], ["B?"]),
        (["update b set x = b.x + a.x from a where a.y = b.y"], ["B?"]),
        (["create or replace table b as select * from b union all select * from a"], ["B?"]),
        (["create or replace table new clone b", INTO_NEW, "alter table new swap with b"], ["B?"]),
        (["create or replace table b (x int)", COPY_A_TO_B], []),
        (["create or replace table new like b", INTO_NEW, "alter table new swap with b"], []),
        (["drop table b", "create table b (x int)", COPY_A_TO_B], []),
        (["truncate table b", COPY_A_TO_B, "update b set x = x + 1"], []),
        (["delete from b", COPY_A_TO_B], []),
        (["insert overwrite into b (x) select x from a"], []),
        (["create or replace table b as select x from a"], []),
        ([MERGE], []),
    ],
)
def test_a_task_that_adds_or_may_add_to_what_is_there_is_marked(world, statements, appends):
    world.task(*statements)
    world.poll(hours(4))
    [step] = steps_of(reruns(world).tasks)
    marks = [name + "?" * (name in step.appends_in_doubt) for name in step.appends]
    assert [mark.rpartition(".")[2] for mark in marks] == appends


def test_the_list_itself_has_the_marks(world):
    world.task("delete from b where x > 1", COPY_A_TO_B, COPY_A_TO_C)
    world.poll(hours(4))
    assert to_document(reruns(world))["reruns"][0]["assets"] is None
    with world.store.writing() as conn:
        save_dag(conn, "dag", (DagTask("t", assets=("orders",)),), world.began)
    [listed] = to_document(reruns(world))["reruns"]
    b, c = ([world.database, "S", name] for name in "BC")
    marks = [listed[key] for key in ("appends", "appends_in_doubt", "assets")]
    assert marks == [[b, c], [b], ["orders"]]


def reruns(world):
    return Catalog(world.store).reruns(f"{world.database}.S.A", world.began - hours(1))
