"""What one look at an account's history showed, whether through a connection or in a file."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime

from msgspec import Struct

from airflow_snowlineage.history.outcomes import Outcome
from airflow_snowlineage.lineage.model import Dataset, Field, Space
from airflow_snowlineage.lineage.rows import Row
from airflow_snowlineage.lineage.statements import Statement
from airflow_snowlineage.lineage.timeline import UNKNOWN_TIME
from airflow_snowlineage.lineage.views import Views


class Seen(Struct, frozen=True):
    """One row of ACCESS_HISTORY."""

    parent_id: str | None
    root_id: str | None
    at: datetime
    statement: Statement | None
    """None when it changed nothing."""


@dataclass
class Look:
    account: str
    at: datetime
    """When it began: whatever was in the views by then, it has seen."""
    asked: set[str] = field(default_factory=set)
    """The IDs whose rows, and whose children's rows, were asked for by name."""
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    rows: dict[str, list[Seen]] = field(default_factory=dict)
    parents: dict[str, set[str]] = field(default_factory=dict)
    """For each call, and each ID that a row names as its parent or root, those rows' IDs."""
    ran_within: dict[str, list[Outcome]] = field(default_factory=dict)
    """For a procedure or script, what its session ran meanwhile."""
    scripts: dict[str, str] = field(default_factory=dict)
    """For each statement of a multi-statement request, the request's ID."""
    tagged: dict[str, int] = field(default_factory=dict)
    """For each statement that was found by its tag, the attempt's ID."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """For each ID whose row made no sense, why."""
    undefined: set[str] = field(default_factory=set)
    """The IDs that read a view whose definition might yet explain more."""
    fields: dict[Dataset, tuple[Field, ...]] = field(default_factory=dict)
    fields_asked: Collection[Dataset] = ()
    is_standard_edition: bool = False
    is_from_file: bool = False
    """Then its account is only somebody's word."""

    def add(self, row: Row, statement: Statement, at: datetime) -> None:
        query_id = statement.query_id
        parent_id, root_id = (
            None if link == query_id else link
            for link in (statement.parent_query_id, statement.root_query_id)
        )
        kept = statement if statement.changes_anything else None
        self.rows.setdefault(query_id, []).append(Seen(parent_id, root_id, at, kept))
        if kept is None and _is_call(row):
            self.parents.setdefault(query_id, set())
        elif kept is None and statement.shape.incomplete and row.query_type != "SELECT":
            self.unreadable[query_id] = "it is cut short, or does not name what it wrote"
        for link in filter(None, (parent_id, root_id)):
            self.parents.setdefault(link, set()).add(query_id)

    def find_fields(self, views: Views, named: Mapping[Dataset, datetime]) -> None:
        """Each dataset's newest columns. One that is gone keeps those that it had when named."""
        self.fields_asked = named.keys()
        for dataset, at in named.items():
            if fields := views.fields(dataset) or views.fields(dataset, at):
                self.fields[dataset] = fields

    def first_row(self, query_id: str) -> Seen | None:
        return rows[0] if (rows := self.rows.get(query_id)) else None

    def has_seen(self, query_id: str) -> bool:
        return query_id in self.rows or query_id in self.outcomes or query_id in self.parents

    def started_at(self, query_id: str) -> datetime:
        row = self.first_row(query_id)
        return row.at if row else self.outcomes[query_id].started_at

    def ancestors(self, query_id: str) -> list[str]:
        """The nearest first."""
        row = self.first_row(query_id)
        links = (row.parent_id, row.root_id) if row else ()
        return [link for link in (*links, self.scripts.get(query_id)) if link]

    def found(self) -> list[str]:
        """Every ID that deserves a place in the store, oldest first: so parents before children."""
        ids = {*self.rows, *self.scripts, *self.tagged}
        return sorted(ids, key=lambda id_: (self.started_at(id_), id_ not in self.parents, id_))


def _is_call(row: Row) -> bool:
    domains = ((accessed.domain or "").lower() for accessed in row.direct_accessed or ())
    return row.query_type == "CALL" or "procedure" in domains


def last_named(statements: Iterable[Statement]) -> dict[Dataset, datetime]:
    """The tables and views that these statements name, each with the last time that one did."""
    found: dict[Dataset, datetime] = {}
    for statement in statements:
        shape, at = statement.shape, statement.at or UNKNOWN_TIME
        named = [*shape.reads, *(flow.target for flow in shape.flows)]
        if shape.ddl and shape.ddl.other:
            named += (shape.ddl.dataset, shape.ddl.other)
        for dataset in named:
            if dataset.space is Space.RELATION:
                found[dataset] = max(at, found.get(dataset, at))
    return found
