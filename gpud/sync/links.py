"""Replaces a link with what it leads to, where the link itself would dangle in a copy."""

import os
from typing import NamedTuple

from gpud.home import Home
from gpud.sync.folder import TooManyFiles
from gpud.sync.received_links import ReceivedLinks
from gpud.sync.selection import Selection, below_any, withheld
from gpud.vm.sync.entries import FILE, FOLDER, LINK, Entry, Problem, folders_above
from gpud.vm.sync.tree import Top

LARGEST_LINKED_BYTES = 1 << 30
MOST_LINKED_ENTRIES = 200_000


class Links(NamedTuple):
    """Each dictionary maps a link's name to where it leads."""

    followed: dict[str, str]
    too_large: dict[str, str]  # These links are not copied.
    enclosing: dict[str, str]  # These lead to a folder that holds the source, and stay links.
    # Names with these prefixes are on tmpfs, where a write may not move a stamp.
    in_memory: list[str]


def leading_out(selection: Selection) -> list[Entry]:
    """Finds the links that may lead out of the folder, judging only by their text.

    Those in a virtual environment are passed over, as they name that computer's own Python.
    """
    entries = selection.listing.entries
    links = [entry for entry in entries.values() if entry.kind == LINK and _may_lead_out(entry)]
    return sorted(
        link
        for link in links
        if not any(f"{folder}/pyvenv.cfg" in entries for folder in folders_above(link.name))
    )


def follow_links(
    selection: Selection, home: Home, is_limited: bool, within: str | None = None
) -> Links:
    """A link that leads nowhere stays as it is: it may name a path that the destination has."""
    follower = _LinkFollower(selection, is_limited, within)
    received = () if selection.side.host else ReceivedLinks(home)
    waiting = [link.name for link in leading_out(selection)]
    paths = [os.path.join(selection.top.path, name) for name in waiting]
    while waiting:
        inner = []
        for name, target in zip(waiting, selection.side.end.targets(paths), strict=True):
            if isinstance(target, Top) and selection.listing.entries[name] not in received:
                inner += follower.follow(name, target)
        waiting, paths = [name for name, _ in inner], [path for _, path in inner]
    return follower.links


class _LinkFollower:
    def __init__(self, selection: Selection, is_limited: bool, within: str | None) -> None:
        self.links = Links({}, {}, {}, [])
        self._selection = selection
        self._entries = selection.listing.entries
        self._is_limited = is_limited
        self._within = within
        # This maps the real path of each copied folder to its name in the copy.
        self._names = {selection.top.path: ""}

    def follow(self, name: str, target: Top) -> list[tuple[str, str]]:
        """Returns the names and the paths of the further links that it brings into the copy."""
        selection, places = self._selection, self._selection.choice.logins
        if target.entry is None or target.entry.kind not in (FILE, FOLDER):
            return []
        if (copy := self._name_in_copy(target.path)) is not None:
            relative = os.path.relpath(f"/{copy}", os.path.dirname(f"/{name}"))
            self._entries[name] = self._entries[name]._replace(detail=relative)
        elif self._within and not below_any(target.path, [self._within]):
            reason = f"it is a link that leads out of the project. Push {target.path} by itself"
            selection.hold_back({name: reason})
        elif places and places.covers(target.path):
            selection.hold_back({name: withheld("a login or a key")})
        elif target.entry.kind == FILE:
            self._entries[name] = target.entry._replace(name=name, origin=target.path)
            self._note_followed(name, target)
        elif selection.rules.leaves_out(name, True):
            del self._entries[name]
            selection.listing.ignored.append(name)
        elif self._encloses(target.path):
            self.links.enclosing[name] = target.path
        else:
            return self._follow_to_folder(name, target)
        return []

    def _follow_to_folder(self, name: str, target: Top) -> list[tuple[str, str]]:
        outer = self._selection
        assert target.entry
        most = MOST_LINKED_ENTRIES if self._is_limited else outer.choice.most_entries
        choice = outer.choice._replace(flags=(), most_entries=most)
        try:
            inner = Selection(outer.side.at(target.path), target, choice)
        except TooManyFiles:
            if not self._is_limited:
                raise
            return self._skip_too_large(name, target)
        except Problem as problem:
            outer.listing.unreadable[name] = str(problem)
            outer.hold_back({name: f"it is a link to {target.path}, which cannot be listed"})
            return []
        entries, ignored = {}, [f"{name}/{each}" for each in inner.listing.ignored]
        for own, entry in inner.listing.entries.items():
            full, is_folder = f"{name}/{own}", entry.kind == FOLDER
            if not outer.rules.leaves_out(full, is_folder):
                entries[full] = entry._replace(name=full, origin=f"{target.path}/{own}")
            elif outer.rules.verdict(full, is_folder) is False:
                ignored.append(full)
        if self._is_limited and sum(x.size for x in entries.values()) > LARGEST_LINKED_BYTES:
            return self._skip_too_large(name, target)
        self._entries[name] = target.entry._replace(name=name)
        self._entries.update(entries)
        outer.listing.ignored.extend(ignored)
        for own, reason in inner.listing.unreadable.items():
            if f"{name}/{own}" in entries or not outer.rules.leaves_out(f"{name}/{own}", False):
                outer.listing.unreadable[f"{name}/{own}"] = reason
        outer.linked[name] = inner
        self._names[target.path] = name
        self._note_followed(name, target)
        further = (f"{name}/{link.name}" for link in leading_out(inner))
        return [(each, entries[each].origin) for each in further if each in entries]

    def _note_followed(self, name: str, target: Top) -> None:
        self.links.followed[name] = target.path
        self.links.in_memory.extend(f"{name}/{each}" if each else name for each in target.in_memory)

    def _skip_too_large(self, name: str, target: Top) -> list[tuple[str, str]]:
        self.links.too_large[name] = target.path
        reason = (
            f"it is a link to {target.path}, which holds over 1 GiB or {MOST_LINKED_ENTRIES:,} "
            "files. Sync that folder by itself, or add --follow-links"
        )
        self._selection.hold_back({name: reason})
        return []

    def _name_in_copy(self, path: str) -> str | None:
        for folder in (path, *folders_above(path), "/"):
            if folder in self._names:
                return os.path.join(self._names[folder], os.path.relpath(path, folder))
        return None

    def _encloses(self, path: str) -> bool:
        """Whether the path holds the source, or the user's home with all its hidden files."""
        inner = [self._selection.top.path]
        inner += [] if self._selection.side.host else [os.path.realpath(os.path.expanduser("~"))]
        return path == "/" or any(below_any(each, [path]) for each in inner)


def _may_lead_out(link: Entry) -> bool:
    # A ".." that follows the name of another link may lead anywhere.
    if os.path.normpath(link.detail) != link.detail.rstrip("/") and ".." in link.detail.split("/"):
        return True
    reached = os.path.normpath(os.path.join(os.path.dirname(link.name), link.detail))
    return reached.split("/")[0] in ("", "..")
