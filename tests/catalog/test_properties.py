"""Random histories, against networkx and against stores that should agree."""

import random

import networkx
import pytest

from airflow_snowlineage.catalog.render import to_document
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.lookup import UnresolvedNameError
from airflow_snowlineage.lineage.model import Effect, Route
from airflow_snowlineage.store.records import QueryState, Scope
from tests.catalog.conftest import emptied
from tests.catalog.warehouse import arrows, hour, through_view, write

TABLES = ["ALPHA", "BETA", "GAMMA", "DELTA", "OMEGA"]
COLUMNS = [f"{table}.{name}" for table in TABLES for name in "XY"]
STATES = [QueryState.RESOLVED] * 6 + [QueryState.PENDING, QueryState.EXPIRED]

seeds = pytest.mark.parametrize("seed", range(2))


def history(seed, dags):
    """Attempts of one write each, three hours apart. Tasks often repeat a statement."""
    chance = random.Random(seed)

    def statement():
        source, target = chance.choice(COLUMNS), chance.choice(COLUMNS)
        effect = chance.choice([Effect.ADD] * 4 + [Effect.REPLACE])
        options = {"effect": effect, "filters": [chance.choice(COLUMNS)]}
        options["incomplete"] = chance.random() < 0.1
        dag, kind = chance.choice(dags), chance.random()
        task = dag and f"{dag}/t{chance.randrange(2)}"
        if kind < 0.1:
            emptied_table = chance.choice([*TABLES, "VIEW"])
            return task, lambda at: write(into=emptied_table, effect=Effect.DROP, at=at)
        if kind < 0.3:
            return task, lambda at: through_view(source, "VIEW.X", target, at=at, **options)
        return task, lambda at: write(f"{source}>{target}", at=at, **options)

    statements = [statement() for _ in range(14)]
    picks = chance.choices(statements, k=32)
    return [(task, made(3 * n), chance.choice(STATES)) for n, (task, made) in enumerate(picks)]


def loaded(store, attempts):
    warehouse = emptied(store)
    for task, written, state in attempts:
        warehouse.ran(task, written, state=state)
    return warehouse


def every_answer(catalog):
    questions = [
        *((catalog.upstream, name) for name in (*TABLES[:2], "VIEW.X", "OMEGA.Y")),
        *((catalog.downstream, name) for name in (*COLUMNS[::3], "SECRET", "SECRE", "GAMMA.SSN")),
        *((catalog.search, text) for text in ("db", "x", "secret", "ssn", "gamma.")),
        *((catalog.show, Scope(dag)) for dag in (None, "mine", "hidden")),
        (catalog.show, Scope("hidden", "05-04")),
        (lambda name: catalog.downstream(name, limit=2), "ALPHA"),
        (lambda name: catalog.upstream(name, as_of=hour(40)), "BETA"),
        (lambda name: catalog.reruns(name, hour(20)), "ALPHA"),
        (lambda since: catalog.diff(since, hour(200)), hour(30)),
        *((lambda dag: catalog.diff(dag_id=dag), dag) for dag in ("mine", "hidden")),
    ]
    answers = []
    for ask, about in questions:
        try:
            answer = to_document(ask(about))
        except InputError as error:
            answer = {"error": str(error), "suggestions": getattr(error, "suggestions", None)}
        for key in ("latest_by", "explanation"):  # These hold the present time.
            answer.pop(key, None)
        answers.append(answer)
    return answers


@seeds
def test_traces_follow_the_current_edges_before_and_after_pruning(stores, seed, monkeypatch):
    attempts = history(seed, ["a", "b", None])
    warehouse = loaded(stores[0], random.Random(seed).sample(attempts, len(attempts)))
    catalog = warehouse.catalog
    # Which paths are possible in time is for tests/time to say.
    monkeypatch.setattr(Route, "passes", lambda *_: True)
    times = hour(35), hour(47.99), hour(100)
    current = {until: arrows(catalog.show(Scope(), as_of=until)) for until in times}
    for until in times:
        graph = networkx.DiGraph(edge.split(">") for edge in current[until])
        assert arrows(catalog.show(Scope(), as_of=until)) == current[until] != set()
        for name in graph:
            below = graph.out_edges({name, *networkx.descendants(graph, name)})
            above = graph.in_edges({name, *networkx.ancestors(graph, name)})
            assert arrows(catalog.downstream(name, as_of=until)) == {f"{a}>{b}" for a, b in below}
            assert arrows(catalog.upstream(name, as_of=until)) == {f"{a}>{b}" for a, b in above}
        warehouse.prune(before=80)

    then, now = current[hour(47.99)], current[hour(100)]
    diff = catalog.diff(hour(47.99), hour(100))
    assert arrows(diff.new) == now - then
    assert arrows({**diff.gone, **diff.unconfirmed}) == then - now


@seeds
def test_the_order_of_arrival_changes_no_answer(stores, seed):
    attempts = history(seed, ["mine", "hidden", None])
    shuffled = random.Random(seed).sample(attempts, len(attempts)) + attempts[:9]
    repeated = [each for n, each in enumerate(shuffled) if each[0] or n < len(attempts)]
    in_order, at_random = loaded(stores[0], attempts), loaded(stores[1], repeated)
    assert every_answer(in_order.catalog) == every_answer(at_random.catalog)


@seeds
def test_a_user_gets_the_answers_of_a_store_that_never_saw_other_dags(stores, seed):
    attempts = history(seed, ["mine", "mine", "hidden", None])
    secret = write("ALPHA.X>SECRET.X", at=100), write("SECRET.X>GAMMA.SSN", at=100)
    everything = loaded(stores[0], attempts)
    everything.ran("hidden/middle", *secret)
    own = loaded(stores[1], [each for each in attempts if each[0] and each[0].startswith("mine")])
    answers = every_answer(everything.seen_by("mine", ""))
    assert answers == every_answer(own.seen_by("mine"))
    assert answers != every_answer(everything.seen_by("mine", "hidden"))


def test_a_hidden_dag_in_the_middle_breaks_the_path(warehouse):
    warehouse.ran("mine/first", write("A.X>B.X", at=1))
    warehouse.ran("hidden/t", write("B.X>SECRET.X", at=2), write("SECRET.X>C.X", at=2))
    warehouse.ran("mine/last", write("C.X>D.X", at=3))
    assert len(warehouse.catalog.downstream("a.x").graph.edges) == 4
    assert arrows(warehouse.seen_by("mine").downstream("a.x")) == {"A.X>B.X"}
    (secret,) = warehouse.catalog.search("secret").matches
    with pytest.raises(UnresolvedNameError):
        warehouse.seen_by("mine").upstream(secret)
    assert not warehouse.seen_by().search("db").matches
