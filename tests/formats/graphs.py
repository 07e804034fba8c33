"""Small graphs, written by hand."""

from airflow_snowlineage.lineage.model import Column, Dataset, Evidence, Graph, Sources, Space


def column(table, name="", space=Space.RELATION):
    return Column(Dataset(("DB", "S", table), space), name)


def graph_of(edges, indirect=(), kinds=None, incomplete=()):
    """Each edge is a source, a target and, unless it is recorded, its evidence."""
    ends = [end for edge in edges for end in edge[:2]] + [source for source, _ in indirect]
    columns = {end.dataset: {} for end in sorted(ends)}
    for end in ends:
        if end.name:
            columns[end.dataset][end.name] = None
    return Graph(
        sources=Sources.COMBINED,
        edges={edge[:2]: (*edge, Evidence.RECORDED)[2] for edge in sorted(edges)},
        indirect=tuple(sorted(indirect)),
        columns={dataset: tuple(names) for dataset, names in columns.items()},
        kinds=dict.fromkeys(columns, "table") | (kinds or {}),
        incomplete=frozenset(incomplete),
    )


def wide(count):
    return graph_of([(column("A", f"C{n}"), column("B", f"C{n}")) for n in range(count)])


STAGE = column("RAW", space=Space.STAGE)
MART = column("MART").dataset

EVERYTHING = graph_of(
    [
        (STAGE, column("RAW")),
        (column("RAW", "ID"), column("V", "ID"), Evidence.PROVEN),
        (column("RAW", "QTY"), column("V", "N"), Evidence.PARSED),
        (column("RAW", "PRICE"), column("MART", "TOTAL"), Evidence.UNRESOLVED),
        (column("V", "ID"), column("MART", "ID")),
        (column("V", "N"), column("MART", "TOTAL")),
    ],
    indirect=[(column("V", "STATUS"), MART), (column("FILTER", "KEY"), MART)],
    kinds={STAGE.dataset: "stage", column("V").dataset: "view"},
    incomplete=[MART],
)
