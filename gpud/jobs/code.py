"""Chooses which files of a job's folder the job gets, and copies them as they are now."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gpud.errors import GpudError, UsageError
from gpud.home import Home
from gpud.jobs.model import Job
from gpud.jobs.uv_workspace import refuse_lone_member
from gpud.sync.filters import flag_rules
from gpud.sync.folder import FolderSide, TooManyFiles
from gpud.sync.links import MOST_LINKED_ENTRIES, Links, follow_links, leading_out
from gpud.sync.logins import LoginPlaces
from gpud.sync.selection import Choice, Selection, below_any
from gpud.util.wording import counted, some_names
from gpud.vm.sync.entries import FILE, FOLDER, LINK, SPECIAL, Entry, Problem

LARGEST_FOLDER_BYTES = 1 << 30
MOST_FILES = 50_000
_LIMITS = f"a job's folder may have 1 GiB in {MOST_FILES:,} files"
_HOW_TO_SHRINK = "Give large parts with --data, or list them in .gpudignore."
_GPUDS_OWN = (
    *("/keys/", "/jobs/", "/sandbox/", "/sync/", "/state.db*", "/daemon.*", "/startup.log"),
    *("/config.toml", "/computer.json", "/ssh_config"),
)


class _Chosen(NamedTuple):
    selection: Selection
    links: Links
    files: list[Entry]  # Symlinks are included.
    never_sent: list[str]  # These are descriptions for the plan.


class Code:
    """Its methods read the disk, so the daemon calls them in a thread."""

    def __init__(self, job: Job, folder: str, login: Mapping[str, str], gpud_home: Path) -> None:
        self._spec = job.spec
        self._folder = folder
        self._login = login
        self._home = Home(gpud_home)  # Home resolves any links in its own path.

    def copy_to(self, destination: Path) -> None:
        try:
            _copy(self._choose(), destination)
        except OSError as error:
            raise GpudError(f"The folder could not be copied: {error}.") from None

    def describe(self) -> list[str]:
        """Returns the lines of a plan that say which files the job gets, and which it does not."""
        chosen = self._choose()
        selection = chosen.selection
        lines = [f"  Folder:   {self._folder} ({_describe_size(chosen.files)})"]
        if followed := _arrows(chosen.links.followed):
            lines.append(f"  Links:    sent as what they lead to: {followed}")
        ignored = some_names(selection.listing.ignored)
        left_out = [*filter(None, [ignored]), *chosen.never_sent, *_held_back(selection, "")]
        if broken := _arrows(_broken_links(selection)):
            left_out.append(f"what these links lead to: {broken}")
        for data in self._spec.data:
            left_out += self._left_out_of_data(data.here)
        return lines + [f"  Left out: {each}" for each in left_out]

    def _choose(self) -> _Chosen:
        folder = self._folder
        side, places = FolderSide(folder), self._places()
        top = side.top()
        if places.has(top.path):
            raise UsageError(f"{folder} holds a login, and would be sent. Run from another folder.")
        if not self._spec.docker:
            refuse_lone_member(Path(top.path))
        patterns, never_sent = self._never_sent(Path(top.path))
        flags = flag_rules([(pattern, False) for pattern in patterns])
        choice = Choice(
            flags, True, skips_environments=True, logins=places, most_entries=MOST_LINKED_ENTRIES
        )
        try:
            selection = Selection(side, top, choice)
            links = follow_links(selection, self._home, is_limited=True)
        except TooManyFiles:
            raise UsageError(f"{folder} is too large: {_LIMITS}. {_HOW_TO_SHRINK}") from None
        except Problem as problem:
            raise GpudError(f"{problem}.") from None
        _check_complete(folder, selection, links)
        entries = selection.listing.entries
        selection.hold_back_logins(entries.values())
        files = [entry for entry in entries.values() if entry.kind in (FILE, LINK)]
        if len(files) > MOST_FILES or sum(entry.size for entry in files) > LARGEST_FOLDER_BYTES:
            linked = f", counting the links {some_names(links.followed)}" * bool(links.followed)
            raise UsageError(
                f"{folder} holds {_describe_size(files)}{linked}, and {_LIMITS}. {_HOW_TO_SHRINK}"
            )
        return _Chosen(selection, links, files, never_sent)

    def _left_out_of_data(self, path: str) -> list[str]:
        """Predicts what the push of a data folder will leave out."""
        if "://" in path or not os.path.isdir(path):
            return []
        side, places = FolderSide(path), self._places(path)
        top = side.top()
        logins = None if places.has(top.path) else places
        choice = Choice(ignore_files=False, logins=logins, most_entries=MOST_FILES)
        try:
            selection = Selection(side, top, choice)
            follow_links(selection, self._home, is_limited=False)
        except TooManyFiles:
            return [f"any login or private key among the many files of {path}"]
        selection.hold_back_logins(selection.listing.entries.values())
        left_out = _held_back(selection, f"{path}/")
        if broken := _arrows(_broken_links(selection)):
            left_out.append(f"what these links in {path} lead to: {broken}")
        return left_out

    def _places(self, *data: str) -> LoginPlaces:
        return LoginPlaces.here({**os.environ, **self._login}, self._home, [self._folder, *data])

    def _never_sent(self, source: Path) -> tuple[list[str], list[str]]:
        """Returns patterns to exclude, and descriptions of those the user would not expect."""
        own = [*self._spec.data, *self._spec.outputs]
        paths = [Path(each.here).resolve() for each in own if "://" not in each.here]
        paths.append(self._home.folder)
        inside = [each.relative_to(source) for each in paths if source in each.parents]
        for there in (Path(each.there) for each in own if each.there != "."):
            inside += [there, *(each for each in there.parents if (source / each).is_symlink())]
        patterns = [*map(_anchored, inside), *(_GPUDS_OWN if source == self._home.folder else ())]
        words = ["gpud's own files"] if self._home.folder.is_relative_to(source) else []
        if (home := Path.home().resolve()).is_relative_to(source):  # Its hidden files hold logins.
            patterns.append(f"{_anchored(home.relative_to(source))}/.*".replace("/./", "/"))
            words.append("the hidden files of your home folder")
        return patterns, words


def _anchored(path: Path) -> str:
    return "/" + re.sub(r"([][*?\\ ])", r"\\\1", str(path))


def _check_complete(folder: str, selection: Selection, links: Links) -> None:
    for name, reason in selection.listing.unreadable.items():
        raise GpudError(
            f"{folder}/{name} cannot be read: {reason}. Mend that, or list it in .gpudignore."
        )
    for name, target in links.too_large.items():
        raise UsageError(
            f"{name} is a link to {target}, which is too large: {_LIMITS}. "
            "Give it with --data, or list it in .gpudignore."
        )
    for name, target in links.enclosing.items():
        raise UsageError(
            f"{name} is a link to {target}, which holds the job's folder or your home. "
            "Link to only what the job needs, or list it in .gpudignore."
        )


def _describe_size(files: list[Entry]) -> str:
    return f"{counted(len(files), 'file')}, {sum(entry.size for entry in files) / 1e6:,.1f} MB"


def _arrows(links: Mapping[str, str]) -> str:
    return some_names(f"{name} -> {target}" for name, target in links.items())


def _held_back(selection: Selection, prefix: str) -> list[str]:
    special = [entry for entry in selection.listing.entries.values() if entry.kind == SPECIAL]
    logins = some_names(prefix + entry.name for entry in special if entry.detail)
    others = some_names(prefix + entry.name for entry in special if not entry.detail)
    return [
        *[f"logins and keys, which go only when --data names them: {logins}"] * bool(logins),
        *[f"devices, sockets and pipes: {others}"] * bool(others),
    ]


def _broken_links(selection: Selection) -> dict[str, str]:
    """Finds the links that are sent as links, although their targets are not in the copy."""
    ignored = set(selection.listing.ignored)
    return {link.name: link.detail for link in leading_out(selection)} | {
        name: entry.detail
        for name, entry in selection.listing.entries.items()
        if entry.kind == LINK
        and below_any(os.path.normpath(os.path.join(name, "..", entry.detail)), ignored)
    }


def _copy(chosen: _Chosen, to: Path) -> None:
    folder, listing = Path(chosen.selection.top.path), chosen.selection.listing
    # A program expects to find its ignored logs/ folder, though nothing is in it yet.
    folders = [name for name in listing.ignored if _is_empty_folder(folder / name)]
    folders += [name for name, entry in listing.entries.items() if entry.kind == FOLDER]
    for name in folders:
        (to / name).mkdir(parents=True, exist_ok=True)
    for entry in chosen.files:
        if entry.kind == LINK:
            (to / entry.name).symlink_to(entry.detail)
        else:
            source = entry.origin or folder / entry.name
            shutil.copy2(source, to / entry.name, follow_symlinks=False)


def _is_empty_folder(path: Path) -> bool:
    is_folder = path.is_dir() and not path.is_symlink()
    return is_folder and os.access(path, os.R_OK) and not any(path.iterdir())
