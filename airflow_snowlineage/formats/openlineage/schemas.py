"""The columns that a run's events give each dataset, chosen so that none shrinks or doubles.

Marquez keeps an edge only if both columns are in the event's schemas. An output's schema replaces
the dataset's columns, an input's is added to them, and a column is known by its name *and* type.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from airflow_snowlineage.formats.openlineage.runs import Run
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset, Field, Space

UNKNOWN_TYPE = "UNKNOWN"
"""With no type at all, Marquez would add the column again at each event."""

FieldsByDataset = Mapping[Dataset, tuple[Field, ...]]


class Schemas(Struct, frozen=True):
    inputs: dict[Dataset, tuple[Field, ...]]
    output: tuple[Field, ...]


def choose_schemas(run: Run, known: FieldsByDataset, sent: FieldsByDataset) -> Schemas:
    """``known`` has the full schemas from Snowflake; ``sent``, what the consumer already holds."""
    inputs = {}
    for dataset, names in run.inputs().items():
        before = {field.name: field for field in sent.get(dataset, ())}
        fields = _covering(known.get(dataset) or before.values(), names, before)
        # Only an output may change a column's type: an input would add a second column.
        inputs[dataset] = tuple(before.get(field.name, field) for field in fields)

    target = run.target
    before = {field.name: field for field in (*sent.get(target, ()), *inputs.get(target, ()))}
    return Schemas(inputs, _covering(known.get(target) or before.values(), run.written(), before))


def after_sending(
    run: Run, schemas: Schemas, sent: FieldsByDataset
) -> dict[Dataset, tuple[Field, ...]]:
    """The entries of ``sent`` that change once the run has arrived."""
    held = {
        dataset: tuple(dict.fromkeys((*sent.get(dataset, ()), *fields)))
        for dataset, fields in schemas.inputs.items()
    }
    held[run.target] = schemas.output
    return {dataset: fields for dataset, fields in held.items() if fields != sent.get(dataset, ())}


def without_dropped_columns(run: Run, current: FieldsByDataset) -> Run:
    """Leave out what the datasets no longer have, since naming a column would bring it back."""
    names = {dataset: {WHOLE, *(field.name for field in own)} for dataset, own in current.items()}

    def exists(column: Column) -> bool:
        return column.dataset not in names or column.name in names[column.dataset]

    links = tuple(link for link in run.links if all(map(exists, link)))
    return replace(run, links=links, indirect=tuple(filter(exists, run.indirect)))


def would_shrink(run: Run, known: FieldsByDataset) -> bool:
    """Whether the output's schema would be a guess that replaces a table's real columns."""
    # Snowflake lists no columns for streams and stages, so nobody can have sent fuller ones.
    is_listed = run.target.space is Space.RELATION and not (run.is_stream or run.ending)
    return is_listed and not known.get(run.target)


def _covering(
    fields: Iterable[Field], names: Iterable[str], before: Mapping[str, Field]
) -> tuple[Field, ...]:
    by_name = {field.name: Field(field.name, field.type or UNKNOWN_TYPE) for field in fields}
    for name in names:
        by_name.setdefault(name, before.get(name) or Field(name, UNKNOWN_TYPE))
    return tuple(by_name.values())
