"""SQL as text: splitting scripts and filling in binds, which both come before parsing."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from itertools import count

import sqlglot
from sqlglot import exp

from airflow_snowlineage.sandbox.errors import compilation_error

_STRING = r"'(?:[^'\\]|\\.|'')*'|\$\$.*?\$\$"
_QUOTED = r'"(?:[^"]|"")*"'
_COMMENT = r"--[^\n]*|//[^\n]*|/\*.*?\*/"
_OPAQUE = rf"{_STRING}|{_QUOTED}|file://\S+"
_FLAGS = re.DOTALL | re.IGNORECASE

IDENTIFIER = rf"(?:{_QUOTED}|[\w$]+)"
NAME = rf"{IDENTIFIER}(?:\.{IDENTIFIER})*"
BLOCK_START = r"begin\b(?!\s*(?:;|$|(?:transaction|work|name)\b))"

_COMMENTS = re.compile(rf"({_OPAQUE})|{_COMMENT}", _FLAGS)
_STRUCTURE = re.compile(
    rf"{_OPAQUE}|{_COMMENT}|(?<![\w$.:])(?:(?P<open>{BLOCK_START}|case\b)|(?P<close>end\b))|(?P<stop>;)",
    _FLAGS,
)
_BINDS = re.compile(rf"{_OPAQUE}|(?P<next>\?)|(?<![\w$:\"\])])(?P<named>:\w+|\$[a-z_]\w*)", _FLAGS)
_IDENTIFIER_CALLS = re.compile(rf"{_OPAQUE}|\bidentifier\s*\(\s*(?P<name>{_STRING})\s*\)", _FLAGS)


def without_comments(sql: str) -> str:
    return _COMMENTS.sub(lambda match: match[1] or " ", sql).strip()


def split(script: str) -> list[str]:
    """Split at semicolons, keeping each BEGIN ... END block whole."""
    pieces, start, depth = [], 0, 0
    for match in _STRUCTURE.finditer(script):
        depth += {"open": 1, "close": -1}.get(match.lastgroup or "", 0)
        if match["stop"] and depth <= 0:
            pieces.append(script[start : match.start()])
            start, depth = match.end(), 0
    return [piece.strip() for piece in [*pieces, script[start:]] if without_comments(piece)]


def bind(sql: str, values: Mapping[str, str]) -> str:
    """Put literals for ``?``, ``:1``, ``:name`` and ``$name``; then unwrap ``IDENTIFIER('x')``."""
    positions = count(1)

    def literal(match: re.Match[str]) -> str:
        if match["next"]:
            return values.get(f":{next(positions)}", "?")
        return values.get(match["named"].upper(), match[0]) if match["named"] else match[0]

    bound = _BINDS.sub(literal, sql)
    return _IDENTIFIER_CALLS.sub(
        lambda match: unquote(match["name"]) if match["name"] else match[0], bound
    )


def quote(value: str) -> str:
    return exp.Literal.string(value).sql("snowflake")


def unquote(literal: str) -> str:
    return parse(literal).name


def parse(sql: str) -> exp.Expr:
    """Parse one statement, with identifiers in their resolved case."""
    try:
        tree = sqlglot.parse_one(sql, read="snowflake")
    except sqlglot.errors.SqlglotError as error:
        raise compilation_error(
            1003, "syntax error: " + re.sub(r"\x1b\[\dm", "", str(error))
        ) from None
    for identifier in tree.find_all(exp.Identifier):
        if not identifier.quoted:
            identifier.set("this", identifier.name.upper())
    return tree


def name_parts(name: str) -> tuple[str, ...]:
    parts = re.findall(IDENTIFIER, name)
    return tuple(
        part[1:-1].replace('""', '"') if part[0] == '"' else part.upper() for part in parts
    )


def display(*parts: str) -> str:
    """Join a name as ACCESS_HISTORY does: a part is quoted only when it must be."""
    return ".".join(
        part if re.fullmatch(r"[A-Z_][A-Z0-9_$]*", part) else '"' + part.replace('"', '""') + '"'
        for part in parts
    )


def bound_literal(kind: str, value: str | None) -> str:
    """Turn a value, as a driver sends it, into SQL."""
    if value is None:
        return "NULL"
    if kind in {"FIXED", "REAL", "BOOLEAN"}:
        return f"({value})" if str(value).startswith("-") else str(value)
    if kind == "BINARY":
        return f"TO_BINARY({quote(value)}, 'HEX')"
    if kind == "DATE" or kind.startswith("TIME"):
        ticks = int(value.split()[0])  # Milliseconds for a date, otherwise nanoseconds.
        microseconds = ticks * 1000 if kind == "DATE" else ticks // 1000
        moment = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)
        spellings = {
            "DATE": moment.date(),
            "TIME": moment.time(),
            "TIMESTAMP_NTZ": moment.replace(tzinfo=None),
        }
        return f"'{spellings.get(kind, moment)}'::{kind}"
    return quote(value)
