import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_snowlineage.changes.files import of_scripts
from airflow_snowlineage.changes.names import Renaming, Warehouse
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.model import Dataset, spell

CASES = tomllib.loads((Path(__file__).parent / "cases.toml").read_text())
BEFORE = {
    Dataset(("D", "S", "ORDERS")): ("ID", "CENTS", "NOTE"),
    Dataset(("D", "S", "TOTALS")): ("ID", "AMOUNT"),
    Dataset(("D", "S", "LOOSE")): (),
}
IN_S = Warehouse(BEFORE, current=("D", "S"))
WORDS = [
    word for case in CASES.values() for script in case["sql"] for word in script.split(" ") if word
]


def short(column):
    return spell(column).removeprefix("D.S.")


def gone(change):
    return [f"{short(each.column)} {each.how}" for each in change.removals]


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    case = CASES[name]
    files = {f"{number}.sql": sql for number, sql in enumerate(case["sql"], start=1)}
    change = of_scripts(files, IN_S)
    notes = {note.place: str(note) for note in change.not_understood}.values()
    assert len(notes) == len(case.get("unknown", [])), notes
    for note, start in zip(notes, case.get("unknown", []), strict=True):
        assert note.startswith(start)
    assert gone(change) == case.get("gone", [])
    used = {f"{short(column)} {place.path}" for column, _, place in change.still_used}
    assert used == set(case.get("used", []))


def test_a_short_name_with_no_schema_is_not_guessed():
    (note,) = of_scripts({"a.sql": "\ndrop table totals"}, Warehouse(BEFORE)).not_understood
    assert str(note) == "a.sql:2: TOTALS is not a full name. Give --schema DB.SCHEMA."


@pytest.mark.parametrize("rule", ["ci.pr_7_s=d.s", "CI.PR_7_*=D.*", "c*.*=d.s"])
def test_names_of_a_ci_schema_become_productions(rule):
    sql = "create table ci.pr_7_s.totals as select * exclude amount from ci.pr_7_s.totals"
    change = of_scripts({"a.sql": sql}, Warehouse(BEFORE, renaming=Renaming(["other=d", rule])))
    assert (gone(change), change.not_understood) == (["TOTALS.AMOUNT no longer selected"], ())


@pytest.mark.parametrize("rule", ["a", "a=", "a.b=c", "a.b.c=d.e.f"])
def test_a_bad_rule_says_how_to_write_one(rule):
    with pytest.raises(InputError, match="Write CI_DB=PROD_DB"):
        Renaming([rule])


@given(st.integers(0, len(WORDS) - 12), st.integers(1, 12), st.lists(st.sampled_from(WORDS)))
def test_mangled_sql_never_hides_an_earlier_drop(start, length, noise):
    mangled = " ".join([*WORDS[start : start + length], *noise])
    files = {"a.sql": "drop table d.s.precious", "b.sql": mangled}
    assert "PRECIOUS dropped" in gone(of_scripts(files, IN_S))
