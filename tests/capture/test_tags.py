import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_snowlineage.capture.macros import query_tag
from airflow_snowlineage.capture.tags import key_of, token_of, with_token
from airflow_snowlineage.store.records import AttemptKey
from tests.capture.support import run

pytestmark = pytest.mark.usefixtures("patient")

TOKEN = "0123456789abcdef" * 2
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
    assert with_token(own, "T") == tag


@given(st.text() | st.dictionaries(st.text(), st.text()).map(json.dumps), st.integers(0, 2000))
def test_a_tag_is_never_lost_nor_too_long(text, padding):
    own = (text + " " * padding)[:2000]
    tag = with_token(own, TOKEN)
    assert len(tag) <= 2000
    if tag != own:
        merged = json.loads(tag)
        assert merged.pop("snowlineage") == TOKEN
        assert merged == {"tag": own} or merged == json.loads(own or "{}")


def test_each_part_of_the_key_changes_the_token():
    keys = [("a", "b", "c"), ("ab", "", "c"), ("a", "b", "c", 0), ("a", "b", "c", -1, 2)]
    tokens = {token_of(AttemptKey(*key)) for key in keys}
    assert len(tokens) == len(keys)
    assert {len(bytes.fromhex(token)) for token in tokens} == {16}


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

    assert json.loads(tag_of(sandbox, write)) == {**kept, "snowlineage": token_of(key_of(ti))}
    assert parameters == (on_statement and {"query_tag": on_statement})


def test_a_tag_that_cannot_be_seen_is_left_alone(sandbox, connect, running_task, configure):
    configure(query_tag=True)
    with running_task():
        connection = connect()
        run(connection, "EXECUTE IMMEDIATE $$ALTER SESSION SET QUERY_TAG = 'hidden'$$")
        write = run(connection, WRITE)

    assert tag_of(sandbox, write) == "hidden"


def test_no_tag_without_opting_in(sandbox, connect, running_task, stored):
    with running_task():
        write = run(connect(session_parameters={"QUERY_TAG": "mine"}), WRITE)

    assert tag_of(sandbox, write) == "mine"
    assert stored.attempts()[0].tag is None


def test_the_macro_records_the_token(running_task, stored):
    with running_task() as ti:
        tag = json.loads(query_tag(ti, "dbt"))

    (attempt,) = stored.attempts()
    assert tag == {"tag": "dbt", "snowlineage": attempt.tag}
    assert attempt.closed_at
    assert not attempt.gap


def test_the_macro_says_when_the_token_does_not_fit(running_task, stored):
    with running_task() as ti:
        assert query_tag(ti, "x" * 2000) == "x" * 2000

    assert "no room" in stored.attempts()[0].gap
