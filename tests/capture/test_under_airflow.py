"""Each way of sending a statement, under a real Airflow, against the sandbox's own query log."""

import json
import re
import socket
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import pytest

from airflow_snowlineage.collect.poll import run_poll
from airflow_snowlineage.history.snowflake import Account
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import MARKER
from demo.processes import free_port
from tests.capture.support import Stored
from tests.support.airflow import running_airflow
from tests.support.snowflake import FaultySandbox

pytestmark = pytest.mark.slow

DAG_ID = "capture_cases"


@dataclass(frozen=True)
class Case:
    writes: int
    """How many statements write rows, so that a case that does nothing cannot pass."""
    state: str = "success"
    unseen: int = 0
    """How many of those capture cannot know of."""
    undone: int = 0
    attempt: str = "complete"


CASES = {
    "one_statement": Case(1),
    "a_list": Case(2),
    "split": Case(2),
    "not_split": Case(2),
    "our_operator": Case(2),
    "check": Case(0),
    "value_check": Case(0),
    "column_check": Case(0),
    "sql_api": Case(2),
    "sql_api_deferred": Case(2),
    "copy": Case(1),
    "snowpark": Case(1),
    "hooks_and_cursors": Case(5),
    "pandas": Case(1),
    "alchemy": Case(1),
    "threads_and_forks": Case(7),
    "mapped": Case(2),
    "retried": Case(2),
    "deferred": Case(2),
    "committed_then_failed": Case(1, "failed"),
    "rolled_back": Case(1, "failed", undone=1),
    "procedure": Case(2),
    "script": Case(2),
    "in_a_template": Case(0),
    "callbacks": Case(5),
    "on_kill": Case(1, "failed"),
    "timed_out": Case(1, "failed", unseen=1, attempt="incomplete"),
    "timed_out_with_tag": Case(1, "failed"),
    "killed": Case(2, "failed", unseen=1, attempt="open"),
    "killed_with_tag": Case(2, "failed", attempt="open"),
    "other_process": Case(1),
    "recorded_by_hand": Case(1),
    "excluded": Case(1, unseen=1, attempt="absent"),
    "excluded_but_ours": Case(1),
    "store_down": Case(1),
    "store_hanging": Case(1),
    "store_missing": Case(1),
}
STORE_FAULTS = {name for name in CASES if name.startswith("store_")}


class Outcome:
    """Runs the DAG, loads what went to logs instead of the store, and then runs one poll."""

    def __init__(self, airflow, sandbox, stored):
        run_id = airflow.trigger(DAG_ID)
        airflow.wait(DAG_ID, run_id, timeout=800)
        self.states = airflow.task_states(DAG_ID, run_id)
        self.logs = {name: airflow.log(DAG_ID, run_id, name) for name in CASES}
        self.results = {name: airflow.xcom(DAG_ID, run_id, name) for name in STORE_FAULTS}
        # Snowpark also asks for queries to be described, which runs nothing.
        self.sent = [query for query in sandbox.query_log() if query.type != "DESCRIBE_QUERY"]
        self.stored_by_tasks = {query.task_id for query in stored.queries().values()}

        # On a busy machine, a healthy store can be too slow for a task as well.
        logged = [name for name, log in self.logs.items() if MARKER in log]
        files = [path for name in logged for path in airflow.log_files(DAG_ID, run_id, name)]
        airflow.run("snowlineage", "load", *files)
        self.attempts = stored.attempts(dag_id=DAG_ID)

        account = Account("sandbox", "snowflake://sandbox", "reader", sandbox.connect)
        with Store.open(stored.url) as store:
            run_poll(store, account, Settings(max_lag=timedelta(0)))
        self.queries = stored.queries()


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capture")
    stored = Stored(folder / "store.db")
    Store.open(stored.url).close()
    (folder / "rows.csv").write_text("1\n")

    def postgres_at(port):
        return json.dumps({"conn_type": "postgres", "host": "127.0.0.1", "port": port})

    with FaultySandbox() as sandbox, socket.create_server(("127.0.0.1", 0)) as silent:
        write = "INSERT INTO TARGET SELECT A FROM SOURCE"
        sandbox.execute(
            "CREATE TABLE SOURCE AS SELECT 1 AS A",
            "CREATE TABLE TARGET (A INT)",
            "CREATE STAGE FILES",
            f"CREATE PROCEDURE LOAD() RETURNS TEXT LANGUAGE SQL AS $$BEGIN {write}; {write}; END$$",
            database="D",
            schema="S",
        )
        with sandbox.connect(database="D", schema="S") as connection:
            connection.cursor().execute(f"PUT file://{folder}/rows.csv @FILES")
        env = {
            **sandbox.environment(),
            **{
                f"AIRFLOW_CONN_{name.upper()}": sandbox.airflow_connection("D", "S", user=name)
                for name in CASES
            },
            "AIRFLOW_CONN_STORE_DOWN_POSTGRES": postgres_at(free_port()),
            "AIRFLOW_CONN_STORE_HANGING_POSTGRES": postgres_at(silent.getsockname()[1]),
            "AIRFLOW__SNOWLINEAGE__STORE_PATH": stored.url.database,
            "AIRFLOW__SNOWLINEAGE__EXCLUDE": "capture_*/excluded*",
        }
        with running_airflow(folder, [Path(__file__).parent / "dags"], env) as airflow:
            return Outcome(airflow, sandbox, stored)


def is_write(query):
    writes = {"INSERT", "COPY", "CREATE_TABLE_AS_SELECT"}
    return query.type in writes and query.status == "SUCCESS"


@pytest.mark.parametrize(("name", "case"), CASES.items(), ids=CASES)
def test_every_query_goes_to_its_attempt(outcome, name, case):
    states = {state for task, state in outcome.states.items() if task.split("[")[0] == name}
    assert states == {case.state}, outcome.logs[name]

    sent = [query for query in outcome.sent if query.user.lower() == name]
    marks = {
        query.session: (int(mark[1]), int(mark[2]))
        for query in sent
        if (mark := re.search(r"/\* attempt (\S+) (\S+) \*/", query.text))
    }
    truth = {query.id: marks.get(query.session, (-1, 1)) for query in sent}
    recorded = {
        query_id: (query.map_index, query.try_number)
        for query_id, query in outcome.queries.items()
        if query.task_id == name
    }
    writes = [query.id for query in sent if is_write(query)]
    assert sent
    assert len(writes) == case.writes
    assert recorded.items() <= truth.items()
    if case.attempt == "absent":
        assert not recorded
    else:
        assert truth.keys() - recorded.keys() == set(writes[len(writes) - case.unseen :])

    assert Counter(outcome.queries[each].state for each in writes if each in recorded) == Counter(
        resolved=case.writes - case.unseen - case.undone, rolled_back=case.undone
    )
    attempts = {
        "open" if not attempt.closed_at else "incomplete" if attempt.gap else "complete"
        for attempt in outcome.attempts
        if attempt.task_id == name
    }
    assert (attempts or {"absent"}) == {case.attempt}


def test_no_query_goes_to_a_task_that_did_not_send_it(outcome):
    senders = {query.id: query.user.lower() for query in outcome.sent}
    assert {
        each: query.task_id for each, query in outcome.queries.items()
    }.items() <= senders.items()


def test_each_process_prints_one_line(outcome):
    processes = {"mapped": 2, "retried": 2, "deferred": 2}
    processes |= {"excluded": 0, "killed": 0, "killed_with_tag": 0}
    lines = {name: log.count("Snowlineage ") for name, log in outcome.logs.items()}
    assert lines == {name: processes.get(name, 1) for name in CASES}


def test_tasks_write_to_the_store_themselves_unless_it_is_broken(outcome):
    assert not outcome.stored_by_tasks & STORE_FAULTS
    assert len(outcome.stored_by_tasks) > len(CASES) / 2
    assert outcome.results == {name: [["(1)"], ["(7)"]] for name in STORE_FAULTS}
