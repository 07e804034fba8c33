"""CSV and TSV: a header, then rows whose quoted cells may span many lines."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Iterator

from airflow_snowlineage.exports import records
from airflow_snowlineage.exports.records import Broken, Layout, Record, is_chatter
from airflow_snowlineage.exports.text import lines_of

DELIMITERS = ",\t;|"

# The inside of an indented JSON cell. What is left of a broken row looks like this.
_INSIDE_A_CELL = re.compile(r' +(?:""|[\[\]{}])|[\]}]')
# Such lines are most of a file. Leaving them joined to the line above saves a step for each.
_LINE_END = re.compile(r'\n(?!  +(?:""|[\[\]{}]))')


def split_header(line: str, layout: Layout) -> tuple[str, list[str]]:
    """The delimiter under which a line names the most columns, and its cells."""
    ways = [(delimiter, _cells(line, delimiter)) for delimiter in DELIMITERS]
    return max(ways, key=lambda way: len(layout.places(way[1])))


def read_delimited(
    pieces: Iterable[str], layout: Layout, only_column: str | None = None
) -> Iterator[Record | Broken]:
    """With ``only_column`` there is no header, and each row is one value of that column."""
    feed = _Feed(lines_of(pieces, _LINE_END))
    delimiter, cells = ",", [only_column or ""]
    while not (places := layout.header(cells)):
        feed.start_row()
        if (line := next(feed, None)) is None:
            return
        yield from records.stray(feed.first_line, line)
        delimiter, cells = split_header(line, layout)
    width = len(cells)

    csv.field_size_limit(max(csv.field_size_limit(), records.MAX_ROW_SIZE))
    reader = csv.reader(feed, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        feed.start_row()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            yield feed.reject("a quoted cell is not closed properly, so the row may be cut short.")
            continue
        if not any(cell.strip() for cell in cells):
            continue
        if len(cells) == 1 and is_chatter(cells[0]):
            continue
        # A query ID starts with a digit, so most rows are spared the test.
        if not cells[0][:1].isdigit() and (again := layout.header(cells)):
            places, width = again, len(cells)  # Exports that were joined end to end.
        elif len(cells) == width or _is_only_ragged(cells, width, places, layout):
            yield records.record_of(feed.first_line, cells, places)
        else:
            yield feed.reject(f"the header has {width} cells, but this row has {len(cells)}.")


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _is_only_ragged(cells: list[str], width: int, places: dict[str, int], layout: Layout) -> bool:
    """Editors and spreadsheets add and drop empty cells at the end of a row."""
    if len(cells) > width:
        return not any(cells[width:])
    needed = (next(places[name] for name in group if name in places) for group in layout.needs)
    return bool(cells[-1]) and max(needed) < len(cells)


class _Feed:
    """Lines for the csv module. It remembers the current row's, to go back over a broken one."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._fresh = iter(lines)
        self._again: list[str] = []  # Last line first.
        self._row: list[str] = []
        self._size = 0
        self._reread = 0
        self.first_line = 1

    def __iter__(self) -> _Feed:
        return self

    def __next__(self) -> str:
        line = self._again.pop() if self._again else next(self._fresh)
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
        self._again += reversed(self._row[1:])
        del self._row[1:]
        for line in self:
            if line.strip() and not _INSIDE_A_CELL.match(line):
                self._again.append(self._row.pop())
                break
        return Broken(self.first_line, reason)
