"""SQL before and after a change, with no store. A "!" marks what breaks its users."""

import re

import pytest

from airflow_snowlineage.changes.files import of_scripts
from airflow_snowlineage.changes.names import Warehouse
from airflow_snowlineage.lineage.model import Dataset, spell
from airflow_snowlineage.lineage.sql.parsing import MAX_LENGTH

TYPES = {
    Dataset(("D", "S", name)): columns
    for name, columns in {
        "RIDES": {"ID": "NUMBER", "METRES": "NUMBER", "CITY": "TEXT", "DAY": "DATE"},
        "TIPS": {"ID": "NUMBER", "TIP": "NUMBER"},
        "TRIPS": {"ID": "NUMBER", "KM": "FLOAT"},
        "SPARE": {"ID": "NUMBER", "KM": "FLOAT"},
    }.items()
}
WAREHOUSE = Warehouse({t: tuple(own) for t, own in TYPES.items()}, TYPES, current=("D", "S"))
BUILD = "create or replace table trips as "
QUERY = "select id, metres / 1000 as km from rides where city = 'Oslo' and id > 0"
TRIPS = BUILD + QUERY


def change_of(old, new, path="a.sql", **variables):
    return of_scripts({path: new}, WAREHOUSE, {path: old}, variables)


def altered(change):
    assert (change.not_understood, change.failing) == ((), ())
    every = (*change.alterations, *change.emptied)
    return " ".join(sorted(spell(a.column).removeprefix("D.S.") + "!" * a.breaks for a in every))


@pytest.mark.parametrize(
    "query",
    [
        "SELECT ID,\n  (metres/1000) KM -- in km\nFROM d.s.\"RIDES\" WHERE (city='Oslo') AND id>0;",
        "select r.id, r.metres / 1000 as km from rides r where r.id > 0 and 'Oslo' = r.city",
        f"with trip as ({QUERY}) select * from trip",
        "with r as (select id k, metres m from rides where city = 'Oslo' and id > 0) "
        "select k as id, m / 1000 as km from r",
    ],
)
def test_formatting_comments_aliases_and_ctes_change_nothing(query):
    assert altered(change_of(TRIPS, BUILD + query)) == ""


def test_a_statement_that_names_a_lost_column_fails_and_alters_nothing():
    spare = "; create or replace table spare as select id, km * 2 as km from trips"
    change = change_of(TRIPS + spare, TRIPS.replace("as km", "as length") + spare)
    assert [spell(column) for column, *_ in change.still_used] == ["D.S.TRIPS.KM"]
    assert altered(change) == ""


def test_a_window_may_have_its_filter_moved_into_a_cte():
    select = "select id, sum(metres) over () km from"
    old, new = f"{select} rides where id > 0", f"with r as (from_rides) {select} r"
    new = new.replace("from_rides", "select * from rides where id > 0")
    assert altered(change_of(BUILD + old, BUILD + new)) == ""


# Each [old|new] is what the change edits.
EDITS = {
    BUILD + "select id, metres[ / 1000|] as km from rides": "TRIPS.KM",
    BUILD + "select id, [sum|count](metres) km from rides group by id": "TRIPS.KM",
    BUILD + "select id, metres km from rides[| where id > 0]": "TRIPS",
    BUILD + "select [|distinct] id, metres km from rides": "TRIPS",
    BUILD + "select id, metres[|::string] km from rides": "TRIPS.KM!",
    BUILD + "select id, [metres|day] km from rides": "TRIPS.KM!",
    BUILD + "select id, tip km from rides [|left] join tips using (id)": "TRIPS",
    BUILD + "select id, metres km from rides order by [day, city|city, day] limit 5": "TRIPS",
    BUILD + "select id, metres * {{ params.[a|b] }} km from rides": "TRIPS.KM",
    BUILD + "with a as (select * from rides where city = 'A'), b as (select * from rides) "
    "select a.id, [a|b].metres km from a join b on a.day = b.day": "TRIPS.KM",
    BUILD + "select r.id, [nvl(tip, 0)|tip] km from rides r "
    "left join (select id, [tip|nvl(tip, 0)] tip from tips) t on t.id = r.id": "TRIPS.KM",
    BUILD + "select id, [sum(m) over ()|m] km "
    "from (select id, [metres|sum(metres) over ()] m from rides) where id > 0": "TRIPS.KM",
    BUILD + "select * from (select id, city, metres from rides) "
    "pivot (sum(metres) for city in ('A') default on null ([0|1])) p (id, km)": "TRIPS.KM",
    "set n = [10|20]; " + BUILD + "select id, metres / $n km from rides": "TRIPS",
    "set n = [10|20]; " + TRIPS: "",
    "alter session set timezone = '[UTC|CET]'; " + TRIPS: "TRIPS",
    "alter session set query_tag = '[a|b]'; " + TRIPS: "",
    "create or replace table trips (id int, km number(9, [2|0])) as " + QUERY: "TRIPS.KM",
    "insert into trips select [id, metres|metres, id] from rides": "TRIPS.ID TRIPS.KM",
    "insert first when id > [1|2] then into spare else into trips "
    "select * from tips": "SPARE TRIPS",
    "[delete from trips where km < 0|]": "TRIPS",
    "[update trips set km = 0 where km < 0|]": "TRIPS.KM",
    "[|alter table trips swap with spare]": "SPARE TRIPS",
    "[|truncate table trips]": "TRIPS!",
    "[|alter table trips drop column km; alter table trips add column km float]": "TRIPS.KM!",
    "create temp table x as select id, metres / [10|100] km from rides; "
    + BUILD
    + "select * from x": "TRIPS.KM",
    TRIPS + " {% if params.recent %} and id > [5|6] {% endif %}": "TRIPS",
    BUILD + "select id, {% if x %} 1 {% else %} [2|3] {% endif %} km from rides": "TRIPS.KM",
    TRIPS + " {% if params.recent %} and id > 5 {% endif %} [|-- a remark]": "",
    "[|-- a remark\n]" + TRIPS.replace("rides", "{{ params.db }}.s.rides"): "",
}


def sides(text):
    return (re.sub(r"\[(.*?)\|(.*?)\]", side, text, flags=re.DOTALL) for side in (r"\1", r"\2"))


@pytest.mark.parametrize("edit", EDITS)
def test_what_an_edit_alters(edit):
    assert altered(change_of(*sides(edit))) == EDITS[edit]


def test_an_alteration_gives_both_formulas_and_its_line():
    (own,) = change_of(TRIPS, "\n" + TRIPS.replace(" / 1000", "")).alterations
    assert (own.how, str(own.place)) == ("metres / 1000 → metres", "a.sql:2")


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        (TRIPS.replace("metres", "meters"), "METERS was not found among the columns"),
        ("insert into trips select id from rides", "1 values for 2 columns"),
        (TRIPS + " union all select id from tips", "have 2 and 1 columns"),
        (BUILD + "select id, sum(id) over w km from rides r window w as (order by day)", "WINDOW"),
        pytest.param(f"{TRIPS} and city <> '{'x' * MAX_LENGTH}'", "over 500,000", id="long"),
    ],
)
def test_a_faulty_statement_is_named(sql, reason):
    change = change_of(TRIPS, sql)
    assert reason in " ".join(note.text for note in (*change.failing, *change.not_understood))


def gone(change):
    return [spell(own.column) for own in change.removals]


def test_an_undo_script_does_not_hide_its_migration():
    up, down = "alter table tips drop column tip;", "alter table tips add column tip int;"
    pair = {"1.up.sql": up, "1.down.sql": down}
    one = {"1.sql": f"-- migrate:up\n{up}\n-- migrate:down\n{down}"}
    assert [gone(of_scripts(files, WAREHOUSE)) for files in (pair, one)] == [["D.S.TIPS.TIP"]] * 2


def test_a_pattern_in_a_string_is_no_jinja():
    like = "select id from rides where city like"
    assert gone(change_of("", f"{like} '{{%'; drop table tips; {like} '%}}'")) == ["D.S.TIPS"]


def test_a_variable_fills_a_name():
    sql = "drop table {{ params['name'] }}"
    assert change_of("", sql).not_understood
    assert gone(change_of("", sql, **{"params.name": "tips"})) == ["D.S.TIPS"]


DAG = '''"""Never drop table rides here."""
PER_KM = 1000
with DAG("city"):
    Query(task_id="trips", sql=f"""
        create or replace table trips as select id, metres / {PER_KM} km from rides""")
    Query(task_id="tips", sql="tips.sql", params={"share": 5})
'''


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [("metres /", "metres *", "TRIPS.KM"), ("1000", "10", "TRIPS.KM"), ("Never", "Do not", "")],
)
def test_sql_in_a_dag_file_is_compared(old, new, expected):
    assert altered(change_of(DAG, DAG.replace(old, new), "dag.py")) == expected


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [(": 5", ": 6", "another value for 'share'"), ("with", "whith", "not valid Python")],
)
def test_what_a_dag_file_leaves_unknown(old, new, reason):
    assert reason in change_of(DAG, DAG.replace(old, new), "dag.py").not_understood[0].text


def test_a_task_that_leaves_its_dag_file_is_deleted():
    without = DAG[: DAG.rindex("    Query")]
    assert list(change_of(DAG, without, "dag.py").deleted_tasks) == [("city", "tips")]
