"""JSON: objects one to a line, in an array of any size, or in several arrays; or bare values."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.exports import records
from airflow_snowlineage.exports.records import Broken, Layout, Record, is_chatter

_Value = TypeVar("_Value")
_Members = dict[str, msgspec.Raw]

_OBJECT = msgspec.json.Decoder(_Members)
_ANY = msgspec.json.Decoder(msgspec.Raw)
_STRING = msgspec.json.Decoder(str)
_UNDECODABLE = (msgspec.DecodeError, UnicodeError, RecursionError)

_BETWEEN_VALUES = re.compile(rb"(?:[\s,]+|\xef\xbb\xbf)*")
_FIRST_KEY = re.compile(rb'\{\s{0,200}"([^"\\]{1,100})"')
_LINE_END = re.compile(rb"\n")
_UNINDENTED_VALUE = re.compile(rb"(?<=\n)[\[{]")
_ALONE_ON_ITS_LINE = re.compile(rb"[\[{][ \t]*\n")
_WRAPPER = re.compile(rb'\{\s*"(?i:data|rows|results?|records|items)"\s*:\s*\[')
_LOOKAHEAD = 1024
_LONG_LINE = 2**18
_MAX_ARRAYS_AROUND_ROWS = 950
_TOO_DEEP = "its JSON is nested too deeply to be a row."


class _MalformedError(Exception):
    pass


def read_json(
    pieces: Iterable[str], layout: Layout, first_line: int = 1
) -> Iterator[Record | Broken]:
    """Each object is a record. The arrays around them are only stepped into."""
    window = _Window(pieces, first_line)
    closers = bytearray()
    first_keys = {column.encode() for column in layout.columns}
    lost_track = False
    while sign := window.next_sign():
        line = window.line
        if sign == b"[":
            if len(closers) == _MAX_ARRAYS_AROUND_ROWS:
                raise InputError(f"line {line}: {_TOO_DEEP} {layout.fix}")
            closers += b"]"
            window.step(1)
        elif sign in b"]}" and (closers.endswith(sign) or lost_track):
            del closers[-1:]
            window.step(1)
        elif sign != b"{":
            if not window.skip_chatter():
                yield Broken(line, "this is not a JSON object.")
                lost_track = True
                closers.clear()  # What is skipped may hold their ends.
                window.skip_to(_next_row(first_keys, by_line=True))
        elif not closers and (wrapper := window.match(_WRAPPER)):
            closers += b"}]"
            window.step(len(wrapper[0]))
        else:
            if len(first_keys) < 100 and (key := window.match(_FIRST_KEY)):
                first_keys.add(key[1].upper())
            try:
                yield from _record(line, window.take(_OBJECT), layout)
            except _MalformedError as error:
                yield Broken(line, str(error))
                lost_track = True
                closers.clear()
                by_line = not window.match(_ALONE_ON_ITS_LINE)
                window.skip_to(_next_row(first_keys, by_line=by_line))
    if closers and not lost_track:
        yield Broken(window.line, "the array is never closed, so rows may be missing.")


def read_bare(pieces: Iterable[str], column: str, first_line: int = 1) -> Iterator[Record | Broken]:
    """Values pasted from the cells of one column. Each stands for a row."""
    window = _Window(pieces, first_line)
    while window.next_sign():
        line = window.line
        if window.skip_chatter():
            continue
        try:
            value = _cell(column, window.take(_ANY))
            if isinstance(value, bytes) and value.startswith(b"{"):
                value = b"[%b]" % value  # One entry, copied from the cell's array.
            yield Record(line, {column: value})
        except (_MalformedError, *_UNDECODABLE) as error:
            yield Broken(line, str(error))
            window.skip_to(_UNINDENTED_VALUE)


def _record(line: int, members: _Members, layout: Layout) -> Iterator[Record | Broken]:
    values: dict[str, str | bytes | None] = {}
    try:
        for key, raw in members.items():
            column = key if key in layout.columns else layout.column(key)
            if column and column not in values:
                values[column] = _cell(column, raw)
    except _UNDECODABLE:
        yield Broken(line, records.NOT_TEXT)
        return
    if members.keys() != {"status"}:  # The result of a USE or an ALTER SESSION before the query.
        yield Record(line, values)


def _cell(column: str, raw: msgspec.Raw) -> str | bytes | None:
    value = bytes(raw)
    if value.startswith((b"[", b"{")):
        return value
    if value.startswith(b'"'):
        return records.value_of(column, _STRING.decode(value))
    return None if value == b"null" else value.decode()


def _next_row(first_keys: set[bytes], *, by_line: bool) -> re.Pattern[bytes]:
    """Where to go on after a broken row: at an object that opens as rows do, or the next line."""
    keys = b"|".join(map(re.escape, sorted(first_keys)))
    opening = rb'\{\s{0,200}"(?i:%b)"' % keys
    return re.compile(rb"\n|" + opening if by_line else opening)


class _Window:
    """The part of the text that is being read, which is never much more than one row."""

    def __init__(self, pieces: Iterable[str], first_line: int) -> None:
        self._pieces = iter(pieces)
        self._data = b""
        self._at = 0
        self._by_line = True  # Whether rows have been one to a line, which saves measuring them.
        self.line = first_line

    def next_sign(self) -> bytes:
        """Step over spaces and commas, and give the byte after them; nothing at the end."""
        while True:
            if gap := _BETWEEN_VALUES.match(self._data, self._at):
                self.step(len(gap[0]))
            if len(self._data) - self._at >= _LOOKAHEAD or not self._extend():
                return self._data[self._at : self._at + 1]

    def step(self, count: int) -> None:
        self.line += self._data.count(b"\n", self._at, self._at + count)
        self._at += count

    def match(self, pattern: re.Pattern[bytes]) -> re.Match[bytes] | None:
        return pattern.match(self._data, self._at)

    def skip_chatter(self) -> bool:
        line = self._data[self._at : self._at + _LOOKAHEAD].partition(b"\n")[0]
        if found := is_chatter(line.decode(errors="replace")):
            self.skip_to(_LINE_END)
        return found

    def skip_to(self, pattern: re.Pattern[bytes]) -> None:
        """Go on to the next match after this place, or to the end."""
        start = self._at
        skipped = 0
        while not (found := pattern.search(self._data, self._at + 1)):
            self.step(max(0, len(self._data) - self._at - _LOOKAHEAD))
            skipped += self._at - start
            if skipped > records.MAX_ROW_SIZE:
                raise records.RowTooLargeError(self.line)
            if not self._extend():
                self.step(len(self._data) - self._at)
                return
            start = self._at
        self.step(found.start() - self._at)

    def take(self, decoder: msgspec.json.Decoder[_Value]) -> _Value:
        """Decode the value that starts here, and step over it."""
        if self._by_line and (end := self._line_end()) > 0:
            try:
                value = decoder.decode(memoryview(self._data)[self._at : end])
            except _UNDECODABLE:
                self._by_line = False
            else:
                self._at = end
                return value
        size = self._measure()
        try:
            value = decoder.decode(memoryview(self._data)[self._at : self._at + size])
        except _UNDECODABLE:
            raise _MalformedError(records.NOT_TEXT) from None
        self._by_line = self._data.startswith(b"{", self._at + size)
        self.step(size)
        return value

    def _line_end(self) -> int:
        """Negative if the line is the last, or so long that it may well hold many rows."""
        while (end := self._data.find(b"\n", self._at, self._at + _LONG_LINE)) < 0:
            if len(self._data) - self._at >= _LONG_LINE or not self._extend():
                break
        return end

    def _measure(self) -> int:
        """The size of the value here. msgspec has no call for that, but its errors give places."""
        while True:
            rest = memoryview(self._data)[self._at :]
            try:
                _ANY.decode(rest)
            except RecursionError:
                raise _MalformedError(_TOO_DEEP) from None
            except msgspec.DecodeError as error:
                place = re.search(r"malformed: (.*) \(byte (\d+)\)", str(error))
                size = int(place[2]) if place else len(rest)
                if size > records.MAX_ROW_SIZE:
                    raise records.RowTooLargeError(self.line) from None
                if place and place[1] == "trailing characters":
                    return size - 1
                # A fault at the very end may only be the place where the window cuts a token.
                if size < len(rest) - 16 or not self._extend():
                    cause = f"is not valid ({place[1]})" if place else "is cut short"
                    raise _MalformedError(f"its JSON {cause}.") from None
            else:
                return len(rest)

    def _extend(self) -> bool:
        """Drop what was read, and at least double the rest, so that a huge row costs its size."""
        parts = [self._data[self._at :]]
        wanted = min(len(parts[0]), records.MAX_ROW_SIZE - len(parts[0]))
        added = 0
        for piece in self._pieces:
            parts.append(piece.encode(errors="surrogateescape"))
            added += len(parts[-1])
            if added > max(wanted, 0):
                break
        if added:
            self._data, self._at = b"".join(parts), 0
        return added > 0
