"""From a written column's two unpaired lists of sources to edges: base to view to target.

The cross join of the lists draws false edges, so a hop is drawn only on proof. The five steps
are the five functions that :func:`pair` calls, in that order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec import Struct

from airflow_snowlineage.lineage.model import WHOLE, Basis, Column, Edge, Space
from airflow_snowlineage.lineage.objects import AMBIGUOUS, Objects

Definitions = Callable[[Column], frozenset[Column] | None]
"""Gives the bases of a view's column by its definition, or None when in doubt."""

_Holdings = dict[Column, set[Column]]


class Written(Struct, gc=False):
    """A written column and its sources. ``base`` is None when the row does not say."""

    target: Column
    direct: Sequence[Column]
    base: Sequence[Column] | None


class _Puzzle(Struct, gc=False):
    """A written column that has more to it than sources that stand for themselves."""

    target: Column
    views: set[Column]
    """Direct sources that are not bases: views, streams, functions."""
    bases: set[Column] | None
    hidden_bases: set[Column]
    """Bases that are not direct sources, so they came by way of one of ``views``."""


class Pairing(Struct, gc=False):
    edges: list[Edge]
    unexplained_views: set[Column]
    """The sources that a base may have come through, where the row alone could not say."""


def pair(
    written: Sequence[Written],
    objects: Objects,
    *,
    truncated: bool = False,
    definitions: Definitions | None = None,
) -> Pairing:
    """The edges into one row's written columns, and the hops behind them."""
    edges, puzzles = _stand_for_themselves(written)
    if not puzzles:
        return Pairing(edges, set())
    may_hold = _may_hold(puzzles, objects)
    proven = {} if truncated else _prove(puzzles, may_hold, objects)
    unproven = [] if truncated else [p for p in puzzles if _unexplained(p, proven)]
    parsed = _parse(unproven, may_hold, proven, definitions) if definitions else {}
    edges += _draw(puzzles, proven, parsed)
    return Pairing(edges, {view for puzzle in unproven for view in puzzle.views})


def _stand_for_themselves(written: Sequence[Written]) -> tuple[list[Edge], list[_Puzzle]]:
    """Step 1. A direct source that is also one of the column's bases gets no hop."""
    recorded = Basis.RECORDED
    edges = [
        Edge(source, column.target, recorded)
        for column in written
        if column.direct is column.base
        for source in column.direct
    ]
    puzzles = []
    for column in written:
        if column.direct is not column.base:
            direct, bases = set(column.direct), set(column.base or ())
            for source in direct & bases:
                edges.append(Edge(source, column.target, recorded))
            known_bases = None if column.base is None else bases
            puzzles.append(_Puzzle(column.target, direct - bases, known_bases, bases - direct))
    return edges, puzzles


def _may_hold(puzzles: list[_Puzzle], objects: Objects) -> _Holdings:
    """Step 2. Any other direct source may hold only the bases common to all its uses."""
    may_hold: _Holdings = {}
    for puzzle in puzzles:
        if (bases := puzzle.bases) is None:
            continue
        for view in puzzle.views:
            if view not in may_hold:
                may_hold[view] = bases
            elif _is_one_thing(view, objects):
                may_hold[view] = may_hold[view] & bases
            else:
                may_hold[view] = may_hold[view] | bases
    return may_hold


def _is_one_thing(source: Column, objects: Objects) -> bool:
    """Nameless columns, and namesakes such as overloads, may differ from one use to the next."""
    named = source.name != WHOLE or source.dataset.space is Space.FUNCTION
    return named and objects.ids.get(source.dataset, AMBIGUOUS) != AMBIGUOUS


def _prove(puzzles: list[_Puzzle], may_hold: _Holdings, objects: Objects) -> _Holdings:
    """Step 3. A base goes to a source when nothing else in the column may hold it."""
    proven: _Holdings = {}
    for puzzle in puzzles:
        if not puzzle.hidden_bases:
            continue
        for view in puzzle.views:
            held = puzzle.hidden_bases & may_hold[view]
            for other in puzzle.views:
                if held and other is not view:
                    held -= may_hold[other]
            # A masked table can be missing from the bases, but nothing is read through a table.
            if held and objects.kinds.get(view.dataset) != "table":
                proven[view] = proven[view] | held if view in proven else held
    return proven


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
        unexplained = _unexplained(puzzle, proven)
        if len(claims) == len(puzzle.views) and unexplained.difference(*claims.values()):
            continue  # The definitions miss a base, so one of them is not the one that ran.
        for view, bases in claims.items():
            parsed.setdefault(view, set()).update(unexplained & bases)
    return parsed


def _draw(puzzles: list[_Puzzle], proven: _Holdings, parsed: _Holdings) -> list[Edge]:
    """Step 5. A base that no hop explains goes straight to the target, unresolved."""
    direct, base_basis = Basis.DIRECT, Basis.BASE
    edges = [
        Edge(base, view, basis)
        for basis, hops in ((Basis.PROVEN, proven), (Basis.PARSED, parsed))
        for view, bases in hops.items()
        for base in bases
    ]
    for puzzle in puzzles:
        target = puzzle.target
        for view in puzzle.views:
            edges.append(Edge(view, target, direct))
        unproven = _unexplained(puzzle, proven)
        for base in puzzle.hidden_bases:
            if base not in unproven:
                edges.append(Edge(base, target, base_basis))
            elif any(base in parsed.get(view, ()) for view in puzzle.views):
                edges.append(Edge(base, target, Basis.BASE_PARSED))
            else:
                edges.append(Edge(base, target, Basis.UNRESOLVED))
    return edges


def _unexplained(puzzle: _Puzzle, hops: _Holdings) -> set[Column]:
    left = puzzle.hidden_bases
    for view in puzzle.views:
        if view in hops:
            left = left - hops[view]
    return left
