"""How often `why` names a planted incident first, and how often it troubles a healthy pipeline.

Pipelines are made up, with weekly rhythms, growth and noise. Their rows go through `load`.
"""

from __future__ import annotations

import argparse
import math
import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from typing import Any

import time_machine

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.collect.ingest import load_rows
from airflow_snowlineage.collect.settle import settle_ready
from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accounts import Covers, add_span
from airflow_snowlineage.store.database import Store

INCIDENTS = ("half", "zero", "doubled", "missing", "by hand", "other source", "early")
TODAY = datetime(2026, 3, 2, tzinfo=UTC)


class Pipeline:
    """A few raw tables, and a chain of others that each join one of them or none."""

    def __init__(self, seed: int, incident: str | None = None, prefix: str = "") -> None:
        self.rng = rng = random.Random(seed)
        self.incident, self.prefix = incident, prefix
        self.today = TODAY + timedelta(days=rng.randrange(7))
        self.now = self.today + timedelta(hours=9)
        self.days = rng.randint(28, 56)
        self.raw = [f"RAW{n}" for n in range(rng.randint(2, 3))]
        self.sources: dict[str, list[str]] = {name: [] for name in self.raw}
        for n in range(rng.randint(3, 5)):
            joined = rng.sample(self.raw[1:], 1) * (n == 0 or rng.random() < 0.3)
            self.sources[f"T{n}"] = [f"T{n - 1}" if n else "RAW0", *joined]
        self.end = list(self.sources)[-1]
        self.swapped = {name for name in self.sources if name[0] == "T" and rng.random() < 0.3}
        derived = [name for name in self.sources if name not in self.raw]
        only_derived = incident in ("doubled", "other source", "early")
        self.culprit = rng.choice(derived if only_derived else ["RAW0", *derived])
        if incident == "early":
            self.culprit = "T0"

    def rows(self) -> Iterator[dict[str, Any]]:
        rng = self.rng
        size = {name: 10 ** rng.uniform(2.5, 6) for name in self.raw}
        weekend = {name: rng.choice([1, 1, 0.6, 0.3, 1.5]) for name in self.raw}
        growth = {name: rng.choice([0, 0, 0.003, 0.01, 0.02]) for name in self.raw}
        # A table that is only joined may vary a great deal.
        noise = {name: rng.uniform(0.01, 0.07 if name == "RAW0" else 0.6) for name in self.raw}
        for age in range(self.days, -1, -1):
            day, counts = self.today - timedelta(days=age), {}
            for position, (name, sources) in enumerate(self.sources.items()):
                at = day + timedelta(hours=2, minutes=20 * position + rng.uniform(0, 8))
                if sources:
                    counts[name] = counts[sources[0]] * 0.9 * math.exp(rng.gauss(0, 0.01))
                else:
                    rhythm = weekend[name] if day.weekday() >= 5 else 1
                    trend = (1 + growth[name]) ** -age
                    counts[name] = size[name] * rhythm * trend * math.exp(rng.gauss(0, noise[name]))
                incident = self.incident if not age and name == self.culprit else None
                counts[name] *= {"half": 0.5, "zero": 0, "doubled": 2}.get(incident or "", 1)
                if incident == "other source":
                    sources = [*sources[:1], "OTHER"]
                if incident == "early":
                    at = day + timedelta(hours=1)
                if incident != "missing":
                    yield from self._write(name, sources, at, round(counts[name]))
                if incident == "by hand":
                    yield self._row(
                        name, [name], at + timedelta(minutes=10), "UPDATE", "SOMEONE", 40
                    )

    def _write(
        self, name: str, sources: list[str], at: datetime, rows: int
    ) -> Iterator[dict[str, Any]]:
        target = f"{name}_NEW" if name in self.swapped else name
        row = self._row(target, sources, at, "CREATE" if sources else "INSERT", f"ETL_{name}", rows)
        created = self._table(target) | {"operationType": "REPLACE"}
        yield row | {"OBJECT_MODIFIED_BY_DDL": created if sources else None}
        if name in self.swapped:
            other = {"swapTargetName": {"value": self._table(target)["objectName"]}}
            swap = self._table(name) | {"operationType": "ALTER", "properties": other}
            moment = {"QUERY_START_TIME": at + timedelta(minutes=1), "USER_NAME": "PUBLISHER"}
            yield {"QUERY_ID": f"{row['QUERY_ID']}-swap", "OBJECT_MODIFIED_BY_DDL": swap, **moment}

    def _row(
        self, name: str, sources: list[str], at: datetime, kind: str, user: str, rows: int
    ) -> dict[str, Any]:
        feeding = [self._table(own) | {"columnName": "V"} for own in sources[:1]]
        column = {"columnName": "V", "directSources": feeding, "baseSources": feeding}
        read = [self._table(own) | {"columns": [{"columnName": "V"}]} for own in sources]
        return {
            "QUERY_ID": f"{self.prefix}{name}-{at.isoformat()}",
            "QUERY_START_TIME": at,
            "QUERY_TYPE": kind,
            "USER_NAME": user,
            "ROWS_UPDATED" if kind == "UPDATE" else "ROWS_INSERTED": rows,
            "OBJECTS_MODIFIED": [self._table(name) | {"columns": [column]}],
            "DIRECT_OBJECTS_ACCESSED": read,
            "BASE_OBJECTS_ACCESSED": read,
        }

    def _table(self, name: str) -> dict[str, Any]:
        return {"objectDomain": "Table", "objectName": f"D.S{self.prefix}.{name}"}


def fill(store: Store, pipelines: list[Pipeline]) -> None:
    now = pipelines[0].now
    rows = (parse_row(row) for pipeline in pipelines for row in pipeline.rows())
    load_rows(store, rows, "acme", Settings())
    settle_ready(store, Settings(), now)
    with store.writing() as conn:
        add_span(conn, Covers.WRITES, "acme", now - timedelta(days=60), now - timedelta(hours=3))


def first_cause(pipeline: Pipeline) -> str | None:
    with (
        tempfile.TemporaryDirectory() as folder,
        Store.open(f"sqlite:///{folder}/store.db") as store,
        time_machine.travel(pipeline.now, tick=False),
    ):
        fill(store, [pipeline])
        causes = Catalog(store).why(f"D.S.{pipeline.end}").causes
    return causes[0].finding.table.parts[-1] if causes else None


def seconds_for(*sizes: int) -> list[float]:
    """Return the CPU time of one answer in stores with this many pipelines, asked in turn."""
    asked = Pipeline(0, "half")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(time_machine.travel(asked.now, tick=False))
        times: dict[Store, list[float]] = {}
        for size in sizes:
            store = stack.enter_context(Store.open(f"sqlite:///{folder}/{size}.db"))
            fill(store, [Pipeline(0, "half", str(n) if n else "") for n in range(size)])
            times[store] = []
        for _ in range(25):
            for store, own in times.items():
                began = time.process_time()
                Catalog(store).why(f"D.S.{asked.end}")
                own.append(time.process_time() - began)
    return [statistics.median(own) for own in times.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pipelines", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.pipelines)
    spoilt = [Pipeline(seed, INCIDENTS[seed % len(INCIDENTS)]) for seed in seeds]
    missed = Counter(own.incident for own in spoilt if first_cause(own) != own.culprit)
    troubled = sum(first_cause(Pipeline(-1 - seed)) is not None for seed in seeds)
    print(
        f"The cause came first in {len(seeds) - missed.total()} of {len(seeds)}. "
        f"Missed: {dict(missed)}"
    )
    print(f"Healthy pipelines with a finding: {troubled} of {len(seeds)}")
    small, large = seconds_for(5, 50)
    print(
        f"An answer takes {small * 1000:.0f} ms, "
        f"and {large / small:.2f} times that at ten times the store"
    )


if __name__ == "__main__":
    main()
