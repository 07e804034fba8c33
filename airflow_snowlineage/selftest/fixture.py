"""A run's own rows as a file that can be shared, and such a file as evidence again."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from airflow_snowlineage.lineage.rows import JSON_COLUMNS
from airflow_snowlineage.selftest.assumptions import ASSUMPTIONS
from airflow_snowlineage.selftest.model import Evidence, Run, Sent
from airflow_snowlineage.settings import SELFTEST_PREFIX

_DATABASE = "DB"
_SCHEMA = f"{SELFTEST_PREFIX}0"
_IDS = ("QUERY_ID", "PARENT_QUERY_ID", "ROOT_QUERY_ID")
_KEPT = ("QUERY_START_TIME", "QUERY_TYPE", "IS_OVERWRITE", "IS_TEMPORARY")
_COUNTS = ("ROWS_INSERTED", "ROWS_UPDATED", "ROWS_DELETED")
# The values of these keys are Snowflake's words or the script's, even if a role has the same name.
_NEVER_PRIVATE = re.compile(r"columnName|\w*(Domain|Type|Kind)")
_SCRIPT_NAME = re.compile(r"[A-Z]|列 d")
_URL = re.compile(r"(\w+)://.*", re.DOTALL)


def to_lines(evidence: Evidence) -> Iterator[str]:
    """An export in JSON Lines. ``STATEMENT`` tells which of the script's each row belongs to."""
    run = evidence.run
    places = {
        sent.query_id: f"{name}/{number}"
        for name, statements in run.sent.items()
        for number, sent in enumerate(statements)
    }
    made_up: dict[object, int] = {}  # Real IDs hold the account's number.

    def number(real: object) -> int:
        return made_up.setdefault(real, len(made_up) + 1)

    for row in sorted(evidence.rows, key=lambda row: row["QUERY_START_TIME"]):
        line = {key: row[key] and f"00000000-0000-0000-0000-{number(row[key]):012}" for key in _IDS}
        line |= {key: row[key] for key in (*_KEPT, *_COUNTS)}
        line |= {key: row[key] and _disguised(json.loads(row[key]), run) for key in JSON_COLUMNS}
        line |= {f"{kind}_NAME": row.get(f"{kind}_NAME") and kind for kind in ("USER", "ROLE")}
        line["SESSION_ID"] = row["SESSION_ID"] and number(row["SESSION_ID"])
        own = places.get(row["QUERY_ID"])
        line["STATEMENT"] = own
        line["ROOT_STATEMENT"] = None if own else places.get(row["ROOT_QUERY_ID"])
        yield json.dumps(line, ensure_ascii=False, default=datetime.isoformat) + "\n"


def from_lines(lines: Iterable[str]) -> Evidence:
    """Evidence of rows alone. An assumption that needs more than rows is not tried on it."""
    rows = [json.loads(line) for line in lines]
    ids = {row["ROOT_STATEMENT"]: row["ROOT_QUERY_ID"] for row in rows}
    ids |= {row["STATEMENT"]: row["QUERY_ID"] for row in rows}
    run = Run(_DATABASE, _SCHEMA, datetime.now(UTC))
    for each in ASSUMPTIONS:
        sent = [Sent(ids.get(f"{each.name}/{number}", "")) for number in range(len(each.script))]
        if any(statement.query_id for statement in sent):
            run.sent[each.name] = sent
    for row in rows:
        row["QUERY_START_TIME"] = datetime.fromisoformat(row["QUERY_START_TIME"])
    absent = vars(Evidence(run)).keys() - {"run", "rows", "errors", "rejected"}
    return Evidence(run, rows, errors=dict.fromkeys(absent, "the file holds only rows"))


def _disguised(value: Any, run: Run) -> Any:
    if isinstance(value, list):
        return [_disguised(item, run) for item in value]
    if isinstance(value, dict):
        return {
            _disguised(key, run) if "." in key else key: (
                item if _NEVER_PRIVATE.fullmatch(key) else _disguised(item, run)
            )
            for key, item in value.items()
        }
    if not isinstance(value, str) or _SCRIPT_NAME.fullmatch(value):
        return value
    if url := _URL.fullmatch(value):
        return f"{url[1]}:///PATH"
    database, found, rest = value.partition(f".{run.schema}")
    if found and " " not in database.split('"')[0]:
        return f"{_DATABASE}.{_SCHEMA}{rest}"
    kinds = {name.upper(): kind for name, kind in run.private_names.items()}
    kinds[run.database.upper()] = _DATABASE
    names = "|".join(map(re.escape, sorted(kinds, key=len, reverse=True)))
    private = re.compile(rf"(?<![^\W_])(?:{names})(?![^\W_])", re.IGNORECASE)
    return private.sub(lambda name: kinds[name[0].upper()], value).replace(run.schema, _SCHEMA)
