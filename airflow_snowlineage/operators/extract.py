"""Publish a run's lineage: OpenLineage events, artifacts, and Mermaid diagrams."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator

from airflow_snowlineage.deployment import open_store, read_settings
from airflow_snowlineage.jobs.failing import ending_cleanly, raise_together
from airflow_snowlineage.lineage.model import Sources
from airflow_snowlineage.links import RunLineageLink
from airflow_snowlineage.store.records import Scope

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_snowlineage.catalog.catalog import Catalog


class ExtractLineageOperator(BaseOperator):
    """Publish the lineage that has been collected for this run. It sends Snowflake nothing.

    Events go to the configured OpenLineage transport. The Mermaid diagram of each view is pushed
    as an XCom: ``mermaid_combined``, which is logged too, ``mermaid_direct`` and ``mermaid_base``.

    :param never_fail: End as skipped, not failed, on any error.
    """

    operator_extra_links = (RunLineageLink(),)
    ui_color = "#d5eefa"

    def __init__(self, *, never_fail: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.never_fail = never_fail

    def execute(self, context: Context) -> None:
        # Imported here, like all that is heavy, to keep DAG parsing quick.
        from airflow_snowlineage.catalog.catalog import Catalog
        from airflow_snowlineage.jobs.publishing import publish

        with ending_cleanly(never_fail=self.never_fail):
            settings = read_settings()
            with open_store(settings) as store:
                self._draw(Catalog(store, frozenset({self.dag_id}), settings=settings), context)
                publication = publish(store, settings)
            for line in publication.news:
                self.log.info("%s", line)
            raise_together(publication.faults)

    def _draw(self, catalog: Catalog, context: Context) -> None:
        from airflow_snowlineage.catalog.render import render

        for sources in Sources:
            shown = catalog.show(Scope(self.dag_id, context["run_id"]), sources)
            diagram = render(shown, "mermaid").text
            if sources is Sources.COMBINED:
                self.log.info("%s\n%s", shown.explanation, diagram)
            if self.do_xcom_push:
                context["ti"].xcom_push(key=f"mermaid_{sources}", value=diagram)
