"""Rows a second from row to edges, beside DataHub's parser; and `convert` on a long history.

    python -m venv .datahub && .datahub/bin/pip install 'acryl-datahub[snowflake]'
    python benchmarks/rows_to_edges.py --datahub-python .datahub/bin/python

DataHub needs an environment of its own, as its pin of sqlglot clashes with the sandbox's.
"""

import argparse
import gc
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from made_up_rows import CYCLE_EDGES, cycle_lines, distinct_rows

from airflow_snowlineage.lineage.rows import parse_row
from airflow_snowlineage.lineage.statements import extract

SNOWLINEAGE = Path(sys.executable).with_name("snowlineage")
MIXES = {"tables only": 0.0, "a fifth through views": 0.2, "all through views": 1.0}
LEAST_RATIO = 10
MOST_MEGABYTES = 300
MOST_GROWTH = 11


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--datahub-python", help="without it, the comparison is left out")
    parser.add_argument("--rows", type=int, default=2000, help="distinct rows in each mix")
    parser.add_argument("--passes", type=int, default=7)
    parser.add_argument("--history", type=int, default=1_000_000, help="0 leaves it out")
    options = parser.parse_args()
    met = []
    with tempfile.TemporaryDirectory() as folder:
        # First, while this process is small: a child's peak memory starts from its parent's.
        if options.history:
            met += long_history(options.history, Path(folder))
        if options.datahub_python:
            met += compare(options, Path(folder))
        else:
            print("DataHub: not measured. Give --datahub-python.")
    return 0 if all(met) else 1


def compare(options: argparse.Namespace, folder: Path) -> list[bool]:
    quiet = {"DATAHUB_TELEMETRY_ENABLED": "false", "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true"}
    with subprocess.Popen(
        [options.datahub_python, Path(__file__).with_name("datahub_peer.py")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | quiet,
    ) as peer:
        version = peer.stdout.readline().strip() or sys.exit("DataHub's parser did not start.")
        print(f"Rows a CPU second on {options.rows:,} distinct rows, median of {options.passes}")
        print(f"{'':24}{'DataHub ' + version:>18}{'row to edges':>14}{'ratio':>7}{'convert':>9}")
        ratios = {}
        for mix, share in MIXES.items():
            rows = list(distinct_rows(options.rows, share))
            path = folder / f"{share}.jsonl"
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
            for row in rows:
                row["QUERY_START_TIME"] = datetime.fromisoformat(row["QUERY_START_TIME"])
            theirs, ours = [], []
            for _ in range(options.passes):
                print(path, file=peer.stdin, flush=True)
                theirs.append(len(rows) / float(peer.stdout.readline()))
                ours.append(len(rows) / our_pass(rows))
            ratios[mix] = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
            whole = len(rows) / convert(path, folder / "out.json")[0]
            print(
                f"{mix:24}{statistics.median(theirs):18,.0f}{statistics.median(ours):14,.0f}"
                f"{ratios[mix]:7.1f}{whole:9,.0f}"
            )
    print("`convert` is the whole command: start-up, reading, time rules, graph and JSON.")
    print("No row is cached, so a repeated row costs the same. Only parsed object names are.")
    return [
        verdict(f"{mix}: at least {LEAST_RATIO} times DataHub", ratio >= LEAST_RATIO)
        for mix, ratio in ratios.items()
    ]


def our_pass(rows: list[dict[str, Any]]) -> float:
    gc.freeze()
    edges = 0
    started = time.process_time()
    for row in rows:
        edges += len(extract(parse_row(row)).shape.flows[0].edges)
    seconds = time.process_time() - started
    assert edges >= 20 * len(rows)
    return seconds


def long_history(count: int, folder: Path) -> list[bool]:
    seconds = {}
    for rows in (count // 10, count):
        path, output = folder / "history.jsonl", folder / "out.json"
        with path.open("w") as file:
            file.writelines(cycle_lines(rows))
        seconds[rows], megabytes = convert(path, output)
        assert len(json.loads(output.read_text())["edges"]) == CYCLE_EDGES
        print(
            f"convert, {rows:,} shuffled rows of rebuilds: {seconds[rows]:.1f} CPU s, "
            f"{rows / seconds[rows]:,.0f} rows a second, {megabytes:.0f} MB"
        )
    growth = seconds[count] / seconds[count // 10]
    return [
        verdict(f"{count:,} rows in under {MOST_MEGABYTES} MB", megabytes < MOST_MEGABYTES),
        verdict(f"ten times the rows, {growth:.1f} times as long", growth <= MOST_GROWTH),
    ]


def convert(path: Path, output: Path) -> tuple[float, float]:
    """The command's CPU seconds and peak megabytes."""
    command = subprocess.Popen([SNOWLINEAGE, "convert", path, "--to", "json", "-o", output])
    _, status, usage = os.wait4(command.pid, 0)
    command.returncode = os.waitstatus_to_exitcode(status)
    assert command.returncode == 0
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6


def verdict(target: str, met: bool) -> bool:
    print(f"{'MET' if met else 'MISSED'}: {target}")
    return met


if __name__ == "__main__":
    sys.exit(main())
