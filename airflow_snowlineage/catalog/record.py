"""What the store has seen of one account: on which days, by whom, and under which names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, date, datetime, time, timedelta

from more_itertools import consecutive_groups

from airflow_snowlineage.catalog.answers import Days
from airflow_snowlineage.catalog.graph import VisibleGraph
from airflow_snowlineage.errors import InputError, NotPermittedError
from airflow_snowlineage.lineage.accesses import MOVES, How, Seen, name_after
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset, reached
from airflow_snowlineage.lineage.usage import Reading, by_reader
from airflow_snowlineage.store.accesses import SCHEMAS, read_accesses
from airflow_snowlineage.store.accounts import (
    Covers,
    keys_named,
    list_accounts,
    list_coverage,
    whole_days,
)
from airflow_snowlineage.store.datasets import dataset_id, list_copies
from airflow_snowlineage.store.reads import list_days

DAYS = 90
"""How far back a question looks for a use, by default."""
DAYS_NEEDED = 32
"""An all-clear rests on this many days in a row, so that a monthly job is among them."""
OLDEST = timedelta(days=7)
"""The newest of those days may be this old."""


class Record:
    """One account's uses as one user sees them, over the last days that the store has.

    :param needed: How many days in a row an all-clear needs, unless ``days`` is fewer.
    """

    def __init__(
        self, view: VisibleGraph, account: str, days: int, needed: int = DAYS_NEEDED
    ) -> None:
        self.view, self.account, self.needed = view, account, min(needed, days)
        every = list_days(view.conn, account) if view.visible is None else []
        summed = [own for own in every if own.is_whole]
        kinds = (Covers.WRITES, Covers.EXPORTS) if summed else ()
        written = whole_days(s for kind in kinds for s in list_coverage(view.conn, kind, account))
        covered = [own for own in summed if own.from_file or own.day in written]
        self.has_reads = bool(summed)

        runs = consecutive_groups((own.day for own in covered), date.toordinal)
        oldest = datetime.now(UTC).date() - OLDEST
        fresh = [run for run in map(list, runs) if run[-1] >= oldest]
        self.in_a_row = max(map(len, fresh), default=0)
        """The most whole days in a row that are not too old."""
        proof = next(
            (run[-self.needed :] for run in reversed(fresh) if len(run) >= self.needed), []
        )

        first = min([own.day for own in summed[-days:]] + proof, default=date.min)
        self.since = datetime.combine(first, time(), UTC)
        """A use counts from this time on."""
        covered = [own for own in covered if own.day >= first]
        self.days = Days()
        if covered:
            from_file = any(own.from_file for own in covered)
            self.days = Days(covered[0].day, covered[-1].day, len(covered), from_file)
        self.there_by = proof[0] if proof else self.days.last or date.max
        """A name must have been there on this day to be judged."""
        self._accesses: dict[Dataset, list[Seen]] = {}

    # What statements did

    def accesses(self, names: Collection[Dataset]) -> Iterator[Seen]:
        """Give those of any time. Asking for many names at once saves queries."""
        missing = [name for name in names if name not in self._accesses]
        self._accesses.update((name, []) for name in missing)
        for seen in read_accesses(self.view.conn, self.account, missing):
            if self.view.sees(seen.access.by.dag_id):
                name = seen.access.dataset
                self._accesses[name if name in self._accesses else SCHEMAS].append(seen)
        return (seen for name in names for seen in self._accesses[name])

    def recent(self, names: Collection[Dataset], *kinds: How) -> Iterator[Seen]:
        return (s for s in self.accesses(names) if s.access.how in kinds and s.last >= self.since)

    def moves(self, name: Dataset) -> Iterator[tuple[Dataset, Seen]]:
        """Give the other name in each rename or swap of a table, or of its schema or database."""
        for seen in self.recent([name, SCHEMAS], *MOVES):
            if other := name_after(seen.access, name):
                yield other, seen

    def other_names(self, name: Dataset) -> set[Dataset]:
        """Return the names that a table's rows have had, or went on to, with its own."""
        return {name} | reached([name], lambda own: (other for other, _ in self.moves(own)))

    def under_every_name(self, columns: Iterable[Column]) -> set[Column]:
        by_table: dict[Dataset, set[str]] = defaultdict(set)
        for column in columns:
            by_table[column.dataset].add(column.name)
        self.accesses(by_table)
        found = set()
        for table, names in by_table.items():
            tables = self.other_names(table)
            renames = [seen.access.columns for seen in self.recent(tables, How.RENAME_COLUMN)]
            while new := {n for own in renames if not names.isdisjoint(own) for n in own} - names:
                names |= new
            found |= {Column(own, name) for own in tables for name in names}
        return found

    def read_by_writes(self, columns: Iterable[Column]) -> list[Seen]:
        """Return the writes that read any of these columns, or any column of those WHOLE."""
        names = _by_table(columns)
        return [
            seen
            for seen in self.recent(names, How.READ)
            if names_any(seen.access.columns, names[seen.access.dataset])
        ]

    # Who selected

    def readings(self, datasets: Iterable[Dataset]) -> Iterator[list[Reading]]:
        """Give those of each dataset that has any. A reader has one for each set of columns."""
        ids = {dataset_id(self.account, dataset) for dataset in datasets}
        return self.view.readings(ids, self.since.date())

    def readers_of(self, columns: Iterable[Column]) -> list[Reading]:
        """Return who read any of these columns, or any column of those that are WHOLE."""
        names = _by_table(columns)
        return by_reader(
            reading
            for readings in self.readings(names)
            for reading in readings
            if names_any(reading.columns, names[reading.dataset])
        )


def names_any(read: Collection[str], asked: Collection[str]) -> bool:
    """A read for which Snowflake lists no column counts for all of them."""
    return not read or WHOLE in asked or any(name in asked for name in read)


def _by_table(columns: Iterable[Column]) -> dict[Dataset, set[str]]:
    names: dict[Dataset, set[str]] = defaultdict(set)
    for column in columns:
        names[column.dataset].add(column.name)
    return names


def whole_account(view: VisibleGraph, given: str | None) -> str:
    """The key of the account to ask about, for a question that needs all of it."""
    if view.visible is not None:
        raise NotPermittedError(
            "This answer rests on the whole account, so it needs permission to read all DAGs."
        )
    return only_account(view, given)


def only_account(view: VisibleGraph, given: str | None) -> str:
    keys = sorted({own[0] for own in (*list_days(view.conn), *list_copies(view.conn))})
    keys = keys or [own.key for own in list_accounts(view.conn)]
    if given is not None:
        named = keys_named(list_accounts(view.conn), given) or [k for k in keys if k == given]
        if not named:
            raise InputError(f"no account {given!r:.80} is on record. `status` lists them.")
        keys = named
    if len(keys) > 1:
        listing = ", ".join(key or '""' for key in keys)
        raise InputError(f"there are several accounts: {listing}. Say which, with --account.")
    return keys[0] if keys else ""
