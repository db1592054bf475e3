"""Runs both here and on a VM, so: standard library only, Python 3.8 and later."""
