"""A location's path and secrets stay inside the deployment."""

import pytest
from sqlalchemy import URL

from airflow_snowlineage.lineage.objects import identify
from tests.collect.commands import run
from tests.history.exports import json_lines
from tests.usage import rows


@pytest.mark.parametrize(
    ("recorded", "stored"),
    [
        ("azure://a.blob.core.windows.net/c/f?sig=hunter2", "azure://a.blob.core.windows.net/c/f"),
        ("s3://KEY:hunter2@bucket/f", "s3://bucket/f"),
        ("s3://KEY:hun/ter2@bucket/f", "s3://bucket/f"),
        ("s3compat://host:9000/a@example.com/f", "s3compat://host:9000/a@example.com/f"),
        ("s3://bucket/tmp_exports/salaries/", "s3://bucket/tmp_exports/salaries/"),
        ("s3://tmpdatalake/x/a.csv", "s3://tmpdatalake/x/a.csv"),
        ("file:///tmp/tmpab12cd34/file0.txt", "file:///tmp/*"),
        ("file:///data/tmp_exports/a.csv", "file:///data/tmp_exports/a.csv"),
    ],
)
def test_a_location_is_stored_without_secrets_and_keeps_its_folders(recorded, stored):
    assert identify(recorded, "location")[0].parts == (stored,)


@pytest.mark.parametrize(
    ("url", "bucket"),
    [
        ("s3://exports/for Secret Person/a.csv", "s3://exports"),
        ("file:///home/secret/a", "file://"),
    ],
)
def test_a_snapshot_and_a_comment_name_only_the_bucket(tmp_path, url, bucket):
    store, snapshot = (URL.create("sqlite", database=str(tmp_path / name)) for name in "ab")
    unload = rows.read("A.X") | {"OBJECTS_MODIFIED": [{"location": url}]}
    run(store, "load", "-", "--account", "sandbox", input=json_lines([unload, rows.read("B.X")]))
    run(store, "snapshot", "-o", snapshot.database)
    assert b"secret" not in (tmp_path / "b").read_bytes().lower()
    assert "secret" not in run(snapshot, "downstream", "a").stdout.lower()
    (change := tmp_path / "drop.sql").write_text("drop table d.s.a")
    for asked in (store, snapshot):
        comment = run(asked, "impact", "--sql", change, "--to", "markdown", status=1).stdout
        assert f"`{bucket}`" in comment
        assert "secret" not in comment.lower()
        assert (
            "secret" not in run(asked, "impact", "a", "--to", "markdown", status=1).stdout.lower()
        )
