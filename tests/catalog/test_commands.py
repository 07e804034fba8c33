import csv
import io
import json
import re

import pytest
from click.testing import CliRunner

import airflow_snowlineage
from airflow_snowlineage.catalog.words import parse_time
from airflow_snowlineage.cli.main import main
from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.lookup import Match
from airflow_snowlineage.lineage.model import Column, Dataset, Space
from airflow_snowlineage.store.records import QueryState
from tests.catalog.warehouse import column, copying, hour, replace, through_view, write
from tests.support.shared import shared_files

NOTICES = """\
Edges may be missing: 1 task run pending (marts/audit).
Covers writes by Airflow's tasks only, from 2026-03-01 01:00 to 04:00 UTC. \
Plain SELECTs are not included.
"""


def snowlineage(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


@pytest.fixture
def location(warehouse):
    return warehouse.store.url.render_as_string(hide_password=False)


@pytest.fixture
def ask(warehouse, location):
    warehouse.ran("ingest/load", replace("OLD.X>STG.X", at=1), run="one")
    warehouse.ran("ingest/load", replace("RAW.X>STG.X", "RAW.Y>STG.Y", at=2), run="two")
    warehouse.ran("marts/build", through_view("STG.X", "V.X", "MART.X", at=3), run="r")
    warehouse.ran("marts/count", write("STG.Y>COUNTS.N", filters=["STG.X"], at=4), run="r")
    warehouse.ran("marts/audit", at=4.5, run="r", state=QueryState.PENDING)
    return lambda *arguments: snowlineage(*arguments, "--store", location)


def test_a_column_s_tree(ask):
    assert ask("downstream", "raw.x").stdout == (
        f"""\
Downstream of DB.S.RAW.X: 3 columns in 2 tables and 1 view, and 1 more table by a filter or join.

DB.S.RAW.X
└── DB.S.STG.X  [ingest/load], 2026-03-01 02:00
    └── DB.S.V.X (view)  read by [marts/build], 2026-03-01 03:00
        └── DB.S.MART.X  [marts/build], 2026-03-01 03:00

Only filtered or joined on:
  DB.S.STG.X by DB.S.COUNTS  [marts/count], 2026-03-01 04:00

{NOTICES}"""
    )


def names_in_tree(result):
    return re.sub(r"  (read by )?\[.*", "", result.stdout.split("\n\n")[1]).splitlines()


def test_a_table_s_tree_is_one_of_tables(ask):
    assert names_in_tree(ask("downstream", "raw")) == [
        "DB.S.RAW",
        "└── DB.S.STG",
        "    ├── DB.S.COUNTS",
        "    └── DB.S.V (view)",
        "        └── DB.S.MART",
    ]
    assert "DB.S.RAW.Y -> DB.S.STG.Y" in ask("downstream", "raw", "--level", "column").stdout


def test_a_tree_passes_stages_and_ends_at_cycles(ask, warehouse):
    warehouse.ran("x/t", write("P>@OUT", at=1), write("@OUT>Q", at=2), write("Q.A>P.A", at=3))
    assert names_in_tree(ask("downstream", "p.a")) == [
        "DB.S.P.A",
        "└── @DB.S.OUT (stage)",
        "    └── DB.S.Q",
        "        └── DB.S.Q.A",
        "            └── DB.S.P.A (continued elsewhere)",
    ]


def test_a_chain_deeper_than_python_s_stack_is_drawn(ask, warehouse):
    warehouse.ran("x/t", write(*(f"T.C{n}>T.C{n + 1}" for n in range(1100)), at=1))
    assert len(names_in_tree(ask("downstream", "t.c0"))) == 1101


def test_json_is_the_api_s_document(ask, location):
    printed = json.loads(ask("upstream", "mart.x", "--to", "json", "--as-of", "2026-03-01").stdout)
    with airflow_snowlineage.open_catalog(location) as catalog:
        answer = catalog.upstream("mart.x", as_of=parse_time("2026-03-01", end_of_day=True))
    assert printed == airflow_snowlineage.to_document(answer)
    assert printed["edges"][0] == {
        "source": ["DB", "S", "RAW", "X"],
        "target": ["DB", "S", "STG", "X"],
        "resolved": True,
        "evidence": "recorded",
    }
    assert printed["facts"][0]["tasks"] == [
        {"dag_id": "ingest", "task_id": "load", "run_id": "two", "map_index": -1}
        | dict.fromkeys(("user", "role", "label"))
    ]
    assert printed["retired"][0]["retired_at"] == "2026-03-01T02:00:00Z"


def rows_of(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def test_csv_has_the_tasks_and_its_notices_go_beside_it(ask):
    result = ask("downstream", "stg.x", "--to", "csv")
    assert [(row["target_object"], row["evidence"], row["tasks"]) for row in rows_of(result)] == [
        ("V", "proven", "marts/build"),
        ("MART", "recorded", "marts/build"),
        ("COUNTS", "indirect", "marts/count"),
    ]
    assert result.stderr.replace("snowlineage: ", "") == NOTICES


@pytest.mark.parametrize("level", ["column", "table"])
@pytest.mark.parametrize("to", ["tree", "json", "csv", "mermaid", "html"])
def test_every_format_names_the_tables_and_states_its_limits(ask, to, level):
    for question in (
        ["upstream", "mart"],
        ["downstream", "stg.x"],
        ["downstream", "stg.x", "--since", "2026-03-01"],
        ["show", "marts", "--show-indirect"],
    ):
        result = ask(*question, "--to", to, "--level", level)
        assert result.exit_code == 0, result.stderr
        assert "MART" in result.stdout
        assert "Covers writes by" in result.stdout + result.stderr


def test_since_lists_task_instances_in_order(ask):
    result = ask("downstream", "raw.x", "--since", "2026-02-28T17:30-08:00")
    assert result.stdout.splitlines()[:3] == [
        "3 task instances got data from DB.S.RAW.X since 2026-03-01 01:30:00 UTC. "
        "Rerun in this order:",
        '  1. ingest/load  run "two", 2026-03-01 02:00',
        "       DB.S.RAW -> DB.S.STG",
    ]
    rows = rows_of(ask("downstream", "raw.x", "--since", "2026-03-01", "--to", "csv"))
    assert [row["task_id"] for row in rows] == ["load", "build", "count"]


def test_show_a_run_with_its_changes(ask):
    text = ask("show", "ingest", "two", "--changes", "--queries").stdout
    for line in (
        'DAG "ingest", run "two": ready',
        "  X <- DB.S.RAW.X",
        "  load, try 1: done  1 query: 1 with lineage",
        "    ingest-two-load--1-1  resolved",
        'From run "one" to run "two": 2 new edges, 1 gone.',
    ):
        assert line in text.splitlines()


def test_diff_and_its_exit_code(ask):
    assert ask("diff", "ingest").exit_code == 0
    result = ask("diff", "ingest", "--exit-code")
    assert result.exit_code == 1
    assert "\n- DB.S.OLD.X -> DB.S.STG.X" in result.stdout
    assert ask("diff", "ingest", "two", "two", "--exit-code").exit_code == 0
    times = "--since", "2026-03-01T01:30", "--until", "2026-03-01T02:30"
    assert [row["change"] for row in rows_of(ask("diff", *times, "--to", "csv"))] == [
        "gone",
        "new",
        "new",
    ]


def test_names_stay_text(ask, warehouse):
    name = "=1+1\x1b[2J\n\u202e"
    target = Column(Dataset(("DB", "S", name)), name)
    warehouse.ran("odd/t", copying(column("STG.X"), target), run="\x1b]0;x\x07")
    for question in (
        ["downstream", "stg.x"],
        ["downstream", "stg.x", "--since", "2026-03-01"],
        ["show", "odd"],
        ["diff", "--since", "2026-01-01"],
        ["upstream", f'db.s."{name}x"'],
    ):
        result = CliRunner().invoke(
            main, [*question, "--store", str(warehouse.store.url)], color=True
        )
        assert r"=1+1\x1b[2J\n\u202e" in result.output
        assert result.output.replace("\n", "").isprintable()
    assert f"'{name}" in [
        row["target_column"] for row in rows_of(ask("show", "odd", "--to", "csv"))
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["upstream", "db.s.marts"], "Did you mean:\n  DB.S.MART\n"),
        (["upstream", "mart", "--as-of", "teatime"], "is not a time"),
        (["upstream", "mart", "--as-of", "0001-01-01T00:00+05:00"], "is not a time"),
        (["upstream", "mart", "--depth", "0"], "--depth"),
        (["downstream", "raw", "--since", "1h", "--as-of", "1h"], "Leave out"),
        (["show", "nope"], "On record: 'ingest', 'marts'."),
        (["show", "Marts"], "no run of DAG 'Marts' is on record. Did you mean 'marts'?"),
        (["show", "ingest", "twoo"], "'twoo' of DAG 'ingest' is on record. The latest is 'two'"),
        (["show", "marts", "--task", "biuld"], "Did you mean 'build'?"),
        (["show", "marts", "--as-of", "2020-01-01"], "marts: Nothing is on record"),
        (["diff", "mart", "--since", "24h", "--exit-code"], "Did you mean 'marts'?"),
        (["diff", "ingest", "--task", "lod", "--exit-code"], "Did you mean 'load'?"),
        (["show", "ingest", "two", "--as-of", "1d"], "Give a run or a time"),
        (["show", "--task", "load"], "needs its DAG"),
        (["diff"], "either runs"),
        (["diff", "ingest", "one", "--since", "1d"], "either runs"),
    ],
)
def test_bad_input_gets_a_message(ask, arguments, words):
    result = ask(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


def test_a_missing_store_is_reported_and_not_made(tmp_path):
    path = tmp_path / "none.db"
    for question in (["upstream", "a"], ["downstream", "a"], ["show"], ["diff", "d"]):
        result = snowlineage(*question, "--store", path)
        assert result.exit_code == 2
        assert "no store" in result.stderr
    with pytest.raises(InputError, match="no store"):
        airflow_snowlineage.open_catalog(path)
    assert not path.exists()


def test_the_api_takes_the_user_s_dags(ask, location):
    with airflow_snowlineage.open_catalog(location, visible_dags=["ingest"]) as catalog:
        assert len(catalog.show(airflow_snowlineage.Scope()).graph.edges) == 2
        assert catalog.reruns("raw", hour(0).replace(tzinfo=None)).since == hour(0)


@pytest.mark.parametrize("path", shared_files("cases/*/*.jsonl"))
def test_loaded_rows_give_the_edges_that_convert_gives(path, tmp_path):
    store = tmp_path / "store.db"
    assert snowlineage("load", path, "--store", store).exit_code == 0
    for sources in ("combined", "direct", "base"):
        options = "--sources", sources, "--to", "json"
        converted = json.loads(snowlineage("convert", path, *options).stdout)
        traced = {"edges": [], "object_edges": []}
        with airflow_snowlineage.open_catalog(store) as catalog:
            for each in converted["datasets"]:
                match = Match(
                    "", "", Column(Dataset(tuple(each["name"]), Space(each["space"])), "")
                )
                answer = airflow_snowlineage.to_document(catalog.upstream(match, sources, depth=1))
                for key, edges in traced.items():
                    edges += answer[key]
        for key, edges in traced.items():
            assert sorted(edges, key=str) == sorted(converted[key], key=str)


def test_help_puts_the_questions_first_and_cuts_no_summary():
    text = snowlineage("--help").stdout
    assert text.index("Ask questions:") < text.index("  downstream ") < text.index("  convert ")
    assert "..." not in text.partition("\n")[2]
    assert all(f"\n  {name} " in text for name in main.list_commands(None))


def test_one_name_in_two_accounts_keeps_its_cells_in_csv(ask, warehouse):
    for account in ("eu", "us"):
        warehouse.ran(f"both/{account}", write("A.X>B.X", at=1), account=account)
    rows = rows_of(ask("show", "both", "--to", "csv"))
    keys = "source_account", "source_database", "source_schema", "source_object"
    assert [[row[key] for key in keys] for row in rows] == [
        ["eu", "DB", "S", "A"],
        ["us", "DB", "S", "A"],
    ]
    assert "source_account" not in ask("show", "marts", "--to", "csv").stdout
