"""A row of ACCESS_HISTORY, typed, with its label and without the marks of a cut."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field

from airflow_snowlineage.errors import InputError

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


TAIL_LENGTH = 4000
"""How much of a query's text is searched. Snowflake strips leading comments, so marks come last."""


class Mark(NamedTuple):
    """If the text holds ``sign``, the label is ``name`` and what ``pattern`` captures."""

    name: str
    sign: str
    pattern: str | None = None


# The first that fits counts. Snowflake and Python apply the same patterns, so those keep to POSIX
# and use no backslash. None can match an email address.
MARKS = (
    Mark("dbt", '"dbt"', '"node_id": *"([^"@]{1,200})"'),
    Mark("Tableau dashboard", "tableau-query-origins", '"dashboard-luid": *"([0-9a-f-]{1,40})"'),
    Mark("Tableau workbook", "tableau-query-origins", '"workbook-luid": *"([0-9a-f-]{1,40})"'),
    Mark("Tableau", "tableau-query-origins"),
    Mark("Metabase dashboard", '"Metabase"', '"dashboardId": *([0-9]{1,20})'),
    Mark("Metabase question", '"Metabase"', '"cardId": *([0-9]{1,20})'),
    Mark("Metabase", '"client":"Metabase"'),
    Mark("Mode report", "modeanalytics.com/", "modeanalytics.com/[^/]+/reports/([0-9a-z]{1,40})"),
    Mark("Hex project", "-- Hex query metadata:", '"project_id": *"([0-9a-f-]{1,40})"'),
    Mark("Sigma workbook", "-- Sigma ", '"sourceUrl": *"[^"]*/workbook/([0-9A-Za-z_-]{1,200})'),
    Mark("Sigma", "-- Sigma Σ"),
    Mark("Lightdash dashboard", '"project_uuid"', '"dashboard_uuid": *"([0-9a-f-]{1,40})"'),
    Mark("Lightdash chart", '"project_uuid"', '"chart_uuid": *"([0-9a-f-]{1,40})"'),
    Mark("Looker", "-- Looker Query Context"),
    Mark("Power BI", '"PowerQuery":'),
)


def label_of(query_tag: str, query_text: str) -> str:
    """Such as ``dbt model.shop.orders``. Empty for a query with no known mark."""
    text = f"{query_tag} {query_text[-TAIL_LENGTH:]}"
    for mark in MARKS:
        if mark.sign in text:
            if mark.pattern is None:
                return mark.name
            if found := re.search(mark.pattern, text):
                return f"{mark.name} {found[1]}"
    return ""


MAX_CELL_LENGTH = 256 * 2**20
"""Twice the most that a VARIANT holds, to leave room for indentation."""

RecordedId = int | float | str | None


class Source(Struct, gc=False):
    """An entry of ``directSources`` or ``baseSources``."""

    name: str | None = field(default=None, name="objectName")
    domain: str | None = field(default=None, name="objectDomain")
    id: RecordedId = field(default=None, name="objectId")
    column: str | None = field(default=None, name="columnName")


class RecordedColumn(Struct, gc=False):
    """A column that was read or written. A list of sources is None when its key is absent."""

    name: str | None = field(default=None, name="columnName")
    id: RecordedId = field(default=None, name="columnId")
    direct: list[Source] | None = field(default=None, name="directSources")
    base: list[Source] | None = field(default=None, name="baseSources")


class RecordedObject(Struct, gc=False):
    """An entry of OBJECTS_MODIFIED, or of either list of objects accessed."""

    name: str | None = field(default=None, name="objectName")
    domain: str | None = field(default=None, name="objectDomain")
    id: RecordedId = field(default=None, name="objectId")
    columns: list[RecordedColumn] | None = None
    location: str | None = None
    locations: list[str] | str | None = None


class RecordedDdl(Struct):
    """OBJECT_MODIFIED_BY_DDL. Its properties differ by format, so they stay untyped."""

    name: str | None = field(default=None, name="objectName")
    domain: str | None = field(default=None, name="objectDomain")
    id: RecordedId = field(default=None, name="objectId")
    operation: str | None = field(default=None, name="operationType")
    properties: Any = None


class Counts(NamedTuple):
    """The rows that one statement changed."""

    inserted: int
    updated: int
    deleted: int

    @classmethod
    def parse(cls, text: str | None) -> Counts | None:
        return cls(*map(int, text.split())) if text else None

    def __str__(self) -> str:
        return " ".join(map(str, self))


class Row(Struct, gc=False):
    query_id: str = ""
    at: datetime | None = None
    parent_query_id: str | None = None
    root_query_id: str | None = None
    modified: list[RecordedObject] = []
    direct_accessed: list[RecordedObject] | None = None
    """None when the export left the column out."""
    base_accessed: list[RecordedObject] | None = None
    ddl: RecordedDdl | None = None
    truncated: bool = False
    """It was found to be cut short, and what was cut is left out. See :func:`without_cuts`."""
    # Hints from QUERY_HISTORY, which ACCESS_HISTORY alone does not give.
    query_type: str = ""
    is_overwrite: bool = False
    is_temporary: bool = False
    counts: Counts | None = None
    milliseconds: int = 0
    text: str = ""
    """Its SQL, if an export has that. It is never stored."""
    session_id: str = ""
    user: str = ""
    role: str = ""
    label: str = ""
    """The dbt model or the dashboard that the query names."""
    tag_token: str = ""
    tag_task: str = ""
    """The task instance that its query tag names, which anyone could have written."""


JSON_COLUMNS = (
    "OBJECTS_MODIFIED",
    "DIRECT_OBJECTS_ACCESSED",
    "BASE_OBJECTS_ACCESSED",
    "OBJECT_MODIFIED_BY_DDL",
)
_decode_objects = msgspec.json.Decoder(list[RecordedObject] | None).decode
_decode_ddl = msgspec.json.Decoder(RecordedDdl | None).decode
_LONGEST_STATEMENT = timedelta(days=7)
_NULLS = frozenset({"", "NULL", "\\N", "NONE"})
_TRUE = frozenset({"TRUE", "T", "1", "YES", "Y"})
_TAG_KEYS = re.compile(r'"snowlineage(_task)?" *: *"([^"]+)"')


def _number(value: object) -> int | None:
    """A spreadsheet may have added commas or a decimal point."""
    if value is None or not (match := _WHOLE_NUMBER.fullmatch(_word(value).replace(",", ""))):
        return None
    return int(match[1])


_WHOLE_NUMBER = re.compile(r"([0-9]{1,15})(\.0*)?")


def parse_row(values: Mapping[str, object]) -> Row:
    """Type a row whose keys are in upper case. Raises InputError when a value is broken."""
    get = values.get
    at = get("QUERY_START_TIME")
    if at is not None and not (isinstance(at, datetime) and at.tzinfo):
        raise InputError(f"QUERY_START_TIME is {at!r}. It must be a time with a time zone.")
    row = Row(_word(get("QUERY_ID")), at)
    cells = tuple(map(get, JSON_COLUMNS))
    if not _read_plain_json(row, cells):
        _read_any_json(row, cells)
    if parent := get("PARENT_QUERY_ID"):
        row.parent_query_id = _word(parent) or None
    if root := get("ROOT_QUERY_ID"):
        row.root_query_id = _word(root) or None
    if query_type := get("QUERY_TYPE"):
        row.query_type = _word(query_type).upper()
    if overwrite := get("IS_OVERWRITE"):
        row.is_overwrite = _word(overwrite).upper() in _TRUE
    if temporary := get("IS_TEMPORARY"):
        row.is_temporary = _word(temporary).upper() in _TRUE
    if session := get("SESSION_ID"):
        row.session_id = _word(session)
    if user := get("USER_NAME"):
        row.user = _word(user)
    if role := get("ROLE_NAME"):
        row.role = _word(role)
    numbers = [_number(get(name)) for name in ("ROWS_INSERTED", "ROWS_UPDATED", "ROWS_DELETED")]
    if numbers[0] is not None or any(numbers):
        row.counts = Counts(*(number or 0 for number in numbers))
    ended = get("END_TIME")
    if at and isinstance(ended, datetime) and at < ended < at + _LONGEST_STATEMENT:
        row.milliseconds = (ended - at) // timedelta(milliseconds=1)
    if text := get("QUERY_TEXT"):
        row.text = _word(text)
    if label := get("LABEL"):
        row.label = _word(label)
    elif get("QUERY_TAG") or get("QUERY_TEXT"):
        row.label = label_of(_word(get("QUERY_TAG")), _word(get("QUERY_TEXT")))
    if task := get("TAG_TASK"):
        row.tag_token, row.tag_task = _word(get("TAG_TOKEN")), _word(task)
    elif tag := get("QUERY_TAG"):
        keys = dict(_TAG_KEYS.findall(_word(tag)))
        row.tag_token, row.tag_task = keys.get("", ""), keys.get("_task", "")
    return row


def without_cuts(row: Row) -> Row | None:
    """The row less what Snowflake cut from it, or None if it only looked that way."""
    mended = msgspec.structs.replace(row)
    cells = row.modified, row.direct_accessed, row.base_accessed, row.ddl
    _read_any_json(mended, cells)
    return mended if mended.truncated else None


def _read_plain_json(row: Row, cells: tuple[Any, ...]) -> bool:
    """The fast way, for sound JSON text. False leaves the row to the thorough way."""
    modified, direct, base, ddl = cells
    try:
        for cell in cells:
            if cell is not None and cell != "" and not 0 < len(cell) <= MAX_CELL_LENGTH:
                return False
        row.modified = (modified and _decode_objects(modified)) or []
        row.direct_accessed = row.base_accessed = _decode_objects(direct) if direct else None
        # Without views the two lists are the same, and comparing is far cheaper than decoding.
        if base != direct:
            row.base_accessed = _decode_objects(base) if base else None
        row.ddl = _decode_ddl(ddl) if ddl else None
    except (msgspec.MsgspecError, RecursionError, UnicodeError, TypeError):
        return False
    return True


def _read_any_json(row: Row, cells: tuple[Any, ...]) -> None:
    parsed = list(map(_parsed, JSON_COLUMNS, cells))
    row.truncated = remove_cuts(parsed)
    modified, direct, base, row.ddl = map(_typed, JSON_COLUMNS, parsed)
    row.modified, row.direct_accessed = modified or [], direct
    row.base_accessed = direct if base == direct else base


def _parsed(name: str, cell: object) -> Any:
    """A copy of the cell as lists and dicts. JSON inside a JSON export needs a second parse."""
    try:
        if not isinstance(cell, str | bytes | msgspec.Raw):
            cell = msgspec.json.encode(cell)
        while isinstance(cell, str | bytes | msgspec.Raw):
            if len(cell) > MAX_CELL_LENGTH:
                raise InputError(
                    f"{name} is over {MAX_CELL_LENGTH >> 20} MB, which is more than Snowflake "
                    "writes. Check the file's quoting."
                )
            if len(cell) < 64 and _word(cell) in ("", MARK):
                return _word(cell) or None
            cell = msgspec.json.decode(cell)
    except RecursionError:
        raise InputError(f"{name} is nested deeper than any row that Snowflake writes.") from None
    except (msgspec.MsgspecError, UnicodeError, TypeError) as error:
        raise _broken(name, error) from None
    return cell


def _typed(name: str, value: Any) -> Any:
    try:
        if name == "OBJECT_MODIFIED_BY_DDL":
            return None if value == [] else msgspec.convert(value, RecordedDdl | None)
        return msgspec.convert(value, list[RecordedObject] | None)
    except msgspec.ValidationError as error:
        raise _broken(name, error) from None


def _broken(name: str, error: Exception) -> InputError:
    return InputError(
        f"{name} is not as Snowflake writes it ({error}). Export the whole value again."
    )


def object_id(recorded: object) -> int:
    """An ID as a number, whichever way it was spelled. 0 means that it is not known."""
    try:
        number = int(recorded)  # type: ignore[call-overload]
    except (TypeError, ValueError, OverflowError):
        return 0
    return number if -1 <= number < 2**63 else 0


def _word(cell: object) -> str:
    """A cell as text, with every spelling of NULL as the empty string."""
    if type(cell) is not str and isinstance(cell, bytes | msgspec.Raw):
        cell = bytes(cell).decode(errors="replace")
    text = str(cell).strip()
    return "" if len(text) < 5 and text.upper() in _NULLS else text
