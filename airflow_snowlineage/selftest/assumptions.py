"""What we take from Snowflake's documents, or guess: each with its statements and its check.

Statements run in the order of this file, in one session, after ``SETUP``. To add an assumption,
add a function. Give its objects names that no other uses.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import Any

from airflow_snowlineage.history.outcomes import Transaction
from airflow_snowlineage.history.reads import parse_sum
from airflow_snowlineage.history.snowflake import Values
from airflow_snowlineage.history.tags import parse_policy, parse_tag
from airflow_snowlineage.lineage.model import Column, Dataset, spell_parts
from airflow_snowlineage.lineage.rows import Counts, RecordedObject, Row, object_id, parse_row
from airflow_snowlineage.lineage.statements import extract
from airflow_snowlineage.lineage.views import Views
from airflow_snowlineage.selftest.model import (
    Assumption,
    Broken,
    Check,
    Missing,
    NotTried,
    Seen,
    Sql,
    arrived,
    edges_in,
    expect,
)
from airflow_snowlineage.store.records import key_in

ASSUMPTIONS: list[Assumption] = []

SETUP = (
    "CREATE TABLE {s}.SRC (A INT, B INT, C INT)",
    "CREATE TABLE {s}.DST (X INT, Y INT)",
    "INSERT INTO {s}.SRC VALUES (1, 2, 3), (4, 5, 6)",
    "CREATE VIEW {s}.LOWER_V AS SELECT A AS P, B AS Q FROM SRC WHERE C > 0",
    "CREATE VIEW {s}.UPPER_V AS SELECT P AS M, Q AS N FROM LOWER_V",
)
CATALOG_NAMES = ("SRC", "LOWER_V", "UPPER_V", "PASSING")
"""The objects that are looked up in VIEWS and COLUMNS."""

LEFT_OUT = "LEFT_OUT"
"""The table that ``exclude_objects`` is tried on."""

OTHER_SCHEMAS = ("_BLUE", "_GREEN", "_OLD", "_GONE", "_ORIGINAL", "_CLONED")
"""How the names of all other schemas that the script makes end. They are dropped by this list."""

OUT_OF_REACH = {
    "database_moves": (
        "A database's rename, swap and drop are recorded as a schema's are",
        "the selftest makes nothing at account level",
    ),
    "notebook": ("A notebook's statements name EXECUTE NOTEBOOK", "it needs a notebook"),
    "share": ("A shared view is its own base", "it needs a second account"),
    "tag_masking": (
        "POLICY_REFERENCES lists a column that is masked through its tag",
        "a tag with a policy could keep the schema from being dropped",
    ),
    "external": (
        "External tables, pipes and locations are named in rows",
        "it needs cloud storage",
    ),
    "truncation": ("An oversized row is marked as cut", "it needs a row of many megabytes"),
}

_COPY_A = "INSERT INTO {s}.DST (X) SELECT A FROM {s}.SRC"
_A_TO_X = {"SRC.A>DST.X"}
_BILLED_SECONDS = 60


def assume(claim: str, *script: str | Sql, otherwise: str) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        _add(check.__name__, claim, script, otherwise, check)
        return check

    return register


def assume_edges(name: str, subject: str, edges: str, *script: str) -> None:
    """The last statement's rows give exactly these edges."""

    def check(seen: Seen) -> None:
        expect("edges", edges_in(seen.rows()), set(edges.split(", ")))

    otherwise = "Such statements will have missing or false edges."
    _add(name, f"{subject} gives its column edges", script, otherwise, check)


def assume_children(name: str, subject: str, *script: str | Sql) -> None:
    """The last statement runs ``_COPY_A``, whose row leads back to it."""

    def check(seen: Seen) -> None:
        expect("edges", arrived(edges_in(seen.children()), "row of a child"), _A_TO_X)

    otherwise = "What it writes will not be credited to the task that ran it."
    _add(name, f"The statements of {subject} name it as their parent", script, otherwise, check)


def _add(name: str, claim: str, script: Iterable[str | Sql], otherwise: str, check: Check) -> None:
    statements = tuple(Sql(each) if isinstance(each, str) else each for each in script)
    ASSUMPTIONS.append(Assumption(name, claim, otherwise, statements, check))


# Writes


@assume(
    "INSERT names each column's sources, and a filter is not one",
    "INSERT INTO {s}.DST SELECT A + B, 0 FROM {s}.SRC WHERE C > 0",
    otherwise="Column lineage will be wrong throughout.",
)
def insert(seen: Seen) -> None:
    expect("edges", edges_in(seen.rows()), {"SRC.A>DST.X", "SRC.B>DST.X"})
    expect("columns read", _read(seen.row().direct_accessed), {"SRC.A", "SRC.B", "SRC.C"})


@assume(
    "A write lists the columns that it only joins or orders by, its target's included",
    "CREATE TABLE {s}.JOINED (K INT, L INT)",
    "INSERT INTO {s}.JOINED (L) SELECT A FROM {s}.SRC LEFT JOIN {s}.JOINED ON B = K ORDER BY C",
    "MERGE INTO {s}.JOINED USING {s}.SRC ON K = B WHEN MATCHED THEN UPDATE SET L = A",
    otherwise="A column that a write only joins or orders by may be shown as no use seen.",
)
def keys_read(seen: Seen) -> None:
    joined = {"SRC.B", "JOINED.K"}
    expect("missing from INSERT", {*joined, "SRC.C"} - _read(seen.row(1).direct_accessed), set())
    expect("missing from MERGE", joined - _read(seen.row(2).direct_accessed), set())


assume_edges("ctas", "CTAS", "SRC.A>MADE.K", "CREATE TABLE {s}.MADE AS SELECT A AS K FROM {s}.SRC")
assume_edges(
    "update",
    "UPDATE of a table from itself and another",
    "SRC.B>DST.Y, DST.Y>DST.Y",
    "UPDATE {s}.DST SET Y = Y + B FROM {s}.SRC WHERE X = A",
)
assume_edges(
    "merge",
    "MERGE",
    "SRC.A>DST.X, SRC.B>DST.Y",
    "MERGE INTO {s}.DST USING {s}.SRC ON X = A WHEN MATCHED THEN UPDATE SET Y = B "
    "WHEN NOT MATCHED THEN INSERT (X) VALUES (A)",
)
assume_edges(
    "insert_all",
    "INSERT ALL",
    "SRC.A>DST.X, SRC.B>BESIDE.K",
    "CREATE TABLE {s}.BESIDE (K INT)",
    "INSERT ALL INTO {s}.DST (X) VALUES (A) INTO {s}.BESIDE (K) VALUES (B) "
    "SELECT A, B FROM {s}.SRC",
)
assume_edges("clone", "CLONE", "DST.X>TWIN.X, DST.Y>TWIN.Y", "CREATE TABLE {s}.TWIN CLONE {s}.DST")
assume_edges(
    "case_and_window",
    "A CASE condition or a window key",
    "SRC.A>DST.X, SRC.B>DST.X, SRC.B>DST.Y, SRC.C>DST.Y",
    "INSERT INTO {s}.DST SELECT CASE WHEN A > 1 THEN B END, SUM(B) OVER (PARTITION BY C) "
    "FROM {s}.SRC",
)
assume_edges(
    "flatten",
    "FLATTEN",
    "SRC.B>DST.X",
    "INSERT INTO {s}.DST (X) SELECT F.VALUE::INT FROM {s}.SRC, LATERAL FLATTEN(INPUT => [B]) F",
)
assume_edges(
    "quoted_names",
    "A table with dots, quotes and spaces in its name",
    'SRC.A>a."b c.列 d',
    'CREATE TABLE {s}."a.""b c" AS SELECT A AS "列 d" FROM {s}.SRC',
)
assume_edges(
    "views",
    "A write through two views",
    "SRC.A>UPPER_V.M, SRC.A>DST.X, UPPER_V.M>DST.X",
    "INSERT INTO {s}.DST (X) SELECT M FROM {s}.UPPER_V",
)
assume_edges(
    "dynamic_table",
    "A write from a dynamic table",
    "LIVE.A>DST.X",
    "CREATE TABLE {s}.TRACKED AS SELECT A FROM {s}.SRC",
    "CREATE DYNAMIC TABLE {s}.LIVE TARGET_LAG = DOWNSTREAM WAREHOUSE = {warehouse} "
    "AS SELECT A FROM {s}.TRACKED",
    "INSERT INTO {s}.DST (X) SELECT A FROM {s}.LIVE",
)


def assume_reached(name: str, subject: str, source: str, *script: str) -> None:
    """The last statement's rows lead from this column to DST.X, by whatever way."""

    def check(seen: Seen) -> None:
        edges = edges_in(seen.rows())
        if f"{source}>DST.X" not in edges:
            expect("edges", edges, {f"{source}>DST.X"})

    otherwise = "Lineage will stop at such an object."
    _add(name, f"A write from {subject} names the column beneath", script, otherwise, check)


assume_reached(
    "function",
    "a SQL function",
    "SRC.A",
    "CREATE FUNCTION {s}.TWICE(N INT) RETURNS INT AS 'N * 2'",
    "INSERT INTO {s}.DST (X) SELECT {s}.TWICE(A) FROM {s}.SRC",
)
assume_reached(
    "table_function",
    "a SQL table function",
    "SRC.A",
    "CREATE FUNCTION {s}.LISTED() RETURNS TABLE (N INT) AS 'SELECT A FROM {s}.SRC'",
    "INSERT INTO {s}.DST (X) SELECT N FROM TABLE({s}.LISTED())",
)
assume_reached(
    "stream",
    "a stream",
    "STREAMED.A",
    "CREATE TABLE {s}.STREAMED (A INT)",
    "CREATE STREAM {s}.NEWS ON TABLE {s}.STREAMED",
    "INSERT INTO {s}.STREAMED VALUES (1)",
    "INSERT INTO {s}.DST (X) SELECT A FROM {s}.NEWS",
)
assume_reached(
    "secure_view",
    "a secure view",
    "SRC.A",
    "CREATE SECURE VIEW {s}.HIDDEN AS SELECT A FROM {s}.SRC",
    "INSERT INTO {s}.DST (X) SELECT A FROM {s}.HIDDEN",
)
assume_reached(
    "materialized_view",
    "a materialized view",
    "KEPT.A",
    "CREATE MATERIALIZED VIEW {s}.KEPT AS SELECT A FROM {s}.SRC",
    "INSERT INTO {s}.DST (X) SELECT A FROM {s}.KEPT",
)


@assume(
    "TRUNCATE, INSERT OVERWRITE and a temporary table can be told apart",
    "CREATE TEMPORARY TABLE {s}.BRIEF (K INT)",
    "INSERT OVERWRITE INTO {s}.DST (X) SELECT A FROM {s}.SRC",
    "TRUNCATE TABLE {s}.DST",
    otherwise="A refilled table will keep its former sources, or scratch tables will be shown.",
)
def refills(seen: Seen) -> None:
    expect("temporary", seen.hint("IS_TEMPORARY", 0), True)
    expect("overwrite", seen.hint("IS_OVERWRITE", 1), True)
    expect("the type of TRUNCATE", seen.hint("QUERY_TYPE"), "TRUNCATE_TABLE")
    row = seen.row()
    named = [each.name for each in row.modified] or [row.ddl.name if row.ddl else None]
    expect("the truncated table", set(map(seen.short, named)), {"S.DST"})


@assume(
    "DELETE names its table, and gives no edge",
    _COPY_A,
    "DELETE FROM {s}.DST USING {s}.SRC WHERE X = A",
    otherwise="A DELETE will draw false edges, or have no writer.",
)
def delete(seen: Seen) -> None:
    expect("tables", {seen.short(each.name) for each in seen.row().modified}, {"S.DST"})
    expect("edges", edges_in(seen.rows()), set())


@assume(
    "PUT and COPY link a file to a stage, and the stage to a table",
    "CREATE STAGE {s}.INBOX",
    "PUT {file} @{s}.INBOX",
    "COPY INTO {s}.DST FROM @{s}.INBOX",
    otherwise="Loaded tables will have no source.",
)
def load(seen: Seen) -> None:
    expect("PUT's target", {edge.split(">")[-1] for edge in edges_in(seen.rows(1))}, {"INBOX"})
    expect("edges", edges_in(seen.rows()), {"INBOX>DST"})
    expect("ROWS_INSERTED is 0", seen.outcome().may_have_no_row, False)


@assume(
    "An unload names its stage, and the columns that it read",
    "CREATE STAGE {s}.OUTBOX",
    "COPY INTO @{s}.OUTBOX FROM (SELECT A FROM {s}.SRC)",
    otherwise="Exports will be missing, or tied to the wrong columns.",
)
def unload(seen: Seen) -> None:
    expect("targets", {seen.short(each.name) for each in seen.row().modified}, {"S.OUTBOX"})
    expect("columns read", _read(seen.row().direct_accessed), {"SRC.A"})


# Row counts

_COUNTED = {
    "CTAS": ("CREATE TABLE {s}.COUNTED AS SELECT A AS X, B AS Y FROM {s}.SRC", Counts(2, 0, 0)),
    "INSERT": ("INSERT INTO {s}.COUNTED SELECT A + 10, B FROM {s}.SRC", Counts(2, 0, 0)),
    "INSERT OVERWRITE": (
        "INSERT OVERWRITE INTO {s}.COUNTED SELECT A, B FROM {s}.SRC WHERE A = 1",
        Counts(1, 0, 4),
    ),
    "MERGE": (
        "MERGE INTO {s}.COUNTED USING {s}.SRC ON X = A WHEN MATCHED THEN UPDATE SET Y = C "
        "WHEN NOT MATCHED THEN INSERT (X, Y) VALUES (A, C)",
        Counts(1, 1, 0),
    ),
    "COPY": ("COPY INTO {s}.COUNTED FROM @{s}.TO_COUNT", Counts(1, 0, 0)),
    "UPDATE": ("UPDATE {s}.COUNTED SET Y = X + 100", Counts(0, 3, 0)),
    "DELETE": ("DELETE FROM {s}.COUNTED WHERE X = 1", Counts(0, 0, 1)),
    "TRUNCATE": ("TRUNCATE TABLE {s}.COUNTED", Counts(0, 0, 2)),
    "an INSERT of no rows": (
        "INSERT INTO {s}.COUNTED SELECT A, B FROM {s}.SRC WHERE A = 2",
        Counts(0, 0, 0),
    ),
}


@assume(
    "QUERY_HISTORY counts the rows that each kind of write changed",
    "CREATE STAGE {s}.TO_COUNT",
    "PUT {file} @{s}.TO_COUNT",
    *(text for text, _ in _COUNTED.values()),
    otherwise="`why` may miss a write of too few or too many rows, or report a sound one.",
)
def counts(seen: Seen) -> None:
    def of(number: int) -> Counts | None:
        seen.hint("QUERY_TYPE", number)
        return seen.row(number).counts

    _expect_counts(of)


@assume(
    "The reply to each kind of write has its counts of rows",
    otherwise="`why` may misjudge a task's writes until their rows come, hours later.",
)
def reply_counts(seen: Seen) -> None:
    if not (sent := seen.run.sent.get("counts")):
        raise NotTried("the writes that are counted did not run")
    if not seen.run.replied:
        raise NotTried("this connector gives capture no counts")
    _expect_counts(lambda number: Counts.parse(seen.run.replied.get(sent[number].query_id)))


def _expect_counts(of: Callable[[int], Counts | None]) -> None:
    found = {kind: of(number) for number, kind in enumerate(_COUNTED, start=-len(_COUNTED))}
    wrong = [
        f"{kind}: expected {wanted}, got {found[kind] or 'none'}"
        for kind, (_, wanted) in _COUNTED.items()
        if found[kind] != wanted
    ]
    if wrong:
        raise Broken(f"rows inserted, updated and deleted by {'; '.join(wrong)}")


# Statements that change nothing


@assume(
    "A statement that did nothing says so, in its reply and in QUERY_HISTORY",
    "CREATE TABLE IF NOT EXISTS {s}.DST AS SELECT A AS X, B AS Y FROM {s}.SRC",
    "DROP TABLE IF EXISTS {s}.NEVER_MADE",
    "CREATE STAGE {s}.NO_FILES",
    "COPY INTO {s}.DST FROM @{s}.NO_FILES",
    otherwise="Such a statement may hold a run until max_lag, or count as a rebuild.",
)
def no_op(seen: Seen) -> str:
    for number in (0, 1, 3):
        expect("it shows in QUERY_HISTORY", seen.outcome(number).may_have_no_row, True)
        expect("capture's state", seen.run.captured.get(seen.id(number)), "no_lineage")
    return f"{sum(bool(seen.rows_if_any(number)) for number in (0, 1, 3))} of 3 have a row"


@assume(
    "A failed statement has an ID and no row",
    Sql("INSERT INTO {s}.DST (X) SELECT ('not ' || A)::INT FROM {s}.SRC", fails=True),
    _COPY_A,
    otherwise="An export will show edges of statements that failed.",
)
def failure(seen: Seen) -> None:
    expect("failed", seen.outcome(0).failed, True)
    seen.rows(1)
    expect("rows", len(seen.rows_if_any(0)), 0)


@assume(
    "BEGIN, COMMIT and ROLLBACK carry their transaction's ID",
    *("BEGIN", "INSERT INTO {s}.DST (X) SELECT C FROM {s}.SRC", "ROLLBACK"),
    *("BEGIN", _COPY_A, "COMMIT"),
    otherwise="A rolled-back write will draw edges, unless a task's own connector ran it.",
)
def transactions(seen: Seen) -> str:
    seen.outcome(2), seen.outcome(5)
    expect("the first write", seen.outcome(1).transaction, Transaction.ROLLED_BACK)
    expect("the second write", seen.outcome(4).transaction, Transaction.COMMITTED)
    return f"a rolled-back write has {'a' if seen.rows_if_any(1) else 'no'} row"


# Statements that run others

assume_children(
    "procedure",
    "a procedure within a procedure",
    f"CREATE PROCEDURE {{s}}.CALLEE() RETURNS INT LANGUAGE SQL AS $$ BEGIN {_COPY_A}; END $$",
    "CREATE PROCEDURE {s}.CALLER() RETURNS INT LANGUAGE SQL AS $$ BEGIN CALL {s}.CALLEE(); END $$",
    "CALL {s}.CALLER()",
)
assume_children("block", "an anonymous block", f"BEGIN {_COPY_A}; END")
assume_children("execute_immediate", "EXECUTE IMMEDIATE", f"EXECUTE IMMEDIATE '{_COPY_A}'")


@assume(
    "In a request of several statements, each has its own ID and row",
    Sql(f"{_COPY_A}; SELECT 1", statements=2),
    otherwise="What such requests write will be missing.",
)
def multi_statement(seen: Seen) -> str:
    expect("edges", edges_in(seen.rows()), _A_TO_X)
    return f"it names {'a' if seen.row().parent_query_id else 'no'} parent"


@assume(
    "A procedure's statements share its session and the tag of its request",
    f"CREATE PROCEDURE {{s}}.TAGGED() RETURNS INT LANGUAGE SQL AS $$ BEGIN {_COPY_A}; END $$",
    "CALL {s}.TAGGED()",
    otherwise="Runs with procedures will wait until max_lag, and a killed task's may be lost.",
)
def children_inherit(seen: Seen) -> None:
    child = arrived(seen.children(), "row of a child")[0].query_id
    seen.outcome()
    if child not in seen.get("ran_within").get(seen.id(), ()):
        raise Missing("the child was not found in its caller's session")
    if child not in seen.get("tagged"):
        raise Missing("the child was not found by the tag")


@assume(
    "A Snowflake task's statement has a row",
    "CREATE TABLE {s}.BY_TASK (K INT)",
    "CREATE TASK {s}.JOB WAREHOUSE = {warehouse} AS INSERT INTO {s}.BY_TASK SELECT A FROM {s}.SRC",
    "EXECUTE TASK {s}.JOB",
    Sql("SELECT COUNT(*) > 0 FROM {s}.BY_TASK", until_true=True),
    otherwise="What Snowflake tasks write will be missing, with collect = account too.",
)
def snowflake_task(seen: Seen) -> str:
    rows = map(parse_row, seen.get("changes"))
    row = arrived([each for each in rows if "SRC.A>BY_TASK.K" in edges_in([each])], "row")[0]
    is_child = seen.id(2) in (row.parent_query_id, row.root_query_id)
    return f"it {'names' if is_child else 'does not name'} EXECUTE TASK as its parent"


# DDL


@assume(
    "CREATE lists its columns, and OR REPLACE gives a new ID",
    "CREATE TABLE {s}.REBUILT (K INT)",
    "CREATE OR REPLACE TABLE {s}.REBUILT (K INT, L INT)",
    "CREATE VIEW {s}.SHOWN AS SELECT K FROM {s}.REBUILT",
    otherwise="A rebuilt table will keep its former sources, or new views will be missed.",
)
def create(seen: Seen) -> None:
    expect("DDL", _ddl(seen, 0), {"CREATE S.REBUILT"})
    operation = _ddl(seen, 1).pop().removesuffix(" S.REBUILT").replace("_", " ")
    if operation not in ("CREATE", "REPLACE", "CREATE OR REPLACE"):
        raise Broken(f"OR REPLACE is recorded as {operation}")
    expect("columns", set(_columns(seen.row(1))), {"K", "L"})
    expect("the same ID", _id(seen.row(0)) == _id(seen.row(1)), False)
    expect("DDL", _ddl(seen, 2), {"CREATE S.SHOWN"})


@assume(
    "CREATE OR ALTER of a table that exists is recorded as ALTER",
    "CREATE TABLE {s}.GROWN (K INT)",
    "CREATE OR ALTER TABLE {s}.GROWN (K INT, L INT)",
    otherwise="Such a table will lose its sources, though it keeps its rows.",
)
def create_or_alter(seen: Seen) -> None:
    expect("DDL", _ddl(seen), {"ALTER S.GROWN"})


@assume(
    "A table's rename and swap name both sides",
    "CREATE TABLE {s}.ONE (K INT)",
    "CREATE TABLE {s}.TWO (K INT)",
    "ALTER TABLE {s}.ONE RENAME TO {s}.THREE",
    "ALTER TABLE {s}.TWO SWAP WITH {s}.THREE",
    otherwise="Lineage will not follow a table that is built aside and moved in.",
)
def table_moves(seen: Seen) -> None:
    expect("the rename", _moves(seen, "objectName", 2), {"S.ONE S.THREE"})
    expect("the swap", _moves(seen, "swapTargetName", 3), {"S.THREE S.TWO"})


@assume(
    "DROP and UNDROP are recorded, and the table keeps its ID",
    "CREATE TABLE {s}.RESTORED (K INT)",
    "DROP TABLE {s}.RESTORED",
    "UNDROP TABLE {s}.RESTORED",
    otherwise="A restored table will have no sources, or a dropped one will stay.",
)
def undrop(seen: Seen) -> None:
    expect("DDL", _ddl(seen, 1) | _ddl(seen, 2), {"DROP S.RESTORED", "UNDROP S.RESTORED"})
    expect("the ID", _id(seen.row(2)), _id(seen.row(0)))


@assume(
    "Added, renamed and dropped columns are listed, and a rename keeps the ID",
    "CREATE TABLE {s}.SHAPED (K INT)",
    "ALTER TABLE {s}.SHAPED ADD COLUMN L VARCHAR(5)",
    "ALTER TABLE {s}.SHAPED RENAME COLUMN L TO M",
    "ALTER TABLE {s}.SHAPED ALTER COLUMN M SET DATA TYPE VARCHAR(9)",
    "ALTER TABLE {s}.SHAPED DROP COLUMN M",
    otherwise="Lineage will stop at a renamed column, or keep a dropped one.",
)
def columns(seen: Seen) -> None:
    _, number = _columns(seen.row(1)).get("L", ("", 0))
    expect("the new column has an ID", number > 0, True)
    wanted = [("L", "ADD"), ("M", "ALTER"), ("M", "ALTER"), ("M", "DROP")]
    for position, (name, operation) in enumerate(wanted, start=1):
        expect("columns", _columns(seen.row(position)), {name: (operation, number)})


@assume(
    "A schema's clone, swap and rename are recorded as a table's are",
    "CREATE SCHEMA {s}_BLUE",
    "CREATE TABLE {s}_BLUE.T (K INT)",
    "CREATE SCHEMA {s}_GREEN CLONE {s}_BLUE",
    "ALTER SCHEMA {s}_BLUE SWAP WITH {s}_GREEN",
    "ALTER SCHEMA {s}_GREEN RENAME TO {s}_OLD",
    otherwise="After a blue/green swap, tables will have false sources.",
)
def schema_moves(seen: Seen) -> None:
    expect("the clone", _ddl(seen, 2) - {"CREATE S_GREEN.T"}, {"CREATE S_GREEN"})
    expect("the swap", _moves(seen, "swapTargetName", 3), {"S_BLUE S_GREEN"})
    expect("the rename", _moves(seen, "objectName", 4), {"S_GREEN S_OLD"})


@assume(
    "A cloned schema has a row, and its tables have none",
    "CREATE SCHEMA {s}_ORIGINAL",
    "CREATE TABLE {s}_ORIGINAL.T (K INT)",
    "CREATE SCHEMA {s}_CLONED CLONE {s}_ORIGINAL",
    otherwise="The tables of a cloned schema may have the wrong writer or sources.",
)
def schema_clone(seen: Seen) -> None:
    expect("DDL", _ddl(seen), {"CREATE S_CLONED"})
    rows = [*seen.rows(), *seen.children()]
    named = {seen.short(each.name) for row in rows for each in (*row.modified, row.ddl) if each}
    expect("tables", named & {"S_CLONED.T"}, set())


@assume(
    "A dropped schema has a row",
    "CREATE SCHEMA {s}_GONE",
    "CREATE TABLE {s}_GONE.T (K INT)",
    "DROP SCHEMA {s}_GONE",
    "USE SCHEMA {s}",
    otherwise="The tables of dropped schemas will stay in the graph.",
)
def schema_drop(seen: Seen) -> str:
    dropped = _ddl(seen, 2)
    expect("DDL", dropped - {"DROP S_GONE.T"}, {"DROP S_GONE"})
    return f"its tables have {'rows too' if len(dropped) > 1 else 'none'}"


# Reads


@assume(
    "A read names its columns, those beneath a view, and its user and role",
    "SELECT M FROM {s}.UPPER_V",
    otherwise="A column in use may be shown with no reader.",
)
def read(seen: Seen) -> None:
    expect("columns named", _read(seen.row().direct_accessed), {"UPPER_V.M"})
    expect("missing beneath", {"SRC.A", "SRC.C"} - _read(seen.row().base_accessed), set())
    expect("user and role", bool(seen.hint("USER_NAME") and seen.hint("ROLE_NAME")), True)


@assume(
    "COUNT(*) names its table",
    "SELECT COUNT(*) FROM {s}.SRC",
    otherwise="A table that is only counted will be shown with no reader.",
)
def count(seen: Seen) -> None:
    named = {seen.short(each.name) for each in seen.row().direct_accessed or ()}
    expect("tables", named, {"S.SRC"})


@assume(
    "A read served from the result cache has a row",
    "ALTER SESSION SET USE_CACHED_RESULT = TRUE",
    *["SELECT A * B AS PRODUCT FROM {s}.SRC ORDER BY 1"] * 2,
    otherwise="A dashboard over a table that seldom changes may be shown as no use seen.",
)
def cached_read(seen: Seen) -> None:
    if seen.bytes_scanned(2) or not seen.bytes_scanned(1):
        raise NotTried("the repeated read was not seen to come from the cache")
    expect("columns read", _read(seen.row().direct_accessed), {"SRC.A", "SRC.B"})


@assume(
    "Snowflake sums reads by their columns, and cuts a dashboard's label out of the text",
    "CREATE TABLE {s}.SUMMED (A INT, B INT)",
    "SELECT A FROM {s}.SUMMED WHERE B > 0",
    "SELECT B FROM {s}.SUMMED WHERE A > 0",
    'SELECT A FROM {s}.SUMMED\n-- {{"client":"Metabase","dashboardId":1}}',
    otherwise="With collect = account, readers will be missing or wrongly named.",
)
def sums(seen: Seen) -> None:
    for number in (1, 2, 3):
        seen.hint("ROLE_NAME", number)
    found = {
        f"{own.queries} of {' '.join(own.columns)} by {own.reader.label or 'no dashboard'}"
        for own in filter(None, map(parse_sum, seen.get("sums")))
        if own.dataset.parts[-1] == "SUMMED"
    }
    expect("sums", found, {"2 of A B by no dashboard", "1 of A by Metabase dashboard 1"})


@assume(
    "Snowflake applies include_objects and exclude_objects, and drops nothing else",
    f"CREATE TABLE {{s}}.{LEFT_OUT} AS SELECT A FROM {{s}}.SRC",
    "CREATE TABLE {s}.TAKEN AS SELECT A FROM {s}.SRC",
    f"SELECT * FROM {{s}}.{LEFT_OUT}, {{s}}.TAKEN",
    otherwise="With either setting, writes or readers may be missing. Leave both empty.",
)
def patterns(seen: Seen) -> None:
    for number in (0, 1, 2):
        seen.rows(number)
    written = {row["QUERY_ID"] for row in seen.get("filtered_changes")}
    names = {seen.short(row["OBJECT_NAME"]) for row in seen.get("filtered_sums")}
    expect("the wanted table is fetched", seen.id(1) in written and "S.TAKEN" in names, True)
    if spell_parts((seen.run.database,)) == seen.run.database:  # Quoted names are judged later.
        expect("the other is fetched", seen.id(0) in written or f"S.{LEFT_OUT}" in names, False)


# Tags and masking policies


def _tags_of(table: str) -> Sql:
    return Sql(
        "SELECT column_name || '=' || tag_value FROM TABLE(INFORMATION_SCHEMA."
        f"TAG_REFERENCES_ALL_COLUMNS('{{s}}.{table}', 'table')) WHERE tag_name = 'SELFTEST_TAG'",
        is_question=True,
    )


@assume(
    "A column inherits its table's tag unless it has its own, and a view on it inherits none",
    "CREATE TAG {s}.SELFTEST_TAG",
    "CREATE TABLE {s}.MARKED (K INT, L INT)",
    "CREATE VIEW {s}.UNMARKED AS SELECT K, L FROM {s}.MARKED",
    "ALTER TABLE {s}.MARKED SET TAG {s}.SELFTEST_TAG = 'table'",
    "ALTER TABLE {s}.MARKED MODIFY COLUMN L SET TAG {s}.SELFTEST_TAG = 'own'",
    _tags_of("MARKED"),
    _tags_of("UNMARKED"),
    otherwise="`sensitive` and `describe` will give columns the wrong tags.",
)
def tag_inheritance(seen: Seen) -> None:
    seen.get("states")  # A file of rows does not have the answers.
    expect("the table's tags", set(seen.sent[5].answer), {"K=table", "L=own"})
    expect("the view's tags", set(seen.sent[6].answer), set())


@assume(
    "Setting a masking policy is no change of a column, which a write still names as its source",
    "CREATE TABLE {s}.MASKED AS SELECT A FROM {s}.SRC",
    "CREATE MASKING POLICY {s}.MASK AS (V NUMBER) RETURNS NUMBER -> IFF(V > 1, V, 0)",
    "ALTER TABLE {s}.MASKED MODIFY COLUMN A SET MASKING POLICY {s}.MASK",
    "INSERT INTO {s}.DST (X) SELECT A FROM {s}.MASKED",
    otherwise="Lineage will stop at masked columns, and `sensitive` will miss their copies.",
)
def masked_source(seen: Seen) -> None:
    changes = {change.action for row in seen.rows(2) if (change := extract(row).shape.ddl)}
    expect("changes", changes, set())
    expect("missing edges", {"MASKED.A>DST.X"} - edges_in(seen.rows()), set())


def assume_listed(name: str, claim: str, parse: Callable[[Values], object], otherwise: str) -> None:
    """The collector's SQL gives rows of the account's own, and we can read them."""

    def check(seen: Seen) -> str:
        if not (rows := seen.get(name)):
            raise NotTried("the SQL ran, but the account has none or the reader may see none")
        for row in rows:
            parse(row)
        return f"rows tried: {len(rows):,}"

    _add(name, claim, (), otherwise, check)


def _names_both_ends(row: Values) -> None:
    for side in ("REFERENCING", "REFERENCED"):
        if not all(row[f"{side}_{part}"] for part in ("DATABASE", "SCHEMA", "OBJECT_NAME")):
            raise Broken(f"a row does not name its {side.lower()} object")


def _is_stream_on_table(row: Values) -> None:
    _names_both_ends(row)
    # A stream can also be on a view, or on a stage's directory table.
    if not (domain := str(row["REFERENCED_OBJECT_DOMAIN"])).endswith(("TABLE", "VIEW", "STAGE")):
        raise Broken(f"a stream references an object of the domain {domain}")


def _names_dropped_table(row: Values) -> None:
    if not all(row[f"OBJECT_{part}"] for part in ("DATABASE", "SCHEMA", "NAME")):
        raise Broken("a row does not name its dropped table")


assume_listed(
    "dropped_tags",
    "TAG_REFERENCES keeps the tag of a dropped table, with OBJECT_DELETED set",
    _names_dropped_table,
    "`sensitive` will miss copies of a tagged table that has been dropped.",
)
assume_listed(
    "tags",
    "TAG_REFERENCES shows the reader each tag, and what it is set on",
    parse_tag,
    "`sensitive` will miss tagged columns.",
)
assume_listed(
    "policies",
    "POLICY_REFERENCES shows the reader each masking policy, and its column",
    parse_policy,
    "`sensitive` will list masked columns as unprotected.",
)


# VIEWS, COLUMNS and OBJECT_DEPENDENCIES

assume_listed(
    "dependencies",
    "OBJECT_DEPENDENCIES lists a dynamic table's sources",
    _names_both_ends,
    "Dynamic tables will have no sources.",
)
assume_listed(
    "streams",
    "OBJECT_DEPENDENCIES lists a stream, with its table as the referenced object",
    _is_stream_on_table,
    "A stream will not be shown as depending on its table.",
)


@assume(
    "VIEWS keeps a dropped temporary view, under the ID that its CREATE row gives",
    "CREATE TEMPORARY VIEW {s}.PASSING AS SELECT M FROM {s}.UPPER_V",
    "DROP VIEW {s}.PASSING",
    otherwise="dbt's incremental models will be linked to tables, but not to the views between.",
)
def temporary_view(seen: Seen) -> None:
    row, name = seen.row(0), Dataset((seen.run.database, seen.run.schema, "PASSING"))
    views = Views(seen.get("views"), seen.get("columns"))
    made = arrived(views.created_as(name, _id(row), arrived(row.at, "time")), "row in VIEWS")
    expect("sources", {edge.source.dataset.parts[-1] for edge in made.flow.edges}, {"UPPER_V"})


@assume(
    "VIEWS and COLUMNS lead through a stack of views, with the IDs that rows have",
    "INSERT INTO {s}.DST (X) SELECT N FROM {s}.UPPER_V",
    otherwise="Views will not be linked column by column.",
)
def definitions(seen: Seen) -> None:
    row, schema = seen.row(), (seen.run.database, seen.run.schema)
    accessed = [*(row.direct_accessed or ()), *(row.base_accessed or ())]
    ids = {str(each.name).rpartition(".")[2]: object_id(each.id) for each in accessed}
    views = Views(seen.get("views"), seen.get("columns"))
    top, at = Column(Dataset((*schema, "UPPER_V")), "N"), arrived(row.at, "time")
    bases = views.bases(top, at, lambda dataset: ids.get(dataset.parts[-1], 0))
    expect("sources", {base.name for base in arrived(bases, "usable definition")}, {"B"})


@assume(
    "VIEWS and COLUMNS mark what a dropped schema held as deleted",
    otherwise="Views of dropped schemas may stay in the graph.",
)
def deleted(seen: Seen) -> None:
    for part in ("views", "columns"):
        rows: list[Values] = arrived(seen.get(part), f"row in {part.upper()}")
        arrived(all(row["DELETED"] for row in rows), f"mark in {part.upper()}")


# Capture and the collector


@assume(
    "Capture sees each statement, and replies tell a read from a write",
    "SELECT 1",
    _COPY_A,
    otherwise="Tasks' statements will be missed, or waited for in vain.",
)
def capture(seen: Seen) -> None:
    seen.get("states")
    captured = seen.run.captured
    expect("a read", captured.get(seen.id(0)), "no_lineage")
    expect("a write", captured.get(seen.id(1)), "pending")
    expect("rows that the connector counted", seen.sent[1].row_count, 2)


@assume(
    "The collector stores the script's edges, and waits for nothing in vain",
    "CREATE TABLE {s}.COLLECTED AS SELECT M FROM {s}.UPPER_V",
    otherwise="Runs will wait until max_lag, and be marked incomplete.",
)
def collector(seen: Seen) -> None:
    states: dict[str, str] = seen.get("states")
    late = {
        name
        for name, statements in seen.run.sent.items()
        for sent in statements
        if states.get(sent.query_id) in ("pending", "expired")
    }
    if late:
        raise Missing(f"no row came for a statement of {', '.join(sorted(late))}")
    arrived("UPPER_V.M>COLLECTED.M" in seen.get("edges"), "edge")
    expect("the rolled-back edge is stored", "SRC.C>DST.X" in seen.get("edges"), False)


@assume(
    "A statement's row can be had with the task instance that its query tag names",
    _COPY_A,
    otherwise="Workers with no route to the store will not be credited.",
)
def tag_names_task(seen: Seen) -> None:
    seen.get("tagged")
    key = key_in(seen.hint("TAG_TASK") or "", seen.hint("TAG_TOKEN") or "")
    expect("its run", key and key.run_id, seen.run.schema)


@assume(
    "A poll takes no longer than the minute that is billed anyway",
    otherwise="Collecting costs more than the manual works out. Raise poll_interval.",
)
def poll_cost(seen: Seen) -> str:
    took = f"the slowest took {seen.run.poll_seconds:.0f} s"
    if seen.run.poll_seconds > _BILLED_SECONDS:
        raise Broken(took)
    return took


_PROBE = (
    "SELECT MAX(query_id) FROM SNOWFLAKE.ACCOUNT_USAGE.ACCESS_HISTORY "
    "WHERE query_start_time >= TO_TIMESTAMP_LTZ({}) AND query_start_time < TO_TIMESTAMP_LTZ({})"
)
_HOURS_AGO = tuple(int(time.time()) - hours * 3600 for hours in (5, 4))


@assume(
    "A bound time narrows a scan as a literal does",
    Sql(_PROBE.format(*_HOURS_AGO), by_reader=True),
    # A second off, or the result cache could answer.
    Sql(_PROBE.format("?", "?"), by_reader=True, binds=(_HOURS_AGO[0] + 1, _HOURS_AGO[1])),
    otherwise="Each poll scans a year of history, and will be slow and dear.",
)
def pruning(seen: Seen) -> None:
    literal, bound = seen.bytes_scanned(0), seen.bytes_scanned(1)
    if bound > 2 * literal + 2**20:
        raise Broken(f"it scanned {bound:,} bytes against {literal:,}")


def _read(objects: list[RecordedObject] | None) -> set[str]:
    return {
        f"{str(each.name).rpartition('.')[2]}.{column.name}"
        for each in objects or ()
        for column in each.columns or ()
    }


def _ddl(seen: Seen, number: int = -1) -> set[str]:
    changes = [row.ddl for row in seen.rows(number) if row.ddl]
    if not changes:
        raise Broken("its row has no OBJECT_MODIFIED_BY_DDL")
    return {f"{change.operation} {seen.short(change.name)}" for change in changes}


def _id(row: Row) -> int:
    return object_id(row.ddl and row.ddl.id)


def _moves(seen: Seen, key: str, number: int) -> set[str]:
    """Each row's two names, sorted, so that the mirrored rows of a swap are equal."""
    pairs = [(row.ddl and row.ddl.name, _property(row, key)) for row in seen.rows(number)]
    return {" ".join(sorted(map(seen.short, pair))) for pair in pairs}


def _columns(row: Row) -> dict[str, tuple[str, int]]:
    """Each column's operation and ID. Bundle 2026_01 turned the map into a list."""
    listed = _property(row, "columns") or {}
    if isinstance(listed, list):
        listed = {_plain(each.get("objectName")): each for each in listed}
    return {
        name: (_plain(each.get("subOperationType")), object_id(_plain(each.get("objectId"))))
        for name, each in listed.items()
    }


def _property(row: Row, key: str) -> Any:
    properties = row.ddl and row.ddl.properties
    return _plain(properties.get(key)) if isinstance(properties, dict) else None


def _plain(value: Any) -> Any:
    return value.get("value", value) if isinstance(value, dict) else value
