"""What the guard asks of each cloud from inside the VM."""
