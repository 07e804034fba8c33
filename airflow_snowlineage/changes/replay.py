"""Plays changed SQL over production's schemas, and notes what is gone or written at the end.

Only the net effect counts: a table that is built aside and swapped in loses just the columns that
the new one lacks. A statement whose effect is not certain is noted, and never passed over.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from difflib import SequenceMatcher
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from msgspec.structs import replace
from sqlglot import exp

from airflow_snowlineage.changes import scripts
from airflow_snowlineage.changes.model import (
    GAINS_A_COLUMN,
    Alteration,
    Change,
    NewWrite,
    Note,
    Place,
    Removal,
)
from airflow_snowlineage.changes.names import Name, Warehouse, qualified
from airflow_snowlineage.changes.scripts import NAME, PART
from airflow_snowlineage.errors import NotUnderstood
from airflow_snowlineage.exports.text import UNDECODED
from airflow_snowlineage.lineage.model import (
    WHOLE,
    Column,
    Dataset,
    resolve_name,
    spell,
    spell_parts,
)
from airflow_snowlineage.lineage.sql.parsing import (
    MAX_LENGTH,
    Node,
    dataset_of,
    name_tables,
    parse,
    parse_view,
)
from airflow_snowlineage.lineage.sql.queries import Reading, read_query
from airflow_snowlineage.lineage.sql.values import (
    Relation,
    Value,
    combined,
    table_relation,
    type_kind,
)
from airflow_snowlineage.lineage.sql.writes import DML, read_dml

_RELATION = r"(?:(?:dynamic|external|iceberg|materialized) )?(?:table|view)"
_OBJECT = rf"(?P<kind>{_RELATION}|schema|database)(?: if exists)? (?P<name>{NAME})"
_NEXT_COLUMN = r" ?, ?(?:(?:drop )?column )?"
_LENGTHS = {"DATABASE": 1, "SCHEMA": 2}
_HARMLESS = re.compile(
    r"(?:begin|start)(?: transaction| work)?|commit|rollback"
    r"|(?:grant|revoke|comment|unset|show|desc|describe|put|get|list|ls|remove|rm) .*"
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
_SETTING = re.compile(
    r"(?is)set ?(?P<names>[^=]+)=.*|alter session .*(?:timezone|timestamp_type|week_|_format\b).*"
)
_VIEW = re.compile(
    r"create(?: (?:or|replace|alter|secure|local|global|recursive|materialized"
    r"|(?P<temporary>temp|temporary|volatile)))* "
    rf"view(?P<if_not_exists> if not exists)? (?P<name>{NAME})",
    re.IGNORECASE,
)
# After the pipe operator, or where a semicolon is missing.
_SECOND_STATEMENT = re.compile(
    rf"->>|(?<! or) (?:drop|alter) (?:{_RELATION}|schema|database)\b", re.I
)


class _Use(NamedTuple):
    """What a statement reads and writes, kept to be checked against what is gone."""

    place: Place
    target: Dataset | None
    sources: frozenset[Dataset]
    missing: frozenset[str]


class Effect(NamedTuple):
    """What one statement puts into one table."""

    place: Place
    relation: Relation
    rebuilds: bool = False
    """It makes the table anew, so its columns have the types of its values."""
    only_updates: bool = False

    def under(self, settings: tuple[str, ...]) -> Effect:
        rows = hash((self.relation.rows, settings))
        return self._replace(relation=self.relation._replace(rows=rows))


class Replay:
    def __init__(self, warehouse: Warehouse) -> None:
        self._before, self._types, self._renaming, self._start = warehouse
        self._tables = dict(self._before)
        self.effects: dict[Dataset, list[Effect]] = defaultdict(list)
        """Under the name that each table ends with."""
        self.lost: dict[Column, Alteration] = {}
        """The tables and columns whose data goes, and is not written again."""
        self.declared: dict[Dataset, Effect] = {}
        """The types that a CREATE TABLE lists."""
        self.recreated: dict[Dataset, Place] = {}
        self.doubts: dict[Note, str] = {}
        """What was not understood, each with its statement."""
        self._failing: list[Note] = []
        self._statement = ""
        self._relations: dict[tuple[Dataset, tuple[str, ...]], Relation] = {}
        self._gone: dict[Column, Removal] = {}
        self._defined: dict[Dataset, list[Place]] = {}
        self._created: set[Dataset] = set()
        self._origins: dict[Dataset, set[Dataset]] = defaultdict(set)
        """What each table that the change builds or moves is made from, however indirectly."""
        self._writes: dict[tuple[str, Dataset], NewWrite] = {}
        self._views: dict[Dataset, tuple[Place, Node]] = {}
        self._uses: list[_Use] = []
        self._still_used: list[tuple[Column, Dataset | None, Place]] = []
        self._place = Place("")
        self._current = self._start
        self._temporary: dict[Dataset, tuple[str, ...]] = {}

    def script(self, path: str, text: str) -> None:
        self._current, self._temporary = self._start, {}
        settings: list[re.Match[str]] = []
        for line, statement in scripts.statements(text):
            earlier = {id(own): own for every in self.effects.values() if settings for own in every}
            with self.at(Place(path, line), statement):
                self._run(scripts.with_plain_names(statement))
            if setting := _SETTING.fullmatch(statement):
                settings.append(setting)
            elif bearing := _settings_for(statement, settings):
                for every in self.effects.values():
                    every[:] = (own if id(own) in earlier else own.under(bearing) for own in every)
        for dataset in self._temporary:
            self._writes.pop((path, dataset), None)
            self.effects.pop(dataset, None)

    @contextmanager
    def at(self, place: Place, statement: str = "") -> Iterator[None]:
        """Whatever happens in the block happens here, and is noted if it is not understood."""
        self._place, self._statement = place, statement
        try:
            yield
        except NotUnderstood as reason:
            self._doubt(f"{reason}.")

    def fail(self, why: str) -> None:
        self._failing.append(Note(self._place, f"{why}."))

    def is_mild(self, note: Note) -> bool:
        """Return whether the statement was read all the same, so that its writes are known."""
        return any(own.place == note.place for effects in self.effects.values() for own in effects)

    def columns(self, dataset: Dataset) -> tuple[str, ...]:
        return self._temporary.get(dataset, self._tables.get(dataset, ()))

    def _doubt(self, text: str, place: Place | None = None) -> None:
        self.doubts[Note(place or self._place, text)] = "" if place else self._statement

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
        self.effects.pop(target, None)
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
            with self.at(place), suppress(NotUnderstood):
                self._read(query.copy(), view)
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
            tuple(sorted(self.doubts)),
            failing=tuple(dict.fromkeys(self._failing)),
        )

    def _run(self, statement: str) -> None:
        if len(statement) > MAX_LENGTH:
            raise NotUnderstood(f"the statement is over {MAX_LENGTH:,} characters long")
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
            rf"truncate(?: (?P<kind>table))?(?: if exists)? (?P<name>{NAME})": self._truncate,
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
        if re.match(r"(?i)alter ", statement):  # sqlglot takes it only before the first column.
            statement = re.sub(r"(?i)(?<=[ ,])if not exists ", "", statement)
        statement = re.sub(r"(?i)^(create (?:or replace )?)(?:local|global) ", r"\1", statement)
        if view := _VIEW.match(bare):
            name = Dataset(self._renaming(qualified(resolve_name(view["name"]), self._current)))
            return self._create_view(name, statement, view)
        tree = self._parse(statement)
        if isinstance(tree, exp.Create) and tree.kind == "TABLE":
            return self._create(tree)
        if isinstance(tree, exp.Alter) and all(
            isinstance(action, exp.ColumnDef | exp.Schema) for action in tree.actions
        ):
            return self._add_columns(tree)
        if isinstance(tree, exp.Copy) and not tree.this.find(exp.Identifier):  # An unload.
            source = tree.args["files"][0]
            tree = source if isinstance(source, exp.Query) else _all_of(source)
        if isinstance(tree, exp.Query | exp.Set):
            for query in _subqueries(tree):
                self._read(query, None)
            return None
        if isinstance(tree, exp.Copy):
            return self._copy(tree)
        if isinstance(tree, DML):
            return self._write(tree)
        raise NotUnderstood("the effect of this kind of statement is not known")

    def _parse(self, statement: str) -> Node:
        tree = parse(statement)
        name_tables(tree, lambda name: self._renaming(qualified(name, self._current)))
        return tree

    def _truncate(self, match: re.Match[str]) -> None:
        target = Dataset(self._renaming(qualified(resolve_name(match["name"]), self._current)))
        self._empty(target, "is emptied")

    def _empty(self, target: Dataset, how: str) -> None:
        self.effects[target] = [Effect(self._place, Relation((), hash("emptied")))]
        self.lose(Column(target, WHOLE), how)

    def lose(self, column: Column, how: str) -> None:
        if column.dataset in self._before and column.dataset not in self._temporary:
            self.lost[column] = Alteration(column, how, self._place, breaks=True)

    def _add_columns(self, tree: Node) -> None:
        target = dataset_of(tree.this)
        added = [own.name for own in tree.find_all(exp.ColumnDef)]
        for column in (Column(target, name) for name in added):
            if column in self._gone:
                self.lose(column, "is dropped and added again, so it loses its data")
        self.define(target, list(dict.fromkeys((*self.columns(target), *added))), "dropped")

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
        moved = {to: (self.columns(at), self._writes.get((path, at))) for at, to in moves.items()}
        for to, (columns, _) in moved.items():
            if not columns and self._before.get(to):
                raise NotUnderstood(f"the columns of what becomes {spell(to)} are not known")
        effects = {
            to: self.effects.get(at)
            or [Effect(self._place, self._relation(at))]
            * (to in self._before and at in self._before)
            for at, to in moves.items()
        }
        for at, to in moves.items():
            self._origins[to] |= {at, *self._origins[at]}
            self.drop(at, f"renamed to {spell(to)}", to)
        for to, (columns, write) in moved.items():
            self._created.add(to)
            self.define(to, columns, "not in the table that takes its place")
            if write:
                self._writes[path, to] = replace(write, target=to)
            if own := effects[to]:
                self.effects[to] = own
                self.lost.pop(Column(to, WHOLE), None)

    def _rename(self, match: re.Match[str]) -> None:
        target = Dataset(self._full_name(match, "name"))
        old, new = (qualified(resolve_name(match[key]), (), 1)[0] for key in ("old", "new"))
        how = f"renamed to {spell_parts((new,))}"
        self.define(target, [new if name == old else name for name in self.columns(target)], how)
        self._remove(Column(target, old), how)

    def _drop_columns(self, match: re.Match[str]) -> None:
        target = Dataset(self._full_name(match, "name"))
        listed = re.findall(rf"(?i)(?:^|{_NEXT_COLUMN})({PART})", match["columns"])
        names = [qualified(resolve_name(name), (), 1)[0] for name in listed]
        self.define(target, [name for name in self.columns(target) if name not in names], "dropped")
        for name in names:
            self._remove(Column(target, name), "dropped")

    def _create_view(self, target: Dataset, statement: str, header: re.Match[str]) -> None:
        if header["temporary"]:
            self._temporary[target] = ()
        elif header["if_not_exists"] and target in self._tables:
            return
        query, declared = parse_view(statement)
        # It looks in its own schema.
        name_tables(query, lambda name: self._renaming(qualified(name, target.parts[:2])))
        if target not in self._temporary:
            self._views[target] = self._place, query.copy()
        self._build(target, query, declared)

    def _create(self, tree: Node) -> None:
        target = dataset_of(tree.this)
        if tree.find(exp.TemporaryProperty):
            self._temporary[target] = ()
        elif tree.args.get("exists") and target in self._tables:
            return
        keeps_rows = bool(re.match(r"(?i)create or alter ", self._statement))
        if target in self._before and target not in self._temporary and not keeps_rows:
            self.recreated[target] = self._place
        kinds = (exp.ColumnDef, exp.Identifier)
        declared = [each for each in tree.this.expressions if isinstance(each, kinds)]
        names = [each.name for each in declared]
        model = tree.find(exp.Clone, exp.LikeProperty)
        if query := _all_of(model.this) if model else tree.expression:
            self._build(target, query, names)
            if isinstance(model, exp.LikeProperty):
                del self._writes[self._place.path, target]
                self._empty(target, "is made again, empty")
        elif names:
            _check_names(names)
            self._created.add(target)
            self.define(target, names, "no longer declared")
            if not keeps_rows:
                self._empty(target, "is made again, empty")
        else:
            raise NotUnderstood(f"the columns of {spell(target)} cannot be told")
        # A declared type wins over that of whatever fills the column.
        if typed := [own for own in declared if own.args.get("kind")]:
            columns = tuple((own.name, _declared(own.args["kind"])) for own in typed)
            self.declared[target] = Effect(self._place, Relation(columns, 0), rebuilds=True)

    def _build(
        self,
        target: Dataset,
        query: Node,
        declared: Sequence[str] = (),
        kept: Sequence[str] = (),
        dbt_node: str = "",
    ) -> None:
        _check_names(declared)
        reading = self._read(query, target)
        sources, result = reading.tables, reading.result
        self._origins[target].update(sources, *(self._origins[each] for each in sources))
        is_known = result.is_whole and not any(scripts.TEMPLATE in name for name in result.names)
        columns = declared or (result.names if is_known else ())
        self._created.add(target)
        self._add_write(target, columns, sources, frozenset(reading.names), True, dbt_node)
        if is_known and len(columns) != len(result.columns):
            self.fail(f"it names {len(columns)} columns, and selects {len(result.columns)}")
        values = (value for _, value in result.columns)
        named = result._replace(
            columns=tuple(zip(columns, values, strict=False)), is_whole=is_known
        )
        self.effects[target] = [Effect(self._place, named, rebuilds=True)]
        self._fill(target, (WHOLE, *columns))
        if not columns and target in self._before and target not in self._temporary:
            raise NotUnderstood(
                reading.doubt
                or f"the columns of {spell(target)} cannot be told, because they come from a "
                "template, or from * over a table whose columns are not on record"
            )
        self.define(target, [*columns, *kept], "no longer selected")

    def _copy(self, tree: Node) -> None:
        target, listed = dataset_of(tree.this), [own.name for own in tree.this.expressions]
        _check_names(listed)
        self._note_use(target, {target}, frozenset(listed) - set(self.columns(target)))
        if not listed:
            self._check_positions(target, frozenset())
        self._add_write(target, listed or self.columns(target), frozenset(), frozenset(), False)
        rows = hash(scripts.canonical(self._statement))
        self.effects[target].append(Effect(self._place, Relation((), rows)))
        self._fill(target, (WHOLE, *(listed or self.columns(target))))

    def _write(self, tree: Node) -> None:
        adds_rows, only_updates = bool(tree.find(exp.Insert)), isinstance(tree, exp.Update)
        is_plain_delete = isinstance(tree, exp.Delete) and not tree.args.get("where")
        reading, every = read_dml(tree, self._relation)
        self._check(reading, every[0].target)
        for target, relation, listed, counts in every:
            _check_names(listed or ())
            columns = self.columns(target)
            self._note_use(target, {target}, (listed or frozenset()) - set(columns))
            if listed is None and not relation.is_whole:
                self._check_positions(target, reading.tables)
            if counts:
                raise NotUnderstood(f"it gives {counts[0]} values for {counts[1]} columns")
            written = columns if listed is None else listed
            self._add_write(target, written, reading.tables, frozenset(reading.names), False)
            if is_plain_delete:
                self._empty(target, "is emptied")
            else:
                self.effects[target].append(Effect(self._place, relation, False, only_updates))
                self._fill(target, (*[WHOLE] * adds_rows, *written))

    def _fill(self, target: Dataset, names: Iterable[str]) -> None:
        for name in () if target in self._temporary else names:
            self.lost.pop(Column(target, name), None)

    def _check_positions(self, target: Dataset, sources: frozenset[Dataset]) -> None:
        """With no column list, a write needs as many values as its table has columns."""
        for dataset in sorted({target, *sources}):
            if len(self.columns(dataset)) != len(
                self._before.get(dataset) or self.columns(dataset)
            ):
                raise NotUnderstood(
                    f"it has no column list, and {spell(dataset)} changes its number of columns"
                )

    def _relation(self, table: Dataset) -> Relation:
        """A scratch table or a new one stands for the SQL that fills it, as a CTE would."""
        columns = self.columns(table)
        effects = self.effects.get(table) if self._is_scratch(table) else None
        if not (effects and columns and all(own.relation.is_whole for own in effects)):
            if (table, columns) not in self._relations:
                types = self._types.get(table, {})
                own = table_relation(table, {name: types.get(name, "") for name in columns})
                self._relations[table, columns] = own
            return self._relations[table, columns]
        return combined([own.relation for own in effects], columns)

    def _is_scratch(self, table: Dataset) -> bool:
        return table not in self._before or table in self._temporary

    def _read(self, query: Node, target: Dataset | None) -> Reading:
        reading = read_query(query, self._relation)
        self._check(reading, target)
        return reading

    def _check(self, reading: Reading, target: Dataset | None) -> None:
        if reading.fault:
            self.fail(reading.fault)
        templated = {name for name in reading.missing if scripts.TEMPLATE in name}
        missing = frozenset(reading.missing - templated)
        # Of a table whose columns are not known, any name may be one that the change removes.
        unlisted = {own.name for own in reading.needs if not self.columns(own.dataset)}
        known = len(self._still_used)
        self._note_use(target, reading.tables, missing | unlisted)
        if missing and len(self._still_used) == known:
            names = ", ".join(spell_parts((name,)) for name in sorted(missing))
            self._doubt(f"{names} was not found among the columns of the tables that it reads.")
        elif reading.doubt and not (missing or reading.fault):
            self._doubt(f"{reading.doubt}.")
        for table in sorted(reading.tables - self._tables.keys() - self._temporary.keys()):
            for other in self._before if Column(table, WHOLE) not in self._gone else ():
                if _is_misspelt(Column(table, WHOLE), Column(other, WHOLE)):
                    self._doubt(f"{spell(table)} is not on record, but {spell(other)} is.")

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
                self._doubt(text, self._defined[datasets[0]][0])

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
            for each in known if named not in known else ():
                if _is_misspelt(named, each):
                    text = f"{spell(named)} is not on record, but {spell(each)} is."
                    self._doubt(text, removal.place)

    def _remove(self, column: Column, how: str) -> None:
        if column.dataset not in self._temporary:
            self._gone.setdefault(column, Removal(column, how, self._place))

    def _full_name(self, match: re.Match[str], group: str) -> Name:
        length = _LENGTHS.get(match["kind"].upper(), 3)
        return self._renaming(qualified(resolve_name(match[group]), self._current, length))

    def _within(self, name: Name) -> list[Dataset]:
        if len(name) == 3:
            return [Dataset(name)]
        return [dataset for dataset in self._tables if dataset.parts[: len(name)] == name]


def _declared(data_type: Node) -> Value:
    kind = type_kind(data_type.this.name)
    # Text that is too long is refused, but a number or a time is rounded to fit its type.
    return Value(frozenset(), hash(kind if kind == "text" else data_type), kind, node=data_type)


def _settings_for(statement: str, settings: Sequence[re.Match[str]]) -> tuple[str, ...]:
    """Return the earlier SET and ALTER SESSION statements that may bear on what it writes."""
    wanted, found = set(re.findall(r"\$(\w+)", statement.upper())), []
    for own in reversed(settings):
        if not own["names"] or wanted.intersection(re.findall(r"\w+", own["names"].upper())):
            wanted.update(re.findall(r"\$(\w+)", own[0].upper()))
            found.append(scripts.canonical(own[0]))
    return tuple(found)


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
        return GAINS_A_COLUMN
    is_reordered = sorted(old) == sorted(new) and list(old) != list(new)
    return "has its columns in another order" if is_reordered else ""


def _all_of(table: Node) -> Node:
    return exp.select("*").from_(table.copy())


def _check_names(columns: Iterable[str]) -> None:
    if any(scripts.TEMPLATE in name for name in columns):
        raise NotUnderstood("a column's name comes from a template. Give its text with --var")


def _subqueries(node: Node) -> list[Node]:
    """Return the outermost queries in it, or itself."""
    nodes = node.walk(prune=lambda each: isinstance(each, exp.Query))
    return [each for each in nodes if isinstance(each, exp.Query)]
