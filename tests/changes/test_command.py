"""From a small production, through its snapshot, to the verdict and the comment."""

import json
import os
import re
import sqlite3
import zlib
from contextlib import closing, suppress
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from airflow_snowlineage import open_catalog
from airflow_snowlineage.catalog.output.markdown import _text
from airflow_snowlineage.jobs.publishing import Publication, publish_snapshot
from airflow_snowlineage.sandbox import Sandbox
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import DagTask
from tests.support.production import (
    collect,
    dashboard,
    execute,
    impact,
    run_task,
    snapshot_of,
    snowlineage,
)

LOGIN = {"database": "D", "schema": "S"}
MARKUP = "`<img src=x> [a](http://b) @team **c** | \n# d ``` www.e.com"
SET_UP = [
    "create table orders (id int, cents int, status string, note string, spare int)",
    "create table totals (id int, amount float, loaded date)",
    "create view notes as select id, note from orders where id > 8675309",
    "create table archive (id int, cents int)",
    f'create table odd ("{MARKUP}" int)',
]
LOAD = "insert into totals (id, amount) select id, cents / 100 from orders where status = 'paid'"
REPORT = "create or replace table report as select sum(amount) as total from totals"
ARCHIVE = "insert into archive select id, id from orders"
TASKS = {
    "load": [LOAD],
    "stamp": ["update totals set loaded = current_date()"],
    "report": [REPORT],
    "archive": [ARCHIVE],
    "odd": [f'create or replace table "{MARKUP}" as select * from odd'],
}


@pytest.fixture(scope="module")
def production():
    with Sandbox() as sandbox:
        execute(sandbox, SET_UP, user="secret_admin", **LOGIN)
        retired = "create table report as select count(retired_column) as total from retired_table"
        execute(sandbox, ["create table retired_table (retired_column int)", retired], **LOGIN)
        reports = [
            run_task(sandbox, "shop", *task, user="secret_task", **LOGIN) for task in TASKS.items()
        ]
        reports[0] = replace(reports[0], dag=(DagTask("load", owners=("payments",)),))
        reads = [dashboard(1, "select total from report"), dashboard(2, "select note from notes")]
        execute(sandbox, reads, user="secret_analyst", role="bi", **LOGIN)
        yield sandbox, reports


@pytest.fixture(scope="module")
def store(production, tmp_path_factory):
    return collect(production[0], tmp_path_factory.mktemp("production") / "store.db", production[1])


@pytest.fixture(scope="module")
def snapshot(store):
    return snapshot_of(store)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def files(*scripts):
        for number, script in enumerate(scripts):
            Path(f"{number}.sql").write_text(script)
        return ["--schema", "d.s", "--sql", *(f"{number}.sql" for number in range(len(scripts)))]

    return files


def comment(snapshot, arguments, status=1):
    return snowlineage("impact", "--store", snapshot, "--to", "markdown", *arguments, status=status)


def test_a_break_reaches_the_tasks_and_dashboards_beyond_it(snapshot, files):
    answer = impact(snapshot, *files("\nalter table orders drop column cents"))
    (removed,) = answer["removed"]
    assert (removed["name"], removed["file"], removed["line"]) == ("D.S.ORDERS.CENTS", "0.sql", 2)
    assert [(b["dataset"], b["writer"]) for b in removed["breaks"]] == [("D.S.TOTALS", "shop/load")]
    assert answer["downstream"] == ["D.S.REPORT"]
    assert {"load", "report"} <= {task["task_id"] for task in answer["tasks"]}
    assert [reader["name"] for reader in answer["readers"]] == ["Metabase dashboard 1 (role BI)"]
    assert ["D", "S", "ORDERS", "CENTS"] in [edge["source"] for edge in answer["edges"]]


RENAME = "alter table orders rename column cents to pence"


@pytest.mark.parametrize(
    ("verdict", "scripts"),
    [
        ("no_use_seen", ["alter table orders drop column spare"]),
        ("used", ["alter table orders drop column status"]),
        ("used", ["alter table totals drop column loaded"]),
        ("used", [REPORT.replace("as total", "as sum")]),
        ("no_use_seen", [RENAME, LOAD.replace("cents", "pence")]),
        ("used", [RENAME, LOAD.replace("paid", "sent")]),
        ("used", [RENAME, "update totals set loaded = null"]),
        ("used", [LOAD.replace(", amount", "").replace(", cents / 100", "")]),
        ("used", ["alter table orders drop column note"]),
        (
            "no_use_seen",
            [
                "alter table orders rename column note to remark",
                "create or replace view notes as select id, remark as note from orders",
            ],
        ),
        ("unknown", ["call tidy()"]),
        ("unknown", ["create or replace table archive (cents int, id int)"]),
    ],
)
def test_verdict(snapshot, files, verdict, scripts):
    answer = impact(snapshot, *files(*scripts))
    assert answer["verdict"] == verdict, (answer["removed"], answer["unknown"])


@pytest.mark.parametrize(
    ("verdict", "removed", "former", "scripts"),
    [
        ("used", ["D.S.REPORT"], REPORT, [None]),
        ("used", ["D.S.TOTALS.AMOUNT", "D.S.TOTALS.ID"], LOAD, [None]),
        ("used", ["D.S.REPORT"], f"{LOAD}; {REPORT}", [LOAD]),
        ("no_use_seen", [], REPORT, [None, REPORT]),
        ("no_use_seen", [], SET_UP[2], [None]),
        ("no_use_seen", ["D.S.ARCHIVE"], ARCHIVE, [None, "drop table archive"]),
        ("unknown", [], "call load()", [None]),
        ("unknown", [], REPORT, ["call report()"]),
    ],
)
def test_deleted_sql_stops_writing(snapshot, files, verdict, removed, former, scripts):
    arguments = files(*(script or "" for script in scripts))
    Path("base").mkdir()
    Path("base/0.sql").write_text(former)
    if scripts[0] is None:
        Path("0.sql").unlink()
    answer = impact(snapshot, "--base", "base", *arguments)
    assert (answer["verdict"], [each["name"] for each in answer["removed"]]) == (verdict, removed)


def test_other_values_fail_the_command_only_if_asked(snapshot, files):
    arguments = ["--base", "base", *files(LOAD.replace(" / 100", ""))]
    Path("base").mkdir()
    Path("base/0.sql").write_text(LOAD)
    said = snowlineage("impact", "--store", snapshot, "--to", "json", *arguments)
    answer = json.loads(said.stdout)
    (altered,) = answer["altered"]
    assert (answer["verdict"], altered["how"]) == ("values_change", "cents / 100 → cents")
    assert altered["reaches"] == ["D.S.REPORT.TOTAL"]
    assert [reader["label"] for reader in altered["readers"]] == ["Metabase dashboard 1"]
    assert [(own["task_id"], own["writes"]) for own in answer["tasks"]] == [
        ("report", ["D.S.REPORT"])
    ]
    assert comment(snapshot, ["--fail-on", "values", *arguments]).stdout.startswith("### Values")


def test_with_no_base_it_says_that_values_were_not_compared(snapshot, files):
    assert "Values were not compared" in comment(snapshot, files(LOAD), status=0).stdout


def test_a_variable_fills_a_templated_name(snapshot, files):
    arguments = files("drop table {{ params.db }}.s.totals")
    assert impact(snapshot, *arguments)["verdict"] == "unknown"
    assert impact(snapshot, "--var", "params.db=d", *arguments)["verdict"] == "used"


def test_a_task_that_is_deleted_in_python_stops_writing(snapshot, files):
    dag = 'with DAG("shop"):\n    Run(task_id="load")\n'
    Path("base").mkdir()
    Path("base/dag.py").write_text(f'{dag}    Run(task_id="report")\n')
    Path("dag.py").write_text(dag)
    answer = impact(snapshot, "--base", "base", "--sql", "dag.py")
    assert (answer["verdict"], answer["removed"][0]["name"]) == ("used", "D.S.REPORT")


def test_what_hangs_on_a_table_fails_with_it(tmp_path, files):
    set_up = [
        "create table t (a int); create view every as select * from t",
        "create table u (a int); create stream news on table u; create table log (a int)",
        "insert into u values (1)",
    ]
    with Sandbox() as sandbox:
        execute(sandbox, set_up, **LOGIN)
        task = run_task(sandbox, "shop", "log", ["insert into log select a from news"], **LOGIN)
        store = collect(sandbox, tmp_path / "store.db", [task])
    answer = impact(store, *files("alter table t add b int", "create or replace table u (a int)"))
    assert answer["verdict"] == "used"
    assert [each["why"] for each in answer["failing"]] == [
        "D.S.T gains a column, and D.S.EVERY selects * from it.",
        "it replaces D.S.U, so the stream D.S.NEWS goes stale.",
    ]


def test_an_unreadable_view_bears_only_on_what_it_names(tmp_path, files):
    set_up = ["create table t (a int); create table u (a int)"]
    set_up += ["create view v as select a from identifier('t')"]
    with Sandbox() as sandbox:
        execute(sandbox, set_up, **LOGIN)
        store = collect(sandbox, tmp_path / "store.db", [])
    assert impact(store, *files("drop table u"))["verdict"] == "no_use_seen"
    assert impact(store, *files("drop table t"))["verdict"] != "no_use_seen"


def test_a_backfill_by_hand_does_not_keep_a_column_filled(tmp_path, files):
    with Sandbox() as sandbox:
        execute(sandbox, [*SET_UP, "update totals set amount = id"], **LOGIN)
        reports = [run_task(sandbox, "shop", t, TASKS[t], **LOGIN) for t in ("load", "report")]
        store = collect(sandbox, tmp_path / "store.db", reports)
    narrower = LOAD.replace(", amount", "").replace(", cents / 100", "")
    assert impact(store, *files(narrower))["verdict"] == "used"


def test_each_use_of_a_dropped_column_is_a_sentence(snapshot, files):
    scripts = "alter table orders drop status, note; alter table totals drop loaded"
    arguments = files(scripts, "select status from orders")
    said = snowlineage("impact", "--store", snapshot, *arguments, status=1).stdout
    assert "D.S.ORDERS.NOTE is dropped in 0.sql:1\n  D.S.NOTES uses it in its definition\n" in said
    assert "  1.sql:1 still names it\n  shop/load uses it to write D.S.TOTALS\n" in said
    assert "D.S.TOTALS.LOADED is dropped in 0.sql:1\n  shop/stamp still writes it\n" in said


def test_a_count_may_break_and_is_not_said_to(tmp_path, files):
    with Sandbox() as sandbox:
        execute(sandbox, ["create table t (a int, b int, c int)"], **LOGIN)
        reads = [dashboard(1, "select count(*) from t"), dashboard(2, "select a from t")]
        execute(sandbox, reads, **LOGIN)
        store = collect(sandbox, tmp_path / "store.db", [])
    summaries = [impact(store, *files(f"alter table t drop {name}"))["summary"] for name in "ab"]
    assert summaries == [
        "Used: this change breaks 1 reader, and may break 1 other reader.",
        "Used: this change may break 1 reader.",
    ]


def test_a_broken_view_is_not_counted_again_as_its_reader_s_temporary_table(tmp_path, files):
    set_up = ["create table t (a int, b int)", "create view v as select a from t"]
    build = ["create temporary table w as select a from v", "create table u as select a from w"]
    with Sandbox() as sandbox:
        execute(sandbox, set_up, **LOGIN)
        task = run_task(sandbox, "shop", "build", build, **LOGIN)
        store = collect(sandbox, tmp_path / "store.db", [task])
    answer = impact(store, *files("alter table t drop a"))
    assert answer["summary"] == "Used: this change breaks 1 view."
    assert [(own["task_id"], own["writes"]) for own in answer["tasks"]] == [("build", ["D.S.U"])]


def test_a_view_has_a_definition_and_no_writes(store):
    text = snowlineage("describe", "notes", "--store", store).stdout
    assert text.startswith("D.S.NOTES (view): last defined ")
    assert ("Defined by:" in text, "Recent writes:" in text) == (True, False)


def test_without_the_accounts_readers_a_removal_never_passes(production, tmp_path, files):
    tasks_only = snapshot_of(
        collect(production[0], tmp_path / "t.db", production[1], collect="tasks")
    )
    answer = impact(tasks_only, *files("alter table orders drop column spare"))
    assert answer["verdict"] == "unknown" and "collect = account" in answer["unknown"][0]
    assert impact(tasks_only, *files(REPORT))["verdict"] == "no_use_seen"


def test_a_command_that_the_comment_advises_can_be_copied(production, tmp_path, files):
    store = collect(production[0], tmp_path / "store.db", production[1], collect="tasks")
    text = comment(store, files("alter table orders drop column spare"), status=3).stdout
    assert "`snowlineage backfill --since 34d`," in text


def test_a_sentence_s_punctuation_stays_outside_its_code():
    assert _text("Ask about D.S.T.X, or D.S.U.") == "Ask about `D.S.T.X`, or `D.S.U`."


def test_a_dropped_table_is_not_counted_among_those_that_break(snapshot, files):
    text = comment(snapshot, files("drop table archive")).stdout
    assert text.startswith("### Used: this change breaks 1 load.\n")


def test_a_file_that_the_base_lacks_is_said_to_be_taken_as_new(snapshot, files):
    arguments = files(REPORT, LOAD)
    Path("base").mkdir()
    Path("base/0.sql").write_text(REPORT)
    notices = impact(snapshot, "--base", "base", *arguments)["coverage"]["notices"]
    assert "Taken as new, since --base has no file at the same path: 1.sql." in notices


def test_the_comment_gives_the_verdict_first_and_draws_the_way(snapshot, files):
    text = comment(snapshot, files(RENAME, "call tidy()")).stdout
    assert text.startswith("### Used: this change breaks 1 table.\n")
    assert "  - `shop/load` uses it to write `D.S.TOTALS`\n" in text
    assert "**Dashboards and readers:** `Metabase dashboard 1 (role BI)`" in text
    assert "**Tasks:** `shop/load` (owned by `payments`), `shop/report`" in text
    assert "1.sql:1" in text
    assert re.findall(r"n\d --> n\d", text) == ["n0 --> n1", "n1 --> n2", "n2 --> n3"]


@pytest.mark.parametrize("by_name", [False, True])
def test_names_stay_text_in_the_comment(snapshot, files, by_name):
    scripts = (
        f'alter table odd rename column "{MARKUP}" to "{MARKUP}!"',
        f'drop table x."{MARKUP}".y',
    )
    text = comment(snapshot, [f'odd."{MARKUP}"'] if by_name else files(*scripts)).stdout
    blocks = MarkdownIt().parse(text)
    inline = [child for block in blocks for child in block.children or ()]
    assert {each.type for each in inline} <= {
        *("text", "code_inline", "strong_open", "strong_close", "html_inline")
    }
    assert [each.content for each in inline if each.type == "html_inline"] == ["<sub>", "</sub>"]
    assert not [e for e in inline if e.type == "text" and re.search("@|www|://", e.content)]
    assert [block.type for block in blocks if block.type in {"heading_open", "fence"}] == [
        *("heading_open", "fence")
    ]


@pytest.mark.parametrize("to", ["tree", "csv", "mermaid", "html"])
def test_every_format_names_what_breaks(snapshot, files, to):
    said = snowlineage("impact", "--store", snapshot, "--to", to, *files(RENAME), status=1)
    assert "TOTALS" in said.stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_reads_the_same(snapshot, files, encoding):
    arguments = files("")
    Path("0.sql").write_bytes(f"-- café\r\n{RENAME};\r\n".encode(encoding))
    assert [each["line"] for each in impact(snapshot, *arguments)["removed"]] == [2]


def test_a_name_that_cannot_be_decoded_is_not_taken_for_an_unused_one(snapshot, files):
    arguments = files("")
    Path("0.sql").write_bytes('alter table orders drop "größe"'.encode("cp1252"))
    assert "Save the file as UTF-8" in impact(snapshot, *arguments)["unknown"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--sql"], "Give the changed"),
        (["--sql", "missing.sql"], "missing.sql cannot be read"),
        (["--dbt", "."], "Run `dbt compile`"),
        (["--dbt", ".", "orders"], "only one"),
        (["--map", "a=b", "orders"], "go with --sql or --dbt"),
        (["--base", "missing", "--sql", "0.sql"], "missing is not a folder"),
        (["--schema", "a.b.c", "--sql", "0.sql"], "DB.SCHEMA"),
    ],
)
def test_bad_input_names_its_fix(snapshot, files, arguments, message):
    files(RENAME)
    assert message in snowlineage("impact", "--store", snapshot, *arguments, status=2).stderr


def test_python_gives_the_same_answer(snapshot, files):
    files(RENAME)
    with open_catalog(snapshot) as catalog:
        answer = catalog.change_impact(sql=["0.sql"], schema="d.s")
    assert answer.summary == "Used: this change breaks 1 table."


def contents(path):
    """A file's bytes in lower case, followed by every value in it that zlib has packed."""
    found = [path.read_bytes()]
    with closing(sqlite3.connect(path)) as database:
        for (table,) in database.execute("select name from sqlite_master where type = 'table'"):
            for row in database.execute(f"select * from {table}"):
                for value in row:
                    with suppress(zlib.error, TypeError):
                        found.append(zlib.decompress(value))
    return b"".join(found).lower()


def test_a_snapshot_holds_no_user_sql_query_id_or_run(production, store, tmp_path):
    query_id = production[1][0].queries[0].query_id
    users = [b"secret_analyst", b"secret_task", b"secret_admin"]
    private = [b"'paid'", query_id.encode(), b"secret_night"]
    with Store.open(f"sqlite:///{store}"):
        assert all(planted in contents(store) for planted in [users[0], *private])

    snowlineage("snapshot", "--store", store, "-o", tmp_path / "plain.db")
    snowlineage("snapshot", "--store", store, "-o", tmp_path / "named.db", "--user-names")
    plain, named = contents(tmp_path / "plain.db"), contents(tmp_path / "named.db")
    assert [each for each in (*users, *private, b"8675309") if each in plain] == []
    assert [each for each in (users[0], *private) if each in named] == [users[0]]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["named.db", "plain.db"]


@pytest.mark.parametrize("name", ["orders", "orders.cents", "orders.note", "totals", "report"])
def test_a_snapshot_answers_as_its_store_does(store, snapshot, name):
    def essence(answer):
        readers = [(own["label"], own["dataset"], own["queries"]) for own in answer["readers"]]
        return readers, [answer[key] for key in ("verdict", "edges", "indirect", "tasks", "days")]

    assert essence(impact(snapshot, name)) == essence(impact(store, name))


def test_a_snapshot_leaves_retired_edges_out(store, snapshot):
    def retired(path):
        with open_catalog(path) as catalog:
            return catalog.upstream("report").retired

    assert retired(store) and not retired(snapshot)


def test_a_snapshot_never_replaces_its_store(store):
    assert (
        "also an input" in snowlineage("snapshot", "--store", store, "-o", store, status=2).stderr
    )


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_the_collector_publishes_a_snapshot_hourly_and_only_if_asked(store, tmp_path, scheme):
    def publish(**settings):
        publication = Publication()
        with Store.open(f"sqlite:///{store}") as opened:
            publish_snapshot(opened, Settings(**settings), publication)
        return len(publication.news), [str(fault) for fault in publication.faults]

    path = tmp_path / "new" / "lineage.db"
    assert publish(artifact_path=str(tmp_path)) == (0, [])
    assert [publish(snapshot_path=f"{scheme}{path}") for _ in range(2)] == [(1, []), (0, [])]
    os.utime(path, (0, 0))
    assert publish(snapshot_path=f"{scheme}{path}") == (1, [])
    assert impact(path, "orders.cents")["verdict"] == "used"
    assert "Cannot write the snapshot" in publish(snapshot_path=f"{scheme}{tmp_path}")[1][0]
    assert "the store itself" in publish(snapshot_path=f"{scheme}{store}")[1][0]


def test_it_says_when_a_dropped_table_is_not_on_record(snapshot, files):
    said = comment(snapshot, files("drop table never_seen"), status=0)
    assert "No write or read is on record of `D.S.NEVER_SEEN`." in said.stdout


def test_a_table_that_was_built_once_by_hand_may_be_dropped(tmp_path, files):
    with Sandbox() as sandbox:
        copy = ["create table t (a int)", "create table copy as select a from t"]
        execute(sandbox, copy, user="analyst", **LOGIN)
        store = collect(sandbox, tmp_path / "store.db", [])
    assert impact(store, *files("drop table copy"))["removed"][0]["breaks"] == []


def test_a_mistyped_command_or_a_file_without_its_flag_gets_a_hint(snapshot, files):
    name = files("drop table orders")[-1]
    assert "give --sql" in snowlineage("impact", "--store", snapshot, name, status=2).stderr
    assert "Did you mean 'impact'?" in snowlineage("impcat", status=2).stderr
