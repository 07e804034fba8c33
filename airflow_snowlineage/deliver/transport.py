"""Transports of ``openlineage-python``: configuring one, and learning whether an event arrived."""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import yaml
from openlineage.client import OpenLineageClient, event_v2
from openlineage.client.facet_v2 import parent_run
from openlineage.client.transport import Transport, get_default_factory
from openlineage.client.transport.noop import NoopConfig, NoopTransport
from requests import Response

from airflow_snowlineage.errors import SetupError, SnowlineageError
from airflow_snowlineage.settings import Settings

_REJECTIONS = frozenset({400, 409, 413, 422})
"""These speak of the event. Any other status speaks of the server, the address or the key."""

_TIMEOUT = 60
_HTTP_RETRY = {
    "total": 2,
    "backoff_factor": 0.5,
    "status_forcelist": [429, 500, 502, 503, 504],
    # The outbox does the waiting, so that no task sleeps for as long as a server asks.
    "respect_retry_after_header": False,
    "raise_on_status": False,
}
_INDISCREET_LOGGERS = (
    "openlineage.client.client",
    "openlineage.client.transport.http",
    "openlineage.client.transport.composite",
    "openlineage.client.utils",
    "urllib3.connectionpool",
    "urllib3.util.retry",
)


class NotDeliveredError(SnowlineageError):
    """An event is not known to have arrived. The message holds nothing secret."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.is_rejection = status in _REJECTIONS


class _NoSchemeError(ValueError):
    """An HTTP transport's URL does not say that it is one."""


def create_transport(config: Mapping[str, Any], named_by: str) -> Transport | None:
    """The configured transport, set to report every failure. None if it is switched off."""
    try:
        with discreetly():
            transport = get_default_factory().create(_reporting_failures(config))
    except _NoSchemeError:
        raise SetupError(
            f"The OpenLineage transport in {named_by} cannot be made: its URL lacks http:// or "
            "https://. Write it like http://localhost:5000."
        ) from None
    except Exception as error:
        # The library's messages can repeat the configuration, and so its keys.
        raise SetupError(
            f"The OpenLineage transport in {named_by} cannot be made ({type(error).__name__}). "
            "Check its type, its required keys, and that its package is installed. For Marquez: "
            '{"type": "http", "url": "http://localhost:5000"}'
        ) from None
    return None if transport.kind == "noop" else transport


def _reporting_failures(given: Mapping[str, Any]) -> dict[str, Any]:
    config = dict(given)
    if config["type"] in ("http", "async_http"):
        if "://" not in config["url"]:
            raise _NoSchemeError
        # The asynchronous one drops what it cannot send, and tells nobody.
        config["type"] = "http"
        config.setdefault("timeout", _TIMEOUT)
        config["retry"] = _HTTP_RETRY | config.get("retry", {})
    elif config["type"] == "composite":
        members = config["transports"]
        if isinstance(members, Mapping):
            members = [{**member, "name": name} for name, member in members.items() if member]
        config["transports"] = [_reporting_failures(member) for member in members]
        # A list of fallbacks needs one success. Any other must not hide one member's failure.
        if config.get("continue_on_success", True):
            config["continue_on_failure"] = False
    elif config["type"] in ("kafka", "msk-iam") and "message_key" not in config:
        # Kafka keeps the order only of messages that share a key.
        config.setdefault("messageKey", "airflow-snowlineage")
    elif config["type"] == "transform":
        config["transport"] = _reporting_failures(config["transport"])
    return config


def send(transport: Transport, event: Mapping[str, Any]) -> None:
    """Return once the transport has the event for good, or raise NotDeliveredError."""
    try:
        with discreetly():
            reply = transport.emit(_typed(event))
            flush = getattr(transport, "wait_for_completion", None)
            flushed = flush(_TIMEOUT) if flush else True
    except Exception as error:
        raise _explain(error) from None
    if not flushed:
        raise NotDeliveredError(f"the transport had not sent the event after {_TIMEOUT} s")
    if isinstance(reply, Response) and reply.request.method != "POST":
        raise NotDeliveredError(
            "the server redirected the request, which drops the event. "
            "Set the transport's url to the final address."
        )


def _typed(event: Mapping[str, Any]) -> event_v2.RunEvent:
    # Facets stay plain data, which the client passes through, but for the one that Kafka's reads.
    facets = dict(event["run"]["facets"])
    if "parent" in facets:
        facets["parent"] = _typed_parent(facets["parent"])
    return event_v2.RunEvent(
        eventType=event_v2.RunState(event["eventType"]),
        eventTime=event["eventTime"],
        producer=event["producer"],
        run=event_v2.Run(runId=event["run"]["runId"], facets=facets),
        job=event_v2.Job(**event["job"]),
        inputs=[event_v2.InputDataset(**dataset) for dataset in event.get("inputs", ())],
        outputs=[event_v2.OutputDataset(**dataset) for dataset in event.get("outputs", ())],
    )


def _typed_parent(plain: Mapping[str, Any]) -> parent_run.ParentRunFacet:
    facet = parent_run.ParentRunFacet(
        run=parent_run.Run(**plain["run"]),
        job=parent_run.Job(**plain["job"]),
        producer=plain["_producer"],
    )
    if root := plain.get("root"):
        facet.root = parent_run.Root(
            run=parent_run.RootRun(**root["run"]), job=parent_run.RootJob(**root["job"])
        )
    facet._schemaURL = plain["_schemaURL"]
    return facet


def _explain(error: BaseException) -> NotDeliveredError:
    """Exception messages hold URLs, so only the kind of fault and the server's words are kept."""
    while (reply := getattr(error, "response", None)) is None and error.__cause__:
        error = error.__cause__
    if not isinstance(reply, Response):
        detail = f": {error.strerror}" if isinstance(error, OSError) and error.errno else ""
        return NotDeliveredError(
            f"the transport failed ({type(error).__name__}{detail}). "
            "Check that its destination is up and can be reached."
        )
    status = reply.status_code
    reason = f"the server answered {status}"
    if status in _REJECTIONS:
        reason += f": {words}" if (words := _words_of(reply)) else ""
    elif status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        reason += ". Check the transport's auth."
    elif status in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
        reason += ". Check the transport's url and endpoint."
    return NotDeliveredError(reason, status)


def _words_of(reply: Response) -> str:
    """The start of the reply, less anything of the request's that could be a key."""
    url = urlsplit(reply.request.url or "")
    secrets = {url.password or "", unquote(url.password or ""), url.query}
    secrets.update(value for _, value in parse_qsl(url.query))
    for name, value in reply.request.headers.items():
        if not name.lower().startswith(("content-", "accept", "connection", "user-agent")):
            secrets.update(str(value).split())
    text = reply.text
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", text[:300]).strip()


@contextmanager
def discreetly() -> Iterator[None]:
    """Keep the libraries from logging a configuration or a URL, either of which may hold a key."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    loggers = [logging.getLogger(name) for name in _INDISCREET_LOGGERS]
    for logger in loggers:
        logger.addFilter(drop)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(drop)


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
