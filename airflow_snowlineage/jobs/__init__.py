"""What the sensor, the trigger and the operators do, given this deployment's settings."""
