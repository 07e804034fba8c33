"""Write 0007.json and 0007-snapshot.json into a folder. Run it in commit 489f51a.

Each holds a store's rows under their column names, and what its release said of them.
"""

import json
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

import time_machine
from airflow_snowlineage.catalog.overview import refresh_overview
from airflow_snowlineage.collect.loading import load_rows
from airflow_snowlineage.collect.retention import prune
from airflow_snowlineage.deliver.queue import queue_settled
from airflow_snowlineage.deliver.sender import Sender
from airflow_snowlineage.lineage.reads import ReadSums
from airflow_snowlineage.store.attempts import record
from airflow_snowlineage.store.fetched_writes import FetchedWrite, note_writes
from airflow_snowlineage.store.schema import leases
from airflow_snowlineage.store.store import Store
from airflow_snowlineage.store.task_reads import save_reads
from airflow_snowlineage.store.task_users import add_task_users
from airflow_snowlineage.store.write_spans import add_write_span
from click.testing import CliRunner
from requests import HTTPError, Request, Response
from sqlalchemy import MetaData, create_engine, select

from airflow_snowlineage.cli.main import main
from airflow_snowlineage.collect.settle import settle_ready
from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.outbox import Selection
from airflow_snowlineage.store.records import AttemptKey, DagTask, Query, QueryState, Report
from tests.lineage.history import step_row
from tests.support.consumer import Consumer

START = datetime(2026, 3, 1, tzinfo=UTC)
NOW = datetime(2026, 3, 16, tzinfo=UTC)
SETTINGS = Settings(retention_days=5)
NUMBERS = count(1)
DAG = (DagTask("build", (), ("data-team",), ()), DagTask("publish", ("build",), ("data-team",), ()))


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


class Refuser(Consumer):
    def emit(self, event):
        response = Response()
        response.status_code = 422
        response.request = Request("POST", "http://localhost/").prepare()
        raise HTTPError(response=response)


def sender(store, consumer=None, partial_schemas=True):
    return Sender(store, SETTINGS, consumer or Consumer(), "jobs", partial_schemas)


def row_of(day, step, user="LOADER", role="ETL"):
    number = next(NUMBERS)
    at = START + timedelta(days=day, minutes=number)
    ids = {"QUERY_ID": f"q{number}", "QUERY_START_TIME": at}
    return ids | {"USER_NAME": user, "ROLE_NAME": role} | step_row(step)


def copy(source, target, **more):
    return {"write": target, "columns": {"A": f"{source}.A"}, **more}


def named(table):
    return {"TABLE_CATALOG": "DB", "TABLE_SCHEMA": "S", "TABLE_NAME": table}


class History:
    def __init__(self, store, path, clock):
        self.store, self.path, self.clock = store, path, clock

    def ran(self, day, task, *steps, has_rows=True, derive=True, gap=""):
        now = START + timedelta(days=day, hours=12)
        self.clock.move_to(now)
        rows = [parse_row(row_of(day, step)) for step in steps]
        if task:
            queries = tuple(Query(row.query_id, "acme", row.at, row.at) for row in rows)
            key = AttemptKey("shop", f"day{day}", task)
            with self.store.writing() as conn:
                record(conn, Report(key, rows[0].at, rows[-1].at, queries, gap=gap, dag=DAG))
        load_rows(self.store, rows if has_rows else [], "acme", SETTINGS)
        if derive:
            settle_ready(self.store, SETTINGS, now)

    def read(self, day, task, reads):
        row, sums = parse_row(row_of(day, {"reads": reads})), ReadSums()
        sums.add(row)
        query = Query(row.query_id, "acme", row.at, row.at, QueryState.NO_LINEAGE)
        with self.store.writing() as conn:
            record(conn, Report(AttemptKey("shop", f"day{day}", task), row.at, row.at, (query,)))
            save_reads(conn, "acme", {row.query_id: list(sums)})

    def load(self, **exports):
        arguments = []
        for name, rows in exports.items():
            file = self.path.with_name(f"{name}.jsonl")
            file.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))
            arguments += [str(file)] if name == "rows" else [f"--{name}", str(file)]
        result = command(str(self.path), "load", *arguments, "--account", "acme")
        assert result.exit_code == 0, result.output


def fill(history):
    store, ran = history.store, history.ran
    types = {"RAW": "AB", "ORDERS": "AB", "V": "A"}
    fields = [
        named(table) | {"COLUMN_NAME": name, "ORDINAL_POSITION": number, "DATA_TYPE": kind}
        for table, names in types.items()
        for number, (name, kind) in enumerate(zip(names, ("TEXT", "NUMBER"), strict=False), 1)
    ]
    view = named("V") | {"TABLE_ID": 7, "CREATED": START}
    view["VIEW_DEFINITION"] = "create view V as select A from DB.S.ORDERS"
    tag = {"TAG_DATABASE": "SNOWFLAKE", "TAG_SCHEMA": "CORE", "TAG_NAME": "PRIVACY_CATEGORY"}
    tag |= {"TAG_VALUE": "IDENTIFIER", "OBJECT_DATABASE": "DB", "OBJECT_SCHEMA": "S"}
    tag |= {"OBJECT_NAME": "RAW", "COLUMN_NAME": "A"}
    policy = {"POLICY_NAME": "MASK", "POLICY_KIND": "MASKING_POLICY", "REF_DATABASE_NAME": "DB"}
    policy |= {"REF_SCHEMA_NAME": "S", "REF_ENTITY_NAME": "RAW", "REF_COLUMN_NAME": "A"}
    history.load(views=[view], columns=fields, tags=[tag], policies=[policy])

    # These days are pruned. Three like writes on one day leave something to thin.
    ran(0, "stage", copy("ARCHIVE", "STAGING"))
    for _ in range(3):
        ran(0, None, copy("SEED", "LOOKUP"))
    ran(0, "orders", copy("STAGING", "ORDERS"))
    ran(0, None, copy("SEED", "OLD"), copy("OLD", "IDLE"))
    ran(2, "stage", copy("RAW", "STAGING", ddl="replace STAGING"))
    ran(2, "audit", copy("STAGING", "AUDIT"))
    ran(2, None, {"ddl": "rename LOOKUP CODES"}, {"ddl": "drop OLD"})

    # These are sent and kept.
    ran(10, "build", copy("RAW", "REPORT_NEW", ddl="replace REPORT_NEW"))
    ran(10, "publish", {"ddl": "swap REPORT REPORT_NEW"}, {"ddl": "drop REPORT_NEW"})
    work = copy("RAW", "WORK", ddl="create WORK", IS_TEMPORARY=True)
    ran(10, "temporary", work, copy("WORK", "ORDERS"))
    ran(10, "view", {"write": "DIGEST", "columns": {"A": "view:V#7.A / ORDERS.A"}})
    ran(10, None, copy("RAW", "ORDERS"))
    history.clock.move_to(START + timedelta(days=11, hours=12))
    settle_ready(store, SETTINGS, START + timedelta(days=11))
    sender(store).drain()
    assert prune(store, SETTINGS, START + timedelta(days=11)).attempts

    # The tables' names say what becomes of their events.
    ran(12, "parked", copy("FEED", "PARKED"))
    ran(12, None, copy("FEED", "PARKED"))
    assert sender(store, Refuser()).drain().parked == 2
    ran(12, "held", copy("FEED", "HELD"))
    ran(12, None, copy("FEED", "HELD"))
    assert sender(store, partial_schemas=False).drain().held == 2
    ran(13, "queued", copy("FEED", "QUEUED"), gap="a child process could not be watched")
    ran(13, None, copy("FEED", "QUEUED"))
    history.read(13, "check", "REPORT.A")
    queue_settled(store, SETTINGS)
    history.clock.move_to(START + timedelta(days=14, hours=1))
    reads = [row_of(day, {"reads": "REPORT.A RATES.A"}, "BI", "ANALYST") for day in (12, 13)]
    history.load(rows=reads)
    ran(14, "settled", copy("FEED", "SETTLED"))
    ran(14, None, copy("FEED", "SETTLED"))
    ran(14, "build", copy("FEED", "PENDING"), has_rows=False)

    # Only polls write these, and only a process that was killed leaves a lease.
    with store.writing(alone=True) as conn:
        add_write_span(conn, "acme", START + timedelta(days=7), START + timedelta(days=14))
        add_task_users(conn, "acme", ["LOADER"])
        at = START + timedelta(days=7)
        times = {"account": "acme", "started_at": at, "fetched_at": at, "row_count": 1}
        problem = "OBJECTS_MODIFIED is cut short."
        note_writes(conn, [FetchedWrite(query_id="unreadable", problem=problem, **times)])
        conn.execute(leases.insert(), {"name": "killed", "holder": "gone", "expires_at": at})
    refresh_overview(store, SETTINGS)
    ran(14, "underived", copy("FEED", "UNDERIVED"), derive=False)
    ran(14, None, copy("FEED", "UNDERIVED"), derive=False)
    history.clock.move_to(NOW)


def rows_in(path):
    engine, schema = create_engine(f"sqlite:///{path}"), MetaData()
    with engine.connect() as conn:
        schema.reflect(conn)
        tables = {
            table.name: [table.c.keys(), *map(list, conn.execute(select(table)))]
            for table in schema.sorted_tables
            if table.name != "snowlineage_version"
        }
    engine.dispose()
    return tables


def plain(value):
    if isinstance(value, datetime):
        value = value.replace(tzinfo=UTC)
    return value.hex() if isinstance(value, bytes) else value.isoformat()


def save(name, expected, tables):
    def text(value):
        return json.dumps(value, default=plain, separators=(",", ":"))

    said = ",\n".join(f"{text(key)}:{text(value)}" for key, value in expected.items())
    held = ",\n".join(
        f"{text(table)}:[" + ",".join(f"\n{text(row)}" for row in rows) + "]"
        for table, rows in tables.items()
    )
    Path(sys.argv[1], name).write_text(f'{{"expected":{{\n{said}}},\n"tables":{{\n{held}}}}}\n')


def write(folder, clock):
    path, snapshot = Path(folder, "store.db"), Path(folder, "snapshot.db")
    with Store.open(f"sqlite:///{path}") as store:
        fill(History(store, path, clock))
        tables = rows_in(path)
        assert not [name for name, (_, *rows) in tables.items() if not rows]
        settle_ready(store, SETTINGS, NOW)
        expected = {name: question(str(path)) for name, question in QUESTIONS.items()}
        command(str(path), "snapshot", "-o", str(snapshot))
        first, second = sender(store), sender(store)
        first.drain()
        second.replay(Selection())
        expected |= {"unsent": first.transport.jobs, "replayed": len(second.transport.jobs)}
        rows = [parse_row(row_of(15, step)) for step in FURTHER]
        load_rows(store, rows, "acme", SETTINGS)
        settle_ready(store, SETTINGS, NOW)
        expected["edges_after_more"] = edges(str(path))
    save("0007.json", expected, tables)
    expected = {name: QUESTIONS[name](str(snapshot)) for name in OF_A_SNAPSHOT}
    save("0007-snapshot.json", expected, rows_in(snapshot))


with tempfile.TemporaryDirectory() as scratch, time_machine.travel(START, tick=False) as frozen:
    write(scratch, frozen)
