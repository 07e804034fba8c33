import json
from urllib.parse import unquote

import pytest
from sqlalchemy import update

from airflow_snowlineage.catalog import artifacts
from airflow_snowlineage.catalog.artifacts import write_artifacts
from airflow_snowlineage.errors import SetupError
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.records import QueryState
from airflow_snowlineage.store.runs import settle_attempts
from airflow_snowlineage.store.tables import queries
from tests.catalog.warehouse import hour, write


def edges_in(path):
    return [edge["source"][-2] for edge in json.loads(path.read_bytes())["edges"]]


def test_a_run_is_written_again_only_when_its_lineage_changes(warehouse, tmp_path):
    warehouse.ran("etl/t", write("A.X>B.X", at=1), run="r")
    warehouse.ran("etl/idle", at=2, run="nothing")
    warehouse.ran(None, write("Z.X>B.X", at=1))
    assert write_artifacts(warehouse.store, tmp_path) == 1
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["r.json", "r.mmd"]
    assert "flowchart LR" in (tmp_path / "etl/r.mmd").read_text()
    assert write_artifacts(warehouse.store, tmp_path) == 0

    warehouse.ran("etl/late", write("B.X>C.X", at=2), run="r")
    assert write_artifacts(warehouse.store, tmp_path) == 1
    assert edges_in(tmp_path / "etl/r.json") == ["A", "B"]


def end_the_wait(warehouse, attempt_id, state):
    with warehouse.store.writing() as conn:
        conn.execute(update(queries).filter_by(attempt_id=attempt_id).values(state=state))
        assert settle_attempts(conn, [attempt_id], ["acme"], Settings(), hour(9)) == 1


def warnings_in(folder):
    """Those of the JSON, which the diagram must have too."""
    *warnings, summary = json.loads((folder / "etl/r.json").read_bytes())["coverage"]["notices"]
    lines = (folder / "etl/r.mmd").read_text().splitlines()
    assert [line[5:] for line in lines if line.startswith("  %% ")] == [*warnings, summary]
    return warnings


@pytest.mark.parametrize(
    ("state", "warnings"),
    [
        (QueryState.NO_LINEAGE, []),
        (QueryState.EXPIRED, ["Edges may be missing: 1 task run incomplete (etl/late)."]),
    ],
)
def test_the_files_say_what_they_lack_until_that_changes(warehouse, tmp_path, state, warnings):
    warehouse.ran("etl/t", write("A.X>B.X", at=1), run="r")
    late = warehouse.ran("etl/late", at=2, run="r", state=QueryState.PENDING)
    write_artifacts(warehouse.store, tmp_path)
    assert warnings_in(tmp_path) == ["Edges may be missing: 1 task run pending (etl/late)."]

    end_the_wait(warehouse, late, state)
    assert write_artifacts(warehouse.store, tmp_path) == 1
    assert warnings_in(tmp_path) == warnings
    assert write_artifacts(warehouse.store, tmp_path) == 0


def test_a_run_that_settles_while_it_is_written_stays_due(warehouse, tmp_path, monkeypatch):
    warehouse.ran("etl/t", write("A.X>B.X", at=1), run="r")
    late = warehouse.ran("etl/late", at=2, run="r", state=QueryState.PENDING)

    def overtaken(*arguments):
        monkeypatch.undo()
        end_the_wait(warehouse, late, QueryState.NO_LINEAGE)
        artifacts._save(*arguments)

    monkeypatch.setattr(artifacts, "_save", overtaken)
    write_artifacts(warehouse.store, tmp_path)
    assert write_artifacts(warehouse.store, tmp_path) == 1
    assert warnings_in(tmp_path) == []


def test_a_run_with_no_lineage_gets_no_files_when_it_settles(warehouse, tmp_path):
    idle = warehouse.ran("etl/idle", at=2, run="r", state=QueryState.PENDING)
    end_the_wait(warehouse, idle, QueryState.NO_LINEAGE)
    assert write_artifacts(warehouse.store, tmp_path / "root") == 0
    assert not (tmp_path / "root").exists()


def test_any_run_id_makes_one_file_inside_the_root(warehouse, tmp_path):
    run_ids = ["manual__2026-03-01T02:00:00+00:00", "..", "../../up", "/abs", "a/b", "a%2Fb", "夜"]
    long_ids = ["夜" * 249 + end for end in "12"]
    for run_id in (*run_ids, *long_ids):
        warehouse.ran("../t", write("A.X>B.X", at=1), run=run_id)
    write_artifacts(warehouse.store, tmp_path / "root")
    files = list(tmp_path.rglob("*.json"))
    assert {path.parent for path in files} == {tmp_path / "root" / "%2E."}
    assert len(files) == len(run_ids) + len(long_ids)
    assert {unquote(path.stem) for path in files} > set(run_ids)


def test_object_storage(warehouse, tmp_path):
    from airflow.sdk import ObjectStoragePath

    for at, url in enumerate((f"file://{tmp_path}/bucket", f"memory://{tmp_path.name}/lineage")):
        warehouse.ran("etl/t", write("A.X>B.X", at=at), run="a:/b", try_number=at + 1)
        root = ObjectStoragePath(url)
        assert write_artifacts(warehouse.store, root) == 1
        assert edges_in(root / "etl" / "a%3A%2Fb.json") == ["A"]
    assert (tmp_path / "bucket/etl/a%3A%2Fb.mmd").is_file()


def test_a_run_stays_due_while_it_cannot_be_written(warehouse, tmp_path):
    warehouse.ran("secret_dag/t", write("A.X>B.X", at=1))
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="artifact_path") as raised:
        write_artifacts(warehouse.store, tmp_path / "file")
    assert "secret_dag" not in str(raised.value)
    assert write_artifacts(warehouse.store, tmp_path) == 1


def test_a_slow_writer_does_not_leave_old_files_behind(warehouse, tmp_path, monkeypatch):
    warehouse.ran("etl/t", write("A.X>B.X", at=1), run="r")

    def overtaken(*arguments):
        monkeypatch.undo()
        warehouse.ran("etl/late", write("B.X>C.X", at=2), run="r")
        write_artifacts(warehouse.store, tmp_path)
        artifacts._save(*arguments)

    monkeypatch.setattr(artifacts, "_save", overtaken)
    write_artifacts(warehouse.store, tmp_path)
    assert write_artifacts(warehouse.store, tmp_path) == 1
    assert edges_in(tmp_path / "etl/r.json") == ["A", "B"]


def test_a_pruned_run_is_not_written_empty(warehouse, tmp_path):
    warehouse.ran("etl/t", write("A.X>B.X", at=1))
    warehouse.prune(before=24)
    assert write_artifacts(warehouse.store, tmp_path) == 0
