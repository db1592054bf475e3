"""Lets a process that moves many buffers use the same memory again."""

from gpud.vm.sync.entries import CHUNK


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, and each page then faults in again.

    Once it has freed a block of some size, it keeps twice that much: see mallopt(3).
    """
    bytes(4 * CHUNK)
