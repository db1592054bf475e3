"""Runs `gpud sync` for the daemon, in a process of its own."""

import asyncio
import json
import os
import sys
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from gpud.errors import UsageError
from gpud.util.wording import some_names

REASONS_GIVEN = 5
NO_GIT_HOOKS = ("--exclude", ".[gG][iI][tT]")  # which a VM could plant on this computer

users_umask = 0o022  # what is pulled is the user's, and not private as the daemon's own files are


class Entry(Struct, frozen=True):
    path: str
    reason: str = ""


class Kept(Struct, frozen=True):
    """A file that was edited at the destination, and where that version is now."""

    path: str
    kept_as: str


class Synced(Struct, kw_only=True):
    problem: str | None = None  # for people, with the first of `failed` and their causes
    is_misuse: bool = False  # the options do not suit the ends
    copied: list[str] = []
    unchanged: int = 0
    bytes: int = 0
    ignored: list[str] = []
    outside_links: dict[str, str] = {}  # copied only as links, with where they lead
    skipped: list[Entry] = []
    conflicts: list[Entry] = []
    kept: list[Kept] = []
    failed: list[Entry] = []

    def left_out(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for each in self.skipped:
            by_reason.setdefault(each.reason, []).append(each.path)
        groups = list(by_reason.items())
        told = [f"{some_names(names)}: {reason}" for reason, names in groups[:REASONS_GIVEN]]
        if rest := [name for _, names in groups[REASONS_GIVEN:] for name in names]:
            told.append(some_names(rest))
        # Ignored files are the same at each start and stop, so they go with news of a copy.
        if self.ignored and (self.copied or not self.unchanged):
            told.append(f"what is no part of the project: {some_names(self.ignored)}")
        if links := some_names(f"{name} -> {to}" for name, to in self.outside_links.items()):
            told.append(f"what these links lead to: {links}")
        return told


async def run_sync(
    login: Mapping[str, str], source: str, destination: str, flags: Sequence[str]
) -> Synced:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "gpud", "sync", "--yes", "--json", "--no-wake", *flags),
        *("--", source, destination),
        umask=users_umask,
        env={**os.environ, **login},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        output, errors = await process.communicate()
    finally:
        if process.returncode is None:
            process.terminate()
    # Not msgspec's decoder, which refuses the lone surrogates of a name that is not UTF-8.
    synced = msgspec.convert(json.loads(output or "{}"), Synced)
    if process.returncode and not synced.problem:  # It could not begin, so it made no report.
        synced.is_misuse = process.returncode == UsageError.exit_status
        last_words = errors.decode(errors="replace").strip().splitlines()[-1:]
        cause = "".join(last_words).removeprefix("Error: ")
        synced.problem = cause or f"it ended with status {process.returncode}"
    return synced
