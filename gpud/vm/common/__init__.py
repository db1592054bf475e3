"""What the fail-safe, the guard and the other programs on a VM share."""
