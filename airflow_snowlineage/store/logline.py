"""A report as one word in a task's log, for when the store cannot take it.

The word is compressed and in base64, so that it survives any log format's quoting and Airflow's
masking of secrets, and so that a line cut short is noticed.
"""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Callable, Iterable, Iterator

import msgspec
from msgspec.structs import replace

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.store.records import Report

MARKER = "snowlineage-report:"

_VERSION = "1"
_WORD = re.compile(MARKER + r"(\d+):([\w-]*)", re.ASCII)
_MAX_BYTES = 256 * 2**20


def to_log_line(report: Report) -> str:
    """SQL text is left out: Airflow could not mask the secrets in it."""
    queries = tuple(replace(query, sql=None) for query in report.queries)
    packed = zlib.compress(msgspec.json.encode(replace(report, queries=queries)))
    return f"{MARKER}{_VERSION}:{base64.urlsafe_b64encode(packed).decode().rstrip('=')}"


def reports_in(
    lines: Iterable[str], on_problem: Callable[[InputError], None] | None = None
) -> Iterator[Report]:
    """The reports in a log. A damaged one goes to ``on_problem``, or else is raised."""
    for number, line in enumerate(lines, start=1):
        for version, text in _WORD.findall(line):
            try:
                yield _decode(version, text, number)
            except InputError as problem:
                if on_problem is None:
                    raise
                on_problem(problem)


def _decode(version: str, text: str, line_number: int) -> Report:
    if version != _VERSION:
        raise InputError(
            f"The report on line {line_number} is in a newer format. Upgrade airflow-snowlineage."
        )
    try:
        unpacker = zlib.decompressobj()
        document = unpacker.decompress(base64.urlsafe_b64decode(text + "=="), _MAX_BYTES)
        if not unpacker.eof:
            raise ValueError("incomplete")
        return msgspec.json.decode(document, type=Report)
    except (ValueError, zlib.error, msgspec.DecodeError):
        raise InputError(
            f"The report on line {line_number} is cut short or damaged. "
            "Download the task's whole log, and load that."
        ) from None
