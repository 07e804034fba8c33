"""Does a question cost more in a store ten times the size?

    python benchmarks/catalog.py [--edges 1000000] [--database sqlite|postgres]

Two stores are filled through the product's own indexing, and then asked the same questions in
turn. Target: in the larger store each costs at most twice as much, or under 10 ms.
"""

import argparse
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

from more_itertools import chunked

from airflow_snowlineage.catalog.answers import Found, Trace
from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.lineage.model import Basis, Column, Dataset, Edge, Effect, Flow, Write
from airflow_snowlineage.store.index import index_attempt
from airflow_snowlineage.store.schema import attempts
from airflow_snowlineage.store.store import Store

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.support.postgres import running_postgres

LAYERS, WIDTH, DAGS, RUNS, TABLES_A_TASK = 10, 20, 50, 3, 10
WORDS = ["ORDER", "CUSTOMER", "PAYMENT", "PRODUCT", "REFUND", "SESSION", "INVOICE", "SHIPMENT"]
NAMES = [f"{word}_{end}" for end in ("ID", "AMOUNT", "STATUS") for word in WORDS][:WIDTH]
HUB = Column(Dataset(("DW", "SHARED", "CALENDAR")), "DAY")
START = datetime(2026, 1, 1, tzinfo=UTC)

Questions = dict[str, Callable[[], Trace | Found]]


def table(layer: int, number: int) -> Dataset:
    return Dataset(("DW", f"L{layer}", f"{WORDS[number % len(WORDS)]}_{number}"))


def flows(edges: int) -> Iterator[Flow]:
    """Layers of tables. Each column has two sources in the layer before.

    Each table's columns are read by two of the next layer, so that five hops from an ordinary
    column are 62 edges at any size. The hub also feeds every table, so it grows with the store.
    """
    chance = random.Random(1)
    tables = max(1, edges // (LAYERS * WIDTH * 2))
    for layer in range(1, LAYERS + 1):
        left, right = (chance.sample(range(tables), tables) for _ in range(2))
        for number in range(tables):
            target = table(layer, number)
            found = {Edge(HUB, Column(target, NAMES[0]), Basis.RECORDED)}
            for shift, source in enumerate((left[number], right[number])):
                shifted = NAMES[shift:] + NAMES[:shift]
                found.update(
                    Edge(Column(table(layer - 1, source), a), Column(target, b), Basis.RECORDED)
                    for a, b in zip(shifted, NAMES, strict=True)
                )
            yield Flow(target, tuple(NAMES), frozenset(found), kinds=frozenset({(target, "table")}))


def fill(store: Store, edges: int) -> int:
    """Every table is rebuilt once a day, for a few days."""
    total = 0
    for tasks in chunked(enumerate(chunked(flows(edges), TABLES_A_TASK)), 50):
        with store.writing() as conn:
            for task, own in tasks:
                total += sum(len(flow.edges) for flow in own)
                for run in range(RUNS):
                    at = START + timedelta(days=run, seconds=task)
                    key = {"dag_id": f"d{task % DAGS}", "run_id": f"r{run}", "task_id": f"t{task}"}
                    row = {**key, "started_at": at, "closed_at": at, "settled_at": at}
                    (attempt_id,) = conn.execute(attempts.insert(), row).inserted_primary_key
                    writes = [Write(flow, at, (), Effect.REPLACE) for flow in own]
                    index_attempt(conn, attempt_id, {"acme": writes})
    if not store.is_sqlite:
        with store.writing() as conn:
            conn.exec_driver_sql("ANALYZE")  # As autovacuum does within a minute.
    return total


def questions(store: Store) -> Questions:
    anyone = Catalog(store)
    # Every DAG, but by name, so that the answer is the same and the filter is paid for.
    user = Catalog(store, frozenset(f"d{number}" for number in range(DAGS)))
    middle = f"dw.l5.{WORDS[1]}_1.{NAMES[9]}"
    return {
        "5 hops up, ordinary column": lambda: anyone.upstream(middle, depth=5),
        "5 hops down, ordinary column": lambda: anyone.downstream(middle, depth=5),
        "5 hops down, with permissions": lambda: user.downstream(middle, depth=5),
        "5 hops down, hub": lambda: anyone.downstream("calendar.day", depth=5),
        "search, common word": lambda: anyone.search("amount"),
        "search, with permissions": lambda: user.search("amount"),
        "search, one table's columns": lambda: anyone.search(f"l5.{WORDS[1]}_1.pay"),
        "search, no match": lambda: anyone.search("zebra"),
    }


def size_of(answer: Trace | Found) -> str:
    count = len(answer.graph.edges) if hasattr(answer, "graph") else len(answer.matches)
    return f"{count:,}{' cut' if answer.cut else ''}"


def compare(small: Questions, large: Questions, repeats: int) -> bool:
    met = True
    print(f"  {'':32}{'small':>10}{'large':>10}{'ratio':>7}  {'target':8}answers")
    for (name, ask_small), ask_large in zip(small.items(), large.values(), strict=True):
        sizes = f"{size_of(ask_small())} / {size_of(ask_large())}"
        times = [], []
        for _ in range(repeats):
            for own, ask in zip(times, (ask_small, ask_large), strict=True):
                began = time.perf_counter()
                ask()
                own.append(1000 * (time.perf_counter() - began))
        a, b = map(statistics.median, times)
        ok = b <= 2 * a or b < 10
        met &= ok
        print(
            f"  {name:32}{a:7.1f} ms{b:7.1f} ms{b / a:7.2f}  {'met' if ok else 'MISSED':8}{sizes}"
        )
    return met


def run(database: str, edges: int, repeats: int) -> bool:
    with ExitStack() as stack:
        if database == "postgres":
            server = stack.enter_context(running_postgres())
            urls = [server.new_database() for _ in range(2)]
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            urls = [f"sqlite:///{folder}/{name}.db" for name in ("small", "large")]
        small, large = (stack.enter_context(Store.open(url)) for url in urls)
        began = time.perf_counter()
        counts = fill(small, edges // 10), fill(large, edges)
        took = time.perf_counter() - began
        print(f"{database}: {counts[0]:,} and {counts[1]:,} edges, filled in {took:.0f} s")
        return compare(questions(small), questions(large), repeats)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--edges", type=int, default=1_000_000, help="in the larger store")
    parser.add_argument("--database", choices=["sqlite", "postgres"], help="by default both")
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    if options.edges < 200_000:
        parser.error("--edges must be at least 200000, or the smaller hub fits in one answer")
    databases = [options.database] if options.database else ["sqlite", "postgres"]
    results = [run(database, options.edges, options.repeats) for database in databases]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
