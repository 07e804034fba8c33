"""What does a poll cost, and does that grow with the store?

    python benchmarks/poll.py [--pending 10000] [--settled 1000000] [--database sqlite|postgres]

Polls run through the real connector against the sandbox, which is a simulation: its own time is
left out. Targets: a poll over the pending IDs sends at most 25 queries, and costs no more in a
store full of settled IDs than in an empty one (at most 1.25 times, to allow for noise).
"""

import argparse
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

from sqlalchemy import Connection, Engine, event

from airflow_snowlineage.collect.poll import run_poll
from airflow_snowlineage.history.snowflake import Account
from airflow_snowlineage.sandbox import Sandbox
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import Report

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.collect import crowd
from tests.support.postgres import running_postgres

MAX_QUERIES, NOISE, IDLE_POLLS = 25, 1.25, 50


class Meter:
    """This process's CPU time, plus the time spent waiting for a PostgreSQL server."""

    def __init__(self) -> None:
        self.waited = 0.0
        event.listen(Engine, "before_cursor_execute", self._before)
        event.listen(Engine, "after_cursor_execute", self._after)

    def _before(self, *_: object) -> None:
        self._off_cpu = time.perf_counter() - time.process_time()

    def _after(self, conn: Connection, *_: object) -> None:
        if conn.dialect.name != "sqlite":
            self.waited += time.perf_counter() - time.process_time() - self._off_cpu

    def read(self) -> float:
        return time.process_time() + self.waited


def measure(
    store: Store, sandbox: Sandbox, reports: list[Report], now: datetime, meter: Meter
) -> tuple[int, float, float]:
    """Queries sent, seconds for the poll, and seconds for one with nothing due."""
    account = Account("sandbox", "snowflake://sandbox", "sandbox", sandbox.connect)
    crowd.record_all(store, reports)
    logged, began = len(sandbox.query_log()), meter.read()
    result = run_poll(store, account, Settings(), now)
    busy = meter.read() - began
    if result.settled_attempts != len(reports):
        sys.exit(f"The poll left work undone: {result}")

    began = meter.read()
    for _ in range(IDLE_POLLS):
        run_poll(store, account, Settings(), now + timedelta(minutes=45))
    idle = (meter.read() - began) / IDLE_POLLS
    return len(sandbox.query_log()) - logged, busy, idle


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pending", type=int, default=10_000)
    parser.add_argument("--settled", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--database", choices=["sqlite", "postgres"], default="sqlite")
    options = parser.parse_args()

    with ExitStack() as stack:
        if options.database == "postgres":
            server = stack.enter_context(running_postgres())
            urls = [server.new_database() for _ in range(2)]
        else:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            urls = [f"sqlite:///{folder}/{name}.db" for name in ("empty", "full")]
        stores = [stack.enter_context(Store.open(url)) for url in urls]
        crowd.add_settled(stores[1], options.settled)
        sandbox, meter = stack.enter_context(Sandbox()), Meter()
        runs = {store: [] for store in stores}
        for repeat in range(options.repeats):
            reports = crowd.pending(sandbox, options.pending)
            now = datetime.now(UTC) + timedelta(hours=4 + repeat)
            for store in stores[:: -1 if repeat % 2 else 1]:
                runs[store].append(measure(store, sandbox, reports, now, meter))

    empty, full = ([*zip(*runs[store], strict=True)] for store in stores)
    sent = max(*empty[0], *full[0])
    met = [sent <= MAX_QUERIES]
    print(f"{options.database}; {options.pending:,} pending IDs; median of {options.repeats}")
    print(f"Snowflake queries in a poll: {sent} (target {MAX_QUERIES}: {verdict(met[0])})")
    for label, column in (("poll", 1), ("poll with nothing due", 2)):
        small, large = (statistics.median(each[column]) for each in (empty, full))
        met.append(large <= NOISE * small)
        print(
            f"{label}: {small * 1000:,.1f} ms, and {large * 1000:,.1f} ms with {options.settled:,} "
            f"settled IDs: {large / small:.2f} times (target {NOISE}: {verdict(met[-1])})"
        )
    return int(not all(met))


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


if __name__ == "__main__":
    sys.exit(main())
