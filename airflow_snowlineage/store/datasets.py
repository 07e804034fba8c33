"""What is known of each dataset: its name, columns, definition, tags and masking policies."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from hashlib import blake2b
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace
from sqlalchemy import (
    ColumnElement,
    Connection,
    LargeBinary,
    Row,
    delete,
    exists,
    func,
    literal,
    select,
    true,
    update,
)

from airflow_snowlineage.lineage.model import Dataset, Field, Flow
from airflow_snowlineage.lineage.statements import Action, Statement, encode_shape
from airflow_snowlineage.lineage.usage import Ended, Governance, MaskingPolicy, Path, Tag, ancestors
from airflow_snowlineage.lineage.views import ViewNotes
from airflow_snowlineage.store import tables
from airflow_snowlineage.store.accounts import Span, list_coverage, replace_coverage
from airflow_snowlineage.store.database import (
    IDS,
    among,
    batches,
    insert_new,
    upsert,
)
from airflow_snowlineage.store.gaps import GapKind, close_gaps

_datasets = tables.datasets
_FIELDS = msgspec.json.Decoder(tuple[Field, ...])
decode_dataset = msgspec.msgpack.Decoder(Dataset).decode


class StoredDataset(NamedTuple):
    id: int
    account: str
    dataset: Dataset
    kind: str | None
    """As its reads give it."""
    columns: tuple[str, ...]
    """All that have ever been read."""
    last_read: datetime | None


def digest(*values: object) -> int:
    """Return an ID. Two of a million collide with a chance of 1 in 37 million."""
    hashed = blake2b(msgspec.json.encode(values), digest_size=8)
    return int.from_bytes(hashed.digest(), signed=True)


def hex_digest(data: bytes) -> str:
    return blake2b(data, digest_size=16).hexdigest()


@lru_cache(maxsize=2**14)
def dataset_id(account: str, dataset: Dataset) -> int:
    return digest(account, dataset.space, dataset.parts)


def fold(text: str) -> bytes:
    """Search ignores case and quotes."""
    return text.replace('"', "").upper().encode(errors="replace")


def contains(conn: Connection, column: ColumnElement[bytes], part: bytes) -> ColumnElement[bool]:
    position = func.instr if conn.dialect.name == "sqlite" else func.pg_catalog.position
    return position(column, literal(part, LargeBinary)) > 0 if part else true()


def add_datasets(conn: Connection, account: str, names: Iterable[Dataset]) -> None:
    insert_new(conn, _datasets, [_row(account, name) for name in sorted(names)])


def save_datasets(conn: Connection, account: str, values: Mapping[Dataset, dict[str, Any]]) -> None:
    """Set some columns of each dataset's row, the same ones for all."""
    upsert(conn, _datasets, [_row(account, name) | values[name] for name in sorted(values)])


def read_datasets(conn: Connection, ids: Iterable[int]) -> dict[int, StoredDataset]:
    """Return the datasets with these IDs, whoever may see them."""
    return {row.id: _stored(row) for row in among(conn, _BY_ID, ids)}


def find_datasets(conn: Connection, text: str = "", *, at_end: bool = False) -> list[StoredDataset]:
    """Return the datasets with the text in their full names, in any case."""
    name, wanted = _datasets.c.name, fold(text)[::-1]
    fits = name.between(wanted, wanted + b"\xff") if at_end else contains(conn, name, wanted)
    return list(map(_stored, conn.execute(_STORED.where(fits))))


_STORED = select(*_datasets.c["id", "account", "dataset", "kind", "read_columns", "last_read"])
_BY_ID = _STORED.where(_datasets.c.id.in_(IDS))


def _stored(row: Row[Any]) -> StoredDataset:
    id_, account, dataset, kind, columns, last_read = row
    names = tuple(msgspec.msgpack.decode(columns)) if columns else ()
    return StoredDataset(id_, account, decode_dataset(dataset), kind, names, last_read)


def _row(account: str, dataset: Dataset) -> dict[str, Any]:
    return {
        "id": dataset_id(account, dataset),
        "account": account,
        "dataset": msgspec.msgpack.encode(dataset),
        "name": fold(".".join(dataset.parts))[::-1],
    }


def _update(account: str, names: Iterable[Dataset]) -> Iterator[Any]:
    for batch in batches(dataset_id(account, name) for name in names):
        yield update(_datasets).where(_datasets.c.id.in_(batch))


# Typed columns


def known_fields(
    conn: Connection, account: str, names: Iterable[Dataset], column: str = "fields"
) -> dict[Dataset, tuple[Field, ...]]:
    """Return the full columns of those that a poll has fetched, or else their ``sent_fields``."""
    by_id = {dataset_id(account, name): name for name in names}
    find = select(_datasets.c.id, _datasets.c[column]).where(_datasets.c.id.in_(IDS))
    return {by_id[id_]: _FIELDS.decode(text) for id_, text in among(conn, find, by_id) if text}


def save_fields(
    conn: Connection,
    account: str,
    fields: Mapping[Dataset, tuple[Field, ...]],
    column: str = "fields",
) -> None:
    encoded = {name: {column: msgspec.json.encode(own).decode()} for name, own in fields.items()}
    save_datasets(conn, account, encoded)


def want_fields(conn: Connection, account: str, until: Mapping[Dataset, datetime]) -> None:
    """Have the account's polls ask for these datasets' columns, up to one made after each time."""
    wanted = wanted_fields(conn, account)
    later = {name: at for name, at in until.items() if name not in wanted or wanted[name] < at}
    save_datasets(conn, account, {name: {"wanted_until": at} for name, at in later.items()})


def wanted_fields(conn: Connection, account: str) -> dict[Dataset, datetime]:
    find = select(_datasets.c.dataset, _datasets.c.wanted_until).filter_by(account=account)
    rows = conn.execute(find.where(_datasets.c.wanted_until.is_not(None)))
    return {decode_dataset(name): at for name, at in rows}


def stop_wanting(conn: Connection, account: str, names: Iterable[Dataset], at: datetime) -> None:
    """Record that COLUMNS was asked about these at that time. Those due by then are done."""
    for chosen in _update(account, names):
        conn.execute(chosen.where(_datasets.c.wanted_until <= at).values(wanted_until=None))


# Views

DYNAMIC_TABLE = "dynamic table"
SEMANTIC_VIEW = "semantic view"
KINDS = ("view", "materialized view", DYNAMIC_TABLE)
DEPENDENTS = (DYNAMIC_TABLE, SEMANTIC_VIEW, "stream")
"""The kinds that stand on tables which only OBJECT_DEPENDENCIES names."""


class KnownView(Struct, frozen=True):
    table_id: int = 0
    changed_at: datetime | None = None
    """Its LAST_DDL, once its definition of that time has been read for good."""
    digest: str = ""
    """Of what the graph has for it. Empty while its sources are not known."""
    unparsed_at: datetime | None = None
    """When it was found to have no text that we understand, so that it needs dependencies."""
    checked_at: datetime | None = None
    """When OBJECT_DEPENDENCIES was last read."""
    notes: str | None = None
    """Its ViewNotes, as JSON. None until its text has been read for them."""


def is_dynamic(flow: Flow) -> bool:
    return (flow.target, DYNAMIC_TABLE) in flow.kinds


def is_dependent(flow: Flow) -> bool:
    return any((flow.target, kind) in flow.kinds for kind in DEPENDENTS)


def dependents_seen(conn: Connection, account: str) -> list[StoredDataset]:
    """Return the dynamic tables, semantic views and streams that were ever made or read."""
    find = _STORED.where(_datasets.c.kind.in_(DEPENDENTS), _datasets.c.kind.is_not(None))
    return [own for own in map(_stored, conn.execute(find)) if own.account == account]


def digest_of(flow: Flow) -> str:
    return hex_digest(encode_shape((flow.edges, flow.indirect)))


_IS_VIEW = _datasets.c.digest.is_not(None)


def known_views(conn: Connection, account: str) -> dict[Dataset, KnownView]:
    find = select(*(_datasets.c[name] for name in ("dataset", *KnownView.__struct_fields__)))
    rows = conn.execute(find.filter_by(account=account).where(_IS_VIEW))
    return {decode_dataset(name): KnownView(*rest) for name, *rest in rows}


def unknown_sources(conn: Connection) -> list[tuple[str, Dataset, tuple[str, ...]]]:
    """Return the views of which neither a text nor a dependency has told.

    Each comes after its account, and before the names in its text.
    """
    own = _datasets.c
    find = select(own.account, own.dataset, own.notes).where(
        _IS_VIEW, own.digest == "", own.unparsed_at.is_not(None), own.table_id != 0
    )
    rows = conn.execute(find)
    return sorted((key, decode_dataset(name), _notes(notes).words) for key, name, notes in rows)


def views_among(conn: Connection, account: str, names: Iterable[Dataset]) -> set[Dataset]:
    by_id = {dataset_id(account, name): name for name in names}
    find = select(_datasets.c.id, _datasets.c.kind).where(_datasets.c.id.in_(IDS), _IS_VIEW)
    return {by_id[id_] for id_, kind in among(conn, find, by_id) if kind not in DEPENDENTS}


def view_notes(
    conn: Connection, account: str, names: Iterable[Dataset]
) -> dict[Dataset, ViewNotes]:
    by_id = {dataset_id(account, name): name for name in names}
    find = select(_datasets.c.id, _datasets.c.notes).where(_datasets.c.id.in_(IDS))
    return {by_id[id_]: _notes(text) for id_, text in among(conn, find, by_id)}


def _notes(text: str | None) -> ViewNotes:
    return msgspec.json.decode(text or "{}", type=ViewNotes)


def lacks_definitions(conn: Connection, account: str) -> bool:
    """Return whether the account is known to have views, and the sources of none are on record."""
    in_account = exists().where(_datasets.c.account == account)
    if conn.scalar(select(in_account.where(_IS_VIEW, _datasets.c.digest > ""))):
        return False
    return bool(conn.scalar(select(in_account.where(_IS_VIEW | _datasets.c.kind.in_(KINDS)))))


def note_statements(conn: Connection, account: str, statements: Iterable[Statement]) -> None:
    """Want the views that these name. One that they create may come with its definition."""
    kinds: set[frozenset[tuple[Dataset, str]]] = set()
    defined, renamed = {}, {}
    for statement in statements:
        if (ddl := statement.shape.ddl) and ddl.other and ddl.action is Action.RENAME:
            renamed[dataset_id(account, ddl.dataset)] = ddl.other
        for position, flow in enumerate(statement.shape.flows):
            kinds.add(flow.kinds)
            if flow.target == statement.shape.creates and is_dynamic(flow):
                defined[flow.target] = KnownView(changed_at=statement.at, unparsed_at=statement.at)
            elif flow.edges and flow.target == statement.shape.creates_view:
                defined[flow.target] = KnownView(
                    statement.id_of_target(position), None, digest_of(flow)
                )
    named = {pair for each in kinds for pair in each}
    want_views(conn, account, named)
    dependents = {name: {"kind": kind} for name, kind in named if kind in DEPENDENTS}
    save_datasets(conn, account, dependents)
    save_views(conn, account, defined)
    known = among(conn, select(_datasets.c.id).where(_datasets.c.id.in_(IDS), _IS_VIEW), renamed)
    want_views(conn, account, [(renamed[id_], "view") for (id_,) in known])


def want_views(conn: Connection, account: str, kinds: Iterable[tuple[Dataset, str]]) -> None:
    """Have polls look up the definitions of those objects whose kind has one."""
    names = {name for name, kind in kinds if kind in KINDS and len(name.parts) == 3}
    add_datasets(conn, account, names)
    for chosen in _update(account, names):
        conn.execute(chosen.where(~_IS_VIEW).values(asdict(KnownView())))


def save_views(conn: Connection, account: str, known: dict[Dataset, KnownView]) -> None:
    save_datasets(conn, account, {name: asdict(view) for name, view in known.items()})


def forget_views(conn: Connection, account: str, names: Collection[Dataset]) -> None:
    for chosen in _update(account, names):
        conn.execute(chosen.values(dict.fromkeys(KnownView.__struct_fields__)))


def mark_checked(conn: Connection, account: str, at: datetime) -> None:
    conn.execute(update(_datasets).filter_by(account=account).where(_IS_VIEW).values(checked_at=at))


# Tags and masking policies

TAGS, POLICIES = "TAG_REFERENCES", "POLICY_REFERENCES"


class Copy(NamedTuple):
    """When one of the two views was last copied."""

    account: str
    view: str
    copied_at: datetime
    from_file: bool = False


def save_copy(conn: Connection, copy: Copy, entries: Iterable[Tag | MaskingPolicy]) -> None:
    """Replace what the store has from this view, for this account or for none.

    A tag that has gone is remembered, since it may have gone only with its table.
    """
    every = dict.fromkeys(entries)
    if copy.view == TAGS:
        before = read_governance(conn, copy.account)
        still = {(own.name, own.set_on) for own in every}
        gone = (
            tag for tag in (*before.tags, *before.former) if (tag.name, tag.set_on) not in still
        )
        every |= dict.fromkeys(replace(tag, ended=tag.ended or Ended.UNLISTED) for tag in gone)
        close_gaps(conn, copy.account, GapKind.LOST_TAGS)
    by_object: dict[int, list[Tag | MaskingPolicy]] = {}
    for entry in every:
        by_object.setdefault(digest(entry.set_on[:3]), []).append(entry)
    key = {"account": copy.account, "view": copy.view}
    replaced = tables.tags.c.account.in_(("", copy.account))
    conn.execute(delete(tables.tags).filter_by(view=copy.view).where(replaced))
    rows = [
        {**key, "object_id": id_, "entries": msgspec.json.encode(own).decode()}
        for id_, own in by_object.items()
    ]
    insert_new(conn, tables.tags, rows)
    replace_coverage(
        conn, copy.view, Span(copy.account, copy.copied_at, copy.copied_at, copy.from_file)
    )


def list_copies(conn: Connection) -> list[Copy]:
    spans = ((view, span) for view in (TAGS, POLICIES) for span in list_coverage(conn, view))
    return sorted(Copy(span.account, view, span.start, span.from_file) for view, span in spans)


def read_governance(conn: Connection, account: str, table: Path | None = None) -> Governance:
    """All of an account's, or what bears on one table."""
    find = select(tables.tags.c.entries).filter_by(account=account)
    if table is not None:
        find = find.where(tables.tags.c.object_id.in_([digest(own) for own in ancestors(table)]))
    tags, policies = (conn.scalars(find.filter_by(view=view)).all() for view in (TAGS, POLICIES))
    return Governance(
        chain.from_iterable(msgspec.json.decode(own, type=list[Tag]) for own in tags),
        chain.from_iterable(msgspec.json.decode(own, type=list[MaskingPolicy]) for own in policies),
    )
