import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_snowlineage.capture.macros import query_tag
from airflow_snowlineage.capture.tags import key_of, tag_for
from airflow_snowlineage.store.records import AttemptKey, key_in, name_of, token_of
from tests.capture.support import run

pytestmark = pytest.mark.usefixtures("patient")

KEY = AttemptKey("sales", "scheduled__2026-03-01T00:00:00+00:00", "load.orders", 3, 2)
TOKEN = token_of(KEY)
WRITE = "INSERT INTO T VALUES (1)"


@pytest.mark.parametrize(
    ("own", "tag"),
    [
        ("", '{"snowlineage":"T"}'),
        ("{ }", '{"snowlineage":"T"}'),
        ("nightly", '{"tag":"nightly","snowlineage":"T"}'),
        ("[1]", '{"tag":"[1]","snowlineage":"T"}'),
        ('{"team": "é", "n": 1.10} ', '{"team": "é", "n": 1.10,"snowlineage":"T"}'),
        ('{"snowlineage": "another", "a": 1}', '{"snowlineage":"T","a":1}'),
        ("x" * 1990, "x" * 1990),
    ],
)
def test_the_token_joins_the_users_tag(own, tag):
    assert tag_for(KEY, own, named=False).replace(TOKEN, "T") == tag


@given(st.text() | st.dictionaries(st.text(), st.text()).map(json.dumps), st.integers(0, 2000))
def test_a_tag_is_never_lost_nor_too_long(text, padding):
    own = (text + " " * padding)[:2000]
    tag = tag_for(KEY, own, named=True)
    assert len(tag) <= 2000
    if tag != own:
        merged = json.loads(tag)
        assert merged.pop("snowlineage") == TOKEN
        assert merged.pop("snowlineage_task", name_of(KEY)) == name_of(KEY)
        assert merged == {"tag": own} or merged == json.loads(own or "{}")


def test_each_part_of_the_key_changes_the_token():
    keys = [("a", "b", "c"), ("ab", "", "c"), ("a", "b", "c", 0), ("a", "b", "c", -1, 2)]
    tokens = {token_of(AttemptKey(*key)) for key in keys}
    assert len(tokens) == len(keys)
    assert {len(bytes.fromhex(token)) for token in tokens} == {16}


def test_the_name_is_left_out_first():
    def keys(length):
        return list(json.loads(tag_for(KEY, "x" * length, named=True)))

    assert keys(100) == ["tag", "snowlineage", "snowlineage_task"]
    assert keys(1900) == ["tag", "snowlineage"]
    assert name_of(KEY) == "sales/load.orders/3/2/scheduled__2026-03-01T00:00:00+00:00"


IDS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1)


@given(st.builds(AttemptKey, IDS, IDS, IDS, st.integers(-1, 999), st.integers(0, 99)))
def test_any_name_is_safe_in_sql_and_reads_back(key):
    name = name_of(key)
    assert name.isascii()
    assert not set(name) & set("'\"\\%${}; \n")
    assert key_in(name, token_of(key)) == key
    assert key_in(name, "0" * 32) is None


@pytest.mark.parametrize("name", ["", "a/b", "a/b/x/1/r", "a/b/-1/99999999999/r", "a=00/b/-1/1/r"])
def test_other_text_names_no_attempt(name):
    assert key_in(name) is None


def tag_of(sandbox, query_id):
    return next(query.tag for query in sandbox.query_log() if query.id == query_id)


@pytest.mark.parametrize(
    ("at_login", "before", "on_statement", "kept"),
    [
        (None, None, None, {}),
        ("login", None, None, {"tag": "login"}),
        ('{"a": 1}', None, None, {"a": 1}),
        ("login", r"alter session set query_tag = 'it''s \'x\''", None, {"tag": "it's 'x'"}),
        (None, 'ALTER SESSION SET QUERY_TAG = $${"a": "--"}$$', None, {"a": "--"}),
        ("login", "ALTER SESSION UNSET QUERY_TAG", None, {}),
        ("login", None, '{"b": 2}', {"b": 2}),
    ],
)
def test_statements_carry_both_tags(
    sandbox, connect, running_task, configure, at_login, before, on_statement, kept
):
    configure(query_tag=True)
    parameters = on_statement and {"query_tag": on_statement}
    with running_task() as ti:
        connection = connect(session_parameters={"query_tag": at_login} if at_login else {})
        if before:
            run(connection, before)
        write = run(connection, WRITE, _statement_params=parameters)

    assert json.loads(tag_of(sandbox, write)) == {
        **kept,
        "snowlineage": token_of(key_of(ti)),
        "snowlineage_task": "dag/task/-1/1/run",
    }
    assert parameters == (on_statement and {"query_tag": on_statement})


def test_a_tag_that_cannot_be_seen_is_left_alone(sandbox, connect, running_task, configure):
    configure(query_tag=True)
    with running_task():
        connection = connect()
        run(connection, "EXECUTE IMMEDIATE $$ALTER SESSION SET QUERY_TAG = 'hidden'$$")
        write = run(connection, WRITE)

    assert tag_of(sandbox, write) == "hidden"


def test_reads_and_the_macro_name_the_task_too(sandbox, connect, running_task, configure):
    configure(query_tag=True)
    with running_task() as ti:
        read = run(connect(), "SELECT * FROM T")
        assert tag_of(sandbox, read) == query_tag(ti) == tag_for(key_of(ti), "", named=True)


def test_no_tag_without_opting_in(sandbox, connect, running_task, stored):
    with running_task():
        write = run(connect(session_parameters={"QUERY_TAG": "mine"}), WRITE)

    assert tag_of(sandbox, write) == "mine"
    assert stored.attempts()[0].tag is None


def test_the_macro_records_the_token(running_task, stored, log_lines):
    with running_task() as ti:
        tag = json.loads(query_tag(ti, "dbt"))
    assert log_lines() == ["Snowlineage will find this task's statements by their QUERY_TAG."]

    (attempt,) = stored.attempts()
    assert tag == {"tag": "dbt", "snowlineage": attempt.tag}
    assert attempt.closed_at
    assert not attempt.gap


def test_the_macro_says_when_the_token_does_not_fit(running_task, stored):
    with running_task() as ti:
        assert query_tag(ti, "x" * 2000) == "x" * 2000

    assert "no room" in stored.attempts()[0].gap
