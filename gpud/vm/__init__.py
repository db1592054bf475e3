"""All that runs on a machine. It needs only the standard library of Python 3.8."""
