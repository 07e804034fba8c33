"""A run as its two events, in plain JSON data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

import msgspec

from airflow_snowlineage import __version__
from airflow_snowlineage.formats.openlineage.names import (
    PLACEHOLDER_NAMESPACE,
    can_look_up,
    dataset_namespace,
    full_name,
    identify,
    storable,
)
from airflow_snowlineage.formats.openlineage.runs import Origin, Run, RunRef, plan_runs
from airflow_snowlineage.formats.openlineage.schemas import Schemas, after_sending, choose_schemas
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset, Field, Write

Json = dict[str, Any]

PRODUCER = f"pkg:pypi/airflow-snowlineage@{__version__}"
_CORE = "https://openlineage.io/spec/2-0-2/OpenLineage.json"
_FACET_VERSIONS = {
    "ColumnLineageDatasetFacet": "1-2-0",
    "ExternalQueryRunFacet": "1-0-2",
    "ExtractionErrorRunFacet": "1-1-2",
    "JobTypeJobFacet": "2-0-3",
    "ParentRunFacet": "1-1-0",
    "SQLJobFacet": "1-1-0",
    "SchemaDatasetFacet": "1-2-0",
}


def file_events(
    writes: Iterable[Write],
    account: str | None,
    fields: Callable[[Dataset, datetime], tuple[Field, ...] | None],
    *,
    on_warning: Callable[[str], object] = lambda message: None,
) -> Iterator[Json]:
    """Events for writes that belong to no task. ``writes`` come oldest first."""
    namespace = dataset_namespace(account) if account else PLACEHOLDER_NAMESPACE
    sent: dict[Dataset, tuple[Field, ...]] = {}
    warned: set[str] = set()
    for run in plan_runs(writes, namespace, Origin()):
        datasets = (*run.inputs(), run.target)
        known = {dataset: fields(dataset, run.ended_at) or () for dataset in datasets}
        schemas = choose_schemas(run, known, sent)
        sent |= after_sending(run, schemas, sent)
        for warning in sorted(name_warnings(run) - warned):
            warned.add(warning)
            on_warning(warning)
        yield from run_events(run, schemas, namespace, job_namespace="default")


def run_events(run: Run, schemas: Schemas, namespace: str, job_namespace: str) -> tuple[Json, Json]:
    """A START with no datasets, then a COMPLETE with everything."""

    def event(kind: str, at: datetime, run_facets: Json, job_facets: Json) -> Json:
        return {
            "eventType": kind,
            "eventTime": at.isoformat(),
            "producer": PRODUCER,
            "schemaURL": f"{_CORE}#/$defs/RunEvent",
            "run": {"runId": run.run_id, "facets": run_facets},
            "job": {"namespace": job_namespace, "name": run.job_name, "facets": job_facets},
        }

    job_type = _facet(
        "JobTypeJobFacet", processingType="BATCH", integration="SNOWFLAKE", jobType="QUERY"
    )
    sql = {"sql": _facet("SQLJobFacet", query=run.sql, dialect="snowflake")} if run.sql else {}
    start = event("START", run.started_at, {}, {"jobType": job_type})
    complete = event(
        "COMPLETE", run.ended_at, _run_facets(run, namespace), {"jobType": job_type, **sql}
    )
    complete["inputs"] = [
        _dataset(dataset, namespace, fields) for dataset, fields in schemas.inputs.items()
    ]
    output = _dataset(run.target, namespace, schemas.output)
    output["facets"]["columnLineage"] = _column_lineage(run, namespace)
    complete["outputs"] = [output]
    return start, complete


def name_warnings(run: Run) -> set[str]:
    """A sentence for each of the run's names that Marquez has trouble with."""
    warnings = {
        f"Marquez cannot hold the name {name!r}, so events call it {stand_in!r}."
        for stand_in, name in _stand_ins(run).items()
    }
    names = (identify(dataset, "")[1] for dataset in (*run.inputs(), run.target))
    return warnings | {
        f"Marquez keeps the lineage of {name!r}, but its lineage API cannot start from that name."
        for name in names
        if not can_look_up(name)
    }


def _stand_ins(run: Run) -> dict[str, str]:
    """The run's names that Marquez cannot hold, by what is sent in their place."""
    inputs = run.inputs()
    names = [full_name(dataset) for dataset in (*inputs, run.target)]
    names += [name for columns in (*inputs.values(), run.written()) for name in columns]
    return {stand_in: name for name in names if (stand_in := storable(name)) != name}


def _facet(kind: str, /, **body: object) -> Json:
    url = f"https://openlineage.io/spec/facets/{_FACET_VERSIONS[kind]}/{kind}.json#/$defs/{kind}"
    return {"_producer": PRODUCER, "_schemaURL": url, **body}


def _run_facets(run: Run, namespace: str) -> Json:
    query_ids = [query_id for query_id in run.query_ids if query_id]
    origin: Json = {
        "_producer": PRODUCER,
        "_schemaURL": f"{_CORE}#/$defs/RunFacet",
        "queryIds": query_ids,
    }
    if run.task:
        origin["task"] = msgspec.to_builtins(run.task)
    if names := _stand_ins(run):
        # As Python literals, since PostgreSQL cannot store every character in JSON either.
        origin["standIns"] = [{"sent": sent, "real": repr(real)} for sent, real in names.items()]

    facets = {"snowlineage_origin": origin}
    if query_ids:
        facets["externalQuery"] = _facet(
            "ExternalQueryRunFacet", externalQueryId=query_ids[-1], source=namespace
        )
    if run.parent:
        # Not on START: a Marquez that lacks the parent would make it up, and leave it running.
        root = {"root": _reference(run.root)} if run.root else {}
        facets["parent"] = _facet("ParentRunFacet", **_reference(run.parent), **root)
    if run.gaps:
        failed = {gap.query_id for gap in run.gaps}
        facets["extractionError"] = _facet(
            "ExtractionErrorRunFacet",
            totalTasks=len(failed.union(run.query_ids)),
            failedTasks=len(failed),
            errors=[
                {"errorMessage": gap.message, **({"task": gap.query_id} if gap.query_id else {})}
                for gap in run.gaps
            ],
        )
    return facets


def _reference(other: RunRef) -> Json:
    return {
        "run": {"runId": other.run_id},
        "job": {"namespace": other.namespace, "name": other.job_name},
    }


def _dataset(dataset: Dataset, account_namespace: str, fields: tuple[Field, ...]) -> Json:
    namespace, name = identify(dataset, account_namespace)
    columns = [{"name": storable(field.name), "type": field.type} for field in fields]
    facets = {"schema": _facet("SchemaDatasetFacet", fields=columns)} if columns else {}
    return {"namespace": namespace, "name": name, "facets": facets}


def _column_lineage(run: Run, account_namespace: str) -> Json:
    def input_field(column: Column, influence: str) -> Json:
        namespace, name = identify(column.dataset, account_namespace)
        # No subtype: Snowflake records that a column was used, but not how.
        return {
            "namespace": namespace,
            "name": name,
            "field": storable(column.name),
            "transformations": [{"type": influence}],
        }

    fields: Json = {}
    for source, target in run.links:
        if WHOLE not in (source.name, target.name):
            entry = fields.setdefault(storable(target.name), {"inputFields": []})
            entry["inputFields"].append(input_field(source, "DIRECT"))
    indirect = [input_field(column, "INDIRECT") for column in run.indirect if column.name != WHOLE]
    return _facet("ColumnLineageDatasetFacet", fields=fields, dataset=indirect)
