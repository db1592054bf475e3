"""The lifecycle of a machine: its record, the pure decisions, and the reconciler's steps."""
