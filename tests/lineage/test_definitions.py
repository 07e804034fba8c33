"""Step 4: what a view's definition may and may not be trusted to say."""

import pytest

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.model import Column, Dataset
from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.lineage.statements import extract
from airflow_snowlineage.lineage.views import Views
from tests.lineage.account import EARLIER, LATER, Account
from tests.lineage.history import START, arrows, graph_of, rows_of, short

DOUBT = "?"


def dataset(name):
    return Dataset(("DB", "S", name))


@pytest.fixture
def account():
    account = Account()
    account.table("T", "ABC")
    account.table("U", ["A", "D", "lower"])
    return account


def bases(account, columns="XY", ids=None):
    views = account.views()
    found = [
        views.bases(Column(dataset("V"), name), START, lambda d: (ids or {}).get(d.parts[-1], 0))
        for name in columns
    ]
    return [DOUBT if one is None else " ".join(sorted(map(short, one))) for one in found]


@pytest.mark.parametrize(
    ("sql", "x", "y"),
    [
        ("select a + b x, 1 y from db.s.t where c > 0", "T.A T.B", ""),
        ('select t.a x, "lower" y from s.t join u on t.a = u.a', "T.A", "U.lower"),
        ("create secure view v (x, y) comment = 'c' as select b, a from t;", "T.B", "T.A"),
        ("select sum(a) x, count(*) y from t group by b having max(c) > 1", "T.A", ""),
        ("select a:path.to::int x, dateadd(day, b, c) y from t", "T.A", "T.B T.C"),
        (
            "select case when a then b end x, lag(a) over (order by c) y from t",
            "T.A T.B",
            "T.A T.C",
        ),
        ("select a x, b y from t union all select d, a from u", "T.A U.D", "T.B U.A"),
        ("with t as (select d a from u), w as (select * from t) select a x, 1 y from w", "U.D", ""),
        ("with t as (select d a from u) select a x, b y from s.t", "T.A", "T.B"),
        ("select q x, p y from (select a, b from t) z (p, q)", "T.B", "T.A"),
        ("select * exclude c from (select a x, c, b y from t)", "T.A", "T.B"),
        ("select a + b as x, x * c as y from t", "T.A T.B", "T.A T.B T.C"),
        # An alias that shadows a column.
        ("create view v (x, y) as select a + b as a, a as y from t", "T.A T.B", DOUBT),
        ("create view v (x, y) as select a + b as a, t.a as y from t", "T.A T.B", "T.A"),
        # A star over a table, wherever position matters: a column may have been added since.
        ("select * from (select a x, b y from t) union select a, d from u", "T.A U.A", "T.B U.D"),
        ("select a x, b y from (select * from t union all select * from u)", DOUBT, DOUBT),
        ("select p x, q y from (select * from t) z (p, q, r)", DOUBT, DOUBT),
        ("create view v (x, y) as select * exclude c from t", DOUBT, DOUBT),
        ("select $1 x, b y from t", DOUBT, "T.B"),
        ("select a x, d y from t join u using (a)", "T.A", "U.D"),
        ("select hash(*) x, (select max(d) from u) y from t", DOUBT, "U.D"),
        ("select object_construct(t.*) x, transform(b, a -> a + 1) y from t", DOUBT, "T.B"),
        ("select identifier('a') x, {*} y from t", DOUBT, DOUBT),
        ("select value x, b y from t, lateral flatten(input => a)", "T.A", "T.B"),
        # The PIVOT uses B up, so there is no such column after it.
        ("select a x, b y from t pivot (sum(b) for c in (1))", "T.A", DOUBT),
        ("select a x, b y from t at (offset => -60)", "T.A", "T.B"),
        ("select * replace (y as x) from (select a x, b y from t)", "T.B", "T.B"),
        ("select a x, b y from t except select a, d from u", "T.A", "T.B"),
        ("select a x, b y from t union by name select a y, d x from u", "T.A U.D", "T.B U.A"),
        (
            "with t (a, b) as (select a, d from u union all select b, b from t) "
            "select a x, b y from t",
            "U.A U.D",
            "U.D",
        ),
        ("select a x, b y from missing", DOUBT, DOUBT),
        ("select x, y from v", DOUBT, DOUBT),
        ("select a x from t", DOUBT, DOUBT),
        ("select 'secret", DOUBT, DOUBT),
        ("create view v with unheard of 'secret' as select a x, b y from t", "T.A", "T.B"),
        pytest.param(f"select {'(' * 5000}a{')' * 5000} x, b y from t", DOUBT, DOUBT, id="deep"),
    ],
)
def test_meaning(account, sql, x, y, caplog):
    account.view("V", "XY", sql)
    assert bases(account) == [x, y]
    assert "secret" not in caplog.text


def test_an_inner_view_that_was_replaced_later(account):
    account.view("V", "XY", "select x, y from inner_v")
    account.view("INNER_V", "XY", "select b x, a y from t", created=LATER)
    assert bases(account) == [DOUBT, DOUBT]
    account.view("INNER_V", "XY", "select a x, b y from t", deleted=LATER)
    assert bases(account) == ["T.A", "T.B"]


@pytest.mark.parametrize("times", [{"last_ddl": LATER}, {"created": None}, {"deleted": EARLIER}])
def test_a_version_that_may_not_have_been_in_force(account, times):
    account.view("V", "XY", "select a x, b y from t", **times)
    assert bases(account) == [DOUBT, DOUBT]


def test_the_row_s_ids_must_match(account):
    view_id = account.view("V", "XY", "select a x, d y from (select a from t), (select d from u)")
    assert bases(account, ids={"V": view_id, "T": 1}) == ["T.A", "U.D"]
    assert bases(account, ids={"V": view_id + 1}) == [DOUBT, DOUBT]
    assert bases(account, ids={"T": 999}) == [DOUBT, "U.D"]


ROWS = rows_of([{"write": "OUT", "columns": {"P": "view:V.X view:V.Y / T.A T.B"}}])


@pytest.mark.parametrize(
    ("select", "hops"),
    [
        ("a x, b y", ["T.A ~> V.X", "T.B ~> V.Y"]),
        ("a x, hash(*) y", ["T.A ~> V.X", "T.B ?> OUT.P"]),
        ("a + c x, b y", ["T.A ?> OUT.P", "T.B ~> V.Y"]),
        ("a x, a y", ["T.A ?> OUT.P", "T.B ?> OUT.P"]),
    ],
)
def test_a_definition_must_agree_with_the_row(account, select, hops):
    account.view("V", "XY", f"select {select} from t")
    edges = arrows(graph_of(ROWS, views=account.views()))
    assert edges == [*hops, "V.X -> OUT.P", "V.Y -> OUT.P"]
    assert arrows(graph_of(ROWS, "base", account.views())) == ["T.A -> OUT.P", "T.B -> OUT.P"]


def test_what_a_statement_and_a_stack_need(account):
    assert extract(parse_row(ROWS[0])).views_needed == (dataset("V"),)
    (proven,) = rows_of([{"write": "OUT", "columns": {"P": "view:V.X / T.A"}}])
    assert extract(parse_row(proven)).views_needed == ()
    account.view("V", "XY", "select x, y from w join other..t")
    account.view("W", "XY", "select x, y from u, v")
    needed = {*map(dataset, "VWU"), Dataset(("OTHER", "PUBLIC", "T"))}
    assert account.views().needs([dataset("V")]) == needed


def test_fields_at_a_time(account):
    account.table("T", "ZA", deleted=LATER)
    views = account.views()
    assert [field.name for field in views.fields(dataset("T"), START)] == ["Z", "A"]
    assert [field.name for field in views.fields(dataset("T"))] == ["A", "B", "C"]
    assert views.fields(dataset("MISSING"), START) is None


def test_a_row_with_no_name_is_refused():
    with pytest.raises(InputError, match="TABLE_CATALOG"):
        Views([{"TABLE_NAME": "V"}])
