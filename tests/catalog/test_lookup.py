import pytest

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.graph import build_graph
from airflow_snowlineage.lineage.lookup import GraphNames, UnresolvedNameError, search
from airflow_snowlineage.lineage.model import Column, Dataset, Space
from airflow_snowlineage.store.records import Scope
from tests.catalog.warehouse import arrows, column, copying, replace, write

LONG = "VERY_" * 50 + "LONG"
AWKWARD = ["lower", "a.b", 'say "hi"', "売上金額", "100%", "nul\0", "\x1b[2Jclear", "ß", LONG]


@pytest.fixture
def shop(warehouse):
    warehouse.ran(
        "etl/t",
        write("RAW_ORDERS.CUSTOMER_ID>ORDERS.CUSTOMER_ID", "RAW_ORDERS.NET>ORDERS.AMOUNT", at=1),
        write("@ORDERS>RAW_ORDERS", at=1),
        write(into="CUSTOMERS", columns=("LOADED_AT",), at=1),
        copying(column("ORDERS.AMOUNT"), Column(Dataset(("DB", "MARTS", "RAW_ORDERS")), "TOTAL")),
    )


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("db.s.orders", "DB.S.ORDERS"),
        (' "DB".s."ORDERS" ', "DB.S.ORDERS"),
        ("orders", "DB.S.ORDERS"),
        ("@orders", "@DB.S.ORDERS"),
        ("orders.amount", "DB.S.ORDERS.AMOUNT"),
        ("total", "DB.MARTS.RAW_ORDERS.TOTAL"),
        ("marts.raw_orders", "DB.MARTS.RAW_ORDERS"),
        ("customers.loaded_at", "DB.S.CUSTOMERS.LOADED_AT"),
    ],
)
def test_names_resolve(catalog, shop, text, name):
    assert catalog.upstream(text).start.name == name


@pytest.mark.parametrize(
    ("text", "suggestion"),
    [
        ("db.s.ordres", "DB.S.ORDERS"),
        ('db.s."orders"', "DB.S.ORDERS"),
        ("db.s.orders.amuont", "DB.S.ORDERS.AMOUNT"),
        ("oders.amount", "DB.S.ORDERS.AMOUNT"),
        ("db.x.customers", "DB.S.CUSTOMERS"),
        ("kustomers", "DB.S.CUSTOMERS"),
        ("totl", "DB.MARTS.RAW_ORDERS.TOTAL"),
    ],
)
def test_a_near_miss_gets_a_suggestion(catalog, shop, text, suggestion):
    with pytest.raises(UnresolvedNameError, match=f"Did you mean:\n  {suggestion}") as raised:
        catalog.downstream(text)
    assert raised.value.suggestions[0].name == suggestion


def test_a_far_miss_gets_none_and_does_not_look_safe(catalog, shop):
    with pytest.raises(UnresolvedNameError, match="does not show that it is unused") as raised:
        catalog.downstream("db.s.zebra")
    assert not raised.value.suggestions


def test_a_suffix_that_fits_several_is_refused(catalog, shop):
    with pytest.raises(UnresolvedNameError, match=r"DB\.MARTS\.RAW_ORDERS\n  DB\.S\.RAW_ORDERS"):
        catalog.upstream("raw_orders")


@pytest.mark.parametrize("text", ["", " ", "a..b", '"open', "x" * 5000, "\udc80", "nul\0", "@"])
def test_what_is_no_name_is_refused(catalog, shop, text):
    with pytest.raises(InputError):
        catalog.upstream(text)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("ord", ["DB.S.ORDERS", "@DB.S.ORDERS", "DB.MARTS.RAW_ORDERS", "DB.S.RAW_ORDERS"]),
        ("id", ["DB.S.ORDERS.CUSTOMER_ID", "DB.S.RAW_ORDERS.CUSTOMER_ID"]),
        ("db.marts", ["DB.MARTS.RAW_ORDERS"]),
        ("s.orders.a", ["DB.S.ORDERS.AMOUNT", "DB.MARTS.RAW_ORDERS.TOTAL"]),
        ("marts.raw_orders.", ["DB.MARTS.RAW_ORDERS.TOTAL"]),
        ("marts.*", ["DB.MARTS.RAW_ORDERS"]),
        ("*.*_at", ["DB.S.CUSTOMERS.LOADED_AT"]),
        ("raw*.n*", ["DB.S.RAW_ORDERS.NET"]),
        ("%", []),
        ("", []),
    ],
)
def test_search(catalog, shop, text, names):
    assert [match.name for match in catalog.search(text).matches] == names


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("_id", "RIDES.RIDE_ID"),
        ("ride id", "RIDES.RIDE_ID"),
        ("rides.id", "RIDES.RIDE_ID"),
        ("rides id", "RIDES.RIDE_ID"),
        (".ride_", "RIDES.RIDE_ID"),
        ("net revenue", "RIDES.NET_REVENUE_EUR"),
        ("amount", "RIDES.VATAMOUNT"),
        ("customer_360.value", "CUSTOMER_360.LIFETIME_VALUE"),
        ("tomer", "CUSTOMER_360"),
    ],
)
def test_search_finds_any_part_of_a_name_in_the_store_and_in_a_file(warehouse, catalog, text, name):
    writes = [
        write(into="RIDES", columns=("RIDE_ID", "NET_REVENUE_EUR", "VATAMOUNT"), at=1),
        write(into="CUSTOMER_360", columns=("LIFETIME_VALUE",), at=1),
    ]
    warehouse.ran("etl/t", *writes)
    in_a_file, _ = search(GraphNames(build_graph(each.flow for each in writes)), text, 50)
    for matches in (catalog.search(text).matches, in_a_file):
        assert [match.name for match in matches] == [f"DB.S.{name}"]


def test_tables_do_not_crowd_out_the_columns_with_just_that_name(warehouse, catalog):
    tables = [write(into=f"CUSTOMER_{n}", columns=("BILL_CUSTOMER",), at=1) for n in range(60)]
    warehouse.ran("etl/t", *tables, write(into="ORDERS", columns=("CUSTOMER",), at=1))
    found = catalog.search("customer")
    assert (found.matches[0].name, len(found.matches)) == ("DB.S.ORDERS.CUSTOMER", 50)
    assert sum(not match.column.name for match in found.matches) == 25


def test_a_pattern_starts_from_all_that_it_fits(catalog, shop):
    assert arrows(catalog.upstream("marts.*", depth=1)) == {"ORDERS.AMOUNT>RAW_ORDERS.TOTAL"}
    trace = catalog.downstream("*.customer_id")
    assert len(trace.starts) == 2
    assert arrows(trace) == {"RAW_ORDERS.CUSTOMER_ID>ORDERS.CUSTOMER_ID"}
    with pytest.raises(UnresolvedNameError, match="no name on record fits"):
        catalog.upstream("zoo.*")


def test_search_lists_datasets_first_and_says_when_it_is_cut(catalog, shop):
    found = catalog.search("customer", limit=2)
    assert (found.matches[0].name, len(found.matches), found.cut) == ("DB.S.CUSTOMERS", 2, True)
    assert not catalog.search("customer", limit=3).cut


def test_awkward_names_are_found_and_can_be_asked_for_again(warehouse, catalog):
    targets = [Column(Dataset(("DB", "S", name)), name) for name in AWKWARD]
    location = Column(Dataset(("s3://Bucket/a.b/",), Space.LOCATION), "")
    warehouse.ran("etl/t", *(copying(location, target) for target in targets))
    for target in (*targets, location):
        matches = catalog.search(target.name or "bucket").matches
        (match,) = (match for match in matches if match.column == target)
        assert catalog.upstream(match.name).start == catalog.upstream(match).start == match
    assert catalog.search("金額").matches


def test_one_name_in_two_accounts_is_two_datasets(warehouse, catalog):
    warehouse.ran("etl/eu", write("A.X>B.X", at=1), account="eu", run="r")
    warehouse.ran("etl/us", replace("Z.X>B.X", at=2), write("B.X>C.X", at=3), account="us", run="r")
    with pytest.raises(UnresolvedNameError, match="several accounts: eu, us"):
        catalog.upstream("b.x")
    with pytest.raises(UnresolvedNameError, match="It is in: eu"):
        catalog.upstream("a.x", account="us")
    assert arrows(catalog.upstream("b.x", account="EU")) == {"A.X>B.X"}
    assert arrows(catalog.downstream("a.x")) == {"A.X>B.X"}
    for scope in (Scope("etl"), Scope("etl", "r")):
        shown = catalog.show(scope)
        assert len(shown.graph.edges) == 3
        named_b = {dataset.parts for dataset in shown.graph.columns if dataset.parts[-1] == "B"}
        assert named_b == {("eu", "DB", "S", "B"), ("us", "DB", "S", "B")}


def test_a_suffix_of_very_many_names_is_never_taken_for_unique(warehouse, catalog):
    warehouse.ran(
        "etl/t", write(into="A", columns=("ID", *(f"C{n}_ID" for n in range(1000))), at=1)
    )
    with pytest.raises(UnresolvedNameError, match="Give more of the name"):
        catalog.upstream("id")
    assert catalog.upstream("a.id").start.name == "DB.S.A.ID"


def test_a_schema_s_name_is_told_to_be_one(catalog, shop):
    with pytest.raises(UnresolvedNameError, match=r"is a schema.*write 'db.marts.\*'"):
        catalog.downstream("db.marts")
    assert [start.name for start in catalog.downstream("@*").starts] == ["@DB.S.ORDERS"]


def test_a_search_reads_on_past_names_that_hold_only_one_word(warehouse, catalog):
    columns = (*(f"COMMON_{n}" for n in range(30)), "COMMON_Z")
    warehouse.ran("etl/t", write(into="A", columns=columns, at=1))
    assert [match.name for match in catalog.search("common z", limit=2).matches] == [
        "DB.S.A.COMMON_Z"
    ]
    assert not catalog.search("common common", limit=2).matches
