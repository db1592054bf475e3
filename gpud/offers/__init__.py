"""Finds, caches and ranks what the clouds sell."""
