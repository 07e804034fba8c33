"""The whole ``snowlineage load`` command: its CPU time beside two peers, and the bytes it stores.

python -m venv .datahub && .datahub/bin/pip install 'acryl-datahub[snowflake]'
python benchmarks/load.py --datahub-python .datahub/bin/python
"""

import argparse
import json
import os
import resource
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

from made_up_rows import rebuilt_rows

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.deliver.plans import queue_settled
from airflow_snowlineage.lineage.rows import JSON_COLUMNS
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import AttemptKey, Query, Report
from airflow_snowlineage.store.tasks import record

SNOWLINEAGE = Path(sys.executable).with_name("snowlineage")
TABLES, REBUILDS = 500, 40
QUIET = {"DATAHUB_TELEMETRY_ENABLED": "false", "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true"}


def export(rows: Iterable[dict[str, Any]], path: Path) -> Path:
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def load(path: Path, store: Path) -> float:
    """The command's CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [SNOWLINEAGE, "load", path, "--store", store, "--account", "my-org"]
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def json_loads(path: Path) -> float:
    """The CPU seconds of decoding the same cells, and doing nothing with them."""
    seconds = 0.0
    with path.open() as file:
        for line in file:
            row = json.loads(line)
            started = time.process_time()
            for column in JSON_COLUMNS:
                json.loads(row[column])
            seconds += time.process_time() - started
    return seconds


def datahub(python: str, path: Path) -> float:
    command = [python, Path(__file__).with_name("datahub_peer.py"), "--aggregate"]
    done = subprocess.run(
        command,
        input=str(path),
        text=True,
        env=os.environ | QUIET,
        stdout=subprocess.PIPE,
        check=True,
    )
    return float(done.stdout.split()[-1])


def size(store: Path) -> int:
    with closing(sqlite3.connect(store)) as conn:
        pages, free, each = (
            conn.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
    return int((pages - free) * each)


def verdict(what: str, is_met: bool) -> bool:
    print(f"  {what}: {'met' if is_met else 'MISSED'}")
    return is_met


def speed(folder: Path, datahub_python: str | None, passes: int) -> list[bool]:
    narrow = export(rebuilt_rows(TABLES, REBUILDS), folder / "narrow.jsonl")
    wide = export(rebuilt_rows(TABLES // 10, REBUILDS, width=200), folder / "wide.jsonl")
    turns = [
        (
            load(narrow, folder / f"narrow{n}.db"),
            json_loads(narrow),
            load(wide, folder / f"wide{n}.db"),
        )
        for n in range(passes)
    ]
    with Store.open(f"sqlite:///{folder}/narrow0.db") as store:
        assert len(Catalog(store).upstream("table_499", depth=1).graph.edges) >= 20
    ours, floor, wider = map(statistics.median, zip(*turns, strict=True))
    count = TABLES * REBUILDS
    print(
        f"{count:,} rows: load {ours:.1f} s, {count / ours:,.0f} a second; json.loads {floor:.1f} s"
    )
    met = [
        verdict(f"{ours / floor:.1f} times json.loads (at most 3)", ours <= 3 * floor),
        verdict(
            f"an edge of a 200-column row costs {wider / ours:.2f} times as much (at most 1)",
            wider <= ours,
        ),
    ]
    if datahub_python is None:
        print("  DataHub: not measured. Give --datahub-python.")
        return met
    theirs = datahub(datahub_python, narrow)
    return [
        *met,
        verdict(
            f"{theirs / ours:.1f} times DataHub's {count / theirs:,.0f} a second (at least 3)",
            theirs >= 3 * ours,
        ),
    ]


def storage(folder: Path, *, by_tasks: bool) -> list[bool]:
    """Sizes before anything is queued for OpenLineage, and after."""
    sizes = []
    for rebuilds in (0, 1, 11):
        path = folder / f"{by_tasks}{rebuilds}.db"
        rows = list(rebuilt_rows(TABLES, rebuilds))
        with Store.open(f"sqlite:///{path}") as store:
            with store.writing() as conn:
                for number, row in enumerate(rows if by_tasks else ()):
                    at = datetime.fromisoformat(row["QUERY_START_TIME"])
                    key = AttemptKey(
                        "marts", f"scheduled__{at:%FT%H}:00:00+00:00", f"table_{number % TABLES}"
                    )
                    record(conn, Report(key, at, at, (Query(row["QUERY_ID"], "my-org", at, at),)))
            if rows:
                load(export(rows, folder / "some.jsonl"), path)
            before = size(path)
            queue_settled(store, Settings())
        sizes.append((before, size(path)))
    first, queued_first = ((b - a) / TABLES for a, b in zip(*sizes[:2], strict=True))
    repeat, queued = ((b - a) / TABLES / 10 for a, b in zip(*sizes[1:], strict=True))
    print(
        f"From {'a task' if by_tasks else 'a file'}; "
        f"with its event in the outbox, {queued_first:,.0f} and {queued:,.0f} bytes"
    )
    return [
        verdict(
            f"a table's first write takes {first:,.0f} bytes (at most 10,000)", first <= 10_000
        ),
        verdict(f"a repeat takes {repeat:,.0f} bytes (at most 400)", repeat <= 400),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--datahub-python", help="without it, that comparison is left out")
    parser.add_argument("--passes", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # The command runs from bytecode, as it does once installed.
        os.environ.update(QUIET, AIRFLOW_HOME=name, PYTHONDONTWRITEBYTECODE="")
        met = storage(folder, by_tasks=False) + storage(folder, by_tasks=True)
        met += speed(folder, options.datahub_python, options.passes)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
