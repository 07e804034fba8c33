"""Run the example DAG under a real Airflow, against the sandbox, and photograph its lineage."""

from __future__ import annotations

import argparse
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Browser, Page, sync_playwright

from airflow_snowlineage.catalog.pages import refresh_overview
from airflow_snowlineage.sandbox import Sandbox
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from demo.local_airflow import LocalAirflow
from demo.whole_account import show_whole_account

REPO = Path(__file__).resolve().parents[1]
RUN_ID = "example"
_SIZES = ((1280, 640), (1920, 1080))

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
    "home": "plugin/lineage",
    "schema": "plugin/lineage#schema=BIKES.MARTS&account=sandbox",
    "table": "plugin/lineage#name=BIKES.MARTS.STATION_DAYS&view=overview",
    "table-read": "plugin/lineage#name=CRM.RAW.MEMBERS&view=overview",
    "readers": "plugin/lineage#name=CRM.RAW.MEMBERS.PLAN_CODE&select=CRM.RAW.MEMBERS/PLAN_CODE",
    "rerun": "plugin/lineage#name=BIKES.RAW.RIDES&view=rerun&since=2026-01-01T00:00",
    "why": "plugin/lineage#name=Metabase dashboard 7&view=why",
    "table-unusual": "plugin/lineage#name=WEBSHOP.RAW.ORDERS&view=overview",
    "table-copy": "plugin/lineage#name=CRM.REPORTING.MEMBERS_BACKUP&view=overview",
    "list": "plugin/lineage#list=unused",
    "race": "dags/missing_dependency/plugin/dag-lineage",
    "dag": "dags/bike_warehouse/plugin/dag-lineage",
    "task-current": "dags/bike_warehouse/tasks/build_station_days/plugin/task-current-lineage",
    "run": f"{_RUN}/plugin/run-lineage#select={_REVENUE}",
    "tables": f"{_RUN}/plugin/run-lineage#level=table",
    "mermaid": f"{_RUN}/plugin/run-lineage#view=mermaid",
    "edges": f"{_RUN}/plugin/run-lineage#view=edges",
    "queries": f"{_RUN}/plugin/run-lineage#view=queries",
    "task": f"{_RUN}/tasks/build_station_days/plugin/task-lineage",
    "task-empty": f"{_RUN}/tasks/check_rides/plugin/task-lineage",
    "wide": f"{_WIDE}#select=WIDE.ML.FEATURES/FARES_90D",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/screenshot", description=__doc__)
    parser.add_argument(
        "--all",
        type=Path,
        metavar="FOLDER",
        help="also every page, in both themes and sizes, into FOLDER",
    )
    gallery = parser.parse_args().all
    chromium = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not chromium:
        sys.exit("This needs Chromium on the PATH.")
    with _finished_runs(for_gallery=bool(gallery)) as airflow, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        with _logged_in(browser, airflow, 1600, 640, density=2) as page:
            _open(page, f"{airflow.url}/{PICTURE}")
            page.screenshot(path=REPO / "docs" / "lineage.png")
        for width, height in _SIZES if gallery else ():
            with _logged_in(browser, airflow, width, height) as page:
                for name, address in VIEWS.items():
                    _open(page, f"{airflow.url}/{address}")
                    _in_both_themes(page, gallery / f"{name}-{width}")


@contextmanager
def _finished_runs(*, for_gallery: bool) -> Iterator[LocalAirflow]:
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
            dag_ids = ["bike_warehouse", *["wide_table", "missing_dependency"] * for_gallery]
            for dag_id in dag_ids:
                airflow.trigger(dag_id, dag_run_id=RUN_ID)
            for dag_id in dag_ids:
                if airflow.wait(dag_id, RUN_ID, timeout=1800) != "success":
                    sys.exit(f"{dag_id} failed. scripts/demo keeps the logs that say why.")
            if for_gallery:
                show_whole_account(sandbox, airflow)
                with Store.open(f"sqlite:///{folder}/snowlineage.db") as store:
                    refresh_overview(store, Settings(), force=True)
            yield airflow


@contextmanager
def _logged_in(
    browser: Browser, airflow: LocalAirflow, width: int, height: int, density: int = 1
) -> Iterator[Page]:
    with browser.new_context(
        viewport={"width": width, "height": height},
        device_scale_factor=density,
        reduced_motion="reduce",
    ) as context:
        context.set_default_timeout(180_000)
        context.add_cookies([{"name": "_token", "value": airflow.token, "url": airflow.url}])
        yield context.new_page()


def _open(page: Page, url: str) -> None:
    page.goto("about:blank")
    page.goto(url)
    page.frame_locator("iframe").locator("body[aria-busy='false']").wait_for()
    page.wait_for_timeout(1500)  # For Airflow's own page, whose network may never be idle.
    for words in ("Loading…", "Checking…"):
        page.frame_locator("iframe").get_by_text(words).first.wait_for(state="hidden")


def _in_both_themes(page: Page, stem: Path) -> None:
    frame = page.frame_locator("iframe")
    for theme in ("dark", "light"):
        page.emulate_media(color_scheme=theme)
        frame.locator(f"html[data-theme={theme}]").wait_for()
        frame.get_by_text("Drawing…").wait_for(state="detached")
        page.screenshot(path=f"{stem}-{theme}.png", animations="disabled")
    print(stem, flush=True)


if __name__ == "__main__":
    main()
