import gzip
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from airflow_snowlineage.cli.convert import convert as convert_command
from airflow_snowlineage.cli.convert import query as query_command
from airflow_snowlineage.cli.main import main
from airflow_snowlineage.cli.options import write_output
from airflow_snowlineage.errors import InputError
from tests.history import exports
from tests.history.exports import FORMS, ROWS, copy, row, source, written
from tests.lineage.history import rows_of
from tests.support.openlineage import validate
from tests.support.shared import REPO

COMMAND = Path(sys.executable).with_name("snowlineage")
EXAMPLE = str(REPO / "examples" / "access_history.csv")
CHAIN = [copy(n, f"D.S.T{n}", f"D.S.T{n + 1}") for n in range(1, 5)]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(content, name="rows"):
    content = exports.json_lines(content) if isinstance(content, list) else content
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def save_steps(*steps):
    return save("\n".join(json.dumps(each, default=str) for each in rows_of(steps)))


def convert(*arguments, **how):
    return CliRunner().invoke(main, ["convert", *arguments], **how)


def edges(*arguments, status=0):
    result = convert(*arguments, "--to", "json")
    assert result.exit_code == status, result.stderr
    return [
        f"{'.'.join(e['source'][2:])} {'>' if e['resolved'] else '?'} {'.'.join(e['target'][2:])}"
        for e in json.loads(result.stdout)["edges"]
    ]


def test_the_example_in_each_view():
    direct = ["PAID_ORDERS.AMOUNT > REVENUE.REVENUE", "PAID_ORDERS.ORDER_DATE > REVENUE.DAY"]
    both = ["CUSTOMERS.COUNTRY > REVENUE.COUNTRY"]
    assert edges(EXAMPLE, "--sources", "direct") == direct + both
    assert edges(EXAMPLE, "--sources", "base") == [
        *both,
        "ORDERS.ORDERED_AT > REVENUE.DAY",
        "ORDERS.PRICE > REVENUE.REVENUE",
        "ORDERS.QUANTITY > REVENUE.REVENUE",
    ]
    assert edges(EXAMPLE) == [
        *direct,
        *both,
        "ORDERS.ORDERED_AT > PAID_ORDERS.ORDER_DATE",
        "ORDERS.PRICE > PAID_ORDERS.AMOUNT",
        "ORDERS.QUANTITY > PAID_ORDERS.AMOUNT",
    ]


@pytest.mark.parametrize("to", ["mermaid", "json", "csv", "openlineage", "html"])
def test_output_is_the_same_whatever_the_order_repeats_locale_or_hash_seed(to):
    def run(content, **environment):
        command = [COMMAND, "convert", "-", "--to", to]
        return subprocess.run(
            command, input=content, env=os.environ | environment, capture_output=True, check=True
        ).stdout

    first = run(exports.json_lines(ROWS).encode(), PYTHONHASHSEED="1")
    again = gzip.compress(exports.delimited(ROWS[::-1] * 2).encode())
    assert run(again, PYTHONHASHSEED="2", PYTHONIOENCODING="ascii", TZ="Asia/Tokyo") == first
    assert "売上" in first.decode()


def test_one_row_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", COMMAND, "convert", EXAMPLE]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "msgspec" in loaded
    assert not loaded & {"airflow", "sqlalchemy", "sqlglot", "openlineage", "snowflake", "rich"}


def test_scratch_tables_are_those_that_load_would_take(monkeypatch):
    rows = save_steps(
        {"write": "B_WIP", "columns": {"ID": "A.ID"}}, {"write": "C", "columns": {"ID": "B_WIP.ID"}}
    )
    assert edges(rows) == ["A.ID > B_WIP.ID", "B_WIP.ID > C.ID"]
    assert edges(rows, "--transient", "*_wip") == ["A.ID > C.ID"]
    monkeypatch.setenv("AIRFLOW__SNOWLINEAGE__TRANSIENT_PATTERNS", "*_WIP")
    assert edges(rows) == ["A.ID > C.ID"]


def test_focus_takes_a_stage_and_a_pattern():
    rows = save_steps({"write": "RAW", "columns": {"A": ""}, "reads": "stage:IN"})
    assert "IN" in convert(rows, "--focus", "@in").stdout
    assert edges(save(CHAIN), "--focus", "s.t*", "--depth", "1") == edges(save(CHAIN))


def test_focus_depth_and_direction():
    chain = save(CHAIN)
    assert edges(chain, "--focus", "d.s.t3", "--depth", "1") == ["T2.ID > T3.ID", "T3.ID > T4.ID"]
    assert edges(chain, "--focus", "d.s.t3.id", "--direction", "upstream") == [
        "T1.ID > T2.ID",
        "T2.ID > T3.ID",
    ]


@pytest.mark.parametrize("to", ["csv", "json", "mermaid"])
def test_a_cut_is_said_on_standard_error(to):
    options = save(CHAIN), "--to", to, "--focus", "d.s.t3", "--depth"
    assert "Cut at --depth 1" in convert(*options, "1").stderr
    assert "Cut" not in convert(*options, "9").stderr


def test_json_says_what_was_cut():
    options = save(CHAIN), "--to", "json", "--focus", "d.s.t3", "--depth"
    assert json.loads(convert(*options, "1").stdout)["coverage"] == {
        "notices": ["Cut at --depth 1: the lineage goes further."]
    }
    assert "coverage" not in json.loads(convert(*options, "9").stdout)


def test_levels():
    columns = [written(f"C{n}", [source("D.S.A", f"C{n}")]) for n in range(151)]
    wide = save([row(1, "D.S.B", columns)])
    fallen = convert(wide)
    assert (fallen.exit_code, fallen.stdout.count("-->")) == (0, 1)
    assert "--level column" in fallen.stderr
    assert convert(wide, "--level", "column").stdout.count("-->") == len(edges(wide)) == 151
    assert convert(wide, "--level", "table", "--to", "csv").stdout.splitlines()[1:] == [
        "D,S,A,,table,D,S,B,,table,recorded"
    ]


def test_indirect_influence_is_shown_on_request():
    assert "-.-o" not in convert(EXAMPLE).stdout
    assert "-.-o" in convert(EXAMPLE, "--show-indirect").stdout


def test_scratch_tables_are_bridged_unless_kept():
    created = {"objectDomain": "Table", "objectName": "D.S.B__DBT_TMP", "operationType": "CREATE"}
    staged = copy(1, "D.S.A", "D.S.B__DBT_TMP") | {"OBJECT_MODIFIED_BY_DDL": created}
    staged["OBJECTS_MODIFIED"][0]["objectId"] = 7
    rows = save([staged, copy(2, "D.S.B__DBT_TMP", "D.S.B")])
    assert edges(rows) == ["A.ID > B.ID"]
    assert edges(rows, "--keep-transient") == ["A.ID > B__DBT_TMP.ID", "B__DBT_TMP.ID > B.ID"]


class TestViewsAndColumns:
    NAME = {"TABLE_ID": 7, "TABLE_CATALOG": "D", "TABLE_SCHEMA": "S"}  # noqa: RUF012
    SQL = "create view V as\nselect A || '|' as X, -- first, \"x\"\n\n  B as Y\nfrom D.S.T"

    @pytest.fixture
    def rows(self):
        direct = [source("D.S.V", name, "View") for name in "XY"]
        return save([row(1, "D.S.OUT", [written("Z", direct, [source("D.S.T", n) for n in "AB"])])])

    @property
    def views(self):
        times = {"CREATED": "2026-01-01 00:00:00.000 -0800", "DELETED": None}
        return [self.NAME | {"TABLE_NAME": "V", "VIEW_DEFINITION": self.SQL} | times]

    @property
    def columns(self):
        return [
            self.NAME
            | {"TABLE_NAME": table, "COLUMN_NAME": name, "ORDINAL_POSITION": position}
            | {"DATA_TYPE": "TEXT", "DELETED": None}
            for table, names in {"T": ["A", "B", "NULL"], "V": "XY", "OUT": "ZW"}.items()
            for position, name in enumerate(names, 1)
        ]

    @pytest.mark.parametrize("form", FORMS)
    def test_definitions_pair_what_the_row_cannot(self, rows, form):
        assert edges(rows)[:2] == ["T.A ? OUT.Z", "T.B ? OUT.Z"]
        views, columns = save(FORMS[form](self.views), "v"), save(FORMS[form](self.columns), "c")
        paired = edges(rows, "--views", views, "--columns", columns)
        assert paired == ["T.A > V.X", "T.B > V.Y", "V.X > OUT.Z", "V.Y > OUT.Z"]

    def test_views_alone_say_that_columns_are_needed(self, rows):
        assert "Add --columns" in convert(rows, "--views", save(self.views, "v")).stderr

    def test_the_wrong_file_is_named(self, rows):
        result = convert(rows, "--views", save(exports.delimited(self.columns), "c"))
        assert result.exit_code == 2
        assert "c: the export has no VIEW_DEFINITION or CREATED column" in result.stderr
        assert "snowlineage query views" in result.stderr

    @pytest.mark.parametrize(
        "fault", [{"ORDINAL_POSITION": "1.5"}, {"TABLE_ID": "1.2E+11"}, {"TABLE_NAME": None}]
    )
    def test_a_broken_row_is_reported(self, rows, fault):
        columns = save([*self.columns, self.columns[0] | fault], "c")
        result = convert(rows, "--columns", columns)
        assert result.exit_code == 1
        assert re.search(f"c: line 8: .*{next(iter(fault))}", result.stderr)

    def test_events_warn_until_they_have_an_account_and_columns(self, rows):
        bare = convert(rows, "--to", "openlineage")
        assert re.search("placeholder.*--account.*\n.*partial.*--columns", bare.stderr)
        respelled = [
            c | {"TABLE_ID": "1,024.0", "ORDINAL_POSITION": f"{c['ORDINAL_POSITION']:E}"}
            for c in self.columns
        ]
        columns = save(respelled, "c")
        full = convert(rows, "--to", "openlineage", "--account", "org-acct", "--columns", columns)
        assert (full.exit_code, full.stderr) == (0, "")
        events = [json.loads(line) for line in full.stdout.splitlines()]
        for event in events:
            validate(event)
        (target,) = (d for e in events for d in e.get("outputs", ()) if d["name"] == "D.S.OUT")
        assert target["namespace"] == "snowflake://org-acct"
        assert [field["name"] for field in target["facets"]["schema"]["fields"]] == ["Z", "W"]


def test_a_broken_row_is_reported_and_the_rest_converts():
    lines = exports.json_lines(CHAIN).split("\n")
    lines[1] = lines[1][:200]
    rows = save("\n".join(lines))
    assert edges(rows, status=1) == ["T1.ID > T2.ID", "T3.ID > T4.ID", "T4.ID > T5.ID"]
    first, last = convert(rows).stderr.splitlines()
    assert first.startswith("snowlineage: rows: line 2: ")
    assert "1 row could not be read" in last


@pytest.mark.parametrize("to", ["mermaid", "csv", "openlineage"])
def test_a_row_that_snowflake_cut_short_is_mentioned(to):
    result = convert(save([*CHAIN, copy(9, "D.S.A", "TRUNCATED")]), "--to", to)
    assert (result.exit_code, "1 of the rows were cut short" in result.stderr) == (0, True)


def test_rows_with_no_lineage_say_so():
    result = convert(save([ROWS[0] | {"OBJECTS_MODIFIED": []}]))
    assert (result.exit_code, "no lineage" in result.stderr) == (0, True)


HEADER = "QUERY_ID,OBJECTS_MODIFIED\n"
UNUSABLE = {
    "empty": ("", "is empty. Export again"),
    "blank": (b"\xef\xbb\xbf \r\n", "is empty. Export again"),
    "prose": ("Dear team,\nhere is the file.\n", "not JSON.*snowlineage query"),
    "binary": (bytes(range(256)) * 9, "not valid utf-16-be text.*save it as UTF-8"),
    "zeros": (bytes(4096), "not JSON.*snowlineage query"),
    "half-json": ('{"QUERY_ID": "1", ', "line 1: its JSON is cut short. Export again"),
    "numbers": ("[1, 2, 3]", "not JSON|no row"),
    "other-json": ('{"a": 1}\n{"a": 2}\n', "no OBJECTS_MODIFIED column. Export again"),
    "other-view": ('[{"QUERY_ID": "1"}]', "no OBJECTS_MODIFIED column. Export again"),
    "other-csv": ("QUERY_ID,USER_NAME\n1,ETL\n", "no OBJECTS_MODIFIED column. Export again"),
    "other-table": (exports.table([{"QUERY_ID": 1}]), "no OBJECTS_MODIFIED column. Export again"),
    "no-writes": ("QUERY_ID,OBJECT_MODIFIED_BY_DDL\n1,\n", "no OBJECTS_MODIFIED column"),
    "header-only": (HEADER, "no rows. Export a longer time"),
    "empty-array": ("[]\n", "no rows. Export a longer time"),
    "empty-snowsql": (exports.snowsql("", 0), "no rows. Export a longer time"),
    "all-broken": (HEADER + "1,[x\n2,[y\n", "no row could be read. At line 2"),
    "sql-error": ("002003 (02000): SQL compilation error:\nObject", "error from Snowflake"),
    "workbook": (b"PK\x03\x04rest", "save it as CSV"),
    "bad-gzip": (b"\x1f\x8b" + bytes(40), "gzip data is damaged.*Download"),
    "deep": ("[" * 100_000, "nested too deeply.*Export again"),
}


@pytest.mark.parametrize(("content", "words"), UNUSABLE.values(), ids=UNUSABLE)
def test_unusable_input_gets_one_message_and_spares_the_output(content, words):
    save("precious", "out")
    done = subprocess.run(
        [COMMAND, "convert", save(content), "-o", "out"], capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (2, "")
    (message,) = done.stderr.splitlines()
    assert re.match(f"snowlineage: rows: .*({words})", message)
    assert Path("out").read_text() == "precious"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.csv"], "absent.csv: there is no such file. Check the path"),
        (["."], "this is a folder. Name the files"),
        (["-", "-"], "only once"),
        (["--focus", "shop.mart.revenu"], "Did you mean:\n  SHOP.MART.REVENUE"),
        (["--focus", "a..b c"], "not a Snowflake name"),
        (["--depth", "2"], "--depth needs --focus"),
        (["--to", "openlineage", "--focus", "a.b.c"], "--focus does not apply"),
        (["--from", "json"], "Leave out --from"),
        (["--encoding", "klingon"], "is no encoding"),
        (["-o", "."], "is a folder"),
        (["-o", "absent/out"], "no folder absent"),
    ],
)
def test_a_mistake_in_the_arguments_is_named(arguments, words):
    result = convert(EXAMPLE, *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


def test_a_stated_format_settles_what_detection_gets_wrong():
    rows = save("{draft} export\n" + exports.delimited(CHAIN))
    assert convert(rows).exit_code == 2
    assert len(edges(rows, "--from", "csv")) == 4


class TestOutputFile:
    def test_it_is_replaced_through_a_link_and_keeps_its_mode(self):
        Path(save("old", "real")).chmod(0o600)
        Path("link").symlink_to("real")
        result = convert(EXAMPLE, "-o", "link")
        assert (result.exit_code, result.stdout) == (0, "")
        assert Path("real").read_text() == convert(EXAMPLE).stdout
        assert Path("real").stat().st_mode & 0o777 == 0o600

    @pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
    def test_it_may_not_be_an_input_under_any_name(self, link):
        link(Path("other"), save(CHAIN))
        for arguments in (["rows"], [EXAMPLE, "--columns", "rows"]):
            assert "is also an input" in convert(*arguments, "-o", "other").stderr
        with Path("rows").open() as rows:
            done = subprocess.run([COMMAND, "convert", "-", "-o", "other"], stdin=rows)
        assert done.returncode == 2
        assert Path("rows").read_text() == exports.json_lines(CHAIN)

    def test_a_failure_while_writing_leaves_the_old_one_and_no_litter(self):
        def pieces():
            yield "half"
            raise OSError(28, "No space left on device")

        with pytest.raises(InputError, match="No space left"):
            write_output(pieces(), Path(save("old", "out")))
        assert [(p.name, p.read_text()) for p in Path().iterdir()] == [("out", "old")]

    def test_a_pipe_is_written_to_rather_than_replaced(self):
        os.mkfifo("pipe")
        reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
        assert convert(EXAMPLE, "-o", "pipe").exit_code == 0
        assert os.read(reader, 12) == b"flowchart LR"
        os.close(reader)


def test_a_long_conversion_shows_progress_on_a_terminal():
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": terminal}
    shown = b""
    with subprocess.Popen([COMMAND, "convert", "-"], **pipes) as process:
        for _ in range(3000):
            process.stdin.write(exports.json_lines(ROWS * 200).encode())
            try:
                shown += os.read(screen, 9999)
                break
            except BlockingIOError:
                continue
    shown += os.read(screen, 99999)
    os.close(screen)
    os.close(terminal)
    assert re.search(rb"Reading +\[.*\] +[\d,]+ rows", shown)
    assert shown.endswith(b"\n")
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("what", "view"), [([], "ACCESS_HISTORY"), (["views"], "VIEWS"), (["columns"], "COLUMNS")]
)
def test_query_prints_one_statement(what, view):
    text = CliRunner().invoke(main, ["query", *what, "--days", "3"]).stdout
    assert f"FROM SNOWFLAKE.ACCOUNT_USAGE.{view}" in text
    assert "DATEADD(day, -3," in text
    assert text.index(";") == len(text) - 2


@pytest.mark.parametrize("command", [convert_command, query_command])
def test_the_manual_names_every_option(command):
    manual = (REPO / "docs" / "convert.md").read_text()
    flags = [flag for option in command.params for flag in option.opts if flag.startswith("-")]
    assert [flag for flag in flags if f"`{flag}" not in manual] == []
