"""The table that SnowSQL draws by default: cells between bars, with no rule between rows."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator

from airflow_snowlineage.exports import records
from airflow_snowlineage.exports.records import Broken, Layout, Record, is_chatter

_RULE = re.compile(r"[+|][-=][-=+|]*[+|]")


def split_boxed(line: str) -> list[str]:
    line = line.strip()
    return line[1:-1].split("|") if len(line) > 2 and line[0] == line[-1] == "|" else []


def read_boxed(lines: Iterable[str], layout: Layout) -> Iterator[Record | Broken]:
    table: _Table | None = None
    is_open = False
    number = 0
    for number, padded in enumerate(lines, 1):
        if not (line := padded.strip(" \t\ufeff")):
            continue
        cells = split_boxed(line)
        if table and len(cells) == len(table.widths) and table.continues(cells):
            table.add(number, cells)
        elif _RULE.fullmatch(line):
            if table:
                yield from table.finish_row()
            is_open = False
        elif places := layout.header(cells):
            if table:
                yield from table.finish_row()
            table = _Table(layout, places, [len(cell) for cell in cells])
        elif table is None:
            yield from records.stray(number, line)
        elif not is_chatter(line):
            yield from table.take(number, line, cells)
            is_open = True
    if table:
        yield from table.finish_row()
    if is_open:
        yield Broken(number, "the table has no bottom border, so rows may be missing.")


class _Table:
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
        """A new row has text in a one-line column, or starts a JSON value without an indent."""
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
        2 if unicodedata.east_asian_width(sign) in "WF" else not unicodedata.combining(sign)
        for sign in text
    )
