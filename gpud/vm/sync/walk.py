"""Lists a folder, a page at a time, following no link."""

from __future__ import annotations

import os
import stat
from contextlib import contextmanager
from typing import Iterator, NamedTuple

from gpud.vm.sync.checkout import Checkouts
from gpud.vm.sync.entries import FILE, FOLDER, LINK, SPECIAL, Entry, folders_above
from gpud.vm.sync.rules import GPUDIGNORE, IGNORE_FILES, Rules
from gpud.vm.sync.temporary import is_temporary

PAGE = 20_000


class Page(NamedTuple):
    entries: list[Entry]
    later: list[str]  # These folders are still to be walked.
    # The caller must turn each folder's ignore files into rules before it is walked.
    ignore_texts: dict[str, str]
    unreadable: dict[str, str]
    leftovers: list[str]  # These are the temporary files of earlier syncs.
    ignored: list[str]


def stamp_of(status: os.stat_result) -> str:
    """Includes the ctime, which moves even if a writer puts the mtime back."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def entry_of(name: str, path: str, status: os.stat_result) -> Entry:
    mode = status.st_mode
    if stat.S_ISREG(mode):
        return Entry(name, FILE, status.st_size, status.st_mtime_ns, mode & 0o777, stamp_of(status))
    if stat.S_ISLNK(mode):
        return Entry(name, LINK, 0, status.st_mtime_ns, 0, stamp_of(status), os.readlink(path))
    return Entry(name, FOLDER if stat.S_ISDIR(mode) else SPECIAL, 0, 0, mode & 0o777, "")


class Walk:
    def __init__(self, top: str, rules: Rules) -> None:
        self._top = top
        self._rules = rules
        self._scope = scope = rules.scope
        self._checkouts = Checkouts(top, scope.looks_above) if scope.reads_ignore_files else None
        self._page = Page([], [], {}, {}, [], [])

    def page_from(self, folders: list[str]) -> Page:
        """Goes a level at a time, so that git is asked once for many folders."""
        page, waiting = self._page, list(folders)
        only = None if self._scope.only is None else set(self._scope.only)
        while waiting and len(page.entries) < PAGE:
            found: list[Entry] = []
            while waiting and len(page.entries) + len(found) < PAGE:
                found += self._read(waiting.pop())
            if self._checkouts and (ignored := self._ignored_by_git(self._checkouts, found)):
                page.ignored.extend(ignored)
                found = [entry for entry in found if entry.name not in ignored]
            page.entries.extend(found)
            inner = [entry.name for entry in found if entry.kind == FOLDER]
            waiting += inner if only is None else only.intersection(inner)
        page.later.extend(waiting)
        return page

    def _read(self, folder: str) -> list[Entry]:
        path = os.path.join(self._top, folder) if folder else self._top
        try:
            with _items_in(path) as items:
                if self._checkouts and folder not in self._rules.ignores:
                    names = (GPUDIGNORE,) if self._checkouts.of(folder) else IGNORE_FILES
                    if text := _ignore_text(path, items, names):
                        self._page.ignore_texts[folder] = text
                        self._page.later.append(folder)
                        return []
                return self._entries(f"{folder}/" if folder else "", items)
        except OSError as error:
            self._page.unreadable[folder] = error.strerror or str(error)
            return []

    def _entries(self, prefix: str, items: list[os.DirEntry[str]]) -> list[Entry]:
        page, top, entries = self._page, self._top, []
        has_rules = bool(self._rules)
        for item in items:
            name = prefix + item.name
            try:
                is_folder = item.is_dir(follow_symlinks=False)
                if is_temporary(item.name) and not is_folder:
                    page.leftovers.append(name)
                elif has_rules and self._rules.excludes(name, is_folder):
                    # gpud itself excludes .git, so the report must name it.
                    if item.name.lower() == ".git":
                        page.ignored.append(name)
                elif has_rules and self._is_ignored(name, item, is_folder):
                    page.ignored.append(name)
                else:
                    status = item.stat(follow_symlinks=False)
                    entries.append(entry_of(name, f"{top}/{name}", status))
            except FileNotFoundError:
                pass  # The file was deleted after its folder was read.
            except OSError as error:
                page.unreadable[name] = error.strerror or str(error)
        return entries

    def _is_ignored(self, name: str, item: os.DirEntry[str], is_folder: bool) -> bool:
        keeps = self._rules.verdict(name, is_folder)
        if keeps is None and self._scope.skips_environments and (is_folder or item.is_symlink()):
            path = f"{self._top}/{name}"
            return os.path.lexists(f"{path}/pyvenv.cfg") or os.path.isdir(f"{path}/conda-meta")
        return keeps is False

    def _ignored_by_git(self, checkouts: Checkouts, found: list[Entry]) -> set[str]:
        """Returns the names that git ignores, less those that a .gpudignore takes back.

        Taking back a folder that git ignores also takes back everything in it.
        """
        verdict = self._rules.verdict
        ignored = checkouts.ignored(entry.name for entry in found)
        ignored -= {
            x.name for x in found if x.name in ignored and verdict(x.name, x.kind == FOLDER)
        }
        for folder in {each for name in ignored for each in folders_above(name)}:
            checkout = verdict(folder, True) and checkouts.of(folder.rpartition("/")[0])
            if checkout and checkout is checkouts.of(folder) and checkout.matching([folder]):
                ignored = {name for name in ignored if not name.startswith(f"{folder}/")}
        return ignored


@contextmanager
def _items_in(path: str) -> Iterator[list[os.DirEntry[str]]]:
    """Scans through a descriptor, so that the path is looked up once, and not for each item."""
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        with os.scandir(descriptor) as found:
            yield list(found)
    finally:
        os.close(descriptor)


def _ignore_text(folder: str, items: list[os.DirEntry[str]], names: tuple[str, ...]) -> str:
    texts = []
    for name in sorted(item.name for item in items if item.name in names and item.is_file()):
        with open(f"{folder}/{name}", encoding="utf-8-sig", errors="surrogateescape") as file:
            texts.append(file.read())
    return "\n".join(texts)
