"""A round for each configured account. One account's fault never holds up another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from airflow_snowlineage.collect.round import RoundResult, run_round, settle_overdue
from airflow_snowlineage.errors import SetupError, SnowlineageError, TransientError
from airflow_snowlineage.hooks.access_history import account, entries
from airflow_snowlineage.jobs import metrics
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.store import Store


@dataclass
class Rounds:
    results: dict[str, RoundResult] = field(default_factory=dict)
    """By account."""
    faults: dict[str, SnowlineageError] = field(default_factory=dict)
    """By account, or by connection where that names none."""


def run_rounds(store: Store, settings: Settings, conn_ids: str | Sequence[str]) -> Rounds:
    rounds = Rounds()
    for entry in entries(settings, conn_ids):
        key = entry
        try:
            served = account(entry)
            key = served.key
            if key not in rounds.results and key not in rounds.faults:
                rounds.results[key] = run_round(store, served, settings)
                metrics.count_round(rounds.results[key])
        except (SetupError, TransientError) as fault:
            rounds.faults[key] = fault
    settle_overdue(store, settings)
    return rounds
