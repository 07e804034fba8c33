"""The questions, asked of one store on behalf of one user."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING

from airflow_snowlineage.catalog.answers import Diff, Found, Match, Reruns, Shown, Trace
from airflow_snowlineage.lineage.model import Sources
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.records import Scope

if TYPE_CHECKING:
    from airflow_snowlineage.store.store import Store

EDGE_LIMIT = 2000


class Catalog:
    def __init__(
        self,
        store: Store,
        visible_dags: frozenset[str] | None = None,
        *,
        settings: Settings | None = None,
    ) -> None:
        self._store = store

    def show(
        self,
        scope: Scope,
        sources: Sources = Sources.COMBINED,
        *,
        changes: bool = False,
        as_of: datetime | None = None,
        limit: int | None = None,
    ) -> Shown:
        raise NotImplementedError

    def upstream(
        self,
        name: str | Match,
        sources: Sources = Sources.COMBINED,
        *,
        account: str | None = None,
        depth: int | None = None,
        as_of: datetime | None = None,
        limit: int = EDGE_LIMIT,
    ) -> Trace:
        raise NotImplementedError

    downstream = upstream

    def reruns(self, name: str | Match, since: datetime, *, account: str | None = None) -> Reruns:
        raise NotImplementedError

    def search(self, text: str, *, limit: int = 50) -> Found:
        raise NotImplementedError

    def diff(
        self,
        before: str | datetime | None = None,
        after: str | datetime | None = None,
        sources: Sources = Sources.COMBINED,
        *,
        dag_id: str | None = None,
    ) -> Diff:
        raise NotImplementedError
