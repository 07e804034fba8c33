"""Attempts, their queries, lineage and the outbox, in SQLite or PostgreSQL."""
