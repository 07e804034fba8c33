from dataclasses import fields
from datetime import timedelta

import pytest

from airflow_snowlineage.errors import SetupError
from airflow_snowlineage.provider_info import get_provider_info
from airflow_snowlineage.settings import Settings


def test_the_defaults_that_airflow_is_given_read_back_as_the_defaults():
    options = get_provider_info()["config"]["snowlineage"]["options"]
    assert set(options) == {option.name for option in fields(Settings)}
    assert Settings.read(lambda name: options[name]["default"]) == Settings()


def test_each_kind_of_value_is_parsed():
    given = {"capture": "FALSE", "exclude": " a , b/*,", "max_lag": "1.5", "retention_days": "0"}
    assert Settings.read(given.get) == Settings(
        capture=False, exclude=("a", "b/*"), max_lag=timedelta(seconds=1.5), retention_days=0
    )


@pytest.mark.parametrize(
    ("name", "text", "fix"),
    [
        ("capture", "maybe", "True or False"),
        ("poll_interval", "30m", "seconds, 0 or more, such as 1800"),
        ("poll_interval", "-1", "seconds"),
        ("max_lag", "nan", "seconds"),
        ("max_lag", "1e99", "seconds"),
        ("retention_days", "1.5", "whole number"),
    ],
)
def test_a_bad_value_is_named_with_the_fix(name, text, fix):
    with pytest.raises(SetupError, match=rf"\[snowlineage\] {name} is '{text}'.*{fix}"):
        Settings.read({name: text}.get)


def test_the_transport_stays_out_of_logs():
    assert "secret" not in repr(Settings(transport='{"auth": {"apiKey": "secret"}}'))
