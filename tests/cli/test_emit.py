from airflow_snowlineage.store.database import Store
from tests.collect.commands import run


def test_a_url_with_no_scheme_is_said_to_lack_one(store_url):
    Store.open(store_url).close()
    said = run(store_url, "emit", "--replay", "--url", "127.0.0.1:5000", status=2).stderr
    assert "in --url cannot be made: its URL lacks http://" in said


def test_a_mistyped_transport_gets_one_message(store_url, caplog):
    Store.open(store_url).close()
    variables = {"AIRFLOW__SNOWLINEAGE__TRANSPORT": '{"type": "htp"}'}
    [said] = run(store_url, "emit", status=2, env=variables).stderr.splitlines()
    assert "Check its type" in said
    assert "values to unpack" not in caplog.text
