"""The sensor that waits for ACCESS_HISTORY."""
