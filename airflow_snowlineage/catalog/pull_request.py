"""``impact --sql`` and ``impact --dbt``: who depends on what a change drops or renames."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from airflow_snowlineage.catalog import usage
from airflow_snowlineage.catalog.answers import Coverage, Writer, counted, listed
from airflow_snowlineage.catalog.coverage import cover
from airflow_snowlineage.catalog.impact import VERDICT_STYLES, Impact, Verdict, blind_spots, impact
from airflow_snowlineage.catalog.production import Production
from airflow_snowlineage.catalog.render import Document, members, rows
from airflow_snowlineage.catalog.text import Layout, Line, Section, sections, titled
from airflow_snowlineage.catalog.usage import Days, Task, Usage
from airflow_snowlineage.changes.breaks import Break, Breaks, find_breaks
from airflow_snowlineage.changes.model import Change, Removal
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.formats.json import graph_document
from airflow_snowlineage.history.files.text import read_text
from airflow_snowlineage.lineage.graph import make_graph
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset, Graph, Sources
from airflow_snowlineage.lineage.names import name_of
from airflow_snowlineage.lineage.reads import Reader, Reading, by_reader
from airflow_snowlineage.settings import Settings

NOT_JUDGED = "Drops and renames are judged. Types, values and grants are not."


class Removed(Struct, frozen=True):
    """A removal, with what uses it by name and is not mended."""

    removal: Removal
    breaks: tuple[Break, ...]
    readers: tuple[Reading, ...]


class ChangeImpact(Struct, frozen=True):
    verdict: Verdict
    summary: str
    removed: tuple[Removed, ...]
    mended: tuple[Dataset, ...]
    downstream: tuple[Dataset, ...]
    """What is fed by the tables and views that break, and so goes stale."""
    readers: tuple[Reading, ...]
    """Of what is removed, broken or downstream."""
    tasks: tuple[Task, ...]
    unknown: tuple[str, ...]
    days: Days
    graph: Graph
    cut: bool
    coverage: Coverage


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
        *(write.target for write in (*change.writes, *change.former_writes)),
    }
    found = find_breaks(change, production.writes_around(touched), production.schemas)
    reads = Usage(view, production.account, days)
    removed = _with_users(found, production, reads, change)

    # A statement that fails leaves its whole table behind, whichever column it failed on.
    broken = sorted({each.dataset for each in found.broken if each.dataset})
    starts = production.matches(broken)
    beyond = impact(view, starts, days, limit, settings) if starts else None
    direct = [reading for each in removed for reading in each.readers]
    counted_already = {(own.reader, own.dataset) for own in beyond.readers} if beyond else set()
    others = {own for own in direct if (own.reader, own.dataset) not in counted_already}
    readers = by_reader([*others, *(beyond.readers if beyond else ())])
    writes = [
        (Writer(each.writer.dag_id, each.writer.task_id, None), each.dataset)
        for each in found.broken
        if each.writer and each.dataset
    ]
    writes += [
        (Writer(task.dag_id, task.task_id, None), dataset)
        for task in (beyond.tasks if beyond else ())
        for dataset in task.writes
    ]

    unknown = [str(note) for note in sorted({*change.not_understood, *found.doubts})]
    if removed:
        unknown += reads.unknown
        # What is not on record at all could be a view, if not every view is.
        unlisted = "view" if reads.undefined(production.kinds) else "table"
        tables = {each.column.dataset for each in found.removals}
        kinds = {dataset: production.kinds.get(dataset, unlisted) for dataset in tables}
        columns = [each.column for each in found.removals if each.column.name != WHOLE]
        unknown += blind_spots(view, production.account, kinds, reads, settings, columns)
    is_used = bool(found.broken or direct)
    verdict = Verdict.USED if is_used else Verdict.UNKNOWN if unknown else Verdict.NO_USE_SEEN
    notices = [
        NOT_JUDGED,
        *usage.not_seen(settings) * (verdict is Verdict.NO_USE_SEEN and bool(removed)),
    ]
    if strangers := {each.column.dataset for each in found.removals} - production.schemas.keys():
        notices.append(f"No write or read is on record of {listed(_names(sorted(strangers)))}.")
    around = production.ids({each.column.dataset for each in found.removals} | set(broken))
    return ChangeImpact(
        verdict=verdict,
        summary=_summary(verdict, removed, production.kinds, reads.days),
        removed=removed,
        mended=found.mended,
        downstream=tuple(sorted(set(beyond.graph.columns) - set(broken))) if beyond else (),
        readers=tuple(readers),
        tasks=usage.make_tasks(view, writes, readers),
        unknown=tuple(unknown),
        days=reads.days,
        graph=_graph(production, found, beyond),
        cut=bool(beyond and beyond.cut),
        coverage=reads.added_to(cover(view, notices, downstream_of=around)),
    )


def _with_users(
    found: Breaks, production: Production, reads: Usage, change: Change
) -> tuple[Removed, ...]:
    tables = {removal.column.dataset for removal in found.removals}
    views = {table: production.views_over(table, found.mended) for table in tables}
    readings = {own[0].dataset: own for own in reads.readings(tables.union(*views.values()))}
    breaks = defaultdict(list)
    for each in found.broken:
        breaks[each.removal].append(each)
    removed = (
        Removed(
            removal,
            tuple(breaks[removal]),
            tuple(
                by_reader(
                    own
                    for own in _direct(table, views[table], readings)
                    if usage.reads_any(own, {removal.column.name})
                    and not change.replaces(own.reader)
                )
            ),
        )
        for removal in found.removals
        for table in [removal.column.dataset]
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
    verdict: Verdict, removed: Sequence[Removed], kinds: Mapping[Dataset, str], days: Days
) -> str:
    if verdict is Verdict.UNKNOWN:
        return "Unknown: no break was seen, but one could have been missed."
    if not removed:
        return "No use seen: this change drops and renames nothing."
    if verdict is Verdict.NO_USE_SEEN:
        return f"No use seen of what this change removes, on {days}."
    breaks = [each for one in removed for each in one.breaks]
    counts = Counter(sorted(kinds.get(d, "table") for d in {each.dataset for each in breaks} if d))
    counts["reader"] = len({own.reader for one in removed for own in one.readers})
    counts["reader"] += len({each.place for each in breaks if each.dataset is None})
    parts = [counted(count, noun) for noun, count in counts.items() if count]
    most = ", ".join(parts[:-1])
    return f"Used: this change breaks {most and f'{most} and '}{parts[-1]}."


def uses(
    removed: Removed, shown: Callable[[Dataset], Dataset] = lambda own: own
) -> Iterator[tuple[str, str, str]]:
    """Each use of a removal, as a sentence in three parts. The first and last are names."""
    for each in removed.breaks:
        name = name_of(shown(each.dataset)) if each.dataset else ""
        is_own = each.dataset == removed.removal.column.dataset
        if each.place:
            goal = "" if is_own else name
            yield str(each.place), "still names it" + " to make" * bool(goal), goal
        elif each.writer and is_own:
            yield each.writer.name, "still writes it", ""
        elif each.writer:
            yield each.writer.name, "uses it to write", name
        else:
            yield name, "uses it in its definition", ""
    for own in removed.readers:
        queries = counted(own.queries, "query", "queries")
        use = f"read it in {queries}, last on {own.day}"
        if not own.columns and removed.removal.column.name != WHOLE:
            use = f"may have {use}, since Snowflake names no column for them"
        yield own.reader.name, use, ""


def _removal_document(removed: Removed) -> Document:
    removal = removed.removal
    return {
        "name": name_of(removal.column),
        "how": removal.how,
        "file": removal.place.path,
        "line": removal.place.line,
        "breaks": [
            {
                "dataset": each.dataset and name_of(each.dataset),
                "writer": each.writer and each.writer.name,
                "file": each.place and each.place.path,
                "line": each.place and each.place.line,
            }
            for each in removed.breaks
        ],
        "readers": list(map(usage.reading_document, removed.readers)),
    }


def _names(datasets: Iterable[Dataset]) -> list[str]:
    return [name_of(dataset) for dataset in datasets]


@members.register
def _document(answer: ChangeImpact) -> Document:
    return {
        "verdict": answer.verdict,
        "summary": answer.summary,
        "removed": list(map(_removal_document, answer.removed)),
        "mended": _names(answer.mended),
        "downstream": _names(answer.downstream),
        "unknown": answer.unknown,
        "days": answer.days,
        "readers": list(map(usage.reading_document, answer.readers)),
        "tasks": list(map(usage.task_document, answer.tasks)),
        **graph_document(answer.graph),
        "cut": answer.cut,
        "coverage": answer.coverage,
    }


@rows.register
def _rows(answer: ChangeImpact, show_indirect: bool) -> Iterator[Sequence[str]]:
    yield "name", "how", "place", "user", "use"
    for each in answer.removed:
        removal = name_of(each.removal.column), each.removal.how, str(each.removal.place)
        for user, how, by in list(uses(each)) or [("", "", "")]:
            yield *removal, user, f"{how} {by}".strip()
    yield from (("", "unknown", "", "", reason) for reason in answer.unknown)


@sections.register
def _text(answer: ChangeImpact, layout: Layout) -> Iterator[Section]:
    yield [Line(answer.summary, style=VERDICT_STYLES[answer.verdict])]
    lines = []
    for each in answer.removed:
        removal = each.removal
        lines.append(Line(f"{name_of(removal.column)} is {removal.how} in {removal.place}"))
        lines += (Line(" ".join(use).strip(), margin="  ") for use in dict.fromkeys(uses(each)))
    yield lines
    yield titled("Mended by this change:", map(Line, _names(answer.mended)))
    yield titled("Downstream of what breaks:", map(Line, _names(answer.downstream)))
    yield titled("Readers:", usage.reading_lines(answer.readers, layout))
    yield titled("Tasks:", map(usage.task_line, answer.tasks))
    yield [Line(reason, style="yellow") for reason in answer.unknown]
