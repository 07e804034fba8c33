"""Reading a transport's configuration, without Airflow and without making the transport."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from openlineage.client import OpenLineageClient
from openlineage.client.transport.noop import NoopConfig, NoopTransport

from airflow_snowlineage.deliver.transport import discreetly
from airflow_snowlineage.errors import SetupError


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
