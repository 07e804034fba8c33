"""Read the formats that have a header and cells: CSV, TSV and SnowSQL's table."""

from __future__ import annotations

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator

from airflow_snowlineage.exports import records
from airflow_snowlineage.exports.records import Broken, Layout, Record, is_client_message
from airflow_snowlineage.exports.text import lines_of

DELIMITERS = ",\t;|"

# The inside of an indented JSON cell. What is left of a broken row looks like this.
_INSIDE_A_CELL = re.compile(r' +(?:""|[\[\]{}])|[\]}]')
# Such lines are most of a file. Leaving them joined to the line above saves a step for each.
_LINE_END = re.compile(r'\n(?!  +(?:""|[\[\]{}]))')

_RULE = re.compile(r"[+|][-=][-=+|]*[+|]")


def split_header(line: str, layout: Layout) -> tuple[str, list[str]]:
    """Return the delimiter under which a line names the most columns, and the line's cells."""
    splits = [(delimiter, _cells(line, delimiter)) for delimiter in DELIMITERS]
    return max(splits, key=lambda split: len(layout.places(split[1])))


def read_delimited(
    pieces: Iterable[str], layout: Layout, only_column: str | None = None
) -> Iterator[Record | Broken]:
    """Read CSV or TSV. With ``only_column`` there is no header, and a row is that one cell."""
    lines = _CsvLines(lines_of(pieces, _LINE_END))
    delimiter, cells = ",", [only_column or ""]
    while not (places := layout.header(cells)):
        lines.start_row()
        if (line := next(lines, None)) is None:
            return
        yield from records.check_title(lines.first_line, line)
        delimiter, cells = split_header(line, layout)
    width = len(cells)

    csv.field_size_limit(max(csv.field_size_limit(), records.MAX_ROW_SIZE))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        lines.start_row()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            yield lines.reject("a quoted cell is not closed properly, so the row may be cut short.")
            continue
        if not any(cell.strip() for cell in cells):
            continue
        if len(cells) == 1 and is_client_message(cells[0]):
            continue
        # A query ID starts with a digit, so most rows are spared the test.
        if not cells[0][:1].isdigit() and (new_places := layout.header(cells)):
            places, width = new_places, len(cells)  # Exports that were joined end to end.
        elif len(cells) == width or _is_only_ragged(cells, width, places, layout):
            yield records.record_of(lines.first_line, cells, places)
        else:
            yield lines.reject(f"the header has {width} cells, but this row has {len(cells)}.")


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _is_only_ragged(cells: list[str], width: int, places: dict[str, int], layout: Layout) -> bool:
    """Tell whether a row only gained or lost empty cells at its end, as in a spreadsheet."""
    if len(cells) > width:
        return not any(cells[width:])
    needed = (next(places[name] for name in group if name in places) for group in layout.needs)
    return bool(cells[-1]) and max(needed) < len(cells)


class _CsvLines:
    """Lines for the csv module. It remembers the current row's, to go back over a broken one."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._fresh = iter(lines)
        self._put_back: list[str] = []  # Last line first.
        self._row: list[str] = []
        self._size = 0
        self._reread = 0
        self.first_line = 1

    def __iter__(self) -> _CsvLines:
        return self

    def __next__(self) -> str:
        line = self._put_back.pop() if self._put_back else next(self._fresh)
        self._row.append(line)
        self._size += len(line) + 1
        if self._size > records.MAX_ROW_SIZE:
            raise records.RowTooLargeError(self.first_line)
        return line.rstrip(" ") + "\n"

    def start_row(self) -> None:
        self.first_line = self._next_line()
        self._row.clear()
        self._size = 0

    def _next_line(self) -> int:
        return self.first_line + sum(line.count("\n") + 1 for line in self._row)

    def reject(self, reason: str) -> Broken:
        """Give up the row's first line. An open quote may have swallowed good rows after it."""
        last_line = self._next_line() - 1
        self._reread += len(self._row) - 1
        if self._reread > 2 * last_line:
            # Quotes that never close would have us read the rest of the file for every line.
            return Broken(self.first_line, f"{reason} It runs to line {last_line}.")
        self._put_back += reversed(self._row[1:])
        del self._row[1:]
        for line in self:
            if line.strip() and not _INSIDE_A_CELL.match(line):
                self._put_back.append(self._row.pop())
                break
        return Broken(self.first_line, reason)


def split_snowsql_line(line: str) -> list[str]:
    line = line.strip()
    return line[1:-1].split("|") if len(line) > 2 and line[0] == line[-1] == "|" else []


def read_snowsql_table(lines: Iterable[str], layout: Layout) -> Iterator[Record | Broken]:
    """Read SnowSQL's default table: cells between bars, with no rule between rows."""
    table: _SnowSqlTable | None = None
    is_open = False
    number = 0
    for number, padded in enumerate(lines, 1):
        if not (line := padded.strip(" \t\ufeff")):
            continue
        cells = split_snowsql_line(line)
        if table and len(cells) == len(table.widths) and table.continues(cells):
            table.add(number, cells)
        elif _RULE.fullmatch(line):
            if table:
                yield from table.finish_row()
            is_open = False
        elif places := layout.header(cells):
            if table:
                yield from table.finish_row()
            table = _SnowSqlTable(layout, places, [len(cell) for cell in cells])
        elif table is None:
            yield from records.check_title(number, line)
        elif not is_client_message(line):
            yield from table.take(number, line, cells)
            is_open = True
    if table:
        yield from table.finish_row()
    if is_open:
        yield Broken(number, "the table has no bottom border, so rows may be missing.")


class _SnowSqlTable:
    def __init__(self, layout: Layout, places: dict[str, int], widths: list[int]) -> None:
        self.widths = widths
        self._line_size = sum(widths) + len(widths)
        self._places = places
        self._short = [at for name, at in places.items() if name not in layout.long_columns]
        self._json = [at for name, at in places.items() if name in layout.json_columns]
        self._first_line = 0
        self._row: list[list[str]] = []
        self._size = 0
        self._fault: str | None = None

    def continues(self, cells: list[str]) -> bool:
        """Tell whether a line continues the row: no one-line cell and no JSON value starts."""
        for at in self._short:
            if cells[at].strip():
                return False
        for at in self._json:
            if cells[at][1:2] not in " ]}":
                return False
        return bool(self._first_line)

    def add(self, number: int, cells: list[str]) -> None:
        self._first_line = self._first_line or number
        self._row.append(cells)
        self._size += self._line_size
        if self._size > records.MAX_ROW_SIZE:
            raise records.RowTooLargeError(self._first_line)

    def take(self, number: int, line: str, cells: list[str]) -> Iterator[Record | Broken]:
        """Take a line that starts a row, or has a bar inside a cell, or is damaged."""
        if len(cells) > len(self.widths):
            cells = self._rejoin(cells, len) or self._rejoin(cells, _screen_width)
        if len(cells) == len(self.widths):
            if not self.continues(cells):
                yield from self.finish_row()
            self.add(number, cells)
        elif self._first_line and line.startswith("|") and not line[2:].partition("|")[0].strip():
            self._fault = f"line {number} does not fit the table's columns."
        else:
            yield from self.finish_row()
            self._first_line, self._fault = number, "the row does not fit the table's columns."

    def finish_row(self) -> Iterator[Record | Broken]:
        if self._fault:
            yield Broken(self._first_line, self._fault)
        elif any(cells := [_unpadded(parts) for parts in zip(*self._row, strict=True)]):
            yield records.record_of(self._first_line, cells, self._places)
        self._first_line, self._row, self._size, self._fault = 0, [], 0, None

    def _rejoin(self, parts: list[str], measure: Callable[[str], int]) -> list[str]:
        """Put back the bars that belong to a cell's text, going by the header's widths."""
        cells, start = [], 0
        for width in self.widths:
            end, filled = start, -1
            while filled < width and end < len(parts):
                filled += measure(parts[end]) + 1
                end += 1
            if filled != width:
                return []
            cells.append("|".join(parts[start:end]))
            start = end
        return cells if start == len(parts) else []


def _unpadded(lines: Iterable[str]) -> str:
    return "\n".join(map(str.rstrip, lines)).replace("\n ", "\n").removeprefix(" ").rstrip("\n")


def _screen_width(text: str) -> int:
    return sum(
        2
        if unicodedata.east_asian_width(character) in "WF"
        else not unicodedata.combining(character)
        for character in text
    )
