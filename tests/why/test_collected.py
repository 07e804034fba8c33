"""The collector stores the counts of QUERY_HISTORY."""

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.sandbox import Sandbox
from airflow_snowlineage.store.database import Store
from tests.collect.world import World


def test_a_poll_stores_counts(url):
    with Sandbox() as sandbox, Store.open(url) as store:
        world = World(store, sandbox)
        world.sql("insert into a (x) values (1), (2), (3)")
        world.task("insert into b (x) select x from a", task="fill")
        world.task("update b set x = x + 1 where x > 1", task="mend")
        world.task("delete from b where x = 1", task="trim")
        world.poll()
        writes = Catalog(store).describe(f"{world.database}.S.B").writes
    rows = {write.writer.task_id: write.rows for write in writes if write.writer.task_id}
    assert rows == {"fill": 3, "mend": 2, "trim": 1}


def test_a_view_is_not_among_the_tables_to_judge(url):
    with Sandbox() as sandbox, Store.open(url) as store:
        world = World(store, sandbox)
        world.task("insert into b (x) select x from a", "create view over_b as select x from b")
        world.poll()
        answer = Catalog(store).why(f"{world.database}.S.OVER_B")
    assert [table.parts[-1] for table in answer.not_known] == ["B"]
