"""Every query ends with lineage or a reason. The sandbox runs the SQL; the clock is ours."""

import pytest

from airflow_snowlineage.collect.ingest import load_rows
from airflow_snowlineage.collect.settle import settle_overdue
from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.store.records import QueryState
from tests.collect.world import COPY_A_TO_B, COPY_A_TO_C, hours, minutes
from tests.lineage.history import step_row


def procedure(name, *statements):
    body = "".join(f"{statement}; " for statement in statements)
    return (
        f"create procedure {name}() returns varchar language sql as "
        f"$$ begin {body} return 'done'; end $$"
    )


def test_each_kind_of_statement_gets_its_state(world):
    ids = world.task(
        COPY_A_TO_B, "select * from a", "use schema s", "insert into nowhere select 1",
        "begin", COPY_A_TO_C, "rollback",
    )  # fmt: skip
    result = world.poll()

    assert world.states(ids) == [
        "resolved", "no_lineage", "no_lineage", "failed", "no_lineage", "rolled_back", "no_lineage",
    ]  # fmt: skip
    assert world.queries()[ids[3]].reason == "it failed with Snowflake error 002003"
    assert world.edges() == ["A.X>B.X"]
    assert result.queries == {"resolved": 1, "no_lineage": 4, "failed": 1, "rolled_back": 1}
    assert (result.polled, result.settled_attempts, world.progress().settled) == (True, 1, True)


def test_rows_that_come_late_and_out_of_order_are_joined(world):
    world.sandbox.hold()
    build, load, drop = world.task(
        "create table scratch as select x from a",
        "insert into b (x) select x from scratch",
        "drop table scratch",
    )
    for number, query_id in enumerate((drop, load, build)):
        assert not world.progress().settled
        world.sandbox.release(query_id)
        world.poll(minutes(15 + 30 * number))

    assert world.sources_of("b") == {"A"}
    assert world.progress().settled


NOTHING_TO_DO = (
    "create table if not exists a (x int)",
    "/* again */ CREATE TABLE\nIF NOT EXISTS a AS SELECT 1 AS x",
    "drop table if exists nowhere",
    "alter table a add column if not exists x int",
    "comment on table a is 'the first'",
)


@pytest.mark.parametrize("gets_a_row", [False, True])
def test_a_statement_that_moved_no_data_holds_no_run_and_makes_no_gap(world, gets_a_row):
    *idle, write = world.task(*NOTHING_TO_DO, COPY_A_TO_B)
    if gets_a_row:
        began = world.began.isoformat()
        world.sandbox.load_rows([{"QUERY_ID": id_, "QUERY_START_TIME": began} for id_ in idle])
    world.poll()
    assert (world.states([write]), world.progress().settled) == (["resolved"], True)

    polls = [world.poll(hours(hour)).polled for hour in (2, 4, 17, 70, 290)]
    assert polls == [False, not gets_a_row, False, False, False]
    assert world.states(idle) == ["no_lineage"] * len(idle)


def test_starting_a_snowflake_task_holds_no_run_and_makes_no_gap(world):
    world.sql(f"create task job warehouse = w as {COPY_A_TO_B}")
    started = world.task("execute task job", may_have_children=True)
    world.poll()
    assert world.progress().settled
    world.poll(hours(4))
    assert world.states(started) == ["no_lineage"]


def test_a_copy_of_no_files_holds_no_run(world):
    world.sql("create stage empty")
    world.sandbox.hold("copy")
    ids = world.task("copy into a from @empty")
    world.poll()
    assert (world.states(ids), world.progress().settled) == (["no_lineage"], True)


def test_the_late_row_of_conditional_ddl_is_still_used(world):
    world.sandbox.hold("drop")
    *_, drop = world.task(
        "create table scratch as select x from a",
        "insert into b (x) select x from scratch",
        "drop table if exists scratch",
    )
    world.poll()
    assert world.progress().settled
    world.sandbox.release()
    world.poll(hours(4))
    assert (world.states([drop]), world.sources_of("b")) == (["resolved"], {"A"})


def test_conditional_ddl_that_is_known_to_have_done_something_is_waited_for(world):
    world.sql("insert into a (x) values (1)")
    world.sandbox.hold()
    filled = world.task("create table if not exists d as select x from a")
    dropped = world.task("drop table if exists c", task="other", took_effect=True)
    world.poll()
    assert world.states(filled + dropped) == ["pending", "pending"]


@pytest.mark.parametrize("body", [NOTHING_TO_DO[:1], (NOTHING_TO_DO[0], COPY_A_TO_B)])
def test_a_procedure_is_not_held_by_a_child_that_moved_no_data(world, body):
    world.sql(procedure("p", *body))
    call = world.task("call p()", may_have_children=True)
    world.poll(hours(1))
    assert world.progress().settled
    assert [world.poll(hours(hour)).polled for hour in (4, 17)] == [True, False]
    assert world.states(call) != ["expired"]


def test_an_overdue_query_expires_and_a_later_row_upgrades_it(world):
    world.sandbox.hold()
    ids = world.task(COPY_A_TO_B)
    world.poll(minutes(170))
    assert world.states(ids) == ["pending"]

    world.poll(minutes(200))
    assert world.states(ids) == ["expired"]
    assert "had no row" in world.queries()[ids[0]].reason
    assert [(a.settled_at is not None, a.revision) for a in world.attempts()] == [(True, 0)]

    world.sandbox.release()
    assert not world.poll(hours(4)).polled
    world.poll(hours(14))
    assert (world.states(ids), world.edges()) == (["resolved"], ["A.X>B.X"])
    assert [(a.settled_at is not None, a.revision) for a in world.attempts()] == [(True, 1)]


def test_an_expired_query_rides_along_with_other_polls(world):
    world.sandbox.hold()
    late = world.task(COPY_A_TO_B)
    world.poll(hours(4))
    world.sandbox.release()
    world.task(COPY_A_TO_C, task="other")
    world.poll(hours(5))
    assert world.states(late) == ["resolved"]


def test_a_query_that_never_comes_costs_only_a_few_polls(world):
    world.report(["no-such-id"])
    polls = [world.poll(hours(hour)).polled for hour in (4, 8, 17, 30, 70, 99, 290, 999, 9999)]
    assert sum(polls) == 4
    assert world.states(["no-such-id"]) == ["expired"]


def test_a_collector_that_was_down_for_weeks_loses_nothing(world):
    world.poll()
    ids = world.task(COPY_A_TO_B)
    assert settle_overdue(world.store, world.settings, world.began + hours(24 * 20)) == 0
    world.poll(hours(24 * 20))
    assert world.states(ids) == ["resolved"]


def test_a_statement_that_runs_on_is_not_expired(world):
    running = {"QUERY_ID": f"long-{world.database}", "QUERY_TYPE": "INSERT"}
    running["START_TIME"] = world.began.isoformat()
    world.sandbox.load_rows([running | {"EXECUTION_STATUS": "RUNNING"}], "QUERY_HISTORY")
    world.report([running["QUERY_ID"]])
    world.poll(hours(5))
    [query] = world.queries().values()
    assert (query.state, query.reason) == ("pending", "it is still running")


def test_the_wait_is_counted_from_when_a_statement_really_ended(world):
    query_id = f"long-{world.database}"
    world.report([query_id])
    world.poll(hours(4))
    assert world.states([query_id]) == ["expired"]

    times = {"START_TIME": world.began, "END_TIME": world.began + hours(15)}
    row = {"QUERY_ID": query_id, "QUERY_TYPE": "INSERT", "EXECUTION_STATUS": "SUCCESS"}
    world.sandbox.load_rows([row | {k: v.isoformat() for k, v in times.items()}], "QUERY_HISTORY")
    world.poll(hours(17))
    assert (world.states([query_id]), world.progress().settled) == (["pending"], False)


def test_an_id_older_than_the_task_that_gave_it_is_found(world):
    ids = world.sql(COPY_A_TO_B)
    given_at = world.began + hours(50)
    world.report(ids, account="", started_at=given_at, ended_at=given_at)
    world.poll(hours(54))
    assert [(q.state, q.account) for q in world.queries().values()] == [("resolved", "sandbox")]


def test_a_query_of_no_known_account_expires_only_when_every_account_has_missed_it(world):
    other = world.another_account("other")
    world.poll(account=other)
    world.report(["no-such-id"], account="")
    world.poll(hours(4))
    assert world.states(["no-such-id"]) == ["pending"]
    assert not world.poll(hours(5)).polled
    world.poll(hours(5), account=other)
    assert world.states(["no-such-id"]) == ["expired"]


def test_a_query_that_no_connection_serves_says_so_and_waits_for_one(world):
    ids = world.task(COPY_A_TO_B, account="elsewhere")
    assert not world.poll().polled
    assert settle_overdue(world.store, world.settings, world.began + hours(2)) == 0
    assert settle_overdue(world.store, world.settings, world.began + hours(4)) == 1
    assert "no connection serves account 'elsewhere'" in world.queries()[ids[0]].reason
    assert world.progress().settled

    world.poll(hours(5), account=world.another_account("elsewhere"))
    assert world.edges() == ["A.X>B.X"]


def test_an_account_is_known_by_its_other_name_too(world):
    world.task(COPY_A_TO_C, task="first")
    ids = world.task(COPY_A_TO_B, account="simulated-sandbox")
    world.poll()
    query = world.queries()[ids[0]]
    assert (query.state, query.account) == ("resolved", "sandbox")


def test_a_procedures_children_come_in_parts_and_it_settles_on_proof(world):
    world.sql(procedure("inner_p", COPY_A_TO_C), procedure("p", COPY_A_TO_B, "call inner_p()"))
    world.sandbox.hold("insert into c")
    call = world.task("call p()")
    world.poll(minutes(50))
    assert (world.states(call), world.edges("t")) == (["partial"], ["A.X>B.X"])

    world.sandbox.release()
    world.poll(minutes(80))
    assert (world.states(call), world.edges("t")) == (["resolved"], ["A.X>B.X", "A.X>C.X"])
    assert world.progress().settled


def test_a_procedure_does_not_settle_before_query_history_can_be_whole(world):
    world.sql(procedure("p", COPY_A_TO_B))
    call = world.task("call p()", may_have_children=True)
    world.poll(minutes(15))
    assert world.states(call) == ["partial"]


def test_without_proof_a_procedure_settles_after_the_longest_lag(world):
    world.sql(procedure("p", COPY_A_TO_B))
    world.sandbox.hold(view="QUERY_HISTORY")
    call = world.task("call p()")
    world.poll(minutes(170))
    assert world.states(call) == ["partial"]
    world.poll(minutes(200))
    assert (world.states(call), world.progress().settled) == (["resolved"], True)


def test_a_calls_own_row_does_not_settle_it(world):
    world.sql(procedure("p", COPY_A_TO_B))
    world.sandbox.hold(view="QUERY_HISTORY")
    world.sandbox.hold("^[^ ]+ insert")
    call = world.task("call p()")
    world.poll()
    assert (world.states(call), world.edges()) == (["partial"], [])


def test_the_grandchildren_of_a_nested_call_are_followed(world):
    world.sql(
        procedure("p3", COPY_A_TO_C), procedure("p2", "call p3()"), procedure("p1", "call p2()")
    )
    [root] = world.sql("call p1()")
    [middle] = [q.id for q in world.sandbox.query_log() if q.parent == root and q.type == "CALL"]
    world.report([middle])
    world.poll(hours(4))
    assert world.edges("t") == ["A.X>C.X"]


def test_what_a_procedure_committed_before_it_failed_is_lineage(world):
    world.sql(procedure("p", COPY_A_TO_B, "insert into nowhere select 1"))
    call = world.task("call p()", state=QueryState.FAILED, may_have_children=True)
    world.poll(hours(1))
    assert (world.states(call), world.edges("t")) == (["failed"], ["A.X>B.X"])
    assert world.progress().settled


def test_what_a_procedure_rolled_back_is_not(world):
    world.sql(procedure("p", "begin transaction", COPY_A_TO_B, "rollback", COPY_A_TO_C))
    world.task("call p()")
    world.poll(hours(1))
    assert world.edges("t") == ["A.X>C.X"]
    assert world.progress().counts[QueryState.ROLLED_BACK] == 1


def test_a_write_waits_for_its_transaction_to_end(world):
    world.sandbox.hold("rollback", view="QUERY_HISTORY")
    _, write, _ = world.sql("begin", COPY_A_TO_B, "rollback")
    world.report([write])
    world.poll()
    assert (world.states([write]), world.edges()) == (["pending"], [])

    world.sandbox.release(view="QUERY_HISTORY")
    world.poll(hours(1))
    assert (world.states([write]), world.edges()) == (["rolled_back"], [])


def test_ddl_commits_an_open_transaction(world):
    _, write, _ = world.sql("begin", COPY_A_TO_B, "create table d (x int)")
    world.report([write])
    world.poll()
    assert world.edges() == ["A.X>B.X"]


def test_a_rollback_reported_after_the_row_came_takes_the_lineage_back(world):
    ids = world.task(COPY_A_TO_B, closed=False)
    world.poll()
    world.report(ids, state=QueryState.ROLLED_BACK)
    world.poll()
    assert (world.edges(), [attempt.revision for attempt in world.attempts()]) == ([], [2])


def test_the_statements_of_a_script_are_found_from_its_id_alone(world):
    world.sql(f"{COPY_A_TO_B}; {COPY_A_TO_C}")
    script = [q.id for q in world.sandbox.query_log() if q.type == "MULTI_STATEMENT"][-1:]
    world.report(script)
    world.poll(hours(1))
    assert (world.states(script), world.edges("t")) == (["resolved"], ["A.X>B.X", "A.X>C.X"])


def test_a_row_that_makes_no_sense_stops_nothing_else(world):
    broken = f"broken-{world.database}"
    row = {"QUERY_ID": broken, "QUERY_START_TIME": world.began.isoformat()}
    world.sandbox.load_rows([row | {"OBJECTS_MODIFIED": [7]}])
    world.report([broken, *world.sql(COPY_A_TO_B)])
    world.poll()
    assert "could not be read" in world.queries()[broken].reason
    assert (world.edges(), world.progress().settled) == (["A.X>B.X"], True)


def test_a_write_that_was_taken_for_a_procedure_still_shares_its_transactions_fate(world):
    _, undone, _, _, kept, _, _, left_open = world.sql(
        "begin", COPY_A_TO_B, "rollback", "begin", COPY_A_TO_C, "commit", "begin", COPY_A_TO_B
    )
    world.report([undone, kept, left_open], may_have_children=True)
    world.poll()
    assert world.edges() == ["A.X>C.X"]
    world.poll(hours(4))
    assert world.states([undone, kept, left_open]) == ["rolled_back", "resolved", "expired"]
    assert (world.edges(), world.progress().settled) == (["A.X>C.X"], True)


def test_a_row_cut_so_short_that_it_names_no_target_is_not_said_to_write_nothing(world):
    cut = f"cut-{world.database}"
    row = {"QUERY_ID": cut, "QUERY_START_TIME": world.began.isoformat()}
    world.sandbox.load_rows([row | {"OBJECTS_MODIFIED": [{"objectName": "TRUNCATED"}]}])
    world.report([cut])
    world.poll()
    query = world.queries()[cut]
    assert (query.state, "cut short" in query.reason) == ("expired", True)
    assert world.progress().settled


def test_an_export_does_not_commit_a_transaction_that_was_seen_open(world):
    _, write = world.sql("begin", COPY_A_TO_B)
    world.report([write])
    world.poll(hours(4))
    exported = step_row({"write": "B", "columns": {"X": "A.X"}})
    row = parse_row(exported | {"QUERY_ID": write, "QUERY_START_TIME": world.began})
    load_rows(world.store, [row], "sandbox", world.settings)
    assert (world.states([write]), world.edges()) == (["expired"], [])
