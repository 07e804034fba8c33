"""Plans OpenLineage events, and sends them to a transport."""
