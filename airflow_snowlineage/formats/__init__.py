"""Lineage as Mermaid, JSON, CSV, HTML and OpenLineage events. Pure: text and data out."""
