from airflow_snowlineage.formats.mermaid import READABLE_EDGES, draw
from tests.formats.graphs import EVERYTHING, column, graph_of, wide


def arrows(text):
    return [line.strip() for line in text.splitlines() if " -->" in line or " -.-" in line]


def test_a_subgraph_for_each_table_and_a_node_for_each_column():
    text = draw(graph_of([(column("A", "ORDER_ID"), column("B", "ID"))])).text
    assert text.startswith("flowchart LR\n")
    assert text.splitlines()[2:9] == [
        '  subgraph t0["DB.S.A"]',
        '    t0c0["ORDER_ID"]',
        "  end",
        '  subgraph t1["DB.S.B"]',
        '    t1c0["ID"]',
        "  end",
        "  t0c0 --> t1c0",
    ]
    assert "Legend" not in text


def test_what_snowflake_did_not_record_is_dashed_and_explained():
    text = draw(EVERYTHING).text
    assert [arrow.split()[1] for arrow in arrows(text)] == [
        "-->",
        "-.->",
        "-.->|parsed|",
        "-->",
        "-->",
        "-->",
    ]
    legend = text.partition('["Legend"]')[2]
    for words in ("route unknown", "from view SQL", "may lack edges", '(["view"])', "stage"):
        assert words in legend


def test_influence_is_hidden_until_asked_for():
    hidden, shown = draw(EVERYTHING).text, draw(EVERYTHING, show_indirect=True).text
    for words in ("FILTER", "STATUS", "-.-o", "filter or join"):
        assert words not in hidden
        assert words in shown


def test_a_large_graph_falls_back_to_tables_and_says_so():
    assert draw(wide(READABLE_EDGES)).notices == ()
    text, (notice,) = draw(wide(READABLE_EDGES + 1))
    assert arrows(text) == ["t0 --> t1"]
    assert "Tables only: 151 column edges" in text
    assert "--level column" in notice


def test_columns_can_be_insisted_on_with_a_warning_past_what_mermaid_draws():
    assert draw(wide(500), "column").notices == ()
    text, (notice,) = draw(wide(501), "column")
    assert len(arrows(text)) == 501
    assert "may refuse" in notice


def test_an_empty_graph_says_so():
    assert "No lineage" in draw(graph_of([])).text


def test_gaps_and_the_summary_stay_within_their_comments():
    lines = draw(EVERYTHING, gaps=["Cut\nA --> B"], summary="Of %%{init}%%").text.splitlines()
    assert lines[2:4] == ["  %% Cut A --> B", "  %% Of % %{init}% %"]
    assert sum("May lack edges" in line for line in lines) == 1
