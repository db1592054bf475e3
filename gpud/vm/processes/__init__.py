"""Reads the machine's processes and signals them, for the guard and for a job's runner."""
