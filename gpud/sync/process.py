"""Sets up a process that does nothing but sync: the command's, or the daemon's worker."""

import gc
import resource
import signal
import sys
from typing import Any

from gpud.vm.sync.memory import keep_freed_memory

_OPEN_FILES = 2048  # macOS starts a program with room for 256, too few for a bucket's connections.
_GC_THRESHOLDS = (100_000, 100, 100)  # With the defaults, the collector keeps walking the listings.
# asyncssh does without these modules if they cannot be imported, and they are a third of its start.
_UNUSED_SSH_PARTS = ("asyncssh.crypto.umac", "asyncssh.crypto.x509")


def prepare_process() -> None:
    gc.set_threshold(*_GC_THRESHOLDS)
    keep_freed_memory()
    unused: Any = None
    for name in _UNUSED_SSH_PARTS:
        sys.modules.setdefault(name, unused)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    # SIGTERM raises SystemExit, so that the ledger is saved on the way out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
