import gzip
import json
import tracemalloc
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.exports import records, text
from airflow_snowlineage.exports.reader import Export, read_rows
from airflow_snowlineage.history.timestamps import parse_timestamp
from airflow_snowlineage.lineage.rows import parse_row
from tests.history import exports
from tests.history.exports import FORMS, ROWS, SAVINGS

every_form = pytest.mark.parametrize("form", FORMS)


def parsed(rows):
    return [
        parse_row({**row, "QUERY_START_TIME": parse_timestamp(row["QUERY_START_TIME"])})
        for row in rows
    ]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "export"

    def read(content, **how):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        problems = []
        return list(read_rows(Export(path, **how), problems.append)), problems

    return read


def line_of(content, row):
    return content[: content.index(row["QUERY_ID"])].count("\n") + 1


@every_form
@pytest.mark.parametrize("saving", SAVINGS)
def test_every_export_gives_the_same_rows(read, form, saving):
    assert read(SAVINGS[saving](FORMS[form](ROWS))) == (parsed(ROWS), [])


@every_form
@pytest.mark.parametrize("size", [7, 64, 1021])
def test_where_blocks_end_changes_nothing(read, monkeypatch, form, size):
    monkeypatch.setattr(text, "_PIECE", size)
    monkeypatch.setattr("airflow_snowlineage.exports.reader._HEAD_SIZE", 1500)
    content = SAVINGS["crlf"](FORMS[form](ROWS * 3))
    assert read(content) == (parsed(ROWS * 3), [])


@every_form
@pytest.mark.parametrize("respell", [str.lower, str.title, lambda name: name.replace("_", " ")])
def test_headings_in_any_spelling_and_order_among_others(read, form, respell):
    rows = [
        {"WAREHOUSE": "ETL"} | {respell(key): row[key] for key in reversed(row)} for row in ROWS
    ]
    assert read(FORMS[form](rows)) == (parsed(ROWS), [])


@every_form
def test_the_lineage_column_alone_is_enough(read, form):
    rows = [{"OBJECTS_MODIFIED": []}] + [{"OBJECTS_MODIFIED": r["OBJECTS_MODIFIED"]} for r in ROWS]
    assert read(FORMS[form](rows)) == ([parse_row(row) for row in rows], [])


@pytest.mark.parametrize("form", ["csv", "json-array", "snowsql-table", "snowsql-csv", "snow-json"])
def test_exports_joined_end_to_end(read, form):
    second = [dict(reversed(row.items())) for row in ROWS[1:]]
    content = SAVINGS["bom"](FORMS[form](ROWS[:1])) + SAVINGS["bom"](FORMS[form](second))
    assert read(content) == (parsed(ROWS), [])


@pytest.mark.parametrize(
    "paste",
    [
        json.dumps,
        exports.cell,
        lambda value: exports.cell(value[0]),
        lambda value: "OBJECTS_MODIFIED\n" + exports.cell(value),
        lambda value: json.dumps(exports.cell(value)),
        lambda value: '"' + exports.cell(value).replace('"', '""') + '"\r\n',
        lambda value: f"```json\n{exports.cell(value)}\n```",
    ],
    ids=["compact", "indented", "one-object", "headed", "json-string", "csv-quoted", "fenced"],
)
def test_a_pasted_value_is_one_row(read, paste):
    value = ROWS[1]["OBJECTS_MODIFIED"]
    assert read(paste(value)) == ([parse_row({"OBJECTS_MODIFIED": value})], [])


def test_a_pasted_column_is_a_row_for_each_value(read):
    values = [exports.cell(row["OBJECTS_MODIFIED"]) for row in ROWS]
    rows, problems = read("\n".join([values[0], values[1][:90], values[2]]))
    assert rows == [parse_row({"OBJECTS_MODIFIED": values[at]}) for at in (0, 2)]
    assert [problem.line for problem in problems] == [values[0].count("\n") + 2]


def test_a_stated_encoding_is_used_and_an_unknown_one_is_never_guessed(read):
    content = exports.delimited(ROWS).encode("cp932")
    assert read(content, encoding="cp932") == (parsed(ROWS), [])
    rows, (problem,) = read(content)
    assert rows == parsed([ROWS[0], ROWS[2]])
    assert "--encoding" in problem.reason


def test_trailing_empty_cells_may_be_dropped_or_added(read):
    content = exports.delimited(ROWS, indent=None)
    assert read(content.replace(",,\n", "\n")) == (parsed(ROWS), [])
    assert read(content.replace(",,\n", ",,,,\n")) == (parsed(ROWS), [])


class TestBrokenRows:
    @every_form
    @pytest.mark.parametrize("at", [0, 1, 2])
    @pytest.mark.parametrize(
        "fault",
        [{"OBJECTS_MODIFIED": '[{"objectName": "A.B'}, {"QUERY_START_TIME": "teatime"}],
        ids=["json", "time"],
    )
    def test_a_bad_value_loses_only_its_row(self, read, form, at, fault):
        rows = [row | fault if row is ROWS[at] else row for row in ROWS]
        content = FORMS[form](rows)
        good, (problem,) = read(content)
        assert good == parsed(ROWS[:at] + ROWS[at + 1 :])
        # An indented JSON object opens one line above its first member.
        assert line_of(content, ROWS[at]) - problem.line in (0, 1 if "json" in form else 0)

    @every_form
    @settings(max_examples=25)
    @given(data=st.data())
    def test_a_row_cut_anywhere_spares_the_others_and_is_never_lost_silently(
        self, read, form, data
    ):
        content = FORMS[form](ROWS)
        start, end = (content.index(row["QUERY_ID"]) for row in ROWS[1:])
        if "json" in form:
            end = content.rindex("{", 0, end)
        if "\n" in content[start:end]:
            end = content.rindex("\n", 0, end)
        # Up to the end of OBJECTS_MODIFIED, so that something that matters is always cut off.
        cut = data.draw(st.integers(start + 1, content.rindex("objectName", 0, end)))
        rows, problems = read(content[:cut] + content[end:])
        assert rows == parsed([ROWS[0], ROWS[2]])
        assert 0 <= line_of(content, ROWS[1]) - problems[0].line <= 1
        # In a drawn table, a line that was cut at a bar in its text can pass for a new row.
        assert len(problems) <= (2 if "+---" in content else 1)

    @pytest.mark.parametrize("form", ["json-lines", "csv-compact", "csv", "snowsql-table"])
    def test_each_line_of_junk_is_reported(self, read, form):
        content = FORMS[form](ROWS)
        lines = content.split("\n")
        at = line_of(content, ROWS[1]) - 1
        rows, problems = read("\n".join([*lines[:at], "oops", "again", *lines[at:]]))
        assert rows == parsed(ROWS)
        assert [problem.line for problem in problems] == [at + 1, at + 2]

    @pytest.mark.parametrize("junk", ["oops", "42", "null", '"text"', "{}", '{"a": 1}', "[1]"])
    @pytest.mark.parametrize("at", [0, 1, 3])
    def test_a_json_line_that_is_no_row_is_reported(self, read, junk, at):
        content = exports.json_lines(ROWS[:at]) + junk + "\n" + exports.json_lines(ROWS[at:])
        rows, problems = read(content)
        assert (rows, [problem.line for problem in problems]) == (parsed(ROWS), [at + 1])

    def test_a_row_above_the_header_is_reported(self, read):
        content = exports.delimited(ROWS, indent=None)
        rows, problems = read(content.split("\n")[1] + "\n" + content)
        assert (rows, [problem.line for problem in problems]) == (parsed(ROWS), [1])

    @pytest.mark.parametrize(
        ("content", "words"),
        [
            (exports.json_array(ROWS)[:-1], "never closed"),
            (exports.table(ROWS).rsplit("\n", 2)[0], "no bottom border"),
            (gzip.compress(exports.json_lines(ROWS).encode())[:-6], "ends early"),
        ],
        ids=["array", "table", "gzip"],
    )
    def test_a_file_that_ends_between_rows_says_so(self, read, content, words):
        rows, (problem,) = read(content)
        assert rows == parsed(ROWS)
        assert words in problem.reason

    def test_a_gzip_cut_in_half_keeps_the_rows_before_the_cut(self, read):
        many = [exports.copy(number, "A.B.C", "A.B.D") for number in range(200)]
        content = gzip.compress(exports.json_array(many).encode())
        rows, problems = read(content[: len(content) // 2])
        assert len(rows) > 50
        assert rows == parsed(many[: len(rows)])
        assert "Download the file again" in problems[-1].reason

    @pytest.mark.parametrize("form", ["json-lines", "json-array", "snow-json", "csv"])
    def test_a_bad_byte_loses_only_its_row(self, read, form):
        rows, (problem,) = read(FORMS[form](ROWS).encode().replace(b"a|b", b"a\xe9b"))
        assert rows == parsed([ROWS[0], ROWS[2]])
        assert "--encoding" in problem.reason

    def test_damaged_utf_16_is_named(self, read):
        with pytest.raises(InputError, match=r"not valid utf-16 text.*Download it again"):
            read(exports.json_lines(ROWS).encode("utf-16")[:-1])

    def test_json_lines_and_arrays_may_be_joined(self, read):
        lines = exports.json_lines(ROWS)
        assert read(lines + exports.json_array(ROWS, 2) + lines) == (parsed(ROWS * 3), [])

    def test_deep_nesting_loses_only_its_row(self, read):
        deep = '{"OBJECTS_MODIFIED": ' + "[" * 200_000 + "\n"
        rows, (problem,) = read(deep + exports.json_lines(ROWS))
        assert rows == parsed(ROWS)
        assert (problem.line, "nested too deeply" in problem.reason) == (1, True)

    def test_quotes_that_never_close_are_not_reread_for_each_line(self, read):
        rows, problems = read(exports.delimited(ROWS) + 'a","\n' * 50_000)
        assert rows == parsed(ROWS)
        assert len(problems) < 10
        assert "It runs to line" in problems[-1].reason

    @every_form
    @settings(max_examples=25)
    @given(data=st.data())
    def test_no_damage_crashes_a_reader(self, read, form, data):
        content = FORMS[form](ROWS).encode()
        at = data.draw(st.integers(0, len(content)))
        noise = data.draw(st.binary(max_size=4) | st.sampled_from([b'"', b"|", b"]", b"{", b"\n"]))
        try:
            rows, _ = read(content[:at] + noise + content[at + data.draw(st.integers(0, 9)) :])
        except InputError:
            assert at < content.index(ROWS[0]["QUERY_ID"].encode())
        else:
            assert rows


class TestLimits:
    @pytest.mark.parametrize("form", ["json-lines", "json-array", "csv", "snowsql-table"])
    def test_a_row_past_the_limit_is_refused_and_one_within_it_is_read(
        self, read, monkeypatch, form
    ):
        columns = [exports.written(f"C{n}", [exports.source("A.B.C", "X")]) for n in range(3000)]
        rows = [ROWS[0], exports.row(5, "A.B.WIDE", columns)]
        content = FORMS[form](rows)
        assert read(content) == (parsed(rows), [])
        monkeypatch.setattr(records, "MAX_ROW_SIZE", 2**18)
        with pytest.raises(InputError, match=f"line {line_of(content, rows[1])}: the row is over"):
            read(content)

    @pytest.mark.parametrize("blank", [" ", "\n", " \n"])
    @pytest.mark.parametrize("form", ["json-lines", "csv", "snowsql-table"])
    def test_endless_blank_space_is_refused(self, read, monkeypatch, form, blank):
        monkeypatch.setattr(records, "MAX_ROW_SIZE", 2**19)
        start = FORMS[form](ROWS)
        with pytest.raises(InputError, match=r"blank space|the row is over"):
            read(start + blank * 2**21 + start)

    @pytest.mark.parametrize("form", ["json-lines", "json-array", "snow-json", "csv"])
    def test_memory_does_not_grow_with_the_file(self, tmp_path, form):
        padded = ROWS[0] | {"USER_NAME": "x" * 20_000}
        path = tmp_path / "export.gz"
        path.write_bytes(zlib.compress(FORMS[form]([padded] * 1000).encode(), 1, wbits=31))
        tracemalloc.start()
        try:
            count = sum(1 for _ in read_rows(Export(path), pytest.fail))
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert count == 1000
        assert peak < 5e6, "the file holds 20 MB"
