"""Shortens the start of a process that imports asyncssh."""

import ctypes.util
import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quick_imports() -> Iterator[None]:
    """Pauses the garbage collector, and keeps `find_library` from running a compiler.

    asyncssh looks for optional C libraries when it is imported. On Linux, `find_library` asks the
    loader's cache and then runs gcc and ld for each one that is missing. The cache is enough.
    """
    find_library = ctypes.util.find_library
    ctypes.util.find_library = getattr(ctypes.util, "_findSoname_ldconfig", find_library)
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        ctypes.util.find_library = find_library
