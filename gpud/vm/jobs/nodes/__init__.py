"""Runs a job on several machines: rank 0 starts the nodes together, and decides the result."""
