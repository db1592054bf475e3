"""Stops the machine, after giving its programs time to checkpoint."""
