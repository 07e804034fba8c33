import gzip
import json
from datetime import UTC, datetime
from itertools import permutations

import pytest
from sqlalchemy import URL, func, select

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.deliver.plans import queue_settled
from airflow_snowlineage.lineage.graph import build_graph
from airflow_snowlineage.lineage.model import Sources
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.derived import writes_of_statements
from airflow_snowlineage.store.records import (
    AttemptKey,
    Query,
    QueryState,
    Report,
    Scope,
    to_log_line,
)
from airflow_snowlineage.store.tables import shapes, statements
from airflow_snowlineage.store.tasks import list_attempts, list_queries
from tests.collect.commands import run, run_installed
from tests.collect.world import stored_edges
from tests.history.exports import copy, json_lines
from tests.support.shared import shared_files

MORNING = datetime(2026, 3, 2, 8, tzinfo=UTC)
ROW = copy(1, "D.S.A", "D.S.B")


@pytest.fixture
def load(store_url):
    def load(content, *options, **how):
        content = json_lines(content) if isinstance(content, list) else content
        return run(store_url, "load", "-", *options, input=content, **how)

    return load


def log_of(*query_ids, task="t", **more):
    queries = tuple(Query(id_, "acme", MORNING, MORNING, **more) for id_ in query_ids)
    line = to_log_line(Report(AttemptKey("dag", "run", task), MORNING, MORNING, queries))
    return f'{{"event": "starting"}}\n{{"event": "the store is down. {line}"}}\n'


def edges(store_url, task=None):
    with Store.open(store_url) as store:
        return stored_edges(store, Settings(), task)


def counts(store_url):
    found = json.loads(run(store_url, "status", "--to", "json").stdout)["queries"]
    return {state: count for state, count in found.items() if count}


def snapshot(store_url):
    with Store.open(store_url) as store, store.reading() as conn:
        attempts = list_attempts(conn, Scope())
        return attempts, list_queries(conn, [attempt.id for attempt in attempts])


def ddl(number, at, name, operation, **properties):
    change = {"objectDomain": "Table", "objectId": number, "objectName": name}
    change |= {"operationType": operation, "properties": properties}
    return {"QUERY_ID": f"ddl-{at}", "QUERY_START_TIME": at, "OBJECT_MODIFIED_BY_DDL": change}


def test_loading_twice_changes_nothing(store_url, load):
    read = {"QUERY_ID": "read", "QUERY_START_TIME": ROW["QUERY_START_TIME"], "OBJECTS_MODIFIED": []}
    assert "rows read: 2; writes or DDL among them: 1." in load([ROW, read]).stderr
    first = snapshot(store_url)
    load([read, ROW, ROW])
    assert snapshot(store_url) == first
    assert (edges(store_url), counts(store_url)) == (
        ["A.ID>B.ID"],
        {"resolved": 1},
    )


def test_a_repeated_statement_adds_an_observation_and_no_edges(store_url, load):
    load([copy(number, "D.S.A", "D.S.B") for number in range(50)])
    with Store.open(store_url) as store, store.reading() as conn:
        sizes = [conn.scalar(select(func.count()).select_from(t)) for t in (statements, shapes)]
    assert sizes == [50, 1]


@pytest.mark.parametrize("order", [1, -1], ids=["build first", "swap first"])
def test_a_build_and_its_swap_join_across_two_loads(store_url, load, order):
    build = copy(1, "D.S.A", "D.S.NEXT") | ddl(1, "2026-03-02T05:59:00Z", "D.S.NEXT", "CREATE")
    swap = ddl(1, "2026-03-02T06:01:00Z", "D.S.NEXT", "ALTER", swapTargetName={"value": "D.S.LIVE"})
    for each in [build, swap | {"OBJECTS_MODIFIED": []}][::order]:
        load([each])
    assert len(snapshot(store_url)[0]) == 0
    with Store.open(store_url) as store:
        trace = Catalog(store).downstream("D.S.A")
    assert [target.dataset.parts[-1] for _, target in trace.graph.edges] == ["LIVE"]
    with Store.open(store_url) as store:
        indexed = Catalog(store).downstream("D.S.A.ID").graph.edges
    assert [target.dataset.parts[-1] for _, target in indexed] == ["LIVE"]


@pytest.mark.parametrize("order", [1, -1], ids=["log first", "rows first"])
def test_a_query_both_loaded_and_captured_belongs_to_its_task_once(store_url, load, order):
    for content in [log_of(ROW["QUERY_ID"]), [ROW]][::order]:
        load(content)
    assert edges(store_url) == edges(store_url, "t") == ["A.ID>B.ID"]
    assert counts(store_url) == {"resolved": 1}
    attempts, [query] = snapshot(store_url)
    assert query.account == "acme" and all(attempt.settled_at for attempt in attempts)


def test_a_procedures_descendants_reach_its_task_in_any_order(store_url, load):
    for number, order in enumerate(permutations(range(3))):
        call, inner = f"call-{number}", f"inner-{number}"
        child = copy(number, "D.S.A", f"D.S.B{number}") | {"PARENT_QUERY_ID": inner}
        middle = child | {"QUERY_ID": inner, "PARENT_QUERY_ID": call, "OBJECTS_MODIFIED": []}
        middle["QUERY_TYPE"] = "CALL"
        pieces = [log_of(call, task=call, may_have_children=True), [middle], [child]]
        for index in order:
            load(pieces[index])
        assert edges(store_url, call) == [f"A.ID>B{number}.ID"], order
    assert len(edges(store_url)) == 6


def test_a_loaded_call_waits_for_its_children_once_it_has_a_task(store_url, load):
    load([ROW | {"OBJECTS_MODIFIED": [], "QUERY_TYPE": "CALL"}])
    assert counts(store_url) == {}
    load(log_of(ROW["QUERY_ID"], may_have_children=True, state=QueryState.PARTIAL))
    assert counts(store_url) == {"partial": 1}


def test_a_task_log_is_recognised_and_said_to_be_one(store_url, tmp_path):
    path = tmp_path / "attempt=1.log.gz"
    path.write_bytes(gzip.compress(("chatter\n" * 50_000 + log_of("q1", "q2")).encode()))
    said = run(store_url, "load", path).stderr
    assert "is a task log. Attempts recorded: 1; query IDs: 2." in said
    assert counts(store_url) == {"pending": 2}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.log", '{"level": "info", "event": "Done"}\n{"event": "SELECT objects_modified"}\n'),
        ("a.txt", "[2026-03-02, 08:00:00] INFO - Done\n"),
        ("a.txt", "worker-1\n[2026-03-02T08:00:00.000+0000] {base.py:84} WARNING - Slow\n"),
        ("a.txt", "2026-03-02T08:00:00.000000Z [info     ] Done\n"),
        ("attempt=2.log", ""),
    ],
)
def test_a_healthy_task_s_log_is_passed_over(store_url, tmp_path, name, text):
    (tmp_path / name).write_text(text)
    (tmp_path / "attempt=1.log").write_text(log_of("q1"))
    said = run(store_url, "load", tmp_path / name, tmp_path / "attempt=1.log").stderr
    assert f"{name} is a task log with no report" in said
    assert counts(store_url) == {"pending": 1}


def test_an_export_with_a_log_s_keys_is_still_an_export(store_url, load):
    load([ROW | {"event": "x", "level": "info"}])
    assert edges(store_url) == ["A.ID>B.ID"]


def test_damage_is_reported_and_the_rest_is_loaded(store_url, load):
    cut_short = log_of("lost", task="other")[:-30] + "\n"
    assert "cut short or damaged" in load(cut_short, status=2).stderr
    assert "line 2 is cut short" in load(cut_short + log_of("kept"), status=1).stderr
    assert "line 2" in load(json_lines([ROW]) + "{broken\n", status=1).stderr
    assert counts(store_url) == {"pending": 1, "resolved": 1}


@pytest.mark.parametrize("content", ["", "plain words\n"])
def test_input_that_cannot_be_used_gets_one_message(load, content):
    assert len(load(content, status=2).stderr.splitlines()) == 1


def test_a_pasted_value_has_no_id_or_time_and_still_loads_once(store_url, load):
    for _ in range(2):
        assert "older than all others" in load(json.dumps(ROW["OBJECTS_MODIFIED"])).stderr
    assert edges(store_url) == ["A.ID>B.ID"]


def test_the_account_is_asked_for_only_when_it_could_be_several(store_url, load):
    load([ROW], "--account", "My_Org-Prod.eu-west-1")
    assert "the store's only account" in load([copy(2, "D.S.B", "D.S.C")]).stderr
    with Store.open(store_url) as store, store.reading() as conn:
        assert set(conn.scalars(select(shapes.c.account))) == {"my-org-prod.eu-west-1"}
    load([copy(3, "D.S.B", "D.S.C")], "--account", "my_org-test")
    assert "--account" in load([ROW], status=2).stderr


def test_rows_loaded_under_no_account_move_when_it_is_named(store_url, load):
    load([ROW])
    load([ROW], "--account", "org-acme")
    with Store.open(store_url) as store:
        trace = Catalog(store).upstream("D.S.B.ID", account="org-acme")
    assert (len(trace.graph.edges), edges(store_url)) == (1, ["A.ID>B.ID"])


@pytest.mark.parametrize("path", shared_files("cases/*/*.jsonl"))
def test_every_outside_case_is_exact_through_the_store(tmp_path, path):
    url = URL.create("sqlite", database=str(tmp_path / "store.db"))
    run(url, "load", path)
    with Store.open(url) as store:
        queue_settled(store, Settings())
        with store.reading() as conn:
            found = writes_of_statements(conn, conn.scalars(select(statements.c.id)).all())
    flows = [write.flow for own in found.values() for write in own.get("", ())]
    for view, expected in json.loads(path.with_suffix(".expected.json").read_text()).items():
        found = [
            [[*end.dataset.parts, end.name] for end in pair]
            for pair, evidence in build_graph(flows, Sources(view)).edges.items()
            if evidence != "unresolved" and all(end.name for end in pair)
        ]
        assert sorted(found) == sorted(expected)


@pytest.mark.slow
def test_it_needs_neither_snowflake_nor_airflows_database(tmp_path):
    (tmp_path / "rows.jsonl").write_text(json_lines([ROW]))
    assert run_installed(tmp_path, "load", tmp_path / "rows.jsonl").stdout == ""
    status = json.loads(run_installed(tmp_path, "status", "--to", "json").stdout)
    assert status["queries"]["resolved"] == 1
    assert not (tmp_path / "airflow.db").exists()
