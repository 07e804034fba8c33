"""The SQL and the tasks that a DAG file spells out. The file is never run."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from airflow_snowlineage.changes.scripts import template

_SQL = re.compile(
    r"(?is)(?:\s+|--[^\n]*\n|/\*.*?\*/|\{[%#].*?[%#]\})*+"
    r"(?:(?:create|alter|drop)(?:\s+\w+){0,4}?\s+(?:table|view|schema|database|stream|procedure)\s"
    r"|(?:insert|merge|copy)\s+(?:overwrite\s+)?(?:into|all|first)\s|delete\s+from\s"
    r"|truncate\s+(?:table\s+)?\S+\s*(?:;|$)|update\s+\S+(?:\s+\w+){0,2}\s+set\s"
    r"|use\s+(?:database|schema)\s|call\s+[\w.$]+\s*\(|execute\s+immediate\s|begin\s*;"
    r"|with\s+\w+\s+as\s*\(|select\s.*\sfrom\s+[\w$\"]+\.)"
)


class DagFile(NamedTuple):
    sql: str = ""
    """Its SQL strings, each on the line where it stands."""
    tasks: frozenset[tuple[str, str]] = frozenset()
    """The DAG and task IDs, if the file spells out just one DAG's ID."""
    sql_files: frozenset[str] = frozenset()
    is_broken: bool = False
    parameters: frozenset[tuple[str, str]] = frozenset()
    """The name and the code of each value that it gives to templates."""


def read_dag_file(source: str) -> DagFile:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return DagFile(is_broken=True)
    assigned = [node for node in ast.walk(tree) if isinstance(node, ast.Assign)]
    names = [ast.unparse(node.targets[0]) for node in assigned]
    constants = {
        name: str(node.value.value)
        for name, node in zip(names, assigned, strict=True)
        if isinstance(node.value, ast.Constant) and isinstance(node.value.value, str | int | float)
        if names.count(name) == 1
    }
    strings = sorted(_strings(tree, constants))
    script = ""
    for line, text in (own for own in strings if _SQL.match(own[1])):
        # The line break ends any comment that the string before ended with.
        script += "\n" * max(line - 1 - script.count("\n"), bool(script)) + f";{text}"
    dag_ids, task_ids = (set(_arguments(tree, name)) for name in ("dag_id", "task_id"))
    tasks = {(dag, task) for dag in dag_ids for task in task_ids if len(dag_ids) == 1}
    files = {text for _, text in strings if re.fullmatch(r"\S+\.sql", text)}
    return DagFile(
        script,
        frozenset(tasks),
        frozenset(files),
        parameters=frozenset(_parameters(tree, constants)),
    )


def _parameters(tree: ast.AST, constants: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword) and node.arg in ("params", "parameters"):
            pairs = [(node.arg, ast.unparse(node.value))]
            if isinstance(node.value, ast.Dict):
                items = zip(node.value.keys, node.value.values, strict=True)
                pairs = [(ast.unparse(k) if k else node.arg, ast.unparse(v)) for k, v in items]
            yield from ((name, constants.get(code, code)) for name, code in pairs)


def _strings(node: ast.AST, constants: Mapping[str, str]) -> Iterator[tuple[int, str]]:
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return  # It is a docstring.
    if isinstance(node, ast.expr) and (text := _text(node, constants)) is not None:
        yield node.lineno, text
    else:
        for child in ast.iter_child_nodes(node):
            yield from _strings(child, constants)


def _text(node: ast.expr, constants: Mapping[str, str]) -> str | None:
    """Return a string, with a marker for each part that is computed."""

    def part(own: ast.expr) -> str:
        own = own.value if isinstance(own, ast.FormattedValue) else own
        text, code = _text(own, constants), ast.unparse(own)
        return constants.get(code, template(code)) if text is None else text

    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) else None
    if isinstance(node, ast.JoinedStr):
        return "".join(map(part, node.values))
    if isinstance(node, ast.BinOp) and (left := _text(node.left, constants)) is not None:
        if isinstance(node.op, ast.Add):
            return left + part(node.right)
        return re.sub(r"%(?:\(\w+\))?[sd]", template(ast.unparse(node.right)), left)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        text = _text(node.func.value, constants) if node.func.attr == "format" else None
        given = {own.arg: part(own.value) for own in node.keywords}
        other = template(" ".join(map(ast.unparse, node.args)))
        return text and re.sub(r"(?<!\{)\{(\w*)\}(?!\})", lambda m: given.get(m[1], other), text)
    return None


def _arguments(tree: ast.AST, name: str) -> Iterator[str]:
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        values = [own.value for own in call.keywords if own.arg == name]
        if name == "dag_id" and ast.unparse(call.func).rpartition(".")[2] in ("DAG", "dag"):
            values += call.args[:1]
        yield from (
            v.value for v in values if isinstance(v, ast.Constant) and isinstance(v.value, str)
        )
