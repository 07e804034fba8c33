"""The whole ``snowlineage convert`` command: start-up, rate, memory, growth and refusals.

    python benchmarks/convert.py [--rows 1000000] [--formats json-lines,csv]

Rows are made up and piped in, so no large file is written. Times are the command's own CPU time.
"""

import argparse
import csv
import io
import json
import math
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import chain, repeat
from pathlib import Path
from typing import Any, NamedTuple

COMMAND = [str(Path(sys.executable).with_name("snowlineage")), "convert", "-"]
START = datetime(2026, 1, 1, tzinfo=UTC)
TABLES, JOBS, WIDTH = 200, 400, 5
HEADER = ("QUERY_ID", "QUERY_START_TIME", "DIRECT_OBJECTS_ACCESSED", "OBJECTS_MODIFIED")
HEADER += ("OBJECT_MODIFIED_BY_DDL",)

# Stand-ins that are filled in for each row. Each is as long as its value, to keep tables aligned.
QUERY_ID, TIME, SCRATCH_ID = "Q" * 36, "T" * 25, 987_654_321


def statements() -> tuple[list[dict[str, Any]], set[tuple[str, str]]]:
    """One night's statements and their true edges. One job in four stages as dbt does."""
    chance = random.Random(0)
    rows, edges = [], set()
    for job in range(JOBS):
        origin, target = (f"DW.MARTS.TABLE_{n}" for n in chance.sample(range(TABLES), 2))
        edges |= {(f"{origin}.C{n}", f"{target}.C{n}") for n in range(WIDTH)}
        if job % 4:
            rows.append(copy(origin, target))
        else:
            scratch = f"{target}__DBT_TMP"
            created = {**table(scratch), "operationType": "REPLACE", "properties": {}}
            rows += [copy(origin, scratch, created), copy(scratch, target)]
    return rows, edges


def table(name: str) -> dict[str, Any]:
    number = SCRATCH_ID if name.endswith("TMP") else 1000 + int(name.rpartition("_")[2])
    return {"objectDomain": "Table", "objectId": number, "objectName": name}


def copy(origin: str, target: str, ddl: dict[str, Any] | None = None) -> dict[str, Any]:
    read = [{"columnId": n, "columnName": f"C{n}"} for n in range(WIDTH)]
    written = []
    for column in read:
        sources = [{"columnName": column["columnName"], **table(origin)}]
        written.append({"baseSources": sources, **column, "directSources": sources})
    values = [{"columns": read, **table(origin)}], [{"columns": written, **table(target)}], ddl
    return dict(zip(HEADER, (QUERY_ID, TIME, *values), strict=True))


def cells(row: dict[str, Any]) -> list[str | None]:
    """As Snowflake's clients give them: JSON values are indented text."""
    return [v if isinstance(v, str | None) else json.dumps(v, indent=2) for v in row.values()]


def csv_line(values: Iterable[str | None]) -> str:
    text = io.StringIO()
    csv.writer(text).writerow(values)
    return text.getvalue()


def table_lines(values: Iterable[str | None]) -> str:
    columns = [(value or "NULL").split("\n") for value in values]
    return "".join(
        "".join(f"| {''.join(lines[at : at + 1]):58} " for lines in columns) + "|\n"
        for at in range(max(map(len, columns)))
    )


class Format(NamedTuple):
    spell: object
    before: str = ""
    between: str = ""
    after: str = ""
    gzipped: bool = False


RULE = "+" + "+".join(["-" * 60] * len(HEADER)) + "+\n"
FORMATS = {
    "json-lines": Format(json.dumps, between="\n"),
    "json-array": Format(json.dumps, "[", ",", "]"),
    "snow-json-gzip": Format(
        lambda row: json.dumps(dict(zip(HEADER, cells(row), strict=True)), indent=4),
        *("[\n", ",\n", "\n]"),
        gzipped=True,
    ),
    "csv": Format(lambda row: csv_line(cells(row)), csv_line(HEADER)),
    "snowsql": Format(lambda r: table_lines(cells(r)), RULE + table_lines(HEADER) + RULE, "", RULE),
}


def export(rows: list[dict[str, Any]], count: int, form: Format) -> Iterator[bytes]:
    """``count`` rows, night after night, each with its own ID and time, in a scrambled order."""
    texts = [form.spell(row) for row in rows]
    stride = next(n for n in range(int(count * 0.618), 2 * count) if math.gcd(n, count) == 1)
    yield form.before.encode()
    for place in range(count):
        number = place * stride % count
        slot = number % len(rows)
        text = texts[slot].replace(QUERY_ID, f"01b00000-0000-0000-0000-{number:012}", 1)
        text = text.replace(TIME, (START + timedelta(seconds=10 * number)).isoformat(), 1)
        creator = number if rows[slot]["OBJECT_MODIFIED_BY_DDL"] else number - 1
        text = text.replace(str(SCRATCH_ID), str(100_000_000 + creator))
        yield ((form.between if place else "") + text).encode()
    yield form.after.encode()


def gzipped(blocks: Iterable[bytes]) -> Iterator[bytes]:
    packer = zlib.compressobj(1, wbits=31)
    yield from map(packer.compress, blocks)
    yield packer.flush()


class Run(NamedTuple):
    seconds: float
    megabytes: float
    status: int
    output: bytes


def run(command: list[str], blocks: Iterable[bytes] = ()) -> Run:
    with tempfile.TemporaryFile() as output:
        pipes = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, bufsize=2**18, **pipes)
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.writelines(blocks)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        return Run(usage.ru_utime + usage.ru_stime, peak, process.returncode, output.read())


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def start_up(rows: list[dict[str, Any]]) -> bool:
    one_row = [b"".join(export(rows[2:3], 1, FORMATS["json-lines"]))]
    pairs = [
        (run(COMMAND, one_row), run([sys.executable, "-c", "import airflow"])) for _ in range(10)
    ][1:]
    assert all(b"-->" in ours.output and peer.status == 0 for ours, peer in pairs)
    ours, peer = (statistics.median(r.seconds for r in runs) for runs in zip(*pairs, strict=True))
    print(
        f"One row to Mermaid: {ours * 1000:.0f} ms; import airflow: {peer * 1000:.0f} ms; "
        f"ratio {ours / peer:.3f} (at most 0.2: {verdict(ours <= peer / 5)})"
    )
    return ours <= peer / 5


def growth(rows: list[dict[str, Any]], edges: set[tuple[str, str]], count: int, name: str) -> bool:
    def convert(count: int) -> Run:
        form = FORMATS[name]
        blocks = export(rows, count, form)
        done = run([*COMMAND, "--to", "json"], gzipped(blocks) if form.gzipped else blocks)
        assert done.status == 0, done.output[:500]
        found = json.loads(done.output)["edges"]
        assert {(".".join(e["source"]), ".".join(e["target"])) for e in found} == edges
        return done

    small, large = convert(count // 10), convert(count)
    ratio = large.seconds / small.seconds
    fits = large.megabytes < 300
    print(
        f"{name}: {count:,} rows in {large.seconds:.1f} s, {count / large.seconds:,.0f} a second; "
        f"{ratio:.1f} times a tenth of them (at most 11: {verdict(ratio <= 11)}); "
        f"peak {large.megabytes:.0f} MB (a million in under 300: "
        f"{verdict(fits) if count >= 10**6 else 'not judged at this size'})"
    )
    return fits and ratio <= 11


def refusals() -> None:
    endless = {
        "An endless JSON row": chain([b'{"OBJECTS_MODIFIED": "'], repeat(b"x" * 2**20)),
        "An endless CSV row": chain([b'QUERY_ID,OBJECTS_MODIFIED\n1,"'], repeat(b"x" * 2**20)),
        "A million levels of nesting": [b'{"OBJECTS_MODIFIED": ' + b"[" * 10**6],
    }
    for name, blocks in endless.items():
        done = run(COMMAND, blocks)
        assert done.status == 2 and re.search(b"is over|too deeply", done.output), done.output
        print(f"{name}: refused in {done.seconds:.2f} s, peak {done.megabytes:.0f} MB")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, default=1_000_000, help="a multiple of 5,000")
    parser.add_argument("--formats", default=",".join(FORMATS), help="default: %(default)s")
    options = parser.parse_args()
    rows, edges = statements()
    if options.rows <= 0 or options.rows % (10 * len(rows)):
        parser.error(f"--rows must be a multiple of {10 * len(rows)}")
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(AIRFLOW_HOME=home, SNOWFLAKE_DISABLE_PLATFORM_DETECTION="true")
        # Both sides run from bytecode, as they do once installed. The first run writes it.
        os.environ.update(PYTHONPYCACHEPREFIX=home, PYTHONDONTWRITEBYTECODE="")
        met = [start_up(rows)]
        met += [growth(rows, edges, options.rows, name) for name in options.formats.split(",")]
        refusals()
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
