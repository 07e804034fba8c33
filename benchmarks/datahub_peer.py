"""Times DataHub's row parser for rows_to_edges.py, which runs this in DataHub's environment.

Each line of input names a file of rows; each line of output is the CPU seconds of one pass over it.
"""

import functools
import gc
import json
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Any

import datahub
from datahub.ingestion.api.source import SourceReport
from datahub.ingestion.source.snowflake.snowflake_config import (
    SnowflakeFilterConfig,
    SnowflakeIdentifierConfig,
)
from datahub.ingestion.source.snowflake.snowflake_queries import (
    SnowflakeQueriesExtractor,
    SnowflakeQueriesExtractorConfig,
)
from datahub.ingestion.source.snowflake.snowflake_utils import (
    SnowflakeFilter,
    SnowflakeIdentifierBuilder,
)
from made_up_rows import WIDTH

FROM_QUERY_HISTORY = {
    "QUERY_TEXT": "insert into t select * from s",
    "QUERY_TYPE": "INSERT",
    "USER_NAME": "LOADER",
    "ROLE_NAME": "LOADER",
    "DEFAULT_DB": "ANALYTICS",
    "DEFAULT_SCHEMA": "MARTS",
    "SESSION_ID": "1",
    **dict.fromkeys(("QUERY_COUNT", "QUERY_DURATION", "ROWS_INSERTED"), 1),
    **dict.fromkeys(("ROWS_UPDATED", "ROWS_DELETED"), 0),
    **dict.fromkeys(("ROOT_QUERY_ID", "QUERY_SECONDARY_FINGERPRINT", "OBJECT_MODIFIED_BY_DDL")),
}


@functools.cache
def load(path: str) -> list[dict[str, Any]]:
    rows = [json.loads(line) for line in Path(path).read_text().splitlines()]
    for row in rows:
        row["QUERY_START_TIME"] = datetime.fromisoformat(row["QUERY_START_TIME"])
    return [FROM_QUERY_HISTORY | row for row in rows]


def main() -> None:
    report = SourceReport()
    extractor = SnowflakeQueriesExtractor(
        connection=None,
        config=SnowflakeQueriesExtractorConfig(),
        structured_report=report,
        filters=SnowflakeFilter(SnowflakeFilterConfig(), report),
        identifiers=SnowflakeIdentifierBuilder(SnowflakeIdentifierConfig(), report),
    )
    print(datahub.__version__, flush=True)
    for line in sys.stdin:
        rows = load(line.strip())
        gc.freeze()
        columns = 0
        started = time.process_time()
        for row in rows:
            (query,) = extractor._parse_audit_log_row(row, {})
            columns += len(query.column_lineage)
        seconds = time.process_time() - started
        # An odd row takes a fallback that builds no edges, which would flatter DataHub.
        assert columns == WIDTH * len(rows) and not report.warnings
        print(seconds, flush=True)


if __name__ == "__main__":
    main()
