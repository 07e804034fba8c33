"""Every change of a query's state, once its task has reported it. Pure.

pending      resolved, no_lineage, failed or rolled_back, as the views show; partial if it has
             children; expired once it is overdue
partial      resolved or failed, once all its children are known to be in, or it is overdue
expired      whatever a later row shows; pending again if it ended late
no_lineage   resolved if a row comes after all; pending if its transaction commits
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from airflow_snowlineage.collect.fetch import FetchResult
from airflow_snowlineage.history.outcomes import SCRIPT, Outcome, Transaction
from airflow_snowlineage.history.sql import LONGEST_STATEMENT
from airflow_snowlineage.settings import SECTION, Settings
from airflow_snowlineage.store.database import with_word
from airflow_snowlineage.store.records import UNDONE, WAITING, QueryRow, QueryState

_NO_ROW = "it succeeded, but ACCESS_HISTORY had no row for it in time"
_UNSEEN = "neither ACCESS_HISTORY nor QUERY_HISTORY had it in time; it may still be running"
_NO_HISTORY = "ACCESS_HISTORY is empty, as it is on Standard Edition"
_NO_DATA = "it moved no data, and ACCESS_HISTORY has no row for it"
_UNCOMMITTED = "its transaction has not been seen to commit"


@dataclass(frozen=True)
class Evidence:
    """What one fetch showed."""

    fetched: FetchResult
    settings: Settings
    served: frozenset[str] = frozenset()
    """The accounts that must all miss a query of no known account before it expires."""

    def next_state(self, query: QueryRow) -> QueryRow:
        """The query as it stands after the fetch."""
        outcome = self.fetched.outcomes.get(query.query_id)
        query = self._observe(query, outcome)
        if query.state in UNDONE:
            return replace(query, watched=False) if self._is_overdue(query) else query
        if query.uncommitted and query.state is QueryState.NO_LINEAGE:
            if not (outcome and outcome.transaction is Transaction.COMMITTED):
                return query
            query = _become(query, QueryState.PENDING)
        if outcome and outcome.is_running:
            return _become(
                query, QueryState.PENDING, "it is still running", ended_at=self.fetched.at
            )
        if self.fetched.is_from_file and query.uncommitted:
            return query  # A file has its row, but no word of its transaction.
        if query.may_have_children and not self._wrote_in_vain(query, outcome):
            return self._parent(query, outcome)
        return self._statement(query, outcome)

    def _observe(self, query: QueryRow, outcome: Outcome | None) -> QueryRow:
        fetched, query_id = self.fetched, query.query_id
        if query_id in fetched.asked:
            query = replace(query, looked_at=fetched.at)
        if not fetched.has_seen(query_id):
            return query
        row = fetched.first_row(query_id)
        is_parent = query_id in fetched.parents or bool(outcome and outcome.runs_others)
        return replace(
            query,
            account=(fetched.is_from_file and query.account) or fetched.account or query.account,
            parent_id=query.parent_id or (row and row.parent_id),
            root_id=query.root_id or (row and row.root_id),
            started_at=outcome.started_at if outcome else query.started_at,
            ended_at=max(query.ended_at, (outcome and outcome.ended_at) or query.ended_at),
            failed=query.failed or bool(outcome and outcome.failed),
            may_have_children=query.may_have_children or is_parent,
        )

    def _wrote(self, query: QueryRow) -> bool:
        return any(row.wrote for row in self.fetched.rows.get(query.query_id, ()))

    def _wrote_in_vain(self, query: QueryRow, outcome: Outcome | None) -> bool:
        """An ID of unknown kind is taken for a procedure's, but may be an uncommitted write's."""
        transaction = outcome and outcome.transaction
        return transaction in {Transaction.OPEN, Transaction.ROLLED_BACK} and self._wrote(query)

    def _statement(self, query: QueryRow, outcome: Outcome | None) -> QueryRow:
        rows = self.fetched.rows.get(query.query_id, ())
        wrote = self._wrote(query)
        if query.failed:
            return _become(query, QueryState.FAILED, _failure(query, outcome))
        why = self.fetched.unreadable.get(query.query_id)
        if why and not wrote and query.state is not QueryState.RESOLVED:
            return _become(query, QueryState.EXPIRED, f"its row could not be read: {why}")
        if not wrote and (rows or (outcome and outcome.writes_nothing)):
            if query.state in {QueryState.RESOLVED, QueryState.NO_LINEAGE}:
                return replace(query, watched=False)
            return _become(query, QueryState.NO_LINEAGE, "it wrote nothing")
        transaction = outcome and outcome.transaction
        if transaction is Transaction.ROLLED_BACK:
            return _become(query, QueryState.ROLLED_BACK, "its transaction was rolled back")
        if wrote and transaction is Transaction.OPEN:
            query = _become(query, QueryState.PENDING, _UNCOMMITTED, uncommitted=True)
            return self._wait(query, _UNCOMMITTED)
        if wrote:
            # A view too new for VIEWS gets its hops from a later poll.
            too_new = query.query_id in self.fetched.undefined and (
                self.fetched.at <= query.ended_at + self.settings.catalog_lag
            )
            return _become(query, QueryState.RESOLVED, watched=too_new)
        if outcome and outcome.may_have_no_row and not query.took_effect:
            return self._without_row(query)
        return self._wait(query, _NO_ROW if outcome else _UNSEEN)

    def _parent(self, query: QueryRow, outcome: Outcome | None) -> QueryRow:
        fetched, query_id = self.fetched, query.query_id
        if query.state is QueryState.NO_LINEAGE and query.watched and query_id in fetched.parents:
            query = _become(query, QueryState.PARTIAL)  # It had a child with a row after all.
        if query.state not in {*WAITING, QueryState.EXPIRED}:
            return replace(query, watched=False) if self._is_overdue(query) else query
        is_script = bool(outcome and outcome.type == SCRIPT and fetched.ran_within.get(query_id))
        has_rows = query_id in fetched.rows or query_id in fetched.parents or is_script
        if not (has_rows or query.failed):
            if outcome and (outcome.may_have_no_row or self._ran_nothing_with_a_row(query)):
                return self._without_row(query)
            return self._wait(query, _NO_ROW if outcome else _UNSEEN)
        failure = _failure(query, outcome) if query.failed else ""
        if not (self._is_overdue(query) or self._is_proven_whole(query, outcome)):
            return _become(query, QueryState.PARTIAL, failure)
        state = QueryState.FAILED if query.failed else QueryState.RESOLVED
        ran = fetched.ran_within.get(query_id, ())
        may_grow = any(
            child.may_have_no_row and child.query_id not in fetched.rows for child in ran
        )
        return _become(query, state, failure, watched=may_grow and not self._is_overdue(query))

    def _without_row(self, query: QueryRow) -> QueryRow:
        """Nothing waits for a row that may never come, but it is asked for until it is overdue."""
        if query.state is QueryState.RESOLVED:
            return replace(query, watched=False)
        return _become(query, QueryState.NO_LINEAGE, _NO_DATA, watched=not self._is_overdue(query))

    def _ran_nothing_with_a_row(self, query: QueryRow) -> bool:
        ran = self.fetched.ran_within.get(query.query_id)
        is_listed = self.fetched.at > query.ended_at + self.settings.history_lag
        return bool(ran and is_listed and all(child.needs_no_row for child in ran))

    def _is_proven_whole(self, query: QueryRow, outcome: Outcome | None) -> bool:
        """QUERY_HISTORY has had time to list all that it ran, and nothing listed lacks its row."""
        fetched = self.fetched
        ran = fetched.ran_within.get(query.query_id)
        if not (outcome and ran) or fetched.at <= query.ended_at + self.settings.history_lag:
            return False
        if outcome.type == SCRIPT:
            return True  # Its statements are stored as queries of their own, and wait as such.
        children = fetched.parents.get(query.query_id, set())
        if not children:
            return self._ran_nothing_with_a_row(query)
        # That children share their caller's session is checked, not assumed.
        if not children <= {child.query_id for child in ran}:
            return False
        return all(child.needs_no_row or child.query_id in fetched.rows for child in ran)

    def _wait(self, query: QueryRow, why_overdue: str) -> QueryRow:
        fetched = self.fetched
        if query.state not in {*WAITING, QueryState.EXPIRED}:
            return replace(query, watched=False) if query.query_id in fetched.asked else query
        if not self._is_overdue(query):
            if query.state is QueryState.EXPIRED and query.query_id in fetched.asked:
                return _become(query, QueryState.PENDING)  # It ended late.
            return query
        query = replace(query, missed_in=with_word(query.missed_in, fetched.account))
        if not query.account and not self.served <= set(query.missed_in.split()):
            return query
        return _become(
            query,
            QueryState.EXPIRED,
            _NO_HISTORY if fetched.is_standard_edition else why_overdue,
            uncommitted=query.uncommitted,
            watched=fetched.at <= query.ended_at + LONGEST_STATEMENT,
        )

    def _is_overdue(self, query: QueryRow) -> bool:
        """Only a fetch that asked for a query and its children can show that they are missing."""
        asked = self.fetched.asked
        return (query.query_id in asked or query.root_id in asked) and (
            self.fetched.at > query.ended_at + self.settings.max_lag
        )


def as_child_of(parent: QueryRow, child: QueryRow) -> QueryRow:
    """A newly found child of a procedure that was rolled back shares its fate."""
    if parent.state is QueryState.ROLLED_BACK:
        return _become(child, parent.state, parent.reason)
    return child


def expire_unserved(query: QueryRow) -> QueryRow:
    """It stays watched, so adding the connection still brings its row."""
    whose = f"account {query.account!r}" if query.account else "its account"
    reason = f"no connection serves {whose}; add one to [{SECTION}] conn_ids"
    return replace(query, state=QueryState.EXPIRED, reason=reason)


def _become(query: QueryRow, state: QueryState, reason: str = "", **more: Any) -> QueryRow:
    usual = {"watched": True, "missed_in": ""} if state in WAITING else {"watched": False}
    return replace(query, state=state, reason=reason, **{"uncommitted": False, **usual, **more})


def _failure(query: QueryRow, outcome: Outcome | None) -> str:
    # The error's message can quote data, so only its number is kept.
    if outcome and outcome.error_code:
        return f"it failed with Snowflake error {outcome.error_code}"
    return query.reason or "it failed"
