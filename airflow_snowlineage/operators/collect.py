"""The collector's task: a poll for each account, then publishing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from airflow_snowlineage.deployment import open_store, read_settings
from airflow_snowlineage.jobs.failing import ending_cleanly, raise_together

if TYPE_CHECKING:
    from airflow.sdk import Context


class CollectLineageOperator(BaseOperator):
    """Collect and publish for every DAG. Its log and its XCom hold counts, never names.

    :param conn_ids: The Snowflake connections to collect for. By default those in
        ``[snowlineage] conn_ids``.
    """

    template_fields: Sequence[str] = ("conn_ids",)
    ui_color = "#d5eefa"

    def __init__(self, *, conn_ids: str | Sequence[str] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.conn_ids = conn_ids

    def execute(self, context: Context) -> dict[str, int]:
        from airflow_snowlineage.catalog.pages import count_findings, refresh_overview
        from airflow_snowlineage.collect.health import read_status
        from airflow_snowlineage.jobs import metrics
        from airflow_snowlineage.jobs.placement import announce, warn_of_executor
        from airflow_snowlineage.jobs.polling import poll_accounts
        from airflow_snowlineage.jobs.publishing import publish, publish_snapshot

        with ending_cleanly():
            settings = read_settings()
            with open_store(settings) as store:
                warn_of_executor(self.log.error)
                if split := announce(store):
                    self.log.error("%s", split)
                polls = poll_accounts(store, settings, self.conn_ids)
                publication = publish(store, settings)
                with publication.step():
                    refresh_overview(store, settings)
                publish_snapshot(store, settings, publication)
                status, findings = read_status(store, settings), count_findings(store)
            metrics.gauge_status(status)
            metrics.gauge_findings(findings)

            for account, result in polls.results.items():
                self.log.info("Account %s: %s", account, result)
                if result.warning:
                    self.log.warning("%s", result.warning)
            for line in publication.news:
                self.log.info("%s", line)
            raise_together([*polls.faults.values(), *publication.faults])
            return status.queries
