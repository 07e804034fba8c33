"""From changed SQL and DAG files to a change: what runs, with which text, and in which order."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, product
from pathlib import PurePath

from msgspec.structs import replace

from airflow_snowlineage.changes import scripts
from airflow_snowlineage.changes.compare import compared
from airflow_snowlineage.changes.dags import DagFile, read_dag_file
from airflow_snowlineage.changes.model import Change, Note, Place
from airflow_snowlineage.changes.names import Warehouse
from airflow_snowlineage.changes.replay import Replay

Texts = Mapping[str, str]
"""By path."""

_MOST_CONDITIONS = 4
# Those of Sqitch, Flyway, golang-migrate, Diesel and the like.
_UNDO_FILE = re.compile(
    r"(^|/)(revert|undo|rollbacks?|down)/|(^|/)U\d[\d._]*__[^/]*$|(^|[/._-])(down|undo|rollback)\.sql$"
)
_MARKER = rf"{scripts.TEMPLATE}_\d{{10}}"


def of_scripts(
    files: Texts, warehouse: Warehouse, former: Texts | None = None, variables: Texts | None = None
) -> Change:
    """Return what these files would change, whichever way their ``{% if %}`` blocks go.

    :param former: What the changed and the deleted files held before, if that is known.
    """
    dags, old_dags = (
        {path: read_dag_file(text) for path, text in own.items() if path.endswith(".py")}
        for own in (files, former or {})
    )
    new, old = _scripts(files, dags), _scripts(former or {}, old_dags)
    tests = {
        path: sorted(scripts.conditions(f"{new.get(path, '')};{old.get(path, '')}"))
        for path in {*new, *old}
    }
    tests = {path: own for path, own in tests.items() if len(own) <= _MOST_CONDITIONS}

    def rendered(texts: Texts, holds: tuple[bool, ...]) -> Iterator[tuple[str, str]]:
        for path, text in texts.items():
            if path in tests:
                true = [test for test, does in zip(tests[path], holds, strict=False) if does]
                text = scripts.with_branches(text, true)
            yield path, scripts.without_jinja(text, variables or {})

    changes = []
    for holds in product((True, False), repeat=max(map(len, tests.values()), default=0)):
        now, then = dict(rendered(new, holds)), dict(rendered(old, holds))
        names = _names_in_production(then.values(), warehouse)
        before = None if former is None else _play(then, warehouse, names)
        changes.append(compared(_play(now, warehouse, names), before, warehouse))
    return _with_dags(_either(changes), dags, old_dags, files, former or {})


def _scripts(files: Texts, dags: Mapping[str, DagFile]) -> Texts:
    return {
        path: dags[path].sql if path in dags else scripts.without_undo(text)
        for path, text in files.items()
        if not _UNDO_FILE.search(PurePath(path).as_posix())
    }


def _play(texts: Texts, warehouse: Warehouse, names: Mapping[str, str]) -> Replay:
    def play(paths: Iterable[str]) -> Replay:
        replay = Replay(warehouse)
        for path in paths:
            replay.script(path, re.sub(_MARKER, lambda m: names.get(m[0], m[0]), texts[path]))
        return replay

    replay = play(texts)
    order = replay.order(list(texts))
    return replay if order == list(texts) else play(order)


def _names_in_production(texts: Iterable[str], warehouse: Warehouse) -> dict[str, str]:
    """Return the text of each template in a name, where only one fits all the base's tables.

    The base branch runs in production, so the tables that it names are on record.
    """
    names = {name for text in texts for name in re.findall(r"[\w$]+(?:\.[\w$]+)+", text)}
    known = [".".join(table.parts) for table in warehouse.schemas]
    choices: dict[str, set[str]] = {}
    for name in (own.upper() for own in names if scripts.TEMPLATE in own):
        if scripts.TEMPLATE in name.rpartition(".")[2]:
            continue
        markers = re.findall(_MARKER, name)
        pattern = "(.+)".join(map(re.escape, re.split(_MARKER, name)))
        matches = [match for table in known if (match := re.fullmatch(pattern, table))]
        for position, marker in enumerate(markers if matches else (), start=1):
            found = {match[position] for match in matches}
            choices[marker] = choices.get(marker, found) & found
    return {marker: own.pop() for marker, own in choices.items() if len(own) == 1}


def _either(changes: list[Change]) -> Change:
    """Return all that any of them does."""
    merged: dict[str, object] = {}
    for name in Change.__struct_fields__:
        every = [getattr(change, name) for change in changes]
        if isinstance(every[0], tuple):
            merged[name] = tuple(dict.fromkeys(chain.from_iterable(every)))
        elif isinstance(every[0], dict):
            merged[name] = dict(chain.from_iterable(own.items() for own in every))
    return replace(changes[0], **merged)


def _with_dags(
    change: Change,
    new: Mapping[str, DagFile],
    old: Mapping[str, DagFile],
    files: Texts,
    former: Texts,
) -> Change:
    """Add the tasks that are deleted, and the SQL files that no DAG names any more."""
    notes = [Note(Place(path), "it is not valid Python.") for path in new if new[path].is_broken]
    tasks = {task for own in new.values() for task in own.tasks}
    old_tasks = {task: Place(path) for path, own in old.items() for task in own.tasks}
    # A task that is renamed, or moved to another DAG, goes on writing under another ID.
    deleted = {} if notes or tasks - old_tasks.keys() else old_tasks
    deleted = {task: place for task, place in deleted.items() if task not in tasks}
    named = {name for own in new.values() for name in own.sql_files}
    judged = {PurePath(path).name for path in former if path not in files}
    notes += (
        Note(Place(path), f"it no longer runs {name}. Delete that file too, to have this judged.")
        for path, own in old.items()
        for name in sorted(own.sql_files - named)
        if not deleted and PurePath(name).name not in judged
    )
    for path in sorted(new.keys() & old.keys()):
        now, then = new[path].parameters, old[path].parameters
        notes += (
            Note(Place(path), f"it gives its SQL another value for {name}.")
            for name in sorted(dict(now - then).keys() & dict(then - now).keys())
        )
    return replace(change, deleted_tasks=deleted, not_understood=(*change.not_understood, *notes))
