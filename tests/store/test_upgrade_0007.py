"""A store and a snapshot as the release of format 0007 wrote them, with every table in use."""

import json
from datetime import UTC, date, datetime, timedelta
from itertools import count
from pathlib import Path

import pytest
from click.testing import CliRunner
from sqlalchemy import (
    JSON,
    URL,
    Column,
    Date,
    DateTime,
    LargeBinary,
    MetaData,
    Table,
    create_engine,
)

from airflow_snowlineage.cli.main import main
from airflow_snowlineage.collect.settle import settle_ready
from airflow_snowlineage.deliver.events import Sender
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store import migrations
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.outbox import Selection
from tests.lineage.history import step_row
from tests.support.consumer import Consumer

FOLDER = Path(__file__).with_name("released")
RELEASED = json.loads((FOLDER / "0007.json").read_text())
SNAPSHOT = json.loads((FOLDER / "0007-snapshot.json").read_text())
EXPECTED = RELEASED["expected"]
# That release listed a build table that a swap had left behind and its task had dropped.
EXPECTED["search"] = {
    text: [name for name in found if name != "DB.S.REPORT_NEW"]
    for text, found in EXPECTED["search"].items()
}
# That release gave an all-clear on two days of reads.
for _answers in (EXPECTED, SNAPSHOT["expected"]):
    _answers["verdicts"]["IDLE"] = "unknown"
NOW = datetime(2026, 3, 16, tzinfo=UTC)
SETTINGS = Settings(retention_days=5)


def command(location, *arguments):
    result = CliRunner().invoke(main, [*arguments, "--store", location], catch_exceptions=False)
    assert result.exit_code in (0, 1, 3), result.output
    return result


def ask(location, *arguments):
    return json.loads(command(location, *arguments, "--to", "json").stdout)


def edges(location, *arguments):
    """Each edge has its writers, which are tasks or else roles, and what it came through."""
    return {
        ">".join(
            f"{fact[end]['name'][-1]}.{fact[end]['column']}" for end in ("source", "target")
        ): {
            "writers": sorted(task["task_id"] or task["role"] or "" for task in fact["tasks"]),
            "through": fact["through"],
        }
        for fact in ask(location, "show", *arguments)["facts"]
    }


def readers(location, table):
    keys = ("user", "role", "task_id", "columns", "queries", "last_read")
    found = ask(location, "describe", table)["readers"]
    return sorted(([reader[key] for key in keys] for reader in found), key=str)


def columns(location, table):
    return [
        [own["name"], own["type"], len(own["tags"]), own["masking_policy"]]
        for own in ask(location, "describe", table)["columns"]
    ]


def copies(location):
    return {copy["name"]: copy["sources"] for copy in ask(location, "sensitive")["copies"]}


def search(location, text):
    return [match["text"] for match in ask(location, "search", text)["matches"]]


def status(location):
    found = ask(location, "status")
    [account] = found["accounts"]
    counts = {key: found[key] for key in ("queries", "attempts", "events")}
    return counts | {key: account[key] for key in ("all_writers", "problems")}


def verdicts(location):
    return {name: ask(location, "impact", f"DB.S.{name}")["verdict"] for name in ("RAW", "IDLE")}


QUESTIONS = {
    "edges": edges,
    "edges_of_a_pruned_day": lambda at: edges(at, "--as-of", "2026-03-01"),
    "edges_of_a_run": lambda at: edges(at, "shop", "day10"),
    "readers": lambda at: {name: readers(at, f"DB.S.{name}") for name in ("REPORT", "RATES")},
    "columns": lambda at: {name: columns(at, f"DB.S.{name}") for name in ("RAW", "ORDERS")},
    "copies": copies,
    "search": lambda at: {text: search(at, text) for text in ("r", "rates", "db.s.*")},
    "status": status,
    "verdicts": verdicts,
}
OF_A_SNAPSHOT = ("edges", "readers", "columns", "verdicts")
FURTHER = (
    {"ddl": "rename CODES LABELS"},
    {"ddl": "replace STAGING", "write": "STAGING", "columns": {"A": "LATE.A"}},
)


@pytest.fixture(autouse=True)
def _frozen(time_machine):
    time_machine.move_to(NOW, tick=False)


@pytest.fixture
def underived(store_url):
    return restore(store_url, RELEASED["tables"])


@pytest.fixture
def location(underived, store_url):
    with Store.open(store_url) as store:
        settle_ready(store, SETTINGS, NOW)
    return underived


@pytest.fixture
def snapshot(tmp_path):
    return restore(URL.create("sqlite", database=str(tmp_path / "old.db")), SNAPSHOT["tables"])


@pytest.fixture
def load(location, tmp_path):
    numbers = count(1)

    def load(step, **ids):
        number = next(numbers)
        row = {"QUERY_ID": f"more{number}", "QUERY_START_TIME": NOW + timedelta(minutes=number)}
        row |= {"USER_NAME": "LOADER", "ROLE_NAME": "ETL"} | ids | step_row(step)
        path = tmp_path / "more.jsonl"
        path.write_text(json.dumps(row, default=str))
        assert command(location, "load", str(path)).exit_code == 0

    return load


def restore(url, tables):
    """Returns what to give to --store."""
    is_sqlite = url.get_backend_name() == "sqlite"
    engine = create_engine(url)
    with engine.begin() as conn:
        migrations.upgrade(conn, "0007")
        if "snapshot_settings" in tables:
            own = Column("include_objects", JSON), Column("exclude_objects", JSON)
            Table("snapshot_settings", MetaData(), *own).create(conn)
        schema = MetaData()
        schema.reflect(conn)
        conn.execute(schema.tables["store_identity"].delete())
        for name, (keys, *rows) in tables.items():
            table = schema.tables[name]
            for row in rows:
                pairs = zip(keys, row, strict=True)
                conn.execute(table.insert(), {key: typed(table.c[key], own) for key, own in pairs})
        for name in () if is_sqlite else ("attempts", "statements", "graph_observations"):
            conn.exec_driver_sql(f"SELECT setval('{name}_id_seq', max(id)) FROM {name}")
    engine.dispose()
    return url.database if is_sqlite else url.render_as_string(hide_password=False)


def typed(column, value):
    if value is not None and isinstance(column.type, DateTime | Date):
        return (date if isinstance(column.type, Date) else datetime).fromisoformat(value)
    is_bytes = value is not None and isinstance(column.type, LargeBinary)
    return bytes.fromhex(value) if is_bytes else value


def send(url, again=False):
    with Store.open(url) as store:
        sender = Sender(store, SETTINGS, Consumer(), "jobs", True)
        sender.replay(Selection()) if again else sender.drain()
    return sender.transport.jobs


def test_every_answer_is_as_the_release_gave_it(location):
    answers = {name: question(location) for name, question in QUESTIONS.items()}
    assert answers == {name: EXPECTED[name] for name in QUESTIONS}


def test_opening_alone_loses_no_edge_that_was_derived(underived):
    derived = {key: own for key, own in EXPECTED["edges"].items() if "UNDERIVED" not in key}
    assert derived.items() <= edges(underived).items()


def test_what_was_unsent_goes_once_and_nothing_goes_again(location, store_url):
    assert (send(store_url), send(store_url)) == (EXPECTED["unsent"], [])
    assert len(send(store_url, again=True)) == EXPECTED["replayed"]


def test_pruning_again_loses_no_edge_or_writer(location, store_url):
    send(store_url)
    assert command(location, "prune", "--days", "1").exit_code == 0
    assert edges(location) == EXPECTED["edges"]


def test_the_rules_of_time_reach_lineage_that_was_pruned(location, load):
    for step in FURTHER:
        load(step)
    assert edges(location) == EXPECTED["edges_after_more"]


def test_a_pending_query_resolves(location, load):
    query = ask(location, "status")["oldest_pending"]
    step = {"write": "PENDING", "columns": {"A": "FEED.A"}}
    load(step, QUERY_ID=query["query_id"], QUERY_START_TIME=query["ended_at"])
    new = {"FEED.A>PENDING.A": {"writers": ["build"], "through": []}}
    assert edges(location) == EXPECTED["edges"] | new


def test_a_snapshot_answers_as_it_did(snapshot):
    assert {name: QUESTIONS[name](snapshot) for name in OF_A_SNAPSHOT} == SNAPSHOT["expected"]


def test_an_old_all_clear_is_unknown_for_want_of_a_whole_day(location, snapshot):
    """Its two days of reads were the first and the last of a file."""
    for at in (location, snapshot):
        [reason] = ask(at, "impact", "DB.S.IDLE")["unknown"]
        assert reason.startswith("Readers outside Airflow have not been collected for any whole")
        assert "`snowlineage backfill --since 34d`" in reason


@pytest.mark.parametrize("released", [RELEASED, SNAPSHOT], ids=["store", "snapshot"])
def test_whole_days_give_no_all_clear_if_what_their_writes_read_is_lost(tmp_path, released):
    keys, *rows = released["tables"]["read_days"]
    earlier = [["acme", f"2026-03-{day:02}", True, True] for day in range(1, 13)]
    tables = released["tables"] | {"read_days": [keys, *earlier, *rows]}
    location = restore(URL.create("sqlite", database=str(tmp_path / "old.db")), tables)
    answer = ask(location, "impact", "DB.S.IDLE", "--days", "12")
    assert answer["verdict"] == "unknown"
    assert any("did not keep what writes read" in reason for reason in answer["unknown"])


def test_an_upgraded_store_takes_what_writes_read_from_its_statements(location):
    """No edge leads to the build table, which has been dropped."""
    [use] = ask(location, "impact", "DB.S.RAW.A")["used_by_writes"]
    assert (use["name"], use["target"], use["columns"]) == ("shop/build", "DB.S.REPORT_NEW", ["A"])
    assert use["last_use"] == "2026-03-11T00:12:00Z"


def test_a_new_snapshot_of_the_store_answers_as_the_old_one(location, tmp_path):
    path = str(tmp_path / "snapshot.db")
    command(location, "snapshot", "-o", path)
    assert {name: QUESTIONS[name](path) for name in OF_A_SNAPSHOT} == SNAPSHOT["expected"]
