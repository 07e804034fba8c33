"""What the questions about use share: readers, tasks, and the days that are covered."""

from __future__ import annotations

import shlex
import textwrap
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import singledispatch
from typing import NamedTuple

from msgspec.structs import replace

from airflow_snowlineage.catalog.answers import (
    ChangeImpact,
    Derived,
    Description,
    Diff,
    EdgeInfo,
    Finding,
    FindingKind,
    Found,
    Impact,
    LastWrite,
    OrderCheck,
    OrderVerdict,
    Reruns,
    Sensitive,
    SensitiveVerdict,
    Shown,
    ShownQuery,
    Status,
    TableWrite,
    TaskUse,
    Trace,
    Unused,
    UnusedTable,
    Verdict,
    Why,
    WhyVerdict,
    Writer,
    WriteUse,
    is_named,
    names_of,
    only_filtered_by,
    policy_name,
    tag_text,
    tags_text,
    task_name,
    uses,
)
from airflow_snowlineage.catalog.words import counted, listed, spell_age, spell_minute, spell_time
from airflow_snowlineage.lineage.formulas import Derivation
from airflow_snowlineage.lineage.graph import (
    EdgeIndex,
    onward,
    without_shortcuts,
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
    name_of,
    printable,
    spell_parts,
)
from airflow_snowlineage.lineage.objects import is_view
from airflow_snowlineage.lineage.usage import (
    Reading,
    UseKind,
)
from airflow_snowlineage.store.records import AttemptKey, QueryState

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}
_NARROWEST = 20
_EVIDENCE = {Evidence.PARSED: "from the view's SQL", Evidence.UNRESOLVED: "route unknown"}
_STATUS_STYLES = {Status.READY: "green", Status.FAILED: "red", Status.EMPTY: "bold"}
_COUNTED = {QueryState.RESOLVED: "with lineage", QueryState.NO_LINEAGE: "that wrote nothing"}


class TextOptions(NamedTuple):
    width: int | None = None
    """Of the terminal, if there is one."""
    colour: bool = False
    quiet: bool = False
    """Leave out the line of coverage. Warnings stay."""
    list_columns: bool = False
    list_queries: bool = False

    def time(self, moment: datetime) -> str:
        return spell_age(moment) if self.width else spell_minute(moment)


class Line(NamedTuple):
    text: str
    note: str = ""
    """Goes after the text, dimmed, or under it if the terminal is too narrow."""
    style: str = ""
    """bold, dim, red, green or yellow."""
    margin: str = ""
    """What comes before the text."""
    hanging: str | None = None
    """What comes before its further lines. By default, spaces."""


Section = Iterable[Line | str]


def to_text(answer: object, layout: TextOptions) -> str:
    """The answer's sections, with an empty line between them, and then its coverage."""
    closing = []
    if coverage := getattr(answer, "coverage", None):
        closing = [
            Line(each, style="yellow") for each in coverage.notices if each != coverage.summary
        ]
        closing += [] if layout.quiet else [Line(coverage.summary, style="dim")]
    blocks = (
        "".join(f"{row}\n" for line in section for row in _rows(line, layout))
        for section in (*sections(answer, layout), closing)
    )
    return "\n".join(filter(None, blocks))


@singledispatch
def sections(answer: object, layout: TextOptions) -> Iterable[Section]:
    """The verdict comes first."""
    raise TypeError(f"{type(answer).__name__} has no text form")


def titled(title: str, lines: Iterable[Line]) -> list[Line]:
    """A section, or nothing if it has no lines."""
    indented = [line._replace(margin=f"  {line.margin}") for line in lines]
    return [Line(title, style="bold"), *indented] if indented else []


def _rows(line: Line | str, layout: TextOptions) -> Iterator[str]:
    text, note, style, margin, hanging = Line(line) if isinstance(line, str) else line
    text, note = printable(text), printable(note)

    def paint(words: str, style: str) -> str:
        return f"\x1b[{_STYLES[style]}m{words}\x1b[0m" if style and layout.colour else words

    if layout.width is None or len(f"{margin}{text}  {note}".rstrip()) <= layout.width:
        yield margin + "  ".join(paint(*each) for each in ((text, style), (note, "dim")) if each[0])
        return
    hanging = " " * (len(margin) + 2 * bool(margin)) if hanging is None else hanging
    room = max(layout.width - len(hanging), _NARROWEST)
    for words, own_style in ((text, style), (note, "dim")):
        # A name is never broken, so that it can be copied.
        for row in textwrap.wrap(words, room, break_long_words=False, break_on_hyphens=False):
            yield margin + paint(row, own_style)
            margin = hanging


# Upstream and downstream


@sections.register
def _trace(trace: Trace, layout: TextOptions) -> Iterator[Section]:
    columns = trace.facts if layout.list_columns else {}
    trace = replace(trace, graph=without_shortcuts(trace.graph))
    if trace.start.column.name == WHOLE:
        trace = trace.by_table()
    starts = [start.column for start in trace.starts]
    # A MERGE joins on its own target, which is news only if that is what was asked about.
    uses = {
        (read, table): info
        for (read, table), info in trace.indirect.items()
        if read.dataset != table or (read in starts and read.name != WHOLE)
    }
    verdict = [Line(_verdict(trace, {table for _, table in uses}), style="bold")]
    on_edges = {task_name(task) for info in trace.facts.values() for task in info.tasks}
    for table in sorted({start.dataset for start in starts if trace.direction == "upstream"}):
        writers = trace.written_by.get(table, ())
        if not on_edges.issuperset(map(task_name, writers)):
            verdict.append(Line(f"{name_of(table)} is written by {_tasks(writers)}."))
    yield verdict
    yield tree(trace.graph, trace.facts, starts, trace.direction, layout, trace.written_by)
    yield titled("Edges:", (_edge(pair, info, layout) for pair, info in columns.items()))
    if trace.direction == "upstream":
        yield titled("Rows are decided by:", _deciding_lines(trace))
    yield titled(
        "Only filtered or joined on:",
        (
            Line(f"{name_of(read)} by {name_of(table)}", edge_note(info, layout))
            for (read, table), info in uses.items()
        ),
    )
    yield titled("Retired:", (_edge(pair, info, layout) for pair, info in trace.retired.items()))
    yield [Line("", trace.hint)] * bool(trace.hint and trace.start.column.name != WHOLE)


def _deciding_lines(trace: Trace) -> Iterator[Line]:
    for table in sorted({*trace.clauses, *trace.deciding}):
        yield Line(name_of(table))
        yield from (Line(clause.text, margin="  ") for clause in trace.clauses.get(table, ()))
        # With no clauses to show, or from a table that feeds no column, the names are news.
        columns = [
            name_of(own)
            for own in trace.deciding.get(table, ())
            if table not in trace.clauses or own.dataset not in trace.graph.columns
        ]
        if columns:
            yield Line(f"filters or joins on {listed(columns)}", margin="  ")


def _formula(formula: str | None, derivation: Derivation | None) -> str | None:
    is_copy = derivation is Derivation.COPY
    return formula and ("copied" if is_copy else f"= {formula}")


def _verdict(trace: Trace, filtering: set[Dataset]) -> str:
    name = listed([start.name for start in trace.starts])
    is_upstream = trace.direction == "upstream"
    reached = {pair[0 if is_upstream else 1] for pair in trace.graph.edges}
    if not reached and not filtering:
        return f"No column or table is known to be {trace.direction} of {name}."
    kinds = Counter(trace.graph.kinds[dataset] for dataset in {end.dataset for end in reached})
    what = " and ".join(counted(kinds[kind], kind) for kind in sorted(kinds))
    if reached and all(end.name != WHOLE for end in reached):
        what = f"{counted(len(reached), 'column')} in {what}"
    parts = [f"{'at least ' * trace.cut}{what}"] if reached else []
    if filtering := filtering - {end.dataset for end in reached}:
        parts.append(
            f"{counted(len(filtering), 'more table' if reached else 'table')} by a filter or join"
        )
    return f"{trace.direction.capitalize()} of {name}: {', and '.join(parts)}."


@dataclass
class _Branch:
    node: Column
    edge: Pair | None = None
    """None for a root, and for a column listed under its own dataset."""
    children: list[_Branch] = field(default_factory=list)
    repeats: bool = False
    """The node's children are listed where it first appears."""


def tree(
    graph: Graph,
    facts: Mapping[Pair, EdgeInfo],
    starts: Sequence[Column],
    direction: str,
    layout: TextOptions,
    written_by: Mapping[Dataset, Sequence[Writer]] | None = None,
) -> Iterator[Line]:
    """Drawn without recursion, since a chain can be thousands long."""
    roots = _branches(EdgeIndex(graph.edges, upstream=direction == "upstream"), starts)
    stack = [(root, "", "") for root in reversed(roots) if root.children]
    while stack:
        branch, margin, inherited = stack.pop()
        note = ""
        if branch.edge:
            defined_by = (written_by or {}).get(branch.edge[1].dataset, ())
            info = facts[branch.edge]
            if direction == "upstream" and info.derivation is not Derivation.COPY:
                info = replace(info, formula=None)  # It stands beside the column that it computes.
            note = edge_note(info, layout, defined_by, direction == "upstream")
        text = _node(graph, branch.node) + " (continued elsewhere)" * branch.repeats
        if direction == "upstream":
            text += _computed_as(facts[child.edge] for child in branch.children if child.edge)
        yield Line(text, note, "", margin, inherited + ("│ " if branch.children else "  "))
        for position, child in enumerate(reversed(branch.children)):
            joint, below = ("├── ", "│   ") if position else ("└── ", "    ")
            stack.append((child, inherited + joint, inherited + below))


def _computed_as(edges: Iterable[EdgeInfo]) -> str:
    """Each writer of a column may compute it in its own way."""
    formulas = {own.formula: None for own in edges if own.derivation is not Derivation.COPY}
    return ", or".join(f" = {formula}" for formula in formulas if formula)


def _branches(index: EdgeIndex, starts: Sequence[Column]) -> list[_Branch]:
    """Each node is opened once, at the place nearest a root."""
    roots = [_Branch(start) for start in starts]
    opened, queue = set(starts), deque(roots)
    while queue:
        branch = queue.popleft()
        node = branch.node
        by_end = defaultdict(list)
        for pair in sorted(index.leaving(onward([node]))):
            by_end[pair[index.near]].append(pair)
        for end, pairs in sorted(by_end.items()):
            if end == node or (end.name == WHOLE and (branch.edge or node in starts)):
                branch.children += (_Branch(pair[index.far], pair) for pair in pairs)
            elif end.name != WHOLE and end not in opened:
                branch.children.append(_Branch(end))
        for child in branch.children:
            if child.node in opened:
                child.repeats = any(index.leaving(onward([child.node])))
            else:
                opened.add(child.node)
                queue.append(child)
    return roots


# The other answers


@sections.register
def _found(found: Found, layout: TextOptions) -> Iterator[Section]:
    several = len({match.account for match in found.matches}) > 1

    def note(match: Match) -> str:
        return ", ".join(
            str(own) for own in (several and match.account, found.dropped.get(match)) if own
        )

    yield [Line(match.name, note(match)) for match in found.matches]
    yield [Line(label, "dashboard") for label in found.dashboards]


@sections.register
def _why(answer: Why, layout: TextOptions) -> Iterator[Section]:
    if not (answer.name and answer.causes):
        is_quiet = answer.verdict is WhyVerdict.NOTHING_UNUSUAL
        yield [Line(answer.summary, style="green" if is_quiet else "yellow")]
    for position, cause in enumerate(answer.causes):
        finding, write = cause.finding, cause.finding.write
        title = "Also unusual" if position and answer.name else "Likely cause"
        verb = {FindingKind.MISSING: "Last written by", FindingKind.FAILED: "The task is"}
        who = f"{verb.get(finding.kind, 'Written by')} {task_name(write.writer)}"
        who += f', in run "{write.writer.run_id}".' if write.writer.run_id else "."
        notes = [
            who,
            *["The count is the task's own. The table is the one that it wrote in its last run."]
            * write.presumed,
        ]
        reached = [*map(_effect, (*cause.follows, *cause.below)), *cause.dashboards]
        notes += [f"It then reached {listed(reached)}."] * bool(reached)
        yield [
            Line(f"{title}: {finding.text}", style="red"),
            *(Line(note, margin="  ") for note in notes),
            Line(cause.fix),
        ]


def _effect(finding: Finding) -> str:
    write = finding.write
    if finding.kind in (FindingKind.FEWER_ROWS, FindingKind.MORE_ROWS) and write.usual:
        rows = f"{counted(write.rows or 0, 'row')}, usually {write.usual.rows:,}"
        return f"{name_of(finding.table)} ({rows})"
    return f"{name_of(finding.table)} ({finding.kind.replace('_', ' ')})"


def _table_write_line(write: TableWrite, layout: TextOptions) -> Line:
    rows = "" if write.rows is None else f"  {counted(write.rows, 'row')}"
    if write.usual and write.rows is not None:
        rows += f", {'but ' * write.is_unusual}usually {write.usual.rows:,} on a {write.at:%A}"
    notes = [f"query {write.query_ids[-1]}", *["not yet in ACCESS_HISTORY"] * write.presumed]
    text = f"{layout.time(write.at)}  {task_name(write.writer)}{rows}"
    return Line(text, ", ".join(notes), "yellow" * write.is_unusual)


@sections.register
def _reruns(reruns: Reruns, layout: TextOptions) -> Iterator[Section]:
    what = f"{listed([start.name for start in reruns.starts])} since {spell_time(reruns.since)}"
    if not reruns.tasks:
        yield [Line(f"No task is known to have read {what}.", style="bold")]
        return
    readers = [rerun for rerun in reruns.tasks if not rerun.reason]
    writers = {rerun.task for rerun in readers}
    kinds = Counter("task instance" if own.dag_id else "outside writer" for own in writers)
    who = " and ".join(counted(kinds[kind], kind) for kind in sorted(kinds, reverse=True))
    others = len(reruns.tasks) - len(readers)
    more = f", and {others:,} more must run with them" if others and readers else ""
    verdict = f"{who or 'No task instance'} got data from {what}{more}. Rerun in this order:"
    lines = [Line(verdict, style="bold")]
    for number, rerun in enumerate(reruns.tasks, start=1):
        notes = [f'run "{rerun.task.run_id}"'] * bool(rerun.task.run_id) + [layout.time(rerun.at)]
        notes += ["presumed from an earlier run"] * rerun.presumed
        notes += ["possible"] * rerun.possible
        notes += [f"ran again {layout.time(rerun.ran_again_at)}"] if rerun.ran_again_at else []
        name = task_name(rerun.task) + _index(rerun.task, rerun.map_name)
        name = name if rerun.task.dag_id else f"Outside Airflow, the write by {name}"
        lines.append(Line(name, ", ".join(notes), margin=f"{number:>3}. "))
        lines += (Line(f"{name_of(a)} -> {name_of(b)}", margin=" " * 7) for a, b in rerun.moves)
        if rerun.reason:
            lines.append(Line(rerun.reason, margin=" " * 7))
        if rerun.dbt_models:
            command = shlex.join(("dbt", "build", "--select", *rerun.dbt_models))
            lines.append(Line(f"This smaller command is enough: {command}", margin=" " * 7))
        marks = [
            f"{'may append' if table in rerun.appends_in_doubt else 'appends'} to {name_of(table)}"
            for table in rerun.appends
        ]
        marks += (f"updates the Asset {asset}" for asset in rerun.assets or ())
        if rerun.blocked:
            marks = [f"do not rerun: {rerun.blocked}"]
        lines += (Line(mark, style="yellow", margin=" " * 7) for mark in marks)
    yield lines


@sections.register
def _diff(diff: Diff, layout: TextOptions) -> Iterator[Section]:
    counts = f"{counted(len(diff.new), 'new edge')}, {len(diff.gone):,} gone"
    if diff.unconfirmed:
        counts += f", {len(diff.unconfirmed):,} not confirmed"
    before, after = (f'run "{own}"' if diff.of_runs else own for own in (diff.before, diff.after))
    verdict = f"From {before} to {after}: {counts if diff.differs else 'no edge differs'}."
    yield [
        Line(verdict, style="bold"),
        *(Line(_arrow(p), edge_note(info, layout), "green", "+ ") for p, info in diff.new.items()),
        *(Line(_arrow(p), edge_note(info, layout), "red", "- ") for p, info in diff.gone.items()),
        *(Line(_arrow(p), each.reason, "yellow", "? ") for p, each in diff.unconfirmed.items()),
    ]


@sections.register
def _shown(shown: Shown, layout: TextOptions) -> Iterator[Section]:
    scope, graph = shown.scope, shown.graph
    names = zip(("DAG", "run", "task"), (scope.dag_id, scope.run_id, scope.task_id), strict=True)
    title = ", ".join(f'{noun} "{name}"' for noun, name in names if name) or "Every DAG"
    style = _STATUS_STYLES.get(shown.status, "yellow")
    yield [Line(f"{title}: {shown.status}", style=style), shown.explanation]

    into: dict[Dataset, list[Pair]] = {dataset: [] for dataset in shown.written_by}
    for pair in graph.edges:
        into.setdefault(pair[1].dataset, []).append(pair)
    for dataset, pairs in sorted(into.items()):
        order = {name: position for position, name in enumerate(graph.columns[dataset])}
        pairs.sort(key=lambda pair: order.get(pair[1].name, -1))
        readers = (task for pair in pairs for task in shown.facts[pair].tasks)
        tasks = _tasks(shown.written_by.get(dataset) or readers)
        note = tasks if dataset in shown.written_by else f"read by {tasks}"
        lines = [Line(_node(graph, Column(dataset, WHOLE)), note, "bold")]
        for source, target in pairs:
            note = _EVIDENCE.get(graph.edges[source, target], "")
            note = "by an earlier try" if (source, target) in shown.superseded else note
            lines.append(Line(f"{target.name or '(whole)'} <- {name_of(source)}", note, "", "  "))
        yield lines if pairs else [*lines, Line("written from no other column", margin="  ")]
    yield titled(f'Tasks of run "{shown.run_id}":', _attempts(shown, layout))
    if shown.changes:
        yield from _diff(shown.changes, layout)


def _attempts(shown: Shown, layout: TextOptions) -> Iterator[Line]:
    """Queries that need no attention are counted, unless all were asked for."""
    queries: dict[AttemptKey, list[ShownQuery]] = defaultdict(list)
    for query in shown.queries:
        queries[query.key].append(query)
    for attempt in shown.attempts:
        key, own = attempt.key, queries[attempt.key]
        counts = Counter(query.state for query in own)
        notes = [
            f"{counts[s]:,} {_COUNTED.get(s, s.replace('_', ' '))}" for s in QueryState if counts[s]
        ]
        note = f"{counted(len(own), 'query', 'queries')}: {', '.join(notes)}" if own else ""
        state = "waiting" if attempt.waiting else "done"
        state += ", by tag" if attempt.by_tag else ""
        state += f", incomplete: {attempt.gap}" if attempt.gap else ""
        style = "yellow" if attempt.waiting or attempt.gap else ""
        yield Line(
            f"{key.task_id}{_index(key, attempt.map_name)}, try {key.try_number}: {state}",
            note,
            style,
        )
        for query in own:
            if layout.list_queries or query.state not in (*_COUNTED, QueryState.PENDING):
                yield Line(f"{query.query_id}  {query.state}", query.reason, margin="  ")


def _node(graph: Graph, node: Column) -> str:
    kind, gone = graph.kinds.get(node.dataset, "table"), graph.dropped.get(node.dataset)
    notes = [kind] * (kind != "table") + ([str(gone)] if gone else [])
    notes += ["incomplete"] * (node.dataset in graph.incomplete)
    return f"{name_of(node)} ({', '.join(notes)})" if notes else name_of(node)


def _edge(pair: Pair, info: EdgeInfo, layout: TextOptions) -> Line:
    return Line(_arrow(pair), edge_note(info, layout))


def _arrow(pair: Pair) -> str:
    return f"{name_of(pair[0])} -> {name_of(pair[1])}"


def edge_note(
    info: EdgeInfo,
    layout: TextOptions,
    defined_by: Sequence[Writer] = (),
    beside_source: bool = False,
) -> str:
    """Who and when. A task that only read the thing named on the line is said to have."""
    who = _tasks(info.tasks)
    is_into_view = info.evidence in (Evidence.PROVEN, Evidence.PARSED)
    if is_into_view and defined_by:
        definer = next(filter(is_named, defined_by), defined_by[0])
        who = f"{'in a view ' * beside_source}defined by {_tasks([definer])}"
    elif is_into_view or beside_source:
        who = f"read by {who}"
    notes = [_formula(info.formula, info.derivation), who, layout.time(info.last_seen)]
    notes.append(_EVIDENCE.get(info.evidence))
    notes.append(f"through {listed(info.through)}" if info.through else None)
    notes.append(f"in doubt: {info.doubt}" if info.doubt else None)
    notes.append(f"retired {layout.time(info.retired_at)}" if info.retired_at else None)
    return ", ".join(filter(None, notes))


def _tasks(tasks: Iterable[Writer]) -> str:
    return f"[{listed(list(dict.fromkeys(map(task_name, tasks))))}]"


def _index(task: Writer | AttemptKey, map_name: str | None) -> str:
    if task.map_index < 0:
        return ""
    return f"[{task.map_index}: {map_name}]" if map_name else f"[{task.map_index}]"


# Use, personal data, races and changes


def reading_line(
    reading: Reading, layout: TextOptions, margin: str = "", *, with_columns: bool = True
) -> Line:
    columns = listed([spell_parts((name,)) for name in reading.columns]) or "any column"
    note = f"{counted(reading.queries, 'query', 'queries')}, last {layout.time(reading.last_read)}"
    return Line(str(reading.reader), f"{note}: {columns}" if with_columns else note, margin=margin)


def reading_lines(readings: Sequence[Reading], layout: TextOptions) -> Iterator[Line]:
    """Under the name of each dataset."""
    by_dataset: Mapping[Dataset, list[Reading]] = defaultdict(list)
    for reading in readings:
        by_dataset[reading.dataset].append(reading)
    for dataset in sorted(by_dataset):
        yield Line(name_of(dataset))
        yield from _reader_lines(by_dataset[dataset], layout, "  ")


def _reader_lines(
    readings: Sequence[Reading], layout: TextOptions, margin: str = ""
) -> Iterator[Line]:
    """A model has many dbt tests, and they would bury its real readers."""
    tests = [own for own in readings if own.reader.kind is UseKind.DBT_TEST]
    yield from (reading_line(own, layout, margin) for own in readings if own not in tests)
    if tests:
        last = layout.time(max(own.last_read for own in tests))
        yield Line(counted(len(tests), "dbt test"), f"last {last}", margin=margin)


def _kinds_of_use(answer: Impact, layout: TextOptions) -> list[Line]:
    last = f" The last use was {layout.time(answer.last_use)}." if answer.last_use else ""
    return [Line(f"Kind of use: {', '.join(answer.kinds)}.{last}")] if answer.kinds else []


def _use_line(use: WriteUse, layout: TextOptions) -> Line:
    note = f"last {layout.time(use.last_use)}"
    if use.ran_without_at:
        note += f"; it has since run without it, last {layout.time(use.ran_without_at)}"
    return Line(f"{use.by} {use.deed} {name_of(use.target)}", note)


def task_line(task: TaskUse) -> Line:
    does = [f"writes {listed([name_of(own) for own in task.writes])}"] * bool(task.writes)
    does += ["reads"] * task.reads
    return Line(f"{task.dag_id}/{task.task_id}", "; ".join([*_owned(task.owners), *does]))


def write_line(write: LastWrite, layout: TextOptions) -> Line:
    note = "; ".join([*_owned(write.owners), f"last {layout.time(write.at)}"])
    return Line(task_name(write.writer), note)


def _owned(owners: Sequence[str]) -> list[str]:
    return [f"owned by {', '.join(owners)}"] if owners else []


VERDICT_STYLES = {
    Verdict.USED: "red",
    Verdict.NO_USE_SEEN: "green",
    Verdict.UNKNOWN: "yellow",
    Verdict.VALUES_CHANGE: "yellow",
}


@sections.register
def _impact(answer: Impact, layout: TextOptions) -> Iterator[Section]:
    trace = replace(answer.trace, graph=without_shortcuts(answer.graph))
    if all(start.column.name == WHOLE for start in trace.starts) and not layout.list_columns:
        trace = trace.by_table()
    starts = [start.column for start in trace.starts]
    filters = {
        (read, table): info
        for (read, table), info in trace.indirect.items()
        if read != Column(table, WHOLE)
    }
    in_order = sorted(filters.items(), key=lambda item: item[0][0] not in starts)
    drawn = {*starts, *(target for _, target in trace.graph.edges)}
    roots = [*starts, *sorted({Column(table, WHOLE) for _, table in filters} - drawn)]
    yield [
        Line(answer.summary, style=VERDICT_STYLES[answer.verdict]),
        *_kinds_of_use(answer, layout),
    ]
    feeds = tree(trace.graph, trace.facts, roots, "downstream", layout, trace.written_by)
    filtering = titled(
        "Filtered or joined on:",
        (
            Line(f"{name_of(read)} by {name_of(table)}", edge_note(info, layout))
            for (read, table), info in in_order
        ),
    )
    yield from (filtering, feeds) if only_filtered_by(answer.trace) else (feeds, filtering)
    yield titled("Also used by these writes:", (_use_line(u, layout) for u in answer.uses))
    yield titled("Readers:", reading_lines(answer.readers, layout))
    unread = set(answer.possible_tables) - {own.dataset for own in answer.possible_readers}
    yield titled(
        "Possibly also, if a write that selects it filters or joins on it too:",
        [
            *(Line(name_of(table)) for table in sorted(unread)),
            *reading_lines(answer.possible_readers, layout),
        ],
    )
    yield titled("Tasks:", map(task_line, answer.tasks))
    yield titled("Written by:", (write_line(own, layout) for own in answer.writers))
    yield [Line(reason, style="yellow") for reason in answer.unknown]


@sections.register
def _description(answer: Description, layout: TextOptions) -> Iterator[Section]:
    def last(verb: str, noun: str, at: datetime | None) -> str:
        return f"last {verb} {layout.time(at)}" if at else f"no {noun} seen"

    made = "defined" if is_view(answer.kind) else "written"
    times = [last(made, "write", answer.last_write), last("read", "read", answer.last_read)]
    if answer.feeds and not answer.last_read:
        times[1] = f"feeds {counted(len(answer.feeds), 'object')}, no other read seen"
    if answer.dropped_at:
        gone = Gone(answer.dropped_at, answer.renamed_to)
        times.append(f"{gone} {layout.time(gone.at)}")
    yield [Line(f"{answer.table.name} ({answer.kind}): {', '.join(times)}.", style="bold")]
    yield titled("Tags:", (Line(tag_text(tag)) for tag in answer.tags))

    names = [spell_parts((column.name,)) for column in answer.columns]
    width, lines = max(map(len, names), default=0), []
    for name, column in zip(names, answer.columns, strict=True):
        notes = [
            column.name in answer.former_columns and "left out of the last rebuild",
            column.type,
            _formula(column.formula, column.derivation),
            answer.readers and counted(column.queries, "SELECT"),
            *(tag_text(tag) for tag in column.tags if tag not in answer.tags),
            column.masking_policy and f"masked by {policy_name(column)}",
        ]
        note = ", ".join(str(each) for each in notes if each)
        lines.append(Line(name.ljust(width if note else 0), note))
        if column.comment:
            lines.append(Line(" ".join(column.comment.split()), style="dim", margin="    "))
    yield titled("Columns:", lines)
    yield titled("Rows are decided by:", (Line(clause.text) for clause in answer.clauses))
    yield titled(f"{made.title()} by:", (write_line(own, layout) for own in answer.writers))
    yield titled("Recent writes:", (_table_write_line(own, layout) for own in answer.writes[:5]))
    yield titled("Read by:", _reader_lines(answer.readers, layout))
    yield titled(
        "Used to make:",
        (
            Line(name_of(dataset), edge_note(info, layout, answer.defined_by.get(dataset, ())))
            for dataset, info in answer.feeds.items()
        ),
    )


@sections.register
def _unused(answer: Unused, layout: TextOptions) -> Iterator[Section]:
    if not answer.days.count:
        yield [Line("Unknown: it cannot be said what has no readers.", style="yellow")]
        yield answer.unknown
        return
    columns = sum(map(len, answer.columns.values()))
    counts = {"table": len(answer.tables), "other column" if answer.tables else "column": columns}
    what = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
    verdict = f"No use seen of {what}" if what else "Nothing was found without a reader"
    if answer.unknown:
        doubt = f"{verdict[0].lower()}{verdict[1:]} on {answer.days}, but the record has a gap"
        yield [Line(f"Unknown: {doubt}.", style="yellow"), *answer.unknown]
    else:
        kinds = Counter("table" if own.name == WHOLE else "column" for own in answer.not_judged)
        rest = " and ".join(counted(kinds[kind], kind) for kind in sorted(kinds, reverse=True))
        caveat = f", but {rest} could not be judged" if rest else ""
        yield [Line(f"{verdict} on {answer.days}{caveat}.", style="bold")]

    def note(table: UnusedTable) -> str:
        last = table.writers[0]
        notes = [table.kind] * (table.kind != "table")
        notes.append(f"written by {task_name(last.writer)}, {layout.time(last.at)}")
        notes += [f"last read {layout.time(table.last_read)}"] if table.last_read else []
        return "; ".join(notes)

    yield titled("Tables:", (Line(name_of(own.dataset), note(own)) for own in answer.tables))
    yield titled(
        "Columns:",
        (
            Line(f"{name_of(dataset)}: {', '.join(spell_parts((name,)) for name in names)}")
            for dataset, names in answer.columns.items()
        ),
    )
    yield titled("Tasks that could then stop:", map(task_line, answer.tasks))


_SENSITIVE_STYLES = {
    SensitiveVerdict.EXPOSED: "red",
    SensitiveVerdict.NONE_SEEN: "green",
    SensitiveVerdict.UNKNOWN: "yellow",
}


@sections.register
def _sensitive(answer: Sensitive, layout: TextOptions) -> Iterator[Section]:
    def lines(copies: Iterable[Derived]) -> Iterator[Line]:
        for copy in copies:
            who = listed(list(map(task_name, copy.writers)))
            yield Line(name_of(copy.column), f"[{who}], {layout.time(copy.last_write)}")
            note = tags_text(copy) + ", by an edge that has since retired" * copy.retired
            note += ", possibly, through a task's own process" * copy.possible
            yield Line(f"from {listed(list(map(name_of, copy.sources)))}", note, margin="  ")
            for own in copy.readers:
                line = reading_line(own, layout, "  ", with_columns=False)
                yield line._replace(text=f"read by {line.text}")

    yield [Line(answer.summary, style=_SENSITIVE_STYLES[answer.verdict])]
    for title, kind in (("Columns:", "column"), ("Whole tables:", "table"), ("Unloads:", "unload")):
        yield titled(title, lines(copy for copy in answer.copies if copy.kind == kind))


@sections.register
def _order(check: OrderCheck, layout: TextOptions) -> Iterator[Section]:
    where = check.dags[0] if len(check.dags) == 1 else counted(len(check.dags), "DAG")
    if check.races:
        yield [Line(f"{counted(len(check.races), 'race')} in {where}.", style="red")]
    elif check.verdict is OrderVerdict.NO_RACE_SEEN:
        yield [Line(f"No race seen in {where}.", style="bold")]
    elif check.dags:
        yield [Line(f"Unknown: no race seen in {where}, but not all was judged.", style="yellow")]
    fixes = {(race.dag_id, race.fix) for race in check.races}
    for race in check.races:
        tables = listed([name_of(table) for table in race.tables])
        opposite = " >> ".join(reversed(race.fix.split(" >> ")))
        fix = race.fix + f", or else {opposite}" * ((race.dag_id, opposite) in fixes)
        yield titled(
            f"{race.dag_id}: {race.reader} {race.reader_verb} {tables}, "
            f"which {race.writer} {race.verb}.",
            [
                Line(race.came_first),
                Line(f"Add: {fix}", style="green"),
            ],
        )
    yield [Line(sentence, style="yellow") for sentence in check.unknown]


@sections.register
def _change(answer: ChangeImpact, layout: TextOptions) -> Iterator[Section]:
    yield [Line(answer.summary, style=VERDICT_STYLES[answer.verdict])]
    lines = [Line(f"{note.place} would fail: {note.text}") for note in answer.failing]
    for each in answer.removed:
        removal = each.removal
        lines.append(Line(f"{name_of(removal.column)} is {removal.how} in {removal.place}"))
        lines += (Line(" ".join(use).strip(), margin="  ") for use in dict.fromkeys(uses(each)))
    for own in answer.altered:
        change, reached = own.alteration, listed(own.reached)
        who = (
            f"reaches {reached}"
            if reached
            else "no use seen"
            if own.is_clear
            else "its use is not known"
        )
        lines.append(Line(f"{name_of(change.column)}: {change.how}; {who}", str(change.place)))
    yield lines
    yield titled("Fixed by this change:", map(Line, names_of(answer.mended)))
    yield titled("Downstream of what breaks:", map(Line, names_of(answer.downstream)))
    yield titled("Readers:", reading_lines(answer.readers, layout))
    yield titled("Tasks:", map(task_line, answer.tasks))
    yield [Line(reason, style="yellow") for reason in answer.unknown]
