"""Invented rows of reads and writes. A name such as ``T.X`` stands for ``D.S.T.X``."""

from datetime import UTC, date, datetime, timedelta
from itertools import count

NOW = datetime(2026, 4, 2, 12, tzinfo=UTC)
"""Day 1 is the first of March, so this is day 33."""

_numbers = count(1)


def _entries(names, domain="Table"):
    columns = {}
    for name in names.split():
        table, _, column = name.partition(".")
        columns.setdefault(table, []).extend([{"columnName": column}] if column else [])
    return [
        {"objectDomain": domain, "objectName": f"D.S.{table}", "columns": own}
        for table, own in columns.items()
    ]


def _row(day, user, **cells):
    number = next(_numbers)
    time = f"{number // 3600 % 24:02}:{number // 60 % 60:02}:{number % 60:02}"
    return {
        "QUERY_ID": f"query-{number}",
        "QUERY_START_TIME": f"{date(2026, 2, 28) + timedelta(days=day)}T{time}Z",
        "USER_NAME": user,
        "OBJECTS_MODIFIED": [],
        **cells,
    }


def read(names, *, day=2, user="BI", **cells):
    entries = _entries(names)
    accessed = {"DIRECT_OBJECTS_ACCESSED": entries, "BASE_OBJECTS_ACCESSED": entries}
    return _row(day, user, **accessed | cells)


def month(first=1, last=32):
    """Two rows that touch nothing, between which a file with reads covers these days whole."""
    return read("", day=first - 1), read("", day=last + 1)


def write(table, *, where="", day=1, user="LOADER", **sources):
    """Each keyword is a written column, with the columns that feed it."""
    columns = []
    for column, names in sources.items():
        feeding = [
            {"objectDomain": "Table", "objectName": entry["objectName"], **own}
            for entry in _entries(names)
            for own in entry["columns"]
        ]
        columns.append({"columnName": column, "directSources": feeding, "baseSources": feeding})
    target = {"objectDomain": "Table", "objectName": f"D.S.{table}", "columns": columns}
    accessed = " ".join((*sources.values(), where))
    return read(accessed, day=day, user=user, OBJECTS_MODIFIED=[target])


def drop(table, *, day):
    change = {"objectDomain": "Table", "objectName": f"D.S.{table}", "operationType": "DROP"}
    return _row(day, "LOADER", OBJECT_MODIFIED_BY_DDL=change)


def alter(table, *, day, **properties):
    change = {"objectDomain": "Table", "objectName": f"D.S.{table}", "operationType": "ALTER"}
    return _row(day, "LOADER", OBJECT_MODIFIED_BY_DDL=change | {"properties": properties})


def rebuild(table, **options):
    change = {"objectDomain": "Table", "objectName": f"D.S.{table}", "operationType": "REPLACE"}
    return write(table, **options) | {"OBJECT_MODIFIED_BY_DDL": change}


def unload(names, *, day=1):
    stage = {"objectDomain": "Stage", "objectName": "D.S.OUT", "stageKind": "External Named"}
    return read(names, day=day, user="LOADER", OBJECTS_MODIFIED=[stage])


def stage_and_table_of_one_id():
    """A temporary stage is made, and then the table T is read."""
    stage = {"objectDomain": "Stage", "objectName": "D.S.FILES", "objectId": 7}
    table = [entry | {"objectId": 7} for entry in _entries("T.X")]
    return (
        read("", OBJECT_MODIFIED_BY_DDL=stage | {"operationType": "CREATE"}, IS_TEMPORARY="true"),
        read("", DIRECT_OBJECTS_ACCESSED=table, BASE_OBJECTS_ACCESSED=table),
    )
