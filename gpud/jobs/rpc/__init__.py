"""The socket methods for jobs and pools."""
