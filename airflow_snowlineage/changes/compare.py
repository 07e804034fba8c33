"""Sets what changed SQL writes against what it wrote before, column by column."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from airflow_snowlineage.changes.model import Alteration, Change, Note
from airflow_snowlineage.changes.names import Warehouse
from airflow_snowlineage.changes.replay import Effect, Replay
from airflow_snowlineage.changes.scripts import TEMPLATE, canonical
from airflow_snowlineage.lineage.model import WHOLE, Column, Dataset
from airflow_snowlineage.lineage.sql.values import Relation, Value, combined, type_kind

_LONGEST = 200


def compared(new: Replay, old: Replay | None, warehouse: Warehouse) -> Change:
    """Return the change. With no ``old``, only its types and its losses can be judged."""
    change, former = new.change(), old.change() if old else Change()
    before = (old.effects, old.lost, old.recreated) if old else ({}, {}, {})
    old_effects, was_lost, was_recreated = before
    alterations: list[Alteration] = []
    for table, effects in new.effects.items():
        if effects and table in warehouse.schemas:
            earlier = old_effects.get(table, []) if old else None
            typed = [*effects, *filter(None, [new.declared.get(table)])]
            columns = [name for name in new.columns(table) if name in warehouse.schemas[table]]
            alterations += _retyped(table, columns, typed, earlier, old, warehouse)
            if earlier is not None and Column(table, WHOLE) not in new.lost:
                alterations += _altered(table, columns, effects, earlier)
    # A statement that names a column which is gone fails, and so gives no other values.
    failing = {(target, place) for _, target, place in change.still_used}
    alterations = [own for own in alterations if (own.column.dataset, own.place) not in failing]
    lost = [own for column, own in new.lost.items() if column not in was_lost]
    retyped = {own.column for own in alterations if own.breaks}
    alterations = [own for own in alterations if own.breaks or own.column not in retyped]
    doubts = _new_doubts(new, old) if old else change.not_understood
    for table, effects in () if doubts else old_effects.items():
        # A view outlives its file, and a rebuild that stops is judged as a removal.
        is_left = table in warehouse.schemas and new.columns(table) and not new.effects.get(table)
        if is_left and effects and not any(own.rebuilds for own in effects):
            how, place = "is no longer written by this statement", effects[-1].place
            names = _written(effects, new.columns(table))
            alterations += (Alteration(Column(table, name), how, place) for name in names)
    refused = {note.text for note in former.failing}
    return replace(
        change,
        alterations=(*alterations, *(own for own in lost if own.column.name)),
        emptied=tuple(own for own in lost if not own.column.name),
        recreated={t: at for t, at in new.recreated.items() if t not in was_recreated},
        failing=tuple(note for note in change.failing if note.text not in refused),
        not_understood=doubts,
        # A statement that is not understood may be what goes on writing a table.
        former_writes=() if doubts else former.writes,
        was_compared=old is not None,
    )


def _new_doubts(new: Replay, old: Replay) -> tuple[Note, ...]:
    """A statement that is as it was needs no understanding: production's record speaks for it."""

    def by_meaning(replay: Replay) -> dict[tuple[str, str], Note]:
        return {(note.text, canonical(sql)): note for note, sql in replay.doubts.items()}

    now, then = by_meaning(new), by_meaning(old)
    doubts = [note for key, note in now.items() if key not in then or not key[1]]
    paths, kept = {note.place.path for note in doubts}, {sql for _, sql in now}
    doubts += (
        Note(note.place, f"in what this change replaces or deletes, {note.text}")
        for (_, sql), note in then.items()
        if sql and sql not in kept and note.place.path not in paths and not old.is_mild(note)
    )
    return tuple(sorted(doubts))


def _retyped(
    table: Dataset,
    columns: Sequence[str],
    effects: Sequence[Effect],
    earlier: Sequence[Effect] | None,
    old: Replay | None,
    warehouse: Warehouse,
) -> Iterator[Alteration]:
    declared = old.declared.get(table) if old else None
    was, now = _typed([*(earlier or ()), *filter(None, [declared])]), _typed(effects)
    for name in (own for own in columns if own in now):
        value, effect = now[name]
        former = was[name][0] if name in was else None
        kind = type_kind(warehouse.types.get(table, {}).get(name, "")) or (former and former.type)
        # With nothing to compare, a copy under the same name is taken to be as it was.
        is_same = (
            former.key == value.key if former else value.copy_of and value.copy_of.name == name
        )
        if kind and value.type and kind != value.type and not is_same:
            how = f"changes from {kind} to {value.type}"
            yield Alteration(Column(table, name), how, effect.place, breaks=True)
        elif former and declared and effect.relation.rows == declared.relation.rows and not is_same:
            yield Alteration(Column(table, name), _arrow(former, value), effect.place)


def _typed(effects: Sequence[Effect]) -> dict[str, tuple[Value, Effect]]:
    rebuilds = (own for own in effects if own.rebuilds)
    return {name: (value, own) for own in rebuilds for name, value in own.relation.columns}


def _altered(
    table: Dataset, columns: Sequence[str], effects: Sequence[Effect], earlier: Sequence[Effect]
) -> Iterator[Alteration]:
    place = effects[-1].place
    new = combined([own.relation for own in effects], columns)
    if not earlier:
        for name in _written(effects, columns):
            yield Alteration(Column(table, name), "is written by a new statement", place)
        return
    old = combined([own.relation for own in earlier], columns)
    for (name, value), (_, former) in zip(new.columns, old.columns, strict=True):
        if value.key != former.key:
            text = value.text(with_tables=True)
            if new.rows != old.rows and "…" not in text and text == former.text(with_tables=True):
                continue  # The formula is as it was, and the change of rows is told below.
            at = next((e.place for e in reversed(effects) if name in e.relation.names), place)
            yield Alteration(Column(table, name), _arrow(former, value), at)
    if new.rows != old.rows:
        yield Alteration(Column(table, WHOLE), _other_rows(old, new), place)


def _written(effects: Sequence[Effect], columns: Sequence[str]) -> list[str]:
    """Return the columns that are updated, or the whole table if its rows may come or go."""
    names = [name for name in columns if any(name in own.relation.names for own in effects)]
    return names if all(own.only_updates for own in effects) else [WHOLE]


def _arrow(old: Value, new: Value) -> str:
    texts = old.text(), new.text()
    if texts[0] == texts[1]:
        texts = old.text(with_tables=True), new.text(with_tables=True)
    if texts[0] == texts[1]:
        return f"a literal or a subquery changes in {_short(new.text())}"
    return " → ".join(map(_short, texts))


def _other_rows(old: Relation, new: Relation) -> str:
    def by_key(relation: Relation) -> dict[object, str]:
        return {
            (own.words, frozenset(value.key for value in own.values)): own.text()
            for own in relation.clauses
        }

    was, now = by_key(old), by_key(new)
    gone, come = ([t for key, t in a.items() if key not in b] for a, b in ((was, now), (now, was)))
    if gone == come:
        what = (
            f"a literal or a subquery in {_short('; '.join(come))}" if come else "how it is written"
        )
        return f"its rows change with {what}"
    before, after = (_short("; ".join(own)) for own in (gone, come))
    how = f"{before} → {after}" if gone and come else f"adds {after}" if come else f"drops {before}"
    return f"its rows change: {how}"


def _short(text: str) -> str:
    text = re.sub(rf"(?i){TEMPLATE}_\d+", "{{ … }}", text)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"
