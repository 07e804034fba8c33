"""The ``[snowlineage]`` section: each option's name, default and meaning, stated once."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from airflow_snowlineage.errors import SetupError

SECTION = "snowlineage"

SELFTEST_PREFIX = "SNOWLINEAGE_SELFTEST_"
"""How the names of the schemas that ``snowlineage selftest`` makes begin."""

_Value = TypeVar("_Value")


def _option(default: _Value, description: str, *, sensitive: bool = False) -> _Value:
    return field(
        default=default,
        repr=not sensitive,
        metadata={"description": description, "sensitive": sensitive},
    )


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Every option. Durations are written in seconds, and lists with commas."""

    capture: bool = _option(
        True, "Record the query IDs of every task. When off, only tasks that ask are recorded."
    )
    include: tuple[str, ...] = _option(
        (), "Capture only tasks that match one of these patterns, each `DAG` or `DAG/TASK`."
    )
    exclude: tuple[str, ...] = _option(
        (), "Never capture tasks that match one of these patterns, each `DAG` or `DAG/TASK`."
    )
    query_tag: bool = _option(
        False,
        "Add the task's identity to QUERY_TAG, so that statements cut off by a timeout or a kill "
        "are still found.",
    )
    include_sql: bool = _option(
        False, "Store the text of captured statements and send it in events. SQL can hold secrets."
    )
    formulas: bool = _option(
        False,
        "Fetch the text of each distinct write, to show the formula of each column. Only formulas "
        "are kept, with strings and long numbers masked.",
    )

    store_path: str = _option(
        "", "The SQLite file of the store. Empty means `snowlineage.db` in AIRFLOW_HOME."
    )
    store_conn_id: str = _option(
        "", "A PostgreSQL connection to keep the store in. Needed once Airflow spans machines."
    )
    retention_days: int = _option(
        90,
        "Days to keep each query's record, and the sums of reads. Lineage itself is kept. "
        "0 keeps everything.",
    )

    conn_ids: tuple[str, ...] = _option(
        (),
        "The Snowflake connections to collect for, one for each account. Write `TASKS=READER` to "
        "read ACCOUNT_USAGE through a second connection. Empty means `snowflake_default`.",
    )
    collect: str = _option(
        "tasks",
        "`tasks` collects what Airflow's tasks ran. `account` adds everyone else's work, and "
        "then polls Snowflake in every `poll_interval`.",
    )
    include_objects: tuple[str, ...] = _option(
        (),
        "Beyond what tasks ran, collect only objects that match one of these patterns, each "
        "`DATABASE`, `DATABASE.SCHEMA` or `DATABASE.SCHEMA.NAME`.",
    )
    exclude_objects: tuple[str, ...] = _option(
        (), "Beyond what tasks ran, never collect objects that match one of these patterns."
    )
    poll_interval: timedelta = _option(
        timedelta(minutes=30),
        "The least number of seconds between two polls of one account. Each poll bills at least "
        "a minute of warehouse time, so this trades cost for freshness.",
    )
    max_lag: timedelta = _option(
        timedelta(hours=3),
        "The most seconds that a row takes to reach ACCESS_HISTORY. After that, a procedure's "
        "children count as complete, and a query with no row as expired.",
    )
    transient_patterns: tuple[str, ...] = _option(
        ("*__DBT_TMP", "SNOWPARK_TEMP_*"),
        "Names of scratch objects that lineage is carried through rather than shown on.",
    )

    transport: str = _option(
        "",
        "An OpenLineage transport, as JSON. Unlike `[openlineage] transport`, it does not switch "
        "the OpenLineage provider on. Empty means OpenLineage's usual settings.",
        sensitive=True,
    )
    job_namespace: str = _option(
        "", "The OpenLineage namespace of jobs. Empty means that of the OpenLineage provider."
    )
    emit_parsed_hops: bool = _option(
        False, "Also send the hops through views that come from parsing their definitions."
    )
    tag_users: tuple[str, ...] = _option(
        (),
        "For `collect = account` and `load`, the Snowflake users whose query tags may name a task "
        "that did not report, besides those that tasks have reported from.",
    )
    emit_account_writes: bool = _option(
        False, "Also send the writes that `collect = account` finds outside Airflow."
    )
    artifact_path: str = _option(
        "", "A folder or object storage URL to write each run's `.mmd` and `.json` to."
    )
    snapshot_path: str = _option(
        "",
        "A file or object storage URL that the collector writes a snapshot to, at most hourly, for "
        "judging pull requests. It covers every DAG.",
    )

    def __post_init__(self) -> None:
        if self.collect not in {"tasks", "account"}:
            raise SetupError(
                f"[{SECTION}] collect is {self.collect!r}. Set it to tasks or account."
            )

    @property
    def collects_account(self) -> bool:
        return self.collect == "account"

    def wants_object(self, parts: Sequence[str]) -> bool:
        """Whether to collect an object, a schema or a database beyond what tasks do to it."""
        if len(parts) > 1 and parts[1].upper().startswith(SELFTEST_PREFIX):
            return False
        # A database is included if anything in it is, and excluded only if all of it is.
        whole = (*parts, "*", "*")
        return not any(_matches(whole, pattern) for pattern in self.exclude_objects) and (
            not self.include_objects
            or any(_matches(parts, pattern) for pattern in self.include_objects)
        )

    @property
    def history_lag(self) -> timedelta:
        """The longest that a statement takes to reach QUERY_HISTORY."""
        return min(self.max_lag, timedelta(minutes=45))

    @property
    def catalog_lag(self) -> timedelta:
        """The longest that a change takes to reach VIEWS and COLUMNS."""
        return min(self.max_lag, timedelta(minutes=90))

    @classmethod
    def read(cls, lookup: Callable[[str], str | None]) -> Settings:
        """Parse the text that ``lookup`` gives for each option; None keeps the default."""
        values = {}
        for option in fields(cls):
            text = lookup(option.name)
            if text is not None:
                values[option.name] = _parse(option.name, text.strip(), option.default)
        return cls(**values)

    @classmethod
    def from_environment(cls) -> Settings:
        """From ``AIRFLOW__SNOWLINEAGE__*`` variables alone, for what runs without Airflow."""
        return cls.read(lambda name: os.getenv(f"AIRFLOW__{SECTION}__{name}".upper()))


def _matches(parts: Sequence[str], pattern: str) -> bool:
    pairs = zip(parts, pattern.upper().split("."), strict=False)
    return all(fnmatchcase(part.upper(), wanted.strip('"')) for part, wanted in pairs)


def spell(value: object) -> str:
    """Write a value as it stands in ``airflow.cfg``."""
    if isinstance(value, timedelta):
        return f"{value.total_seconds():g}"
    if isinstance(value, tuple):
        return ",".join(value)
    return str(value)


_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def _parse(name: str, text: str, default: Any) -> Any:
    if isinstance(default, tuple):
        return tuple(item.strip() for item in text.split(",") if item.strip())
    if not text:
        return default
    if isinstance(default, str):
        return text
    try:
        if isinstance(default, bool):
            return _BOOLEANS[text.lower()]
        number = int(text) if isinstance(default, int) else float(text)
        if not 0 <= number < math.inf:
            raise ValueError(text)
        return number if isinstance(default, int) else timedelta(seconds=number)
    except (KeyError, ValueError, OverflowError):
        wanted = {bool: "True or False", int: "a whole number, 0 or more"}.get(
            type(default), "a number of seconds, 0 or more"
        )
        raise SetupError(
            f"[{SECTION}] {name} is {text!r}. Set it to {wanted}, such as {spell(default)}."
        ) from None
