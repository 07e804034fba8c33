"""Changes to the workload, judged from a snapshot and then run, to see what breaks or differs."""

import json
import re
import tomllib
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from snowflake.connector import ProgrammingError

from airflow_snowlineage.sandbox import Sandbox
from tests.support.production import collect, dashboard, execute, run_task, snapshot_of, snowlineage

pytestmark = pytest.mark.slow

CHANGES = tomllib.loads((Path(__file__).parent / "workload.toml").read_text())
LOGIN = {"database": "ANALYTICS", "schema": "STAGING"}
DASHBOARDS = [
    dashboard(1, "select ordered_at, sum(total_usd) from analytics.marts.fct_orders group by 1"),
    dashboard(2, "select region, attainment from analytics.marts.region_scorecard"),
    dashboard(3, "select full_name from analytics.staging.v_customers"),
]
NOTED_THOUGH_HARMLESS = {
    # Snowflake's record does not say whether an INSERT lists its columns,
    "add_a_column_that_no_task_fills": "unknown",
    # nor, once it is stored, whether a task empties its table or creates it.
    "drop_a_table_that_its_task_rebuilds": "used",
    # This one would differ on other rows.
    "a_changed_merge": "values_change",
    # A rename is not followed into a formula,
    "a_rename_with_its_view_mended": "values_change",
    "a_renamed_source_with_its_task_mended": "values_change",
    # and a view that a migration defines has no earlier text to be compared with.
    "a_renamed_table_with_a_view_in_its_place": "values_change",
}


class Workload:
    def __init__(self, sandbox, folder):
        self._sandbox = sandbox
        schema = (folder / "schema.sql").read_text()
        self.tasks = {t["name"]: t["sql"] for t in json.loads((folder / "tasks.json").read_text())}
        self._views = [f"select * from {name}" for name in re.findall(r"create view (\S+)", schema)]
        tables = re.findall(r"create (?:table|view) (analytics\S+)", schema)
        users = [*DASHBOARDS, *schema.split(";"), *(s for own in self.tasks.values() for s in own)]
        self._words_of_users = dict(_words_of_users(tables, users))
        sandbox.execute(schema, Path(__file__).with_name("workload_rows.sql").read_text())

    def night(self):
        execute(self._sandbox, DASHBOARDS, user="metabase", role="bi")
        return [run_task(self._sandbox, "shop", *task, **LOGIN) for task in self.tasks.items()]

    def keep(self):
        self._sandbox.execute(
            *(f"create database {d}_kept clone {d}" for d in ("raw", "analytics"))
        )

    def edited(self, change):
        tasks = {}
        for name, old, new in change.get("edit", ()):
            before = tasks.get(name, self.tasks[name])
            tasks[name] = [statement.replace(old, new) for statement in before]
            assert tasks[name] != before
        return tasks

    def run(self, change):
        """Return what is in use after the change and a night, or None if anything fails."""
        restore = (f"create or replace database {d} clone {d}_kept" for d in ("raw", "analytics"))
        self._sandbox.execute(*restore)
        execute(self._sandbox, filter(None, [change.get("migrate")]), **LOGIN)
        tasks = (self.tasks | self.edited(change)).values()
        night = [sql for task in tasks for sql in ("use schema analytics.staging", *task)]
        try:
            execute(self._sandbox, [*DASHBOARDS, *night, *self._views, *DASHBOARDS], **LOGIN)
        except ProgrammingError as error:
            assert "does not simulate" not in str(error)
            return None
        with closing(self._sandbox.connect(**LOGIN)) as connection:
            return {name: _contents(connection.cursor(), name) for name in self._words_of_users}

    def harm(self, change):
        after = self.run(change)
        if after is None:
            return "breaks"
        for table, words in self._words_of_users.items():
            sides = self.usual[table], after[table]
            # A column that has gone is in no use now, or something would have failed.
            used = [n for n in sides[0] if n in sides[1] and words & {"*", n.lower()}]
            then, now = (Counter(zip(*map(side.get, used), strict=True)) for side in sides)
            if then != now:
                return "alters"
        return ""


def _contents(cursor, table):
    rows = cursor.execute(f"select * from {table}").fetchall()
    return {own.name: [row[n] for row in rows] for n, own in enumerate(cursor.description)}


def _words_of_users(tables, users):
    """Give each table that some SQL selects from, with the words of that SQL."""
    for table in tables:
        reads = rf"(?<!delete )(from|join) [\w.]*\b{table.rpartition('.')[2]}\b"
        texts = [sql.replace("count(*)", "") for sql in users if re.search(reads, sql)]
        if texts:
            yield table, set(re.findall(r"\w+|(?<=select )\*", " ".join(texts)))


@pytest.fixture(scope="module")
def workload(shared, tmp_path_factory):
    with Sandbox() as sandbox:
        workload = Workload(sandbox, shared / "workload")
        store = tmp_path_factory.mktemp("workload") / "store.db"
        workload.snapshot = snapshot_of(collect(sandbox, store, workload.night()))
        workload.keep()
        workload.usual = workload.run({})
        yield workload


def test_with_no_change_nothing_differs_and_every_task_is_understood(workload, judge):
    assert all(column for table in workload.usual.values() for column in table.values())
    assert not workload.harm({})
    answer = judge(workload.tasks)
    assert (answer["verdict"], answer["removed"]) == ("no_use_seen", []), answer["unknown"]


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_passes_in_silence_only_if_it_is_harmless(workload, judge, record_property, name):
    change = CHANGES[name]
    files = workload.edited(change) | (
        {"migrate": [change["migrate"]]} if "migrate" in change else {}
    )
    answer, harm = judge(files), workload.harm(change)
    record_property("outcome", f"{harm or 'harmless'} {answer['verdict']}")
    said = json.dumps([answer[key] for key in ("removed", "altered", "failing", "unknown")])
    if harm == "breaks":
        assert answer["verdict"] in ("used", "unknown"), said
    elif harm:
        assert answer["verdict"] != "no_use_seen", said
    else:
        assert answer["verdict"] == NOTED_THOUGH_HARMLESS.get(name, "no_use_seen"), said
    assert not (harm and name in NOTED_THOUGH_HARMLESS)


@pytest.fixture
def judge(workload, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("base").mkdir()

    def judge(files):
        for name, statements in files.items():
            Path(f"{name}.sql").write_text(";\n".join(statements))
            if name in workload.tasks:
                Path(f"base/{name}.sql").write_text(";\n".join(workload.tasks[name]))
        options = "--store", workload.snapshot, "--base", "base", "--schema", "analytics.staging"
        paths = sorted(Path().glob("*.sql"))
        said = snowlineage("impact", *options, "--to", "json", "--sql", *paths, status=None)
        return json.loads(said.stdout)

    return judge
