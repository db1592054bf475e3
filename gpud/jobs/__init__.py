"""Runs jobs and pools. They request machines as a person would, through `machines`."""
