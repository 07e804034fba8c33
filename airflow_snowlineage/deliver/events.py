"""Draining the outbox into a transport: at least once, oldest first."""

from __future__ import annotations

from collections import Counter
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from msgspec import Struct

from airflow_snowlineage.deliver.courier import Copier, Courier
from airflow_snowlineage.deliver.queue import queue_settled
from airflow_snowlineage.deliver.transport import NotDeliveredError
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store import outbox
from airflow_snowlineage.store.leases import lease
from airflow_snowlineage.store.outbox import Problem, Selection, State
from airflow_snowlineage.store.store import Store

if TYPE_CHECKING:
    from openlineage.client.transport import Transport

_UNSENT = Selection((State.PENDING, State.HELD))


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
    store: Store, settings: Settings, transport: Transport | None, job_namespace: str
) -> DeliveryResult:
    """Queue what has settled, and send what can be sent. A transport's fault is never raised."""
    if transport is not None:
        return drain(Courier(store, settings, transport, job_namespace))
    queued = queue_settled(store, settings)
    with store.reading() as conn:
        left = outbox.counts(conn)
    return DeliveryResult(
        has_transport=False,
        queued=queued,
        pending=left[State.PENDING],
        held=left[State.HELD],
        parked=left[State.PARKED],
    )


def drain(courier: Courier) -> DeliveryResult:
    queued = queue_settled(courier.store, courier.settings)
    error = ""
    with lease(courier.store, "outbox", datetime.now(UTC)) as taken:
        done = None
        try:
            # Until a pass does nothing: whoever finds the lease taken leaves their runs to us.
            while taken and done != (done := courier.sent + courier.rejected):
                for entry in courier.entries(_UNSENT):
                    courier.deliver(entry)
        except NotDeliveredError as fault:
            error = str(fault)
    with courier.store.reading() as conn:
        return _result(courier, queued, outbox.counts(conn), error, busy=not taken)


def copy(copier: Copier, chosen: Selection) -> tuple[DeliveryResult, list[Problem]]:
    """Send runs to a second consumer, whatever has become of them at the first."""
    queued = queue_settled(copier.store, copier.settings)
    error = ""
    for entry in copier.entries(chosen):
        try:
            copier.deliver(entry)
        except NotDeliveredError as fault:
            error = f"{str(fault).rstrip('.')}. Go on with --since {entry.order[0].isoformat()}"
            break
    example = {(state, reason): job_name for state, reason, job_name in copier.left}
    reasons = Counter((state, reason) for state, reason, _ in copier.left)
    problems = [Problem(*key, count, example[key]) for key, count in reasons.most_common()]
    left: Counter[State] = Counter(
        state for state, _, _ in copier.left if state is not State.PENDING
    )
    return _result(copier, queued, left, error), problems


def _result(
    courier: Courier, queued: int, left: dict[State, int], error: str, *, busy: bool = False
) -> DeliveryResult:
    return DeliveryResult(
        has_transport=True,
        queued=queued,
        sent=courier.sent,
        rejected=courier.rejected,
        awkward_names=len(courier.warnings),
        pending=left[State.PENDING],
        held=left[State.HELD],
        parked=left[State.PARKED],
        busy=busy,
        error=error,
    )
