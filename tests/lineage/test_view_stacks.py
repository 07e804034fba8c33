"""Generated stacks of views. The generator knows each column's bases, and writes the SQL to match.

No SQL is parsed to find the truth.
"""

import random
from collections import Counter

import pytest

from airflow_snowlineage.lineage.model import Evidence
from tests.lineage.account import LATER, Account
from tests.lineage.history import graph_of, rows_of, short, writes_of

STACKS = 100


class Stack:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.account = Account()
        self.bases = {}
        """For each object, each of its columns' true bases."""
        for table in ("T0", "T1", "T2"):
            columns = self.chance.sample("ABC", 3)
            self.bases[table] = {column: {f"{table}.{column}"} for column in columns}
            # COLUMNS is read after the statement ran, and by then the table has grown.
            self.account.table(table, [*columns, "LATE"])
        makers = [self.joined, self.joined, self.union, self.star, self.shadow, self.star_union]
        for number in range(4):
            self.add_view(f"V{number}", *self.chance.choice(makers)())

    def add_view(self, name, sql, bases):
        fate = self.chance.choice(["kept"] * 5 + ["replaced", "replaced unseen", "altered"])
        # Swapping two columns keeps the set of bases, so the row cannot expose the wrong version.
        first, second, *rest = bases
        swapped = ", ".join([f"{second} as {first}", f"q.{first} as {second}", *rest])
        decoy = f"select q.{swapped} from ({sql}) q"
        if fate == "kept":
            self.account.view(name, bases, sql)
        elif fate == "altered":
            self.account.view(name, bases, decoy, last_ddl=LATER)
        else:
            self.account.view(name, bases, decoy, created=LATER)
            if fate == "replaced":
                self.account.view(name, bases, sql, deleted=LATER)
        self.bases[name] = bases

    def pick(self, count=1):
        return self.chance.sample(list(self.bases), count)

    def joined(self):
        left, right = self.pick(2)
        columns = [(name, column) for name in (left, right) for column in self.bases[name]]
        items, bases = [], {}
        for output in "ABC":
            used = self.chance.sample(columns, self.chance.choice([0, 1, 1, 1, 2]))
            items.append(f"{' + '.join(map('.'.join, used)) or 0} as {output}")
            bases[output] = set().union(*(self.bases[name][column] for name, column in used))
        return f"select {', '.join(items)} from {left} join {right} on {left}.a = {right}.b", bases

    def union(self):
        branches = [(name, self.chance.sample("ABC", 3)) for name in self.pick(2)]
        sql = " union all ".join(f"select {', '.join(order)} from {n}" for n, order in branches)
        return sql, {
            output: set().union(*(self.bases[name][order[place]] for name, order in branches))
            for place, output in enumerate(branches[0][1])
        }

    def star(self):
        (name,) = self.pick()
        sql = f"with w as (select * from {name}) select a, b, c from w where c > 0"
        return sql, {column: self.bases[name][column] for column in "ABC"}

    def shadow(self):
        """Snowflake takes the second ``a`` for the column, not the alias."""
        (name,) = self.pick()
        own = self.bases[name]
        sql = f"select a + b as a, a as b, c from {name}"
        return sql, {"A": own["A"] | own["B"], "B": own["A"], "C": own["C"]}

    def star_union(self):
        """With LATE, ``c`` of the first branch would seem to meet the second's third column."""
        one, other = self.chance.sample(["T0", "T1", "T2"], 2)
        inner = f"select 0 as pad, * from {one} union all select *, a from {other}"
        met = [*list(self.bases[other])[1:], "A"]
        return f"select {', '.join(self.bases[one])} from ({inner})", {
            column: self.bases[one][column] | self.bases[other][partner]
            for column, partner in zip(self.bases[one], met, strict=True)
        }

    def statement(self, target):
        """A step for ``rows_of``, and its true edges into the target."""
        readable = [(name, column) for name in self.pick(3) for column in self.bases[name]]
        columns, direct, base = {}, set(), set()
        for output in "PQR":
            used = self.chance.sample(readable, self.chance.randint(1, 3))
            bases = sorted(set().union(*(self.bases[name][column] for name, column in used)))
            names = [f"{'view:' * name.startswith('V')}{name}.{column}" for name, column in used]
            columns[output] = f"{' '.join(names)} / {' '.join(bases)}"
            direct |= {(".".join(source), f"{target}.{output}") for source in used}
            base |= {(source, f"{target}.{output}") for source in bases}
        return {"write": target, "columns": columns}, direct, base

    def hops(self):
        return {
            (base, f"{name}.{column}")
            for name, columns in self.bases.items()
            for column, bases in columns.items()
            for base in bases
            if name.startswith("V")
        }


def edges_of(graph):
    return {(short(a), short(b)): evidence for (a, b), evidence in graph.edges.items()}


@pytest.mark.parametrize("with_definitions", [False, True])
def test_no_resolved_edge_is_false_and_no_base_is_lost(with_definitions):
    seen = Counter()
    for seed in range(STACKS):
        stack = Stack(seed)
        views = stack.account.views() if with_definitions else None
        steps, directs, bases = zip(*map(stack.statement, ("X", "Y", "Z")), strict=True)
        rows, direct, base = rows_of(steps), set().union(*directs), set().union(*bases)

        assert set(edges_of(graph_of(rows, "direct", views))) == direct, seed
        assert set(edges_of(graph_of(rows, "base", views))) == base, seed
        combined = edges_of(graph_of(rows, "combined", views))
        truth = {Evidence.RECORDED: direct, Evidence.UNRESOLVED: base}
        for edge, evidence in combined.items():
            assert edge in truth.get(evidence, stack.hops()), (seed, edge, evidence)
        for source, target in base - combined.keys():
            assert any((source, view) in combined for view, end in direct if end == target), seed

        shuffled = stack.chance.sample(rows * 2, 2 * len(rows))
        assert writes_of(shuffled, views) == writes_of(rows, views), seed
        seen.update(combined.values())

    # Drawing nothing would also draw nothing false.
    assert min(seen[Evidence.PROVEN], seen[Evidence.UNRESOLVED]) > STACKS
    assert seen[Evidence.PARSED] > STACKS if with_definitions else not seen[Evidence.PARSED]
