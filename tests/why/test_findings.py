"""Each kind of finding, and what is none."""

import random
from datetime import timedelta

import pytest

from airflow_snowlineage.settings import Settings
from tests.why.shop import PAST, SEVEN, at, ddl, delete, insert, rebuild, told, truncate, update


def test_zero_rows(shop):
    shop.usual_past()
    shop.morning(0, 0)
    answer = shop.why()
    assert told(answer) == [["RAW fewer_rows", "ORDERS fewer_rows"]]
    assert answer.summary == (
        "Likely cause: D.S.RAW got 0 rows at 06:00, and usually gets about 400 on a Thursday."
    )


def test_a_doubled_join(shop):
    shop.usual_past()
    shop.morning(0, orders=800)
    assert told(shop.why("ORDERS.V")) == [["ORDERS more_rows"]]


def test_a_load_that_did_not_come(shop):
    shop.usual_past()
    shop.task("marts/orders", at(0, 10), rebuild("ORDERS", 0, "RAW", "PEOPLE"))
    assert told(shop.why()) == [["RAW missing", "ORDERS fewer_rows"]]


def test_an_update_by_hand_until_the_table_is_rebuilt(shop):
    shop.usual_past()
    shop.morning(0)
    shop.by_hand(at(0, 20), update("ORDERS", 40))
    answer = shop.why()
    assert told(answer) == [["ORDERS unusual_writer"]]
    assert "(40 rows) by user SAM" in answer.summary
    assert answer.causes[0].fix.endswith("--rebuild")

    shop.task("marts/orders", at(0, 30), rebuild("ORDERS", 400, "RAW", "PEOPLE"), try_number=2)
    assert shop.why().verdict == "nothing_unusual"


@pytest.mark.parametrize("cells", [delete("ORDERS", 40), truncate("ORDERS")])
def test_rows_removed_by_hand(shop, cells):
    shop.usual_past()
    shop.morning(0)
    shop.by_hand(at(0, 20), cells)
    assert told(shop.why()) == [["ORDERS unusual_writer"]]


@pytest.mark.parametrize(("deleted", "expected"), [(200, []), (0, [["RAW more_rows"]])])
def test_a_short_load_that_was_run_again(shop, deleted, expected):
    def load(began, old, new, **how):
        shop.task("intake/load", began, delete("RAW", old), insert("RAW", new, "FEED"), **how)

    for day in PAST:
        load(at(day), 0, 400)
    load(at(), 0, 200)
    load(at(0, 30), deleted, 400, try_number=2)
    answer = shop.why("RAW")
    assert (told(answer), answer.not_known) == (expected, ())


def test_changed_sources(shop):
    shop.usual_past()
    shop.task("intake/load", at(), insert("RAW", 400, "FEED"))
    shop.task("marts/orders", at(0, 10), rebuild("ORDERS", 400, "RAW", "STAFF"))
    answer = shop.why()
    assert told(answer) == [["ORDERS changed_sources"]]
    assert "is made from D.S.STAFF, and is no longer made from D.S.PEOPLE" in answer.summary


def test_a_changed_formula_is_only_for_who_may_read_the_sql(shop):
    shop.settings = Settings(formulas=True)
    for day in (*PAST, 0):
        formula = "V / 100" if day else "V * 100"
        text = f"create or replace table D.S.ORDERS as select {formula} as V from D.S.RAW"
        shop.task("marts/orders", at(day), rebuild("ORDERS", 400, "RAW", QUERY_TEXT=text))
    answer = shop.why()
    assert told(answer) == [["ORDERS changed_formula"]]
    assert "/ 100 → " in answer.summary
    withheld = shop.catalog(may_read_sql=lambda dag_id: False).why("ORDERS")
    assert told(withheld) == []
    assert "* 100" not in repr(withheld)


def test_a_task_that_ran_before_its_source(shop):
    shop.usual_past()
    shop.task("marts/orders", at(0, 10), rebuild("ORDERS", 400, "RAW", "PEOPLE"))
    shop.task("intake/load", at(0, 25), insert("RAW", 400, "FEED"))
    answer = shop.why()
    assert told(answer) == [["ORDERS early_read"]]
    assert "at 06:10, before its source D.S.RAW was loaded at 06:25" in answer.summary


def swap_in_another_task(shop, day, rows, **how):
    shop.task("marts/build", at(day), rebuild("NEW", rows, "RAW"), **how)
    shop.task("marts/publish", at(day, 5), ddl("ORDERS", "ALTER", swapTargetName="NEW"), **how)


def dbt_rename(shop, day, rows, **how):
    statements = (
        rebuild("ORDERS__DBT_TMP", rows, "RAW"),
        ddl("ORDERS", "ALTER", objectName="ORDERS__DBT_BACKUP"),
        ddl("ORDERS__DBT_TMP", "ALTER", objectName="ORDERS"),
        ddl("ORDERS__DBT_BACKUP", "DROP"),
    )
    shop.task("marts/build", at(day), *statements, **how)


def temporary_table(shop, day, rows, **how):
    made = rebuild("SCRATCH", rows, "RAW", IS_TEMPORARY="true")
    shop.task("marts/build", at(day), made, insert("ORDERS", rows, "SCRATCH"), **how)


@pytest.mark.parametrize("pending", [True, False])
@pytest.mark.parametrize("build", [swap_in_another_task, dbt_rename, temporary_table])
def test_counts_follow_a_table(shop, build, pending):
    for day in PAST:
        build(shop, day, 400)
    build(shop, 0, 100, pending=pending)
    for name in ("ORDERS", None):
        answer = shop.why(name)
        assert told(answer) == [["ORDERS fewer_rows"]], name
        write = answer.causes[0].finding.write
        assert (write.rows, write.writer.task_id, write.presumed) == (100, "build", pending)


@pytest.mark.parametrize(
    "rows_at",
    [
        lambda when, rng: 100 if when.weekday() >= 5 else 1000,
        lambda when, rng: None if when.weekday() >= 5 else 1000,
        lambda when, rng: round(1000 * 1.04 ** (when - at()).days),
        lambda when, rng: rng.randrange(100, 5000),
    ],
    ids=["quiet weekends", "weekdays only", "steady growth", "always varies"],
)
def test_a_healthy_table_is_quiet_all_week(shop, clock, rows_at):
    rng, verdicts = random.Random(1), []
    for day in range(-28, 7):
        if (rows := rows_at(at(day), rng)) is not None:
            shop.task("intake/load", at(day), insert("RAW", rows, "FEED"))
        if day >= 0:
            clock.move_to(SEVEN + timedelta(days=day))
            verdicts.append(shop.why("RAW").verdict)
    assert verdicts == ["nothing_unusual"] * 7


def test_too_little_past_is_unknown(shop):
    for day, rows in ((-2, 400), (-1, 400), (0, 3)):
        shop.morning(day, rows)
    answer = shop.why()
    assert (answer.verdict, answer.causes) == ("unknown", ())
    assert {table.parts[-1] for table in answer.not_known} == {"RAW", "ORDERS"}
