"""Lists the files that exist only on this machine, which is the evidence for deleting it."""
