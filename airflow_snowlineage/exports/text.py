"""A file's bytes as text: unzipped, decoded and with plain line ends, a piece at a time."""

from __future__ import annotations

import codecs
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO, cast

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.exports import records

_PIECE = 2**18
_GZIP = b"\x1f\x8b"
_FOREIGN = {
    b"PK\x03\x04": "a zip archive or an Excel workbook. Unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV",
    b"PAR1": "a Parquet file. Export CSV or JSON instead",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz. Unpack it, or use gzip",
    b"BZh9": "compressed with bzip2. Unpack it, or use gzip",
}

# Bytes that do not decode become one lone surrogate, which spoils only the row that holds them.
UNDECODED = "\udcff"


def _mark_undecoded(error: UnicodeError) -> tuple[str, int]:
    return UNDECODED, cast(UnicodeDecodeError, error).end


codecs.register_error("snowlineage", _mark_undecoded)


class Text:
    """Iterating gives pieces of any length. Afterwards ``damage`` says if the end was lost."""

    def __init__(
        self, file: BinaryIO, encoding: str | None, on_read: Callable[[int], None] | None
    ) -> None:
        self._on_read = on_read
        self._file = file
        self._encoding = encoding
        self.damage: records.Broken | None = None

    def __iter__(self) -> Iterator[str]:
        line, blank = 1, 0
        try:
            blocks = self._blocks()
            first = next(blocks, b"")
            if first.startswith(_GZIP):
                blocks = _gunzip(chain([first], blocks))
                first = next(blocks, b"")
            for piece in _decode(first, blocks, self._encoding):
                line += piece.count("\n")
                # No reader counts what lies between rows, and a gzip can hold any amount of it.
                blank = 0 if piece.strip(" \t\n,") else blank + len(piece)
                if blank > records.MAX_ROW_SIZE:
                    raise InputError(
                        f"line {line}: over {records.MAX_ROW_SIZE // 2**20} MiB of blank space "
                        "is more than any export holds. Check that this is the right file."
                    )
                yield piece
        except (EOFError, zlib.error):
            self.damage = records.Broken(
                line, "the gzip data is damaged or ends early. Download the file again."
            )

    def _blocks(self) -> Iterator[bytes]:
        while block := self._file.read(_PIECE):
            if self._on_read:
                self._on_read(len(block))
            yield block


def read_text(path: Path) -> str:
    """All of a small file."""
    with path.open("rb") as file:
        text = Text(file, None, None)
        whole = "".join(text)
    if text.damage:
        raise InputError("its gzip data is damaged or ends early.")
    return whole


def lines_of(pieces: Iterable[str], ends: re.Pattern[str] | None = None) -> Iterator[str]:
    """Lines without their ends. With ``ends``, only the newlines that it matches end one."""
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


def _gunzip(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Unlike GzipFile, this gives all that a file cut short still holds."""
    member = zlib.decompressobj(wbits=31)
    for block in blocks:
        while block := block.lstrip(b"\0") if member.eof else block:
            if member.eof:
                member = zlib.decompressobj(wbits=31)
            if data := member.decompress(block, _PIECE):
                yield data
            block = member.unused_data if member.eof else member.unconsumed_tail
    if data := member.flush():
        yield data
    if not member.eof:
        raise EOFError


def _decode(first: bytes, rest: Iterable[bytes], encoding: str | None) -> Iterator[str]:
    for signature, what in _FOREIGN.items():
        if first.startswith(signature):
            raise InputError(f"this is {what}.")
    characters = codecs.getincrementaldecoder(_encoding_of(first, encoding))("snowlineage")
    decoder = io.IncrementalNewlineDecoder(characters, translate=True)
    yield decoder.decode(first).lstrip("\ufeff")
    for block in rest:
        yield decoder.decode(block)
    yield decoder.decode(b"", final=True)


def _encoding_of(start: bytes, stated: str | None) -> str:
    """A byte order mark decides; without one, the zero bytes of ASCII give UTF-16 away."""
    for encoding in ("utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        if start.startswith("\ufeff".encode(encoding)):
            return encoding
    even, odd = start[0:2000:2].count(0), start[1:2000:2].count(0)
    if max(even, odd) > len(start[:2000]) // 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return stated or "utf-8"
