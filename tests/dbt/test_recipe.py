"""The macro in docs/dbt.md tags every model, and costs dbt nothing."""

import json
import shutil

import pytest

from airflow_snowlineage.capture.tags import with_keys
from airflow_snowlineage.sandbox import Sandbox
from tests.dbt.project import EXAMPLE, Project
from tests.support.shared import REPO

FIRST, SECOND = "1" * 32, "2" * 32
HOOK = """
on-run-end: "{% do set_query_tag() %} create or replace table audit as select 1 as x"
"""


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox() as sandbox:
        sandbox.execute((EXAMPLE / "raw.sql").read_text())
        yield sandbox


@pytest.fixture(scope="module")
def project(sandbox, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("recipe") / "shop", sandbox)
    with (project.folder / "dbt_project.yml").open("a") as settings:
        settings.write(HOOK)
    long = "{{ config(query_tag='" + "x" * 1990 + "') }} select 1 as x"
    (project.folder / "models" / "long_tag.sql").write_text(long)
    project.dbt("build", DBT_QUERY_TAG=with_keys("", {"snowlineage": FIRST}))
    shutil.copytree(project.folder / "target", project.folder / "state")
    return project


def tags(sandbox):
    """The tag under which each table or view was last created."""
    return {
        query.text.partition(" as")[0].split()[-1].rpartition(".")[2]: query.tag
        for query in sandbox.query_log()
        if query.user == "DBT" and query.type.startswith("CREATE_")
    }


def test_each_model_carries_the_token_beside_its_own_tag(project, sandbox):
    assert {name: json.loads(tag) for name, tag in tags(sandbox).items()} == {
        name: {"snowlineage": FIRST, **own}
        for name, own in {
            "stg_orders": {"tag": "shop"},
            "customers": {"tag": "finance"},
            "orders": {"team": "sales"},
            "revenue": {"tag": "shop"},
            "mailing_list": {"tag": "shop"},
            "customer_history": {"tag": "shop"},
            "long_tag": {},
            "audit": {"tag": "shop"},
        }.items()
    }


def test_a_new_token_keeps_partial_parsing_and_modifies_no_model(project):
    modified = ("ls", "--select", "state:modified", "--state", "state")
    said = project.dbt("--debug", *modified, DBT_QUERY_TAG=with_keys("", {"snowlineage": SECOND}))
    assert "Nothing changed, skipping partial parsing" in said
    assert "No nodes selected" in said


def test_quotes_in_a_tag_stay_text(project, sandbox):
    tag = with_keys(json.dumps({"note": "it's a \\ and a \""}), {"snowlineage": SECOND})
    project.dbt("run", "--select", "customers", DBT_QUERY_TAG=tag)
    assert json.loads(tags(sandbox)["customers"]) == json.loads(tag) | {"tag": "finance"}


@pytest.mark.parametrize("env", [{}, {"DBT_QUERY_TAG": ""}], ids=["no_airflow", "no_provider"])
def test_with_no_task_tag_dbt_tags_as_it_always_did(project, sandbox, env):
    project.dbt("run", "--select", "customers", "mailing_list", **env)
    assert (tags(sandbox)["customers"], tags(sandbox)["mailing_list"]) == ("finance", "shop")


def test_the_guide_shows_the_macro_that_is_tested():
    macro = (EXAMPLE / "macros" / "set_query_tag.sql").read_text()
    assert macro in (REPO / "docs" / "dbt.md").read_text()
