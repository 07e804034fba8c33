"""With ``formulas`` on, read the text of each distinct write once, and keep only its formulas."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import Connection

from airflow_snowlineage.collect.fetch import FETCH_SIZE, Fetcher, around, nearby_groups
from airflow_snowlineage.history import sql
from airflow_snowlineage.history.snowflake import Session, Values
from airflow_snowlineage.lineage.statements import Statement, encode_shape
from airflow_snowlineage.settings import Settings
from airflow_snowlineage.store.database import Meta, Store, batches, read_meta, save_meta
from airflow_snowlineage.store.datasets import digest, hex_digest, known_fields
from airflow_snowlineage.store.formulas import add_formulas, known_texts, last_runs, note_runs
from airflow_snowlineage.store.statements import newest_of_each_shape

_SAVED_AT_ONCE = 100
_MOST_OF_A_SHAPE = 10


class Text(NamedTuple):
    statement: Statement
    identity: str
    """Equal for statements with the same SQL."""
    sql: str | None = None

    @property
    def id(self) -> int:
        """The same SQL may mean other tables in another schema, so the shape counts too."""
        return digest(self.identity, hex_digest(encode_shape(self.statement.shape)))


def has_edges(statement: Statement) -> bool:
    shape = statement.shape
    return not (shape.defines or shape.creates_view) and any(flow.edges for flow in shape.flows)


def fetch_formulas(store: Store, session: Session, settings: Settings, now: datetime) -> None:
    """Ask for the hash of each new write, and for the text of those whose hash is new."""
    account, fetcher = session.account.key, Fetcher(session, settings, now)
    mark = f"{Meta.FORMULAS} {account}"
    with store.reading() as conn:
        statements, last = _new_writes(conn, account, read_meta(conn, mark, int))
    hashes = _ask(fetcher, statements, "QUERY_HASH")
    texts = [Text(own, hashes[own.query_id]) for own in statements if own.query_id in hashes]
    distinct = {own.id: own for own in texts}
    with store.reading() as conn:
        known = known_texts(conn, distinct)
    for some in batches((own for id_, own in distinct.items() if id_ not in known), 1000):
        found = _ask(fetcher, [own.statement for own in some], "QUERY_TEXT")
        save_texts(store, account, [_with_sql(own, found) for own in some])
    missing = [_missing(own) for own in statements if own.query_id not in hashes]
    save_texts(store, account, texts + missing)
    with store.writing(alone=True) as conn:
        save_meta(conn, mark, last)


def _new_writes(
    conn: Connection, account: str, after: int | None
) -> tuple[list[Statement], int | None]:
    """Return the last few of each shape, since their SQL may differ, and the ID to go on from."""
    stored, last = newest_of_each_shape(conn, account, after, FETCH_SIZE)
    newest = {
        own.shape_id: own.statement
        for own in stored
        if own.statement.at and has_edges(own.statement)
    }
    runs = last_runs(conn, newest, after or 0, last or 0, _MOST_OF_A_SHAPE)
    return [replace(newest[shape], query_id=id_, at=at) for shape, id_, at in runs], last


def _with_sql(text: Text, found: Mapping[str, str]) -> Text:
    query_id = text.statement.query_id
    return text._replace(sql=found[query_id]) if query_id in found else _missing(text.statement)


def _missing(statement: Statement) -> Text:
    """Stand for SQL that Snowflake did not give, so that no older formula is taken for it."""
    return Text(statement, identity="", sql="")


def save_texts(store: Store, account: str, texts: Sequence[Text]) -> None:
    from airflow_snowlineage.lineage.sql.formulas import formulas_of  # sqlglot is slow to load.

    runs = [(own.id, own.statement.moment[0]) for own in texts]
    new = {id_: own for (id_, _), own in zip(runs, texts, strict=True) if own.sql is not None}
    with store.reading() as conn:
        for id_ in known_texts(conn, list(new)):
            del new[id_]
        read = {name for own in new.values() for name in own.statement.shape.reads}
        fields = {t: [f.name for f in own] for t, own in known_fields(conn, account, read).items()}
    for some in batches(new.items(), _SAVED_AT_ONCE):
        found = [formulas_of(own.sql or "", own.statement.shape, fields) for _, own in some]
        with store.writing(alone=True) as conn:
            for (id_, own), formulas in zip(some, found, strict=True):
                add_formulas(conn, account, id_, own.statement.moment[0], formulas)
    with store.writing(alone=True) as conn:
        note_runs(conn, runs)


def _ask(fetcher: Fetcher, statements: Iterable[Statement], column: str) -> dict[str, str]:
    windows = {own.query_id: around(own.at) for own in statements if own.at}
    rows: Iterable[Values] = (
        row
        for query_ids, window in nearby_groups(windows)
        for row in fetcher.scan(partial(sql.of_queries, column, query_ids), window)
    )
    return {row["QUERY_ID"]: row[column] for row in rows if row[column]}
