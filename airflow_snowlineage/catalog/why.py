"""``why``: the unusual writes above a name or in an account, each under its likely cause."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice

from airflow_snowlineage.catalog.answers import (
    Cause,
    Finding,
    FindingKind,
    Why,
    WhyVerdict,
    task_name,
)
from airflow_snowlineage.catalog.coverage import cover, of_writes
from airflow_snowlineage.catalog.findings import TableCheck
from airflow_snowlineage.catalog.formulas import may_see_formulas
from airflow_snowlineage.catalog.graph import VisibleGraph
from airflow_snowlineage.catalog.record import DAYS, Record
from airflow_snowlineage.catalog.table_writes import PAST, PastReader
from airflow_snowlineage.catalog.trace import Walk
from airflow_snowlineage.catalog.usual import DAY
from airflow_snowlineage.catalog.words import counted, listed
from airflow_snowlineage.lineage.lookup import Match
from airflow_snowlineage.lineage.model import (
    WHOLE,
    Column,
    Dataset,
    Sources,
    Space,
    name_of,
    reached,
)
from airflow_snowlineage.lineage.rewrite import sources_of
from airflow_snowlineage.lineage.usage import Reader, UseKind
from airflow_snowlineage.store.accounts import Covers, list_coverage
from airflow_snowlineage.store.datasets import dataset_id, read_datasets, views_among
from airflow_snowlineage.store.formulas import formulas_into, has_formulas
from airflow_snowlineage.store.graph import writes_of_tasks
from airflow_snowlineage.store.runs import attempts_since

_RECENT = 3 * DAY
"""An account's list leaves out older findings, such as those of a table that is retired."""
_TABLES_BELOW, _EDGES_BELOW = 100, 10_000
"""What lies below a name is no cause of its trouble, so only this much of it is judged."""
_COUNTS = (FindingKind.FEWER_ROWS, FindingKind.MORE_ROWS)
_Parents = Mapping[Dataset, set[Dataset]]


def why(
    view: VisibleGraph,
    account: str,
    name: str | None,
    starts: Collection[Dataset],
    since: datetime | None,
    may_read_sql: Callable[[str], bool],
) -> Why:
    """With no name, judge every table that has been written lately."""
    now = datetime.now(UTC)
    parents = _upstream(view, account, starts if name else _written_lately(view, account, now))
    reader = PastReader(view, account, now)

    def check(tables: Iterable[Dataset]) -> dict[Dataset, TableCheck]:
        pasts = ((t, reader.of(t)) for t in sorted(tables) if t.space is Space.RELATION)
        return {t: TableCheck(t, past, since or now - DAY, now) for t, past in pasts if past.runs}

    above = set(parents)
    checks = check(above)
    findings = list(_findings(view, account, checks, parents, now, may_read_sql))
    found = {own.table for own in findings}
    findings = _without_builds(findings)
    if not name:
        findings = [own for own in findings if own.at >= (since or now - _RECENT)]

    grouped, further = _by_cause(findings, parents), {}
    if name and findings:
        below = _downstream(view, account, starts) - above
        parents = _upstream(view, account, below, known=parents)
        later = list(_findings(view, account, check(below), parents, now, may_read_sql))
        further = dict(_by_cause([*findings, *_without_builds(later)], parents))
    record, children = Record(view, account, DAYS), _children(parents)
    causes = tuple(
        Cause(
            cause,
            follows,
            tuple(own for own in further.get(cause, ()) if own.table not in above),
            _dashboards(record, (cause, *follows), children),
            _fix(cause),
        )
        for cause, follows in grouped
    )
    # A view holds no rows, so it never has counts to judge by.
    tables = tuple(sorted(checks.keys() - views_among(view.conn, account, checks)))
    not_known = tuple(t for t in tables if t not in found and not checks[t].is_known)
    if causes:
        verdict = WhyVerdict.FINDING
        summary = f"Likely cause: {causes[0].finding.text}"
        if not name:
            summary = (
                f"{counted(len(findings), 'finding')}, from {counted(len(causes), 'likely cause')}."
            )
    elif len(not_known) == len(tables) or (name and not_known):
        verdict = WhyVerdict.UNKNOWN
        summary = (
            "Unknown: nothing unusual was seen, but some tables have too few writes to compare."
        )
    else:
        verdict = WhyVerdict.NOTHING_UNUSUAL
        judged = counted(len(tables) - len(not_known), "table")
        summary = f"Nothing unusual seen in the last writes of {judged}."
    notices = ["Row counts, times, writers and SQL are compared. Values are not."] * (not causes)
    if not_known:
        names = listed([name_of(table) for table in not_known])
        notices.append(f"Too few earlier writes with row counts to compare with: {names}.")
    ids = [dataset_id(account, table) for table in above] if name else []
    coverage = of_writes(cover(view, notices, upstream_of=ids, unfinished=()))
    return Why(name, account, verdict, summary, causes, not_known, tables, coverage)


def _written_lately(view: VisibleGraph, account: str, now: datetime) -> list[Dataset]:
    writes = view.only_visible(writes_of_tasks(view.conn, None, None, None))
    named = read_datasets(view.conn, {own.target_id for own in writes if own.last > now - PAST})
    ids = {own.dataset: id_ for id_, own in named.items() if own.account == account}
    return sorted(ids.keys() - view.dropped_at(ids).keys())


def _upstream(
    view: VisibleGraph, account: str, starts: Iterable[Dataset], known: _Parents | None = None
) -> _Parents:
    """Return each table's sources, with those that only filter or join, as far as they go."""
    parents = dict(known or {})
    waiting = set(starts)
    while waiting:
        ids = {dataset_id(account, table): table for table in waiting}
        current = view.current_writes(ids)
        flows = view.flows({write.flow_id for own in current.values() for write in own})
        for id_, table in ids.items():
            sources = (sources_of(flows[write.flow_id][1]) for write in current[id_])
            parents[table] = set().union(*sources) - {table}
        waiting = set().union(*(parents[table] for table in waiting)) - parents.keys()
    return parents


def _downstream(view: VisibleGraph, account: str, starts: Iterable[Dataset]) -> set[Dataset]:
    """Return some of the tables that are made from these, or that filter or join on them."""
    matches = [Match.of(account, Column(table, WHOLE)) for table in sorted(starts)]
    walk = Walk(
        view, matches, Sources.COMBINED, upstream=False, limit=_EDGES_BELOW, past_filters=True
    )
    tables = dict.fromkeys(target.dataset for _, target in (*walk.edges, *walk.filters))
    return set(islice(tables, _TABLES_BELOW))


def _findings(
    view: VisibleGraph,
    account: str,
    checks: Mapping[Dataset, TableCheck],
    parents: _Parents,
    now: datetime,
    may_read_sql: Callable[[str], bool],
) -> Iterator[Finding]:
    spans = (list_coverage(view.conn, kind, account) for kind in (Covers.WRITES, Covers.EXPORTS))
    recorded = [span.end for own in spans for span in own[-1:]]
    last_writes = (check.past.runs[-1].began for check in checks.values())
    recorded_until = max(recorded or last_writes, default=now)
    with_formulas = has_formulas(view.conn)

    def seen_until(who: Reader, last: datetime) -> datetime:
        """A task reports at once. All others are known only as far as history has been read."""
        tries = (
            attempts_since(view.conn, who.dag_id, who.task_id or "", last - DAY)
            if who.dag_id
            else []
        )
        if not tries or tries[-1].by_tag:
            return recorded_until
        return tries[-1].started_at if tries[-1].is_open else now

    for table, check in checks.items():
        yield from check.of_writers(
            {w: seen_until(w, own[-1].began) for w, own in check.regular.items()}
        )
        yield from check.of_sources()
        if with_formulas and may_see_formulas(view, dataset_id(account, table), may_read_sql):
            stored = formulas_into(view.conn, account, check.past.names)
            yield from check.of_formulas([own for _, own in stored])
        for source in sorted(parents[table] & checks.keys()):
            yield from check.of_order(checks[source])
        yield from check.of_rows()


def _without_builds(findings: Sequence[Finding]) -> list[Finding]:
    """A write to a build table is told once, of the table whose name the build then took."""
    swapped = {(own.kind, own.write.query_ids[:-1]) for own in findings}
    return [own for own in findings if (own.kind, own.write.query_ids) not in swapped]


def _by_cause(
    findings: Sequence[Finding], parents: _Parents
) -> list[tuple[Finding, tuple[Finding, ...]]]:
    """Return the findings that follow from no other, each with those that follow from it."""
    above = {own.table: reached([own.table], lambda t: parents.get(t, ())) for own in findings}
    order = list(FindingKind)

    def explains(cause: Finding, effect: Finding) -> bool:
        if cause.table == effect.table:
            return (
                cause.kind not in _COUNTS
                and order.index(cause.kind) < order.index(effect.kind)
                and cause.at <= effect.at
            )
        is_opposite = {cause.kind, effect.kind} == set(_COUNTS)
        is_above = cause.table in above[effect.table] and effect.table not in above[cause.table]
        is_sooner = cause.at <= effect.at or cause.kind is FindingKind.MISSING
        return is_above and is_sooner and not is_opposite and effect.kind in _EFFECTS

    effects = {cause: [own for own in findings if explains(cause, own)] for cause in findings}
    explained = {own for some in effects.values() for own in some}
    causes = [own for own in findings if own not in explained]
    causes.sort(
        key=lambda own: (-len(effects[own]), len(above[own.table]), order.index(own.kind), own.at)
    )
    return [(own, tuple(sorted(effects[own], key=lambda e: (e.at, e.table)))) for own in causes]


_EFFECTS = (*_COUNTS, FindingKind.MISSING, FindingKind.FAILED)


def _children(parents: _Parents) -> _Parents:
    children: dict[Dataset, set[Dataset]] = defaultdict(set)
    for table, sources in parents.items():
        for source in sources:
            children[source].add(table)
    return children


def _dashboards(record: Record, findings: Iterable[Finding], children: _Parents) -> tuple[str, ...]:
    tables = {own.table for own in findings}
    tables |= reached(tables, lambda table: children.get(table, ()))
    readers = (own.reader for own in record.readers_of(Column(t, WHOLE) for t in tables))
    return tuple(sorted({own.label for own in readers if own.kind is UseKind.DASHBOARD}))


def _fix(cause: Finding) -> str:
    since = cause.at
    command = (
        f"snowlineage rerun {shlex.quote(name_of(cause.table))} --since {since:%Y-%m-%dT%H:%M}"
    )
    writer = task_name(cause.write.writer)
    match cause.kind:
        case FindingKind.UNUSUAL_WRITER:
            return f"If that was a mistake: {command} --rebuild"
        case FindingKind.EARLY_READ:
            return f"To run it again, and all that read it: {command} --rebuild"
        case FindingKind.CHANGED_SOURCES | FindingKind.CHANGED_FORMULA:
            return f"If that was a mistake, once {writer} is fixed: {command} --rebuild"
        case FindingKind.FAILED | FindingKind.MISSING:
            return f"Once {writer} has succeeded: {command}"
    return f"Once {name_of(cause.table)} has the right rows: {command}"
