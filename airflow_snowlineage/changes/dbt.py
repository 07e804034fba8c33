"""What a compiled dbt project would change. The nodes that dbt compiled are the change."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from airflow_snowlineage.changes.model import (
    Change,
    NotUnderstood,
    Place,
    Schemas,
    dbt_node,
    is_deleted,
)
from airflow_snowlineage.changes.names import Renaming
from airflow_snowlineage.changes.replay import Replay
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.exports.text import read_text
from airflow_snowlineage.lineage.model import Dataset, printable, resolve_name, spell, spell_parts
from airflow_snowlineage.lineage.usage import Reader

_Artifact = TypeVar("_Artifact")
_BUILT = {"model", "snapshot", "seed"}
_BY_QUERY = {"table", "view", "incremental", "snapshot", "dynamic_table", "materialized_view"}
_MAY_REMOVE = re.compile(r"(?i)(?<![a-z])(?:drop|rename|swap|replace\s+(?:table|view))(?![a-z])")
_COMPILING = {"compile", "build", "run", "generate"}


class _Hook(Struct):
    sql: str


class _Config(Struct):
    materialized: str = ""
    pre_hook: list[_Hook] = field(name="pre-hook", default_factory=list)
    post_hook: list[_Hook] = field(name="post-hook", default_factory=list)
    unique_key: Any = None
    check_cols: Any = None
    updated_at: Any = None
    cluster_by: Any = None
    merge_update_columns: Any = None
    snapshot_meta_column_names: dict[str, str | None] | None = None
    delimiter: str = ","
    quote_columns: bool | None = None


class _Parents(Struct):
    nodes: list[str] = []


class _Node(Struct):
    resource_type: str
    original_file_path: str
    config: _Config = field(default_factory=_Config)
    depends_on: _Parents = field(default_factory=_Parents)
    language: str = "sql"
    relation_name: str | None = None
    compiled_code: str | None = None


class _Manifest(Struct):
    nodes: dict[str, _Node]


class _Result(Struct):
    unique_id: str


class _Command(Struct):
    which: str = "compile"


class _RunResults(Struct):
    results: list[_Result]
    args: _Command = field(default_factory=_Command)


class Project:
    """The ``target`` folder that ``dbt compile`` or ``dbt build`` leaves.

    :param base: That of the project before the change.
    """

    def __init__(self, target: Path, base: Path | None = None) -> None:
        self._former = _decode(base / "manifest.json", _Manifest).nodes if base else None
        self._folder = target.resolve().parent
        self.nodes = _decode(target / "manifest.json", _Manifest).nodes
        self.selected = {id_ for id_, node in self.nodes.items() if node.compiled_code is not None}
        if not self.selected or (target / "run_results.json").exists():
            ran = _decode(target / "run_results.json", _RunResults)
            if ran.args.which not in _COMPILING:
                raise InputError(
                    printable(
                        f"{target} was last written by `dbt {ran.args.which}`, which leaves the "
                        "models out. Run `dbt compile` after it."
                    )
                )
            self.selected |= {result.unique_id for result in ran.results} & self.nodes.keys()

    def change(
        self, before: Schemas, builders: Mapping[Dataset, Reader], renaming: Renaming
    ) -> Change:
        """:param builders: Who builds each of production's tables."""
        replay = Replay(before, renaming)
        targets = _targets(self.nodes, renaming)
        built = set(targets.values())
        with replay.at(Place("dbt_project.yml")):
            if self._former is None:
                former = dict(self._built_in_production(before, builders, targets))
            else:
                former = {at: id_ for id_, at in _targets(self._former, renaming).items()}
            for dataset, id_ in former.items():
                if dataset in before and dataset not in built:
                    moved = f", which now builds {spell(targets[id_])}" if id_ in targets else ""
                    replay.drop(dataset, f"no longer built by {id_}{moved}")
        for id_ in self._in_order():
            node = self.nodes[id_]
            with replay.at(Place(node.original_file_path)):
                self._play(replay, id_, node, targets.get(id_), before)
        return replace(replay.change(), dbt_nodes={id_: id_ in self.selected for id_ in self.nodes})

    def _built_in_production(
        self, before: Schemas, builders: Mapping[Dataset, Reader], targets: Mapping[str, Dataset]
    ) -> Iterator[tuple[Dataset, str]]:
        """This project's tables, each with its node, but not developers' copies of them."""
        built = set(targets.values())
        schemas = {dataset.parts[:2] for dataset in built}
        known = {dataset.parts[:2] for dataset in before}
        ours = [builders[dataset] for dataset in built & builders.keys()]
        others = {dataset.parts[:2] for dataset in builders.keys() - built}
        if ours and not any(map(dbt_node, ours)) and others & schemas:
            raise NotUnderstood(
                "production's statements do not name their models, so a deleted or renamed model "
                "cannot be seen. Give --base"
            )
        runners = {bool(who.dag_id) or who.role for who in ours}
        for dataset, who in builders.items():
            id_ = dbt_node(who)
            if id_ not in self.nodes and not is_deleted(id_, self.nodes):
                continue
            # A schema is no longer among the project's once its last model has left it.
            new = targets.get(id_)
            has_left = new is None or (new not in before and new.parts[:2] in known)
            is_productions = (bool(who.dag_id) or who.role) in runners
            if dataset.parts[:2] in schemas or (has_left and is_productions):
                yield dataset, id_

    def _in_order(self) -> list[str]:
        parents = {id_: node.depends_on.nodes for id_, node in self.nodes.items()}
        try:
            return [
                id_ for id_ in TopologicalSorter(parents).static_order() if id_ in self.selected
            ]
        except CycleError:
            raise InputError("The dbt project's models form a cycle. Run `dbt compile`.") from None

    def _play(
        self, replay: Replay, id_: str, node: _Node, target: Dataset | None, before: Schemas
    ) -> None:
        config, code = node.config, node.compiled_code
        hooks = [hook.sql for hook in (*config.pre_hook, *config.post_hook)]
        if node.resource_type == "seed" and target:
            replay.define(target, self._header(node), "no longer in the seed")
        elif node.resource_type == "operation":
            hooks.append(code or "")
        elif node.resource_type == "test" and code:
            replay.check(code)
        elif target is None:  # An ephemeral model is already part of those that use it.
            return
        elif code is None:
            raise NotUnderstood("dbt selected it but did not compile it")
        elif node.language != "sql" or config.materialized not in _BY_QUERY:
            raise NotUnderstood("it is not a table or view built from SQL")
        else:
            kept = [name for name in before.get(target, ()) if _is_added_by_dbt(name, config)]
            replay.build(target, code, kept, id_)
            # A hook's SQL is not compiled, so any word in it may name one of the model's columns.
            words = set(re.findall(r"\w+", " ".join(hooks).upper()))
            hooked = [spell_parts((name,)) for name in before.get(target, ()) if name in words]
            if keys := [*_keys(config), *hooked]:
                replay.check(f"select {', '.join(keys)} from {spell(target)}")
        if any(map(_MAY_REMOVE.search, hooks)):
            raise NotUnderstood("a hook drops, renames or swaps something")

    def _header(self, seed: _Node) -> list[str]:
        try:
            lines = io.StringIO(read_text(self._folder / seed.original_file_path))
            names = next(csv.reader(lines, delimiter=seed.config.delimiter))
        except (InputError, OSError, ValueError, TypeError, StopIteration, csv.Error):
            raise NotUnderstood("the seed's header could not be read") from None
        return [name if seed.config.quote_columns else name.strip().upper() for name in names]


def _targets(nodes: Mapping[str, _Node], renaming: Renaming) -> dict[str, Dataset]:
    return {
        id_: Dataset(renaming(resolve_name(node.relation_name)))
        for id_, node in nodes.items()
        if node.resource_type in _BUILT and node.relation_name
    }


def _is_added_by_dbt(column: str, config: _Config) -> bool:
    renamed = {name.upper() for name in (config.snapshot_meta_column_names or {}).values() if name}
    return config.materialized == "snapshot" and (column.startswith("DBT_") or column in renamed)


def _keys(config: _Config) -> list[str]:
    """The expressions that dbt's own statements add to the model's SQL."""
    given = [config.unique_key, config.updated_at, config.check_cols]
    given += config.cluster_by, config.merge_update_columns
    listed = [key for each in given for key in (each if isinstance(each, list) else [each])]
    return [key for key in listed if isinstance(key, str) and key != "all"]


def _decode(path: Path, kind: type[_Artifact]) -> _Artifact:
    advice = "Run `dbt compile` or `dbt build`, and give its target folder."
    try:
        return msgspec.json.decode(read_text(path), type=kind)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. {advice}") from None
    except (msgspec.DecodeError, UnicodeError, RecursionError, InputError) as error:
        raise InputError(f"{path} is not as dbt writes it: {error}. {advice}") from None
