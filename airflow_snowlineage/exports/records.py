"""The records, problems and column names that the readers of all formats share."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from airflow_snowlineage.errors import InputError

MAX_ROW_SIZE = 256 * 2**20
"""Twice the largest value that Snowflake can hold."""

NOT_TEXT = "it is not valid text. Save the file as UTF-8, or name its encoding with --encoding."


class Record(NamedTuple):
    line: int
    values: dict[str, str | bytes | None]
    """The wanted columns. Bytes are the JSON of an array or an object, not yet decoded."""


class Broken(NamedTuple):
    """A stretch of a file that is no record."""

    line: int
    reason: str


class Problem(NamedTuple):
    """A row that was left out, and why."""

    file: str
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.file}: line {self.line}: {self.reason}"


class Layout:
    """The columns that are read from one kind of export."""

    def __init__(
        self,
        view: str,
        *,
        columns: Iterable[str],
        needs: Iterable[tuple[str, ...]],
        command: str,
        when_empty: str = "",
        json_columns: Iterable[str] = (),
        long_columns: Iterable[str] = (),
        optional_text: Iterable[str] = (),
    ) -> None:
        self.view = view
        self.needs = tuple(needs)
        """An export must have a column from each of these groups."""
        self.json_columns = frozenset(json_columns)
        self.optional_text = frozenset(optional_text)
        """The columns that a row is worth keeping without, should they not be valid text."""
        self.long_columns = self.json_columns.union(long_columns, self.optional_text)
        """The columns whose values may span lines."""
        self.columns = self.long_columns.union(columns, *self.needs)
        self.fix = f"Export again with the SQL that `{command}` prints."
        self.when_empty = when_empty or self.fix
        self._spellings = {_plain(column): column for column in self.columns}

    def column(self, heading: str) -> str | None:
        """Find the column that a heading names, whatever its case, spacing and quotes."""
        heading = heading.strip()
        return self._spellings.get(_plain(heading)) if len(heading) < 200 else None

    def places(self, headings: Iterable[str]) -> dict[str, int]:
        """Find each column's position. Of two with one name, as in a join, the first counts."""
        places: dict[str, int] = {}
        for place, heading in enumerate(headings):
            if column := self.column(heading):
                places.setdefault(column, place)
        return places

    def missing(self, columns: Iterable[str]) -> list[str]:
        present = set(columns)
        return [group[0] for group in self.needs if present.isdisjoint(group)]

    def header(self, cells: Iterable[str]) -> dict[str, int] | None:
        """Return the positions of the columns, if these cells are the header."""
        places = self.places(cells)
        return None if self.missing(places) else places


@lru_cache(maxsize=1024)
def _plain(heading: str) -> str:
    return re.sub(r"""[\s_\-"'\ufeff]""", "", heading).upper()


_CLIENT_MESSAGE = re.compile(
    r"""[\s|"\ufeff]*(?:
        \*\ SnowSQL\ \*.* | Type\ SQL\ statements\ or\ !help | Goodbye!
      | \d+\ Row\(s\)\ produced\..* | status | Statement\ executed\ successfully\.
      | [^\s\#]+\#[^@\n]+@[^>\n]+>.* | (?:\#|//)\ .* | ```\w*
    )[\s|"]*""",
    re.VERBOSE,
)
_NAMES = frozenset(("TABLE_CATALOG", "TABLE_SCHEMA", "TABLE_NAME", "COLUMN_NAME"))
_NULLS = frozenset(("", "NULL", "null", "None", "\\N"))


def is_client_message(line: str) -> bool:
    """Tell whether a line is a client's banner, prompt or status, or a comment."""
    return len(line) < 2000 and bool(_CLIENT_MESSAGE.fullmatch(line))


def value_of(column: str, cell: str) -> str | None:
    """Return a cell's text, or None for each way that clients spell NULL."""
    if column in _NAMES:
        return cell or None  # A name may really be NULL, or end in a space.
    cell = cell.strip()
    return None if len(cell) < 5 and cell in _NULLS else cell


def record_of(line: int, cells: list[str], places: Mapping[str, int]) -> Record:
    present = ((name, cells[at] if at < len(cells) else "") for name, at in places.items())
    return Record(line, {name: value_of(name, cell) for name, cell in present})


def check_title(line: int, text: str) -> Iterator[Broken]:
    """Report a line above the header if it holds lineage, and so is no title."""
    if "objectName" in text:
        yield Broken(line, "this looks like a row, but it stands above the header.")


class RowTooLargeError(InputError):
    """A row past the size limit. Reading stops, because its end cannot be found."""

    def __init__(self, line: int) -> None:
        super().__init__(
            f"line {line}: the row is over {MAX_ROW_SIZE // 2**20} MiB, which is more than "
            "Snowflake can produce. Check that this is the right file."
        )
