"""The program that sets a machine up. It runs there, on Python 3.8 and its standard library."""
