"""Runs a sync for the daemon in a child process.

A process of its own can have the user's login variables and umask, can be cancelled at any moment,
and gives its memory back when it ends.
"""

import asyncio
import json
import os
import sys
from collections.abc import Mapping

from gpud.sync.model import Options, Report
from gpud.util.wording import some_names

REASONS_GIVEN = 5

users_umask = 0o022  # The daemon's own umask would make the pulled files private.


async def run_sync(
    login: Mapping[str, str], source: str, destination: str, options: Options
) -> Report:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "gpud.sync.worker"),
        umask=users_umask,
        env={**os.environ, **login},
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    # msgspec would refuse the lone surrogates of a name that is not UTF-8, so this uses json.
    request = json.dumps([source, destination, options._asdict()])
    try:
        output, errors = await process.communicate(request.encode())
    finally:
        if process.returncode is None:
            process.terminate()
    if process.returncode:
        last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
        return Report(error=last_line or f"it ended with status {process.returncode}")
    return Report(**json.loads(output))


def left_out(report: Report) -> list[str]:
    """Phrases that name what a sync did not copy, and why."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in sorted(report.skipped.items()):
        by_reason.setdefault(reason, []).append(report.path(name))
    groups = list(by_reason.items())
    told = [f"{some_names(names)}: {reason}" for reason, names in groups[:REASONS_GIVEN]]
    if rest := [name for _, names in groups[REASONS_GIVEN:] for name in names]:
        told.append(some_names(rest))
    # The same files are ignored at each start and stop, so a sync that changes nothing omits them.
    if report.ignored and (report.copied or not report.unchanged):
        told.append(f"what is no part of the project: {some_names(report.ignored)}")
    if links := some_names(f"{name} -> {to}" for name, to in report.outside_links.items()):
        told.append(f"what these links lead to: {links}")
    return told
