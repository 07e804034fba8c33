"""The collector finds what its record lacks, and an all-clear waits until it has."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.collect import poll as sources
from airflow_snowlineage.collect.backfill import Found, backfill
from airflow_snowlineage.collect.health import check_store, read_status
from airflow_snowlineage.collect.settle import settle_ready
from airflow_snowlineage.history.sql import Window
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.reads import list_days
from tests.collect.commands import run
from tests.collect.test_account_writes import Past
from tests.collect.world import hours
from tests.history.exports import json_lines
from tests.support.snowflake import FaultySandbox
from tests.usage.rows import read, write

DAY = timedelta(days=1)


@pytest.fixture(scope="module")
def running_sandbox():
    """These tests fill the last few days, which other tests expect to be empty."""
    with FaultySandbox() as sandbox:
        yield sandbox


@pytest.fixture
def past(world, monkeypatch):
    daily = tuple(own for own in sources.SOURCES if own.gives == "daily reads")
    monkeypatch.setattr(sources, "SOURCES", daily)
    return Past(world)


def dated(row, at):
    return row | {"QUERY_START_TIME": str(at)}


def fill(world, start, end, **options):
    found = Found()
    list(backfill(world.store, world.account, world.settings, Window(start, end), found, **options))
    assert not found.warnings
    settle_ready(world.store, world.settings, world.began)


def readers(world, table):
    found = Catalog(world.store).describe(f"D.S.{table}").readers
    return sorted((own.reader.user, own.queries) for own in found)


def test_a_day_is_read_again_for_writes_and_reads_that_came_late(past):
    world = past.world
    past.write(2, "FIRST")
    late = past.query(4)
    world.sandbox.load_rows([dated(read("FIRST.ID", user="PROMPT"), past.at(5))])
    for hour in (3, 28):
        past.poll(hour)
    past.row(late, 4, "LATE")
    world.sandbox.load_rows([dated(read("FIRST.ID", user="LATE"), past.at(6))])

    past.poll(50)
    assert (past.targets(), readers(world, "FIRST")) == (["FIRST"], [("PROMPT", 1)])
    assert past.poll(73).other_writes == 1
    assert past.targets() == ["FIRST", "LATE"]
    assert readers(world, "FIRST") == [("LATE", 1), ("PROMPT", 1)]


def test_a_hole_after_a_backfill_is_named_until_polls_have_filled_it(past):
    world = past.world

    def named(hour):
        asked = world.store, world.settings, past.start + hours(hour)
        [account] = read_status(*asked).accounts
        findings = [own.detail for own in check_store(*asked) if own.title == "coverage"]
        assert findings == [f"sandbox: {problem}" for problem in account.problems]
        return [problem.partition(" are missing")[0] for problem in account.problems]

    def day(number):
        return (past.start + number * DAY).date()

    past.write(30, "IN_THE_HOLE")
    world.sandbox.load_rows([dated(read("IN_THE_HOLE.ID"), past.at(31))])
    fill(world, past.start, past.start + DAY, now=past.start + hours(28))
    past.poll(147)
    assert named(147) == [f"The reads of the days between {day(0)} and {day(3)}"]
    past.poll(148)  # This one moves the watermark, which leaves a hole behind it.
    assert named(148) == [f"The writes from {day(1)} 00:00 to {day(5)} 00:00 UTC"]

    for hour in range(149, 153):
        past.poll(hour)
    assert (named(152), past.spans()) == ([], [(0, 149)])
    assert (past.targets(), readers(world, "IN_THE_HOLE")) == (["IN_THE_HOLE"], [("BI", 1)])


def test_load_adds_readers_to_a_day_that_was_summed(past):
    world = past.world
    known, new = (dated(read("T.X", user=user), past.at(5)) for user in ("KNOWN", "NEW"))
    world.sandbox.load_rows([known, dated(read("T.X", user="UNLISTED"), past.at(6))])
    past.poll(28)
    run(world.store.url, "load", "-", "--account", "sandbox", input=json_lines([known, new]))
    assert readers(world, "T") == [("KNOWN", 1), ("NEW", 1), ("UNLISTED", 1)]
    with world.store.reading() as conn:
        assert [own.is_summed for own in list_days(conn)] == [True]


@pytest.fixture
def hidden(world):
    """A table that is on record, and has been excluded for the last four days.

    The first backfill also sums those days, before the pattern is set.
    """
    name, now = f"HIDDEN_{world.database}", world.began
    world.sandbox.load_rows(
        dated(write(name, ID=f"{source}.ID"), now - days * DAY)
        for source, days in (("FORMER", 5), (f"SOURCE_{world.database}", 2))
    )
    world.settings = Settings(collect="account", max_lag=timedelta(0))
    fill(world, now - 6 * DAY, now - 4 * DAY)
    world.settings = replace(world.settings, exclude_objects=("d.s.hidden_*",))
    fill(world, now - 4 * DAY, now)
    return f"D.S.{name}"


def test_an_excluded_table_uses_its_source_and_gets_no_all_clear(world, hidden):
    catalog = Catalog(world.store)
    source = catalog.impact(f"D.S.SOURCE_{world.database}.ID", days=3)
    assert (source.verdict, [own.reader.user for own in source.readers]) == ("used", ["LOADER"])
    answer = catalog.impact(hidden, days=3)
    [reason] = answer.unknown
    assert (answer.verdict, f"left out {hidden}" in reason) == ("unknown", True)


def test_a_hole_that_is_filled_under_a_new_pattern_is_summed_again(past):
    world = past.world
    world.sandbox.load_rows([dated(write("HIDDEN", ID="FEED.ID"), past.at(20))])
    fill(world, past.start, past.start + hours(12), now=past.start + hours(28))
    world.settings = replace(world.settings, exclude_objects=("d.s.hidden",))
    for hour in (29, 30):
        past.poll(hour)
    assert readers(world, "FEED") == [("LOADER", 1)]


def test_a_restart_without_the_pattern_clears_its_gap(world, hidden):
    world.settings = replace(world.settings, exclude_objects=())
    fill(world, world.began - 4 * DAY, world.began - 2 * DAY, restart=True)
    assert Catalog(world.store).impact(hidden, days=4).verdict == "unknown"
    # As `--since 4d` does, this begins and ends in the middle of a day.
    fill(world, world.began - 4 * DAY, datetime.now(UTC), restart=True)
    answer = Catalog(world.store).impact(hidden, days=4)
    assert (answer.verdict, answer.unknown) == ("no_use_seen", ())


def test_a_streams_table_is_used(world):
    world.settings = Settings(collect="account")
    world.sql("create stream changes on table a")
    world.poll(hours(1))
    used, idle = (Catalog(world.store).impact(f"{world.database}.S.{name}") for name in "AB")
    assert (used.verdict, idle.verdict) == ("used", "unknown")
    assert "1 stream" in used.summary
