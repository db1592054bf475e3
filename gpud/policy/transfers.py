"""Parses a policy's pushes and pulls, which are written "SOURCE -> DESTINATION"."""

import os
from typing import Literal

from gpud.errors import UsageError

Direction = Literal["push", "pull"]

TRANSFERS: tuple[Direction, ...] = ("push", "pull")
ARROW = "->"


def split_transfer(text: str) -> tuple[str, str]:
    source, _, destination = (part.strip() for part in text.partition(ARROW))
    return source, destination


def absolute_transfer(text: str, direction: Direction, folder: str | None = None) -> str:
    """Names both ends, and makes this computer's end absolute, starting from `folder`."""
    source, destination = split_transfer(text)
    if not source:
        raise UsageError(f'"{text[:60]}" names no source. Write it like "code -> project".')
    if direction == "push":
        source = absolute_place(source, folder)
    destination = destination or os.path.basename(source.rstrip("/"))
    if direction == "pull":
        destination = absolute_place(destination, folder)
    return f"{source} {ARROW} {destination}"


def absolute_place(place: str, folder: str | None) -> str:
    if "\0" in place:
        raise UsageError("A path holds a NUL character. Remove it.")
    if "://" in place:
        if "?" in place:
            raise UsageError("A URL with a token in it would be stored. Use az://, and a login.")
        return place
    path = os.path.expanduser(place)
    if folder is None and not os.path.isabs(path):
        raise UsageError(f'"{place[:60]}" must be a bucket, or a path that begins with / or ~.')
    return os.path.normpath(os.path.join(folder or "", path))


def from_folder(keys: dict[str, str], folder: str) -> dict[str, str]:
    """Makes the paths in `push` and `pull` absolute, as they were typed in `folder`."""
    absolute = dict(keys)
    for direction in TRANSFERS:
        parts = keys.get(direction, "off").split(";")
        if "off" not in (each.strip().lower() for each in parts):
            resolved = (_with_links_resolved(each, direction, folder) for each in parts)
            absolute[direction] = "; ".join(resolved)
        elif len(parts) > 1:
            raise UsageError(f'{direction} cannot be both off and on. For a folder, write "./off".')
    return absolute


def link_in_project(place: str) -> str | None:
    """Finds a symlink on the path that is inside a project, where a checkout may have put it."""
    path, is_in_project = "/", False
    for name in place.split("/") if os.path.isabs(place) else ():
        path = os.path.join(path, name)
        if is_in_project and os.path.islink(path):
            return path
        is_in_project |= any(os.path.lexists(f"{path}/{mark}") for mark in (".git", "gpud.toml"))
    return None


def _with_links_resolved(text: str, direction: Direction, folder: str) -> str:
    """Resolves a project's symlinks now, so that one which appears later can be refused."""
    ends = list(split_transfer(absolute_transfer(text, direction, folder)))
    ours = direction == "pull"
    if link_in_project(ends[ours]):
        ends[ours] = os.path.realpath(ends[ours])
    return f" {ARROW} ".join(ends)
