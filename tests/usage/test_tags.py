"""Tags and masking policies, copied from Snowflake or loaded from exports."""

from datetime import UTC, datetime, timedelta

from click.testing import CliRunner
from snowflake.connector import DictCursor

from airflow_snowlineage.cli.main import main
from airflow_snowlineage.collect.metadata import copy_if_due
from airflow_snowlineage.lineage.model import Column, Dataset
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.datasets import POLICIES, TAGS, read_governance
from tests.collect.commands import run
from tests.history.exports import delimited
from tests.usage.test_reads import session_of

SCRIPT = """
create table people (id int, email varchar, phone varchar);
create tag owner;
alter database d set tag owner = 'data', tier = 'gold';
alter schema s set tag owner = 'crm';
alter table people modify column email set tag owner = 'it''s ours';
create masking policy hide as (v varchar) returns varchar -> '***';
alter table people modify column phone set masking policy hide;
"""
EXPECTED = {
    "ID": ({"OWNER": "crm", "TIER": "gold"}, None),
    "EMAIL": ({"OWNER": "it's ours", "TIER": "gold"}, None),
    "PHONE": ({"OWNER": "crm", "TIER": "gold"}, ("D", "S", "HIDE")),
}


def on_people(url):
    people = Dataset(("D", "S", "PEOPLE"))
    with Store.open(url) as store, store.reading() as conn:
        governance = read_governance(conn, "sandbox", people.parts)
    found = {}
    for name in EXPECTED:
        column = Column(people, name)
        policy = governance.policy_of(column)
        tags = {tag.name[-1]: tag.value for tag in governance.tags_of(column)}
        found[name] = tags, policy and policy.name
    return found


def test_the_copy_is_made_once_a_day_and_replaces_the_last(sandbox, store_url):
    def copy(hours):
        with Store.open(store_url) as store, session_of(sandbox) as session:
            now = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(hours=hours)
            for view in (TAGS, POLICIES):
                copy_if_due(view, store, session, Settings(), now)
        return session.requests

    sandbox.execute(SCRIPT, database="D", schema="S")
    assert copy(0) == 2
    sandbox.execute(
        "alter table d.s.people modify column phone unset masking policy",
        "alter database d unset tag d.s.tier",
    )
    assert (copy(23), on_people(store_url)) == (0, EXPECTED)
    assert (copy(24), on_people(store_url)["PHONE"]) == (2, ({"OWNER": "crm"}, None))


def test_what_query_exports_can_be_loaded_alone(sandbox, url, tmp_path):
    sandbox.execute(SCRIPT, database="D", schema="S")
    with sandbox.connect() as connection:
        for what in ("tags", "policies"):
            sql = CliRunner().invoke(main, ["query", what]).stdout
            rows = connection.cursor(DictCursor).execute(sql).fetchall()
            (tmp_path / what).write_text(delimited(rows))
    files = "--tags", tmp_path / "tags", "--policies", tmp_path / "policies"
    run(url, "load", *files, "--account", "sandbox")
    assert on_people(url) == EXPECTED

    refused = run(url, "load", "--tags", tmp_path / "policies", status=2)
    assert "snowlineage query tags" in refused.stderr
    assert on_people(url) == EXPECTED
