"""At seven, the run of six o'clock has reported, and none of its rows has come."""

import pytest

from tests.why.shop import FAILS, PAST, at, ddl, insert, rebuild, told, truncate


def test_fewer_rows_are_presumed(shop):
    shop.usual_past()
    shop.morning(0, 200, pending=True)
    answer = shop.why()
    assert told(answer) == [["RAW fewer_rows", "ORDERS fewer_rows"]]
    write = answer.causes[0].finding.write
    assert (write.rows, write.usual.rows, write.presumed) == (200, 400, True)
    assert (write.writer.task_id, write.writer.run_id) == ("load", "2026-03-05")


def test_a_healthy_run_is_not_missing(shop):
    shop.usual_past()
    shop.morning(0, pending=True)
    assert shop.why().verdict == "nothing_unusual"


def test_a_run_with_a_further_statement_is_not_known(shop):
    for day in PAST:
        shop.task("marts/orders", at(day), insert("ORDERS", 400, "RAW"))
    statements = insert("LOG", 1), insert("ORDERS", 400, "RAW")
    shop.task("marts/orders", at(), *statements, pending=True)
    assert shop.why().verdict == "unknown"


def test_a_failed_statement(shop):
    shop.usual_past()
    shop.task("intake/load", at(), FAILS)
    assert told(shop.why()) == [["RAW failed", "ORDERS missing"]]


@pytest.fixture
def refilled(shop):
    for day in PAST:
        shop.task("marts/orders", at(day), truncate("ORDERS"), insert("ORDERS", 400, "RAW"))
    return shop


@pytest.mark.parametrize("pending", [True, False])
def test_a_truncate_and_a_failed_insert(refilled, pending):
    refilled.task("marts/orders", at(), truncate("ORDERS"), FAILS, pending=pending)
    answer = refilled.why()
    assert told(answer) == [["ORDERS failed"]]
    assert "was emptied" in answer.summary


@pytest.mark.parametrize("pending", [True, False])
def test_a_failure_that_a_retry_mended(refilled, pending):
    refilled.task("marts/orders", at(), truncate("ORDERS"), FAILS, pending=pending)
    statements = truncate("ORDERS", 0), insert("ORDERS", 400, "RAW")
    refilled.task("marts/orders", at(0, 5), *statements, pending=pending, try_number=2)
    assert refilled.why().verdict == "nothing_unusual"


def test_a_retry_is_judged_by_the_last_run_that_did_not_fail(refilled):
    refilled.task("marts/orders", at(0, -240), truncate("ORDERS"), FAILS)
    statements = truncate("ORDERS", 0), insert("ORDERS", 100, "RAW")
    refilled.task("marts/orders", at(), *statements, pending=True, try_number=2)
    assert told(refilled.why()) == [["ORDERS fewer_rows"]]


def test_a_failure_after_the_table_was_filled_does_it_no_harm(refilled):
    statements = truncate("ORDERS"), insert("ORDERS", 400, "RAW"), FAILS
    refilled.task("marts/orders", at(), *statements, pending=True)
    assert refilled.why().verdict == "nothing_unusual"


def test_a_failure_before_the_build_took_the_name(shop):
    for day in PAST:
        move = ddl("NEW", "ALTER", swapTargetName="ORDERS")
        shop.task("marts/orders", at(day), rebuild("NEW", 400, "RAW"), move)
    shop.task("marts/orders", at(), rebuild("NEW", 400, "RAW"), FAILS, pending=True)
    assert told(shop.why()) == [["ORDERS failed"]]


def test_a_failure_that_someone_mended_by_a_rebuild(refilled):
    refilled.task("marts/orders", at(), FAILS)
    refilled.task("repairs/orders", at(0, 20), rebuild("ORDERS", 400, "RAW"))
    assert told(refilled.why()) == [["ORDERS unusual_writer"]]


def test_a_run_whose_rows_have_come_in_part(refilled):
    statements = truncate("ORDERS"), insert("ORDERS", 100, "RAW")
    refilled.task("marts/orders", at(), *statements, pending=True, came=1)
    assert told(refilled.why()) == [["ORDERS fewer_rows"]]
