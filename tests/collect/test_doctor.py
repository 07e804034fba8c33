import pytest

from airflow_snowlineage.collect.health import (
    check_account,
    check_executor,
    check_option_names,
    check_store,
)
from airflow_snowlineage.errors import SetupError
from airflow_snowlineage.history.faults import grant
from airflow_snowlineage.history.snowflake import Account
from airflow_snowlineage.settings import Settings
from demo.processes import free_port
from tests.collect.commands import run_installed
from tests.collect.world import COPY_A_TO_B, hours


def problems(world, account=None, after=0):
    now = world.began + hours(after)
    findings = check_account(world.store, account or world.account, world.settings, now)
    return [finding for finding in findings if finding.level != "ok"]


def test_each_missing_grant_comes_with_its_statement_and_its_loss(world):
    assert problems(world) == []
    with world.sandbox.failing("missing_grant"):
        history, objects = problems(world)
    assert (history.level, objects.level) == ("fail", "warn")
    assert history.fix.endswith("GRANT DATABASE ROLE SNOWFLAKE.GOVERNANCE_VIEWER TO ROLE READER;")
    assert objects.fix.endswith("GRANT DATABASE ROLE SNOWFLAKE.OBJECT_VIEWER TO ROLE READER;")
    assert "lineage still resolves" in objects.detail


def test_a_mistyped_option_is_named_with_the_nearest():
    prefix = "AIRFLOW__SNOWLINEAGE__"
    variables = ["HOME", f"{prefix}CONN_ID", f"{prefix}CAPTURE", f"{prefix}TRANSPORT_CMD"]
    findings = check_option_names(["max_lag", "querytag", "zzz"], variables)
    assert [(each.level, each.detail.split(" is ")[0], each.fix) for each in findings] == [
        ("warn", "[snowlineage] querytag", "Did you mean [snowlineage] query_tag?"),
        ("warn", "[snowlineage] zzz", "Remove it."),
        ("warn", f"{prefix}CONN_ID", f"Did you mean {prefix}CONN_IDS?"),
    ]


def test_a_role_name_stays_a_name():
    assert grant("X", 'data team"; drop').endswith('TO ROLE "data team""; drop";')


def test_no_warehouse_and_standard_edition_are_found(world):
    bare = Account("sandbox", "snowflake://s", "c", lambda: world.sandbox.connect(warehouse=None))
    [warehouse] = problems(world, bare)
    assert "GRANT USAGE ON WAREHOUSE <warehouse> TO ROLE" in warehouse.fix

    world.sql(COPY_A_TO_B)
    with world.sandbox.failing("standard_edition"):
        [edition] = problems(world, after=4)
    assert "Standard Edition" in edition.detail


@pytest.mark.parametrize("number", [390100, 390189, 394304, 399999])
def test_a_refused_login_is_no_network_fault_and_is_not_tried_again(world, number):
    logins = []

    def connect():
        logins.append(number)
        return world.sandbox.connect(user=f"refused_{number}")

    [refusal] = problems(world, Account("sandbox", "snowflake://s", "c", connect))
    assert "refused the login" in refusal.detail
    assert len(logins) == 1


def test_a_clean_check_clears_the_last_polls_error(world):
    world.task(COPY_A_TO_B)
    with world.sandbox.failing("missing_grant"), pytest.raises(SetupError):
        world.poll()
    assert problems(world) == []
    assert not world.poll().polled


def test_a_collector_that_is_not_running_is_noticed(world):
    world.task(COPY_A_TO_B)

    def levels(after):
        findings = check_store(world.store, world.settings, world.began + hours(after))
        return {finding.title: finding.level for finding in findings}

    assert (levels(3), levels(9)) == ({"store": "ok"}, {"store": "ok", "collector": "warn"})


@pytest.mark.parametrize(
    ("executors", "store_conn_id", "level"),
    [
        ("LocalExecutor", "", "ok"),
        ("fast:airflow.executors.local_executor.LocalExecutor", "", "ok"),
        ("CeleryExecutor", "", "fail"),
        ("LocalExecutor, KubernetesExecutor", "", "fail"),
        ("LocalExecutor;team=my.own.Executor", "", "fail"),
        ("CeleryExecutor", "lineage_db", "ok"),
    ],
)
def test_a_sqlite_store_across_machines_is_called_out(executors, store_conn_id, level):
    assert check_executor(executors, Settings(store_conn_id=store_conn_id)).level == level


@pytest.mark.slow
def test_the_command_passes_a_sound_set_up(sandbox, tmp_path):
    connection = {"AIRFLOW_CONN_SNOWFLAKE_DEFAULT": sandbox.airflow_connection()}
    lines = run_installed(tmp_path, "doctor", **sandbox.environment(), **connection).stdout
    passed = {line.split()[1] for line in lines.splitlines() if line.startswith("ok")}
    assert passed >= {"store", "executor", "listener", "connection", "grants", "edition"}


@pytest.mark.slow
def test_the_command_reports_every_fault_at_once(sandbox, tmp_path):
    (tmp_path / "snowlineage.db").write_text("not a database " * 100)
    sandbox.fail("missing_grant")
    said = run_installed(
        tmp_path, "doctor", "--conn-id", "absent", "--conn-id", "present", status=1,
        AIRFLOW_CONN_PRESENT=sandbox.airflow_connection(role="loader"),
        AIRFLOW__CORE__EXECUTOR="CeleryExecutor", **sandbox.environment(),
    ).stdout  # fmt: skip
    failed = [line.split()[1] for line in said.splitlines() if line.startswith("fail")]
    assert failed == ["store", "executor", "connection", "grants"]
    assert "GRANT DATABASE ROLE SNOWFLAKE.GOVERNANCE_VIEWER TO ROLE LOADER;" in said
    assert "unchecked" not in said  # The connection's password.
    assert "cannot read Airflow's database" in said


@pytest.mark.slow
def test_a_store_that_is_down_is_not_also_called_sound(tmp_path):
    said = run_installed(
        tmp_path, "doctor", status=1,
        AIRFLOW_CONN_STORE=f"postgres://user@127.0.0.1:{free_port()}/lineage",
        AIRFLOW__SNOWLINEAGE__STORE_CONN_ID="store",
    ).stdout  # fmt: skip
    assert said.startswith("fail  store")
    assert not [line for line in said.splitlines() if line.startswith("ok") and "store" in line]
