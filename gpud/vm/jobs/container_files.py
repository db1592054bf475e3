"""Picks out the files that a job wrote inside its container, which go when that is removed."""

from __future__ import annotations

import os
import shutil
import tarfile
from pathlib import PurePosixPath
from typing import IO, Iterator

from gpud.vm.common.places import is_left_out


def changed_paths(diff: str, mounts: list[str]) -> Iterator[tuple[str, bool]]:
    """From `docker diff`: each path to copy, and whether all that is beneath it is new too."""
    kinds = {PurePosixPath(x[2:]): x[0] for x in diff.split("\n") if x[:2] in ("A ", "C ")}
    # `docker cp` would also copy what is mounted, such as the job's variables. The diff names the
    # folders above a mount, and a working folder beneath one.
    points = set(map(PurePosixPath, mounts))
    mounted = {each for path in points for each in (path, *path.parents)}
    mounted |= {path for path in kinds if not points.isdisjoint(path.parents)}
    added = {path for path, kind in kinds.items() if kind == "A" and path not in mounted}
    parents = {path.parent for path in kinds}
    for path in sorted(kinds.keys() - mounted):
        is_wanted = path in added or path not in parents
        if is_wanted and added.isdisjoint(path.parents) and not _can_be_rebuilt(path):
            yield str(path), path in added


def unpack_own(archive: IO[bytes], path: str, is_new: bool, folder: str) -> int:
    """Copies this user's files from `docker cp`'s archive of that path. Gives their number."""
    count = 0
    with tarfile.open(fileobj=archive, mode="r|") as members:
        for member in members:
            if member.isdir() and not is_new:
                break  # Only the folder itself has changed, as when a file in it was deleted.
            place = PurePosixPath(os.path.normpath(PurePosixPath(path).parent / member.name))
            if member.isfile() and member.uid == os.getuid() and not _can_be_rebuilt(place):
                os.makedirs(f"{folder}{place.parent}", exist_ok=True)
                source = members.extractfile(member)
                assert source
                with open(f"{folder}{place}", "wb") as copy:
                    shutil.copyfileobj(source, copy)
                count += 1
    return count


def _can_be_rebuilt(path: PurePosixPath) -> bool:
    return any(is_left_out(str(each), "/root", False) for each in (path, *path.parents))
