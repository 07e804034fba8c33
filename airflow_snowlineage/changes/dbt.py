"""What a compiled dbt project would change. The nodes that dbt compiled are the change."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from airflow_snowlineage.changes.compare import compared
from airflow_snowlineage.changes.model import (
    Alteration,
    Change,
    Place,
    Schemas,
    dbt_node,
    is_deleted,
)
from airflow_snowlineage.changes.names import Renaming, Warehouse
from airflow_snowlineage.changes.replay import Replay
from airflow_snowlineage.changes.scripts import canonical, statements
from airflow_snowlineage.errors import InputError, NotUnderstood
from airflow_snowlineage.exports.text import read_text
from airflow_snowlineage.lineage.model import (
    WHOLE,
    Column,
    Dataset,
    printable,
    resolve_name,
    spell,
    spell_parts,
)
from airflow_snowlineage.lineage.usage import Reader

_Artifact = TypeVar("_Artifact")
_BUILT = {"model", "snapshot", "seed"}
_BY_QUERY = {
    "table",
    "view",
    "incremental",
    "snapshot",
    "dynamic_table",
    "materialized_view",
    "interactive_table",
}
_MAY_REMOVE = re.compile(r"(?i)(?<![a-z])(?:drop|rename|swap|replace\s+(?:table|view))(?![a-z])")
_WRITES = re.compile(r"(?i)\b(?:insert|update|delete|merge|truncate)\s")
_INCREMENTAL = re.compile(r"(?s)is_incremental\(\)[^%]*%\}(.*?)\{%-?\s*endif")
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
    on_schema_change: str | None = None
    full_refresh: bool | None = None
    row_access_policy: str | None = None
    incremental_strategy: Any = None
    incremental_predicates: Any = None
    merge_exclude_columns: Any = None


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
    raw_code: str = ""
    checksum: dict[str, str] = {}


class _Macro(Struct):
    macro_sql: str = ""


class _Manifest(Struct):
    nodes: dict[str, _Node]
    macros: dict[str, _Macro] = {}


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
        former = _decode(base / "manifest.json", _Manifest) if base else None
        self._former = former.nodes if former else None
        self._folder = target.resolve().parent
        manifest = _decode(target / "manifest.json", _Manifest)
        self.nodes = manifest.nodes
        macros = former.macros.items() if former else ()
        self._macros_differ = any(manifest.macros.get(id_, own) != own for id_, own in macros)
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

    def change(self, warehouse: Warehouse, builders: Mapping[Dataset, Reader]) -> Change:
        """:param builders: Who builds each of production's tables."""
        before, replay, old = warehouse.schemas, Replay(warehouse), Replay(warehouse)
        targets = _targets(self.nodes, warehouse.renaming)
        old_targets = _targets(self._former or {}, warehouse.renaming)
        with replay.at(Place("dbt_project.yml")):
            former = {at: id_ for id_, at in old_targets.items()}
            if self._former is None:
                former = dict(self._built_in_production(before, builders, targets))
            for dataset in sorted(former.keys() & before.keys() - set(targets.values())):
                id_ = former[dataset]
                moved = f", which now builds {spell(targets[id_])}" if id_ in targets else ""
                replay.drop(dataset, f"no longer built by {id_}{moved}")

        # A node that is as it was needs reading only if a table that it reads has other columns.
        played, unchanged, edited = set(), set(), set[str]()
        others: list[Alteration] = []
        reshaped = {id_ for id_, at in targets.items() if at != old_targets.get(id_)}
        for id_ in self._in_order():
            node, target, earlier = self.nodes[id_], targets.get(id_), (self._former or {}).get(id_)
            is_same = earlier is not None and id_ not in reshaped and _is_same(node, earlier)
            if earlier and earlier.compiled_code is None:  # Its text is not all of its SQL.
                is_same &= not self._macros_differ and edited.isdisjoint(node.depends_on.nodes)
            if not is_same and node.config.materialized == "ephemeral":
                edited.add(id_)
            if earlier and target and target in before:
                others += (
                    (
                        Alteration(
                            Column(target, WHOLE), f"its rows change with its {what}", _place(node)
                        )
                        for what, own in _beyond_the_query(node).items()
                        if own != _beyond_the_query(earlier)[what]
                    )
                    if node != earlier
                    else ()
                )
            if is_same and reshaped.isdisjoint(node.depends_on.nodes):
                continue
            played.add(id_)
            with replay.at(_place(node), node.compiled_code or ""):
                self._play(replay, id_, node, target, before)
            if earlier and (is_same or earlier.compiled_code is not None):
                with old.at(_place(node), (node if is_same else earlier).compiled_code or ""):
                    self._play(old, id_, node if is_same else earlier, old_targets.get(id_), before)
            if target is None or replay.columns(target) != before.get(target):
                reshaped.add(id_)
            if target and is_same:
                unchanged.add(target)
        change = compared(replay, None if self._former is None else old, warehouse)
        nodes = {at: self.nodes[id_] for id_, at in targets.items()}
        return replace(
            change,
            alterations=tuple(_placed(own, nodes) for own in (*change.alterations, *others)),
            dbt_nodes={id_: id_ in played for id_ in self.nodes},
            unchanged=frozenset(unchanged),
            former_writes=(),
        )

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
            id_ = dbt_node(who).removesuffix("__latest_version_pointer")
            if id_ not in self.nodes and not is_deleted(id_, self.nodes):
                continue
            # A node's hooks and a test's stored failures build tables besides its own.
            if id_.partition(".")[0] not in _BUILT or targets.get(id_) in before:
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
        elif node.resource_type == "function":
            if re.search(r"(?i)\bfrom\b", code or ""):
                raise NotUnderstood("it is a function that may read a table")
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
            if config.materialized == "incremental" and not config.full_refresh:
                _merge(replay, target, before.get(target, ()), config.on_schema_change or "ignore")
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


def _merge(replay: Replay, target: Dataset, old: Sequence[str], on_schema_change: str) -> None:
    """An incremental model's table follows its columns only as far as it is told to."""
    new = replay.columns(target)
    lost, gained = [n for n in old if n not in new], [n for n in new if n not in old]
    if not old or on_schema_change == "sync_all_columns":
        return
    if on_schema_change == "append_new_columns":
        replay.define(target, [*old, *gained], "")
        for name in lost:
            replay.lose(Column(target, name), "is no longer filled")
        return
    replay.define(target, old, "")
    if differing := lost + gained * (on_schema_change == "fail"):
        replay.fail(
            f"{spell(target)} and its model differ in {', '.join(differing)}, and on_schema_change "
            f"is {on_schema_change}. Set it to sync_all_columns, or plan a full refresh"
        )


def _is_same(node: _Node, earlier: _Node) -> bool:
    """A seed's file is not in the manifest, and a base that was only parsed has no compiled SQL."""
    if node.resource_type == "seed" or node.config != earlier.config:
        return False
    if earlier.compiled_code is None:
        return bool(node.raw_code) and node.raw_code == earlier.raw_code
    return node.compiled_code == earlier.compiled_code


def _beyond_the_query(node: _Node) -> dict[str, object]:
    """Return what decides a table's rows, and may be missing from its compiled SQL."""
    config = node.config
    branches = ";".join(_INCREMENTAL.findall(node.raw_code))
    hooks = (hook.sql for hook in (*config.pre_hook, *config.post_hook))
    return {
        "seed file": node.resource_type == "seed" and node.checksum,
        "is_incremental() block": [canonical(sql) for _, sql in statements(branches)],
        "hooks": [canonical(sql) for sql in hooks if _WRITES.search(sql)],
        "way of merging": (
            *(config.materialized == "incremental", config.unique_key),
            *(config.incremental_strategy, config.incremental_predicates),
            *(config.merge_update_columns, config.merge_exclude_columns),
        ),
    }


def _place(node: _Node, word: str = "select") -> Place:
    """Return the last line of the model's own file that has the word."""
    lines = enumerate(node.raw_code.splitlines(), start=1)
    found = [n for n, line in lines if re.search(rf"(?i)\b{re.escape(word)}\b", line)]
    return Place(node.original_file_path, found[-1] if found else 1)


def _placed(alteration: Alteration, nodes: Mapping[Dataset, _Node]) -> Alteration:
    column = alteration.column
    if column.name and column.dataset in nodes:
        place = _place(nodes[column.dataset], column.name)
        return replace(alteration, place=place) if place.line > 1 else alteration
    return alteration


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
    given += re.findall(r"(?i)\bon\s*\((.*)\)", config.row_access_policy or "")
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
