"""The ``load`` command, which puts exported rows and task logs into the store."""

from __future__ import annotations

import gc
import io
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import click

from airflow_snowlineage.cli.inputs import Inputs, encoding_option, format_option
from airflow_snowlineage.cli.options import tell
from airflow_snowlineage.cli.stores import opened_store, store_option
from airflow_snowlineage.collect.ingest import load_rows, tagged_readers
from airflow_snowlineage.collect.metadata import save_definitions, save_dependencies
from airflow_snowlineage.collect.reads import save_exported_reads
from airflow_snowlineage.collect.settle import settle_ready
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.exports.reader import (
    Export,
    open_export,
    read_dependencies,
    read_policies,
    read_tags,
)
from airflow_snowlineage.exports.text import Text, lines_of
from airflow_snowlineage.lineage.model import name_of
from airflow_snowlineage.lineage.usage import ReadSums, Tag
from airflow_snowlineage.lineage.views import Views
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accounts import (
    Covers,
    Span,
    key_for,
    keys_named,
    list_accounts,
    replace_coverage,
    update_account,
)
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.datasets import POLICIES, TAGS, Copy, save_copy
from airflow_snowlineage.store.gaps import Gap, GapKind, close_gaps, save_gaps
from airflow_snowlineage.store.records import MARKER, AttemptKey, account_key, reports_in
from airflow_snowlineage.store.tasks import record

_LOG_NAME = re.compile(r"attempt=\d+\.log(\.gz)?")
_PLAIN_LOG_LINE = re.compile(
    r"\[\d{4}-\d\d-\d\d[^\]]*\] (\{[^}]*\} )?(DEBUG|INFO|WARNING|ERROR|CRITICAL) - "
    r"|\d{4}-\d\d-\d\d\S+ \[(debug|info|warning|error|critical) *\] "
    r"|(::group::)?Log message source details"
)
_TELLING_LINES = 10


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1)
@click.option(
    "--account",
    metavar="ORG-ACCOUNT",
    help="The Snowflake account that the rows are from. By default, the store's only account.",
)
@click.option("--views", "views_file", metavar="FILE", help="An export of ACCOUNT_USAGE.VIEWS.")
@click.option(
    "--columns", "columns_file", metavar="FILE", help="An export of ACCOUNT_USAGE.COLUMNS."
)
@click.option(
    "--dependencies",
    "dependencies_file",
    metavar="FILE",
    help="An export of ACCOUNT_USAGE.OBJECT_DEPENDENCIES.",
)
@click.option(
    "--tags", "tags_file", metavar="FILE", help="An export of ACCOUNT_USAGE.TAG_REFERENCES."
)
@click.option(
    "--policies",
    "policies_file",
    metavar="FILE",
    help="An export of ACCOUNT_USAGE.POLICY_REFERENCES.",
)
@format_option
@encoding_option
@store_option
def load(
    files: tuple[str, ...],
    account: str | None,
    views_file: str | None,
    columns_file: str | None,
    dependencies_file: str | None,
    tags_file: str | None,
    policies_file: str | None,
    input_format: str | None,
    encoding: str | None,
    location: str | None,
) -> None:
    """Load exported ACCESS_HISTORY rows, or a task's log, into the store.

    FILE is anything that `convert` reads, or the log of a task that could not reach the store;
    - is standard input. Other tasks' logs are passed over. Loading a file twice changes nothing.
    Rows that only read are summed by day and reader. No connection is needed.

    Exits 1 when some rows could not be read, and 2 when the input cannot be used.

    \b
    Example:
      snowlineage load access_history.csv --account myorg-myaccount
    """
    has_metadata = views_file or dependencies_file or tags_file or policies_file
    if not (files or has_metadata):
        raise click.MissingParameter(param_hint="'FILE...'", param_type="argument")
    with ExitStack() as stack:
        # Rows make millions of objects and no cycles, and looking for cycles would take a third.
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(100_000)
        if "-" in files:
            stack.enter_context(_rereadable_stdin())
        logs = [name for name in files if input_format is None and _is_log(name, encoding)]
        exports = [name for name in files if name not in logs]
        store, settings = stack.enter_context(opened_store(location, create=True))
        # What was saved before a fault or a Ctrl-C is lineage too.
        stack.callback(lambda: settle_ready(store, settings, datetime.now(UTC), wait=True))

        damaged = sum(_load_log(store, name, encoding) for name in logs)
        inputs = Inputs(exports, input_format, encoding)
        has_rows = exports or has_metadata
        key = _account(store, account) if has_rows else ""
        _load_tags(store, key, inputs, tags_file, policies_file)
        lost_before = inputs.rows_lost
        views = inputs.views(views_file, columns_file) if has_rows else None
        has_every_view = inputs.rows_lost == lost_before
        if views_file and not has_every_view:
            with store.writing(alone=True) as conn:
                save_gaps(conn, key, [Gap(GapKind.LOST_VIEWS)])
        if exports:
            _load_exports(store, key, inputs, views, settings)
        if views and views_file:
            _load_views(store, key, views, settings, is_whole=has_every_view)
        if dependencies_file:
            _load_dependencies(store, key, inputs, dependencies_file, settings)
    inputs.finish()
    if damaged:
        sys.exit(1)


def _account(store: Store, given: str | None) -> str:
    with store.reading() as conn:
        known = list_accounts(conn)
    if not given:
        if len(known) > 1:
            raise InputError(
                f"The store has several accounts ({', '.join(account.key for account in known)}). "
                "Say which the rows are from with --account."
            )
        if known:
            tell(f"taking the rows to be from {known[0].key}, the store's only account.")
        return known[0].key if known else ""
    named = keys_named(known, given)
    if len(named) > 1:
        raise InputError(f"{given} names several accounts. Give one of: {', '.join(named)}.")
    if named:
        return named[0]

    from airflow_snowlineage.formats.openlineage import dataset_namespace

    namespace = dataset_namespace(given)
    key = key_for(store, account_key(given), namespace)
    with store.writing() as conn:
        update_account(conn, key, namespace=namespace)
    return key


def _load_exports(
    store: Store, account: str, inputs: Inputs, views: Views | None, settings: Settings
) -> None:
    sums = ReadSums(tagged_readers(store, account, settings))
    lost_before = inputs.rows_lost
    result = load_rows(store, inputs.rows(sums), account, settings, views)
    missing = sorted(sums.lacks) + ["rows"] * (inputs.rows_lost > lost_before)
    days = save_exported_reads(store, account, sums, settings, is_whole=not missing)
    tell(
        f"rows read: {result.rows:,}; writes or DDL among them: {result.changes:,}. "
        "Each is stored once, however often it is loaded."
    )
    if sums.spans:
        if missing:
            meaning = f"With {' and '.join(missing)} missing, this input gives no all-clear."
        elif days:
            meaning = (
                "Answers will take this input to hold every writer and reader from "
                f"{days[0]} to {days[-1]}."
            )
        else:
            meaning = "This input spans no whole day, so it gives no all-clear."
        tell(f"queries that only read: {sums.queries:,}. {meaning}")
    if result.timeless:
        tell(
            f"rows with no QUERY_START_TIME: {result.timeless:,}. "
            "They count as older than all others."
        )


def _load_dependencies(
    store: Store, account: str, inputs: Inputs, name: str, settings: Settings
) -> None:
    lost_before, now = inputs.rows_lost, datetime.now(UTC)
    rows = read_dependencies(inputs.export(name), inputs.report)
    save_dependencies(store, account, rows, replace(settings, collect="account"), now)
    if inputs.rows_lost == lost_before:
        with store.writing(alone=True) as conn:
            replace_coverage(conn, Covers.DEPENDENCIES, Span(account, now, now, from_file=True))
    tell(f"dependencies: {len(rows):,}.")


def _load_views(
    store: Store, account: str, views: Views, settings: Settings, *, is_whole: bool
) -> None:
    names = views.live()
    unparsed = save_definitions(store, account, views, names, settings, datetime.now(UTC))
    if is_whole:
        with store.writing(alone=True) as conn:
            close_gaps(conn, account, GapKind.LOST_VIEWS)
    tell(f"views: {len(names):,}.")
    if unparsed:
        tell(
            f"views whose definition is missing or was not understood: {len(unparsed):,}, such as "
            f"{name_of(unparsed[0])}. Their sources are unknown until a poll finds them, or "
            "you give --dependencies."
        )


def _load_tags(
    store: Store, account: str, inputs: Inputs, tags_file: str | None, policies_file: str | None
) -> None:
    for name, view, read, noun in (
        (tags_file, TAGS, read_tags, "tags"),
        (policies_file, POLICIES, read_policies, "columns with a masking policy"),
    ):
        if name:
            lost_before = inputs.rows_lost
            entries = read(inputs.export(name), inputs.report)
            with store.writing(alone=True) as conn:
                save_copy(conn, Copy(account, view, datetime.now(UTC), from_file=True), entries)
                if view == TAGS and inputs.rows_lost > lost_before:
                    save_gaps(conn, account, [Gap(GapKind.LOST_TAGS)])
            count = sum(not (isinstance(entry, Tag) and entry.ended) for entry in entries)
            tell(f"{noun}: {count:,}. They replace those that the store had.")


def _load_log(store: Store, name: str, encoding: str | None) -> int:
    """Record the reports in a task's log, and return how many were damaged."""
    label = Export(name).name
    problems: list[InputError] = []
    attempts: set[AttemptKey] = set()
    query_ids: set[str] = set()
    with _pieces(name, encoding) as pieces:
        for report in reports_in(lines_of(pieces), problems.append):
            with store.writing() as conn:
                record(conn, report)
            attempts.add(report.key)
            query_ids.update(query.query_id for query in report.queries)
    if problems and not attempts:
        raise InputError(f"{label}: {problems[0]}")
    if not attempts:
        tell(f"{label} is a task log with no report to load, so it is passed over.")
        return 0
    for problem in problems:
        tell(f"{label}: {problem}")
    tell(
        f"{label} is a task log. Attempts recorded: {len(attempts):,}; query IDs: "
        f"{len(query_ids):,}. The collector will fetch their lineage."
    )
    return len(problems)


def _is_log(name: str, encoding: str | None) -> bool:
    if name != "-" and not Path(name).is_file():
        return False  # A pipe can be read only once, and the export reader explains the rest.
    if _LOG_NAME.fullmatch(Path(name).name):
        return True
    tail = ""
    try:
        with _pieces(name, encoding) as pieces:
            for piece in pieces:
                if not tail and _begins_as_a_log(piece):
                    return True
                before, marker, _ = (tail + piece).partition(MARKER)
                if "OBJECTS_MODIFIED" in before.upper():
                    return False
                if marker:
                    return True
                tail = piece[-len(MARKER) :]
    except InputError:
        pass  # Reading it as an export will say why.
    return False


def _begins_as_a_log(text: str) -> bool:
    """Recognise Airflow's JSON log lines, or the plain text that its UI downloads."""
    for line in text.split("\n", _TELLING_LINES)[:_TELLING_LINES]:
        if "OBJECTS_MODIFIED" in line.upper():
            return False
        if _PLAIN_LOG_LINE.match(line):
            return True
        with suppress(ValueError, RecursionError):
            if line.startswith("{") and {"event", "level"} <= json.loads(line).keys():
                return True
    return False


@contextmanager
def _pieces(name: str, encoding: str | None) -> Iterator[Text]:
    with open_export(Export(name)) as file:
        try:
            yield Text(file, encoding, None)
        finally:
            file.seek(0)


@contextmanager
def _rereadable_stdin() -> Iterator[None]:
    """Copy standard input to a file, because telling a log from an export may read it all."""
    original = sys.stdin
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(original.buffer, copy)
        copy.seek(0)
        sys.stdin = io.TextIOWrapper(copy, encoding="utf-8")
        try:
            yield
        finally:
            sys.stdin = original
