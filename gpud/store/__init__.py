"""The daemon's database, and the few files that must outlive it."""
