"""Random statements on four tables, cut into tasks. The markers in the data are the truth."""

import random
from itertools import count, pairwise

from airflow_snowlineage.lineage.model import SHOWN, Sources, Writer
from airflow_snowlineage.lineage.replay import replay
from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.lineage.state import ReplayState
from airflow_snowlineage.lineage.statements import extract
from airflow_snowlineage.settings import Settings
from tests.lineage.history import rows_of, short, writes_of
from tests.time.pipelines import COLUMNS, Account

SCRIPTS, LENGTH = 400, 9
RARE = [(1347, 9), (2311, 9), (2328, 9), (3445, 9), (154, 14), (376, 14), (3453, 14), (4999, 14)]
"""Seeds and lengths of scripts that move or refill tables which read one another."""
NAMES = ["P", "Q", "R", "S"]


def script(chance, length, has_loops=True):
    """Each read of outside data has an origin of its own, so a wrong join cannot pass unseen."""
    account, numbers, ever = Account(), count(), set()

    def select(target):
        tables = [name for name in NAMES if name in account and (has_loops or name != target)]
        return {
            column: (chance.choice(tables), chance.choice(COLUMNS))
            if tables and chance.random() < 0.5
            else (account.source(f"IN{next(numbers)}"), column)
            for column in COLUMNS
        }

    outputs = []
    for _ in range(length):
        name, other = chance.sample(NAMES, 2)
        action = chance.choice(
            ["create", "insert", "overwrite", "truncate", "move", "drop", "use", "use"]
        )
        if name not in account or action == "create":
            account.create(name, select(name))
        elif action in ("insert", "overwrite"):
            account.insert(name, select(name), overwrite=action == "overwrite")
        elif action == "move" and (has_loops or other not in account):
            (account.swap if other in account else account.rename)(name, other)
        elif action == "use":
            outputs.append(f"OUT{next(numbers)}")
            account.create(outputs[-1], {column: (name, column) for column in COLUMNS})
        elif action != "move":
            getattr(account, action)(name)
        ever.update(*(account.markers(each) for each in (*NAMES, *outputs) if each in account))
    lasting = [each for each in (*NAMES, *outputs) if each in account]
    return rows_of(account.steps), set().union(*map(account.markers, lasting)), ever


def current_edges(rows, cuts):
    state, seen = ReplayState(), []
    for start, end in pairwise([0, *cuts, len(rows)]):
        for row in rows[start:end]:
            statement, task = extract(parse_row(row)), Writer("dag", str(start))
            seen += replay(state, statement, task, Settings.transient_patterns)
    retired = {each.flow.target: each.at for each in seen if each.effect.retires}
    return {
        (short(edge.source), short(edge.target))
        for each in seen
        for edge in each.flow.edges
        if edge.basis in SHOWN[Sources.COMBINED]
        and each.at >= retired.get(edge.target.dataset, each.at)
    }


def reaches(edges, origin, target):
    found, waiting = set(), [origin]
    while waiting:
        column = waiting.pop()
        new = {end for start, end in edges if start == column} - found
        found |= new
        waiting += new
    return target in found


def replayed(seed, length=LENGTH, **options):
    chance = random.Random(seed)
    rows, held, _ = script(chance, length, **options)
    cuts = sorted(chance.sample(range(1, len(rows)), chance.randrange(len(rows))))
    return current_edges(rows, cuts), held


def test_data_is_reached_from_where_it_came():
    for seed, length in (*((seed, LENGTH) for seed in range(SCRIPTS)), *RARE):
        edges, held = replayed(seed, length)
        assert not [pair for pair in held if not reaches(edges, *pair)], seed


def test_carried_edges_are_true_where_no_table_reads_its_own_past():
    carried = 0
    for seed in range(SCRIPTS):
        edges, held = replayed(seed, has_loops=False)
        direct = {(a, b) for a, b in edges if a.startswith("IN") and b.startswith("OUT")}
        assert direct <= held, seed
        carried += len(direct)
    assert carried > SCRIPTS / 10


def test_what_a_file_shows_was_once_true():
    for seed in range(SCRIPTS):
        rows, _, ever = script(random.Random(seed), LENGTH)
        edges = {(short(e.source), short(e.target)) for w in writes_of(rows) for e in w.flow.edges}
        assert {edge for edge in edges if edge[0].startswith("IN")} <= ever, seed


def test_many_writes_to_one_temporary_table_all_arrive():
    steps = [{"write": "T__DBT_TMP#1", "columns": {"LOADED": ""}, "reads": "stage:IN"}]
    steps += [{"write": "T__DBT_TMP#1", "columns": {"A": f"S{n}.A"}} for n in range(150)]
    (write,) = writes_of(rows_of([*steps, {"write": "T", "columns": {"A": "T__DBT_TMP#1.A"}}]))
    assert {short(edge.source) for edge in write.flow.edges} == {f"S{n}.A" for n in range(150)}
    assert write.query_ids == tuple(f"q{n}" for n in range(52, 153))
