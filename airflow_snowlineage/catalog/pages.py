"""What the explorer's home, schema and table pages show.

Working out the home page reads the whole store. So the collector does that, and the page reads the
result.
"""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from airflow_snowlineage.catalog.answers import (
    Cause,
    Derived,
    FindingKind,
    Race,
    WhyVerdict,
    tags_text,
)
from airflow_snowlineage.catalog.graph import VisibleGraph
from airflow_snowlineage.catalog.impact import describe
from airflow_snowlineage.catalog.order import check_order
from airflow_snowlineage.catalog.output.json import (
    Document,
    match_document,
    members,
    write_document,
)
from airflow_snowlineage.catalog.record import DAYS
from airflow_snowlineage.catalog.sensitive import sensitive
from airflow_snowlineage.catalog.trace import Walk
from airflow_snowlineage.catalog.unused import unused
from airflow_snowlineage.catalog.why import why
from airflow_snowlineage.catalog.words import counted, listed
from airflow_snowlineage.catalog.writers import last_writes
from airflow_snowlineage.collect.health import StoreStatus, read_status
from airflow_snowlineage.formats.json import end_document, gone_document
from airflow_snowlineage.lineage.lookup import Match
from airflow_snowlineage.lineage.model import WHOLE, Column, Sources, name_of
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Meta, Store, read_meta, save_meta
from airflow_snowlineage.store.datasets import dataset_id, list_copies, read_datasets
from airflow_snowlineage.store.reads import list_days, queries_by_day

_ALL = 10_000_000
_MOST_TABLES = 5000
_PROBED = 20


class Schema(NamedTuple):
    account: str
    name: tuple[str, ...]
    """The database and the schema."""
    tables: int | None = None


def list_schemas(view: VisibleGraph) -> list[Schema]:
    """It reads the name of every table."""
    tables = set(view.find("", columns=False))
    counts = Counter((table.account, _schema_of(table)) for table in tables)
    return [Schema(account, name, n) for (account, name), n in sorted(counts.items()) if name]


def visible_among(view: VisibleGraph, schemas: Iterable[Schema]) -> list[Schema]:
    """Those with a table that the user may see, without the counts, which are of everyone's."""
    return [
        Schema(own.account, own.name)
        for own in schemas
        if _tables_in(view, own, _PROBED) or _tables_in(view, own, _ALL)
    ]


def schema_page(view: VisibleGraph, schema: Schema) -> Document:
    found = _tables_in(view, schema, _ALL)
    tables = {dataset_id(own.account, own.column.dataset): own for own in found[:_MOST_TABLES]}
    writes = view.writes_into(tables)
    read = read_datasets(view.conn, tables) if view.visible is None else {}
    gone = view.gone({table.column.dataset: id_ for id_, table in tables.items()})
    kinds = {own.dataset: own.kind for own in read.values() if own.kind}
    for _, summary in view.summaries((), tables):
        kinds.update(summary.kinds)

    def entry(id_: int, table: Match) -> Document:
        latest = last_writes(view, writes[id_])[:1]
        return match_document(table) | {
            "kind": kinds.get(table.column.dataset),
            **gone_document(gone.get(table.column.dataset)),
            "writer": write_document(latest[0]) if latest else None,
            "last_read": read[id_].last_read if id_ in read else None,
        }

    return {"tables": [entry(*each) for each in tables.items()], "cut": len(found) > len(tables)}


def table_page(
    view: VisibleGraph, matches: list[Match], limit: int, may_read_sql: Callable[[str], bool]
) -> Document:
    described = describe(view, matches, DAYS, limit, may_read_sql)
    table = described.table
    walk = Walk(view, [table], Sources.COMBINED, upstream=True, depth=1, limit=limit)
    sources, made_from = defaultdict(list), {}
    for source, target in sorted(walk.edges):
        if target.dataset == table.column.dataset:
            sources[target.name].append(end_document(source))
    for (source, _), info in sorted(walk.edges.items(), key=lambda edge: edge[1].last_seen):
        if source.dataset != table.column.dataset:
            made_from[name_of(source.dataset)] = info.last_seen
    return members(described) | {
        "table": match_document(table),
        "asked_columns": [own.column.name for own in matches if own.column.name != WHOLE],
        "checks": _checks_of(view, table),
        "sources": sources,
        "targets": {
            column.name: [end_document(Column(dataset, WHOLE)) for dataset in column.feeds]
            for column in described.columns
        },
        "made_from": [{"name": name, "last_seen": at} for name, at in sorted(made_from.items())],
        "cut": walk.cut,
        "reads_by_day": _reads_by_day(view, table),
    }


def _checks_of(view: VisibleGraph, table: Match) -> list[Document]:
    """Return what the home lists for a table. Only those who may read every DAG see that."""
    stored = _stored(view) if view.visible is None else None
    if stored is None:
        return []
    key = table.account, name_of(table.column.dataset)
    return [
        {"title": check.title, "advice": check.advice, "items": items, "at": stored.at}
        for check in stored.checks
        if (items := [item for item in check.items if (item.account, item.table) == key])
    ]


def _reads_by_day(view: VisibleGraph, table: Match) -> list[tuple[date, int | None]]:
    """None for a day that the store lacks, which is not a day with no reads."""
    days = {own.day: own.is_whole for own in list_days(view.conn, table.account)}
    if view.visible is not None or not days:
        return []
    first = max(min(days), max(days) - timedelta(days=DAYS - 1))
    counts = queries_by_day(view.conn, dataset_id(table.account, table.column.dataset), first)
    span = (first + timedelta(days=n) for n in range((max(days) - first).days + 1))
    return [(day, counts.get(day, 0 if days.get(day) else None)) for day in span]


def _tables_in(view: VisibleGraph, schema: Schema, limit: int) -> list[Match]:
    found = islice(view.find(".".join(schema.name) + ".", columns=False), limit)
    own = {each for each in found if (each.account, _schema_of(each)) == schema[:2]}
    return sorted(own, key=lambda table: table.column)


def _schema_of(table: Match) -> tuple[str, ...]:
    return table.column.dataset.parts[:-1]


_LISTED = 12
_MOST_ITEMS = 10_000
# It is worked out again once that takes under a hundredth of the time, and at least hourly.
_REST = 100
_LONGEST_REST = timedelta(hours=1)
_STALE = 2 * _LONGEST_REST


class Item(Struct, frozen=True, omit_defaults=True):
    text: str
    detail: str = ""
    name: str | None = None
    """A table or a column to link to."""
    account: str | None = None
    dag_id: str | None = None
    at: datetime | None = None
    table: str | None = None
    """The table whose page shows it too."""
    column: str | None = None


class Check(Struct, frozen=True):
    title: str
    count: int
    items: list[Item]
    unknown: list[str]
    """What could not be judged."""
    command: str
    """It lists them all."""
    advice: str = ""
    """What to do about an item."""

    def shortened(self) -> Check:
        return replace(self, items=self.items[:_LISTED])


class Overview(Struct, frozen=True):
    at: datetime
    took: timedelta
    schemas: list[Schema]
    findings: Check
    """It has an item for each likely cause."""
    checks: list[Check]
    finding_count: int
    """The likely causes, and the findings that follow from them."""


def refresh_overview(store: Store, settings: Settings, *, force: bool = False) -> bool:
    """Work it out and store it, if it is due or forced."""
    now, began = datetime.now(UTC), time.monotonic()
    with store.reading() as conn:
        last = None if force else _stored(VisibleGraph(conn, None))
    if last and timedelta(0) <= now - last.at < min(last.took * _REST, _LONGEST_REST):
        return False
    collection = _collection(read_status(store, settings), settings)
    with store.reading() as conn:
        view = VisibleGraph(conn, None)
        keys = {day.account for day in list_days(conn)} | {c.account for c in list_copies(conn)}
        accounts = sorted(keys) or [""]
        checks = [
            _races(view),
            _copies(view, accounts, settings),
            _no_use(view, accounts, settings),
        ]
        schemas = list_schemas(view)
        findings, count = _findings(view, sorted({own.account for own in schemas}) or accounts)
        parts = schemas, findings, [*checks, collection], count
    overview = Overview(now, timedelta(seconds=time.monotonic() - began), *parts)
    with store.writing() as conn:
        save_meta(conn, Meta.OVERVIEW, overview)
    return True


def count_findings(store: Store) -> int | None:
    """Return how many the stored overview has, or None if there is no overview."""
    with store.reading() as conn:
        stored = _stored(VisibleGraph(conn, None))
    return stored.finding_count if stored else None


def home_page(view: VisibleGraph) -> Document:
    stored = _stored(view)
    is_fresh = stored is not None and datetime.now(UTC) - stored.at < _STALE
    if stored is None or not is_fresh:
        schemas = list_schemas(view)
    else:
        schemas = stored.schemas if view.visible is None else visible_among(view, stored.schemas)
    page: Document = {
        "schemas": [own._asdict() for own in schemas],
        "sees_all": view.visible is None,
    }
    if stored and view.visible is None:
        page |= {"at": stored.at, "is_stale": not is_fresh}
        page |= {"findings": stored.findings, "checks": stored.checks}
    return page


def _stored(view: VisibleGraph) -> Overview | None:
    try:
        return read_meta(view.conn, Meta.OVERVIEW, Overview)
    except msgspec.DecodeError:  # Another release wrote it. The collector will replace it.
        return None


def _check(
    title: str, items: Sequence[Item], unknown: Sequence[str], command: str, advice: str = ""
) -> Check:
    first_unknown = list(dict.fromkeys(unknown))[:_LISTED]
    kept = list(items[:_MOST_ITEMS])
    return Check(title, len(items), kept, first_unknown, f"snowlineage {command}", advice)


def _races(view: VisibleGraph) -> Check:
    found = check_order(view, None)
    items = [
        Item(f"{race.dag_id}: add {race.fix}", race_text(race), dag_id=race.dag_id)
        for race in found.races
    ]
    return _check("Missing task dependencies", items, found.unknown, "check-order")


def race_text(race: Race) -> str:
    tables = listed([name_of(table) for table in race.tables])
    return (
        f'Task "{race.reader}" {race.reader_verb} {tables}, which "{race.writer}" {race.verb}, and '
        f"neither waits for the other. {race.came_first}"
    )


def _copies(view: VisibleGraph, accounts: Sequence[str], settings: Settings) -> Check:
    items: list[Item] = []
    unknown = []
    for account in accounts:
        found = sensitive(view, account, (), DAYS, settings)
        items += (_copy_item(copy, account) for copy in found.copies)
        if found.verdict == "unknown":
            unknown.append(found.summary)
    advice = (
        "Set the source's tag or a masking policy on the copy, or stop copying the data and "
        "delete what is there. Files that were unloaded can only be deleted."
    )
    return _check("Unprotected copies of personal data", items, unknown, "sensitive", advice)


def _copy_item(copy: Derived, account: str) -> Item:
    name, sources = name_of(copy.column), listed([name_of(own) for own in copy.sources])
    detail = f"{'Possibly from' if copy.possible else 'From'} {sources}, tagged {tags_text(copy)}"
    table = name_of(copy.column.dataset)
    return Item(name, detail, name, account, table=table, column=copy.column.name or None)


def _no_use(view: VisibleGraph, accounts: Sequence[str], settings: Settings) -> Check:
    items: list[Item] = []
    unknown: list[str] = []
    for account in accounts:
        found = unused(view, account, DAYS, settings)
        for table in () if found.unknown else found.tables:
            name = name_of(table.dataset)
            detail = f"No read seen of it, or of anything made from it, on {found.days}"
            items.append(Item(name, detail, name, account, table=name))
        unknown += found.unknown
        count = sum(own.name == WHOLE for own in found.not_judged)
        if count and not found.unknown:
            unknown.append(
                f"Not judged: {counted(count, 'table')}, too new or with a gap in the record."
            )
    advice = (
        "Ask its writer whether it is still needed. If not, stop the writes and drop it, "
        "after any tables and views that are made from it."
    )
    return _check("Tables that lead to no reader", items, unknown, "unused", advice)


def _collection(status: StoreStatus, settings: Settings) -> Check:
    items = [
        Item(own.account, problem)
        for own in status.accounts
        for problem in (own.error, own.warning, *own.problems)
        if problem
    ]
    lag = timedelta(seconds=status.lag_seconds)
    if (oldest := status.oldest_pending) and lag > settings.max_lag + 2 * settings.poll_interval:
        detail = f"A statement has waited {lag / timedelta(hours=1):,.0f} hours for its row."
        items.append(Item(oldest.account, detail, dag_id=oldest.dag_id))
    if count := status.attempts.incomplete:
        items.append(Item(f"{counted(count, 'task attempt')} incomplete", "Edges may be missing."))
    advice = "Check that the collector DAG is on. Run `snowlineage doctor` to test the setup."
    return _check("Problems in collecting", items, (), "status", advice)


def _findings(view: VisibleGraph, accounts: Sequence[str]) -> tuple[Check, int]:
    items: list[Item] = []
    unknown, count = [], 0
    for account in accounts:
        found = why(view, account, None, (), None, lambda _: True)
        items += (_cause_item(cause, account) for cause in found.causes)
        count += len({own for cause in found.causes for own in (cause.finding, *cause.follows)})
        if found.verdict is WhyVerdict.UNKNOWN:
            unknown.append(found.summary)
        elif found.not_known:
            tables = counted(len(found.not_known), "table")
            unknown.append(f"Too few earlier writes to compare with: {tables}.")
    return _check("Unusual writes", items, unknown, "why"), count


def _cause_item(cause: Cause, account: str) -> Item:
    finding, name = cause.finding, name_of(cause.finding.table)
    # Someone who may see the home may not be allowed to read SQL.
    detail = "Its SQL has changed."
    if finding.kind is not FindingKind.CHANGED_FORMULA:
        detail = f"It{finding.text.removeprefix(name)}"
    tables = (name_of(own.table) for own in cause.follows if own.table != finding.table)
    if reached := [*dict.fromkeys(tables), *cause.dashboards]:
        detail += f" It then reached {listed(reached)}."
    return Item(name, detail, name, account, at=finding.at)
