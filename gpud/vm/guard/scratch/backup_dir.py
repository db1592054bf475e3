"""The folder on the persistent disk that holds scratch files during a stop.

Each boot saves into a folder of its own, which holds a tree for each scratch path. They are not
kept by instance, as the files belong with the disk. Once the files are back, the latest folder
becomes the new boot's own, so that a preemption does not erase the only copy.
"""

from __future__ import annotations

import os
from contextlib import suppress

from gpud.vm.common.host import Host, read_text

BACKUPS = "scratch"
MARKERS = "scratch-markers.json"
RESTORED = "scratch-restored"  # This file in /run/gpud shows that this boot has restored them.
_SLASH = "%"


def own_folder(host: Host) -> str:
    return host.lasting(f"{BACKUPS}/{read_text(host.run('boot'))}")


def tree_for(folder: str, scratch_path: str) -> str:
    return f"{folder}/{scratch_path.replace('/', _SLASH)}"


def stamps_file(tree: str) -> str:
    """The file with the inode, size and times that each file had when it matched its copy."""
    folder, name = os.path.split(tree)
    return f"{folder}/stamps{name}"


def trees_in(folder: str) -> dict[str, str]:
    """Maps each scratch path to its saved tree in the folder."""
    names = sorted(name for name in os.listdir(folder) if name.startswith(_SLASH))
    return {name.replace(_SLASH, "/"): f"{folder}/{name}" for name in names}


def earlier_folders(host: Host) -> list[str]:
    """The backups of earlier boots that this boot has not restored, the latest first."""
    return [] if os.path.exists(host.run(RESTORED)) else _other_folders(host)


def restored_folders(host: Host) -> list[str]:
    """The backups of earlier boots that this boot has restored. The next save replaces them."""
    return _other_folders(host) if os.path.exists(host.run(RESTORED)) else []


def _other_folders(host: Host) -> list[str]:
    folders = []
    with suppress(OSError):
        folders = [entry.path for entry in os.scandir(host.lasting(BACKUPS))]
    return sorted(set(folders) - {own_folder(host)}, key=os.path.getmtime, reverse=True)
