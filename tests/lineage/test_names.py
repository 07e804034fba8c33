import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.model import (
    Column,
    Dataset,
    Space,
    parse_name,
    resolve_name,
    spell,
)


@pytest.mark.parametrize(
    ("text", "recorded", "typed"),
    [
        ("db.s.t", ("db", "s", "t"), ("DB", "S", "T")),
        ('DB."a.b"."say ""hi"""', ("DB", "a.b", 'say "hi"'), ("DB", "a.b", 'say "hi"')),
        ('"売上 金額".T', ("売上 金額", "T"), ("売上 金額", "T")),
        (" db . t ", (" db ", " t "), ("DB", "T")),
    ],
)
def test_recorded_names_keep_their_case_and_typed_ones_do_not(text, recorded, typed):
    assert (parse_name(text), resolve_name(text)) == (recorded, typed)


@pytest.mark.parametrize("text", ["", "a..b", "a.", '"open', 'a"b', "two words", '""'])
def test_a_broken_typed_name_is_refused_with_the_fix(text):
    with pytest.raises(InputError, match=r"DB\.SCHEMA\.TABLE"):
        resolve_name(text)


@given(st.lists(st.text(' ."aA_$:/\n名', min_size=1), min_size=1, max_size=4).map(tuple))
def test_spelling_round_trips(parts):
    assert parse_name(spell(Dataset(parts))) == resolve_name(spell(Dataset(parts))) == parts


@given(st.text('."a'))
def test_no_recorded_name_fails(text):
    assert parse_name(text)


def test_spelling_of_columns_and_locations():
    assert spell(Column(Dataset(("DB", "s", "T")), "a b")) == 'DB."s".T."a b"'
    location = Dataset(("s3://bucket/a.csv",), Space.LOCATION)
    assert resolve_name(spell(Column(location, ""))) == location.parts
