"""Tags and masking policies from exports of TAG_REFERENCES and POLICY_REFERENCES."""

from __future__ import annotations

from collections.abc import Callable

from airflow_snowlineage.exports.export import Export, read_export
from airflow_snowlineage.exports.records import Layout, Problem
from airflow_snowlineage.history.tags import parse_policy, parse_tag
from airflow_snowlineage.lineage.usage import MaskingPolicy, Tag

TAG_REFERENCES = Layout(
    "TAG_REFERENCES",
    needs=[("TAG_NAME",), ("OBJECT_DATABASE",), ("OBJECT_NAME",), ("COLUMN_NAME",)],
    columns=("TAG_DATABASE", "TAG_SCHEMA", "DOMAIN", "OBJECT_SCHEMA", "OBJECT_DELETED"),
    long_columns=("TAG_VALUE",),
    command="snowlineage query tags",
    when_empty="If the account has no tags, leave out --tags.",
)
POLICY_REFERENCES = Layout(
    "POLICY_REFERENCES",
    needs=[("POLICY_NAME",), ("POLICY_KIND",), ("REF_ENTITY_NAME",), ("REF_COLUMN_NAME",)],
    columns=("POLICY_DB", "POLICY_SCHEMA", "POLICY_STATUS", "REF_DATABASE_NAME", "REF_SCHEMA_NAME"),
    command="snowlineage query policies",
    when_empty="If the account has no masking policies, leave out --policies.",
)


def read_tags(export: Export, on_problem: Callable[[Problem], None]) -> list[Tag]:
    return list(filter(None, read_export(export, TAG_REFERENCES, parse_tag, on_problem)))


def read_policies(export: Export, on_problem: Callable[[Problem], None]) -> list[MaskingPolicy]:
    return list(filter(None, read_export(export, POLICY_REFERENCES, parse_policy, on_problem)))
