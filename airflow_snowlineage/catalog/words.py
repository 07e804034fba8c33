"""Counts, lists and times, as people type and read them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.history.timestamps import in_utc
from airflow_snowlineage.lineage.model import (
    UNKNOWN_TIME,
)

_LISTED = 3


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(names: Sequence[str]) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more


When = datetime | date | str

_AGO = re.compile(r"(\d{1,5}) ?([mhdw])(?: ago)?")
_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse_time(text: str, *, end_of_day: bool = False) -> datetime:
    """An ISO 8601 time, a day, or a span back from now such as ``6h``. No zone means UTC."""
    text = text.strip()
    try:
        if text == "now":
            return datetime.now(UTC)
        if ago := _AGO.fullmatch(text):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        if len(text) <= len("2000-01-01"):
            day = date.fromisoformat(text)
            return datetime.combine(day, time.max if end_of_day else time.min, UTC)
        return in_utc(datetime.fromisoformat(text.removesuffix(" UTC")))
    except (ValueError, OverflowError):
        raise InputError(
            f"{text[:80]!r} is not a time. Write it like 2026-03-01, 2026-03-01T02:00 (UTC), "
            "2026-03-01T02:00-08:00, or 6h for six hours ago."
        ) from None


def to_time(when: When, *, end_of_day: bool = False) -> datetime:
    """A time given in Python: a ``datetime``, a ``date``, or text for :func:`parse_time`."""
    if isinstance(when, datetime):
        return in_utc(when)
    if isinstance(when, date | str):
        return parse_time(str(when), end_of_day=end_of_day)
    raise InputError(f"{when!r:.80} is not a time. Give a datetime, a date, or text such as '6h'.")


def spell_time(moment: datetime) -> str:
    if UNKNOWN_TIME <= moment < UNKNOWN_TIME + timedelta(seconds=1):
        return "an unknown time"  # Of rows that were exported without QUERY_START_TIME.
    return f"{in_utc(moment):%Y-%m-%d %H:%M:%S} UTC"


def spell_minute(moment: datetime) -> str:
    """In UTC, without saying so."""
    return re.sub(r":\d\d UTC", "", spell_time(moment))


def spell_span(first: datetime, last: datetime) -> str:
    start, end = spell_minute(first), spell_minute(last)
    if start == end:
        return f"at {end} UTC" if end[0].isdigit() else f"at {end}"
    return f"from {start} to {end.removeprefix(start[: len('2000-01-01 ')])} UTC"


def spell_age(moment: datetime) -> str:
    """As short as a person would say it: how long ago, or after a month the day."""
    age = datetime.now(UTC) - moment
    if not timedelta() <= age < timedelta(days=30):
        return re.sub(r" \d\d:\d\d", "", spell_minute(moment))
    if age < timedelta(hours=2):
        return f"{age // timedelta(minutes=1)} min ago"
    return f"{age // timedelta(hours=1)} h ago" if age.days < 2 else f"{age.days} days ago"
