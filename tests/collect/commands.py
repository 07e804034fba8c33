"""Running ``snowlineage``: in this process on a named store, or as installed, with Airflow."""

import os
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from airflow_snowlineage.cli.main import main


def run(store_url, *arguments, status=0, **how):
    is_file = store_url.drivername == "sqlite"
    location = store_url.database if is_file else str(store_url.set(drivername="postgresql"))
    result = CliRunner().invoke(main, [*map(str, arguments), "--store", location], **how)
    assert result.exit_code == status, result.output
    return result


def run_installed(home, *arguments, status=0, **variables):
    """With an Airflow that has no database."""
    done = subprocess.run(
        [Path(sys.executable).with_name("snowlineage"), *arguments],
        env=os.environ | {"AIRFLOW_HOME": str(home)} | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done
