"""An assumption, the evidence that one run of the script leaves, and the verdict on the two."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, TypeVar

from msgspec import Struct

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.history.outcomes import Outcome
from airflow_snowlineage.history.snowflake import Values
from airflow_snowlineage.lineage.model import Column
from airflow_snowlineage.lineage.rows import Row, parse_row
from airflow_snowlineage.lineage.statements import extract

_Found = TypeVar("_Found")


@dataclass(frozen=True)
class Sql:
    """A statement of the script. ``{s}`` is the main schema, and how the others' names begin."""

    text: str
    fails: bool = False
    """It is meant to."""
    statements: int = 1
    until_true: bool = False
    """Repeat it for a while, until its first value is true."""
    is_question: bool = False
    """Keep the first value of each row."""
    by_reader: bool = False
    binds: tuple[int, ...] = ()


class Sent(Struct, frozen=True):
    """What the connector told of one statement."""

    query_id: str
    row_count: int | None = None
    answer: tuple[str, ...] = ()


class Run(Struct):
    """One run of the script. It is saved, so that the wait can be taken up again."""

    database: str
    schema: str
    started_at: datetime
    ended_at: datetime | None = None
    is_dropped: bool = True
    """None of its schemas exists."""
    poll_seconds: float = 0
    token: str = ""
    private_names: dict[str, str] = {}
    """For each name of an account, user, role or warehouse, which of these it is."""
    sent: dict[str, list[Sent]] = {}
    """By assumption, for those whose statements all ran."""
    refused: dict[str, str] = {}
    """For the others, why not."""
    captured: dict[str, str] = {}
    """The state that capture gave each query ID, before any poll."""
    replied: dict[str, str] = {}
    """The row counts that capture took from each query's reply."""


@dataclass
class Evidence:
    """What the collector's requests have shown of a run so far."""

    run: Run
    rows: list[Values] = field(default_factory=list)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    ran_within: dict[str, set[str]] = field(default_factory=dict)
    tagged: set[str] = field(default_factory=set)
    changes: list[Values] = field(default_factory=list)
    """The rows that name our schemas, among those of every writer."""
    views: list[Values] = field(default_factory=list)
    columns: list[Values] = field(default_factory=list)
    sums: list[Values] = field(default_factory=list)
    """The sums of the reads of our schemas."""
    filtered_sums: list[Values] = field(default_factory=list)
    filtered_changes: list[Values] = field(default_factory=list)
    """Both as Snowflake gives them under ``include_objects`` and ``exclude_objects``."""
    tags: list[Values] = field(default_factory=list)
    policies: list[Values] = field(default_factory=list)
    dropped_tags: list[Values] = field(default_factory=list)
    streams: list[Values] = field(default_factory=list)
    dependencies: list[Values] = field(default_factory=list)
    """A sample each of the account's own, since the script's are gone before these views fill."""
    scanned: dict[str, int | None] = field(default_factory=dict)
    states: dict[str, str] = field(default_factory=dict)
    """Each query's state in the store."""
    edges: set[str] = field(default_factory=set)
    """Those in the store."""
    errors: dict[str, str] = field(default_factory=dict)
    """For each of these fields that the reader may not fill, why not."""
    rejected: dict[str, str] = field(default_factory=dict)
    """For each whose SQL Snowflake would not run, its error."""


class Verdict(StrEnum):
    HELD = "held"
    FAILED = "FAILED"
    NOT_TRIED = "not tried"


class Missing(Exception):
    """Evidence has not come. That is a failure only once the wait is over."""


class Broken(Exception):
    """The evidence contradicts the assumption."""


class NotTried(Exception):
    """The account gave no way to tell."""


class Seen:
    """The evidence, as one assumption asks about it. Its statements are numbered from 0."""

    def __init__(self, evidence: Evidence, name: str) -> None:
        self._evidence = evidence
        self.run = evidence.run
        self.sent = evidence.run.sent[name]

    def get(self, part: str) -> Any:
        """A field of the evidence."""
        if error := self._evidence.errors.get(part):
            raise NotTried(error)
        if error := self._evidence.rejected.get(part):
            raise Broken(error)
        return getattr(self._evidence, part)

    def id(self, number: int = -1) -> str:
        return self.sent[number].query_id

    def rows_if_any(self, number: int = -1) -> list[Values]:
        return [row for row in self._evidence.rows if row["QUERY_ID"] == self.id(number)]

    def rows(self, number: int = -1) -> list[Row]:
        return [parse_row(row) for row in arrived(self.rows_if_any(number), "row")]

    def row(self, number: int = -1) -> Row:
        return self.rows(number)[0]

    def hint(self, column: str, number: int = -1) -> Any:
        """A column that the collector's SQL adds to a row from QUERY_HISTORY."""
        row = arrived(self.rows_if_any(number), "row")[0]
        arrived(row["QUERY_TYPE"], "row in QUERY_HISTORY")
        return row[column]

    def children(self, number: int = -1) -> list[Row]:
        """The rows that name the statement as their parent or their root."""
        links = ("PARENT_QUERY_ID", "ROOT_QUERY_ID")
        rows = (row for row in self._evidence.rows if self.id(number) in map(row.get, links))
        return [parse_row(row) for row in rows if row["QUERY_ID"] != self.id(number)]

    def outcome(self, number: int = -1) -> Outcome:
        outcomes: dict[str, Outcome] = self.get("outcomes")
        return arrived(outcomes.get(self.id(number)), "row in QUERY_HISTORY")

    def bytes_scanned(self, number: int) -> int:
        self.outcome(number)
        if (scanned := self.get("scanned").get(self.id(number))) is None:
            raise NotTried("QUERY_HISTORY does not say how much was scanned")
        return int(scanned)

    def short(self, name: object) -> str:
        """A recorded name, less the database, and with S for the main schema."""
        _, found, rest = str(name).partition(self.run.schema)
        return f"S{rest}" if found else str(name)


Check = Callable[[Seen], str | None]
"""Raises unless the assumption held. It may return a remark."""


@dataclass(frozen=True)
class Assumption:
    name: str
    claim: str
    otherwise: str
    """What a failure means for the user."""
    script: tuple[Sql, ...]
    check: Check


class Result(Struct, frozen=True):
    name: str
    claim: str
    verdict: Verdict
    detail: str = ""
    consequence: str = ""
    may_change: bool = False
    """It failed for lack of evidence that may still come."""


def judge(assumption: Assumption, evidence: Evidence) -> Result:
    name, claim, run = assumption.name, assumption.claim, evidence.run
    try:
        if name not in run.sent:
            raise NotTried(run.refused.get(name, "it was not part of this run"))
        return Result(name, claim, Verdict.HELD, assumption.check(Seen(evidence, name)) or "")
    except NotTried as why:
        return Result(name, claim, Verdict.NOT_TRIED, str(why))
    except (Broken, Missing, InputError) as why:
        is_missing = isinstance(why, Missing)
        return Result(name, claim, Verdict.FAILED, str(why), assumption.otherwise, is_missing)
    except (LookupError, TypeError, AttributeError) as why:  # Must not cost the other verdicts.
        detail = f"its rows have a shape that we do not know: {why!r}"
        return Result(name, claim, Verdict.FAILED, detail, assumption.otherwise)


def arrived(found: _Found | None, what: str) -> _Found:
    if not found:
        raise Missing(f"no {what} came")
    return found


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise Broken(f"{what}: expected {_spelled(wanted)}, got {_spelled(found)}")


def edges_in(rows: Iterable[Row]) -> set[str]:
    """The edges that we read from rows."""
    flows = [flow for row in rows for flow in extract(row).shape.flows]
    return {arrow(edge.source, edge.target) for flow in flows for edge in flow.edges}


def arrow(source: Column, target: Column) -> str:
    """An edge as ``TABLE.COLUMN>TABLE.COLUMN``."""
    ends = (f"{end.dataset.parts[-1]}.{end.name}".rstrip(".") for end in (source, target))
    return ">".join(ends)


def _spelled(value: object) -> str:
    if isinstance(value, set | list):
        return ", ".join(sorted(map(str, value))) or "none"
    return "none" if value is None or value == "" else str(value)
