"""Read the FILE... arguments, show progress, and report the rows that are lost."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from airflow_snowlineage.cli.options import tell
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.exports.reader import FORMATS, Export, open_export, read_rows, read_views
from airflow_snowlineage.exports.records import Problem

if TYPE_CHECKING:
    from airflow_snowlineage.lineage.rows import Row
    from airflow_snowlineage.lineage.usage import ReadSums
    from airflow_snowlineage.lineage.views import Views

_SMALL_INPUT = 2**20
"""The size in bytes under which files are read without a progress bar."""


def _check_encoding(_context: click.Context, _option: object, name: str | None) -> str | None:
    try:
        "".encode(name or "utf-8")
    except (LookupError, UnicodeError):
        raise click.BadParameter(f"{name!r} is no encoding. Try cp1252 or cp932.") from None
    return name


files_argument = click.argument("files", metavar="FILE...", nargs=-1, required=True)
format_option = click.option(
    "--from",
    "input_format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="The format of FILE, if it is not detected: json (lines or arrays), csv (any delimiter), "
    "table (as SnowSQL draws it) or value (a pasted OBJECTS_MODIFIED).",
)
encoding_option = click.option(
    "--encoding",
    metavar="NAME",
    callback=_check_encoding,
    help="The encoding of files that are not UTF-8 or UTF-16, such as cp1252 or cp932.",
)


class Inputs:
    """Reads a command's files. Call ``finish`` last: it sets the exit status."""

    def __init__(
        self, files: Sequence[str], input_format: str | None = None, encoding: str | None = None
    ) -> None:
        self._files = files
        self._format = input_format
        self._encoding = encoding
        self._advance_bar: Callable[[int], None] | None = None
        self._stdin_is_taken = False
        self.rows_read = 0
        self.rows_lost = 0

    def rows(self, sums: ReadSums | None = None) -> Iterator[Row]:
        """Yield every file's rows, and add each to ``sums``."""
        exports = [self.export(name, self._format) for name in self._files]
        with self._progress_bar(self._files):
            for export in exports:
                for row in read_rows(export, self.report):
                    self.rows_read += 1
                    if sums:
                        sums.add(row)
                    yield row
                if sums:
                    sums.end_file()

    def views(self, views_file: str | None, columns_file: str | None) -> Views | None:
        """Read view definitions and ordered columns, if either file was given."""
        names = [name for name in (views_file, columns_file) if name is not None]
        if not names:
            return None
        views = None if views_file is None else self.export(views_file)
        columns = None if columns_file is None else self.export(columns_file)
        with self._progress_bar(names):
            return read_views(views, columns, self.report)

    def report(self, problem: Problem) -> None:
        self.rows_lost += 1
        if self._advance_bar:
            click.echo("\r\x1b[K", err=True, nl=False)  # The message takes the bar's line.
        tell(str(problem))

    def finish(self) -> None:
        if self.rows_lost:
            rows = "1 row" if self.rows_lost == 1 else f"{self.rows_lost:,} rows"
            tell(f"{rows} could not be read, so lineage may be missing. The rest were used.")
            sys.exit(1)

    def export(self, name: str, input_format: str | None = None) -> Export:
        export = Export(name, input_format, self._encoding, self._on_read)
        if name == "-":
            if self._stdin_is_taken:
                raise InputError("standard input can be read only once. Give - for one file only.")
            self._stdin_is_taken = True
        elif Path(name).is_dir() or not Path(name).exists():
            open_export(export)  # It raises: a mistyped last name should not cost the whole run.
        return export

    def _on_read(self, size: int) -> None:
        if self._advance_bar:
            self._advance_bar(size)

    @contextmanager
    def _progress_bar(self, names: Sequence[str]) -> Iterator[None]:
        """Show a bar on a terminal, unless the files are small or the rows are being pasted."""
        paths = [Path(name) for name in names]
        is_known = "-" not in names and all(path.is_file() for path in paths)
        size = sum(path.stat().st_size for path in paths) if is_known else None
        is_short = "-" in names and sys.stdin.isatty() if size is None else size < _SMALL_INPUT
        if is_short or not sys.stderr.isatty():
            yield
            return
        with click.progressbar(
            itertools.count(),  # With no length, click needs an iterable that has none either.
            length=size,
            label="Reading",
            item_show_func=lambda _: f"{self.rows_read:,} rows" if self.rows_read else None,
            file=sys.stderr,
        ) as bar:
            self._advance_bar = bar.update
            try:
                yield
            finally:
                self._advance_bar = None
