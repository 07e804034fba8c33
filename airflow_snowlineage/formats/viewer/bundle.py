"""The viewer's modules as one script, and its style sheets as one.

A file opened from disk cannot import modules, and behind a login each would cost a request. The
modules keep to two rules that make joining them trivial: they import by name, without renaming,
and no two of them declare the same top-level name.
"""

from __future__ import annotations

import re
from graphlib import TopologicalSorter
from pathlib import Path

from airflow_snowlineage.formats.viewer import STATIC

_IMPORT = re.compile(r'^import \{[^}]*\} from "([^"]+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def script(entry: Path) -> str:
    """The module ``entry``, after all that it imports."""
    texts: dict[Path, str] = {}
    imports: dict[Path, list[Path]] = {}
    waiting = [entry.resolve()]
    while waiting:
        path = waiting.pop()
        if path not in texts:
            texts[path] = path.read_text(encoding="utf-8")
            imports[path] = [(path.parent / to).resolve() for to in _IMPORT.findall(texts[path])]
            waiting += imports[path]
    order = TopologicalSorter(imports).static_order()
    return "\n".join(_EXPORT.sub("", _IMPORT.sub("", texts[path])) for path in order)


def styles() -> str:
    sheets = ("page.css", "drawing.css")
    return "\n".join((STATIC / name).read_text(encoding="utf-8") for name in sheets)
