"""The QUERY_TAG by which an attempt's statements can be found without their IDs."""

from __future__ import annotations

import json
from typing import Any

from airflow_snowlineage.store.records import AttemptKey, name_of, token_of

KEY = "snowlineage"
TASK_KEY = "snowlineage_task"
PLAIN_KEY = "tag"
MAX_LENGTH = 2000


def key_of(ti: Any) -> AttemptKey:
    map_index = -1 if ti.map_index is None else ti.map_index
    return AttemptKey(ti.dag_id, ti.run_id, ti.task_id, map_index, ti.try_number)


def tag_for(key: AttemptKey, own_tag: str, *, named: bool) -> str:
    """The user's tag with our keys added. As room runs short the name goes, and then the token."""
    token = {KEY: token_of(key)}
    for ours in [token | {TASK_KEY: name_of(key)}] * named + [token]:
        if len(tag := with_keys(own_tag, ours)) <= MAX_LENGTH:
            return tag
    return own_tag


def with_keys(own_tag: str, ours: dict[str, str]) -> str:
    own = _as_object(own_tag)
    if own is None:
        return _dump({PLAIN_KEY: own_tag, **ours})
    if not own or KEY in own or TASK_KEY in own:
        own.pop(TASK_KEY, None)
        return _dump({**own, **ours})
    # Spliced in, so that the user's own spelling still matches their LIKE patterns.
    return f"{own_tag.rstrip()[:-1]},{_dump(dict(ours))[1:]}"


def _as_object(tag: str) -> dict[str, object] | None:
    try:
        value = json.loads(tag or "{}")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _dump(value: dict[str, object]) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
