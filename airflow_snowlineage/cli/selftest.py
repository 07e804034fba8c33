"""``snowlineage selftest``: does this account behave as the code assumes?"""

from __future__ import annotations

import hashlib
import os
import signal
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from airflow_snowlineage.cli.options import check_output, say, tell, write_output
from airflow_snowlineage.cli.stores import quieten_airflow, scratch_store
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.model import resolve_name, spell_parts

if TYPE_CHECKING:
    from airflow_snowlineage.selftest.model import Result
    from airflow_snowlineage.selftest.runner import Selftest

_COLOURS = {"held": "green", "FAILED": "red", "not tried": "yellow"}
_NO_ROW = (
    "No row came within max_lag, so nothing could be checked. ACCESS_HISTORY is empty on Standard "
    "Edition. Otherwise, raise [snowlineage] max_lag and run the same command: it goes on waiting."
)


@click.command()
@click.option("--database", required=True, metavar="DB", help="Where to make its schemas.")
@click.option(
    "--conn-id",
    metavar="ID",
    help="A Snowflake connection, or TASKS=READER. By default, the first in Airflow's settings.",
)
@click.option("--yes", is_flag=True, help="Do not ask before making the schemas.")
@click.option("--restart", is_flag=True, help="Start again, even if a selftest is still waiting.")
@click.option("--to", type=click.Choice(["text", "json"]), default="text", show_default=True)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, readable=False),
    help="Also save the script's rows here, with your names and paths replaced.",
)
def selftest(
    database: str, conn_id: str | None, yes: bool, restart: bool, to: str, output: Path | None
) -> None:
    """Check that your account behaves as snowlineage assumes.

    It runs a small script in schemas of its own, drops them, and waits up to max_lag for the
    rows. If the wait is stopped, run the same command to go on. Exits 1 when an assumption
    failed or no row came.

    \b
    Example:
      snowlineage selftest --database scratch
    """
    name, *more = resolve_name(database)
    if more:
        raise InputError(f"--database is {database!r}. Give a database's name, with no schema.")
    if str(output) == "-":
        raise InputError("The verdicts go to standard output. Give -o the name of a file.")
    check_output(output)
    quieten_airflow()
    from airflow_snowlineage.selftest.fixture import to_lines

    test = _prepare(name, conn_id)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it cleans up.
    try:
        run = test.saved()
        if run and run.ended_at and not restart:
            tell(f"Taking up the selftest of {run.started_at:%Y-%m-%d %H:%M} UTC.")
        else:
            if not yes:
                _ask(test, name)
            run = test.start(name)
        evidence, results = test.wait(run)
    finally:
        signal.signal(signal.SIGTERM, before)
    if not evidence.rows:
        tell(_NO_ROW)
        sys.exit(1)
    _report(results, to)
    if output:
        write_output(to_lines(evidence), output)
    test.discard()
    sys.exit(any(result.consequence for result in results))


def _prepare(database: str, conn_id: str | None) -> Selftest:
    from airflow_snowlineage import deployment
    from airflow_snowlineage.hooks import access_history
    from airflow_snowlineage.selftest.runner import Selftest

    settings = deployment.read_settings()
    entries = access_history.entries(settings)
    # An ID that the settings pair with a reader keeps that reader.
    paired = (each for each in entries if each.partition("=")[0].strip() == conn_id)
    entry = next(paired, conn_id) or entries[0]
    with scratch_store() as (store, _):
        reader = access_history.account(store, entry)
    home = Path(os.path.expandvars(os.environ.get("AIRFLOW_HOME", "~/airflow"))).expanduser()
    name = hashlib.sha256(f"{reader.key} {database}".encode()).hexdigest()[:12]
    folder = home.absolute() / "snowlineage-selftest" / name
    return Selftest(folder, access_history.as_tasks(reader, entry), reader, settings, tell)


def _ask(test: Selftest, database: str) -> None:
    question = (
        f"This makes a few schemas named SNOWLINEAGE_SELFTEST_... in {spell_parts((database,))}, "
        f"through connection {test.writer.conn_id!r}, runs about 120 tiny statements there, and "
        "drops the schemas. It then wakes a warehouse once in each poll_interval until the rows "
        "have come. Go on?"
    )
    try:
        click.confirm(question, abort=True, err=True)
    except click.Abort:
        raise InputError("Nothing was made. Give --yes to run without the question.") from None


def _report(results: Sequence[Result], to: str) -> None:
    if to == "json":
        import json

        keys = ("name", "claim", "verdict", "detail", "consequence")
        entries = [{key: getattr(each, key) for key in keys} for each in results]
        for entry in entries:
            entry["verdict"] = entry["verdict"].name.lower()
        say(json.dumps({"assumptions": entries}, indent=2))
        return
    for result in results:
        verdict = click.style(f"{result.verdict:<9}", fg=_COLOURS[result.verdict])
        detail = f" ({result.detail.rstrip('.')})" if result.detail else ""
        say(f"{verdict} {result.claim}{detail}. {result.consequence}".rstrip())
    counts = Counter(result.verdict.value for result in results)
    say(", ".join(f"{counts[verdict]} {verdict.lower()}" for verdict in _COLOURS) + ".")
