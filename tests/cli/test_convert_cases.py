"""The installed command, over the outside cases and samples."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from airflow_snowlineage.cli.main import main
from tests.history.exports import FORMS
from tests.support.shared import shared_files

COMMAND = Path(sys.executable).with_name("snowlineage")


def edges_of(*arguments):
    done = subprocess.run([COMMAND, "convert", "--to", "json", *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr
    edges = json.loads(done.stdout)["edges"]
    pairs = [(tuple(edge["source"]), tuple(edge["target"])) for edge in edges]
    assert pairs == sorted(set(pairs))
    return [[edge["source"], edge["target"]] for edge in edges if edge["resolved"]]


def expected_of(path):
    return json.loads(path.with_suffix(".expected.json").read_text())


@pytest.mark.parametrize("path", shared_files("cases/*/*.jsonl"))
def test_every_case_is_exact_in_each_view(path):
    expected = {view: sorted(edges) for view, edges in expected_of(path).items()}
    assert {view: edges_of(path, "--sources", view) for view in expected} == expected


def test_the_recorded_rows_give_21_edges_and_16_different_ones(shared):
    paths = sorted(shared.glob("cases/recorded/*.jsonl"))
    apart = [edge for path in paths for edge in edges_of(path)]
    together = edges_of(*paths)
    assert (len(apart), len(together)) == (21, 16)
    assert all(edge in apart for edge in together)


@pytest.mark.parametrize("path", shared_files("samples/*.jsonl"))
def test_every_sample_converts_to_every_format(path):
    edges_of(path)
    for to in ("mermaid", "csv", "openlineage", "html"):
        result = CliRunner().invoke(main, ["convert", str(path), "--to", to])
        assert result.exit_code == 0, result.stderr


@pytest.mark.parametrize("path", shared_files("cases/*/*.jsonl") + shared_files("samples/*.jsonl"))
def test_every_export_of_it_gives_what_the_clean_file_gives(path):
    def converted(content):
        result = CliRunner().invoke(main, ["convert", "-", "--to", "json"], input=content)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    rows = [json.loads(line) for line in path.read_text().split("\n") if line]
    headings = dict.fromkeys(key for row in rows for key in row)
    clean = converted(path.read_bytes())
    for form, export in FORMS.items():
        assert converted(export([headings | row for row in rows]).encode()) == clean, form
