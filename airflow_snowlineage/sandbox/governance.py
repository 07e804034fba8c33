"""Object tags and masking policies. They are listed in ACCOUNT_USAGE, and mask nothing."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from airflow_snowlineage.sandbox.catalog import RELATION, Catalog, Column, Entity, Name, qualified
from airflow_snowlineage.sandbox.results import Result, status
from airflow_snowlineage.sandbox.session import Row
from airflow_snowlineage.sandbox.text import IDENTIFIER, NAME, display, name_parts, unquote

if TYPE_CHECKING:
    from airflow_snowlineage.sandbox.execution import Execution

CREATE = r"(?:create(?:\s+or\s+replace)?|drop)\s+(?:tag|masking\s+policy)\s.*"
ALTER = (
    rf"alter\s+(?P<kind>table|view|schema|database)\s+(?P<name>{NAME})\s+"
    rf"(?:(?:modify|alter)\s+column\s+(?P<column>{IDENTIFIER})\s+)?"
    r"(?P<unset>un)?set\s+(?:(?P<tag>tag)|masking\s+policy)\b(?P<items>.*)"
)
_ITEM = re.compile(rf"(?P<name>{NAME})(?:\s*=\s*(?P<value>'(?:[^'\\]|\\.|'')*'))?")


def alter(run: Execution, match: re.Match[str]) -> Result:
    kind = match["kind"].title()
    family = kind if kind in {"Schema", "Database"} else RELATION
    entity = run.catalog.get(name_parts(match["name"]), run.place, family)
    column = match["column"] and entity.column(name_parts(match["column"])[0])
    items = [
        (qualified(name_parts(item["name"]), run.place), item["value"])
        for item in _ITEM.finditer(match["items"])
    ]
    _record(run, entity, column or None, match, [name for name, _ in items])
    if match["tag"]:
        tags = (column or entity).tags
        for name, value in items:
            tags.pop(name, None)
            if not match["unset"]:
                tags[name] = unquote(value or "''")
    elif column:
        column.masking_policy = items[0][0] if items else None
    return status()


def _record(
    run: Execution, entity: Entity, column: Column | None, match: re.Match[str], names: list[Name]
) -> None:
    operation = {"subOperationType": "DROP" if match["unset"] else "ADD"}
    key = "tags" if match["tag"] else "maskingPolicies"
    properties: Row = {key: {display(*name): operation for name in names}}
    if column:
        own = {"objectId": {"value": column.id}, "subOperationType": "ALTER", **properties}
        properties = {"columns": {column.name: own}}
    run.record(set(), {}, **entity.change("ALTER", properties))


def column_tag_rows(catalog: Catalog, table: Entity) -> list[Row]:
    """The tags of each column, with those that it inherits."""
    above = [catalog.exactly("Database", table.name[:1]), catalog.exactly("Schema", table.name[:2])]
    inherited = {name: value for own in (*above, table) if own for name, value in own.tags.items()}
    return [
        {
            **_named("TAG_DATABASE TAG_SCHEMA TAG_NAME", name),
            **_object(table),
            "TAG_VALUE": value,
            "COLUMN_NAME": column.name,
        }
        for column in table.columns
        for name, value in (inherited | column.tags).items()
    ]


def tag_rows(catalog: Catalog) -> list[Row]:
    """List the tags that are set, and those that dropped objects had."""
    rows = []
    for entity in (*catalog, *catalog.dropped()):
        domain = "TABLE" if entity.family == RELATION else entity.domain.upper()
        holders = [(None, entity.tags), *((own.name, own.tags) for own in entity.columns)]
        rows += [
            {
                **_named("TAG_DATABASE TAG_SCHEMA TAG_NAME", name),
                **_object(entity),
                "TAG_VALUE": value,
                "DOMAIN": "COLUMN" if column else domain,
                "COLUMN_NAME": column,
                "APPLY_METHOD": "MANUAL",
                "OBJECT_DELETED": entity.deleted,
            }
            for column, tags in holders
            for name, value in tags.items()
        ]
    return rows


def policy_rows(catalog: Catalog) -> list[Row]:
    return [
        {
            **_named("POLICY_DB POLICY_SCHEMA POLICY_NAME", column.masking_policy),
            **_named("REF_DATABASE_NAME REF_SCHEMA_NAME REF_ENTITY_NAME", entity.name),
            "REF_ENTITY_DOMAIN": entity.domain.upper(),
            "REF_COLUMN_NAME": column.name,
            "POLICY_KIND": "MASKING_POLICY",
            "POLICY_STATUS": "ACTIVE",
        }
        for entity in catalog
        for column in entity.columns
        if column.masking_policy
    ]


def _object(entity: Entity) -> Row:
    within = _named("OBJECT_DATABASE OBJECT_SCHEMA", entity.name[:-1])
    return {**within, "OBJECT_NAME": entity.name[-1], "OBJECT_ID": entity.id}


def _named(columns: str, name: Name) -> Row:
    return dict(zip(columns.split(), name, strict=False))
