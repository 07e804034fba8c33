from datetime import UTC, datetime

import pytest

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.history.timestamps import parse_timestamp

MOMENT = datetime(2026, 3, 2, 20, 1, 7, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-02 20:01:07.000 +0000",
        "2026-03-02 12:01:07.000 -0800",
        "2026-03-02 12:01:07.000000000 -08:00",
        "2026-03-02 20:01:07.000 Z",
        "2026-03-02T12:01:07-08:00",
        "2026-03-03T01:31:07+05:30",
        "2026-03-02t20:01:07z",
        "2026-03-02 12:01:07-08",
        "2026-03-02 20:01:07",
        " 2026-03-02  20:01:07 UTC ",
        "2026-03-02 12:01:07 PST",
        "2026-03-02 12:01:07 GMT-8",
        "2026-03-02 12:01:07 America/Los_Angeles",
        "2026-03-02 08:01:07 PM",
        "2026/3/2 20:01:07",
        "03/02/2026 20:01:07",
        "3/2/26 8:01:07\u202fpm",
        "02.03.2026 20:01:07,000",
        "02-MAR-2026 20:01:07",
        "Mon, 02 Mar 2026 12:01:07 -0800",
        "Mon, 02 Mar 2026 12:01:07.000 PM -0800",
        "Mon Mar 02 20:01:07 +0000 2026",
        "Mon Mar  2 20:01:07 2026",
        "March 2, 2026, 8:01:07 PM",
        "20260302T200107Z",
        "1772481667",
        "1772481667000",
        "1772481667000000",
        "1772481667000000000",
        "1772481667.000000000 960",
    ],
)
def test_every_spelling_is_the_same_instant(text):
    assert parse_timestamp(text) == MOMENT
    assert parse_timestamp(text).tzinfo is UTC


@pytest.mark.parametrize(
    "text", ["2026-03-02 20:01:07.25 Z", "3/2/2026 20:01:07.25", "1772481667.25", "1772481667250"]
)
def test_fractions_are_kept_since_they_order_statements(text):
    assert parse_timestamp(text) == MOMENT.replace(microsecond=250_000)


def test_twelve_am_is_midnight():
    assert parse_timestamp("3/2/2026 12:30 AM").hour == 0
    assert parse_timestamp("3/2/2026 12:30 PM").hour == 12


@pytest.mark.parametrize(
    "text",
    [
        "yesterday",
        "01:07.0",
        "46083.83",
        "1.77248E+12",
        "31/01/2026 09:00",
        "2026-02-30 09:00:00",
        "2026-03-02 20:01:07 IST",
        "2026-03-02 20:01:07 /etc/passwd",
        "2026-03-02 20:01:07 PM",
        "0001-01-01 00:00:00 +0900",
        "9" * 5000,
    ],
)
def test_what_is_not_certain_is_refused(text):
    with pytest.raises(InputError, match="is not a timestamp"):
        parse_timestamp(text)
