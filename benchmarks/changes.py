"""What does it cost to judge a pull request, and to read ten times the views?

    python benchmarks/changes.py [--models 1000] [--changed 20] [--views 200]

The whole command judges a change to a dbt project against its base. The yardstick is the command's
start-up, plus sqlglot's own parse and qualify of the changed models before and after.
Targets: at most 3 times the yardstick, and at most 11 times the cost for ten times the views.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import sqlglot
from catalog import START, add_run, derive_from
from sqlglot.optimizer.qualify import qualify
from sqlglot.schema import MappingSchema

from airflow_snowlineage.lineage.model import Basis, Column, Dataset, Edge, Flow
from airflow_snowlineage.lineage.views import Views
from airflow_snowlineage.store.database import Store

COLUMNS = tuple(f"C{number}" for number in range(20))
SOURCES = 100
"""Each model joins two tables of the layer before, which is this wide."""
START_UP = "import airflow_snowlineage.cli.questions, airflow_snowlineage.changes.dbt"


def parents(model: int) -> tuple[int, int]:
    return model - SOURCES, (model // SOURCES - 1) * SOURCES + (model + 1) % SOURCES


def select(model: int, divisor: int = 100) -> str:
    left, right = parents(model)
    sums = ", ".join(f"a.{name} + coalesce(b.{name}, 0) as {name}" for name in COLUMNS[2:])
    return (
        f"with a as (select * from dw.s.m{left} where c0 > 0), b as (select * from dw.s.m{right}), "
        f"final as (select a.c0, a.c1 / {divisor} as c1, {sums} "
        "from a left join b on a.c0 = b.c0) select * from final"
    )


def flow(model: int) -> Flow:
    target, left, right = (Dataset(("DW", "S", f"M{n}")) for n in (model, *parents(model)))
    pairs = [(left, name) for name in COLUMNS] + [(right, name) for name in COLUMNS[2:]]
    edges = (Edge(Column(at, name), Column(target, name), Basis.RECORDED) for at, name in pairs)
    return Flow(target, COLUMNS, frozenset(edges))


def write_manifest(folder: Path, models: range, changed: range) -> None:
    nodes = {
        f"model.p.m{model}": {
            "resource_type": "model",
            "original_file_path": f"models/m{model}.sql",
            "relation_name": f"dw.s.m{model}",
            "config": {"materialized": "table"},
            "depends_on": {"nodes": [f"model.p.m{n}" for n in parents(model) if n in models]},
            **dict.fromkeys(
                ("raw_code", "compiled_code"), select(model, 10 if model in changed else 100)
            ),
        }
        for model in models
    }
    folder.mkdir()
    (folder / "manifest.json").write_text(json.dumps({"nodes": nodes}))


def best(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def pull_request(folder: Path, count: int, edited: int, repeats: int) -> bool:
    models = range(SOURCES, SOURCES + count)
    changed = models[:: count // edited + 1][:edited]
    with Store.open(f"sqlite:///{folder}/store.db") as store:
        with store.writing() as conn:
            add_run(conn, "dbt", {model: [flow(model)] for model in models}, 0)
        derive_from(store, START)
    write_manifest(folder / "base", models, range(0))
    write_manifest(folder / "target", models, changed)

    def judge() -> None:
        program = Path(sys.executable).with_name("snowlineage")
        options = "--store", "store.db", "--dbt", "target", "--base", "base", "--to", "json"
        said = subprocess.run([program, "impact", *options], cwd=folder, capture_output=True)
        if said.returncode or len(json.loads(said.stdout)["altered"]) != len(changed):
            sys.exit(f"The change was misjudged: {said.stdout[:2000]!r} {said.stderr!r}")

    def with_sqlglot() -> None:
        for model in changed:
            tables = {f"M{n}": dict.fromkeys(COLUMNS, "INT") for n in parents(model)}
            schema = MappingSchema({"DW": {"S": tables}}, dialect="snowflake")
            for sql in (select(model), select(model, 10)):
                qualify(sqlglot.parse_one(sql, "snowflake"), dialect="snowflake", schema=schema)

    start_up = best(lambda: subprocess.run([sys.executable, "-c", START_UP], check=True), repeats)
    ours, theirs = best(judge, repeats), best(with_sqlglot, repeats)
    ratio = ours / (start_up + theirs)
    print(
        f"{len(changed)} of {count:,} models: {ours:.2f} s, against {theirs:.2f} s for sqlglot and "
        f"{start_up:.2f} s to start: {ratio:.1f} times (at most 3)"
    )
    return ratio <= 3


def read_views(count: int, first: int) -> float:
    """Each call takes other names, so that none finds its text in a cache."""

    def row(number: int, **more: object) -> dict[str, object]:
        place = {"TABLE_CATALOG": "DW", "TABLE_SCHEMA": "S", "TABLE_NAME": f"M{number}"}
        return {**place, "TABLE_ID": number + 1, **more}

    definitions = [
        row(n, VIEW_DEFINITION=f"create view m{n} as {select(n)}", CREATED=START)
        for n in range(first + SOURCES, first + SOURCES + count)
    ]
    columns = [
        row(n, COLUMN_NAME=name, ORDINAL_POSITION=position)
        for n in range(first, first + SOURCES + count)
        for position, name in enumerate(COLUMNS, start=1)
    ]
    began = time.process_time()
    views = Views(definitions, columns)
    for name in views.live():
        definition = views.definition(name)
        if not definition or len(definition.flow.edges) != 2 * len(COLUMNS) - 2:
            sys.exit(f"{name} was not resolved.")
    return time.process_time() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", type=int, default=1000)
    parser.add_argument("--changed", type=int, default=20)
    parser.add_argument("--views", type=int, default=200, help="in the smaller account")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        is_quick = pull_request(Path(folder), options.models, options.changed, options.repeats)
    few, many = read_views(options.views, 0), read_views(10 * options.views, 1_000_000)
    print(
        f"{options.views:,} views: {few:.2f} s of CPU, and {10 * options.views:,}: {many:.2f} s: "
        f"{many / few:.1f} times (at most 11)"
    )
    return 0 if is_quick and many <= 11 * few else 1


if __name__ == "__main__":
    sys.exit(main())
