"""``snowlineage emit``: send, retry or replay OpenLineage events."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from airflow_snowlineage.catalog.times import parse_time
from airflow_snowlineage.cli.options import say, tell
from airflow_snowlineage.cli.stores import opened_store, store_option
from airflow_snowlineage.errors import InputError, SetupError
from airflow_snowlineage.settings import SECTION, Settings

if TYPE_CHECKING:
    from openlineage.client.transport import Transport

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
    from airflow_snowlineage.deliver.sender import Sender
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

    from airflow_snowlineage.deliver.config import client_config, open_transport, parse_transport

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
