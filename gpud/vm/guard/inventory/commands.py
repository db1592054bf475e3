"""Carries out inventory requests, which `gpud.remote.inventory_messages` describes."""

from __future__ import annotations

import os
import pwd
from typing import Any

from gpud.vm.common.host import USERS_FOLDER, Host
from gpud.vm.guard.inventory.baseline import (
    NEXT_BASELINE,
    Baseline,
    Span,
    is_within,
    now_ns,
    read_baseline,
)
from gpud.vm.guard.inventory.birth_time import birth_ns
from gpud.vm.guard.inventory.new_files import NewFiles, clear_outgoing
from gpud.vm.guard.inventory.walk import NewFile, Walk, tops_of
from gpud.vm.jobs.files import JobFiles


def answer(host: Host, user: str, message: dict[str, Any]) -> dict[str, Any]:
    """Gives the fields of the reply. Raises OSError with the cause."""
    action, machine = message["action"], message["machine"]
    baseline = read_baseline(host, machine)
    if action == "check_job":
        return {"was_visited": not _has_only_jobs_files(host, _home_of(host, user), message)}
    if action == "begin" and baseline is None:
        Baseline(machine, now_ns(), []).save(host)
    elif baseline is None:
        if action in ("list", "gather"):
            raise OSError("it has no record of when it was set up")
    elif action == "expect":
        _expect(host, _home_of(host, user), baseline, message["paths"])
    elif action == "close":
        _close(host, baseline)
    elif action == "settle":
        _settle(host, _home_of(host, user), baseline, message)
    elif action in ("list", "gather"):
        return _list(host, _home_of(host, user), baseline, message)
    return {}


def _expect(host: Host, home: str, baseline: Baseline, paths: list[str]) -> None:
    """Opens a span for each folder with no new files. In any other, a copy may rename one."""
    folders = [os.path.realpath(f"{home}/{path}") for path in paths]
    clean = [x for x in folders if not any(Walk(host, home, baseline, x).files())]
    since_ns = now_ns()
    baseline._replace(spans=baseline.spans + [Span(x, since_ns, None) for x in clean]).save(host)


def _settle(host: Host, home: str, baseline: Baseline, message: dict[str, Any]) -> None:
    gathered = read_baseline(host, baseline.machine, NEXT_BASELINE)
    if gathered is None or gathered.until_ns != message["until_ns"]:
        return  # A later listing has replaced that one, so its files stay new.
    settled = baseline.moved_to(gathered.until_ns, gathered.listed)
    for folder in (os.path.realpath(f"{home}/{path}") for path in message["paths"]):
        before, after = (
            {x.path for x in Walk(host, home, b, folder).files()} for b in (baseline, settled)
        )
        for path in before - after:
            os.unlink(path)
    settled.save(host)
    clear_outgoing(host)


def _close(host: Host, baseline: Baseline) -> Baseline:
    if any(span.until_ns is None for span in baseline.spans):
        baseline = baseline.closed(now_ns())
        baseline.save(host)
    return baseline


def _list(host: Host, home: str, baseline: Baseline, message: dict[str, Any]) -> dict[str, Any]:
    is_gathering, job = message["action"] == "gather", message["job"]
    if is_gathering:
        baseline = _close(host, baseline)
    taken_ns = now_ns()
    if taken_ns < max(baseline.set_up_ns, baseline.until_ns):
        raise OSError("its clock has been set back")
    discarded = _JobFolder(host, home, job) if message["discards"] else None
    outputs = [os.path.realpath(f"{home}/{path}") for path in message["paths"]]

    def is_wanted(file: NewFile) -> bool:
        if discarded and discarded.is_jobs_own(file.path, file.status.st_ctime_ns):
            return False
        inside = (file.path[len(each) :] for each in outputs if is_within(file.path, each))
        return all("/.git/" in f"{name.lower()}/" for name in inside)  # No pull takes a .git.

    walks = [Walk(host, home, baseline, top) for top in tops_of(host)]
    found = (file for walk in walks for file in walk.files_and_link_targets())
    new_files = NewFiles(host, home, filter(is_wanted, found))
    gathered = new_files.gather(job) if is_gathering else None
    if is_gathering and new_files.is_small:
        listed = (inode for walk in walks for inode in walk.listed)
        baseline.moved_to(taken_ns, listed).save(host, NEXT_BASELINE)
    return {
        "files": new_files.summary(),
        "taken_ns": taken_ns,
        "gathered": gathered,
        "was_visited": discarded is not None and not discarded.times_alone,
    }


class _JobFolder:
    """Tells the files that a job wrote in its folder from any others there."""

    def __init__(self, host: Host, home: str, job: str) -> None:
        self.path = os.path.realpath(f"{home}/{USERS_FOLDER}/{job}")
        self.times_alone = JobFiles(host, job).times_alone()
        self._born_ns = birth_ns(self.path)

    def has_older_folder(self) -> bool:
        """This looks in caches and packages too, as what was moved there may be someone's own."""
        folders = (each for each, _, _ in os.walk(self.path))
        return any((birth_ns(each) or 0) < (self._born_ns or 0) for each in folders)

    def is_jobs_own(self, path: str, changed_ns: int) -> bool:
        """A file that is older than the folder was only moved there, and may be the only copy."""
        if not (self._born_ns and is_within(path, self.path)):
            return False
        was_alone = any(since <= changed_ns < until for since, until in self.times_alone)
        return was_alone and (birth_ns(path) or 0) >= self._born_ns


def _has_only_jobs_files(host: Host, home: str, message: dict[str, Any]) -> bool:
    """Whether erasing the job's folder would lose only what the job wrote, outputs aside."""
    folder = _JobFolder(host, home, message["job"])
    outputs = [os.path.realpath(f"{home}/{path}") for path in message["paths"]]
    if not folder.times_alone or folder.has_older_folder():
        return False
    # The output check makes hard links after the job's end, which moves a ctime but no mtime.
    return all(
        any(is_within(path, output) for output in outputs)
        or folder.is_jobs_own(path, status.st_ctime_ns)
        or (status.st_nlink > 1 and folder.is_jobs_own(path, status.st_mtime_ns))
        for path, status in Walk(host, home, Baseline("", 0, []), folder.path).files()
    )


def _home_of(host: Host, user: str) -> str:
    home = os.path.expanduser("~") if host.contained else pwd.getpwnam(user).pw_dir
    return os.path.realpath(home)
