"""The token in QUERY_TAG by which an attempt's statements can be found without their IDs."""

from __future__ import annotations

import hashlib
import json
from typing import Any

import msgspec

from airflow_snowlineage.store.records import AttemptKey

KEY = "snowlineage"
PLAIN_KEY = "tag"
MAX_LENGTH = 2000


def key_of(ti: Any) -> AttemptKey:
    map_index = -1 if ti.map_index is None else ti.map_index
    return AttemptKey(ti.dag_id, ti.run_id, ti.task_id, map_index, ti.try_number)


def token_of(key: AttemptKey) -> str:
    return hashlib.sha256(msgspec.json.encode(msgspec.structs.astuple(key))).hexdigest()[:32]


def with_token(own_tag: str, token: str) -> str:
    """Add the token to the user's tag. If both do not fit, the user's stays as it is."""
    own = _as_object(own_tag)
    if own is None:
        tag = _dump({PLAIN_KEY: own_tag, KEY: token})
    elif not own or KEY in own:
        tag = _dump({**own, KEY: token})
    else:
        # Spliced in, so that the user's own spelling still matches their LIKE patterns.
        tag = f"{own_tag.rstrip()[:-1]},{_dump({KEY: token})[1:]}"
    return tag if len(tag) <= MAX_LENGTH else own_tag


def _as_object(tag: str) -> dict[str, object] | None:
    try:
        value = json.loads(tag or "{}")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _dump(value: dict[str, object]) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
