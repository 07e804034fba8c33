"""Answers as JSON."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import singledispatch
from typing import Any

from msgspec.structs import asdict

from airflow_snowlineage.catalog.answers import (
    ChangeImpact,
    Description,
    Diff,
    EdgeInfo,
    Finding,
    Found,
    Impact,
    LastWrite,
    OrderCheck,
    PossibleLink,
    Removed,
    Reruns,
    Sensitive,
    Shown,
    ShownAttempt,
    ShownQuery,
    TaskUse,
    Trace,
    Unused,
    Why,
    Writer,
    names_of,
    policy_name,
    task_key,
)
from airflow_snowlineage.formats.json import end_document, gone_document, graph_document
from airflow_snowlineage.lineage.formulas import RowClause
from airflow_snowlineage.lineage.lookup import Match
from airflow_snowlineage.lineage.model import (
    WHOLE,
    Column,
    Dataset,
    Graph,
    Pair,
    name_of,
    spell_parts,
)
from airflow_snowlineage.lineage.usage import Reading, Tag

# JSON and text


Document = dict[str, Any]


# JSON


@singledispatch
def members(answer: object) -> Document:
    """A graph is spread at the top level, so ``edges`` is the same list wherever it appears."""
    raise TypeError(f"{type(answer).__name__} is not an answer of the catalog")


members.register(Graph, graph_document)


@members.register
def _trace(trace: Trace) -> Document:
    uses = {(read, Column(table, WHOLE)): info for (read, table), info in trace.indirect.items()}
    return {
        "direction": trace.direction,
        **_starts(trace.starts),
        **_with_formulas(graph_document(trace.graph), trace.facts),
        "facts": info_documents(trace.facts),
        "rows_decided_by": [
            {
                "table": name_of(table),
                "clauses": _clauses(trace.clauses.get(table, ())),
                "columns": list(map(name_of, trace.deciding.get(table, ()))),
            }
            for table in sorted({*trace.clauses, *trace.deciding})
        ],
        "indirect_facts": info_documents(uses),
        "retired": info_documents(trace.retired),
        "written_by": _writers(trace.written_by),
        "frontier": [end_document(column) for column in trace.frontier],
        "possible_links": list(map(_link, trace.possible_links)),
        "cut": trace.cut,
        "coverage": trace.coverage,
    }


@members.register
def _reruns(reruns: Reruns) -> Document:
    return {
        **_starts(reruns.starts),
        "since": reruns.since,
        "reruns": [
            {
                **asdict(rerun.task),
                "map_name": rerun.map_name,
                "at": rerun.at,
                "read": [dataset.parts for dataset in rerun.read],
                "wrote": [dataset.parts for dataset in rerun.wrote],
                "moves": [{"read": a.parts, "wrote": b.parts} for a, b in rerun.moves],
                "presumed": rerun.presumed,
                "appends": [dataset.parts for dataset in rerun.appends],
                "appends_in_doubt": [dataset.parts for dataset in rerun.appends_in_doubt],
                "assets": rerun.assets,
                "dbt_models": rerun.dbt_models,
                "possible": rerun.possible,
                "reason": rerun.reason or None,
                "needs": rerun.needs,
                "blocked": rerun.blocked or None,
                "ran_again_at": rerun.ran_again_at,
            }
            for rerun in reruns.tasks
        ],
        "gaps": reruns.gaps,
        **graph_document(reruns.graph),
        "cut": reruns.cut,
        "coverage": reruns.coverage,
    }


@members.register
def _found(found: Found) -> Document:
    matches = [
        match_document(match) | gone_document(found.dropped.get(match)) for match in found.matches
    ]
    return {
        "text": found.text,
        "matches": matches,
        "dashboards": found.dashboards,
        "cut": found.cut,
    }


def _finding(finding: Finding) -> Document:
    return {**asdict(finding), "table": name_of(finding.table)}


@members.register
def _why(answer: Why) -> Document:
    causes = [
        _finding(own.finding)
        | {
            "follows": list(map(_finding, own.follows)),
            "below": list(map(_finding, own.below)),
            "dashboards": own.dashboards,
            "fix": own.fix,
        }
        for own in answer.causes
    ]
    tables = {"not_known": names_of(answer.not_known), "tables": names_of(answer.tables)}
    every = (finding for own in answer.causes for finding in (own.finding, *own.follows))
    findings = [
        {"dataset": name_of(own.table), "kind": own.kind, "at": own.at, "writer": own.write.writer}
        for own in dict.fromkeys(every)
    ]
    return {**asdict(answer), "findings": findings, "causes": causes, **tables}


@members.register
def _diff(diff: Diff) -> Document:
    return {
        "before": diff.before,
        "after": diff.after,
        "differs": diff.differs,
        "new": info_documents(diff.new),
        "gone": info_documents(diff.gone),
        "unconfirmed": [
            {**info_documents({pair: each.facts})[0], "reason": each.reason}
            for pair, each in diff.unconfirmed.items()
        ],
        **graph_document(diff.graph),
        "cut": diff.cut,
        "coverage": diff.coverage,
    }


@members.register
def _shown(shown: Shown) -> Document:
    return {
        "scope": shown.scope,
        "run_id": shown.run_id,
        "status": shown.status,
        "explanation": shown.explanation,
        "latest_by": shown.latest_by,
        **graph_document(shown.graph),
        "facts": info_documents(shown.facts),
        "superseded": info_documents(
            {p: i for p, i in shown.facts.items() if p in shown.superseded}
        ),
        "written_by": _writers(shown.written_by),
        "attempts": [_with_key_spread(attempt) for attempt in shown.attempts],
        "queries": [_with_key_spread(query) for query in shown.queries],
        "counts": shown.counts,
        "changes": members(shown.changes) if shown.changes else None,
        "possible_links": list(map(_link, shown.possible_links)),
        "cut": shown.cut,
        "coverage": shown.coverage,
    }


def match_document(match: Match) -> Document:
    return {"text": match.name, "account": match.account, **end_document(match.column)}


def _with_formulas(graph: Document, facts: Mapping[Pair, EdgeInfo]) -> Document:
    by_ends = {
        tuple((*end.dataset.parts, end.name) for end in pair): info
        for pair, info in facts.items()
        if info.formula
    }
    for edge in graph["edges"] if by_ends else ():
        if info := by_ends.get((tuple(edge["source"]), tuple(edge["target"]))):
            edge |= {"formula": info.formula, "derivation": info.derivation}
    return graph


def _clauses(clauses: Iterable[RowClause]) -> list[Document]:
    return [{"kind": clause.kind, "text": clause.text} for clause in clauses]


def info_documents(edges: Mapping[Pair, EdgeInfo]) -> list[Document]:
    return [
        {"source": end_document(source), "target": end_document(target), **asdict(info)}
        for (source, target), info in edges.items()
    ]


def _writers(written_by: Mapping[Dataset, Sequence[Writer]]) -> list[Document]:
    return [
        {**end_document(Column(dataset, WHOLE)), "tasks": written_by[dataset]}
        for dataset in sorted(written_by)
    ]


def _link(link: PossibleLink) -> Document:
    return {**asdict(link), "source": name_of(link.source), "target": name_of(link.target)}


def _starts(starts: Sequence[Match]) -> Document:
    return {"start": match_document(starts[0]), "starts": [start.name for start in starts]}


def _with_key_spread(record: ShownAttempt | ShownQuery) -> Document:
    fields = asdict(record)
    return {**asdict(fields.pop("key")), **fields}


# Use, personal data, races and changes


def reading_document(reading: Reading) -> Document:
    return {
        "name": reading.reader.name,
        "kind": reading.reader.kind,
        **asdict(reading.reader),
        "dataset": name_of(reading.dataset),
        "columns": reading.columns,
        "queries": reading.queries,
        "last_read": reading.last_read,
    }


def task_document(task: TaskUse) -> Document:
    return {**asdict(task), "writes": [name_of(dataset) for dataset in task.writes]}


def write_document(write: LastWrite) -> Document:
    own = {"name": task_key(write.writer), **asdict(write.writer)}
    return {**own, "owners": write.owners, "last_write": write.at}


@members.register
def _impact(answer: Impact) -> Document:
    return {
        "verdict": answer.verdict,
        "summary": answer.summary,
        "unknown": answer.unknown,
        "days": answer.days,
        "kinds_of_use": answer.kinds,
        "last_use": answer.last_use,
        "used_by_writes": [
            {
                "name": use.by.name,
                **asdict(use.by),
                "dataset": name_of(use.source),
                "columns": use.columns,
                "target": name_of(use.target),
                "swaps": use.swaps,
                "last_use": use.last_use,
                "ran_without_at": use.ran_without_at,
            }
            for use in answer.uses
        ],
        "readers": list(map(reading_document, answer.readers)),
        "tasks": list(map(task_document, answer.tasks)),
        "writers": list(map(write_document, answer.writers)),
        "possible": {
            "tables": list(map(name_of, answer.possible_tables)),
            "readers": list(map(reading_document, answer.possible_readers)),
        },
        **members(answer.trace),
    }


def tag_documents(tags: Iterable[Tag]) -> list[Document]:
    return [{"name": spell_parts(tag.name), "value": tag.value} for tag in tags]


@members.register
def _description(answer: Description) -> Document:
    return {
        "name": answer.table.name,
        "account": answer.table.account,
        "kind": answer.kind,
        "clauses": _clauses(answer.clauses),
        "writes": answer.writes,
        "columns": [
            {
                "name": column.name,
                "type": column.type,
                "comment": column.comment,
                "formula": column.formula,
                "derivation": column.derivation,
                "queries": column.queries,
                "last_read": column.last_read,
                "tags": tag_documents(column.tags),
                "masking_policy": policy_name(column),
            }
            for column in answer.columns
        ],
        "tags": tag_documents(answer.tags),
        "writers": list(map(write_document, answer.writers)),
        "readers": list(map(reading_document, answer.readers)),
        "feeds": [
            {"name": name_of(dataset), "last_seen": info.last_seen, "tasks": info.tasks}
            for dataset, info in answer.feeds.items()
        ],
        "last_write": answer.last_write,
        "last_read": answer.last_read,
        "dropped_at": answer.dropped_at,
        "renamed_to": answer.renamed_to,
        "former_columns": answer.former_columns,
        "days": answer.days,
        "coverage": answer.coverage,
    }


@members.register
def _unused(answer: Unused) -> Document:
    return {
        "account": answer.account,
        "tables": [
            {
                "name": name_of(table.dataset),
                "kind": table.kind,
                "writers": list(map(write_document, table.writers)),
                "last_write": table.writers[0].at,
                "last_read": table.last_read,
            }
            for table in answer.tables
        ],
        "columns": [{"table": name_of(d), "columns": names} for d, names in answer.columns.items()],
        "tasks": list(map(task_document, answer.tasks)),
        "not_judged": list(map(name_of, answer.not_judged)),
        "unknown": answer.unknown,
        "days": answer.days,
        "coverage": answer.coverage,
    }


@members.register
def _sensitive(answer: Sensitive) -> Document:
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
                "readers": list(map(reading_document, copy.readers)),
            }
            for copy in answer.copies
        ],
        **graph_document(answer.graph),
        "facts": info_documents(answer.facts),
        "days": answer.days,
        "coverage": answer.coverage,
    }


@members.register
def _order(check: OrderCheck) -> Document:
    races = [
        {
            "dag_id": race.dag_id,
            "writer": race.writer,
            "reader": race.reader,
            "tables": list(map(name_of, race.tables)),
            "runs": race.runs,
            "read_first": race.read_first,
            "fix": race.fix,
        }
        for race in check.races
    ]
    return {"verdict": check.verdict, "races": races, "dags": check.dags, "unknown": check.unknown}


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
        "readers": list(map(reading_document, removed.readers)),
    }


@members.register
def _change(answer: ChangeImpact) -> Document:
    return {
        "verdict": answer.verdict,
        "summary": answer.summary,
        "removed": list(map(_removal_document, answer.removed)),
        "altered": [
            {
                "name": name_of(own.alteration.column),
                "how": own.alteration.how,
                "breaks_its_users": own.alteration.breaks,
                "file": own.alteration.place.path,
                "line": own.alteration.place.line,
                "reaches": list(map(name_of, own.tables)),
                "readers": list(map(reading_document, own.readers)),
            }
            for own in answer.altered
        ],
        "failing": [
            {"why": note.text, "file": note.place.path, "line": note.place.line}
            for note in answer.failing
        ],
        "mended": names_of(answer.mended),
        "downstream": names_of(answer.downstream),
        "unknown": answer.unknown,
        "days": answer.days,
        "readers": list(map(reading_document, answer.readers)),
        "tasks": list(map(task_document, answer.tasks)),
        **graph_document(answer.graph),
        "cut": answer.cut,
        "coverage": answer.coverage,
    }
