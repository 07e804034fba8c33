"""The command, dashboards as names, and what each user may learn."""

import json

import pytest

from airflow_snowlineage.errors import InputError
from tests.collect.commands import run
from tests.history.exports import json_lines
from tests.why.shop import FAILS, at, reading, told, update

DASHBOARD = "Metabase dashboard 7"


@pytest.fixture
def bad_morning(shop, url):
    shop.usual_past()
    shop.morning(0, 200, pending=True)
    shop.catalog()
    reads = [
        reading("ORDERS")
        | {"QUERY_ID": f"read{day}", "QUERY_START_TIME": at(day, 60).isoformat()}
        | {"USER_NAME": "BI", "QUERY_TAG": '{"client":"Metabase","dashboardId":7}'}
        for day in (-4, -3, -2, -1)
    ]
    run(url, "load", "-", "--account", "acme", input=json_lines(reads))
    return shop


def test_a_dashboard_is_a_name(bad_morning, url):
    text = run(url, "why", DASHBOARD, status=1).stdout
    assert text.startswith("Likely cause: D.S.RAW got 200 rows at 06:00")
    assert 'Written by intake/load, in run "2026-03-05".' in text
    assert "It then reached D.S.ORDERS (200 rows, usually 400)" in text
    assert f"{DASHBOARD}." in text
    assert "snowlineage rerun D.S.RAW --since 2026-03-05T06:00" in text
    assert "D.S.FEED" in run(url, "upstream", "dashboard 7").stdout
    assert DASHBOARD in run(url, "search", "metabase").stdout


def test_a_cause_in_the_named_table_says_what_it_reached(bad_morning, url):
    text = run(url, "why", "RAW", status=1).stdout
    assert "It then reached D.S.ORDERS (200 rows, usually 400)" in text
    assert f"{DASHBOARD}." in text
    answer = json.loads(run(url, "why", "RAW", "--to", "json", status=1).stdout)
    assert [own["dataset"] for own in answer["findings"]] == ["D.S.RAW"]
    assert "D.S.ORDERS" in [own["table"] for own in answer["causes"][0]["below"]]


def test_a_user_learns_nothing_of_what_a_cause_reached_in_other_dags(bad_morning):
    [cause] = bad_morning.catalog(frozenset({"intake"})).why("RAW").causes
    assert (cause.below, cause.dashboards) == ((), ())


def test_the_list_and_the_exit_statuses(shop, url):
    shop.morning(-1)
    shop.morning(0)
    shop.catalog()
    assert run(url, "why", status=3).stdout.startswith("Unknown")

    for day in range(-15, -1):
        shop.morning(day)
    shop.catalog()
    assert run(url, "why").stdout.startswith("Nothing unusual")

    shop.by_hand(at(0, 20), update("RAW", 5))
    shop.by_hand(at(0, 30), update("ORDERS", 5), "KIM")
    shop.catalog()
    assert run(url, "why", status=1).stdout.startswith("2 findings, from 2 likely causes.")
    assert json.loads(run(url, "why", "--to", "json", status=1).stdout)["verdict"] == "finding"


def test_a_user_learns_nothing_of_other_dags(bad_morning):
    bad_morning.by_hand(at(0, 20), update("ORDERS", 40))
    bad_morning.task("intake/load", at(0, 30), FAILS, try_number=2)
    catalog = bad_morning.catalog(frozenset({"marts"}))
    answers = catalog.why("ORDERS"), catalog.why()
    assert [told(answer) for answer in answers] == [[["ORDERS fewer_rows"]]] * 2
    assert catalog.describe("RAW").writes == ()
    assert catalog.search("metabase").dashboards == ()
    everything = repr((answers, catalog.why("RAW"), catalog.describe("ORDERS")))
    assert [word for word in ("intake", "FEED", "SAM", "Metabase") if word in everything] == []
    with pytest.raises(InputError):
        catalog.why(DASHBOARD)


def test_describe_lists_recent_writes(bad_morning, url):
    latest, before, *_ = bad_morning.catalog().describe("RAW").writes
    assert (latest.rows, latest.presumed, before.rows, before.presumed) == (200, True, 400, False)
    text = run(url, "describe", "RAW").stdout.partition("Recent writes:")[2]
    assert "intake/load  200 rows, but usually 400 on a Thursday" in text
    assert "intake/load  400 rows, usually 400 on a Wednesday" in text
    assert f"query {latest.query_ids[0]}, not yet in ACCESS_HISTORY" in text
