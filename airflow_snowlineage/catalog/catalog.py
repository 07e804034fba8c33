"""The questions, asked of one store on behalf of one user."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Self

from airflow_snowlineage.catalog import diff, lookup
from airflow_snowlineage.catalog.answers import Diff, Found, Match, Reruns, Shown, Trace
from airflow_snowlineage.catalog.reruns import reruns
from airflow_snowlineage.catalog.show import show
from airflow_snowlineage.catalog.times import in_utc
from airflow_snowlineage.catalog.trace import trace
from airflow_snowlineage.catalog.viewpoint import Viewpoint
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.model import Sources
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.graph.tables import NO_TASK
from airflow_snowlineage.store.records import Scope
from airflow_snowlineage.store.store import Store

EDGE_LIMIT = 2000
RERUN_EDGE_LIMIT = 100_000
LARGEST_LIMIT = 10_000_000


class Catalog:
    """Answers questions about lineage. Threads may share one.

    A name is ``DB.SCHEMA.TABLE[.COLUMN]``, any end of that which fits one thing only, or a match
    from :meth:`search`. A time with no zone is in UTC.

    :param visible_dags: Answer as if no other DAG had ever run. None means every DAG, and also
        the statements that came from outside Airflow.
    :param settings: Used to tell how long a wait can last.
    """

    def __init__(
        self,
        store: Store,
        visible_dags: frozenset[str] | None = None,
        *,
        settings: Settings | None = None,
    ) -> None:
        self._store = store
        self._visible = None if visible_dags is None else frozenset(visible_dags) - {NO_TASK}
        self._settings = settings or Settings()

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
        """Where a table's or a column's data comes from."""
        return self._trace(name, sources, account, depth, as_of, limit, upstream=True)

    def downstream(
        self,
        name: str | Match,
        sources: Sources = Sources.COMBINED,
        *,
        account: str | None = None,
        depth: int | None = None,
        as_of: datetime | None = None,
        limit: int = EDGE_LIMIT,
    ) -> Trace:
        """Where its data goes, and which tables only filter or join on it."""
        return self._trace(name, sources, account, depth, as_of, limit, upstream=False)

    def reruns(
        self,
        name: str | Match,
        since: datetime,
        *,
        account: str | None = None,
        limit: int = RERUN_EDGE_LIMIT,
    ) -> Reruns:
        """The task instances that took in its data from a time on, in the order to rerun them."""
        _check_counts(limit=limit)
        with self._viewpoint() as view:
            return reruns(view, lookup.resolve(view, name, account), in_utc(since), limit)

    def search(self, text: str, *, limit: int = 50) -> Found:
        """Datasets and columns with a word that starts with the text, in any case."""
        _check_counts(limit=limit)
        with self._viewpoint() as view:
            return lookup.search(view, text, limit)

    def show(
        self,
        scope: Scope,
        sources: Sources = Sources.COMBINED,
        *,
        changes: bool = False,
        as_of: datetime | None = None,
        limit: int | None = None,
    ) -> Shown:
        """What a run wrote, or with no run in the scope, what is current of all its runs.

        :param changes: Also compare the run, or the latest one, with the run before.
        :param limit: The most edges, and the most queries.
        """
        _check_counts(limit=limit)
        _check_scope(scope)
        if as_of and scope.run_id is not None:
            raise InputError("a run's lineage does not change with time. Give a run or a time.")
        with self._viewpoint(as_of) as view:
            return show(view, scope, Sources(sources), self._settings, changes=changes, limit=limit)

    def diff(
        self,
        before: str | datetime | None = None,
        after: str | datetime | None = None,
        sources: Sources = Sources.COMBINED,
        *,
        dag_id: str | None = None,
        task_id: str | None = None,
        limit: int | None = None,
    ) -> Diff:
        """The edges that are new or gone, between two run IDs of a DAG or between two times.

        Runs default to the last two. The second time defaults to now.
        """
        _check_counts(limit=limit)
        scope, sources = Scope(dag_id, task_id=task_id), Sources(sources)
        _check_scope(scope)
        with self._viewpoint() as view:
            if isinstance(before, datetime) and not isinstance(after, str):
                times = in_utc(before), in_utc(after or datetime.now(UTC))
                return diff.between_times(view, scope, *times, sources, limit)
            if dag_id is None or isinstance(before, datetime) or isinstance(after, datetime):
                raise InputError("give a DAG and two of its runs, or give two times.")
            return diff.between_runs(view, scope, before, after, sources, limit)

    def close(self) -> None:
        """Close the store."""
        self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _trace(
        self,
        name: str | Match,
        sources: Sources,
        account: str | None,
        depth: int | None,
        as_of: datetime | None,
        limit: int,
        *,
        upstream: bool,
    ) -> Trace:
        _check_counts(depth=depth, limit=limit)
        with self._viewpoint(as_of) as view:
            return trace(
                view,
                lookup.resolve(view, name, account),
                Sources(sources),
                upstream=upstream,
                depth=depth,
                limit=limit,
            )

    @contextmanager
    def _viewpoint(self, as_of: datetime | None = None) -> Iterator[Viewpoint]:
        with self._store.reading() as conn:
            yield Viewpoint(conn, self._visible, as_of and in_utc(as_of))


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and not 1 <= count <= LARGEST_LIMIT:
            raise InputError(f"the {name} is {count}. Give a number from 1 to {LARGEST_LIMIT:,}.")


def _check_scope(scope: Scope) -> None:
    for text in (scope.dag_id, scope.run_id, scope.task_id):
        if text is not None and not (text and "\0" not in text and _is_utf8(text)):
            raise InputError(f"{text[:80]!r} cannot be the ID of a DAG, a run or a task.")
    if scope.dag_id is None and scope != Scope():
        raise InputError("a run or a task needs its DAG. Give the DAG's ID too.")
    if scope.map_index is not None:
        if scope.run_id is None or scope.task_id is None:
            raise InputError("a map index needs its run and its task. Give those too.")
        if not -1 <= scope.map_index < 2**31:
            raise InputError(f"{scope.map_index} is not a map index. Give a number from 0 up.")


def _is_utf8(text: str) -> bool:
    return text.encode(errors="replace").decode() == text
