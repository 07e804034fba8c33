"""Send the queued OpenLineage runs at least once, oldest first."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from airflow_snowlineage.deliver.details import details_of
from airflow_snowlineage.deliver.plans import plan_entries, queue_settled
from airflow_snowlineage.deliver.transport import NotDeliveredError, send
from airflow_snowlineage.formats.openlineage.events import (
    Json,
    name_warnings,
    run_events,
    task_events,
)
from airflow_snowlineage.formats.openlineage.names import full_name
from airflow_snowlineage.formats.openlineage.parents import parents_of
from airflow_snowlineage.formats.openlineage.runs import (
    Run,
    RunRef,
    dataset_of_job,
)
from airflow_snowlineage.formats.openlineage.schemas import (
    FieldsByDataset,
    after_sending,
    choose_schemas,
    without_dropped_columns,
    would_shrink,
)
from airflow_snowlineage.lineage.model import Dataset, Field
from airflow_snowlineage.settings import SECTION, Settings
from airflow_snowlineage.store import outbox
from airflow_snowlineage.store.database import (
    Meta,
    Store,
    lease,
    read_meta,
    save_meta,
)
from airflow_snowlineage.store.datasets import known_fields, save_fields
from airflow_snowlineage.store.outbox import Entry, Latest, Problem, Selection, State

if TYPE_CHECKING:
    from openlineage.client.transport import Transport


NO_NAMESPACE = (
    "its Snowflake account is not known, so its datasets have no namespace. "
    "Name the account with `snowlineage emit --account`."
)
NO_SCHEMA = (
    "the full list of its output's columns is not known, and a partial one would replace it. "
    "It goes once a poll has fetched that, or now with `snowlineage emit --partial-schemas`."
)
TOO_NEW = (
    "it names a table that was made outside Airflow in the last hours, and may yet be renamed or "
    "dropped. It goes once twelve hours and `max_lag` have passed."
)
_MOST_FAILURES = 3

_Newer = Mapping[str, list[Latest]]
"""By a dataset's name, the latest run of each of its jobs that the consumer already has."""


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
    kept: int = 0
    """Runs from outside Airflow, which a transport that we only inherit does not get."""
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
        if self.kept:
            text += (
                f" Runs from outside Airflow, kept until [{SECTION}] transport names where they "
                f"may go: {self.kept}."
            )
        if self.awkward_names:
            text += f" Names that Marquez cannot hold or look up: {self.awkward_names}."
        if self.busy:
            text += " Another process is delivering."
        if self.error:
            text += f" Delivery stopped, and lost nothing: {self.error.rstrip('.')}."
        return text


class _Outcome(Struct, frozen=True):
    """What became of one run. PENDING means that the rest must wait for it."""

    state: State
    reason: str = ""
    failures: int = 0
    fields: FieldsByDataset = {}
    """The columns that the consumer holds now, where they changed."""


@dataclass
class Sender:
    """One delivery.

    :param partial_schemas: Also send runs whose output's full schema is not known.
    :param namespace: The dataset namespace for runs whose account has none.
    :param tasks_only: Keep back what no task ran. For a transport that we only inherit.
    """

    store: Store
    settings: Settings
    transport: Transport
    job_namespace: str
    partial_schemas: bool = False
    namespace: str | None = None
    tasks_only: bool = False
    warnings: set[str] = field(default_factory=set, init=False)
    _tasks_told: set[RunRef] = field(default_factory=set, init=False)

    def drain(self) -> DeliveryResult:
        """Send what is unsent, and record in the outbox what becomes of each run."""
        queued = queue_settled(self.store, self.settings)
        _note_transport(self.store, has_one=True)
        done: Counter[State] = Counter()
        error = ""
        unsent = Selection((State.PENDING, State.HELD), tasks_only=self.tasks_only)
        with lease(self.store, "outbox", datetime.now(UTC)) as taken:
            # Until a pass sends nothing: whoever finds the lease taken leaves their runs to us.
            has_sent = taken
            while has_sent and not error:
                has_sent = False
                for entry, run, newer in self._runs(unsent, Selection((State.SENT,))):
                    outcome = self._send(entry, run, {}, newer)
                    self._record(entry, outcome, _overtaken(entry, run.target, newer))
                    done[outcome.state] += 1
                    has_sent |= outcome.state in (State.SENT, State.PARKED)
                    if outcome.state is State.PENDING:
                        error = outcome.reason
                        break
        with self.store.reading() as conn:
            every, left = (outbox.counts(conn, tasks_only=own) for own in (False, self.tasks_only))
        kept = sum(every[state] - left[state] for state in State if state is not State.SENT)
        return replace(self._result(queued, done, left, error), busy=not taken, kept=kept)

    def replay(self, chosen: Selection) -> tuple[DeliveryResult, list[Problem]]:
        """Send runs to a second consumer. The outbox speaks of the first, and is left as it is."""
        queued = queue_settled(self.store, self.settings)
        fields: dict[str, dict[Dataset, tuple[Field, ...]]] = defaultdict(dict)
        done: Counter[State] = Counter()
        left: dict[tuple[State, str], list[str]] = defaultdict(list)
        error = ""
        for entry, run, newer in self._up_to_date(chosen):
            outcome = self._send(entry, run, fields[entry.account], newer)
            fields[entry.account].update(outcome.fields)
            if outcome.state is not State.SENT:
                left[outcome.state, outcome.reason].append(entry.job_name)
            if outcome.state is State.PENDING:
                since = entry.ended_at.isoformat()
                error = f"{outcome.reason.rstrip('.')}. Go on with --since {since}"
                break
            done[outcome.state] += 1
        problems = [Problem(*key, len(jobs), jobs[-1]) for key, jobs in left.items()]
        return self._result(queued, done, done, error), sorted(problems, key=lambda p: -p.count)

    def _up_to_date(self, chosen: Selection) -> Iterator[tuple[Entry, Run, _Newer]]:
        """Give the chosen runs, and then the latest of each job whose dataset they have rewound."""
        after = Selection(since=chosen.until) if chosen.until else Selection(())
        rewound: set[Latest] = set()
        for entry, run, newer in self._runs(chosen, after):
            rewound.update(_overtaken(entry, run.target, newer))
            yield entry, run, newer
        for entry, run, newer in self._runs(after, after) if rewound else ():
            if Latest(entry.account, entry.job_name, entry.ended_at) in rewound:
                yield entry, run, newer

    def _runs(self, chosen: Selection, arrived: Selection) -> Iterator[tuple[Entry, Run, _Newer]]:
        last = None
        while True:
            with self.store.reading() as conn:
                page = outbox.entries(conn, chosen, after=last)
                if not page:
                    return
                runs, newer = plan_entries(conn, page), defaultdict(list)
                since = max(page[0].ended_at, arrived.since or page[0].ended_at)
                for job in outbox.latest_of_jobs(conn, replace(arrived, since=since)):
                    newer[dataset_of_job(job.job_name)].append(job)
            yield from ((own, runs[own.run_id], newer) for own in page if own.run_id in runs)
            last = page[-1]

    def _send(self, entry: Entry, run: Run, sent_here: FieldsByDataset, newer: _Newer) -> _Outcome:
        if entry.not_before and entry.not_before > max(datetime.now(UTC), entry.ended_at):
            return _Outcome(State.HELD, TOO_NEW)
        if not self.settings.include_sql:
            run = replace(run, sql=None)
        # Schemas are looked up now, so that a retry or a replay never sends an outdated one.
        datasets = (*run.inputs(), run.target)
        with self.store.reading() as conn:
            known = known_fields(conn, entry.account, datasets)
            sent = known_fields(conn, entry.account, datasets, "sent_fields")
            details = details_of(conn, entry, run, self.settings)
        sent |= {dataset: sent_here[dataset] for dataset in datasets if dataset in sent_here}
        namespace = entry.namespace or self.namespace
        if not namespace or (would_shrink(run, known) and not self.partial_schemas):
            return _Outcome(State.HELD, NO_SCHEMA if namespace else NO_NAMESPACE)

        rewritten = {name: own for name, own in known.items() if _overtaken(entry, name, newer)}
        run = without_dropped_columns(run, rewritten)
        schemas = choose_schemas(run, known, sent)
        above: Sequence[Json] = ()
        if run.task and details.timing and not run.parent:
            task, dag = parents_of(run.task, details.timing, self.job_namespace)
            run = replace(run, parent=task, root=dag)
            if run.failure or task not in self._tasks_told:
                above = task_events(task, dag, details.timing, has_failed=bool(run.failure))
        start, complete = run_events(run, schemas, namespace, self.job_namespace, details)
        started = False
        try:
            if above:
                _send_start(self.transport, above[0])
                send(self.transport, above[1])
                self._tasks_told.add(task)
            _send_start(self.transport, start)
            started = True
            send(self.transport, complete)
        except NotDeliveredError as error:
            # Marquez answers 500 to an event that it cannot store. A server that keeps taking a
            # run's START and failing its COMPLETE is up, and that run must not block the rest.
            is_its_own = started and error.status == HTTPStatus.INTERNAL_SERVER_ERROR
            failures = entry.failures + 1 if is_its_own else 0
            is_parked = error.is_rejection or failures >= _MOST_FAILURES
            return _Outcome(State.PARKED if is_parked else State.PENDING, str(error), failures)
        self.warnings |= name_warnings(run)
        return _Outcome(State.SENT, fields=after_sending(run, schemas, sent))

    def _record(self, entry: Entry, outcome: _Outcome, rewound: list[Latest]) -> None:
        is_held = outcome.state is State.HELD
        if is_held and outcome.reason == entry.reason:
            return
        tried = {} if is_held else {"failures": outcome.failures, "tried_at": datetime.now(UTC)}
        with self.store.writing() as conn:
            outbox.mark(conn, entry, outcome.state, outcome.reason, **tried)
            if outcome.state is State.SENT:
                # A consumer shows the run that it got last, so the newer ones must follow again.
                outbox.requeue_latest(conn, rewound)
            save_fields(conn, entry.account, outcome.fields, "sent_fields")

    def _result(
        self,
        queued: int,
        done: Mapping[State, int],
        left: Mapping[State, int],
        error: str,
    ) -> DeliveryResult:
        return DeliveryResult(
            has_transport=True,
            queued=queued,
            sent=done[State.SENT],
            rejected=done[State.PARKED],
            awkward_names=len(self.warnings),
            pending=left[State.PENDING],
            held=left[State.HELD],
            parked=left[State.PARKED],
            error=error,
        )


def _note_transport(store: Store, *, has_one: bool) -> None:
    """So that ``status``, which reads only the store, can tell kept events from a backlog."""
    with store.reading() as conn:
        is_news = read_meta(conn, Meta.HAS_TRANSPORT, bool) != has_one
    if is_news:
        with store.writing() as conn:
            save_meta(conn, Meta.HAS_TRANSPORT, has_one)


def _overtaken(entry: Entry, dataset: Dataset, newer: _Newer) -> list[Latest]:
    """Return the runs that wrote a dataset after an entry's own run."""
    jobs = newer.get(full_name(dataset), ())
    return [job for job in jobs if job.account == entry.account and job.ended_at > entry.ended_at]


def _send_start(transport: Transport, event: Json) -> None:
    try:
        send(transport, event)
    except NotDeliveredError as error:
        # Snowflake's lineage endpoint takes only a COMPLETE, which holds all the lineage anyway.
        if error.status != HTTPStatus.BAD_REQUEST:
            raise


def deliver(
    store: Store,
    settings: Settings,
    transport: Transport | None,
    job_namespace: str,
    *,
    tasks_only: bool = False,
) -> DeliveryResult:
    """Queue what has settled, and send what can be sent. A transport's fault is never raised."""
    if transport is not None:
        return Sender(store, settings, transport, job_namespace, tasks_only=tasks_only).drain()
    queued = queue_settled(store, settings)
    _note_transport(store, has_one=False)
    with store.reading() as conn:
        left = outbox.counts(conn)
    return DeliveryResult(
        has_transport=False,
        queued=queued,
        pending=left[State.PENDING],
        held=left[State.HELD],
        parked=left[State.PARKED],
    )
