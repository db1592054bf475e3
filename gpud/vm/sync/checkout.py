"""Asks git which names a checkout ignores."""

from __future__ import annotations

import os
from typing import Iterable

from gpud.vm.sync.entries import Problem, folders_above

GIT_TIMEOUT_S = 120
# A checkout's own settings can name programs for git to run, and may have come from anyone.
_NO_PROGRAMS = ("-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
_NO_FETCHING = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}


def checkout_above(path: str) -> str | None:
    """Returns the nearest folder above the path that holds a .git."""
    while path != "/" and os.path.basename(path) != ".git":
        path = os.path.dirname(path)
        if os.path.lexists(f"{path}/.git"):
            return path
    return None


class Checkout:
    """One git checkout. Names are relative to `top`, which may be above or below its root."""

    def __init__(self, root: str, top: str) -> None:
        self._root = root
        self._top = top.rstrip("/")
        self._start = len(root.rstrip("/")) + 1
        within = f"{self._top}/"[self._start :] or "."
        files = self._git("ls-files", "-z", "--cached", "--", f":(literal){within}")
        folders = {each.rpartition("/")[0] for each in files}
        self._tracked = {*files, *folders, *(up for each in folders for up in folders_above(each))}

    def tracks(self, name: str) -> bool:
        """Whether git tracks the file, or anything in the folder."""
        return self._path(name).rstrip("/") in self._tracked

    def matching(self, names: Iterable[str]) -> set[str]:
        """Returns the names that an ignore pattern covers, whether or not they are tracked."""
        # Without the dot, git would read a leading colon as the start of an option.
        asked = {f"./{self._path(name)}": name for name in names}
        if not asked:
            return set()
        # With its index, git would go through every tracked file for each name.
        found = self._git("check-ignore", "--no-index", "-z", "--stdin", given="\0".join(asked))
        return {asked[each] for each in found}

    def _path(self, name: str) -> str:
        return f"{self._top}/{name}"[self._start :]

    def _git(self, *arguments: str, given: str = "") -> list[str]:
        words = ("--git-dir=.git", "--work-tree=.", *_NO_PROGRAMS, *arguments)
        status, output, stderr = _run_git(self._root, words, given)
        if status not in (0, 1):  # check-ignore ends with 1 when nothing matches.
            raise Problem(
                f"git cannot read the checkout {self._root}: {stderr}. "
                "Repair it, or list it in a .gpudignore above it"
            )
        return output.split("\0")[:-1]


class Checkouts:
    """Finds each folder's checkout. A submodule or a nested repository answers for itself."""

    def __init__(self, top: str, looks_above: bool) -> None:
        self._top = top
        self._looks_above = looks_above
        self._by_folder: dict[str, Checkout | None] = {}

    def of(self, folder: str) -> Checkout | None:
        if folder not in self._by_folder:
            self._by_folder[folder] = self._find(folder)
        return self._by_folder[folder]

    def ignored(self, names: Iterable[str]) -> set[str]:
        """Returns the names that git ignores. A folder that does not exist needs a final slash."""
        untracked: dict[Checkout, list[str]] = {}
        for name in names:
            checkout = self.of(name.rstrip("/").rpartition("/")[0])
            if checkout and not checkout.tracks(name):
                untracked.setdefault(checkout, []).append(name)
        return {name for checkout, asked in untracked.items() for name in checkout.matching(asked)}

    def _find(self, folder: str) -> Checkout | None:
        path = os.path.join(self._top, folder) if folder else self._top
        if os.path.lexists(f"{path}/.git"):
            try:
                return self._open(path)
            except FileNotFoundError:
                return None  # git is not installed, so the walk reads the .gitignore files.
        if folder:
            # git refuses a name behind a link.
            is_behind_link = any(
                os.path.islink(f"{self._top}/{each}") for each in (folder, *folders_above(folder))
            )
            return None if is_behind_link else self.of(folder.rpartition("/")[0])
        root = checkout_above(path) if self._looks_above else None
        try:
            return self._open(root) if root else None
        except FileNotFoundError:
            raise Problem(
                f"{path} is in the checkout {root}, and only git can tell what that ignores. "
                "Install git"
            ) from None

    def _open(self, root: str) -> Checkout | None:
        """Returns None if .git is not a repository, as in a copy of a worktree."""
        status, _, _ = _run_git(root, ("rev-parse", "--resolve-git-dir", ".git"))
        return None if status else Checkout(root, self._top)


def _run_git(folder: str, arguments: Iterable[str], given: str = "") -> tuple[int, str, str]:
    import subprocess

    # Inside a hook, variables such as GIT_INDEX_FILE point at another repository.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("GIT_") or name.startswith("GIT_CONFIG")
    }
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env={**environment, **_NO_FETCHING},
            input=os.fsencode(given),
            capture_output=True,
            timeout=GIT_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        raise Problem(f"git gave no answer about {folder} in {GIT_TIMEOUT_S} s") from None
    stderr = " ".join(done.stderr.decode(errors="replace").split())[:300].rstrip(".")
    return done.returncode, os.fsdecode(done.stdout), stderr
