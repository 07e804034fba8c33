"""The ``query`` and ``convert`` commands, which need no Airflow and no store."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from airflow_snowlineage.cli import options
from airflow_snowlineage.cli.inputs import Inputs, encoding_option, files_argument, format_option
from airflow_snowlineage.cli.options import say, tell
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.history import sql
from airflow_snowlineage.history.tags import POLICIES_SQL, TAGS_SQL
from airflow_snowlineage.history.views import DEPENDENCIES
from airflow_snowlineage.lineage import graph as graphs
from airflow_snowlineage.lineage.lookup import GraphNames, resolve_all
from airflow_snowlineage.lineage.model import Graph, Sources, Write, printable, resolve_name
from airflow_snowlineage.lineage.run_view import Timeline
from airflow_snowlineage.lineage.statements import extract
from airflow_snowlineage.settings import Settings

if TYPE_CHECKING:
    from airflow_snowlineage.lineage.views import Views


@click.command()
@click.argument(
    "what",
    type=click.Choice(
        ["rows", "views", "columns", "dependencies", "tags", "policies"], case_sensitive=False
    ),
    default="rows",
)
@click.option(
    "--days",
    type=click.IntRange(1, 365),
    default=7,
    show_default=True,
    help="How far back to look. Snowflake keeps a year.",
)
@click.option("--reads", is_flag=True, help="Also export the queries that only read, for `load`.")
@click.option(
    "--text",
    is_flag=True,
    help="Also export the SQL of writes, for formulas. SQL can hold secrets.",
)
def query(what: str, days: int, reads: bool, text: bool) -> None:
    """Print the SQL that exports what `convert` and `load` read.

    `rows`, the default, is ACCESS_HISTORY. It needs the database role SNOWFLAKE.GOVERNANCE_VIEWER,
    as do `tags` and `policies`, which are for load's --tags and --policies. `views`, `columns` and
    `dependencies` are for the options of those names; they need SNOWFLAKE.OBJECT_VIEWER. Run the
    SQL in Snowsight and download the result, or pipe it.

    \b
    Example:
      snowlineage query --days 1 | snow sql --stdin --format json > history.json
    """
    if (reads or text) and what != "rows":
        option = "--reads" if reads else "--text"
        raise InputError(f"{option} goes with `query rows`, not with `query {what}`. Leave it out.")
    exports = {
        "rows": sql.export_rows(days, reads=reads, text=text),
        "views": sql.export_views(days),
        "columns": sql.export_columns(days),
        "dependencies": DEPENDENCIES.text,
        "tags": TAGS_SQL,
        "policies": POLICIES_SQL,
    }
    say(f"{exports[what]};")


# Options that would do nothing with a format are refused, so that nobody trusts a filter that
# was never applied.
_GRAPH_ONLY = ("sources", "level", "show_indirect", "focus")


@click.command()
@files_argument
@options.to_option("mermaid", "json", "csv", "openlineage", "html")
@options.sources_option
@options.output_option
@options.level_option
@click.option(
    "--focus",
    metavar="NAME",
    help="Show only what feeds, or is fed by, this table or column: DB.SCHEMA.TABLE[.COLUMN], "
    "or as much of its end as tells it apart.",
)
@click.option(
    "--depth",
    type=click.IntRange(min=1),
    metavar="N",
    help="With --focus, follow at most this many edges. By default, all.",
)
@click.option(
    "--direction",
    type=click.Choice(["upstream", "downstream", "both"], case_sensitive=False),
    default="both",
    show_default=True,
    help="With --focus, the way to follow edges.",
)
@options.indirect_option
@click.option(
    "--keep-transient",
    is_flag=True,
    help="Show objects as recorded: do not carry lineage through temporary or swapped tables.",
)
@click.option(
    "--transient",
    multiple=True,
    metavar="PATTERN",
    help="Names of scratch tables to carry lineage through, such as '*_TMP'; may be repeated. "
    "By default, those of AIRFLOW__SNOWLINEAGE__TRANSIENT_PATTERNS, or else dbt's and Snowpark's.",
)
@click.option(
    "--views",
    "views_file",
    metavar="FILE",
    help="An export of ACCOUNT_USAGE.VIEWS, to pair sources that the rows alone cannot.",
)
@click.option(
    "--columns",
    "columns_file",
    metavar="FILE",
    help="An export of ACCOUNT_USAGE.COLUMNS. It goes with --views, and gives events full schemas.",
)
@click.option(
    "--account",
    metavar="ORG-ACCOUNT",
    help="The Snowflake account, for the namespace in OpenLineage events.",
)
@format_option
@encoding_option
def convert(
    files: tuple[str, ...],
    to: str,
    sources: Sources,
    output: Path | None,
    level: str | None,
    focus: str | None,
    depth: int | None,
    direction: str,
    show_indirect: bool,
    keep_transient: bool,
    transient: tuple[str, ...],
    views_file: str | None,
    columns_file: str | None,
    account: str | None,
    input_format: str | None,
    encoding: str | None,
) -> None:
    """Turn exported ACCESS_HISTORY rows into lineage.

    FILE is CSV, TSV, JSON, SnowSQL's output or a pasted OBJECTS_MODIFIED value, gzipped or not;
    - is standard input. `snowlineage query` prints the SQL to export with.

    Exits 1 when some rows could not be read, and 2 when the input cannot be used.

    \b
    Example:
      snowlineage convert history.csv --focus shop.mart.revenue -o revenue.mmd
    """
    if to == "openlineage":
        _refuse(_GRAPH_ONLY, "does not apply to --to openlineage, whose events hold everything")
    if focus is None:
        _refuse(("depth", "direction"), "needs --focus")
    else:
        resolve_name(focus.strip().removeprefix("@"))  # Refused before any file is read.
    options.check_output(output, filter(None, (*files, views_file, columns_file)))

    patterns = transient or Settings.from_environment().transient_patterns
    inputs = Inputs(files, input_format, encoding)
    views = inputs.views(views_file, columns_file)
    if views_file and not columns_file:
        tell("view definitions can be used only with their columns. Add --columns FILE.")
    timeline = Timeline(patterns, keep_transient)
    incomplete = 0
    period: list[datetime] = []
    for row in inputs.rows():
        statement = extract(row, views)
        incomplete += statement.shape.incomplete
        timeline.add(statement)
        if row.at:
            period = [min([row.at, *period]), max([row.at, *period])]
    if incomplete:
        tell(f"edges may be missing: {incomplete:,} of the rows were cut short or lack a name.")

    if to == "openlineage":
        events = _event_lines(timeline.writes(), account, views if columns_file else None)
        options.write_output(events, output)
    else:
        lost = _lost_rows(inputs.rows_lost, incomplete)

        def graph_of(view: Sources) -> tuple[Graph, list[str]]:
            """Return the graph, and sentences on what it lacks."""
            whole = graphs.build_graph((write.flow for write in timeline.writes()), view)
            if focus is None:
                return whole, lost
            starts = [match.column for match in resolve_all(GraphNames(whole), focus)]
            graph = graphs.focus(whole, starts, depth, direction)
            if depth and graph.edges != graphs.focus(whole, starts, None, direction).edges:
                return graph, [f"Cut at --depth {depth}: the lineage goes further.", *lost]
            return graph, lost

        graph, gaps = graph_of(sources)
        if focus is None and not graph.edges:
            tell("no lineage: OBJECTS_MODIFIED names no source for any lasting object.")
        if to == "html":
            graphs_and_gaps = [(graph, gaps)]
            for view in Sources:
                # A view in focus is not among the base sources, so the page then has no Base.
                with suppress(InputError):
                    if view is not sources:
                        graphs_and_gaps.append(graph_of(view))
            names = ", ".join("standard input" if own == "-" else Path(own).name for own in files)
            summary = _summary(names, period, focus, direction)
            title = f"Lineage of {focus}" if focus else f"Lineage from {names}"
            options.write_output(
                _page(graphs_and_gaps, title, summary, level, show_indirect), output
            )
        else:
            options.print_answer(
                graph, to, output, level=level, show_indirect=show_indirect, gaps=gaps
            )
            for gap in (own for own in gaps if own not in lost):  # The lost rows have been named.
                tell(gap)
    inputs.finish()


def _refuse(names: Iterable[str], why: str) -> None:
    context = click.get_current_context()
    for name in names:
        if context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            raise click.UsageError(f"--{name.replace('_', '-')} {why}.")


def _lost_rows(unread: int, incomplete: int) -> list[str]:
    counts = {"could not be read": unread, "had a truncated record or no name": incomplete}
    return [f"Edges may be missing: {n:,} of the rows {why}." for why, n in counts.items() if n]


def _summary(files: str, period: Sequence[datetime], focus: str | None, direction: str) -> str:
    times = " to ".join(f"{at.astimezone(UTC):%Y-%m-%d %H:%M}" for at in period)
    summary = f"Made from {files}" + (f", with queries from {times} UTC." if period else ".")
    sides = "upstream or downstream" if direction == "both" else direction
    return f"{summary} Shows only what is {sides} of {focus}." if focus else summary


def _page(
    graphs_and_gaps: Iterable[tuple[Graph, list[str]]],
    title: str,
    summary: str,
    level: str | None,
    show_indirect: bool,
) -> str:
    from airflow_snowlineage.formats.html import to_html
    from airflow_snowlineage.formats.json import graph_document

    summary = printable(summary)
    documents = [
        graph_document(graph) | {"coverage": {"notices": [*gaps, summary], "summary": summary}}
        for graph, gaps in graphs_and_gaps
    ]
    return to_html(documents, printable(title), level, show_indirect)


def _event_lines(
    writes: Iterable[Write], account: str | None, columns: Views | None
) -> Iterator[str]:
    from airflow_snowlineage.formats.openlineage import file_events

    if not account:
        tell("the events' namespace is a placeholder. Give --account to name the real one.")
    if columns is None:
        tell("the events' schemas are partial. Give --columns for every column, with its type.")
    fields = (lambda dataset, at: None) if columns is None else columns.fields
    for event in file_events(writes, account, fields, on_warning=tell):
        yield msgspec.json.encode(event).decode() + "\n"
