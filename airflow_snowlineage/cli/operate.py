"""The commands that set up and operate a deployment."""

from __future__ import annotations

import os
import shlex
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from airflow_snowlineage.catalog.answers import Trace
from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.catalog.snapshot import make_snapshot
from airflow_snowlineage.catalog.words import counted, parse_time, spell_time
from airflow_snowlineage.cli.options import (
    check_output,
    conn_id_option,
    say,
    tell,
    to_option,
    write_output,
)
from airflow_snowlineage.cli.stores import (
    NoStoreYetError,
    opened_store,
    quieten_airflow,
    scratch_store,
    store_option,
)
from airflow_snowlineage.collect import backfill as history
from airflow_snowlineage.collect.health import AccountStatus, Level, StoreStatus, read_status
from airflow_snowlineage.collect.prune import prune as prune_store
from airflow_snowlineage.collect.settle import settle_ready
from airflow_snowlineage.errors import InputError, SetupError
from airflow_snowlineage.history.sql import HISTORY_KEPT, Window
from airflow_snowlineage.lineage.model import Dataset, name_of, printable
from airflow_snowlineage.settings import SECTION, Settings

if TYPE_CHECKING:
    from openlineage.client.transport import Transport


_COLOURS = {Level.OK: "green", Level.WARN: "yellow", Level.FAIL: "red"}


@click.command()
@conn_id_option
@store_option
def doctor(conn_ids: tuple[str, ...], location: str | None) -> None:
    """Check the settings, store, listener, connections, grants, edition and transport.

    Run it where Airflow's tasks run, or as a task with doctor_dag(). It wakes each account's
    warehouse once. Exits 1 when a check fails.

    \b
    Example:
      snowlineage doctor --conn-id snowflake_default
    """
    quieten_airflow()
    from airflow_snowlineage.jobs.doctor import run_checks

    failed = False
    named = None if location is None else opened_store(location)
    for finding in run_checks(conn_ids, named):
        failed |= finding.level is Level.FAIL
        level = click.style(finding.level, fg=_COLOURS[finding.level])
        say(str(finding).replace(finding.level, level, 1))
    sys.exit(int(failed))


_BAR_STEPS = 1000
_DERIVE_EVERY_SECONDS = 120
_MAX_WARNINGS = 10
_CANDIDATES = 20


@click.command()
@click.option(
    "--since", required=True, metavar="TIME", help="A day, a time (UTC), or a span such as 30d."
)
@click.option("--until", default="now", show_default=True, metavar="TIME", help="Where to stop.")
@conn_id_option
@click.option("--restart", is_flag=True, help="Fetch again what the store already has.")
@store_option
def backfill(
    since: str, until: str, conn_ids: tuple[str, ...], restart: bool, location: str | None
) -> None:
    """Load every write in ACCESS_HISTORY since a time, from Airflow or not, newest first.

    With `collect = account` it also loads reads, views and tags. It keeps the warehouse awake
    while it runs. If it is stopped, run it again: it fetches only what the store lacks.

    \b
    Example:
      snowlineage backfill --since 30d
    """
    now = datetime.now(UTC)
    wanted = _window(parse_time(since), parse_time(until, end_of_day=True), now)
    quieten_airflow()
    with opened_store(location, create=True) as (store, settings):
        from airflow_snowlineage.hooks.access_history import accounts

        for account in accounts(store, settings, conn_ids):
            found = history.Found()
            steps = history.backfill(store, account, settings, wanted, found, restart=restart)
            try:
                _show_progress(account.key, steps, lambda: settle_ready(store, settings, now))
            finally:
                settle_ready(store, settings, now, wait=True)
            _show_ending(account.key, found, settings)
            if questions := _questions(Catalog(store, settings=settings), found, settings):
                # Not as it was typed, for a URL may hold a password.
                where = f" --store {shlex.quote(str(store))}" if location else ""
                tell("Try:")
                for question in questions:
                    tell(f"  snowlineage {question}{where}")


def _show_progress(
    account: str, steps: Iterable[history.Step], derive: Callable[[], object]
) -> None:
    next_derivation = time.monotonic()
    label = f"snowlineage: {account}: reading history"
    with click.progressbar(length=_BAR_STEPS, label=label, width=20, file=sys.stderr) as bar:
        for window, queries, done in steps:
            if done < 1 and (now := time.monotonic()) >= next_derivation:
                derive()
                # Older rows have the later ones replayed too, so each derivation takes longer.
                next_derivation = now + max(_DERIVE_EVERY_SECONDS, 5 * (time.monotonic() - now))
            bar.update(round(done * _BAR_STEPS) - bar.pos)
            if not sys.stderr.isatty():  # A log gets no bar, so it gets a line for each step.
                span = f"{spell_time(window.start)} to {spell_time(window.end)}"
                tell(f"{account}: {done:4.0%}  {span}: {counted(queries, 'statement')}")


def _show_ending(account: str, found: history.Found, settings: Settings) -> None:
    for warning in found.warnings[:_MAX_WARNINGS]:
        tell(warning)
    if len(found.warnings) > _MAX_WARNINGS:
        tell("There were more such faults. `snowlineage status` counts the rows that were lost.")
    writes = "no write that the store lacked"
    if found.queries:
        writes = (
            f"{counted(found.queries, 'statement')} that wrote "
            f"{counted(len(found.written), 'object')} from {counted(len(found.read), 'source')}"
        )
    reads = f", and {counted(found.days_of_reads, 'day')} of reads" if found.days_of_reads else ""
    tell(f"{account}: done. Found {writes}{reads}.")
    if not settings.collects_account:
        tell(
            "To add views and readers, and to keep up with the writes from outside Airflow, "
            f"set [{SECTION}] collect = account."
        )


def _questions(catalog: Catalog, found: history.Found, settings: Settings) -> list[str]:
    """About the busiest tables that the store can answer for: some were temporary."""

    def busiest(counts: Counter[Dataset], trace: Callable[..., Trace]) -> str | None:
        for dataset, _ in counts.most_common(_CANDIDATES):
            name = name_of(dataset)
            with suppress(InputError):
                if name == printable(name) and trace(name, depth=1).graph.edges:
                    return shlex.quote(name)
        return None

    target = busiest(found.written, catalog.upstream)
    source = busiest(found.read, catalog.downstream)
    if not (target and source):
        return []
    if settings.collects_account:
        return [f"upstream {target}", f"impact {source}", "unused"]
    return [f"upstream {target}", f"downstream {source}", "diff --since 7d"]


def _window(since: datetime, until: datetime, now: datetime) -> Window:
    oldest, until = now - HISTORY_KEPT, min(until, now)
    if since >= until:
        raise InputError(f"--since must be earlier than {spell_time(until)}.")
    if until <= oldest:
        raise InputError(f"Snowflake keeps nothing from before {spell_time(oldest)}.")
    if since < oldest:
        tell(f"Snowflake keeps one year, so this starts at {spell_time(oldest)}.")
    return Window(max(since, oldest), until)


@click.command()
@to_option("text", "json")
@store_option
def status(to: str, location: str | None) -> None:
    """Count the queries in each state, and show the oldest that still waits.

    It reads only the store.

    \b
    Example:
      snowlineage status --to json
    """
    with ExitStack() as stack:
        try:
            store, settings = stack.enter_context(opened_store(location))
            place = str(store)
        except NoStoreYetError as error:
            tell(str(error))
            # Making the real one would let the next call take it for a healthy, empty store.
            store, settings = stack.enter_context(scratch_store())
            place = f"{error.path} (not made yet)"
        found = read_status(store, settings)
    if to == "json":
        write_output(msgspec.json.format(msgspec.json.encode(found)).decode() + "\n", None)
    else:
        write_output((f"{line}\n" for line in _lines(found, place)), None)


def _lines(found: StoreStatus, place: str) -> Iterator[str]:
    yield f"Store: {place}"
    yield "Queries:"
    for state, count in found.queries.items():
        yield f"  {state:<12}{count:>11,}"
    for reason, count in found.expired.items():
        yield f"  {count:,} expired: {reason}"
    if oldest := found.oldest_pending:
        task = (
            f"{oldest.dag_id}/{oldest.task_id} in {oldest.run_id}" if oldest.dag_id else "no task"
        )
        waited = timedelta(seconds=round(found.lag_seconds))
        yield f"Oldest pending: {oldest.query_id} ({task}), waiting for {waited}"
    counts = found.attempts
    yield (
        f"Attempts: {counts.unsettled:,} unsettled, {counts.open:,} open, "
        f"{counts.incomplete:,} incomplete"
    )
    if found.latest_by:
        yield f"  All will have settled by {spell_time(found.latest_by)}, if polls keep running."
    if found.events_kept:
        yield f"Events: no transport is set. {found.events_kept:,} are kept until there is one."
    elif any(found.events.values()):
        yield "Events: " + ", ".join(f"{count:,} {state}" for state, count in found.events.items())
    for account in found.accounts:
        yield from _account_lines(account)


def _account_lines(account: AccountStatus) -> Iterator[str]:
    if account.last_visit:
        yield f"Account {account.account}: last polled {spell_time(account.last_visit)}"
    else:
        filled = "backfilled, and " if account.all_writers else ""
        yield f"Account {account.account}: {filled}waiting for the collector's first poll"
    if account.error:
        yield f"  That poll failed: {account.error}"
    if account.warning:
        yield f"  Warning: {account.warning}"
    for problem in account.problems:
        yield f"  Warning: {problem}"
    for span in account.all_writers:
        yield f"  Has every writer from {spell_time(span.start)} to {spell_time(span.end)}."


_MOST_REASONS = 10


@click.command()
@store_option
@click.option("--url", help="Send to this server, such as a new Marquez. No API key is sent to it.")
@click.option("--retry", is_flag=True, help="Also try the parked runs again.")
@click.option("--replay", is_flag=True, help="Also send again what was sent or parked before.")
@click.option("--since", metavar="TIME", help="Retry or replay only statements from this time on.")
@click.option("--until", metavar="TIME", help="Retry or replay only statements before this time.")
@click.option(
    "--partial-schemas",
    is_flag=True,
    help="Also send runs whose output's full schema is not known. In Marquez, such a table then "
    "lists only the columns that have lineage.",
)
@click.option("--account", help="The Snowflake account of loaded rows that name none.")
def emit(
    location: str | None,
    url: str | None,
    retry: bool,
    replay: bool,
    since: str | None,
    until: str | None,
    partial_schemas: bool,
    account: str | None,
) -> None:
    """Send the outbox's OpenLineage events now, or retry or replay some.

    Exits 1 if any run is left unsent, and says why.

    \b
    Examples:
      snowlineage emit --retry
      snowlineage emit --replay --since 2026-03-01 --url http://localhost:5000
    """
    from airflow_snowlineage.collect.settle import settle_ready
    from airflow_snowlineage.deliver.events import Sender
    from airflow_snowlineage.formats.openlineage import dataset_namespace
    from airflow_snowlineage.store import outbox
    from airflow_snowlineage.store.outbox import Selection, State

    times = _time_range(since, until, applies=retry or replay)
    namespace = dataset_namespace(account) if account else None
    with opened_store(location) as (store, settings), ExitStack() as cleanup:
        configured, job_namespace = _configured(settings, with_airflow=location is None)
        transport = _choose(configured, url, replay=replay)
        cleanup.callback(transport.close, 60)
        settle_ready(store, settings, datetime.now(UTC), wait=True)
        tasks_only = not (url or settings.transport)
        sender = Sender(
            store, settings, transport, job_namespace, partial_schemas, namespace, tasks_only
        )
        if url and replay:
            result, problems = sender.replay(Selection(tuple(State), *times))
        else:
            if retry or replay:
                states = (State.PARKED, State.SENT) if replay else (State.PARKED,)
                with store.writing(alone=True) as conn:
                    outbox.requeue(conn, Selection(states, *times, tasks_only))
            result = sender.drain()
            with store.reading() as conn:
                problems = outbox.problems(conn, tasks_only=tasks_only)

    say(str(result))
    for warning in sorted(sender.warnings):
        tell(warning)
    problems = [problem for problem in problems if problem.state is not State.PENDING]
    for problem in problems[:_MOST_REASONS]:
        tell(f"{problem.count} {problem.state}, such as {problem.job_name!r}: {problem.reason}")
    if len(problems) > _MOST_REASONS:
        tell(f"and {len(problems) - _MOST_REASONS} more reasons.")
    if result.pending or result.held or result.parked or result.error:
        sys.exit(1)


def _time_range(
    since: str | None, until: str | None, *, applies: bool
) -> tuple[datetime | None, datetime | None]:
    if (since or until) and not applies:
        raise InputError("--since and --until choose what to send again. Add --retry or --replay.")
    start, end = (parse_time(text) if text else None for text in (since, until))
    if start and end and start >= end:
        raise InputError("--since is not before --until, so nothing lies between. Swap them.")
    return start, end


def _configured(settings: Settings, *, with_airflow: bool) -> tuple[Transport | None, str]:
    """The deployment's transport and job namespace."""
    if with_airflow:
        from airflow_snowlineage.hooks.openlineage import find_transport, job_namespace

        return find_transport(settings), job_namespace(settings)

    from airflow_snowlineage.deliver.transport import client_config, open_transport, parse_transport

    ours = f"[{SECTION}] transport"
    own = settings.transport
    found = (parse_transport(own, ours), ours) if own else client_config()
    return open_transport(found, settings), (
        settings.job_namespace
        or os.environ.get("AIRFLOW__OPENLINEAGE__NAMESPACE")
        or os.environ.get("OPENLINEAGE_NAMESPACE")
        or "default"
    )


def _choose(configured: Transport | None, url: str | None, *, replay: bool) -> Transport:
    from airflow_snowlineage.deliver.transport import create_transport

    if url and configured and not replay:
        raise InputError(
            "A transport is configured, and would never get the events that --url takes from the "
            "outbox. Add --replay to send copies."
        )
    transport = create_transport({"type": "http", "url": url}, "--url") if url else configured
    if transport is None:
        raise SetupError(
            "No OpenLineage transport is configured, or OPENLINEAGE_DISABLED is set. The events "
            f"stay in the outbox. Give --url, or set [{SECTION}] transport."
        )
    return transport


@click.command()
@click.option(
    "--days",
    type=click.IntRange(min=1),
    help="Keep this many days. By default, [snowlineage] retention_days.",
)
@click.option("--dry-run", is_flag=True, help="Only count what would be deleted.")
@store_option
def prune(days: int | None, dry_run: bool, location: str | None) -> None:
    """Delete the records of old queries and attempts. Their lineage is kept.

    Attempts that have not settled, or whose events have not been sent, are kept too.

    \b
    Example:
      snowlineage prune --days 30 --dry-run
    """
    with opened_store(location) as (store, settings):
        settings = replace(settings, retention_days=days or settings.retention_days)
        if not settings.retention_days:
            tell("[snowlineage] retention_days is 0, which keeps everything. Give --days.")
            return
        result = prune_store(store, settings, dry_run=dry_run)
    say(
        f"{'Would delete' if dry_run else 'Deleted'} what is over {settings.retention_days} days "
        f"old. Attempts: {result.attempts:,}; queries: {result.queries:,}."
        + (f" Days of reads: {result.days_of_reads:,}." if result.days_of_reads else "")
    )


@click.command()
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path, readable=False),
    help="The file to write. A failure leaves it as it was.",
)
@click.option("--user-names", is_flag=True, help="Keep Snowflake user names, not only roles.")
@store_option
def snapshot(output: Path, user_names: bool, location: str | None) -> None:
    """Write current lineage to one small file, for `impact` in CI.

    It is a store to give to --store. It holds lineage, columns, reader totals, tasks and owners,
    and no SQL text.

    \b
    Example:
      snowlineage snapshot -o lineage.db
    """
    with opened_store(location) as (store, settings):
        check_output(output, [str(store)] if store.is_sqlite else [])
        contents = make_snapshot(store, settings, user_names=user_names)
    write_output(contents, output)
    tell(f"wrote a snapshot of {len(contents) / 1000:,.0f} kB.")
