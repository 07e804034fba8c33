"""What tasks tell the store, by a report, a log line or a query tag, and what it says of them."""

from __future__ import annotations

import base64
import hashlib
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from enum import StrEnum
from urllib.parse import quote, unquote

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.settings import Settings


class QueryState(StrEnum):
    PENDING = "pending"
    PARTIAL = "partial"
    """A procedure or script, whose children may still come."""
    RESOLVED = "resolved"
    NO_LINEAGE = "no_lineage"
    FAILED = "failed"
    ROLLED_BACK = "rolled_back"
    EXPIRED = "expired"
    """Overdue. A row that comes later still upgrades it."""


WAITING = frozenset({QueryState.PENDING, QueryState.PARTIAL})
UNDONE = frozenset({QueryState.FAILED, QueryState.ROLLED_BACK})


class AttemptKey(Struct, frozen=True, order=True):
    """One try of one task instance."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int = -1
    try_number: int = 1


class Scope(Struct, frozen=True):
    """Which attempts are meant. A part that is None matches any."""

    dag_id: str | None = None
    run_id: str | None = None
    task_id: str | None = None
    map_index: int | None = None


class Query(Struct, frozen=True, omit_defaults=True):
    """A statement that a task sent."""

    query_id: str
    account: str
    """See :func:`account_key`. Empty when not known: every account is then asked."""
    started_at: datetime
    """By the worker's clock, no later than the statement began."""
    ended_at: datetime
    """By the worker's clock, when the ID was seen. An asynchronous statement runs on."""
    state: QueryState = QueryState.PENDING
    reason: str = ""
    """Why it has no lineage, as a phrase for people."""
    may_have_children: bool = False
    """It is a CALL, a script or a multi-statement request."""
    sql: str | None = None
    """Only with ``include_sql``."""
    uncommitted: bool = False
    """Its transaction is still open, so it has no lineage yet. Any other report of it wins."""
    took_effect: bool = False
    """It is conditional DDL that did something, so it will get a row."""

    needs_reads: bool = True
    """False if it is known to have read no table."""
    counts: str | None = None
    """The rows that its reply says were inserted, updated and deleted, with spaces between."""


class ParentRun(Struct, frozen=True):
    """The run that Airflow's OpenLineage provider emitted for an attempt, and its root."""

    namespace: str
    job_name: str
    run_id: str
    root_namespace: str
    root_job_name: str
    root_run_id: str


class DagRun(Struct, frozen=True, array_like=True, omit_defaults=True):
    """What OpenLineage needs of an attempt's DAG run."""

    logical_date: datetime
    """For a run that has none, the time from which it could run."""
    clear_number: int = 0
    interval: tuple[datetime, datetime] | None = None


class DagTask(Struct, frozen=True, array_like=True):
    """A task's place in its DAG."""

    task_id: str
    upstream: tuple[str, ...] = ()
    owners: tuple[str, ...] = ()
    assets: tuple[str, ...] | None = None
    """The Assets and aliases among its outlets. None if they were not recorded."""


class Report(Struct, frozen=True, omit_defaults=True):
    """What a task's process knows of its attempt. Reports of one attempt merge, in any order."""

    key: AttemptKey
    started_at: datetime
    closed_at: datetime | None = None
    """None while the attempt is open: at its first statement, and on deferral."""
    queries: tuple[Query, ...] = ()
    tag: str | None = None
    """The token in QUERY_TAG by which statements that were not seen here can be found."""
    gap: str = ""
    """Why some statements may be missing from ``queries``, if any may."""
    parent: ParentRun | None = None
    dag: tuple[DagTask, ...] = ()
    """Every task of its DAG. Empty when not known."""
    map_name: str | None = None
    """What a mapped task's ``map_index_template`` rendered."""
    dag_run: DagRun | None = None
    stopped_as: str | None = None
    """``failed`` or ``skipped`` if the task raised, so that it may have left statements out."""


class Attempt(Struct, frozen=True, kw_only=True):
    """An attempt as the store has it."""

    id: int
    key: AttemptKey
    started_at: datetime
    closed_at: datetime | None
    abandoned_at: datetime | None
    """When we stopped waiting for it to close."""
    settled_at: datetime | None
    """When nothing more was awaited. None again if it is reopened."""
    gap: str
    """Why some statements may be missing. An attempt with a gap is incomplete."""
    tag: str | None
    parent: ParentRun | None
    map_name: str | None = None
    dag_run: DagRun | None = None
    stopped_as: str | None = None
    revision: int
    """Goes up whenever its lineage changes. 0 while it has never had any."""
    by_tag: bool = False
    """No task reported it. Only query tags name it."""

    @property
    def is_open(self) -> bool:
        return self.closed_at is None and self.abandoned_at is None


class QueryRow(Struct, frozen=True, kw_only=True):
    """A query as the store has it."""

    query_id: str
    attempt_id: int
    account: str
    parent_id: str | None = None
    """The procedure or script that ran it."""
    root_id: str | None = None
    started_at: datetime
    ended_at: datetime
    state: QueryState = QueryState.PENDING
    reason: str = ""
    """For people. No rule depends on it."""
    may_have_children: bool = False
    failed: bool = False
    uncommitted: bool = False
    """Its transaction was last seen open: by its task if it is ``no_lineage``, else by a poll."""
    took_effect: bool = False
    reported: bool = False
    """Its task gave its ID. Otherwise a tag or a parent led to it."""
    needs_reads: bool = True
    """If it wrote nothing, what it read has yet to be fetched."""
    watched: bool = True
    """Polls still ask about it."""
    looked_at: datetime | None = None
    missed_in: str = ""
    """The accounts in which it was overdue, with spaces between."""
    counts: str | None = None
    sql: str | None = None
    """Read only for showing or sending."""


class TagSearch(Struct, frozen=True):
    """An attempt whose statements are to be found by their tag."""

    token: str
    attempt_id: int
    started_at: datetime
    ended_at: datetime | None
    by_tag: bool = False
    """No task reported the attempt, so anyone may have written the tag."""

    def is_last_search(self, settings: Settings, now: datetime) -> bool:
        return self.ended_at is not None and now > self.ended_at + settings.max_lag


class Progress(Struct, frozen=True, kw_only=True):
    """How far the attempts of a scope have come."""

    counts: dict[QueryState, int]
    """Queries by state. Every state is there."""
    settled: bool
    latest_by: datetime | None
    """When it will have settled at the latest, if polls keep running. None once it has."""
    open_attempts: int
    incomplete_attempts: int


# The parts of a host name that do not tell accounts apart. us-west-2 is the default region.
_IMPLIED = {"aws", "azure", "gcp", "privatelink", "global", "us-west-2"}


def account_key(account: str, region: str | None = None, host: str | None = None) -> str:
    """One spelling for an account's identifier, such as ``myorg-prod`` or ``xy12345.eu-west-1``.

    The arguments are the connector's. It keeps an account's region only in the host name.
    """
    account, region, host = ((p or "").lower().replace("_", "-") for p in (account, region, host))
    name = account.partition(".")[0]
    if host.startswith(f"{name}.") and ".snowflakecomputing." in host:
        account = host
    elif region:
        account = f"{name}.{region}"
    place = account.partition(".snowflakecomputing")[0].split(".")[1:]
    return ".".join([name, *(part for part in place if part not in _IMPLIED)])


_PART = r"([\w.~:+=-]+)"
_NAME = re.compile(rf"{_PART}/{_PART}/(-1|\d{{1,9}})/(\d{{1,9}})/{_PART}", re.ASCII)


def token_of(key: AttemptKey) -> str:
    return hashlib.sha256(msgspec.json.encode(msgspec.structs.astuple(key))).hexdigest()[:32]


def name_of(key: AttemptKey) -> str:
    """``DAG/TASK/MAP_INDEX/TRY/RUN``, safe inside JSON, a SQL literal and a format string."""
    parts = (key.dag_id, key.task_id, str(key.map_index), str(key.try_number), key.run_id)
    return "/".join(quote(part, safe=":+").replace("%", "=") for part in parts)


def key_in(name: str, token: str | None = None) -> AttemptKey | None:
    """The attempt that :func:`name_of` named. None for other text, or if the token is not its."""
    if not (match := _NAME.fullmatch(name)):
        return None
    dag_id, task_id, map_index, try_number, run_id = (
        unquote(part.replace("=", "%")) for part in match.groups()
    )
    key = AttemptKey(dag_id, run_id, task_id, int(map_index), int(try_number))
    is_storable = "\0" not in dag_id + task_id + run_id
    return key if is_storable and token in {None, token_of(key)} else None


# In a log, a report is one word, compressed and in base64. So it survives any log format's quoting
# and Airflow's masking of secrets, and a line that is cut short is noticed.
MARKER = "snowlineage-report:"

_VERSION = "1"
_WORD = re.compile(MARKER + r"(\d+):([\w-]*)", re.ASCII)
_MAX_BYTES = 256 * 2**20


def to_log_line(report: Report) -> str:
    """SQL text is left out: Airflow could not mask the secrets in it."""
    queries = tuple(replace(query, sql=None) for query in report.queries)
    packed = zlib.compress(msgspec.json.encode(replace(report, queries=queries)))
    return f"{MARKER}{_VERSION}:{base64.urlsafe_b64encode(packed).decode().rstrip('=')}"


def reports_in(
    lines: Iterable[str], on_problem: Callable[[InputError], None] | None = None
) -> Iterator[Report]:
    """The reports in a log. A damaged one goes to ``on_problem``, or else is raised."""
    for number, line in enumerate(lines, start=1):
        for version, text in _WORD.findall(line):
            try:
                yield _decode(version, text, number)
            except InputError as problem:
                if on_problem is None:
                    raise
                on_problem(problem)


def _decode(version: str, text: str, line_number: int) -> Report:
    if version != _VERSION:
        raise InputError(
            f"The report on line {line_number} is in a newer format. Upgrade airflow-snowlineage."
        )
    try:
        unpacker = zlib.decompressobj()
        document = unpacker.decompress(base64.urlsafe_b64decode(text + "=="), _MAX_BYTES)
        if not unpacker.eof:
            raise ValueError("incomplete")
        return msgspec.json.decode(document, type=Report)
    except (ValueError, zlib.error, msgspec.DecodeError):
        raise InputError(
            f"The report on line {line_number} is cut short or damaged. "
            "Download the task's whole log, and load that."
        ) from None


def sent_by_task(queries: Iterable[QueryRow]) -> list[QueryRow]:
    """Leave out procedures' children, so that a statement has the same place in every run."""
    return [query for query in queries if query.parent_id is None]
