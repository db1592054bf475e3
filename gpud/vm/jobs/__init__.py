"""Runs jobs. The guard starts a `runner` for each, which forks a `worker` for each attempt."""
