"""Full names, as production spells them, for the names in changed SQL."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from airflow_snowlineage.changes.model import Schemas
from airflow_snowlineage.changes.scripts import TEMPLATE
from airflow_snowlineage.errors import InputError, NotUnderstood
from airflow_snowlineage.lineage.model import Dataset, resolve_name, spell_parts

Name = tuple[str, ...]


class Renaming:
    """Turns the names of a CI schema into production's.

    :param rules: Each is ``FROM=TO``: two databases, or two schemas with their databases. A ``*``
        in a part of FROM matches any text, and a ``*`` in the same part of TO repeats it.
    """

    def __init__(self, rules: Sequence[str] = ()) -> None:
        self._rules = [_parse_rule(rule) for rule in rules]

    def __call__(self, name: Name) -> Name:
        for patterns, replacements in self._rules:
            matches = [each.fullmatch(part) for each, part in zip(patterns, name, strict=False)]
            if len(found := [match for match in matches if match]) == len(patterns):
                start = (
                    part.replace("*", "".join(match.groups()))
                    for part, match in zip(replacements, found, strict=True)
                )
                return (*start, *name[len(patterns) :])
        return name


def _parse_rule(rule: str) -> tuple[list[re.Pattern[str]], Name]:
    left, _, right = rule.partition("=")
    old, new = (resolve_name(side) if side.strip() else () for side in (left, right))
    if not 1 <= len(old) == len(new) <= 2:
        raise InputError(
            f"{rule!r} does not map one database or schema to another. "
            "Write CI_DB=PROD_DB or CI_DB.SCHEMA=PROD_DB.SCHEMA."
        )
    return [re.compile(re.escape(part).replace(r"\*", "(.*)", 1)) for part in old], new


class Warehouse(NamedTuple):
    """What changed SQL would run against."""

    schemas: Schemas
    types: Mapping[Dataset, Mapping[str, str]] = {}
    """The columns' types, where they are known."""
    renaming: Renaming = Renaming()
    current: Name = ()
    """The schema in which each file starts."""


def to_schema(text: str | None) -> Name:
    name = resolve_name(text) if text else ()
    if text and len(name) != 2:
        raise InputError(f"{text!r} is not the full name of a schema. Write DB.SCHEMA.")
    return name


def qualified(name: Name, current: Name, length: int = 3) -> Name:
    """Fill in the current database and schema. ``length`` is 2 for a schema, 1 for a database."""
    if any(TEMPLATE in part.upper() for part in name):
        raise NotUnderstood("a name comes from a template. Give its text with --var")
    missing = length - len(name)
    if missing < 0:
        raise NotUnderstood(f"{spell_parts(name)} has too many parts")
    if missing > len(current):
        raise NotUnderstood(f"{spell_parts(name)} is not a full name. Give --schema DB.SCHEMA")
    return (*current[:missing], *name)
