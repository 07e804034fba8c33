"""Pull requests to the example project, compiled by real dbt into a CI schema."""

import pytest

from airflow_snowlineage.sandbox import Sandbox
from tests.dbt.project import EXAMPLE, Project
from tests.support.production import collect, dashboard, execute, impact, snapshot_of, snowlineage

TESTS = """
models:
  - name: customers
    columns:
      - name: country
        data_tests: [not_null]
"""


@pytest.fixture(scope="module")
def production(tmp_path_factory):
    folder = tmp_path_factory.mktemp("production")
    with Sandbox() as sandbox:
        sandbox.execute((EXAMPLE / "raw.sql").read_text())
        project = Project(folder / "shop", sandbox)
        (project.folder / "models" / "tests.yml").write_text(TESTS)
        for _ in range(2):
            project.dbt("build")
        reads = ["select revenue from revenue", "select email from mailing_list"]
        queries = [dashboard(number, sql) for number, sql in enumerate(reads, start=1)]
        execute(sandbox, queries, user="metabase", role="bi", database="SHOP", schema="MARTS")
        yield sandbox, snapshot_of(collect(sandbox, folder / "store.db"))


@pytest.fixture
def project(production, tmp_path):
    project = Project(tmp_path / "shop", production[0])
    (project.folder / "models" / "tests.yml").write_text(TESTS)
    return project


@pytest.fixture
def judge(production, project):
    def judge(*dbt):
        if dbt:
            project.dbt(*dbt, DBT_SCHEMA="PR_7")
        target = project.folder / "target"
        return impact(production[1], "--dbt", target, "--map", "shop.pr_*=shop.marts")

    return judge


def users(answer):
    return {
        each["name"].removeprefix("SHOP.MARTS."): {
            *(one["file"] or one["dataset"] for one in each["breaks"]),
            *(one["label"] for one in each["readers"]),
        }
        for each in answer["removed"]
    }


def test_an_unchanged_project_passes_but_only_with_its_names_mapped(production, project, judge):
    answer = judge("compile")
    assert (answer["verdict"], answer["removed"], answer["unknown"]) == ("no_use_seen", [], [])

    unmapped = impact(production[1], "--dbt", project.folder / "target")
    assert unmapped["verdict"] == "unknown"
    assert "If it stands for SHOP.MARTS, give --map" in unmapped["unknown"][0]


def test_a_lost_column_is_followed_through_stars_to_a_dashboard(project, judge):
    project.edit("models/customers.sql", "lower(email) as email, ", "")
    answer = judge("compile")
    assert answer["verdict"] == "used"
    assert users(answer)["MAILING_LIST.EMAIL"] == {"Metabase dashboard 2"}
    assert users(answer)["CUSTOMER_HISTORY.EMAIL"] == set()


def test_a_rename_is_a_break_until_all_its_users_are_mended(project, judge):
    project.edit("models/customers.sql", "email, country", "email, country as nation")
    assert users(judge("compile"))["CUSTOMERS.COUNTRY"] == {
        "models/revenue.sql",
        "models/tests.yml",
    }

    project.edit("models/revenue.sql", "select c.country", "select c.nation as country")
    project.edit("models/revenue.sql", "by c.country", "by 1")
    project.edit("models/tests.yml", "country", "nation")
    assert users(judge("compile"))["CUSTOMER_HISTORY.COUNTRY"] == {"snapshots/customer_history.yml"}

    project.edit("snapshots/customer_history.yml", "country", "nation")
    answer = judge("compile")
    assert answer["verdict"] == "no_use_seen", (users(answer), answer["unknown"])
    assert "SHOP.MARTS.REVENUE" in answer["mended"]


def test_a_model_that_was_not_compiled_is_judged_by_what_it_did_in_production(project, judge):
    project.edit("models/orders.sql", "amount,", "amount as total,")
    (failing,) = judge("compile", "--select", "orders")["failing"]
    assert "on_schema_change" in failing["why"] and failing["file"] == "models/orders.sql"

    project.edit("models/orders.sql", "config(", "config(on_schema_change='sync_all_columns', ")
    answer = judge("compile", "--select", "orders")
    assert users(answer) == {"ORDERS.AMOUNT": {"SHOP.MARTS.REVENUE"}}
    assert [each["label"] for each in answer["readers"]] == ["Metabase dashboard 1"]


def test_a_deleted_model_and_a_renamed_one_leave_their_readers_behind(project, judge):
    (project.folder / "models" / "mailing_list.sql").unlink()
    (project.folder / "models" / "revenue.sql").rename(project.folder / "models" / "sales.sql")
    assert users(judge("compile")) == {
        "MAILING_LIST": {"Metabase dashboard 2"},
        "REVENUE": {"Metabase dashboard 1"},
    }


@pytest.mark.parametrize("config", ["enabled=false", "materialized='ephemeral'", "alias='letters'"])
def test_a_model_that_no_longer_builds_its_table_leaves_its_readers_behind(project, judge, config):
    model = project.folder / "models" / "mailing_list.sql"
    model.write_text(f"{model.read_text()}\n{{{{ config({config}) }}}}\n")
    assert users(judge("compile")) == {"MAILING_LIST": {"Metabase dashboard 2"}}


def test_a_folder_that_dbt_test_wrote_last_is_refused(production, project):
    project.dbt("test")
    arguments = "--store", production[1], "--dbt", project.folder / "target"
    assert "last written by `dbt test`" in snowlineage("impact", *arguments, status=2).stderr
