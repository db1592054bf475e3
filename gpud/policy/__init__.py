"""The policies that say when a machine stops and starts."""
