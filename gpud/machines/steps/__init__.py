"""The steps that the reconciler takes. `decide.py` picks the next one."""
