"""The outbox of OpenLineage runs, and what has been sent of each dataset's columns."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "outbox",
        sa.Column("run_id", sa.Text(), primary_key=True),
        sa.Column(
            "attempt_id", _ID, sa.ForeignKey("attempts.id", ondelete="CASCADE"), nullable=False
        ),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("account", sa.Text(), nullable=False),
        sa.Column("ended_at", _TIME, nullable=False),
        sa.Column("job_name", sa.Text(), nullable=False),
        sa.Column("plan", sa.LargeBinary(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("strikes", sa.Integer(), nullable=False),
        sa.Column("tried_at", _TIME),
    )
    op.create_index("outbox_by_attempt", "outbox", ["attempt_id"])
    op.create_index("outbox_in_order", "outbox", ["state", "ended_at", "attempt_id", "position"])
    op.create_table(
        "outbox_revisions",
        sa.Column(
            "attempt_id",
            _ID,
            sa.ForeignKey("attempts.id", ondelete="CASCADE"),
            primary_key=True,
            autoincrement=False,
        ),
        sa.Column("revision", sa.Integer(), nullable=False),
    )
    op.create_table(
        "outbox_schemas",
        sa.Column("account", sa.Text(), primary_key=True),
        sa.Column("dataset", sa.Text(), primary_key=True),
        sa.Column("fields", sa.Text(), nullable=False),
    )
