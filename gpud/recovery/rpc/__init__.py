"""The socket methods for recovery, sweeps and adoption."""
