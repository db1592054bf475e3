"""Does what the daemon asks of the inventory. `gpud.remote.inventory_messages` has the meanings."""

from __future__ import annotations

import os
import pwd
from typing import Any

from gpud.vm.common.host import Host
from gpud.vm.guard.inventory.baseline import Baseline, Span, is_within, now_ns, read_baseline
from gpud.vm.guard.inventory.listing import Listing, clear_outgoing
from gpud.vm.guard.inventory.walk import NewFile, new_files, tops_of
from gpud.vm.jobs.files import USERS_FOLDER, JobFiles


def grant(host: Host, user: str, message: dict[str, Any]) -> dict[str, Any]:
    """Gives the fields of the reply. Raises OSError with the cause."""
    wish, machine = message["wish"], message["machine"]
    baseline = read_baseline(host, machine)
    if wish == "begin" and baseline is None:
        Baseline(machine, now_ns(), []).save(host)
    elif baseline is None:
        if wish in ("list", "gather"):
            raise OSError("it has no record of when it was set up")
    elif wish == "expect":
        _expect(host, _home_of(host, user), baseline, message["paths"])
    elif wish == "close":
        _close(host, baseline)
    elif wish == "settle":
        _delete_safe_files(host, _home_of(host, user), baseline, message)
        baseline.moved_to(message["until_ns"]).save(host)
        clear_outgoing(host)
    elif wish in ("list", "gather"):
        return _list(host, _home_of(host, user), baseline, message)
    return {}


def _expect(host: Host, home: str, baseline: Baseline, paths: list[str]) -> None:
    """A copy may rename a user's file that is in its way, so a folder that has any gets no span."""
    folders = [os.path.realpath(f"{home}/{path}") for path in paths]
    clean = [x for x in folders if next(new_files(host, home, baseline, x), None) is None]
    since_ns = now_ns()
    baseline._replace(spans=baseline.spans + [Span(x, since_ns, None) for x in clean]).save(host)


def _delete_safe_files(host: Host, home: str, baseline: Baseline, message: dict[str, Any]) -> None:
    for folder in message["paths"]:
        for path, status in new_files(host, home, baseline, os.path.realpath(f"{home}/{folder}")):
            if status.st_ctime_ns < message["until_ns"]:
                os.unlink(path)


def _close(host: Host, baseline: Baseline) -> Baseline:
    if any(span.until_ns is None for span in baseline.spans):
        baseline = baseline.closed(now_ns())
        baseline.save(host)
    return baseline


def _list(host: Host, home: str, baseline: Baseline, message: dict[str, Any]) -> dict[str, Any]:
    is_gathering, job = message["wish"] == "gather", message["job"]
    if is_gathering:
        baseline = _close(host, baseline)
    taken_ns = now_ns()
    if taken_ns < baseline.until_ns:
        raise OSError("its clock has been set back")
    if message["discards"]:
        folder = os.path.realpath(f"{home}/{USERS_FOLDER}/{job}")
        own = Span(folder, 0, JobFiles(host, job).last_written_ns() + 1)
        baseline = baseline._replace(spans=[*baseline.spans, own])
    outputs = [os.path.realpath(f"{home}/{path}") for path in message["paths"]]

    def is_pulled(file: NewFile) -> bool:
        inside = (file.path[len(each) :] for each in outputs if is_within(file.path, each))
        return any("/.git/" not in f"{name.lower()}/" for name in inside)

    found = (file for top in tops_of(host) for file in new_files(host, home, baseline, top))
    listing = Listing(host, home, (file for file in found if not is_pulled(file)))
    gathered = listing.gather(job) if is_gathering else None
    return {"files": listing.summary(), "taken_ns": taken_ns, "gathered": gathered}


def _home_of(host: Host, user: str) -> str:
    home = os.path.expanduser("~") if host.contained else pwd.getpwnam(user).pw_dir
    return os.path.realpath(home)
