"""The service on each VM that watches for work, runs jobs, and stops the VM when idle."""
