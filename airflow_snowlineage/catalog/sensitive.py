"""``sensitive``: the copies of tagged columns that have no such tag and no masking policy."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from airflow_snowlineage.catalog.answers import (
    Coverage,
    Derived,
    EdgeInfo,
    Sensitive,
    SensitiveVerdict,
    each_task_once,
)
from airflow_snowlineage.catalog.coverage import cover, with_readers
from airflow_snowlineage.catalog.gaps import explain, find_gaps
from airflow_snowlineage.catalog.graph import VisibleGraph, edge_info
from airflow_snowlineage.catalog.record import Record, names_any
from airflow_snowlineage.catalog.trace import links_from
from airflow_snowlineage.catalog.words import counted, listed, spell_minute
from airflow_snowlineage.lineage.graph import EdgeIndex, Ends, make_graph, onward, walk
from airflow_snowlineage.lineage.lookup import checked
from airflow_snowlineage.lineage.model import (
    SHOWN,
    WHOLE,
    Column,
    Dataset,
    Evidence,
    Pair,
    Sources,
    Space,
    resolve_name,
    spell_parts,
)
from airflow_snowlineage.lineage.objects import is_view
from airflow_snowlineage.lineage.usage import (
    PRIVACY_CATEGORY,
    Ended,
    Governance,
    Reading,
    Tag,
    by_reader,
)
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.datasets import (
    POLICIES,
    TAGS,
    dataset_id,
    list_copies,
    read_governance,
)
from airflow_snowlineage.store.gaps import GapKind
from airflow_snowlineage.store.graph import WriteSummary

_STILL = datetime.max.replace(tzinfo=UTC)
_ONLY_READERS = (GapKind.YOUNG, GapKind.UNRECORDED, GapKind.CLONE, GapKind.WRITES_UNKNOWN)
_POSSIBLE = "a task read the source, and then loaded the target from its own process"

_Held = dict[Column, dict[Column, datetime]]
"""For each column, until when it held each tagged column's data."""


def sensitive(
    view: VisibleGraph, account: str, wanted: Sequence[str], days: int, settings: Settings
) -> Sensitive:
    wanted = wanted or [spell_parts(PRIVACY_CATEGORY)]
    tests = [_tag_test(text) for text in wanted]
    governance = read_governance(view.conn, account)
    chosen = {tag for tag in governance.tags if any(test(tag) for test in tests)}

    def tags_of(column: Column) -> set[Tag]:
        is_relation = column.dataset.space is Space.RELATION
        return chosen.intersection(governance.tags_of(column) if is_relation else ())

    former = _gone_with_their_tables(view, account, governance, tests)
    starts = {own for own in _columns_under(view, account, chosen) if tags_of(own)} | former.keys()
    edges, writes = _all_edges_from(view, account, starts)
    ids = {dataset_id(account, end.dataset) for pair in edges for end in pair}
    summaries = [summary for _, summary in view.summaries(writes, ids)]
    kinds = {dataset: kind for summary in summaries for dataset, kind in summary.kinds}
    held = _held(view, account, starts, edges, kinds)
    sources = {
        column: origins
        for column, own in sorted(held.items())
        if (origins := tuple(sorted(s for s in own if own[s] == _STILL and s != column)))
        and not (tags_of(column) or governance.policy_of(column))
    }

    current = [pair for pair, info in edges.items() if not info.retired_at]
    in_current = {end for _, end in EdgeIndex(current, upstream=False).within(starts)}
    recorded = {pair for pair, info in edges.items() if info.doubt != _POSSIBLE}
    certain = {end for _, end in EdgeIndex(recorded, upstream=False).within(starts)}
    ways = EdgeIndex(edges, upstream=True).within(sources)
    into: dict[Column, list[EdgeInfo]] = defaultdict(list)
    for pair in sorted(ways, key=lambda pair: (edges[pair].last_seen, pair), reverse=True):
        into[pair[1]].append(edges[pair])
    record = Record(view, account, days, needed=1)
    readings = {own[0].dataset: own for own in record.readings({c.dataset for c in sources})}
    copies = tuple(
        Derived(
            column=column,
            sources=own,
            tags=tuple(sorted(set().union(*(tags_of(s) or former[s] for s in own)))),
            retired=column not in in_current,
            writers=each_task_once(writer for info in into[column] for writer in info.tasks),
            last_write=into[column][0].last_seen,
            readers=_readers(column, readings.get(column.dataset, ())),
            possible=column not in certain,
        )
        for column, own in sources.items()
    )

    tagged = sum(column.name != WHOLE for column in starts)
    known = chosen.union(*former.values())
    unset = [text for text, test in zip(wanted, tests, strict=True) if not any(map(test, known))]
    gaps = find_gaps(record, settings, kinds, [*held, *starts])
    # A copy is made by a write or a view, so it does not matter who read it, or for how long.
    unknown = explain(gap for gap in gaps if gap.kind not in _ONLY_READERS)
    graph = make_graph(
        Sources.COMBINED, {pair: edges[pair].evidence for pair in ways & recorded}, summaries
    )
    notices = [f"Nothing is tagged {listed(unset)}."] * bool(unset and copies)
    notices += _notices(view, account, copies)
    notices += unknown if copies else ()
    coverage = cover(view, notices, writes=writes, downstream_of=ids)
    verdict, summary = _verdict(governance, listed(wanted), unset, tagged, copies, coverage)
    if verdict is SensitiveVerdict.NONE_SEEN and unknown:
        verdict = SensitiveVerdict.UNKNOWN
        summary = " ".join(("Unknown: no copy was seen, but one could have been missed.", *unknown))
    return Sensitive(
        account=account,
        verdict=verdict,
        summary=summary,
        tagged=tagged,
        copies=copies,
        graph=graph,
        facts={pair: edges[pair] for pair in graph.edges},
        days=record.days,
        coverage=with_readers(coverage, record.days),
    )


def _gone_with_their_tables(
    view: VisibleGraph, account: str, governance: Governance, tests: Iterable[Callable[[Tag], bool]]
) -> dict[Column, set[Tag]]:
    """Return the columns that lost a tag by a drop or a rebuild. Their copies outlive that."""
    found: dict[Column, set[Tag]] = defaultdict(set)
    for tag in (own for own in governance.former if any(test(own) for test in tests)):
        for column in _columns_under(view, account, [tag]):
            table = {column.dataset: dataset_id(account, column.dataset)}
            if view.dropped_at(table) or (tag.ended is Ended.DROPPED and len(tag.set_on) > 2):
                found[column].add(replace(tag, ended=None))
    return found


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
            for match in view.find(".".join(path), columns=False)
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
        for edge in view.edges(account, ends, shown, upstream=False):
            own = [(shown[basis], write) for basis, write in edge.writes if basis]
            edges[edge.pair] = edge_info(own, view, edge.target_id)
            writes.update(write for _, write in own)
            yield edge.pair[1]
        reached = ends.columns & {*starts, *(target for _, target in edges)}
        for link, write in links_from(view, account, reached).items():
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
    return tuple(by_reader(own for own in readings if names_any(own.columns, {column.name})))


def _verdict(
    governance: Governance,
    wanted: str,
    unset: Sequence[str],
    tagged: int,
    copies: Sequence[Derived],
    coverage: Coverage,
) -> tuple[SensitiveVerdict, str]:
    if not (governance.tags or tagged):
        return SensitiveVerdict.UNKNOWN, (
            "Unknown: no tags are on record. Set [snowlineage] collect = account, or give "
            "`snowlineage load --tags` what `snowlineage query tags` exports."
        )
    if unset and not copies:
        others = listed(sorted({spell_parts(tag.name) for tag in governance.tags}))
        advice = f"Give --tag one of those on record: {others}."
        return SensitiveVerdict.UNKNOWN, f"Unknown: nothing is tagged {listed(unset)}. {advice}"
    if coverage.first_write is None:
        return (
            SensitiveVerdict.UNKNOWN,
            "Unknown: no writes are on record, so no copy could be seen.",
        )
    origin = f"{counted(tagged, 'column')} tagged {wanted}"
    if not copies:
        return SensitiveVerdict.NONE_SEEN, f"No unprotected copy seen of {origin}."
    kinds = [copy.kind for copy in copies]
    what = " and ".join(counted(kinds.count(kind), kind) for kind in sorted(set(kinds)))
    return SensitiveVerdict.EXPOSED, f"Unprotected: {what}, derived from {origin}."


def _notices(view: VisibleGraph, account: str, copies: Sequence[Derived]) -> Iterator[str]:
    copied = {own.view: own for own in list_copies(view.conn) if own.account == account}
    if copies:
        yield "A hash or a count is listed like a copy: Snowflake records them alike."
    if tags := copied.get(TAGS):
        how = "loaded from a file" if tags.from_file else "copied"
        yield f"Tags were {how} at {spell_minute(tags.copied_at)}."
        if POLICIES not in copied:
            yield "No masking policies are on record, so a masked column is listed too."
