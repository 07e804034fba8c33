from functools import partial

import pytest

from airflow_snowlineage.history.snowflake import Account
from airflow_snowlineage.selftest.runner import Selftest
from airflow_snowlineage.settings import Settings
from tests.support.snowflake import FaultySandbox


@pytest.fixture(scope="module")
def running_sandbox():
    with FaultySandbox() as sandbox:
        sandbox.execute('create database "Acme.db"', "create database scratch")
        sandbox.execute(
            "create table people (email varchar)",
            "alter table people modify column email set tag pii = 'email'",
            "alter table people modify column email set masking policy hide",
            "create dynamic table fresh warehouse = w as select * from people",
            "create stream arrivals on table people",
            "create table leavers (email varchar)",
            "alter table leavers set tag pii = 'email'",
            "drop table leavers",
            database="theirs",
        )
        yield sandbox


@pytest.fixture
def sandbox(running_sandbox):
    yield running_sandbox
    running_sandbox.heal()
    running_sandbox.set_lag(0, history_lag=0)


@pytest.fixture(scope="module")
def selftest_on(running_sandbox, tmp_path_factory):
    def log_in(user, role):
        connection = running_sandbox.connect(account="acmeorg-acmeprod", user=user, role=role)
        connection.snowlineage_ignore = user != "tasks_user"
        return connection

    def account(conn_id, role):
        connect = partial(log_in, f"{conn_id}_user", role)
        return Account("acmeorg-acmeprod", "snowflake://acmeorg-acmeprod", conn_id, connect)

    def selftest_on(tell=lambda message: None, **settings):
        folder = tmp_path_factory.mktemp("private-folder") / "selftest"
        # A role may share its name with a column or one of Snowflake's words.
        writer, reader = account("tasks", "a"), account("reader", "create")
        return Selftest(folder, writer, reader, Settings(**settings), tell)

    return selftest_on
