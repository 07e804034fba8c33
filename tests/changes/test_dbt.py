"""The kinds of node that the example project lacks. tests/dbt has those that real dbt compiles."""

import json

import pytest

from airflow_snowlineage.changes.dbt import Project
from airflow_snowlineage.changes.names import Warehouse
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.model import Dataset, spell
from airflow_snowlineage.lineage.usage import Reader

TABLE = Dataset(("D", "S", "T"))
OTHER = Dataset(("D", "S", "OTHER"))
LONE = Dataset(("D", "ELSEWHERE", "LONE"))
BEFORE = {TABLE: ("A", "B"), OTHER: ("A",), LONE: ("A",)}


@pytest.fixture
def change_of(tmp_path):
    def change_of(config=None, *, ran="build", built_by=None, base=None, encoding="utf-8", **node):
        node = {
            "resource_type": "model",
            "original_file_path": "t.src",
            "relation_name": "d.s.t",
            "compiled_code": "select 1 as a, 2 as b",
            "config": {"materialized": "table", **(config or {})},
        } | node
        (target := tmp_path / "target").mkdir()
        (target / "manifest.json").write_text(json.dumps({"nodes": {"model.p.t": node}}), encoding)
        if base:
            former = {"nodes": {"model.p.old": node | {"relation_name": base}}}
            (tmp_path / "manifest.json").write_text(json.dumps(former))
        if ran:
            results = {"results": [{"unique_id": "model.p.t"}], "args": {"which": ran}}
            (target / "run_results.json").write_text(json.dumps(results))
        return Project(target, base and tmp_path).change(Warehouse(BEFORE), built_by or {})

    return change_of


def gone(change):
    return [spell(removal.column) for removal in change.removals]


def test_a_seed_has_the_columns_of_its_header(change_of, tmp_path):
    (tmp_path / "t.src").write_text("\ufeffa;c\r\n1;2\r\n")
    change = change_of({"delimiter": ";"}, resource_type="seed", compiled_code=None)
    assert (gone(change), change.not_understood) == (["D.S.T.B"], ())


@pytest.mark.parametrize(
    ("config", "node", "reason"),
    [
        ({}, {"language": "python"}, "not a table or view built from SQL"),
        ({"materialized": "own"}, {}, "not a table or view built from SQL"),
        ({"post-hook": [{"sql": "alter table {{ this }} drop b"}]}, {}, "a hook drops"),
        ({"pre-hook": [{"sql": "{{ drop_old_tables() }}"}]}, {}, "a hook drops"),
        ({}, {"compiled_code": None}, "did not compile it"),
        ({}, {"resource_type": "seed"}, "header could not be read"),
    ],
)
def test_what_cannot_be_judged_is_named_with_its_file(change_of, config, node, reason):
    (note,) = change_of(config, **node).not_understood
    assert note.place.path == "t.src" and reason in note.text


def test_a_project_that_was_only_parsed_is_refused(change_of):
    with pytest.raises(InputError, match="Run `dbt compile`"):
        change_of(compiled_code=None, ran=False)


@pytest.mark.parametrize(("node_id", "is_ours"), [("model.p.old", True), ("model.q.old", False)])
def test_only_the_projects_own_models_can_have_been_deleted(change_of, node_id, is_ours):
    change = change_of(built_by={OTHER: Reader(label=f"dbt {node_id}")})
    assert gone(change) == ["D.S.OTHER"] * is_ours
    assert change.replaces(Reader(label=f"dbt {node_id}")) == is_ours


def test_a_folder_that_dbt_test_has_overwritten_is_refused(change_of):
    with pytest.raises(InputError, match="last written by `dbt test`"):
        change_of(resource_type="test", ran="test")


def test_a_manifest_that_powershell_has_copied_reads_the_same(change_of):
    assert gone(change_of(compiled_code="select 1 as a", encoding="utf-16")) == ["D.S.T.B"]


@pytest.mark.parametrize(
    "config",
    [
        {"cluster_by": ["b"]},
        {"merge_update_columns": ["b"]},
        {"post-hook": [{"sql": "alter table {{ this }} modify column b set masking policy p"}]},
    ],
)
def test_a_models_settings_may_still_name_a_column(change_of, config):
    change = change_of(config, compiled_code="select 1 as a")
    assert [spell(column) for column, _, _ in change.still_used] == ["D.S.T.B"]


@pytest.mark.parametrize(("role", "removed"), [("PROD", ["D.ELSEWHERE.LONE"]), ("DEV", [])])
def test_the_last_model_of_a_schema_can_be_deleted_too(change_of, role, removed):
    built_by = {
        TABLE: Reader(role="PROD", label="dbt model.p.t"),
        LONE: Reader(role=role, label="dbt model.p.old"),
    }
    assert gone(change_of(built_by=built_by)) == removed


@pytest.mark.parametrize(("base", "removed"), [(None, []), ("d.s.other", ["D.S.OTHER"])])
def test_with_no_labels_only_the_base_shows_a_deleted_model(change_of, base, removed):
    change = change_of(built_by=dict.fromkeys((TABLE, OTHER), Reader(role="PROD")), base=base)
    assert gone(change) == removed
    assert ["Give --base" in note.text for note in change.not_understood] == [True] * (not base)


@pytest.mark.parametrize(
    ("mode", "select", "outcome"),
    [
        (None, "1 as a", "fails"),
        ("ignore", "1 as a, 2 as b, 3 as c", ""),
        ("fail", "1 as a, 2 as b, 3 as c", "fails"),
        ("append_new_columns", "1 as a", "D.S.T.B is no longer filled"),
        ("sync_all_columns", "1 as a", "D.S.T.B"),
    ],
)
def test_an_incremental_model_follows_on_schema_change(change_of, mode, select, outcome):
    config = {"materialized": "incremental", "on_schema_change": mode}
    change = change_of(config, compiled_code=f"select {select}")
    unfilled = [f"{spell(own.column)} {own.how}" for own in change.alterations]
    assert " ".join(["fails"] * len(change.failing) + unfilled + gone(change)) == outcome


MODEL = {
    "resource_type": "model",
    "original_file_path": "t.sql",
    "relation_name": "d.s.t",
    "raw_code": "select\n1 as a,\n2 as b\n{% if is_incremental() %} where 1 > 0 {% endif %}",
    "compiled_code": "select 1 as a, 2 as b",
    "config": {"materialized": "incremental"},
}


@pytest.mark.parametrize(
    ("former", "macro", "altered"),
    [
        ({}, "", []),
        ({"compiled_code": "select 1 as a, 3 as b"}, "", ["D.S.T.B t.sql:3"]),
        ({"raw_code": MODEL["raw_code"].replace(">", "<")}, "", ["D.S.T t.sql:1"]),
        ({"config": {"materialized": "incremental", "unique_key": "a"}}, "", ["D.S.T t.sql:1"]),
        ({"compiled_code": None}, "", []),
        ({"compiled_code": None}, "other text", ["D.S.T t.sql:1"]),
    ],
)
def test_a_model_is_compared_with_its_base(tmp_path, former, macro, altered):
    for name, node, text in (("target", MODEL, ""), ("base", MODEL | former, macro)):
        (tmp_path / name).mkdir()
        manifest = {"nodes": {"model.p.t": node}, "macros": {"macro.p.m": {"macro_sql": text}}}
        (tmp_path / name / "manifest.json").write_text(json.dumps(manifest))
    change = Project(tmp_path / "target", tmp_path / "base").change(Warehouse(BEFORE), {})
    assert [f"{spell(own.column)} {own.place}" for own in change.alterations] == altered


def test_a_row_access_policy_still_names_its_column(change_of):
    change = change_of({"row_access_policy": "d.s.p on (b)"}, compiled_code="select 1 as a")
    assert [spell(column) for column, _, _ in change.still_used] == ["D.S.T.B"]
