"""Draining the outbox into a transport: at least once, oldest first."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from http import HTTPStatus
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from airflow_snowlineage.deliver.queue import queue_settled
from airflow_snowlineage.deliver.transport import NotDeliveredError, send
from airflow_snowlineage.formats.openlineage.events import name_warnings, run_events
from airflow_snowlineage.formats.openlineage.schemas import (
    after_sending,
    choose_schemas,
    would_shrink,
)
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store import outbox
from airflow_snowlineage.store.fields import known_fields
from airflow_snowlineage.store.leases import lease
from airflow_snowlineage.store.outbox import Entry, State
from airflow_snowlineage.store.store import Store

if TYPE_CHECKING:
    from openlineage.client.transport import Transport

NO_NAMESPACE = (
    "its Snowflake account is not known, so its datasets have no namespace. "
    "Name the account with `snowlineage emit --account`."
)
NO_SCHEMA = (
    "the full list of its output's columns is not known, and a partial one would replace it. "
    "It goes once a round has fetched that, or now with `snowlineage emit --partial-schemas`."
)
_STRIKES = 3


class DeliveryResult(Struct, frozen=True, kw_only=True):
    """Counts of runs, each of two events. It holds no names, so it is fit for any log."""

    has_transport: bool
    queued: int = 0
    sent: int = 0
    rejected: int = 0
    """Parked by this delivery."""
    awkward_names: int = 0
    """Names in what was sent that Marquez cannot hold or cannot look up."""
    pending: int = 0
    held: int = 0
    parked: int = 0
    busy: bool = False
    """Another process is delivering, and will send these too."""
    error: str = ""
    """Why the delivery stopped early. Nothing was lost, and the next one goes on from there."""

    def __str__(self) -> str:
        if not self.has_transport:
            kept = self.pending + self.held + self.parked
            return f"No OpenLineage transport is configured. Runs kept in the outbox: {kept}."
        parts = [f"{self.sent} sent"]
        left = {"pending": self.pending, "held": self.held, "parked": self.parked}
        parts += [f"{count} {state}" for state, count in left.items() if count]
        text = f"OpenLineage runs: {', '.join(parts)}."
        if self.awkward_names:
            text += f" Names that Marquez cannot hold or look up: {self.awkward_names}."
        if self.busy:
            text += " Another process is delivering."
        if self.error:
            text += f" Delivery stopped, and lost nothing: {self.error.rstrip('.')}."
        return text


def deliver(
    store: Store,
    settings: Settings,
    transport: Transport | None,
    job_namespace: str,
    *,
    partial_schemas: bool = False,
    namespace: str | None = None,
    on_warning: Callable[[str], object] = lambda message: None,
) -> DeliveryResult:
    """Queue what has settled, and send what can be sent. A transport's fault is never raised.

    :param partial_schemas: Also send runs whose output's full schema is not known.
    :param namespace: The dataset namespace for runs whose account has none.
    :param on_warning: Told of each awkward name.
    """
    result = DeliveryResult(
        has_transport=transport is not None, queued=queue_settled(store, settings)
    )
    if transport is not None:
        courier = _Courier(store, settings, transport, job_namespace, partial_schemas, namespace)
        with lease(store, "outbox", datetime.now(UTC)) as taken:
            error = courier.drain() if taken else ""
        for warning in sorted(courier.warnings):
            on_warning(warning)
        result = msgspec.structs.replace(
            result,
            sent=courier.sent,
            rejected=courier.rejected,
            awkward_names=len(courier.warnings),
            busy=not taken,
            error=error,
        )
    with store.reading() as conn:
        left = outbox.counts(conn)
    return msgspec.structs.replace(
        result, pending=left[State.PENDING], held=left[State.HELD], parked=left[State.PARKED]
    )


class _Courier(Struct):
    """One delivery, and its tally."""

    store: Store
    settings: Settings
    transport: Transport
    job_namespace: str
    partial_schemas: bool
    namespace: str | None
    sent: int = 0
    rejected: int = 0
    warnings: set[str] = msgspec.field(default_factory=set)

    def drain(self) -> str:
        """Send until nothing more can go. Returns the reason if the transport stopped that."""
        try:
            while True:
                # Again, since a process that found the lease taken leaves its runs to this one.
                done = self.sent + self.rejected
                for entry in self._unsent():
                    self._deliver(entry)
                if done == self.sent + self.rejected:
                    return ""
        except NotDeliveredError as error:
            return str(error)

    def _unsent(self) -> Iterator[Entry]:
        last = None
        while True:
            with self.store.reading() as conn:
                page = outbox.unsent(conn, after=last)
            if not page:
                return
            yield from page
            last = page[-1]

    def _deliver(self, entry: Entry) -> None:
        namespace = entry.namespace or self.namespace
        if not namespace:
            return self._hold(entry, NO_NAMESPACE)
        run = entry.run()
        if not self.settings.include_sql:
            run = msgspec.structs.replace(run, sql=None)
        # Schemas are looked up now, so that a retry or a replay never sends an outdated one.
        datasets = (*run.inputs(), run.target)
        with self.store.reading() as conn:
            known = known_fields(conn, entry.account, datasets)
            sent = outbox.sent_fields(conn, entry.account, datasets)
        if would_shrink(run, known) and not self.partial_schemas:
            return self._hold(entry, NO_SCHEMA)

        schemas = choose_schemas(run, known, sent)
        start, complete = run_events(run, schemas, namespace, self.job_namespace)
        started = False
        try:
            send(self.transport, start)
            started = True
            send(self.transport, complete)
        except NotDeliveredError as error:
            return self._fail(entry, error, started=started)
        with self.store.writing() as conn:
            outbox.mark(conn, entry, State.SENT, strikes=0, tried_at=datetime.now(UTC))
            outbox.save_sent_fields(conn, entry.account, after_sending(run, schemas, sent))
        self.sent += 1
        self.warnings |= name_warnings(run)
        return None

    def _hold(self, entry: Entry, reason: str) -> None:
        if entry.reason != reason:
            with self.store.writing() as conn:
                outbox.mark(conn, entry, State.HELD, reason)

    def _fail(self, entry: Entry, error: NotDeliveredError, *, started: bool) -> None:
        # Marquez answers 500 to an event that it cannot store. A server that keeps taking a
        # run's START and failing its COMPLETE is up, and that run must not block the rest.
        is_strike = started and error.status == HTTPStatus.INTERNAL_SERVER_ERROR
        strikes = entry.strikes + 1 if is_strike else 0
        is_parked = error.is_rejection or strikes >= _STRIKES
        state = State.PARKED if is_parked else State.PENDING
        with self.store.writing() as conn:
            outbox.mark(conn, entry, state, str(error), strikes=strikes, tried_at=datetime.now(UTC))
        if not is_parked:
            raise error
        self.rejected += 1
