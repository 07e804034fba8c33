"""Read a file as text, gzipped or not, a piece at a time."""

from __future__ import annotations

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.exports import records

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_PIECE = 2**18
_GZIP = b"\x1f\x8b"

UNDECODED = re.compile("[\udc80-\udcff]")
"""Matches what ``surrogateescape`` makes of a bad byte, which spoils only the row that holds it."""


class Text:
    """A file's text, in pieces of any length. Afterwards ``damage`` says if the end was lost."""

    def __init__(
        self, file: BinaryIO, encoding: str | None, on_read: Callable[[int], None] | None
    ) -> None:
        self._file = file
        self._encoding = encoding
        self._on_read = on_read
        self.damage: records.Broken | None = None

    def __iter__(self) -> Iterator[str]:
        source = _Source(self._file.read, self._on_read)
        stream = io.BufferedReader(source)
        if stream.peek().startswith(_GZIP):
            source = _Source(gzip.open(stream).read1)  # noqa: SIM115 (the caller closes the file)
            stream = io.BufferedReader(source)
        encoding: str = json.detect_encoding(stream.peek())
        if encoding == "utf-8":
            encoding = self._encoding or encoding
        # Escaping one byte of UTF-16 or UTF-32 would shift all the characters after it.
        errors = "strict" if encoding.startswith(("utf-16", "utf-32")) else "surrogateescape"
        text = io.TextIOWrapper(stream, encoding, errors)

        line, blank_size = 1, 0
        try:
            while piece := text.read(_PIECE):
                line += piece.count("\n")
                # No reader counts what lies between rows, and a gzip can hold any amount of it.
                blank_size = 0 if piece.lstrip(" \t\n,") else blank_size + len(piece)
                if blank_size > records.MAX_ROW_SIZE:
                    raise InputError(
                        f"line {line}: over {records.MAX_ROW_SIZE // 2**20} MiB of blank space "
                        "is more than any export holds. Check that this is the right file."
                    )
                yield piece
        except UnicodeError:
            self.damage = records.Broken(
                line,
                f"the file is not valid {encoding} text, so it was not read to its end. "
                "Download it again, or save it as UTF-8.",
            )
        if source.is_damaged:
            self.damage = records.Broken(
                line, "the gzip data is damaged or ends early. Download the file again."
            )


class _Source(io.RawIOBase):
    """A stream that counts its bytes, and ends at damage so that the rows before it are kept."""

    def __init__(
        self, read: Callable[[int], bytes], on_read: Callable[[int], None] | None = None
    ) -> None:
        self._read = read
        self._on_read = on_read
        self.is_damaged = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer)
        try:
            block = b"" if self.is_damaged else self._read(len(view))
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.is_damaged = True
            return 0
        view[: len(block)] = block
        if self._on_read:
            self._on_read(len(block))
        return len(block)


def read_text(path: Path) -> str:
    """Read all of a small file."""
    with path.open("rb") as file:
        text = Text(file, None, None)
        whole = "".join(text)
    if text.damage:
        raise InputError(text.damage.reason)
    return whole


def lines_of(pieces: Iterable[str], ends: re.Pattern[str] | None = None) -> Iterator[str]:
    """Yield lines without their ends. With ``ends``, split only at the newlines it matches."""
    unfinished: list[str] = []
    size = newlines = 0
    first_line = 1
    for piece in pieces:
        lines = ends.split(piece) if ends else piece.split("\n")
        unfinished.append(lines[0])
        size += len(lines[0])
        if size > records.MAX_ROW_SIZE:
            raise records.RowTooLargeError(first_line)
        newlines += piece.count("\n")
        if len(lines) > 1:
            lines[0] = "".join(unfinished)
            unfinished = [lines.pop()]
            size = len(unfinished[0])
            first_line = newlines + 1 - unfinished[0].count("\n")
            yield from lines
    if size:
        yield "".join(unfinished)
