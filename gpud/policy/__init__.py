"""When a machine stops and starts."""
