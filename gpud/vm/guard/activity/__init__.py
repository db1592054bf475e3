"""Measures whether the machine is working, and holds the idle rule."""
