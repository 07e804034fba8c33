"""What OBJECT_MODIFIED_BY_DDL says happened, in the formats before and after bundle 2026_01."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

from msgspec import Struct

from airflow_snowlineage.lineage.model import Dataset
from airflow_snowlineage.lineage.objects import Objects
from airflow_snowlineage.lineage.rows import RecordedDdl, object_id
from airflow_snowlineage.lineage.truncation import MARK


class Action(StrEnum):
    CREATE = "create"
    REPLACE = "replace"
    TRUNCATE = "truncate"
    DROP = "drop"
    UNDROP = "undrop"
    RENAME = "rename"
    SWAP = "swap"
    RESHAPE = "reshape"
    """Columns were added or dropped."""


class Ddl(Struct, frozen=True, omit_defaults=True):
    action: Action
    dataset: Dataset
    other: Dataset | None = None
    """The new name, or the other side of a swap."""
    columns: tuple[str, ...] = ()
    """The columns that were created, added or dropped."""

    @property
    def creates(self) -> bool:
        return self.action in (Action.CREATE, Action.REPLACE)


_ACTIONS = {
    "CREATE": Action.CREATE,
    "REPLACE": Action.REPLACE,
    "CREATE OR REPLACE": Action.REPLACE,
    "TRUNCATE": Action.TRUNCATE,
    "DROP": Action.DROP,
    "UNDROP": Action.UNDROP,
}
_KINDS_WITH_DATA = ("table", "view", "stream", "stage")


def read_ddl(recorded: RecordedDdl, objects: Objects) -> Ddl | None:
    """None for DDL that moves no data and no name: tags, policies, schemas, comments."""
    domain = (recorded.domain or "table").lower()
    if not domain.endswith(_KINDS_WITH_DATA):
        return None
    named = objects.add((recorded.name, recorded.domain, recorded.id))
    if named.hidden:
        return None
    dataset = named.dataset
    properties = _as_map(recorded.properties, objects)
    columns = _changed_columns(properties.get("columns"), objects)
    if action := _ACTIONS.get((recorded.operation or "").upper().replace("_", " ")):
        return Ddl(action, dataset, columns=columns)
    for action, key in ((Action.SWAP, "swapTargetName"), (Action.RENAME, "objectName")):
        if isinstance(name := _unwrap(properties.get(key)), str):
            partner = objects.add((name, recorded.domain, None))
            other = partner.dataset
            if partner.hidden or other == dataset:
                return None
            # The two mirrored rows of a swap become one and the same.
            first, second = sorted((dataset, other)) if action is Action.SWAP else (dataset, other)
            return Ddl(action, first, second)
    return Ddl(Action.RESHAPE, dataset, columns=columns) if columns else None


def _changed_columns(recorded: Any, objects: Objects) -> tuple[str, ...]:
    changed: list[tuple[int, int, str]] = []
    for name, value in _as_map(recorded, objects).items():
        details = value if isinstance(value, dict) else {}
        number = object_id(_unwrap(details.get("objectId", details.get("columnId"))))
        if name == MARK and number <= 0:
            objects.marked = True
        elif name and _unwrap(details.get("subOperationType")) != "ALTER":
            changed.append((number, len(changed), name))
    return tuple(name for *_, name in sorted(changed))


def _as_map(value: Any, objects: Objects) -> dict[str, Any]:
    """The old format keys entries by name. The new one lists them, each with its name."""
    if isinstance(value, dict):
        return value
    objects.marked |= value == MARK
    entries = {}
    for entry in value if isinstance(value, list) else ():
        if isinstance(entry, dict):
            name = _unwrap(entry.get("columnName") or entry.get("objectName") or entry.get("name"))
        else:
            name = entry
        if isinstance(name, str):
            entries[name] = entry
    return entries


def _unwrap(value: Any) -> Any:
    return value.get("value") if isinstance(value, dict) else value
