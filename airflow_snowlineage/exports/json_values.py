"""Read the JSON formats: JSON lines, arrays of any size, and pasted values."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import msgspec

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.exports import records
from airflow_snowlineage.exports.records import Broken, Layout, Record, is_client_message

_Value = TypeVar("_Value")
_Member = msgspec.Raw | str | int | bool | None

_OBJECT = msgspec.json.Decoder(dict[str, msgspec.Raw])
_FLAT_OBJECT = msgspec.json.Decoder(dict[str, str | int | bool | None])
_ANY = msgspec.json.Decoder(msgspec.Raw)
_STRING = msgspec.json.Decoder(str)
# msgspec cannot say where a value ends. This decoder can, and its hook discards the objects.
_MEASURER = json.JSONDecoder(object_pairs_hook=len, parse_int=len)
_UNDECODABLE = (msgspec.DecodeError, UnicodeError, RecursionError)

_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_FIRST_KEY = re.compile(r'\{\s{0,200}"([^"\\]{1,100})"')
_LINE_END = re.compile(r"\n")
_UNINDENTED_VALUE = re.compile(r"(?<=\n)[\[{]")
_ALONE_ON_ITS_LINE = re.compile(r"[\[{][ \t]*\n")
_WRAPPER = re.compile(r'\{\s*"(?i:data|rows|results?|records|items)"\s*:\s*\[')
_OPEN_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+\\?\Z')
_LOOKAHEAD = 1024
_LONG_LINE = 2**18
_MAX_ARRAYS_AROUND_ROWS = 950
_TOO_DEEP = "its JSON is nested too deeply to be a row."


class _MalformedError(Exception):
    pass


def read_json(
    pieces: Iterable[str], layout: Layout, first_line: int = 1
) -> Iterator[Record | Broken]:
    """Read each object as a record, stepping into the arrays around them."""
    window = _Window(pieces, first_line)
    closers: list[str] = []
    first_keys = set(layout.columns)
    lost_track = False
    while True:
        if not closers:
            yield from _read_json_lines(window, layout)
        if not (character := window.next_character()):
            break
        line = window.line
        if character == "[":
            if len(closers) == _MAX_ARRAYS_AROUND_ROWS:
                raise InputError(f"line {line}: {_TOO_DEEP} {layout.fix}")
            closers += "]"
            window.step(1)
        elif character in "]}" and (closers[-1:] == [character] or lost_track):
            del closers[-1:]
            window.step(1)
        elif character != "{":
            if not window.skip_client_message():
                yield Broken(line, "this is not a JSON object.")
                lost_track = True
                closers.clear()  # What is skipped may hold their ends.
                window.skip_to(_next_row(first_keys, by_line=True))
        elif not closers and (wrapper := window.match(_WRAPPER)):
            closers += "}]"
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


def _read_json_lines(window: _Window, layout: Layout) -> Iterator[Record | Broken]:
    """Decode a line at a time, and stop at the first that is not one whole row."""
    for line in window.lines():
        if line.isspace():
            continue
        if _WRAPPER.match(line.lstrip()):
            return
        try:
            members = _decode_line(line)
        except _UNDECODABLE:
            return
        yield from _record(window.line, members, layout)


def read_pasted_values(
    pieces: Iterable[str], column: str, first_line: int = 1
) -> Iterator[Record | Broken]:
    """Read values that were pasted from the cells of one column. Each stands for a row."""
    window = _Window(pieces, first_line)
    while window.next_character():
        line = window.line
        if window.skip_client_message():
            continue
        try:
            value = _cell(column, window.take(_ANY))
            if isinstance(value, bytes) and value.startswith(b"{"):
                value = b"[%b]" % value  # One entry, copied from the cell's array.
            yield Record(line, {column: value})
        except (_MalformedError, *_UNDECODABLE) as error:
            yield Broken(line, str(error))
            window.skip_to(_UNINDENTED_VALUE)


def _decode_line(line: str) -> Mapping[str, _Member]:
    """Decode a row in one pass if its JSON columns are strings, as most clients write them."""
    try:
        return _FLAT_OBJECT.decode(line)
    except msgspec.ValidationError:
        return _OBJECT.decode(line)


def _record(line: int, members: Mapping[str, _Member], layout: Layout) -> Iterator[Record | Broken]:
    values: dict[str, str | bytes | None] = {}
    try:
        for key, member in members.items():
            column = key if key in layout.columns else layout.column(key)
            if column and column not in values:
                values[column] = _cell(column, member)
    except _UNDECODABLE:
        yield Broken(line, records.NOT_TEXT)
        return
    if members.keys() != {"status"}:  # The result of a USE or an ALTER SESSION before the query.
        yield Record(line, values)


def _cell(column: str, member: _Member) -> str | bytes | None:
    if isinstance(member, str):
        return records.value_of(column, member)
    value = bytes(member) if isinstance(member, msgspec.Raw) else msgspec.json.encode(member)
    if value.startswith((b"[", b"{")):
        return value
    if value.startswith(b'"'):
        return records.value_of(column, _STRING.decode(value))
    return None if value == b"null" else value.decode()


def _next_row(first_keys: set[str], *, by_line: bool) -> re.Pattern[str]:
    """Match where to resume after a broken row: an object that opens as rows do, or a line."""
    keys = "|".join(map(re.escape, sorted(first_keys)))
    opening = rf'\{{\s{{0,200}}"(?i:{keys})"'
    return re.compile(r"\n|" + opening if by_line else opening)


class _Window:
    """The part of the text that is being read, which is never much more than one row."""

    def __init__(self, pieces: Iterable[str], first_line: int) -> None:
        self._pieces = iter(pieces)
        self._data = ""
        self._at = 0
        self.line = first_line

    def next_character(self) -> str:
        """Step over spaces and commas, and return the next character, or nothing at the end."""
        while True:
            if gap := _BETWEEN_VALUES.match(self._data, self._at):
                self.step(len(gap[0]))
            if len(self._data) - self._at >= _LOOKAHEAD or not self._extend():
                return self._data[self._at : self._at + 1]

    def step(self, count: int) -> None:
        self.line += self._data.count("\n", self._at, self._at + count)
        self._at += count

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self._data, self._at)

    def skip_client_message(self) -> bool:
        line = self._data[self._at : self._at + _LOOKAHEAD].partition("\n")[0]
        if found := is_client_message(line):
            self.skip_to(_LINE_END)
        return found

    def skip_to(self, pattern: re.Pattern[str]) -> None:
        """Go on to the next match after this place, or to the end."""
        start = self._at
        skipped = 0
        while not (found := pattern.search(self._data, self._at + 1)):
            self.step(max(0, len(self._data) - self._at - _LOOKAHEAD))
            skipped += self._at - start
            self._check_size(skipped)
            if not self._extend():
                self.step(len(self._data) - self._at)
                return
            start = self._at
        self.step(found.start() - self._at)

    def lines(self) -> Iterator[str]:
        """Yield each line, and step over it once the next is asked for. Stop at a long line."""
        while True:
            if end := self._data.find("\n", self._at, self._at + _LONG_LINE) + 1:
                yield self._data[self._at : end]
                self._at = end
                self.line += 1
            elif len(self._data) - self._at >= _LONG_LINE or not self._extend():
                return

    def take(self, decoder: msgspec.json.Decoder[_Value]) -> _Value:
        """Decode the value that starts here, and step over it."""
        size = self._measure()
        text = self._data[self._at : self._at + size]
        try:
            value = decoder.decode(text.encode(errors="surrogatepass"))
        except msgspec.DecodeError as error:
            raise _MalformedError(f"its JSON is not valid ({error}).") from None
        except RecursionError:
            raise _MalformedError(_TOO_DEEP) from None
        except UnicodeError:
            raise _MalformedError(records.NOT_TEXT) from None
        self.step(size)
        return value

    def _measure(self) -> int:
        """Return the size of the value that starts here, reading on until it is all in view."""
        while True:
            try:
                size = _MEASURER.raw_decode(self._data, self._at)[1] - self._at
            except RecursionError:
                raise _MalformedError(_TOO_DEEP) from None
            except json.JSONDecodeError as error:
                is_cut = error.pos == len(self._data) or _OPEN_STRING.match(self._data, error.pos)
                # A fault near the end may only be the place where the window cuts a token.
                if is_cut or error.pos >= len(self._data) - 16:
                    self._check_size(len(self._data) - self._at)
                    if self._extend():
                        continue
                fault = error.msg.removesuffix(" at").lower()
                cause = "is cut short" if is_cut else f"is not valid ({fault})"
                raise _MalformedError(f"its JSON {cause}.") from None
            else:
                self._check_size(size)
                return size

    def _check_size(self, size: int) -> None:
        if size > records.MAX_ROW_SIZE:
            raise records.RowTooLargeError(self.line)

    def _extend(self) -> bool:
        """Drop what was read, and at least double the rest, so that a huge row costs its size."""
        parts = [self._data[self._at :]]
        wanted = min(len(parts[0]), records.MAX_ROW_SIZE - len(parts[0]))
        added = 0
        for piece in self._pieces:
            parts.append(piece)
            added += len(piece)
            if added > max(wanted, 0):
                break
        if added:
            self._data, self._at = "".join(parts), 0
        return added > 0
