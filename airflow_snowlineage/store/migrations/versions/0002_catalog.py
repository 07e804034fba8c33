"""The graph: names, flows, edges, and who wrote them when."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "graph_datasets",
        sa.Column("id", _ID, primary_key=True, autoincrement=False),
        sa.Column("account", sa.Text(), nullable=False),
        sa.Column("dataset", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "graph_columns",
        sa.Column("id", _ID, primary_key=True, autoincrement=False),
        sa.Column("dataset_id", _ID, nullable=False),
        sa.Column("name", sa.LargeBinary(), nullable=False),
    )
    op.create_index("graph_columns_by_dataset", "graph_columns", ["dataset_id"])
    op.create_table(
        "graph_terms",
        sa.Column("is_column", sa.Boolean(), primary_key=True),
        sa.Column("term", sa.LargeBinary(), primary_key=True),
        sa.Column("node_id", _ID, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "graph_flows",
        sa.Column("id", _ID, primary_key=True, autoincrement=False),
        sa.Column("account", sa.Text(), nullable=False),
        sa.Column("outline", sa.LargeBinary(), nullable=False),
        sa.Column("flow", sa.LargeBinary(), nullable=False),
    )
    op.create_table(
        "graph_mentions",
        sa.Column("node_id", _ID, primary_key=True),
        sa.Column("flow_id", _ID, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "graph_edges",
        sa.Column("source_id", _ID, primary_key=True),
        sa.Column("target_id", _ID, primary_key=True),
        sa.Column("flow_id", _ID, primary_key=True),
        sa.Column("basis", sa.SmallInteger(), primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_index(
        "graph_edges_by_target", "graph_edges", ["target_id", "source_id", "flow_id", "basis"]
    )
    op.create_table(
        "graph_writers",
        sa.Column("id", _ID, primary_key=True, autoincrement=False),
        sa.Column("flow_id", _ID, nullable=False),
        sa.Column("target_id", _ID, nullable=False),
        sa.Column("dag_id", sa.Text(), nullable=False),
        sa.Column("task_id", sa.Text(), nullable=False),
        sa.Column("retires", sa.Boolean(), nullable=False),
        sa.Column("incomplete", sa.Boolean(), nullable=False),
    )
    op.create_index("graph_writers_by_flow", "graph_writers", ["flow_id", "dag_id"])
    op.create_index("graph_writers_by_target", "graph_writers", ["target_id"])
    op.create_index("graph_writers_by_task", "graph_writers", ["dag_id", "task_id"])
    op.create_index("graph_writers_incomplete", "graph_writers", ["incomplete"])
    op.create_table(
        "graph_observations",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("writer_id", _ID, nullable=False),
        sa.Column("at", _TIME, nullable=False),
        sa.Column("attempt_id", _ID),
        sa.Column("dag_id", sa.Text(), nullable=False),
        sa.Column("run_id", sa.Text(), nullable=False),
        sa.Column("map_index", sa.Integer(), nullable=False),
    )
    op.create_index("graph_observations_by_attempt", "graph_observations", ["attempt_id"])
    op.create_index("graph_observations_by_dag", "graph_observations", ["dag_id", "at"])
    op.create_index("graph_observations_by_writer", "graph_observations", ["writer_id", "at"])
    op.create_table(
        "graph_dags",
        sa.Column("dag_id", sa.Text(), primary_key=True),
        sa.Column("thinned_until", _TIME),
    )
    op.create_table(
        "graph_stale_runs",
        sa.Column("dag_id", sa.Text(), primary_key=True),
        sa.Column("run_id", sa.Text(), primary_key=True),
        sa.Column("stamp", sa.Text(), nullable=False),
    )
