"""Run the example DAG under a real Airflow, against the sandbox, and photograph its lineage."""

from __future__ import annotations

import argparse
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from playwright.sync_api import Browser, sync_playwright

from airflow_snowlineage.sandbox import Sandbox
from airflow_snowlineage.store.store import Store
from demo.local_airflow import LocalAirflow

REPO = Path(__file__).resolve().parents[1]
RUN_ID = "example"

_WIDE_DAG = """
from airflow.sdk import DAG
from airflow_snowlineage import SnowflakeLineageOperator, attach_lineage

names = [f"{kind}_{days}D" for days in range(1, 101) for kind in ("RIDES", "MINUTES", "FARES")]
with DAG("wide_table") as dag:
    SnowflakeLineageOperator(task_id="copy", conn_id="snowflake_default", sql=[
        "CREATE DATABASE wide", "CREATE SCHEMA wide.ml",
        f"CREATE TABLE wide.ml.history ({', '.join(name + ' INT' for name in names)})",
        "CREATE TABLE wide.ml.features AS SELECT * FROM wide.ml.history",
    ])
attach_lineage(dag)
"""
_RUN = f"dags/bike_warehouse/runs/{RUN_ID}"
_WIDE = f"dags/wide_table/runs/{RUN_ID}/plugin/run-lineage"
_REVENUE = "BIKES.MARTS.STATION_DAYS/REVENUE"
PICTURE = (
    f"plugin/lineage#name=BIKES.MARTS.STATION_DAYS&select={_REVENUE}&path={_REVENUE}"
    "&upstream=BIKES.STAGING.PRICED_RIDES&upstream=BIKES.STAGING.RIDES"
)
VIEWS = {
    "explorer": PICTURE,
    "explorer-start": "plugin/lineage",
    "dag": "dags/bike_warehouse/plugin/dag-lineage",
    "run": f"{_RUN}/plugin/run-lineage#select={_REVENUE}",
    "tables": f"{_RUN}/plugin/run-lineage#level=table",
    "mermaid": f"{_RUN}/plugin/run-lineage#view=mermaid",
    "edges": f"{_RUN}/plugin/run-lineage#view=edges",
    "queries": f"{_RUN}/plugin/run-lineage#view=queries",
    "task": f"{_RUN}/tasks/build_station_days/plugin/task-lineage",
    "task-empty": f"{_RUN}/tasks/check_rides/plugin/task-lineage",
    "wide": f"{_WIDE}#select=WIDE.ML.FEATURES/FARES_90D",
    "wide-unfolded": f"{_WIDE}#unfold=1",
    "wide-mermaid": f"{_WIDE}#view=mermaid",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/screenshot", description=__doc__)
    parser.add_argument(
        "--all", type=Path, metavar="FOLDER", help="also every view, in both themes, into FOLDER"
    )
    gallery = parser.parse_args().all
    chromium = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not chromium:
        sys.exit("This needs Chromium on the PATH.")
    with _finished_runs(with_wide=bool(gallery)) as airflow, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        photograph(
            browser,
            airflow,
            "light",
            {REPO / "docs" / "lineage.png": PICTURE},
            height=640,
            density=2,
        )
        for theme in ("light", "dark") if gallery else ():
            pages = {gallery / f"{name}-{theme}.png": page for name, page in VIEWS.items()}
            photograph(browser, airflow, theme, pages)


@contextmanager
def _finished_runs(*, with_wide: bool) -> Iterator[LocalAirflow]:
    with TemporaryDirectory() as temporary, Sandbox() as sandbox:
        folder = Path(temporary)
        shutil.copytree(
            REPO / "dags", folder / "dags", ignore=shutil.ignore_patterns("*collector*")
        )
        (folder / "dags" / "wide_table.py").write_text(_WIDE_DAG)
        Store.open(f"sqlite:///{folder}/snowlineage.db").close()
        env = {
            **sandbox.environment(),
            "AIRFLOW_CONN_SNOWFLAKE_DEFAULT": sandbox.airflow_connection(),
            "AIRFLOW__SNOWLINEAGE__POLL_INTERVAL": "3",
        }
        with LocalAirflow(folder, dags_folder=folder / "dags", env=env) as airflow:
            dag_ids = ["bike_warehouse", "wide_table"] if with_wide else ["bike_warehouse"]
            for dag_id in dag_ids:
                airflow.trigger(dag_id, dag_run_id=RUN_ID)
            for dag_id in dag_ids:
                if airflow.wait(dag_id, RUN_ID, timeout=1800) != "success":
                    sys.exit(f"{dag_id} failed. scripts/demo keeps the logs that say why.")
            yield airflow


def photograph(
    browser: Browser,
    airflow: LocalAirflow,
    theme: Literal["light", "dark"],
    pages: dict[Path, str],
    *,
    height: int = 900,
    density: int = 1,
) -> None:
    context = browser.new_context(
        viewport={"width": 1600, "height": height},
        device_scale_factor=density,
        color_scheme=theme,
        reduced_motion="reduce",
    )
    context.set_default_timeout(180_000)
    context.add_cookies([{"name": "_token", "value": airflow.token, "url": airflow.url}])
    page = context.new_page()
    for path, address in pages.items():
        page.goto(f"{airflow.url}/{address}")
        frame = page.frame_locator("iframe")
        frame.locator("body[aria-busy='false']").wait_for()
        if "view=mermaid" in address:
            frame.locator(".picture image").wait_for()
        page.wait_for_load_state("networkidle")
        page.screenshot(path=path)
        page.goto("about:blank")
        print(path, flush=True)
    context.close()


if __name__ == "__main__":
    main()
