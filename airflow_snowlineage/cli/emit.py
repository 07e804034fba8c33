"""``snowlineage emit``: send, retry or replay OpenLineage events."""

from __future__ import annotations

import os
import sys
from datetime import datetime
from typing import TYPE_CHECKING

import click

from airflow_snowlineage.catalog.times import parse_time
from airflow_snowlineage.cli.options import tell
from airflow_snowlineage.cli.stores import airflow_quietly, opened_store, store_option
from airflow_snowlineage.errors import InputError, SetupError
from airflow_snowlineage.settings import SECTION, Settings

if TYPE_CHECKING:
    from openlineage.client.transport import Transport

_MOST_REASONS = 10


@click.command()
@store_option
@click.option("--url", help="Send to this server, such as a new Marquez, not the configured one.")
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
    from airflow_snowlineage.deliver.events import deliver
    from airflow_snowlineage.formats.openlineage import dataset_namespace
    from airflow_snowlineage.store import outbox

    start, end = _time_range(since, until, applies=retry or replay)
    namespace = dataset_namespace(account) if account else None
    with opened_store(location) as (store, settings):
        transport, job_namespace = _destination(settings, url, with_airflow=location is None)
        if retry or replay:
            states = [outbox.State.PARKED, *([outbox.State.SENT] if replay else [])]
            with store.writing(alone=True) as conn:
                outbox.requeue(conn, states, start, end)
        try:
            result = deliver(
                store,
                settings,
                transport,
                job_namespace,
                partial_schemas=partial_schemas,
                namespace=namespace,
                on_warning=tell,
            )
        finally:
            transport.close(60)
        with store.reading() as conn:
            problems = [p for p in outbox.problems(conn) if p.state is not outbox.State.PENDING]

    click.echo(str(result))
    for problem in problems[:_MOST_REASONS]:
        tell(f"{problem.count} {problem.state}, such as {problem.job_name!r}: {problem.reason}")
    if len(problems) > _MOST_REASONS:
        tell(f"and {len(problems) - _MOST_REASONS} more reasons.")
    if result.pending or result.held or result.parked:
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


def _destination(
    settings: Settings, url: str | None, *, with_airflow: bool
) -> tuple[Transport, str]:
    """The transport and the job namespace."""
    from airflow_snowlineage.deliver.config import client_config, http_config, parse_transport
    from airflow_snowlineage.deliver.transport import create_transport

    transport = create_transport(http_config(url), "--url") if url else None
    if with_airflow:
        with airflow_quietly():
            from airflow_snowlineage.hooks import openlineage

            transport = transport or openlineage.find_transport(settings)
            job_namespace = openlineage.job_namespace(settings)
    else:
        if not url and settings.transport:
            named_by = f"[{SECTION}] transport"
            transport = create_transport(parse_transport(settings.transport, named_by), named_by)
        elif not url and (found := client_config()):
            transport = create_transport(*found)
        job_namespace = (
            settings.job_namespace
            or os.environ.get("AIRFLOW__OPENLINEAGE__NAMESPACE")
            or os.environ.get("OPENLINEAGE_NAMESPACE")
            or "default"
        )
    if transport is None:
        raise SetupError(
            "No OpenLineage transport is configured, or OPENLINEAGE_DISABLED is set. The events "
            f"stay in the outbox. Give --url, or set [{SECTION}] transport."
        )
    return transport, job_namespace
