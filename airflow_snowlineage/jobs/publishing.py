"""Send on what the polls have saved, then tidy the store."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from airflow.sdk import ObjectStoragePath

from airflow_snowlineage.catalog.artifacts import write_artifacts, write_whole
from airflow_snowlineage.catalog.snapshot import make_snapshot
from airflow_snowlineage.collect.prune import prune
from airflow_snowlineage.deliver.events import deliver
from airflow_snowlineage.errors import SetupError, SnowlineageError, TransientError
from airflow_snowlineage.hooks.openlineage import find_transport, job_namespace
from airflow_snowlineage.settings import SECTION, Settings
from airflow_snowlineage.store.database import Store

_CLOSE_SECONDS = 30
_SNAPSHOT_SECONDS = 3600


@dataclass
class Publication:
    """Holds counts and no names: it covers every DAG, and goes to the log of one."""

    news: list[str] = field(default_factory=list)
    faults: list[SnowlineageError] = field(default_factory=list)

    @contextmanager
    def step(self) -> Iterator[None]:
        """A step that fails does not stop the next."""
        try:
            yield
        except SnowlineageError as fault:
            self.faults.append(fault)


def publish(store: Store, settings: Settings) -> Publication:
    publication = Publication()
    with publication.step():
        publication.news.append(_send_events(store, settings))
    with publication.step():
        if settings.artifact_path:
            written = write_artifacts(store, _opened("artifact_path", settings.artifact_path))
            publication.news.append(f"Runs whose artifacts were written: {written}.")
    with publication.step():
        if pruned := prune(store, settings).queries:
            publication.news.append(f"Query records pruned: {pruned}.")
    return publication


def publish_snapshot(store: Store, settings: Settings, publication: Publication) -> None:
    """The collector's own step. The file's age says whether one is due."""
    if not settings.snapshot_path:
        return
    with publication.step():
        path = _opened("snapshot_path", settings.snapshot_path)
        if (
            store.is_sqlite
            and Path(str(path).removeprefix("file://")).resolve() == Path(str(store)).resolve()
        ):
            raise SetupError(f"[{SECTION}] snapshot_path is the store itself. Name another file.")
        try:
            if path.is_file() and time.time() - path.stat().st_mtime < _SNAPSHOT_SECONDS:
                return
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, make_snapshot(store, settings))
        except OSError as error:
            raise SetupError(
                f"Cannot write the snapshot: {error.strerror or type(error).__name__}. Set "
                f"[{SECTION}] snapshot_path to a file that this task may write."
            ) from None
        publication.news.append("A snapshot was written.")


def _send_events(store: Store, settings: Settings) -> str:
    transport = find_transport(settings)
    try:
        result = deliver(
            store, settings, transport, job_namespace(settings), tasks_only=not settings.transport
        )
    finally:
        if transport is not None:
            transport.close(_CLOSE_SECONDS)
    if result.error:
        raise TransientError(str(result))
    return str(result)


def _opened(option: str, path: str) -> Path | ObjectStoragePath:
    if "://" not in path:
        return Path(path).expanduser()
    try:
        root = ObjectStoragePath(path)
        root.fs  # noqa: B018 (a missing provider or connection shows here)
    except Exception as error:
        raise SetupError(
            f"[{SECTION}] {option} cannot be opened: {error}. Install the provider for its "
            "scheme, and name the connection in the URL, as in s3://aws_default@bucket/lineage."
        ) from None
    return root
