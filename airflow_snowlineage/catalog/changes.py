"""``impact --sql`` and ``impact --dbt``: what a change breaks or alters, and for whom."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path

from msgspec.structs import replace

from airflow_snowlineage.catalog.answers import (
    Altered,
    ChangeImpact,
    Days,
    Impact,
    Removed,
    Verdict,
    Writer,
    names_of,
)
from airflow_snowlineage.catalog.coverage import cover, with_readers
from airflow_snowlineage.catalog.gaps import NOT_RECORDED, explain, find_gaps, undefined_views
from airflow_snowlineage.catalog.graph import VisibleGraph
from airflow_snowlineage.catalog.impact import impact
from airflow_snowlineage.catalog.record import Record, names_any
from airflow_snowlineage.catalog.trace import Walk
from airflow_snowlineage.catalog.words import counted, listed
from airflow_snowlineage.catalog.writers import make_tasks
from airflow_snowlineage.changes.breaks import Break, Breaks, RecordedWrite, find_breaks
from airflow_snowlineage.changes.model import Alteration, Change, Note, dbt_node
from airflow_snowlineage.errors import InputError, NotPermittedError
from airflow_snowlineage.exports.text import read_text
from airflow_snowlineage.lineage.accesses import reader_of
from airflow_snowlineage.lineage.graph import make_graph, whole_of
from airflow_snowlineage.lineage.lookup import Match
from airflow_snowlineage.lineage.model import (
    SHOWN,
    WHOLE,
    Basis,
    Column,
    Dataset,
    Evidence,
    Flow,
    Graph,
    Pair,
    Sources,
    Space,
    name_of,
)
from airflow_snowlineage.lineage.objects import is_view
from airflow_snowlineage.lineage.usage import Reader, Reading, by_reader
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accounts import keys_named, list_accounts
from airflow_snowlineage.store.datasets import (
    dataset_id,
    find_datasets,
    known_fields,
    read_datasets,
    view_notes,
)
from airflow_snowlineage.store.gaps import Gap, GapKind
from airflow_snowlineage.store.graph import WriteSummary, columns_in_graph, datasets_in_graph

_EVERY_EDGE = 10_000_000


class Production:
    def __init__(self, view: VisibleGraph, account: str | None, days: int) -> None:
        if view.visible is not None:
            raise NotPermittedError(
                "A change is judged by the whole account, so it needs all DAGs."
            )
        self.view = view
        stored = find_datasets(view.conn)
        in_graph = datasets_in_graph(view.conn, [own.id for own in stored], None)
        known = {
            (own.account, own.dataset) for own in stored if own.id in in_graph or own.last_read
        }
        self.account = _choose(view, {each for each, _ in known}, account)
        ids = {dataset_id(*each): each[1] for each in known if each[0] == self.account}
        dropped = view.dropped_at({dataset: id_ for id_, dataset in ids.items()})
        self._writes = {
            ids[id_]: [write for write in own if write.is_write or write.only_read]
            for id_, own in view.current_writes(ids).items()
        }
        times = (write.seen_at for own in self._writes.values() for write in own)
        self._latest, self._days = max(times, default=datetime.now(UTC)), days
        self.kinds = {
            own.dataset: own.kind for own in stored if own.account == self.account and own.kind
        }
        relations = [each for each in ids.values() if _is_relation(each) and each not in dropped]
        fields = known_fields(view.conn, self.account, relations)
        self.types = {t: {field.name: field.type for field in own} for t, own in fields.items()}
        self.schemas = self._schemas(relations)
        self.edges: dict[Pair, Evidence] = {}
        self.filters: set[tuple[Column, Dataset]] = set()
        """Both are those that ``writes_around`` last found."""

    def ids(self, datasets: Iterable[Dataset]) -> set[int]:
        return {dataset_id(self.account, dataset) for dataset in datasets}

    def matches(self, datasets: Iterable[Dataset]) -> list[Match]:
        """Of those that are on record."""
        known = (dataset for dataset in datasets if dataset in self._writes)
        return [Match.of(self.account, Column(dataset, WHOLE)) for dataset in known]

    def builders(self) -> dict[Dataset, Reader]:
        """Who has built each table or view lately: a dbt node if any, and else its last writer."""
        found = {}
        for dataset in self.schemas:
            writers = [
                reader_of(own.writer) for own in self._writes[dataset] if not self._is_old(own)
            ]
            if writers:
                found[dataset] = sorted(writers, key=lambda who: bool(dbt_node(who)))[-1]
        return found

    def written_by(self, tasks: Collection[tuple[str, str]]) -> list[Dataset]:
        every = self._writes.items() if tasks else ()
        return [table for table, own in every if any((w.dag_id, w.task_id) in tasks for w in own)]

    def writes_around(self, datasets: Collection[Dataset]) -> list[RecordedWrite]:
        """Those into the datasets, and into whatever reads them directly."""
        walk = self._walk(datasets)
        self.edges = {pair: info.evidence for pair, info in walk.edges.items()}
        self.filters = {(source, target.dataset) for source, target in walk.filters}
        reads: dict[Dataset, set[Column]] = defaultdict(set)
        for source, fed in (*walk.edges, *walk.filters):
            reads[fed.dataset].add(source)
        found, notes = [], view_notes(self.view.conn, self.account, reads)
        for target in sorted({*datasets, *reads}):
            writes = [] if is_view(self.kinds.get(target, "")) else self._writes_into(target)
            # A view's reads, and any other that no single write accounts for.
            if rest := reads[target].difference(*(write.reads for write in writes)):
                columns = frozenset(self.schemas.get(target, ()))
                stars = notes[target].stars if target in notes else None
                known = None if stars is None else frozenset(stars)
                writes.append(
                    RecordedWrite(target, None, columns, frozenset(rest), True, stars=known)
                )
            found += writes
        return found

    def views_over(self, table: Dataset, among: Collection[Dataset]) -> set[Dataset]:
        """Those of some views that read a table, and the views over those."""
        pairs = (*((source, target.dataset) for source, target in self.edges), *self.filters)
        direct = {view for source, view in pairs if source.dataset == table and view in among}
        direct = {view for view in direct if is_view(self.kinds.get(view, ""))}
        found = set(direct)
        while direct:
            walk = self._walk(direct)
            reached = {target.dataset for _, target in (*walk.edges, *walk.filters)}
            direct = {view for view in reached - found if is_view(self.kinds.get(view, ""))}
            found |= direct
        return found

    def _is_old(self, write: WriteSummary) -> bool:
        return (self._latest - write.seen_at).days >= self._days

    def _walk(self, datasets: Iterable[Dataset]) -> Walk:
        """One step downstream."""
        starts = self.matches(datasets)
        return Walk(self.view, starts, Sources.COMBINED, upstream=False, limit=_EVERY_EDGE, depth=1)

    def _writes_into(self, target: Dataset) -> list[RecordedWrite]:
        writes = self._writes.get(target, [])
        flows = self.view.flows({write.flow_id for write in writes})
        by_writer: dict[Reader, list[tuple[WriteSummary, Flow]]] = defaultdict(list)
        recurring = set()
        for write in writes:
            flow = flows[write.flow_id][1]
            # A CREATE TABLE by hand, like a load that has stopped, will not run again.
            is_one_off = write.first == write.seen_at or self._is_old(write)
            if write.dag_id or flow.edges or flow.indirect or not is_one_off:
                by_writer[reader_of(write.writer)].append((write, flow))
            if write.dag_id or write.label or not is_one_off:
                recurring.add(reader_of(write.writer))
        return [_recorded(target, who, own, who in recurring) for who, own in by_writer.items()]

    def _schemas(self, datasets: list[Dataset]) -> dict[Dataset, tuple[str, ...]]:
        """From COLUMNS where a poll has fetched them, and else all that were written or read."""
        view = self.view
        names = {d: dict.fromkeys(self.types.get(d, ())) for d in datasets}
        writes = [write for own in self._writes.values() for write in own]
        for _, summary in view.summaries(writes):
            self.kinds.update(summary.kinds)
            names.get(summary.target, {}).update(dict.fromkeys(summary.columns))
        # Older names may be of columns that are gone, so they count only where nothing is better.
        unlisted = self.ids(
            dataset
            for dataset in datasets
            if dataset not in self.types
            and not (names[dataset] and any(write.rebuilds for write in self._writes[dataset]))
        )
        in_graph = columns_in_graph(view.conn, unlisted, None)
        for own in read_datasets(view.conn, unlisted).values():
            names[own.dataset].update(dict.fromkeys((*sorted(in_graph[own.id]), *own.columns)))
        return {dataset: tuple(filter(None, own)) for dataset, own in names.items()}


def _is_relation(dataset: Dataset) -> bool:
    return dataset.space is Space.RELATION and len(dataset.parts) == 3


def _recorded(
    target: Dataset, writer: Reader, writes: list[tuple[WriteSummary, Flow]], recurs: bool
) -> RecordedWrite:
    flows = [flow for _, flow in writes]
    edges = [edge for flow in flows for edge in flow.edges if edge.target.dataset == target]
    reads = {edge.source for edge in edges if edge.basis in SHOWN[Sources.COMBINED]}
    reads.update(*(flow.indirect for flow in flows))
    kinds = {dataset: kind for flow in flows for dataset, kind in flow.kinds}
    views = {dataset for dataset, kind in kinds.items() if is_view(kind)}
    return RecordedWrite(
        target,
        writer,
        columns=frozenset(name for flow in flows for name in flow.columns),
        reads=frozenset(reads),
        rebuilds=any(write.rebuilds for write, _ in writes),
        views=frozenset(views.intersection(column.dataset for column in reads)),
        behind_views=frozenset(
            edge.source.dataset
            for edge in edges
            if edge.basis not in (Basis.RECORDED, Basis.DIRECT)
        ),
        named=frozenset(edge.source.dataset for edge in edges if edge.basis is Basis.RECORDED),
        recurs=recurs,
    )


def _choose(view: VisibleGraph, accounts: set[str], wanted: str | None) -> str:
    if wanted is not None:
        accounts &= {wanted, *keys_named(list_accounts(view.conn), wanted)}
    if len(accounts) > 1:
        raise InputError(f"The store has {', '.join(sorted(accounts))}. Choose with --account.")
    if not accounts:
        of = "" if wanted is None else f" of the account {wanted!r}"
        raise InputError(
            f"The store has no lineage{of} to judge a change by. Give --store the file that "
            "`snowlineage snapshot` writes in production."
        )
    return accounts.pop()


NOT_COMPARED = "Values were not compared. Give --base to see what a formula or a filter changes."


def read_scripts(
    paths: Iterable[str | PathLike[str]], base: Path | None
) -> tuple[dict[str, str], dict[str, str]]:
    """The files as they are, and as they were in the ``base`` checkout."""
    if base and not base.is_dir():
        raise InputError(f"{base} is not a folder. Give --base a checkout of the base branch.")
    scripts, former = {}, {}
    for path in map(Path, paths):
        if base and (old := base / os.path.relpath(path)).is_file():
            former[str(path)] = _read_script(old)
        if str(path) not in former or path.exists():
            scripts[str(path)] = _read_script(path)
    return scripts, former


def _read_script(path: Path) -> str:
    try:
        return read_text(path)
    except FileNotFoundError:
        raise InputError(
            f"{path} cannot be read: there is no such file. If the change deletes it, give --base "
            "a checkout that has it."
        ) from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{path} is not SQL: {error}") from None


def change_impact(
    production: Production,
    change: Change,
    days: int,
    limit: int,
    settings: Settings,
) -> ChangeImpact:
    view = production.view
    touched = {
        *(removal.column.dataset for removal in change.removals),
        *change.shifted,
        *change.recreated,
        *(own.column.dataset for own in change.emptied),
        *(write.target for write in (*change.writes, *change.former_writes)),
        *production.written_by(change.deleted_tasks),
    }
    writes = production.writes_around(touched)
    found = find_breaks(change, writes, production.schemas)
    record = Record(view, production.account, days)
    unseen = _unseen_breaks(found, writes, production, record, change)
    found = replace(found, broken=(*found.broken, *unseen))
    removed = _with_users(found, production, record, change)

    # A statement that fails leaves its whole table behind, whichever column it failed on.
    broken = sorted({each.dataset for each in found.broken if each.dataset})
    starts = production.matches(broken)
    beyond = impact(view, starts, days, limit, settings) if starts else None
    direct = [reading for each in removed for reading in each.readers]
    counted_already = {(own.reader, own.dataset) for own in beyond.readers} if beyond else set()
    others = {own for own in direct if (own.reader, own.dataset) not in counted_already}
    readers = by_reader([*others, *(beyond.readers if beyond else ())])
    written = [
        (Writer(each.writer.dag_id, each.writer.task_id, None), each.dataset)
        for each in found.broken
        if each.writer and each.dataset
    ]
    written += [
        (Writer(task.dag_id, task.task_id, None), dataset)
        for task in (beyond.tasks if beyond else ())
        for dataset in task.writes
    ]

    unknown = [str(note) for note in sorted({*change.not_understood, *found.doubts})]
    # Once a removal has a use, only a lack of days matters: its list of readers may be short.
    names = [each.removal.column for each in removed if not (each.breaks or each.readers)]
    if names or (removed and not record.days.count):
        # What is not on record at all could be a view, if not every view is.
        unlisted = "view" if undefined_views(record, production.kinds) else "table"
        kinds = {name.dataset: production.kinds.get(name.dataset, unlisted) for name in names}
        gaps = find_gaps(record, settings, kinds, names)
        unknown += explain(gap for gap in gaps if gap.kind is not GapKind.LOST_TAGS)
    alterations = _alterations(change, writes, found)
    altered, writers, doubts = _with_reach(production, record, alterations, limit, settings)
    unknown = list(dict.fromkeys((*unknown, *doubts)))
    failing = (*change.failing, *found.failing, *_stale_streams(change, writes, production))
    readers = by_reader({*readers, *(reading for own in altered for reading in own.readers)})
    if found.broken or direct or failing or any(a.is_used and a.alteration.breaks for a in altered):
        verdict = Verdict.USED
    elif unknown:
        verdict = Verdict.UNKNOWN
    else:
        verdict = Verdict.NO_USE_SEEN if all(a.is_clear for a in altered) else Verdict.VALUES_CHANGE
    notices = [
        *[NOT_COMPARED] * (not change.was_compared),
        *[NOT_RECORDED] * (verdict is Verdict.NO_USE_SEEN and bool(removed)),
    ]
    if change.new_files:
        notices.append(
            f"Taken as new, since --base has no file at the same path: {listed(change.new_files)}."
        )
    if strangers := {each.column.dataset for each in found.removals} - production.schemas.keys():
        notices.append(f"No write or read is on record of {listed(names_of(sorted(strangers)))}.")
    around = production.ids({each.column.dataset for each in found.removals} | set(broken))
    return ChangeImpact(
        verdict=verdict,
        summary=_summary(
            verdict,
            removed,
            altered,
            failing,
            production.kinds,
            record.days,
            was_compared=change.was_compared,
        ),
        removed=removed,
        mended=found.mended,
        downstream=tuple(sorted(set(beyond.graph.columns) - set(broken))) if beyond else (),
        readers=tuple(readers),
        tasks=make_tasks(view, [*written, *writers], readers),
        unknown=tuple(unknown),
        days=record.days,
        graph=_graph(production, found, beyond),
        cut=bool(beyond and beyond.cut),
        coverage=with_readers(cover(view, notices, downstream_of=around), record.days),
        altered=altered,
        failing=failing,
    )


def _alterations(
    change: Change, recorded: Iterable[RecordedWrite], found: Breaks
) -> list[Alteration]:
    """A table that production rebuilds anyway is empty only until then."""
    rebuilt = {own.target for own in recorded if own.writer and own.rebuilds and own.recurs}
    emptied = (replace(own, breaks=own.column.dataset not in rebuilt) for own in change.emptied)
    removed = {own.column for own in found.removals}
    return [
        *(own for own in change.alterations if own.breaks or own.column not in removed),
        *emptied,
    ]


def _stale_streams(
    change: Change, recorded: Collection[RecordedWrite], production: Production
) -> Iterator[Note]:
    for write in (own for own in recorded if production.kinds.get(own.target) == "stream"):
        for table in sorted(write.sources & change.recreated.keys()):
            why = f"it replaces {name_of(table)}, so the stream {name_of(write.target)} goes stale."
            yield Note(change.recreated[table], why)


def _with_reach(
    production: Production,
    record: Record,
    alterations: Sequence[Alteration],
    limit: int,
    settings: Settings,
) -> tuple[tuple[Altered, ...], list[tuple[Writer, Dataset]], tuple[str, ...]]:
    """Return who gets each alteration, who passes it on, and why one may have no all-clear."""
    reach = {}
    writers: list[tuple[Writer, Dataset]] = []
    for column in {own.column for own in alterations}:
        starts = [Match.of(production.account, column)]
        walk = Walk(
            record.view, starts, Sources.COMBINED, upstream=False, limit=limit, past_filters=True
        )
        fed = [
            target for _, target in (*walk.edges, *walk.filters) if target.dataset != column.dataset
        ]
        writers += (
            (writer, target.dataset)
            for (_, target), info in (*walk.edges.items(), *walk.filters.items())
            if not is_view(production.kinds.get(target.dataset, ""))
            for writer in info.tasks
        )
        fed = fed if column.name else list(map(whole_of, fed))
        names = record.under_every_name([column])
        written = (seen.access.other for seen in record.read_by_writes(names))
        known = {own.dataset for own in (*fed, *names)}
        others = [] if fed else [Column(own, WHOLE) for own in written if own and own not in known]
        reach[column] = (
            tuple(dict.fromkeys((*fed, *others))),
            tuple(record.readers_of({*names, *fed})),
        )
    idle = [column for column, found in reach.items() if not any(found)]
    kinds = {own.dataset: production.kinds.get(own.dataset, "table") for own in idle}
    gaps = find_gaps(record, settings, kinds, idle) if idle else []

    def hiding(column: Column) -> list[Gap]:
        ends = {column, whole_of(column)}
        bearing = (gap for gap in gaps if not gap.names or not ends.isdisjoint(gap.names))
        return [gap for gap in bearing if column in idle and gap.kind is not GapKind.LOST_TAGS]

    altered = [
        Altered(own, *reach[own.column], own.column in idle and not hiding(own.column))
        for own in alterations
    ]
    altered.sort(key=lambda own: (not own.is_used, not own.alteration.breaks))
    doubts = explain(g for own in alterations if own.breaks for g in hiding(own.column))
    return tuple(altered), writers, doubts


def _unseen_breaks(
    found: Breaks,
    judged: Collection[RecordedWrite],
    production: Production,
    record: Record,
    change: Change,
) -> Iterator[Break]:
    """Give the recent writes that read what is removed, though no current edge shows it."""
    rewritten = {write.target for write in (*change.writes, *change.former_writes)}
    judged_views = {*found.mended, *(own.dataset for own in found.broken if own.dataset)}
    for removal in found.removals:
        table, name = removal.column.dataset, removal.column.name
        in_graph = {
            write.writer
            for write in judged
            if any(own.dataset == table and name in (WHOLE, own.name) for own in write.reads)
        }
        # A write that reads a view is recorded as reading the view's tables too.
        views = (Column(view, WHOLE) for view in production.views_over(table, judged_views))
        in_graph |= {own.access.by for own in record.read_by_writes(views)}
        seen = record.read_by_writes(record.under_every_name([removal.column]))
        for by, target in dict.fromkeys((own.access.by, own.access.other) for own in seen):
            goes_with_it = name == WHOLE and target == table
            if not (by in in_graph or target in rewritten or goes_with_it or change.replaces(by)):
                yield Break(removal, target, by)


def _with_users(
    found: Breaks, production: Production, record: Record, change: Change
) -> tuple[Removed, ...]:
    tables = {removal.column.dataset for removal in found.removals}
    views = {table: production.views_over(table, found.mended) for table in tables}
    readings = {own[0].dataset: own for own in record.readings(tables.union(*views.values()))}

    def readers_of(column: Column) -> Iterator[Reading]:
        direct = _direct(column.dataset, views[column.dataset], readings)
        yield from (own for own in direct if names_any(own.columns, {column.name}))
        yield from record.readers_of(record.under_every_name([column]) - {column})

    breaks = defaultdict(list)
    for each in found.broken:
        breaks[each.removal].append(each)
    removed = (
        Removed(
            removal,
            tuple(breaks[removal]),
            tuple(
                by_reader(
                    own for own in readers_of(removal.column) if not change.replaces(own.reader)
                )
            ),
        )
        for removal in found.removals
    )
    return tuple(sorted(removed, key=lambda each: not (each.breaks or each.readers)))


def _direct(
    table: Dataset, views: Collection[Dataset], readings: Mapping[Dataset, Sequence[Reading]]
) -> Iterator[Reading]:
    """A query of a view counts for its tables too. Leave out readers who sent only such queries."""
    queries: Counter[Reader] = Counter()
    for dataset in (table, *views):
        for own in readings.get(dataset, ()):
            queries[own.reader] += own.queries if dataset == table else -own.queries
    return (own for own in readings.get(table, ()) if queries[own.reader] != 0)


def _graph(production: Production, found: Breaks, beyond: Impact | None) -> Graph:
    hit = {(each.removal.column, each.dataset) for each in found.broken}

    def is_hit(source: Column, target: Dataset) -> bool:
        return (source, target) in hit or (Column(source.dataset, WHOLE), target) in hit

    edges = {
        pair: why for pair, why in production.edges.items() if is_hit(pair[0], pair[1].dataset)
    }
    filters = {pair for pair in production.filters if is_hit(*pair)}
    if beyond:
        edges |= beyond.graph.edges
        filters.update(beyond.graph.indirect)
    also = [removal.column for removal in found.removals]
    also += (Column(each.dataset, WHOLE) for each in found.broken if each.dataset)
    graph = make_graph(Sources.COMBINED, edges, (), indirect=filters, also=also)
    kinds = {dataset: production.kinds.get(dataset, kind) for dataset, kind in graph.kinds.items()}
    return replace(graph, kinds=kinds)


def _summary(
    verdict: Verdict,
    removed: Sequence[Removed],
    altered: Sequence[Altered],
    failing: Sequence[Note],
    kinds: Mapping[Dataset, str],
    days: Days,
    *,
    was_compared: bool,
) -> str:
    if verdict is Verdict.UNKNOWN:
        return "Unknown: no break was seen, but one could have been missed."
    if verdict is Verdict.VALUES_CHANGE:
        names = dict.fromkeys(name_of(own.alteration.column) for own in altered if not own.is_clear)
        return f"Values change: nothing fails, but this change alters {listed(list(names))}."
    if verdict is Verdict.NO_USE_SEEN and not (removed or altered):
        what = "removes or alters" if was_compared else "removes"
        return f"No use seen: nothing breaks, since this change {what} no table or column."
    if verdict is Verdict.NO_USE_SEEN:
        return f"No use seen of what this change {'removes' if removed else 'alters'}, on {days}."
    spoilt = [own for own in altered if own.alteration.breaks]
    breaks = [each for one in removed for each in one.breaks]
    # What still writes a removed column or table is a load that fails. Its table is not broken.
    loads = [own for own in breaks if own.writer and own.dataset == own.removal.column.dataset]
    broken = {own.dataset for own in breaks if own not in loads}
    counts = Counter(sorted(kinds.get(each, "table") for each in broken if each))
    counts["load"] = len({own.writer for own in loads})
    counts.update(kinds.get(d, "table") for d in {c.dataset for one in spoilt for c in one.tables})
    counts["statement"] = len(failing)
    readers = {own.reader for one in removed for own in one.readers if not one.is_guess(own)}
    readers |= {own.reader for one in spoilt for own in one.readers}
    counts["reader"] = len(readers)
    counts["reader"] += len({each.place for each in breaks if each.dataset is None})
    parts = [counted(count, noun) for noun, count in counts.items() if count]
    most = ", ".join(parts[:-1])
    harms = [f"breaks {most and f'{most} and '}{parts[-1]}"] if parts else []
    if perhaps := {own.reader for one in removed for own in one.readers} - readers:
        harms.append(f"may break {counted(len(perhaps), 'other reader' if readers else 'reader')}")
    return f"Used: this change {', and '.join(harms)}."
