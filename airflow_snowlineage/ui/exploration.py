"""What the explorer shows. These routes serve that page, and are not public."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Query, Response
from msgspec.structs import asdict
from pydantic import Field

from airflow_snowlineage.catalog.answers import Impact, Why
from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.catalog.output.json import (
    Document,
    match_document,
    reading_document,
    task_document,
)
from airflow_snowlineage.catalog.render import to_document
from airflow_snowlineage.catalog.trace import Expansion
from airflow_snowlineage.catalog.words import parse_time
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.formats.json import end_document
from airflow_snowlineage.lineage.lookup import Match
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset, Sources, Space, name_of
from airflow_snowlineage.lineage.usage import Reader
from airflow_snowlineage.ui.questions import MOST_EDGES
from airflow_snowlineage.ui.readers import ReadersCatalog
from airflow_snowlineage.ui.replies import Strict, as_of_time, json_reply

router = APIRouter()

_MOST_STEPS = 60
_MOST_PARTS = 8
_MOST_READERS = 200
_MOST_TRACES = 20
_DRAWN = ("datasets", "edges", "object_edges", "indirect")


class _Step(msgspec.Struct):
    """A step as the page's address has it."""

    direction: Literal["upstream", "downstream"]
    name: tuple[str, ...]
    space: Space
    column: str | None


class _Named(Strict):
    name: str
    account: str | None = None


class _Since(_Named):
    since: str


class _Schema(Strict):
    part: Annotated[list[str], Field(max_length=_MOST_PARTS)]
    account: str = ""


class _Explore(_Named):
    sources: Sources = Sources.COMBINED
    as_of: str | None = None
    step: Annotated[list[str], Field(default_factory=list, max_length=_MOST_STEPS)]


@router.get("/explore/home")
def home(catalog: ReadersCatalog, whole: str = "") -> Response:
    """Give the first few items of each list, and all of the one whose command is ``whole``."""
    page = catalog.home_page()
    if "checks" in page:
        page["findings"], *page["checks"] = (
            check if check.command == f"snowlineage {whole}" else check.shortened()
            for check in (page["findings"], *page["checks"])
        )
    return json_reply(page)


@router.get("/explore/schema")
def schema(ask: Annotated[_Schema, Query()], catalog: ReadersCatalog) -> Response:
    return json_reply(catalog.schema_page(ask.account, tuple(ask.part)))


@router.get("/explore/table")
def table(ask: Annotated[_Named, Query()], catalog: ReadersCatalog) -> Response:
    return json_reply(catalog.table_page(ask.name, ask.account))


@router.get("/explore/verdict")
def verdict(ask: Annotated[_Named, Query()], catalog: ReadersCatalog) -> Response:
    impact = catalog.impact(ask.name, account=ask.account, limit=MOST_EDGES)
    busiest = sorted(impact.readers, key=lambda reading: -reading.queries)[:_MOST_READERS]
    return json_reply(
        {
            "verdict": impact.verdict,
            "summary": impact.summary,
            "notices": list(dict.fromkeys((*impact.unknown, *impact.coverage.notices))),
            "covers": impact.coverage.summary,
            "readers": list(map(reading_document, busiest)),
            "counted": _counted(impact),
        }
    )


def _counted(impact: Impact) -> Document:
    """Return everything that the verdict's summary counts."""

    def each_once(actors: Iterable[Reader]) -> list[Document]:
        return [{"name": own.name, **asdict(own)} for own in dict.fromkeys(actors)]

    return {
        "tables": [
            {"name": name_of(table), "kind": impact.graph.kinds[table]}
            for table in impact.dependents
        ],
        "writers": each_once(use.by for use in impact.uses if not use.by.dag_id),
        "readers": each_once(reading.reader for reading in impact.readers),
        "tasks": list(map(task_document, impact.tasks)),
    }


@router.get("/explore/reruns")
def reruns(ask: Annotated[_Since, Query()], catalog: ReadersCatalog) -> Response:
    found = catalog.reruns(ask.name, parse_time(ask.since), account=ask.account, limit=MOST_EDGES)
    document = to_document(found)
    return json_reply({key: document[key] for key in ("since", "reruns", "coverage")})


@router.get("/explore/why")
def why(ask: Annotated[_Named, Query()], catalog: ReadersCatalog) -> Response:
    answer = catalog.why(ask.name, account=ask.account)
    readings = catalog.dashboard_readings(ask.name, ask.account)
    graph = _graph_above(catalog, ask.name, answer)
    graph["readers"] = list(map(reading_document, readings))
    return json_reply(to_document(answer) | {"graph": graph})


def _graph_above(catalog: Catalog, name: str, answer: Why) -> Document:
    """Trace upstream, and on from the tables that only filter or join until each cause is there."""
    graph: Document = {key: [] for key in _DRAWN}
    missing = {cause.finding.table.parts for cause in answer.causes}
    starts: list[str | Match] = [name]
    for start in islice(starts, _MOST_TRACES):
        trace = catalog.upstream(start, account=answer.account or None)
        document = to_document(trace)
        for key in _DRAWN:
            graph[key] += document[key]
        filters = {(read.dataset, table) for table, own in trace.deciding.items() for read in own}
        for pair in sorted(filters):
            source, target = (Column(table, WHOLE) for table in pair)
            graph["indirect"].append(
                {"source": end_document(source), "target": end_document(target)}
            )
            if (further := Match.of(answer.account, source)) not in starts:
                starts.append(further)
        missing -= {tuple(own["name"]) for own in document["datasets"]}
        if not missing:
            break
    return graph


@router.get("/explore/graph")
def explore(ask: Annotated[_Explore, Query()], catalog: ReadersCatalog) -> Response:
    steps = [_parse_step(text) for text in ask.step]
    account, as_of = ask.account, as_of_time(ask.as_of)
    further: list[Expansion] = []
    # A dashboard may read more columns than can be explored at once, and all of it is upstream.
    is_dashboard = " " in ask.name and ask.name in catalog.search(ask.name).dashboards
    if is_dashboard:
        trace = catalog.upstream(ask.name, ask.sources, account=account, as_of=as_of)
    else:
        trace, further = catalog.explore(ask.name, steps, ask.sources, account=account, as_of=as_of)
    document = to_document(trace)
    del document["direction"], document["frontier"]
    if is_dashboard and not as_of:
        readings = catalog.dashboard_readings(ask.name, account)
        document["readers"] = list(map(reading_document, readings))
    document["expandable"] = [
        match_document(Match.of(trace.start.account, column))
        | {"direction": "upstream" if upstream else "downstream"}
        for column, upstream in further
    ]
    return json_reply(document)


def _parse_step(text: str) -> Expansion:
    try:
        step = msgspec.json.decode(text, type=_Step)
    except msgspec.DecodeError as error:
        raise InputError(f"The address is damaged ({error}). Search for the name again.") from None
    column = Column(Dataset(step.name, step.space), step.column or WHOLE)
    return Expansion(column, upstream=step.direction == "upstream")
