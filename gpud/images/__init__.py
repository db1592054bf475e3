"""Saves, builds, copies and deletes named images."""
