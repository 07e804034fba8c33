"""From ACCESS_HISTORY rows to edges. Pure: no I/O."""
