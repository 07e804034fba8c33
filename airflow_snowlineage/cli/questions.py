"""The commands that ask the catalog a question."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import click

from airflow_snowlineage.catalog.answers import (
    ChangeImpact,
    Impact,
    SensitiveVerdict,
    Status,
    Verdict,
    WhyVerdict,
)
from airflow_snowlineage.catalog.catalog import (
    EDGE_LIMIT,
    IMPACT_EDGE_LIMIT,
    LARGEST_LIMIT,
    RERUN_EDGE_LIMIT,
    Catalog,
)
from airflow_snowlineage.catalog.output.markdown import to_markdown
from airflow_snowlineage.catalog.record import DAYS
from airflow_snowlineage.catalog.words import parse_time
from airflow_snowlineage.cli.options import (
    check_output,
    indirect_option,
    level_option,
    output_option,
    print_answer,
    quiet_option,
    sources_option,
    tell,
    to_option,
    write_output,
)
from airflow_snowlineage.cli.stores import opened_store, store_option
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.model import Sources, printable
from airflow_snowlineage.store.records import Scope

_Command = TypeVar("_Command", bound=Callable[..., Any])

FORMATS = ("tree", "json", "csv", "mermaid", "html")

COUNT = click.IntRange(1, LARGEST_LIMIT)


def time_option(flag: str, *, end_of_day: bool, meaning: str) -> Callable[[_Command], _Command]:
    """Takes a time, a day, or a span back from now."""

    def parse(_context: object, _option: object, text: str | None) -> datetime | None:
        return None if text is None else parse_time(text, end_of_day=end_of_day)

    day = "end" if end_of_day else "start"
    forms = f"Write 2026-03-01 (that day's {day}), 2026-03-01T02:00 (UTC), or 6h (ago)."
    return click.option(flag, metavar="TIME", callback=parse, help=f"{meaning} {forms}")


as_of_option = time_option("--as-of", end_of_day=True, meaning="The lineage that was current then.")
account_option = click.option("--account", help="Which account, when the store has several.")
days_option = click.option(
    "--days",
    type=COUNT,
    default=DAYS,
    show_default=True,
    metavar="N",
    help="Look for a use in this many of the last days that the store has. An all-clear needs 32 "
    "of them, or all if you give fewer.",
)


@contextmanager
def opened_catalog(location: str | None, output: Path | None) -> Iterator[Catalog]:
    check_output(output, [location] if location else [])
    with opened_store(location) as (store, settings):
        yield Catalog(store, settings=settings)


def _trace_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.argument("name"),
        to_option(*FORMATS),
        sources_option,
        level_option,
        click.option("--depth", type=COUNT, metavar="N", help="Stop after this many hops."),
        as_of_option,
        time_option("--seen-since", end_of_day=False, meaning="Follow only edges seen since then."),
        account_option,
        click.option(
            "--limit",
            type=COUNT,
            metavar="N",
            help=f"Cut the answer at this many edges.  [default: {EDGE_LIMIT}]",
        ),
        quiet_option,
        output_option,
        store_option,
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_trace_options
def upstream(
    name: str,
    to: str,
    sources: Sources,
    level: str | None,
    depth: int | None,
    as_of: datetime | None,
    seen_since: datetime | None,
    account: str | None,
    limit: int | None,
    output: Path | None,
    location: str | None,
) -> None:
    """Show where a table or a column comes from, across all DAGs.

    NAME is DB.SCHEMA.TABLE or DB.SCHEMA.TABLE.COLUMN, or as much of its end as tells it apart.
    A pattern such as 'marts.*' starts from all that it fits.

    \b
    Example:
      snowlineage upstream analytics.marts.revenue.total
    """
    with opened_catalog(location, output) as catalog:
        trace = catalog.upstream(
            name,
            sources,
            account=account,
            depth=depth,
            as_of=as_of,
            seen_since=seen_since,
            limit=limit or EDGE_LIMIT,
        )
    print_answer(trace, to, output, title=f"Upstream of {trace.start.name}", level=level)


@click.command()
@_trace_options
@time_option(
    "--since",
    end_of_day=False,
    meaning="List the task instances that read its data from this time on, in rerun order.",
)
def downstream(
    name: str,
    to: str,
    sources: Sources,
    level: str | None,
    depth: int | None,
    as_of: datetime | None,
    seen_since: datetime | None,
    account: str | None,
    limit: int | None,
    output: Path | None,
    location: str | None,
    since: datetime | None,
) -> None:
    """Show what depends on a table or a column, across all DAGs.

    NAME is DB.SCHEMA.TABLE or DB.SCHEMA.TABLE.COLUMN, or as much of its end as tells it apart.
    A pattern such as 'marts.*' starts from all that it fits.
    Tables that only filter or join on it are listed too.

    \b
    Examples:
      snowlineage downstream orders.discount
      snowlineage downstream raw.orders --since 2026-03-01T02:00
    """
    if since and (depth or as_of or seen_since or sources is not Sources.COMBINED):
        raise InputError(
            "--since follows all that ran since then. "
            "Leave out --depth, --as-of, --seen-since and --sources."
        )
    with opened_catalog(location, output) as catalog:
        answer = (
            catalog.reruns(name, since, account=account, limit=limit or RERUN_EDGE_LIMIT)
            if since
            else catalog.downstream(
                name,
                sources,
                account=account,
                depth=depth,
                as_of=as_of,
                seen_since=seen_since,
                limit=limit or EDGE_LIMIT,
            )
        )
    title = f"Downstream of {answer.start.name}"
    print_answer(answer, to, output, title=title, level=level, show_indirect=True)


@click.command()
@click.argument("dag_id", metavar="[DAG]", required=False)
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--task", "task_id", metavar="TASK", help="Only this task.")
@click.option("--map-index", type=int, metavar="N", help="Only this instance of a mapped task.")
@click.option("--changes", is_flag=True, help="Also compare with the last complete run.")
@click.option("--queries", is_flag=True, help="List every query, not only those that went wrong.")
@to_option(*FORMATS)
@sources_option
@level_option
@indirect_option
@as_of_option
@click.option(
    "--limit",
    type=COUNT,
    default=10_000,
    show_default=True,
    metavar="N",
    help="Cut the answer at this many edges, and this many queries.",
)
@quiet_option
@output_option
@store_option
def show(
    dag_id: str | None,
    run_id: str | None,
    task_id: str | None,
    map_index: int | None,
    changes: bool,
    queries: bool,
    to: str,
    sources: Sources,
    level: str | None,
    show_indirect: bool,
    as_of: datetime | None,
    limit: int,
    output: Path | None,
    location: str | None,
) -> None:
    """Show the lineage of a DAG, a run or a task, and how its queries stand.

    With a RUN it shows what that run wrote. Without, what is current of all runs, and the
    queries of the latest. Without a DAG, all current lineage.

    \b
    Examples:
      snowlineage show warehouse
      snowlineage show warehouse --task load_orders --to html -o orders.html
    """
    if changes and (dag_id is None or to in ("csv", "mermaid")):
        raise InputError("--changes needs a DAG, and --to tree, json or html.")
    scope = Scope(dag_id, run_id, task_id, map_index)
    title = " / ".join(filter(None, (dag_id, run_id, task_id))) or "Current lineage"
    with opened_catalog(location, output) as catalog:
        shown = catalog.show(scope, sources, changes=changes, as_of=as_of, limit=limit)
        if shown.status is Status.UNKNOWN and dag_id is not None:
            catalog.require(scope)
            raise InputError(f"{printable(title)}: {shown.explanation}")
    print_answer(
        shown,
        to,
        output,
        title=title,
        level=level,
        show_indirect=show_indirect,
        list_queries=queries,
    )


@click.command()
@click.argument("dag_id", metavar="[DAG]", required=False)
@click.argument("before", required=False)
@click.argument("after", required=False)
@time_option("--since", end_of_day=False, meaning="Compare two times, of which this is the first.")
@time_option("--until", end_of_day=True, meaning="The second time, by default now.")
@click.option("--task", "task_id", metavar="TASK", help="Only this task.")
@click.option("--exit-code", is_flag=True, help="Exit with 1 if any edge is, or may be, different.")
@to_option("tree", "json", "csv")
@sources_option
@click.option(
    "--limit",
    type=COUNT,
    default=10_000,
    show_default=True,
    metavar="N",
    help="Cut the answer at this many edges.",
)
@quiet_option
@output_option
@store_option
def diff(
    dag_id: str | None,
    before: str | None,
    after: str | None,
    since: datetime | None,
    until: datetime | None,
    task_id: str | None,
    exit_code: bool,
    to: str,
    sources: Sources,
    limit: int,
    output: Path | None,
    location: str | None,
) -> None:
    """Show the edges that are new or gone, between two runs or two times.

    BEFORE and AFTER are run IDs of the DAG. AFTER defaults to its latest run, and BEFORE to the
    one before that.

    \b
    Examples:
      snowlineage diff warehouse --exit-code
      snowlineage diff --since 24h
    """
    if (since and before) or (until and not since) or not (since or dag_id):
        raise InputError("compare either runs (diff DAG [BEFORE [AFTER]]) or times (--since TIME).")
    with opened_catalog(location, output) as catalog:
        answer = catalog.diff(
            since or before, until or after, sources, dag_id=dag_id, task_id=task_id, limit=limit
        )
    print_answer(answer, to, output)
    if exit_code and answer.differs:
        sys.exit(1)


_list_formats = to_option("tree", "json", "csv")


@click.command()
@click.argument("words", metavar="TEXT...", nargs=-1, required=True)
@_list_formats
@click.option(
    "--limit", type=COUNT, default=50, show_default=True, metavar="N", help="The most to list."
)
@output_option
@store_option
def search(
    words: tuple[str, ...], to: str, limit: int, output: Path | None, location: str | None
) -> None:
    """Find tables and columns by any part of their names.

    TEXT is some words of a name, in any case, or a pattern with * in it.

    \b
    Examples:
      snowlineage search customer email
      snowlineage search 'marts.*'
    """
    with opened_catalog(location, output) as catalog:
        found = catalog.search(" ".join(words), limit=limit)
    print_answer(found, to, output)
    if found.cut:
        tell(f"these are the first {limit:,}. Type more of the name, or raise --limit.")
    elif not (found.matches or found.dashboards):
        tell("no name on record fits.")


@click.command()
@click.argument("table")
@days_option
@_list_formats
@account_option
@quiet_option
@output_option
@store_option
def describe(
    table: str, days: int, to: str, account: str | None, output: Path | None, location: str | None
) -> None:
    """Show a table's columns, tags, writers and readers.

    \b
    Example:
      snowlineage describe marts.revenue
    """
    with opened_catalog(location, output) as catalog:
        print_answer(catalog.describe(table, days=days, account=account), to, output)


@click.command()
@days_option
@_list_formats
@account_option
@quiet_option
@output_option
@store_option
def unused(
    days: int, to: str, account: str | None, output: Path | None, location: str | None
) -> None:
    """List what is written but leads to no reader.

    It also lists the tasks that could then stop. Exits 3 if the account's readers and writers have
    not been collected or a gap could hide a use of anything, and otherwise 0.

    \b
    Example:
      snowlineage unused --days 30
    """
    with opened_catalog(location, output) as catalog:
        answer = catalog.unused(days=days, account=account)
    print_answer(answer, to, output)
    for reason in answer.unknown if to == "csv" else ():
        tell(reason)
    sys.exit(3 if answer.unknown else 0)


@click.command()
@click.option(
    "--tag",
    "tags",
    multiple=True,
    metavar="NAME[=VALUE]",
    help="Start from this tag; may be repeated. By default, SNOWFLAKE.CORE.PRIVACY_CATEGORY.",
)
@days_option
@to_option(*FORMATS)
@account_option
@quiet_option
@output_option
@store_option
def sensitive(
    tags: tuple[str, ...],
    days: int,
    to: str,
    account: str | None,
    output: Path | None,
    location: str | None,
) -> None:
    """Find unprotected copies of tagged columns.

    It lists the columns derived from them that have no such tag and no masking policy, the unloads
    that they reached, and who read them. Exits 1 if it finds any, 0 if not, and 3 if nothing on
    record has the tag.

    \b
    Example:
      snowlineage sensitive --to csv -o audit.csv
    """
    with opened_catalog(location, output) as catalog:
        answer = catalog.sensitive(tags, days=days, account=account)
    print_answer(answer, to, output, title=answer.summary)
    if to in ("csv", "mermaid"):
        tell(answer.summary)
    sys.exit(
        {SensitiveVerdict.NONE_SEEN: 0, SensitiveVerdict.EXPOSED: 1, SensitiveVerdict.UNKNOWN: 3}[
            answer.verdict
        ]
    )


@click.command()
@click.argument("name", metavar="[NAME]", required=False)
@time_option(
    "--since",
    end_of_day=False,
    meaning="Judge the writes from this time on, besides each table's last. By default, a day ago.",
)
@to_option("tree", "json")
@account_option
@quiet_option
@output_option
@store_option
def why(
    name: str | None,
    since: datetime | None,
    to: str,
    account: str | None,
    output: Path | None,
    location: str | None,
) -> None:
    """Find the likely cause of a wrong number.

    NAME is a table, a column or a dashboard. The latest writes of each table above it are compared
    with that table's own past. With no name, every table's are. Exits 1 if any is unusual, 0 if
    none is, and 3 if there are too few earlier writes to compare with.

    \b
    Examples:
      snowlineage why "Metabase dashboard 7"
      snowlineage why marts.orders.total
    """
    with opened_catalog(location, output) as catalog:
        answer = catalog.why(name, since=since, account=account)
    print_answer(answer, to, output)
    sys.exit({WhyVerdict.NOTHING_UNUSUAL: 0, WhyVerdict.FINDING: 1}.get(answer.verdict, 3))


EXIT_STATUS = {
    Verdict.NO_USE_SEEN: 0,
    Verdict.USED: 1,
    Verdict.UNKNOWN: 3,
    Verdict.VALUES_CHANGE: 0,
}


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1)
@click.option("--sql", is_flag=True, help="The arguments are changed SQL or DAG files, not names.")
@click.option(
    "--dbt",
    type=click.Path(path_type=Path),
    metavar="TARGET_DIR",
    help="Judge the dbt project that was compiled into this folder.",
)
@click.option(
    "--base",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="A checkout of the base branch, to compare values with. With --dbt, its target folder.",
)
@click.option("--schema", metavar="DB.SCHEMA", help="The schema that each SQL file starts in.")
@click.option(
    "--map",
    "mapping",
    multiple=True,
    metavar="FROM=TO",
    help="Read a CI database or schema as production's, as in ci.pr_7_*=prod.*; may be repeated.",
)
@click.option(
    "--var",
    "variables",
    multiple=True,
    metavar="NAME=TEXT",
    help="The text of a Jinja expression in the files, as in params.db=PROD; may be repeated.",
)
@click.option(
    "--fail-on",
    type=click.Choice(["values"]),
    help="Also exit 1 when nothing breaks, but something in use gets other values.",
)
@days_option
@to_option(*FORMATS, "markdown")
@level_option
@account_option
@click.option(
    "--limit",
    type=COUNT,
    default=IMPACT_EDGE_LIMIT,
    show_default=True,
    metavar="N",
    help="Cut the answer at this many edges.",
)
@quiet_option
@output_option
@store_option
def impact(
    names: tuple[str, ...],
    sql: bool,
    dbt: Path | None,
    base: Path | None,
    schema: str | None,
    mapping: tuple[str, ...],
    variables: tuple[str, ...],
    fail_on: str | None,
    days: int,
    to: str,
    level: str | None,
    account: str | None,
    limit: int,
    output: Path | None,
    location: str | None,
) -> None:
    """Show all that a change to a table or column would reach.

    That is what it feeds, what filters or joins on it, its readers and theirs, and the tasks with
    their owners. Exits 1 if it is used, 0 if no use was seen, and 3 if a use could have been
    missed. Only `collect = account`, or a loaded export with reads, can give a 0.

    With --sql or --dbt it works out what a change breaks or alters, and for whom.

    \b
    Examples:
      snowlineage impact raw.orders.discount
      snowlineage impact --store lineage.db --sql changed/*.sql --to markdown
      snowlineage impact --store lineage.db --dbt target/
    """
    if dbt and (names or sql):
        raise InputError("give only one of names, --sql and --dbt.")
    if not (names or dbt):
        raise InputError("Give the changed files." if sql else "Give a name, --sql or --dbt.")
    if not sql and (files := [n for n in names if n.endswith(".sql") and Path(n).is_file()]):
        raise InputError(f"{files[0]} is a file. To judge the SQL in it, give --sql.")
    if (base or schema or mapping or variables or fail_on) and not (sql or dbt):
        raise InputError("--base, --schema, --map, --var and --fail-on go with --sql or --dbt.")
    if bad := [own for own in variables if "=" not in own]:
        raise InputError(f"--var {bad[0]} gives no text. Write NAME=TEXT, as in params.db=PROD.")
    check_output(output, names if sql else ())
    answer: Impact | ChangeImpact
    with opened_catalog(location, output) as catalog:
        if sql or dbt:
            answer = catalog.change_impact(
                sql=names,
                dbt=dbt,
                base=base,
                schema=schema,
                mapping=mapping,
                variables=dict(own.split("=", 1) for own in variables),
                days=days,
                account=account,
                limit=limit,
            )
        else:
            answer = catalog.impact(names, days=days, account=account, limit=limit)
    if to == "markdown":
        write_output(to_markdown(answer), output)
    else:
        print_answer(answer, to, output, title=answer.summary, level=level, show_indirect=True)
    sys.exit(
        1 if fail_on and answer.verdict is Verdict.VALUES_CHANGE else EXIT_STATUS[answer.verdict]
    )


_EXIT_STATUS = {"no_race_seen": 0, "race": 1, "unknown": 3}


@click.command("check-order")
@click.argument("dag_id", metavar="[DAG]", required=False)
@to_option("tree", "json")
@output_option
@store_option
def check_order(dag_id: str | None, to: str, output: Path | None, location: str | None) -> None:
    """Find tasks that read what another task of their DAG writes, with no dependency between them.

    Exits with 1 if it finds such a race, and with 3 if a DAG's dependencies are not on record, or
    nothing is known yet of one of its tasks.

    \b
    Examples:
      snowlineage check-order
      snowlineage check-order warehouse --to json
    """
    with opened_catalog(location, output) as catalog:
        answer = catalog.check_order(dag_id)
    print_answer(answer, to, output)
    sys.exit(_EXIT_STATUS[answer.verdict])
