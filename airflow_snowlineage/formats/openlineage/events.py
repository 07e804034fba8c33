"""A run as its two events, in plain JSON data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from airflow_snowlineage import __version__
from airflow_snowlineage.formats.openlineage.names import (
    PLACEHOLDER_NAMESPACE,
    can_look_up,
    dataset_namespace,
    full_name,
    identify,
    storable,
)
from airflow_snowlineage.formats.openlineage.parents import Timing
from airflow_snowlineage.formats.openlineage.runs import Link, Origin, Run, RunRef, plan_runs
from airflow_snowlineage.formats.openlineage.schemas import Schemas, after_sending, choose_schemas
from airflow_snowlineage.lineage.formulas import ClauseKind, Derivation
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset, Field, Write

Json = dict[str, Any]

PRODUCER = f"pkg:pypi/airflow-snowlineage@{__version__}"
_CORE = "https://openlineage.io/spec/2-0-2/OpenLineage.json"
_FACET_VERSIONS = {
    "ColumnLineageDatasetFacet": "1-2-0",
    "DatasetTypeDatasetFacet": "1-0-1",
    "ErrorMessageRunFacet": "1-0-1",
    "ExternalQueryRunFacet": "1-0-2",
    "ExtractionErrorRunFacet": "1-1-2",
    "JobTypeJobFacet": "2-0-3",
    "LifecycleStateChangeDatasetFacet": "1-0-1",
    "NominalTimeRunFacet": "1-0-1",
    "OutputStatisticsOutputDatasetFacet": "1-0-2",
    "ParentRunFacet": "1-1-0",
    "SQLJobFacet": "1-1-0",
    "SchemaDatasetFacet": "1-2-0",
}


_SUBTYPES: dict[str, str] = {
    Derivation.COPY: "IDENTITY",
    Derivation.COMPUTED: "TRANSFORMATION",
    Derivation.AGGREGATED: "AGGREGATION",
    ClauseKind.FILTER: "FILTER",
    ClauseKind.JOIN: "JOIN",
    ClauseKind.GROUP: "GROUP_BY",
    ClauseKind.LIMIT: "SORT",
}


class Role(NamedTuple):
    """How a column is used, as its statement's SQL tells."""

    kind: Derivation | ClauseKind
    text: str | None = None


class Details(Struct, frozen=True):
    """What a store knows of a run besides its edges."""

    started_at: datetime | None = None
    ended_at: datetime | None = None
    rows: int | None = None
    lifecycle: str | None = None
    former_name: Dataset | None = None
    views: frozenset[Dataset] = frozenset()
    timing: Timing | None = None
    derivations: Mapping[Link, Role] = {}
    roles: Mapping[Column, Sequence[Role]] = {}


_NO_DETAILS = Details()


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


def run_events(
    run: Run, schemas: Schemas, namespace: str, job_namespace: str, details: Details = _NO_DETAILS
) -> tuple[Json, Json]:
    """A START with no datasets, then a COMPLETE or a FAIL with everything."""
    own, nominal = RunRef(job_namespace, run.job_name, run.run_id), _nominal(details.timing)
    job_type = _job_type("SNOWFLAKE", "QUERY")
    sql = {"sql": _facet("SQLJobFacet", query=run.sql, dialect="snowflake")} if run.sql else {}
    start = _event("START", details.started_at or run.started_at, own, nominal, job_type)
    end = _event(
        "FAIL" if run.failure else "COMPLETE",
        details.ended_at or run.ended_at,
        own,
        _run_facets(run, namespace) | nominal,
        job_type | sql,
    )
    # A failed run names its job's datasets too, or Marquez would take the job's edges away.
    end["inputs"] = [
        _dataset(dataset, namespace, fields, details) for dataset, fields in schemas.inputs.items()
    ]
    end["outputs"] = [output := _dataset(run.target, namespace, schemas.output, details)]
    if not (run.failure or run.ending):
        output["facets"]["columnLineage"] = _column_lineage(run, namespace, details)
    if (change := run.ending or details.lifecycle) and not run.failure:
        facet = _facet("LifecycleStateChangeDatasetFacet", lifecycleStateChange=change)
        if details.former_name and not run.ending:
            former = identify(details.former_name, namespace)
            facet["previousIdentifier"] = dict(zip(("namespace", "name"), former, strict=True))
        output["facets"]["lifecycleStateChange"] = facet
    if details.rows is not None:
        statistics = _facet("OutputStatisticsOutputDatasetFacet", rowCount=details.rows)
        output["outputFacets"] = {"outputStatistics": statistics}
    return start, end


def task_events(
    task: RunRef, dag: RunRef, timing: Timing, *, has_failed: bool
) -> tuple[Json, Json]:
    """Those of a task's own run, for when Airflow's provider sends none."""
    nominal, job_type = _nominal(timing), _job_type("AIRFLOW", "TASK")
    under = nominal | {"parent": _facet("ParentRunFacet", **_reference(dag), root=_reference(dag))}
    kind = "FAIL" if has_failed or timing.has_failed else "COMPLETE"
    end = _event(kind, timing.ended_at, task, under, job_type)
    return _event("START", timing.started_at, task, nominal, job_type), end


def _event(kind: str, at: datetime, run: RunRef, run_facets: Json, job_facets: Json) -> Json:
    return {
        "eventType": kind,
        "eventTime": at.isoformat(),
        "producer": PRODUCER,
        "schemaURL": f"{_CORE}#/$defs/RunEvent",
        "run": {"runId": run.run_id, "facets": run_facets},
        "job": {"namespace": run.namespace, "name": run.job_name, "facets": job_facets},
    }


def _job_type(integration: str, kind: str) -> Json:
    body = {"processingType": "BATCH", "integration": integration, "jobType": kind}
    return {"jobType": _facet("JobTypeJobFacet", **body)}


def _nominal(timing: Timing | None) -> Json:
    if timing is None:
        return {}
    times = (at.isoformat() for at in timing.interval or (timing.logical_date,))
    body = dict(zip(("nominalStartTime", "nominalEndTime"), times, strict=False))
    return {"nominalTime": _facet("NominalTimeRunFacet", **body)}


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
    if run.failure:
        facets["errorMessage"] = _facet(
            "ErrorMessageRunFacet", message=run.failure, programmingLanguage="SQL"
        )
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


def _dataset(
    dataset: Dataset, account_namespace: str, fields: tuple[Field, ...], details: Details
) -> Json:
    namespace, name = identify(dataset, account_namespace)
    columns = [{"name": storable(field.name), "type": field.type} for field in fields]
    facets = {"schema": _facet("SchemaDatasetFacet", fields=columns)} if columns else {}
    if dataset in details.views:
        facets["datasetType"] = _facet("DatasetTypeDatasetFacet", datasetType="VIEW")
    return {"namespace": namespace, "name": name, "facets": facets}


def _column_lineage(run: Run, account_namespace: str, details: Details) -> Json:
    def input_field(column: Column, influence: str, roles: Iterable[Role]) -> Json:
        namespace, name = identify(column.dataset, account_namespace)
        # Snowflake records that a column was used, and only its statement's SQL says how.
        known = [
            {"type": influence, "subtype": _SUBTYPES[kind]}
            | ({"description": text} if text else {})
            for kind, text in roles
        ]
        return {
            "namespace": namespace,
            "name": name,
            "field": storable(column.name),
            "transformations": known or [{"type": influence}],
        }

    fields: Json = {}
    for source, target in run.links:
        if WHOLE not in (source.name, target.name):
            entry = fields.setdefault(storable(target.name), {"inputFields": []})
            role = details.derivations.get((source, target))
            entry["inputFields"].append(input_field(source, "DIRECT", filter(None, [role])))
            if role:  # Marquez keeps only this older key.
                entry["transformationDescription"] = role.text or _SUBTYPES[role.kind]
    sources = {source for source, _ in run.links}
    deciding = sorted({*run.indirect, *(sources & details.roles.keys())})
    indirect = [input_field(c, "INDIRECT", details.roles.get(c, ())) for c in deciding if c.name]
    return _facet("ColumnLineageDatasetFacet", fields=fields, dataset=indirect)
