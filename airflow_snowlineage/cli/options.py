"""The options that commands share, and the way that they write their output."""

from __future__ import annotations

import os
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, BinaryIO, TextIO, TypeVar

import click

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.model import Sources, printable

_Command = TypeVar("_Command", bound=Callable[..., Any])

_STDOUT = "snowlineage.stdout"
_QUIET = "snowlineage.quiet"
_FORMATS_BY_SUFFIX = {
    ".csv": "csv",
    ".htm": "html",
    ".html": "html",
    ".json": "json",
    ".mmd": "mermaid",
}


def to_option(*formats: str) -> Callable[[_Command], _Command]:
    """``--to``. Its default is the format that ``-o`` ends in, or else the first of the formats."""

    def choose(context: click.Context, _option: object, to: str) -> str:
        # Click handles the options that were given before those that were not, so -o is known.
        output = context.params.get("output")
        is_default = context.get_parameter_source("to") is click.core.ParameterSource.DEFAULT
        if not (is_default and isinstance(output, Path)):
            return to
        suffix = output.suffix.lower()
        if suffix == ".md" and "markdown" in formats:
            return "markdown"
        implied = _FORMATS_BY_SUFFIX.get(suffix, to)
        if implied not in formats:
            raise click.UsageError(
                f"this command cannot write {suffix} files. Give --to {' or '.join(formats)}."
            )
        return implied

    return click.option(
        "--to",
        type=click.Choice(formats, case_sensitive=False),
        default=formats[0],
        show_default=True,
        callback=choose,
        help="The output format. If it is left out, the extension of -o can choose it.",
    )


sources_option = click.option(
    "--sources",
    type=click.Choice([view.value for view in Sources], case_sensitive=False),
    default=Sources.COMBINED.value,
    show_default=True,
    callback=lambda _context, _option, value: Sources(value),
    help="The objects that the SQL named (direct), the tables under them (base), or both, paired.",
)
conn_id_option = click.option(
    "--conn-id",
    "conn_ids",
    multiple=True,
    metavar="ID",
    help="A Snowflake connection; may be repeated. By default, [snowlineage] conn_ids.",
)
level_option = click.option(
    "--level",
    type=click.Choice(["column", "table"], case_sensitive=False),
    help="Show columns or only tables. By default columns, unless a Mermaid diagram would have "
    "over 150 edges.",
)
indirect_option = click.option(
    "--show-indirect",
    is_flag=True,
    help="Also show columns that were only filtered or joined on. JSON always lists them.",
)
quiet_option = click.option(
    "-q",
    "--quiet",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _option, value: context.meta.update({_QUIET: value}),
    help="Leave out the last line, which says what is covered. Warnings stay.",
)
output_option = click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, readable=False),
    help="Write to this file, not to standard output. A failure leaves the file as it was.",
)


@contextmanager
def reserved_stdout() -> Iterator[None]:
    """Keep standard output for ``say`` and ``write_output``. All else goes to standard error.

    Airflow logs to whatever ``sys.stdout`` is at the moment, Python's warnings included.
    """
    click.get_current_context().meta[_STDOUT] = sys.stdout
    with redirect_stdout(sys.stderr):
        yield


def _stdout() -> TextIO:
    stream: TextIO | None = click.get_current_context().meta.get(_STDOUT)
    return stream or sys.stdout


def say(line: str) -> None:
    """Write a line of the output."""
    click.echo(line, _stdout())


def tell(message: str) -> None:
    """Say something to the person, apart from the output."""
    click.echo(f"snowlineage: {message}", err=True)


def print_answer(
    answer: object,
    to: str,
    output: Path | None,
    *,
    title: str = "Column lineage",
    level: str | None = None,
    show_indirect: bool = False,
    list_queries: bool = False,
    gaps: Sequence[str] = (),
) -> None:
    """Where the format has no room for the answer's notices, they go to standard error."""
    from airflow_snowlineage.catalog.output.text import TextOptions
    from airflow_snowlineage.catalog.render import render

    quiet = click.get_current_context().meta.get(_QUIET, False)
    layout = TextOptions(quiet=quiet, list_queries=list_queries)
    if (output is None or str(output) == "-") and _stdout().isatty():
        colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        layout = layout._replace(width=shutil.get_terminal_size().columns, colour=colour)
    text, notices = render(
        answer, to, title=title, level=level, show_indirect=show_indirect, layout=layout, gaps=gaps
    )
    write_output(text, output)
    for notice in notices:
        tell(printable(notice))


def check_output(output: Path | None, inputs: Iterable[str] = ()) -> None:
    """Refuse, before any work is done, an output that cannot be written or is also an input."""
    if output is None or str(output) == "-":
        return
    if output.is_dir():
        raise InputError(f"{output} is a folder. Give -o the name of a file.")
    if not output.parent.is_dir():
        raise InputError(f"there is no folder {output.parent}. Create it, or give -o another path.")
    if not output.is_file():
        return
    for name in inputs:
        try:
            source = os.fstat(sys.stdin.fileno()) if name == "-" else Path(name).stat()
        except OSError:
            continue  # The reader says what is wrong with it.
        if os.path.samestat(source, output.stat()):
            raise InputError(f"{output} is also an input. Give -o another name.")


def write_output(text: str | bytes | Iterable[str], output: Path | None) -> None:
    """Write UTF-8 to standard output, or replace a file once all of the text is there."""
    pieces: Iterable[str | bytes] = [text] if isinstance(text, str | bytes) else text
    if output is None or str(output) == "-":
        _write(pieces, _stdout().buffer)
        return
    check_output(output)
    try:
        if output.exists() and not output.is_file():
            with output.open("wb") as device:
                _write(pieces, device)
        else:
            _replace(pieces, output.resolve())
    except OSError as error:
        raise InputError(
            f"cannot write {output}: {error.strerror}. Give -o another path."
        ) from error


def _replace(pieces: Iterable[str | bytes], path: Path) -> None:
    draft = path.with_name(f".snowlineage-{os.urandom(6).hex()}")
    try:
        with draft.open("xb") as file:
            if path.exists():
                draft.chmod(stat.S_IMODE(path.stat().st_mode))
            _write(pieces, file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write(pieces: Iterable[str | bytes], file: BinaryIO) -> None:
    for piece in pieces:
        file.write(piece.encode(errors="backslashreplace") if isinstance(piece, str) else piece)
    file.flush()
