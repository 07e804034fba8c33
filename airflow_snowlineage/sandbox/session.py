"""Sessions, and the queries that run in them."""

from __future__ import annotations

import threading
import uuid
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from airflow_snowlineage.sandbox.errors import SqlError
from airflow_snowlineage.sandbox.results import Result, status

Row = dict[str, Any]

VERBS = ("inserted", "updated", "deleted")

DEFAULT_PARAMETERS = {
    "AUTOCOMMIT": True,
    "MULTI_STATEMENT_COUNT": 1,
    "QUERY_TAG": "",
    "TIMEZONE": "America/Los_Angeles",
}


def now() -> datetime:
    """Return the time, in whole milliseconds as Snowflake's views give it."""
    moment = datetime.now(UTC)
    return moment.replace(microsecond=moment.microsecond // 1000 * 1000)


@dataclass
class Transaction:
    id: int
    writes: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Session:
    id: int
    account: str
    user: str
    role: str
    warehouse: str | None
    parameters: dict[str, Any]
    database: str | None = None
    schema: str | None = None
    variables: dict[str, str] = field(default_factory=dict)
    transaction: Transaction | None = None
    last_query_id: str | None = None


@dataclass(eq=False)
class Query:
    """One statement, or one request that holds several."""

    session: Session
    text: str
    request_tag: str | None
    """A QUERY_TAG sent with the request, which outranks the session's."""
    parent: Query | None = None
    """The CALL, block or multi-statement request that runs it."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    type: str = "UNKNOWN"
    start: datetime = field(default_factory=now)
    end: datetime | None = None
    transaction: int = 0
    changed: Counter[str] = field(default_factory=Counter)
    """The rows that it inserted, updated and deleted, under those words."""
    result: Result = field(default_factory=status)
    chunk_megabytes: int = 160
    """CLIENT_RESULT_CHUNK_SIZE."""
    error: SqlError | None = None
    statements: list[Query] = field(default_factory=list)
    """The parts of a multi-statement request."""
    access: list[Row] = field(default_factory=list)
    """What ACCESS_HISTORY will say if it succeeds."""
    done: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self.tag: str = self.request_tag or self.session.parameters["QUERY_TAG"] or ""

    def raise_if_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise SqlError(604, "57014", "SQL execution canceled")

    @property
    def root(self) -> Query | None:
        return self.parent and (self.parent.root or self.parent)

    @property
    def status(self) -> str:
        return "FAIL" if self.error else "SUCCESS" if self.end else "RUNNING"
