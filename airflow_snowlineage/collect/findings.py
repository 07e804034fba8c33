"""What a check of the set-up found."""

from __future__ import annotations

from enum import StrEnum

from msgspec import Struct


class Level(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"


class Finding(Struct, frozen=True):
    title: str
    """What was checked, in a word or two."""
    level: Level
    detail: str = ""
    fix: str = ""
    """What to do, ready to paste where it can be. May span lines."""
