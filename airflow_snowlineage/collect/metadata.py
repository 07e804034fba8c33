"""Collecting views, their dependencies, tags and masking policies.

The row of a CREATE VIEW gets its edges from the definition when it is fetched. All other views get
a statement of their own here: from their text, or else from OBJECT_DEPENDENCIES.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.history import sql
from airflow_snowlineage.history.faults import OBJECT_ROLE
from airflow_snowlineage.history.snowflake import Session, Values
from airflow_snowlineage.history.sql import Request
from airflow_snowlineage.history.tags import POLICIES_SQL, TAGS_SQL, parse_policy, parse_tag
from airflow_snowlineage.history.views import ALL_VERSIONS, DEPENDENCIES, versions
from airflow_snowlineage.lineage.model import (
    UNKNOWN_TIME,
    WHOLE,
    Basis,
    Column,
    Dataset,
    Edge,
    Field,
    Flow,
    spell_parts,
)
from airflow_snowlineage.lineage.objects import identify, is_scratch
from airflow_snowlineage.lineage.rewrite import sources_of
from airflow_snowlineage.lineage.rows import object_id
from airflow_snowlineage.lineage.statements import Shape, Statement, encode_shape
from airflow_snowlineage.lineage.usage import MaskingPolicy, Tag
from airflow_snowlineage.lineage.views import Definition, Views, is_vague
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accounts import Covers, Span, list_coverage, replace_coverage
from airflow_snowlineage.store.database import Store, batches
from airflow_snowlineage.store.datasets import (
    POLICIES,
    TAGS,
    Copy,
    KnownView,
    digest,
    digest_of,
    forget_views,
    hex_digest,
    is_dependent,
    known_views,
    list_copies,
    mark_checked,
    save_copy,
    save_fields,
    save_views,
    want_views,
)
from airflow_snowlineage.store.formulas import add_formulas
from airflow_snowlineage.store.gaps import GapKind, close_gaps
from airflow_snowlineage.store.statements import save_statements
from airflow_snowlineage.store.tables import DEFINITION_PREFIX

_VIEWS_AT_ONCE = 500
_NAMES_AT_ONCE = 5000
_MOMENT = timedelta(milliseconds=1)
_DEPENDENCIES_EVERY = timedelta(days=1)


def fetch_definitions(store: Store, session: Session, settings: Settings, now: datetime) -> None:
    """Read the text of each view that is new or has changed, and so on down its stack."""
    account = session.account.key
    asked: set[Dataset] = set()
    while True:
        with store.reading() as conn:
            known = known_views(conn, account)
        scratch = {name for name in known if _is_scratch(name, settings)}
        names = known.keys() - asked - scratch
        everything = settings.collects_account and not asked
        if not (names or scratch or everything):
            return
        listed = _list_views(session, None if everything else names, now)
        changed = [
            name
            for name, version in sorted(listed.items())
            if (name in known or settings.wants_object(name.parts))
            and not _is_scratch(name, settings)
            and not _is_current(known.get(name), version)
        ]
        for some in batches(changed, _VIEWS_AT_ONCE):
            save_definitions(store, account, _fetch(session, some, now), some, settings, now)
        # It is a dynamic table, or is too new to be listed, or has been dropped.
        unlisted = {
            name: KnownView(unparsed_at=now)
            for name in names - listed.keys()
            if known[name].table_id or not known[name].unparsed_at
        }
        if unlisted or scratch:
            with store.writing(alone=True) as conn:
                save_views(conn, account, unlisted)
                forget_views(conn, account, scratch)
        if everything:
            with store.writing(alone=True) as conn:
                close_gaps(conn, account, GapKind.LOST_VIEWS)
        asked |= names | listed.keys()
        if not asked:
            return


def _is_current(known: KnownView | None, version: tuple[int, datetime]) -> bool:
    return bool(known and known.notes and (known.table_id, known.changed_at) == version)


def save_definitions(
    store: Store,
    account: str,
    views: Views,
    names: Iterable[Dataset],
    settings: Settings,
    now: datetime,
) -> list[Dataset]:
    """Add these views to the graph, as they are now. Returns those that were not understood."""
    found = [
        definition
        for name in names
        if not _is_scratch(name, settings) and (definition := views.definition(name))
    ]
    with store.reading() as conn:
        known = known_views(conn, account)
    for some in batches(found, _VIEWS_AT_ONCE):
        new, noted = [], {}
        for each in some:
            flow, before = each.flow, known.get(each.flow.target, KnownView())
            # COLUMNS may be behind VIEWS, so a new view that came out badly is read again.
            is_new = each.at and now < each.at + settings.catalog_lag
            may_improve = is_new and each.is_understood and is_vague(flow)
            after = KnownView(each.table_id, None if may_improve else each.at, digest_of(flow))
            is_same_view = before.table_id == each.table_id
            if not each.is_understood:
                kept = before if is_same_view and before.unparsed_at else KnownView(unparsed_at=now)
                after = replace(after, digest=kept.digest, unparsed_at=kept.unparsed_at)
            if not is_same_view or after.digest != before.digest:
                new.append(_statement(each))
            notes = msgspec.json.encode(each.notes).decode()
            noted[flow.target] = replace(after, checked_at=before.checked_at, notes=notes)
        fields = _fields(views, _named(each.flow for each in some))
        with store.writing(alone=True) as conn:
            save_statements(conn, account, new, send=False)
            save_views(conn, account, noted)
            want_views(conn, account, (kind for each in some for kind in each.flow.kinds))
            save_fields(conn, account, fields)
            for each in some if settings.formulas else ():
                _save_formulas(conn, account, each)
    return [each.flow.target for each in found if not each.is_understood]


def _save_formulas(conn: Connection, account: str, view: Definition) -> None:
    from airflow_snowlineage.lineage.sql.formulas import spelled  # sqlglot is slow to load.

    if view.result:
        name, at, formulas = view.flow.target, view.at or UNKNOWN_TIME, spelled(view.result)
        add_formulas(conn, account, digest(account, name, at, formulas), at, {name: formulas})


def fetch_dependencies(store: Store, session: Session, settings: Settings, now: datetime) -> None:
    account = session.account.key
    with store.reading() as conn:
        known = known_views(conn, account)
        copies = list_coverage(conn, Covers.DEPENDENCIES, account)
    if _dependencies_are_due(known.values(), copies, settings, now):
        rows = session.stream(DEPENDENCIES, needs=OBJECT_ROLE)
        named = save_dependencies(store, account, rows, settings, now)
        # With their columns on record, a question about one finds the edges of its whole table.
        fields = _fields(Views(columns=_rows(session, sql.columns, named, now)), named)
        with store.writing(alone=True) as conn:
            save_fields(conn, account, fields)
            if settings.collects_account:
                replace_coverage(conn, Covers.DEPENDENCIES, Span(account, now, now))


def save_dependencies(
    store: Store, account: str, rows: Iterable[Values], settings: Settings, now: datetime
) -> set[Dataset]:
    """Link the objects whose text is no help to those that they stand on. Return both."""
    found = _by_object(rows)
    with store.reading() as conn:
        known = known_views(conn, account)

    def is_wanted(name: Dataset) -> bool:
        if is_dependent(found[name].flow):
            return name in known or (
                settings.collects_account and settings.wants_object(name.parts)
            )
        return name in known and bool(known[name].table_id and known[name].unparsed_at)

    waiting = list(filter(is_wanted, found))
    new, noted = [], {}
    while waiting:
        name = waiting.pop()
        flow, before = found[name].flow, known.get(name, KnownView())
        noted[name] = replace(before, digest=digest_of(flow), unparsed_at=before.unparsed_at or now)
        if noted[name].digest != before.digest:
            # The view lags, and a DROP in that time must still come after this.
            at = max(now - settings.max_lag, (before.changed_at or UNKNOWN_TIME) + _MOMENT)
            new.append(_statement(replace(found[name], at=at)))
        beneath = {edge.source.dataset for edge in flow.edges} - noted.keys()
        waiting += (each for each in beneath if each in found and is_dependent(found[each].flow))
    # Neither VIEWS nor this view has them, long after they were named.
    gone = [
        name
        for name, each in known.items()
        if not (name in found or each.table_id)
        and (each.unparsed_at or now) + settings.max_lag < now
    ]
    with store.writing(alone=True) as conn:
        save_statements(conn, account, new, send=False)
        save_views(conn, account, noted)
        want_views(conn, account, (kind for name in noted for kind in found[name].flow.kinds))
        forget_views(conn, account, gone)
        mark_checked(conn, account, now)
    return _named(flow for each in new for flow in each.shape.flows)


def _dependencies_are_due(
    known: Collection[KnownView], copies: Iterable[Span], settings: Settings, now: datetime
) -> bool:
    unparsed = [each.unparsed_at for each in known if each.unparsed_at]
    if not (unparsed or settings.collects_account):
        return False
    times = [*(each.checked_at for each in known), *(c.end for c in copies if not c.from_file)]
    last = max(filter(None, times), default=None)
    if last is None or abs(now - last) >= _DEPENDENCIES_EVERY:
        return True
    return any(last <= since + settings.max_lag for since in unparsed)


def _list_views(
    session: Session, names: Collection[Dataset] | None, now: datetime
) -> dict[Dataset, tuple[int, datetime]]:
    if names is None:
        rows = session.stream(ALL_VERSIONS, needs=OBJECT_ROLE)
    else:
        rows = _rows(session, versions, names, now)
    return {
        Dataset((row["TABLE_CATALOG"], row["TABLE_SCHEMA"], row["TABLE_NAME"])): (
            object_id(row["TABLE_ID"]),
            row["CHANGED_AT"],
        )
        for row in rows
    }


def _fetch(session: Session, names: list[Dataset], now: datetime) -> Views:
    """These views, with the columns of what they name, and which of that is a view too."""
    definitions = list(_rows(session, sql.views, names, now))
    named = Views(definitions).needs(names)
    definitions += _rows(session, sql.views, named.difference(names), now)
    return Views(definitions, _rows(session, sql.columns, named, now))


def _rows(
    session: Session, request: Callable[..., sql.Request], names: Iterable[Dataset], now: datetime
) -> Iterator[Values]:
    parts = sorted(name.parts for name in names if len(name.parts) == 3)
    for some in batches(parts, _NAMES_AT_ONCE):
        yield from session.stream(request(some, now), needs=OBJECT_ROLE)


def _named(flows: Iterable[Flow]) -> set[Dataset]:
    return {name for flow in flows for name in (flow.target, *sources_of(flow))}


def _fields(views: Views, names: Iterable[Dataset]) -> dict[Dataset, tuple[Field, ...]]:
    return {name: own for name in names if (own := views.fields(name))}


def _by_object(rows: Iterable[Values]) -> Mapping[Dataset, Definition]:
    sources = defaultdict(set)
    for row in rows:
        target, source = _end(row, "REFERENCING"), _end(row, "REFERENCED")
        sources[target, object_id(row.get("REFERENCING_OBJECT_ID"))].add(source)
    found = {}
    for (target, table_id), own in sorted(sources.items()):  # Of two namesakes, the newer wins.
        whole = Column(target[0], WHOLE)
        edges = frozenset(Edge(Column(name, WHOLE), whole, Basis.PARSED) for name, _ in own)
        flow = Flow(target[0], edges=edges, kinds=frozenset({target, *own}))
        found[target[0]] = Definition(flow, table_id, None)
    return found


def _end(row: Values, side: str) -> tuple[Dataset, str]:
    parts = (row.get(f"{side}_{part}") or "" for part in ("DATABASE", "SCHEMA", "OBJECT_NAME"))
    return identify(spell_parts(tuple(parts)), row[f"{side}_OBJECT_DOMAIN"])[:2]


def _statement(definition: Definition) -> Statement:
    flow, table_id, at = definition.flow, definition.table_id, definition.at
    made_up = f"{DEFINITION_PREFIX}{hex_digest(encode_shape((flow.target, at and at.timestamp())))}"
    return Statement(made_up, at, Shape((flow,), defines=True), (table_id,))


def _is_scratch(name: Dataset, settings: Settings) -> bool:
    return is_scratch(name, tuple(settings.transient_patterns))


_Parse = Callable[[Values], Tag | MaskingPolicy | None]

_DAY = timedelta(days=1)
_VIEWS: dict[str, tuple[str, _Parse]] = {
    TAGS: (TAGS_SQL, parse_tag),
    POLICIES: (POLICIES_SQL, parse_policy),
}


def copy_if_due(
    view: str, store: Store, session: Session, settings: Settings, now: datetime
) -> None:
    """Copy the view, unless that was done in the last day."""
    with store.reading() as conn:
        copies = [own for own in list_copies(conn) if own[:2] == (session.account.key, view)]
    if not any(timedelta(0) <= now - own.copied_at < _DAY and not own.from_file for own in copies):
        copy_view(view, store, session, now)


def copy_view(view: str, store: Store, session: Session, now: datetime) -> None:
    text, parse = _VIEWS[view]
    entries = list(_parsed(session.stream(Request(text)), parse))
    with store.writing(alone=True) as conn:
        save_copy(conn, Copy(session.account.key, view, now), entries)


def _parsed(rows: Iterable[Values], parse: _Parse) -> Iterator[Tag | MaskingPolicy]:
    for values in rows:
        with suppress(InputError):  # A row with no name says nothing of any column.
            if entry := parse(values):
                yield entry
