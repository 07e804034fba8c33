"""Attempts, their queries, what Snowflake recorded of them, and the accounts."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "accounts",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("namespace", sa.Text()),
        sa.Column("conn_id", sa.Text()),
        sa.Column("organization", sa.Text()),
        sa.Column("name", sa.Text()),
        sa.Column("locator", sa.Text()),
        sa.Column("served_at", _TIME),
        sa.Column("visited_at", _TIME),
        sa.Column("looked_at", _TIME),
        sa.Column("error", sa.Text()),
        sa.Column("error_is_transient", sa.Boolean(), nullable=False),
        sa.Column("warning", sa.Text()),
        sa.Column("backfilled_from", _TIME),
        sa.Column("backfilled_to", _TIME),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_table(
        "attempts",
        sa.Column("id", _ID, nullable=False),
        sa.Column("dag_id", sa.Text()),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("task_id", sa.Text(), nullable=False),
        sa.Column("map_index", sa.Integer(), nullable=False),
        sa.Column("try_number", sa.Integer(), nullable=False),
        sa.Column("batch_start", _TIME),
        sa.Column("started_at", _TIME, nullable=False),
        sa.Column("opened_at", _TIME),
        sa.Column("active_at", _TIME),
        sa.Column("closed_at", _TIME),
        sa.Column("abandoned_at", _TIME),
        sa.Column("settled_at", _TIME),
        sa.Column("gap", sa.Text(), nullable=False),
        sa.Column("tag", sa.Text()),
        sa.Column("tag_searched_in", sa.Text(), nullable=False),
        sa.Column("parent", sa.Text()),
        sa.Column("changes", sa.Integer(), nullable=False),
        sa.Column("derived", sa.Integer(), nullable=False),
        sa.Column("inherits", sa.Boolean(), nullable=False),
        sa.Column("schemas_due_at", _TIME),
        sa.Column("digest", sa.Text()),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("batch_start", name="attempts_batch"),
        sa.UniqueConstraint(
            "dag_id", "run_id", "task_id", "map_index", "try_number", name="attempts_key"
        ),
        sqlite_autoincrement=True,
    )
    op.create_index("attempts_by_gap", "attempts", ["gap"])
    op.create_index("attempts_by_settled_at", "attempts", ["settled_at"])
    op.create_table(
        "leases",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("expires_at", _TIME, nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "schemas",
        sa.Column("account", sa.Text(), nullable=False),
        sa.Column("dataset", sa.Text(), nullable=False),
        sa.Column("fields", sa.Text()),
        sa.Column("wanted_until", _TIME),
        sa.PrimaryKeyConstraint("account", "dataset"),
    )
    op.create_index("schemas_wanted", "schemas", ["account", "wanted_until"])
    op.create_table(
        "shapes",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("digest"),
    )
    op.create_table(
        "queries",
        sa.Column("query_id", sa.Text(), nullable=False),
        sa.Column("attempt_id", _ID, nullable=False),
        sa.Column("account", sa.Text(), nullable=False),
        sa.Column("parent_id", sa.Text()),
        sa.Column("root_id", sa.Text()),
        sa.Column("started_at", _TIME, nullable=False),
        sa.Column("ended_at", _TIME, nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("may_have_children", sa.Boolean(), nullable=False),
        sa.Column("failed", sa.Boolean(), nullable=False),
        sa.Column("uncommitted", sa.Boolean(), nullable=False),
        sa.Column("watched", sa.Boolean(), nullable=False),
        sa.Column("looked_at", _TIME),
        sa.Column("missed_in", sa.Text(), nullable=False),
        sa.Column("sql", sa.Text()),
        sa.ForeignKeyConstraint(["attempt_id"], ["attempts.id"]),
        sa.PrimaryKeyConstraint("query_id"),
    )
    op.create_index("queries_by_attempt", "queries", ["attempt_id", "state"])
    op.create_index("queries_by_parent", "queries", ["parent_id"])
    op.create_index("queries_by_root", "queries", ["root_id"])
    op.create_index("queries_by_state", "queries", ["state", "attempt_id"])
    op.create_index("queries_watched", "queries", ["watched", "account"])
    op.create_table(
        "statements",
        sa.Column("query_id", sa.Text(), nullable=False),
        sa.Column("part", sa.Text(), nullable=False),
        sa.Column("shape", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["query_id"], ["queries.query_id"]),
        sa.ForeignKeyConstraint(["shape"], ["shapes.digest"]),
        sa.PrimaryKeyConstraint("query_id", "part"),
    )
    op.create_index("statements_by_shape", "statements", ["shape"])
