"""Carries out inventory requests, which `gpud.remote.inventory_messages` describes."""

from __future__ import annotations

import os
import pwd
from typing import Any

from gpud.vm.common.host import USERS_FOLDER, Host
from gpud.vm.guard.inventory.baseline import Baseline, Span, is_within, now_ns, read_baseline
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
        _delete_safe_files(host, _home_of(host, user), baseline, message)
        baseline.moved_to(message["until_ns"]).save(host)
        clear_outgoing(host)
    elif action in ("list", "gather"):
        return _list(host, _home_of(host, user), baseline, message)
    return {}


def _expect(host: Host, home: str, baseline: Baseline, paths: list[str]) -> None:
    """Opens a span for each folder with no new files. In any other, a copy may rename one."""
    folders = [os.path.realpath(f"{home}/{path}") for path in paths]
    clean = [x for x in folders if not any(Walk(host, home, baseline, x).files())]
    since_ns = now_ns()
    baseline._replace(spans=baseline.spans + [Span(x, since_ns, None) for x in clean]).save(host)


def _delete_safe_files(host: Host, home: str, baseline: Baseline, message: dict[str, Any]) -> None:
    for folder in message["paths"]:
        walk = Walk(host, home, baseline, os.path.realpath(f"{home}/{folder}"))
        for path, status in walk.files():
            if status.st_ctime_ns < message["until_ns"]:
                os.unlink(path)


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
    if taken_ns < baseline.until_ns:
        raise OSError("its clock has been set back")
    own = _spans_of_job(host, home, job) if message["discards"] else []
    baseline = baseline._replace(spans=baseline.spans + own)
    outputs = [os.path.realpath(f"{home}/{path}") for path in message["paths"]]

    def is_pulled(file: NewFile) -> bool:
        inside = (file.path[len(each) :] for each in outputs if is_within(file.path, each))
        return any("/.git/" not in f"{name.lower()}/" for name in inside)

    walks = (Walk(host, home, baseline, top) for top in tops_of(host))
    found = (file for walk in walks for file in walk.files_and_link_targets())
    new_files = NewFiles(host, home, (file for file in found if not is_pulled(file)))
    gathered = new_files.gather(job) if is_gathering else None
    return {
        "files": new_files.summary(),
        "taken_ns": taken_ns,
        "gathered": gathered,
        "was_visited": message["discards"] and not own,
    }


def _spans_of_job(host: Host, home: str, job: str) -> list[Span]:
    """The times at which only the job can have written to its folder."""
    folder = os.path.realpath(f"{home}/{USERS_FOLDER}/{job}")
    return [Span(folder, *times) for times in JobFiles(host, job).times_alone()]


def _has_only_jobs_files(host: Host, home: str, message: dict[str, Any]) -> bool:
    """Whether erasing the job's folder would lose only what the job wrote, outputs aside."""
    own = Baseline("", 0, _spans_of_job(host, home, message["job"]))
    outputs = [os.path.realpath(f"{home}/{path}") for path in message["paths"]]
    # The output check makes hard links after the job's end, which moves a ctime but no mtime.
    return bool(own.spans) and all(
        any(is_within(path, output) for output in outputs)
        or (status.st_nlink > 1 and own.covers(path, status.st_mtime_ns))
        for path, status in Walk(host, home, own, own.spans[0].folder).files()
    )


def _home_of(host: Host, user: str) -> str:
    home = os.path.expanduser("~") if host.contained else pwd.getpwnam(user).pw_dir
    return os.path.realpath(home)
