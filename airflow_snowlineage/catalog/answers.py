"""What the catalog answers. ``output`` gives each answer its formats."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from airflow_snowlineage.catalog.words import (
    counted,
)
from airflow_snowlineage.changes.breaks import Break
from airflow_snowlineage.changes.model import Alteration, Note, Removal
from airflow_snowlineage.lineage.formulas import Derivation, RowClause
from airflow_snowlineage.lineage.graph import (
    pair_order,
    strongest,
    table_level,
    whole_of,
)
from airflow_snowlineage.lineage.lookup import Match
from airflow_snowlineage.lineage.model import (
    WHOLE,
    Column,
    Dataset,
    Evidence,
    Gone,
    Graph,
    Pair,
    Space,
    name_of,
    spell_parts,
)
from airflow_snowlineage.lineage.usage import (
    MaskingPolicy,
    Reader,
    Reading,
    Tag,
    UseKind,
    login_key,
    login_name,
)
from airflow_snowlineage.store.records import AttemptKey, QueryState, Scope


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
    formula: str | None = None
    """How the target column is computed, if its SQL is known and the user may see it."""
    derivation: Derivation | None = None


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
    clauses: dict[Dataset, tuple[RowClause, ...]] = {}
    """The filters, joins and groupings that decide each table's rows, where its SQL is known."""
    deciding: dict[Dataset, tuple[Column, ...]] = {}
    """Upstream only: for each table, the columns of others that only decide its rows."""
    hint: str = ""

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
    """A task instance that read bad data. With no DAG, an outside user's writes of one table."""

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
    """When the try that read it ended, or when the outside user last wrote the table."""
    possible: bool = False
    """The data reached it only by a possible link, or by a row that was cut short."""
    reason: str = ""
    """Why it must run though it read no bad data. It then has no ``moves``."""
    needs: tuple[Writer, ...] = ()
    """A new try is safe only if these get one too."""
    blocked: str = ""
    """Why no new try is safe."""
    dbt_models: tuple[str, ...] = ()
    """If its task builds a whole dbt project, the models that would do."""
    ran_again_at: datetime | None = None
    """When its latest try began, if that was after the one that read the bad data."""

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
    rebuilds: bool = False
    """The list begins with the last writer of what was asked about."""

    @property
    def start(self) -> Match:
        return self.starts[0]


class Found(Struct, frozen=True):
    """The answer of ``search``, best first."""

    text: str
    matches: tuple[Match, ...]
    cut: bool
    dropped: dict[Match, Gone]
    """The matches whose table has been dropped or renamed."""
    dashboards: tuple[str, ...] = ()


class Unconfirmed(Struct, frozen=True):
    """An edge that the later run lacks, which may not be gone."""

    facts: EdgeInfo
    reason: str


class Diff(Struct, frozen=True):
    before: str
    after: str
    """Two run IDs, or two times."""
    of_runs: bool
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


def task_name(task: Writer | AttemptKey, login: Callable[..., str] = login_name) -> str:
    name = f"{task.dag_id}/{task.task_id}"
    if task.dag_id is None:
        name = login(task.user, task.role) or "outside Airflow"
    return f"{name} ({task.label})" if isinstance(task, Writer) and task.label else name


def task_key(task: Writer) -> str:
    return task_name(task, login_key)


def each_task_once(writers: Iterable[Writer]) -> tuple[Writer, ...]:
    """The first that is given of each."""
    tasks: dict[Writer, Writer] = {}
    for writer in writers:
        tasks.setdefault(replace(writer, run_id=None, map_index=-1), writer)
    return tuple(tasks.values())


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
            formula=None,
            derivation=None,
            doubt=groups[pair][0].doubt if all(info.doubt for info in groups[pair]) else None,
        )
        for pair in sorted(groups, key=pair_order)
    }


def is_named(writer: Writer) -> bool:
    return bool(writer.dag_id or writer.user or writer.role)


class Days(Struct, frozen=True):
    """The days, in UTC, on which every writer and every reader was seen."""

    first: date | None = None
    last: date | None = None
    count: int = 0
    from_file: bool = False
    """Some of them rest on a loaded file."""

    def __str__(self) -> str:
        if self.last is None:
            return "no days"
        age = (datetime.now(UTC).date() - self.last).days
        ended = "today" if age <= 0 else "yesterday" if age == 1 else f"{age:,} days ago"
        span = f"{self.first} to {self.last}, ending" if self.count > 1 else f"{self.last},"
        source = ", from a loaded file" if self.from_file else ""
        return f"{counted(self.count, 'day')} ({span} {ended}{source})"


class TaskUse(Struct, frozen=True):
    dag_id: str
    task_id: str
    owners: tuple[str, ...]
    reads: bool
    """It selects from something in the answer."""
    writes: tuple[Dataset, ...]
    """What it writes of the answer's tables."""


class LastWrite(Struct, frozen=True):
    writer: Writer
    at: datetime
    owners: tuple[str, ...]


class Verdict(StrEnum):
    USED = "used"
    NO_USE_SEEN = "no_use_seen"
    UNKNOWN = "unknown"
    """No use was seen, but it could have been missed."""
    VALUES_CHANGE = "values_change"
    """Only for a change: nothing fails, but something in use gets other values or rows."""


class WriteUse(Struct, frozen=True):
    """A write that read it, or a swap of it, which no current edge shows."""

    by: Reader
    source: Dataset
    columns: tuple[str, ...]
    """Those that were read. None at all means that any may have been."""
    target: Dataset
    last_use: datetime
    ran_without_at: datetime | None
    """When the same writer last wrote the target, if it has since done so without the source."""
    swaps: bool = False

    @property
    def deed(self) -> str:
        return "swapped it with" if self.swaps else "read it to write"


class Impact(Struct, frozen=True):
    verdict: Verdict
    summary: str
    """The verdict in a sentence."""
    trace: Trace
    """What it feeds. The walk goes on past a filter or a join, which bears on every column."""
    readers: tuple[Reading, ...]
    """Of it, and of all that it feeds. One for each reader and table."""
    tasks: tuple[TaskUse, ...]
    """Those that depend on it."""
    writers: tuple[LastWrite, ...]
    """Who writes it. That is no use of it, but they would have to change too."""
    unknown: tuple[str, ...]
    """Why a use could have been missed."""
    days: Days
    possible_tables: tuple[Dataset, ...] = ()
    possible_readers: tuple[Reading, ...] = ()
    """What it also reaches if a write that selects it also filters or joins on it."""
    uses: tuple[WriteUse, ...] = ()
    kinds: tuple[UseKind, ...] = ()
    """The kinds of use that were found, the weightiest first."""
    last_use: datetime | None = None
    dependents: tuple[Dataset, ...] = ()
    """The tables, views and stages that the summary counts."""

    @property
    def starts(self) -> tuple[Match, ...]:
        return self.trace.starts

    @property
    def graph(self) -> Graph:
        return self.trace.graph

    @property
    def facts(self) -> dict[Pair, EdgeInfo]:
        return self.trace.facts

    @property
    def indirect(self) -> dict[tuple[Column, Dataset], EdgeInfo]:
        return self.trace.indirect

    @property
    def cut(self) -> bool:
        return self.trace.cut

    @property
    def coverage(self) -> Coverage:
        return self.trace.coverage


def only_filtered_by(trace: Trace) -> list[str]:
    """The tables that filter or join on what was asked about, if that feeds no column."""
    starts = {start.column for start in trace.starts}

    def is_asked(column: Column) -> bool:
        return column in starts or Column(column.dataset, WHOLE) in starts

    def may_hold_it(column: Column) -> bool:
        return column.name == WHOLE and any(own.dataset == column.dataset for own in starts)

    if trace.cut or any(is_asked(source) or may_hold_it(source) for source, _ in trace.facts):
        return []
    return sorted({name_of(table) for read, table in trace.indirect if is_asked(read)})


class Usual(Struct, frozen=True):
    """The rows that a write is expected to have, and the range in which it is no finding."""

    low: int
    rows: int
    high: int


class TableWrite(Struct, frozen=True):
    """All that one writer did to a table in one run."""

    at: datetime
    ended_at: datetime
    writer: Writer
    rows: int | None
    """Those inserted or updated, or for a plain DELETE those deleted. None if not known."""
    query_ids: tuple[str, ...]
    presumed: bool = False
    """Its row has not come, so it is taken to write what its task wrote last time."""
    usual: Usual | None = None

    @property
    def is_unusual(self) -> bool:
        usual, rows = self.usual, self.rows
        return usual is not None and rows is not None and not usual.low <= rows <= usual.high


class FindingKind(StrEnum):
    """Of two findings on one table, the earlier kind explains the later."""

    FAILED = "failed"
    UNUSUAL_WRITER = "unusual_writer"
    CHANGED_SOURCES = "changed_sources"
    CHANGED_FORMULA = "changed_formula"
    EARLY_READ = "early_read"
    MISSING = "missing"
    FEWER_ROWS = "fewer_rows"
    MORE_ROWS = "more_rows"


class Finding(Struct, frozen=True):
    kind: FindingKind
    table: Dataset
    at: datetime
    text: str
    write: TableWrite
    """For a write that is missing, the last one that came."""


class Cause(Struct, frozen=True):
    finding: Finding
    follows: tuple[Finding, ...]
    """The findings that it may explain."""
    below: tuple[Finding, ...]
    """More of those, downstream of the name that was asked about."""
    dashboards: tuple[str, ...]
    fix: str


class WhyVerdict(StrEnum):
    FINDING = "finding"
    NOTHING_UNUSUAL = "nothing_unusual"
    UNKNOWN = "unknown"


class Why(Struct, frozen=True):
    name: str | None
    """None for a whole account."""
    account: str
    verdict: WhyVerdict
    summary: str
    causes: tuple[Cause, ...]
    """The likeliest first."""
    not_known: tuple[Dataset, ...]
    """The tables that have too few earlier writes to compare with."""
    tables: tuple[Dataset, ...]
    """All that were looked at."""
    coverage: Coverage


class DescribedColumn(Struct, frozen=True):
    name: str
    type: str | None
    queries: int
    last_read: datetime | None
    tags: tuple[Tag, ...]
    """With those that it inherits."""
    masking_policy: MaskingPolicy | None
    feeds: tuple[Dataset, ...]
    """What is made from it, or filters or joins on it."""
    formula: str | None = None
    derivation: Derivation | None = None
    comment: str = ""


class Description(Struct, frozen=True):
    table: Match
    kind: str
    columns: tuple[DescribedColumn, ...]
    tags: tuple[Tag, ...]
    writers: tuple[LastWrite, ...]
    readers: tuple[Reading, ...]
    feeds: dict[Dataset, EdgeInfo]
    """The tables and views that are made from it, or that filter or join on it."""
    defined_by: dict[Dataset, tuple[Writer, ...]]
    """Who defined the views among them."""
    last_read: datetime | None
    """It can be from before the days covered."""
    dropped_at: datetime | None
    days: Days
    coverage: Coverage
    clauses: tuple[RowClause, ...] = ()
    writes: tuple[TableWrite, ...] = ()
    """The recent ones, the latest first."""
    renamed_to: str | None = None
    former_columns: tuple[str, ...] = ()
    """Those that the last rebuild left out, and that nothing has touched since."""

    @property
    def last_write(self) -> datetime | None:
        return self.writers[0].at if self.writers else None


def policy_name(column: DescribedColumn) -> str | None:
    return spell_parts(column.masking_policy.name) if column.masking_policy else None


class UnusedTable(Struct, frozen=True):
    dataset: Dataset
    kind: str
    writers: tuple[LastWrite, ...]
    last_read: datetime | None
    """From before the days covered."""


class Unused(Struct, frozen=True):
    """With anything in ``unknown``, the lists are no all-clear. With no days, they are empty."""

    account: str
    tables: tuple[UnusedTable, ...]
    columns: dict[Dataset, tuple[str, ...]]
    """Of the other tables."""
    tasks: tuple[TaskUse, ...]
    """Those that write only these tables, and select from nothing."""
    unknown: tuple[str, ...]
    days: Days
    coverage: Coverage
    not_judged: tuple[Column, ...] = ()
    """The tables, and the columns of others, that are too new or whose use may have been missed."""


def tag_text(tag: Tag) -> str:
    return f"{spell_parts(tag.name[-1:])}={tag.value}"


class SensitiveVerdict(StrEnum):
    EXPOSED = "exposed"
    NONE_SEEN = "none_seen"
    UNKNOWN = "unknown"


class Derived(Struct, frozen=True):
    """What is derived from tagged columns, and has no such tag and no masking policy."""

    column: Column
    """WHOLE for an unload, and for a table of which it is not known which columns hold the data."""
    sources: tuple[Column, ...]
    tags: tuple[Tag, ...]
    """Those of the sources."""
    retired: bool
    """Only retired edges lead here, but the table has not been rebuilt since they did."""
    writers: tuple[Writer, ...]
    last_write: datetime
    readers: tuple[Reading, ...]
    possible: bool = False
    """The data can have come only by a possible link, through a task's own process."""

    @property
    def kind(self) -> str:
        if self.column.dataset.space in (Space.STAGE, Space.LOCATION):
            return "unload"
        return "table" if self.column.name == WHOLE else "column"


class Sensitive(Struct, frozen=True):
    account: str
    verdict: SensitiveVerdict
    summary: str
    tagged: int
    """How many of the columns on record have one of the tags."""
    copies: tuple[Derived, ...]
    graph: Graph
    """The ways from the tagged columns to the copies."""
    facts: dict[Pair, EdgeInfo]
    days: Days
    coverage: Coverage


def tags_text(copy: Derived) -> str:
    return ", ".join(dict.fromkeys(map(tag_text, copy.tags)))


class OrderVerdict(StrEnum):
    RACE = "race"
    NO_RACE_SEEN = "no_race_seen"
    UNKNOWN = "unknown"


class Race(Struct, frozen=True, kw_only=True):
    dag_id: str
    writer: str
    reader: str
    tables: tuple[Dataset, ...]
    runs: int
    """In how many runs the one wrote a table that the other read."""
    read_first: int
    """In how many of those the read began before the last write did."""
    removes: bool
    """The writer only drops or empties the tables."""
    adds: bool = False
    """The other task only adds rows to them, which are lost if the writer runs after it."""

    @property
    def reader_verb(self) -> str:
        return "adds to" if self.adds else "reads"

    @property
    def came_first(self) -> str:
        if not self.read_first:
            return "So far they ran in the right order by chance."
        runs = f"{self.read_first:,} of {counted(self.runs, 'run')}"
        return f"The {'rows' if self.adds else 'read'} came first in {runs}."

    @property
    def verb(self) -> str:
        return "drops or empties" if self.removes else "writes"

    @property
    def fix(self) -> str:
        is_last = self.removes and not self.adds
        order = (self.reader, self.writer) if is_last else (self.writer, self.reader)
        return " >> ".join(order)


class OrderCheck(Struct, frozen=True, kw_only=True):
    verdict: OrderVerdict
    races: tuple[Race, ...]
    dags: tuple[str, ...]
    """Those that were judged."""
    unknown: tuple[str, ...]
    """What could not be judged, as sentences."""


class Removed(Struct, frozen=True):
    """A removal, with what uses it by name and is not mended."""

    removal: Removal
    breaks: tuple[Break, ...]
    readers: tuple[Reading, ...]

    def is_guess(self, reading: Reading) -> bool:
        """Say whether a reader counts only because Snowflake names no column for its queries."""
        return not reading.columns and self.removal.column.name != WHOLE


class Altered(Struct, frozen=True):
    """A change to what a column or a table holds, with who gets it."""

    alteration: Alteration
    tables: tuple[Column, ...]
    """What it feeds."""
    readers: tuple[Reading, ...]
    is_clear: bool
    """Nothing uses it, and nothing could have hidden a use."""

    @property
    def is_used(self) -> bool:
        return bool(self.tables or self.readers)

    @property
    def reached(self) -> list[str]:
        readers = sorted(
            {own.reader for own in self.readers}, key=lambda own: (not own.label, own.name)
        )
        return [
            *map(name_of, self.tables),
            *dict.fromkeys(own.label or str(own) for own in readers),
        ]


class ChangeImpact(Struct, frozen=True):
    verdict: Verdict
    summary: str
    removed: tuple[Removed, ...]
    mended: tuple[Dataset, ...]
    downstream: tuple[Dataset, ...]
    """What is fed by the tables and views that break, and so goes stale."""
    readers: tuple[Reading, ...]
    """Of what is removed, broken or downstream."""
    tasks: tuple[TaskUse, ...]
    unknown: tuple[str, ...]
    days: Days
    graph: Graph
    cut: bool
    coverage: Coverage
    altered: tuple[Altered, ...] = ()
    failing: tuple[Note, ...] = ()
    """The change's own statements that Snowflake or dbt would refuse."""


def uses(
    removed: Removed,
    shown: Callable[[Dataset], Dataset] = lambda own: own,
    spell: Callable[[Reader], str] = str,
) -> Iterator[tuple[str, str, str]]:
    """Each use of a removal, as a sentence in three parts. The first and last are names."""
    for each in removed.breaks:
        name = name_of(shown(each.dataset)) if each.dataset else ""
        is_own = each.dataset == removed.removal.column.dataset
        if each.place:
            goal = "" if is_own else name
            yield str(each.place), "still names it" + " to make" * bool(goal), goal
        elif each.writer and is_own:
            yield spell(each.writer), "still writes it", ""
        elif each.writer:
            yield spell(each.writer), "uses it to write", name
        else:
            yield name, "uses it in its definition", ""
    for own in removed.readers:
        queries = counted(own.queries, "query", "queries")
        use = f"read it in {queries}, last on {own.day}"
        if removed.is_guess(own):
            use = f"may have {use}, since Snowflake names no column for them"
        yield spell(own.reader), use, ""


def names_of(datasets: Iterable[Dataset]) -> list[str]:
    return [name_of(dataset) for dataset in datasets]
