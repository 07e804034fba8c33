"""From what a person types to tables and columns, in a file's graph or in the store."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from fnmatch import fnmatchcase
from itertools import islice
from typing import Protocol

from msgspec import Struct

from airflow_snowlineage.errors import InputError
from airflow_snowlineage.lineage.model import (
    WHOLE,
    Column,
    Graph,
    Space,
    name_of,
    printable,
    resolve_name,
    spell_parts,
)

LONGEST_NAME = 4096
"""Well past four quoted identifiers of 255 characters."""

_CANDIDATES = 1000
_SUGGESTIONS = 5
_LISTED = 10
_LIKENESS = 0.7
# A dot, or a word. Within quotes, dots and spaces are part of the word.
_PIECE = re.compile(r'(?:"[^"]*"?|[^\s."])+|\.')


class Match(Struct, frozen=True):
    """A dataset or a column that is on record."""

    name: str
    """Spelled so that it can be asked for again."""
    account: str
    column: Column
    """Its name is WHOLE when the match is the dataset itself."""

    @classmethod
    def of(cls, account: str, column: Column) -> Match:
        return cls(name_of(column), account, column)

    @property
    def parts(self) -> tuple[str, ...]:
        dataset, name = self.column.dataset, self.column.name
        return dataset.parts if name == WHOLE else (*dataset.parts, name)


class UnresolvedNameError(InputError):
    """A name that matches nothing, or several things. Its message lists them, one to a line."""

    def __init__(self, reason: str, suggestions: Iterable[Match] = ()) -> None:
        self.reason = printable(reason)
        self.suggestions = tuple(suggestions)
        names = dict.fromkeys(printable(match.name) for match in self.suggestions)
        super().__init__("\n  ".join((self.reason, *names)))


class Names(Protocol):
    """Where names are looked up."""

    def find(self, text: str, *, columns: bool, at_end: bool = False) -> Iterator[Match]:
        """Give columns with the text in their own names, or datasets with it in their full names.

        Case does not count. Those with it at the start of a word come first.
        """

    def columns_of(self, tables: Collection[Match]) -> list[Match]: ...


class GraphNames:
    """The names in a graph."""

    def __init__(self, graph: Graph) -> None:
        self._columns = graph.columns

    def find(self, text: str, *, columns: bool, at_end: bool = False) -> Iterator[Match]:
        text = text.upper()
        named = (
            ((name or ".".join(dataset.parts)).upper(), dataset, name)
            for dataset, names in self._columns.items()
            for name in (names if columns else (WHOLE,))
        )
        return (
            Match.of("", Column(dataset, name))
            for own, dataset, name in named
            if (own.endswith(text) if at_end else text in own)
        )

    def columns_of(self, tables: Collection[Match]) -> list[Match]:
        datasets = (table.column.dataset for table in tables)
        return [Match.of("", Column(d, name)) for d in datasets for name in self._columns[d]]


def resolve(names: Names, text: str, accounts: Sequence[str] = ()) -> Match:
    """The one thing that has this name, or whose name ends in it, in any or in given accounts."""
    text = checked(text)
    parts = _parts(text)
    found = _stages_if_asked(text, _ending_in(names, parts))
    if not found:
        raise _unknown(names, text, parts)
    found = _in_accounts(text, found, accounts)
    # A full name beats an ending. As in SQL, a bare name is a table's before it is a stage's.
    found = [match for match in found if match.parts == parts] or found
    if len({match.parts for match in found}) == 1:
        found = [match for match in found if match.column.dataset.space is Space.RELATION] or found
    if len({match.name for match in found}) > 1:
        raise UnresolvedNameError(
            f"{text} fits {len(found):,} names. Give more of the name, such as:", found[:_LISTED]
        )
    return _in_one_account(text, found)[0]


def resolve_all(names: Names, text: str, accounts: Sequence[str] = ()) -> list[Match]:
    """As ``resolve``, but a pattern such as ``marts.*`` gives its tables, or else its columns."""
    text = checked(text)
    if not is_pattern(text):
        return [resolve(names, text, accounts)]
    for columns in (False, True):
        found = _matching(names, _parts(text), columns=columns, limit=_CANDIDATES + 1)
        if len(found) > _CANDIDATES:
            raise UnresolvedNameError(f"{text} fits over {_CANDIDATES:,} names. Narrow it.")
        if found := _stages_if_asked(text, found):
            return _in_one_account(text, _in_accounts(text, found, accounts))
    raise UnresolvedNameError(f"no name on record fits {text}.")


def search(names: Names, text: str, limit: int) -> tuple[list[Match], bool]:
    """The names that hold the typed words in order, best first, and whether there are more.

    The last word is in a table's full name or a column's own. With a ``*``, it is a pattern.
    The viewer's ``findIn`` follows the same rule, and one table of cases tests both.
    """
    text = checked(text).removeprefix("@")
    typed = _PIECE.findall(text)
    pieces = [own for piece in typed if (own := _folded(piece))]
    words = [piece for piece in pieces if piece != "."]
    if not words:
        return [], False
    if is_pattern(text):
        parts = tuple(part.strip() for part in _folded(text).split("."))
        tables, columns = (
            _matching(names, parts, columns=kind, limit=limit + 1) for kind in (False, True)
        )
    else:
        columns = _columns_holding(names, pieces, limit + 1)
        tables = _tables_holding(names, pieces, limit + 1)
    as_shown = "".join(piece if '"' in piece else piece.upper() for piece in typed)

    def rank(match: Match) -> tuple[object, ...]:
        fits = _fits(match, words, as_shown)
        return [not fit for fit in fits], match.column.name != WHOLE, _by_name(match)

    more = len(tables) + len(columns) > limit
    # Neither kind may crowd the other out.
    tables = sorted(tables, key=rank)[: max(limit - len(columns), (limit + 1) // 2)]
    columns = sorted(columns, key=rank)[: limit - len(tables)]
    return sorted(tables + columns, key=rank), more


def _fits(match: Match, words: list[str], as_shown: str) -> tuple[bool, ...]:
    """Return the ways in which a name can fit what was typed, the best first."""
    *outer, own = map(_folded, match.parts)
    own = own.replace(" ", "_")
    endings = ["_".join(words[start:]).replace(" ", "_") for start in range(len(words))]
    is_exact = own in endings
    return (
        f".{match.name.removeprefix('@')}".endswith(f".{as_shown}"),
        is_exact and all(word in outer for word in words[: endings.index(own)]),
        is_exact,
        len(words) > 1 and _folded(match.column.dataset.parts[-1]) in words,
        own.startswith(tuple(endings)),
        f"_{endings[-1]}" in f"_{own}",
    )


def is_pattern(text: str) -> bool:
    return "*" in re.sub(r'"[^"]*"', "", text) and "://" not in text


def checked(text: object) -> str:
    if not isinstance(text, str):
        raise InputError(f"{text!r:.80} is not a name. Give text, such as 'DB.SCHEMA.TABLE'.")
    if len(text) > LONGEST_NAME:
        raise InputError(f"the name is over {LONGEST_NAME:,} characters. Give a shorter one.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError("the name is not valid UTF-8. Check the terminal's encoding.") from None
    return text.strip()


def _parts(text: str) -> tuple[str, ...]:
    if not text:
        raise InputError("the name is empty. Write it like DB.SCHEMA.TABLE or TABLE.COLUMN.")
    return resolve_name(text.removeprefix("@"))


def _stages_if_asked(text: str, found: list[Match]) -> list[Match]:
    return [match for match in found if match.name.startswith("@") or not text.startswith("@")]


def _ending_in(names: Names, parts: tuple[str, ...]) -> list[Match]:
    """Every dataset and column whose name ends in these parts. One word is first a dataset's."""
    found = _own_ending(names, parts, columns=False)
    if len(parts) == 1:
        return found or _own_ending(names, parts, columns=True)
    columns = names.columns_of(_own_ending(names, parts[:-1], columns=False))
    return found + [match for match in columns if match.column.name == parts[-1]]


def _own_ending(names: Names, parts: tuple[str, ...], *, columns: bool) -> list[Match]:
    text = ".".join(parts)
    found = list(islice(names.find(text, columns=columns, at_end=True), _CANDIDATES))
    if len(found) == _CANDIDATES:
        raise UnresolvedNameError(
            f"{_CANDIDATES:,} names or more end in {text}. Give more of the name, such as:",
            found[:_LISTED],
        )
    return [match for match in found if match.parts[-len(parts) :] == parts]


def _in_accounts(text: str, found: list[Match], accounts: Sequence[str]) -> list[Match]:
    if own := [match for match in found if not accounts or match.account in accounts]:
        return sorted(own, key=_by_name)
    reason = f"no lineage is known for {text} in account {accounts[0]}."
    raise UnresolvedNameError(f"{reason} It is in: {_accounts(found)}.", found[:_LISTED])


def _in_one_account(text: str, found: list[Match]) -> list[Match]:
    if len({match.account for match in found}) == 1:
        return found
    reason = f"{text} is in several accounts: {_accounts(found)}. Say which, with --account."
    raise UnresolvedNameError(reason, found[:_LISTED])


def _accounts(matches: Iterable[Match]) -> str:
    return ", ".join(sorted({match.account or '""' for match in matches}))


def _unknown(names: Names, text: str, parts: tuple[str, ...]) -> UnresolvedNameError:
    """With the names most like it, among those that share a beginning with a part of it."""
    beginnings = {part[:length] for part in parts[-3:] for length in (len(part), 3)} | {""}
    tables = {
        match
        for beginning in beginnings
        for match in islice(names.find(beginning, columns=False), _CANDIDATES)
    }
    if len(parts) > 1:
        columns = names.columns_of(_most_like(parts[:-1], tables))
    else:
        columns = list(islice(names.find(parts[0][:2], columns=True), _CANDIDATES))
    close = _most_like(parts, tables.union(columns))
    reason = f"no lineage is known for {text}."
    owners = {table.name for table in tables if table.parts[1 - len(parts) :] == parts[:-1]}
    if len(parts) > 1 and len(owners) == 1:
        reason = f"{owners.pop()} is on record, but no column {spell_parts(parts[-1:])} of it is."
    elif any(table.parts[-1 - len(parts) : -1] == parts for table in tables):
        return UnresolvedNameError(f"{text} is a schema. For all of its tables, write '{text}.*'.")
    reason += " This does not show that it is unused."
    return UnresolvedNameError(f"{reason} Did you mean:" if close else reason, close)


def _most_like(parts: tuple[str, ...], candidates: Iterable[Match]) -> list[Match]:
    def likeness(match: Match) -> float:
        pairs = zip(reversed(parts), reversed(match.parts), strict=False)
        own, *outer = (SequenceMatcher(None, a.upper(), b.upper()).ratio() for a, b in pairs)
        # The last part counts most, or every table of the right schema would look alike.
        return own * (0.7 + 0.3 * sum(outer) / len(outer)) if outer else own

    scores = {match: likeness(match) for match in candidates}
    floor = max(_LIKENESS, max(scores.values(), default=0) - 0.1)
    close = [match for match, score in scores.items() if score >= floor]
    return sorted(close, key=lambda match: (-scores[match], _by_name(match)))[:_SUGGESTIONS]


def _columns_holding(names: Names, pieces: list[str], limit: int) -> list[Match]:
    last = pieces[-1]

    def fits(match: Match) -> bool:
        # A dot at the end asks for all the columns of the table that is named before it.
        word, part = ("".join(pieces[-2:-1]), -2) if last == "." else (last, -1)
        return word in _folded(match.parts[part]) and _holds(".".join(match.parts), pieces)

    dots = [at for at, piece in enumerate(pieces) if piece == "." and at > 0]
    words = [piece for piece in pieces if piece != "."]
    found = [] if dots else _find_enough(names, words, fits, columns=True, limit=limit)
    is_cut = len(found) >= limit
    # The table's words end at the last dot, or at any space after it.
    for end in {dots[-1] if dots else 1, len(pieces) - 1} if dots or words[1:] else ():
        tables = _tables_holding(names, pieces[:end], limit)
        found += filter(fits, names.columns_of(tables))
        is_cut |= len(tables) >= limit
    if is_cut and last != ".":
        # A schema may have many more tables, and the exact names may not be among the first.
        found += _find_enough(names, [last], fits, columns=True, limit=limit)
        for ending in {last, "_".join(words)}:
            exact = filter(fits, names.find(ending, columns=True, at_end=True))
            found += islice(exact, _CANDIDATES // 4)
    return list(dict.fromkeys(found))


def _tables_holding(names: Names, pieces: list[str], limit: int) -> list[Match]:
    def fits(match: Match) -> bool:
        return _holds(".".join(match.parts), pieces)

    def is_exact(match: Match) -> bool:
        return _folded(match.parts[-1]) == pieces[-1] and fits(match)

    found = _find_enough(names, pieces, fits, columns=False, limit=limit)
    if len(found) >= limit and pieces[-1] != ".":
        found += _find_enough(names, [f".{pieces[-1]}"], is_exact, columns=False, limit=limit)
    return list(dict.fromkeys(found))


def _matching(names: Names, parts: tuple[str, ...], *, columns: bool, limit: int) -> list[Match]:
    """The names whose last parts fit these, in which only ``*`` is special."""
    patterns = [re.sub(r"[?\[]", r"[\g<0>]", part.upper()) for part in reversed(parts)]

    def fits(match: Match) -> bool:
        own = [part.upper() for part in reversed(match.parts)]
        return len(own) >= len(patterns) and all(map(fnmatchcase, own, patterns))

    if columns and "".join(parts[:-1]).strip("*"):
        tables = _matching(names, parts[:-1], columns=False, limit=_CANDIDATES)
        if len(tables) < _CANDIDATES:
            return [match for match in names.columns_of(tables) if fits(match)]
    literal = parts[-1] if columns else ".".join(parts)
    return _find_enough(names, literal.split("*"), fits, columns=columns, limit=limit)


def _find_enough(
    names: Names,
    texts: Iterable[str],
    fits: Callable[[Match], bool],
    *,
    columns: bool,
    limit: int,
) -> list[Match]:
    """Return the first names that fit. Each holds all of the texts, so the longest finds them."""
    longest = max((text for text in texts if text.strip(".")), key=len, default="")
    return list(islice(filter(fits, names.find(longest, columns=columns)), limit))


def word_first(name: str, text: str) -> tuple[bool, str, str]:
    """Sort the names that hold a text: first those where it begins a word, and the shortest."""
    name = _folded(name)
    word = re.search(rf"(?<![^\W_]){re.escape(text.upper())}", name)
    return word is None, name[word.start() :] if word else "", name


def _folded(text: str) -> str:
    return text.replace('"', "").upper()


def _holds(name: str, pieces: Sequence[str]) -> bool:
    rest = _folded(name)
    for piece in pieces:
        _, found, rest = rest.partition(piece)
        if not found:
            return False
    return True


def _by_name(match: Match) -> tuple[str, bool, str]:
    return match.name.removeprefix("@"), match.name.startswith("@"), match.account
