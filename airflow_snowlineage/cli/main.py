"""The ``snowlineage`` command: finds each subcommand, and turns errors into messages."""

from __future__ import annotations

import os
import sys
from copy import copy
from difflib import get_close_matches
from importlib import import_module

import click

from airflow_snowlineage import __version__
from airflow_snowlineage.cli.options import reserved_stdout
from airflow_snowlineage.errors import SnowlineageError

# A subcommand's module loads only when it runs, so `convert` never waits for Airflow.
_GROUPS = {
    "Ask questions": {
        "search": "questions",
        "describe": "questions",
        "impact": "questions",
        "upstream": "questions",
        "downstream": "questions",
        "show": "questions",
        "diff": "questions",
        "check-order": "questions",
        "unused": "questions",
        "sensitive": "questions",
        "why": "questions",
    },
    "Act on lineage": {
        "rerun": "rerun",
    },
    "Work from an export, with no Airflow": {
        "query": "convert",
        "convert": "convert",
        "load": "load",
    },
    "Set up and operate": {
        "doctor": "operate",
        "selftest": "selftest",
        "backfill": "operate",
        "status": "operate",
        "emit": "operate",
        "prune": "operate",
        "snapshot": "operate",
    },
}
_MODULES = {name: module for group in _GROUPS.values() for name, module in group.items()}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = import_module(f"{__package__}.{_MODULES[cmd_name]}")
        command: click.Command = copy(getattr(module, cmd_name.replace("-", "_")))
        if command.callback:
            command.callback = reserved_stdout()(command.callback)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and (close := get_close_matches(args[0], _MODULES, n=1)):
            ctx.fail(f"No such command {args[0]!r}. Did you mean {close[0]!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """In groups, each command with the whole first paragraph of its help."""
        for title, names in _GROUPS.items():
            helps = {name: getattr(self.get_command(ctx, name), "help", "") for name in names}
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (name, " ".join(text.split("\n\n")[0].split()))
                        for name, text in helps.items()
                    ]
                )

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly when a reader such as `head` has seen enough.
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except (SnowlineageError, OSError) as error:
            message = str(error)
        except Exception as error:
            if os.environ.get("SNOWLINEAGE_TRACEBACK"):
                raise
            message = (
                f"unexpected {type(error).__name__}: {error}. This is a bug. "
                "Set SNOWLINEAGE_TRACEBACK=1 to see where, and please report it."
            )
        click.echo(f"snowlineage: {message}", err=True)
        sys.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="snowlineage")
def main() -> None:
    """Column lineage from Snowflake's ACCESS_HISTORY.

    \b
    Examples:
      snowlineage downstream raw.orders.discount
      snowlineage convert access_history.csv
    """
