"""What a view takes from the objects that it names, whether or not anything has read it."""

import pytest

from airflow_snowlineage.formats.json import graph_document
from airflow_snowlineage.formats.mermaid import draw
from airflow_snowlineage.lineage.graph import build_graph, without_shortcuts
from airflow_snowlineage.lineage.model import Dataset
from airflow_snowlineage.lineage.sql.parsing import MAX_LENGTH
from tests.lineage.account import IS_OLD_SQLGLOT, LATER, Account
from tests.lineage.history import START, arrows, graph_of, rows_of, short, writes_of

V = Dataset(("DB", "S", "V"))


@pytest.fixture
def account():
    account = Account()
    account.table("T", "ABC")
    account.table("U", "AD")
    account.view("W", "PQ", "select a p, b q from t")
    return account


def said(definition):
    flow = definition.flow
    edges = ", ".join(arrows(build_graph([flow], "combined"))).replace(" ~> ", ">")
    return (edges, " ".join(sorted(map(short, flow.indirect)))) if definition.is_understood else "?"


@pytest.mark.parametrize(
    ("sql", "edges", "others"),
    [
        ("select p x, q + 1 y from w", "W.P>V.X, W.Q>V.Y", ""),
        ("select a x, 1 y from t where c > 0", "T.A>V.X", "T.C"),
        ("select b x, d y from t join u z on t.a = z.a", "T.B>V.X, U.D>V.Y", "T.A U.A"),
        ("select b x, d y from t, u where u.a > 0", "T.B>V.X, U.D>V.Y", "U.A"),
        ("select b x, d y from t join u using (a)", "T.B>V.X, U.D>V.Y", "T.A U.A"),
        (
            "select b x, d y from t natural join u",
            "T.B>V.X, U.D>V.Y",
            "T U" if IS_OLD_SQLGLOT else "T T.A U U.A",
        ),
        ("select a x, b y from t where exists (select 1 from w)", "T.A>V.X, T.B>V.Y", "W"),
        (
            "with u as (select * from db.s.t), r as (select a x, b y, c from u) select x, y from r",
            "T.A>V.X, T.B>V.Y",
            "T.C",
        ),
        # A table that COLUMNS lacks.
        (
            "select k x, l y from shared where m order by x",
            "SHARED.K>V.X, SHARED.L>V.Y",
            "SHARED.M",
        ),
        ("select k x, a y from shared, t", "SHARED.K>V.X, T.A>V.Y", ""),
        # What is in doubt comes from whole objects.
        ("select a x, hash(*) y from t", "T.A>V.X, T>V.Y", ""),
        ("select k x, 1 y from shared, other", "OTHER>V.X, SHARED>V.X", ""),
        ("select value x, b y from t, lateral flatten(input => a)", "T.A>V.X, T.B>V.Y", ""),
        ("select value x, b y from t, table(split_to_table(a, ','))", "T.A>V.X, T.B>V.Y", ""),
        ("select a x, b y from t except select a, d from u", "T.A>V.X, T.B>V.Y", "U.A U.D"),
        ("with t as (select a x, b y from t) select * from t", "T.A>V.X, T.B>V.Y", ""),
        (
            "with r as (select a, b from t union select b, a from r) select a x, b y from r",
            "T.A>V.X, T.B>V.X, T.A>V.Y, T.B>V.Y",
            "",
        ),
        ("select * exclude (localtime) from t", "T>V", ""),
    ],
)
def test_one_level_down(account, sql, edges, others):
    account.view("V", "XY", sql)
    found, filters = said(account.views().definition(V))
    assert (sorted(found.split(", ")), filters) == (sorted(edges.split(", ")), others)


@pytest.mark.parametrize(
    "sql",
    [
        "select a x, b y from identifier('t')",
        "select a x, b y from table('t')",
        "select a x, n y from t, table(mine(a))",
        "select 'unclosed",
        "",
    ],
)
def test_a_text_that_may_hide_a_source_says_nothing(account, sql):
    account.view("V", "XY", sql)
    assert said(account.views().definition(V)) == "?"


@pytest.mark.parametrize(
    ("sql", "edges"),
    [
        ("create view v (x, y comment 'c') as select a, b from t", "T.A>V.X, T.B>V.Y"),
        ("create view v as select a, b + 1 as y from t", "T.A>V.A, T.B>V.Y"),
        ("create view v as select * from t", "T.A>V.A, T.B>V.B, T.C>V.C"),
    ],
)
def test_without_the_view_s_own_columns(account, sql, edges):
    account.view("V", "", sql)
    assert said(account.views().definition(V))[0] == edges


@pytest.mark.parametrize(
    ("sql", "x", "y"),
    [
        ("select f.value:k x, b y from t, lateral flatten(t.a) f", "T.A", "T.B"),
        (
            "select g.value x, f.index y from t, table(flatten(c)) f, table(flatten(f.value)) g",
            "T.C",
            "T.C",
        ),
        ("select * from t pivot (sum(b) for c in ('k')) p (x, y)", "T.A", "T.B"),
        ("select c x, n y from t unpivot (n for label in (a, b))", "T.C", "T.A T.B"),
        ("select label x, c y from t unpivot (n for label in (a, b))", "", "T.C"),
        ("select * exclude b rename (a as x, c as y) from t", "T.A", "T.C"),
        ("select * exclude a replace (a + b as c) from t", "T.B", "T.A T.B"),
        ("select u.* exclude a, t.* exclude (a, b) from t, u", "U.D", "T.C"),
        ("select a x, d y from t left join u using (a)", "T.A", "U.D"),
        ("select a x, d y from t full join u using (a)", "T.A U.A", "U.D"),
        ("select * exclude (b, c) from t join u using (a)", "T.A", "U.D"),
        ("select b x, (select max(d) from u where u.a = t.a) y from t", "T.B", "U.D"),
        ("select b + 1 x, x * c y from t", "T.B", "T.B T.C"),
        ("select b x, transform(c, a -> a + 1) y from t", "T.B", "T.C"),
        (
            "with l as (select a, b from t), r as (select d, a from u) "
            "select * from l union all select * from r",
            "T.A U.D",
            "T.B U.A",
        ),
        (
            "with recursive r (x, y) as (select a, b from t union all select x, y + d from r, u) "
            "select * from r",
            "T.A",
            "T.B U.D",
        ),
        (
            "create recursive view v (x, y) as select a, 1 from t union all select d, y from v, u",
            "T.A U.D",
            "",
        ),
        (
            "create view v (x with masking policy m, y comment 'as') as select b, a from t",
            "T.B",
            "T.A",
        ),
        (
            "create view v with aggregation policy p entity key (a) as select b x, a y from t",
            "T.B",
            "T.A",
        ),
        (
            "create view v with tag (k = 'v') copy grants as (select c x, a y from t); -- end",
            "T.C",
            "T.A",
        ),
    ],
)
def test_each_column_has_just_its_sources(account, sql, x, y):
    account.view("V", "XY", sql)
    edges = account.views().definition(V).flow.edges
    found = [sorted(short(e.source) for e in edges if e.target.name == name) for name in "XY"]
    assert found == [x.split(), y.split()]


def test_a_star_with_ilike_is_right_or_in_doubt(account):
    account.view("V", "X", "select * ilike 'b%' from t")
    assert said(account.views().definition(V))[0] == ("T>V.X" if IS_OLD_SQLGLOT else "T.B>V.X")


def test_an_unreadable_view_keeps_its_names_and_not_its_strings(account):
    account.view("V", "X", "select x from table(mine('secret')), identifier('s.u')")
    words = set(account.views().definition(V).notes.words)
    assert "U" in words and words.isdisjoint({"SECRET", "T"})


def test_a_view_past_the_size_limit_is_not_read(account):
    account.view("V", "X", f"select a x from t where b = '{'x' * MAX_LENGTH}'")
    assert said(account.views().definition(V)) == "?"


def test_the_version_that_a_statement_made(account):
    old = account.view("V", "X", "select a x from t", deleted=LATER)
    account.view("V", "X", "select p x from w", created=LATER)
    views = account.views()
    assert said(views.created_as(V, old, START))[0] == "T.A>V.X"
    assert said(views.created_as(V, 0, LATER))[0] == said(views.definition(V))[0] == "W.P>V.X"
    assert views.created_as(V, 999, LATER) is None
    assert dict(views.definition(V).flow.kinds)[Dataset(("DB", "S", "W"))] == "view"


def test_a_built_in_table_function_links_nothing():
    rows = rows_of(
        {"write": target, "columns": {"X": f"function:F / {source}.A"}}
        for source, target in ("ST", "UV")
    )
    for row in rows:
        built_in = {"objectDomain": "Table function", "objectName": "FLATTEN"}
        row["DIRECT_OBJECTS_ACCESSED"] = [built_in]
        row["OBJECTS_MODIFIED"][0]["columns"][0]["directSources"] = [built_in]
    graph = graph_of(rows)
    assert (arrows(graph), graph.incomplete) == (["S.A -> T.X", "U.A -> V.X"], frozenset())


def test_a_picture_hides_what_a_chain_of_views_explains(account):
    account.view("V", "XY", "select p x, b y from w, t")
    views = account.views()
    read = rows_of(
        [{"write": "OUT", "columns": {"Z": "view:V.X T.A / T.A", "K": "view:V.X / T.A"}}]
    )
    flows = [views.definition(name).flow for name in views.live()]
    graph = build_graph([*flows, *(write.flow for write in writes_of(read))], "combined")
    assert set(arrows(graph)) - set(arrows(without_shortcuts(graph))) == {"T.A => V.X"}
    marked = [edge for edge in graph_document(graph)["edges"] if edge.get("shortcut")]
    assert [edge["evidence"] for edge in marked] == ["proven"]
    assert draw(graph).text == draw(without_shortcuts(graph)).text


def test_a_picture_hides_an_unknown_route_that_a_view_explains(account):
    views = account.views()
    definition = views.definition(Dataset(("DB", "S", "W"))).flow
    read = rows_of([{"write": "OUT", "columns": {"Z": "view:W.P view:OTHER.X / T.A U.A"}}])
    graph = build_graph([definition, *(write.flow for write in writes_of(read))], "combined")
    hidden = graph.edges.keys() - without_shortcuts(graph).edges.keys()
    assert [(short(source), short(target)) for source, target in hidden] == [("T.A", "OUT.Z")]
