"""From text to sqlglot's tree, with each name as Snowflake would resolve it."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

from sqlglot import exp
from sqlglot.dialects import Snowflake
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.tokens import Token, TokenType  # type: ignore[attr-defined]

from airflow_snowlineage.errors import NotUnderstood
from airflow_snowlineage.lineage.model import Dataset

Node = Any
"""A node of sqlglot's tree, whose base class differs between versions."""
Name = tuple[str, ...]

MAX_LENGTH = 500_000
"""A longer statement is not read, since that would take many seconds."""
DIALECT = Snowflake()


class View(NamedTuple):
    query: Node
    columns: tuple[str, ...]
    """Those that its header lists."""


@contextmanager
def doubting(what: str) -> Iterator[None]:
    """Turn whatever sqlglot raises into a reason. It also logs SQL, which can hold secrets."""
    logger = logging.getLogger("sqlglot")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    except NotUnderstood:
        raise
    except Exception:
        raise NotUnderstood(what) from None
    finally:
        logger.disabled = was_disabled


def parse(statement: str) -> Node:
    return _parse(_tokens(statement), statement)


def parse_view(definition: str) -> View:
    """Read only the query and the names in the header, whose other clauses sqlglot may not know."""
    view = _parse_view(definition)
    return View(view.query.copy(), view.columns)


@lru_cache(maxsize=256)
def _parse_view(definition: str) -> View:
    tokens, header, depth = _tokens(definition), [], 0
    if tokens and tokens[0].token_type is TokenType.CREATE:
        for token in tokens:
            depth += _DEPTH.get(token.token_type, 0)
            if not depth and token.token_type is TokenType.ALIAS:
                break
            header.append((depth, token))
    query = _parse(tokens[len(header) + bool(header) :], definition)
    if not isinstance(query, exp.Query):
        raise NotUnderstood("it is not a query")
    columns = tuple(_listed_columns(header))
    words = [token.text.upper() for _, token in header]
    if "RECURSIVE" in words[:8] and "(" in words:
        name = exp.to_identifier(_name(header[words.index("(") - 1][1]), quoted=True)
        names = [exp.to_identifier(column, quoted=True) for column in columns]
        cte = exp.CTE(this=query.unnest(), alias=exp.TableAlias(this=name, columns=names))
        query = exp.select("*").from_(exp.Table(this=name.copy()))
        query.set("with_", exp.With(expressions=[cte], recursive=True))
    return View(query, columns)


_DEPTH = {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}
_BEFORE_OTHER_LISTS = {"BY", "CLUSTER BY", "ON", "TAG", "KEY", "CONTACT"}


def _listed_columns(header: list[tuple[int, Token]]) -> Iterator[str]:
    """The list of columns is in the first brackets, unless those belong to another clause."""
    start = next((n for n, (depth, _) in enumerate(header) if depth), len(header))
    if header[start:] and header[start - 1][1].text.upper() not in _BEFORE_OTHER_LISTS:
        for (depth, before), (_, token) in zip(header[start:], header[start + 1 :], strict=False):
            if not depth:
                return
            if depth == 1 and before.token_type in (TokenType.L_PAREN, TokenType.COMMA):
                yield _name(token)


def _name(token: Token) -> str:
    return token.text if token.token_type is TokenType.IDENTIFIER else token.text.upper()


def _tokens(text: str) -> list[Token]:
    """Return those of the first statement."""
    if len(text) > MAX_LENGTH:
        raise NotUnderstood(f"the statement is over {MAX_LENGTH:,} characters long")
    with doubting("the statement could not be parsed"):
        tokens: list[Token] = DIALECT.tokenize(text)
    ends = (n for n, token in enumerate(tokens) if token.token_type is TokenType.SEMICOLON)
    return tokens[: next(ends, None)]


def _parse(tokens: list[Token], text: str) -> Node:
    with doubting("the statement could not be parsed"):
        [tree] = DIALECT.parser().parse(tokens, text)
        if tree is None or tree.find(exp.Command):
            raise NotUnderstood("the effect of this kind of statement is not known")
        for clause in tree.find_all(exp.With):  # Snowflake does not need the word RECURSIVE.
            clause.set("recursive", any(map(is_recursive, clause.expressions)))
        return normalize_identifiers(tree, dialect=DIALECT)


def is_recursive(cte: Node) -> bool:
    body = cte.this.unnest()
    tables = body.expression.find_all(exp.Table) if isinstance(body, exp.Union) else ()
    return any(not table.db and table.name.upper() == cte.alias.upper() for table in tables)


def tables_in(tree: Node) -> Iterator[tuple[Node, Name]]:
    """Give each mention of a table or view, with its name as written, but no CTE or stage."""
    for node in list(tree.walk()):
        if _is_computed(node):
            raise NotUnderstood("a name is computed while the statement runs")
        is_named = isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier)
        if is_named and not _is_cte(node):
            schema = node.db or ("PUBLIC" if node.catalog else "")
            yield node, tuple(filter(None, (node.catalog, schema, node.name)))


def name_tables(tree: Node, full_name: Callable[[Name], Name]) -> None:
    """Give every table its three parts."""
    for table, name in list(tables_in(tree)):
        parts = full_name(name)
        for key, part in zip(("catalog", "db", "this"), parts, strict=True):
            table.set(key, exp.to_identifier(part, quoted=True))


def dataset_of(node: Node) -> Dataset:
    """Return the table in a tree whose tables have been named."""
    table = node.this if isinstance(node, exp.Schema) else node
    if not (isinstance(table, exp.Table) and table.catalog):
        raise NotUnderstood("it does not write to a table")
    return Dataset((table.catalog, table.db, table.name))


def _is_cte(table: Node) -> bool:
    node = table
    while not table.db and (parent := node.parent):
        if isinstance(parent, exp.With):  # A CTE sees those before it, and itself if recursive.
            visible = parent.expressions[: node.index + is_recursive(node)]
        else:
            clause = parent.args.get("with_")
            visible = clause.expressions if clause and clause is not node else []
        if any(cte.alias == table.name for cte in visible):
            return True
        node = parent
    return False


def _is_computed(node: Node) -> bool:
    if isinstance(node, exp.Anonymous):
        return node.name.upper() == "IDENTIFIER"
    if isinstance(node, exp.TableFromRows):
        return not isinstance(node.this, exp.Func)
    # Newer versions of sqlglot have a class for IDENTIFIER('name').
    return type(node).__name__ == "DynamicIdentifier"
