"""One run on the sandbox: every check passes on it, and fails on evidence that is changed."""

import json
import re
from copy import deepcopy
from datetime import timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from airflow_snowlineage.cli.main import main
from airflow_snowlineage.lineage.rows import JSON_COLUMNS
from airflow_snowlineage.selftest.assumptions import ASSUMPTIONS, OUT_OF_REACH
from airflow_snowlineage.selftest.fixture import from_lines, to_lines
from airflow_snowlineage.selftest.model import Sent, Verdict, judge
from airflow_snowlineage.settings import SELFTEST_PREFIX

BY_NAME = {each.name: each for each in ASSUMPTIONS}
RECORDED = sorted(Path(__file__).with_name("recorded").glob("*.jsonl"))


@pytest.fixture(scope="module")
def finished(selftest_on):
    test = selftest_on(max_lag=timedelta(seconds=1))
    return test.wait(test.start("Acme.db"))


@pytest.fixture
def evidence(finished):
    return deepcopy(finished[0])


def test_all_that_the_sandbox_simulates_holds(finished):
    _, results = finished
    assert [(each.name, each.detail) for each in results if each.verdict is Verdict.FAILED] == []
    untried = {each.name for each in results if each.verdict is Verdict.NOT_TRIED}
    assert untried == set(OUT_OF_REACH), finished[0].run.refused


def test_it_writes_as_the_tasks_in_new_schemas_and_reads_as_the_reader(finished, running_sandbox):
    log, schema = running_sandbox.query_log(), finished[0].run.schema
    assert {query.user for query in log if "ACCOUNT_USAGE" in query.text} == {"READER_USER"}
    made = [q for q in log if q.text.startswith(("CREATE", "DROP", "UNDROP", "INSERT", "ALTER T"))]
    made = [query for query in made if query.user != "SYSTEM"]  # The Snowflake task's.
    assert {query.user for query in made} == {"TASKS_USER"}
    assert all(schema in query.text for query in made)
    schemas = [query.text for query in log if re.match(r"CREATE [\w ]*SCHEMA", query.text)]
    assert schemas
    assert all(text.startswith(f"CREATE SCHEMA {schema}") for text in schemas)
    assert SELFTEST_PREFIX not in str(running_sandbox.execute('show schemas in "Acme.db"'))


def in_rows(old, new):
    def change(evidence, ids):
        for row in evidence.rows:
            if ids & {row["QUERY_ID"], row["ROOT_QUERY_ID"]}:
                for column in JSON_COLUMNS:
                    text = row[column] and json.dumps(json.loads(row[column]))
                    row[column] = text and re.sub(old, new, text)

    return change


def in_columns(**values):
    def change(evidence, ids):
        for row in evidence.rows:
            if ids & {row["QUERY_ID"], row["ROOT_QUERY_ID"]}:
                row.update(values)

    return change


def in_outcomes(**values):
    def change(evidence, ids):
        for query_id in ids & evidence.outcomes.keys():
            evidence.outcomes[query_id] = replace(evidence.outcomes[query_id], **values)

    return change


def new_ids(evidence, ids):
    for number, query_id in enumerate(ids, start=1):
        in_rows(r'("objectId": (\{"value": )?)(?=\d)', rf"\g<1>{number}")(evidence, {query_id})


def a_row_for_the_failure(evidence, ids):
    evidence.rows.append({**evidence.rows[0], "QUERY_ID": evidence.run.sent["failure"][0].query_id})


def a_full_scan(evidence, ids):
    evidence.scanned[evidence.run.sent["pruning"][1].query_id] = 10**9


def a_view_that_inherits(evidence, ids):
    sent = evidence.run.sent["tag_inheritance"]
    sent[-1] = Sent(sent[-1].query_id, answer=sent[-2].answer)


NO_SOURCES = in_rows("Sources", "Origins")
NO_PARENT = in_columns(PARENT_QUERY_ID=None, ROOT_QUERY_ID=None)
NO_READ = in_columns(DIRECT_OBJECTS_ACCESSED="[]")
BREAKS = {
    **dict.fromkeys(("insert", "ctas", "update", "merge", "insert_all", "clone"), NO_SOURCES),
    **dict.fromkeys(("case_and_window", "flatten", "quoted_names", "dynamic_table"), NO_SOURCES),
    **dict.fromkeys(("views", "secure_view"), in_rows("baseSources", "other")),
    **dict.fromkeys(("procedure", "block", "execute_immediate"), NO_PARENT),
    **dict.fromkeys(("unload", "read", "count", "cached_read"), NO_READ),
    **dict.fromkeys(("table_moves", "schema_moves"), in_rows("swapTargetName", "swappedWith")),
    **dict.fromkeys(("undrop", "columns", "definitions", "temporary_view"), new_ids),
    **dict.fromkeys(("function", "table_function", "stream", "materialized_view"), NO_SOURCES),
    "snowflake_task": lambda evidence, ids: evidence.changes.clear(),
    "patterns": lambda evidence, ids: evidence.filtered_changes.clear(),
    "tag_inheritance": a_view_that_inherits,
    "masked_source": NO_SOURCES,
    "tags": lambda evidence, ids: evidence.tags[0].update(OBJECT_NAME=None),
    "policies": lambda evidence, ids: evidence.policies[0].update(REF_ENTITY_NAME=None),
    "dependencies": lambda evidence, ids: evidence.dependencies[0].update(REFERENCED_SCHEMA=None),
    "streams": lambda evidence, ids: evidence.streams[0].update(REFERENCED_OBJECT_DOMAIN="TASK"),
    "dropped_tags": lambda evidence, ids: evidence.dropped_tags[0].update(OBJECT_NAME=None),
    "keys_read": in_rows('"K"', '"L"'),
    "schema_clone": in_columns(OBJECT_MODIFIED_BY_DDL=None),
    "tag_names_task": in_columns(TAG_TASK=None),
    "multi_statement": NO_SOURCES,
    "refills": in_columns(IS_OVERWRITE=False),
    "delete": in_columns(OBJECTS_MODIFIED="[]"),
    "load": in_outcomes(may_have_no_row=True),
    "counts": in_columns(ROWS_DELETED=0),
    "reply_counts": lambda evidence, ids: evidence.run.replied.pop(
        evidence.run.sent["counts"][-1].query_id
    ),
    "no_op": in_outcomes(may_have_no_row=False),
    "failure": a_row_for_the_failure,
    "transactions": in_outcomes(transaction=None),
    "children_inherit": lambda evidence, ids: evidence.tagged.clear(),
    "create": in_rows('"columns"', '"fields"'),
    "create_or_alter": in_rows('"ALTER"', '"REPLACE"'),
    "schema_drop": in_columns(OBJECT_MODIFIED_BY_DDL=None),
    "deleted": lambda evidence, ids: evidence.columns[0].update(DELETED=None),
    "capture": lambda evidence, ids: evidence.run.captured.clear(),
    "collector": lambda evidence, ids: evidence.states.update(dict.fromkeys(ids, "expired")),
    "poll_cost": lambda evidence, ids: setattr(evidence.run, "poll_seconds", 200),
    "sums": lambda evidence, ids: evidence.sums.clear(),
    "pruning": a_full_scan,
}


@pytest.mark.parametrize("name", sorted(BY_NAME))
def test_each_check_can_fail(evidence, name):
    BREAKS[name](evidence, {sent.query_id for sent in evidence.run.sent[name]})
    result = judge(BY_NAME[name], evidence)
    assert (result.verdict, result.consequence) == (Verdict.FAILED, BY_NAME[name].otherwise)
    assert "shape that we do not know" not in result.detail


def test_a_row_for_a_table_of_a_cloned_schema_is_a_failure(evidence):
    query_id = evidence.run.sent["schema_clone"][-1].query_id
    row = next(row for row in evidence.rows if row["QUERY_ID"] == query_id)
    row["OBJECTS_MODIFIED"] = json.dumps([{"objectName": f"DB.{evidence.run.schema}_CLONED.T"}])
    assert judge(BY_NAME["schema_clone"], evidence).verdict is Verdict.FAILED


def test_an_account_with_no_tags_is_no_failure(evidence):
    evidence.tags.clear()
    assert judge(BY_NAME["tags"], evidence).verdict is Verdict.NOT_TRIED


def test_rejected_sql_is_a_failure_and_a_missing_grant_is_not(evidence):
    evidence.rejected["sums"], evidence.errors["views"] = "invalid identifier", "not authorized"
    verdicts = [judge(BY_NAME[name], evidence).verdict for name in ("sums", "definitions")]
    assert verdicts == [Verdict.FAILED, Verdict.NOT_TRIED]


def test_ddl_may_come_in_the_newer_format(evidence):
    for row in evidence.rows:
        if ddl := json.loads(row["OBJECT_MODIFIED_BY_DDL"] or "null"):
            text = re.sub(r'\{"value": ([^{}]+)\}', r"\1", json.dumps(ddl["properties"]))
            ddl["properties"] = properties = json.loads(text)
            if columns := properties.get("columns"):
                properties["columns"] = [{"objectName": k, **v} for k, v in columns.items()]
            row["OBJECT_MODIFIED_BY_DDL"] = json.dumps(ddl)
    for name in ("create", "columns", "table_moves", "schema_moves"):
        assert judge(BY_NAME[name], evidence).verdict is Verdict.HELD


def test_the_saved_rows_name_nothing_private_and_are_an_export(evidence, tmp_path):
    policy = {"policyName": '"Acme.db".RULES.FOR_TASKS_USER', "warehouse": {"value": "SANDBOX_WH"}}
    ddl = next(row for row in evidence.rows if row["OBJECT_MODIFIED_BY_DDL"])
    ddl["OBJECT_MODIFIED_BY_DDL"] = json.dumps(json.loads(ddl["OBJECT_MODIFIED_BY_DDL"]) | policy)
    text = "".join(to_lines(evidence))
    assert not re.search("(?i)acme|tasks_user|reader_user|sandbox_wh|private-folder", text)
    assert evidence.run.schema not in text
    assert not [row for row in evidence.rows if row["QUERY_ID"] in text]
    (tmp_path / "rows.jsonl").write_text(text)
    converted = CliRunner().invoke(main, ["convert", str(tmp_path / "rows.jsonl"), "--to", "csv"])
    assert converted.exit_code == 0
    assert "COLLECTED" in converted.stdout


def test_saved_rows_are_fixtures(evidence):
    """The sandbox's, and those from real accounts that are kept in ``recorded/``."""
    for lines in [to_lines(evidence), *(path.read_text().splitlines() for path in RECORDED)]:
        saved = from_lines(lines)
        results = [judge(assumption, saved) for assumption in ASSUMPTIONS]
        assert [each for each in results if each.verdict is Verdict.FAILED] == []
        assert sum(each.verdict is Verdict.HELD for each in results) > 20
