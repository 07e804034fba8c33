"""The trigger that the sensor defers to."""
