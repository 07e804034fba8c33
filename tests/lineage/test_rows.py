import copy
import json
import random
import subprocess
import sys
from datetime import timedelta, timezone

import msgspec
import pytest

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage import rows
from airflow_snowlineage.lineage.model import UNKNOWN_TIME, Space, Writer
from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.lineage.spread import Event, follow_contents
from airflow_snowlineage.lineage.statements import Action, extract
from tests.lineage.history import START, arrows, graph_of, named, rows_of, step_row, writes_of

STEP = {"ddl": "create T#3 A", "write": "T#3", "columns": {"A": "view:V#2.A / S#1.A", "B": "S#1.B"}}
FORMS = {
    "text": lambda value: json.dumps(value, indent=2),
    "bytes": msgspec.json.encode,
    "raw": lambda value: msgspec.Raw(msgspec.json.encode(value)),
    "text inside text": lambda value: json.dumps(json.dumps(value)),
}


def statement(row):
    return extract(parse_row(row))


def as_text(row):
    return {name: json.dumps(value) for name, value in row.items()}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_of_json_gives_the_same(form):
    row = step_row(STEP)
    assert statement({name: form(value) for name, value in row.items()}) == statement(row)


@pytest.mark.parametrize("null", [None, "", " ", "NULL", "null", "\\N", b"null"])
def test_every_spelling_of_null(null):
    columns = ("OBJECTS_MODIFIED", "OBJECT_MODIFIED_BY_DDL", "QUERY_ID", "ROOT_QUERY_ID")
    assert parse_row(dict.fromkeys(columns, null)) == parse_row({})


@pytest.mark.parametrize("cell", ['[{"objectName": ', "{}", 7, "[1]", b"\xff", "[" * 100_000, {1}])
def test_a_broken_value_is_refused_by_its_column_s_name(cell):
    with pytest.raises(InputError, match="BASE_OBJECTS_ACCESSED is"):
        parse_row({"BASE_OBJECTS_ACCESSED": cell})


def test_a_value_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(rows, "MAX_CELL_LENGTH", 10)
    with pytest.raises(InputError, match="more than Snowflake writes"):
        parse_row(as_text(step_row(STEP)))


def test_times_need_a_zone_and_end_in_utc():
    with pytest.raises(InputError, match="time zone"):
        parse_row({"QUERY_START_TIME": START.replace(tzinfo=None)})
    tokyo = START.astimezone(timezone(timedelta(hours=9)))
    assert statement({"QUERY_START_TIME": tokyo}).at.isoformat() == START.isoformat()


def test_a_shape_has_no_ids_and_no_order():
    again = {"ddl": "create T#9 A", "write": "T#9", "columns": {"A": "view:V#8.A / S#7.A"}}
    again["columns"]["B"] = "S#7.B"
    row = step_row(again)
    row["OBJECTS_MODIFIED"][0]["columns"].reverse()
    row["DIRECT_OBJECTS_ACCESSED"].reverse()
    assert statement(row).shape == statement(step_row(STEP)).shape
    assert statement(row).object_ids == (7, 8, 9, 9)
    assert statement(row).shape.flows[0].columns == ("A", "B")


def test_a_pasted_value_has_no_time_so_nothing_is_folded():
    steps = [
        {"write": "X__DBT_TMP", "columns": {"A": "S.A"}},
        {"write": "X", "columns": {"A": "X__DBT_TMP.A"}},
    ]
    pasted = [{"OBJECTS_MODIFIED": step_row(step)["OBJECTS_MODIFIED"]} for step in steps]
    assert arrows(graph_of(pasted)) == ["S.A -> X__DBT_TMP.A", "X__DBT_TMP.A -> X.A"]
    assert {(write.at, write.query_ids) for write in writes_of(pasted)} == {(UNKNOWN_TIME, ())}
    assert writes_of(pasted) == writes_of(pasted[::-1])


def test_ids_may_be_text_or_floats():
    for spelling in (str, float):
        row = step_row(STEP)
        for container, key in places(row):
            if key in ("objectId", "columnId"):
                container[key] = spelling(container[key])
        assert statement(as_text(row)) == statement(step_row(STEP))


def test_a_missing_name_is_flagged():
    row = step_row({"write": "T", "columns": {"A": "S.A"}})
    (target,) = row["OBJECTS_MODIFIED"]
    for key in ("directSources", "baseSources"):
        del target["columns"][0][key][0]["objectName"]
    assert [(flow.edges, flow.incomplete) for flow in statement(row).shape.flows] == [(set(), True)]
    target["objectName"] = None
    assert statement(row).shape.incomplete


def test_a_missing_list_of_bases_narrows_nothing():
    columns = {"A": "view:V.X / ", "B": "view:V.X view:W.Y / S.A"}
    (row,) = rows_of([{"write": "T", "columns": columns}])
    assert "S.A => W.Y" in arrows(graph_of([row]))
    del row["OBJECTS_MODIFIED"][0]["columns"][1]["baseSources"]
    assert "S.A ?> T.B" in arrows(graph_of([row]))


@pytest.mark.parametrize(
    "columns",
    [
        {"B": {"objectId": {"value": 2}}, "A": {"objectId": {"value": 1}}},
        [{"objectName": "B", "objectId": 2}, {"objectName": "A", "objectId": 1}],
        [{"columnName": "A", "subOperationType": "ADD"}, "B"],
    ],
)
def test_created_columns_in_either_format(columns):
    ddl = named("T") | {"operationType": "CREATE", "properties": {"columns": columns}}
    shape = statement({"OBJECT_MODIFIED_BY_DDL": ddl}).shape
    assert (shape.ddl.action, shape.flows[0].columns) == (Action.CREATE, ("A", "B"))


@pytest.mark.parametrize("container", ["schema:S/", "database:/"])
def test_a_new_schema_or_database_is_kept_and_changes_no_lineage(container):
    steps = [
        {"ddl": "create T A", "write": "T", "columns": {"A": "S.A"}},
        {"write": "U", "columns": {"A": "T.A"}, "minute": 9},
    ]
    rows = rows_of([*steps, {"ddl": f"create {container}"}])
    shape = statement(rows[-1]).shape
    assert (shape.ddl.action, shape.ddl.dataset.space) == (Action.CREATE, Space.SCHEMA)
    assert (shape.flows, shape.creates) == ((), None)
    assert writes_of(rows) == writes_of(rows[:-1])

    shapes = statement(rows[0]).shape, shape
    events = [Event(START, Writer(), each, each.flows, each.ddl) for each in shapes]
    follow_contents(events)
    assert events[-1].changes == []


@pytest.mark.parametrize("verb", ["insert", "update", "delete", "merge", "append", "overwrite"])
def test_an_external_engine_s_dml_is_a_write_with_no_source_that_empties_nothing(verb):
    external = statement(step_row({"ddl": f"{verb} T#4", "reads": "R.A", "IS_OVERWRITE": True}))
    shape = external.shape
    (flow,) = shape.flows
    assert (flow.target.parts[-1], external.id_of_target(0)) == ("T", 4)
    assert not (flow.edges or flow.indirect or flow.columns)
    assert not (shape.ddl or shape.overwrites or shape.may_empty)
    assert not statement(step_row({"ddl": f"{verb} stage:T"})).changes_anything


@pytest.mark.parametrize(
    ("tag", "label"),
    [
        ({"project_uuid": "0a", "chart_uuid": "1b", "dashboard_uuid": "2c"}, "dashboard 2c"),
        ({"project_uuid": "0a", "chart_uuid": "1b", "dashboard_uuid": None}, "chart 1b"),
    ],
)
def test_lightdash_s_tag_names_the_dashboard_or_else_the_chart(tag, label):
    assert parse_row({"QUERY_TAG": json.dumps(tag)}).label == f"Lightdash {label}"


def places(value):
    """Every (container, key) in a parsed value."""
    keys = value if isinstance(value, dict) else range(len(value)) if type(value) is list else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("form", [dict, as_text])
def test_a_cut_anywhere_is_flagged_and_proves_nothing(form):
    whole = step_row({key: STEP[key] for key in ("write", "columns")})
    for index in range(len(list(places(whole)))):
        row = copy.deepcopy(whole)
        container, key = list(places(row))[index]
        if key in ("columnId", "columnName") and "columnId" in container:
            container.update(columnId=-1, columnName="TRUNCATED")
        else:
            container[key] = -1 if key == "objectId" else "TRUNCATED"
        assert statement(form(row)).shape.incomplete, row
        drawn = " ".join(arrows(graph_of([form(row)])))
        assert "=>" not in drawn
        assert "TRUNCATED" not in drawn


def test_a_damaged_row_converts_or_is_refused_but_never_crashes():
    chance = random.Random(3)
    junk = [None, "", -1, 0, 2**70, 1.5, True, [], {}, "TRUNCATED", ["TRUNCATED"], [{}], '"', "."]
    steps = [STEP, {"ddl": "swap T U"}, {"write": "T", "columns": {"A": ""}, "reads": "s3://b/"}]
    converted = 0
    for _ in range(800):
        row = step_row(chance.choice(steps))
        for container, key in chance.sample(list(places(row)), 2):
            container[key] = copy.deepcopy(chance.choice(junk))
        try:
            graph_of([chance.choice([dict, as_text])(row) | {"QUERY_START_TIME": START}])
            converted += 1
        except InputError:
            pass
    assert converted > 100


def test_sqlglot_loads_only_when_a_definition_is_needed():
    modules = ", ".join(f"airflow_snowlineage.lineage.{m}" for m in ("views", "run_view", "graph"))
    code = f"import sys, {modules}; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
