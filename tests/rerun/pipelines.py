"""Generated pipelines of real SQL, and a world in which bad data goes through them.

Every table has the same columns, so any table can feed any other. BATCH holds the round that
wrote a row, and no query reads it. So an older version of a table shows when it comes back, and a
task that is rerun may still read newer inputs than it first did.
"""

import json
import random
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote, urlsplit

from click.testing import CliRunner
from snowflake.connector import DictCursor, ProgrammingError

from airflow_snowlineage.capture.tags import tag_for
from airflow_snowlineage.cli.main import main
from airflow_snowlineage.history.sql import export_rows
from airflow_snowlineage.store.records import AttemptKey

SOURCES = ("S.SRC1", "S.SRC2")
COLUMNS = "(id int, grp int, status varchar, amount int, batch int)"
STALE = "select 1 as id, 1 as grp, 'stale' as status, -1 as amount, 0 as batch"
BAD_VALUES = {"id": 1, "grp": 3, "status": "void", "amount": 9000}
BAD_ROWS = (2, 4)

_KEPT = "select id, grp, status, amount, {batch} as batch from {a}"
_JOINED = "select a.id, a.grp, a.status, a.amount + b.amount as amount, {batch} as batch from {a} a"
PROJECTIONS = (
    "select id, grp, status, amount * 2 as amount, {batch} as batch from {a}",
    "select id, grp, 'paid' as status, amount, {batch} as batch from {a}",
)
FILTERS = (
    _KEPT + " where status = 'paid'",
    _KEPT + " where grp < 3",
    "select id, grp, 'paid' as status, amount, {batch} as batch from {a} where status = 'paid'",
    _JOINED + " join {b} b on b.id = a.grp",
    _JOINED + " join {b} b on b.id = a.id and b.status = a.status",
)
AGGREGATES = (
    "select 1 as id, 1 as grp, 'paid' as status, coalesce(sum(amount), 0) as amount,"
    " {batch} as batch from {a}",
    "select grp as id, grp, 'paid' as status, sum(amount) as amount, {batch} as batch"
    " from {a} group by grp",
)


@dataclass(frozen=True)
class Copy:
    """Python fetches a query's rows and inserts them as values, so no statement links the two."""

    query: str
    table: str

    def __str__(self):
        return f"{self.query}; insert into {self.table} values <those rows>"

    def format(self, **values):
        return replace(self, query=self.query.format(**values))


@dataclass(frozen=True)
class Task:
    """With no DAG, someone runs it outside Airflow."""

    dag: str | None
    name: str
    statements: tuple[str | Copy, ...]
    builds: tuple[str, ...] = ()
    retires: tuple[str, ...] = ()
    """The tables that hold a previous version after it, until they are built again."""
    batch: int = 0

    @property
    def run_id(self):
        return f"{self.dag}_round{self.batch}"

    def in_round(self, batch):
        statements = tuple(each.format(batch=batch) for each in self.statements)
        return replace(self, statements=statements, batch=batch)

    def then(self, other):
        """One task that does the work of both."""
        return replace(
            self,
            statements=self.statements + other.statements,
            builds=self.builds + other.builds,
            retires=self.retires + other.retires,
        )

    def __str__(self):
        title = f"{self.dag}/{self.name} in {self.run_id}" if self.dag else f"(outside) {self.name}"
        return "\n    ".join([title, *map(str, self.statements)])


class Pipeline:
    """A schedule, and where in it a source goes bad. The seed decides all of it."""

    def __init__(self, seed):
        self.seed, self._random = seed, random.Random(seed)
        self._readable, self._is_filtered = [SOURCES[0]], False
        self._setup, self._tasks, self._last_tasks = [], [], []
        pick = self._random

        count = pick.randint(2, 4)
        outside = pick.randrange(count) if self._chance(0.15) else None
        for number in range(count):
            dag = None if number == outside else pick.choice(("sales", "finance"))
            add = self._add_published if self._chance(0.5) else self._add_in_place
            add(dag, f"T{number + 1}")
        tasks = self._tasks + self._last_tasks

        rounds = pick.randint(1, 3)
        self.is_whole = not self._chance(0.25)
        last = tasks if self.is_whole else tasks[: pick.randrange(1, len(tasks))]
        self._schedule = [
            task.in_round(batch)
            for batch in range(1, rounds + 1)
            for task in (last if batch == rounds else tasks)
        ]
        self.is_all_airflow = all(task.dag for task in self._schedule)
        # New rows in a partial round would reach tables in a rerun that a clean run leaves behind.
        self._last_load = rounds if self.is_whole else max(1, rounds - 1)

        is_read = any(SOURCES[1] in str(task) for task in self._schedule)
        self._sources = SOURCES if is_read else SOURCES[:1]
        self._setup += [f"create table {source} {COLUMNS}" for source in self._sources]
        self.source = SOURCES[is_read and self._chance(0.4)]
        self.column = pick.choice(("id", "grp", "status", "status", "amount", "amount"))
        self.names_column = self._chance(0.6)
        # The earlier of two draws leaves more tasks to take the bad data in.
        self._bad_before = min(pick.randrange(len(self._schedule)) for _ in range(2))

    def events(self, *, clean=False):
        """All that happens before the command, in order."""
        yield Task(None, "set up", tuple(self._setup))
        loaded, bad = 0, None
        for position, task in enumerate(self._schedule):
            if loaded < task.batch <= self._last_load:
                loaded = task.batch
                loads = (self._load(source, loaded, bad == source) for source in self._sources)
                yield Task(None, "load", tuple(loads), batch=task.batch)
            if position == self._bad_before and not clean:
                bad = self.source
                yield Task(None, "spoil", (self._load(bad, loaded, True),), batch=task.batch)
            yield task
        if bad:
            yield Task(None, "mend", (self._load(bad, loaded, False),), batch=task.batch + 1)

    def retired(self):
        """The tables that end by holding a previous version. An unpublished build is not one."""
        tables = set()
        for task in self._schedule:
            tables = tables.difference(task.builds).union(task.retires)
        return tables

    def _load(self, source, batch, is_bad):
        rows = []
        for number in range(1, 5 + batch):
            status = "open" if number == 3 else "paid"
            amount = 10 * number + batch + 100 * SOURCES.index(source)
            group = 3 if number == 5 else 2 - number % 2
            row = {"id": number, "grp": group, "status": status, "amount": amount, "batch": batch}
            if is_bad and number in BAD_ROWS:
                row[self.column] = BAD_VALUES[self.column]
            rows.append(row.values())
        return f"insert overwrite into {source} values {_values(rows)}"

    def _chance(self, probability):
        return self._random.random() < probability

    def _query(self):
        pick = self._random
        first = self._readable[-1] if self._chance(0.7) else pick.choice(self._readable)
        # An aggregate after a filter is spoilt by a column that it never reads.
        weights = (1, 2, 4) if self._is_filtered else (2, 5, 1)
        [kind] = pick.choices((PROJECTIONS, FILTERS, AGGREGATES), weights)
        self._is_filtered = kind is FILTERS
        second = pick.choice([*SOURCES, *self._readable[1:]])
        return pick.choice(kind).format(a=first, b=second, batch="{batch}")

    def _fill(self, dag, name, table, *, lasts):
        """The tasks that write a table anew. Only a table that lasts can be truncated."""
        query = self._query()
        is_truncated = lasts and self._chance(0.6)
        if self._chance(0.2):
            insert = Copy(query, table)
        elif is_truncated:
            insert = f"insert into {table} {query}"
        else:
            create = f"create or replace table {table} as {query}"
            return [Task(dag, f"build_{name}", (create,), (table,))]

        build = Task(dag, f"build_{name}", (insert,), (table,))
        if is_truncated:
            self._start_stale(table)
            empty = f"truncate table {table}"
            if self._chance(0.4):
                return [Task(dag, f"empty_{name}", (empty,)), build]
        else:
            empty = f"create or replace table {table} {COLUMNS}"
        return [replace(build, statements=(empty, insert))]

    def _start_stale(self, table):
        self._setup.append(f"create table {table} as {STALE}")

    def _add_in_place(self, dag, name):
        table, is_staging = f"S.{name}", self._chance(0.25)
        self._tasks += self._fill(dag, name.lower(), table, lasts=not is_staging)
        self._readable.append(table)
        if is_staging:
            self._last_tasks.append(_clean_up(dag or "sales", name, [table]))

    def _add_published(self, dag, name):
        pick = self._random
        way = pick.choice(("swap", "rename", "backup", "schema"))
        live, new, old = f"S.{name}", f"S.{name}_NEW", f"S.{name}_OLD"
        pairs, rename = {live: new}, f"alter table {new} rename to {live}"
        if way == "swap":
            statements, retired = [f"alter table {live} swap with {new}"], [new]
        elif way == "rename":
            statements, retired = [f"drop table if exists {live}", rename], []
        elif way == "backup":
            statements = [f"drop table if exists {old}", f"alter table {live} rename to {old}"]
            statements, retired = [*statements, rename], [old]
        else:
            self._setup += [f"create schema {name}_LIVE", f"create schema {name}_NEXT"]
            # A second table moves with the schema, whether or not it went bad.
            tables = [name, f"{name}B"][: pick.randint(1, 2)]
            pairs = {f"{name}_LIVE.{each}": f"{name}_NEXT.{each}" for each in tables}
            statements = [f"alter schema {name}_LIVE swap with {name}_NEXT"]
            retired = list(pairs.values())

        is_cleaned = self._chance(0.3)
        lasts = way in ("swap", "schema") and not is_cleaned
        tasks = []
        for table, build in pairs.items():
            self._start_stale(table)
            tasks += self._fill(dag, table.partition(".")[2].lower(), build, lasts=lasts)
        self._readable += pairs

        publish = Task(dag or "sales", f"publish_{name.lower()}", tuple(statements))
        publish = replace(publish, retires=tuple(retired))
        place = pick.choice(("same task", "same DAG", "same DAG", "other DAG"))
        if place == "same task":
            tasks[-1] = tasks[-1].then(publish)
        else:
            tasks.append(replace(publish, dag="release") if place == "other DAG" else publish)
        self._tasks += tasks
        if is_cleaned:
            later = pick.choice((self._tasks, self._last_tasks))
            later.append(_clean_up(tasks[-1].dag or "sales", name, retired or [new]))


def _clean_up(dag, name, tables):
    return Task(dag, f"clean_{name.lower()}", tuple(f"drop table if exists {t}" for t in tables))


def _values(rows):
    literals = ((f"'{v}'" if isinstance(v, str) else str(v) for v in row) for row in rows)
    return ", ".join(f"({', '.join(row)})" for row in literals)


def _execute(cursor, task):
    """Yields the ID of each statement."""
    for statement in task.statements:
        if not isinstance(statement, Copy):
            yield cursor.execute(statement).sfqid
            continue
        rows = cursor.execute(statement.query).fetchall()
        yield cursor.sfqid
        if rows:
            yield cursor.execute(f"insert into {statement.table} values {_values(rows)}").sfqid


@dataclass
class Instance:
    task: Task
    start: datetime
    end: datetime
    state: str = "success"
    try_number: int = 1

    def as_json(self):
        return {
            "dag_id": self.task.dag,
            "dag_run_id": self.task.run_id,
            "task_id": self.task.name,
            "map_index": -1,
            "state": self.state,
            "try_number": self.try_number,
            "start_date": self.start.isoformat(),
            "end_date": self.end.isoformat(),
        }


@dataclass
class Outcome:
    """Tables are given as their rows, by DB.SCHEMA.TABLE."""

    pipeline: Pipeline
    clean: dict[str, Counter]
    retired: set[str]
    before: dict[str, Counter]
    after: dict[str, Counter]
    command: str
    status: int
    output: str
    cleared: list[str]

    def wrong(self, tables):
        """Those of a clean run that are missing from the given tables, or have other rows."""
        return [
            name
            for name, rows in self.clean.items()
            if name not in tables or (name not in self.retired and tables[name] != rows)
        ]

    def __str__(self):
        return "\n".join(
            [
                f"Seed {self.pipeline.seed}. The schedule:",
                *map(str, self.pipeline.events()),
                f"\n$ snowlineage {self.command}\n{self.output}Exit status: {self.status}",
                "\nAirflow ran:",
                *(self.cleared or ["nothing"]),
            ]
        )


@dataclass
class World:
    """One database, in which statements are dated in the past and credited to tasks by tags."""

    sandbox: object
    pipeline: Pipeline
    instances: dict[tuple[str, str, str], Instance] = field(default_factory=dict)
    cleared: list[str] = field(default_factory=list)
    _times: dict[str, datetime] = field(default_factory=dict)

    @property
    def database(self):
        return f"D{self.pipeline.seed}"

    def play(self, folder):
        """Run the schedule cleanly, then again with bad data, and then the command."""
        pipeline, store = self.pipeline, str(folder / "store.db")
        clean = self.run_cleanly()
        since = self.run_with_bad_data()
        before = self.tables()
        self._load(folder / "rows.json", store)

        name = f"{self.database}.{pipeline.source}"
        name += f".{pipeline.column.upper()}" * pipeline.names_column
        command = ["rerun", name, "--since", since.isoformat(), "--yes", "--allow-appends"]
        with _serving(self) as url:
            plan = str(folder / "plan.json")
            result = _invoke(*command, "--url", url, "--plan", plan, "--store", store)
        return Outcome(
            pipeline=pipeline,
            clean=clean,
            retired={f"{self.database}.{table}" for table in pipeline.retired()},
            before=before,
            after=self.tables(),
            command=" ".join(command),
            status=result.exit_code,
            output=result.output,
            cleared=self.cleared,
        )

    def run_cleanly(self):
        """Gives the tables at the end, and leaves none of them behind."""
        with self._cursor() as cursor:
            for task in self.pipeline.events(clean=True):
                list(_execute(cursor, task))
            tables = self.tables()
            cursor.execute(f"drop database {self.database}")
        return tables

    def run_with_bad_data(self):
        """A round takes a day, and the mend comes a day after the last. Gives when it went bad."""
        events = list(self.pipeline.events())
        origin = datetime.now(UTC).replace(microsecond=0) - timedelta(events[-1].batch, hours=12)
        for position, task in enumerate(events):
            start = origin + timedelta(days=task.batch, minutes=5 * position)
            ids = self._run(task, 1)
            self._times |= {id_: start + timedelta(seconds=n) for n, id_ in enumerate(ids, 1)}
            if task.dag:
                end = start + timedelta(seconds=len(ids) + 1)
                self.instances[task.dag, task.run_id, task.name] = Instance(task, start, end)
            elif task.name == "spoil":
                since = start
        return since

    def clear(self, instance):
        """The new try has ended by the time that the clear is answered."""
        instance.try_number += 1
        instance.start, task, error = datetime.now(UTC), instance.task, ""
        try:
            self._run(task, instance.try_number)
        except ProgrammingError as raised:
            error = f" ({raised.raw_msg})"
        instance.state, instance.end = "failed" if error else "success", datetime.now(UTC)
        self.cleared.append(f"{task.dag}/{task.name} in {task.run_id}: {instance.state}{error}")

    def tables(self):
        with self._cursor() as cursor:
            listed = cursor.execute(
                "select table_schema, table_name from information_schema.tables"
                " where table_type = 'BASE TABLE'"
            )
            tables = {f"{self.database}.{schema}.{name}": Counter() for schema, name in listed}
            selects = (f"select '{name}' as name, * from {name}" for name in tables)
            for name, *row in cursor.execute(" union all ".join(selects)):
                tables[name][tuple(row)] += 1
        return tables

    def _run(self, task, try_number):
        """Each try has a session of its own, as it has in Airflow."""
        login = {
            "user": "loader" if task.name in ("set up", "load", "spoil", "mend") else "analyst"
        }
        if task.dag:
            key = AttemptKey(task.dag, task.run_id, task.name, -1, try_number)
            tag = tag_for(key, "", named=True)
            login = {"user": "airflow", "session_parameters": {"QUERY_TAG": tag}}
        with self._cursor(**login) as cursor:
            return list(_execute(cursor, task))

    @contextmanager
    def _cursor(self, **login):
        with self.sandbox.connect(database=self.database, schema="S", **login) as connection:
            yield connection.cursor()

    def _load(self, path, store):
        """The sandbox is shared, so the export keeps to this run's own statements."""
        ids = ", ".join(f"'{query_id}'" for query_id in self._times)
        export = f"select * from ({export_rows(1, reads=True)}) where query_id in ({ids})"
        with self.sandbox.connect() as connection:
            rows = connection.cursor(DictCursor).execute(export).fetchall()
        for row in rows:
            row["QUERY_START_TIME"] = self._times[row["QUERY_ID"]]
        rows.sort(key=lambda row: row["QUERY_START_TIME"])
        path.write_text(json.dumps(rows, default=str))
        result = _invoke("load", str(path), "--account", "org-acct", "--store", store)
        assert result.exit_code == 0, f"Seed {self.pipeline.seed}: {result.output}"


def _invoke(*arguments):
    variables = {"AIRFLOW__SNOWLINEAGE__TAG_USERS": "AIRFLOW", "AIRFLOW_CLI_TOKEN": "token"}
    return CliRunner().invoke(main, arguments, env=variables)


class _Api(BaseHTTPRequestHandler):
    """As much of Airflow's REST API as a rerun needs. No DAG is paused or has an Asset."""

    def do_GET(self):
        self._reply(self._get(self._parts()))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        match self._parts():
            case ["api", "v2", "dags", dag, "clearTaskInstances"]:
                self._reply(self._clear(dag, body))
            case _:
                self._reply(None)

    def log_message(self, *_):
        pass

    def _parts(self):
        return [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]

    def _under(self, *prefix):
        instances = self.server.world.instances
        return [each for key, each in instances.items() if key[: len(prefix)] == prefix]

    def _get(self, parts):
        match parts[2:] if parts[:2] == ["api", "v2"] else None:
            case ["version"]:
                return {"version": "3.1.0", "git_version": None}
            case ["assets"]:
                return {"assets": [], "total_entries": 0}
            case ["assets", "events"]:
                return {"asset_events": [], "total_entries": 0}
            case ["dags", _, "dagRuns", "~", "taskInstances"]:
                return {"task_instances": [], "total_entries": 0}
            case ["dags", dag] if self._under(dag):
                return {"dag_id": dag, "is_paused": False, "is_stale": False}
            case ["dags", dag, "dagRuns", run] if own := self._under(dag, run):
                return {
                    "dag_id": dag,
                    "dag_run_id": run,
                    "state": "failed" if any(i.state == "failed" for i in own) else "success",
                    "start_date": min(each.start for each in own).isoformat(),
                    "end_date": max(each.end for each in own).isoformat(),
                }
            case ["dags", dag, "dagRuns", run, "taskInstances", task]:
                return next((each.as_json() for each in self._under(dag, run, task)), None)
        return None

    def _clear(self, dag, body):
        own = self._under(dag, body["dag_run_id"])
        if not own:
            return None
        chosen = [each for each in own if each.task.name in body["task_ids"]]
        answer = [each.as_json() for each in chosen]
        if not body.get("dry_run", True):
            answer = [each | {"state": None} for each in answer]
            for each in chosen:
                self.server.world.clear(each)
        return {"task_instances": answer, "total_entries": len(answer)}

    def _reply(self, answer):
        data = json.dumps(answer or {"detail": "Not Found"}).encode()
        self.send_response(200 if answer else 404)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


@contextmanager
def _serving(world):
    with HTTPServer(("127.0.0.1", 0), _Api) as server:
        server.world = world
        # The default interval would make each shutdown wait for half a second.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
