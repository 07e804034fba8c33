"""Score the column edges that Airflow's OpenLineage provider guesses from a workload's SQL.

    python benchmarks/parser_accuracy.py [WORKLOAD_FOLDER] [--verbose]

Each task's statements go to the provider's parser as its SQL operators send them, and the edges
that come out are compared with the task's model-labelled direct edges. Case is ignored, which
favours the parser: Marquez drops an edge whose column is in another case than the schema's.
So does leaving unscored the edges that name one of the two scratch tables, which the labels fold.

This gives airflow-snowlineage no score. Snowflake has never run this workload, so our rows for it
come from the simulation, and would measure only the simulation.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

WORKLOAD = Path(__file__).resolve().parents[2] / "shared" / "workload"
DATABASE, SCHEMA = "ANALYTICS", "STAGING"
SCRATCH = (".CASH_MOVES_TMP.", ".REGION_SCORECARD_NEW.")

Edge = tuple[str, str]


def guessed_edges(statements: list[str]) -> set[Edge]:
    from airflow.providers.openlineage.sqlparser import DatabaseInfo, SQLParser

    lineage = SQLParser("snowflake", SCHEMA).generate_openlineage_metadata_from_sql(
        sql=statements,
        hook=None,
        database_info=DatabaseInfo("snowflake", "account", DATABASE, is_uppercase_names=True),
        # A connection gives the provider schemas for its datasets, but none for its parser.
        use_connection=False,
    )
    return {
        (qualified(source.name, source.field), qualified(output.name, column))
        for output in lineage.outputs
        if "columnLineage" in (output.facets or {})
        for column, entry in output.facets["columnLineage"].fields.items()
        for source in entry.inputFields
    }


def qualified(dataset: str, column: str) -> str:
    return f"{dataset}.{column}".upper()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("workload", nargs="?", type=Path, default=WORKLOAD)
    parser.add_argument("--verbose", action="store_true", help="list each missing and false edge")
    options = parser.parse_args()
    if not (path := options.workload / "tasks.json").is_file():
        parser.error(f"there is no {path}. Give the folder that holds the workload.")

    right = missing = false = unscored = exact = 0
    tasks = json.loads(path.read_text())
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(AIRFLOW_HOME=home, AIRFLOW__LOGGING__LOGGING_LEVEL="ERROR")
        guesses = [guessed_edges(task["sql"]) for task in tasks]
    print(f"{'task':44} right  missing  false")
    for task, guessed in zip(tasks, guesses, strict=True):
        labelled = {(".".join(a).upper(), ".".join(b).upper()) for a, b in task["direct"]}
        on_scratch = {edge for edge in guessed if any(name in " ".join(edge) for name in SCRATCH)}
        guessed -= on_scratch
        unscored += len(on_scratch)
        found, lost, wrong = guessed & labelled, labelled - guessed, guessed - labelled
        right, missing, false = right + len(found), missing + len(lost), false + len(wrong)
        exact += guessed == labelled
        print(f"{task['name']:44} {len(found):5} {len(lost):8} {len(wrong):6}")
        for label, edges in (("missing", lost), ("false", wrong)) if options.verbose else ():
            for source, target in sorted(edges):
                print(f"    {label}: {source} -> {target}")

    print(
        f"\nProvider {version('apache-airflow-providers-openlineage')} with openlineage-sql "
        f"{version('openlineage-sql')}, on {right + missing} labelled edges: {right} right, "
        f"{missing} missing, {false} false. Exact on {exact} of {len(tasks)} tasks."
        f"\nUnscored, since they name a scratch table: {unscored}."
        "\nThere is no target to meet: this measures a peer."
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
