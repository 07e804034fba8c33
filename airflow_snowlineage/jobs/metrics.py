"""Counts and lag, for Airflow's metrics. The docs list the names."""

from __future__ import annotations

from airflow.sdk.observability.stats import Stats

from airflow_snowlineage.collect.health import StoreStatus
from airflow_snowlineage.collect.poll import PollResult


def count_poll(result: PollResult) -> None:
    if result.polled:
        Stats.incr("snowlineage.visits")
        Stats.incr("snowlineage.snowflake_queries", result.requests)


def gauge_status(status: StoreStatus) -> None:
    for state, count in status.queries.items():
        Stats.gauge(f"snowlineage.queries.{state}", count)
    for state, count in status.events.items():
        Stats.gauge(f"snowlineage.outbox.{state}", count)
    Stats.gauge("snowlineage.incomplete_attempts", status.attempts.incomplete)
    Stats.gauge("snowlineage.lag_seconds", status.lag_seconds)


def gauge_findings(count: int | None) -> None:
    """Send nothing if the count is not known, since zero would be an all-clear."""
    if count is not None:
        Stats.gauge("snowlineage.findings", count)
