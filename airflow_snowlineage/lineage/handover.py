"""Tables that one task of a DAG run builds and a later one swaps in, renames or drops.

Each task keeps what it wrote, under the name that it wrote to. Only the later task's writes are
amended, so that ending the table does not cut the path through it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from msgspec.structs import replace

from airflow_snowlineage.lineage.ddl import Action
from airflow_snowlineage.lineage.ledger import UNKNOWN_TIME
from airflow_snowlineage.lineage.model import Dataset, Effect, Write
from airflow_snowlineage.lineage.statements import Shape, Statement
from airflow_snowlineage.lineage.timeline import Timeline

_ENDINGS = (Action.RENAME, Action.SWAP, Action.DROP)


def loose_ends(statements: Iterable[Statement], writes: Iterable[Write]) -> list[Write]:
    """One task's moves and drops of tables that it did not create, and so may not know in full."""
    steps = {(_time(each), each.query_id): each.shape.ddl for each in statements if each.shape.ddl}
    is_own: dict[Dataset, bool] = {}
    loose: dict[Dataset, tuple[datetime, str]] = {}
    for step, ddl in sorted(steps.items()):
        name, other = ddl.dataset, ddl.other
        if ddl.creates:
            is_own[name] = True
        elif other:
            is_own[name], is_own[other] = is_own.get(other, False), is_own.get(name, False)
            arrived = (name, other) if ddl.action is Action.SWAP else (other,)
            loose.update((each, step) for each in arrived if not is_own[each])
        elif ddl.action is Action.DROP and name not in is_own:
            loose[name] = step
    # What the task goes on to replace or drop needs no lineage.
    last = {write.flow.target: write for write in writes if write.effect is not Effect.ADD}
    return [write for name, write in last.items() if loose.get(name) == _step(write)]


class RunHistory:
    """The statements of every task of one DAG run, in one account."""

    def __init__(self, statements: Iterable[Statement], transient_patterns: Sequence[str]) -> None:
        self._patterns = transient_patterns
        self._changing: dict[Dataset, list[Statement]] = defaultdict(list)
        self._reading: dict[Dataset, list[Statement]] = defaultdict(list)
        for statement in sorted((each for each in statements if each.at), key=_time):
            for name in _changed(statement.shape):
                self._changing[name].append(statement)
            for name in statement.shape.reads:
                self._reading[name].append(statement)

    def tie_up(self, writes: Iterable[Write], loose: Sequence[Write]) -> list[Write]:
        """A move brings what the table holds. The drop of a staging table retires nothing."""
        arrived = self._arrivals([end for end in loose if end.effect is Effect.REPLACE])
        spared = {end for end in loose if end.effect is Effect.DROP and self._was_staging(end)}
        return [arrived.get(write, write) for write in writes if write not in spared]

    def _arrivals(self, moves: Sequence[Write]) -> dict[Write, Write]:
        if not moves:
            return {}
        timeline = Timeline(self._patterns, one_scope=True)
        until = max(move.at for move in moves)
        for statement in self._leading_to({move.flow.target for move in moves}, until):
            timeline.add(statement)
        known = {(write.flow.target, _step(write)): write for write in timeline.writes()}
        return {
            move: replace(write, effect=move.effect)
            for move in moves
            if (write := known.get((move.flow.target, _step(move))))
        }

    def _leading_to(self, names: set[Dataset], until: datetime) -> Iterator[Statement]:
        """Only what bears on these names, since a run can have thousands of tasks."""
        waiting, seen = list(names), set(names)
        while waiting:
            for statement in self._changing.get(waiting.pop(), ()):
                if _time(statement) <= until:
                    yield statement
                    new = {*statement.shape.reads, *_changed(statement.shape)} - seen
                    seen |= new
                    waiting += new

    def _was_staging(self, drop: Write) -> bool:
        """Whether the run created the table, and wrote another from it."""
        name, created_at = drop.flow.target, None
        for statement in self._changing.get(name, ()):
            shape = statement.shape
            if _time(statement) >= drop.at or shape.ddl is None or shape.temporary:
                continue
            if shape.creates == name:
                created_at = statement.at
            elif shape.ddl.action in _ENDINGS:
                created_at = None
        return created_at is not None and any(
            created_at <= _time(reader) <= drop.at and flow.target != name
            for reader in self._reading.get(name, ())
            for flow in reader.shape.flows
        )


def _changed(shape: Shape) -> set[Dataset]:
    names = {flow.target for flow in shape.flows}
    return names | {shape.ddl.dataset, shape.ddl.other or shape.ddl.dataset} if shape.ddl else names


def _step(write: Write) -> tuple[datetime, str]:
    """The time and the ID of the statement that made a write."""
    return write.at, "".join(write.query_ids[-1:])


def _time(statement: Statement) -> datetime:
    return statement.at or UNKNOWN_TIME
