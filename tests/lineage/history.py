"""A short way to write ACCESS_HISTORY rows, and to read back what came of them.

``T`` is the table DB.S.T, and ``T.A`` a column. ``T#7`` has an ID, and ``view:V`` another domain.
``LIVE/T`` is in the schema LIVE, which is ``schema:LIVE/``.
"""

from datetime import UTC, datetime, timedelta

from airflow_snowlineage.lineage.graph import build_graph
from airflow_snowlineage.lineage.model import Evidence
from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.lineage.run_view import Timeline
from airflow_snowlineage.lineage.statements import extract

START = datetime(2026, 5, 1, 8, tzinfo=UTC)


def named(text):
    if "://" in text:
        return {"locations": [text]}
    domain, _, text = text.rpartition(":")
    name, _, number = text.partition("#")
    full = f"DB.{name.replace('/', '.').rstrip('.')}" if "/" in name else f"DB.S.{name}"
    entry = {"objectDomain": domain.capitalize() or "Table", "objectName": full}
    return entry | ({"objectId": int(number)} if number else {})


def source(text):
    name, dot, column = text.partition(".")
    return named(name) | ({"columnName": column} if dot else {})


def accessed(texts):
    columns = {}
    for text in texts:
        name, _, column = (text, "", "") if "://" in text else text.partition(".")
        columns.setdefault(name, {}).update({column: None} if column else {})
    return [
        named(name) | {"columns": [{"columnName": column} for column in names]}
        for name, names in columns.items()
    ]


def step_row(step):
    """A row from a step such as ``{"write": "T", "columns": {"A": "view:V.X / S.X"}}``.

    A column lists its direct sources, then after a slash its bases if they differ; null leaves
    the source keys out. ``reads`` lists what else was read, in the same way.
    """
    direct, base = _two_lists(step.get("reads", ""))
    modified = []
    targets = step.get(
        "targets", {step["write"]: step.get("columns", {})} if "write" in step else {}
    )
    for target, columns in targets.items():
        written = []
        for number, (name, sources) in enumerate(columns.items(), start=1):
            written.append({"columnId": number, "columnName": name})
            if sources is not None:
                own_direct, own_base = _two_lists(sources)
                written[-1]["directSources"] = [source(text) for text in own_direct]
                written[-1]["baseSources"] = [source(text) for text in own_base]
                direct, base = direct + own_direct, base + own_base
        modified.append(named(target) | {"columns": written[::-1]})
    row = {
        "OBJECTS_MODIFIED": modified,
        "DIRECT_OBJECTS_ACCESSED": accessed(direct),
        "BASE_OBJECTS_ACCESSED": accessed(base),
    }
    if "ddl" in step:
        row["OBJECT_MODIFIED_BY_DDL"] = _ddl(*step["ddl"].split())
    return row | {key: value for key, value in step.items() if key.isupper()}


def _two_lists(text):
    direct, slash, base = f" {text} ".partition(" / ")
    return direct.split(), (base if slash else direct).split()


def _ddl(verb, name, *more):
    other = {"rename": "objectName", "swap": "swapTargetName"}.get(verb)
    if other:
        properties = {other: {"value": named(more[0])["objectName"]}}
    else:
        properties = {"columns": {column: {"subOperationType": "ADD"} for column in more}}
    operation = "ALTER" if other or verb == "add" else verb.upper()
    return named(name) | {"operationType": operation, "properties": properties}


def rows_of(steps):
    """A minute apart, unless a step gives its own ``minute``."""
    return [
        {
            "QUERY_ID": f"q{number}",
            "QUERY_START_TIME": START + timedelta(minutes=step.get("minute", number)),
        }
        | step_row(step)
        for number, step in enumerate(steps, start=1)
    ]


def writes_of(rows, views=None, **options):
    timeline = Timeline(**options)
    for row in rows:
        timeline.add(extract(parse_row(row), views))
    return list(timeline.writes())


def graph_of(rows, sources="combined", views=None, **options):
    return build_graph((write.flow for write in writes_of(rows, views, **options)), sources)


def short(column):
    return ".".join(filter(None, (column.dataset.parts[-1], column.name)))


_ARROWS = {
    Evidence.RECORDED: "->",
    Evidence.PROVEN: "=>",
    Evidence.PARSED: "~>",
    Evidence.UNRESOLVED: "?>",
}


def arrows(graph):
    """``->`` is recorded, ``=>`` proven, ``~>`` parsed and ``?>`` unresolved."""
    return sorted(
        f"{short(a)} {_ARROWS[evidence]} {short(b)}" for (a, b), evidence in graph.edges.items()
    )
