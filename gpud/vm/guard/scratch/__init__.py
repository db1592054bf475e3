"""Keeps the files of a scratch disk across a stop."""
