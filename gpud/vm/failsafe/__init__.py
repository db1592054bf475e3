"""The small service in a VM's user data. It runs the guard, and stops a VM that has none."""
