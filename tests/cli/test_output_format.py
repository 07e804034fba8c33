"""The extension of -o chooses the format when --to does not."""

import pytest
from click.testing import CliRunner

from airflow_snowlineage.cli.convert import convert
from airflow_snowlineage.cli.questions import why
from tests.support.shared import REPO


@pytest.mark.parametrize(
    ("name", "options", "start"),
    [
        ("page.html", [], "<!doctype html>"),
        ("PAGE.HTM", [], "<!doctype html>"),
        ("edges.csv", [], "source_database,"),
        ("graph.json", [], "{"),
        ("wiki.md", [], "flowchart"),
        ("page.html", ["--to=mermaid"], "flowchart"),
    ],
)
def test_the_extension_chooses_unless_to_is_given(tmp_path, name, options, start):
    arguments = [str(REPO / "examples/access_history.csv"), "-o", str(tmp_path / name), *options]
    assert CliRunner().invoke(convert, arguments).exit_code == 0
    assert (tmp_path / name).read_text(encoding="utf-8").startswith(start)


def test_an_extension_that_the_command_cannot_write_is_refused(tmp_path):
    result = CliRunner().invoke(why, ["-o", str(tmp_path / "why.html")])
    assert result.exit_code == 2
    assert "cannot write .html files. Give --to tree or json." in result.stderr
