"""A real Airflow for a test module: start one, trigger many DAGs, then wait."""

import json
import shutil
from functools import cached_property
from pathlib import Path

from demo.local_airflow import LocalAirflow, run_path


class AirflowUnderTest(LocalAirflow):
    @cached_property
    def worker_homes(self):
        """Add to this the home of any worker that has its own."""
        return []

    def log_files(self, dag_id, run_id, task_id):
        """The task's own logs, one for each map index and try."""
        folder = f"logs/dag_id={dag_id}/run_id={run_id}/task_id={task_id}"
        return sorted(
            path
            for home in (self.home, *self.worker_homes)
            for path in (home / folder).rglob("attempt=*.log")
            if "trigger" not in path.name
        )

    def log(self, dag_id, run_id, task_id):
        """The messages in those logs, and those of their exceptions, a line each."""
        messages = []
        for path in self.log_files(dag_id, run_id, task_id):
            for line in path.read_text().splitlines():
                record = json.loads(line)
                messages.append(str(record.get("event")))
                messages += [
                    f"{error['exc_type']}: {error['exc_value']}"
                    for error in record.get("error_detail") or ()
                ]
        return "\n".join(messages)

    def xcom(self, dag_id, run_id, task_id, key="return_value"):
        path = f"{run_path(dag_id, run_id)}/taskInstances/{task_id}/xcomEntries/{key}"
        return self.api("GET", path, params={"deserialize": True})["value"]


def running_airflow(folder, dags=(), env=None, **options):
    """Use in a ``with``. ``dags`` are files or folders; ``options`` are those of LocalAirflow."""
    home = Path(folder) / "airflow"
    dags_folder = home / "dags"
    dags_folder.mkdir(parents=True, exist_ok=True)
    for source in map(Path, dags):
        if source.is_dir():
            shutil.copytree(source, dags_folder, dirs_exist_ok=True)
        else:
            shutil.copy(source, dags_folder)
    return AirflowUnderTest(home, dags_folder=dags_folder, env=env or {}, **options)
