"""Read an exported file: detect its format, parse its rows, and report every row that is lost."""

from __future__ import annotations

import errno
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeVar

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.exports.json_values import read_json, read_pasted_values
from airflow_snowlineage.exports.records import (
    NOT_TEXT,
    Broken,
    Layout,
    Problem,
    Record,
    check_title,
    is_client_message,
)
from airflow_snowlineage.exports.tables import (
    read_delimited,
    read_snowsql_table,
    split_header,
    split_snowsql_line,
)
from airflow_snowlineage.exports.text import UNDECODED, Text, lines_of
from airflow_snowlineage.history.tags import parse_policy, parse_tag
from airflow_snowlineage.history.timestamps import parse_timestamp
from airflow_snowlineage.lineage.rows import JSON_COLUMNS, Row, parse_row

if TYPE_CHECKING:
    from airflow_snowlineage.lineage.usage import MaskingPolicy, Tag
    from airflow_snowlineage.lineage.views import Views

FORMATS = ("json", "csv", "table", "value")

_HEAD_SIZE = 2**18
_HEAD_LINES = 300
_HEADER_SIZE = 2**14

_JSON = re.compile(r"\s*(?:\{|\[[\s\[]*(?:[{\]]|\Z))")
# The keys inside a cell are in camel case, and none is the name of a column.
_PASTED = re.compile(
    r"""(?:\[\]\s+)*(?P<quote>")?\[?(?:\s|\\n)*\{(?:\s|\\n)*(?P<escape>\\|"(?="))?"
    (?:object(?:Name|Domain|Id)|columns|locations?|stageKind)\\?"+\s*:""",
    re.VERBOSE,
)
_PASTED_COLUMN = "OBJECTS_MODIFIED"

_Row = TypeVar("_Row")

# Problems wait until a row proves the file usable, so that the wrong file gets a single message.
_MAX_WAITING_PROBLEMS = 10_000

ACCESS_HISTORY = Layout(
    "ACCESS_HISTORY",
    needs=[("OBJECTS_MODIFIED", "OBJECT_MODIFIED_BY_DDL")],
    json_columns=JSON_COLUMNS,
    columns=(
        "QUERY_ID",
        "QUERY_START_TIME",
        "PARENT_QUERY_ID",
        "ROOT_QUERY_ID",
        "QUERY_TYPE",
        "IS_OVERWRITE",
        "IS_TEMPORARY",
        "SESSION_ID",
        "ROWS_INSERTED",
        "ROWS_UPDATED",
        "ROWS_DELETED",
        "END_TIME",
    ),
    optional_text=(
        "USER_NAME",
        "ROLE_NAME",
        "LABEL",
        "TAG_TOKEN",
        "TAG_TASK",
        "QUERY_TAG",
        "QUERY_TEXT",
    ),
    command="snowlineage query",
    when_empty="Export a longer time: ACCESS_HISTORY lags by up to three hours, and stays empty "
    "below Enterprise Edition.",
)
TAG_REFERENCES = Layout(
    "TAG_REFERENCES",
    needs=[("TAG_NAME",), ("OBJECT_DATABASE",), ("OBJECT_NAME",), ("COLUMN_NAME",)],
    columns=("TAG_DATABASE", "TAG_SCHEMA", "DOMAIN", "OBJECT_SCHEMA", "OBJECT_DELETED"),
    long_columns=("TAG_VALUE",),
    command="snowlineage query tags",
    when_empty="If the account has no tags, leave out --tags.",
)
POLICY_REFERENCES = Layout(
    "POLICY_REFERENCES",
    needs=[("POLICY_NAME",), ("POLICY_KIND",), ("REF_ENTITY_NAME",), ("REF_COLUMN_NAME",)],
    columns=("POLICY_DB", "POLICY_SCHEMA", "POLICY_STATUS", "REF_DATABASE_NAME", "REF_SCHEMA_NAME"),
    command="snowlineage query policies",
    when_empty="If the account has no masking policies, leave out --policies.",
)

_NAME = ("TABLE_CATALOG", "TABLE_SCHEMA", "TABLE_NAME")
_TIMES = ("CREATED", "LAST_ALTERED", "LAST_DDL", "DELETED")
_NUMBERS = ("TABLE_ID", "ORDINAL_POSITION")
OBJECT_DEPENDENCIES = Layout(
    "OBJECT_DEPENDENCIES",
    needs=[
        (f"{side}_{part}",)
        for side in ("REFERENCING", "REFERENCED")
        for part in ("DATABASE", "SCHEMA", "OBJECT_NAME", "OBJECT_DOMAIN")
    ],
    columns=("REFERENCING_OBJECT_ID",),
    command="snowlineage query dependencies",
    when_empty="If the account has no dependencies, leave out --dependencies.",
)

VIEWS = Layout(
    "VIEWS",
    needs=[(column,) for column in (*_NAME, "VIEW_DEFINITION", "CREATED")],
    columns=("TABLE_ID", *_TIMES),
    long_columns=("VIEW_DEFINITION",),
    command="snowlineage query views",
)
COLUMNS = Layout(
    "COLUMNS",
    needs=[(column,) for column in (*_NAME, "COLUMN_NAME", "ORDINAL_POSITION")],
    columns=("TABLE_ID", "DATA_TYPE", "DELETED"),
    optional_text=("COMMENT",),
    command="snowlineage query columns",
)

# As a spreadsheet may write a whole number: in groups of three, or with a fraction of zero.
_WHOLE_NUMBER = re.compile(r"\+?(\d{1,3}(?:[,.'\s\u2019]\d{3}){1,6}|\d{1,19})(?:[.,]0{1,2})?")


class Export(NamedTuple):
    """A file to read. The name ``-`` stands for standard input."""

    path: str | Path
    format: str | None = None
    encoding: str | None = None
    on_read: Callable[[int], None] | None = None
    """A callback that gets the size of each block that is read, to show progress."""

    @property
    def name(self) -> str:
        return "standard input" if self.path == "-" else str(self.path)


def read_rows(export: Export, on_problem: Callable[[Problem], None]) -> Iterator[Row]:
    """Yield each row that can be read. Raises InputError for a file that has none."""
    return read_export(export, ACCESS_HISTORY, _parse_access, on_problem)


def read_tags(export: Export, on_problem: Callable[[Problem], None]) -> list[Tag]:
    return list(filter(None, read_export(export, TAG_REFERENCES, parse_tag, on_problem)))


def read_policies(export: Export, on_problem: Callable[[Problem], None]) -> list[MaskingPolicy]:
    return list(filter(None, read_export(export, POLICY_REFERENCES, parse_policy, on_problem)))


def read_dependencies(
    export: Export, on_problem: Callable[[Problem], None]
) -> list[dict[str, Any]]:
    def parse(cells: Mapping[str, str | bytes | None]) -> dict[str, Any]:
        for (column,) in OBJECT_DEPENDENCIES.needs:
            if not isinstance(cells.get(column), str) and "OBJECT" in column:
                raise InputError(f"the row has no {column}.")
        return dict(cells)

    return list(read_export(export, OBJECT_DEPENDENCIES, parse, on_problem))


def read_views(
    views: Export | None, columns: Export | None, on_problem: Callable[[Problem], None]
) -> Views:
    """Read view definitions and ordered columns."""
    from airflow_snowlineage.lineage.views import Views

    def rows(export: Export | None, layout: Layout) -> Iterable[dict[str, object]]:
        if export is None:
            return ()
        return read_export(
            export, layout, lambda cells: _parse_definition(cells, layout), on_problem
        )

    return Views(rows(views, VIEWS), rows(columns, COLUMNS))


def open_export(export: Export) -> AbstractContextManager[BinaryIO]:
    if export.path == "-":
        return nullcontext(sys.stdin.buffer)
    try:
        return Path(export.path).open("rb")
    except OSError as error:
        if Path(export.path).is_dir():
            advice = f"this is a folder. Name the files in it, as in {Path(export.path) / '*.csv'}"
        elif error.errno == errno.ENOENT:
            advice = "there is no such file. Check the path, or use - for standard input."
        else:
            advice = f"{error.strerror}. Check the path and the file's permissions."
        raise InputError(f"{export.name}: {advice}") from None


def read_export(
    export: Export,
    layout: Layout,
    parse: Callable[[Mapping[str, str | bytes | None]], _Row],
    on_problem: Callable[[Problem], None],
) -> Iterator[_Row]:
    """Parse each record. Raises InputError when the file has no usable row at all."""
    waiting: list[Problem] = []
    seen: set[str] = set()
    needed = layout.missing(())
    is_usable = False
    for record in _records(export, layout):
        try:
            if isinstance(record, Broken):
                raise InputError(record.reason)
            if not is_usable:
                # A column that stands in for the one needed counts only once it holds something.
                seen.update(name for name, cell in record.values.items() if cell or name in needed)
            _check_text(record, layout)
            row = parse(record.values)
        except InputError as error:
            problem = Problem(export.name, record.line, str(error))
            if is_usable:
                on_problem(problem)
                continue
            waiting.append(problem)
            if len(waiting) == _MAX_WAITING_PROBLEMS:
                break
        else:
            if not is_usable and not layout.missing(seen):
                is_usable = True
                for problem in waiting:
                    on_problem(problem)
            yield row
    if not is_usable:
        raise InputError(f"{export.name}: {_why_unusable(layout, seen, waiting)}")


def _records(export: Export, layout: Layout) -> Iterator[Record | Broken]:
    with open_export(export) as file:
        text = Text(file, export.encoding, export.on_read)
        try:
            yield from _read_any_format(text, layout, export.format)
        except InputError as error:
            cause = text.damage.reason if text.damage else error
            raise InputError(f"{export.name}: {cause}") from None
        if text.damage:
            yield text.damage


def _check_text(record: Record, layout: Layout) -> None:
    if not record.values:
        raise InputError(_no_column(layout.missing(()), layout))
    for column, value in record.values.items():
        if value is not None and not value.isascii():
            text = value if isinstance(value, str) else value.decode(errors="surrogateescape")
            if UNDECODED.search(text):
                if column not in layout.optional_text:
                    raise InputError(NOT_TEXT)
                record.values[column] = text.encode(errors="replace").decode()


def _why_unusable(layout: Layout, seen: set[str], problems: list[Problem]) -> str:
    if seen and (missing := layout.missing(seen)):
        return _no_column(missing, layout)
    if not problems:
        return f"the export has no rows. {layout.when_empty}"
    first = problems[0]
    advice = "" if layout.fix in first.reason else f" {layout.fix}"
    return f"no row could be read. At line {first.line}: {first.reason.rstrip('.')}.{advice}"


def _read_any_format(
    pieces: Iterable[str], layout: Layout, stated: str | None = None
) -> Iterator[Record | Broken]:
    """Detect the format from the first lines and read it. ``stated`` rules the others out."""
    pieces = iter(pieces)
    head = ""
    for piece in pieces:
        head += piece
        if len(head) >= _HEAD_SIZE:
            break
    head = head.lstrip("\ufeff")
    if not head.strip():
        raise InputError(f"the file is empty. {layout.fix}")
    allowed = {stated} if stated else set(FORMATS)
    lines = head.split("\n", _HEAD_LINES)[:_HEAD_LINES]

    # A SnowSQL table goes first: the SQL echoed above it can look like the header of a CSV file.
    if "table" in allowed and any(layout.header(split_snowsql_line(line)) for line in lines):
        return read_snowsql_table(lines_of(chain([head], pieces)), layout)

    start = 0
    for number, line in enumerate(lines):
        rest = head[start:].lstrip(" \t")
        start += len(line) + 1
        if not line.strip():
            continue
        if "value" in allowed and _PASTED_COLUMN in layout.columns:
            pasted = _PASTED.match(rest)
            if pasted and pasted["quote"] and pasted["escape"] == '"':
                return read_delimited(chain([head], pieces), layout, _PASTED_COLUMN)
            if pasted or stated:
                values = read_pasted_values(chain([rest], pieces), _PASTED_COLUMN, number + 1)
                return chain(_titles(lines[:number]), values)
        if "json" in allowed and _JSON.match(rest):
            if rest.startswith("{"):  # JSON lines have no title, so text above them is a fault.
                return read_json(chain([head], pieces), layout)
            rows = read_json(chain([rest], pieces), layout, number + 1)
            return chain(_titles(lines[:number]), rows)
        if "csv" in allowed and layout.header(cells := _headings(line, layout)):
            under = head[start:].lstrip()
            is_pasted = len(cells) == 1 and not stated and (pasted := _PASTED.match(under))
            if not is_pasted or (pasted and pasted["quote"]):
                return read_delimited(chain([head], pieces), layout)
    raise InputError(_diagnosis(lines, layout, stated))


def _no_column(missing: list[str], layout: Layout) -> str:
    return f"the export has no {' or '.join(missing)} column. {layout.fix}"


def _titles(lines: list[str]) -> Iterator[Broken]:
    for number, line in enumerate(lines, 1):
        yield from check_title(number, line)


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
        return _no_column(layout.missing(found), layout)
    if all(is_client_message(line) for line in lines if line.strip()):
        return f"the export has no rows. {layout.when_empty}"
    names = " and ".join(layout.missing(()))
    return (
        f"this is not JSON, nor CSV, TSV or a table with a header naming {names}. "
        f"If it is a workbook, save it as CSV; if an archive, unpack it. {layout.fix}"
    )


def _parse_access(cells: Mapping[str, str | bytes | None]) -> Row:
    values: dict[str, object] = dict(cells)
    if started := cells.get("QUERY_START_TIME"):
        values["QUERY_START_TIME"] = parse_timestamp(str(started))
    if ended := cells.get("END_TIME"):
        with suppress(InputError):  # The row's lineage does not depend on it.
            values["END_TIME"] = parse_timestamp(str(ended))
    return parse_row(values)


def _parse_definition(cells: Mapping[str, str | bytes | None], layout: Layout) -> dict[str, object]:
    values: dict[str, object] = {}
    for column, cell in cells.items():
        if isinstance(cell, bytes):
            raise InputError(f"{column} holds an array or an object, not text.")
        if cell is None:
            continue
        if column in _TIMES:
            values[column] = parse_timestamp(cell)
        elif column in _NUMBERS:
            values[column] = _whole_number(column, cell)
        else:
            values[column] = cell
    # Snowflake itself leaves a definition out when the role may not see it.
    if missing := layout.missing([*values, "VIEW_DEFINITION"]):
        raise InputError(f"the row has no {missing[0]}.")
    return values


def _whole_number(column: str, text: str) -> int:
    # An exponent rounds a long ID away, but leaves a small number whole.
    if re.fullmatch(r"\d(\.\d+)?[eE]\+?0?[0-2]", text) and float(text).is_integer():
        return int(float(text))
    if not (match := _WHOLE_NUMBER.fullmatch(text)):
        raise InputError(
            f"{column} is {text[:40]!r}, not a whole number. A spreadsheet may have changed it."
        )
    return int(re.sub(r"\D", "", match[1]))
