"""From SQL alone, the sandbox gives the rows that Snowflake recorded, and the workload's edges."""

import json

from airflow_snowlineage.sandbox.text import name_parts, split

KINDS = {"direct": "directSources", "base": "baseSources"}


def comparable(value):
    """IDs differ between accounts, and Snowflake lists things in no order."""
    if isinstance(value, list):
        return sorted(map(comparable, value), key=repr)
    if isinstance(value, dict):
        return {
            key: "id" if key.endswith("Id") else comparable(value[key]) for key in sorted(value)
        }
    return value


def test_recorded_rows(shared, log_in):
    folder = shared / "cases" / "recorded"
    case = json.loads((folder / "statements.json").read_text())
    client = log_in(database=case["database"], schema=case["schema"])
    client.run(*case["setup"])
    assert len(case["statements"]) == 4
    for name, sql in case["statements"].items():
        (row,) = client.access(client.run(sql))
        recorded = json.loads((folder / f"{name}.jsonl").read_text())
        assert comparable(row["OBJECTS_MODIFIED"]) == comparable(recorded["OBJECTS_MODIFIED"])


def edges(rows, kind):
    return {
        (
            (*name_parts(source["objectName"]), source["columnName"]),
            (*name_parts(target["objectName"]), column["columnName"]),
        )
        for row in rows
        for target in row["OBJECTS_MODIFIED"]
        for column in target.get("columns", [])
        for source in column[kind]
    }


def folded(pairs):
    """The labels bridge one temporary table, and show one swapped table under its final name."""
    through = {(a, b) for a, b in pairs if b[2] == "CASH_MOVES_TMP"}
    bridged = {(a, d) for a, b in through for c, d in pairs if b == c}
    kept = {(a, b) for a, b in pairs - through if a[2] != "CASH_MOVES_TMP"}
    return {(a, (*b[:2], b[2].removesuffix("_NEW"), b[3])) for a, b in kept | bridged}


def test_workload(shared, log_in):
    log_in().run(*split((shared / "workload" / "schema.sql").read_text()))
    tasks = json.loads((shared / "workload" / "tasks.json").read_text())
    assert len(tasks) == 25
    for task in tasks:
        client = log_in(database="analytics", schema="staging")
        rows = [row for sql in task["sql"] for row in client.access(client.run(sql))]
        for label, kind in KINDS.items():
            expected = {(tuple(source), tuple(target)) for source, target in task[label]}
            assert folded(edges(rows, kind)) == expected, (task["name"], label)
