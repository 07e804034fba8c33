"""Runs resolved SQL on DuckDB, translated by fakesnow."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import msgspec
from fakesnow.instance import FakeSnow
from sqlglot import exp

from airflow_snowlineage.sandbox.catalog import Catalog, Column, Entity
from airflow_snowlineage.sandbox.errors import SqlError, compilation_error, unsupported
from airflow_snowlineage.sandbox.results import Result
from airflow_snowlineage.sandbox.session import Row

_ERRORS: dict[type[duckdb.Error], tuple[int, str]] = {
    duckdb.BinderException: (904, "42000"),
    duckdb.CatalogException: (2140, "42601"),
    duckdb.ParserException: (1003, "42000"),
    duckdb.ConstraintException: (100072, "22000"),
}
_BAD_VALUE = (100038, "22018")


class Warehouse:
    """One DuckDB connection, for one statement at a time."""

    def __init__(self, catalog: Catalog, directory: Path) -> None:
        self._catalog = catalog
        self._directory = directory
        connection = FakeSnow().connect("SANDBOX", "STORAGE")
        self._translator = connection.cursor()
        self._duckdb = connection._duck_conn
        # No statement may reach the network, or any file outside the sandbox's own folder.
        self.run(f"SET allowed_directories = [{duckdb_string(str(directory))}]")
        self.run("SET enable_external_access = false; SET threads = 1")

    def translate(self, tree: exp.Expr) -> str:
        tree = self._inline_views(tree.copy()).transform(_fill_gaps, copy=False)
        return self._translator._transform(tree, None).sql("duckdb", identify=True, copy=False)

    def set_time_zone(self, name: str) -> None:
        self.run(f"SET TimeZone = {duckdb_string(name)}")

    def run(self, sql: str) -> Result:
        try:
            cursor = self._duckdb.execute(sql)
            types = [str(column[1]) for column in cursor.description]
            return Result(cursor.to_arrow_table(), types)
        except duckdb.Error as error:
            raise SqlError(
                *_ERRORS.get(type(error), _BAD_VALUE), str(error).partition("\n")[0]
            ) from None

    @contextmanager
    def transaction(self, earlier: Sequence[str] = (), *, keep: bool) -> Iterator[None]:
        """Run a block on top of a session's uncommitted writes.

        An open transaction is only a list of writes, replayed for each statement and at COMMIT.
        So sessions never conflict, reads see others' commits, and a failure undoes one statement.
        """
        self._duckdb.begin()
        try:
            for sql in earlier:
                self.run(sql)
            yield
        except BaseException:
            self._duckdb.rollback()
            raise
        self.run("COMMIT" if keep else "ROLLBACK")

    def describe(self, source: str) -> list[Column]:
        """Return the columns of a table or query, each with a new ID."""
        described = self.run(f"DESCRIBE {source}").rows()
        return [Column(next(self._catalog.ids), name, kind) for name, kind, *_ in described]

    def create(self, entity: Entity, types: Mapping[str, str]) -> None:
        columns = ", ".join(f'"{name}" {kind}' for name, kind in types.items())
        self.run(f"CREATE TABLE {entity.storage} ({columns})")
        entity.columns = self.describe(entity.storage)

    def store(self, entity: Entity, result: Result) -> None:
        self._duckdb.from_arrow(result.table).create(entity.storage)
        entity.columns = self.describe(entity.storage)

    def append(self, entity: Entity, rows: Sequence[Row]) -> None:
        """Insert many rows at once. A key that is left out gives NULL."""
        types = {column.name: column.type for column in entity.columns}
        with tempfile.NamedTemporaryFile(dir=self._directory, suffix=".jsonl") as file:
            file.write(msgspec.json.Encoder().encode_lines(rows))
            file.flush()
            path = duckdb_string(file.name)
            source = f"read_json({path}, columns = {types}, format = 'newline_delimited')"
            self.run(f"INSERT INTO {entity.storage} FROM {source}")

    def _inline_views(self, tree: exp.Expr) -> exp.Expr:
        for table in list(tree.find_all(exp.Table)):
            view = self._catalog.stored(table)
            if view and (query := self._catalog.view_query(view)):
                names = [exp.to_identifier(column.name, quoted=True) for column in view.columns]
                alias = exp.TableAlias(this=table.args["alias"].this, columns=names)
                kept = {key: table.args.get(key) for key in ("joins", "pivots")}
                table.replace(exp.Subquery(this=self._inline_views(query), alias=alias, **kept))
        return tree


def duckdb_string(text: str) -> str:
    return exp.Literal.string(text).sql("duckdb")


def _fill_gaps(node: exp.Expr) -> exp.Expr:
    """Rewrite what fakesnow would get wrong."""
    if isinstance(node, exp.Placeholder):
        raise compilation_error(2049, f"Bind variable {node.sql('snowflake')} not set.", "42601")
    if isinstance(node, exp.Parameter):
        select = node.parent_select
        if not node.name.isdigit():
            raise compilation_error(2211, f"Session variable '${node.name.upper()}' does not exist")
        if not (select and select.find(exp.Values)):
            raise unsupported("$1 for a column of anything but VALUES or a staged file")
        return exp.PositionalColumn(this=node.this)
    if isinstance(node, exp.Sum):  # Under its own class, fakesnow would make every sum a float.
        return exp.Anonymous(this="SUM", expressions=[node.this.transform(_fill_gaps)])
    if isinstance(node, exp.Anonymous) and node.name.upper() in {
        "TO_TIMESTAMP_LTZ",
        "TO_TIMESTAMP_TZ",
    }:
        return exp.cast(node.expressions[0].transform(_fill_gaps), "TIMESTAMPTZ")
    target = node.args.get("target_type") if isinstance(node, exp.UnixToTime) else None
    if target and target.is_type(exp.DType.TIMESTAMPLTZ, exp.DType.TIMESTAMPTZ):
        ticks = exp.cast(node.this.transform(_fill_gaps), "DOUBLE")
        microseconds = exp.cast(ticks * 10 ** (6 - int(node.text("scale") or 0)), "BIGINT")
        return exp.Anonymous(this="MAKE_TIMESTAMPTZ", expressions=[microseconds])
    return node
