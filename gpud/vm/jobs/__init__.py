"""Runs jobs. The guard's `desk` starts a `runner` for each, which forks a `worker` per attempt."""
