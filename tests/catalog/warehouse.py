"""A terse way to put lineage in a store: `write("A.X>B.X", at=2)` copies one column at 02:00."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import update

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.collect.prune import prune
from airflow_snowlineage.lineage.model import (
    WHOLE,
    Basis,
    Column,
    Dataset,
    Edge,
    Effect,
    Flow,
    Space,
    Write,
)
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.records import AttemptKey, Query, QueryState, Report, Scope
from airflow_snowlineage.store.tables import attempts
from airflow_snowlineage.store.tasks import list_attempts, record
from tests.support.graph import add_writes

START = datetime(2026, 3, 1, tzinfo=UTC)


def hour(number):
    return START + timedelta(hours=number)


def column(text):
    """`A.X` is a column of DB.S.A, `A` is the table, and `@A` a stage."""
    table, _, name = text.partition(".")
    space = Space.STAGE if table.startswith("@") else Space.RELATION
    return Column(Dataset(("DB", "S", table.removeprefix("@")), space), name)


def write(*edges, at, into=None, effect=Effect.ADD, filters=(), **flow):
    """Each edge is `SOURCE>TARGET[:basis]`. The last one's table is the one written."""
    parsed = []
    for text in edges:
        ends, _, basis = text.partition(":")
        parsed.append(Edge(*map(column, ends.split(">")), Basis(basis or "recorded")))
    target = column(into).dataset if into else parsed[-1].target.dataset
    written = [edge.target.name for edge in parsed if edge.target.dataset == target]
    flow.setdefault("columns", tuple(name for name in dict.fromkeys(written) if name != WHOLE))
    indirect = frozenset(map(column, filters))
    return Write(
        Flow(target, edges=frozenset(parsed), indirect=indirect, **flow), hour(at), (), effect
    )


def replace(*edges, **options):
    return write(*edges, effect=Effect.REPLACE, **options)


def through_view(base, view, target, *, at, **options):
    edges = f"{base}>{view}:proven", f"{base}>{target}:base", f"{view}>{target}:direct"
    return write(*edges, at=at, kinds=frozenset({(column(view).dataset, "view")}), **options)


def short(end):
    stage = "@" if end.dataset.space is Space.STAGE else ""
    return stage + ".".join(filter(None, (end.dataset.parts[-1], end.name)))


def arrows(found):
    """The edges of an answer, or the keys of one of its parts, as `write` takes them."""
    pairs = found.graph.edges if hasattr(found, "graph") else found
    return {f"{short(source)}>{short(target)}" for source, target in pairs}


def facts_of(answer, arrow):
    return answer.facts[tuple(map(column, arrow.split(">")))]


def copying(source, target, at=1):
    """A write between any two columns, however they are named."""
    edge = Edge(source, target, Basis.RECORDED)
    return Write(Flow(target.dataset, (target.name,), frozenset({edge})), hour(at), ())


class Warehouse:
    def __init__(self, store):
        self.store = store
        self.catalog = Catalog(store)

    def seen_by(self, *dags):
        return Catalog(self.store, frozenset(dags))

    def ran(
        self,
        task,
        *writes,
        run=None,
        at=None,
        state=QueryState.RESOLVED,
        reason="",
        gap="",
        account="acme",
        map_index=-1,
        try_number=1,
        labels=(),
        stopped_as=None,
    ):
        """Record a ten-minute attempt of `DAG/TASK` with one query, or with None, of no task."""
        start = min(each.at for each in writes) if at is None else hour(at)
        end = start + timedelta(minutes=10)
        with self.store.writing() as conn:
            if task is None:
                attempt_id = None
            else:
                dag_id, task_id = task.split("/")
                run = run or f"{start:%d-%H}"
                key = AttemptKey(dag_id, run, task_id, map_index, try_number)
                query_id = f"{dag_id}-{run}-{task_id}-{map_index}-{try_number}"
                query = Query(query_id, account, start, end, state, reason)
                record(conn, Report(key, start, end, (query,), gap=gap, stopped_as=stopped_as))
                found = list_attempts(conn, Scope(dag_id, run, task_id, map_index))
                (attempt_id,) = (attempt.id for attempt in found if attempt.key == key)
            settled_at = None if state in (QueryState.PENDING, QueryState.PARTIAL) else end
            conn.execute(update(attempts).filter_by(id=attempt_id).values(settled_at=settled_at))
        add_writes(self.store, attempt_id, account, writes, labels)
        return attempt_id

    def prune(self, before):
        """Prune the days before the one that this hour is in."""
        prune(self.store, Settings(retention_days=1), hour(before + 24))
