"""Plays changed SQL over production's schemas, and notes what is gone at the end.

Only the net effect counts: a table that is built aside and swapped in loses just the columns that
the new one lacks. A statement whose effect is not certain is noted, and never passed over.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from msgspec.structs import replace
from sqlglot import exp

from airflow_snowlineage.changes import queries, scripts
from airflow_snowlineage.changes.model import (
    Change,
    NewWrite,
    Note,
    NotUnderstood,
    Place,
    Removal,
    Schemas,
)
from airflow_snowlineage.changes.names import Name, Renaming, qualified
from airflow_snowlineage.changes.queries import Node
from airflow_snowlineage.changes.scripts import NAME, PART
from airflow_snowlineage.exports.text import UNDECODED
from airflow_snowlineage.lineage.model import (
    WHOLE,
    Column,
    Dataset,
    resolve_name,
    spell,
    spell_parts,
)

_RELATION = r"(?:(?:dynamic|external|iceberg|materialized) )?(?:table|view)"
_OBJECT = rf"(?P<kind>{_RELATION}|schema|database)(?: if exists)? (?P<name>{NAME})"
_NEXT_COLUMN = r" ?, ?(?:(?:drop )?column )?"
_LENGTHS = {"DATABASE": 1, "SCHEMA": 2}
_HARMLESS = re.compile(
    r"(?:begin|start)(?: transaction| work)?|commit|rollback"
    r"|(?:grant|revoke|comment|unset|show|desc|describe|put|get|list|ls|remove|rm|truncate) .*"
    r"|set (?!.*\bselect\b).*|use (?:role|warehouse|secondary) .*"
    r"|alter (?:session|warehouse|user|role) .*"
    rf"|alter (?:{_RELATION}|schema|database|stage|file format|sequence|tag) "
    rf"(?!.*(?:\b(?:drop|rename|swap|add|suspend$)\b|{scripts.TEMPLATE})).*"
    r"|create (?:or replace )?(?:temp |temporary )?(?:stage|file format|sequence|tag) .*"
    r"|create (?:(?:transient )?(?:schema|database)|role|warehouse) .*",
    re.IGNORECASE | re.DOTALL,
)
_KEEPS_COLUMNS = re.compile(
    r"\b(?:add|drop) (?:constraint|primary key|foreign key|unique|not null|default|clustering key"
    r"|search optimization|row access policy|all row access policies|data metric function)\b",
    re.IGNORECASE,
)
# After the pipe operator, or where a semicolon is missing.
_SECOND_STATEMENT = re.compile(
    rf"->>|(?<! or) (?:drop|alter) (?:{_RELATION}|schema|database)\b", re.I
)


def of_scripts(
    files: Mapping[str, str],
    before: Schemas,
    current: Name = (),
    renaming: Renaming | None = None,
    former: Mapping[str, str] | None = None,
) -> Change:
    """What these files, by path, would change. Each starts in the ``current`` schema.

    :param former: What the changed and the deleted files held before.
    """

    def play(texts: Mapping[str, str], paths: Iterable[str]) -> Replay:
        replay = Replay(before, renaming or Renaming())
        for path in paths:
            replay.script(path, scripts.without_jinja(texts[path]), current)
        return replay

    change = play(files, play(files, files).order(list(files))).change()
    if change.not_understood:  # That statement may be what goes on writing a table.
        return change
    olds = {path: play(former, [path]).change() for path in former} if former else {}
    return replace(
        change,
        former_writes=tuple(write for old in olds.values() for write in old.writes),
        not_understood=tuple(
            Note(note.place, f"in the deleted file, {note.text}")
            for path, old in olds.items()
            if path not in files
            for note in old.not_understood
        ),
    )


class _Use(NamedTuple):
    """What a statement reads and writes, kept to be checked against what is gone."""

    place: Place
    target: Dataset | None
    sources: frozenset[Dataset]
    missing: frozenset[str]


class Replay:
    def __init__(self, before: Schemas, renaming: Renaming) -> None:
        self._before = before
        self._renaming = renaming
        self._tables = dict(before)
        self._gone: dict[Column, Removal] = {}
        self._defined: dict[Dataset, list[Place]] = {}
        self._created: set[Dataset] = set()
        self._origins: dict[Dataset, set[Dataset]] = defaultdict(set)
        """What each table that the change builds or moves is made from, however indirectly."""
        self._writes: dict[tuple[str, Dataset], NewWrite] = {}
        self._views: dict[Dataset, tuple[Place, Node]] = {}
        self._uses: list[_Use] = []
        self._still_used: list[tuple[Column, Dataset | None, Place]] = []
        self._notes: list[Note] = []
        self._place = Place("")
        self._current: Name = ()
        self._temporary: dict[Dataset, tuple[str, ...]] = {}

    def script(self, path: str, text: str, current: Name) -> None:
        self._current, self._temporary = current, {}
        for line, statement in scripts.statements(text):
            with self.at(Place(path, line)):
                self._run(scripts.with_plain_names(statement))
        for dataset in self._temporary:
            self._writes.pop((path, dataset), None)

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        """Whatever happens in the block happens here, and is noted if it is not understood."""
        self._place = place
        try:
            yield
        except NotUnderstood as reason:
            self._notes.append(Note(place, f"{reason}."))

    def dataset(self, name: Name) -> Dataset:
        return Dataset(self._renaming(qualified(name, self._current)))

    def build(
        self, target: Dataset, select: str, kept: Sequence[str] = (), dbt_node: str = ""
    ) -> None:
        """Build a table or view from a query. It keeps the ``kept`` columns too."""
        query = self._parse(select)
        if not isinstance(query, exp.Query):
            raise NotUnderstood("it is not a query")
        self._build(target, query, kept=kept, dbt_node=dbt_node)

    def check(self, select: str) -> None:
        """Note what a query uses that is gone."""
        self._read(self._parse(select), None)

    def define(self, target: Dataset, columns: Sequence[str], how: str) -> None:
        """Give a table or view these columns. ``how`` says what became of the others."""
        if target in self._temporary:
            self._temporary[target] = tuple(columns)
            return
        self._defined.setdefault(target, []).append(self._place)
        self._gone.pop(Column(target, WHOLE), None)
        for name in self._before.get(target, ()):
            if name not in columns:
                self._remove(Column(target, name), how)
        for name in columns:
            self._gone.pop(Column(target, name), None)
        self._tables[target] = tuple(columns)

    def drop(self, target: Dataset, how: str, new_name: Dataset | None = None) -> None:
        self._writes.pop((self._place.path, target), None)
        if self._temporary.pop(target, None) is None:
            self._defined.setdefault(target, []).append(self._place)
            self._tables.pop(target, None)
            self._views.pop(target, None)
            whole = Column(target, WHOLE)
            self._gone[whole] = Removal(whole, how, self._place, new_name)

    def order(self, paths: list[str]) -> list[str]:
        """Files after those that define what they read. Files that define one table keep theirs."""
        sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(paths, ()))
        definers = {
            dataset: list(dict.fromkeys(place.path for place in places))
            for dataset, places in self._defined.items()
        }
        for files in definers.values():
            for position, path in enumerate(files):
                sorter.add(path, *files[:position])
        for use in self._uses:
            for dataset in sorted(use.sources):
                if use.place.path not in (files := definers.get(dataset, [])):
                    sorter.add(use.place.path, *files)
        with suppress(CycleError):
            return list(sorter.static_order())
        return paths

    def change(self) -> Change:
        self._temporary = {}
        for view, (place, query) in self._views.items():  # A view outlives its statement.
            with self.at(place):
                self._read(query, view)
        self._note_strange_schemas()
        self._note_misspellings()
        removals = [
            removal
            for column, removal in self._gone.items()
            if (column.dataset in self._before or column.dataset not in self._created)
            and (column.name == WHOLE or Column(column.dataset, WHOLE) not in self._gone)
        ]
        removed = {removal.column for removal in removals}
        return Change(
            tuple(sorted(removals, key=lambda removal: removal.column)),
            {
                dataset: Note(places[-1], how)
                for dataset, places in self._defined.items()
                if (how := _shift(self._before.get(dataset, ()), self._tables.get(dataset, ())))
            },
            tuple(self._writes.values()),
            tuple(use for use in dict.fromkeys(self._still_used) if use[0] in removed),
            tuple(sorted(set(self._notes))),
        )

    def _run(self, statement: str) -> None:
        bare = scripts.without_strings(statement)
        if scripts.BLOCK in bare:
            raise NotUnderstood("a {% %} block decides what SQL runs. Render the file first")
        if UNDECODED.search(bare):
            raise NotUnderstood("a name has bytes that are not UTF-8. Save the file as UTF-8")
        if _SECOND_STATEMENT.search(bare):
            raise NotUnderstood("it is a block or a chain of statements, or lacks a semicolon")
        # sqlglot parses few forms of these statements, and they are simple.
        forms: dict[str, Callable[[re.Match[str]], None]] = {
            rf"use(?: (?P<kind>database|schema))? (?P<name>{NAME})": self._use,
            rf"drop {_OBJECT}(?: cascade| restrict)?": self._drop,
            rf"create or replace (?:transient )?(?=schema|database){_OBJECT}": self._drop,
            rf"alter {_OBJECT} (?P<verb>rename to|swap with) (?P<other>{NAME})": self._move,
            rf"alter {_OBJECT} rename column (?P<old>{PART}) to (?P<new>{PART})": self._rename,
            rf"alter {_OBJECT} drop(?: column)?(?: if exists)? "
            rf"(?P<columns>{PART}(?:{_NEXT_COLUMN}{PART})*)": self._drop_columns,
        }
        for pattern, handler in forms.items():
            if match := re.fullmatch(pattern, bare, re.IGNORECASE):
                return handler(match)
        if _HARMLESS.fullmatch(_KEEPS_COLUMNS.sub("", bare)):
            return None
        tree = self._parse(
            re.sub(r"(?i)^(create (?:or replace )?)(?:local|global) ", r"\1", statement)
        )
        if isinstance(tree, exp.Create) and tree.kind in {"TABLE", "VIEW"}:
            return self._create(tree)
        if isinstance(tree, exp.Alter) and all(
            isinstance(action, exp.ColumnDef | exp.Schema) for action in tree.actions
        ):
            target = queries.dataset_of(tree.this)
            added = [column.name for column in tree.find_all(exp.ColumnDef)]
            return self.define(target, [*self._columns(target), *added], "dropped")
        if isinstance(tree, exp.Copy) and not tree.this.find(exp.Identifier):  # An unload.
            source = tree.args["files"][0]
            tree = source if isinstance(source, exp.Query) else _all_of(source)
        if isinstance(tree, exp.Query | exp.Set):
            for query in queries.subqueries(tree):
                self._read(query, None)
            return None
        dml = (exp.Insert, exp.MultitableInserts, exp.Update, exp.Merge, exp.Delete, exp.Copy)
        if isinstance(tree, dml):
            return self._write(tree)
        raise NotUnderstood("the effect of this kind of statement is not known")

    def _parse(self, statement: str) -> Node:
        tree = queries.parse(statement)
        tables = list(queries.tables_in(tree))
        current = self._current
        if isinstance(tree, exp.Create) and tree.kind == "VIEW":  # It looks in its own schema.
            own = next(name for table, name in tables if table is tree.this.find(exp.Table))
            current = qualified(own, current)[:2]
        for table, name in tables:
            is_own = table is tree.this or (table.parent is tree.this and table.arg_key == "this")
            full = qualified(name, self._current if is_own else current)
            queries.set_name(table, Dataset(self._renaming(full)))
        return tree

    def _use(self, match: re.Match[str]) -> None:
        name, current, self._current = resolve_name(match["name"]), self._current, ()
        is_schema = (match["kind"] or "").upper() == "SCHEMA" or len(name) > 1
        self._current = (*qualified(name, current, 2 if is_schema else 1), "PUBLIC")[:2]

    def _drop(self, match: re.Match[str]) -> None:
        for dataset in self._within(self._full_name(match, "name")):
            self.drop(dataset, "dropped")

    def _move(self, match: re.Match[str]) -> None:
        old, new = self._full_name(match, "name"), self._full_name(match, "other")
        pairs = [(old, new), (new, old)] if match["verb"].lower() == "swap with" else [(old, new)]
        moves = {
            dataset: Dataset((*to, *dataset.parts[len(to) :]))
            for start, to in pairs
            for dataset in self._within(start)
        }
        path = self._place.path
        moved = {to: (self._columns(at), self._writes.get((path, at))) for at, to in moves.items()}
        for to, (columns, _) in moved.items():
            if not columns and self._before.get(to):
                raise NotUnderstood(f"the columns of what becomes {spell(to)} are not known")
        for at, to in moves.items():
            self._origins[to] |= {at, *self._origins[at]}
            self.drop(at, f"renamed to {spell(to)}", to)
        for to, (columns, write) in moved.items():
            self._created.add(to)
            self.define(to, columns, "not in the table that takes its place")
            if write:
                self._writes[path, to] = replace(write, target=to)

    def _rename(self, match: re.Match[str]) -> None:
        target = Dataset(self._full_name(match, "name"))
        old, new = (qualified(resolve_name(match[key]), (), 1)[0] for key in ("old", "new"))
        how = f"renamed to {spell_parts((new,))}"
        self.define(target, [new if name == old else name for name in self._columns(target)], how)
        self._remove(Column(target, old), how)

    def _drop_columns(self, match: re.Match[str]) -> None:
        target = Dataset(self._full_name(match, "name"))
        listed = re.findall(rf"(?i)(?:^|{_NEXT_COLUMN})({PART})", match["columns"])
        names = [qualified(resolve_name(name), (), 1)[0] for name in listed]
        self.define(
            target, [name for name in self._columns(target) if name not in names], "dropped"
        )
        for name in names:
            self._remove(Column(target, name), "dropped")

    def _create(self, tree: Node) -> None:
        target = queries.dataset_of(tree.this)
        if tree.find(exp.TemporaryProperty):
            self._temporary[target] = ()
        elif tree.args.get("exists") and target in self._tables:
            return
        kinds = (exp.ColumnDef, exp.Identifier)
        declared = [each.name for each in tree.this.expressions if isinstance(each, kinds)]
        if any(scripts.TEMPLATE in name for name in declared):
            raise NotUnderstood("a column's name comes from a template. Render the file first")
        model = tree.find(exp.Clone, exp.LikeProperty)
        if query := _all_of(model.this) if model else tree.expression:
            self._build(target, query, declared)
            if isinstance(model, exp.LikeProperty):
                del self._writes[self._place.path, target]
            if tree.kind == "VIEW" and target not in self._temporary:
                self._views[target] = self._place, query
        elif declared:
            self._created.add(target)
            self.define(target, declared, "no longer declared")
        else:
            raise NotUnderstood(f"the columns of {spell(target)} cannot be told")

    def _build(
        self,
        target: Dataset,
        query: Node,
        declared: Sequence[str] = (),
        kept: Sequence[str] = (),
        dbt_node: str = "",
    ) -> None:
        sources, reading = self._read(query, target)
        self._origins[target].update(sources, *(self._origins[each] for each in sources))
        columns = declared or reading.outputs
        self._created.add(target)
        self._add_write(target, columns, sources, reading.names, True, dbt_node)
        if not columns and target in self._before and target not in self._temporary:
            raise NotUnderstood(
                f"the columns of {spell(target)} cannot be told, because they come from a "
                "template, or from * over a table whose columns are not on record"
            )
        self.define(target, [*columns, *kept], "no longer selected")

    def _write(self, tree: Node) -> None:
        targets = queries.written(tree)
        sources, reading = frozenset[Dataset](), queries.Reading((), frozenset(), frozenset())
        if isinstance(tree, exp.Insert) and isinstance(query := tree.expression, exp.Query):
            if tree.ctes:
                query = exp.select("*").from_(query.subquery("SOURCE"))
                query.set("with_", tree.args["with_"])
            sources, reading = self._read(query, next(iter(targets)))
        elif isinstance(tree, exp.Insert):
            for query in queries.subqueries(tree):  # In its VALUES.
                self._read(query, next(iter(targets)))
        elif not isinstance(tree, exp.Copy):
            sources, reading = self._read(queries.as_query(tree), next(iter(targets)))
        for target, listed in targets.items():
            if any(scripts.TEMPLATE in name for name in listed or ()):
                raise NotUnderstood("a column's name comes from a template. Render the file first")
            columns = self._columns(target)
            self._note_use(target, {target}, (listed or frozenset()) - set(columns))
            if listed is None and not (
                isinstance(tree, exp.Insert) and len(reading.outputs) == len(columns)
            ):
                self._check_positions(target, sources)
            written = columns if listed is None else listed
            self._add_write(target, written, sources, reading.names, False)

    def _check_positions(self, target: Dataset, sources: frozenset[Dataset]) -> None:
        """With no column list, a write needs as many values as its table has columns."""
        for dataset in sorted({target, *sources}):
            if len(self._columns(dataset)) != len(
                self._before.get(dataset) or self._columns(dataset)
            ):
                raise NotUnderstood(
                    f"it has no column list, and {spell(dataset)} changes its number of columns"
                )

    def _read(
        self, query: Node, target: Dataset | None
    ) -> tuple[frozenset[Dataset], queries.Reading]:
        sources = frozenset(Dataset(name) for _, name in queries.tables_in(query))
        reading = queries.read(query, {source: self._columns(source) for source in sources})
        self._note_use(target, sources, reading.missing)
        return sources, reading

    def _note_use(
        self, target: Dataset | None, sources: Collection[Dataset], missing: frozenset[str]
    ) -> None:
        permanent = frozenset(sources) - self._temporary.keys()
        self._uses.append(_Use(self._place, target, permanent, missing))
        used = {Column(source, name) for source in permanent for name in {WHOLE, *missing}}
        # A scratch table or a new one loses, through a star, what its own source has lost.
        made = (each for each in sources if each not in self._before or each in self._temporary)
        for origin in set[Dataset]().union(*(self._origins[each] for each in made)):
            lost = missing.intersection(self._before.get(origin, ()))
            used.update(Column(origin, name) for name in lost and {WHOLE, *lost})
        self._still_used += [
            (each, target, self._place) for each in sorted(used) if each in self._gone
        ]

    def _add_write(
        self,
        target: Dataset,
        columns: Iterable[str],
        sources: frozenset[Dataset],
        names: frozenset[str],
        rebuilds: bool,
        dbt_node: str = "",
    ) -> None:
        path = self._place.path
        own = NewWrite(target, self._place, frozenset(columns), sources, names, rebuilds, dbt_node)
        scratch = [each for each in sources if each not in self._before or each in self._temporary]
        for dataset in (target, *scratch):
            if earlier := self._writes.get((path, dataset)):
                sources = own.sources - set(scratch) | earlier.sources
                own = replace(own, sources=sources, names=own.names | earlier.names)
                if dataset == target and not rebuilds:
                    columns = own.columns | earlier.columns
                    own = replace(own, columns=columns, rebuilds=earlier.rebuilds)
        self._writes[path, target] = own

    def _note_strange_schemas(self) -> None:
        """A CI schema that was not mapped would make every table look new, and so harmless."""
        schemas = {dataset.parts[:2] for dataset in self._before}
        strangers: dict[Name, list[Dataset]] = defaultdict(list)
        for dataset in self._defined:
            if dataset.parts[:2] not in schemas:
                strangers[dataset.parts[:2]].append(dataset)
        for schema, datasets in strangers.items():
            names = {dataset.parts[2] for dataset in datasets}
            alike = Counter(each.parts[:2] for each in self._before if each.parts[2] in names)
            text = f"nothing is on record in {spell_parts(schema)}."
            for likeliest, _ in alike.most_common(1):
                text += f" If it stands for {spell_parts(likeliest)}, give --map."
            if alike or not self._created.issuperset(datasets):
                self._notes.append(Note(self._defined[datasets[0]][0], text))

    def _note_misspellings(self) -> None:
        """Such a statement fails, and once it is mended it removes something that was not judged.

        QUOTED_IDENTIFIERS_IGNORE_CASE may even make one in the wrong case hit the other name.
        """
        for column, removal in self._gone.items():
            dataset = column.dataset
            if dataset in self._before or dataset in self._created:
                named = column
                known = [Column(dataset, n) for n in (WHOLE, *self._before.get(dataset, ()))]
            else:
                named, known = Column(dataset, WHOLE), [Column(d, WHOLE) for d in self._before]
            if named not in known:
                self._notes += (
                    Note(removal.place, f"{spell(named)} is not on record, but {spell(each)} is.")
                    for each in known
                    if _is_misspelt(named, each)
                )

    def _remove(self, column: Column, how: str) -> None:
        if column.dataset not in self._temporary:
            self._gone.setdefault(column, Removal(column, how, self._place))

    def _columns(self, dataset: Dataset) -> tuple[str, ...]:
        return self._temporary.get(dataset, self._tables.get(dataset, ()))

    def _full_name(self, match: re.Match[str], group: str) -> Name:
        length = _LENGTHS.get(match["kind"].upper(), 3)
        return self._renaming(qualified(resolve_name(match[group]), self._current, length))

    def _within(self, name: Name) -> list[Dataset]:
        if len(name) == 3:
            return [Dataset(name)]
        return [dataset for dataset in self._tables if dataset.parts[: len(name)] == name]


def _is_misspelt(typed: Column, known: Column) -> bool:
    """By its case or a letter. ORDERS_V1 and ORDERS_OLD are no misspellings of ORDERS_V2."""
    (*place, name), (*known_place, other) = (
        [part.upper() for part in (*each.dataset.parts, each.name) if part]
        for each in (typed, known)
    )
    if place != known_place or abs(len(name) - len(other)) > 1:
        return False
    is_numbered = re.sub(r"\d", "", name) == re.sub(r"\d", "", other)
    return name == other or (not is_numbered and SequenceMatcher(None, name, other).ratio() >= 0.8)


def _shift(old: Sequence[str], new: Sequence[str]) -> str:
    """What became of a table's columns, if that matters to SQL which pairs them by position."""
    if 0 < len(old) < len(new):
        return "gains a column"
    is_reordered = sorted(old) == sorted(new) and list(old) != list(new)
    return "has its columns in another order" if is_reordered else ""


def _all_of(table: Node) -> Node:
    return exp.select("*").from_(table.copy())
