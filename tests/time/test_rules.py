"""The rules of time, one by one. Each table in cases.toml is a history: a new one needs no code."""

import tomllib
from datetime import timedelta
from pathlib import Path

import pytest

from airflow_snowlineage.catalog.catalog import Catalog
from airflow_snowlineage.collect import derive
from airflow_snowlineage.collect.ingest import load_rows
from airflow_snowlineage.collect.prune import prune
from airflow_snowlineage.collect.settle import settle_ready
from airflow_snowlineage.deliver.events import Sender
from airflow_snowlineage.lineage import replay
from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Store
from airflow_snowlineage.store.records import AttemptKey, Query, Report, Scope
from airflow_snowlineage.store.tasks import record
from tests.lineage.history import START, rows_of, short
from tests.support.consumer import Consumer

CASES = tomllib.loads(Path(__file__).with_name("cases.toml").read_text())
SETTINGS = Settings(retention_days=1)


@pytest.fixture
def store(tmp_path):
    with Store.open(f"sqlite:///{tmp_path}/store.db") as opened:
        yield opened


def rows(*steps):
    """A step is one of `tests.lineage.history`, or short for one: a verb, a target, a source."""
    full, minute = [], 0
    for step in steps:
        minute += 3 * 24 * 60 if step == "days" else 1
        verb, *names = step.split() if isinstance(step, str) else ("",)
        if verb in ("insert", "replace"):
            ddl = {"ddl": f"replace {names[0]}"} if verb == "replace" else {}
            step = {"write": names[0], "columns": {"A": f"{names[1]}.A"}, **ddl}
        elif verb:
            step = (
                {"write": names[0], "QUERY_TYPE": "TRUNCATE"}
                if verb == "truncate"
                else {"ddl": step}
            )
        if verb != "days":
            full.append({"minute": minute, **step})
    return [parse_row(row) for row in rows_of(full)]


def load(store, some, dag_id=None):
    """With a DAG, the rows are one task's."""
    if dag_id:
        queries = tuple(Query(row.query_id, "acme", row.at, row.at) for row in some)
        with store.writing() as conn:
            record(
                conn,
                Report(
                    AttemptKey(dag_id, "run", some[0].query_id), some[0].at, some[-1].at, queries
                ),
            )
    load_rows(store, some, "acme", SETTINGS)
    settle_ready(store, SETTINGS, START + timedelta(days=10))


def current(store, dags=None, as_of=None):
    found = set()
    for pair, info in Catalog(store, dags).show(Scope(), as_of=as_of).facts.items():
        through = "".join(f"[{name.rpartition('.')[2]}]" for name in info.through)
        found.add(
            ">".join(short(end).removesuffix(".A") for end in pair)
            + through
            + "?" * bool(info.doubt)
        )
    return found


@pytest.mark.parametrize("how", ["one file", "one task", "a task each", "newest first"])
@pytest.mark.parametrize("name", CASES)
def test_a_history_comes_out_the_same_however_it_is_split(store, name, how):
    case = CASES[name]
    every = rows(*case["steps"])
    if how.startswith("one"):
        load(store, every, "dag" if how == "one task" else None)
    else:
        for row in every if how == "a task each" else reversed(every):
            load(store, [row], row.query_id if how == "a task each" else None)
    graph = Catalog(store).show(Scope()).graph
    assert current(store) == set(case["current"])
    assert [dataset.parts[-1] for dataset in graph.dropped] == case.get("dropped", [])
    assert {target.dataset.parts[0] for _, target in graph.edges} <= {case.get("database", "DB")}


def test_the_past_is_not_rewritten(store):
    load(store, rows("insert T OLD", "insert X T", "days", "replace T RAW", "days", "rename T U"))
    assert current(store, as_of=START + timedelta(days=1)) == {"OLD>T", "T>X"}
    assert current(store, as_of=START + timedelta(days=4)) == {"RAW>T", "T>X", "OLD>X[T]"}


def test_a_carried_edge_keeps_the_time_and_the_writer_of_the_read(store):
    fill, read, drop = rows("insert T RAW", "insert X T", "days", "drop T")
    for row, dag_id in ((fill, "fill"), (read, "read"), (drop, "drop")):
        load(store, [row], dag_id)
    infos = Catalog(store).upstream("x.a").facts.values()
    assert [(info.last_seen, info.tasks[0].dag_id) for info in infos] == [(read.at, "read")] * 2


def test_a_carried_edge_shows_only_to_those_who_may_see_all_that_it_rests_on(store):
    for row, dag_id in zip(
        rows("insert T SECRET", "insert X T", "replace T RAW"), "abc", strict=True
    ):
        load(store, [row], dag_id)
    assert "SECRET>X[T]" in current(store, frozenset("abc"))
    assert current(store, frozenset("bc")) == {"RAW>T", "T>X"}
    assert current(store, frozenset("ab")) == {"SECRET>T", "T>X"}
    assert not Catalog(store, frozenset("bc")).search("secret").matches


def test_a_statement_with_no_task_names_its_user_and_role(store):
    step = {"write": "T", "columns": {"A": "RAW.A"}, "USER_NAME": "LOADER", "ROLE_NAME": "ETL"}
    load(store, rows(step))
    [info] = Catalog(store).upstream("t.a").facts.values()
    assert [(each.dag_id, each.user, each.role) for each in info.tasks] == [(None, "LOADER", "ETL")]


def test_whoever_reads_a_view_is_not_its_writer(store):
    create, read = rows(
        {"ddl": "create view:V A"}, {"write": "X", "columns": {"A": "view:V.A / T.A"}}
    )
    load(store, [create], "define")
    load(store, [read], "read")
    writers = Catalog(store).downstream("t.a").written_by
    assert {name.parts[-1]: [w.dag_id for w in own] for name, own in writers.items()} == {
        "V": ["define"],
        "X": ["read"],
    }


def test_a_statement_that_the_rules_fail_on_is_marked_and_stops_no_other(store, monkeypatch):
    monkeypatch.setattr(replay, "_drop", lambda *_: 1 / 0)
    load(store, rows("insert T RAW", "days", "drop T", "insert X RAW"))
    assert current(store) == {"RAW>T", "RAW>X"}
    assert [each.parts[-1] for each in Catalog(store).downstream("raw").graph.incomplete] == ["T"]


def test_pruning_between_a_build_and_its_swap_loses_nothing(store):
    build, swap, later = rows("replace NEW RAW", "days", "swap NEW T", "insert Y OTHER")
    load(store, [build, swap])
    assert prune(store, SETTINGS, swap.at).queries == 1
    load(store, [later])
    assert current(store) == {"RAW>T", "OTHER>Y"}


def test_a_row_older_than_what_is_pruned_adds_its_edges(store):
    oldest, old, rename = rows(
        "insert T OLDEST", "days", "insert T OLD", "days", "days", "rename T U"
    )
    load(store, [old])
    assert prune(store, SETTINGS, rename.at).queries == 1
    load(store, [rename])
    load(store, [oldest])
    assert current(store) == {"OLDEST>U", "OLD>U"}


def test_a_row_older_than_what_is_pruned_leaves_carried_edges_as_they_are(store):
    old, *kept, rename = rows(
        "insert X OLD",
        "insert STAGING A",
        "insert X STAGING",
        "replace STAGING B",
        "days",
        "rename X Y",
    )
    load(store, kept)
    assert prune(store, SETTINGS, rename.at).queries == 3
    load(store, [old])
    load(store, [rename])
    assert current(store) == {"B>STAGING", "STAGING>Y", "A>Y[STAGING]", "OLD>Y"}


def test_changed_patterns_derive_the_graph_again_and_send_nothing_twice(store):
    for row in rows("replace WORK_A RAW", "insert X WORK_A"):
        load(store, [row], "dag")
    sender = Sender(store, SETTINGS, Consumer(), "jobs", True, "snowflake://acme")
    assert sender.drain().sent == 2
    for patterns, edges in ((("WORK_*",), {"RAW>X"}), ((), {"RAW>WORK_A", "WORK_A>X"})):
        settle_ready(store, Settings(transient_patterns=patterns), START + timedelta(days=10))
        assert (current(store), sender.drain().sent) == (edges, 0)


def test_a_new_version_of_the_rules_derives_the_graph_again(store, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(derive, "RULES_VERSION", 0)
        older.setattr(replay, "_drop", lambda *_: None)
        load(store, rows("insert T RAW", "drop T"))
    assert current(store) == {"RAW>T"}
    settle_ready(store, SETTINGS, START + timedelta(days=10))
    assert current(store) == set()


def reach(store, name, direction="downstream"):
    facts = getattr(Catalog(store), direction)(name).facts
    end = 1 if direction == "downstream" else 0
    return {short(pair[end]).removesuffix(".A") + "?" * bool(i.doubt) for pair, i in facts.items()}


@pytest.mark.parametrize("empty", [["truncate STAGING"], ["drop STAGING", "create STAGING A"]])
def test_a_staging_table_that_two_loads_share_links_each_source_to_its_own_target(store, empty):
    first, second = (
        [*empty, f"insert STAGING {a}", f"insert {b} STAGING"] for a, b in ("AX", "BY")
    )
    every = rows(*first, *second, "days", *first, *second)
    load(store, every[: len(every) // 2])
    assert "Y" in reach(store, "b")
    load(store, every)
    assert reach(store, "b") == {"STAGING", "Y"}
    assert reach(store, "x", "upstream") == {"STAGING", "A"}
    assert reach(store, "staging") == {"X", "Y"}


def test_a_reader_that_has_not_run_since_its_source_changed_is_still_reached(store):
    load(store, rows("insert STAGING A", "insert X STAGING", "replace STAGING B"))
    assert reach(store, "b") == {"STAGING", "X"}


def test_a_source_that_is_added_only_after_each_read_does_not_reach_the_reader(store):
    night = "replace T A", "insert X T", "insert T B", "insert Y T", "days"
    load(store, rows(*night, *night))
    assert (reach(store, "a"), reach(store, "b")) == ({"T", "X", "Y"}, {"T", "Y"})


def upload(name):
    put = {"write": "stage:IN", "reads": f"file:///{name}.csv"}
    return put, {"write": name.upper(), "columns": {"A": ""}, "reads": "stage:IN"}


def test_loads_that_put_their_own_files_into_one_stage_do_not_get_each_other_s(store):
    every = rows(*upload("x"), *upload("y"), "days", *upload("x"), *upload("y"))
    for position in range(0, len(every), 2):
        load(store, every[position : position + 2], "dag")
        assert reach(store, "file:///x.csv") == {"IN", "X"}
    assert reach(store, "y", "upstream") == {"IN", "file:///y.csv"}
    tasks = Catalog(store).reruns("file:///x.csv", START).tasks
    assert [[table.parts[-1] for table in task.wrote] for task in tasks] == [["IN", "X"]] * 2


def test_where_time_cannot_tell_which_files_were_loaded_the_path_is_in_doubt(store):
    (put_x, copy_x), (put_y, copy_y) = upload("x"), upload("y")
    for row in rows(put_x, put_y, copy_x, copy_y):
        load(store, [row], "dag")
    assert reach(store, "file:///x.csv") == {"IN", "X?", "Y?"}
    tasks = Catalog(store).reruns("file:///x.csv", START).tasks
    assert [task.possible for task in tasks] == [False, True, True]


def test_a_swap_whose_build_was_never_seen_is_marked(store):
    load(store, rows("replace T RAW", "days", "swap T T_NEW", "replace U RAW", "swap U OTHER"))
    assert "RAW>T?" in current(store)
    assert "was not seen being built" in " ".join(Catalog(store).upstream("u").coverage.notices)


def test_a_task_s_work_table_is_neither_searched_nor_listed_as_retired(store):
    load(store, rows("replace NEW RAW", "drop T", "rename NEW T"), "dag")
    assert not Catalog(store).search("new").matches
    assert not Catalog(store).downstream("raw").retired


def test_a_new_table_s_event_waits_until_it_can_no_longer_be_swapped(store, time_machine):
    build, swap = rows("replace NEW RAW", "swap NEW T")
    sender = Sender(store, SETTINGS, Consumer(), "jobs", True, "snowflake://acme")
    time_machine.move_to(START + timedelta(hours=1))
    load(store, [build])
    assert sender.drain().held == 1
    load(store, [swap])
    assert (sender.drain().held, sender.transport.jobs) == (0, ["snowflake.write.DB.S.T"])


def test_a_row_of_the_last_day_of_the_calendar_harms_no_other(store):
    good, far = rows("insert T RAW", "replace U RAW")
    far.at = far.at.replace(9999, 12, 31, 23)
    load(store, [good, far])
    assert "RAW>T" in current(store)


@pytest.mark.parametrize(
    ("urls", "source"),
    [
        (
            ["file:///tmp/tmpab_12xyz/file0.txt", "file:///tmp/tmp9qq0w1e2/file1.txt"],
            "file:///tmp/*",
        ),
        (["s3://b/in/2026-03-01/a.csv", "s3://b/in/2026-03-02/a.csv"], "s3://b/in/*/a.csv"),
        (["s3://b/in/2026/03/01/08/", "s3://b/in/2026/03/02/09/"], "s3://b/in/*/"),
        (["s3://b/a_20260301T080000.csv", "s3://b/a_20260302T080000.csv"], "s3://b/a_*.csv"),
        (["s3://b/year=2026/month=3/", "s3://b/year=2026/month=4/"], "s3://b/year=*/month=*/"),
        (["s3://b-20260301/v2/store_1234/"], "s3://b-20260301/v2/store_1234/"),
    ],
)
def test_temporary_and_dated_files_of_one_place_are_one_source(store, urls, source):
    load(store, rows(*({"write": "stage:IN", "reads": url} for url in urls)))
    assert current(store) == {f"{source}>IN"}


def test_a_run_does_not_write_the_backup_that_it_sets_aside_and_drops(store):
    first, *second = rows(
        "replace T A", "days", "replace T_NEW B", "rename T BACKUP", "rename T_NEW T", "drop BACKUP"
    )
    load(store, [first], "first")
    load(store, second, "second")
    edges = Catalog(store).show(Scope("second", "run")).graph.edges
    assert [(short(source), short(target)) for source, target in edges] == [("B.A", "T.A")]
