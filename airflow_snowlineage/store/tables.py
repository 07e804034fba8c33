"""Every table of the store: housekeeping, then facts, then what is derived from the facts."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Date,
    DateTime,
    Dialect,
    ForeignKey,
    FromClause,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    event,
    false,
    literal_column,
    text,
)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

metadata = MetaData()

Id = BigInteger().with_variant(Integer, "sqlite")
"""A generated key. SQLite generates values only for INTEGER, which it stores in 64 bits."""


class UtcDateTime(TypeDecorator[datetime]):
    """Takes any aware datetime and gives it back in UTC."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        if value.tzinfo is None:
            raise ValueError(f"{value} has no time zone")
        return value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is None:
            return None
        return value.replace(tzinfo=UTC) if value.tzinfo is None else value.astimezone(UTC)


class Microseconds(TypeDecorator[datetime]):
    """A time as a number, which SQLite keeps in a third of the room."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else (value - _EPOCH) // _MICROSECOND

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else _EPOCH + value * _MICROSECOND


def sparse_index(name: str, column: str) -> Index:
    """An index of the few rows that have a value in the column."""
    index = Index(name, column)

    # Naming PostgreSQL's option here would import its dialect into every task.
    @event.listens_for(index, "before_create")
    def leave_out_nulls(_: Index, conn: Connection, **__: object) -> None:
        index.dialect_options[conn.dialect.name]["where"] = text(f"{column} IS NOT NULL")

    return index


# Housekeeping

# Single values of the whole store, as JSON. ``database.Meta`` lists them.
meta = Table(
    "meta",
    metadata,
    Column("key", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

accounts = Table(
    "accounts",
    metadata,
    Column("key", Text, primary_key=True),
    Column("namespace", Text),  # OpenLineage's.
    Column("conn_id", Text),
    Column("organization", Text),  # With `name`, the path of the account in Snowsight.
    Column("name", Text),
    Column("locator", Text),
    Column("served_at", UtcDateTime),  # Roughly when a poll was last run for it.
    Column("visited_at", UtcDateTime),  # When the last poll began, whatever came of it.
    Column("looked_at", UtcDateTime),  # When the last poll that succeeded began.
    Column("error", Text),
    Column("error_is_transient", Boolean, nullable=False, default=False),
    Column("warning", Text),
    Column("identifier", Text),  # Its name with its region. A key may be older, and lack that.
    Column("writes_until", UtcDateTime),  # The watermark of `collect = account`.
    Column("scan_seconds", Integer),  # The widest window that history is read in, after timeouts.
    Column("problems", Text),  # What the last poll had to leave out, one to a line.
    Column("task_users", Text),  # As JSON: the Snowflake users that ran what a task reported.
)

leases = Table(
    "leases",
    metadata,
    Column("name", Text, primary_key=True),
    Column("holder", Text, nullable=False),
    Column("expires_at", UtcDateTime, nullable=False),
)

# The times for which the store has all of one kind of record. ``accounts.Covers`` lists the kinds.
coverage = Table(
    "coverage",
    metadata,
    Column("account", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("started_at", UtcDateTime, primary_key=True),
    Column("ended_at", UtcDateTime, nullable=False),
    Column("from_file", Boolean, nullable=False),
)

# What the store is known to lack. ``gaps.GapKind`` lists the kinds.
gaps = Table(
    "gaps",
    metadata,
    Column("account", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("at", Microseconds, primary_key=True),
    Column("subject", Text, primary_key=True),
    Column("names", LargeBinary, nullable=False),
)

# The last hours' writes that polls have fetched, and any that are uncommitted or unreadable.
fetched_writes = Table(
    "fetched_writes",
    metadata,
    Column("account", Text, primary_key=True),
    Column("query_id", Text, primary_key=True),
    Column("started_at", UtcDateTime, nullable=False),
    Column("fetched_at", UtcDateTime, nullable=False),
    Column("row_count", Integer, nullable=False),
    Column("open_since", UtcDateTime),
    Column("problem", Text),
    Index("fetched_writes_by_problem", "problem"),
)

outbox = Table(
    "outbox",
    metadata,
    Column("run_id", Text, primary_key=True),
    Column("attempt_id", Id, ForeignKey("attempts.id", ondelete="CASCADE")),
    Column("statement_id", Id),  # With no task, each statement has its own runs.
    Column("position", Integer, nullable=False),
    Column("account", Text, nullable=False),
    Column("ended_at", UtcDateTime, nullable=False),
    Column("not_before", Microseconds),
    Column("job_name", Text, nullable=False),
    Column("digest", BigInteger, nullable=False),  # Of its Run, which is planned again to be sent.
    Column("parsed_hops", Boolean, nullable=False),  # The setting that it was planned with.
    Column("plan", LargeBinary),  # Its Run, as compressed JSON, if it cannot be planned again.
    Column("state", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("failures", Integer, nullable=False),  # Deliveries in a row where it alone met a 500.
    Column("tried_at", UtcDateTime),
    sparse_index("outbox_by_attempt", "attempt_id"),
    sparse_index("outbox_by_statement", "statement_id"),
    Index("outbox_in_order", "state", "ended_at"),
)

# Facts

# One try of one task instance.
attempts = Table(
    "attempts",
    metadata,
    Column("id", Id, primary_key=True),
    Column("dag_id", Text),
    Column("run_id", Text, nullable=False),
    Column("task_id", Text, nullable=False),
    Column("map_index", Integer, nullable=False, default=-1),
    Column("try_number", Integer, nullable=False, default=1),
    Column("started_at", UtcDateTime, nullable=False),
    Column("opened_at", UtcDateTime),  # When its latest process began: a task can resume.
    Column("active_at", UtcDateTime),  # The latest time that any report mentions.
    Column("closed_at", UtcDateTime),
    Column("abandoned_at", UtcDateTime),  # When we stopped waiting for it to close.
    Column("settled_at", UtcDateTime),
    Column("gap", Text, nullable=False, default=""),
    Column("tag", Text),
    Column("by_tag", Boolean, nullable=False, default=False, server_default=false()),
    Column("tag_searched_in", Text, nullable=False, default=""),  # Accounts, with spaces between.
    Column("parent", Text),  # A ParentRun, as JSON.
    Column("changes", Integer, nullable=False, default=0),  # Counts changes to its statements.
    Column("derived", Integer, nullable=False, default=0),  # `changes`, when last derived.
    Column("inherits", Boolean, nullable=False, default=False),  # It moves another task's table.
    Column("schemas_due_at", UtcDateTime),  # Set while COLUMNS lacks something that it wrote.
    Column("revision", Integer, nullable=False, default=0),
    Column("dag_run", Text),  # A DagRun, as JSON.
    Column("stopped_as", Text),  # "failed" or "skipped", if the task raised.
    Column("map_name", Text),  # What `map_index_template` rendered.
    Column(
        "queued", Integer, nullable=False, default=0, server_default="0"
    ),  # Its revision in the outbox.
    Column("exported", Integer, nullable=False, default=0, server_default="0"),  # And in artifacts.
    UniqueConstraint("dag_id", "run_id", "task_id", "map_index", "try_number", name="attempts_key"),
    Index("attempts_by_settled_at", "settled_at"),
    Index("attempts_by_started_at", "started_at"),
    Index("attempts_by_gap", "gap"),
    sqlite_autoincrement=True,  # Lineage outlives a pruned attempt, so its ID is never reused.
)

# Every query ID of a task, whether captured, found by tag, or a procedure's child.
queries = Table(
    "queries",
    metadata,
    Column("query_id", Text, primary_key=True),
    Column("attempt_id", Id, ForeignKey("attempts.id"), nullable=False),
    Column("account", Text, nullable=False),
    Column("parent_id", Text),
    Column("root_id", Text),
    Column("started_at", UtcDateTime, nullable=False),
    Column("ended_at", UtcDateTime, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text, nullable=False, default=""),
    Column("may_have_children", Boolean, nullable=False, default=False),
    Column("failed", Boolean, nullable=False, default=False),  # Its children may have committed.
    Column("uncommitted", Boolean, nullable=False, default=False),  # As it was last seen.
    Column("took_effect", Boolean, nullable=False, default=False, server_default=false()),
    Column("reported", Boolean, nullable=False, default=False, server_default=false()),
    Column("needs_reads", Boolean, nullable=False, default=True, server_default=false()),
    Column("watched", Boolean, nullable=False, default=False),  # Polls still ask about it.
    Column("looked_at", UtcDateTime),
    Column("missed_in", Text, nullable=False, default=""),  # Accounts where it was overdue.
    Column("sql", Text),
    Column("counts", Text),  # As its task's reply gave them, hours before its row comes.
    Index("queries_by_attempt", "attempt_id", "state"),
    Index("queries_by_state", "state", "attempt_id"),
    Index("queries_watched", "watched", "account"),
    Index("queries_by_parent", "parent_id"),
    Index("queries_by_root", "root_id"),
)

# The queries whose reads are still to be fetched. Literal, so that SQLite uses the partial index.
AWAITS_READS: ColumnElement[bool] = literal_column(
    "(needs_reads AND state = 'no_lineage' AND NOT uncommitted)"
)
# In plain SQL: with `postgresql_where`, every task would import that dialect.
_INDEX = f"CREATE INDEX queries_awaiting_reads ON queries (started_at) WHERE {AWAITS_READS}"
event.listen(queries, "after_create", lambda _, conn, **__: conn.exec_driver_sql(_INDEX))

dags = Table(
    "dags",
    metadata,
    Column("dag_id", Text, primary_key=True),
    Column("seen_at", UtcDateTime),  # When a task last reported its tasks.
    Column("digest", Text),
    Column("tasks", Text),  # A list of DagTask, as JSON.
    Column("thinned_until", UtcDateTime),  # Pruning has thinned its observations up to this time.
)

# What Snowflake recorded, less times and IDs: one row however often a statement is repeated.
shapes = Table(
    "shapes",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("account", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),  # A Shape, as compressed JSON.
)

DEFINITION_PREFIX = "view-"
"""Begins the made-up query ID under which a view's definition is stored as a statement."""

# One occurrence of a shape. It is a task's if `queries` has its ID, and otherwise its user's.
statements = Table(
    "statements",
    metadata,
    Column("id", Id, primary_key=True),
    Column("query_id", Text, nullable=False),
    Column("part", Integer, nullable=False),  # Tells one query's rows apart.
    Column("at", Microseconds, nullable=False),
    Column("shape_id", Id, nullable=False),
    Column("details", LargeBinary, nullable=False),
    Column("parent_id", Text),
    Column("root_id", Text),
    Column("send", Boolean, nullable=False),  # Whether OpenLineage gets it when it has no task.
    Column("is_late", Boolean),  # It came for a pruned day, and its edges are yet to be added.
    Index("statements_by_query", "query_id", "part", unique=True),
    Index("statements_by_shape", "shape_id", "at"),
    sparse_index("statements_by_parent", "parent_id"),
    sparse_index("statements_by_root", "root_id"),
    sparse_index("statements_late", "is_late"),
    Index("statements_by_time", "at"),
    sqlite_autoincrement=True,  # An event in the outbox may outlive its statement.
)

# All that is known of each dataset besides its lineage. Its ID is a digest of its account and name.
datasets = Table(
    "datasets",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("account", Text, nullable=False),
    Column("dataset", LargeBinary, nullable=False),
    Column("name", LargeBinary, nullable=False),  # Backwards, so that the index finds an ending.
    Column("fields", Text),  # The newest full list of its columns, from ACCOUNT_USAGE.COLUMNS.
    Column("wanted_until", UtcDateTime),  # COLUMNS lags, so polls keep asking until then.
    Column("sent_fields", Text),  # The columns that the OpenLineage consumer holds.
    # These outlive the sums of reads, so that an answer can say when it was last read.
    Column("kind", Text),
    Column("read_columns", LargeBinary),
    Column("last_read", UtcDateTime),
    # These are set for a view or a dynamic table that polls look up. See KnownView.
    Column("table_id", Id),
    Column("changed_at", UtcDateTime),
    Column("digest", Text),
    Column("unparsed_at", UtcDateTime),
    Column("checked_at", UtcDateTime),
    Column("notes", Text),  # Its ViewNotes, as JSON.
    Index("datasets_by_name", "name"),
    sparse_index("datasets_by_kind", "kind"),
    sparse_index("datasets_wanted", "wanted_until"),
    sparse_index("datasets_by_digest", "digest"),
)

# How one distinct statement fills one table. Only ``formulas = True`` adds rows.
formulas = Table(
    "formulas",
    metadata,
    Column("text_id", Id, primary_key=True),
    Column("target_id", Id, primary_key=True),
    Column("first_at", Microseconds, nullable=False),
    Column("last_at", Microseconds, nullable=False),
    Column("body", LargeBinary, nullable=False),  # Its Formulas.
    Index("formulas_by_target", "target_id", "last_at"),
)

# All the tags, or all the masking policies, of an account, a database, a schema or a table.
tags = Table(
    "tags",
    metadata,
    Column("account", Text, primary_key=True),
    Column("view", Text, primary_key=True),
    Column("object_id", Id, primary_key=True),
    Column("entries", Text, nullable=False),
)

readers = Table(
    "readers",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("user_name", Text, nullable=False),
    Column("role_name", Text, nullable=False),
    Column("label", Text, nullable=False),
    Column("dag_id", Text),
    Column("task_id", Text),
    Column("last_read", UtcDateTime, nullable=False),
)

# All of one day's reads of one dataset, summed by reader and columns.
reads = Table(
    "reads",
    metadata,
    Column("dataset_id", Id, primary_key=True),
    Column("day", Date, primary_key=True),
    Column("account", Text, nullable=False),
    Column("sums", LargeBinary, nullable=False),
    Index("reads_by_day", "day", "account"),
)

# What an attempt's statements that wrote nothing read of one table or view, for each label.
task_reads = Table(
    "task_reads",
    metadata,
    Column("attempt_id", Id, ForeignKey("attempts.id", ondelete="CASCADE"), primary_key=True),
    Column("dataset_id", Id, primary_key=True),
    Column("label", Text, primary_key=True),
    Column("column_names", Text, nullable=False),  # As JSON.
    Column("user_name", Text, nullable=False),
    Column("role_name", Text, nullable=False),
    Column("queries", Integer, nullable=False),
    Column("first_read", UtcDateTime, nullable=False),
    Column("last_read", UtcDateTime, nullable=False),
    Index("task_reads_by_dataset", "dataset_id", "last_read"),
)

# Derived. Back to the day before which statements are pruned, a replay makes all this again.
# Nothing here says whether an edge is current, since that depends on who asks and as of when.

checkpoints = Table(
    "checkpoints",
    metadata,
    Column("at", Microseconds, primary_key=True, autoincrement=False),
    Column("state", LargeBinary, nullable=False),
)

# The only copy of the graph's edges. An ID is a digest, so writers insert without reading first.
flows = Table(
    "flows",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("account", Text, nullable=False),
    Column("summary", LargeBinary, nullable=False),
    Column("flow", LargeBinary, nullable=False),
)

# The index of flows: each pair of datasets that one joins, and each that it writes with itself.
links = Table(
    "links",
    metadata,
    Column("source_id", Id, primary_key=True),
    Column("target_id", Id, primary_key=True),
    Column("flow_id", Id, primary_key=True),
    Column("column_names", LargeBinary, nullable=False),  # The source's.
    Column("search", LargeBinary, nullable=False),  # The same, as search compares them.
    Index("links_by_target", "target_id", "source_id", "flow_id"),
)

NO_TASK = ""
"""The DAG, run and task of rows that came from outside Airflow."""

# One writer's writing of one flow, however often. A walk reads these, not every observation.
writers = Table(
    "writers",
    metadata,
    Column("id", Id, primary_key=True, autoincrement=False),
    Column("flow_id", Id, nullable=False),
    Column("target_id", Id, nullable=False),
    Column("dag_id", Text, nullable=False),
    Column("task_id", Text, nullable=False),
    Column("user_name", Text, nullable=False),
    Column("role_name", Text, nullable=False),
    Column("label", Text, nullable=False),
    Column("incomplete", Boolean, nullable=False),
    Column("retires", Boolean, nullable=False),
    Column("drops", Boolean, nullable=False),
    Column("keeps_rows", Boolean, nullable=False),  # Though it retires.
    Column("only_read", Boolean, nullable=False),  # From here on, see Observation.
    Column("published", Boolean, nullable=False),
    Column("was_work_table", Boolean, nullable=False),
    Column("doubt", Text, nullable=False),
    Column("through", LargeBinary),
    Column("required_dags", Text),  # As JSON.
    Column("route", LargeBinary),
    Index("writers_by_flow", "flow_id", "dag_id"),
    Index("writers_by_target", "target_id"),
    Index("writers_by_task", "dag_id", "task_id"),
    Index("writers_incomplete", "incomplete"),
)

observations = Table(
    "observations",
    metadata,
    Column("id", Id, primary_key=True),
    Column("writer_id", Id, nullable=False),
    Column("at", UtcDateTime, nullable=False),
    Column("dag_id", Text, nullable=False),
    Column("run_id", Text, nullable=False),
    Column("map_index", Integer, nullable=False),
    Column("seen_at", UtcDateTime),  # Set when the flow was not written then, but still stood.
    Index("observations_by_writer", "writer_id", "at"),
    Index("observations_by_dag", "dag_id", "at"),
)

# What statements did to each name. It outlasts edges, which a rebuild retires.
accesses = Table(
    "accesses",
    metadata,
    Column("dataset_id", Id, primary_key=True),
    Column("id", Id, primary_key=True),
    Column("account", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),  # An Access.
    Column("first_at", Microseconds, nullable=False),
    Column("last_at", Microseconds, nullable=False),
    sqlite_with_rowid=False,
)

# What each statement wrote, under the names that people know: for a run's page and its events.
writes = Table(
    "writes",
    metadata,
    Column("statement_id", Id, primary_key=True),
    Column("position", Id, primary_key=True),
    Column("attempt_id", Id),
    Column("writer_id", Id, nullable=False),
    Column("at", Microseconds, nullable=False),
    Column("effect", Text, nullable=False),
    Column("earlier_query_ids", Text),  # With spaces between.
    sparse_index("writes_by_attempt", "attempt_id"),
    sqlite_with_rowid=False,
)


def same_run(other: FromClause) -> ColumnElement[bool]:
    """Joins ``attempts`` to those of the same DAG run."""
    return (other.c.dag_id == attempts.c.dag_id) & (other.c.run_id == attempts.c.run_id)
