import json
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.store.records import AttemptKey, Query, Report, reports_in, to_log_line

NOW = datetime(2026, 1, 2, 3, 4, 5, 6, tzinfo=UTC)
QUERY = Query("01", "account", NOW, NOW, may_have_children=True)
REPORT = Report(AttemptKey('d"ä\n', "run+1", "task", 2, 3), NOW, NOW, (QUERY,), "token", "a gap")


@pytest.mark.parametrize(
    "dress",
    [
        str,
        lambda line: f"[2026-01-02 03:04:05] WARNING - Text. {line} source=task\r\n",
        lambda line: json.dumps({"event": json.dumps(line)}),
    ],
)
def test_a_report_survives_any_log_format(dress):
    lines = ["noise", dress(to_log_line(REPORT)), "snowlineage-report: is mentioned"]
    assert list(reports_in(lines)) == [REPORT]


def test_sql_stays_out_of_the_log():
    line = to_log_line(replace(REPORT, queries=(replace(QUERY, sql="a secret"),)))
    assert list(reports_in([line])) == [REPORT]


@pytest.mark.parametrize("lost", [1, 2, 3, 4, 50])
def test_a_line_cut_short_is_reported_and_the_rest_still_read(lost):
    line, problems = to_log_line(REPORT), []
    assert list(reports_in(["", line[:-lost], line], problems.append)) == [REPORT]
    assert ["line 2 is cut short" in str(problem) for problem in problems] == [True]


def test_a_newer_format_is_refused():
    with pytest.raises(InputError, match="Upgrade"):
        list(reports_in(["snowlineage-report:2:abcd"]))
