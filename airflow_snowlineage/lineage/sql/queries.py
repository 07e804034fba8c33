"""Follow a query down to its tables.

sqlglot's ``qualify`` expands stars, aliases and USING, and says which source each column is from.
Each column is then checked against its source, and whatever is not certain stays unknown.
"""

from __future__ import annotations

import re
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from typing import Any

from sqlglot import exp
from sqlglot.optimizer.qualify import qualify
from sqlglot.schema import MappingSchema

from airflow_snowlineage.errors import NotUnderstood
from airflow_snowlineage.lineage.formulas import ClauseKind
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset
from airflow_snowlineage.lineage.sql.parsing import DIALECT, Node, doubting, is_recursive, tables_in
from airflow_snowlineage.lineage.sql.values import (
    Clause,
    Relation,
    Value,
    column_value,
    either,
    merged,
    type_of,
)

UNNAMED = "expression "
"""Begins the name of a result column that Snowflake would name by its text."""

_WRITTEN, _SHADOWED = "is in the text", "may be an alias"
_TABLE_FUNCTIONS = {
    "EXPLODE": ("SEQ", "KEY", "PATH", "INDEX", "VALUE", "THIS"),
    "SPLIT_TO_TABLE": ("SEQ", "INDEX", "VALUE"),
    "STRTOK_SPLIT_TO_TABLE": ("SEQ", "INDEX", "VALUE"),
    "GENERATOR": (),
}
_PSEUDO_COLUMN = re.compile(r"NEXTVAL|LEVEL|METADATA\$.*")
_UNREAD_CLAUSES = ("match", "connect", "windows")
# Older versions lose columns when they expand a star with ILIKE, or one over UNION BY NAME.
_IS_OLD = tuple(map(int, version("sqlglot").split(".")[:2])) < (30, 22)


@dataclass
class Reading:
    """All that is known of one query."""

    tables: frozenset[Dataset]
    result: Relation = field(default_factory=lambda: Relation((), 0, is_whole=False))
    names: set[str] = field(default_factory=set)
    """Every column name that it reads, of whichever source."""
    needs: set[Column] = field(default_factory=set)
    """The columns without which it would fail. A whole table stands for any of its columns."""
    missing: set[str] = field(default_factory=set)
    """The names that it reads, and that no source has."""
    calls_a_table_function: bool = False
    """One of the user's own, which may read other tables."""
    doubt: str = ""
    """Why nothing is known of the result."""
    fault: str = ""
    """Why Snowflake would refuse it."""


def read_query(
    query: Node, relation_of: Callable[[Dataset], Relation], *, in_the_past: bool = False
) -> Reading:
    """Read a query whose tables have been named. The tree is changed.

    :param in_the_past: COLUMNS does not say when a column was added, so doubt whatever would have
        meant something else with fewer columns.
    """
    tables = {Dataset(name): relation_of(Dataset(name)) for _, name in tables_in(query)}
    reading = Reading(frozenset(tables))
    try:
        with doubting("the query's columns could not be resolved"):
            query = _unwrapped(query)
            written = _prepare(query, reading, tables)
            is_positional = any(map(_pairs_by_position, query.walk()))
            query = qualify(
                query,
                dialect=DIALECT,
                schema=_schema(tables),
                allow_partial_qualification=True,
                validate_qualify_columns=False,
                quote_identifiers=False,
            )
            reader = _Reader(reading, tables, in_the_past)
            result = reader.query(query, ChainMap(), None)
            if in_the_past and is_positional and reader.has_star_over_a_table:
                raise NotUnderstood("a star's columns are paired by position")
    except NotUnderstood as reason:
        reading.doubt = str(reason)
        reading.needs |= {Column(table, WHOLE) for table in tables}
        aliases = {node.alias for node in query.find_all(exp.Alias)}
        known = Counter(name for relation in tables.values() for name in relation.names)
        keys = {k.name for join in query.find_all(exp.Join) for k in join.args.get("using") or ()}
        if all(relation.is_whole for relation in tables.values()):
            reading.missing |= reading.names - known.keys() - aliases
            reading.missing |= {key for key in keys - aliases if known[key] < min(2, len(tables))}
        return reading
    reading.result = result
    for _, value in result.columns:
        reader.need(value)
    for name in written:  # Expanding a star passes over a name that no table has.
        owners = [Column(table, name) for table, own in tables.items() if name in own.names]
        reading.needs.update(owners)
        if not owners and name not in reader.offered and all(t.is_whole for t in tables.values()):
            reading.missing.add(name)
            reading.result = result._replace(is_whole=False)
    return reading


def _unwrapped(query: Node) -> Node:
    while isinstance(query, exp.Subquery) and not any(map(query.args.get, _OF_A_QUERY)):
        query = query.this
    return query.pop() if query.parent else query


_OF_A_QUERY = ("with_", "order", "limit", "pivots")


def _prepare(query: Node, reading: Reading, tables: dict[Dataset, Relation]) -> set[str]:
    """Mark what the text itself says, before stars are expanded. Return the names in stars."""
    in_stars: set[str] = set()
    nodes = list(query.walk())
    for node in nodes:
        if isinstance(node, exp.Column | exp.Coalesce):
            node.meta[_WRITTEN] = True
        if isinstance(node, exp.Column):
            node.set("catalog", None)
            node.set("db", None)
            reading.names.update({node.name} - {"*", ""})
        elif isinstance(node, exp.Star):
            in_stars.update(column.name for column in node.find_all(exp.Column))
            in_stars.update(own.alias for own in node.args.get("replace") or ())
        elif isinstance(node, exp.Join):
            reading.names.update(key.name for key in node.args.get("using") or ())
            if node.method == "NATURAL":
                reading.needs |= {Column(table, WHOLE) for table in tables}
        elif isinstance(node, exp.Lateral | exp.TableFromRows) and isinstance(node.this, exp.Func):
            columns = _TABLE_FUNCTIONS.get(_function_name(node.this))
            reading.calls_a_table_function |= columns is None
            _name_columns(node, columns or ())
        elif isinstance(node, exp.Values):
            _name_columns(
                node, [f"COLUMN{n + 1}" for n in range(len(node.expressions[0].expressions))]
            )
    for select in (node for node in nodes if isinstance(node, exp.Select)):
        _prepare_select(select)
    stars = [node for node in nodes if isinstance(node, exp.Star)]
    is_by_name = any(node.args.get("by_name") for node in nodes)
    if _IS_OLD and any(is_by_name or star.args.get("ilike") for star in stars):
        raise NotUnderstood(
            "this version of sqlglot cannot expand that star. Install 30.22 or later"
        )
    return in_stars


def _name_columns(source: Node, names: Iterable[str]) -> None:
    alias = source.args.get("alias") or exp.TableAlias()
    alias.set("this", alias.this or exp.to_identifier(f"SOURCE{id(source)}"))
    alias.set("columns", alias.columns or [exp.to_identifier(name) for name in names])
    source.set("alias", alias)


def _prepare_select(select: Node) -> None:
    starred = [item for item in select.expressions if item.is_star]
    select.meta["stars"] = [item.text("table") for item in starred]
    aliases: set[str] = set()
    for item in list(select.expressions):
        for column in item.find_all(exp.Column) if aliases else ():
            column.meta[_SHADOWED] = not column.table and column.name in aliases
        if isinstance(item, exp.Alias):
            is_same = isinstance(item.this, exp.Column) and item.this.name == item.alias
            aliases.update(() if is_same else [item.alias])
        elif not (isinstance(item, exp.Column) or item.is_star):
            # sqlglot would call ``x::int`` X, and ``v:x`` too. Snowflake names them by their text.
            name = exp.to_identifier(f"{UNNAMED}{item.index}", quoted=True)
            item.replace(alias := exp.Alias(alias=name))
            alias.set("this", item)


def _pairs_by_position(node: Node) -> bool:
    if isinstance(node, exp.TableAlias):
        return bool(node.columns) and isinstance(node.parent, exp.Subquery | exp.CTE | exp.Table)
    return isinstance(node, exp.SetOperation) and not node.args.get("by_name")


def _schema(tables: dict[Dataset, Relation]) -> MappingSchema:
    nested: dict[str, Any] = {}
    for table, relation in tables.items():
        if relation.is_whole:
            database, schema, name = table.parts
            columns = dict.fromkeys(relation.names, "VARIANT")
            nested.setdefault(database, {}).setdefault(schema, {})[name] = columns
    return MappingSchema(nested, dialect=DIALECT, normalize=False)


def _function_name(call: Node) -> str:
    return str(call.name.upper() if isinstance(call, exp.Anonymous) else call.sql_name())


_Ctes = ChainMap[str, Relation]


@dataclass
class _Scope:
    """The sources that one SELECT can see."""

    ctes: _Ctes
    outer: _Scope | None
    sources: dict[str, Relation] = field(default_factory=dict)
    results: dict[str, Value] = field(default_factory=dict)
    sides: set[str] = field(default_factory=set)
    """LEFT, RIGHT or FULL, for each outer join."""
    padded: set[str] = field(default_factory=set)
    """The sources that an outer join may fill with nulls."""
    steps: int = 0
    """How many clauses have chosen the rows that its windows see."""


class _Reader:
    def __init__(
        self, reading: Reading, tables: dict[Dataset, Relation], in_the_past: bool
    ) -> None:
        self._reading, self._tables, self._in_the_past = reading, tables, in_the_past
        self.has_star_over_a_table = False
        self.offered: set[str] = set()

    def need(self, value: Value) -> None:
        whole = (Column(table, WHOLE) for table in self._tables)
        self._reading.needs.update(whole if value.sources is None else value.sources)

    def query(self, node: Node, ctes: _Ctes, outer: _Scope | None) -> Relation:
        ctes = ctes.new_child()
        for cte in node.args["with_"].expressions if node.args.get("with_") else ():
            ctes[cte.alias] = self._cte(cte, ctes, outer)
        scope = _Scope(ctes, outer)
        if isinstance(node, exp.Select):
            relation = self._select(node, scope)
        elif isinstance(node, exp.SetOperation):
            sides = (self.query(side, ctes, outer) for side in (node.this, node.expression))
            relation = self._combine(node, *sides)
        elif isinstance(node, exp.Subquery):
            relation = self.query(node.this, ctes, outer)
        else:
            raise NotUnderstood("the query's columns could not be resolved")
        scope.results = dict(relation.columns)
        self.offered.update(relation.names)
        order = node.args["order"].expressions if node.args.get("order") else ()
        keys = tuple(self.value(own, scope) for own in order)
        if limit := node.args.get("limit"):
            ends = tuple(self._key(own, {}) for own in (limit, node.args.get("offset")))
            clause = Clause(ClauseKind.LIMIT, "LIMIT" + " by" * bool(keys), keys)
            relation = _decided(relation, [clause], (ends, *(own.key for own in keys)))
        return relation

    def _cte(self, cte: Node, ctes: _Ctes, outer: _Scope | None) -> Relation:
        if not is_recursive(cte):
            return self._renamed(self.query(cte.this, ctes, outer), cte)
        union = cte.this.unnest()
        anchor = relation = self._renamed(self.query(union.this, ctes, outer), cte)
        for _ in range(len(anchor.columns) + 1):  # Each step can move a source on by one column.
            step = self.query(union.expression, ctes.new_child({cte.alias: relation}), outer)
            before, relation = relation, self._combine(union, anchor, step)
            if [v.sources for _, v in before.columns] == [v.sources for _, v in relation.columns]:
                break
        return relation

    def _combine(self, node: Node, left: Relation, right: Relation) -> Relation:
        if not (left.is_whole and right.is_whole):
            raise NotUnderstood(
                "a side of a union selects * from a table whose columns are unknown"
            )
        if node.args.get("by_name"):
            every = (*left.columns, *right.columns)
            columns = tuple(
                (name, either(value for own, value in every if own == name)) for name in dict(every)
            )
        elif len(left.columns) != len(right.columns):
            self._reading.fault = (
                f"the sides of a union have {len(left.columns)} and {len(right.columns)} columns"
            )
            raise NotUnderstood(self._reading.fault)
        else:
            pairs = zip(left.columns, right.columns, strict=True)
            columns = tuple((name, either([a, b])) for (name, a), (_, b) in pairs)
        for _, value in columns:
            self.need(value)
        is_union = isinstance(node, exp.Union)
        compared = tuple(v for _, v in columns) if node.args.get("distinct") else ()
        words = node.key.upper() + " ALL" * (not compared)
        clause = Clause(ClauseKind.GROUP if is_union else ClauseKind.FILTER, words, compared)
        # The right side of EXCEPT or INTERSECT only chooses among the left side's rows.
        both = left._replace(
            columns=columns if is_union else left.columns,
            clauses=left.clauses + right.clauses,
            stars=left.stars | right.stars,
        )
        return _decided(both, [clause], right.rows)

    def _select(self, node: Node, scope: _Scope) -> Relation:
        if any(map(node.args.get, _UNREAD_CLAUSES)):
            raise NotUnderstood("MATCH_RECOGNIZE, CONNECT BY and WINDOW are not read")
        relation = self._from(node, scope)
        earlier = (*_conjuncts(node, "where"), *_conjuncts(node, "having"))
        scope.steps = len(relation.clauses) + len(earlier) + bool(node.args.get("group"))
        items = [item for item in node.expressions if not item.is_star]
        columns = tuple((item.alias_or_name, self.value(item, scope)) for item in items)
        scope.results = dict(columns)
        starred = [
            source
            for alias, source in scope.sources.items()
            if {"", alias} & {*node.meta.get("stars", ())}
        ]
        stars = frozenset[Dataset]().union(*(source.stars for source in starred))
        self.has_star_over_a_table |= bool(stars)
        is_whole = len(items) == len(node.expressions)
        unlisted = None
        if not is_whole and len(starred) == 1 and len(node.expressions) == 1:
            is_plain = not any((node.expressions[0].find(exp.Star)).args.values())
            unlisted = starred[0].unlisted if is_plain else None
        relation = relation._replace(
            columns=columns, unlisted=unlisted, is_whole=is_whole, stars=stars
        )

        clauses = self._conditions(node, "where", scope)
        plain = [(item, value) for item, (_, value) in zip(items, columns, strict=True)]
        if group := node.args.get("group"):
            listed = (self.value(own, scope) for own in group.iter_expressions())
            every = (
                v for item, v in plain if not _has_aggregate(item) and v.sources != frozenset()
            )
            keys = tuple(every if group.args.get("all") else listed)
            clauses.append(Clause(ClauseKind.GROUP, "GROUP BY", keys))
        elif any(_has_aggregate(item) for item in items):
            clauses.append(Clause(ClauseKind.GROUP, "GROUP BY ()"))
        clauses += self._conditions(node, "having", scope) + self._conditions(
            node, "qualify", scope
        )
        if node.args.get("distinct"):
            clauses.append(Clause(ClauseKind.GROUP, "DISTINCT", tuple(v for _, v in columns)))
        if sample := node.args.get("sample"):
            relation = _decided(
                relation, [Clause(ClauseKind.LIMIT, "SAMPLE")], self._key(sample, {})
            )
        for value in (own for clause in clauses for own in clause.values):
            self.need(value)
        return _decided(relation, clauses)

    def _conditions(self, node: Node, word: str, scope: _Scope) -> list[Clause]:
        """Return one for each side of an AND, so that their order does not matter."""
        values = [self.value(part, scope) for part in _conjuncts(node, word)]
        return [Clause(ClauseKind.FILTER, word.upper(), (value,)) for value in values]

    def _from(self, node: Node, scope: _Scope) -> Relation:
        relation = Relation((), 0)
        if clause := node.args.get("from_"):
            relation = self._source(clause.this, scope)
        for lateral in node.args.get("laterals") or ():
            relation = _decided(relation, [], self._source(lateral, scope).rows)
        return self._joined(relation, node, scope)

    def _joined(self, relation: Relation, node: Node, scope: _Scope) -> Relation:
        for join in node.args.get("joins") or ():
            left = set(scope.sources)
            other = self._source(join.this, scope)
            scope.sides.add(join.side)
            on = [join.args.get(key) for key in ("on", "match_condition")]
            on += (exp.column(key.name) for key in join.args.get("using") or ())
            keys = tuple(self.value(own, scope) for own in on if own)
            for value in keys:
                self.need(value)
            scope.padded |= left if join.side in ("RIGHT", "FULL") else set()
            scope.padded |= scope.sources.keys() - left if join.side in ("LEFT", "FULL") else set()
            words = " ".join(filter(None, (join.method, join.side, "JOIN", "ON" * bool(keys))))
            both = relation._replace(clauses=relation.clauses + other.clauses)
            relation = _decided(both, [Clause(ClauseKind.JOIN, words, keys)], other.rows)
        return relation

    def _source(self, node: Node, scope: _Scope) -> Relation:
        """Add a source to the scope, and return it."""
        inner = node.this if isinstance(node, exp.Subquery | exp.Lateral) else None
        if isinstance(inner, exp.Table) or (
            isinstance(inner, exp.Subquery) and inner.args.get("joins")
        ):
            return self._joined(self._source(inner, scope), node, scope)  # A join in brackets.
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            name = Dataset((node.catalog, node.db, node.name))
            relation = self._tables[name] if node.db else scope.ctes[node.name]
        elif isinstance(inner, exp.Query):
            is_lateral = isinstance(node, exp.Lateral)
            relation = self.query(inner, scope.ctes, scope if is_lateral else scope.outer)
        else:
            relation = self._function(node, scope)
        relation = self._renamed(relation, inner if inner and not node.alias else node)
        if extras := [
            self._key(own, {})
            for key in ("when", "sample", "changes")
            if (own := node.args.get(key))
        ]:
            relation = _decided(relation, [Clause(ClauseKind.LIMIT, "AT or SAMPLE")], tuple(extras))
        alias = node.alias or (inner.alias if isinstance(inner, exp.Subquery) else "")
        for pivot in node.args.get("pivots") or ():
            relation = self._pivot(pivot, _Scope(scope.ctes, None, {alias: relation}), relation)
            scope.sources[pivot.alias or alias] = relation
        if not node.args.get("pivots"):
            scope.sources[alias] = relation
        return self._joined(relation, node, scope)

    def _function(self, node: Node, scope: _Scope) -> Relation:
        """Return the rows of VALUES, a stage or a table function, made from its arguments."""
        is_call = isinstance(node.this, exp.Func)
        given = self.value(node.this, scope) if is_call else Value(frozenset(), self._key(node, {}))
        names = node.alias_column_names
        is_known = not is_call or _function_name(node.this) in _TABLE_FUNCTIONS
        columns = tuple(
            (
                name,
                replace(
                    given, key=hash((given.key, n)), sources=given.sources if is_known else None
                ),
            )
            for n, name in enumerate(names)
        )
        clauses = (Clause(ClauseKind.JOIN, "LATERAL", (given,)),) * is_call
        return Relation(columns, given.key, clauses, is_whole=is_known and bool(names or is_call))

    def _pivot(self, pivot: Node, scope: _Scope, source: Relation) -> Relation:
        [choice] = pivot.args["fields"]
        listed = [
            own.this if isinstance(own, exp.PivotAlias) else own for own in choice.expressions
        ]
        if pivot.args.get("unpivot"):
            [name] = (own.name for own in pivot.expressions)
            used = {own.name for own in listed}
            values = [self._named(own.name, scope) for own in listed]
            labels = tuple(own.alias_or_name for own in choice.expressions)
            label = Value(frozenset(), hash(labels), "text")
            new = [(choice.this.name, label), (name, either(values))]
        else:
            used = {own.name for own in pivot.find_all(exp.Column)}
            values = [self._named(choice.this.name, scope)]
            [total] = (self.value(own, scope) for own in pivot.expressions)
            names = [own.name for own in pivot.args.get("columns") or ()]
            if len(names) != len(listed) or pivot.find(exp.PivotAny, exp.Query):
                raise NotUnderstood("the columns of a PIVOT depend on the data")
            default = pivot.args.get("default_on_null")
            keys = (hash((total.key, self._key([own, default], {}))) for own in listed)
            new = [(name, replace(total, key=key)) for name, key in zip(names, keys, strict=True)]
            values += (value for name, value in source.columns if name not in used)
        for value in values:
            self.need(value)
        kept = [column for column in source.columns if column[0] not in used]
        pivoted = source._replace(columns=(*kept, *new), unlisted=None)
        words = "UNPIVOT" if pivot.args.get("unpivot") else "PIVOT"
        clause = Clause(ClauseKind.GROUP, words, tuple(values))
        return self._renamed(_decided(pivoted, [clause], pivot.args.get("include_nulls")), pivot)

    def _renamed(self, relation: Relation, node: Node) -> Relation:
        names = node.alias_column_names
        if not names or tuple(names) == relation.names:
            return relation
        if not relation.is_whole or len(names) > len(relation.columns):
            raise NotUnderstood("a list of column names does not fit its query")
        every = (*names, *relation.names[len(names) :])
        columns = tuple(zip(every, (value for _, value in relation.columns), strict=True))
        return relation._replace(columns=columns)

    # Expressions

    def value(self, node: Node, scope: _Scope) -> Value:
        while isinstance(node, exp.Alias | exp.Paren):
            node = node.this
        parts: dict[int, Value] = {}
        is_certain, has_window, size = True, False, 0
        for each in node.dfs(prune=lambda own: id(own) in parts):
            size += 1
            has_window |= isinstance(each, exp.Window)
            if part := self._part(each, scope):
                parts[id(each)] = part
            elif isinstance(each, exp.Star | exp.Parameter | exp.Columns):
                is_variable = isinstance(each, exp.Parameter) and not each.name.isdigit()
                is_certain &= is_variable or isinstance(each.parent, exp.Count)
        if id(node) in parts and not isinstance(node, exp.Query):
            return parts[id(node)]
        key = self._key(node, parts)
        if has_window:
            key = hash((key, scope.steps))
        if not is_certain:  # It reads columns that it does not name.
            key = hash((key, *(v.key for own in scope.sources.values() for _, v in own.columns)))
        value = Value(
            merged(part.sources for part in parts.values()) if is_certain else None,
            key,
            type_of(node, parts),
            _has_aggregate(node) or any(part.aggregates for part in parts.values()),
            size + sum(part.size for part in parts.values()),
            node=node,
            parts=parts,
        )
        if not is_certain:
            self.need(value)
        return value

    def _part(self, node: Node, scope: _Scope) -> Value | None:
        """Return the value of a node that stands for something outside its expression."""
        if isinstance(node, exp.Column) and isinstance(node.this, exp.Identifier):
            value = self._named(node.name, scope, node.table)
            if node.meta.get(_WRITTEN):
                self.need(value)
            is_doubtful = self._in_the_past and node.meta.get(_SHADOWED)
            return replace(value, sources=None) if is_doubtful else value
        if isinstance(node, exp.Query):
            relation = self.query(node, scope.ctes, scope)
            values = [value for _, value in relation.columns]
            if isinstance(node.parent, exp.Exists):
                values = [Value(frozenset(), 0)]
            is_known = relation.is_whole or isinstance(node.parent, exp.Exists)
            value = either(values) if is_known else Value(None, 0)
            deciding = [own for clause in relation.clauses for own in clause.values]
            parts = {id(own): own for own in deciding}
            return replace(
                value, key=hash((value.key, relation.rows)), parts={**parts, **value.parts}
            )
        is_using = isinstance(node, exp.Coalesce) and not node.meta.get(_WRITTEN)
        if is_using and not scope.sides & {"RIGHT", "FULL"}:
            return self.value(node.this, scope)  # The key of USING is the left side's.
        return None

    def _named(self, name: str, scope: _Scope, table: str = "") -> Value:
        self._reading.names.add(name)
        for depth, visible in enumerate(_outwards(scope)):
            sources = {a: own for a, own in visible.sources.items() if table in ("", a)}
            found = [(a, v) for a, own in sources.items() for n, v in own.columns if n == name]
            unsure = {alias: own for alias, own in sources.items() if not own.is_whole}
            if not (found or table) and name in visible.results:
                return visible.results[name]
            if not found and len(unsure) == 1:
                [(alias, only)] = unsure.items()
                is_only = table or visible.outer is None
                if only.unlisted and is_only:
                    found = [(alias, column_value(Column(only.unlisted, name)))]
            if len(found) == 1:
                [(alias, value)] = found
                # The same table twice, as in a self-join, is told apart by its place.
                alike = [a for a, own in visible.sources.items() if _overlap(own, sources[alias])]
                # COALESCE(x, 0) gives another result before an outer join than after it.
                place = depth, alike.index(alias), alias in visible.padded and _hides_null(value)
                return replace(value, key=hash((value.key, place))) if any(place) else value
            if found or unsure:
                return Value(None, hash(name))
            if table and sources:
                break
        if _PSEUDO_COLUMN.fullmatch(name):
            return Value(frozenset(), hash((table, name)))
        self._reading.missing.add(name)
        return Value(None, hash(name), node=exp.Var(this=name.lower()))

    def _key(self, node: Node, parts: dict[int, Value]) -> int:
        if isinstance(node, list):
            return hash(tuple(self._key(own, parts) for own in node))
        if not hasattr(node, "args"):
            return hash(str(node))
        if id(node) in parts:
            return parts[id(node)].key
        if isinstance(node, exp.Paren | exp.Alias):
            return self._key(node.this, parts)
        if isinstance(node, exp.Anonymous | exp.Var | exp.Identifier):
            name = node.name if isinstance(node, exp.Identifier) else node.name.upper()
            return hash((name, self._key(node.expressions, parts)))
        given = (
            (key, own) for key, own in sorted(node.args.items()) if own not in (None, False, [])
        )
        keys = [(key, self._key(own, parts)) for key, own in given if key not in _ONLY_FORM]
        if isinstance(node, exp.EQ | exp.NEQ):
            return hash((node.key, frozenset(key for _, key in keys)))
        return hash((node.key, *keys))


_ONLY_FORM = {"alias", "is_nvl", "is_null"}


def _outwards(scope: _Scope | None) -> Iterator[_Scope]:
    while scope:
        yield scope
        scope = scope.outer


def _conjuncts(node: Node, word: str) -> list[Node]:
    if not (clause := node.args.get(word)):
        return []
    condition = clause.this.unnest()
    return list(condition.flatten()) if isinstance(condition, exp.And) else [condition]


def _overlap(one: Relation, other: Relation) -> bool:
    tables = {own for own in one.clauses if own.kind is ClauseKind.TABLE}
    return one is other or one.rows == other.rows or not tables.isdisjoint(other.clauses)


_KEEP_NULL = (
    *(exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Neg, exp.Round, exp.Paren, exp.Literal),
    *(exp.Cast, exp.DataType, exp.DataTypeParam, exp.Lower, exp.Upper, exp.Trim),
    *(exp.Column, exp.Identifier),
)


def _hides_null(value: Value) -> bool:
    """Return whether a formula may give something when all of its columns are null."""
    if value.node is None or value.aggregates:
        return False
    is_plain = value.size < 100 and all(isinstance(own, _KEEP_NULL) for own in value.node.walk())
    return not (is_plain and value.parts) or any(map(_hides_null, value.parts.values()))


def _has_aggregate(node: Node) -> bool:
    """One in a window or a subquery does not group the query's own rows."""
    nodes = node.dfs(prune=lambda own: isinstance(own, exp.Query))
    return any(isinstance(own, exp.AggFunc) and not _is_windowed(own) for own in nodes)


def _is_windowed(call: Node) -> bool:
    while isinstance(call.parent, exp.IgnoreNulls | exp.RespectNulls | exp.WithinGroup):
        call = call.parent
    return isinstance(call.parent, exp.Window) and call.arg_key == "this"


def _decided(relation: Relation, clauses: Sequence[Clause], more: object = None) -> Relation:
    """Return the relation with more that decides its rows."""
    if not clauses and more is None:
        return relation
    keys = Counter((c.words, frozenset(value.key for value in c.values)) for c in clauses)
    rows = hash((relation.rows, frozenset(keys.items()), more))
    every = tuple(dict.fromkeys((*relation.clauses, *clauses)))
    return relation._replace(rows=rows, clauses=every)


def deciding_columns(clauses: Iterable[Clause]) -> frozenset[Column] | None:
    """Return the columns that the clauses read, those in their subqueries too."""
    seen: dict[int, Value] = {}
    waiting = [value for clause in clauses for value in clause.values]
    while waiting:
        if id(value := waiting.pop()) not in seen:
            seen[id(value)] = value
            waiting += (*value.parts.values(), *value.choices)
    return merged(value.sources for value in seen.values())
