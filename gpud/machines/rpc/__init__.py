"""The socket methods for machines."""
