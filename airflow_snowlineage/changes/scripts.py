"""A file of SQL as Airflow would template it: its statements, each with its line."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from zlib import crc32

TEMPLATE = "SNOWLINEAGE_TEMPLATED_VALUE"
"""Begins the word that stands for ``{{ ... }}`` or ``%(name)s``. It parses as a name or a value."""
BLOCK = "SNOWLINEAGE_TEMPLATE_BLOCK"
"""Stands for ``{% ... %}``, which can add or hide any SQL."""

STRING = r"'(?:[^'\\]|\\.|'')*+'|\$\$.*?\$\$"
QUOTED = r'"(?:[^"]|"")*+"'
PART = rf"(?:{QUOTED}|\w[\w$]*)"
NAME = rf"{PART}(?:\.{PART}){{0,2}}"

_CODE = r"""(?:'[^'\n]*'|"[^"\n]*"|[^;'"])*?"""
_BRANCH = re.compile(rf"\{{%[-+]?\s*(?P<word>if|elif|else|endif)\b(?P<test>{_CODE})[-+]?%\}}")
_UNDO = re.compile(r"(?im)^[ \t]*--[ \t]*(?:migrate:|\+goose |\+migrate )(up|down)\b")
_JINJA = re.compile(
    r"(?P<silent>\{#.*?#\}|\{%-?\s*set\s+(?P<variable>\w+)\s*=(?P<value>.*?)-?%\})"
    # What a LIKE pattern or a JSON string holds is no Jinja, however it begins.
    rf"|(?P<block>\{{%[-+]?\s*[a-z]+\b{_CODE}%\}})|\{{\{{(?P<expression>{_CODE})\}}\}}|%\(\w+\)s",
    re.DOTALL,
)
_LITERAL = re.compile(r"""\s*(['"])((?:(?!\1)[^\\\n])*)\1\s*""")
# In the path of a file or a stage, // and /* begin no comment.
_PATH = r"(?:@|\b\w+://)[^\s;'\"]*"
_PIECES = re.compile(
    rf"(?P<comment>--[^\n]*|//[^\n]*|/\*.*?\*/)|{STRING}|{QUOTED}|{_PATH}|\w+|\s+|.", re.DOTALL
)


def without_undo(script: str) -> str:
    """Blank the half of a migration that takes it back. Every line keeps its number."""
    first, *rest = _UNDO.split(script)
    parts = zip(rest[::2], rest[1::2], strict=True)
    kept = (f"--{text}" if way.lower() == "up" else "\n" * text.count("\n") for way, text in parts)
    return first + "".join(kept)


def conditions(script: str) -> set[str]:
    """Return what each ``{% if %}`` and ``{% elif %}`` tests."""
    return {_plain(match["test"]) for match in _BRANCH.finditer(script)} - {""}


def with_branches(script: str, true: Collection[str]) -> str:
    """Keep the branches that run when just these conditions hold."""
    position = 0
    pieces: list[str] = []
    levels: list[list[bool]] = []  # For each open block, whether each of its branches runs.
    for match in _BRANCH.finditer(script):
        if not levels and match["word"] != "if":
            return script
        text, position = script[position : match.start()], match.end()
        is_kept = all(level[-1] for level in levels)
        pieces += (text if is_kept else "\n" * text.count("\n"), "\n" * match[0].count("\n"))
        if match["word"] == "endif":
            levels.pop()
            continue
        levels += [[]] * (match["word"] == "if")
        holds = match["word"] == "else" or _plain(match["test"]) in true
        levels[-1].append(holds and not any(levels[-1]))
    return script if levels else "".join(pieces) + script[position:]


def without_jinja(script: str, variables: Mapping[str, str]) -> str:
    """Put in the text that is given or that the file sets, and else markers. No line moves."""
    known = {_plain(name): text for name, text in variables.items()}

    def marker(match: re.Match[str]) -> str:
        if match["variable"]:
            literal = _LITERAL.fullmatch(match["value"])
            known[match["variable"]] = literal[2] if literal else template(match["value"])
        name = _plain(match["expression"] or match[0])
        word = known.get(name, template(name))
        if match["block"]:
            word = f" {BLOCK}_{crc32(name.encode(errors='replace'))} "
        return ("" if match["silent"] else word) + "\n" * match[0].count("\n")

    return _JINJA.sub(marker, script)


def template(expression: str) -> str:
    """Return the marker of one expression, so that a change to it is seen."""
    return f"{TEMPLATE}_{crc32(_plain(expression).encode(errors='replace')):010}"


def _plain(expression: str) -> str:
    by_dot = re.sub(r"""\[\s*['"](\w+)['"]\s*\]""", r".\1", expression)
    return "".join(by_dot.strip("-+").split())


def statements(script: str) -> Iterator[tuple[int, str]]:
    """Each statement's first line, and its text without comments."""
    line = first_line = 1
    pieces: list[str] = []
    for match in _PIECES.finditer(script):
        piece = " " if match["comment"] or match[0].isspace() else match[0]
        if match["comment"] and BLOCK in match[0]:  # Jinja does not know SQL's comments.
            piece = f" {' '.join(re.findall(rf'{BLOCK}_[0-9]+', match[0]))} "
        if piece == ";":
            if pieces:
                yield first_line, "".join(pieces).strip()
            pieces = []
        elif piece != " " or (pieces and pieces[-1] != " "):
            first_line = first_line if pieces else line
            pieces.append(piece)
        line += match[0].count("\n")
    if pieces:
        yield first_line, "".join(pieces).strip()


def with_plain_names(statement: str) -> str:
    """``IDENTIFIER('name')`` is that name."""
    literal = rf"\bidentifier ?\( ?'(?P<name>{NAME})' ?\)"
    return re.sub(rf"(?is){QUOTED}|{STRING}|{literal}", lambda m: m["name"] or m[0], statement)


def without_strings(statement: str) -> str:
    return re.sub(rf"({QUOTED})|{STRING}", lambda m: m[1] or "''", statement, flags=re.DOTALL)


def canonical(statement: str) -> str:
    """Return text that is the same whatever the case of its words, and the space around signs."""
    pieces = (match[0] for match in _PIECES.finditer(statement))
    return " ".join(p if p[0] in "'\"$@" else p.upper() for p in pieces if not p.isspace())
