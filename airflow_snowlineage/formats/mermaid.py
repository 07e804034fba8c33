"""A graph as a Mermaid flowchart: a subgraph for each dataset, and a node for each column."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from airflow_snowlineage.lineage.graph import table_level, without_shortcuts
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset, Evidence, Graph, spell

READABLE_EDGES = 150
"""With more edges than this, a diagram shows tables unless columns were asked for."""

# Mermaid 11's default limits. A diagram cannot raise them.
_MAX_EDGES = 500
_MAX_CHARACTERS = 50_000


class Diagram(NamedTuple):
    text: str
    notices: tuple[str, ...]
    """What its reader should be told: that it fell back to tables, or is too large to draw."""


class _Look(NamedTuple):
    """Shape as well as colour tells kinds apart, for readers who cannot tell the colours."""

    name: str
    shape: str
    colour: str


_LOOKS = {
    "table": _Look("table", '["{}"]', "#3b82f6"),
    "view": _Look("view", '(["{}"])', "#10b981"),
    "materialized view": _Look("materialized", '[["{}"]]', "#06b6d4"),
    "dynamic table": _Look("dynamic", '{{{{"{}"}}}}', "#8b5cf6"),
    "external table": _Look("external", '[\\"{}"\\]', "#84cc16"),
    "stream": _Look("stream", '>"{}"]', "#ec4899"),
    "stage": _Look("stage", '[("{}")]', "#f59e0b"),
    "location": _Look("location", '[/"{}"/]', "#f97316"),
    "function": _Look("function", '[/"{}"\\]', "#d946ef"),
}
_OTHER = _Look("other", '("{}")', "#8b949e")

_INDIRECT = "indirect"
_ARROWS: dict[str, str] = {
    Evidence.RECORDED: "-->",
    Evidence.PROVEN: "-->",
    Evidence.PARSED: "-.->|parsed|",
    Evidence.UNRESOLVED: "-.->",
    _INDIRECT: "-.-o",
}
_HOPS = (Evidence.PROVEN, Evidence.PARSED)
_MEANINGS: dict[str, str] = {
    Evidence.UNRESOLVED: "dashed: route unknown",
    Evidence.PARSED: "parsed: from view SQL",
    _INDIRECT: "dot: filter or join only",
}
_INCOMPLETE = "red: may lack edges"
_LETTER_WIDTH = 10  # Pixels, for a capital in the default font.
_SMALL = "font-size:12px"

_Link = tuple[Column, Column, str]


def draw(
    graph: Graph,
    level: str | None = None,
    show_indirect: bool = False,
    gaps: Sequence[str] = (),
    summary: str = "",
) -> Diagram:
    """Return the flowchart's text, and the notices that go with it.

    :param level: "column", "table", or None to choose by size.
    :param gaps: Sentences on what the graph may lack. They become comments, which the legend cites.
    :param summary: What it covers, also for a comment.
    """
    graph = without_shortcuts(graph)
    notes, notices = [], []
    size = len(graph.edges) + (len(graph.indirect) if show_indirect else 0)
    if level is None and size > READABLE_EDGES and any(graph.columns.values()):
        level = "table"
        notes.append(f"Tables only: {size:,} column edges are too many to read")
        notices.append(
            f"{size:,} column edges are too many to read, so the diagram shows tables. "
            "Use --level column to insist."
        )
    if level == "table":
        graph = table_level(graph)
    if gaps:
        notes.append("May lack edges: see the comments in the source")
    if not graph.columns:
        notes.append("No lineage")

    links: list[_Link] = [(source, target, why) for (source, target), why in graph.edges.items()]
    if show_indirect:
        links += [(source, Column(target, WHOLE), _INDIRECT) for source, target in graph.indirect]
    head = ["flowchart LR", _spacing(graph), *map(_comment, filter(None, [*gaps, summary]))]
    text = "\n  ".join([*head, *_Chart(graph, links).lines(notes)]) + "\n"
    if len(links) > _MAX_EDGES or len(text) > _MAX_CHARACTERS:
        notices.append(
            f"the diagram has {len(links):,} edges and {len(text):,} characters, and Mermaid may "
            f"refuse more than {_MAX_EDGES} or {_MAX_CHARACTERS:,}. Narrow it, or use --to html."
        )
    return Diagram(text, tuple(notices))


def _comment(sentence: str) -> str:
    """A line break would end the comment, and two percent signs could start a directive."""
    return "%% " + re.sub("%(?=%)", "% ", re.sub("[\0- \x85\u2028\u2029]+", " ", sentence))


def _spacing(graph: Graph) -> str:
    """Mermaid 11 widens a box to its title after the layout, so leave room between the boxes."""
    overhangs = (
        _LETTER_WIDTH * (len(spell(dataset)) - max(map(len, columns))) - 70
        for dataset, columns in graph.columns.items()
        if columns
    )
    gap = max([50, *overhangs])
    layout = f'"nodeSpacing": 32, "rankSpacing": {gap}, "padding": 10'
    return '%%{init: {"flowchart": {' + layout + "}}}%%"


class _Chart:
    def __init__(self, graph: Graph, links: list[_Link]) -> None:
        self._graph = graph
        self._links = links
        self._linked = {end for source, target, _ in links for end in (source, target)}
        self._ids: dict[Column, str] = {}
        self._members: defaultdict[str, list[str]] = defaultdict(list)
        self._styles: dict[str, str] = {}
        self._kinds: set[str] = set()

    def lines(self, notes: list[str]) -> Iterator[str]:
        for number, (dataset, columns) in enumerate(self._shown()):
            yield from self._dataset(f"t{number}", dataset, columns)
        for source, target, why in self._links:
            yield f"{self._ids[source]} {_ARROWS[why]} {self._ids[target]}"
        yield from self._legend(notes)
        for name, style in self._styles.items():
            yield f"classDef {name} {style}"
            yield f"class {','.join(self._members[name])} {name}"

    def _shown(self) -> Iterator[tuple[Dataset, list[str]]]:
        """Leave out what is in the graph only for influence that this diagram hides."""
        graph = self._graph
        hidden = {source for source, _ in graph.indirect} - self._linked
        written = {target for _, target in graph.indirect}
        written.update(target.dataset for _, target, why in self._links if why not in _HOPS)
        unused = {column.dataset for column in hidden} - written
        unused -= {column.dataset for column in self._linked}
        for dataset, names in graph.columns.items():
            if dataset in written:
                yield dataset, list(names)
            elif dataset not in unused:
                yield dataset, [name for name in names if Column(dataset, name) not in hidden]

    def _dataset(self, box: str, dataset: Dataset, columns: list[str]) -> Iterator[str]:
        kind = self._graph.kinds.get(dataset) or "unknown"
        self._kinds.add(kind)
        look = _LOOKS.get(kind, _OTHER)
        whole = Column(dataset, WHOLE)
        if columns:
            yield f'subgraph {box}["{label(spell(dataset))}"]'
            self._style(box, f"{look.name}Box", f"fill:{look.colour}14,stroke:{look.colour}")
            for number, name in enumerate(columns):
                self._ids[Column(dataset, name)] = f"{box}c{number}"
                yield "  " + self._node(f"{box}c{number}", name, look)
            if whole in self._linked:
                # An edge to the subgraph itself would break the layout of its columns.
                self._ids[whole] = f"{box}rows"
                yield f'  {box}rows("whole {label(kind)}")'
                self._style(f"{box}rows", "rows", f"fill:none,stroke:{_OTHER.colour},{_SMALL}")
            yield "end"
        else:
            self._ids[whole] = box
            yield self._node(box, spell(dataset), look)
        if dataset in self._graph.incomplete:
            yield f"style {box} stroke:#ef4444,stroke-width:2px,stroke-dasharray:6 4"

    def _legend(self, notes: list[str]) -> Iterator[str]:
        """Words rather than sample arrows, so that every arrow in the text is lineage."""
        drawn = {why for _, _, why in self._links}
        notes = notes + [meaning for why, meaning in _MEANINGS.items() if why in drawn]
        if self._graph.incomplete:
            notes.append(_INCOMPLETE)
        kinds = sorted(self._kinds - {"table"})
        if not kinds and not notes:
            return
        yield 'subgraph legend["Legend"]'
        yield "  direction LR"
        self._style("legend", "legendBox", f"fill:none,stroke:{_OTHER.colour}66")
        for number, kind in enumerate(kinds):
            yield "  " + self._node(f"kind{number}", kind, _LOOKS.get(kind, _OTHER))
        if notes:
            yield f'  notes["{"<br>".join(notes)}"]'
            self._style("notes", "note", f"fill:none,stroke:none,{_SMALL}")
        yield "end"

    def _node(self, node: str, name: str, look: _Look) -> str:
        # A see-through fill under the theme's own text colour reads on light and dark pages.
        self._style(node, look.name, f"fill:{look.colour}33,stroke:{look.colour}")
        return node + look.shape.format(label(name))

    def _style(self, node: str, name: str, style: str) -> None:
        self._styles[name] = style
        self._members[name].append(node)


# Mermaid gives meaning to nearly all ASCII punctuation, and to some words between spaces.
_SYNTAX = re.compile(r"[^A-Za-z0-9_\x80-\U0010ffff]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")
# The usual dotted name is safe as it is, which keeps the text readable. "www." starts a link.
_PLAIN = re.compile(r"(?!.*www\.)[a-z][a-z0-9]*(?:[._][a-z0-9]+)*", re.IGNORECASE | re.ASCII)
_LOST_SPACES = re.compile(r"^ +| +\Z| {2,}")
# Control characters become their Unicode pictures, such as the sign for a tab.
_PICTURES = {code: 0x2400 + code for code in range(0x20)} | {0x7F: 0x2421}
_PICTURES |= dict.fromkeys((0x85, 0x2028, 0x2029), 0x2424)
# Mermaid's own placeholders for entity codes. A word joiner inside them keeps them text.
_MARKERS = re.compile("(?<=\ufb02)(?=\u00b0)|(?<=\u00b6)(?=\u00df)")


def label(name: str) -> str:
    """Spell a name so that Mermaid shows it, with stand-ins for what a page would swallow."""
    if _PLAIN.fullmatch(name):
        return name
    name = _LOST_SPACES.sub(lambda spaces: "\u2423" * len(spaces[0]), name.translate(_PICTURES))
    return _SYNTAX.sub(lambda sign: f"#{ord(sign[0])};", _MARKERS.sub("\u2060", name))
