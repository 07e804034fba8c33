"""One row of ACCESS_HISTORY, typed. Every key is optional, and unknown keys are ignored."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct, field

from airflow_snowlineage.errors import InputError

TRUNCATED = "TRUNCATED"
"""What Snowflake leaves in place of a string, list or map when a row is too large."""

MAX_CELL_LENGTH = 256 * 2**20
"""Twice the most that a VARIANT holds, to leave room for indentation."""

RecordedId = int | str | None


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
    direct: list[Source] | str | None = field(default=None, name="directSources")
    base: list[Source] | str | None = field(default=None, name="baseSources")


class RecordedObject(Struct, gc=False):
    """An entry of OBJECTS_MODIFIED, or of either list of objects accessed."""

    name: str | None = field(default=None, name="objectName")
    domain: str | None = field(default=None, name="objectDomain")
    id: RecordedId = field(default=None, name="objectId")
    columns: list[RecordedColumn] | str | None = None
    location: str | None = None
    locations: list[str] | str | None = None


class RecordedDdl(Struct):
    """OBJECT_MODIFIED_BY_DDL. Its properties differ by format, so they stay untyped."""

    name: str | None = field(default=None, name="objectName")
    domain: str | None = field(default=None, name="objectDomain")
    id: RecordedId = field(default=None, name="objectId")
    operation: str | None = field(default=None, name="operationType")
    properties: Any = None


class Row(Struct):
    query_id: str = ""
    at: datetime | None = None
    parent_query_id: str | None = None
    root_query_id: str | None = None
    modified: list[RecordedObject] = []
    direct_accessed: list[RecordedObject] | None = None
    """None when the export left the column out."""
    base_accessed: list[RecordedObject] | None = None
    ddl: RecordedDdl | None = None
    # Hints from QUERY_HISTORY, which ACCESS_HISTORY alone does not give.
    query_type: str = ""
    is_overwrite: bool = False
    is_temporary: bool = False
    session_id: str = ""


_Value = TypeVar("_Value")


class _JsonColumn(Generic[_Value]):
    """Reads a JSON column from text, from bytes, or from what another parser made of it."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind | str | None
        self._decode = msgspec.json.Decoder(self._kind).decode

    def read(self, name: str, cell: object) -> _Value | None:
        try:
            if cell is not None and not isinstance(cell, str | bytes | msgspec.Raw):
                cell = msgspec.convert(cell, self._kind)
            # JSON inside a JSON export is a string, and needs a second parse.
            while isinstance(cell, str | bytes | msgspec.Raw):
                cell = self._parse(name, cell)
        except RecursionError:
            raise InputError(f"{name} is nested deeper than any row of Snowflake's.") from None
        except (msgspec.MsgspecError, UnicodeError) as error:
            raise InputError(
                f"{name} is not as Snowflake writes it ({error}). Export the whole value again."
            ) from None
        return cell  # type: ignore[return-value]

    def _parse(self, name: str, text: str | bytes | msgspec.Raw) -> object:
        if len(text) > MAX_CELL_LENGTH:
            raise InputError(
                f"{name} is over {MAX_CELL_LENGTH >> 20} MB, which is more than Snowflake writes. "
                "Check the file's quoting."
            )
        if len(text) < 16 and _text(text).upper() in _NULLS:
            return None
        return self._decode(text)


_OBJECTS = _JsonColumn[list[RecordedObject]](list[RecordedObject])
_DDL = _JsonColumn[RecordedDdl](RecordedDdl)
_NULLS = frozenset({"", "NULL", "\\N", "NONE"})
_TRUE = frozenset({"TRUE", "T", "1", "YES", "Y"})


def parse_row(values: Mapping[str, object]) -> Row:
    """Type a row whose keys are in upper case. Raises InputError when a value is broken."""
    get = values.get
    at = get("QUERY_START_TIME")
    if at is not None and not (isinstance(at, datetime) and at.tzinfo):
        raise InputError(f"QUERY_START_TIME is {at!r}. It must be a time with a time zone.")
    direct_cell, base_cell = get("DIRECT_OBJECTS_ACCESSED"), get("BASE_OBJECTS_ACCESSED")
    direct = _OBJECTS.read("DIRECT_OBJECTS_ACCESSED", direct_cell)
    # Without views the two lists are the same, and comparing is far cheaper than decoding.
    same = direct_cell == base_cell
    return Row(
        query_id=_word(get("QUERY_ID")),
        at=at,
        parent_query_id=_word(get("PARENT_QUERY_ID")) or None,
        root_query_id=_word(get("ROOT_QUERY_ID")) or None,
        modified=_OBJECTS.read("OBJECTS_MODIFIED", get("OBJECTS_MODIFIED")) or [],
        direct_accessed=direct,
        base_accessed=direct if same else _OBJECTS.read("BASE_OBJECTS_ACCESSED", base_cell),
        ddl=_DDL.read("OBJECT_MODIFIED_BY_DDL", get("OBJECT_MODIFIED_BY_DDL")),
        query_type=_word(get("QUERY_TYPE")).upper(),
        is_overwrite=_word(get("IS_OVERWRITE")).upper() in _TRUE,
        is_temporary=_word(get("IS_TEMPORARY")).upper() in _TRUE,
        session_id=_word(get("SESSION_ID")),
    )


def object_id(recorded: object) -> int:
    """An ID as a number, whichever way it was spelled. 0 means that it is not known."""
    try:
        number = int(recorded)  # type: ignore[call-overload]
    except (TypeError, ValueError, OverflowError):
        return 0
    return number if -1 <= number < 2**63 else 0


def _word(cell: object) -> str:
    if cell is None:
        return ""
    text = _text(cell)
    return "" if len(text) < 5 and text.upper() in _NULLS else text


def _text(cell: object) -> str:
    if isinstance(cell, bytes | msgspec.Raw):
        return bytes(cell).decode(errors="replace").strip()
    return str(cell).strip()
