"""The public JSON routes: one for each of the catalog's questions."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter, Query, Response
from msgspec.structs import replace
from pydantic import Field

from airflow_snowlineage.catalog.answers import Reruns, Shown, Trace
from airflow_snowlineage.catalog.catalog import EDGE_LIMIT
from airflow_snowlineage.catalog.render import to_document
from airflow_snowlineage.catalog.words import parse_time
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.model import Sources
from airflow_snowlineage.store.records import Scope
from airflow_snowlineage.ui.readers import CurrentReader, Reader, ReadersCatalog
from airflow_snowlineage.ui.replies import (
    GraphOptions,
    Strict,
    answer_reply,
    as_of_time,
    json_reply,
)

router = APIRouter()

MOST_EDGES = 20_000
"""The API server also serves running tasks, so no request may keep it busy for long."""

_Limit = Annotated[int, Field(ge=1, le=MOST_EDGES)]


class _Show(GraphOptions):
    dag_id: str
    run_id: str | None = None
    task_id: str | None = None
    map_index: int | None = None
    changes: bool = False
    as_of: str | None = None
    limit: _Limit = EDGE_LIMIT


class _Upstream(GraphOptions):
    name: str
    account: str | None = None
    depth: Annotated[int, Field(ge=1)] | None = None
    seen_since: str | None = None
    as_of: str | None = None
    limit: _Limit = EDGE_LIMIT


class _Downstream(_Upstream):
    since: str | None = None


class _Search(Strict):
    text: str
    limit: Annotated[int, Field(ge=1, le=500)] = 50


class _Why(Strict):
    name: str | None = None
    since: str | None = None
    account: str | None = None


class _CheckOrder(Strict):
    dag_id: str | None = None


class _Diff(GraphOptions):
    dag_id: str | None = None
    task_id: str | None = None
    limit: _Limit = EDGE_LIMIT
    before_run: str | None = None
    after_run: str | None = None
    before: str | None = None
    after: str | None = None


@router.get("/show")
def show(
    ask: Annotated[_Show, Query()], catalog: ReadersCatalog, reader: CurrentReader
) -> Response:
    scope = Scope(ask.dag_id, ask.run_id, ask.task_id, ask.map_index)
    shown = catalog.show(
        scope, ask.sources, changes=ask.changes, as_of=as_of_time(ask.as_of), limit=ask.limit
    )
    shown = without_forbidden_sql(shown, ask.dag_id, reader)
    title = " ".join(filter(None, (ask.dag_id, ask.run_id, ask.task_id)))
    return answer_reply(shown, ask, title)


@router.get("/upstream")
def upstream(ask: Annotated[_Upstream, Query()], catalog: ReadersCatalog) -> Response:
    trace = catalog.upstream(
        ask.name,
        ask.sources,
        account=ask.account,
        depth=ask.depth,
        seen_since=ask.seen_since or None,
        as_of=as_of_time(ask.as_of),
        limit=ask.limit,
    )
    return answer_reply(trace, ask, f"Upstream of {trace.start.name}")


@router.get("/downstream")
def downstream(ask: Annotated[_Downstream, Query()], catalog: ReadersCatalog) -> Response:
    answer: Trace | Reruns
    if ask.since is None:
        answer = catalog.downstream(
            ask.name,
            ask.sources,
            account=ask.account,
            depth=ask.depth,
            seen_since=ask.seen_since or None,
            as_of=as_of_time(ask.as_of),
            limit=ask.limit,
        )
    elif ask.as_of or ask.depth or ask.seen_since or ask.sources is not Sources.COMBINED:
        raise InputError(
            "since follows the data to its end. Leave out as_of, seen_since, depth and sources."
        )
    else:
        answer = catalog.reruns(
            ask.name, parse_time(ask.since), account=ask.account, limit=ask.limit
        )
    return answer_reply(answer, ask, f"Downstream of {answer.start.name}")


@router.get("/search")
def search(ask: Annotated[_Search, Query()], catalog: ReadersCatalog) -> Response:
    return json_reply(to_document(catalog.search(ask.text, limit=ask.limit)))


@router.get("/why")
def why(ask: Annotated[_Why, Query()], catalog: ReadersCatalog) -> Response:
    answer = catalog.why(ask.name or None, since=ask.since or None, account=ask.account)
    return json_reply(to_document(answer))


@router.get("/check-order")
def check_order(ask: Annotated[_CheckOrder, Query()], catalog: ReadersCatalog) -> Response:
    return json_reply(to_document(catalog.check_order(ask.dag_id or None)))


@router.get("/diff")
def diff(ask: Annotated[_Diff, Query()], catalog: ReadersCatalog) -> Response:
    if (ask.before or ask.after) and (ask.before_run or ask.after_run):
        raise InputError("Give two times (before, after) or two runs (before_run, after_run).")
    before = parse_time(ask.before) if ask.before else ask.before_run
    after = as_of_time(ask.after) or ask.after_run
    found = catalog.diff(
        before, after, ask.sources, dag_id=ask.dag_id, task_id=ask.task_id, limit=ask.limit
    )
    return answer_reply(found, ask, f"{found.before} to {found.after}")


def without_forbidden_sql(shown: Shown, dag_id: str, reader: Reader) -> Shown:
    if not any(query.sql for query in shown.queries) or reader.may_read_sql(dag_id):
        return shown
    return replace(shown, queries=tuple(replace(query, sql=None) for query in shown.queries))
