"""Every template that the docs give renders with the provider, and after it is uninstalled."""

import json
import re

import pytest
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG
from airflow.sdk.execution_time import macros
from airflow.sdk.execution_time.context import MacrosAccessor
from airflow.sdk.plugins_manager import integrate_macros_plugins
from jinja2 import UndefinedError

from airflow_snowlineage.capture.tags import key_of
from airflow_snowlineage.store.records import token_of
from tests.support.shared import REPO

pytestmark = pytest.mark.usefixtures("patient")


def templates_in(*patterns):
    paths = [path for pattern in patterns for path in REPO.glob(pattern) if path.is_file()]
    text = "\n".join(path.read_text(errors="replace") for path in paths)
    return sorted(set(re.findall(r"\{\{[^{}]*macros\.snowlineage[^{}]*\}\}", text)))


TEMPLATES = templates_in("*.md", "docs/*.md", "dags/*.py", "examples/**/*")


def own_tag(template):
    given = re.search(r"query_tag\(ti, '(\w+)'\)", template)
    return given[1] if given else ""


def render(template, ti=None):
    with DAG("shop"):
        task = BashOperator(task_id="dbt", bash_command="dbt build", env={"TAG": template})
    task.render_template_fields({"macros": MacrosAccessor(), "ti": ti})
    return task.env["TAG"]


@pytest.fixture
def installed():
    integrate_macros_plugins()


@pytest.fixture
def uninstalled(installed, monkeypatch):
    monkeypatch.delattr(macros, "snowlineage")


@pytest.mark.parametrize("template", TEMPLATES)
def test_with_the_provider_the_tag_has_the_attempts_token(installed, running_task, template):
    with running_task() as ti:
        tag = json.loads(render(template, ti))
    assert tag["snowlineage"] == token_of(key_of(ti))
    assert tag.get("tag", "") == own_tag(template)


@pytest.mark.parametrize("template", TEMPLATES)
def test_without_the_provider_only_the_users_tag_is_left(uninstalled, template):
    assert render(template) == own_tag(template)


def test_without_the_provider_a_bare_call_fails_as_the_docs_warn(uninstalled):
    with pytest.raises(UndefinedError, match="snowlineage"):
        render("{{ macros.snowlineage.query_tag(ti) }}")


def test_real_dbt_is_tested_with_the_template_of_its_guide():
    (documented,) = templates_in("docs/dbt.md")
    assert templates_in("tests/dbt/dags/shop.py") == [documented]
