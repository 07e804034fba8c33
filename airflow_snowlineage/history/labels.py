"""A query's label as SQL, so that it is cut out inside Snowflake and the text stays there."""

from __future__ import annotations

from airflow_snowlineage.lineage.rows import MARKS, TAIL_LENGTH, Mark

_TEXT = f"COALESCE(q.query_tag, '') || ' ' || RIGHT(COALESCE(q.query_text, ''), {TAIL_LENGTH})"


def _case(mark: Mark) -> str:
    label = f"'{mark.name}'"
    if mark.pattern:
        label = (
            f"'{mark.name} ' || NULLIF(REGEXP_SUBSTR({_TEXT}, '{mark.pattern}', 1, 1, 'e', 1), '')"
        )
    return f"IFF(CONTAINS({_TEXT}, '{mark.sign}'), {label}, NULL)"


LABEL = "COALESCE(\n        {})".format(",\n        ".join(map(_case, MARKS)))
"""An expression over QUERY_HISTORY as ``q``. NULL for a query with no known mark."""
