"""Whatever gets an all-clear can be dropped, and whatever is idle gets one.

Set ALL_CLEAR_PIPELINES for more seeds.
"""

import json
import os
import random
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.cli.main import main
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.history import sql
from airflow_snowlineage.lineage.rows import MARK
from airflow_snowlineage.sandbox import Sandbox
from airflow_snowlineage.store.database import Store

SEEDS = range(int(os.environ.get("ALL_CLEAR_PIPELINES", "10")))
RAW = ("R0", "R1", "R2", "R3")
COLUMNS = ("ID", "A", "B", "C", "D")
FAULTS = (None, "short", None, "cut row", None, "lost row", None, "excluded", "no views", "stale")

# Each is a job's statements. Its SELECTs are its readers, whose results must not change.
JOBS = (
    ["create or replace table {t} as select {x} v from {r}", "select v from {t}"],
    [
        "create or replace table {t} as select l.id from {r} l join {s} r on l.id = r.{x}",
        "select id from {t}",
    ],
    [
        "create table {t} as select {x} v from {r} where {y} > 0",
        "select v from {t}",
        "drop table {t}",
    ],
    [
        "create or replace temporary table {t} as select {x} v, {y} w from {r}",
        "create or replace table {t}_out as select v from {t}",
        "drop table {t}",
        "select v from {t}_out",
    ],
    [
        "create or replace table {t} as select id, {x} v, {y} seen from {r}",
        "create or replace table {t} as select id, v, seen from {t} "
        "qualify row_number() over (partition by id order by seen desc) = 1",
        "select v from {t}",
    ],
    [
        "create table if not exists {t} (v int)",
        "create or replace table {t}_new as select {x} v from {r}",
        "alter table {t} swap with {t}_new",
        "select v from {t}",
    ],
    ["create or replace view {t} as select {x} v, {y} w from {r}", "select v from {t}"],
    ["select max({x}) from {r}"],
    [
        "create or replace table {t} as select 1 id, 0 v",
        "update {t} set v = s.{x} from {r} s where s.{y} = {t}.id",
        "select v from {t}",
    ],
)


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


class Warehouse:
    """A database whose statements are dated in the past."""

    def __init__(self, connection, seed):
        self.cursor, self.name, self.times = connection.cursor(), f"W{seed}", {}
        self.midnight = datetime.now(UTC).replace(hour=0, minute=0, second=1, microsecond=0)
        for text in ("create database {}", "create schema {}.s", "use schema {}.s"):
            self.cursor.execute(text.format(self.name))

    def run(self, days_ago, statements):
        results = []
        for text in statements:
            self.cursor.execute(text)
            ago = timedelta(days=days_ago, seconds=-len(self.times))
            self.times[self.cursor.sfqid] = self.midnight - ago
            results += [sorted(self.cursor.fetchall())] * text.startswith("select")
        return results

    def export(self, text):
        self.cursor.execute(text)
        keys = [column[0] for column in self.cursor.description]
        return [dict(zip(keys, row, strict=True)) for row in self.cursor]

    def exports(self):
        rows = [
            row | {"QUERY_START_TIME": self.times[row["QUERY_ID"]]}
            for row in self.export(sql.export_rows(7, reads=True))
            if row["QUERY_ID"] in self.times
        ]
        views, columns = (
            [row for row in self.export(text) if row["TABLE_CATALOG"] == self.name]
            for text in (sql.export_views(7), sql.export_columns(7))
        )
        made = dict.fromkeys(("CREATED", "LAST_ALTERED", "LAST_DDL"), min(self.times.values()))
        return rows, [row | made for row in views if not row["DELETED"]], columns


def make_jobs(rng):
    for number, template in enumerate(rng.sample(JOBS, 5)):
        (r, s), (x, y) = rng.sample(RAW, 2), rng.sample(COLUMNS[1:], 2)
        yield [text.format(t=f"t{number}", r=r, s=s, x=x, y=y) for text in template]


def load(folder, warehouse, fault, rng):
    rows, views, columns = warehouse.exports()
    ages = [(warehouse.midnight - row["QUERY_START_TIME"]).days for row in rows]
    recent = [row for row, age in zip(rows, ages, strict=True) if 0 <= age < 30]
    if fault in ("short", "stale"):
        kept = range(-1, 10) if fault == "short" else range(30, 99)
        rows = [row for row, age in zip(rows, ages, strict=True) if age in kept]
    elif fault == "cut row":
        for row in (own for own in recent if json.loads(own["OBJECTS_MODIFIED"])):
            for key in ("DIRECT_OBJECTS_ACCESSED", "BASE_OBJECTS_ACCESSED"):
                cut = [{"columnName": MARK, "columnId": -1}]
                row[key] = [entry | {"columns": cut} for entry in json.loads(row[key])]
    elif fault == "lost row":
        rng.choice(recent)["DIRECT_OBJECTS_ACCESSED"] = "[{"
    arguments = ["load", "--account", "org-acct", "--store", str(folder / "store.db")]
    for option, found in (("", rows), ("--views", views), ("--columns", columns)):
        if found and not (option and fault == "no views"):
            (path := folder / f"file{option}.json").write_text(json.dumps(found, default=str))
            arguments += filter(None, (option, str(path)))
    excluded = "*.*.R0,*.*.T*" * (fault == "excluded")
    done = CliRunner().invoke(
        main, arguments, env={"AIRFLOW__SNOWLINEAGE__EXCLUDE_OBJECTS": excluded}
    )
    assert done.exit_code == (fault == "lost row"), done.output


def cleared_in(folder, database, names):
    def is_clear(name):
        try:
            return catalog.impact(f"{database}.S.{name}").verdict == "no_use_seen"
        except InputError:  # A fault has taken it off the record.
            return False

    with Catalog(Store.open(f"sqlite:///{folder}/store.db")) as catalog:
        return set(filter(is_clear, names))


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_cleared_can_be_dropped_and_what_is_idle_is_cleared(sandbox, tmp_path, seed):
    rng, fault = random.Random(seed), FAULTS[seed % len(FAULTS)]
    jobs = list(make_jobs(rng))
    # A job that runs once a month comes once in the record, and its tables have since been rebuilt.
    monthly = [["create or replace table shared as select id v from R0", "select v from shared"]]
    monthly.insert(0, [f"create or replace table shared as select {rng.choice('ABCD')} v from R1"])
    with sandbox.connect(user="etl") as connection:
        warehouse = Warehouse(connection, seed)
        values = "select 1 id, 1 a, 2 b, 1 c, 3 d, 0 idle union all select 2, 2, 1, 1, 1, 0"
        warehouse.run(60, [f"create table {name} as {values}" for name in (*RAW, "IDLE", "PULSE")])
        for days_ago, due in ((60, jobs), (50, monthly), (31, []), (25, monthly), (20, jobs[:2])):
            warehouse.run(
                days_ago, [text for job in due for text in job] or ["select id from pulse"]
            )
        warehouse.run(2, [text for job in jobs[2:] for text in job])
        warehouse.run(0, ["select id from pulse"])
        load(tmp_path, warehouse, fault, rng)

        made = {row["TABLE_NAME"] for row in warehouse.exports()[2] if not row["DELETED"]}
        columns = {f"{table}.{name}" for table in RAW for name in (*COLUMNS, "IDLE")}
        cleared = cleared_in(tmp_path, warehouse.name, sorted(made | columns))
        everything = [text for job in (*jobs, *monthly) for text in job]
        before = warehouse.run(0, everything)
        for table, _, column in sorted((name.partition(".") for name in cleared), reverse=True):
            drop = f"alter table {table} drop column {column}" if column else f"drop table {table}"
            if not (column and table in cleared):
                warehouse.run(0, [drop])
        assert warehouse.run(0, everything) == before, f"Dropped {sorted(cleared)}"

    if fault is None:
        assert {"IDLE", *(f"{table}.IDLE" for table in RAW)} <= cleared
    elif fault in ("short", "stale", "lost row"):
        assert not cleared
