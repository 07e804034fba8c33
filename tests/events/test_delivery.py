import json
import logging
import os
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
from click.testing import CliRunner
from openlineage.client.transport.kafka import KafkaConfig, KafkaTransport
from sqlalchemy import update

from airflow_snowlineage.cli.main import main
from airflow_snowlineage.collect.prune import prune
from airflow_snowlineage.deliver.events import deliver
from airflow_snowlineage.deliver.transport import create_transport
from airflow_snowlineage.store import outbox
from airflow_snowlineage.store.database import Store, lease
from airflow_snowlineage.store.records import AttemptKey, ParentRun, Query, Report
from airflow_snowlineage.store.tables import datasets
from airflow_snowlineage.store.tasks import record
from demo.processes import free_port
from tests.collect.commands import run
from tests.events.endpoint import http, running_endpoint
from tests.history.exports import json_lines
from tests.support.openlineage import column_edges, validate
from tests.usage import rows

RUN_ID = "01890a5d-ac96-774b-bcce-b302099a8057"
PARENT = ParentRun("prod", "shop.load", RUN_ID, "prod", "shop", RUN_ID)


def send(shop, transport, **changes):
    return deliver(shop.store, replace(shop.settings, **changes), transport, "prod")


def emit(shop, *arguments, **options):
    command = ["emit", "--store", shop.store.url.database, *arguments]
    return CliRunner().invoke(main, command, **options)


def configured(endpoint):
    return {"AIRFLOW__SNOWLINEAGE__TRANSPORT": json.dumps(http(endpoint.url))}


def failing(table, status):
    def answer(event):
        names = [output["name"] for output in event.get("outputs", ())]
        return status if any(name.endswith(f".{table}") for name in names) else 201

    return answer


def last_schema(endpoint, name):
    *_, dataset = (
        dataset
        for event in endpoint.accepted
        for dataset in (*event["inputs"], *event["outputs"])
        if dataset["name"] == name
    )
    return {field["name"]: field["type"] for field in dataset["facets"]["schema"]["fields"]}


def test_a_settled_attempt_arrives_once_with_full_schemas(open_shop, store_url, endpoint):
    shop = open_shop(store_url)
    shop.run("load", "insert into a (x) select x from v", parent=PARENT)
    shop.fill()

    first, second = (send(shop, endpoint.transport()) for _ in range(2))

    assert (first.queued, first.sent, first.pending, second.queued, second.sent) == (5, 5, 0, 0, 0)
    assert [event["eventType"] for event in endpoint.accepted] == ["START", "COMPLETE"] * 5
    assert endpoint.completed() == ["V", "A", "A", "B", "C"]
    for event in endpoint.accepted:
        validate(event)
    assert column_edges(endpoint.accepted[:4]) == {
        ((shop.name("SRC"), "X"), (shop.name("V"), "X")),
        ((shop.name("V"), "X"), (shop.name("A"), "X")),
    }
    assert last_schema(endpoint, shop.name("A")) == {"ID": "NUMBER", "X": "TEXT", "Y": "TEXT"}
    assert list(last_schema(endpoint, shop.name("SRC"))) == ["ID", "X", "Y", "UNUSED"]
    table = endpoint.accepted[3]
    assert table["outputs"][0]["namespace"] == shop.namespace
    assert table["run"]["facets"]["parent"]["root"]["job"]["name"] == "shop"


def test_an_open_attempt_waits_and_a_revised_one_is_sent_again_as_the_same_run(shop, endpoint):
    shop.run("load", "insert into a (x) select x from src", closed=False)
    shop.collect()
    assert send(shop, endpoint.transport()).queued == 0

    shop.run("load", "insert into b (x) select x from src")
    shop.collect(2)
    assert send(shop, endpoint.transport()).sent == 2

    shop.run("load", "insert into a (y) select y from src")
    shop.collect(2.5)
    assert send(shop, endpoint.transport()).sent == 1
    assert endpoint.completed() == ["A", "B", "A"]
    assert endpoint.accepted[-1]["run"]["runId"] == endpoint.accepted[0]["run"]["runId"]
    assert len(column_edges(endpoint.accepted[-1:])) == 2


def test_with_no_transport_events_stay_until_there_is_one(shop, endpoint):
    result = send(shop.fill(), None)

    assert str(result) == "No OpenLineage transport is configured. Runs kept in the outbox: 3."
    assert str(send(shop, endpoint.transport())) == "OpenLineage runs: 3 sent."


def test_a_failing_server_loses_nothing_and_keeps_the_order(open_shop, store_url, endpoint):
    shop = open_shop(store_url).fill()
    for status in (429, 500, 502, 503, 504, 401, 403, 404, 408, 302):
        endpoint.answer = failing("B", status)
        result = send(shop, endpoint.transport())
        assert (result.pending, result.parked, endpoint.completed()) == (2, 0, ["A"])
        assert ("redirected" if status == 302 else str(status)) in str(result)

    endpoint.answer = lambda event: 201
    assert send(shop, endpoint.transport()).sent == 2
    assert endpoint.completed() == ["A", "B", "C"]


def test_a_server_that_is_down_slow_or_broken_for_long_loses_nothing(shop, endpoint):
    shop.fill()
    down = create_transport(http(f"http://127.0.0.1:{free_port()}"), "the test")
    assert "ConnectionError" in send(shop, down).error

    released = threading.Event()
    endpoint.answer = lambda event: released.wait() and 503
    assert send(shop, endpoint.transport(timeout=0.05)).pending == 3
    released.set()

    endpoint.answer = lambda event: 500
    for _ in range(5):
        assert send(shop, endpoint.transport()).pending == 3

    endpoint.answer = lambda event: 201
    send(shop, endpoint.transport())
    assert endpoint.completed() == ["A", "B", "C"]


def test_a_brief_refusal_is_ridden_out(shop, endpoint):
    answers = iter([429, 503])
    endpoint.answer = lambda event: next(answers, 201)
    assert send(shop.fill(), endpoint.transport()).sent == 3


def test_transports_that_would_hide_a_failure_do_not(shop, endpoint, tmp_path):
    shop.fill()
    endpoint.answer = lambda event: 503
    file = {"type": "file", "log_file_path": str(tmp_path / "events"), "append": True}
    for config in (
        http(endpoint.url, type="async_http"),
        {"type": "composite", "transports": [file, http(endpoint.url)]},
        {"type": "composite", "transports": {"file": file, "web": http(endpoint.url)}},
    ):
        result = send(shop, create_transport(config, "the test"))
        assert (result.pending, result.error) == (3, "the server answered 503")

    fallbacks = {"transports": [http(endpoint.url), file], "continue_on_success": False}
    assert send(shop, create_transport({"type": "composite", **fallbacks}, "the test")).sent == 3


def test_kafkas_transport_can_read_our_events_and_keeps_them_in_one_partition(shop, monkeypatch):
    class Producer:
        def __init__(self):
            self.keys = []

        def produce(self, key, **_):
            self.keys.append(key)

        def flush(self, timeout):
            return 0

    shop.run("load", "insert into a (x) select x from src", parent=PARENT)
    shop.collect()
    monkeypatch.setattr(KafkaTransport, "_setup_producer", lambda self, config: None)
    own = KafkaTransport(KafkaConfig(config={}, topic="t"))
    ours = create_transport({"type": "kafka", "config": {}, "topic": "t"}, "the test")
    for transport in (own, ours):
        transport.producer = producer = Producer()
        transport._is_airflow_sqlalchemy = False
        with shop.store.writing() as conn:
            outbox.requeue(conn, outbox.Selection())
        assert send(shop, transport).sent == 1
    assert producer.keys == ["airflow-snowlineage"] * 2


def test_a_rejected_event_is_parked_with_its_reason_and_the_rest_go_on(shop, endpoint):
    shop.fill()
    endpoint.answer = failing("B", 422)

    result = emit(shop, "--url", endpoint.url)

    assert (result.exit_code, result.stdout) == (1, "OpenLineage runs: 2 sent, 1 parked.\n")
    assert f"load_b.write.{shop.name('B')}': the server answered 422: no good" in result.stderr
    endpoint.answer = lambda event: 201
    assert send(shop, endpoint.transport()).sent == 0
    assert emit(shop, "--url", endpoint.url, "--retry").exit_code == 0
    assert endpoint.completed() == ["A", "C", "B"]


def test_an_event_that_alone_keeps_failing_with_500_stops_blocking_the_rest(shop, endpoint):
    shop.fill()
    endpoint.answer = failing("A", 500)
    assert [send(shop, endpoint.transport()).parked for _ in range(3)] == [0, 0, 1]
    assert endpoint.completed() == ["B", "C"]


def test_keys_reach_neither_the_log_nor_the_store(shop, endpoint, caplog, tmp_path):
    shop.fill()
    caplog.set_level(logging.DEBUG)
    for name in ("openlineage", "urllib3"):
        caplog.set_level(logging.DEBUG, name)
    secrets = {
        "auth": {"type": "api_key", "apiKey": "hunter2-bearer"},
        "custom_headers": {"X-Key": "hunter2-header"},
        "endpoint": "api/v1/lineage?key=hunter2-query",
    }
    results = []
    with_password = endpoint.url.replace("//", "//user:hunter2-url@")
    for url in (f"http://user:hunter2-url@127.0.0.1:{free_port()}", with_password, endpoint.url):
        for status in (401, 503, 400):
            endpoint.answer = lambda event, status=status: status
            result = emit(
                shop,
                "--retry",
                env={"AIRFLOW__SNOWLINEAGE__TRANSPORT": json.dumps(http(url, **secrets))},
            )
            results.append(result.output)

    assert "no good: /api/v1/lineage?***" in results[-1]
    assert "hunter2" not in f"{results} {caplog.text}"
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.glob("store.db*"))


def test_sql_is_sent_only_while_it_is_asked_for(shop, endpoint):
    send(shop.fill(), endpoint.transport(), include_sql=True)
    assert endpoint.accepted[1]["job"]["facets"]["sql"]["query"].startswith("insert into a")

    endpoint.accepted.clear()
    emit(shop, "--url", endpoint.url, "--replay")
    assert endpoint.completed() == ["A", "B", "C"]
    assert "insert into" not in json.dumps(endpoint.accepted)


def test_one_process_delivers_at_a_time(shop, endpoint):
    with lease(shop.fill().store, "outbox", datetime.now(UTC)):
        result = send(shop, endpoint.transport())
    assert (result.busy, result.pending, endpoint.accepted) == (True, 3, [])


def test_a_table_with_no_known_schema_is_held_without_blocking_and_goes_later(shop, endpoint):
    shop.fill()
    with shop.store.writing() as conn:
        shop.forget_columns(conn, "A")

    result = emit(shop, "--url", endpoint.url)
    assert (result.exit_code, result.stdout) == (1, "OpenLineage runs: 2 sent, 1 held.\n")
    assert "--partial-schemas" in result.stderr

    shop.run("again", "insert into a (y) select y from src")
    shop.collect(2)
    assert send(shop, endpoint.transport()).sent == 2
    assert len(column_edges(endpoint.accepted[4:])) == 2
    assert list(last_schema(endpoint, shop.name("A"))) == ["ID", "X", "Y"]


def test_partial_schemas_go_on_request(shop, endpoint):
    shop.fill()
    with shop.store.writing() as conn:
        conn.execute(update(datasets).values(fields=None))
    assert emit(shop, "--url", endpoint.url, "--partial-schemas").exit_code == 0
    assert last_schema(endpoint, shop.name("A")) == {"X": "UNKNOWN"}


def test_a_replay_takes_a_time_range_and_never_sends_an_outdated_schema(shop, endpoint):
    send(shop.fill(), endpoint.transport())
    _, since, until = (event["eventTime"] for event in endpoint.accepted[::2])
    shop.run("grow", "alter table b add column z int", "insert into b (z) select id from src")
    shop.collect(2)
    send(shop, endpoint.transport())
    endpoint.accepted.clear()

    result = emit(shop, "--replay", "--since", since, "--until", until, env=configured(endpoint))

    assert (result.exit_code, endpoint.completed()) == (0, ["B", "B"])
    assert list(last_schema(endpoint, shop.name("B"))) == ["ID", "X", "Y", "Z"]


@pytest.mark.parametrize("to_a_second_server", [False, True])
def test_a_replay_of_the_past_ends_on_the_present(shop, endpoint, to_a_second_server):
    shop.run("old", "insert into b (x, y) select x, y from src")
    shop.collect()
    until = datetime.now(UTC).isoformat()
    shop.run("new", "create or replace table b as select x from a")
    shop.collect(2)
    send(shop, endpoint.transport())
    latest = endpoint.accepted[-1]
    endpoint.accepted.clear()

    url = ["--url", endpoint.url] * to_a_second_server
    assert emit(shop, "--replay", "--until", until, *url, env=configured(endpoint)).exit_code == 0

    old, new = endpoint.accepted[1::2]
    assert (new["run"], new["outputs"]) == (latest["run"], latest["outputs"])
    assert [own["name"] for own in old["outputs"][0]["facets"]["schema"]["fields"]] == ["X"]


def test_a_parked_run_that_goes_late_is_followed_by_the_newer_one(shop, endpoint):
    shop.run("old", "insert into b (x) select x from src")
    shop.collect()
    endpoint.answer = failing("B", 422)
    send(shop, endpoint.transport())
    endpoint.answer = lambda event: 201
    shop.run("new", "insert overwrite into b (x) select x from a")
    shop.collect(2)
    send(shop, endpoint.transport())
    assert emit(shop, "--retry", env=configured(endpoint)).exit_code == 0
    jobs = [event["job"]["name"] for event in endpoint.accepted if event.get("outputs")]
    assert [name.split(".")[1] for name in jobs] == ["new", "old", "new"]


def test_a_server_that_takes_only_complete_events_gets_them(shop, endpoint):
    endpoint.answer = lambda event: 201 if event["eventType"] == "COMPLETE" else 400
    assert send(shop.fill(), endpoint.transport()).sent == 3
    assert endpoint.completed() == ["A", "B", "C"]


def test_an_inherited_transport_gets_no_write_from_outside_airflow(shop, endpoint):
    shop.fill()
    row = rows.write("OUTSIDE", X="SECRET.X")
    run(shop.store.url, "load", "-", "--account", "sandbox", input=json_lines([row]))

    # The OpenLineage client adds variables of its own.
    with mock.patch.dict(os.environ, OPENLINEAGE_URL=endpoint.url):
        result = emit(shop, "--partial-schemas")
    assert (result.exit_code, endpoint.completed()) == (0, ["A", "B", "C"])
    assert "Runs from outside Airflow, kept until [snowlineage] transport" in result.stdout
    assert prune(shop.store, shop.settings, dry_run=True).queries == 1

    emit(shop, "--partial-schemas", env=configured(endpoint))
    assert endpoint.completed() == ["A", "B", "C", "OUTSIDE"]


def test_a_replay_to_a_second_server_takes_nothing_from_the_first(shop, endpoint):
    endpoint.answer = failing("B", 503)
    send(shop.fill(), endpoint.transport())

    with running_endpoint() as second:
        refused = emit(shop, "--url", second.url, env=configured(endpoint))
        assert (refused.exit_code, second.accepted) == (2, [])
        second.answer = failing("C", 404)
        stopped = emit(shop, "--url", second.url, "--replay", env=configured(endpoint))
        assert (stopped.exit_code, second.completed()) == (1, ["A", "B"])
        second.answer = lambda event: 201
        since = stopped.stdout.partition("--since ")[2].rstrip(".\n")
        assert emit(shop, "--url", second.url, "--replay", "--since", since).exit_code == 0
        assert second.completed() == ["A", "B", "C"]

    endpoint.answer = lambda event: 201
    send(shop, endpoint.transport())
    assert endpoint.completed() == ["A", "B", "C"]


def test_pruning_spares_what_a_transport_still_waits_for(open_shop, store_url, endpoint):
    shop = open_shop(store_url).fill()
    next_year = datetime.now(UTC) + timedelta(days=365)
    send(shop, None)
    assert prune(shop.store, shop.settings, next_year, dry_run=True).attempts == 3

    endpoint.answer = failing("B", 503)
    send(shop, endpoint.transport())
    assert prune(shop.store, shop.settings, next_year).attempts == 1

    endpoint.answer = lambda event: 201
    send(shop, endpoint.transport())
    assert endpoint.completed() == ["A", "B", "C"]
    assert prune(shop.store, shop.settings, next_year).attempts == 2
    with shop.store.reading() as conn:
        assert not any(outbox.counts(conn).values())


def test_loaded_rows_wait_for_an_account_and_go_in_order_across_pages(tmp_path, endpoint):
    def row(n):
        source = {"objectName": "DB.S.SRC", "objectDomain": "Table", "columnName": "X"}
        column = {"columnName": "X", "directSources": [source], "baseSources": [source]}
        table = {"objectName": f"DB.S.T{n}", "objectDomain": "Table", "columns": [column]}
        at = datetime(2025, 3, 1, tzinfo=UTC) + timedelta(hours=n // 3)
        return {"QUERY_ID": f"q{n:03}", "QUERY_START_TIME": str(at), "OBJECTS_MODIFIED": [table]}

    rows, store = tmp_path / "rows.json", str(tmp_path / "store.db")
    rows.write_text(json.dumps([row(n) for n in reversed(range(205))]))
    assert CliRunner().invoke(main, ["load", str(rows), "--store", store]).exit_code == 0
    command = ["emit", "--store", store, "--url", endpoint.url, "--partial-schemas"]

    held = CliRunner().invoke(main, command)
    assert (held.stdout, endpoint.accepted) == ("OpenLineage runs: 0 sent, 205 held.\n", [])
    assert "--account" in held.stderr

    assert CliRunner().invoke(main, [*command, "--account", "My-Org"]).exit_code == 0
    assert endpoint.completed() == [f"T{n}" for n in range(205)]
    assert endpoint.accepted[1]["outputs"][0]["namespace"] == "snowflake://my-org"


def test_a_query_whose_row_never_came_is_an_extraction_error(shop, endpoint):
    shop.run("load", "insert into a (x) select x from src")
    now = datetime.now(UTC)
    lost = Query("01bb0000-0000-0000-0000-000000000000", "sandbox", now, now)
    with shop.store.writing() as conn:
        record(conn, Report(AttemptKey(shop.schema, "r1", "load"), now, now, (lost,)))
    shop.collect()
    assert send(shop, endpoint.transport()).queued == 0

    shop.collect(4)
    send(shop, endpoint.transport())

    (error,) = endpoint.accepted[1]["run"]["facets"]["extractionError"]["errors"]
    assert error["task"] == lost.query_id


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "No OpenLineage transport is configured"),
        (["--url", "localhost"], "transport in --url cannot be made"),
        (["--since", "1d"], "Add --retry or --replay"),
        (["--replay", "--since", "soon"], "'soon' is not a time"),
        (["--replay", "--since", "1d", "--until", "2d"], "not before --until"),
        (["--account", "https://x"], "not a Snowflake account"),
    ],
)
def test_emit_refuses_what_it_cannot_use(tmp_path, arguments, message):
    Store.open(f"sqlite:///{tmp_path / 'store.db'}").close()
    result = CliRunner().invoke(main, ["emit", "--store", str(tmp_path / "store.db"), *arguments])
    assert result.exit_code == 2
    assert message in result.stderr
