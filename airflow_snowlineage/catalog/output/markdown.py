"""An impact as Markdown, short enough to be a pull request's comment. Names stay text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from airflow_snowlineage.catalog.answers import (
    Altered,
    ChangeImpact,
    Impact,
    Removed,
    TaskUse,
    uses,
)
from airflow_snowlineage.catalog.words import listed
from airflow_snowlineage.formats.mermaid import label
from airflow_snowlineage.lineage.model import (
    WHOLE,
    Column,
    Dataset,
    Space,
    name_of,
    printable,
    spell_parts,
)
from airflow_snowlineage.lineage.objects import bucket_of
from airflow_snowlineage.lineage.usage import Reader

_LISTED = 8
_MOST_NODES = 12
_URL = re.compile(r"\w+://\S*[^\s.,:;)]")
_Node = Column | Reader


def to_markdown(answer: Impact | ChangeImpact) -> str:
    named = {*answer.graph.columns, *(own.dataset for own in answer.readers)}
    locations = sorted((own for own in named if own != bucket_of(own)), reverse=True)

    def sentence(text: str) -> str:
        # A path may hold spaces, so those that are known are replaced whole.
        for location in locations:
            text = text.replace(name_of(location), name_of(bucket_of(location)))
        return _text(_URL.sub(lambda url: name_of(bucket_of(_location(url[0]))), text))

    blocks = [f"### {sentence(answer.summary)}"]
    if isinstance(answer, ChangeImpact):
        items = [f"{_code(str(n.place))} would fail: {_text(n.text)}" for n in answer.failing]
        items += (*map(_alteration, answer.altered), *map(_removal, answer.removed))
        blocks += ["\n".join(_bullets(items))]
        blocks += [_inline("Fixed here", [_code(name_of(each)) for each in answer.mended])]
    readers = dict.fromkeys(own.reader for own in answer.readers if not own.reader.dag_id)
    if isinstance(answer, Impact):
        readers |= dict.fromkeys(use.by for use in answer.uses if not use.by.dag_id)
        blocks += [f"Kind of use: {', '.join(answer.kinds)}."] * bool(answer.kinds)
    labelled_first = sorted(readers, key=lambda reader: not reader.label)
    blocks += [
        _inline("Tasks", [_task(task) for task in answer.tasks]),
        _inline("Dashboards and readers", [_code(str(reader)) for reader in labelled_first]),
        _diagram(answer),
        "**Could not be judged:**" * bool(answer.unknown),
        "\n".join(_bullets([sentence(reason) for reason in answer.unknown])),
        f"<sub>{sentence(' '.join(answer.coverage.notices))}</sub>",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _alteration(altered: Altered) -> str:
    change = altered.alteration
    unloads = {
        name_of(own): name_of(bucket_of(own.dataset))
        for own in altered.tables
        if own.dataset.space is Space.LOCATION
    }
    reached = listed([_code(unloads.get(name, name)) for name in altered.reached])
    unused = "no use seen" if altered.is_clear else "its use is not known"
    what = _code(f"{name_of(change.column)}: {change.how}")
    return f"{what}; {f'reaches {reached}' if reached else unused} ({_code(str(change.place))})"


def _removal(removed: Removed) -> str:
    removal = removed.removal
    line = (
        f"{_code(name_of(removal.column))} is {_text(removal.how)} in {_code(str(removal.place))}"
    )
    users = [
        f"{_code(user)} {how} {by and _code(by)}".strip()
        for user, how, by in uses(removed, bucket_of)
    ]
    return "\n  ".join([line, *_bullets(users)])


def _task(task: TaskUse) -> str:
    owners = f" (owned by {', '.join(map(_code, task.owners))})" if task.owners else ""
    return _code(f"{task.dag_id}/{task.task_id}") + owners


def _bullets(items: Sequence[str]) -> list[str]:
    return [f"- {item}" for item in _first(items)]


def _inline(title: str, items: Sequence[str]) -> str:
    return f"**{title}:** {', '.join(_first(items))}" if items else ""


def _first(items: Sequence[str]) -> list[str]:
    more = len(items) - _LISTED
    return [*items[:_LISTED], f"and {more:,} more"] if more > 1 else list(items)


def _diagram(answer: Impact | ChangeImpact) -> str:
    """What is asked about, and then the nearest tables and dashboards."""
    if isinstance(answer, ChangeImpact):
        starts = [each.removal.column for each in answer.removed]
        links = list(_links_from_removals(answer.removed))
    else:
        starts, links = [start.column for start in answer.starts], []

    def node(column: Column) -> Column:
        return column if column in starts else _whole(column.dataset)

    links += ((node(source), _whole(target.dataset)) for source, target in answer.graph.edges)
    links += ((node(source), _whole(target)) for source, target in answer.graph.indirect)
    for own in answer.readers:
        read = [Column(own.dataset, name) for name in (*own.columns, WHOLE)]
        links += ((column, own.reader) for column in map(node, read) if own.reader.label)
    onward: dict[_Node, dict[_Node, None]] = {}
    for source, target in links:
        if source != target:
            onward.setdefault(source, {})[target] = None

    ids: dict[_Node, int] = {}
    queue: list[_Node] = [start for start in starts if start in onward]
    del queue[_MOST_NODES // 3 :]
    for each in queue:
        if each not in ids:
            ids[each] = len(ids)
            queue += onward.get(each, ())
    shown = {each: id_ for each, id_ in ids.items() if id_ < _MOST_NODES}
    lines = [
        f"n{id_}{_shape(each)}" + ":::changed" * (each in starts) for each, id_ in shown.items()
    ]
    lines += (
        f"n{id_} --> n{shown[target]}"
        for source, id_ in shown.items()
        for target in onward.get(source, ())
        if target in shown
    )
    if len(ids) > len(shown):
        lines.append(f'more["and {len(ids) - len(shown):,} more"]')
    lines.append("classDef changed stroke:#ef4444,stroke-width:2px")
    return "\n  ".join(["```mermaid\nflowchart LR", *lines]) + "\n```" if shown else ""


def _links_from_removals(removed: Iterable[Removed]) -> Iterator[tuple[_Node, _Node]]:
    for each in removed:
        column = each.removal.column
        yield from ((column, _whole(own.dataset)) for own in each.breaks if own.dataset)
        yield from ((column, own.reader) for own in each.readers)


def _whole(dataset: Dataset) -> Column:
    return Column(bucket_of(dataset), WHOLE)


def _location(url: str) -> Dataset:
    return Dataset((url,), Space.LOCATION)


def _shape(node: _Node) -> str:
    if isinstance(node, Reader):
        return f'(["{label(node.label or str(node))}"])'
    parts = (*bucket_of(node.dataset).parts[-2:], *filter(None, [node.name]))
    return f'["{label(spell_parts(parts[-2:]))}"]'


def _code(text: str) -> str:
    """In a code span nothing is markup, a link or a mention."""
    text = printable(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    gap = " " * (text != text.strip("` "))
    return f"{fence}{gap}{text}{gap}{fence}"


def _text(sentence: str) -> str:
    """A sentence that may hold names. Each word that could be more than text becomes code."""
    is_plain = re.compile(r"\(?[^\W_]+(?:[-',:][^\W_]+)*\)?[.,:;]?").fullmatch
    # A command that the sentence quotes is code already, and stays in one piece.
    command = r"`(?:snowlineage |load)[a-z0-9 -]*`[.,:;]?"
    setting = r"\[snowlineage\] \w+ = \w+"
    words = re.findall(rf"(?:{command}|{setting})(?!\S)|\S+", printable(sentence))

    def marked_up(word: str) -> str:
        if is_plain(word) or re.fullmatch(command, word):
            return word
        name = word[:-1] if len(word) > 1 and word[-1] in ".,:;" else word
        return _code(name) + word[len(name) :]

    return " ".join(map(marked_up, words))
