"""The ``snowlineage`` command."""
