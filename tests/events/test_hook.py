"""Finding the transport, and doctor's checks. Nothing is sent."""

import json
import os
import re
import sys
from contextlib import chdir
from importlib import metadata
from unittest import mock

import pytest

from airflow_snowlineage.collect.health import Level
from airflow_snowlineage.errors import SetupError
from airflow_snowlineage.hooks.openlineage import check_openlineage, find_transport, job_namespace
from airflow_snowlineage.settings import Settings

URL = "http://127.0.0.1:9"
HTTP = json.dumps({"type": "http", "url": URL})
STOCK = "AIRFLOW__OPENLINEAGE__"


def forget_provider_settings():
    from airflow.providers.openlineage import conf
    from airflow.providers.openlineage.utils import emission_policy

    values = [*vars(conf).values(), *vars(emission_policy).values()]
    caches = [value for value in values if hasattr(value, "cache_clear")]
    for cached in caches:
        cached.cache_clear()
    return caches


@pytest.fixture(autouse=True)
def env(tmp_path):
    caches = forget_provider_settings()
    # The OpenLineage client adds variables of its own.
    with mock.patch.dict(os.environ, HOME=str(tmp_path)), chdir(tmp_path):
        yield os.environ
    for cached in caches:
        cached.cache_clear()


def pretend_provider(monkeypatch, version):
    real = metadata.version

    def lookup(name):
        if name != "apache-airflow-providers-openlineage":
            return real(name)
        if version is None:
            raise metadata.PackageNotFoundError(name)
        return version

    monkeypatch.setattr(metadata, "version", lookup)
    if version is None:
        for name in [name for name in sys.modules if "providers.openlineage" in name]:
            monkeypatch.setitem(sys.modules, name, None)  # Importing it now fails.


@pytest.fixture(params=["installed", "absent"])
def either_way(request, monkeypatch):
    if request.param == "absent":
        pretend_provider(monkeypatch, None)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    "variables",
    [
        {STOCK + "TRANSPORT": HTTP},
        {STOCK + "CONFIG_PATH": "other.yml"},
        {"OPENLINEAGE_CONFIG": "other.yml"},
        {"OPENLINEAGE_URL": URL},
        {"OPENLINEAGE__TRANSPORT__TYPE": "async_http", "OPENLINEAGE__TRANSPORT__URL": URL},
    ],
    ids=lambda variables: next(iter(variables)),
)
def test_the_usual_settings_are_read(env, variables, tmp_path):
    (tmp_path / "other.yml").write_text(f"transport: {HTTP}")
    env.update(variables)

    transport = find_transport(Settings())

    assert (transport.kind, transport.url, transport.timeout) == ("http", URL, 60)


@pytest.mark.usefixtures("either_way")
def test_openlineage_yml_is_read(tmp_path):
    (tmp_path / "openlineage.yml").write_text("transport:\n  type: console\n")
    assert find_transport(Settings()).kind == "console"


def test_a_key_kept_in_a_connection_is_fetched(env):
    auth = {"type": "airflow_connection_api_key", "conn_id": "key"}
    env[STOCK + "TRANSPORT"] = json.dumps({"type": "http", "url": URL, "auth": auth})
    env["AIRFLOW_CONN_KEY"] = json.dumps({"conn_type": "http", "password": "hunter2"})
    assert find_transport(Settings()).config.auth.get_bearer() == "Bearer hunter2"


def test_snowflakes_own_endpoint_is_used_only_if_our_setting_names_it(env):
    snowflake = {"type": "http", "url": URL, "endpoint": "api/v2/lineage/external-lineage"}
    env[STOCK + "TRANSPORT"] = json.dumps(snowflake)
    assert find_transport(Settings()) is None
    assert "Snowflake's own lineage endpoint" in check_openlineage(Settings())[0].detail
    assert find_transport(Settings(transport=json.dumps(snowflake))).kind == "http"

    both = {"type": "composite", "transports": {"a": snowflake, "b": {"type": "console"}}}
    env[STOCK + "TRANSPORT"] = json.dumps(both)
    forget_provider_settings()
    assert [own.kind for own in find_transport(Settings()).transports] == ["console"]


def test_doctor_says_where_events_go_and_which(env):
    env[STOCK + "TRANSPORT"] = json.dumps(
        {"type": "http", "url": "http://me:hunter2@127.0.0.1:9/k"}
    )
    assert check_openlineage(Settings())[0].detail == (
        f"events go to {URL}, as [openlineage] transport says. It gets the lineage of Airflow's "
        "tasks only, unless [snowlineage] transport names it"
    )


def test_our_setting_wins_and_leaves_the_provider_off(env):
    settings = Settings(transport='{"type": "console"}')
    assert check_openlineage(settings)[1].detail == "Airflow's own provider is switched off"
    env[STOCK + "TRANSPORT"] = HTTP
    env[STOCK + "DISABLED"] = "True"
    assert find_transport(settings).kind == "console"


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(
    "variables",
    [
        {},
        {"OPENLINEAGE_URL": URL, "OPENLINEAGE_DISABLED": "true"},
        {STOCK + "TRANSPORT": HTTP, STOCK + "DISABLED": "True"},
        {STOCK + "TRANSPORT": '{"type": "noop"}'},
    ],
)
def test_no_transport_is_none_and_never_one_that_discards(env, variables):
    env.update(variables)
    assert find_transport(Settings()) is None


@pytest.mark.parametrize(
    "text",
    [
        "hunter2",
        '["hunter2"]',
        '{"url": "hunter2"}',
        '{"type": "hunter2"}',
        '{"type": "http", "url": "hunter2"}',
        '{"type": "composite", "transports": "hunter2"}',
    ],
)
@pytest.mark.parametrize("section", ["snowlineage", "openlineage"])
def test_a_broken_setting_is_named_and_not_repeated(env, text, section, caplog):
    settings = Settings(transport=text if section == "snowlineage" else "")
    env[STOCK + "TRANSPORT"] = text

    with pytest.raises(SetupError, match=re.escape(f"[{section}] transport")) as raised:
        find_transport(settings)

    findings = check_openlineage(settings)
    assert findings[0].level is Level.FAIL
    assert "hunter2" not in f"{raised.value} {findings} {caplog.text}"


@pytest.mark.parametrize("variable", [STOCK + "CONFIG_PATH", "OPENLINEAGE_CONFIG"])
def test_a_broken_file_is_an_error_and_is_not_repeated(env, variable, tmp_path, caplog):
    (tmp_path / "other.yml").write_text("transport: {apiKey: hunter2")
    env[variable] = "other.yml"
    with pytest.raises(SetupError, match=r"other\.yml") as raised:
        find_transport(Settings())
    assert "hunter2" not in f"{raised.value} {caplog.text}"


def test_jobs_share_the_providers_namespace_unless_told_otherwise(env):
    assert job_namespace(Settings()) == "default"
    env[STOCK + "NAMESPACE"] = "prod"
    assert job_namespace(Settings()) == "prod"
    assert job_namespace(Settings(job_namespace="ours")) == "ours"


def provider_guesses():
    """The provider's own verdict for a stock SQL task."""
    from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
    from airflow.providers.openlineage.utils.emission_policy import resolve_task_emission_policy

    forget_provider_settings()
    policy = resolve_task_emission_policy(SQLExecuteQueryOperator(task_id="t", sql=""), "d", "t")
    return policy.emit and policy.extract_operator_metadata


def rule(extract, **scope):
    return {"scope": scope, "controls": {"extract_operator_metadata": extract}}


@pytest.mark.parametrize(
    "rules",
    [
        [],
        [rule(False, dag_id="other")],
        [rule(False), rule(True)],
        [rule(False), rule(True, dag_id="d")],
        [rule(False), {**rule(True, operator=".*SQL.*"), "match_mode": "regex"}],
        [{"scope": {}, "controls": {"include_source_code": False}}],
    ],
    ids=str,
)
def test_doctor_sees_the_provider_guessing_and_prints_what_stops_it(env, rules):
    env.update({STOCK + "TRANSPORT": HTTP, STOCK + "EMISSION_POLICY": json.dumps(rules)})
    assert provider_guesses()
    finding = check_openlineage(Settings())[1]
    assert finding.level is Level.WARN

    env[STOCK + "EMISSION_POLICY"] = finding.fix.partition("emission_policy = ")[2]

    assert not provider_guesses()
    assert check_openlineage(Settings())[1].level is Level.OK


def test_doctor_says_when_the_provider_is_too_old_for_the_setting(env, monkeypatch):
    env[STOCK + "TRANSPORT"] = HTTP
    pretend_provider(monkeypatch, "2.18.1")
    assert check_openlineage(Settings())[1].fix.startswith("Upgrade")


def test_doctor_is_content_with_no_provider(env, monkeypatch):
    env[STOCK + "TRANSPORT"] = HTTP
    pretend_provider(monkeypatch, None)
    assert [finding.level for finding in check_openlineage(Settings())] == [Level.OK, Level.OK]
