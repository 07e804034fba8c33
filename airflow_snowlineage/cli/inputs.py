"""The FILE... arguments: reading them with progress, and reporting the rows that are lost."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from airflow_snowlineage.cli.options import tell
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.exports.detect import FORMATS
from airflow_snowlineage.exports.export import Export, open_export
from airflow_snowlineage.exports.records import Problem
from airflow_snowlineage.exports.rows import read_rows

if TYPE_CHECKING:
    from airflow_snowlineage.lineage.rows import Row
    from airflow_snowlineage.lineage.usage import ReadSums
    from airflow_snowlineage.lineage.views import Views

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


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
        self._progress = _Progress()
        self._stdin_is_taken = False
        self.rows_read = 0
        self.rows_lost = 0

    def rows(self, sums: ReadSums | None = None) -> Iterator[Row]:
        """Every file's rows. Each is also added to ``sums``."""
        exports = [self.export(name, self._format) for name in self._files]
        self._progress.start(self._files)
        try:
            for export in exports:
                for row in read_rows(export, self.report):
                    self.rows_read += 1
                    self._progress.rows = self.rows_read
                    if sums:
                        sums.add(row)
                    yield row
                if sums:
                    sums.end_file()
        finally:
            self._progress.clear()

    def views(self, views_file: str | None, columns_file: str | None) -> Views | None:
        """View definitions and ordered columns, if either file was given."""
        names = [name for name in (views_file, columns_file) if name is not None]
        if not names:
            return None
        from airflow_snowlineage.exports.views import read_views

        views = None if views_file is None else self.export(views_file)
        columns = None if columns_file is None else self.export(columns_file)
        self._progress.start(names)
        try:
            return read_views(views, columns, self.report)
        finally:
            self._progress.clear()

    def report(self, problem: Problem) -> None:
        self.rows_lost += 1
        self._progress.clear()
        tell(str(problem))

    def finish(self) -> None:
        if self.rows_lost:
            rows = "1 row" if self.rows_lost == 1 else f"{self.rows_lost:,} rows"
            tell(f"{rows} could not be read, so lineage may be missing. The rest were used.")
            sys.exit(1)

    def export(self, name: str, input_format: str | None = None) -> Export:
        export = Export(name, input_format, self._encoding, self._progress.advance)
        if name == "-":
            if self._stdin_is_taken:
                raise InputError("standard input can be read only once. Give - for one file only.")
            self._stdin_is_taken = True
        elif Path(name).is_dir() or not Path(name).exists():
            open_export(export)  # It raises: a mistyped last name should not cost the whole run.
        return export


class _Progress:
    """One line on a terminal, and only once the work has proved long."""

    def __init__(self) -> None:
        self.rows = 0
        self._is_shown = False
        self.start(())

    def start(self, names: Sequence[str]) -> None:
        paths = [Path(name) for name in names]
        is_known = "-" not in names and all(path.is_file() for path in paths)
        self._total = sum(path.stat().st_size for path in paths) if is_known else 0
        self._done = 0
        self._next_draw = time.monotonic() + _QUIET_SECONDS

    def advance(self, size: int) -> None:
        self._done += size
        if time.monotonic() < self._next_draw or not sys.stderr.isatty():
            return
        self._next_draw = time.monotonic() + _REDRAW_SECONDS
        share = f"{min(self._done / self._total, 1):.0%}, " if self._total else ""
        self._draw(f"Reading: {share}{self._done / 1e6:,.0f} MB, {self.rows:,} rows")
        self._is_shown = True

    def clear(self) -> None:
        if self._is_shown:
            self._draw("")
            self._is_shown = False

    def _draw(self, line: str) -> None:
        click.echo(f"\r\x1b[K{line}", err=True, nl=False)
