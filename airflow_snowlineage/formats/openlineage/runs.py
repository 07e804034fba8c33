"""Which OpenLineage runs tell of some writes: one for each written dataset, one for each view.

A run has one output, so that a task's tables are never cross-linked.
"""

from __future__ import annotations

import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from airflow_snowlineage.formats.openlineage.names import full_name, storable
from airflow_snowlineage.lineage.model import WHOLE, Basis, Column, Dataset, Flow, Space, Write
from airflow_snowlineage.lineage.statements import Action, Statement

_RUN_IDS = uuid.UUID("5b0c6f1e-3d47-4f0b-9a55-6c1f0e8d27a4")
_MOST_JOB_BYTES = 800  # Marquez puts a job's name into one index entry twice.
_CUT_SHORT = "Snowflake cut the row short, so edges may be missing."

Link = tuple[Column, Column]


class Task(Struct, frozen=True, rename="camel"):
    """The try of an Airflow task that ran the statements."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    try_number: int


class RunRef(Struct, frozen=True):
    """A run that someone else emitted."""

    namespace: str
    job_name: str
    run_id: str


class Gap(Struct, frozen=True):
    """Why edges may be missing."""

    message: str
    query_id: str | None = None


class Origin(Struct, frozen=True):
    """Where some writes came from."""

    task: Task | None = None
    parent: RunRef | None = None
    root: RunRef | None = None
    gaps: tuple[Gap, ...] = ()
    sql: Mapping[str, str] = {}
    """By query ID."""


class Run(Struct, frozen=True, omit_defaults=True):
    """All that a run's events say, but for namespaces and schemas, which are added on sending."""

    run_id: str
    job_name: str
    started_at: datetime
    ended_at: datetime
    query_ids: tuple[str, ...]
    target: Dataset
    links: tuple[Link, ...]
    """Source and target, sorted. One with a WHOLE end only makes its source an input."""
    indirect: tuple[Column, ...] = ()
    is_stream: bool = False
    task: Task | None = None
    parent: RunRef | None = None
    root: RunRef | None = None
    gaps: tuple[Gap, ...] = ()
    sql: str | None = None
    ending: str | None = None
    """DROP or TRUNCATE, if that is all that it did."""
    failure: str | None = None
    """Why its statement failed. Its links are then those of its job's last run."""

    @property
    def is_of_view(self) -> bool:
        return self.job_name == storable(f"view.{full_name(self.target)}", _MOST_JOB_BYTES)

    def inputs(self) -> dict[Dataset, list[str]]:
        """Each dataset that was read, with the columns that the run names."""
        read: dict[Dataset, list[str]] = {}
        for column in sorted({*(source for source, _ in self.links), *self.indirect}):
            names = read.setdefault(column.dataset, [])
            if column.name != WHOLE:
                names.append(column.name)
        return read

    def written(self) -> list[str]:
        return sorted({target.name for _, target in self.links} - {WHOLE})


def plan_runs(
    writes: Iterable[Write], account: str, origin: Origin, *, parsed_hops: bool = False
) -> Iterator[Run]:
    """The runs of one task attempt's writes or, with no task, a run for each write."""
    if origin.task:
        yield from _runs_of(list(writes), account, origin, parsed_hops)
        return
    told: set[Link] = set()
    for write in writes:
        for run in _runs_of([write], account, origin, parsed_hops):
            if run.target == write.flow.target:
                yield run
            elif not told.issuperset(run.links):
                told.update(run.links)
                yield run


def _runs_of(
    writes: Sequence[Write], account: str, origin: Origin, parsed_hops: bool
) -> Iterator[Run]:
    """Views first, so that the path into a table is whole by the time the table arrives."""
    views: dict[Dataset, _Draft] = defaultdict(_Draft)
    tables: dict[Dataset, _Draft] = defaultdict(_Draft)
    split = {flow: _split(flow, parsed_hops) for flow in {write.flow for write in writes}}
    for write in writes:
        into_target, hops = split[write.flow]
        for view, links in hops.items():
            views[view].add(write, links)
        # A run with no inputs would clear its job's edges, and has no lineage to tell.
        has_lineage = into_target or write.flow.indirect or write.flow.incomplete
        if has_lineage and not _is_of_a_view(write.flow):
            tables[write.flow.target].add(write, into_target)

    for view in sorted(views):
        # Every task shares this job, so it has no parent: Marquez would move it under one.
        yield views[view].run(f"view.{full_name(view)}", view, account, origin.task)
    task = origin.task
    for table, draft in tables.items():
        run = draft.run(f"{_prefix(task)}.write.{full_name(table)}", table, account, task)
        cut_short = [Gap(_CUT_SHORT, *w.query_ids[-1:]) for w in draft.writes if w.flow.incomplete]
        statements = [origin.sql[id_] for id_ in run.query_ids if id_ in origin.sql]
        yield replace(
            run,
            indirect=tuple(sorted({c for write in draft.writes for c in write.flow.indirect})),
            parent=origin.parent,
            root=origin.root,
            gaps=(*cut_short, *origin.gaps),
            sql=";\n".join(statements) or None,
        )


def ending_runs(statements: Sequence[Statement], account: str, origin: Origin) -> Iterator[Run]:
    """Give a run for each table that the statements leave dropped, renamed away or empty."""
    endings: dict[Dataset, tuple[str, Statement]] = {}
    for statement in statements:
        shape, ddl = statement.shape, statement.shape.ddl
        for name in shape.changes():
            endings.pop(name, None)
        if ddl and ddl.action in (Action.DROP, Action.RENAME):
            endings[ddl.dataset] = "DROP", statement
        elif shape.overwrites and not any(flow.columns or flow.edges for flow in shape.flows):
            endings[shape.flows[0].target] = "TRUNCATE", statement
    for table, (ending, statement) in endings.items():
        if table.space is Space.RELATION:
            draft = _Draft()
            draft.add(Write(Flow(table), statement.moment[0], (statement.query_id,)), set())
            job_name = f"{_prefix(origin.task)}.{ending.lower()}.{full_name(table)}"
            run = draft.run(job_name, table, account, origin.task)
            yield replace(run, ending=ending, parent=origin.parent, root=origin.root)


def failed_run(
    last: Run, account: str, origin: Origin, query_id: str, at: tuple[datetime, datetime], why: str
) -> Run:
    """Return the run that a job's last one would have been followed by."""
    job_name = f"{_prefix(origin.task)}.write.{full_name(last.target)}"
    return replace(
        last,
        run_id=_run_id(account, origin.task, job_name),
        started_at=at[0],
        ended_at=at[1],
        query_ids=(query_id,),
        task=origin.task,
        parent=origin.parent,
        root=origin.root,
        gaps=(),
        sql=origin.sql.get(query_id),
        failure=why,
    )


def _prefix(task: Task | None) -> str:
    return f"{task.dag_id}.{task.task_id}" if task else "snowflake"


def _run_id(account: str, identity: object, job_name: str) -> str:
    return str(uuid.uuid5(_RUN_IDS, msgspec.json.encode((account, identity, job_name)).decode()))


def dataset_of_job(job_name: str) -> str:
    """Return the name of the dataset that a job writes."""
    _, *table = re.split(r"\.(?:write|drop|truncate)\.", job_name, maxsplit=1)
    return table[0] if table else job_name.removeprefix("view.")


def _is_of_a_view(flow: Flow) -> bool:
    """It comes from a definition, so it has hops to tell and no write."""
    return dict(flow.kinds).get(flow.target, "").endswith("view")


def _split(flow: Flow, parsed_hops: bool) -> tuple[set[Link], dict[Dataset, set[Link]]]:
    """The links into the flow's target, and the hops into each view.

    A base that no sent hop carries to the written column goes straight there, which is true.
    """
    hops: dict[Dataset, set[Link]] = defaultdict(set)
    leads_to: dict[Column, set[Column]] = defaultdict(set)
    for edge in flow.edges:
        sent = edge.basis is Basis.PROVEN or (parsed_hops and edge.basis is Basis.PARSED)
        # A function has no columns, so a path through it would end there.
        is_into_a_view = edge.target.dataset != flow.target or _is_of_a_view(flow)
        if sent and is_into_a_view and edge.target.name != WHOLE:
            hops[edge.target.dataset].add((edge.source, edge.target))
            leads_to[edge.source].add(edge.target)

    links = {(e.source, e.target) for e in flow.edges if e.basis in (Basis.RECORDED, Basis.DIRECT)}
    straight = {
        (edge.source, edge.target)
        for edge in flow.edges
        if edge.basis is Basis.UNRESOLVED
        or (
            edge.basis in (Basis.BASE, Basis.BASE_PARSED)
            and not any((middle, edge.target) in links for middle in leads_to[edge.source])
        )
    }
    return links | straight, hops


class _Draft:
    """The writes that make up one run."""

    def __init__(self) -> None:
        self.writes: list[Write] = []
        self.links: set[Link] = set()

    def add(self, write: Write, links: set[Link]) -> None:
        self.writes.append(write)
        self.links |= links

    def run(self, job_name: str, target: Dataset, account: str, task: Task | None) -> Run:
        query_ids = tuple(dict.fromkeys(id_ for write in self.writes for id_ in write.query_ids))
        started_at = min(write.at for write in self.writes)
        # Rows from a file may have no ID; their links then tell them apart.
        links = tuple(sorted(self.links))
        identity = task or (query_ids[-1:] if any(query_ids) else (started_at, links))
        return Run(
            run_id=_run_id(account, identity, job_name),
            job_name=storable(job_name, _MOST_JOB_BYTES),
            started_at=started_at,
            ended_at=max(write.at for write in self.writes),
            query_ids=query_ids,
            target=target,
            links=links,
            is_stream=any((target, "stream") in write.flow.kinds for write in self.writes),
            task=task,
        )
