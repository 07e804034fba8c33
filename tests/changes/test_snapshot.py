"""A snapshot gives its store's verdicts, whatever the gaps in the record."""

import pytest
import time_machine
from sqlalchemy import select

from airflow_snowlineage import open_catalog
from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.catalog.snapshot import make_snapshot
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import QueryState
from airflow_snowlineage.store.tables import attempts, queries
from tests.catalog.warehouse import Warehouse, hour, replace, write
from tests.collect.commands import run
from tests.history.exports import json_lines
from tests.usage import rows

COVERED, TODAY = 30, 32 * 24 + 8  # Hours. The first 32 days are covered.
PENDING, EXPIRED = {"state": QueryState.PENDING}, {"state": QueryState.EXPIRED}
KILLED = {"gap": "secret: it was killed"}


@pytest.fixture
def shop(store_url):
    reads = json_lines([*rows.month(), rows.read("ELSE.X", day=1), rows.read("ELSE.Y", day=3)])
    with time_machine.travel(rows.NOW), Store.open(store_url) as store:
        run(store_url, "load", "-", "--account", "sandbox", input=reads)
        shop = Warehouse(store)
        shop.ran("shop/stage", write("RAW.X>STG.X", columns=("X", "Y"), at=1), account="sandbox")
        shop.ran("shop/mart", write("STG.X>MART.X", at=2), account="sandbox")
        yield shop


def verdicts(shop, tmp_path, settings=None):
    def ask(catalog):
        names = ("stg.y", "mart", "mart.x", "else.x")
        answers = [catalog.impact(name, days=days) for name in names for days in (1, 90)]
        return [(answer.verdict, answer.unknown) for answer in answers]

    (path := tmp_path / "snapshot.db").write_bytes(make_snapshot(shop.store, settings))
    assert b"secret" not in path.read_bytes()
    with open_catalog(path) as snapshot:
        found = ask(snapshot)
    assert found == ask(Catalog(shop.store, settings=settings))
    return [verdict for verdict, *_ in found]


@pytest.mark.parametrize(
    ("tries", "is_unknown"),
    [
        ([], False),
        ([("new/task", TODAY, PENDING)], True),
        ([("new/task", TODAY, KILLED)], True),
        ([("new/task", TODAY, {"state": QueryState.NO_LINEAGE})], True),
        ([("new/task", TODAY, PENDING | {"account": "other"})], False),
        ([("new/task", COVERED, KILLED), ("new/task", TODAY, KILLED)], False),
        ([("shop/mart", TODAY, PENDING)], False),
        ([("shop/mart", COVERED, EXPIRED)], True),
        ([("shop/mart", COVERED, EXPIRED), ("shop/mart", TODAY, {})], False),
    ],
)
def test_unfinished_attempts_count_alike(shop, tmp_path, tries, is_unknown):
    for task, at, how in tries:
        shop.ran(task, at=at, run=f"secret_{at}", **{"account": "sandbox"} | how)
    assert ("unknown" in verdicts(shop, tmp_path)) == is_unknown


def test_a_task_that_lost_a_row_may_have_read_what_it_once_did(shop, tmp_path):
    shop.ran("shop/mart", replace("RAW.X>MART.X", at=3), account="sandbox")
    shop.ran("shop/mart", at=COVERED, account="sandbox", **EXPIRED)
    assert "unknown" in verdicts(shop, tmp_path)


def test_a_table_that_was_rebuilt_another_way_today_is_not_new(shop, tmp_path):
    shop.ran("shop/mart", replace("RAW.X>MART.X", at=TODAY), account="sandbox")
    assert "unknown" not in verdicts(shop, tmp_path)


def test_what_production_does_not_collect_gets_no_all_clear(shop, tmp_path):
    assert "unknown" in verdicts(shop, tmp_path, Settings(exclude_objects=("DB.*.*",)))


def test_a_snapshot_holds_a_gap_and_not_the_attempt_behind_it(shop, tmp_path):
    shop.ran("new/task", at=TODAY, account="sandbox", **PENDING)
    assert "unknown" in verdicts(shop, tmp_path)
    with Store.open(f"sqlite:///{tmp_path}/snapshot.db") as snapshot, snapshot.reading() as conn:
        assert [conn.execute(select(table)).all() for table in (attempts, queries)] == [[], []]


def test_a_snapshot_knows_the_writes_whose_edges_it_leaves_out(shop, tmp_path):
    shop.ran("shop/mart", write("STG.Y>MART.X", at=3), account="sandbox")
    shop.ran("shop/mart", replace("RAW.X>MART.X", at=COVERED), account="sandbox")
    assert verdicts(shop, tmp_path)[:2] == ["no_use_seen", "used"]


def test_a_snapshot_stops_giving_all_clears_once_it_is_old(shop, tmp_path):
    assert "no_use_seen" in verdicts(shop, tmp_path)
    with time_machine.travel(hour(TODAY + 7 * 24)), open_catalog(tmp_path / "snapshot.db") as old:
        answer = old.impact("mart")
    assert answer.verdict == "unknown"
    assert "ended on 2026-04-01" in answer.unknown[0]
    assert "make a new snapshot" in answer.unknown[0]


def test_questions_about_runs_refuse_a_snapshot(shop, tmp_path):
    (path := tmp_path / "snapshot.db").write_bytes(make_snapshot(shop.store))
    with open_catalog(path) as snapshot:
        for ask in (snapshot.check_order, lambda: snapshot.reruns("raw", hour(0))):
            with pytest.raises(InputError, match="a snapshot holds no runs"):
                ask()
