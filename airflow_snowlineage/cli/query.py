"""``snowlineage query``: the SQL to export with."""

from __future__ import annotations

import click

from airflow_snowlineage.cli.options import say
from airflow_snowlineage.history import sql

_EXPORTS = {"rows": sql.export_rows, "views": sql.export_views, "columns": sql.export_columns}


@click.command()
@click.argument("what", type=click.Choice(list(_EXPORTS), case_sensitive=False), default="rows")
@click.option(
    "--days",
    type=click.IntRange(1, 365),
    default=7,
    show_default=True,
    help="How far back to look. Snowflake keeps a year.",
)
def query(what: str, days: int) -> None:
    """Print the SQL that exports what `convert` and `load` read.

    `rows`, the default, is ACCESS_HISTORY; it needs the database role SNOWFLAKE.GOVERNANCE_VIEWER.
    `views` and `columns` are for convert's --views and --columns; they need
    SNOWFLAKE.OBJECT_VIEWER. Run the SQL in Snowsight and download the result, or pipe it.

    \b
    Example:
      snowlineage query --days 1 | snow sql --stdin --format json > history.json
    """
    say(f"{_EXPORTS[what](days)};")
