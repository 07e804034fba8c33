"""Where events go, and how they get on with those of Airflow's OpenLineage provider."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from importlib import metadata
from typing import TYPE_CHECKING, Any

from airflow.sdk.configuration import conf

from airflow_snowlineage.collect.health import Finding, Level
from airflow_snowlineage.errors import SetupError
from airflow_snowlineage.settings import SECTION, Settings

if TYPE_CHECKING:
    from openlineage.client.transport import Transport

_PROVIDER = "apache-airflow-providers-openlineage"
_OURS = f"[{SECTION}] transport"
_EXTRACT = "extract_operator_metadata"
_FIRST_WITH_POLICY = (2, 19)


def find_transport(settings: Settings) -> Transport | None:
    """Our own setting if there is one, or else whatever the OpenLineage provider would use."""
    from airflow_snowlineage.deliver.transport import open_transport

    return open_transport(_find_config(settings), settings)


def job_namespace(settings: Settings) -> str:
    return (
        settings.job_namespace
        or _option("namespace")
        or os.environ.get("OPENLINEAGE_NAMESPACE")
        or "default"
    )


def check_openlineage(settings: Settings) -> list[Finding]:
    """For ``doctor``. It sends nothing."""
    return [_check_transport(settings), _check_provider()]


def _option(name: str) -> str:
    return (conf.get("openlineage", name, fallback="") or "").strip()


def _provider_version() -> tuple[int, ...] | None:
    try:
        return tuple(int(part) for part in metadata.version(_PROVIDER).split(".")[:2])
    except metadata.PackageNotFoundError:
        return None


def _find_config(settings: Settings) -> tuple[Mapping[str, Any], str] | None:
    """A transport's configuration, and the name of the place that it came from."""
    from airflow_snowlineage.deliver.transport import client_config, parse_transport, read_yaml

    if settings.transport:
        return parse_transport(settings.transport, _OURS), _OURS
    if _option("disabled").lower() in ("true", "t", "1"):
        return None

    config: dict[str, Any] = {}
    if _option("config_conn_id"):
        named_by = "[openlineage] config_conn_id"
    elif path := _option("config_path"):
        named_by = "[openlineage] config_path"
        config = read_yaml(path, named_by)
    elif text := _option("transport"):
        named_by = "[openlineage] transport"
        config = {"transport": parse_transport(text, named_by)}
    else:
        return client_config()
    if _provider_version():
        config = _provider_config(named_by)
    elif _option("config_conn_id"):
        raise SetupError(f"{named_by} needs {_PROVIDER}. Install that, or set {_OURS}.")
    found = client_config(config)
    return found and (found[0], named_by)


def _provider_config(named_by: str) -> dict[str, Any]:
    """The provider's own reading, which also fetches keys that are kept in connections."""
    from airflow.providers.openlineage.plugins.adapter import OpenLineageAdapter

    try:
        return OpenLineageAdapter().get_openlineage_config() or {}
    except Exception as error:
        raise SetupError(
            f"The OpenLineage provider cannot read {named_by} ({type(error).__name__}). "
            "Check the setting, and that any connection that it names exists."
        ) from None


def _check_transport(settings: Settings) -> Finding:
    from airflow_snowlineage.deliver.transport import (
        destinations,
        open_transport,
        without_snowflake,
    )

    title = "transport"
    try:
        found = _find_config(settings)
        transport = open_transport(found, settings)
    except SetupError as error:
        return Finding(title, Level.FAIL, str(error))
    config, named_by = found or ({}, "")
    used = config if settings.transport else without_snowflake(config) or {}
    detail = f"events stay in the outbox until you set {_OURS}"
    if transport is not None:
        transport.close(0)
        detail = f"events go to {' and '.join(destinations(used))}, as {named_by} says"
        if not settings.transport:
            detail += f". It gets the lineage of Airflow's tasks only, unless {_OURS} names it"
    if len(destinations(used)) < len(destinations(config)) or (config and not used):
        detail += f". Snowflake's own lineage endpoint, in {named_by}, gets none"
    return Finding(title, Level.OK, detail)


def _check_provider() -> Finding:
    title = "openlineage"
    version = _provider_version()
    if version is None:
        return Finding(title, Level.OK, "Airflow's own provider is not installed")
    from airflow.providers.openlineage import conf as provider

    try:
        if provider.is_disabled():
            return Finding(title, Level.OK, "Airflow's own provider is switched off")
        has_policy = version >= _FIRST_WITH_POLICY
        rules = json.loads(_option("emission_policy") or "[]") if has_policy else []
        is_guessing = _is_guessing(rules)
    except Exception as error:
        return Finding(
            title,
            Level.FAIL,
            f"the settings of Airflow's own provider cannot be read ({type(error).__name__})",
            "Make [openlineage] transport a JSON object, and emission_policy a list of rules.",
        )
    if not is_guessing:
        return Finding(title, Level.OK, "Airflow's own provider sends runs, but no column edges")
    policy = json.dumps(_without_guessing(rules)).replace("%", "%%")
    upgrade = "" if has_policy else f"Upgrade {_PROVIDER} to 2.19 or later. "
    return Finding(
        title,
        Level.WARN,
        "Airflow's own provider guesses column edges from SQL, and Marquez keeps a wrong one "
        "forever, mixed with the recorded ones",
        f"{upgrade}Keep its runs and stop its guesses, in airflow.cfg:\n"
        f"[openlineage]\nemission_policy = {policy}",
    )


def _is_guessing(rules: list[dict[str, Any]]) -> bool:
    """Whether the provider still runs its extractors for any task."""
    everywhere: dict[str, Any] = {}
    for rule in rules:
        if rule.get("scope") == {}:
            everywhere |= rule.get("controls", {})
    narrower = [rule.get("controls", {}) for rule in rules if rule.get("scope")]
    return any(
        controls.get("emit_task_events", controls.get("emit", True))
        and controls.get(_EXTRACT, True)
        for controls in (everywhere, *(everywhere | own for own in narrower))
    )


def _without_guessing(rules: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The user's rules, less any leave to extract, and one that stops it everywhere."""
    kept = []
    for rule in rules:
        controls = {key: on for key, on in rule.get("controls", {}).items() if key != _EXTRACT}
        if controls:
            kept.append({**rule, "controls": controls})
    return [*kept, {"scope": {}, "controls": {_EXTRACT: False}}]
