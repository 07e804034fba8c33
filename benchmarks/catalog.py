"""Does a question cost what its answer costs, however much else the store holds?

    python benchmarks/catalog.py [--edges 300000] [--attempts 150000] [--database sqlite|postgres]

Pairs of stores are asked the same questions in turn. In one pair, the second has ten times the
edges. In the other, the second has a long history, and every task has a run that still waits.
Target: in the second store each question costs at most twice as much, or under 10 ms.
"""

import argparse
import gc
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

from more_itertools import chunked
from sqlalchemy import Connection, func, select

from airflow_snowlineage.catalog.answers import Diff, Found, Reruns, Shown, Trace
from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.catalog.output.json import Document
from airflow_snowlineage.catalog.pages import refresh_overview
from airflow_snowlineage.collect.derive import derive
from airflow_snowlineage.collect.prune import PruneResult, prune
from airflow_snowlineage.collect.run_views import update_attempts
from airflow_snowlineage.lineage.model import (
    Basis,
    Column,
    Dataset,
    Edge,
    Effect,
    Flow,
    Sources,
    Write,
)
from airflow_snowlineage.lineage.statements import Statement
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Meta, Store, taking_work
from airflow_snowlineage.store.records import QueryState, Scope
from airflow_snowlineage.store.statements import save_statements
from airflow_snowlineage.store.tables import attempts, queries

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.support.graph import shape_of
from tests.support.postgres import running_postgres

LAYERS, WIDTH, DAGS, RUNS, TABLES_A_TASK = 10, 20, 50, 3, 10
WORDS = ["ORDER", "CUSTOMER", "PAYMENT", "PRODUCT", "REFUND", "SESSION", "INVOICE", "SHIPMENT"]
NAMES = [f"{word}_{end}" for end in ("ID", "AMOUNT", "STATUS") for word in WORDS][:WIDTH]
HUB = Column(Dataset(("DW", "SHARED", "CALENDAR")), "DAY")
START = datetime(2026, 1, 1, tzinfo=UTC)

ACCOUNT = "acme"
SMALL_TASKS = 5000
TIMES = ("started_at", "active_at", "closed_at", "settled_at")

Answer = Trace | Found | Shown | Diff | Reruns | Document | PruneResult
Questions = dict[str, Callable[[], Answer]]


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
                for day in range(RUNS):
                    add_run(conn, "t", {task: own}, day)
    derive_from(store, START)
    return total


def add_run(conn: Connection, kind: str, tasks: dict[int, list[Flow]], day: int) -> None:
    """Store a settled attempt of each task, with a statement for each of its flows."""
    query_rows, statements = [], []
    for task, own in tasks.items():
        at = START + timedelta(days=day, seconds=task)
        row = attempt(kind, task, day)
        (attempt_id,) = conn.execute(attempts.insert(), row).inserted_primary_key
        ran = {"attempt_id": attempt_id, "account": ACCOUNT, "started_at": at, "ended_at": at}
        for number, flow in enumerate(own):
            query_id = f"{attempt_id}-{number}"
            query_rows.append(ran | {"query_id": query_id, "state": QueryState.RESOLVED})
            statements.append(
                Statement(query_id, at, shape_of(Write(flow, at, (), Effect.REPLACE)))
            )
    conn.execute(queries.insert(), query_rows)
    save_statements(conn, ACCOUNT, statements)


def attempt(kind: str, task: int, day: int) -> dict[str, object]:
    key = {"dag_id": f"d{task % DAGS}", "run_id": run_id(day), "task_id": f"{kind}{task}"}
    return key | dict.fromkeys(TIMES, START + timedelta(days=day, seconds=task))


def derive_from(store: Store, since: datetime) -> None:
    """Derive the graph, and the writes of the attempts from that time on, as a poll does."""
    with taking_work(store, Meta.CHANGED) as changed:
        derive(store, Settings(), changed)
    with store.reading() as conn:
        ids = conn.scalars(select(attempts.c.id).where(attempts.c.started_at >= since)).all()
    for some in chunked(ids, 200):
        update_attempts(store, Settings(), some)


def run_id(day: int) -> str:
    return f"scheduled__{START + timedelta(days=day):%Y-%m-%d}"


def add_small_tasks(store: Store, days: int) -> None:
    """A hundred more tasks in each DAG, each of which copies one column of its own every day."""
    tasks = {}
    for task in range(SMALL_TASKS):
        source, target = (Column(Dataset(("DW", s, f"T{task}")), "X") for s in ("IN", "OUT"))
        edges = frozenset({Edge(source, target, Basis.RECORDED)})
        tasks[task] = [Flow(target.dataset, ("X",), edges)]
    with store.writing() as conn:
        for day in range(RUNS - days, RUNS):
            add_run(conn, "small", tasks, day)
    derive_from(store, START + timedelta(days=RUNS - days))


def add_unfinished(store: Store) -> None:
    """One in 997 of the earlier attempts was killed, and each small task has a run that waits."""
    with store.writing() as conn:
        is_killed = attempts.c.started_at < START, attempts.c.id % 997 == 0
        conn.execute(attempts.update().where(*is_killed).values(gap="killed"))
        waiting = [attempt("small", n, RUNS) | {"settled_at": None} for n in range(SMALL_TASKS)]
        conn.execute(attempts.insert(), waiting)


def analyze(store: Store) -> None:
    if not store.is_sqlite:
        with store.writing() as conn:
            conn.exec_driver_sql("ANALYZE")  # As autovacuum does within a minute.


def history_questions(store: Store) -> Questions:
    ask = Catalog(store)
    middle = f"dw.l5.{WORDS[1]}_1"
    last_day = START + timedelta(days=RUNS - 1)
    return {
        "5 hops down": lambda: ask.downstream(f"{middle}.{NAMES[9]}", depth=5),
        "explorer, a table": lambda: ask.explore(middle, [], Sources.COMBINED)[0],
        "show, a run": lambda: ask.show(Scope("d1", run_id(1)), changes=True),
        "show, a task": lambda: ask.show(Scope("d1", task_id="t1")),
        "show, everything": lambda: ask.show(Scope(), limit=10_000),
        "diff, two runs": lambda: ask.diff(run_id(0), run_id(1), dag_id="d1"),
        "diff, since a time": lambda: ask.diff(START + timedelta(hours=12), limit=10_000),
        "downstream --since": lambda: ask.reruns(f"{middle}.{NAMES[9]}", last_day),
    }


def pruning(store: Store) -> Questions:
    """Each call of the second deletes the oldest day that is left."""
    with store.reading() as conn:
        oldest = conn.execute(select(func.min(attempts.c.started_at))).scalar_one()
    settings, days = Settings(retention_days=1), count(2)
    return {
        "prune, nothing old": lambda: prune(store, settings, oldest),
        "prune, a day": lambda: prune(store, settings, oldest + timedelta(days=next(days))),
    }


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
        "the home": anyone.home_page,
        "the home, with permissions": user.home_page,
        "a table's page": lambda: anyone.table_page(f"dw.l5.{WORDS[1]}_1"),
        "search, no match": lambda: anyone.search("zebra"),
    }


def size_of(answer: Answer) -> str:
    if isinstance(answer, PruneResult):
        return f"{answer.attempts:,}"
    if isinstance(answer, dict):
        return f"{len(answer.get('schemas') or answer['columns']):,}"
    size = len(answer.graph.edges) if hasattr(answer, "graph") else len(answer.matches)
    return f"{size:,}{' cut' if answer.cut else ''}"


def compare(small: Questions, large: Questions, repeats: int, database: str) -> bool:
    # SQLite works in this process, so CPU time counts all of it and no other program.
    clock = time.process_time if database == "sqlite" else time.perf_counter
    met = True
    print(f"  {'':32}{'first':>10}{'second':>10}{'ratio':>7}  {'target':8}answers")
    for (name, ask_small), ask_large in zip(small.items(), large.values(), strict=True):
        sizes = f"{size_of(ask_small())} / {size_of(ask_large())}"
        times = [], []
        for _ in range(repeats):
            for own, ask in zip(times, (ask_small, ask_large), strict=True):
                gc.collect()  # Or one store pays for the other's garbage.
                began = clock()
                ask()
                own.append(1000 * (clock() - began))
        a, b = map(statistics.median, times)
        ok = b <= 2 * a or b < 10
        met &= ok
        print(
            f"  {name:32}{a:7.1f} ms{b:7.1f} ms{b / a:7.2f}  {'met' if ok else 'MISSED':8}{sizes}"
        )
    return met


@contextmanager
def two_stores(database: str) -> Iterator[list[Store]]:
    with ExitStack() as stack:
        if database == "postgres":
            server = stack.enter_context(running_postgres())
            urls = [server.new_database() for _ in range(2)]
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            urls = [f"sqlite:///{folder}/{name}.db" for name in ("first", "second")]
        yield [stack.enter_context(Store.open(url)) for url in urls]


def with_more_edges(database: str, edges: int, repeats: int) -> bool:
    with two_stores(database) as stores:
        counts = fill(stores[0], edges // 10), fill(stores[1], edges)
        print(f"{database}: {counts[0]:,} and {counts[1]:,} edges")
        for store in stores:
            analyze(store)
            began = time.perf_counter()
            refresh_overview(store, Settings())
            print(f"  the collector worked out the home in {time.perf_counter() - began:.1f} s")
        return compare(*map(questions, stores), repeats, database)


def with_more_history(database: str, stored: int, repeats: int) -> bool:
    with two_stores(database) as stores:
        for store, days in zip(stores, (RUNS, max(RUNS, stored // SMALL_TASKS)), strict=True):
            fill(store, 20_000)
            add_small_tasks(store, days)
        add_unfinished(stores[1])
        print(
            f"{database}: {RUNS} runs of each task; {stored:,} attempts and {SMALL_TASKS:,} waiting"
        )
        for store in stores:
            analyze(store)
        met = compare(*map(history_questions, stores), repeats, database)
        return compare(*map(pruning, stores), RUNS - 1, database) and met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--edges", type=int, default=300_000, help="in the larger store; 0 skips")
    parser.add_argument("--attempts", type=int, default=150_000, help="stored; 0 skips")
    parser.add_argument("--database", choices=["sqlite", "postgres"], help="by default both")
    parser.add_argument("--repeats", type=int, default=15)
    options = parser.parse_args()
    if 0 < options.edges < 200_000:
        parser.error("--edges must be at least 200000, or the smaller hub fits in one answer")
    databases = [options.database] if options.database else ["sqlite", "postgres"]
    parts = (with_more_edges, options.edges), (with_more_history, options.attempts)
    results = [
        run(database, size, options.repeats)
        for run, size in parts
        if size
        for database in databases
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
