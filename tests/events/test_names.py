import itertools
import json
from urllib.parse import urlparse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.formats.openlineage import dataset_namespace
from airflow_snowlineage.formats.openlineage.names import full_name, identify, storable
from airflow_snowlineage.lineage.model import Dataset, Space


@pytest.mark.parametrize(
    "extra",
    [
        {"account": "MyOrg-Prod"},
        {"account": "xy12345"},
        {"account": "xy12345", "region": "eu-west-1"},
        {"account": "xy12345.westeurope.azure"},
        {"account": "xy12345.europe-west3.gcp", "region": "europe-west3.gcp"},
        {"account": "xy12345.us-east-2.privatelink"},
        {"account": "myorg-paws_and_claws"},
        {"account": "myorg-prod_aws"},
        {"account": "myorg-prod", "host": "myorg-prod.privatelink.example.com"},
        {"account": "sandbox", "host": "127.0.0.1", "port": 8443},
    ],
    ids=str,
)
def test_namespace_is_the_providers_for_the_same_connection(extra, monkeypatch):
    from airflow.providers.openlineage.sqlparser import SQLParser
    from airflow.providers.snowflake.hooks.snowflake import SnowflakeHook
    from airflow.sdk import Connection

    connection = Connection(conn_id="c", conn_type="snowflake", login="u", extra=json.dumps(extra))
    monkeypatch.setenv("AIRFLOW_CONN_C", connection.as_json())
    theirs = SQLParser.create_namespace(
        SnowflakeHook("c").get_openlineage_database_info(connection)
    )

    assert dataset_namespace(extra["account"], extra.get("region"), extra.get("host")) == theirs


def test_namespace_is_the_providers_for_every_mix_of_pieces():
    from airflow.providers.snowflake.utils.openlineage import fix_snowflake_sqlalchemy_uri

    for pieces in itertools.product(["", "Xy1", "-", "_", ".", "aws", "gcp", "azure"], repeat=4):
        account = "a" + "".join(pieces)
        theirs = urlparse(fix_snowflake_sqlalchemy_uri(f"snowflake://u:p@{account}/")).hostname
        assert dataset_namespace(account) == f"snowflake://{theirs}"


@pytest.mark.parametrize("account", ["", "https://myorg-prod", "my org", "a\n"])
def test_an_account_that_is_not_one_is_refused(account):
    with pytest.raises(InputError, match="myorg-myaccount"):
        dataset_namespace(account)


@pytest.mark.parametrize("parts", [("DB", "S", "T"), ("DB", "Mixed Case", 'say "hi" #1')])
def test_dataset_name_is_the_providers(parts):
    from airflow.providers.openlineage.utils.sql import TableSchema

    database, schema, name = parts
    theirs = TableSchema(table=name, schema=schema, database=database, fields=[]).to_dataset("ns")
    assert identify(Dataset(parts), "ns") == (theirs.namespace, theirs.name)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("s3://bucket/in/", ("s3://bucket", "in/")),
        ("gcs://bucket", ("gcs://bucket", "/")),
        ("azure://acme.blob.core.windows.net/raw/a.csv", ("wasbs://raw@acme", "a.csv")),
        ("odd place", ("ns", "odd place")),
    ],
)
def test_a_location_is_named_by_its_storage(url, expected):
    assert identify(Dataset((url,), Space.LOCATION), "ns") == expected


def test_no_two_datasets_share_a_name():
    parts = ["a", "a.b", "b", '"a', 'b"', '"a.b"', "@a", "a()", '"', "."]
    datasets = [
        Dataset(name, space)
        for name in itertools.product(parts, repeat=3)
        for space in (Space.RELATION, Space.STAGE, Space.FUNCTION)
    ]
    assert len(set(map(full_name, datasets))) == len(datasets)


@given(st.sets(st.text(" \n\r\0\u2028a", min_size=1, max_size=3), min_size=2))
def test_stand_ins_stay_apart_and_are_themselves_storable(names):
    sent = set(map(storable, names))
    assert len(sent) == len(names)
    assert all(storable(name) == name for name in sent)
