"""Decides which names a sync leaves out. The patterns arrive as regular expressions."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from gpud.vm.sync.entries import folders_above

GITIGNORE, GPUDIGNORE = IGNORE_FILES = (".gitignore", ".gpudignore")


class Scope(NamedTuple):
    """The checks that a walk makes by itself, beyond the patterns that it is given."""

    reads_ignore_files: bool = False  # In a checkout, the walk asks git instead.
    looks_above: bool = False  # With this, a checkout that holds the top folder counts too.
    skips_environments: bool = False  # With this, venv and conda environments are left out.
    only: list[str] | None = None  # If this is set, only these folders are entered.


class Rules:
    """Each rule is an expression and whether it keeps what it matches. The last match wins."""

    def __init__(
        self, flags: Any = (), ignores: Any = None, defaults: Any = (), scope: Any = ()
    ) -> None:
        # These are --exclude and --include, which also match all below a folder.
        self.flags: list[tuple[str, bool]] = list(flags)
        # These come from ignore files, by the folder that holds each.
        self.ignores: dict[str, list[tuple[str, bool]]] = {}
        # These apply to a name that no ignore file mentions.
        self.defaults: list[tuple[str, bool]] = list(defaults)
        self.scope = Scope(*scope)
        self._flags = _compile(self.flags)
        self._defaults = _compile(self.defaults)
        self._ignores: dict[str, list[tuple[re.Pattern[str], bool]]] = {}
        for folder, rules in (ignores or {}).items():
            self.add_ignores(folder, rules)

    def __bool__(self) -> bool:
        return bool(self.flags or self.ignores or self.defaults)

    def as_arguments(self) -> list[Any]:
        return [self.flags, self.ignores, self.defaults, self.scope]

    def with_scope(self, scope: Scope) -> Rules:
        return Rules(self.flags, self.ignores, self.defaults, scope)

    def add_ignores(self, folder: str, rules: list[tuple[str, bool]]) -> None:
        self.ignores[folder] = rules
        self._ignores[folder] = _compile(rules)

    def excludes(self, name: str, is_folder: bool) -> bool:
        """Whether the flags exclude the name. A folder stays if an --include may match in it."""
        path = f"{name}/" if is_folder else name
        for pattern, keeps in self._flags:
            if (keeps and is_folder) or pattern.search(path):
                return not keeps
        return False

    def verdict(self, name: str, is_folder: bool) -> bool | None:
        """Whether the ignore files keep the name itself, or None if they do not mention it."""
        path = f"{name}/" if is_folder else name
        for folder in (*folders_above(name), "") if self._ignores else ():
            below = path[len(folder) + 1 :] if folder else path
            for pattern, keeps in self._ignores.get(folder, ()):
                if pattern.search(below):
                    return keeps
        for pattern, keeps in self._defaults:
            if pattern.search(path):
                return keeps
        return None

    def leaves_out(self, name: str, is_folder: bool) -> bool:
        """Whether any rule leaves out the name or a folder above it."""
        return (
            self.excludes(name, is_folder)
            or self.verdict(name, is_folder) is False
            or any(self.verdict(folder, True) is False for folder in folders_above(name))
        )


def _compile(rules: list[tuple[str, bool]]) -> list[tuple[re.Pattern[str], bool]]:
    return [(re.compile(expression, re.DOTALL), keeps) for expression, keeps in reversed(rules)]
