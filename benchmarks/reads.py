"""What does a day of reads cost in the store, on the wire and in the collector's memory?

    python benchmarks/reads.py [--reads 1000000]

A made-up day has 5,000 tables of 20 columns, and 1,000 readers. Each has its habits, which it
repeats, and one query in twenty is new. The collector is given the whole day's sums, and has the
simulated account sum a hundredth of the day. Targets: under 10 MB of store, under 500 MB of memory,
and one row on the wire for each sum.
"""

import argparse
import json
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from pathlib import Path

from sqlalchemy import select

from airflow_snowlineage.collect.reads import sum_due_days
from airflow_snowlineage.history.snowflake import Account, Session
from airflow_snowlineage.sandbox import Sandbox
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.reads import readings_of
from airflow_snowlineage.store.tables import datasets

TABLES, COLUMNS, READERS, HABITS, NEW_QUERIES = 5000, 20, 1000, 150, 0.05
DAY = datetime(2026, 3, 2, tzinfo=UTC)
NOW = DAY + timedelta(days=1, hours=12)
SAMPLE = 0.01
POPULARITY = list(accumulate(1 / rank**0.7 for rank in range(1, TABLES + 1)))

Query = tuple[int, int, tuple[int, ...]]
"""A reader, a table and some of its columns."""


def queries(count: int) -> Iterator[Query]:
    chance = random.Random(1)

    def new(reader: int) -> Query:
        [table] = chance.choices(range(TABLES), cum_weights=POPULARITY)
        return reader, table, tuple(sorted(chance.sample(range(COLUMNS), chance.randint(1, 8))))

    habits = [new(reader) for reader in range(READERS) for _ in range(HABITS)]
    for _ in range(count):
        is_new = chance.random() < NEW_QUERIES
        yield new(chance.randrange(READERS)) if is_new else chance.choice(habits)


def names(query: Query) -> tuple[str, str, list[str]]:
    reader, table, columns = query
    own = [f"COLUMN_{table % 97}_{column}" for column in columns]
    return f"USER_{reader}", f"DW.SCHEMA_{table % 50}.TABLE_{table}", own


def row(number: int, query: Query, count: int) -> dict[str, object]:
    reader, name, columns = names(query)
    entry = {"objectName": name, "columns": [{"columnName": column} for column in columns]}
    return {
        "QUERY_ID": f"{number:x}",
        "QUERY_START_TIME": (DAY + timedelta(days=number / count)).isoformat(),
        "USER_NAME": reader,
        "DIRECT_OBJECTS_ACCESSED": [entry],
        "BASE_OBJECTS_ACCESSED": [entry],
    }


class SummedAlready:
    """Stands in for a session. The simulation would take far too long to sum a million rows."""

    def __init__(self, count: int) -> None:
        self.account = Account("sandbox", "snowflake://sandbox", "conn", Sandbox().connect)
        self.sums = Counter(queries(count))

    def clock(self) -> datetime:
        return NOW

    def stream(self, request: object) -> Iterator[dict[str, object]]:
        chance = random.Random(2)
        for query, count in self.sums.items():
            reader, name, columns = names(query)
            yield {
                "OBJECT_NAME": name,
                "OBJECT_DOMAIN": "Table",
                "COLUMN_NAMES": json.dumps(columns)[1:-1],
                "USER_NAME": reader,
                "ROLE_NAME": "ANALYST",
                "LABEL": None,
                "TASK": None,
                "WRITTEN_NAME": None,
                "QUERIES": count,
                "LAST_READ": DAY + timedelta(days=chance.random()),
            }


def collect(path: Path, session: Session | SummedAlready) -> tuple[int, float]:
    """Returns how many queries the store then counts, and how many MB it grew by."""
    Store.open(f"sqlite:///{path}").close()
    empty = path.stat().st_size
    with Store.open(f"sqlite:///{path}") as store:
        sum_due_days(store, session, Settings(), NOW)
        with store.reading() as conn:
            ids = conn.scalars(select(datasets.c.id)).all()
            counted = sum(own.queries for _, some in readings_of(conn, ids) for own in some)
    return counted, (path.stat().st_size - empty) / 1e6


def in_the_store(folder: str, count: int) -> dict[str, bool]:
    session = SummedAlready(count)
    counted, size = collect(Path(folder, "whole.db"), session)
    memory = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000
    return {
        f"{counted:,} reads in {len(session.sums):,} sums: {size:.1f} MB of store": (
            counted == count and size < 10
        ),
        f"peak memory: {memory:.0f} MB": memory < 500,
    }


def on_the_wire(folder: str, count: int) -> dict[str, bool]:
    """The first readers' share of the day, so that it repeats itself as the whole day does."""
    sample = [query for query in queries(count) if query[0] < READERS * SAMPLE]
    with Sandbox() as sandbox:
        sandbox.load_rows(row(number, query, len(sample)) for number, query in enumerate(sample))
        with Session(Account("sandbox", "snowflake://sandbox", "conn", sandbox.connect)) as session:
            counted, _ = collect(Path(folder, "sample.db"), session)
        sent = sum(
            len(sandbox.execute(f"select * from table(result_scan('{query.id}'))"))
            for query in sandbox.query_log()
            if "ACCOUNT_USAGE" in query.text
        )
    is_met = (counted, sent) == (len(sample), len(set(sample)))
    return {f"{counted:,} reads in {len(set(sample)):,} sums: {sent:,} rows on the wire": is_met}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--reads", type=int, default=1_000_000)
    count = parser.parse_args().reads
    with tempfile.TemporaryDirectory() as folder:
        results = in_the_store(folder, count) | on_the_wire(folder, count)
    for line, is_met in results.items():
        print(f"{'met' if is_met else 'MISSED':8}{line}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
