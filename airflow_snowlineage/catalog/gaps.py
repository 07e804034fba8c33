"""What could be missing from an answer. Only ``find_gaps`` can give an all-clear."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, time, timedelta

from airflow_snowlineage.catalog.graph import VisibleGraph, survives
from airflow_snowlineage.catalog.record import OLDEST, Record
from airflow_snowlineage.catalog.words import counted, listed
from airflow_snowlineage.lineage.accesses import How, Seen
from airflow_snowlineage.lineage.graph import Ends
from airflow_snowlineage.lineage.model import WHOLE, Basis, Column, Dataset, Flow, Space, name_of
from airflow_snowlineage.lineage.rewrite import sources_of
from airflow_snowlineage.lineage.statements import containers_of
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accesses import SCHEMAS
from airflow_snowlineage.store.accounts import (
    Covers,
    list_coverage,
    read_account,
    unreadable_writes,
)
from airflow_snowlineage.store.database import Meta, read_meta, work_since
from airflow_snowlineage.store.datasets import (
    SEMANTIC_VIEW,
    dependents_seen,
    find_datasets,
    lacks_definitions,
    unknown_sources,
)
from airflow_snowlineage.store.gaps import Gap, GapKind, patterns_in, stored_gaps
from airflow_snowlineage.store.graph import links_of, writes_cut_short, writes_of_tasks
from airflow_snowlineage.store.runs import tasks_missing_a_row, tasks_never_seen_whole
from airflow_snowlineage.store.statements import newest_statement

NOT_RECORDED = (
    "Snowflake does not record a share's consumers, replication, failed queries or most short "
    "queries on hybrid tables."
)

_GIVE_VIEWS = "Give `load` --views, or see what `snowlineage doctor` says."
_GIVE_DEPENDENCIES = (
    "Give `load --dependencies` what `snowlineage query dependencies` exports, or wait a day for "
    "the collector."
)
_SENTENCES = {
    GapKind.RECORD: "{names}",
    GapKind.UNDERIVED: "Some statements are stored, but their lineage is not worked out yet. The "
    "collector's next run does that, and so does any `snowlineage load`.",
    GapKind.WRITES_UNKNOWN: "An earlier release did not keep what writes read on some of these "
    "days. Make a new snapshot if this is one, and otherwise ask with fewer --days.",
    GapKind.PATTERNS_UNKNOWN: "On some of these days, an earlier release did not count writes into "
    "what include_objects or exclude_objects leaves out. Run `snowlineage backfill --since 90d "
    "--restart`.",
    GapKind.NEW_TASK: "The first run on record of {names} is pending or incomplete, so what it "
    "uses is not known yet. Ask again once it has been collected.",
    GapKind.MISSING_ROW: "A statement in the last run of {names} has no usable row. "
    "`snowlineage show` of its DAG says why.",
    GapKind.CUT_SHORT: "Snowflake cut short its record of what {names} is made from. Check that "
    "SQL by hand.",
    GapKind.UNREADABLE: "{writes} could not be read, so edges may be missing. `snowlineage status` "
    "says why.",
    GapKind.LOST_VIEWS: "Some rows of the last export of views could not be read, so a view may be "
    "missing. Export and load them again.",
    GapKind.LOST_TAGS: "Some rows of the last export of tags could not be read. Export and load "
    "them again.",
    GapKind.NO_VIEWS: "The definitions of views are not on record, so a view may select a column "
    f"that no one reads. {_GIVE_VIEWS}",
    GapKind.UNDEFINED_VIEW: "The definitions of views are not on record, so others may be built on "
    f"{{names}}. {_GIVE_VIEWS}",
    GapKind.UNKNOWN_SOURCES: "Edges may be missing into views whose sources are unknown: {names}.",
    GapKind.UNKNOWN_DEPENDENCIES: f"It is not known what {{names}} stands on. {_GIVE_DEPENDENCIES}",
    GapKind.CLONE: "{names} is in use and may be a clone of it. Snowflake does not record what a "
    "schema is cloned from, so check that by hand.",
    GapKind.UNRECORDED: "Snowflake does not record every read of {names}. Check those by hand.",
    GapKind.LEFT_OUT: "include_objects or exclude_objects left out {names}. Change that, and then "
    "load a new export or run `snowlineage backfill --since 90d --restart`.",
    GapKind.YOUNG: "Too new to judge: {names}. A job that runs once a month may not have had its "
    "turn yet. Ask again later.",
}


def find_gaps(
    record: Record, settings: Settings, kinds: Mapping[Dataset, str], names: Collection[Column]
) -> list[Gap]:
    """Return all that could hide a use of these tables and columns. None means an all-clear.

    :param kinds: Those of the names' datasets.
    """
    shortfall = _shortfall(record, settings)
    found = [Gap(GapKind.RECORD, shortfall)] if shortfall else []
    if not record.days.count:
        return found
    of_account = [gap for gap in _of_account(record, settings) if gap.at >= record.since]
    patterns = patterns_in(of_account, settings)
    ignored = {GapKind.PATTERNS, *[GapKind.PATTERNS_UNKNOWN] * (not patterns)}
    tables = {name.dataset for name in names}
    record.accesses(tables)
    former = {table: record.other_names(table) for table in tables}
    for gap in (own for own in of_account if own.kind not in ignored):
        hidden = {name.dataset for name in gap.names}
        if not hidden:
            found.append(gap)
        elif borne := [table for table in tables if _is_among(former[table], hidden)]:
            found.append(_on(gap.kind, *borne, subject=gap.subject))
    for table in sorted(tables):
        if table.space in (Space.STAGE, Space.LOCATION) or kinds.get(table) == SEMANTIC_VIEW:
            found.append(_on(GapKind.UNRECORDED, table))
        elif not all(p.wants_object(n.parts) for p in (settings, *patterns) for n in former[table]):
            found.append(_on(GapKind.LEFT_OUT, table))
    found += _in_views(record, {table: kinds.get(table, "") for table in tables}, names)
    found += _clones(record, tables)
    found += (
        Gap(GapKind.YOUNG, name_of(name), names=frozenset([name])) for name in _young(record, names)
    )
    return found


def _is_among(names: Iterable[Dataset], hidden: Collection[Dataset]) -> bool:
    return any(n in hidden or Dataset((n.parts[-1].upper(),)) in hidden for n in names)


def explain(gaps: Iterable[Gap]) -> tuple[str, ...]:
    """Return a sentence for each kind of gap, with what to do about it."""
    subjects: dict[GapKind, set[str]] = defaultdict(set)
    for gap in gaps:
        subjects[gap.kind].add(gap.subject)
    return tuple(
        sentence.format(names=listed(sorted(own)), writes=counted(len(own), "write"))
        for kind, sentence in _SENTENCES.items()
        if (own := subjects.get(kind))
    )


def gaps_in_graph(view: VisibleGraph, account: str | None) -> Iterator[Gap]:
    """Give those by which any edge could be missing, from one account or from all."""
    yield from (
        gap
        for gap in stored_gaps(view.conn, account)
        if gap.kind in (GapKind.UNREADABLE, GapKind.LOST_VIEWS)
    )
    for write in unreadable_writes(view.conn, account):
        yield Gap(GapKind.UNREADABLE, write.query_id, write.started_at)
    for owner, name, words in unknown_sources(view.conn):
        if account in (None, owner):
            # Any table of one of these names may be meant.
            yield Gap(
                GapKind.UNKNOWN_SOURCES, name_of(name), names=_whole(Dataset((w,)) for w in words)
            )


def gaps_in_runs(record: Record) -> Iterator[Gap]:
    """Give those that rest on attempts and statements, and so must be stored in a snapshot."""
    view, conn, account = record.view, record.view.conn, record.account
    keys = {"", *read_account(conn, account).aliases} if account else None
    end = datetime.combine((record.days.last or date.min) + timedelta(days=1), time(), UTC)

    is_rederiving = read_meta(conn, Meta.RULES, list[str]) is None and newest_statement(conn)
    if is_rederiving or (work_since(conn, Meta.CHANGED) or end) < end:
        yield Gap(GapKind.UNDERIVED)
    for dag_id, task_id, at in tasks_never_seen_whole(conn, keys, record.since, end):
        yield Gap(GapKind.NEW_TASK, f"{dag_id}/{task_id}", at)
    for dag_id, task_id, at in tasks_missing_a_row(conn, keys, record.since):
        flows = view.flows({w.flow_id for w in writes_of_tasks(conn, dag_id, task_id, None)})
        sources = (name for _, flow in flows.values() for name in _read_by(flow))
        yield Gap(GapKind.MISSING_ROW, f"{dag_id}/{task_id}", at, _whole(sources))


def _shortfall(record: Record, settings: Settings) -> str:
    """Say why the days on record are not enough, if they are not."""
    if record.in_a_row >= record.needed:
        return ""
    if record.view.visible is not None:
        return "Only the DAGs that you may read are covered."
    days = record.needed + 2  # The first day and the last are not whole.
    backfill = f"run `snowlineage backfill --since {days}d`"
    export = f"load what `snowlineage query --reads --days {days}` exports"
    if not record.days.last:
        what = "Writers" if record.has_reads else "Readers"
        return (
            f"{what} outside Airflow have not been collected for any whole day. Set [snowlineage] "
            f"collect = account and {backfill}, or {export}."
        )
    fix = export if record.days.from_file else backfill
    if 0 < settings.retention_days < days:
        fix = f"raise retention_days to {days} and {fix}"
    if read_meta(record.view.conn, Meta.SNAPSHOT, bool):
        fix += " in production, and make a new snapshot"
    if not record.in_a_row:
        age = f"over {OLDEST.days} days ago"
        return f"The record ended on {record.days.last}, {age}. To bring it up to date, {fix}."
    return (
        f"An all-clear needs every writer and reader for {record.needed} days in a row, and the "
        f"store has {record.in_a_row}. Either {fix}, or accept less with --days {record.in_a_row}."
    )


def _of_account(record: Record, settings: Settings) -> Iterator[Gap]:
    view = record.view
    yield from stored_gaps(view.conn, record.account)
    yield from gaps_in_graph(view, record.account)
    yield from gaps_in_runs(record)
    yield from _unknown_dependencies(record, settings)

    cut_short = list(writes_cut_short(view.conn, None))
    replaced = view.replaced_at({write.target_id for write in cut_short})
    for write in cut_short:
        owner, flow = view.flows([write.flow_id])[write.flow_id]
        if owner == record.account:
            # A row loses its columns before its tables. Its edges stand until they are retired.
            gap = Gap(GapKind.CUT_SHORT, name_of(flow.target), write.last, _whole(_read_by(flow)))
            stands = gap.names and survives(write, replaced[write.target_id])
            yield Gap(gap.kind, gap.subject, names=gap.names) if stands else gap


def _unknown_dependencies(record: Record, settings: Settings) -> Iterator[Gap]:
    """No statement shows what a dynamic table, a semantic view or a stream reads."""
    view = record.view
    ids = {own.dataset: own.id for own in dependents_seen(view.conn, record.account)}
    links = links_of(view.conn, ids.values(), upstream=True)
    linked = {link.near_id for link in links if link.near_id != link.far_id}
    dropped = view.dropped_at(ids)
    copies = list_coverage(view.conn, Covers.DEPENDENCIES, record.account)
    for name in (own for own in ids if ids[own] not in linked and own not in dropped):
        made = (s.first for s in record.accesses([name]) if s.access.how in _MADE)
        # If OBJECT_DEPENDENCIES was read well after it was made and lacked it, it has gone.
        if not copies or any(at + settings.max_lag > copies[-1].end for at in made):
            yield Gap(GapKind.UNKNOWN_DEPENDENCIES, name_of(name))


def _in_views(
    record: Record, kinds: Mapping[Dataset, str], names: Collection[Column]
) -> Iterator[Gap]:
    # Snowflake names only the top and the bottom of a stack of views that is read, so without
    # definitions, a view in the middle would seem to have no readers.
    for name in sorted(undefined_views(record, kinds)):
        yield _on(GapKind.UNDEFINED_VIEW, name)
    # Dropping a column breaks each view that selects it, even if no one reads that column.
    columns = frozenset(name for name in names if name.name != WHOLE)
    if columns and lacks_definitions(record.view.conn, record.account):
        yield Gap(GapKind.NO_VIEWS, names=columns)


def undefined_views(record: Record, kinds: Mapping[Dataset, str]) -> set[Dataset]:
    views = {name for name, kind in kinds.items() if kind.endswith("view")}
    ends = Ends({Column(name, WHOLE) for name in views}, views)
    edges = record.view.edges(record.account, ends, [Basis.PARSED], upstream=True)
    return views.difference(edge.pair[1].dataset for edge in edges)


_MADE = (How.CREATE, How.REPLACE, How.RENAMED_FROM)


def _clones(record: Record, tables: Iterable[Dataset]) -> Iterator[Gap]:
    """A table in a new schema that no statement made is a clone, of some table of its name."""
    made: dict[Dataset, datetime] = {}
    for seen in record.recent([SCHEMAS], How.CREATE, How.REPLACE):
        made[seen.access.dataset] = min(seen.first, made.get(seen.access.dataset, seen.first))
    for table in (own for own in tables if made and own.space is Space.RELATION):
        for twin in find_datasets(record.view.conn, f".{table.parts[-1]}", at_end=True):
            if twin.account != record.account or twin.dataset == table:
                continue
            name = twin.dataset
            times = [
                made[container]
                for container in containers_of(name)
                if container in made
                and container not in containers_of(table)
                and name.parts[len(container.parts) :] == table.parts[len(container.parts) :]
            ]
            own = record.accesses([name] if times else [])
            if not times or any(s.access.how in _MADE and s.last >= min(times) for s in own):
                continue
            uses = record.under_every_name([Column(name, WHOLE)])
            if record.read_by_writes(uses) or record.readers_of(uses):
                yield _on(GapKind.CLONE, table, subject=name_of(name))


def _young(record: Record, names: Collection[Column]) -> Iterator[Column]:
    """Give the tables, and the columns of other tables, that came after the first day needed."""
    young = set()
    for table in sorted({name.dataset for name in names}):
        if _is_young(record, list(record.accesses([table])), WHOLE):
            young.add(table)
            yield Column(table, WHOLE)
    for name in (own for own in names if own.name != WHOLE and own.dataset not in young):
        if _is_young(record, list(record.accesses([name.dataset])), name.name):
            yield name


def _is_young(record: Record, accesses: list[Seen], column: str) -> bool:
    def is_early(at: datetime) -> bool:
        return at.date() <= record.there_by

    if column == WHOLE:
        drops = [seen.last for seen in accesses if seen.access.how is How.DROP]
        made_again = (s for s in accesses if s.access.how is How.CREATE and not is_early(s.last))
        if drops and max(drops).date() + OLDEST < record.there_by and any(made_again):
            return not any(is_early(s.first) and s.first > max(drops) for s in accesses)
        births: Collection[How] = _MADE
    else:
        accesses = [seen for seen in accesses if column in seen.access.columns]
        births = (*_MADE, How.ADD_COLUMNS, How.RENAME_COLUMN)
    # With no birth on record, it is older than the record.
    is_born = any(seen.access.how in births for seen in accesses)
    return is_born and not any(is_early(seen.first) for seen in accesses)


def _on(kind: GapKind, *tables: Dataset, subject: str | None = None) -> Gap:
    return Gap(kind, name_of(tables[0]) if subject is None else subject, names=_whole(tables))


def _whole(tables: Iterable[Dataset]) -> frozenset[Column]:
    return frozenset(Column(table, WHOLE) for table in tables)


def _read_by(flow: Flow) -> frozenset[Dataset]:
    """Include the tables that it names though no edge leaves them."""
    return sources_of(flow) | {name for name, _ in flow.kinds if name != flow.target}
