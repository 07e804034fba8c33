"""Does ``impact`` cost more in a store ten times the size?

    python benchmarks/impact.py [--edges 200000] [--database sqlite|postgres]

The stores are those of ``catalog.py``, with 30 days of reads: each table has five readers a day.
Target: in the larger store each question costs at most twice as much, or under 10 ms more.
"""

import argparse
import sys
from datetime import timedelta

from catalog import LAYERS, NAMES, START, WIDTH, WORDS, analyze, compare, fill, table, two_stores

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.lineage.usage import Reader, Reading
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.reads import PackedReads, ReadDay, save_day

DAYS, READERS_A_TABLE = 30, 5


def add_reads(store: Store, edges: int) -> None:
    tables = edges // (LAYERS * WIDTH * 2)
    for day in range(DAYS):
        at = START + timedelta(days=day)
        readings = (
            Reading(Reader(f"USER_{number + n}"), table(layer, number), columns, 10, at)
            for n in range(READERS_A_TABLE)
            for columns in [tuple(sorted(NAMES[n::READERS_A_TABLE]))]
            for layer in range(LAYERS + 1)
            for number in range(tables)
        )
        reads = PackedReads("acme", readings)
        with store.writing() as conn:
            save_day(conn, ReadDay("acme", at.date(), True), reads)


def run(database: str, edges: int, repeats: int) -> bool:
    middle, late = (f"dw.l{layer}.{WORDS[1]}_1" for layer in (5, LAYERS - 2))
    with two_stores(database) as stores:
        counts, questions = [], []
        for store, size in zip(stores, (edges // 10, edges), strict=True):
            counts.append(fill(store, size))
            add_reads(store, size)
            analyze(store)
            ask = Catalog(store).impact
            questions.append(
                {
                    "a column, five hops": lambda ask=ask: ask(f"{middle}.{NAMES[9]}"),
                    "a table, two hops": lambda ask=ask: ask(late),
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
