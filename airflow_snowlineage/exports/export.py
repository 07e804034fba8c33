"""One exported file, from its name to its parsed rows, with every loss reported."""

from __future__ import annotations

import errno
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.exports.detect import no_column, read_records
from airflow_snowlineage.exports.records import NOT_TEXT, Broken, Layout, Problem, Record
from airflow_snowlineage.exports.text import UNDECODED, Text

_Row = TypeVar("_Row")

# Problems wait until a row proves the file usable, so that the wrong file gets a single message.
_PATIENCE = 10_000


class Export(NamedTuple):
    """A file to read. The name ``-`` stands for standard input."""

    path: str | Path
    format: str | None = None
    encoding: str | None = None
    on_read: Callable[[int], None] | None = None
    """Told the size of each block that is read, to show progress."""

    @property
    def name(self) -> str:
        return "standard input" if self.path == "-" else str(self.path)


def open_export(export: Export) -> AbstractContextManager[BinaryIO]:
    if export.path == "-":
        return nullcontext(sys.stdin.buffer)
    try:
        return Path(export.path).open("rb")
    except OSError as error:
        if Path(export.path).is_dir():
            advice = f"this is a folder. Name the files in it, as in {Path(export.path) / '*.csv'}"
        elif error.errno == errno.ENOENT:
            advice = "there is no such file. Check the path, or use - for standard input."
        else:
            advice = f"{error.strerror}. Check the path and the file's permissions."
        raise InputError(f"{export.name}: {advice}") from None


def read_export(
    export: Export,
    layout: Layout,
    parse: Callable[[Mapping[str, str | bytes | None]], _Row],
    on_problem: Callable[[Problem], None],
) -> Iterator[_Row]:
    """Parse each record. Raises InputError when the file has no usable row at all."""
    waiting: list[Problem] = []
    seen: set[str] = set()
    needed = layout.missing(())
    is_usable = False
    for record in _records(export, layout):
        try:
            if isinstance(record, Broken):
                raise InputError(record.reason)
            if not is_usable:
                # A column that stands in for the one needed counts only once it holds something.
                seen.update(c for c, value in record.values.items() if value or c in needed)
            _check(record, layout)
            row = parse(record.values)
        except InputError as error:
            problem = Problem(export.name, record.line, str(error))
            if is_usable:
                on_problem(problem)
                continue
            waiting.append(problem)
            if len(waiting) == _PATIENCE:
                break
        else:
            if not is_usable and not layout.missing(seen):
                is_usable = True
                for problem in waiting:
                    on_problem(problem)
            yield row
    if not is_usable:
        raise InputError(f"{export.name}: {_why_unusable(layout, seen, waiting)}")


def _records(export: Export, layout: Layout) -> Iterator[Record | Broken]:
    with open_export(export) as file:
        text = Text(file, export.encoding, export.on_read)
        try:
            yield from read_records(text, layout, export.format)
        except InputError as error:
            cause = text.damage.reason if text.damage else error
            raise InputError(f"{export.name}: {cause}") from None
        if text.damage:
            yield text.damage


def _check(record: Record, layout: Layout) -> None:
    if not record.values:
        raise InputError(no_column(layout.missing(()), layout))
    for column, value in record.values.items():
        if value is not None and not value.isascii():
            text = value if isinstance(value, str) else value.decode(errors="surrogateescape")
            if UNDECODED in text:
                if column not in layout.optional_text:
                    raise InputError(NOT_TEXT)
                record.values[column] = text.encode(errors="replace").decode()


def _why_unusable(layout: Layout, seen: set[str], problems: list[Problem]) -> str:
    if seen and (missing := layout.missing(seen)):
        return no_column(missing, layout)
    if not problems:
        return f"the export has no rows. {layout.when_empty}"
    first = problems[0]
    advice = "" if layout.fix in first.reason else f" {layout.fix}"
    return f"no row could be read. At line {first.line}: {first.reason.rstrip('.')}.{advice}"
