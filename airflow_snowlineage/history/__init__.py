"""Rows, from Snowflake or from an exported file."""
