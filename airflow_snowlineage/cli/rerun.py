"""``snowlineage rerun``: clear the task instances that read bad data."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
import msgspec

from airflow_snowlineage.catalog.answers import Reruns
from airflow_snowlineage.catalog.catalog import RERUN_EDGE_LIMIT, Catalog
from airflow_snowlineage.catalog.render import to_document
from airflow_snowlineage.cli.options import (
    check_output,
    output_option,
    print_answer,
    quiet_option,
    tell,
    to_option,
    write_output,
)
from airflow_snowlineage.cli.questions import COUNT
from airflow_snowlineage.cli.stores import opened_store, store_option
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.model import printable
from airflow_snowlineage.rerun.clearing import check, clear_in_order
from airflow_snowlineage.rerun.client import (
    TOKEN_VARIABLE,
    AirflowClient,
    Deadline,
    RerunStoppedError,
)
from airflow_snowlineage.rerun.plan import Plan, Step, read_plan, save_plan


@dataclass(frozen=True)
class _Options:
    name: str
    since: str
    yes: bool
    url: str | None
    allow_appends: bool
    allow_assets: bool
    latest_version: bool
    rebuild: bool
    skipped: tuple[str, ...]
    plan_path: Path
    timeout: int
    account: str | None
    limit: int
    to: str
    output: Path | None
    location: str | None


@click.command()
@click.argument("name")
@click.option(
    "--since",
    required=True,
    metavar="TIME",
    help="When the data went bad. Write 2026-03-01, 2026-03-01T02:00 (UTC), or 6h (ago).",
)
@click.option("--yes", is_flag=True, help="Clear the task instances. Without it, nothing changes.")
@click.option("--rebuild", is_flag=True, help="First clear the task that last wrote NAME itself.")
@click.option("--url", metavar="URL", help=f"Airflow's address. Set {TOKEN_VARIABLE} as well.")
@click.option("--allow-appends", is_flag=True, help="Also clear tasks that add their rows again.")
@click.option("--allow-assets", is_flag=True, help="Also clear tasks that update an Asset.")
@click.option(
    "--latest-version", is_flag=True, help="Run each DAG's latest version, not the one that ran."
)
@click.option(
    "--skip",
    "skipped",
    multiple=True,
    metavar="DAG/TASK",
    help="Leave this task out. Or name a table that you have fixed by hand. May be repeated.",
)
@click.option(
    "--plan",
    "plan_path",
    type=click.Path(dir_okay=False, path_type=Path),
    default="snowlineage-rerun.json",
    show_default=True,
    help="The file in which --yes keeps the plan and its progress.",
)
@click.option(
    "--timeout",
    type=click.IntRange(0, 10**9),
    default=6 * 3600,
    show_default=True,
    metavar="SECONDS",
    help="Stop after this long.",
)
@click.option("--account", help="Which account, when several have the name.")
@click.option(
    "--limit",
    type=COUNT,
    default=RERUN_EDGE_LIMIT,
    show_default=True,
    metavar="N",
    help="The most edges in the graph of the JSON.",
)
@to_option("tree", "json")
@quiet_option
@output_option
@store_option
def rerun(**given: Any) -> None:
    """Rerun the task instances that read bad data, in the order that the data went.

    Fix NAME first, or give --rebuild. If it stops, run the same command again to resume. Exits 1
    when it stops, or when something is left that it cannot rerun.

    \b
    Examples:
      snowlineage rerun raw.orders --since 6h
      snowlineage rerun raw.orders --since 6h --url https://airflow.example.com --yes
    """
    options = _Options(**given)
    check_output(options.output, filter(None, [str(options.plan_path), options.location]))
    if options.yes and not options.url:
        raise InputError(f"--yes needs Airflow's address in --url, and {TOKEN_VARIABLE} set.")
    run = _Rerun(options)
    try:
        is_right = run.carry_out()
    except RerunStoppedError as stop:
        tell(f"Stopped: {stop}")
        is_right = False
    finally:
        run.report()
    sys.exit(int(not is_right))


class _Rerun:
    """One use of the command."""

    def __init__(self, options: _Options) -> None:
        self._options, self._deadline = options, Deadline(options.timeout)
        self._airflow = None
        if options.url:
            token = os.environ.get(TOKEN_VARIABLE, "")
            self._airflow = AirflowClient(
                options.url, token, self._deadline, latest_version=options.latest_version
            )
        url = self._airflow.url if self._airflow else ""
        saved = _plan_to_resume(options, url) if options.yes else None
        self._is_saved = saved is not None
        self._plan = saved or Plan(
            snowlineage_rerun=1, name=options.name, since=options.since, url=url, steps=[]
        )
        self._answer: Reruns | None = None

    def carry_out(self) -> bool:
        """Return False if ``--yes`` was given and something is left."""
        options, plan, was_done = self._options, self._plan, self._plan.is_done
        answer = self._ask_the_store()
        if not self._is_saved and options.to == "tree":
            print_answer(answer, "tree", options.output)
        if self._is_saved and was_done and plan.is_done and not answer.gaps:
            raise InputError(
                f"{options.plan_path} says that this rerun is done, and the store shows nothing "
                "more. To do it again, delete that file."
            )
        obstacles = self._check()
        if self._is_saved:
            left = f"{len(plan.due)} of {len(plan.steps)}"
            tell(f"Resuming from {options.plan_path}. Task instances left: {left}.")
        if not (self._airflow and options.yes):
            self._tell_what_would_be_done(obstacles)
            return True

        cleared = 0
        while plan.due and not obstacles:
            cleared += len(plan.due)
            self._save()
            clear_in_order(self._airflow, plan, save=self._save, tell=tell)
            # A scheduled run may have read a bad table before its turn came.
            answer = self._ask_the_store()
            obstacles = self._check()
        for obstacle in obstacles:
            tell(printable(obstacle))
        if obstacles:
            tell("Nothing more was cleared." if cleared else "Nothing was cleared.")
            return False
        if plan.steps:
            self._save()
        for gap in answer.gaps:
            tell(printable(gap))
        is_done = plan.is_done and not answer.gaps
        if cleared:
            verdict = "Done." if is_done else "Not done."
            tell(f"{verdict} Task instances that succeeded in a new try: {cleared}.")
        else:
            tell("There is nothing to clear." if is_done else "Nothing was cleared.")
        return is_done

    def report(self) -> None:
        """Say what is left, however it ended."""
        options, plan = self._options, self._plan
        if self._answer is None:
            return
        for step in plan.steps:
            if step.state == "skipped":
                tell(f"Skipping {step}.")
            elif step.state == "impossible":
                tell(printable(f"Cannot rerun {step}: {step.reason}."))
        if any(step.state == "impossible" and not step.dag_id for step in plan.steps):
            tell("Repeat such a write by hand. `snowlineage describe TABLE` gives its query ID.")
        if options.yes and (tables := plan.still_bad()):
            tell(printable(f"Still bad: {', '.join(tables)}."))
        if self._is_saved and plan.due:
            tell(f"The plan is in {options.plan_path}. Run the same command again to resume.")
        if options.to == "json":
            document = to_document(self._answer) | {"steps": plan.steps}
            text = msgspec.json.format(msgspec.json.encode(document)).decode()
            write_output(f"{text}\n", options.output)

    def _ask_the_store(self) -> Reruns:
        options, plan, now = self._options, self._plan, datetime.now(UTC)
        since = plan.bad_from or min((step.at for step in plan.steps), default=options.since)

        def ask() -> Reruns:
            with opened_store(options.location) as (store, settings):
                return Catalog(store, settings=settings).reruns(
                    options.name,
                    since,
                    account=options.account,
                    limit=options.limit,
                    fixed_at=plan.tables_fixed(),
                    rebuild=options.rebuild,
                )

        answer = self._deadline.wait_for("the store", ask)
        if answer.since > datetime.now(UTC):
            raise InputError(
                "--since is in the future. Give the time when the data went bad, in UTC."
            )
        plan.update(answer, now)
        self._answer = answer
        return answer

    def _check(self) -> list[str]:
        """Settle which steps will run. Return what must change before any does."""
        options, plan, airflow = self._options, self._plan, self._airflow
        tables = [name for name in options.skipped if not _skip_task(plan.steps, name)]
        obstacles = check(airflow, plan.due) if airflow else []
        checked = {step.key for step in plan.due}
        plan.leave_out_unsafe()
        plan.repeat_builds()
        if airflow:
            obstacles += check(airflow, [step for step in plan.due if step.key not in checked])
            plan.leave_out_unsafe()
            runs = {(step.dag_id, step.run_id): step for step in plan.due}.values()
            versions = (f"{step.dag_id} will run {airflow.version_to_run(step)}." for step in runs)
            for version in dict.fromkeys(versions):
                tell(printable(version))
        for table in tables:  # Only now is it known which steps are impossible.
            _skip_fixed(plan, table)
        return obstacles + list(_marks(plan.due, options))

    def _tell_what_would_be_done(self, obstacles: Iterable[str]) -> None:
        for obstacle in obstacles:
            tell(printable(obstacle))
        if not self._plan.due:
            tell("There is nothing to clear.")
        elif self._airflow:
            count = len(self._plan.due)
            tell(f"Airflow's dry run found {count} to clear. Add --yes to clear them.")
        else:
            tell(
                "Nothing was cleared. Add --url to check them with Airflow, and --yes to clear "
                "them."
            )

    def _save(self) -> None:
        save_plan(self._plan, self._options.plan_path)
        self._is_saved = True


def _plan_to_resume(options: _Options, url: str) -> Plan | None:
    plan = read_plan(options.plan_path)
    if plan is None or (plan.name, plan.since, plan.url) == (options.name, options.since, url):
        return plan
    if plan.due:
        raise InputError(
            printable(
                f"{options.plan_path} holds an unfinished rerun of {plan.name} since {plan.since} "
                f"on {plan.url}. Finish it, delete the file, or name another with --plan."
            )
        )
    return None


def _skip_task(steps: Sequence[Step], task: str) -> bool:
    """Whether it is in the list."""
    named = [step for step in steps if f"{step.dag_id}/{step.task_id}" == task]
    for step in named:
        if step.state != "succeeded":
            step.state = "skipped"
    return bool(named)


def _skip_fixed(plan: Plan, table: str) -> None:
    left_out = (step for step in plan.steps if step.state in ("impossible", "skipped"))
    writers = [step for step in left_out if table.upper() in map(str.upper, step.wrote)]
    if not writers:
        raise InputError(
            f"--skip names {table!r}, which is not in the list. Write DAG/TASK, or the full name "
            "of a table whose writer cannot be rerun."
        )
    for step in writers:
        step.state = "skipped"


def _marks(steps: Sequence[Step], options: _Options) -> Iterable[str]:
    """One line for each task that needs a flag that was not given."""
    marks = {}
    for step in steps:
        task = f"{step.dag_id}/{step.task_id}"
        sure = [table for table in step.appends if table not in step.appends_in_doubt]
        if sure and not options.allow_appends:
            marks[task, "appends"] = (
                f"{task} appends to {', '.join(sure)}, so a rerun would double its rows. "
                "Delete those rows and give --allow-appends, or --skip it."
            )
        if step.appends_in_doubt and not options.allow_appends:
            marks[task, "doubt"] = (
                f"{task} may append to {', '.join(step.appends_in_doubt)}: it is not known to "
                "replace all that it wrote before. If its SQL is safe to repeat, give "
                "--allow-appends. If not, --skip it."
            )
        if step.assets and not options.allow_assets:
            marks[task, "assets"] = (
                f"{task} updates the Asset {', '.join(step.assets)}, so a rerun would start the "
                "DAGs that wait for it. Give --allow-assets, or --skip it."
            )
    return marks.values()
