"""`collect = account` keeps up with every write. Each test has days of its own in the past."""

from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from itertools import count

import pytest

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.collect import poll as sources
from airflow_snowlineage.collect.health import read_status
from airflow_snowlineage.deliver.plans import queue_settled
from airflow_snowlineage.errors import InputError, SetupError
from airflow_snowlineage.history import sql
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.accounts import Covers, add_span, whole_days, write_spans
from tests.collect.commands import run
from tests.collect.world import COPY_A_TO_B, hours, minutes
from tests.history.exports import copy

_eras = count(10)


class Past:
    """Writes by others, at hours that are counted from a midnight long ago."""

    def __init__(self, world):
        self.world, self._ids = world, count()
        day = world.began - timedelta(days=10 * next(_eras))
        self.start = day.replace(hour=0, minute=0, second=0, microsecond=0)
        world.settings = Settings(collect="account")

    def query(self, hour, query_type="INSERT", until=None, **more):
        query_id = f"{self.world.database}-{next(self._ids)}"
        values = {"QUERY_ID": query_id, "QUERY_TYPE": query_type, "EXECUTION_STATUS": "SUCCESS"}
        values |= {"START_TIME": self.at(hour), "END_TIME": self.at(until or hour)}
        self.world.sandbox.load_rows([values | more], "QUERY_HISTORY")
        return query_id

    def row(self, query_id, hour, target, **more):
        values = copy(next(self._ids), "D.S.SOURCE", target if "." in target else f"D.S.{target}")
        values |= {"QUERY_ID": query_id, "QUERY_START_TIME": self.at(hour)}
        self.world.sandbox.load_rows([values | more])

    def write(self, hour, target, **more):
        self.row(query_id := self.query(hour, **more), hour, target)
        return query_id

    def at(self, hour):
        return str(self.start + hours(hour))

    def poll(self, hour):
        return self.world.poll(self.start + hours(hour) - self.world.began)

    def targets(self):
        try:
            trace = Catalog(self.world.store).downstream("D.S.SOURCE")
        except InputError:
            return []
        return sorted(target.dataset.parts[-1] for _, target in trace.graph.edges)

    def spans(self):
        with self.world.store.reading() as conn:
            spans = write_spans(conn)
        return [tuple((at - self.start) / hours(1) for at in span[1:3]) for span in spans]


@pytest.fixture
def past(world, monkeypatch):
    monkeypatch.setattr(sources, "SOURCES", ())
    return Past(world)


@pytest.fixture
def fetched_ids(monkeypatch):
    """Each ID whose JSON was asked for by time, as often as it was."""
    asked = []

    def spy(window, query_ids, settings, real=sql.changes):
        asked.extend(query_ids)
        return real(window, query_ids, settings)

    monkeypatch.setattr(sql, "changes", spy)
    return asked


def test_late_rows_are_found_and_each_is_fetched_once(past, fetched_ids):
    past.write(-1, "TOO_EARLY")
    first, late = past.write(2, "FIRST"), past.query(1)
    assert past.poll(3).other_writes == 1
    past.row(late, 1, "LATE")
    assert [past.poll(hour).other_writes for hour in (3.9, 4.5, 7, 8)] == [1, 0, 0, 0]
    assert (past.targets(), fetched_ids) == (["FIRST", "LATE"], [first, late])
    assert past.spans() == [(0, 5)]


def test_a_long_statement_is_found_when_it_ends(past):
    past.poll(3)
    past.poll(20)
    past.write(1, "SLOW", until=21)
    past.poll(22)
    assert past.targets() == ["SLOW"]


def test_one_querys_rows_may_come_in_different_polls(past):
    query_id = past.write(2, "ONE")
    past.poll(3)
    past.row(query_id, 2, "TWO")
    past.poll(4)
    assert past.targets() == ["ONE", "TWO"]


def test_a_collector_that_was_down_catches_up(past):
    past.poll(3)
    for day in range(3):
        past.write(24 * day + 5, f"DAY{day}")
    past.poll(75)
    assert (past.targets(), past.spans()) == (["DAY0", "DAY1", "DAY2"], [(0, 72)])


@pytest.mark.parametrize(("ending", "targets"), [("COMMIT", ["T"]), ("ROLLBACK", []), (None, [])])
def test_a_write_waits_for_its_transaction_past_the_watermark(past, ending, targets):
    transaction = {"TRANSACTION_ID": int(past.start.timestamp())}
    past.query(1, "BEGIN_TRANSACTION", **transaction)
    past.write(2, "T", **transaction)
    for hour in (3, 4.5, 5.4, 9):
        past.poll(hour)
    assert past.targets() == []
    if ending:
        past.query(9.5, ending, **transaction)
    past.poll(10)
    assert past.targets() == targets


def test_a_row_waits_for_query_history_but_not_for_ever(past):
    past.row(f"{past.world.database}-unlisted", 2, "T")
    past.poll(3)
    assert past.targets() == []
    past.poll(5.5)
    assert past.targets() == ["T"]


def test_only_ddl_of_objects_with_data_is_fetched(past, fetched_ids):
    ids = {}
    for domain in ("Table", "Materialized view", "Schema", "ROLE", "Tag", "Session"):
        ddl = {"objectDomain": domain, "objectName": "D.X", "operationType": "CREATE"}
        ids[domain] = past.query(2, "CREATE")
        past.row(ids[domain], 2, "T", OBJECTS_MODIFIED=[], OBJECT_MODIFIED_BY_DDL=ddl)
    past.poll(3)
    assert set(fetched_ids) == {ids["Table"], ids["Materialized view"], ids["Schema"]}


def test_unwanted_objects_are_left_out(past):
    past.world.settings = replace(past.world.settings, exclude_objects=("dev_*",))
    for target in ("DEV_ANNA.S.DRAFT", "D.SNOWLINEAGE_SELFTEST_1.PROBE", "D.S.KEPT"):
        past.write(2, target)
    past.poll(3)
    assert past.targets() == ["KEPT"]


@pytest.mark.parametrize(
    ("patterns", "left_out"),
    [
        ({"exclude_objects": ("dev_*", "*.*.tmp$?", '"odd one"')}, {"DEV_A.S.T", "D.S.TMP$1"}),
        ({"include_objects": ("d.s",), "exclude_objects": ("d.s.t",)}, {"DEV_A.S.T", "D.S.T"}),
        ({"include_objects": ("d.s.t", "[d]ev*")}, set()),
    ],
)
def test_snowflake_leaves_out_what_is_surely_unwanted(past, fetched_ids, patterns, left_out):
    def change(operation, **properties):
        ddl = {"objectDomain": "Table", "objectName": "DEV_A.S.T", "operationType": operation}
        return {"OBJECTS_MODIFIED": [], "OBJECT_MODIFIED_BY_DDL": ddl | {"properties": properties}}

    past.world.settings = replace(past.world.settings, **patterns)
    names = ("DEV_A.S.T", "D.S.T", "D.S.TMP$1", "D.S.TMP$12", 'DEV_A."x.y".T')
    ids = {past.write(2, name): name for name in names}
    for name, cells in (
        ("DEV_A.S.T", change("DROP")),
        ("moved in", change("ALTER", objectName={"value": "D.S.NEW"})),
        ("both", {"OBJECTS_MODIFIED": [{"objectName": name} for name in names[:2]]}),
    ):
        past.row(query_id := past.query(2), 2, "T", **cells)
        ids[query_id] = name
    past.poll(3)
    assert set(fetched_ids) == {id_ for id_, name in ids.items() if name not in left_out}


@pytest.mark.parametrize(
    ("name", "is_wanted"),
    [
        ("PROD.MARTS.ORDERS", True),
        ("PROD.MARTS.TMP_1", False),
        ("PROD.SCRATCH.ORDERS", False),
        ("DEV.MARTS.ORDERS", False),
        ("RAW.ANY.THING", True),
        ("PROD.MARTS", True),
        ("PROD", True),
        ("RAW.OLD", False),
    ],
)
def test_patterns_name_databases_schemas_or_objects(name, is_wanted):
    settings = Settings(
        include_objects=("prod.marts", "RAW"), exclude_objects=("*.*.TMP_*", "raw.old.*")
    )
    assert settings.wants_object(name.split(".")) is is_wanted


def test_an_unknown_way_of_collecting_is_refused():
    with pytest.raises(SetupError, match="Set it to tasks or account"):
        Settings.read({"collect": "all"}.get)


def test_a_write_that_cannot_be_read_is_counted_in_status(past):
    broken = past.query(2)
    past.row(broken, 2, "T", OBJECTS_MODIFIED=[7])
    past.write(2, "SOUND")
    past.poll(3)
    past.poll(9)
    status = read_status(past.world.store, past.world.settings, past.start + hours(9))
    [problem] = status.accounts[0].problems
    assert (past.targets(), broken in problem) == (["SOUND"], True)
    notices = Catalog(past.world.store).downstream("D.S.SOURCE").coverage.notices
    assert notices[0].startswith("1 write could not be read")


def test_a_poll_that_fails_claims_no_time_and_the_next_makes_up_for_it(past):
    past.poll(3)
    past.write(4, "T")
    with past.world.sandbox.failing("timeout", matching="objects_modified"):
        assert "Could not collect the writes" in past.poll(8).warning
    assert past.spans() == []
    past.poll(9)
    assert (past.targets(), past.spans()) == (["T"], [(0, 6)])


def test_standard_edition_claims_no_time(past):
    past.write(-5, "T")
    with past.world.sandbox.failing("standard_edition"):
        for hour in (3, 9):
            with pytest.raises(SetupError, match="Standard Edition"):
                past.poll(hour)
    assert past.spans() == []


def test_a_tasks_write_stays_its_own_and_the_watermark_keeps_to_snowflakes_clock(
    world, fetched_ids, monkeypatch
):
    monkeypatch.setattr(sources, "SOURCES", ())
    world.settings = Settings(collect="account", max_lag=timedelta(seconds=30))
    [query_id] = world.task(COPY_A_TO_B)
    world.poll(hours(1))
    world.poll(hours(2))
    assert (world.edges("t"), query_id in fetched_ids) == (["A.X>B.X"], False)
    with world.store.reading() as conn:
        [span] = write_spans(conn)
    assert span.end < datetime.now(UTC)


def test_writes_name_their_user_role_and_dbt_model(past):
    comment = '/* {"app": "dbt", "dbt_version": "1.11.0", "node_id": "model.shop.orders"} */'
    query_id = past.query(2, QUERY_TEXT=f"insert into t select 1 {comment}", ROLE_NAME="BUILDER")
    past.row(query_id, 2, "T", USER_NAME="DBT_CLOUD")
    past.poll(3)
    said = run(past.world.store.url, "upstream", "D.S.T.ID").stdout
    assert all(word in said for word in ("DBT_CLOUD", "BUILDER", "dbt model.shop.orders")), said


def test_a_tasks_edges_name_the_dbt_model_too(world):
    world.task(f'{COPY_A_TO_B} /* {{"app": "dbt", "node_id": "model.shop.b"}} */')
    world.poll()
    said = run(world.store.url, "upstream", f"{world.database}.S.B.X").stdout
    assert "dag/t (dbt model.shop.b)" in said


@pytest.mark.parametrize("emit", [False, True])
def test_these_writes_go_to_openlineage_only_when_asked(past, emit):
    world = past.world
    world.settings = replace(world.settings, emit_account_writes=emit)
    past.write(2, "T")
    past.poll(3)
    assert queue_settled(world.store, world.settings) == emit


def test_there_are_48_wake_ups_a_day(past):
    logins = []

    def refuse():
        logins.append(1)
        raise SetupError("no")

    past.world.account = replace(past.world.account, connect=refuse)
    for step in range(24 * 6):
        with pytest.raises(SetupError):
            past.poll(step * minutes(10) / hours(1))
    assert len(logins) == 48


def test_spans_join_and_only_whole_days_count(world):
    def at(day, hour):
        return datetime(2026, 3, day, hour, tzinfo=UTC)

    with world.store.writing() as conn:
        for start, end in [(at(1, 5), at(2, 9)), (at(3, 1), at(4, 0)), (at(2, 9), at(3, 2))]:
            add_span(conn, Covers.WRITES, "one", start, end)
        add_span(conn, Covers.WRITES, "two", at(1, 0), at(2, 0))
        assert write_spans(conn, "one") == [("one", at(1, 5), at(4, 0), False)]
        assert whole_days(write_spans(conn, "one")) == {date(2026, 3, 2), date(2026, 3, 3)}
        assert whole_days(write_spans(conn, "two")) == {date(2026, 3, 1)}
