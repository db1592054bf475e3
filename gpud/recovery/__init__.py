"""Rebuilds lost records from the clouds' tags, finds leftovers, and adopts other VMs."""
