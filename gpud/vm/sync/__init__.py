"""The part of sync that reads and writes files, both on this computer and on a VM.

It may use only the standard library of Python 3.8.
"""
