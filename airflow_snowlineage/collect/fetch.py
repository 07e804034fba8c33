"""Asking Snowflake, in windows that it can answer and in pieces that fit in memory."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from itertools import groupby

import msgspec
from msgspec import Struct

from airflow_snowlineage.errors import InputError, SetupError
from airflow_snowlineage.history import sql
from airflow_snowlineage.history.faults import OBJECT_ROLE, QueryTimeoutError, describe
from airflow_snowlineage.history.outcomes import SCRIPT, Outcome, Transaction, parse_outcome
from airflow_snowlineage.history.snowflake import QUERY_TIMEOUT_SECONDS, Session, Values
from airflow_snowlineage.history.sql import Request, Window
from airflow_snowlineage.lineage.model import UNKNOWN_TIME, Basis, Dataset, Field, Space
from airflow_snowlineage.lineage.rows import JSON_COLUMNS, Row, parse_row
from airflow_snowlineage.lineage.statements import Statement, extract
from airflow_snowlineage.lineage.views import Views, is_vague
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import batches
from airflow_snowlineage.store.records import AttemptKey, QueryRow, TagSearch, key_in

FETCH_SIZE = 10_000
"""IDs or names to a request: 400 kB of bound text."""

CLOCK_SLACK = timedelta(hours=1)
"""How far a machine's clock may be from Snowflake's."""

WIDEST_SCAN = timedelta(days=2)
_NARROWEST_SCAN = timedelta(minutes=10)
_CHUNK_BYTES = 16 * 2**20
_TABLES_AT_ONCE = 200
_CATALOG_TIMEOUTS = 3

_DOCUMENTED_LAG = timedelta(hours=3)
"""ACCESS_HISTORY's, whatever ``max_lag`` is set to."""

_SEARCH_BACK = timedelta(days=7)
"""An ID given by hand may be older than the task that gave it."""

_MAX_GENERATIONS = 3
_MAX_VIEW_LEVELS = 10

_LINKS = ("QUERY_ID", "QUERY_START_TIME", "PARENT_QUERY_ID", "ROOT_QUERY_ID")

_Name = tuple[str, ...]


class FetchedRow(Struct, frozen=True):
    """One row of ACCESS_HISTORY."""

    parent_id: str | None
    root_id: str | None
    at: datetime
    statement: Statement | None
    """None when it changed nothing, or has been saved."""
    is_saved: bool = False

    @property
    def wrote(self) -> bool:
        return self.is_saved or self.statement is not None


@dataclass
class FetchResult:
    """What one fetch showed of an account's history, through a connection or in a file."""

    account: str
    at: datetime
    """When it began: whatever was in the views by then, it has seen."""
    asked: set[str] = field(default_factory=set)
    """The IDs whose rows, and whose children's rows, were asked for by name."""
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    rows: dict[str, list[FetchedRow]] = field(default_factory=dict)
    parents: dict[str, set[str]] = field(default_factory=dict)
    """For each call, and each ID that a row names as its parent or root, those rows' IDs."""
    ran_within: dict[str, list[Outcome]] = field(default_factory=dict)
    """For a procedure or script, what its session ran meanwhile."""
    scripts: dict[str, str] = field(default_factory=dict)
    """For each statement of a multi-statement request, the request's ID."""
    tagged: dict[str, int] = field(default_factory=dict)
    """For each statement that was found by its tag, the attempt's ID."""
    only_tagged: set[str] = field(default_factory=set)
    """Those of them whose attempt no task has reported."""
    named_tasks: dict[str, tuple[str, AttemptKey]] = field(default_factory=dict)
    """For each write whose tag names a task instance, its user and that instance."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """For each ID whose row made no sense, why."""
    undefined: set[str] = field(default_factory=set)
    """The IDs that read a view whose definition might yet explain more."""
    fields: dict[Dataset, tuple[Field, ...]] = field(default_factory=dict)
    fields_asked: Collection[Dataset] = ()
    is_standard_edition: bool = False
    is_from_file: bool = False
    """Then its account is only somebody's word."""

    def add(self, row: Row, statement: Statement, at: datetime) -> None:
        query_id = statement.query_id
        parent_id, root_id = (
            None if link == query_id else link
            for link in (statement.parent_query_id, statement.root_query_id)
        )
        kept = statement if statement.changes_anything else None
        self.rows.setdefault(query_id, []).append(FetchedRow(parent_id, root_id, at, kept))
        if kept and row.tag_task and (key := key_in(row.tag_task, row.tag_token)):
            self.named_tasks[query_id] = row.user, key
        if kept is None and _is_call(row):
            self.parents.setdefault(query_id, set())
        elif kept is None and statement.shape.incomplete and row.query_type != "SELECT":
            self.unreadable[query_id] = "it is cut short, or does not name what it wrote"
        for link in filter(None, (parent_id, root_id)):
            self.parents.setdefault(link, set()).add(query_id)

    def find_fields(self, views: Views, named: Mapping[Dataset, datetime]) -> None:
        """Each dataset's newest columns. One that is gone keeps those that it had when named."""
        self.fields_asked = named.keys()
        for dataset, at in named.items():
            if fields := views.fields(dataset) or views.fields(dataset, at):
                self.fields[dataset] = fields

    def split_off(self) -> FetchResult:
        """Give up the statements fetched so far, to be saved. They prove nothing to be missing."""
        rows = {
            query_id: own
            for query_id, own in self.rows.items()
            if query_id in self.parents or any(row.statement for row in own)
        }
        for query_id, own in rows.items():
            self.rows[query_id] = [
                msgspec.structs.replace(row, statement=None, is_saved=row.wrote) for row in own
            ]
        return replace(self, rows=rows, asked=set(), ran_within={})

    def first_row(self, query_id: str) -> FetchedRow | None:
        return rows[0] if (rows := self.rows.get(query_id)) else None

    def has_seen(self, query_id: str) -> bool:
        return query_id in self.rows or query_id in self.outcomes or query_id in self.parents

    def started_at(self, query_id: str) -> datetime:
        row = self.first_row(query_id)
        return row.at if row else self.outcomes[query_id].started_at

    def ancestors(self, query_id: str) -> list[str]:
        """The nearest first."""
        row = self.first_row(query_id)
        links = (row.parent_id, row.root_id) if row else ()
        return [link for link in (*links, self.scripts.get(query_id)) if link]

    def found(self) -> list[str]:
        """Every ID that deserves a place in the store, oldest first: so parents before children."""
        ids = {*self.rows, *self.scripts, *self.tagged}
        return sorted(ids, key=lambda id_: (self.started_at(id_), id_ not in self.parents, id_))


def _is_call(row: Row) -> bool:
    domains = ((accessed.domain or "").lower() for accessed in row.direct_accessed or ())
    return row.query_type == "CALL" or "procedure" in domains


def last_named(statements: Iterable[Statement]) -> dict[Dataset, datetime]:
    """The tables and views that these statements name, each with the last time that one did."""
    found: dict[Dataset, datetime] = {}
    for statement in statements:
        shape, at = statement.shape, statement.at or UNKNOWN_TIME
        named = [*shape.reads, *(flow.target for flow in shape.flows)]
        if shape.ddl and shape.ddl.other:
            named += (shape.ddl.dataset, shape.ddl.other)
        for dataset in named:
            if dataset.space is Space.RELATION:
                found[dataset] = max(at, found.get(dataset, at))
    return found


class Fetcher:
    """The fetches of one wake-up of the warehouse. Save each result before taking the next."""

    def __init__(
        self, session: Session, settings: Settings, at: datetime, scan_seconds: int | None = None
    ) -> None:
        self.session = session
        self.account = session.account.key
        self.settings = settings
        self.at = at
        self.scan_width = timedelta(seconds=scan_seconds) if scan_seconds else WIDEST_SCAN
        self.warning: str | None = None
        """Set when VIEWS and COLUMNS cannot be read. Lineage resolves without them."""
        self.problems: list[str] = []
        """Anything else that had to be left out."""
        self.first_uncommitted: datetime | None = None
        """When the earliest write began that was skipped because it may yet be committed."""
        self.has_no_history: bool | None = None
        """Whether ACCESS_HISTORY is empty for good. None until something shows it."""
        self._named: dict[Dataset, datetime] = {}

    def scan(self, request: Callable[[Window], Request], window: Window) -> Iterator[Values]:
        """Read history a part of the window at a time, with smaller parts after a timeout."""
        start = window.start
        while start < window.end:
            end, began = min(start + self.scan_width, window.end), time.monotonic()
            try:
                reply = self.session.stream(request(Window(start, end)))
            except QueryTimeoutError:
                self.scan_width = max((end - start) / 2, _NARROWEST_SCAN)
                if end - start <= _NARROWEST_SCAN:
                    raise
                continue
            was_quick = time.monotonic() - began < QUERY_TIMEOUT_SECONDS / 4
            if was_quick and end - start == self.scan_width:
                self.scan_width = min(self.scan_width * 1.25, WIDEST_SCAN)
            yield from reply
            start = end

    def by_tag(self, tags: Sequence[TagSearch], trusted: Collection[str] = ()) -> FetchResult:
        """The statements that carry these tags. A fetch of their IDs brings their rows.

        :param trusted: The only users who count for an attempt that no task has reported.
        """
        fetched = self._new_result()
        owners = {tag.token: tag for tag in tags}
        # A procedure that a killed task left running starts its children after the task's end.
        windows = {tag.token: self._window(tag.started_at, self.at) for tag in tags}
        for tokens, window in nearby_groups(windows):
            for values in self.scan(partial(sql.tagged, tokens), window):
                outcome, tag = parse_outcome(values), owners[values["TAG"]]
                if tag.by_tag:
                    if outcome.user not in trusted:
                        continue
                    fetched.only_tagged.add(outcome.query_id)
                fetched.outcomes[outcome.query_id] = outcome
                fetched.tagged[outcome.query_id] = tag.attempt_id
        return fetched

    def by_id(
        self, queries: Sequence[QueryRow], if_nearby: Sequence[QueryRow] = ()
    ) -> Iterator[FetchResult]:
        """These queries and their children. Each is looked for only around its own time.

        :param if_nearby: More queries, to be asked about where that widens no scan.
        """
        scanned = [window for _, window in self._groups(queries, {})]
        queries = [
            *queries,
            *(
                query
                for query in if_nearby
                if any(start <= query.started_at <= query.ended_at < end for start, end in scanned)
            ),
        ]
        outcomes = self._fetch_outcomes(queries)
        parents = {query.query_id for query in queries if query.may_have_children}
        for ids, window in self._groups(queries, outcomes):
            fetched = self._new_result()
            fetched.outcomes = {id_: outcomes[id_] for id_ in ids if id_ in outcomes}
            self._list_inner_statements(fetched, parents, window)
            yield from self._fetch_families(fetched, {*ids, *fetched.scripts}, window)
            fetched.is_standard_edition = self.is_standard_edition(since=window.start)
            yield fetched

    def writes(
        self, window: Window, query_ids: Collection[str] | None = None
    ) -> Iterator[FetchResult]:
        """The statements that changed a wanted object for good: all of them, or just these."""
        reply = self.scan(lambda part: sql.changes(part, query_ids, self.settings), window)
        for chunk, _ in _chunks(filter(self._took_effect, reply)):
            fetched = self._new_result()
            self._read(fetched, chunk, only_wanted=True)
            yield fetched

    def columns(self, wanted: Mapping[Dataset, datetime]) -> Iterator[FetchResult]:
        """The columns of these tables, and of those that the statements fetched so far name."""
        # Dropped and replaced tables matter back to when they were named.
        named = {table: until - self.settings.catalog_lag for table, until in wanted.items()}
        named, self._named = named | self._named, {}
        groups = [] if self.warning else list(batches(sorted(_names(named)), FETCH_SIZE // 2))
        timeouts = 0
        while groups and timeouts < _CATALOG_TIMEOUTS:
            names = groups.pop()
            try:
                yield from self._fetch_columns({name: named[Dataset(name)] for name in names})
            except QueryTimeoutError as error:
                timeouts += 1
                by_schema = [list(own) for _, own in groupby(names, lambda name: name[:2])]
                if len(by_schema) > 1 and timeouts < _CATALOG_TIMEOUTS:
                    groups += by_schema
                else:
                    self._do_without_catalog(error)
            except SetupError as error:
                self._do_without_catalog(error)
                return

    def is_standard_edition(self, since: datetime | None = None) -> bool:
        """No error tells: ACCESS_HISTORY is just empty, long after QUERY_HISTORY shows writes."""
        if self.has_no_history is None:
            settled = self.at - max(self.settings.max_lag, _DOCUMENTED_LAG)
            start = min(since or settled, settled - _SEARCH_BACK)
            self.has_no_history = False
            with suppress(QueryTimeoutError):
                [found] = self.session.fetch(sql.edition(Window(start, settled)))
                self.has_no_history = bool(found["HAS_WRITES"]) and not found["HAS_ROWS"]
        return self.has_no_history

    def _new_result(self) -> FetchResult:
        return FetchResult(self.account, self.at)

    def _window(self, first: datetime, last: datetime) -> Window:
        return Window(min(first, self.at) - CLOCK_SLACK, min(last, self.at) + CLOCK_SLACK)

    def _groups(
        self, queries: Iterable[QueryRow], outcomes: Mapping[str, Outcome]
    ) -> Iterator[tuple[list[str], Window]]:
        windows = {}
        for query in queries:
            if outcome := outcomes.get(query.query_id):
                times = outcome.started_at, outcome.ended_at or self.at
            else:
                # A procedure that is not listed yet may still be starting children.
                times = query.started_at, self.at if query.may_have_children else query.ended_at
            windows[query.query_id] = self._window(*times)
        return nearby_groups(windows)

    def _fetch_outcomes(self, queries: Sequence[QueryRow]) -> dict[str, Outcome]:
        outcomes: dict[str, Outcome] = {}

        def fetch(ids: list[str], window: Window) -> None:
            for values in self.scan(partial(sql.outcomes, ids), window):
                outcomes[values["QUERY_ID"]] = parse_outcome(values)

        for ids, window in self._groups(queries, {}):
            fetch(ids, window)
        lost = [q for q in queries if q.query_id not in outcomes and self._may_be_older(q)]
        for ids, window in self._groups(lost, {}):
            fetch(ids, Window(window.start - _SEARCH_BACK, window.start))
        return outcomes

    def _may_be_older(self, query: QueryRow) -> bool:
        """The wide search is made when QUERY_HISTORY should have it, and before it expires."""
        listed_by = query.ended_at + self.settings.history_lag
        is_first = query.looked_at is None or query.looked_at <= listed_by
        is_last = self.at > query.ended_at + self.settings.max_lag
        is_missed = self.account in query.missed_in.split()
        return self.at > listed_by and (is_first or is_last) and not is_missed

    def _list_inner_statements(
        self, fetched: FetchResult, parents: Collection[str], window: Window
    ) -> None:
        outer = [id_ for id_, own in fetched.outcomes.items() if id_ in parents or own.runs_others]
        request = partial(sql.ran_within, outer, began_in=window)
        for values in self.scan(request, window) if outer else ():
            inner, outer_id = parse_outcome(values), values["OUTER_ID"]
            fetched.ran_within.setdefault(outer_id, []).append(inner)
            fetched.outcomes.setdefault(inner.query_id, inner)
            # Only those statements of a multi-statement request that have a row name it.
            if fetched.outcomes[outer_id].type == SCRIPT:
                fetched.scripts[inner.query_id] = outer_id

    def _fetch_families(
        self, fetched: FetchResult, ids: Collection[str], window: Window
    ) -> Iterator[FetchResult]:
        """Add rows to ``fetched``, and yield its statements whenever they grow large.

        A row names its parent and its root, so only the children of a child need asking for.
        """
        held = 0
        for _ in range(_MAX_GENERATIONS):
            fetched.asked.update(ids)
            known = set(fetched.rows)
            reply = self.scan(partial(sql.rows, ids), window)
            for chunk, size in _chunks(row for row in reply if row["QUERY_ID"] not in known):
                if held >= _CHUNK_BYTES:
                    yield fetched.split_off()
                    held = 0
                self._read(fetched, chunk)
                held += size
            ids = {
                query_id
                for query_id, rows in fetched.rows.items()
                for row in rows
                if not row.wrote and fetched.asked.isdisjoint((query_id, row.root_id))
            }
            if not ids:
                break

    def _took_effect(self, values: Values) -> bool:
        self.has_no_history = False
        transaction, at = values["TRANSACTION_STATE"], values["QUERY_START_TIME"]
        if transaction == Transaction.OPEN and at > self.at - sql.TRANSACTION_SPAN:
            self.first_uncommitted = min(at, self.first_uncommitted or at)
        has_failed = values["STATUS"] and parse_outcome(values).failed
        return transaction in (None, Transaction.COMMITTED) and not has_failed

    def _read(
        self, fetched: FetchResult, chunk: Sequence[Values], *, only_wanted: bool = False
    ) -> None:
        self.has_no_history = False
        read = [_read_row(fetched, values) for values in chunk]
        if only_wanted:
            read = [(row, statement) for row, statement in read if self._is_wanted(statement)]
        needed = {view for _, statement in read for view in statement.views_needed}
        since = min((row.at for row, _ in read if row.at), default=self.at)
        views = self._fetch_views(needed, since)
        for row, statement in read:
            if statement.views_needed:
                statement = self._through_views(row, statement, views)
                if _has_unresolved(statement):
                    fetched.undefined.add(statement.query_id)
            fetched.add(row, statement, statement.at or self.at)
        self._named |= last_named(statement for _, statement in read)

    def _is_wanted(self, statement: Statement) -> bool:
        shape = statement.shape
        changed = [flow.target for flow in shape.flows]
        if shape.ddl:
            changed += filter(None, (shape.ddl.dataset, shape.ddl.other))
        # An unload to a URL goes by what it read.
        names = [own for own in changed if own.space is not Space.LOCATION] or shape.reads
        return not names or any(self.settings.wants_object(name.parts) for name in names)

    def _through_views(self, row: Row, plain: Statement, views: Views | None) -> Statement:
        try:
            return extract(row, views) if views else plain
        except Exception as error:
            self.problems.append(
                f"Query {row.query_id} is stored without the hops that only a view's definition "
                f"gives. {describe(error)}"
            )
            return plain

    def _fetch_views(self, needed: set[Dataset], since: datetime) -> Views | None:
        if self.warning or not needed:
            return None
        definitions: list[Values] = []
        stack: set[Dataset] = set()
        try:
            for _ in range(_MAX_VIEW_LEVELS):
                if not (level := Views(definitions).needs(needed) - stack):
                    break
                stack |= level
                definitions += self._catalog(sql.views, _names(level), since)
            return Views(definitions, self._catalog(sql.columns, _names(stack), since))
        except (SetupError, QueryTimeoutError, InputError) as error:
            self._do_without_catalog(error)
            return None

    def _fetch_columns(self, named: Mapping[_Name, datetime]) -> Iterator[FetchResult]:
        reply = self._catalog(sql.columns, named, min(named.values()))
        by_name = groupby(
            reply, lambda row: (row["TABLE_CATALOG"], row["TABLE_SCHEMA"], row["TABLE_NAME"])
        )
        for tables in batches(((name, list(rows)) for name, rows in by_name), _TABLES_AT_ONCE):
            fetched = self._new_result()
            views = Views(columns=(row for _, rows in tables for row in rows))
            fetched.find_fields(views, {Dataset(name): named[name] for name, _ in tables})
            yield fetched
        yield replace(self._new_result(), fields_asked=[Dataset(name) for name in named])

    def _catalog(
        self,
        request: Callable[[list[_Name], datetime], Request],
        names: Iterable[_Name],
        since: datetime,
    ) -> Iterator[Values]:
        for some in batches(names, FETCH_SIZE // 2):
            yield from self.session.stream(request(some, since), needs=OBJECT_ROLE)

    def _do_without_catalog(self, error: Exception) -> None:
        self.warning = f"View definitions and full column lists are missing. {error}"


def around(moment: datetime) -> Window:
    return Window(moment - CLOCK_SLACK, moment + CLOCK_SLACK)


def nearby_groups(windows: Mapping[str, Window]) -> Iterator[tuple[list[str], Window]]:
    """Join those that begin close together, so that an old one widens no other's scan."""
    groups: list[list[str]] = []
    for key in sorted(windows, key=windows.__getitem__, reverse=True):
        if not groups or windows[groups[-1][-1]].start - windows[key].start > 2 * CLOCK_SLACK:
            groups.append([])
        groups[-1].append(key)
    for keys in groups:
        yield keys, Window(windows[keys[-1]].start, max(windows[key].end for key in keys))


def _chunks(reply: Iterable[Values]) -> Iterator[tuple[list[Values], int]]:
    """Rows in lists of a bounded size, each with the length of its JSON."""
    chunk, size = [], 0
    for values in reply:
        chunk.append(values)
        size += sum(len(values[name] or "") for name in JSON_COLUMNS)
        if size >= _CHUNK_BYTES:
            yield chunk, size
            chunk, size = [], 0
    if chunk:
        yield chunk, size


def _read_row(fetched: FetchResult, values: Values) -> tuple[Row, Statement]:
    """Whatever goes wrong with a row stays with that row."""
    query_id = values["QUERY_ID"]
    try:
        if values["STATUS"] and query_id not in fetched.outcomes:
            fetched.outcomes[query_id] = parse_outcome(values)
        row = parse_row(values)
        return row, extract(row)
    except Exception as error:
        fetched.unreadable[query_id] = describe(error)
        row = parse_row({name: values[name] for name in _LINKS})
        return row, extract(row)


def _has_unresolved(statement: Statement) -> bool:
    flows, created = statement.shape.flows, statement.shape.creates_view
    return any(flow.target == created and is_vague(flow) for flow in flows) or any(
        edge.basis is Basis.UNRESOLVED for flow in flows for edge in flow.edges
    )


def _names(datasets: Iterable[Dataset]) -> list[_Name]:
    return [dataset.parts for dataset in datasets if len(dataset.parts) == 3]
