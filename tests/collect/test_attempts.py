"""When an attempt settles: tags, attempts that never close, and the lag of COLUMNS."""

import uuid

from airflow_snowlineage.collect.settle import settle_overdue
from airflow_snowlineage.lineage.model import Basis, Dataset, Field
from airflow_snowlineage.store.datasets import known_fields
from airflow_snowlineage.store.records import QueryState
from airflow_snowlineage.store.tasks import abandon
from tests.collect.world import COPY_A_TO_B, COPY_A_TO_C, hours, key, minutes

# Both of the view's columns feed the one target, so only the definition can pair them.
TANGLED = (
    "create view inner_v as select x, y from a",
    "create view v as select x as p, y as q from inner_v",
    "insert into b (y) select p || q from v",
)
PARSED = [
    *("A.X>INNER_V.X", "A.X>V.P", "A.Y>INNER_V.Y", "A.Y>V.Q"),
    *("INNER_V.X>V.P", "INNER_V.Y>V.Q"),
]


def fields(world, table):
    dataset = Dataset((world.database, "S", table))
    with world.store.reading() as conn:
        return known_fields(conn, "sandbox", [dataset]).get(dataset)


def test_tagged_statements_are_found_and_the_attempt_waits_out_the_lag(world):
    tag = uuid.uuid4().hex
    world.sql(COPY_A_TO_B, "select 1", tag=tag)
    world.sql(COPY_A_TO_C, tag=uuid.uuid4().hex)
    world.report(tag=tag)
    world.poll(minutes(50))
    assert (world.edges("t"), world.progress().settled) == (["A.X>B.X"], False)
    assert not world.poll(hours(2)).polled

    assert world.poll(minutes(190)).settled_attempts == 1
    assert world.progress().incomplete_attempts == 0


def test_a_tagged_statement_belongs_to_the_tags_attempt(world):
    tag = uuid.uuid4().hex
    world.report(world.sql(COPY_A_TO_B, tag=tag), task="reader")
    world.poll()
    world.report(task="dbt", tag=tag)
    world.poll(hours(4))
    assert (world.edges("dbt"), world.edges("reader")) == (["A.X>B.X"], [])


def test_a_statement_under_a_tag_of_its_own_takes_the_token_from_before_and_after_it(world):
    tag = uuid.uuid4().hex
    restore = f"""alter session set query_tag = '{{"snowlineage": "{tag}"}}'"""
    own = "alter session set query_tag = 'finance'"
    world.sql("show parameters like 'query_tag'", own, COPY_A_TO_B, restore, tag=tag)
    world.sql("select 1", own, "insert into c (x) select x from a", tag=tag)
    world.report(tag=tag)
    world.poll(hours(4))
    assert world.edges("t") == ["A.X>B.X"]


def test_a_killed_tasks_open_transaction_gives_no_lineage(world):
    tag = uuid.uuid4().hex
    _, write = world.sql("begin", COPY_A_TO_B, tag=tag)
    world.report(tag=tag)
    world.poll(hours(4))
    assert "not been seen to commit" in world.queries()[write].reason
    assert (world.edges(), world.progress().settled) == ([], True)


def test_a_write_reported_as_uncommitted_is_revived_only_by_its_commit(world):
    tag = uuid.uuid4().hex
    _, lost = world.sql("alter session set autocommit = false", COPY_A_TO_B, tag=tag)
    _, kept, _ = world.sql("begin", COPY_A_TO_C, "commit", tag=tag)
    world.report([lost, kept], tag=tag, state=QueryState.NO_LINEAGE, uncommitted=True)
    world.poll(hours(4))
    assert world.edges() == ["A.X>C.X"]


def test_a_tag_that_no_connection_can_search_for_leaves_the_attempt_incomplete(world):
    world.report(tag=uuid.uuid4().hex)
    settle_overdue(world.store, world.settings, world.began + hours(4))
    assert (world.progress().settled, world.progress().incomplete_attempts) == (True, 1)


def test_an_account_with_no_polls_holds_up_only_attempts_that_may_have_used_it(world):
    other, here, unknown = world.another_account("other"), uuid.uuid4().hex, uuid.uuid4().hex
    world.poll(account=other)
    world.sql(COPY_A_TO_B, tag=here)
    world.report(["no-such-id"], task="here", tag=here, account="")
    world.report(task="unknown", tag=unknown)
    world.poll(hours(4))
    settle_overdue(world.store, world.settings, world.began + hours(4))
    assert (world.progress("here").settled, world.progress("unknown").settled) == (True, False)

    world.poll(hours(5), account=other)
    assert world.progress("unknown").settled


def test_an_attempt_that_never_closes_settles_as_incomplete_and_can_reopen(world):
    world.task(COPY_A_TO_B, closed=False)
    world.poll(hours(23))
    assert (world.progress().open_attempts, world.progress().settled) == (1, False)
    world.poll(hours(25))
    assert (world.progress().incomplete_attempts, world.progress().settled) == (1, True)

    world.task(COPY_A_TO_C)
    assert not world.progress().settled
    world.poll(hours(26))
    assert (world.progress().incomplete_attempts, world.progress().settled) == (0, True)
    assert world.edges() == ["A.X>B.X", "A.X>C.X"]


def test_a_later_try_or_a_waiter_ends_the_wait_for_an_open_attempt(world):
    for task in ("retried", "ended", "running"):
        world.report(task=task, closed=False)
    world.report(task="retried", try_number=2)
    with world.store.writing() as conn:
        abandon(conn, [key("ended"), key("retried", 2)])
    assert not world.poll().polled
    assert {
        (attempt.key.task_id, attempt.key.try_number): (bool(attempt.settled_at), bool(attempt.gap))
        for attempt in world.attempts()
    } == {
        ("retried", 1): (True, True),
        ("retried", 2): (True, False),
        ("ended", 1): (True, True),
        ("running", 1): (False, False),
    }


def test_a_poll_brings_full_typed_columns_and_the_whole_stack_of_views(world):
    world.task(*TANGLED)
    world.poll()
    assert fields(world, "B") == (Field("X", "NUMBER"), Field("Y", "TEXT"))
    assert [field.name for field in fields(world, "V")] == ["P", "Q"]
    assert world.edges(bases=[Basis.PARSED]) == PARSED


def test_an_attempt_waits_for_the_columns_of_a_new_table(world):
    world.sandbox.hold(view="COLUMNS")
    ids = world.task("create table new as select x from a")
    world.poll()
    assert (world.states(ids), world.progress().settled) == (["resolved"], False)

    world.sandbox.release(view="COLUMNS")
    world.poll(minutes(45))
    assert (fields(world, "NEW"), world.progress().settled) == ((Field("X", "NUMBER"),), True)


def test_but_not_for_longer_than_columns_can_lag(world):
    world.sandbox.hold(view="COLUMNS")
    world.task("create table new as select x from a")
    polls = [world.poll(minutes(at)).polled for at in range(15, 300, 30)]
    assert (sum(polls), world.progress().settled) == (4, True)


def test_a_view_too_new_for_views_gets_its_hops_on_a_later_poll(world):
    world.sandbox.hold(view="VIEWS")
    world.task(*TANGLED)
    world.poll()
    assert world.edges(bases=[Basis.PARSED]) == []

    world.sandbox.release(view="VIEWS")
    world.task(COPY_A_TO_C, task="other")
    world.poll(minutes(45))
    assert world.edges(bases=[Basis.PARSED, Basis.UNRESOLVED]) == PARSED


def test_columns_that_were_missed_come_once_object_viewer_is_granted(world):
    world.task(COPY_A_TO_B)
    with world.sandbox.failing("missing_grant", matching=r"usage\.(views|columns)"):
        world.poll()
    world.task(COPY_A_TO_C, task="later")
    assert world.poll(hours(9)).warning is None
    assert fields(world, "B") == (Field("X", "NUMBER"), Field("Y", "TEXT"))


def test_without_object_viewer_lineage_still_resolves(world):
    world.task(*TANGLED)
    with world.sandbox.failing("missing_grant", matching=r"usage\.(views|columns)"):
        result = world.poll()
    assert "GRANT DATABASE ROLE SNOWFLAKE.OBJECT_VIEWER TO ROLE READER;" in result.warning
    assert world.edges(bases=[Basis.DIRECT]) == ["V.P>B.Y", "V.Q>B.Y"]
    assert world.progress().settled
