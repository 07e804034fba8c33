"""What the store is known to lack. ``catalog/gaps.py`` says which answers each gap bears on."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import UTC, date, datetime, time
from enum import StrEnum

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, delete, select

from airflow_snowlineage.lineage.model import Column
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import batches, upsert
from airflow_snowlineage.store.tables import gaps

ALWAYS = datetime(9000, 1, 1, tzinfo=UTC)
"""The time of a gap that stands until it is mended."""


class GapKind(StrEnum):
    """In the order in which to mend them."""

    RECORD = "record"
    """Too few days are covered, or they are too old."""
    UNDERIVED = "underived"
    WRITES_UNKNOWN = "writes unknown"
    """An earlier release pruned, or left out of a snapshot, what the writes of that time read."""
    PATTERNS = "patterns"
    """These include_objects and exclude_objects were in force on that day."""
    PATTERNS_UNKNOWN = "patterns unknown"
    """An earlier release collected that day, and did not count the writes that it left out."""
    NEW_TASK = "new task"
    MISSING_ROW = "missing row"
    CUT_SHORT = "cut short"
    UNREADABLE = "unreadable"
    LOST_VIEWS = "lost views"
    LOST_TAGS = "lost tags"
    NO_VIEWS = "no views"
    UNDEFINED_VIEW = "undefined view"
    UNKNOWN_SOURCES = "unknown sources"
    UNKNOWN_DEPENDENCIES = "unknown dependencies"
    CLONE = "clone"
    UNRECORDED = "unrecorded"
    LEFT_OUT = "left out"
    YOUNG = "young"


class Gap(Struct, frozen=True):
    kind: GapKind
    subject: str = ""
    """What its sentence names."""
    at: datetime = ALWAYS
    """It bears on a window that starts at this time or earlier."""
    names: frozenset[Column] = frozenset()
    """Those whose use it could hide. With none, it could hide any."""


_decode_names = msgspec.msgpack.Decoder(frozenset[Column]).decode


def save_gaps(conn: Connection, account: str, new: Iterable[Gap]) -> None:
    rows = (
        {"account": account, "kind": gap.kind, "at": gap.at, "subject": gap.subject}
        | {"names": msgspec.msgpack.encode(sorted(gap.names))}
        for gap in new
    )
    upsert(conn, gaps, list({(r["kind"], r["at"], r["subject"]): r for r in rows}.values()))


def stored_gaps(conn: Connection, account: str | None) -> list[Gap]:
    find = select(gaps) if account is None else select(gaps).filter_by(account=account)
    return [
        Gap(GapKind(row.kind), row.subject, row.at, _decode_names(row.names))
        for row in conn.execute(find)
    ]


def close_gaps(conn: Connection, account: str, kind: GapKind) -> None:
    conn.execute(delete(gaps).filter_by(account=account, kind=kind))


def forget_gaps(conn: Connection, before: datetime) -> None:
    conn.execute(delete(gaps).where(gaps.c.at < before))


# include_objects and exclude_objects


def note_patterns(conn: Connection, account: str, settings: Settings, days: Iterable[date]) -> None:
    """Remember the patterns under which some of each day was collected."""
    if subject := _spelled(settings):
        save_gaps(conn, account, (Gap(GapKind.PATTERNS, subject, _start(day)) for day in days))


def new_to_patterns(
    conn: Connection, account: str, settings: Settings, days: Iterable[date]
) -> set[date]:
    """Return the days of which nothing has yet been collected under these patterns."""
    if not (subject := _spelled(settings)):
        return set()
    find = select(gaps.c.at).filter_by(account=account, kind=GapKind.PATTERNS, subject=subject)
    return set(days).difference(at.date() for at in conn.scalars(find))


def replace_patterns(
    conn: Connection, account: str, settings: Settings, days: Collection[date]
) -> None:
    """Record that all of each day has been collected again, under these patterns."""
    kinds = gaps.c.kind.in_((GapKind.PATTERNS, GapKind.PATTERNS_UNKNOWN))
    for some in batches(map(_start, days)):
        conn.execute(delete(gaps).filter_by(account=account).where(kinds, gaps.c.at.in_(some)))
    note_patterns(conn, account, settings, days)


def patterns_in(found: Iterable[Gap], settings: Settings) -> list[Settings]:
    """Return the settings with each set of patterns that the gaps name, or that they have."""
    subjects = {gap.subject for gap in found if gap.kind is GapKind.PATTERNS} | {_spelled(settings)}
    return [
        replace(settings, include_objects=tuple(include), exclude_objects=tuple(exclude))
        for include, exclude in map(json.loads, sorted(subjects - {""}))
    ]


def _spelled(settings: Settings) -> str:
    patterns = settings.include_objects, settings.exclude_objects
    return json.dumps(patterns) if any(patterns) else ""


def _start(day: date) -> datetime:
    return datetime.combine(day, time(), UTC)
