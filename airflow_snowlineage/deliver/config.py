"""Reading a transport's configuration, without Airflow and without making the transport."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml
from openlineage.client import OpenLineageClient
from openlineage.client.transport import Transport
from openlineage.client.transport.noop import NoopConfig, NoopTransport

from airflow_snowlineage.deliver.transport import create_transport, discreetly
from airflow_snowlineage.errors import SetupError
from airflow_snowlineage.settings import Settings

_SNOWFLAKE = re.compile(r"\.snowflakecomputing\.|lineage/external-lineage")


def parse_transport(text: str, named_by: str) -> dict[str, Any]:
    try:
        config = json.loads(text)
    except ValueError:
        config = None
    if not isinstance(config, dict) or "type" not in config:
        # The text may hold a key, so it is not repeated.
        raise SetupError(
            f'{named_by} must be a JSON object with a "type", such as '
            '{"type": "http", "url": "http://localhost:5000"}.'
        )
    return config


def open_transport(
    found: tuple[Mapping[str, Any], str] | None, settings: Settings
) -> Transport | None:
    """Make the transport that a configuration describes, given with the place that it is from."""
    if found is None:
        return None
    config, named_by = found
    try:
        used = config if settings.transport else without_snowflake(config)
    except (AttributeError, TypeError):
        used = config  # It is malformed, and making the transport will say how.
    return create_transport(used, named_by) if used else None


def without_snowflake(config: Mapping[str, Any]) -> dict[str, Any] | None:
    """Leave out Snowflake's own lineage endpoint, which holds only 20,000 edges an account."""
    if config.get("type") == "composite":
        members = config.get("transports") or []
        if isinstance(members, Mapping):
            members = [{**member, "name": name} for name, member in members.items() if member]
        kept = [own for member in members if (own := without_snowflake(member))]
        return {**config, "transports": kept} if kept else None
    if config.get("type") == "transform":
        inner = without_snowflake(config.get("transport") or {})
        return inner and {**config, "transport": inner}
    address = f"{config.get('url')}/{config.get('endpoint')}".lower()
    return None if _SNOWFLAKE.search(address) else dict(config)


def destinations(config: Mapping[str, Any]) -> list[str]:
    """Name each place that a transport sends to, with no login, path or key."""
    members = config.get("transports") or [config.get("transport")]
    if inner := list(filter(None, members.values() if isinstance(members, Mapping) else members)):
        return [place for member in inner for place in destinations(member)]
    url = urlsplit(str(config.get("url") or ""))
    host = url.netloc.rpartition("@")[2]
    return [f"{url.scheme}://{host}" if host else f"the {config.get('type')} transport"]


def read_yaml(path: str, named_by: str) -> dict[str, Any]:
    try:
        return dict(yaml.safe_load(Path(path).read_bytes()) or {})
    except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
        # A YAML error quotes the file, and so perhaps a key.
        cause = error.strerror if isinstance(error, OSError) else "it is not a YAML mapping"
        raise SetupError(
            f"{path} ({named_by}) cannot be read: {cause}. Correct the file or the setting."
        ) from None


def _http_config(url: str) -> dict[str, Any]:
    """An HTTP transport to ``url``, with the endpoint and key in OpenLineage's variables."""
    config: dict[str, Any] = {"type": "http", "url": url}
    if endpoint := os.environ.get("OPENLINEAGE_ENDPOINT"):
        config["endpoint"] = endpoint
    if key := os.environ.get("OPENLINEAGE_API_KEY"):
        config["auth"] = {"type": "api_key", "apiKey": key}
    return config


def client_config(given: dict[str, Any] | None = None) -> tuple[Mapping[str, Any], str] | None:
    """What ``openlineage-python`` would send to, and where it read that.

    It lays ``given`` over ``openlineage.yml`` and the OPENLINEAGE__* variables.
    """
    # The client passes over a file that it cannot read, and events would silently stay behind.
    if path := os.environ.get("OPENLINEAGE_CONFIG"):
        read_yaml(path, "OPENLINEAGE_CONFIG")
    for usual in (Path("openlineage.yml"), Path("~/.openlineage/openlineage.yml").expanduser()):
        if not path and os.access(usual, os.R_OK):
            read_yaml(path := str(usual), "OpenLineage's configuration")
    named_by = "openlineage.yml or the OPENLINEAGE__TRANSPORT variables"
    try:
        with discreetly():
            client = OpenLineageClient(transport=NoopTransport(NoopConfig()), config=given)
            config = client.config.transport
    except (TypeError, ValueError, AttributeError):
        raise SetupError(
            f"OpenLineage cannot read its configuration. Check the keys in {named_by}."
        ) from None
    if isinstance(config, dict) and config.get("type"):
        return config, named_by
    if url := os.environ.get("OPENLINEAGE_URL"):
        return _http_config(url), "OPENLINEAGE_URL"
    return None
