"""The order of a rerun, its plan file, and faults that a real Airflow will not show on demand."""

from datetime import UTC, datetime, timedelta

import pytest

from airflow_snowlineage.catalog.answers import Rerun, Writer
from airflow_snowlineage.catalog.reruns import in_data_order
from airflow_snowlineage.cli.rerun import _skip_fixed
from airflow_snowlineage.errors import InputError, SetupError, TransientError
from airflow_snowlineage.lineage.model import Dataset
from airflow_snowlineage.rerun import clearing
from airflow_snowlineage.rerun.clearing import check, clear_in_order
from airflow_snowlineage.rerun.client import (
    AirflowClient,
    Deadline,
    RerunStoppedError,
    TaskInstance,
)
from airflow_snowlineage.rerun.plan import Plan, Step, read_plan, save_plan

START = datetime(2026, 3, 1, tzinfo=UTC)


def step(task, began=0, ended=1, read="", wrote=""):
    at, ended_at = (START + timedelta(minutes=minute) for minute in (began, ended))
    names = {"read": tuple(read), "wrote": tuple(wrote)}
    return Step(dag_id="d", run_id="r", task_id=task, at=at, ended_at=ended_at, **names)


def plan_of(*steps):
    return Plan(snowlineage_rerun=1, name="a", since="6h", url="u", steps=list(steps))


@pytest.mark.parametrize(
    "steps",
    [
        # Each day's mart reads that day's staging table, before the next day's replaces it.
        [("stage1", 0, 1, "A", "B"), ("mart1", 2, 3, "B", "C"), ("stage2", 4, 5, "A", "B")],
        # A long task began first, but read B only later. What it feeds waits too.
        [("short", 1, 2, "A", "B"), ("long", 0, 9, "AB", "C"), ("last", 3, 10, "C", "D")],
        # They fed each other.
        [("one", 0, 5, "AC", "B"), ("other", 1, 5, "B", "C")],
    ],
)
def test_a_task_comes_after_those_that_fed_it(steps):
    def rerun(own):
        moves = tuple((Dataset((a,)), Dataset((b,))) for a in own.read for b in own.wrote)
        return Rerun(Writer("d", own.task_id, "r"), own.at, moves, False, ended_at=own.ended_at)

    ordered = in_data_order(rerun(step(*each)) for each in reversed(steps))
    assert [each.task.task_id for each in ordered] == [task for task, *_ in steps]


def test_a_plan_is_read_back_and_another_file_is_refused(tmp_path):
    path, plan = tmp_path / "plan.json", plan_of(step("t", read="A"))
    assert read_plan(path) is None
    save_plan(plan, path)
    saved = path.read_text()
    for encoding in ("utf-16", "utf-8-sig", "utf-8"):
        path.write_text(saved, encoding, newline="\r\n")
        assert read_plan(path) == plan
    for other in (b"", b"{}", b"[1]", b"\xff\xfe", path.read_bytes()[:-20]):
        path.write_bytes(other)
        with pytest.raises(InputError, match="not a rerun's plan"):
            read_plan(path)
    path.write_text(saved.replace(":00Z", ":00"))
    with pytest.raises(InputError, match=r"timezone component.*steps\[0\].at"):
        read_plan(path)


@pytest.mark.parametrize("url", ["airflow", "ftp://host", "http://me:hunter2@host", "http://[", ""])
def test_a_bad_address_is_refused_and_not_repeated(url):
    with pytest.raises(InputError, match="Write --url as") as raised:
        AirflowClient(url, "token", Deadline(60))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("token", ["", "two\nlines"])
def test_a_token_is_asked_for(token):
    with pytest.raises(SetupError, match="Set AIRFLOW_CLI_TOKEN"):
        AirflowClient("http://127.0.0.1", token, Deadline(60))


class ScriptedAirflow:
    """Its task instance goes through the given states, and stays in the last."""

    def __init__(self, *states, has_run_ended=False):
        self.states, self.clears = list(states), 0
        self.has_run_ended = lambda _: has_run_ended
        self.is_paused = lambda _: False
        self.assets_of = lambda _: ()

    def task_instance(self, step):
        state, try_number = self.states.pop(0) if len(self.states) > 1 else self.states[0]
        return TaskInstance(step.task_id, -1, state, try_number)

    def clear(self, step, *, dry_run):
        self.clears += not dry_run
        return [self.task_instance(step)] if dry_run else []


def run(airflow, plan, timeout=60):
    airflow.deadline = Deadline(timeout)
    clear_in_order(airflow, plan, save=lambda: None, tell=lambda _: None)


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(clearing, "_POLL_SECONDS", 0)


@pytest.mark.parametrize("state", ["running", "queued", "deferred", None])
def test_an_instance_that_has_not_ended_is_never_cleared(state):
    airflow = ScriptedAirflow((state, 1))
    [obstacle] = check(airflow, [step("t")])
    assert "Let it end first" in obstacle
    with pytest.raises(RerunStoppedError, match="Let it end first"):
        run(airflow, plan_of(step("t")))
    assert airflow.clears == 0


@pytest.mark.parametrize(
    ("found", "clears"), [(("success", 1), 1), (("running", 2), 0), (("success", 2), 0)]
)
def test_after_a_lost_reply_it_clears_again_only_if_the_first_was_not_done(found, clears):
    def lose(step, *, dry_run):
        raise TransientError("no reply")

    plan, airflow = plan_of(step("t")), ScriptedAirflow(("success", 1))
    airflow.clear = lose
    with pytest.raises(TransientError):
        run(airflow, plan)
    airflow = ScriptedAirflow(found, ("success", 2))
    run(airflow, plan)
    assert (airflow.clears, plan.due) == (clears, [])


def test_a_run_that_ended_over_its_cleared_task_is_started_again():
    airflow = ScriptedAirflow(("success", 1), (None, 1), ("success", 2), has_run_ended=True)
    run(airflow, plan_of(step("t")))
    assert airflow.clears == 2


def test_a_timeout_leaves_the_task_cleared_and_the_next_untouched():
    plan = plan_of(step("t"), step("next"))
    with pytest.raises(RerunStoppedError, match="--timeout ran out while waiting for d/t"):
        run(ScriptedAirflow(("success", 1), ("queued", 2)), plan, timeout=0.5)
    assert [each.state for each in plan.steps] == ["cleared", "waiting"]


def test_it_stops_before_a_task_whose_source_cannot_be_rerun_until_that_is_mended():
    by_hand = step("by_hand", 2, 3, "B", "C")
    by_hand.state = "impossible"
    plan = plan_of(step("stage", 0, 1, "A", "B"), by_hand, step("mart", 4, 5, "C", "D"))
    with pytest.raises(RerunStoppedError, match='d/mart in run "r" reads C, whose writer cannot'):
        run(ScriptedAirflow(("success", 1), ("success", 2)), plan)
    assert [each.state for each in plan.steps] == ["succeeded", "impossible", "waiting"]
    with pytest.raises(InputError, match="whose writer cannot be rerun"):
        _skip_fixed(plan, "d")
    _skip_fixed(plan, "c")
    run(ScriptedAirflow(("success", 1), ("success", 2)), plan)
    assert [each.state for each in plan.steps] == ["succeeded", "skipped", "succeeded"]


@pytest.mark.parametrize(("appends", "bad"), [((), False), (("B",), True)])
def test_a_later_run_mends_a_table_only_if_it_does_not_append(appends, bad):
    plan = plan_of(step("s", 0, 1, "A", "B"), step("s", 2, 3, "A", "B"), step("m", 4, 5, "B", "C"))
    deleted, later, mart = plan.steps
    deleted.state, later.state, later.appends = "impossible", "succeeded", appends
    assert plan.clearable()[0] == ([] if bad else [mart])
