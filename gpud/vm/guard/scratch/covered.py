"""Recovers files that a scratch disk hides, as an instance without one left them at its path."""

from __future__ import annotations

import os
import sys

from gpud.vm.common.host import Host
from gpud.vm.common.systemd import run_tool
from gpud.vm.guard.scratch.backup_dir import BACKUPS, MARKERS, own_folder, tree_for

# The disk is unmounted only in a namespace of its own, where the files beneath it can be reached.
_MOVE = """
set -e; umount --lazy "$1"; cd "$1"
if mountpoint -q . || [ -z "$(ls -A)" ]; then exit; fi
rm -f "$3"; mkdir -p "$2"; find . -mindepth 1 -maxdepth 1 -exec mv -n -t "$2" {} +
"""


def back_up_covered(host: Host, path: str) -> None:
    """Makes them a backup like any other. The markers go, or it could pass for restored."""
    tree = tree_for(f"{own_folder(host)}-covered", path)
    try:
        os.makedirs(host.lasting(BACKUPS), 0o700, exist_ok=True)
        words = "--mount", "sh", "-c", _MOVE, "sh", path, tree, host.lasting(MARKERS)
        run_tool(host, "/usr/bin/unshare", *words)
    except OSError as error:
        print(f"Any files beneath {path} stay hidden: {error}", file=sys.stderr, flush=True)
