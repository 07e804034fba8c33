"""What does keeping up with a whole account's writes cost in time, memory and store?

    python benchmarks/account_writes.py [--writes 100000] [--days 1] [--wide 2000]

Each table is written 20 times a day, so by default there are 5,000. Each poll runs in a process of
its own, through the real connector, against the sandbox, whose time and memory are left out.
Targets: a poll stays under 500 MB, with rows of 200 columns too, and costs no more with ten times
the history (at most 1.25 times, to allow for noise).
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

from airflow_snowlineage.collect.ingest import load_rows
from airflow_snowlineage.collect.poll import run_poll
from airflow_snowlineage.collect.settle import settle_ready
from airflow_snowlineage.history.snowflake import Account
from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.sandbox import Sandbox
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store, batches

WRITES_A_TABLE, LAYERS, COLUMNS, WIDE_COLUMNS = 20, 10, 10, 200
MAX_MEGABYTES, NOISE = 500, 1.25
SETTINGS = Settings(collect="account")
DAY = timedelta(days=1)
START = datetime.now(UTC).replace(hour=6, minute=0, second=0, microsecond=0) - 3 * DAY


class Poll(NamedTuple):
    writes: int
    requests: int
    seconds: float
    megabytes: float


def writes(numbers: range, gap: timedelta, tables: int, width: int) -> Iterator[dict[str, Any]]:
    """INSERTs into each table in turn."""
    layer = max(2, tables // LAYERS)
    for number in numbers:
        yield cells(number % tables + layer, layer, width) | {
            "QUERY_ID": f"01ab{width:04}-0000-0000-0000-{number % 2**48:012x}",
            "QUERY_START_TIME": START + number * gap,
        }


@cache
def cells(target: int, layer: int, width: int) -> dict[str, str]:
    """A table is filled from two of the layer before. A third of its columns come from both."""
    inputs = [target - layer, (target - layer) ^ 1]
    names = [{"columnId": n, "columnName": f"COLUMN_{n}"} for n in range(width)]
    columns = []
    for n, name in enumerate(names):
        sources = [{"columnName": f"COLUMN_{n}", **table(each)} for each in inputs[n % 3 > 0 :]]
        columns.append(name | {"directSources": sources, "baseSources": sources})
    read = json.dumps([{"columns": names, **table(each)} for each in inputs])
    return {
        "USER_NAME": f"LOADER_{target % 20}",
        "OBJECTS_MODIFIED": json.dumps([{"columns": columns, **table(target)}]),
        "DIRECT_OBJECTS_ACCESSED": read,
        "BASE_OBJECTS_ACCESSED": read,
    }


def table(number: int) -> dict[str, Any]:
    name = f"ANALYTICS.SCHEMA_{number % LAYERS}.TABLE_{number}"
    return {"objectDomain": "Table", "objectId": number + 1, "objectName": name}


def record(sandbox: Sandbox, rows: Iterable[dict[str, Any]]) -> None:
    for some in batches(rows, 500):
        times = [row["QUERY_START_TIME"].isoformat() for row in some]
        pairs = list(zip(some, times, strict=True))
        sandbox.load_rows(row | {"QUERY_START_TIME": at} for row, at in pairs)
        ended = {"QUERY_TYPE": "INSERT", "EXECUTION_STATUS": "SUCCESS", "ROLE_NAME": "LOADER"}
        sandbox.load_rows(
            (
                ended | {"QUERY_ID": row["QUERY_ID"], "START_TIME": at, "END_TIME": at}
                for row, at in pairs
            ),
            "QUERY_HISTORY",
        )


def load(path: Path, rows: Iterable[dict[str, Any]]) -> int:
    """Returns the size of the store afterwards."""
    with Store.open(f"sqlite:///{path}") as store:
        load_rows(store, map(parse_row, rows), "sandbox", SETTINGS)
        settle_ready(store, SETTINGS, START)
    return path.stat().st_size


def poll(port: int, path: Path, now: datetime) -> Poll:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(poll_here, port, path, now).result()


def poll_here(port: int, path: Path, now: datetime) -> Poll:
    import snowflake.connector  # noqa: F401 - Its import is no part of the poll.

    account = Account("sandbox", "snowflake://sandbox", "conn", Sandbox(port=port).connect)
    with Store.open(f"sqlite:///{path}") as store:
        began = time.process_time()
        result = run_poll(store, account, SETTINGS, now)
        seconds = time.process_time() - began
    if result.warning:
        sys.exit(result.warning)
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return Poll(result.other_writes, result.requests, seconds, int(peak) / 1000)


def keep_up(folder: Path, daily: int, days: float) -> dict[str, bool]:
    """The same poll after some days of history, and after ten times as many."""
    gap, tables = DAY / daily, daily // WRITES_A_TABLE
    caught_up, next_poll = START + SETTINGS.max_lag, START + SETTINGS.max_lag + timedelta(hours=0.5)
    counts = int(daily * days), int(daily * days * 10)
    sizes, polls = [], []
    with Sandbox() as sandbox:
        record(sandbox, writes(range((next_poll - START) // gap), gap, tables, COLUMNS))
        for count in counts:
            path = folder / f"{count}.db"
            sizes.append(load(path, writes(range(-count, 0), gap, tables, COLUMNS)))
            polls.append([poll(sandbox.port, path, now) for now in (caught_up, next_poll)])
    small, large = (own[1] for own in polls)
    if small.writes != large.writes or abs(large.writes - daily / 48) > 1:
        sys.exit(f"The polls did not find half an hour's writes: {small}, {large}")
    each = (sizes[1] - sizes[0]) / (counts[1] - counts[0])
    print(f"store: {sizes[1] / 1e6:,.0f} MB after {days * 10:g} days; {each:,.0f} bytes a repeat")
    print(f"a poll: {large.writes:,} new writes, {large.requests} queries")
    ratio = large.seconds / small.seconds
    peak = max(own.megabytes for both in polls for own in both)
    return {
        f"a poll: {small.seconds:.1f} s, and {large.seconds:.1f} s with ten times the history: "
        f"{ratio:.2f} times": ratio <= NOISE,
        f"peak memory, with {polls[1][0].writes:,} writes to catch up on: {peak:.0f} MB": (
            peak < MAX_MEGABYTES
        ),
    }


def wide_rows(folder: Path, count: int) -> dict[str, bool]:
    """One poll over a backlog of wide rows, each of another table."""
    with Sandbox() as sandbox:
        record(sandbox, writes(range(count), timedelta(hours=1) / count, count, WIDE_COLUMNS))
        found = poll(sandbox.port, folder / "wide.db", START + SETTINGS.max_lag)
    if found.writes != count:
        sys.exit(f"The poll left work undone: {found}")
    line = f"peak memory, with {count:,} writes of {WIDE_COLUMNS} columns: {found.megabytes:.0f} MB"
    return {line: found.megabytes < MAX_MEGABYTES}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--writes", type=int, default=100_000, help="A day. 0 leaves it out.")
    parser.add_argument("--days", type=float, default=1, help="In the smaller store.")
    parser.add_argument("--wide", type=int, default=2000, help="0 leaves it out.")
    options = parser.parse_args()
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        if options.writes:
            results |= keep_up(Path(folder), options.writes, options.days)
        if options.wide:
            results |= wide_rows(Path(folder), options.wide)
    for line, is_met in results.items():
        print(f"{'met' if is_met else 'MISSED':8}{line}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
