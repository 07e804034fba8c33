"""Formulas, from the sandbox through the collector to the answers."""

import json
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
import sqlglot

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.catalog.formulas import HOW_TO_TURN_ON
from airflow_snowlineage.catalog.render import render, to_document
from tests.collect.commands import run
from tests.collect.world import hours

DOUBLE = "create or replace table t as select x * 2 as v from a"
TRIPLE = "create or replace table t as select x * 3 as v from a"


def upstream(world, name, **options):
    catalog = Catalog(world.store, settings=world.settings)
    return catalog.upstream(f"{world.database}.s.{name}", **options)


def formulas(world, name, **options):
    edges = to_document(upstream(world, name, **options))["edges"]
    return {edge.get("formula") for edge in edges}


def asking_for_text(queries):
    """Other queries cut a label from the text inside Snowflake, so only result columns count."""
    trees = (
        sqlglot.parse_one(own.text, "snowflake")
        for own in queries
        if "query_text" in own.text.lower()
    )
    return [tree for tree in trees if any(map(may_be_text, tree.selects))]


def may_be_text(column):
    return column.is_star or column.unalias().name.lower() == "query_text"


def test_text_is_fetched_once_and_within_the_same_polls(world_on_each_database):
    world = world_on_each_database
    fetches = []
    for night, statement in enumerate((DOUBLE, DOUBLE, TRIPLE, DOUBLE), 1):
        world.task(statement, statement, run=str(night))
        before = len(world.sandbox.query_log())
        world.poll(hours(night))
        fetches.append(len(asking_for_text(world.sandbox.query_log()[before:])))
        assert formulas(world, "t.v") == {"x * 2" if statement == DOUBLE else "x * 3"}
    assert fetches == [1, 0, 1, 0]
    assert world.logins == 4


def test_with_the_setting_off_no_text_is_fetched_and_a_trace_says_how_to_turn_it_on(world):
    world.settings = replace(world.settings, formulas=False)
    world.task(
        "create table t as select a.x from a join c on a.y = c.y",
        "create table u as select x from t",
    )
    before = len(world.sandbox.query_log())
    world.poll()
    assert not asking_for_text(world.sandbox.query_log()[before:])
    assert formulas(world, "u.x") == {None}
    text = render(upstream(world, "u.x"), "tree").text
    assert text.count(HOW_TO_TURN_ON) == 1
    assert f"{world.database}.S.C.Y" in text.partition("Rows are decided by:")[2]


def test_a_changed_formula_replaces_the_old_one_which_as_of_still_shows(world):
    times = []
    for night, statement in enumerate((DOUBLE, TRIPLE, DOUBLE), 1):
        world.task(statement, run=str(night))
        times.append(datetime.now(UTC))
        world.poll(hours(night))
    assert [formulas(world, "t.v", as_of=at) for at in times] == [{"x * 2"}, {"x * 3"}, {"x * 2"}]
    reply = run(world.store.url, "upstream", "t.v", "--as-of", times[1].isoformat())
    assert "T.V = x * 3\n" in reply.stdout
    assert reply.stdout.count("x * 3") == 1


WRITES = {
    "ctas": ["create or replace table b as select x + 1 as x from a where x > 5"],
    "insert": ["insert into b select x + 1, y from a where x > 5"],
    "insert with columns": ["insert into b (y, x) select y, x + 1 from a where x > 5"],
    "merge": [
        "merge into b using (select x + 1 as n, y from a where x > 5) s on b.y = s.y "
        "when matched then update set x = s.n when not matched then insert (x) values (s.n)"
    ],
    "update": ["update b set x = a.x + 1 from a where a.x > 5"],
    "swap": [
        "create table b_new as select x + 1 as x from a where x > 5",
        "alter table b swap with b_new",
        "drop table b_new",
    ],
    "temporary table": [
        "create temporary table work as select x + 1 as n from a where x > 5",
        "insert into b (x) select n from work",
    ],
    "view": ["drop table b", "create view b as select x + 1 as x from a where x > 5"],
}


@pytest.mark.parametrize("kind", WRITES)
def test_each_kind_of_write_gives_its_formula_and_its_filter(world, kind):
    world.task(*WRITES[kind])
    world.poll()
    assert formulas(world, "b.x") == {"x + 1"}
    described = to_document(Catalog(world.store).describe(f"{world.database}.s.b"))
    [column] = (own for own in described["columns"] if own["name"] == "X")
    assert (column["formula"], column["derivation"]) == ("x + 1", "computed")
    assert "WHERE x > 5" in [clause["text"] for clause in described["clauses"]]


def test_a_build_explains_nothing_until_it_is_swapped_in(world):
    build = "create or replace table b_new as select x * {} as x from a"
    world.task(build.format(2), "alter table b swap with b_new", run="1")
    world.poll(hours(1))
    world.task(build.format(3), run="2")
    world.poll(hours(2))
    assert formulas(world, "b.x") == {"x * 2"}


@pytest.mark.parametrize(
    "row",
    [
        {"QUERY_TEXT": "create or replace table t as select length(y) * 3 as v from a"},
        {"QUERY_TEXT": "create or replace table t as sel"},
        {"QUERY_TEXT": ""},
        {"QUERY_HASH": None},
    ],
    ids=["other sources", "cut short", "no text", "no hash"],
)
def test_text_that_does_not_agree_with_the_record_leaves_no_formula(world, row):
    world.task(DOUBLE, run="1")
    world.poll(hours(1))
    world.sandbox.distort(r"x \* 3", row, view="QUERY_HISTORY")
    world.task(TRIPLE, run="2")
    world.poll(hours(2))
    assert formulas(world, "t.v") == {None}


def test_no_secret_reaches_the_store_a_snapshot_or_an_event(world, tmp_path):
    secrets = ("hunter2", "dollarsecret", "4111111111111111", "linenote", "blocknote", "likeme")
    query = (
        "select /* blocknote */ x + 4111111111111111 as n, -- linenote\n"
        "y || 'hunter2' || $$dollarsecret$$ as s from a "
        "where y not like '%likeme%' and y not in ('hunter2', $$dollarsecret$$)"
    )
    events = tmp_path / "events.jsonl"
    transport = json.dumps({"type": "file", "log_file_path": str(events), "append": True})
    world.settings = replace(world.settings, transport=transport)
    world.task(f"create table t as {query}", f"create view v as {query}")
    world.poll()
    assert formulas(world, "t.n") == formulas(world, "v.n") == {"x + …"}
    snapshot = tmp_path / "snapshot.db"
    run(world.store.url, "snapshot", "-o", snapshot)
    run(world.store.url, "emit", env={"AIRFLOW__SNOWLINEAGE__TRANSPORT": transport})
    kept = b"".join(Path(f"{world.store.url.database}{end}").read_bytes() for end in ("", "-wal"))
    shared = snapshot.read_bytes() + events.read_bytes()
    assert b"x + " in kept
    assert b"columnLineage" in shared
    assert b"x + " not in shared
    assert not [secret for secret in secrets if secret.encode() in (kept + shared).lower()]
