"""The questions people ask of stored lineage, shared by the command, the API and the UI."""
