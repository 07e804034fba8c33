"""Every view is in the graph, view to view, whether or not a write has read it."""

import json
from dataclasses import replace

import pytest

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.catalog.render import render
from airflow_snowlineage.history import sql
from airflow_snowlineage.store.accounts import Covers, add_span
from airflow_snowlineage.store.records import Scope
from tests.catalog.warehouse import arrows
from tests.collect.commands import run
from tests.collect.world import hours, minutes

STACK = (
    "create or replace view low as select x as p from a where y <> ''",
    "create or replace view mid as with s as (select * from low) select p + 1 as q from s",
    "create or replace view top as select q as r from mid",
)
CHAIN = {"A.X>LOW.P", "LOW.P>MID.Q", "MID.Q>TOP.R"}
INCREMENTAL = (
    "create or replace temporary view b__dbt_tmp as select q as x from mid",
    "merge into b using b__dbt_tmp s on b.x = s.x when not matched then insert (x) values (s.x)",
    "drop view b__dbt_tmp",
)
DYNAMIC = "create dynamic table {} target_lag = '1 day' warehouse = w as select * from {}"
ODD = "create view odd as select x from identifier('a')"


def below(world, name, **options):
    return Catalog(world.store, **options).downstream(f"{world.database}.s.{name}")


def whole_account(world):
    only = (f"{world.database}.*",)
    world.settings = replace(world.settings, collect="account", include_objects=only)


def test_the_views_that_a_task_creates_are_its_own(world):
    world.task(*STACK)
    world.poll()
    assert arrows(below(world, "a.x", visible_dags=frozenset({"dag"}))) == CHAIN
    assert arrows(Catalog(world.store).show(Scope("dag", "run"))) == CHAIN
    assert {task.task_id for each in below(world, "a.x").facts.values() for task in each.tasks} == {
        "t"
    }
    assert [table.parts[-1] for _, table in below(world, "a.y").indirect] == ["LOW"]


def test_an_incremental_model_is_downstream_of_its_views_night_after_night(world):
    for night in (1, 2):
        world.task(*STACK, task="views", run=str(night))
        world.task(*INCREMENTAL, task="model", run=str(night))
        world.poll(hours(night))
        assert arrows(below(world, "mid.q")) == {"MID.Q>TOP.R", "MID.Q>B.X"}
        assert arrows(below(world, "a.x")) == {*CHAIN, "MID.Q>B.X", "A.X>B.X"}
    picture = render(below(world, "a.x"), "tree").text
    assert picture.count(".B.X") == 1
    for name in ("a.x", "mid.q"):
        reruns = Catalog(world.store).reruns(f"{world.database}.s.{name}", world.began)
        assert [(each.task.task_id, each.task.run_id) for each in reruns.tasks] == [
            ("model", "1"),
            ("model", "2"),
        ]
    assert not Catalog(world.store).show(Scope("dag", "2"), changes=True).changes.differs


def test_making_a_view_that_filters_on_a_bad_column_needs_no_rerun(world):
    world.task(*STACK, task="views")
    world.task("insert into b (x) select p from low", task="model")
    world.poll()
    reruns = Catalog(world.store).reruns(f"{world.database}.s.a.y", world.began)
    assert [each.task.task_id for each in reruns.tasks] == ["model"]


def test_a_redefined_view_loses_its_former_sources(world):
    world.task(*STACK, "insert into b (x) select p from low", run="1")
    world.task("create or replace view low as select x as p from c", run="2")
    world.poll()
    assert arrows(below(world, "c.x")) >= {"C.X>LOW.P", "LOW.P>MID.Q"}
    assert arrows(below(world, "a.x")) == {"A.X>B.X"}
    assert "LOW" not in {table.parts[-1] for _, table in below(world, "a.y").indirect}


def test_a_view_that_is_renamed_takes_its_edges_along(world):
    world.task("create view v__dbt_tmp as select x from a", "alter view v__dbt_tmp rename to v")
    world.poll()
    assert arrows(below(world, "a.x")) == {"A.X>V.X"}


def test_with_tasks_only_the_stack_under_what_they_read_is_drawn(world):
    world.sql(*STACK)
    world.task("insert into b (x) select q from mid")
    world.poll()
    assert arrows(below(world, "a.x")) == {"A.X>LOW.P", "LOW.P>MID.Q", "A.X>MID.Q", "MID.Q>B.X"}


def test_a_definition_that_comes_late_gets_one_more_poll(world):
    world.sandbox.set_lag(catalog_lag=3600)
    try:
        world.task(*STACK, *INCREMENTAL)
        world.poll(minutes(15))
        world.poll(minutes(60))
    finally:
        world.sandbox.set_lag(catalog_lag=0)
    assert arrows(below(world, "a.x")) == {"A.X>B.X"}
    assert [world.poll(minutes(after)).polled for after in (100, 200)] == [True, False]
    assert arrows(below(world, "a.x")) == {*CHAIN, "MID.Q>B.X", "A.X>B.X"}


def test_a_dynamic_table_that_is_dropped_and_made_again_has_its_sources_again(world):
    dynamic = DYNAMIC.format("live", "a")
    for run_id, statements in enumerate([[dynamic], ["drop dynamic table live", dynamic]], start=1):
        world.task(*statements, "insert into b (x) select x from live", run=str(run_id))
        world.poll(hours(run_id))
        assert arrows(below(world, "a.x")) >= {"A>LIVE", "LIVE.X>B.X"}


def test_a_dynamic_table_is_credited_only_to_whoever_made_it(world):
    world.task(DYNAMIC.format("live", "a"))
    world.poll(hours(4))
    catalog = Catalog(world.store)
    writers = catalog.describe(f"{world.database}.s.live").writers
    assert [own.writer.task_id for own in writers] == ["t"]
    assert "defined by [dag/t]" in render(below(world, "a"), "tree").text


@pytest.fixture
def made_long_ago(world):
    """Their CREATE statements have no rows."""
    world.sandbox.distort("create")
    world.sql(*STACK, DYNAMIC.format("live", "mid"), DYNAMIC.format("later", "live"))
    world.sandbox.load_rows(
        [
            {"TABLE_CATALOG": world.database, "TABLE_SCHEMA": "S", "TABLE_NAME": name}
            | {"VIEW_DEFINITION": text, "CREATED": str(world.began)}
            for name, text in [("TRAP", "create view trap as select * exclude (localtime) from c")]
        ],
        "VIEWS",
    )


def test_the_whole_account_has_every_view_and_dynamic_table(world, made_long_ago):
    whole_account(world)
    assert world.poll().warning is None
    assert arrows(below(world, "a.x")) == {*CHAIN, "MID>LIVE", "LIVE>LATER"}
    assert arrows(below(world, "c")) == {"C.X>TRAP.X", "C.Y>TRAP.Y"}
    assert set(below(world, "live").graph.kinds.values()) == {"dynamic table"}

    world.poll(hours(4))
    before = len(world.sandbox.query_log())
    world.poll(hours(5))
    asked = " ".join(query.text for query in world.sandbox.query_log()[before:])
    assert "view_definition" not in asked
    assert "OBJECT_DEPENDENCIES" not in asked


def test_a_view_that_cannot_be_parsed_is_a_gap_until_its_dependencies_come(world):
    whole_account(world)
    world.sql(ODD, "insert into b (x) select x from a")
    with world.store.writing() as conn:  # With no whole day, `impact` would name only that.
        add_span(conn, Covers.WRITES, "sandbox", world.began - hours(72), world.began)
    with world.sandbox.failing("missing_grant", matching="object_dependencies"):
        assert "dynamic tables" in world.poll().warning
    assert ".S.ODD" in " ".join(below(world, "a.x").coverage.notices)
    for name, may_be_read in (("a.y", True), ("b", False)):
        unknown = Catalog(world.store).impact(f"{world.database}.s.{name}").unknown
        assert (".S.ODD" in " ".join(unknown)) == may_be_read
    world.poll(hours(1))
    answer = below(world, "a.x")
    assert arrows(answer) == {"A.X>B.X", "A>ODD"}
    assert ".S.ODD" not in " ".join(answer.coverage.notices)


def test_load_takes_views_alone_and_twice_changes_nothing(world, store_url, tmp_path):
    from snowflake.connector import DictCursor

    world.sql(*STACK, ODD)
    with world.sandbox.connect() as connection:
        for name, text in (("views", sql.export_views(1)), ("columns", sql.export_columns(1))):
            rows = connection.cursor(DictCursor).execute(text).fetchall()
            own = [row for row in rows if row["TABLE_CATALOG"] == world.database]
            (tmp_path / name).write_text(json.dumps(own, default=str))
    answers = []
    for _ in range(2):
        files = ("--views", tmp_path / "views", "--columns", tmp_path / "columns")
        assert "not understood: 1, such as" in run(store_url, "load", *files).stderr
        answers.append(below(world, "a.x"))
    assert (arrows(answers[0]), answers[0]) == (CHAIN, answers[1])
