"""Lineage on its way out: events to a transport, artifacts to a path."""
