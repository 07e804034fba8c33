"""What a view's text takes from the objects that it names."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress

from sqlglot import exp

from airflow_snowlineage.errors import NotUnderstood
from airflow_snowlineage.lineage.model import Dataset
from airflow_snowlineage.lineage.sql.parsing import Name, name_tables, parse_view, tables_in
from airflow_snowlineage.lineage.sql.queries import UNNAMED, Reading, read_query
from airflow_snowlineage.lineage.sql.values import Relation


def objects_named(definition: str, view: Dataset) -> set[Dataset]:
    """Return the tables and views that a definition may read, in either case of their names."""
    with suppress(NotUnderstood):
        names = {_in_schema_of(view, name) for _, name in tables_in(parse_view(definition).query)}
        return {Dataset(own) for name in names for own in (name, _upper(name))}
    return set()


def words_in(definition: str) -> list[str]:
    """Return the names that a text which cannot be read might use. Strings may hold secrets."""
    kept = r"(?:identifier|table)\s*\(\s*'([^']*)'"
    bare = re.sub(
        rf"(?is){kept}|'(?:[^'\\]|\\.)*'|\$\$.*?\$\$", lambda m: f" {m[1] or ''} ", definition
    )
    words = (quoted or word for quoted, word in re.findall(r'"([^"]+)"|([^\W\d][\w$]*)', bare))
    return sorted({word.upper() for word in words})


def read_view(
    definition: str,
    view: Dataset,
    columns: list[str],
    relation_of: Callable[[Dataset], Relation],
    *,
    in_the_past: bool = False,
) -> Reading:
    """Raise NotUnderstood if not even the objects that it reads can be told.

    :param columns: The view's own, or none if they are not known. The result has these names.
    """
    query, declared = parse_view(definition)
    names = [_in_schema_of(view, name) for _, name in tables_in(query)]

    def is_known(name: Name) -> bool:
        return relation_of(Dataset(name)).is_whole

    # With QUOTED_IDENTIFIERS_IGNORE_CASE, a quoted name is in upper case too.
    if any(
        name != _upper(name) and not is_known(name) and is_known(_upper(name)) for name in names
    ):
        for identifier in query.find_all(exp.Identifier):
            identifier.set("this", identifier.name.upper())
        declared = _upper(declared)

    name_tables(query, lambda name: _in_schema_of(view, name))
    reading = read_query(query, relation_of, in_the_past=in_the_past)
    if reading.calls_a_table_function:
        raise NotUnderstood("a table function may read other tables")

    result, own = reading.result, tuple(columns or declared)
    given = result.names
    # Names apply by position, so a star must give as many columns as it did when the view was made.
    is_shifted = own != given and result.stars and in_the_past
    if not own and result.is_whole and not any(name.startswith(UNNAMED) for name in given):
        return reading
    if not result.is_whole or len(own) != len(given) or is_shifted:
        reading.result = result._replace(columns=(), is_whole=False)
    else:
        values = (value for _, value in result.columns)
        reading.result = result._replace(columns=tuple(zip(own, values, strict=True)))
    return reading


def _in_schema_of(view: Dataset, name: Name) -> Name:
    return (*view.parts[: max(0, 3 - len(name))], *name)[-3:]


def _upper(name: Name) -> Name:
    return tuple(part.upper() for part in name)
