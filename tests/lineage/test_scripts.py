"""Generated scripts, run on a model account that tracks where each column's data came from."""

import random
from itertools import count, pairwise

import pytest

from airflow_snowlineage.lineage.handover import RunHistory, loose_ends
from airflow_snowlineage.lineage.model import Effect
from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.lineage.statements import extract
from tests.lineage.history import rows_of, short, writes_of

SCRIPTS = 300
NAMES = ["P", "Q", "R", "R__DBT_TMP"]


class Warehouse:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.ids = count(1)
        self.tables = {}
        """By name: an ID, and for each column the origins of the data that it holds."""
        self.steps = []
        self.delivered = set()
        self.dropped = set()

    def run(self, length):
        for _ in range(length):
            name, other = self.chance.sample(NAMES, 2)
            actions = [self.replace, self.insert, self.overwrite, self.move, self.drop]
            actions += [self.deliver] * 2
            action = self.chance.choice(actions) if name in self.tables else self.replace
            self.steps.append(action(name, other))

    def held(self, name):
        _, columns = self.tables[name]
        return {(origin, f"{name}.{column}") for column in columns for origin in columns[column]}

    def label(self, name):
        return f"{name}#{self.tables[name][0]}"

    def select(self):
        """Each read of outside data has its own origin, so a wrong join cannot pass unseen."""
        sources, data = {}, {}
        for column in "AB":
            if self.tables and self.chance.random() < 0.5:
                name, read = self.chance.choice(list(self.tables)), self.chance.choice("AB")
                sources[column] = f"{self.label(name)}.{read}"
                data[column] = set(self.tables[name][1][read])
            else:
                sources[column] = f"IN{next(self.ids)}.{column}"
                data[column] = {sources[column]}
        return sources, data

    def replace(self, name, _):
        verb, (sources, data) = "replace" if name in self.tables else "create", self.select()
        self.tables[name] = next(self.ids), data
        return {"ddl": f"{verb} {self.label(name)}", "write": self.label(name), "columns": sources}

    def insert(self, name, _):
        sources, data = self.select()
        for column, origins in data.items():
            self.tables[name][1][column] |= origins
        return {"write": self.label(name), "columns": sources}

    def overwrite(self, name, _):
        sources, data = self.select()
        self.tables[name][1].update(data)
        return {"write": self.label(name), "columns": sources, "IS_OVERWRITE": True}

    def move(self, name, other):
        step = {"ddl": f"{'swap' if other in self.tables else 'rename'} {self.label(name)} {other}"}
        moved = self.tables.pop(name)
        if other in self.tables:
            self.tables[name] = self.tables[other]
        self.tables[other] = moved
        return step

    def drop(self, name, _):
        step = {"ddl": f"drop {self.label(name)}"}
        self.dropped |= self.held(name)
        del self.tables[name]
        return step

    def deliver(self, name, _):
        target = f"OUT{next(self.ids)}"
        self.delivered |= {(origin, f"{target}.A") for origin in self.tables[name][1]["A"]}
        return {"write": target, "columns": {"A": f"{self.label(name)}.A"}}


def as_one_script(rows, _):
    return writes_of(rows)


def as_tasks_of_a_run(rows, chance):
    """With no scratch names, since those are taken to belong to one task."""
    statements = [extract(parse_row(row)) for row in rows]
    history = RunHistory(statements, transient_patterns=())
    cuts = sorted(chance.sample(range(1, len(rows)), chance.randrange(len(rows))))
    for start, end in pairwise([0, *cuts, len(rows)]):
        writes = writes_of(rows[start:end], transient_patterns=(), one_scope=True)
        yield from history.tie_up(writes, loose_ends(statements[start:end], writes))


@pytest.mark.parametrize(("derive", "least"), [(as_one_script, 150), (as_tasks_of_a_run, 10)])
def test_bridged_edges_are_true_and_current_edges_are_those_of_the_surviving_tables(derive, least):
    bridged = 0
    for seed in range(SCRIPTS):
        warehouse = Warehouse(seed)
        warehouse.run(14)
        current = {}
        for write in derive(rows_of(warehouse.steps), warehouse.chance):
            name = write.flow.target.parts[-1]
            kept = current.get(name, set()) if write.effect is Effect.ADD else set()
            current[name] = kept | {(short(e.source), short(e.target)) for e in write.flow.edges}

        truth = warehouse.delivered.union(*map(warehouse.held, warehouse.tables))
        for name, edges in current.items():
            from_outside = {edge for edge in edges if edge[0].startswith("IN")}
            if derive is as_tasks_of_a_run and name in NAMES - warehouse.tables.keys():
                # A staging table that another task dropped keeps its edges.
                assert from_outside <= warehouse.dropped, (seed, name)
            elif not name.endswith("__DBT_TMP"):
                assert from_outside <= truth, (seed, name)
            bridged += len(from_outside) * name.startswith("OUT")
        for origin, target in truth:
            name = target.partition(".")[0]
            sources = {source for source, end in current.get(name, ()) if end == target}
            by_way_of_a_table = any(not source.startswith("IN") for source in sources)
            assert origin in sources or by_way_of_a_table or name.endswith("__DBT_TMP"), seed
    assert bridged > least


def test_many_writes_to_one_temporary_table_all_arrive():
    steps = [{"write": "T__DBT_TMP#1", "columns": {"LOADED": ""}, "reads": "stage:IN"}]
    steps += [{"write": "T__DBT_TMP#1", "columns": {"A": f"S{n}.A"}} for n in range(150)]
    (write,) = writes_of(rows_of([*steps, {"write": "T", "columns": {"A": "T__DBT_TMP#1.A"}}]))
    assert {short(edge.source) for edge in write.flow.edges} == {f"S{n}.A" for n in range(150)}
    assert write.query_ids == tuple(f"q{n}" for n in range(52, 153))
