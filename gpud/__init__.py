"""gpud: a GPU machine that costs only the hours it works."""

__version__ = "0.3.0"
