"""What the catalog answers. ``render`` gives each its formats."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from airflow_snowlineage.lineage.graph import pair_order, strongest, table_level, whole_of
from airflow_snowlineage.lineage.lookup import Match
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset, Evidence, Graph, Pair
from airflow_snowlineage.store.records import AttemptKey, QueryState, Scope

_LISTED = 3


class Writer(Struct, frozen=True):
    """Who wrote an edge: a task and the last run in which it did, or else a user and role."""

    dag_id: str | None
    task_id: str | None
    run_id: str | None
    map_index: int = -1
    user: str | None = None
    role: str | None = None
    label: str | None = None
    """The dbt model or the dashboard that the statement names."""


class EdgeInfo(Struct, frozen=True):
    """When an edge was seen, and who wrote it."""

    evidence: Evidence
    first_seen: datetime
    last_seen: datetime
    tasks: tuple[Writer, ...]
    """The latest first."""
    retired_at: datetime | None = None
    through: tuple[str, ...] = ()
    """For a carried edge, the tables that it came through, which no longer hold those rows."""
    doubt: str | None = None
    """Why it may be false."""


class Coverage(Struct, frozen=True):
    """What an answer rests on, so that an empty one does not look safe."""

    first_write: datetime | None
    last_write: datetime | None
    """The window: the first and last write on record. None when there is none."""
    as_of: datetime | None
    pending_attempts: int
    incomplete_attempts: int
    notices: tuple[str, ...]
    """Sentences to show beside the answer: any cut, any gap that bears on it, and the summary."""
    summary: str
    """One line that says what is covered."""


class PossibleLink(Struct, frozen=True):
    """A task read a table into its own process, and then loaded another. It is never an edge."""

    source: Dataset
    columns: tuple[str, ...]
    """Those that were read. None at all means that any may have been."""
    target: Dataset
    task: Writer

    def could_carry(self, column: Column) -> bool:
        is_read = not self.columns or column.name in (WHOLE, *self.columns)
        return column.dataset == self.source and is_read


class Trace(Struct, frozen=True):
    """The answer of ``upstream`` and ``downstream``."""

    direction: str
    starts: tuple[Match, ...]
    """What was asked about. Only a pattern gives several."""
    graph: Graph
    facts: dict[Pair, EdgeInfo]
    """One for each of the graph's edges."""
    indirect: dict[tuple[Column, Dataset], EdgeInfo]
    """One for each of the graph's filters and joins. Downstream only."""
    retired: dict[Pair, EdgeInfo]
    """Edges at which the walk stopped because they are no longer current."""
    written_by: dict[Dataset, tuple[Writer, ...]]
    """Who wrote each dataset since it was last replaced, with or without a source column."""
    frontier: tuple[Column, ...]
    """Where a depth or the limit stopped the walk. There may be more beyond."""
    cut: bool
    coverage: Coverage
    possible_links: tuple[PossibleLink, ...] = ()

    @property
    def start(self) -> Match:
        return self.starts[0]

    def by_table(self) -> Trace:
        """With its column edges merged into edges between tables."""
        graph = table_level(self.graph)
        uses = _by_table({(a, Column(b, WHOLE)): info for (a, b), info in self.indirect.items()})
        return replace(
            self,
            starts=tuple(replace(start, column=whole_of(start.column)) for start in self.starts),
            graph=graph,
            facts=_by_table(self.facts),
            indirect={(a, b): uses[a, Column(b, WHOLE)] for a, b in graph.indirect},
            retired={
                p: info for p, info in _by_table(self.retired).items() if p not in graph.edges
            },
            frontier=tuple(dict.fromkeys(map(whole_of, self.frontier))),
        )


class Rerun(Struct, frozen=True):
    """A task instance that took bad data in. With no DAG: statements from outside Airflow."""

    task: Writer
    at: datetime
    """When it first did."""
    moves: tuple[tuple[Dataset, Dataset], ...]
    """Each bad dataset that it read, with the one that it wrote from it, in order of time."""
    presumed: bool
    """Its own lineage is pending or incomplete, so it is judged by its last known edges."""
    map_name: str | None = None
    appends: tuple[Dataset, ...] = ()
    """The tables to which a new try would, or might, add its rows a second time."""
    appends_in_doubt: tuple[Dataset, ...] = ()
    """Those of them where it only might."""
    assets: tuple[str, ...] | None = None
    """The Assets among its task's outlets. None if those are not on record."""
    ended_at: datetime | None = None
    """When the try that took it in ended."""
    possible: bool = False
    """The data reached it only by a possible link, or by a row that was cut short."""
    reason: str = ""
    """Why it must run though it took in no bad data. It then has no ``moves``."""
    needs: tuple[Writer, ...] = ()
    """A new try is safe only if these get one too."""
    blocked: str = ""
    """Why no new try is safe."""

    @property
    def read(self) -> tuple[Dataset, ...]:
        return tuple(sorted({source for source, _ in self.moves}))

    @property
    def wrote(self) -> tuple[Dataset, ...]:
        return tuple(sorted({target for _, target in self.moves}))


class Reruns(Struct, frozen=True):
    starts: tuple[Match, ...]
    since: datetime
    tasks: tuple[Rerun, ...]
    """In rerun order."""
    graph: Graph
    """The way the data went."""
    cut: bool
    """The graph is cut. The list of tasks never is."""
    coverage: Coverage
    gaps: tuple[str, ...] = ()
    """Why tasks may be missing from the list."""

    @property
    def start(self) -> Match:
        return self.starts[0]


class Found(Struct, frozen=True):
    """The answer of ``search``, best first."""

    text: str
    matches: tuple[Match, ...]
    cut: bool
    dropped: dict[Match, datetime]
    """When the table of each match was dropped, if it was."""


class Unconfirmed(Struct, frozen=True):
    """An edge that the later run lacks, which may not be gone."""

    facts: EdgeInfo
    reason: str


class Diff(Struct, frozen=True):
    before: str
    after: str
    """Two run IDs, or two times."""
    graph: Graph
    """The edges that differ, of all three kinds."""
    new: dict[Pair, EdgeInfo]
    gone: dict[Pair, EdgeInfo]
    unconfirmed: dict[Pair, Unconfirmed]
    cut: bool
    coverage: Coverage

    @property
    def differs(self) -> bool:
        return bool(self.new or self.gone or self.unconfirmed)


class Status(StrEnum):
    """Where a scope stands. When several hold, the first one here."""

    UNKNOWN = "unknown"
    """Nothing was recorded."""
    WAITING = "waiting"
    INCOMPLETE = "incomplete"
    READY = "ready"
    FAILED = "failed"
    """No lineage, and some statement failed or was rolled back."""
    EMPTY = "empty"
    """Every statement is settled, and none moved data."""


class ShownAttempt(Struct, frozen=True):
    key: AttemptKey
    started_at: datetime
    closed_at: datetime | None
    waiting: bool
    gap: str
    """Why it is incomplete. Empty when it is not."""
    map_name: str | None = None
    by_tag: bool = False
    """No task reported it. Only query tags name it."""


class ShownQuery(Struct, frozen=True):
    key: AttemptKey
    query_id: str
    account: str
    started_at: datetime
    state: QueryState
    reason: str
    snowsight_url: str | None
    """None until a poll has learnt the account's organisation and name."""
    sql: str | None = None


class Shown(Struct, frozen=True):
    """The answer of ``show``."""

    scope: Scope
    run_id: str | None
    """The run that the attempts and queries are from: the scope's, or else the latest."""
    status: Status
    explanation: str
    """The status in a sentence or two, with what is awaited."""
    latest_by: datetime | None
    """While waiting: until when at the latest."""
    graph: Graph
    facts: dict[Pair, EdgeInfo]
    written_by: dict[Dataset, tuple[Writer, ...]]
    """Who wrote each of the graph's datasets, with or without a source column."""
    superseded: frozenset[Pair]
    """Edges that only an earlier try wrote, into a table that a later try wrote again."""
    attempts: tuple[ShownAttempt, ...]
    queries: tuple[ShownQuery, ...]
    counts: dict[QueryState, int]
    changes: Diff | None
    """Against the run before, when asked for and there is one."""
    cut: bool
    coverage: Coverage
    possible_links: tuple[PossibleLink, ...] = ()

    def by_table(self) -> Shown:
        """With its column edges merged into edges between tables."""
        return replace(self, graph=table_level(self.graph), facts=_by_table(self.facts))


def task_name(task: Writer | AttemptKey) -> str:
    name = f"{task.dag_id}/{task.task_id}"
    if task.dag_id is None:
        name = " as ".join(filter(None, (task.user, task.role))) or "outside Airflow"
    return f"{name} ({task.label})" if isinstance(task, Writer) and task.label else name


def each_task_once(writers: Iterable[Writer]) -> tuple[Writer, ...]:
    """The first that is given of each."""
    tasks: dict[Writer, Writer] = {}
    for writer in writers:
        tasks.setdefault(replace(writer, run_id=None, map_index=-1), writer)
    return tuple(tasks.values())


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(names: Sequence[str]) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + more


def _by_table(edges: Mapping[Pair, EdgeInfo]) -> dict[Pair, EdgeInfo]:
    groups = defaultdict(list)
    for (source, target), info in sorted(edges.items(), key=lambda e: e[1].last_seen, reverse=True):
        groups[whole_of(source), whole_of(target)].append(info)
    return {
        pair: replace(
            groups[pair][0],
            evidence=strongest(info.evidence for info in groups[pair]),
            first_seen=min(info.first_seen for info in groups[pair]),
            tasks=each_task_once(task for info in groups[pair] for task in info.tasks),
            through=groups[pair][0].through if all(info.through for info in groups[pair]) else (),
            doubt=groups[pair][0].doubt if all(info.doubt for info in groups[pair]) else None,
        )
        for pair in sorted(groups, key=pair_order)
    }
