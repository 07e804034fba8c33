"""A task that reads a table into Python and loads another is told of, and never drawn."""

from datetime import UTC, datetime

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.catalog.render import render, to_document
from airflow_snowlineage.lineage.usage import PRIVACY_CATEGORY, Tag
from airflow_snowlineage.store.datasets import TAGS, Copy, save_copy
from airflow_snowlineage.store.records import AttemptKey, Query, QueryState, Report, Scope
from airflow_snowlineage.store.tasks import record


def run_task(world, task, read, *writes, read_first=True):
    ids = world.sql(*((read, *writes) if read_first else (*writes, read)))
    read_id = ids.pop(0 if read_first else -1)
    world.report([read_id], task=task, closed=False, state=QueryState.NO_LINEAGE, needs_reads=True)
    world.report(ids, task=task)


def links(answer):
    return [
        (link.task.task_id, link.source.parts[-1], link.columns, link.target.parts[-1])
        for link in answer.possible_links
    ]


def test_values_and_uploads_after_a_read(world, tmp_path):
    folder = tmp_path / "tmpab12cd34"
    folder.mkdir()
    (folder / "rows.csv").write_text("1,one\n")
    upload = ("create temp stage st", f"put file://{folder}/rows.csv @st", "copy into c from @st")
    run_task(world, "values", "select y from a", "insert into b values (1, 'one')")
    run_task(world, "upload", "select x, y from a", *upload)
    world.poll()
    catalog, a = Catalog(world.store), f"{world.database}.s.a"

    by_values, by_upload = ("values", "A", ("Y",), "B"), ("upload", "A", ("X", "Y"), "C")
    answer = catalog.downstream(f"{a}.y")
    assert (links(answer), answer.graph.edges) == ([by_values, by_upload], {})
    assert links(catalog.downstream(f"{a}.x")) == [by_upload]
    assert links(catalog.upstream(f"{world.database}.s.b")) == [by_values]
    assert links(catalog.show(Scope("dag", "run", "upload"))) == [by_upload]
    assert (
        f"Possible link: dag/values read {a.upper()} (Y), and then" in render(answer, "tree").text
    )
    assert to_document(answer)["possible_links"][0]["source"] == a.upper()


def test_no_link_from_a_later_read_another_task_s_or_a_hidden_dag_s(world):
    run_task(world, "check", "select x from a", "insert into b values (1, '')", read_first=False)
    run_task(world, "in_snowflake", "select x from a", "insert into c (x) select x from a")
    world.task("insert into c values (1, '')", task="other")
    run_task(
        world, "linked", "select x from c", "create table d (x int)", "insert into d values (1)"
    )
    now = datetime.now(UTC)
    queries = (Query(*world.sql("insert into c (y) select y from a"), "sandbox", now, now),)
    with world.store.writing() as conn:
        record(conn, Report(AttemptKey("open", "run", "t"), now, now, queries))
    world.poll()
    a, c = (f"{world.database}.s.{name}" for name in "ac")
    assert links(Catalog(world.store).downstream(a)) == [("linked", "C", ("X",), "D")]
    assert links(Catalog(world.store, frozenset({"open"})).downstream(c)) == []


def test_a_possible_link_counts_for_reruns_and_for_personal_data(world):
    run_task(world, "values", "select y from a", "insert into b values (1, 'one')")
    world.task("insert into c (y) select y from b", task="onward")
    world.poll()
    catalog, a = Catalog(world.store), f"{world.database}.s.a"
    listed = catalog.reruns(f"{a}.y", world.began).tasks
    assert [(own.task.task_id, own.possible) for own in listed] == [
        ("values", True),
        ("onward", True),
    ]
    assert catalog.reruns(f"{a}.y", datetime.now(UTC)).tasks == ()

    with world.store.writing() as conn:
        tag = Tag(PRIVACY_CATEGORY, "IDENTIFIER", (world.database, "S", "A", "Y"))
        save_copy(conn, Copy("sandbox", TAGS, world.began), [tag])
    answer = catalog.sensitive()
    copies = [(own.column.dataset.parts[-1], own.possible) for own in answer.copies]
    assert (answer.verdict, copies) == ("exposed", [("B", True), ("C", True)])
