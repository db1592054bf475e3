"""Replaces the links out of a job's output with copies, and counts the output's files.

Prints one JSON line, the `Output` of transfers.py. Standard library only, Python 3.8 and later.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from typing import Any

LARGEST_LINKED_FOLDER_BYTES = 10**9
MOST_NAMED = 5


def is_inside(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder


def is_small(folder: str) -> bool:
    size = 0
    for parent, _, files in os.walk(folder):
        size += sum(os.lstat(os.path.join(parent, name)).st_size for name in files)
        if size > LARGEST_LINKED_FOLDER_BYTES:
            return False
    return True


def copy_folder(folder: str, to: str) -> None:
    """A relative link would lead elsewhere from the copy, so each gets its full target."""
    shutil.copytree(folder, to, symlinks=True)
    for parent, folders, files in os.walk(to):
        for copy in (os.path.join(parent, name) for name in folders + files):
            if os.path.islink(copy) and os.path.exists(original := folder + copy[len(to) :]):
                os.unlink(copy)
                os.symlink(os.path.realpath(original), copy)


def mend_link(path: str, output: str, data: str, copies: dict[str, str]) -> bool:
    """Replaces a link out of the output with a copy of its target. False if it stays a link.

    `copies` maps each folder that is in the output already to its place there.
    """
    target = os.path.realpath(path)
    if not os.path.exists(target) or is_inside(target, data):
        return True
    copied = next((each for each in copies if is_inside(target, each)), None)
    draft = f"{path}.gpud-{os.getpid()}"
    try:
        if copied and (os.path.isdir(target) or is_inside(path, copies[copied])):
            place = copies[copied] + target[len(copied) :]
            relative = os.path.relpath(place, os.path.dirname(path))
            if os.readlink(path) == relative:
                return True
            os.symlink(relative, draft)
        elif os.path.isdir(target):
            if is_inside(output, target) or not is_small(target):
                return False
            copy_folder(target, draft)
            os.unlink(path)
            copies[target] = path
        elif os.stat(target).st_dev == os.stat(output).st_dev and os.access(target, os.W_OK):
            os.link(target, draft)
        else:
            shutil.copy2(target, draft)
        os.replace(draft, path)
    except OSError:
        if os.path.isdir(draft):
            shutil.rmtree(draft, ignore_errors=True)
        elif os.path.lexists(draft):
            os.unlink(draft)
        return False
    return True


def check_output(output: str, data: str) -> dict[str, Any]:
    count, links, broken, has_git = 0, [], [], False
    copies = {output: output}
    for folder, folders, files in os.walk(output):
        has_git |= any(name.lower() == ".git" for name in folders + files)
        folders[:] = [name for name in folders if name.lower() != ".git"]
        for name in folders + files:
            path = os.path.join(folder, name)
            if os.path.islink(path) and not mend_link(path, output, data, copies):
                links.append([os.path.relpath(path, output), os.path.realpath(path)])
            if not os.path.exists(path):
                broken.append(as_text(os.path.relpath(path, output)))
            count += os.path.isfile(path) and not os.path.islink(path) and name.lower() != ".git"
    stray = f"{as_text(os.path.basename(output))} is a file, and --output takes a folder"
    return {
        "is_folder": os.path.isdir(output),
        "stray": stray if os.path.isfile(output) else None,
        "files": count,
        "links": [[as_text(each) for each in link] for link in links[:MOST_NAMED]],
        "broken_links": broken[:MOST_NAMED],
        "has_git": has_git,
    }


def as_text(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


if __name__ == "__main__":
    print(json.dumps(check_output(*(os.path.realpath(each) for each in sys.argv[1:]))))
