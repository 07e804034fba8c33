"""``sensitive``: where the data of tagged columns has gone without the tag or a masking policy."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from airflow_snowlineage.catalog import possible, usage
from airflow_snowlineage.catalog.answers import (
    Coverage,
    EdgeInfo,
    Writer,
    counted,
    each_task_once,
    listed,
    task_name,
)
from airflow_snowlineage.catalog.coverage import cover
from airflow_snowlineage.catalog.describe import tag_documents, tag_text
from airflow_snowlineage.catalog.edges import edge_info
from airflow_snowlineage.catalog.render import Document, info_documents, members, rows
from airflow_snowlineage.catalog.text import Layout, Line, Section, sections, titled
from airflow_snowlineage.catalog.times import spell_minute
from airflow_snowlineage.catalog.usage import Days, Usage
from airflow_snowlineage.catalog.visible import VisibleGraph
from airflow_snowlineage.formats.json import graph_document
from airflow_snowlineage.lineage.graph import make_graph
from airflow_snowlineage.lineage.lookup import checked
from airflow_snowlineage.lineage.model import (
    SHOWN,
    WHOLE,
    Column,
    Dataset,
    Evidence,
    Graph,
    Pair,
    Sources,
    Space,
)
from airflow_snowlineage.lineage.names import name_of, resolve_name, spell_parts
from airflow_snowlineage.lineage.objects import is_view
from airflow_snowlineage.lineage.reads import Reading, by_reader
from airflow_snowlineage.lineage.tags import PRIVACY_CATEGORY, Governance, Tag
from airflow_snowlineage.lineage.walk import EdgeIndex, Ends, onward, walk
from airflow_snowlineage.store.graph.keys import dataset_id
from airflow_snowlineage.store.graph.read import WriteSummary
from airflow_snowlineage.store.tags import POLICIES, TAGS, list_copies, read_governance

_STILL = datetime.max.replace(tzinfo=UTC)
_EVERY = 1_000_000
_POSSIBLE = "a task read the source, and then loaded the target from its own process"

_Held = dict[Column, dict[Column, datetime]]
"""For each column, until when it held each tagged column's data."""


class Verdict(StrEnum):
    EXPOSED = "exposed"
    NONE_SEEN = "none_seen"
    UNKNOWN = "unknown"


_STYLES = {Verdict.EXPOSED: "red", Verdict.NONE_SEEN: "green", Verdict.UNKNOWN: "yellow"}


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
    verdict: Verdict
    summary: str
    tagged: int
    """How many of the columns on record have one of the tags."""
    copies: tuple[Derived, ...]
    graph: Graph
    """The ways from the tagged columns to the copies."""
    facts: dict[Pair, EdgeInfo]
    days: Days
    coverage: Coverage


def sensitive(view: VisibleGraph, account: str, wanted: Sequence[str], days: int) -> Sensitive:
    wanted = wanted or [spell_parts(PRIVACY_CATEGORY)]
    tests = [_tag_test(text) for text in wanted]
    governance = read_governance(view.conn, account)
    chosen = {tag for tag in governance.tags if any(test(tag) for test in tests)}

    def tags_of(column: Column) -> set[Tag]:
        is_relation = column.dataset.space is Space.RELATION
        return chosen.intersection(governance.tags_of(column) if is_relation else ())

    starts = {own for own in _columns_under(view, account, chosen) if tags_of(own)}
    edges, writes = _all_edges_from(view, account, starts)
    ids = {dataset_id(account, end.dataset) for pair in edges for end in pair}
    outlines = [outline for _, outline in view.outlines(writes, ids)]
    kinds = {dataset: kind for outline in outlines for dataset, kind in outline.kinds}
    held = _held(view, account, starts, edges, kinds)
    sources = {
        column: tuple(sorted(source for source, until in own.items() if until == _STILL))
        for column, own in sorted(held.items())
        if _STILL in own.values() and not tags_of(column) and not governance.policy_of(column)
    }

    current = [pair for pair, info in edges.items() if not info.retired_at]
    in_current = {end for _, end in EdgeIndex(current, upstream=False).within(starts)}
    recorded = {pair for pair, info in edges.items() if info.doubt != _POSSIBLE}
    certain = {end for _, end in EdgeIndex(recorded, upstream=False).within(starts)}
    ways = EdgeIndex(edges, upstream=True).within(sources)
    into: dict[Column, list[EdgeInfo]] = defaultdict(list)
    for pair in sorted(ways, key=lambda pair: (edges[pair].last_seen, pair), reverse=True):
        into[pair[1]].append(edges[pair])
    reads = Usage(view, account, days)
    readings = {own[0].dataset: own for own in reads.readings({c.dataset for c in sources})}
    copies = tuple(
        Derived(
            column=column,
            sources=own,
            tags=tuple(sorted(set().union(*map(tags_of, own)))),
            retired=column not in in_current,
            writers=each_task_once(writer for info in into[column] for writer in info.tasks),
            last_write=into[column][0].last_seen,
            readers=_readers(column, readings.get(column.dataset, ())),
            possible=column not in certain,
        )
        for column, own in sources.items()
    )

    tagged = sum(column.name != WHOLE for column in starts)
    unset = [text for text, test in zip(wanted, tests, strict=True) if not any(map(test, chosen))]
    graph = make_graph(
        Sources.COMBINED, {pair: edges[pair].evidence for pair in ways & recorded}, outlines
    )
    notices = [f"Nothing is tagged {listed(unset)}."] * bool(unset and copies)
    notices += _notices(view, account, copies)
    coverage = cover(view, notices, writes=writes, downstream_of=ids)
    verdict, summary = _verdict(governance, listed(wanted), unset, tagged, copies, coverage)
    return Sensitive(
        account=account,
        verdict=verdict,
        summary=summary,
        tagged=tagged,
        copies=copies,
        graph=graph,
        facts={pair: edges[pair] for pair in graph.edges},
        days=reads.days,
        coverage=reads.added_to(coverage),
    )


def _tag_test(text: str) -> Callable[[Tag], bool]:
    """For any end of a tag's name, with or without ``=VALUE``."""
    name, has_value, value = checked(text).partition("=")
    parts = resolve_name(name)
    return lambda tag: (
        tag.name[-len(parts) :] == parts
        and (not has_value or tag.value.casefold() == value.strip().casefold())
    )


def _columns_under(view: VisibleGraph, account: str, tags: Iterable[Tag]) -> Iterator[Column]:
    for path in {tag.set_on for tag in tags}:
        if len(path) == 4:
            yield Column(Dataset(path[:3]), path[3])
            continue
        tables = [
            match
            for match in view.find(".".join(path), "word", columns=False, limit=_EVERY)
            if match.account == account and match.parts[: len(path)] == path
        ]
        yield from (match.column for match in (*tables, *view.columns_of(tables)))


def _all_edges_from(
    view: VisibleGraph, account: str, starts: Collection[Column]
) -> tuple[dict[Pair, EdgeInfo], set[WriteSummary]]:
    """Retired or not. A filter or a join copies nothing."""
    shown = SHOWN[Sources.COMBINED]
    edges: dict[Pair, EdgeInfo] = {}
    writes: set[WriteSummary] = set()

    def follow(ends: Ends) -> Iterator[Column]:
        for edge in view.edges(account, ends, shown, upstream=False, wanted=usage.PAGE):
            own = [(shown[basis], write) for basis, write in edge.writes if basis]
            edges[edge.pair] = edge_info(own, view, edge.target_id)
            writes.update(write for _, write in own)
            yield edge.pair[1]
        reached = ends.columns & {*starts, *(target for _, target in edges)}
        for link, write in possible.links_from(view, account, reached).items():
            info = edge_info([(Evidence.UNRESOLVED, write)], view, write.target_id)
            for source in (own for own in reached if link.could_carry(own)):
                target = Column(link.target, WHOLE)
                edges.setdefault((source, target), replace(info, doubt=_POSSIBLE))
                yield target

    deque(walk(starts, follow), maxlen=0)
    return edges, writes


def _held(
    view: VisibleGraph,
    account: str,
    starts: Collection[Column],
    edges: dict[Pair, EdgeInfo],
    kinds: dict[Dataset, str],
) -> _Held:
    """A table keeps what it took in until it is rebuilt, whatever has become of its source."""

    def kept_until(pair: Pair, source_until: datetime) -> datetime | None:
        info, target = edges[pair], pair[1].dataset
        until = info.retired_at or _STILL
        if is_view(kinds.get(target, "")):
            return min(source_until, until)
        if info.first_seen > source_until:
            return None
        return min(until, view.rebuilt_after(dataset_id(account, target), source_until) or _STILL)

    index = EdgeIndex(edges, upstream=False)
    held: _Held = defaultdict(dict, {start: {start: _STILL} for start in starts})
    waiting = deque(starts)
    while waiting:
        column = waiting.popleft()
        # A tagged table's own columns are among the starts, each with its own name.
        ends = Ends({column}, set()) if column in starts and not column.name else onward([column])
        for pair in index.leaving(ends):
            theirs = held[pair[1]]
            longer = {
                source: until
                for source, source_until in held[column].items()
                if (until := kept_until(pair, source_until))
                and (source not in theirs or until > theirs[source])
            }
            if longer:
                theirs.update(longer)
                waiting.append(pair[1])
    return held


def _readers(column: Column, readings: Iterable[Reading]) -> tuple[Reading, ...]:
    return tuple(by_reader(own for own in readings if usage.reads_any(own, {column.name})))


def _verdict(
    governance: Governance,
    wanted: str,
    unset: Sequence[str],
    tagged: int,
    copies: Sequence[Derived],
    coverage: Coverage,
) -> tuple[Verdict, str]:
    if not governance.tags:
        return Verdict.UNKNOWN, (
            "Unknown: no tags are on record. Set [snowlineage] collect = account, or give "
            "`snowlineage load --tags` what `snowlineage query tags` exports."
        )
    if unset and not copies:
        others = listed(sorted({spell_parts(tag.name) for tag in governance.tags}))
        advice = f"Give --tag one of those on record: {others}."
        return Verdict.UNKNOWN, f"Unknown: nothing is tagged {listed(unset)}. {advice}"
    if coverage.first_write is None:
        return Verdict.UNKNOWN, "Unknown: no writes are on record, so no copy could be seen."
    origin = f"{counted(tagged, 'column')} tagged {wanted}"
    if not copies:
        return Verdict.NONE_SEEN, f"No unprotected copy seen of {origin}."
    kinds = [copy.kind for copy in copies]
    what = " and ".join(counted(kinds.count(kind), kind) for kind in sorted(set(kinds)))
    return Verdict.EXPOSED, f"Unprotected: {what}, derived from {origin}."


def _notices(view: VisibleGraph, account: str, copies: Sequence[Derived]) -> Iterator[str]:
    copied = {own.view: own for own in list_copies(view.conn) if own.account == account}
    if copies:
        yield "A hash or a count is listed like a copy: Snowflake records them alike."
    if tags := copied.get(TAGS):
        how = "loaded from a file" if tags.from_file else "copied"
        yield f"Tags were {how} at {spell_minute(tags.copied_at)}."
        if POLICIES not in copied:
            yield "No masking policies are on record, so a masked column is listed too."


@members.register
def _document(answer: Sensitive) -> Document:
    return {
        "account": answer.account,
        "verdict": answer.verdict,
        "summary": answer.summary,
        "tagged": answer.tagged,
        "copies": [
            {
                "name": name_of(copy.column),
                "kind": copy.kind,
                "sources": list(map(name_of, copy.sources)),
                "tags": tag_documents(copy.tags),
                "retired": copy.retired,
                "possible": copy.possible,
                "writers": copy.writers,
                "last_write": copy.last_write,
                "readers": list(map(usage.reading_document, copy.readers)),
            }
            for copy in answer.copies
        ],
        **graph_document(answer.graph),
        "facts": info_documents(answer.facts),
        "days": answer.days,
        "coverage": answer.coverage,
    }


@rows.register
def _rows(answer: Sensitive, show_indirect: bool) -> Iterator[Sequence[str]]:
    yield (
        *("kind", "name", "sources", "tags", "retired", "written_by", "last_write"),
        *("reader", "queries", "last_read"),
    )
    for copy in answer.copies:
        own = (
            copy.kind,
            name_of(copy.column),
            ", ".join(map(name_of, copy.sources)),
            _tags(copy),
            str(copy.retired).lower(),
            ", ".join(map(task_name, copy.writers)),
            copy.last_write.isoformat(),
        )
        readers = [(r.reader.name, str(r.queries), r.last_read.isoformat()) for r in copy.readers]
        yield from ((*own, *reader) for reader in readers or [("", "", "")])


def _tags(copy: Derived) -> str:
    return ", ".join(dict.fromkeys(map(tag_text, copy.tags)))


@sections.register
def _text(answer: Sensitive, layout: Layout) -> Iterator[Section]:
    def lines(copies: Iterable[Derived]) -> Iterator[Line]:
        for copy in copies:
            who = listed(list(map(task_name, copy.writers)))
            yield Line(name_of(copy.column), f"[{who}], {layout.time(copy.last_write)}")
            note = _tags(copy) + ", by an edge that has since retired" * copy.retired
            note += ", possibly, through a task's own process" * copy.possible
            yield Line(f"from {listed(list(map(name_of, copy.sources)))}", note, margin="  ")
            for own in copy.readers:
                line = usage.reading_line(own, layout, "  ", with_columns=False)
                yield line._replace(text=f"read by {line.text}")

    yield [Line(answer.summary, style=_STYLES[answer.verdict])]
    for title, kind in (("Columns:", "column"), ("Whole tables:", "table"), ("Unloads:", "unload")):
        yield titled(title, lines(copy for copy in answer.copies if copy.kind == kind))
