"""From a written column's two unpaired lists of sources to edges: base to view to target.

The cross join of the lists draws false edges, so a hop is drawn only on proof. Each of the five
steps is one function, and :func:`pair` calls them in order. "View" stands for any direct source
that is not a base: a view, a stream or a function.
"""

from __future__ import annotations

from collections.abc import Callable

from msgspec import Struct

from airflow_snowlineage.lineage.model import WHOLE, Basis, Column, Edge, Space
from airflow_snowlineage.lineage.objects import AMBIGUOUS, NAMELESS, Mention, Objects
from airflow_snowlineage.lineage.rows import RecordedColumn, Source

Definitions = Callable[[Column], frozenset[Column] | None]
"""Gives the bases of a view's column by its definition, or None when in doubt."""

Target = tuple[Mention, list[RecordedColumn]]
_Holdings = dict[Column, set[Column]]


class _Puzzle(Struct, gc=False):
    """A written column that has more to it than sources that stand for themselves."""

    target: Column
    views: set[Column]
    bases: set[Column] | None
    """None when the row has no list of them, which is not the same as an empty list."""
    behind: set[Column]
    """Bases that are not direct sources, so they came by way of one of the views."""


class Pairing(Struct, gc=False):
    edges: list[Edge]
    unproven: list[Column] = []
    """The views that a base may have come through, where the row alone could not say."""
    bases_known: bool = True
    """Every column that has a direct source has a base too."""


def pair(
    targets: list[Target], read: Objects, truncated: bool, definitions: Definitions | None = None
) -> Pairing:
    """The edges into one row's written columns, and the hops behind them."""
    edges, puzzles = _stand_for_themselves(targets, read)
    if not puzzles:
        return Pairing(edges)
    may_hold = _may_hold(puzzles, read)
    proven = {} if truncated else _prove(puzzles, may_hold, read)
    left = _draw_proven(puzzles, proven, edges)
    hopeful = [] if truncated else left
    parsed = _parse(hopeful, may_hold, proven, definitions) if definitions else {}
    _draw_rest(left, parsed, edges)
    return Pairing(
        edges,
        [view for puzzle in hopeful for view in puzzle.views],
        all(puzzle.bases for puzzle in puzzles),
    )


def _stand_for_themselves(targets: list[Target], read: Objects) -> tuple[list[Edge], list[_Puzzle]]:
    """Step 1. A direct source that is also one of the column's bases gets no hop."""
    recorded, known = Basis.RECORDED, read.by_key.get
    edges, puzzles = [], []
    for written, columns in targets:
        dataset = written.dataset
        for column in columns:
            target = Column(dataset, column.name or WHOLE)
            if column.direct == column.base:
                # Most sources of most rows pass here, so _columns is spelled out: it saves calls.
                for source in column.direct or ():
                    key = source.name, source.domain, source.id
                    mention = known(key) or read.add(key)
                    mention.fed.add(name := source.column or WHOLE)
                    edges.append(Edge(Column(mention.dataset, name), target, recorded))
                continue
            views = _columns(column.direct, read)
            behind = bases = _columns(column.base, read)
            if not views.isdisjoint(bases):
                edges += [Edge(both, target, recorded) for both in views & bases]
                views, behind = views - bases, bases - views
            puzzles.append(_Puzzle(target, views, None if column.base is None else bases, behind))
    return edges, puzzles


def _columns(sources: list[Source] | None, read: Objects) -> set[Column]:
    columns = set()
    for source in sources or ():
        key = source.name, source.domain, source.id
        mention = read.by_key.get(key) or read.add(key)
        mention.fed.add(name := source.column or WHOLE)
        columns.add(Column(mention.dataset, name))
    return columns


def _may_hold(puzzles: list[_Puzzle], read: Objects) -> _Holdings:
    """Step 2. Any other direct source may hold only the bases common to all its uses."""
    may_hold: _Holdings = {}
    for puzzle in puzzles:
        if (bases := puzzle.bases) is None:
            continue
        for view in puzzle.views:
            if view not in may_hold:
                may_hold[view] = bases
            elif _is_one_thing(view, read):
                may_hold[view] = may_hold[view] & bases
            else:
                may_hold[view] = may_hold[view] | bases
    return may_hold


def _is_one_thing(source: Column, read: Objects) -> bool:
    """Nameless columns, and namesakes such as overloads, may differ from one use to the next."""
    named = source.name != WHOLE or source.dataset.space is Space.FUNCTION
    return named and source.dataset != NAMELESS and read.id_of(source.dataset) != AMBIGUOUS


def _prove(puzzles: list[_Puzzle], may_hold: _Holdings, read: Objects) -> _Holdings:
    """Step 3. A base goes to a source when nothing else in the column may hold it."""
    tables = {dataset for dataset, mention in read.shown.items() if mention.kind == "table"}
    proven: _Holdings = {}
    for puzzle in puzzles:
        if not puzzle.behind:
            continue
        for view in puzzle.views:
            held = puzzle.behind & may_hold[view]
            for other in puzzle.views:
                if other is not view:
                    held -= may_hold[other]
            # A masked table can be missing from the bases, but nothing is read through a table.
            if held and view.dataset not in tables:
                proven[view] = proven[view] | held if view in proven else held
    return proven


def _draw_proven(puzzles: list[_Puzzle], proven: _Holdings, edges: list[Edge]) -> list[_Puzzle]:
    """Add the edges that the row settles, and return what is left of the puzzles."""
    hop, direct, explained = Basis.PROVEN, Basis.DIRECT, Basis.BASE
    for view, bases in proven.items():
        for base in bases:
            edges.append(Edge(base, view, hop))
    left = []
    for puzzle in puzzles:
        target, behind = puzzle.target, puzzle.behind
        for view in puzzle.views:
            edges.append(Edge(view, target, direct))
            if view in proven:
                for base in behind & proven[view]:
                    edges.append(Edge(base, target, explained))
                behind = behind - proven[view]
        if behind:
            left.append(_Puzzle(target, puzzle.views, puzzle.bases, behind))
    return left


def _parse(
    puzzles: list[_Puzzle], may_hold: _Holdings, proven: _Holdings, definitions: Definitions
) -> _Holdings:
    """Step 4. A definition pairs what is left, but only if it agrees with steps 2 and 3."""
    parsed: _Holdings = {}
    for puzzle in puzzles:
        claims = {
            view: bases
            for view in puzzle.views
            if (bases := definitions(view)) is not None
            and proven.get(view, set()) <= bases <= may_hold[view]
        }
        if len(claims) == len(puzzle.views) and puzzle.behind.difference(*claims.values()):
            continue  # The definitions miss a base, so one of them is not the one that ran.
        for view, bases in claims.items():
            parsed.setdefault(view, set()).update(puzzle.behind & bases)
    return parsed


def _draw_rest(puzzles: list[_Puzzle], parsed: _Holdings, edges: list[Edge]) -> None:
    """Step 5. A base that no hop explains goes straight to the target, unresolved."""
    edges += [Edge(base, view, Basis.PARSED) for view, bases in parsed.items() for base in bases]
    unresolved = Basis.UNRESOLVED
    for puzzle in puzzles:
        for base in puzzle.behind:
            if parsed and any(base in parsed.get(view, ()) for view in puzzle.views):
                edges.append(Edge(base, puzzle.target, Basis.BASE_PARSED))
            else:
                edges.append(Edge(base, puzzle.target, unresolved))
