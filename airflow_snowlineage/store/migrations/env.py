"""Alembic's entry point: migrate on the connection that ``upgrade`` was given."""

from alembic import context

from airflow_snowlineage.store.migrations import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
