"""The public JSON routes about use: ``impact``, ``describe``, ``unused`` and ``sensitive``."""

from __future__ import annotations

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from airflow_snowlineage.catalog.record import DAYS
from airflow_snowlineage.ui.questions import MOST_EDGES
from airflow_snowlineage.ui.readers import ReadersCatalog
from airflow_snowlineage.ui.replies import GraphOptions, Strict, answer_reply

router = APIRouter()

_MOST_NAMES = 100


class _Window(Strict):
    account: str | None = None
    days: Annotated[int, Field(ge=1)] = DAYS


class _List(_Window):
    to: Literal["json", "csv"] = "json"


class _Describe(_List):
    name: str


class _Graph(_Window):
    to: Literal["json", "mermaid", "csv", "html"] = "json"
    level: Literal["column", "table"] | None = None


class _Impact(_Graph):
    name: Annotated[list[str], Field(max_length=_MOST_NAMES)]
    limit: Annotated[int, Field(ge=1, le=MOST_EDGES)] = MOST_EDGES


class _Sensitive(_Graph):
    tag: Annotated[list[str], Field(max_length=_MOST_NAMES, default_factory=list)]


@router.get("/impact")
def impact(ask: Annotated[_Impact, Query()], catalog: ReadersCatalog) -> Response:
    answer = catalog.impact(ask.name, days=ask.days, account=ask.account, limit=ask.limit)
    options = GraphOptions(to=ask.to, level=ask.level, show_indirect=True)
    return answer_reply(answer, options, answer.summary)


@router.get("/describe")
def describe(ask: Annotated[_Describe, Query()], catalog: ReadersCatalog) -> Response:
    answer = catalog.describe(ask.name, days=ask.days, account=ask.account)
    return answer_reply(answer, GraphOptions(to=ask.to), answer.table.name)


@router.get("/unused")
def unused(ask: Annotated[_List, Query()], catalog: ReadersCatalog) -> Response:
    answer = catalog.unused(days=ask.days, account=ask.account)
    return answer_reply(answer, GraphOptions(to=ask.to), "No use seen")


@router.get("/sensitive")
def sensitive(ask: Annotated[_Sensitive, Query()], catalog: ReadersCatalog) -> Response:
    answer = catalog.sensitive(ask.tag, days=ask.days, account=ask.account)
    return answer_reply(answer, GraphOptions(to=ask.to, level=ask.level), answer.summary)
