"""A place for temporary folders in memory, where fsync and SQLite cost next to nothing."""

import os
import shutil

_SHARED_MEMORY = "/dev/shm"


def _is_usable(folder):
    """Containers often make it small, or forbid running programs from it."""
    if not os.access(folder, os.W_OK) or os.statvfs(folder).f_flag & os.ST_NOEXEC:
        return False
    return shutil.disk_usage(folder).free > 2 << 30


# With None, `tempfile` uses its usual folder.
MEMORY = _SHARED_MEMORY if _is_usable(_SHARED_MEMORY) else None
