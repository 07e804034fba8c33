"""Start the sandbox and Airflow, run the example DAGs twice, and show their lineage."""

from __future__ import annotations

import argparse
import json
import secrets
import shlex
import signal
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from airflow_snowlineage import Scope, open_catalog
from airflow_snowlineage.catalog.answers import Status
from airflow_snowlineage.catalog.pages import refresh_overview
from airflow_snowlineage.sandbox import Sandbox
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from demo import bad_data, pull_request
from demo.local_airflow import LocalAirflow, run_path
from demo.marquez import Marquez, running_marquez
from demo.processes import free_port
from demo.whole_account import show_whole_account

REPO = Path(__file__).resolve().parents[1]
EXAMPLES = ("hello_lineage", "bike_warehouse")
RACY = "missing_dependency"

_STARTED = time.monotonic()
_WORTH_TELLING = {"success", "failed", "upstream_failed", "deferred", "up_for_retry"}


def main() -> int:
    options = _parse_arguments()
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, _interrupt)
    (REPO / ".demo").mkdir(exist_ok=True)
    folder = Path(mkdtemp(prefix=time.strftime("%Y%m%d-%H%M-"), dir=REPO / ".demo"))
    has_succeeded = False
    try:
        with ExitStack() as servers:
            _demonstrate(options, folder, servers)
            has_succeeded = True
            if not options.once:
                print("\nPress Ctrl-C to stop.", flush=True)
                while True:
                    time.sleep(3600)
    except KeyboardInterrupt:
        return 0 if has_succeeded else 130
    except (OSError, ImportError) as error:
        print(f"The demo failed: {error}\nIts logs are under {folder}.", file=sys.stderr)
        return 1
    return 0


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--once", action="store_true", help="exit instead of leaving the UI up")
    parser.add_argument(
        "--marquez", action="store_true", help="emit to a Marquez too (needs Java, PostgreSQL)"
    )
    parser.add_argument("--port", type=int, default=8080, help="Airflow's port, if it is free")
    parser.add_argument(
        "--lag", type=float, default=20, help="seconds until a row shows in ACCESS_HISTORY"
    )
    return parser.parse_args()


def _interrupt(*_: object) -> None:
    # A second signal must not cut the clean-up short.
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.SIG_IGN)
    raise KeyboardInterrupt


def _say(news: str) -> None:
    print(f"[{time.monotonic() - _STARTED:4.0f} s] {news}", flush=True)


def _demonstrate(options: argparse.Namespace, folder: Path, servers: ExitStack) -> None:
    events = folder / "events.jsonl"
    transport: dict[str, Any] = {"type": "file", "log_file_path": str(events), "append": True}
    marquez = None
    if options.marquez:
        _say("Starting Marquez")
        marquez = servers.enter_context(running_marquez())
        both = [{"type": "http", "url": marquez.url}, transport]
        transport = {"type": "composite", "transports": both, "continue_on_failure": False}

    _say(f"Starting a simulated Snowflake account, whose ACCESS_HISTORY lags {options.lag:g} s")
    sandbox = servers.enter_context(Sandbox(folder / "sandbox", lag=options.lag))
    store = folder / "snowlineage.db"
    Store.open(f"sqlite:///{store}").close()

    _say("Starting Airflow")
    airflow = LocalAirflow(
        folder / "airflow",
        dags_folder=REPO / "dags",
        env={
            **sandbox.environment(),
            "AIRFLOW__API__INSTANCE_NAME": "Demo against a simulated Snowflake",
            "AIRFLOW__SNOWLINEAGE__ARTIFACT_PATH": str(folder / "artifacts"),
            "AIRFLOW__SNOWLINEAGE__FORMULAS": "True",
            "AIRFLOW__SNOWLINEAGE__POLL_INTERVAL": "3",
            "AIRFLOW__SNOWLINEAGE__STORE_PATH": str(store),
            "AIRFLOW__SNOWLINEAGE__TRANSPORT": json.dumps(transport),
        },
        port=free_port(options.port),
        password=secrets.token_hex(6),
    )
    servers.enter_context(airflow)

    _say("Adding the connection to Airflow's database, and running snowlineage doctor")
    airflow.add_connection("snowflake_default", sandbox.airflow_connection())
    print(f"\n{airflow.run('snowlineage', 'doctor').stdout}", flush=True)

    bad_data.plant(sandbox)
    for turn, spreading in zip(("first", "second"), bad_data.DAGS, strict=True):
        _say(f"Running {' and '.join(EXAMPLES)} for the {turn} time, and {spreading}")
        runs = {dag: airflow.trigger(dag, dag_run_id=turn) for dag in (*EXAMPLES, spreading)}
        began = time.monotonic()
        _follow(airflow, runs)
        _say(f"The {turn} runs took {time.monotonic() - began:.0f} s")
    _compare_runs(store)
    bad_data.fix(sandbox, airflow)
    _show_diagram(airflow, EXAMPLES[0], runs[EXAMPLES[0]])
    pull_request.review(airflow)
    _show_race(airflow)
    if marquez:
        _show_marquez(marquez)
    _say("Working in Snowflake outside Airflow, and backfilling with collect = account")
    show_whole_account(sandbox, airflow)
    # The collector would take minutes to bring the home up to what was just printed.
    with Store.open(f"sqlite:///{store}") as opened:
        refresh_overview(opened, Settings(), force=True)
    sandbox.set_lag(options.lag)

    print("Airflow was real. Snowflake was a simulation, and so were the rows behind this.\n")
    print(f"OpenLineage events ({len(events.read_text().splitlines())}): {events}")
    print(f"Diagrams and JSON of each run: {folder / 'artifacts'}")
    print(f"Ask a question: {_question(store)}")
    if not options.once:
        page = run_path(EXAMPLES[1], runs[EXAMPLES[1]]).replace("/dagRuns/", "/runs/")
        print(f"\nAirflow: {airflow.url}{page}/plugin/run-lineage")
        print(f"Log in as {airflow.user}, with the password {airflow.password}")


def _follow(airflow: LocalAirflow, runs: Mapping[str, str]) -> None:
    """Tell of each task's progress until the runs end."""
    told: dict[str, str | None] = {}

    def have_ended() -> bool:
        run_states = {airflow.run_state(*run) for run in runs.items()}
        for dag_id, run_id in runs.items():
            for task_id, state in airflow.task_states(dag_id, run_id).items():
                name = f"{dag_id}.{task_id}"
                if state in _WORTH_TELLING and told.get(name) != state:
                    _say(f"  {name}: {state}")
                told[name] = state
        return run_states <= {"success", "failed"}

    airflow.wait_for(have_ended, "the example DAGs", timeout=1800)
    if failed := [name for name, state in told.items() if state != "success"]:
        raise ChildProcessError(f"these tasks did not succeed: {', '.join(failed)}.")


def _compare_runs(store: Path) -> None:
    with open_catalog(store) as catalog:
        for dag_id in EXAMPLES:
            first, second = (catalog.show(Scope(dag_id, turn)) for turn in ("first", "second"))
            if first.graph.edges != second.graph.edges or second.status is not Status.READY:
                raise ChildProcessError(f"the second run of {dag_id} differs from the first.")
            _say(f"  {dag_id}: the same {len(second.graph.edges)} edges, and nothing is missing")


def _show_diagram(airflow: LocalAirflow, dag_id: str, run_id: str) -> None:
    xcom = f"{run_path(dag_id, run_id)}/taskInstances/extract_lineage/xcomEntries/mermaid_combined"
    diagram = airflow.api("GET", xcom, params={"deserialize": True})["value"]
    print(f"\nThe lineage of {dag_id}, as Mermaid:\n\n{diagram}")


def _show_race(airflow: LocalAirflow) -> None:
    _say(f"Running {RACY}, and then snowlineage check-order")
    _follow(airflow, {RACY: airflow.trigger(RACY)})
    result = airflow.run("snowlineage", "check-order", check=False)
    if result.returncode != 1:
        raise ChildProcessError(f"check-order found no race in {RACY}. {result.stderr}")
    print(f"\n{result.stdout}", flush=True)


def _show_marquez(marquez: Marquez) -> None:
    print(f"The column lineage that Marquez at {marquez.url} gives back:\n")
    for source, target in sorted(marquez.column_edges()):
        print(f"  {source} -> {target}")
    print()


def _question(store: Path) -> str:
    program = Path(sys.executable).with_name("snowlineage")
    return shlex.join([str(program), "upstream", "districts.revenue", "--store", str(store)])


if __name__ == "__main__":
    sys.exit(main())
