"""Row counts, in the reply and in QUERY_HISTORY."""

from uuid import uuid4

MERGE = (
    "merge into u using s on u.a = s.a when matched then update set d = b "
    "when not matched then insert values (s.a, b)"
)


def counts_of(client, sql, *binds):
    reply = client.connection.cmd_query(sql, 0, uuid4(), binding_params=dict(binds) or None)["data"]
    (row,) = client.usage("query_history", query_id=reply["queryId"])
    verbs = ("Inserted", "Updated", "Deleted")
    replied = (
        tuple(reply["stats"][f"numRows{verb}"] for verb in verbs) if "stats" in reply else None
    )
    return replied, tuple(row[f"ROWS_{verb.upper()}"] for verb in verbs)


def test_each_kind_of_statement_is_counted(client, tmp_path):
    (tmp_path / "rows.csv").write_text("1,2\n3,4\n5,6\n")
    client.run("create stage inbox", f"put file://{tmp_path}/rows.csv @inbox")
    expected = {
        "create table made as select * from s": (2, 0, 0),
        "copy into t from @inbox": (3, 0, 0),
        "insert into t select a, b from s": (2, 0, 0),
        "insert overwrite into t select a, b from s": (2, 0, 5),
        MERGE: (1, 1, 0),
        "insert all into t into u select a, b from s": (4, 0, 0),
        "update s set b = 0": (0, 2, 0),
        "delete from s where a = 1": (0, 0, 1),
        "truncate table t": (0, 0, 4),
    }
    for sql, counts in expected.items():
        assert counts_of(client, sql) == (counts, counts), sql


def test_a_reply_has_no_stats_if_no_row_changed(client):
    for sql in ("delete from s where a = 9", "create table twin clone s", "select * from s"):
        assert counts_of(client, sql) == (None, (0, 0, 0)), sql


def test_a_batch_is_counted_as_a_whole(client):
    binds = "1", {"type": "FIXED", "value": ["1", "2", "3"]}
    assert counts_of(client, "insert into t (x) values (?)", binds) == ((3, 0, 0), (3, 0, 0))
