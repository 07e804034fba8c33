"""How a write computes each column, and what decides its rows. Only SQL text can tell."""

from __future__ import annotations

from enum import StrEnum

from msgspec import Struct

from airflow_snowlineage.lineage.model import Column


class Derivation(StrEnum):
    COPY = "copy"
    COMPUTED = "computed"
    AGGREGATED = "aggregated"


class ClauseKind(StrEnum):
    TABLE = "table"
    FILTER = "filter"
    JOIN = "join"
    GROUP = "group"
    LIMIT = "limit"


class Formula(Struct, frozen=True):
    text: str
    derivation: Derivation
    sources: tuple[Column, ...]


class RowClause(Struct, frozen=True):
    kind: ClauseKind
    text: str
    columns: tuple[Column, ...]


class Formulas(Struct, frozen=True):
    """Those of one statement for one table. Strings and long numbers are masked."""

    columns: dict[str, Formula] = {}
    clauses: tuple[RowClause, ...] | None = None
    """None if they are not known."""
