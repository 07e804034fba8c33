"""What a query gives: each column's sources, formula and type, and what decides its rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlglot import exp

from airflow_snowlineage.lineage.formulas import ClauseKind, Derivation
from airflow_snowlineage.lineage.model import Column, Dataset, spell_parts
from airflow_snowlineage.lineage.sql.parsing import DIALECT, Node

_LARGEST_FORMULA = 120
"""In nodes. A larger part is shown by its name, since CTEs can double a formula at each step."""
_LONGEST_TEXT = 1000


@dataclass(frozen=True, eq=False, slots=True)
class Value:
    """One column of a result, or any other expression, followed down to the tables."""

    sources: frozenset[Column] | None
    """None when they are in doubt."""
    key: int
    """Equal, within one process, for formulas that differ only in form, aliases or CTEs."""
    type: str = ""
    """Such as "number" or "text", if that is certain."""
    aggregates: bool = False
    size: int = 1
    copy_of: Column | None = None
    node: Node = None
    parts: Mapping[int, Value] = field(default_factory=dict)
    """What each column in ``node`` stands for, by its ``id``."""
    choices: tuple[Value, ...] = ()
    """One for each side of a union, or each statement that writes it."""

    @property
    def derivation(self) -> Derivation:
        if self.aggregates:
            return Derivation.AGGREGATED
        is_copy = self.copy_of or (
            self.choices and all(own.derivation is Derivation.COPY for own in self.choices)
        )
        return Derivation.COPY if is_copy else Derivation.COMPUTED

    def text(self, *, with_tables: bool = False) -> str:
        """Spell the formula, with its strings and long numbers masked."""
        if self.choices:
            return " or ".join(dict.fromkeys(c.text(with_tables=with_tables) for c in self.choices))
        names = [source.name for source in self.sources or ()]
        tree = self._tree(with_tables or len(set(names)) < len(names))
        text: str = tree.unnest().sql(dialect=DIALECT, comments=False, copy=False)
        return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"

    def _tree(self, with_tables: bool) -> Node:
        if self.copy_of:
            parts = (self.copy_of.dataset.parts[-1], self.copy_of.name)
            return _word(*parts[not with_tables :])
        if self.choices or self.node is None:
            return exp.Var(this=f"({self.text()})" if self.choices else "?")
        tree = self.node.copy()
        for original, node in zip(self.node.dfs(), list(tree.dfs()), strict=True):
            part, new = self.parts.get(id(original)), _masked(node)
            if part and (
                part.size > _LARGEST_FORMULA or not (part.node or part.copy_of or part.choices)
            ):
                new = _word(node.name) if isinstance(node, exp.Column) else exp.Var(this="(…)")
            elif part:
                new = part._tree(with_tables)
                is_operand = isinstance(node.parent, exp.Binary | exp.Unary) and not isinstance(
                    node.parent, exp.Paren
                )
                if isinstance(node, exp.Query):
                    new = exp.Var(this=f"(SELECT {new.sql(dialect=DIALECT, comments=False)} …)")
                elif is_operand and isinstance(new, exp.Binary):
                    new = exp.Paren(this=new)
            if new is not None and node is tree:
                return new
            if new is not None:
                node.replace(new)
        return tree


def _word(*parts: str) -> Node:
    spelled = (spell_parts((part,)) for part in parts)
    return exp.Var(this=".".join(own if own[0] == '"' else own.lower() for own in spelled))


_UNIT = re.compile(r"(?i)(year|quarter|month|week|day|hour|minute|(milli|micro|nano)?second)s?")
_STRINGS = ("RawString", "ByteString", "HexString", "BitString", "National", "UnicodeString")


def _masked(node: Node) -> Node:
    """A literal may be a secret. A short number is seldom one, and often explains a formula."""
    is_string = type(node).__name__ in _STRINGS or (
        isinstance(node, exp.Literal) and node.is_string
    )
    if node.arg_key == "unit" and isinstance(node, exp.Var | exp.Literal):
        return None if _UNIT.fullmatch(node.name) else exp.Var(this="…")
    # sqlglot turns some strings into keys and paths. A path after a colon was never a string.
    is_key = isinstance(node.parent, exp.PropertyEQ) and node.arg_key == "this"
    is_path = isinstance(node, exp.JSONPath) and not (
        node.parent and node.parent.args.get("variant_extract")
    )
    if is_string or is_path or (is_key and isinstance(node, exp.Identifier)):
        return exp.Literal.string("…")
    if isinstance(node, exp.Literal) and len(re.sub(r"\D", "", node.name)) > 4:
        return exp.Var(this="…")
    return None


def column_value(column: Column, data_type: str = "") -> Value:
    return Value(frozenset([column]), hash(column), type_kind(data_type), copy_of=column)


def either(choices: Iterable[Value]) -> Value:
    """Return the value that is one of these, as in a union."""
    every = tuple(choices)
    if len(every) == 1:
        return every[0]
    types = {own.type for own in every}
    return Value(
        merged(own.sources for own in every),
        hash(tuple(own.key for own in every)),
        types.pop() if len(types) == 1 else "",
        any(own.aggregates for own in every),
        sum(own.size for own in every),
        choices=every,
    )


def merged(parts: Iterable[frozenset[Column] | None]) -> frozenset[Column] | None:
    every = list(parts)
    return None if None in every else frozenset().union(*filter(None, every))


class Clause(NamedTuple):
    """Something that decides which rows a query gives."""

    kind: ClauseKind
    words: str
    values: tuple[Value, ...] = ()

    def text(self) -> str:
        if self.words.startswith(("UNION", "EXCEPT", "INTERSECT")):
            return self.words
        is_join = self.kind is ClauseKind.JOIN
        listed = ", ".join(value.text(with_tables=is_join) for value in self.values)
        return f"{self.words} {listed}".strip()


class Relation(NamedTuple):
    """A table, or the result of a query."""

    columns: tuple[tuple[str, Value], ...]
    rows: int
    """Equal for queries that are sure to give the same rows, as with ``Value.key``."""
    clauses: tuple[Clause, ...] = ()
    unlisted: Dataset | None = None
    """Set for a table whose columns are not known. Any name may be one of them."""
    is_whole: bool = True
    """False if it may have more columns than these."""
    stars: frozenset[Dataset] = frozenset()
    """The tables whose new columns would become its columns."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.columns)


def table_relation(table: Dataset, columns: Mapping[str, str]) -> Relation:
    """``columns`` has each one's type, if that is known."""
    values = tuple((name, column_value(Column(table, name), own)) for name, own in columns.items())
    reads = (Clause(ClauseKind.TABLE, f"FROM {spell_parts(table.parts)}"),)
    return Relation(
        values, hash(table), reads, None if columns else table, bool(columns), frozenset([table])
    )


def combined(written: Sequence[Relation], names: Iterable[str]) -> Relation:
    """Return what a table holds after these statements have written it."""
    by_name = [dict(own.columns) for own in written]
    columns = tuple(
        (name, either([own[name] for own in by_name if name in own] or [Value(frozenset(), 0)]))
        for name in names
    )
    rows = written[0].rows if len(written) == 1 else hash(tuple(own.rows for own in written))
    return Relation(columns, rows, tuple(clause for own in written for clause in own.clauses))


_TYPES = {
    "number": "NUM DEC INT BIGINT SMALLINT TINYINT BYTEINT FLOAT DOUBLE REAL",
    "text": "TEXT VARCHAR CHAR STRING NCHAR NVARCHAR",
    "a date or time": "DATE TIME",
    "boolean": "BOOLEAN",
    "semi-structured data": "VARIANT OBJECT ARRAY MAP STRUCT",
}
_RESULTS = {
    "number": "Count CountIf Sum Avg Div Mul Mod Round Abs Length RowNumber DateDiff ToNumber",
    "text": "ToChar TimeToStr Concat ConcatWs DPipe Upper Lower Trim Initcap MD5 GroupConcat",
    "a date or time": "TsOrDsToDate StrToDate StrToTime Date CurrentDate CurrentTimestamp DateAdd "
    "DateTrunc TimestampTrunc",
    "boolean": "Boolean And Or Not",
    "semi-structured data": "ParseJSON JSONExtract ArrayAgg Array Struct",
}
_RESULT_OF = {name: kind for kind, names in _RESULTS.items() for name in names.split()}
_OF_ITS_ARGUMENT = (exp.Paren, exp.Alias, exp.Window, exp.Max, exp.Min, exp.AnyValue, exp.Neg)


def type_kind(data_type: str) -> str:
    """Types of one kind can stand in for each other, so a change within a kind breaks nothing."""
    name = data_type.upper()
    return next((k for k, starts in _TYPES.items() if name.startswith(tuple(starts.split()))), "")


def type_of(node: Node, parts: Mapping[int, Value]) -> str:
    """sqlglot's annotator guesses where it does not know, and a guess would stop a pull request."""
    if id(node) in parts:
        return parts[id(node)].type
    if isinstance(node, exp.Cast):
        return type_kind(node.to.this.name)
    if isinstance(node, exp.Literal):
        return "text" if node.is_string else "number"
    if isinstance(node, exp.Predicate):
        return "boolean"
    if isinstance(node, _OF_ITS_ARGUMENT):
        return type_of(node.this, parts)
    if isinstance(node, exp.Add | exp.Sub | exp.Coalesce):
        kinds = {type_of(own, parts) for own in node.iter_expressions()}
        is_plain = len(kinds) == 1 and (isinstance(node, exp.Coalesce) or kinds == {"number"})
        return kinds.pop() if is_plain else ""
    return _RESULT_OF.get(type(node).__name__, "")
