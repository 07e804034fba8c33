"""What an answer rests on: the days covered, their readers, and the gaps that could hide a use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from airflow_snowlineage.catalog.answers import (
    Coverage,
    Days,
    LastWrite,
    TaskUse,
    Trace,
    Writer,
    each_task_once,
    is_named,
)
from airflow_snowlineage.catalog.graph import VisibleGraph, recency, survives, writer_of
from airflow_snowlineage.catalog.words import counted, listed, spell_span, spell_time
from airflow_snowlineage.errors import InputError, NotPermittedError
from airflow_snowlineage.lineage.graph import Ends
from airflow_snowlineage.lineage.model import WHOLE, Basis, Column, Dataset, Flow, name_of
from airflow_snowlineage.lineage.rewrite import sources_of
from airflow_snowlineage.lineage.usage import Reading, by_reader
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accounts import (
    keys_named,
    list_accounts,
    read_account,
    unreadable_writes,
    write_days,
    write_spans,
)
from airflow_snowlineage.store.datasets import (
    KINDS,
    dataset_id,
    lacks_definitions,
    list_copies,
    read_datasets,
    unknown_sources,
)
from airflow_snowlineage.store.graph import (
    DagSpan,
    WriteSummary,
    dag_spans,
    tasks_reading,
    writes_cut_short,
    writes_of_tasks,
)
from airflow_snowlineage.store.reads import list_days
from airflow_snowlineage.store.records import Scope
from airflow_snowlineage.store.runs import Unfinished, tasks_missing_a_row, tasks_never_seen_whole
from airflow_snowlineage.store.tasks import task_owners

WITHOUT_READS = ", but not plain SELECTs."


def cover(
    view: VisibleGraph,
    notices: Iterable[str] = (),
    *,
    scope: Scope | None = None,
    writes: Iterable[WriteSummary] = (),
    upstream_of: Collection[int] = (),
    downstream_of: Collection[int] = (),
    unfinished: Collection[Unfinished] | None = None,
    moments: Iterable[datetime] = (),
) -> Coverage:
    """Of an answer about a scope's whole record, or about what lies around some datasets.

    An unfinished task bears on a scope that it is in. It bears on a dataset's upstream if it has
    written the dataset, and on its downstream if it has read it. One with no lineage on record
    could do either.

    :param writes: Those behind the answer's edges.
    :param unfinished: The attempts that bear on the answer, if the caller knows better.
    :param moments: The past times that the answer depends on, besides the view's.
    """
    dag_id = scope.dag_id if scope else None
    spans = [span for span in dag_spans(view.conn, dag_id, view.as_of) if view.sees(span.dag_id)]
    notices = list(notices)
    thinned = max((span.thinned_until for span in spans if span.thinned_until), default=None)
    if thinned and any(
        moment and moment < thinned and moment.time() != time.max
        for moment in (view.as_of, *moments)
    ):
        notices.append(
            f"Up to {thinned:%Y-%m-%d}, pruning has kept only each day's first and last repeat of "
            "a write. The ends of those days are exact; times within them may not be."
        )

    # A record that was cut short may have lost any source, so it may be downstream of anything.
    cut_short = view.only_visible(writes_cut_short(view.conn, view.as_of))
    replaced = view.replaced_at({write.target_id for write in cut_short})
    cut_short = [
        write
        for write in cut_short
        if survives(write, replaced[write.target_id])
        and (_is_in(scope, write) if scope else downstream_of or write.target_id in upstream_of)
    ]

    if not scope:
        notices += unknown_views(view, None if downstream_of else upstream_of)
    if not scope and view.visible is None and (lost := unreadable_writes(view.conn)):
        notices.append(
            f"{counted(sum(count for _, count, _ in lost), 'write')} could not be read, so edges "
            "may be missing. `snowlineage status` says why."
        )

    if unfinished is None and scope:
        unfinished = [each for each in view.unfinished(scope) if not each.ran_again]
    elif unfinished is None:
        into = view.writes_into(upstream_of)
        own = (*writes, *(write for id_ in upstream_of for write in into[id_]))
        near = {(w.dag_id, w.task_id) for w in own} | tasks_reading(view.conn, downstream_of)
        unfinished = [each for each in view.unfinished_among(near) if not each.ran_again]

    times = [moment for span in spans for moment in (span.first, span.last) if moment]
    whose = _whose(view, times, spans) if dag_id is None else f" by DAG {dag_id}"
    return _coverage(view, times, unfinished, cut_short, notices, whose)


def unknown_views(view: VisibleGraph, among: Collection[int] | None = None) -> list[str]:
    """A notice of the views whose sources nothing has told. They may be downstream of anything."""
    names = [
        name_of(name)
        for account, name in (unknown_sources(view.conn) if view.visible is None else ())
        if among is None or dataset_id(account, name) in among
    ]
    return [f"Edges may be missing into views whose sources are unknown: {listed(names)}."] * bool(
        names
    )


def cover_runs(
    view: VisibleGraph,
    writes: Sequence[WriteSummary],
    unfinished: Collection[Unfinished],
    notices: Iterable[str] = (),
) -> Coverage:
    """Of an answer drawn from just these writes."""
    times, cut_short = [write.last for write in writes], [w for w in writes if w.incomplete]
    return _coverage(view, times, unfinished, cut_short, notices, " by these tasks")


def _whose(view: VisibleGraph, times: Sequence[datetime], spans: Iterable[DagSpan]) -> str:
    """Writers other than tasks are known only for the times that were collected or loaded."""
    if view.visible is not None:
        return " by the DAGs that you may read"
    latest = {span.account: span for span in write_spans(view.conn)}.values()
    if not latest or not times:
        has_others = any(span.first and not span.dag_id for span in spans)
        return "" if has_others else " by Airflow's tasks only"
    start, end = max(span.start for span in latest), min(span.end for span in latest)
    if start <= min(times) and max(times) <= end:
        return " by every writer"
    others = f"by others {spell_span(start, end)}" if start < end else "by some others"
    return f" by Airflow's tasks (and {others})"


def _is_in(scope: Scope, task: WriteSummary) -> bool:
    return scope.dag_id in (None, task.dag_id) and scope.task_id in (None, task.task_id)


def _coverage(
    view: VisibleGraph,
    times: Sequence[datetime],
    unfinished: Collection[Unfinished],
    cut_short: Iterable[WriteSummary],
    notices: Iterable[str],
    whose: str,
) -> Coverage:
    pending, incomplete = [e for e in unfinished if e.waiting], [e for e in unfinished if e.gap]
    gaps = [
        f"{counted(len(own), 'task run')} {state} "
        f"({listed(sorted({f'{each.dag_id}/{each.task_id}' for each in own}))})"
        for state, own in (("pending", pending), ("incomplete", incomplete))
        if own
    ]
    if tables := {write.target_id for write in cut_short}:
        gaps.append(f"Snowflake cut short its record of writes to {counted(len(tables), 'table')}")

    summary = f"As of {spell_time(view.as_of)}. " if view.as_of else ""
    if times:
        summary += f"Covers writes{whose}, {spell_span(min(times), max(times))}{WITHOUT_READS}"
    else:
        summary += "No writes are on record."
    warning = [f"Edges may be missing: {'; '.join(gaps)}."] if gaps else []
    return Coverage(
        first_write=min(times, default=None),
        last_write=max(times, default=None),
        as_of=view.as_of,
        pending_attempts=len(pending),
        incomplete_attempts=len(incomplete),
        notices=(*notices, *warning, summary),
        summary=summary,
    )


class Gap(NamedTuple):
    reason: str
    datasets: frozenset[Dataset] = frozenset()
    """Those whose use it could hide. None at all means that it could hide any."""


def find_gaps(view: VisibleGraph, account: str, first: date, last: date) -> Iterator[Gap]:
    """Given the first and last day that are covered. Only for those who may read every DAG."""
    start, end = (datetime.combine(day, time(), UTC) for day in (first, last + timedelta(days=1)))
    keys = {"", *read_account(view.conn, account).aliases} if account else None

    if new := tasks_never_seen_whole(view.conn, keys, start, end):
        names = listed([f"{dag_id}/{task_id}" for dag_id, task_id in new])
        yield Gap(
            f"What {names} {'use' if len(new) > 1 else 'uses'} is not known yet: the first run on "
            "record is pending or incomplete. Ask again once it has been collected."
        )

    for dag_id, task_id in tasks_missing_a_row(view.conn, keys, start):
        flows = view.flows({w.flow_id for w in writes_of_tasks(view.conn, dag_id, task_id, None)})
        yield Gap(
            f"A statement in the last run of {dag_id}/{task_id} has no usable row. "
            f"`snowlineage show {dag_id}` says why.",
            frozenset(name for _, flow in flows.values() for name in _read_by(flow)),
        )

    cut_short = list(writes_cut_short(view.conn, None))
    replaced = view.replaced_at({write.target_id for write in cut_short})
    for write in (own for own in cut_short if survives(own, replaced[own.target_id])):
        owner, flow = view.flows([write.flow_id])[write.flow_id]
        # A row loses its columns before its tables.
        if owner == account and ((sources := _read_by(flow)) or write.last >= start):
            target = name_of(flow.target)
            yield Gap(f"Snowflake cut short its record of what {target} is made from.", sources)

    if lost := sum(count for _, count, _ in unreadable_writes(view.conn, account, since=start)):
        yield Gap(f"The sources of {counted(lost, 'write')} since {first} could not be read.")


def _read_by(flow: Flow) -> frozenset[Dataset]:
    """With the tables that it names though no edge leaves them."""
    return sources_of(flow) | {name for name, _ in flow.kinds if name != flow.target}


DAYS = 90

NOT_RECORDED = (
    "Snowflake does not record a share's consumers, replication, failed queries or most short "
    "queries on hybrid tables."
)


def not_seen(settings: Settings) -> list[str]:
    """What an all-clear does not rule out."""
    left_out = "Writes into what include_objects or exclude_objects leaves out are not counted."
    return [NOT_RECORDED, *[left_out] * bool(settings.include_objects or settings.exclude_objects)]


class Usage:
    """One account's reads as one user sees them, over the last days that the store has."""

    def __init__(self, view: VisibleGraph, account: str, days: int) -> None:
        self._view, self._account = view, account
        every = list_days(view.conn, account) if view.visible is None else []
        summed = [own for own in every if own.is_whole][-days:]
        self._since = summed[0].day if summed else date.min
        written = write_days(view.conn, account) if summed else set()
        covered = [own for own in summed if own.from_file or own.day in written]
        self.days = Days()
        self.unknown: tuple[str, ...] = ()
        """Why it cannot be said of anything that no use was seen."""
        if covered:
            from_file = any(own.from_file for own in covered)
            self.days = Days(covered[0].day, covered[-1].day, len(covered), from_file)
        elif view.visible is not None:
            self.unknown = ("Only the DAGs that you may read are covered.",)
        else:
            what = "Writers outside Airflow" if summed else "Readers outside Airflow"
            self.unknown = (
                f"{what} have not been collected for any whole day. Set [snowlineage] collect = "
                "account and run `snowlineage backfill`, or load what `snowlineage query --reads` "
                "exports.",
            )

    def is_too_new(self, writes: Iterable[WriteSummary]) -> bool:
        """Whether a table was first written after the last day that is covered."""
        first = min((own.first.date() for own in writes), default=date.min)
        return first > (self.days.last or date.max)

    def new_columns(self, writes: Collection[WriteSummary]) -> set[str]:
        """The columns of one table that were first written after the last day that is covered."""
        late = {own for own in writes if self.is_too_new([own])}
        if not late:
            return set()
        new, old = (
            {name for _, summary in self._view.summaries(some) for name in summary.columns}
            for some in (late, set(writes) - late)
        )
        return new - old

    def column_gap(self) -> str | None:
        """Dropping a column breaks each view that selects it, even if no one reads that column."""
        if not (self.days.count and lacks_definitions(self._view.conn, self._account)):
            return None
        return (
            "The definitions of views are not on record, so a view may select a column that no "
            "one reads. Give `load` --views, or see what `snowlineage doctor` says."
        )

    def gaps(self) -> list[Gap]:
        """With no day covered, ``unknown`` says all that there is to say."""
        first, last = self.days.first, self.days.last
        return list(find_gaps(self._view, self._account, first, last)) if first and last else []

    def undefined(self, kinds: Mapping[Dataset, str]) -> set[Dataset]:
        """The views among these whose definitions are not on record.

        Snowflake names only the top and the bottom of a stack of views that is read. So without
        definitions, a view in the middle would seem to have no readers.
        """
        views = {dataset for dataset, kind in kinds.items() if kind.endswith("view")}
        ends = Ends({Column(dataset, WHOLE) for dataset in views}, views)
        edges = self._view.edges(self._account, ends, [Basis.PARSED], upstream=True)
        return views.difference(edge.pair[1].dataset for edge in edges)

    def added_to(self, coverage: Coverage, *notices: str) -> Coverage:
        """The coverage of an answer that has readers as well as edges."""
        writes = coverage.summary.removesuffix(WITHOUT_READS).removesuffix(".")
        reads = f"All readers on {self.days}" if self.days.count else "Not all readers"
        summary = f"{writes}. {reads}."
        others = (own for own in coverage.notices if own != coverage.summary)
        return replace(coverage, summary=summary, notices=(*others, *notices, summary))

    def readings(self, datasets: Iterable[Dataset]) -> Iterator[list[Reading]]:
        """Those of each dataset that has any. A reader may have several, for different columns."""
        ids = {dataset_id(self._account, dataset) for dataset in datasets}
        return iter(self._view.readings(ids, self._since))

    def readers_of(self, columns: Iterable[Column]) -> list[Reading]:
        """Who read any of these columns, or any column of those that are WHOLE."""
        names: dict[Dataset, set[str]] = defaultdict(set)
        for column in columns:
            names[column.dataset].add(column.name)
        return by_reader(
            reading
            for readings in self.readings(names)
            for reading in readings
            if reads_any(reading, names[reading.dataset])
        )


def reads_any(reading: Reading, names: Collection[str]) -> bool:
    return not reading.columns or WHOLE in names or any(n in names for n in reading.columns)


def whole_account(view: VisibleGraph, given: str | None) -> str:
    """The key of the account to ask about, for a question that needs all of it."""
    if view.visible is not None:
        raise NotPermittedError(
            "This answer rests on the whole account, so it needs permission to read all DAGs."
        )
    keys = sorted({own[0] for own in (*list_days(view.conn), *list_copies(view.conn))})
    if given is not None:
        named = keys_named(list_accounts(view.conn), given) or [k for k in keys if k == given]
        if not named:
            raise InputError(f"no account {given!r:.80} is on record. `status` lists them.")
        keys = named
    if len(keys) > 1:
        listing = ", ".join(key or '""' for key in keys)
        raise InputError(f"there are several accounts: {listing}. Say which, with --account.")
    return keys[0] if keys else ""


def with_read_kinds(view: VisibleGraph, trace: Trace) -> Trace:
    """Only its reads may tell that a start is a view."""
    kinds = dict(trace.graph.kinds)
    ids = (dataset_id(start.account, start.column.dataset) for start in trace.starts)
    for own in read_datasets(view.conn, ids).values():
        if own.kind and kinds[own.dataset] == "table" and own.dataset not in trace.written_by:
            kinds[own.dataset] = own.kind
    return replace(trace, graph=replace(trace.graph, kinds=kinds))


def make_tasks(
    view: VisibleGraph, writes: Iterable[tuple[Writer, Dataset]], readings: Iterable[Reading] = ()
) -> tuple[TaskUse, ...]:
    """The Airflow tasks among some writers and readers."""
    written: dict[tuple[str, str], set[Dataset]] = defaultdict(set)
    for writer, dataset in writes:
        if writer.dag_id and writer.task_id:
            written[writer.dag_id, writer.task_id].add(dataset)
    reading = {(dag, task) for dag, task in map(_task_of, readings) if dag and task}
    keys = reading.union(written)
    owners = task_owners(view.conn, keys)
    return tuple(
        TaskUse(*key, owners.get(key, ()), key in reading, tuple(sorted(written[key])))
        for key in sorted(keys)
    )


def last_writes(view: VisibleGraph, writes: Iterable[WriteSummary]) -> tuple[LastWrite, ...]:
    """One for each writer, the latest first."""
    writes = [own for own in writes if own.is_write]
    nameless = [own for own in writes if not is_named(writer_of(own))]
    if 0 < len(nameless) < len(writes):  # A definition that a poll looked up is no second writer.
        summary = view.summaries(nameless)[-1][1]
        if dict(summary.kinds).get(summary.target) in KINDS:
            writes = [own for own in writes if own not in nameless]
    times = {writer_of(own): own.seen_at for own in sorted(writes, key=recency)}
    writers = each_task_once(sorted(times, key=times.__getitem__, reverse=True))
    keys = {own: (own.dag_id or "", own.task_id or "") for own in writers}
    owners = task_owners(view.conn, set(keys.values()))
    return tuple(LastWrite(own, times[own], owners.get(keys[own], ())) for own in writers)


def _task_of(reading: Reading) -> tuple[str | None, str | None]:
    return reading.reader.dag_id, reading.reader.task_id
