"""``sensitive``: the copies of tagged columns."""

import csv
import io
import json

import pytest
from fastapi.testclient import TestClient

from tests.collect.commands import run
from tests.history.exports import json_lines
from tests.ui.serving import app_for
from tests.usage.rows import drop, month, read, rebuild, unload, write

pytestmark = pytest.mark.usefixtures("april")


def tag(name, value="IDENTIFIER", called="SNOWFLAKE.CORE.PRIVACY_CATEGORY"):
    table, _, column = name.partition(".")
    row = dict(zip(("TAG_DATABASE", "TAG_SCHEMA", "TAG_NAME"), called.split("."), strict=True))
    row |= {"TAG_VALUE": value, "OBJECT_DATABASE": "D", "COLUMN_NAME": column or None}
    if not table:
        return row | {"DOMAIN": "SCHEMA", "OBJECT_NAME": "S"}
    return row | {
        "DOMAIN": "COLUMN" if column else "TABLE",
        "OBJECT_SCHEMA": "S",
        "OBJECT_NAME": table,
    }


def policy(name, kind="MASKING_POLICY", status="ACTIVE"):
    table, column = name.split(".")
    place = {"REF_DATABASE_NAME": "D", "REF_SCHEMA_NAME": "S", "REF_ENTITY_NAME": table}
    own = {"POLICY_NAME": "HIDE", "POLICY_KIND": kind, "POLICY_STATUS": status}
    return place | own | {"REF_COLUMN_NAME": column}


@pytest.fixture
def govern(url, tmp_path):
    def govern(**files):
        for what, rows in files.items():
            (tmp_path / what).write_text(json_lines(rows))
            run(url, "load", f"--{what}", tmp_path / what, "--account", "sandbox")

    return govern


@pytest.fixture
def copies(url):
    def copies(*options, status=1):
        answer = json.loads(run(url, "sensitive", *options, "--to", "json", status=status).stdout)
        return {own["name"].replace("D.S.", ""): own for own in answer["copies"]}

    return copies


def test_it_lists_what_has_no_tag_and_no_policy_and_goes_on_past_what_has(
    url, load, govern, copies
):
    load(
        write("TAGGED", E="PEOPLE.EMAIL", ID="PEOPLE.ID"),
        write("MASKED", E="TAGGED.E"),
        write("FAULTY", E="PEOPLE.EMAIL", F="PEOPLE.EMAIL"),
        write("OPEN", E="MASKED.E", ID="TAGGED.ID"),
        write("FILTERED", ID="PEOPLE.ID", where="PEOPLE.EMAIL"),
        unload("OPEN.E"),
        read("OPEN.E", user="=BI"),
        read("OPEN.ID", user="HARMLESS"),
    )
    govern(
        tags=[tag("PEOPLE.EMAIL"), tag("TAGGED.E"), tag("OPEN.E", called="D.S.OWNER")],
        policies=[
            policy("MASKED.E"),
            policy("FAULTY.E", status="COLUMN_IS_MISSING_FOR_SECONDARY_ARG"),
            policy("FAULTY.F", kind="PROJECTION_POLICY"),
        ],
    )
    found = copies()
    assert {name: own["kind"] for name, own in found.items()} == {
        "FAULTY.E": "column",
        "FAULTY.F": "column",
        "OPEN.E": "column",
        "@OUT": "unload",
    }
    assert found["OPEN.E"]["sources"] == ["D.S.PEOPLE.EMAIL", "D.S.TAGGED.E"]
    assert [own["name"] for own in found["OPEN.E"]["readers"]] == ["=BI"]

    sheet = run(url, "sensitive", "--to", "csv", status=1).stdout
    assert [(row["name"], row["reader"]) for row in csv.DictReader(io.StringIO(sheet))][-2:] == [
        ("D.S.OPEN.E", "'=BI"),
        ("'@D.S.OUT", ""),
    ]
    text = run(url, "sensitive", status=1).stdout
    assert text.startswith("Unprotected: 3 columns and 1 unload, derived from 2 columns tagged")
    routed = TestClient(app_for(url)).get("/api/v1/sensitive").json()
    assert routed["copies"] == list(found.values())
    described = json.loads(run(url, "describe", "masked", "--to", "json").stdout)
    assert described["columns"][0]["masking_policy"] == "HIDE"


def test_a_table_holds_the_data_until_it_is_rebuilt(load, govern, copies):
    load(
        rebuild("STAGING", X="PEOPLE.EMAIL", day=1),
        write("APPENDED", X="STAGING.X", day=2),
        rebuild("REBUILT", X="STAGING.X", day=2),
        write("DROPPED", X="STAGING.X", day=2),
        rebuild("STAGING", X="PEOPLE.ID", day=4),
        write("APPENDED", X="STAGING.X", day=6),
        rebuild("REBUILT", X="STAGING.X", day=6),
        write("LATER", X="STAGING.X", day=6),
        drop("DROPPED", day=6),
        write("COPY", X="APPENDED.X", day=8),
    )
    govern(tags=[tag("PEOPLE.EMAIL")])
    assert {name: own["retired"] for name, own in copies().items()} == {
        "APPENDED.X": True,
        "COPY.X": True,
    }


def test_tags_are_chosen_by_name_and_value_and_are_inherited(load, govern, copies):
    load(write("B", X="A.X", Y="A.Y"), write("C", X="B.X"), unload("B.Y"))
    load(*month(), read("ELSE.X"))
    govern(tags=[tag("A", "high", "D.S.PII"), tag("C", "low", "D.S.PII"), tag("", "", "D.S.ALL")])
    found = copies("--tag", "pii")
    assert {name: own["sources"] for name, own in found.items() if name != "@OUT"} == {
        "B.X": ["D.S.A.X"],
        "B.Y": ["D.S.A.Y"],
    }
    assert "C.X" in copies("--tag", "s.pii=HIGH")
    assert copies("--tag", "pii=low", status=0) == {}
    assert list(copies("--tag", "all")) == ["@OUT"]


def test_with_no_such_tag_on_record_the_answer_is_unknown(url, load, govern):
    load(write("B", X="A.X"))
    assert "no tags are on record" in run(url, "sensitive", status=3).stdout
    govern(tags=[tag("A.X", called="D.S.PII")])
    assert "one of those on record: D.S.PII" in run(url, "sensitive", status=3).stdout
    assert "No masking policies" in run(url, "sensitive", "--tag", "pii", status=1).stdout
    assert "not a Snowflake name" in run(url, "sensitive", "--tag", "a b", status=2).stderr


def test_a_mistyped_tag_among_several_is_not_passed_over(url, load, govern):
    load(write("B", X="A.X"))
    govern(tags=[tag("A.X", called="D.S.PII"), tag("A.Y", called="D.S.SECRET")])
    for good, status in (("secret", 3), ("pii", 1)):
        said = run(url, "sensitive", "--tag", good, "--tag", "helth", status=status).stdout
        assert "othing is tagged helth." in said


def test_tags_with_no_lineage_get_no_all_clear(url, govern):
    govern(tags=[tag("A.X")])
    assert "no writes are on record" in run(url, "sensitive", status=3).stdout


def test_a_copy_outlives_the_tagged_table_that_it_came_from(load, govern, copies):
    load(write("MAILING", E="PEOPLE.EMAIL"))
    govern(tags=[tag("PEOPLE.EMAIL"), tag("STAFF.EMAIL")])
    load(drop("PEOPLE", day=2))
    govern(tags=[tag("STAFF.EMAIL")])
    assert copies()["MAILING.E"]["sources"] == ["D.S.PEOPLE.EMAIL"]


def test_only_a_record_of_every_writer_gives_an_all_clear(url, load, govern, copies):
    load(write("B", X="A.X"))
    govern(tags=[tag("A.EMAIL")])
    assert "outside Airflow have not been collected" in run(url, "sensitive", status=3).stdout
    load(*month(first=32), read("B.X", day=32))
    assert copies(status=0) == {}


def test_a_row_that_was_cut_short_could_hide_a_copy(url, load, govern):
    cut = [{"objectDomain": "Table", "objectName": "D.S.WIDE", "columns": "TRUNCATED"}]
    load(*month(), write("B", X="A.X"), read("B.X"), read("A.EMAIL", OBJECTS_MODIFIED=cut))
    govern(tags=[tag("A.EMAIL")])
    assert "cut short its record of what D.S.WIDE" in run(url, "sensitive", status=3).stdout
