"""Generated pipelines, from reports and rows to the catalog. The data's markers are the truth."""

import os
from datetime import timedelta
from itertools import count

import pytest

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.collect import derive
from airflow_snowlineage.collect.ingest import load_rows
from airflow_snowlineage.collect.prune import prune
from airflow_snowlineage.collect.settle import settle_ready
from airflow_snowlineage.lineage import rewrite as caches
from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import AttemptKey, Query, Report, Scope
from airflow_snowlineage.store.tasks import record
from tests.lineage.history import START, step_row
from tests.time.pipelines import COLUMNS, RAW, Pipeline

SEEDS = range(int(os.environ.get("PIPELINES", "12")))
SETTINGS = Settings(retention_days=1)


class Nights:
    """Runs a pipeline, cut at random into tasks of two DAGs and sessions outside Airflow."""

    def __init__(self, pipeline):
        self.pipeline, self.chance = pipeline, pipeline.chance
        self.now = START
        self.numbers = count()
        self.reports, self.rows = [], []

    def run(self):
        sessions = []
        for step in self.pipeline.run():
            is_cut = not (sessions and (step.get("same_session") or self.chance.random() < 0.6))
            self.now += (
                timedelta(hours=7)
                if is_cut and self.chance.random() < 0.1
                else timedelta(seconds=30)
            )
            sessions += [[]] if is_cut else []
            ids = {"QUERY_ID": f"q{next(self.numbers):05}", "QUERY_START_TIME": self.now}
            sessions[-1].append(parse_row(ids | step_row(step)))
        for rows in sessions:
            self.rows += rows
            if dag_id := self.chance.choice(["one", "two", None]):
                key = AttemptKey(dag_id, rows[0].query_id, f"task{len(rows)}")
                queries = tuple(Query(row.query_id, "acme", row.at, row.at) for row in rows)
                self.reports.append(Report(key, rows[0].at, rows[-1].at, queries))
        self.now += timedelta(days=1)

    def deliver(self, store, in_order_to):
        """To one store late and out of order, and to the other all at once."""
        late = self.chance.sample([*self.reports, *self.rows], len(self.reports) + len(self.rows))
        for part in range(3):
            self.add(store, late[part::3])
        self.add(in_order_to, [*self.reports, *self.rows])
        self.reports, self.rows = [], []

    def add(self, store, items):
        with store.writing() as conn:
            for report in (each for each in items if isinstance(each, Report)):
                record(conn, report)
        load_rows(store, [each for each in items if not isinstance(each, Report)], "acme", SETTINGS)
        settle_ready(store, SETTINGS, self.now)


def short(column):
    _, schema, table = column.dataset.parts
    return f"{table if schema == 'S' else f'{schema}/{table}'}.{column.name}"


def reached(store, pipeline):
    catalog, found = Catalog(store), set()
    for origin in (f"{table}.{column}" for table in RAW for column in COLUMNS):
        if catalog.search(f"DB.S.{origin}").matches:
            ends = {short(target) for _, target in catalog.downstream(f"DB.S.{origin}").graph.edges}
            found |= {(origin, end) for end in ends if end.partition(".")[0] in pipeline.methods}
    return found


def every_edge(store):
    facts = Catalog(store).show(Scope()).facts
    return {(short(a), short(b), info.last_seen, info.through) for (a, b), info in facts.items()}


@pytest.mark.parametrize("seed", SEEDS)
def test_lineage_is_where_the_data_went(seed, tmp_path):
    pipeline = Pipeline(seed)
    nights = Nights(pipeline)
    with (
        Store.open(f"sqlite:///{tmp_path}/a.db") as store,
        Store.open(f"sqlite:///{tmp_path}/b.db") as orderly,
    ):
        for runs in (1, 2):
            for _ in range(runs):
                nights.run()
            nights.deliver(store, orderly)
            assert reached(store, pipeline) == pipeline.data()
            assert every_edge(store) == every_edge(orderly)

        assert prune(store, SETTINGS, nights.now).queries
        assert every_edge(store) == every_edge(orderly)
        pipeline.change()
        for _ in range(2):
            nights.run()
            nights.deliver(store, orderly)
            # A table that is only added to holds older data too, of which lineage keeps some.
            assert pipeline.newest_data() <= reached(store, pipeline) <= pipeline.data()
            assert every_edge(store) == every_edge(orderly)


@pytest.mark.parametrize("seed", SEEDS)
def test_deriving_row_by_row_changes_nothing(seed, tmp_path):
    nights = Nights(Pipeline(seed, tables=3))
    nights.run()
    shuffled = nights.chance.sample(nights.rows, len(nights.rows))
    found = []
    for name, parts in ("whole", [nights.rows]), ("rows", [[row] for row in shuffled]):
        with Store.open(f"sqlite:///{tmp_path}/{name}.db") as store:
            for part in (nights.reports, *parts):
                nights.add(store, part)
            found.append(every_edge(store))
    assert found[0] and found[0] == found[1]


@pytest.mark.parametrize("seed", range(6))
def test_a_replay_in_many_segments_changes_nothing(seed, tmp_path, monkeypatch):
    nights = Nights(Pipeline(seed))
    nights.run()
    nights.pipeline.change()
    nights.run()
    found = []
    for name in ("whole", "parts"):
        with Store.open(f"sqlite:///{tmp_path}/{name}.db") as store:
            nights.add(store, [*nights.reports, *nights.rows])
            found.append(every_edge(store))
        monkeypatch.setattr(derive, "_STATEMENTS_AT_ONCE" if seed % 2 else "_EDGES_IN_MEMORY", 0)
        monkeypatch.setattr(caches, "_MAX_EDGES", 10)
    assert found[0] and found[0] == found[1]
