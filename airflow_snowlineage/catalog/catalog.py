"""The questions, asked of one store on behalf of one user."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, date, datetime
from os import PathLike
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from airflow_snowlineage.catalog.answers import (
    ChangeImpact,
    Description,
    Diff,
    Found,
    Impact,
    OrderCheck,
    Reruns,
    Sensitive,
    Shown,
    Trace,
    Unused,
    Why,
)
from airflow_snowlineage.catalog.changes import Production, change_impact, read_scripts
from airflow_snowlineage.catalog.dashboards import (
    dashboard_readings,
    find_dashboards,
    resolve_dashboard,
)
from airflow_snowlineage.catalog.formulas import HOW_TO_TURN_ON, with_formulas
from airflow_snowlineage.catalog.graph import VisibleGraph
from airflow_snowlineage.catalog.impact import describe, impact
from airflow_snowlineage.catalog.order import check_order
from airflow_snowlineage.catalog.output.json import Document
from airflow_snowlineage.catalog.pages import Schema, home_page, schema_page, table_page
from airflow_snowlineage.catalog.record import DAYS, only_account, whole_account
from airflow_snowlineage.catalog.reruns import reruns
from airflow_snowlineage.catalog.runs import (
    FindRun,
    diff_runs,
    diff_times,
    require_on_record,
    show,
    without_airflow,
)
from airflow_snowlineage.catalog.sensitive import sensitive
from airflow_snowlineage.catalog.snapshot import require_runs
from airflow_snowlineage.catalog.trace import Expansion, Walk, explore, to_trace
from airflow_snowlineage.catalog.unused import unused
from airflow_snowlineage.catalog.why import why
from airflow_snowlineage.catalog.words import When, to_time
from airflow_snowlineage.changes.names import Renaming, Warehouse, to_schema
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.lookup import Match, checked, search
from airflow_snowlineage.lineage.model import Sources
from airflow_snowlineage.lineage.usage import Reading
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.formulas import has_formulas
from airflow_snowlineage.store.records import Scope
from airflow_snowlineage.store.tables import NO_TASK

StrPath = str | PathLike[str]

EDGE_LIMIT = 2000
RERUN_EDGE_LIMIT = 100_000
IMPACT_EDGE_LIMIT = 100_000
LARGEST_LIMIT = 10_000_000


class Catalog:
    """Answers questions about lineage. Threads may share one.

    A name is ``DB.SCHEMA.TABLE[.COLUMN]``, any end of that which fits one thing only, a pattern
    such as ``marts.*``, or a match from :meth:`search`. A time is a ``datetime``, a ``date``, or
    text as the command takes it. With no zone, it is in UTC.

    :param visible_dags: Answer as if no other DAG had ever run. None means every DAG, and also
        the statements that came from outside Airflow.
    :param settings: Used to tell how long a wait can last.
    :param may_read_sql: Says of each DAG whether its formulas may be shown. By default, all may.
    """

    def __init__(
        self,
        store: Store,
        visible_dags: frozenset[str] | None = None,
        *,
        settings: Settings | None = None,
        may_read_sql: Callable[[str], bool] = lambda _: True,
    ) -> None:
        self._may_read_sql = may_read_sql
        self._store = store
        self._visible = None if visible_dags is None else frozenset(visible_dags) - {NO_TASK}
        self._settings = settings or Settings()

    def upstream(
        self,
        name: str | Match,
        sources: Sources | str = Sources.COMBINED,
        *,
        account: str | None = None,
        depth: int | None = None,
        as_of: When | None = None,
        seen_since: When | None = None,
        limit: int = EDGE_LIMIT,
    ) -> Trace:
        """Where a table's or a column's data comes from."""
        return self._trace(name, sources, account, depth, as_of, seen_since, limit, upstream=True)

    def downstream(
        self,
        name: str | Match,
        sources: Sources | str = Sources.COMBINED,
        *,
        account: str | None = None,
        depth: int | None = None,
        as_of: When | None = None,
        seen_since: When | None = None,
        limit: int = EDGE_LIMIT,
    ) -> Trace:
        """Where its data goes, and which tables only filter or join on it."""
        return self._trace(name, sources, account, depth, as_of, seen_since, limit, upstream=False)

    def reruns(
        self,
        name: str | Match,
        since: When,
        *,
        account: str | None = None,
        limit: int = RERUN_EDGE_LIMIT,
        fixed_at: Mapping[str, datetime] | None = None,
        rebuild: bool = False,
    ) -> Reruns:
        """The task instances that read its data from a time on, in the order to rerun them.

        :param fixed_at: For each ``DB.SCHEMA.TABLE`` that has been put right, when it was.
        :param rebuild: Begin with the task that last wrote it, for when someone has overwritten it.
        """
        _check_counts(limit=limit)
        with self._view() as view:
            require_runs(view.conn)
            starts = view.resolve(name, account)
            return reruns(
                view, starts, to_time(since), limit, self._settings, fixed_at or {}, rebuild=rebuild
            )

    def explore(
        self,
        name: str,
        steps: Iterable[Expansion],
        sources: Sources,
        *,
        account: str | None = None,
        as_of: When | None = None,
    ) -> tuple[Trace, list[Expansion]]:
        """For the explorer's page: both sides of a name, and the steps that would show more."""
        with self._view(as_of) as view:
            starts = resolve_dashboard(view, name, account) or view.resolve(name, account)
            trace, further = explore(view, starts, steps, sources, EDGE_LIMIT)
            return with_formulas(view, trace, self._may_read_sql), further

    def home_page(self) -> Document:
        with self._view() as view:
            return home_page(view)

    def schema_page(self, account: str, name: tuple[str, ...]) -> Document:
        checked(".".join((account, *name)))
        with self._view() as view:
            return schema_page(view, Schema(account, name))

    def table_page(self, name: str, account: str | None = None) -> Document:
        with self._view() as view:
            return table_page(view, view.resolve(name, account), EDGE_LIMIT, self._may_read_sql)

    def dashboard_readings(self, name: str, account: str | None = None) -> list[Reading]:
        """What a dashboard reads of each table. Nothing, if the name is not a dashboard's."""
        with self._view() as view:
            return dashboard_readings(view, name, account)

    def search(self, text: str, *, limit: int = 50) -> Found:
        """Datasets and columns whose names hold the typed words, or fit a pattern."""
        _check_counts(limit=limit)
        with self._view() as view:
            matches, cut = search(view, text, limit)
            dropped, dashboards = view.dropped_among(matches), find_dashboards(view, text)
        return Found(
            text, tuple(matches), cut or len(dashboards) > limit, dropped, tuple(dashboards[:limit])
        )

    def why(
        self,
        name: str | Match | None = None,
        *,
        since: When | None = None,
        account: str | None = None,
    ) -> Why:
        """The unusual writes above a table, a column or a dashboard, each under its likely cause.

        :param name: With none, those of every table.
        :param since: Judge the writes from then on, besides each table's last. By default, a day's.
        """
        with self._view() as view:
            require_runs(view.conn)
            start = None if since is None else to_time(since)
            if name is None:
                return why(view, only_account(view, account), None, (), start, self._may_read_sql)
            starts = resolve_dashboard(view, name, account) or view.resolve(name, account)
            tables = {own.column.dataset for own in starts}
            text = name if isinstance(name, str) else name.name
            return why(view, starts[0].account, text, tables, start, self._may_read_sql)

    def impact(
        self,
        names: str | Match | Iterable[str | Match],
        *,
        days: int = DAYS,
        account: str | None = None,
        limit: int = IMPACT_EDGE_LIMIT,
    ) -> Impact:
        """All that depends on some tables or columns, readers included, and whether any does.

        :param days: Look for a use in this many of the last days that the store has. An
            all-clear needs 32 of them, or all if you give fewer.
        """
        _check_counts(days=days, limit=limit)
        with self._view() as view:
            starts = [match for name in _some(names) for match in view.resolve(name, account)]
            if not starts:
                raise InputError("no name was given. Give a table or a column.")
            return impact(view, list(dict.fromkeys(starts)), days, limit, self._settings)

    def change_impact(
        self,
        *,
        sql: StrPath | Iterable[StrPath] = (),
        dbt: StrPath | None = None,
        base: StrPath | None = None,
        schema: str | None = None,
        mapping: str | Iterable[str] = (),
        variables: Mapping[str, str] | None = None,
        days: int = DAYS,
        account: str | None = None,
        limit: int = IMPACT_EDGE_LIMIT,
    ) -> ChangeImpact:
        """What a change breaks or alters, and for whom. It needs every DAG to be visible.

        :param sql: The changed files.
        :param dbt: Or else the ``target`` folder of a compiled dbt project.
        :param base: A checkout of the base branch, or the ``target`` folder compiled from it.
        :param schema: The ``DB.SCHEMA`` that each file starts in.
        :param mapping: Each ``FROM=TO`` reads a CI database or schema as production's.
        :param variables: The text of each Jinja expression, such as ``params.db``.
        """
        # sqlglot is slow to import, and no other question needs it.
        from airflow_snowlineage.changes.dbt import Project
        from airflow_snowlineage.changes.files import of_scripts

        _check_counts(days=days, limit=limit)
        renaming, paths = Renaming(_some(mapping)), _some(sql)
        if bool(paths) == bool(dbt):
            raise InputError("give either SQL files or a dbt target folder.")
        with self._view() as view:
            production = Production(view, account, days)
            warehouse = Warehouse(production.schemas, production.types, renaming, to_schema(schema))
            former = Path(base) if base else None
            if not dbt:
                scripts, olds = read_scripts(paths, former)
                change = of_scripts(scripts, warehouse, olds if base else None, variables or {})
                change = replace(
                    change, new_files=tuple(n for n in scripts if base and n not in olds)
                )
            else:
                change = Project(Path(dbt), former).change(warehouse, production.builders())
            return change_impact(production, change, days, limit, self._settings)

    def describe(
        self, name: str | Match, *, days: int = DAYS, account: str | None = None
    ) -> Description:
        """A table's columns and tags, who writes it, who reads it, and when last."""
        _check_counts(days=days)
        with self._view() as view:
            return describe(
                view, view.resolve(name, account), days, IMPACT_EDGE_LIMIT, self._may_read_sql
            )

    def unused(self, *, days: int = DAYS, account: str | None = None) -> Unused:
        """What is written but leads to no reader. It needs every DAG to be visible."""
        _check_counts(days=days)
        with self._view() as view:
            return unused(view, whole_account(view, account), days, self._settings)

    def sensitive(
        self, tags: str | Iterable[str] = (), *, days: int = DAYS, account: str | None = None
    ) -> Sensitive:
        """The unprotected copies of tagged columns. It needs every DAG to be visible.

        :param tags: Each ``NAME`` or ``NAME=VALUE``. By default, Snowflake's privacy categories.
        """
        _check_counts(days=days)
        with self._view() as view:
            return sensitive(view, whole_account(view, account), _some(tags), days, self._settings)

    def show(
        self,
        scope: Scope | str,
        sources: Sources | str = Sources.COMBINED,
        *,
        changes: bool = False,
        as_of: When | None = None,
        limit: int | None = None,
        find_run: FindRun = without_airflow,
    ) -> Shown:
        """What a run wrote, or with no run in the scope, what is current of all its runs.

        :param scope: Text is a DAG's ID.
        :param changes: Also compare the run, or the latest one, with the last complete one.
        :param limit: The most edges, and the most queries.
        :param find_run: Asks Airflow of a run, so that failed and deleted ones can be told.
        """
        _check_counts(limit=limit)
        scope = scope if isinstance(scope, Scope) else Scope(scope)
        _check_scope(scope)
        if as_of and scope.run_id is not None:
            raise InputError("a run's lineage does not change with time. Give a run or a time.")
        with self._view(as_of) as view:
            return show(
                view,
                scope,
                _to_sources(sources),
                self._settings,
                changes=changes,
                limit=limit,
                find_run=find_run,
            )

    def diff(
        self,
        before: When | None = None,
        after: When | None = None,
        sources: Sources | str = Sources.COMBINED,
        *,
        dag_id: str | None = None,
        task_id: str | None = None,
        limit: int | None = None,
    ) -> Diff:
        """The edges that are new or gone, between two run IDs of a DAG or between two times.

        Text is a run's ID here. Runs default to the last two. The second time defaults to now.
        """
        _check_counts(limit=limit)
        scope, sources = Scope(dag_id, task_id=task_id), _to_sources(sources)
        _check_scope(scope)
        with self._view() as view:
            require_on_record(view, scope)
            if isinstance(before, date) and not isinstance(after, str):
                times = to_time(before), to_time(after or datetime.now(UTC), end_of_day=True)
                return diff_times(view, scope, *times, sources, limit)
            if dag_id is None or isinstance(before, date) or isinstance(after, date):
                raise InputError("give a DAG and two of its runs, or give two times as datetimes.")
            return diff_runs(view, scope, before, after, sources, limit)

    def check_order(self, dag_id: str | None = None) -> OrderCheck:
        """The tasks that read what another of their DAG writes, with no dependency between them."""
        _check_scope(Scope(dag_id))
        with self._view() as view:
            require_runs(view.conn)
            return check_order(view, dag_id)

    def require(self, scope: Scope) -> None:
        """Raise InputError, with a suggestion, if the DAG, the task or the run is not on record."""
        _check_scope(scope)
        with self._view() as view:
            require_on_record(view, scope)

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
        sources: Sources | str,
        account: str | None,
        depth: int | None,
        as_of: When | None,
        seen_since: When | None,
        limit: int,
        *,
        upstream: bool,
    ) -> Trace:
        _check_counts(depth=depth, limit=limit)
        with self._view(as_of) as view:
            walk = Walk(
                view,
                (upstream and resolve_dashboard(view, name, account))
                or view.resolve(name, account),
                _to_sources(sources),
                upstream=upstream,
                depth=depth,
                limit=limit,
                seen_since=None if seen_since is None else to_time(seen_since),
            )
            trace = with_formulas(view, to_trace(view, [walk]), self._may_read_sql)
            is_off = not (self._settings.formulas or has_formulas(view.conn))
            return replace(trace, hint=HOW_TO_TURN_ON * (is_off and upstream and bool(trace.facts)))

    @contextmanager
    def _view(self, as_of: When | None = None) -> Iterator[VisibleGraph]:
        with self._store.reading() as conn:
            yield VisibleGraph(
                conn, self._visible, None if as_of is None else to_time(as_of, end_of_day=True)
            )


def _some(given: Any) -> list[Any]:
    """One value, or several."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _to_sources(sources: Sources | str) -> Sources:
    try:
        return Sources(sources.lower())
    except (ValueError, AttributeError):
        choices = ", ".join(repr(each.value) for each in Sources)
        raise InputError(f"sources is {sources!r:.80}. Give one of {choices}.") from None


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and not (isinstance(count, int) and 1 <= count <= LARGEST_LIMIT):
            raise InputError(f"the {name} is {count!r}. Give a number from 1 to {LARGEST_LIMIT:,}.")


def _check_scope(scope: Scope) -> None:
    for text in (scope.dag_id, scope.run_id, scope.task_id):
        if text is not None and not _is_id(text):
            raise InputError(f"{text!r:.80} cannot be the ID of a DAG, a run or a task.")
    if scope.dag_id is None and scope != Scope():
        raise InputError("a run or a task needs its DAG. Give the DAG's ID too.")
    if scope.map_index is not None:
        if scope.run_id is None or scope.task_id is None:
            raise InputError("a map index needs its run and its task. Give those too.")
        if not (isinstance(scope.map_index, int) and -1 <= scope.map_index < 2**31):
            raise InputError(f"{scope.map_index!r} is not a map index. Give a number from 0 up.")


def _is_id(text: object) -> bool:
    if not isinstance(text, str) or not text or "\0" in text:
        return False
    return text.encode(errors="replace").decode() == text
