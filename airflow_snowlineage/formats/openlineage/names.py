"""OpenLineage's names for accounts, datasets and jobs, as Airflow's Snowflake provider has them."""

from __future__ import annotations

import hashlib
import re
from functools import lru_cache

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.model import Dataset, Space

PLACEHOLDER_NAMESPACE = "snowflake://unknown-account"

_MOST_BYTES = 2000  # Marquez indexes names, and an index entry in PostgreSQL holds about 2,700.

_HOST = re.compile(r"[\w.-]+", re.ASCII)
_AMBIGUOUS_PART = re.compile(r'\.|\A["@]|\(\)\Z')
_LINE_BREAK_OR_NUL = re.compile("[\0\n\r\x85\u2028\u2029]")
_AZURE_URL = re.compile(r"azure://([\w-]+)\.blob\.[\w.]+/([\w-]+)(?:/(.*))?", re.ASCII)
_BUCKET_URL = re.compile(r"([a-z0-9]+)://([\w.-]+)(?:/(.*))?", re.ASCII)


def dataset_namespace(account: str, region: str | None = None, host: str | None = None) -> str:
    """The namespace that the Snowflake provider gives a connection with these fields."""
    authority = host or (f"{account}.{region}" if region else account)
    if not _HOST.fullmatch(authority):
        raise InputError(
            f"{authority!r} is not a Snowflake account. Write it as the Airflow connection does, "
            "such as myorg-myaccount or xy12345.eu-west-1."
        )
    return f"snowflake://{_with_region_and_cloud(authority.lower())}"


def _with_region_and_cloud(name: str) -> str:
    # Some of these results are odd. They stay: a namespace that differs splits the graph.
    if "-" not in name and "_" not in name:
        return f"{name}.us-west-1.aws"
    if "." in name:
        return ".".join([*name.split("."), "aws"][:3])
    for cloud in ("aws", "gcp", "azure"):
        if cloud in name:
            locator, region = (piece.strip("-_") for piece in name.split(cloud)[:2])
            return f"{locator}.{region.replace('_', '-')}.{cloud}" if region else name
    return name


@lru_cache(maxsize=4096)
def identify(dataset: Dataset, namespace: str) -> tuple[str, str]:
    """A dataset's namespace and name, given its account's namespace."""
    if dataset.space is Space.LOCATION:
        url = ".".join(dataset.parts)
        if azure := _AZURE_URL.fullmatch(url):
            return f"wasbs://{azure[2]}@{azure[1]}", storable(azure[3] or "/")
        if bucket := _BUCKET_URL.fullmatch(url):
            return f"{bucket[1]}://{bucket[2]}", storable(bucket[3] or "/")
    return namespace, storable(full_name(dataset))


def full_name(dataset: Dataset) -> str:
    """The parts joined by dots, and quoted only where two datasets could otherwise be one."""
    if dataset.space is Space.LOCATION:
        return ".".join(dataset.parts)
    name = ".".join(
        '"' + part.replace('"', '""') + '"' if _AMBIGUOUS_PART.search(part) else part
        for part in dataset.parts
    )
    return {Space.STAGE: f"@{name}", Space.FUNCTION: f"{name}()"}.get(dataset.space, name)


def storable(name: str, most_bytes: int = _MOST_BYTES) -> str:
    """The name itself, or a stand-in where Marquez could not store it or could not return it.

    One such name would cost every edge of its event, or every answer that comes near it.
    """
    encoded = name.encode(errors="replace")
    if len(encoded) <= most_bytes and name.strip() and not _LINE_BREAK_OR_NUL.search(name):
        return name
    start = _LINE_BREAK_OR_NUL.sub(" ", encoded[:240].decode(errors="ignore"))
    return f"{start}~{hashlib.sha256(encoded).hexdigest()[:12]}"


def can_look_up(dataset_name: str) -> bool:
    """Whether Marquez's lineage API can start from the name, or would misread its node ID."""
    return not re.search(r"#|\A[0-9]|\A//", dataset_name)
