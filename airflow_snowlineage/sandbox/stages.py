"""Stages are folders on this machine, external ones too: the sandbox never follows a URL."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

from sqlglot import exp

from airflow_snowlineage.sandbox.catalog import Entity, point_at
from airflow_snowlineage.sandbox.dml import insert_target, stored_columns
from airflow_snowlineage.sandbox.errors import SqlError, unsupported
from airflow_snowlineage.sandbox.execution import Execution
from airflow_snowlineage.sandbox.results import Result, listing, status
from airflow_snowlineage.sandbox.session import Row
from airflow_snowlineage.sandbox.text import NAME, name_parts, unquote
from airflow_snowlineage.sandbox.warehouse import duckdb_string

_LOAD_REPORT = (
    "file",
    "status",
    "rows_parsed",
    "rows_loaded",
    "error_limit",
    "errors_seen",
    "first_error",
)


@dataclass(frozen=True)
class Location:
    """A stage or an external URL, and a prefix within it."""

    folder: Path
    prefix: str
    reference: Row
    options: dict[str, str]
    label: str

    def files(self) -> list[Path]:
        files = sorted(path for path in self.folder.rglob("*") if path.is_file())
        return [path for path in files if self.relative(path).startswith(self.prefix)]

    def relative(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()


def locate(run: Execution, text: str) -> Location:
    text = unquote(text) if text.startswith("'") else text
    if not (
        match := re.fullmatch(
            rf"@(?:(?P<user>~)|(?P<table>%)?(?P<name>{NAME}))/?(?P<prefix>.*)", text
        )
    ):
        key, prefix, reference, label = re.sub(r"\W", "_", text), "", {"location": text}, text
        return Location(run.storage.directory / "external" / key, prefix, reference, {}, label)
    if match["user"] or ".." in Path(match["prefix"]).parts or match["prefix"].startswith("/"):
        raise unsupported("user stages, or paths that leave a stage")
    stage = run.catalog.get(
        name_parts(match["name"]), run.place, "Object" if match["table"] else "Stage"
    )
    url = stage.options.get("URL")
    kind = "Table" if match["table"] else "External Named" if url else "Internal Named"
    folder = run.storage.directory / "stages" / stage.storage
    described = {**stage.reference(), "objectDomain": "Stage", "stageKind": kind}
    return Location(
        folder, match["prefix"], described, stage.options, url or stage.name[-1].lower()
    )


def options_of(tree: exp.Expr) -> dict[str, str]:
    """Flatten a statement's ``KEY = value`` pairs, those within FILE_FORMAT included."""
    options = {}
    for node in tree.find_all(exp.Property, exp.CopyParameter):
        if value := node.args.get("value") or node.args.get("expression"):
            options[node.name.upper()] = (
                str(value.this) if isinstance(value, exp.Boolean) else value.name
            )
    return options


def put(run: Execution, match: re.Match[str]) -> Result:
    """Tell the driver, which is on this machine, which folder to copy the files to."""
    source = unquote(match["source"]) if match["source"].startswith("'") else match["source"]
    location = locate(run, match["stage"])
    folder = location.folder / location.prefix
    folder.mkdir(parents=True, exist_ok=True)
    _record(run, {"location": source}, location.reference)
    transfer = {
        "command": "UPLOAD",
        "src_locations": [source.removeprefix("file://")],
        "stageInfo": {"locationType": "LOCAL_FS", "location": str(folder), "creds": {}},
        "autoCompress": not re.search(r"(?i)auto_compress\s*=\s*false", match.string),
        "sourceCompression": "auto_detect",
        "overwrite": True,
        "parallel": 1,
    }
    return replace(status(), extra=transfer)


def list_files(run: Execution, match: re.Match[str]) -> Result:
    location = locate(run, match["stage"])
    return listing(
        ["name", "size"],
        [[_shown(location, path), path.stat().st_size] for path in location.files()],
    )


def copy(run: Execution, tree: exp.Expr) -> Result:
    into = tree.this.this if isinstance(tree.this, exp.Schema) else tree.this
    if isinstance(into, exp.Table) and isinstance(into.this, exp.Identifier):
        return _load(run, tree)
    run.query.type = "UNLOAD"
    return _unload(run, tree, locate(run, into.name))


def stage_table(run: Execution, files: list[Path], options: dict[str, str]) -> Entity:
    """Read files into a scratch table."""
    paths = f"[{', '.join(duckdb_string(str(path)) for path in files)}]"
    kind = options.get("TYPE", "CSV").upper()
    if kind == "CSV":
        skipped, delimiter = (
            int(options.get("SKIP_HEADER", 0)),
            duckdb_string(options.get("FIELD_DELIMITER", ",")),
        )
        layout = f"header = false, all_varchar = true, skip = {skipped}, delim = {delimiter}"
        source = f"read_csv({paths}, {layout})"
    elif kind in {"PARQUET", "JSON"}:
        source = f"read_{kind.lower()}({paths})"
    else:
        raise unsupported(f"{kind} files")
    table = run.scratch("FILES")
    run.warehouse.run(f"CREATE TABLE {table.storage} AS FROM {source}")
    table.columns = run.warehouse.describe(table.storage)
    return table


def _load(run: Execution, tree: exp.Expr) -> Result:
    target, names = insert_target(run, tree.this)
    source = tree.args["files"][0]
    query = source.unnest() if isinstance(source, exp.Subquery) else None
    location = locate(run, (query.args["from_"].this if query else source).name)
    options = _format(run, {**location.options, **options_of(tree)})
    _record(
        run, location.reference, run.provenance.modified(target, {name: set() for name in names})
    )

    files = _chosen_files(location, tree, options)
    if options.get("FORCE", "").upper() != "TRUE":
        files = [
            path for path in files if target.options.get(str(path)) != str(path.stat().st_mtime_ns)
        ]
    if not files:
        return status("Copy executed with 0 files processed.")
    inserts = [
        _insert(run, target, names, stage_table(run, [path], options), query, options)
        for path in files
    ]
    loaded = [result.rows()[0][0] for result in run.write(*inserts)]
    run.query.changed.update(inserted=sum(loaded))
    for path in files:
        target.options[str(path)] = str(path.stat().st_mtime_ns)  # The table's load history.
        if options.get("PURGE", "").upper() == "TRUE":
            path.unlink()
    report = zip(files, loaded, strict=True)
    return listing(
        _LOAD_REPORT,
        [[_shown(location, path), "LOADED", rows, rows, 1, 0, None] for path, rows in report],
    )


def _insert(
    run: Execution,
    target: Entity,
    names: list[str],
    staged: Entity,
    query: exp.Expr | None,
    options: dict[str, str],
) -> str:
    if options.get("MATCH_BY_COLUMN_NAME", "NONE").upper() != "NONE":
        return f"INSERT INTO {target.storage} BY NAME FROM {staged.storage}"
    fields: list[exp.Expr] = [exp.column(column.name, quoted=True) for column in staged.columns]
    if options.get("TYPE", "CSV").upper() != "CSV":
        fields = [
            exp.Anonymous(this="TO_JSON", expressions=[exp.column("FILES")])
        ]  # $1 is the whole record.
    table = exp.table_("FILES")
    point_at(table, staged)
    select = exp.select(*(query.expressions if query else fields)).from_(table)
    for parameter in list(select.find_all(exp.Parameter)):
        parameter.replace(fields[int(parameter.name) - 1].copy())
    return run.warehouse.translate(
        exp.Insert(this=stored_columns(target, names), expression=select)
    )


def _unload(run: Execution, tree: exp.Expr, location: Location) -> Result:
    source = tree.args["files"][0]
    query = source.unnest() if isinstance(source, exp.Subquery) else exp.select("*").from_(source)
    query = run.catalog.resolve(query, run.place)
    run.record(run.provenance.read(query).everything, {}, OBJECTS_MODIFIED=[location.reference])
    options = _format(run, {**location.options, **options_of(tree)})
    kind = options.get("TYPE", "CSV").lower()
    if kind not in {"csv", "json", "parquet"}:
        raise unsupported(f"{kind} files")
    path = location.folder / location.prefix / f"data_0_0_0.{kind}"
    path.parent.mkdir(parents=True, exist_ok=True)
    header = f" (HEADER {options.get('HEADER', '').upper() == 'TRUE'})" if kind == "csv" else ""
    ((rows,),) = run.read(
        f"COPY ({run.warehouse.translate(query)}) TO {duckdb_string(str(path))}{header}"
    ).rows()
    return listing(
        ["rows_unloaded", "input_bytes", "output_bytes"], [[rows, *[path.stat().st_size] * 2]]
    )


def _chosen_files(location: Location, tree: exp.Expr, options: dict[str, str]) -> list[Path]:
    files = [
        path
        for path in location.files()
        if re.fullmatch(options.get("PATTERN", ".*"), location.relative(path))
    ]
    listed = [each for each in tree.args.get("params") or [] if each.name.upper() == "FILES"]
    wanted = [
        Path(location.prefix, name.name).as_posix()
        for each in listed
        for name in each.find_all(exp.Literal)
    ]
    if absent := set(wanted) - set(map(location.relative, files)):
        raise SqlError(100112, "22000", f"Remote file '{min(absent)}' was not found.")
    return [location.folder / name for name in wanted] or files


def _format(run: Execution, options: dict[str, str]) -> dict[str, str]:
    if name := options.get("FORMAT_NAME") or options.get("FILE_FORMAT"):
        return {**run.catalog.get(name_parts(name), run.place, "File format").options, **options}
    return options


def _record(run: Execution, source: Row, target: Row) -> None:
    run.record(
        set(),
        {},
        DIRECT_OBJECTS_ACCESSED=[source],
        BASE_OBJECTS_ACCESSED=[source],
        OBJECTS_MODIFIED=[target],
    )


def _shown(location: Location, path: Path) -> str:
    return f"{location.label.rstrip('/')}/{location.relative(path)}"
