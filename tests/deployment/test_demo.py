"""The demo, as a new user runs it: from the one command to Ctrl-C."""

import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
import requests

from tests.support.shared import REPO

pytestmark = pytest.mark.slow


@pytest.mark.timeout(1200)  # It runs every example twice, and then every question.
def test_the_demo_shows_lineage_serves_the_ui_and_leaves_nothing_behind(tmp_path):
    theirs = tmp_path / "their_airflow"
    command = [REPO / "scripts" / "demo", "--lag", "5", "--port", "0"]
    env = os.environ | {"AIRFLOW_HOME": str(theirs)}
    with subprocess.Popen(
        command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            output = ""
            for line in demo.stdout:
                output += line
                if "Ctrl-C" in line:
                    break
            assert demo.poll() is None, output
            page = requests.get(re.search(r"Airflow: (\S+)", output)[1], timeout=60)
            family = psutil.Process(demo.pid).children(recursive=True)
            listening = {
                connection.laddr.ip
                for process in family
                if process.is_running()
                for connection in process.net_connections("tcp")
                if connection.status == psutil.CONN_LISTEN
            }
        finally:
            demo.send_signal(signal.SIGINT)

    assert demo.returncode == 0
    assert page.ok
    assert listening == {"127.0.0.1"}
    assert not [one for one in family if one.is_running() and one.status() != psutil.STATUS_ZOMBIE]
    assert not theirs.exists()
    assert "Snowflake was a simulation" in output
    assert "Add: load_prices >> report" in output
    assert "Metabase dashboard 12 (user METABASE with role REPORTING)  3 queries" in output
    assert "CRM.REPORTING.BY_PLAN.PLAN_CODE (view)" in output
    assert "No use seen of CRM.REPORTING.MEMBERS_BACKUP" in output
    assert "from CRM.RAW.MEMBERS.EMAIL" in output
    assert "ok    connection  'snowflake_default' logs in" in output
    assert "bike_warehouse: the same 23 edges, and nothing is missing" in output
    assert "cost 2,200.00 dollars" in output
    assert "now costs 22.00 dollars" in output
    assert 'subgraph t2["HELLO.SHOP.ORDER_TOTALS"]' in output

    question = re.search(r"Ask a question: (.+)", output)[1]
    assert "BIKES.RAW.PLANS" in subprocess.check_output(question, shell=True, text=True)
    events = Path(re.search(r"OpenLineage events \(\d+\): (.+)", output)[1])
    assert "columnLineage" in events.read_text()
    for command, verdict in guide_examples():
        arguments = [
            shlex.split(question)[0],
            *shlex.split(command),
            "--store",
            question.split()[-1],
        ]
        answer = subprocess.run(arguments, capture_output=True, text=True, check=False)
        assert answer.stdout.startswith(verdict), answer.stdout + answer.stderr
    shutil.rmtree(events.parent)


def guide_examples():
    """Each command of the guide, with the first line of its output up to any time."""
    guide = (REPO / "docs" / "ask.md").read_text()
    examples = re.findall(r"^\$ snowlineage (.+)\n(.+?)(?:\d{4}-.*)?$", guide, re.MULTILINE)
    assert examples
    return examples
