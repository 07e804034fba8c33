"""Outside data: rows that Snowflake produced, and labelled cases. It lives beside the checkout."""

from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]
SHARED = REPO.parent / "shared"
ABSENT = "the outside data in ../shared is absent"


def shared_files(pattern):
    """Parameters for a test, one for each matching file; a single skip without the data."""
    if not SHARED.is_dir():
        return [pytest.param(None, id="absent", marks=pytest.mark.skip(reason=ABSENT))]
    paths = sorted(SHARED.glob(pattern))
    assert paths, f"nothing in {SHARED} matches {pattern}"
    return [pytest.param(path, id=f"{path.parent.name}/{path.stem}") for path in paths]
