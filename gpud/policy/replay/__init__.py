"""Runs the guard's own idle rule over a recording."""
