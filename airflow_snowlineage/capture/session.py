"""One Snowflake session as its requests and replies show it: its transaction, and its tag."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from airflow_snowlineage.capture.kinds import (
    NO_LINEAGE,
    TEXT,
    Kind,
    holds_no_data,
    is_conditional,
    kind_of,
    split,
)
from airflow_snowlineage.store.records import Query, QueryState

UNCOMMITTED = "its transaction was not seen to commit"
ROLLED_BACK = "its transaction was rolled back"
ABANDONED = "its session ended without a commit"
CONTAINER = "its statements are recorded one by one"
DID_NOTHING = "Snowflake replied that there was nothing to do"
NO_DATA = "its object holds no data"

_DID_NOTHING = re.compile(
    r" already exists, statement succeeded\.|already dropped\)\.|Copy executed with 0 files"
)
_TOOK_EFFECT = re.compile(r" successfully (created|dropped)\.")


@dataclass(frozen=True)
class Request:
    """What was sent: one statement, or several."""

    sql: str
    account: str
    started_at: datetime
    keep_sql: bool = False

    @cached_property
    def statements(self) -> list[str]:
        return split(self.sql)

    @cached_property
    def may_write(self) -> bool:
        return not self._kinds <= NO_LINEAGE.keys()

    @property
    def may_touch_data(self) -> bool:
        return self.may_write or Kind.READ in self._kinds

    @cached_property
    def _kinds(self) -> set[Kind]:
        return set(map(kind_of, self.statements))

    def query(self, query_id: str, ended_at: datetime, sql: str | None = None) -> Query:
        text = (sql or self.sql).strip() if self.keep_sql else None
        return Query(query_id, self.account, self.started_at, ended_at, sql=text)


@dataclass(frozen=True)
class Reply:
    query_id: str
    ended_at: datetime
    succeeded: bool | None
    """None when the request was only submitted."""
    type_id: int | None = None
    child_ids: tuple[str, ...] = ()
    error_code: str = ""
    status: str = ""
    """The text of a result that is one short value, as that of DDL is. It is never stored."""
    counts: tuple[int, int, int] | None = None
    """The rows inserted, updated and deleted."""


@dataclass
class SessionState:
    """Each method gives the queries that are new, or whose state has changed.

    A write counts as rolled back only on proof. After anything that may have committed it, it is
    pending like any other.
    """

    autocommit: bool = True
    """Also true when not known."""
    tag: str | None = ""
    """The user's own QUERY_TAG. None when it was changed to something that cannot be seen."""
    outlives_connection: bool = False
    _begun: bool = False
    _uncommitted: list[Query] = field(default_factory=list)

    @classmethod
    def of(cls, connection: Any) -> SessionState:
        """As it was opened, or as Snowflake last described it to the connector."""
        parameters = getattr(connection, "_session_parameters", {})
        keep_alive = getattr(connection, "_server_session_keep_alive", False)
        if not isinstance(parameters, dict):  # Connector 5 gives them one at a time.
            config = connection.config
            keep_alive = config.server_session_keep_alive
            given = {"AUTOCOMMIT": config.autocommit, "QUERY_TAG": config.query_tag}
            given |= {key.upper(): each for key, each in (config.session_parameters or {}).items()}
            parameters = {name: parameters.get(name, each) for name, each in given.items()}
        session = cls(outlives_connection=bool(keep_alive))
        for name, value in parameters.items():
            session._set(name.upper(), "" if value is None else str(value))
        return session

    def answered(self, request: Request, reply: Reply) -> list[Query]:
        query = request.query(reply.query_id, reply.ended_at)
        statements = request.statements
        if reply.child_ids:
            changes = [
                _idle(query, CONTAINER),
                *self._children(request, reply, statements),
            ]
        elif len(statements) > 1:
            changes = list(self._unlisted(query, reply, statements))
        else:
            changes = list(self._single(query, reply, statements[0]))
        return [change for change in changes if change.query_id]

    def unanswered(self, request: Request) -> list[Query]:
        """The request was cut off, and may or may not have run."""
        if all(kind_of(sql) in {Kind.READ, Kind.WRITE} for sql in request.statements):
            return []
        return self._lose_track(request.sql)

    def ended(self) -> list[Query]:
        """The connection was closed, or its process is ending."""
        return self._commit() if self.outlives_connection else self._roll_back(ABANDONED)

    def _single(self, query: Query, reply: Reply, sql: str) -> Iterator[Query]:
        kind = kind_of(sql, reply.type_id)
        if reply.succeeded:
            if reply.counts and kind in {Kind.WRITE, Kind.DDL}:
                query = replace(query, counts=" ".join(map(str, reply.counts)))
            yield from self._ran(query, kind, sql, reply.status)
            return
        # Only submitted, or failed: its effect on the transaction is not known.
        if kind not in {Kind.READ, Kind.FILES} and (reply.succeeded is None or kind in _MAY_COMMIT):
            yield from self._lose_track(sql)
        if reply.succeeded is False:
            # A procedure's first children may have committed.
            yield _failed(replace(query, may_have_children=kind is Kind.PARENT), reply)
        else:
            yield _described(query, kind)

    def _children(self, request: Request, reply: Reply, statements: list[str]) -> Iterator[Query]:
        if len(statements) == len(reply.child_ids):
            for query_id, sql in zip(reply.child_ids, statements, strict=True):
                yield from self._ran(
                    request.query(query_id, reply.ended_at, sql), kind_of(sql), sql
                )
            return
        yield from self._lose_track(request.sql)
        for query_id in reply.child_ids:
            yield replace(request.query(query_id, reply.ended_at), may_have_children=True)

    def _unlisted(self, query: Query, reply: Reply, statements: list[str]) -> Iterator[Query]:
        """Several statements, whose own IDs the reply does not give."""
        parent = replace(query, may_have_children=True)
        if reply.succeeded is False:
            parent = _failed(parent, reply)
        # A request stops at the statement that fails, so a final COMMIT did not happen.
        kinds = [kind_of(sql) for sql in statements]
        if kinds[-1] is Kind.COMMIT:
            kinds.pop()
        in_transaction = self._in_transaction or kinds[0] is Kind.BEGIN
        if (
            reply.succeeded is False
            and in_transaction
            and set(kinds) <= {Kind.BEGIN, Kind.READ, Kind.WRITE}
        ):
            yield self._hold(parent)
        else:
            yield from self._lose_track(";".join(statements))
            yield parent

    def _ran(self, query: Query, kind: Kind, sql: str, status: str = "") -> Iterator[Query]:
        if kind in {Kind.WRITE, Kind.DDL} and _DID_NOTHING.search(status):
            query = _idle(query, DID_NOTHING)
        elif kind is Kind.DDL and holds_no_data(sql):
            query = _idle(query, NO_DATA)
        elif kind is Kind.DDL and _TOOK_EFFECT.search(status) and is_conditional(sql):
            query = replace(query, took_effect=True)
        match kind:
            case Kind.WRITE if self._in_transaction and query.state is QueryState.PENDING:
                yield self._hold(query)
                return
            case Kind.BEGIN:
                self._begun = True
            case Kind.ROLLBACK:
                yield from self._roll_back(ROLLED_BACK)
            case Kind.COMMIT | Kind.DDL:
                yield from self._commit()
            case Kind.PARENT | Kind.UNKNOWN:
                yield from self._lose_track(sql)
            case Kind.SESSION:
                for name, value in _altered_parameters(sql):
                    self._set(name, value)
                    if name == "AUTOCOMMIT":
                        yield from self._commit()
        yield _described(query, kind)

    @property
    def _in_transaction(self) -> bool:
        return self._begun or not self.autocommit

    def _set(self, name: str, value: str | None) -> None:
        if name == "AUTOCOMMIT":
            self.autocommit = (value or "").lower() != "false"
        elif name == "QUERY_TAG":
            self.tag = value

    def _hold(self, query: Query) -> Query:
        self._uncommitted.append(query)
        return replace(query, state=QueryState.NO_LINEAGE, reason=UNCOMMITTED, uncommitted=True)

    def _commit(self) -> list[Query]:
        writes, self._uncommitted, self._begun = self._uncommitted, [], False
        return writes

    def _roll_back(self, reason: str) -> list[Query]:
        return [
            replace(write, state=QueryState.ROLLED_BACK, reason=reason) for write in self._commit()
        ]

    def _lose_track(self, sql: str) -> list[Query]:
        for name in _PARAMETER.findall(sql):
            self._set(name.upper(), None)
        return self._commit()


_MAY_COMMIT = {Kind.COMMIT, Kind.DDL, Kind.PARENT, Kind.UNKNOWN}


def _failed(query: Query, reply: Reply) -> Query:
    code = f" with error {reply.error_code}" if reply.error_code else ""
    return replace(query, state=QueryState.FAILED, reason=f"it failed{code}")


def _idle(query: Query, reason: str) -> Query:
    """It neither wrote nor read."""
    return replace(query, state=QueryState.NO_LINEAGE, reason=reason, needs_reads=False)


def _described(query: Query, kind: Kind) -> Query:
    if kind in NO_LINEAGE:
        return replace(_idle(query, NO_LINEAGE[kind]), needs_reads=kind is Kind.READ)
    return replace(query, may_have_children=kind in {Kind.PARENT, Kind.UNKNOWN})


_PARAMETER = re.compile(r"\b(AUTOCOMMIT|QUERY_TAG)\b", re.IGNORECASE)
_ALTER = re.compile(r"\s*ALTER\s+SESSION\s+(SET|UNSET)\b", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    r"""(\w+)\s*=\s*(?:'((?:[^'\\]|\\.|'')*+)'|\$\$(.*?)\$\$|(TRUE|FALSE)\b|"[^"]*"|[^\s,]+)""",
    re.IGNORECASE | re.DOTALL,
)
_ESCAPE = re.compile(r"''|\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[0-7]{3}|.)", re.DOTALL)
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "0": "\0"}


def _altered_parameters(sql: str) -> Iterator[tuple[str, str | None]]:
    """What an ALTER SESSION sets. The value is None where it is not a literal."""
    sql = TEXT.sub(lambda text: " " if text.lastgroup else text.group(), sql)
    if not (alter := _ALTER.match(sql)):
        return
    if alter[1].upper() == "UNSET":
        yield from ((name.upper(), "") for name in _PARAMETER.findall(sql))
        return
    for assignment in _ASSIGNMENT.finditer(sql, alter.end()):
        name, quoted, dollar_quoted, boolean = assignment.groups()
        if quoted is not None:
            yield name.upper(), _ESCAPE.sub(_unescaped, quoted)
        else:
            yield name.upper(), boolean or dollar_quoted


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1] or "'"
    if len(code) == 1:
        return _ESCAPED.get(code, code)
    return chr(int(code, 8) if code.isdigit() else int(code[1:], 16))
