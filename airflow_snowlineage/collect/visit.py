"""Asking Snowflake. The number of requests does not depend on the number of IDs in a look."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from airflow_snowlineage.collect import timing
from airflow_snowlineage.collect.look import Look, last_named
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.history import sql
from airflow_snowlineage.history.faults import OBJECT_ROLE, MissingGrantError
from airflow_snowlineage.history.outcomes import SCRIPT, parse_outcome
from airflow_snowlineage.history.snowflake import Session, Values
from airflow_snowlineage.history.sql import Window
from airflow_snowlineage.lineage.model import Basis, Dataset
from airflow_snowlineage.lineage.rows import Row, parse_row
from airflow_snowlineage.lineage.statements import Statement, extract
from airflow_snowlineage.lineage.views import Views
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.schema import batches
from airflow_snowlineage.store.tracking import Tag, Tracked

LOOK_SIZE = 10_000
"""IDs or names to a request: 400 kB of bound text."""

_CLOCK_SLACK = timedelta(hours=1)
_LOOK_BACK = timedelta(days=7)
"""An ID given by hand may be older than the task that gave it."""

_MAX_GENERATIONS = 3
_MAX_VIEW_LEVELS = 10

_LINKS = ("QUERY_ID", "QUERY_START_TIME", "PARENT_QUERY_ID", "ROOT_QUERY_ID")


class Visit:
    """One wake-up of the warehouse. It may hold several looks."""

    def __init__(self, session: Session, settings: Settings, at: datetime) -> None:
        self._session = session
        self._settings = settings
        self._at = at
        self._saw_rows = False
        self.is_standard_edition = False
        self.warning: str | None = None
        """Set when VIEWS and COLUMNS cannot be read. Lineage resolves without them."""

    def search_tags(self, tags: Sequence[Tag]) -> Look:
        """The statements that carry these tags. A look at their IDs brings their rows."""
        look = self._new_look()
        owners = {tag.token: tag.attempt_id for tag in tags}
        window = self._since(min(tag.started_at for tag in tags) - _CLOCK_SLACK)
        for values in self._session.fetch(sql.tagged(owners, window)):
            outcome = parse_outcome(values)
            look.outcomes[outcome.query_id] = outcome
            look.tagged[outcome.query_id] = owners[values["TAG"]]
        return look

    def look_for(self, queries: Sequence[Tracked], wanted: Mapping[Dataset, datetime]) -> Look:
        """These queries, their children, and the columns of what they and ``wanted`` name."""
        look = self._new_look()
        rows: list[Row] = []
        if queries:
            window = self._fetch_outcomes(look, queries)
            self._list_inner_statements(look, queries, window)
            rows = self._fetch_families(look, {*_ids(queries), *look.scripts}, window)
            self._check_edition(rows, window)
        look.is_standard_edition = self.is_standard_edition
        self._extract(look, rows, wanted)
        return look

    def look_at(self, window: Window) -> Look:
        """Every statement that changed something in the window."""
        look = self._new_look()
        rows = _parse(look, self._session.fetch(sql.changes(window)))
        self._extract(look, rows, {})
        return look

    def _new_look(self) -> Look:
        return Look(self._session.account.key, self._at)

    def _since(self, start: datetime) -> Window:
        return Window(start, self._at + _CLOCK_SLACK)

    def _fetch_outcomes(self, look: Look, queries: Sequence[Tracked]) -> Window:
        """Returns the window to find their rows in. It is wide only when an ID is astray."""
        window = self._since(min(query.started_at for query in queries) - _CLOCK_SLACK)
        _note_outcomes(look, self._session.fetch(sql.outcomes(_ids(queries), window)))
        listed_by = self._at - timing.history_lag(self._settings)
        astray = [
            query
            for query in queries
            if query.query_id not in look.outcomes
            and query.ended_at < listed_by
            and look.account not in query.missed_in.split()
        ]
        if astray:
            window = self._since(window.start - _LOOK_BACK)
            _note_outcomes(look, self._session.fetch(sql.outcomes(_ids(astray), window)))
        return window

    def _list_inner_statements(
        self, look: Look, queries: Sequence[Tracked], window: Window
    ) -> None:
        parents = [
            query.query_id
            for query in queries
            if (outcome := look.outcomes.get(query.query_id))
            and (query.may_have_children or outcome.runs_others)
        ]
        for values in self._session.fetch(sql.ran_within(parents, window)) if parents else ():
            inner, outer_id = parse_outcome(values), values["OUTER_ID"]
            look.ran_within.setdefault(outer_id, []).append(inner)
            look.outcomes.setdefault(inner.query_id, inner)
            # No column ties the statements of a multi-statement request to it.
            if look.outcomes[outer_id].type == SCRIPT:
                look.scripts[inner.query_id] = outer_id

    def _fetch_families(self, look: Look, ids: Collection[str], window: Window) -> list[Row]:
        """A row names its parent and its root, so only the children of a child need asking for."""
        found: list[Row] = []
        for _ in range(_MAX_GENERATIONS):
            look.asked.update(ids)
            known = {row.query_id for row in found}
            rows = _parse(look, self._session.fetch(sql.rows(ids, window)))
            found += (row for row in rows if row.query_id not in known)
            ids = {
                row.query_id
                for row in rows
                if not (row.modified or row.ddl)
                and look.asked.isdisjoint((row.query_id, row.root_query_id))
            }
            if not ids:
                break
        return found

    def _check_edition(self, rows: Sequence[Row], window: Window) -> None:
        self._saw_rows = self._saw_rows or bool(rows)
        if not self._saw_rows and not self.is_standard_edition:
            self.is_standard_edition = is_standard_edition(
                self._session, self._settings, self._at, since=window.start
            )

    def _extract(self, look: Look, rows: list[Row], wanted: Mapping[Dataset, datetime]) -> None:
        statements = [extract(row) for row in rows]
        # The names of dropped and replaced objects matter back to the oldest statement.
        lag = timing.catalog_lag(self._settings)
        times = [*(row.at for row in rows if row.at), *(at - lag for at in wanted.values())]
        since = min(times, default=self._at)
        touched = dict.fromkeys(wanted, since) | last_named(statements)
        needed = {view for statement in statements for view in statement.views_needed}
        views = self._fetch_views(needed, touched.keys(), since)
        for row, statement in zip(rows, statements, strict=True):
            if views and statement.views_needed:
                statement = extract(row, views)
                if _has_unresolved(statement):
                    look.undefined.add(statement.query_id)
            look.add(row, statement, statement.at or self._at)
        if views:
            look.find_fields(views, touched)

    def _fetch_views(
        self, needed: set[Dataset], touched: Collection[Dataset], since: datetime
    ) -> Views | None:
        if self.warning:
            return None
        definitions: list[Values] = []
        stack: set[Dataset] = set()
        try:
            for _ in range(_MAX_VIEW_LEVELS):
                if not (level := Views(definitions).needs(needed) - stack):
                    break
                stack |= level
                for names in batches(_names(level), LOOK_SIZE // 2):
                    definitions += self._session.fetch(sql.views(names, since), needs=OBJECT_ROLE)
            columns = [
                values
                for names in batches(_names({*touched, *stack}), LOOK_SIZE // 2)
                for values in self._session.fetch(sql.columns(names, since), needs=OBJECT_ROLE)
            ]
        except MissingGrantError as error:
            self.warning = f"View definitions and full column lists are missing. {error}"
            return None
        return Views(definitions, columns)


def is_standard_edition(
    session: Session, settings: Settings, now: datetime, since: datetime | None = None
) -> bool:
    """No error tells: ACCESS_HISTORY is just empty, long after QUERY_HISTORY has shown writes."""
    settled = now - max(settings.max_lag, timing.DOCUMENTED_LAG)
    start = min(since or settled, settled - _LOOK_BACK)
    [found] = session.fetch(sql.edition(Window(start, settled)))
    return bool(found["HAS_WRITES"]) and not found["HAS_ROWS"]


def _ids(queries: Iterable[Tracked]) -> list[str]:
    return [query.query_id for query in queries]


def _note_outcomes(look: Look, fetched: Iterable[Values]) -> None:
    look.outcomes.update((values["QUERY_ID"], parse_outcome(values)) for values in fetched)


def _parse(look: Look, fetched: Iterable[Values]) -> list[Row]:
    rows = []
    for values in fetched:
        query_id = values["QUERY_ID"]
        if values["STATUS"] and query_id not in look.outcomes:
            look.outcomes[query_id] = parse_outcome(values)
        try:
            rows.append(parse_row(values))
        except InputError as error:
            look.unreadable[query_id] = str(error)
            rows.append(parse_row({name: values[name] for name in _LINKS}))
    return rows


def _has_unresolved(statement: Statement) -> bool:
    return any(
        edge.basis is Basis.UNRESOLVED for flow in statement.shape.flows for edge in flow.edges
    )


def _names(datasets: Iterable[Dataset]) -> list[tuple[str, ...]]:
    return [dataset.parts for dataset in datasets if len(dataset.parts) == 3]
