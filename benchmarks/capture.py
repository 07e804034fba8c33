"""What capture adds to a task's process and to DAG parsing, beside the OpenLineage provider.

    python benchmarks/capture.py [--runs 40]

Each variant is a worker process with its plugins loaded, as an executor's is. It runs tasks through
Airflow's own supervisor and task runner, on the simulated Snowflake account. Only the Execution API
is a stand-in, which answers at once. The variants take turns, and the figures are medians of
the differences within a turn.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DAG = """
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG, task

with DAG("benchmark"):
    SQLExecuteQueryOperator(
        task_id="snowflake", conn_id="warehouse", sql="INSERT INTO TARGET SELECT A, B FROM SOURCE"
    )
    task(lambda: None, task_id="plain")()
"""

WORK = {
    "snowflake": "A Snowflake task",
    "plain": "A task without Snowflake",
    "parse": "DAG parsing",
}
RUN = {
    **dict.fromkeys(("logical_date", "start_date", "run_after"), "2026-01-01T00:00:00Z"),
    **dict.fromkeys(("data_interval_start", "data_interval_end", "end_date", "partition_key")),
    "dag_id": "benchmark",
    "run_id": "run",
    "run_type": "manual",
    "state": "running",
    "consumed_asset_events": [],
}
EVERY_TASK_IMPORTS = (
    "airflow.sdk.execution_time.task_runner",
    "airflow.dag_processing.dagbag",
    "airflow.dag_processing.bundles.manager",
    "airflow.serialization.serialized_objects",
    "airflow.providers.snowflake.hooks.snowflake",
    "snowflake.connector",
)
VARIANTS = ("neither", "snowlineage", "openlineage")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=40, help="turns for each kind of work")
    parser.add_argument("--worker", choices=VARIANTS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        serve(options.worker)
        return 0

    times = measure(options.runs)
    met = []
    for work, title in WORK.items():
        base = times[work, "neither"]
        print(f"{title}: {statistics.median(base):.0f} ms with neither ({options.runs} runs)")
        added, spread = {}, {}
        for variant in VARIANTS[1:]:
            differences = [a - b for a, b in zip(times[work, variant], base, strict=True)]
            added[variant] = statistics.median(differences)
            low, high = interval(differences)
            spread[variant] = high - low
            print(f"  {variant:12} {added[variant]:+7.1f} ms  (95%: {low:+.1f} to {high:+.1f})")
        if work == "snowflake":
            ratio = added["snowlineage"] / added["openlineage"]
            is_clear = spread["snowlineage"] <= added["openlineage"] / 10
            met.append(is_clear and ratio <= 0.1)
            target = f"ratio {ratio:.3f}, target at most 0.1"
            target += "" if is_clear else " (too noisy to tell: raise --runs)"
        else:
            first, _, third = statistics.quantiles(base)
            met.append(added["snowlineage"] <= third - first)
            target = f"target: within the runs' own interquartile range, {third - first:.1f} ms"
        print(f"  {target}: {'met' if met[-1] else 'NOT MET'}")

    without, locked = (statistics.median(times["locked", variant]) for variant in VARIANTS[:2])
    met.append(locked - without <= 2000)
    print(f"With the store locked: {locked - without:+.0f} ms (3 runs)")
    print(f"  target at most 2000 ms: {'met' if met[-1] else 'NOT MET'}")
    return 0 if all(met) else 1


def interval(values: list[float]) -> tuple[float, float]:
    """Where the median lies, by bootstrap."""
    resample = random.Random(0).choices
    medians = sorted(statistics.median(resample(values, k=len(values))) for _ in range(1000))
    return medians[25], medians[-26]


def measure(runs: int) -> dict[tuple[str, str], list[float]]:
    from sqlalchemy import func, select

    from airflow_snowlineage.sandbox import Sandbox
    from airflow_snowlineage.store.database import Store
    from airflow_snowlineage.store.tables import attempts

    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (home / "dags").mkdir()
        (home / "dags" / "benchmark.py").write_text(DAG)
        store = stack.enter_context(Store.open(f"sqlite:///{home}/snowlineage.db"))
        store.close()  # It connects again on demand. An open connection would spare tasks work.
        sandbox = stack.enter_context(Sandbox())
        tables = [f"CREATE TABLE {name} (A INT, B TEXT)" for name in ("SOURCE", "TARGET")]
        sandbox.execute(*tables, database="D", schema="S")
        url, events = stack.enter_context(event_receiver())

        theirs = ("AIRFLOW", "OPENLINEAGE", "OTEL_", "PYTHONDONTWRITEBYTECODE")
        env = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
        env |= sandbox.environment() | {
            "AIRFLOW_HOME": str(home),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW_CONN_WAREHOUSE": sandbox.airflow_connection("D", "S"),
            "PYTHONPYCACHEPREFIX": str(home / "bytecode"),  # No task pays to compile imports.
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        transport = {"AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps({"type": "http", "url": url})}
        workers = {
            variant: stack.enter_context(
                subprocess.Popen(
                    [sys.executable, __file__, "--worker", variant],
                    env=env | (transport if variant == "openlineage" else {}),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for variant in VARIANTS
        }

        def timed(variant: str, work: str) -> float:
            worker = workers[variant]
            assert worker.stdin
            assert worker.stdout
            print(work, file=worker.stdin, flush=True)
            return float(worker.stdout.readline())

        times: dict[tuple[str, str], list[float]] = {}
        order = random.Random(0)
        for work in WORK:
            for turn in range(runs + 1):
                for variant in order.sample(VARIANTS, len(VARIANTS)):
                    milliseconds = timed(variant, work)
                    if turn:  # The first warms up.
                        times.setdefault((work, variant), []).append(milliseconds)
        with store.writing():
            for variant in VARIANTS[:2] * 3:
                times.setdefault(("locked", variant), []).append(timed(variant, "snowflake"))

        # A variant that skipped its work would look fast.
        with store.reading() as conn:
            recorded = conn.scalar(select(func.count(attempts.c.closed_at)))
        with_lineage = sum(b"columnLineage" in event for event in events)
        print(f"Recorded {recorded} of {runs + 1} attempts.", end=" ")
        print(f"The provider sent {len(events)} events, {with_lineage} with column lineage.")
        if recorded != runs + 1 or with_lineage < runs + 1:
            raise SystemExit("A variant did not do all its work, so the figures would mislead.")
        return times


@contextmanager
def event_receiver() -> Iterator[tuple[str, list[bytes]]]:
    events: list[bytes] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            events.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(201)
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", events
        server.shutdown()


def serve(variant: str) -> None:
    """Do the work named on each line of input, and print the milliseconds that it took."""
    home = Path(os.environ["AIRFLOW_HOME"])
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    with (home / f"{variant}.log").open("w") as log:
        os.dup2(log.fileno(), 1)
    if variant != "snowlineage":
        hide_distribution("airflow-snowlineage")

    # Loaded ahead for every variant. Otherwise a plugin that happens to import some of these in
    # the worker would seem to make tasks faster.
    for module in EVERY_TASK_IMPORTS:
        importlib.import_module(module)
    exec(DAG, {"__name__": "__main__"})
    from airflow.listeners.listener import get_listener_manager

    get_listener_manager()
    notice_exits_promptly()
    for line in requests:
        started = time.perf_counter()
        if line.strip() == "parse":
            parse(home)
        else:
            run_task(home, line.strip())
        print((time.perf_counter() - started) * 1000, file=answers, flush=True)


def hide_distribution(name: str) -> None:
    """Make Airflow find neither its provider nor its plugin, as if it were not installed."""
    if sys.version_info >= (3, 12):
        from importlib.metadata import Distribution
    else:
        from importlib_metadata import Distribution  # The one that Airflow uses.

    discover = Distribution.discover
    Distribution.discover = lambda **filters: (
        each for each in discover(**filters) if each.name.replace("_", "-") != name
    )


def notice_exits_promptly() -> None:
    """A supervisor that just misses its task's exit sleeps until the next heartbeat."""
    from airflow.sdk.execution_time.supervisor import ActivitySubprocess

    service = ActivitySubprocess._service_subprocess
    ActivitySubprocess._service_subprocess = lambda self, max_wait_time, **options: service(
        self, min(max_wait_time, 0.01), **options
    )


def run_task(home: Path, task_id: str) -> None:
    import httpx
    from airflow.sdk.api.client import Client
    from airflow.sdk.api.datamodels._generated import BundleInfo, TaskInstance
    from airflow.sdk.execution_time import supervisor

    states = []

    def execution_api(request: httpx.Request) -> httpx.Response:
        if request.url.path.endswith("/state"):
            states.append(json.loads(request.content)["state"])
        started = request.url.path.endswith("/run")
        return httpx.Response(200, json={"dag_run": RUN, "max_tries": 0} if started else {})

    run_id = str(uuid.uuid4())
    log = home / "logs" / f"{run_id}.log"
    supervisor.supervise_task(
        ti=TaskInstance(
            id=run_id,
            dag_id="benchmark",
            task_id=task_id,
            run_id=run_id,
            try_number=1,
            dag_version_id=run_id,
        ),
        bundle_info=BundleInfo(name="dags-folder"),
        dag_rel_path="benchmark.py",
        token="",
        client=Client(
            base_url="stand-in://api", token="", transport=httpx.MockTransport(execution_api)
        ),
        log_path=log.name,
    )
    if states != ["success"]:
        raise SystemExit(f"The task did not succeed:\n{log.read_text()[-3000:]}")


def parse(home: Path) -> None:
    """Load and serialize the DAG's file in a fork, as the DAG processor does."""
    from airflow.dag_processing.dagbag import DagBag
    from airflow.serialization.serialized_objects import DagSerialization

    if not (child := os.fork()):
        status = 1
        try:
            DagSerialization.to_dict(DagBag(home / "dags" / "benchmark.py").dags["benchmark"])
            status = 0
        finally:
            os._exit(status)
    if os.waitpid(child, 0)[1]:
        raise SystemExit("The DAG did not parse.")


if __name__ == "__main__":
    sys.exit(main())
