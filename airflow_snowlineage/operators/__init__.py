"""Operators that record and publish lineage."""
