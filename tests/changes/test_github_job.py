"""The scripts of the job in docs/pull-requests.md, run on a git repository with a stand-in gh."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from airflow_snowlineage.sandbox import Sandbox
from tests.support.production import collect, dashboard, execute, run_task, snapshot_of
from tests.support.shared import REPO

pytestmark = pytest.mark.skipif(not shutil.which("jq"), reason="the stand-in for gh needs jq")

GUIDE = (REPO / "docs" / "pull-requests.md").read_text()
WORKFLOW = yaml.safe_load(re.search(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)[1])
STEPS = {step.get("name"): step for step in WORKFLOW["jobs"]["impact"]["steps"]}
MARKER = STEPS["Comment"]["env"]["MARKER"]
BOT = "github-actions[bot]"
REPORT = "create or replace table d.s.report as select sum(amount) as total from d.s.totals"
DROP = {"drop.sql": "drop table d.s.totals"}


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    login = {"database": "D", "schema": "S"}
    with Sandbox() as sandbox:
        execute(sandbox, ["create table totals (amount int)"], **login)
        report = run_task(sandbox, "shop", "report", [REPORT], **login)
        execute(sandbox, [dashboard(1, "select total from report")], role="bi", **login)
        return snapshot_of(collect(sandbox, tmp_path_factory.mktemp("job") / "store.db", [report]))


class PullRequest:
    def __init__(self, folder, snapshot):
        self.folder, self.snapshot = folder, snapshot
        self.comments_file = folder / "comments.json"
        self.comments_file.write_text("[]")
        gh = folder / "gh"
        stand_in = shlex.join([sys.executable, str(Path(__file__).with_name("fake_gh.py"))])
        gh.write_text(f'#!/bin/sh\nexec {stand_in} "$@"\n')
        gh.chmod(0o755)
        # A runner has no Airflow set up, so the command must not import it.
        (folder / "airflow.py").write_text("raise SystemExit(9)")
        programs = [folder, Path(sys.executable).parent, Path(shutil.which("jq")).parent]
        self.env = {
            "PATH": ":".join(map(str, [*programs, "/usr/bin", "/bin"])),
            "PYTHONPATH": str(folder),
            "COMMENTS": str(self.comments_file),
            "GITHUB_REPOSITORY": "shop/warehouse",
        }

    def bodies(self):
        return [comment["body"] for comment in json.loads(self.comments_file.read_text())]

    def add_comment(self, author, body):
        comments = json.loads(self.comments_file.read_text())
        comments.append({"id": len(comments) + 1, "user": {"login": author}, "body": body})
        self.comments_file.write_text(json.dumps(comments))

    def push(self, changes, *, has_snapshot=True, **env):
        """Run the job on a fresh runner, and return the exit status of its last two steps.

        :param changes: All that differs from the base branch. None deletes a file.
        """
        runner = Path(tempfile.mkdtemp(dir=self.folder))
        checkout = runner / "checkout"
        checkout.mkdir()
        env |= self.env | {"RUNNER_TEMP": str(runner)}

        def run(script, **more):
            command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
            return subprocess.run(command, cwd=checkout, env=env | more).returncode

        git = "git -c user.name=test -c user.email=test@example.com"
        for files in ({"report.sql": REPORT}, changes):
            for name, text in files.items():
                if text is None:
                    (checkout / name).unlink()
                else:
                    (checkout / name).write_text(text)
            assert run(f"git init -qb main; git add .; {git} commit -qm push --allow-empty") == 0
        if has_snapshot:
            shutil.copy(self.snapshot, runner / "lineage.db")

        judged = run(STEPS["Judge the change"]["run"])
        expressions = {
            "${{ github.token }}": "unused",
            "${{ github.event.number }}": "7",
            "${{ steps.judge.outcome }}": "failure" if judged else "success",
        }
        step = STEPS["Comment"]
        step_env = {name: expressions.get(value, value) for name, value in step["env"].items()}
        return judged, run(step["run"], **step_env)


@pytest.fixture
def pull_request(tmp_path, snapshot):
    return PullRequest(tmp_path, snapshot)


def test_a_break_fails_the_job_and_gets_a_comment(pull_request):
    changes = {"-a $(name).sql": "drop table d.s.totals", "report.sql": None}
    assert pull_request.push(changes) == (1, 0)
    (body,) = pull_request.bodies()
    assert body.startswith(f"{MARKER}\n\n### Used")
    assert "`D.S.TOTALS` is dropped in `-a $(name).sql:1`" in body
    assert "`D.S.REPORT` is no longer written in `report.sql:1`" in body


def test_sql_in_a_python_file_is_judged(pull_request):
    assert pull_request.push({"dag.py": 'Run(sql="drop table d.s.totals")'}) == (1, 0)
    assert "`D.S.TOTALS` is dropped in `dag.py:1`" in pull_request.bodies()[0]


def test_later_pushes_update_our_comment_and_no_other(pull_request):
    before = [f"{MARKER}\n\nA copy by someone else.", *["A remark."] * 40, f"It quotes {MARKER}"]
    for body in before:
        pull_request.add_comment(BOT if body == before[-1] else "someone", body)
    assert pull_request.push(DROP) == (1, 0)
    pull_request.add_comment(BOT, "Coverage is 90%.")

    def ours():
        *earlier, own, last = pull_request.bodies()
        assert (earlier, last) == (before, "Coverage is 90%.")
        return own

    assert "### Used" in ours()
    assert pull_request.push({"new.sql": "create table d.s.new (a int)"}) == (0, 0)
    assert "### No use seen" in ours()
    assert pull_request.push({}) == (0, 0)
    assert ours() == f"{MARKER}\n\n### This pull request no longer changes any SQL.\n"


def test_a_push_that_cannot_be_judged_takes_the_old_verdict_down(pull_request):
    pull_request.add_comment(BOT, f"{MARKER}\n\n### No use seen")
    assert pull_request.push(DROP, has_snapshot=False) == (2, 0)
    (body,) = pull_request.bodies()
    assert "could not be judged" in body and "No use seen" not in body


def test_a_pull_request_with_no_sql_gets_no_comment(pull_request):
    assert pull_request.push({"comment.md": "A file of the project's own."}) == (0, 0)
    assert pull_request.bodies() == []


def test_no_second_comment_is_posted_when_the_comments_cannot_be_listed(pull_request):
    pull_request.add_comment(BOT, MARKER)
    assert pull_request.push(DROP, FAILING_METHOD="GET") == (1, 1)
    assert pull_request.bodies() == [MARKER]


def test_the_comment_step_runs_after_a_failure_and_with_no_verdict():
    assert STEPS["Comment"]["if"] == "${{ !cancelled() }}"
    assert STEPS["Judge the change"]["id"] == "judge"
