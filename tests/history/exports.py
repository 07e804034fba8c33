"""Invented rows, and the same rows as each of Snowflake's clients exports them."""

import csv
import gzip
import io
import json
import unicodedata


def source(name, column, domain="Table"):
    return {"columnName": column, "objectDomain": domain, "objectId": 7, "objectName": name}


def written(column, direct, base=None):
    base = direct if base is None else base
    return {"baseSources": base, "columnId": 1, "columnName": column, "directSources": direct}


def row(number, target, columns, accessed=(), ddl=None):
    return {
        "QUERY_ID": f"01b00000-0000-0000-0000-{number:012}",
        "QUERY_START_TIME": f"2026-03-02 08:{number // 60 % 60:02}:{number % 60:02}.000 +0000",
        "DIRECT_OBJECTS_ACCESSED": list(accessed),
        "OBJECTS_MODIFIED": [
            {"columns": columns, "objectDomain": "Table", "objectId": number, "objectName": target}
        ],
        "OBJECT_MODIFIED_BY_DDL": ddl,
        "PARENT_QUERY_ID": None,
    }


def copy(number, origin, target, column="ID"):
    return row(number, target, [written(column, [source(origin, column)])])


ROWS = [
    copy(1, "SHOP.RAW.ORDERS", "SHOP.CORE.ORDERS", column="LONG" * 60),
    copy(2, 'SHOP.RAW."a|b, c;d"', 'SHOP.CORE."say ""hi"""', column="売上 | 金額"),
    copy(3, "SHOP.CORE.ORDERS", "SHOP.MART.SALES", column='}]\\ {"QUERY_ID": \t'),
]


def cell(value, null="", indent=2):
    if isinstance(value, list | dict):
        return json.dumps(value, indent=indent, ensure_ascii=False)
    return null if value is None else str(value)


def json_lines(rows):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in rows)


def json_array(rows, indent=None):
    return json.dumps(rows, indent=indent, ensure_ascii=False)


def as_text(each):
    return {key: None if value is None else cell(value) for key, value in each.items()}


def snow_json(rows):
    return json.dumps([as_text(each) for each in rows], indent=4)


def delimited(rows, delimiter=",", null="", indent=2, quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows([cell(value, null, indent) for value in each.values()] for each in rows)
    return text.getvalue()


def screen_width(text):
    return sum(1 + (unicodedata.east_asian_width(sign) in "WF") for sign in text)


def table(rows, measure=screen_width):
    body = [[cell(value, "NULL").split("\n") for value in each.values()] for each in rows]
    header = [[name] for name in rows[0]]
    widths = [
        max(measure(line) for lines in column for line in lines)
        for column in zip(header, *body, strict=True)
    ]

    def draw(cells):
        for at in range(max(map(len, cells))):
            parts = ["".join(lines[at : at + 1]) for lines in cells]
            padded = (p + " " * (w - measure(p)) for p, w in zip(parts, widths, strict=True))
            yield f"| {' | '.join(padded)} |"

    rule = "+".join("-" * (width + 2) for width in widths)
    drawn = [line for cells in body for line in draw(cells)]
    return "\n".join([f"+{rule}+   ", *draw(header), f"|{rule}|", *drawn, f"+{rule}+", ""])


def snowsql(result, count=3):
    return (
        "* SnowSQL * v1.3.2\nType SQL statements or !help\n"
        f"{result.rstrip(chr(10))}\n{count} Row(s) produced. Time Elapsed: 1.204s\nGoodbye!   \n"
    )


def snowsql_json(rows):
    records = ({key: cell(value, "NULL") for key, value in each.items()} for each in rows)
    return snowsql("[" + ",\n".join(map(json.dumps, records)) + "]")


STATUS = table([{"status": "Statement executed successfully."}])

FORMS = {
    "json-lines": json_lines,
    "json-lines-of-text": lambda rows: json_lines(map(as_text, rows)),
    "json-array": json_array,
    "json-array-indented": lambda rows: json_array(rows, indent=2),
    "json-objects": lambda rows: "\n".join(json.dumps(each, indent=2) for each in rows),
    "json-wrapped": lambda rows: json.dumps({"data": rows}, indent=1),
    "json-fenced": lambda rows: f"```json\n// March\n{json_lines(rows)}```\n",
    "snow-json": snow_json,
    "snow-json-of-a-script": lambda rows: f'[[{{"status": "ok"}}], {snow_json(rows)}]',
    "csv": delimited,
    "csv-compact": lambda rows: delimited(rows, indent=None),
    "csv-semicolons": lambda rows: delimited(rows, ";"),
    "csv-titled": lambda rows: "Access history, March\n\n" + delimited(rows) + ",,,,,\n\n",
    "tsv": lambda rows: delimited(rows, "\t"),
    "snowsql-csv": lambda rows: snowsql(delimited(rows, null="NULL", quoting=csv.QUOTE_ALL)),
    "snowsql-tsv": lambda rows: snowsql(delimited(rows, "\t", "NULL", quoting=csv.QUOTE_ALL)),
    "snowsql-json": snowsql_json,
    "snowsql-table": lambda rows: snowsql(table(rows)),
    "snowsql-table-by-length": lambda rows: snowsql(table(rows, len)),
    "snowsql-script": lambda rows: snowsql(
        f"{STATUS}select query_id,\n objects_modified,\n x from h;\n{table(rows)}{STATUS}"
    ),
}

SAVINGS = {
    "utf-8": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be-unmarked": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip-of-utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "gzip-in-members": lambda text: (
        gzip.compress(text[:1].encode()) + gzip.compress(text[1:].encode())
    ),
}
