"""Start ``scripts/marquez``, and read column lineage back from its API."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import requests

from airflow_snowlineage.formats.openlineage.names import can_look_up

SCRIPT = Path(__file__).resolve().parents[1] / "scripts" / "marquez"


class MarquezColumn(NamedTuple):
    namespace: str
    dataset: str
    name: str

    def __str__(self) -> str:
        return f"{self.dataset}.{self.name}"


Edge = tuple[MarquezColumn, MarquezColumn]
"""Source and target."""


@contextmanager
def running_marquez(port: int = 0, data: Path | None = None) -> Iterator[Marquez]:
    """Raises ChildProcessError, with the script's own explanation, if it cannot start."""
    command = [sys.executable, str(SCRIPT), "--port", str(port)]
    with subprocess.Popen(
        [*command, *(["--data", str(data)] if data else [])],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as script:
        try:
            assert script.stdout
            if not (url := script.stdout.readline().strip()):
                raise ChildProcessError(script.communicate()[1].strip())
            yield Marquez(url, script)
        finally:
            script.terminate()


class Marquez(NamedTuple):
    url: str
    script: subprocess.Popen[str] | None = None

    def get(self, *path: str, **query: Any) -> Any:
        escaped = "/".join(quote(part, safe="") for part in path)
        reply = requests.get(f"{self.url}/api/v1/{escaped}", params=query, timeout=120)
        reply.raise_for_status()
        return reply.json()

    def namespaces(self) -> list[str]:
        return [entry["name"] for entry in self.get("namespaces", limit=10_000)["namespaces"]]

    def datasets(self, namespace: str) -> list[dict[str, Any]]:
        return list(self.get("namespaces", namespace, "datasets", limit=10_000)["datasets"])

    def edges_into(self, namespace: str, dataset: str) -> set[Edge]:
        """What ``/api/v1/column-lineage`` says feeds the dataset's columns."""
        graph = self.get("column-lineage", nodeId=f"dataset:{namespace}:{dataset}", depth=1)[
            "graph"
        ]
        columns = {
            node["id"]: MarquezColumn(*(node["data"][k] for k in ("namespace", "dataset", "field")))
            for node in graph
        }
        return {
            (columns[edge["destination"]], columns[node["id"]])
            for node in graph
            for edge in node["inEdges"]
        }

    def column_edges(self, namespace: str | None = None) -> set[Edge]:
        """Every edge into the datasets of one namespace, or of all."""
        edges: set[Edge] = set()
        for name in [namespace] if namespace else self.namespaces():
            for dataset in self.datasets(name):
                if not can_look_up(dataset["name"]):
                    edges |= _listed_edges(dataset)
                elif dataset["fields"]:
                    edges |= self.edges_into(name, dataset["name"])
        return edges


def _listed_edges(dataset: dict[str, Any]) -> set[Edge]:
    """The edges that come with a dataset's own record."""
    return {
        (
            MarquezColumn(source["namespace"], source["dataset"], source["field"]),
            MarquezColumn(dataset["namespace"], dataset["name"], column["name"]),
        )
        for column in dataset["columnLineage"] or ()
        for source in column["inputFields"]
    }
