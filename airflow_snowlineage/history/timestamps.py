"""Timestamps, in each way that Snowflake and its clients spell them."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from airflow_snowlineage.errors import InputError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LONGEST = 100
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

# Only abbreviations with one meaning: CST, IST and BST each name several zones.
_ZONE_HOURS = {
    **dict.fromkeys(("Z", "UTC", "GMT"), 0),
    "PST": -8,
    "PDT": -7,
    "MST": -7,
    "MDT": -6,
    "EST": -5,
    "EDT": -4,
    "CET": 1,
    "CEST": 2,
    "JST": 9,
}

# The SQL API adds the zone after an epoch, which does not change the instant.
_NUMBER = r"(\d{9,19})(?:\.(\d{1,9}))?(?: \d{1,4})?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR, _MONTH, _DAY = r"(?P<year>\d{4})", r"(?P<month>\d\d?)", r"(?P<day>\d\d?)"
_NAMED_MONTH = r"(?P<month>[a-z]{3,9})\.?"
_CLOCK = (
    r"(?P<hour>\d\d?)(?::(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?:[.,](?P<fraction>\d+))?)?)?"
    r"(?: ?(?P<half>[ap])m\b)?(?: ?(?P<zone>[a-z/_]*(?: ?[+-][\d:]{1,5})?))?"
)
_TIME = rf"(?:(?:T|,? ){_CLOCK})?"
_SPELLINGS = (
    rf"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}{_TIME}",
    # With slashes Snowflake reads the month first, in every locale.
    rf"{_MONTH}/{_DAY}/(?P<year>\d{{4}}|\d\d){_TIME}",
    rf"{_DAY}\.{_MONTH}\.{_YEAR}{_TIME}",
    rf"{_WEEKDAY}{_DAY}[- ]{_NAMED_MONTH}[- ](?P<year>\d{{4}}|\d\d){_TIME}",
    rf"{_WEEKDAY}{_NAMED_MONTH} {_DAY},? {_YEAR}{_TIME}",
    rf"{_WEEKDAY}{_NAMED_MONTH} {_DAY} {_CLOCK} {_YEAR}",
)


def parse_timestamp(text: str) -> datetime:
    """The instant in UTC. A time that names no zone is taken to be in UTC."""
    try:
        return in_utc(_parse(" ".join(text.split())))
    except (ValueError, OverflowError):
        # Reading 31/01 the other way round would hide that 01/02 in the same file is misread.
        why = " (with slashes, the month comes first)" if re.match(r"\d\d/", text) else ""
        raise InputError(
            f"{text[:_LONGEST]!r} is not a timestamp{why}. A spreadsheet may have changed it: "
            "write it like 2026-01-31 09:00:00.000 +0000."
        ) from None


def in_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _parse(text: str) -> datetime:
    if len(text) > _LONGEST:
        raise ValueError(text)
    if not text[:9].isdigit():
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
    elif number := re.fullmatch(_NUMBER, text):
        return _from_epoch(int(number[1]), number[2] or "")
    for spelling in _SPELLINGS:
        if match := re.fullmatch(spelling, text, re.IGNORECASE):
            return _from_parts(match.groupdict(""))
    raise ValueError(text)


def _from_epoch(whole: int, fraction: str) -> datetime:
    """Seconds, or milli-, micro- or nanoseconds: Snowflake tells them apart by size alone."""
    per_second = 1
    while whole >= 31_536_000_000 * per_second:
        per_second *= 1000
    return _EPOCH + timedelta(microseconds=(whole * 10**6 + _micros(fraction)) // per_second)


def _from_parts(parts: dict[str, str]) -> datetime:
    year, month, hour = parts["year"], parts["month"], int(parts["hour"] or 0)
    if parts["half"]:
        if hour > 12:
            raise ValueError(hour)
        hour = hour % 12 + (12 if parts["half"].lower() == "p" else 0)
    return datetime(
        int(year) + (2000 if len(year) == 2 else 0),
        int(month) if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1,
        int(parts["day"]),
        hour,
        int(parts["minute"] or 0),
        int(parts["second"] or 0),
        _micros(parts["fraction"]),
        _zone(parts["zone"]),
    )


def _micros(fraction: str) -> int:
    return int(fraction[:6].ljust(6, "0"))


def _zone(text: str) -> tzinfo:
    if not text:
        return UTC
    if text.upper() in _ZONE_HOURS:
        return timezone(timedelta(hours=_ZONE_HOURS[text.upper()]))
    if offset := re.fullmatch(r"(?:UTC|GMT)? ?([+-])(\d\d?):?(\d\d)?", text, re.IGNORECASE):
        span = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(span if offset[1] == "+" else -span)
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(text)
    except (KeyError, OSError):
        raise ValueError(text) from None
