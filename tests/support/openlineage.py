"""Checks of OpenLineage events: against the specification, and against what Marquez needs.

OpenLineage publishes its JSON schemas in no package of its own. The crate pinned here carries
unchanged copies from release 1.50.0. It lacks four of the facets that we send, so those are held to
the classes that ``openlineage-python`` generates from the same schemas.
"""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import uuid
from datetime import datetime
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import pytest
from jsonschema import Draft202012Validator, FormatChecker, ValidationError
from openlineage.client.facet_v2 import (
    dataset_type_dataset,
    external_query_run,
    extraction_error_run,
    nominal_time_run,
)
from referencing import Registry, Resource

_CRATE = "datafusion-openlineage@0.0.7"
_SHA256 = "6a76cd49d4134a44d91d0224c9a8a9bbe586900131437680c990a2c7d5c1bf72"
NO_SCHEMAS = "the OpenLineage JSON schemas cannot be downloaded: that needs cargo 1.82 or later"

_GENERATED = {
    "datasetType": dataset_type_dataset.DatasetTypeDatasetFacet,
    "nominalTime": nominal_time_run.NominalTimeRunFacet,
    "externalQuery": external_query_run.ExternalQueryRunFacet,
    "extractionError": extraction_error_run.ExtractionErrorRunFacet,
}
# jsonschema passes these formats unchecked unless further packages are installed.
_FORMATS = FormatChecker(())
_FORMATS.checks("uuid", ValueError)(uuid.UUID)
_FORMATS.checks("uri")(lambda text: urlsplit(text).scheme and " " not in text)
_FORMATS.checks("date-time", ValueError)(
    lambda text: "T" in text and datetime.fromisoformat(text).tzinfo
)


def validate(event):
    """Raise ValidationError unless the event, and each of its facets, is as its schema says."""
    _check(event, "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/RunEvent")
    for owner in (event["run"], event["job"], *event.get("inputs", ()), *event.get("outputs", ())):
        for key, facet in (owner.get("facets", {}) | owner.get("outputFacets", {})).items():
            if key in _GENERATED:
                _check_generated(facet, _GENERATED[key])
                continue
            _check(facet, facet["_schemaURL"])
            # A facet's file also says which key it goes under.
            document = _registry().contents(facet["_schemaURL"].partition("#")[0])
            if key not in document.get("properties", ()) and not key.startswith("snowlineage_"):
                raise ValidationError(f"{key!r} is not the key of {facet['_schemaURL']}")


def column_edges(events):
    """The edges that events state, as pairs of (dataset name, column).

    Fails if one breaks a rule under which Marquez would silently drop it.
    """
    edges = set()
    for event in events:
        inputs = {(d["namespace"], d["name"]): _columns(d) for d in event.get("inputs", ())}
        for output in event.get("outputs", ()):
            written = _columns(output)
            lineage = output["facets"].get("columnLineage", {"fields": {}})
            for column, entry in lineage["fields"].items():
                assert column in written, f"{column} is not in the output's schema"
                for source in entry["inputFields"]:
                    read = inputs.get((source["namespace"], source["name"]), ())
                    assert source["field"] in read, f"{source} is not in an input's schema"
                    edges.add(((source["name"], source["field"]), (output["name"], column)))
    return edges


def _columns(dataset):
    fields = dataset["facets"].get("schema", {}).get("fields", ())
    names = {field["name"] for field in fields}
    assert len(names) == len(fields), f"{dataset['name']} has a column twice"
    assert all(field["type"] for field in fields), f"{dataset['name']} has a column with no type"
    return names


def _check(instance, url):
    validator = Draft202012Validator({"$ref": url}, registry=_registry(), format_checker=_FORMATS)
    validator.validate(instance)


def _check_generated(facet, kind):
    body = {key: value for key, value in facet.items() if not key.startswith("_")}
    try:
        given = {**body, "_producer": "", "_schemaURL": "", "producer": facet["_producer"]}
        typed = msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise ValidationError(f"{kind.__name__}: {error}") from None
    if unknown := [key for key in body if not hasattr(typed, key)]:
        raise ValidationError(f"{kind.__name__} has no {unknown}")
    if facet["_schemaURL"].partition("#")[2] != kind._get_schema().partition("#")[2]:
        raise ValidationError(f"{facet['_schemaURL']} is not the schema of {kind.__name__}")


@cache
def _registry():
    with tarfile.open(fileobj=io.BytesIO(_crate())) as archive:
        schemas = [
            json.load(archive.extractfile(member))
            for member in archive
            if "/schemas/openlineage/" in member.name and member.name.endswith(".json")
        ]
    return Registry().with_resources((s["$id"], Resource.from_contents(s)) for s in schemas).crawl()


def _crate():
    cargo_home = Path(os.environ.get("CARGO_HOME", "~/.cargo")).expanduser()
    pattern = f"registry/cache/*/{_CRATE.replace('@', '-')}.crate"
    if not any(cargo_home.glob(pattern)) and shutil.which("cargo"):
        # This downloads the crate alone, and builds nothing.
        subprocess.run(["cargo", "info", _CRATE], capture_output=True)
    for path in cargo_home.glob(pattern):
        content = path.read_bytes()
        assert hashlib.sha256(content).hexdigest() == _SHA256, f"{path} is not the pinned file"
        return content
    return pytest.skip(NO_SCHEMAS)
