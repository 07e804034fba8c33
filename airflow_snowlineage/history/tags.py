"""TAG_REFERENCES and POLICY_REFERENCES: the SQL that copies them, and what a row says."""

from __future__ import annotations

from collections.abc import Mapping

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.usage import Ended, MaskingPolicy, Tag

TAGS_SQL = """\
SELECT tag_database, tag_schema, tag_name, tag_value, domain,
       object_database, object_schema, object_name, column_name, object_deleted
FROM SNOWFLAKE.ACCOUNT_USAGE.TAG_REFERENCES
QUALIFY ROW_NUMBER() OVER (
    PARTITION BY tag_database, tag_schema, tag_name, tag_value, domain,
                 object_database, object_schema, object_name, column_name
    ORDER BY object_deleted DESC NULLS FIRST) = 1"""

POLICIES_SQL = """\
SELECT policy_db, policy_schema, policy_name, policy_kind, policy_status,
       ref_database_name, ref_schema_name, ref_entity_name, ref_column_name
FROM SNOWFLAKE.ACCOUNT_USAGE.POLICY_REFERENCES
WHERE policy_kind = 'MASKING_POLICY'"""

_TABLE = ("OBJECT_DATABASE", "OBJECT_SCHEMA", "OBJECT_NAME")
_PATHS = {
    "ACCOUNT": (),
    "DATABASE": ("OBJECT_NAME",),
    "SCHEMA": ("OBJECT_DATABASE", "OBJECT_NAME"),
    "TABLE": _TABLE,
    "VIEW": _TABLE,
    "COLUMN": (*_TABLE, "COLUMN_NAME"),
}
_POLICY_PATH = ("REF_DATABASE_NAME", "REF_SCHEMA_NAME", "REF_ENTITY_NAME", "REF_COLUMN_NAME")


def parse_tag(values: Mapping[str, object]) -> Tag | None:
    """None for a tag on something that holds no data."""
    # The last word, so that a dynamic table is a table.
    domain = _keyword(values.get("DOMAIN")).rpartition("_")[2]
    if not domain:
        domain = "COLUMN" if values.get("COLUMN_NAME") else "TABLE"
    if domain not in _PATHS:
        return None
    name = _name(values, "TAG_DATABASE", "TAG_SCHEMA", "TAG_NAME")
    ended = Ended.DROPPED if values.get("OBJECT_DELETED") else None
    return Tag(name, str(values.get("TAG_VALUE") or ""), _path(values, _PATHS[domain]), ended)


def parse_policy(values: Mapping[str, object]) -> MaskingPolicy | None:
    """None for all but a masking policy that is in force on a column."""
    is_masking = _keyword(values.get("POLICY_KIND")) == "MASKING_POLICY"
    is_active = _keyword(values.get("POLICY_STATUS")) in ("", "ACTIVE")
    if not (is_masking and is_active and values.get("REF_COLUMN_NAME")):
        return None
    name = _name(values, "POLICY_DB", "POLICY_SCHEMA", "POLICY_NAME")
    return MaskingPolicy(name, _path(values, _POLICY_PATH))


def _keyword(value: object) -> str:
    return str(value or "").strip().upper().replace(" ", "_")


def _name(values: Mapping[str, object], database: str, schema: str, name: str) -> tuple[str, ...]:
    return _path(values, (*filter(values.get, (database, schema)), name))


def _path(values: Mapping[str, object], columns: tuple[str, ...]) -> tuple[str, ...]:
    parts = []
    for column in columns:
        if not isinstance(part := values.get(column), str) or not part:
            raise InputError(f"the row has no {column}.")
        parts.append(part)
    return tuple(parts)
