"""A poll for each configured account. One account's fault never holds up another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from airflow_snowlineage.collect.poll import PollResult, run_poll
from airflow_snowlineage.collect.settle import settle_overdue
from airflow_snowlineage.errors import SetupError, SnowlineageError, TransientError
from airflow_snowlineage.hooks.access_history import account, entries
from airflow_snowlineage.jobs import metrics
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store


@dataclass
class Polls:
    results: dict[str, PollResult] = field(default_factory=dict)
    """By account."""
    faults: dict[str, SnowlineageError] = field(default_factory=dict)
    """By account, or by connection where that names none."""


def poll_accounts(store: Store, settings: Settings, conn_ids: str | Sequence[str]) -> Polls:
    polls = Polls()
    for entry in entries(settings, conn_ids):
        key = entry
        try:
            served = account(store, entry)
            key = served.key
            if key not in polls.results and key not in polls.faults:
                polls.results[key] = run_poll(store, served, settings)
                metrics.count_poll(polls.results[key])
        except (SetupError, TransientError) as fault:
            polls.faults[key] = fault
    settle_overdue(store, settings)
    return polls
