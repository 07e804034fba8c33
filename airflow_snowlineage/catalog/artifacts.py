"""Write each run's lineage as a `.mmd` and a `.json` file, in a folder or in object storage."""

from __future__ import annotations

import os
from hashlib import sha256
from pathlib import Path
from typing import Any, Protocol, Self
from urllib.parse import quote

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.catalog.render import render
from airflow_snowlineage.errors import SetupError, TransientError
from airflow_snowlineage.formats.json import to_json
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import Scope
from airflow_snowlineage.store.runs import artifacts_due, mark_artifacts_written

_LONGEST_NAME = 200
"""File systems allow 255 bytes, and a run ID alone may have 250 characters."""


class Place(Protocol):
    """What ``pathlib.Path`` and Airflow's ``ObjectStoragePath`` have in common."""

    def __truediv__(self, name: str, /) -> Self: ...

    def mkdir(self, *, parents: bool, exist_ok: bool) -> Any: ...

    def write_bytes(self, data: bytes, /) -> Any: ...


def write_artifacts(store: Store, root: Place) -> int:
    """Write ``DAG/RUN.mmd`` and ``.json`` for the runs that have changed, and count them."""
    with store.reading() as conn:
        due = artifacts_due(conn)
    catalog = Catalog(store)
    for run in due:
        if run.has_lineage:
            shown = catalog.show(Scope(run.dag_id, run.run_id))
            files = {
                ".json": to_json(shown.graph, shown.coverage),
                ".mmd": render(shown, "mermaid").text,
            }
            _save(root / file_name(run.dag_id), file_name(run.run_id), files)
        with store.writing() as conn:
            mark_artifacts_written(conn, run)
    return sum(run.has_lineage for run in due)


def file_name(text: str) -> str:
    """One part of a path, whatever the text: percent-encoded, and never hidden or a parent."""
    name = quote(text, safe="")
    if name.startswith("."):
        name = "%2E" + name[1:]
    if len(name) > _LONGEST_NAME:
        name = f"{name[:_LONGEST_NAME]}-{sha256(text.encode()).hexdigest()[:16]}"
    return name


def _save(folder: Place, stem: str, files: dict[str, str]) -> None:
    # The messages reach the collector's log, which names no other DAG, so they omit the path.
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for suffix, text in files.items():
            write_whole(folder / (stem + suffix), text.encode())
    except (PermissionError, FileNotFoundError, FileExistsError, NotADirectoryError) as error:
        raise SetupError(
            f"Cannot write artifacts: {_cause(error)}. Set [snowlineage] artifact_path to a folder "
            "or a bucket that this task may write to. They stay due until then."
        ) from None
    except OSError as error:
        raise TransientError(
            f"Cannot write artifacts: {_cause(error)}. They stay due, and will be tried again."
        ) from None


def write_whole(path: Place, data: bytes) -> None:
    if not isinstance(path, Path):
        path.write_bytes(data)  # An object appears whole or not at all.
        return
    draft = path.with_name(f".snowlineage-{os.urandom(6).hex()}")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _cause(error: OSError) -> str:
    return error.strerror or type(error).__name__
