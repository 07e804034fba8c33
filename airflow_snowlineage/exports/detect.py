"""Tell an export's format from its first lines, and hand it to that format's reader."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.exports.boxed import read_boxed, split_boxed
from airflow_snowlineage.exports.delimited import read_delimited, split_header
from airflow_snowlineage.exports.json_values import read_bare, read_json
from airflow_snowlineage.exports.records import Broken, Layout, Record, is_chatter, stray
from airflow_snowlineage.exports.text import lines_of

FORMATS = ("json", "csv", "table", "value")

_HEAD_SIZE = 2**18
_HEAD_LINES = 300
_HEADER_SIZE = 2**14

_JSON = re.compile(r"\s*(?:\{|\[[\s\[]*(?:[{\]]|\Z))")
# The keys inside a cell are in camel case, and none is the name of a column.
_BARE = re.compile(
    r"""(?:\[\]\s+)*(?P<quote>")?\[?(?:\s|\\n)*\{(?:\s|\\n)*(?P<escape>\\|"(?="))?"
    (?:object(?:Name|Domain|Id)|columns|locations?|stageKind)\\?"+\s*:""",
    re.VERBOSE,
)
_BARE_COLUMN = "OBJECTS_MODIFIED"


def read_records(
    pieces: Iterable[str], layout: Layout, stated: str | None = None
) -> Iterator[Record | Broken]:
    """``stated`` is one of FORMATS, to rule the others out."""
    pieces = iter(pieces)
    head = ""
    for piece in pieces:
        head += piece
        if len(head) >= _HEAD_SIZE:
            break
    if not head.strip():
        raise InputError(f"the file is empty. {layout.fix}")
    allowed = {stated} if stated else set(FORMATS)
    lines = head.split("\n", _HEAD_LINES)[:_HEAD_LINES]

    # A drawn table goes first: the SQL echoed above it can look like the header of a CSV file.
    if "table" in allowed and any(layout.header(split_boxed(line)) for line in lines):
        return read_boxed(lines_of(chain([head], pieces)), layout)

    start = 0
    for number, line in enumerate(lines):
        rest = head[start:].lstrip(" \t")
        start += len(line) + 1
        if not line.strip():
            continue
        if "value" in allowed and _BARE_COLUMN in layout.columns:
            bare = _BARE.match(rest)
            if bare and bare["quote"] and bare["escape"] == '"':
                return read_delimited(chain([head], pieces), layout, _BARE_COLUMN)
            if bare or stated:
                values = read_bare(chain([rest], pieces), _BARE_COLUMN, number + 1)
                return chain(_titles(lines[:number]), values)
        if "json" in allowed and _JSON.match(rest):
            if rest.startswith("{"):  # JSON lines have no title, so text above them is a fault.
                return read_json(chain([head], pieces), layout)
            rows = read_json(chain([rest], pieces), layout, number + 1)
            return chain(_titles(lines[:number]), rows)
        if "csv" in allowed and layout.header(cells := _headings(line, layout)):
            under = head[start:].lstrip()
            is_pasted = len(cells) == 1 and not stated and (bare := _BARE.match(under))
            if not is_pasted or (bare and bare["quote"]):
                return read_delimited(chain([head], pieces), layout)
    raise InputError(_diagnosis(lines, layout, stated))


def no_column(missing: list[str], layout: Layout) -> str:
    return f"the export has no {' or '.join(missing)} column. {layout.fix}"


def _titles(lines: list[str]) -> Iterator[Broken]:
    for number, line in enumerate(lines, 1):
        yield from stray(number, line)


def _headings(line: str, layout: Layout) -> list[str]:
    return split_header(line, layout)[1] if len(line) < _HEADER_SIZE else []


def _diagnosis(lines: list[str], layout: Layout, stated: str | None) -> str:
    if stated:
        return f"found no {layout.view} rows in the format {stated!r}. Leave out --from."
    for line in lines:
        if "SQL compilation error" in line or re.match(r"\d{6} \(\w{5}\): ", line):
            return f"it holds an error from Snowflake, not rows: {line[:200]!r}. {layout.fix}"
    found = max((layout.places(_headings(line, layout)) for line in lines), key=len)
    if found:
        return no_column(layout.missing(found), layout)
    if all(is_chatter(line) for line in lines if line.strip()):
        return f"the export has no rows. {layout.when_empty}"
    names = " and ".join(layout.missing(()))
    return f"this is not JSON, nor CSV, TSV or a table with a header naming {names}. {layout.fix}"
