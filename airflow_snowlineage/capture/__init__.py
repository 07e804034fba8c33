"""Notice query IDs in a task's process. Every task imports this: keep it light."""
