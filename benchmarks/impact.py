"""Does ``impact`` cost more in a store ten times the size?

    python benchmarks/impact.py [--edges 200000] [--database sqlite|postgres]

The stores are those of ``catalog.py``, with 34 days of reads that end yesterday: each table has
five readers a day. One more table, which is written and never read, must get an all-clear.
Target: in the larger store each question costs at most twice as much, or under 10 ms more.
"""

import argparse
import sys
from datetime import UTC, datetime, timedelta

from catalog import (
    ACCOUNT,
    LAYERS,
    NAMES,
    RUNS,
    START,
    WIDTH,
    WORDS,
    add_run,
    analyze,
    compare,
    derive_from,
    fill,
    table,
    two_stores,
)

from airflow_snowlineage.catalog.answers import Verdict
from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.lineage.model import Basis, Column, Dataset, Edge, Flow
from airflow_snowlineage.lineage.usage import Reader, Reading
from airflow_snowlineage.store.accounts import Covers, add_span
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.reads import PackedReads, ReadDay, save_day

DAYS, READERS_A_TABLE = 34, 5
TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
IDLE = Column(Dataset(("DW", "SPARE", "IDLE")), "X")


def add_idle_table(store: Store) -> None:
    edge = Edge(Column(table(0, 0), NAMES[0]), IDLE, Basis.RECORDED)
    with store.writing() as conn:
        add_run(conn, "idle", {0: [Flow(IDLE.dataset, (IDLE.name,), frozenset({edge}))]}, RUNS)
        add_span(conn, Covers.WRITES, ACCOUNT, START, TODAY)
    derive_from(store, START + timedelta(days=RUNS))


def add_reads(store: Store, edges: int) -> None:
    tables = edges // (LAYERS * WIDTH * 2)
    for day in range(DAYS):
        at = TODAY - timedelta(days=DAYS - day)
        readings = (
            Reading(Reader(f"USER_{number + n}"), table(layer, number), columns, 10, at)
            for n in range(READERS_A_TABLE)
            for columns in [tuple(sorted(NAMES[n::READERS_A_TABLE]))]
            for layer in range(LAYERS + 1)
            for number in range(tables)
        )
        reads = PackedReads(ACCOUNT, readings)
        with store.writing() as conn:
            save_day(conn, ReadDay(ACCOUNT, at.date(), True), reads)


def run(database: str, edges: int, repeats: int) -> bool:
    middle, late = (f"dw.l{layer}.{WORDS[1]}_1" for layer in (5, LAYERS - 2))
    with two_stores(database) as stores:
        counts, questions = [], []
        for store, size in zip(stores, (edges // 10, edges), strict=True):
            counts.append(fill(store, size))
            add_idle_table(store)
            add_reads(store, size)
            analyze(store)
            ask = Catalog(store).impact
            if (idle := ask("idle.x")).verdict is not Verdict.NO_USE_SEEN:
                sys.exit(f"The idle column got no all-clear: {idle.summary} {idle.unknown}")
            questions.append(
                {
                    "a column, five hops": lambda ask=ask: ask(f"{middle}.{NAMES[9]}"),
                    "a table, two hops": lambda ask=ask: ask(late),
                    "an idle column, all clear": lambda ask=ask: ask("idle.x"),
                }
            )
        print(f"{database}: {counts[0]:,} and {counts[1]:,} edges")
        return compare(*questions, repeats, database)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--edges", type=int, default=200_000, help="in the larger store")
    parser.add_argument("--database", choices=["sqlite", "postgres"], help="by default both")
    parser.add_argument("--repeats", type=int, default=9)
    options = parser.parse_args()
    databases = [options.database] if options.database else ["sqlite", "postgres"]
    results = [run(database, options.edges, options.repeats) for database in databases]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
