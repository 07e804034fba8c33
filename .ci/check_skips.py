"""Fail if a JUnit report in a folder holds a skip whose reason is not among those given."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def main(folder: str, *allowed: str) -> int:
    reports = [ElementTree.parse(path) for path in Path(folder).glob("*.xml")]
    reasons = Counter(skip.get("message") for report in reports for skip in report.iter("skipped"))
    for reason, count in reasons.items():
        print(f"{'allowed' if reason in allowed else 'NOT ALLOWED'} ({count}): {reason}")
    tests = sum(1 for report in reports for _ in report.iter("testcase"))
    failed = sum(count for reason, count in reasons.items() if reason not in allowed)
    print(f"{tests - reasons.total()} passed, {failed} failed, {reasons.total() - failed} skipped")
    return 1 if failed or not tests else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
