"""Snowflake cuts an oversized row, leaving -1 for a number and "TRUNCATED" for anything else."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

MARK = "TRUNCATED"

_LISTS = ("columns", "directSources", "baseSources", "locations")
_CUT_IDS = (-1, "-1", MARK)


def remove_cuts(values: list[Any]) -> bool:
    """Take the marks out of one row's parsed JSON columns, in place. True if there were any.

    A column may really be called TRUNCATED. Its ID tells, but a source has none, so a source of
    that name is believed only in a row that lists such a column and has no other mark.
    """
    entries = list(_entries(values))
    cut = any(map(_is_marked, values)) or any(map(_has_mark, entries))
    namesakes = [entry for entry in entries if entry.get("columnName") == MARK]
    if not cut and (not namesakes or any(entry.get("columnId") for entry in namesakes)):
        return False
    for position, value in enumerate(values):
        values[position] = _mended(value)
    for entry in entries:
        entry.update({key: _mended(entry[key]) for key in _LISTS if key in entry})
        entry.update({key: None for key in ("objectDomain", "location") if entry.get(key) == MARK})
    return True


def _entries(values: list[Any]) -> Iterator[dict[str, Any]]:
    """Every object, column and source."""
    waiting = list(values)
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            yield value
            waiting += [value.get(key) for key in _LISTS]


def _has_mark(entry: dict[str, Any]) -> bool:
    texts = [entry.get(key) for key in ("objectName", "objectDomain", "location", *_LISTS)]
    return (
        any(map(_is_marked, texts))
        or entry.get("objectId") in _CUT_IDS
        or entry.get("columnId") in _CUT_IDS
    )


def _is_marked(value: Any) -> bool:
    return value == MARK or (isinstance(value, list) and MARK in value)


def _mended(value: Any) -> Any:
    if value == MARK:
        return []
    return [item for item in value if not _is_cut(item)] if isinstance(value, list) else value


def _is_cut(item: Any) -> bool:
    if not isinstance(item, dict):
        return bool(item == MARK)
    if item.get("columnName") == MARK:
        return item.get("columnId") in (None, *_CUT_IDS)
    return item.get("objectName") == MARK
