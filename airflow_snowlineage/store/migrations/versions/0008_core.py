"""Each fact once: one row for a dataset, links in place of edges, and checkpoints to replay from.

The graph stays as it is. The next derivation replays what has not been pruned, by today's rules.
"""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, time, timedelta
from hashlib import blake2b
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TIME = sa.DateTime(timezone=True)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_pack, _unpack = msgspec.msgpack.encode, msgspec.msgpack.decode

_REPLACED = """
    store_identity horizon overview write_spans read_days tag_copies task_users dag_shapes
    graph_dags outbox_revisions graph_stale_runs graph_datasets graph_columns graph_terms
    graph_mentions graph_edges graph_flows graph_writers graph_observations graph_writes schemas
    views read_datasets outbox_schemas names name_states name_readers name_shapes object_tags
    read_sums"""


def upgrade() -> None:
    old = sa.MetaData()
    old.reflect(op.get_bind())
    horizon = _make_meta(old)
    _make_coverage(old)
    _make_gaps(old, horizon)
    _make_accesses()
    _make_formulas()
    _make_datasets(old)
    _make_graph()
    _make_writes()
    _make_checkpoint(old, horizon)
    _copy_plain_tables()
    _change_accounts(old)
    _change_statements(horizon)
    _change_attempts()
    op.add_column("queries", sa.Column("counts", sa.Text()))
    for name in ("dag_run", "stopped_as"):
        op.add_column("attempts", sa.Column(name, sa.Text()))
    for name in (*_REPLACED.split(), *old.tables.keys() & {"snapshot_settings"}):
        op.drop_table(name)


def _make_meta(old: sa.MetaData) -> datetime | None:
    """Return the horizon."""
    scalar = op.get_bind().scalar
    horizon = _time(scalar(sa.text("SELECT max(day) FROM horizon")))
    if "snapshot_settings" in old.tables:  # It has no statements, so nothing can be replayed.
        last = scalar(sa.select(sa.func.max(old.tables["graph_observations"].c.at)))
        horizon = last and _utc(last) + timedelta(microseconds=1)
    # What a settled attempt has sent is not sent again, whatever today's rules make of it.
    underived = """
        SELECT min(s.at) FROM statements s
        LEFT JOIN queries q ON q.query_id = s.query_id
        LEFT JOIN attempts a ON a.id = q.attempt_id
        WHERE s.stale IS NOT NULL AND a.settled_at IS NULL"""
    values = {
        "id": scalar(sa.text("SELECT id FROM store_identity")),
        "horizon": horizon,
        "snapshot": "snapshot_settings" in old.tables,
        "changed since": _time(scalar(sa.text(underived))),
        "unqueued since": _time(
            scalar(sa.text("SELECT min(at) FROM graph_writes WHERE queue_at IS NOT NULL"))
        ),
        "overview": (summary := scalar(sa.text("SELECT summary FROM overview")))
        and msgspec.Raw(bytes(summary)),
    }
    table = op.create_table("meta", _text("key", primary_key=True), _text("value"))
    encoded = {key: msgspec.json.encode(value).decode() for key, value in values.items() if value}
    _insert(table, ({"key": key, "value": value} for key, value in encoded.items()))
    return horizon


def _make_coverage(old: sa.MetaData) -> None:
    table = op.create_table(
        "coverage",
        _text("account", primary_key=True),
        _text("kind", primary_key=True),
        sa.Column("started_at", _TIME, primary_key=True),
        sa.Column("ended_at", _TIME, nullable=False),
        _flag("from_file"),
    )
    rows: list[tuple[Any, ...]] = [
        (r.account, "writes", r.started_at, r.ended_at, False) for r in _rows(old, "write_spans")
    ]
    rows += [
        (r.account, r.view, r.copied_at, r.copied_at, r.from_file) for r in _rows(old, "tag_copies")
    ]
    days = list(_rows(old, "read_days"))
    whole = {(row.account, row.day) for row in days if row.is_whole}
    for row in days:
        # A file's first and last days counted as whole, however little of them it held.
        beside = {(row.account, row.day + timedelta(days=n)) for n in (-1, 1)}
        is_whole = row.is_whole and (not row.from_file or beside <= whole)
        ends = (datetime.combine(row.day, end, UTC) for end in (time.min, time.max))
        rows.append((row.account, "reads" if is_whole else "some reads", *ends, row.from_file))
    _insert(table, (dict(zip(table.c.keys(), row, strict=True)) for row in rows))


def _make_gaps(old: sa.MetaData, horizon: datetime | None) -> None:
    table = op.create_table(
        "gaps",
        _text("account", primary_key=True),
        _text("kind", primary_key=True),
        sa.Column("at", sa.BigInteger(), primary_key=True),
        _text("subject", primary_key=True),
        _bytes("names"),
    )
    patterns = ""
    if "snapshot_settings" in old.tables:
        [given] = (list(map(list, row)) for row in _rows(old, "snapshot_settings"))
        patterns = json.dumps(given) if any(given) else ""
    found = set()
    for row in _rows(old, "read_days"):
        day = datetime.combine(row.day, time.min, UTC)
        if patterns:
            found.add((row.account, "patterns", day, patterns))
        elif not row.from_file:
            found.add((row.account, "patterns unknown", day, ""))
        if horizon and (day < horizon or "snapshot_settings" in old.tables):
            found.add((row.account, "writes unknown", day, ""))
    rows = (
        (account, kind, (day - _EPOCH) // timedelta(microseconds=1), subject, _pack([]))
        for account, kind, day, subject in found
    )
    _insert(table, (dict(zip(table.c.keys(), row, strict=True)) for row in rows))


def _make_accesses() -> None:
    """The next derivation fills it from the statements."""
    op.create_table(
        "accesses",
        *(sa.Column(name, _ID, primary_key=True) for name in ("dataset_id", "id")),
        _text("account"),
        _bytes("body"),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("first_at", "last_at")),
        sqlite_with_rowid=False,
    )


def _make_formulas() -> None:
    op.create_table(
        "formulas",
        *(sa.Column(name, _ID, primary_key=True) for name in ("text_id", "target_id")),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in ("first_at", "last_at")),
        _bytes("body"),
    )
    op.create_index("formulas_by_target", "formulas", ["target_id", "last_at"])


def _make_datasets(old: sa.MetaData) -> None:
    table = op.create_table(
        "datasets",
        sa.Column("id", _ID, primary_key=True, autoincrement=False),
        _text("account"),
        _bytes("dataset"),
        _bytes("name"),
        sa.Column("fields", sa.Text()),
        sa.Column("wanted_until", _TIME),
        sa.Column("sent_fields", sa.Text()),
        sa.Column("kind", sa.Text()),
        sa.Column("read_columns", sa.LargeBinary()),
        sa.Column("last_read", _TIME),
        sa.Column("table_id", _ID),
        sa.Column("changed_at", _TIME),
        sa.Column("digest", sa.Text()),
        sa.Column("unparsed_at", _TIME),
        sa.Column("checked_at", _TIME),
        sa.Column("notes", sa.Text()),
    )
    merged: dict[int, dict[str, Any]] = {}

    def put(account: str, dataset: dict[str, Any], **values: Any) -> dict[str, Any]:
        row = merged.setdefault(_dataset_id(account, dataset), dict.fromkeys(table.c.keys()))
        name = _fold(".".join(dataset["parts"]))[::-1]
        row |= {"account": account, "dataset": _pack(dataset), "name": name, **values}
        return row

    def relation(parts: str) -> dict[str, Any]:
        return {"parts": json.loads(parts), "space": "relation"}

    for row in _rows(old, "graph_datasets"):
        put(row.account, _unpack(row.dataset))
    for row in _rows(old, "schemas"):
        put(row.account, relation(row.dataset), fields=row.fields, wanted_until=row.wanted_until)
    for row in _rows(old, "outbox_schemas"):
        put(row.account, json.loads(row.dataset), sent_fields=row.fields)
    for row in _rows(old, "task_reads"):
        columns = _pack(json.loads(row.column_names))
        read = {"kind": row.kind, "read_columns": columns, "last_read": row.last_read}
        put(row.account, json.loads(row.dataset), **read)
    for row in _rows(old, "read_datasets"):
        read = {
            "kind": row.kind,
            "read_columns": row._mapping["columns"],
            "last_read": row.last_read,
        }
        put(row.account, _unpack(row.dataset), **read)
    for row in _rows(old, "views"):
        names = ("table_id", "changed_at", "digest", "unparsed_at", "checked_at")
        put(row.account, relation(row.name), **{name: row._mapping[name] for name in names})
    _insert(table, (row | {"id": id_} for id_, row in merged.items()))
    op.create_index("datasets_by_name", "datasets", ["name"])
    _sparse_index("datasets_by_kind", "datasets", "kind")
    _sparse_index("datasets_wanted", "datasets", "wanted_until")
    _sparse_index("datasets_by_digest", "datasets", "digest")
    for column in ("account", "dataset", "kind"):
        op.execute(f"ALTER TABLE task_reads DROP COLUMN {column}")


def _make_graph() -> None:
    flows = op.create_table(
        "flows",
        sa.Column("id", _ID, primary_key=True, autoincrement=False),
        _text("account"),
        _bytes("summary"),
        _bytes("flow"),
    )
    links = op.create_table(
        "links",
        *(sa.Column(name, _ID, primary_key=True) for name in ("source_id", "target_id", "flow_id")),
        _bytes("column_names"),
        _bytes("search"),
    )
    stored = sa.text("SELECT id, account, outline, flow FROM graph_flows")
    for page in op.get_bind().execute(stored.execution_options(yield_per=200)).partitions(200):
        rows, linked = [], list[dict[str, Any]]()
        for id_, account, summary, body in page:
            plain = zlib.decompress(body) if bytes(body[:1]) == b"\x78" else body
            flow = zlib.compress(plain, 1)
            rows.append({"id": id_, "account": account, "summary": summary, "flow": flow})
            linked += _links(account, id_, _unpack(plain))
        _insert(flows, rows)
        _insert(links, linked)
    op.create_index("links_by_target", "links", ["target_id", "source_id", "flow_id"])

    texts = ("dag_id", "task_id", "user_name", "role_name", "label")
    flags = ("incomplete", "retires", "drops", "keeps_rows", "only_read")
    op.create_table(
        "writers",
        sa.Column("id", _ID, primary_key=True, autoincrement=False),
        *(sa.Column(name, _ID, nullable=False) for name in ("flow_id", "target_id")),
        *map(_text, texts),
        *map(_flag, (*flags, "published", "was_work_table")),
        _text("doubt"),
        sa.Column("through", sa.LargeBinary()),
        sa.Column("required_dags", sa.Text()),
        sa.Column("route", sa.LargeBinary()),
    )
    same = ", ".join(("id", "flow_id", "target_id", *texts, *flags, "doubt", "through"))
    op.execute(
        f"INSERT INTO writers ({same}, required_dags, published, was_work_table) "
        f"SELECT {same}, rests_on, FALSE, FALSE FROM graph_writers"
    )
    op.create_index("writers_by_flow", "writers", ["flow_id", "dag_id"])
    op.create_index("writers_by_target", "writers", ["target_id"])
    op.create_index("writers_by_task", "writers", ["dag_id", "task_id"])
    op.create_index("writers_incomplete", "writers", ["incomplete"])

    op.create_table(
        "observations",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("writer_id", _ID, nullable=False),
        sa.Column("at", _TIME, nullable=False),
        _text("dag_id"),
        _text("run_id"),
        sa.Column("map_index", sa.Integer(), nullable=False),
        sa.Column("seen_at", _TIME),
    )
    same = "writer_id, at, dag_id, run_id, map_index, seen_at"
    op.execute(
        f"INSERT INTO observations ({same}) SELECT {same} FROM graph_observations ORDER BY id"
    )
    op.create_index("observations_by_writer", "observations", ["writer_id", "at"])
    op.create_index("observations_by_dag", "observations", ["dag_id", "at"])


def _links(account: str, flow_id: int, flow: dict[str, Any]) -> Iterator[dict[str, Any]]:
    found, written = defaultdict(set), _dataset_id(account, flow["target"])
    found[written, written].update(flow["columns"])
    for edge in flow["edges"]:
        source, target = (
            _dataset_id(account, edge[end]["dataset"]) for end in ("source", "target")
        )
        found[source, target].add(edge["source"]["name"])
        found[target, target].add(edge["target"]["name"])
    for column in flow["indirect"]:
        found[_dataset_id(account, column["dataset"]), written].add(column["name"])
    for (source, target), names in found.items():
        columns = {"column_names": _pack(sorted(names)), "search": _fold("\n".join(sorted(names)))}
        yield {"source_id": source, "target_id": target, "flow_id": flow_id, **columns}


def _make_writes() -> None:
    """Those not yet queued are left out, and so are made and queued again.

    Format 0003 did not say which statement made a write, so it goes to its attempt's last one.
    """
    op.create_table(
        "writes",
        sa.Column("statement_id", _ID, primary_key=True),
        sa.Column("position", _ID, primary_key=True),
        sa.Column("attempt_id", _ID),
        sa.Column("writer_id", _ID, nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        _text("effect"),
        sa.Column("earlier_query_ids", sa.Text()),
        sqlite_with_rowid=False,
    )
    same = "position, attempt_id, writer_id, at, effect, earlier_query_ids"
    op.execute(
        f"INSERT INTO writes (statement_id, {same}) SELECT statement_id, {same} "
        "FROM graph_writes WHERE statement_id <> 0 AND queue_at IS NULL"
    )
    last = """
        SELECT max(s.id) FROM statements s JOIN queries q ON q.query_id = s.query_id
        WHERE q.attempt_id = w.attempt_id"""
    op.execute(
        f"""INSERT INTO writes (statement_id, {same}) SELECT coalesce(({last}), 0), {same}
        FROM graph_writes w WHERE statement_id = 0 AND NOT EXISTS (
            SELECT 1 FROM graph_writes n WHERE n.attempt_id = w.attempt_id AND n.statement_id <> 0
        )"""
    )
    _sparse_index("writes_by_attempt", "writes", "attempt_id")


_CONTRIBUTION = """
    flow writer arrived_at last_read_at written_at column_ids emptied_at moved required_dags
    missing_sources replaced_sources read_as carried until_rebuilt redundant defined doubt
    only_read""".split()  # noqa: SIM905
_TABLE = "contributions object_id named_at filled_at written_at is_empty is_view fate".split()  # noqa: SIM905
_NAME = ("table", "changed_at", "is_watched", "former", "dropped_at")


def _make_checkpoint(old: sa.MetaData, horizon: datetime | None) -> None:
    """Give the horizon each name's last state before it, or else what the graph then showed."""
    at = sa.Column("at", sa.BigInteger(), primary_key=True, autoincrement=False)
    table = op.create_table("checkpoints", at, _bytes("state"))
    if horizon is None:
        return
    conn, day = op.get_bind(), (horizon - _EPOCH) // timedelta(microseconds=1)
    named = {row.id: (row.account, _unpack(row.dataset)) for row in _rows(old, "graph_datasets")}
    keys = {"", *conn.scalars(sa.text("SELECT key FROM accounts")), *(a for a, _ in named.values())}
    for row in _rows(old, "names"):
        name = _unpack(row.dataset)
        named |= {_dataset_id(key, name): (key, name) for key in keys}

    states = _states_in_graph(old, horizon)
    before = sa.text(f"SELECT name_id, state FROM name_states WHERE day < {day} ORDER BY day")
    for id_, body in dict(conn.execute(before).tuples().all()).items():
        state = _unpack(zlib.decompress(body) if bytes(body[:1]) == b"\x78" else body)
        states[id_] = _named_fields(state)
    accounts: dict[str, Any] = defaultdict(lambda: {"entries": []})
    for id_ in sorted(states.keys() & named.keys()):
        account, name = named[id_]
        holder = states[id_].get("table") or states[id_].get("former") or {}
        sources = [s for held in holder.get("contributions", ()) for s in _sources(held)]
        accounts[account]["entries"].append(
            {"name": name, "state": states[id_], "sources": sources}
        )
    _insert(table, [{"at": day, "state": zlib.compress(_pack(accounts), 1)}])


def _named_fields(stored: list[Any]) -> dict[str, Any]:
    state = {"table": [], **dict(zip(_NAME, stored, strict=False))}
    for key in ("table", "former"):
        if state.get(key) is not None:
            table = dict(zip(_TABLE, state[key], strict=False))
            held = table.get("contributions", ())
            table["contributions"] = [dict(zip(_CONTRIBUTION, c, strict=False)) for c in held]
            # A table that was never shown was a task's own, and that task has ended.
            state[key] = table if table.pop("fate", 1) == 1 else None
    return state


def _states_in_graph(old: sa.MetaData, horizon: datetime) -> dict[int, dict[str, Any]]:
    writers, seen = old.tables["graph_writers"], old.tables["graph_observations"]
    times = sa.func.min(seen.c.at).label("first"), sa.func.max(seen.c.at).label("last")
    spans = sa.select(seen.c.writer_id, *times).where(seen.c.at < horizon).group_by("writer_id")
    span = spans.subquery()
    find = sa.select(writers, span).join(span, span.c.writer_id == writers.c.id)
    rows = op.get_bind().execute(find.order_by(span.c.last)).all()
    replaced_at = {row.target_id: row.last for row in rows if row.retires}
    states: dict[int, dict[str, Any]] = {}
    for row in rows:
        if row.last >= replaced_at.get(row.target_id, row.last) and not row.drops:
            first, last = _utc(row.first), _utc(row.last)
            writer = [row.dag_id, row.task_id, "", -1, row.user_name, row.role_name, row.label]
            table = states.setdefault(row.target_id, {"table": {"contributions": []}})["table"]
            table["written_at"] = last
            table["contributions"].append(
                dict(zip(_CONTRIBUTION, (row.flow_id, writer, first, last, last), strict=False))
                | {"doubt": row.doubt, "required_dags": json.loads(row.rests_on or "[]")}
            )
    return states


def _sources(held: dict[str, Any]) -> Iterator[dict[str, Any]]:
    def whole(flow: Any) -> Any:
        if isinstance(flow, int):
            body = op.get_bind().scalar(sa.text(f"SELECT flow FROM flows WHERE id = {flow}"))
            return _unpack(zlib.decompress(body))
        return flow

    flow = whole(held["flow"])
    columns = (*(edge["source"] for edge in flow["edges"]), *flow["indirect"])
    yield from {repr(column["dataset"]): column["dataset"] for column in columns}.values()
    if held.get("carried"):
        yield whole(held["carried"])["target"]


def _copy_plain_tables() -> None:
    op.create_table(
        "dags",
        _text("dag_id", primary_key=True),
        sa.Column("seen_at", _TIME),
        sa.Column("digest", sa.Text()),
        sa.Column("tasks", sa.Text()),
        sa.Column("thinned_until", _TIME),
    )
    op.execute(
        """INSERT INTO dags SELECT d.dag_id, s.seen_at, s.digest, s.tasks, g.thinned_until
        FROM (SELECT dag_id FROM dag_shapes UNION SELECT dag_id FROM graph_dags) d
        LEFT JOIN dag_shapes s ON s.dag_id = d.dag_id
        LEFT JOIN graph_dags g ON g.dag_id = d.dag_id"""
    )
    op.create_table(
        "tags",
        _text("account", primary_key=True),
        _text("view", primary_key=True),
        sa.Column("object_id", _ID, primary_key=True),
        _text("entries"),
    )
    op.execute('INSERT INTO tags SELECT account, "view", object_id, entries FROM object_tags')
    op.create_table(
        "reads",
        sa.Column("dataset_id", _ID, primary_key=True),
        sa.Column("day", sa.Date(), primary_key=True),
        _text("account"),
        _bytes("sums"),
    )
    op.execute("INSERT INTO reads SELECT dataset_id, day, account, sums FROM read_sums")
    op.create_index("reads_by_day", "reads", ["day", "account"])


def _change_accounts(old: sa.MetaData) -> None:
    op.add_column("accounts", sa.Column("task_users", sa.Text()))
    users = defaultdict(list)
    for row in _rows(old, "task_users"):
        users[row.account].append(row.user_name)
    save = sa.text(
        "INSERT INTO accounts (key, error_is_transient, task_users) VALUES (:key, FALSE, :users) "
        "ON CONFLICT (key) DO UPDATE SET task_users = excluded.task_users"
    )
    for key, names in users.items():
        op.get_bind().execute(save, {"key": key, "users": json.dumps(sorted(names))})


def _change_statements(horizon: datetime | None) -> None:
    op.add_column("statements", sa.Column("is_late", sa.Boolean()))
    if horizon:
        day = (horizon - _EPOCH) // timedelta(microseconds=1)
        op.execute(f"UPDATE statements SET is_late = TRUE WHERE stale IS NOT NULL AND at < {day}")
    op.drop_index("statements_stale", "statements")
    for column in ("stale", "former_shape_id"):
        op.execute(f"ALTER TABLE statements DROP COLUMN {column}")
    _sparse_index("statements_late", "statements", "is_late")
    op.create_index("statements_by_time", "statements", ["at"])


def _change_attempts() -> None:
    for name in ("queued", "exported"):
        op.add_column("attempts", sa.Column(name, sa.Integer(), nullable=False, server_default="0"))
    op.execute(
        """UPDATE attempts SET
        queued = coalesce((SELECT r.revision FROM outbox_revisions r WHERE r.attempt_id = id), 0),
        exported = CASE WHEN EXISTS (
            SELECT 1 FROM graph_stale_runs s
            WHERE s.dag_id = attempts.dag_id AND s.run_id = attempts.run_id
        ) THEN -1 ELSE revision END"""
    )
    conn = op.get_bind()
    if conn.dialect.name != "sqlite":
        op.drop_column("attempts", "batch_start")
        return
    # SQLite drops a unique column only by making the table again, which would delete the rows
    # that refer to it, and forget the highest ID that it has given.
    children = ("queries", "task_reads", "outbox")
    for name in children:
        op.execute(f"CREATE TABLE old_{name} AS SELECT * FROM {name}")
        op.execute(f"DELETE FROM {name}")
    highest = conn.scalar(sa.text("SELECT seq FROM sqlite_sequence WHERE name = 'attempts'"))
    with op.batch_alter_table("attempts", table_kwargs={"sqlite_autoincrement": True}) as attempts:
        attempts.drop_constraint("attempts_batch")
        attempts.drop_column("batch_start")
    op.execute("DELETE FROM sqlite_sequence WHERE name = 'attempts'")
    op.execute(f"INSERT INTO sqlite_sequence VALUES ('attempts', {highest or 0})")
    for name in children:
        op.execute(f"INSERT INTO {name} SELECT * FROM old_{name}")
        op.drop_table(f"old_{name}")


def _text(name: str, primary_key: bool = False) -> sa.Column[str]:
    return sa.Column(name, sa.Text(), primary_key=primary_key, nullable=False)


def _bytes(name: str) -> sa.Column[bytes]:
    return sa.Column(name, sa.LargeBinary(), nullable=False)


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False)


def _sparse_index(name: str, table: str, column: str) -> None:
    has_value = sa.text(f"{column} IS NOT NULL")
    op.create_index(name, table, [column], sqlite_where=has_value, postgresql_where=has_value)


def _rows(old: sa.MetaData, name: str) -> Iterable[Any]:
    return op.get_bind().execute(sa.select(old.tables[name]))


def _insert(table: sa.Table, rows: Iterable[dict[str, Any]]) -> None:
    if listed := list(rows):
        op.get_bind().execute(table.insert(), listed)


def _dataset_id(account: str, dataset: dict[str, Any]) -> int:
    encoded = msgspec.json.encode((account, dataset["space"], dataset["parts"]))
    return int.from_bytes(blake2b(encoded, digest_size=8).digest(), signed=True)


def _fold(text: str) -> bytes:
    return text.replace('"', "").upper().encode(errors="replace")


def _time(microseconds: int | None) -> datetime | None:
    return None if microseconds is None else _EPOCH + timedelta(microseconds=microseconds)


def _utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
