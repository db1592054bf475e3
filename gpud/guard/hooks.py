"""Runs one of the user's commands as the login user, for a bounded time. Runs in a child."""

from __future__ import annotations

import os
import pwd
import subprocess
import threading
from typing import Sequence

from gpud.guard.host import Host
from gpud.guard.programs import kill_group

KEPT_OUTPUT_BYTES = 200


def run_hook(
    host: Host,
    command: str,
    user: str,
    timeout_s: float,
    variables: dict[str, str],
    is_own: bool = False,
) -> None:
    """Raises OSError if it fails. What it leaves running in its group is ended with it.

    A command of gpud's own is POSIX sh, and is kept from the user's shell and profile.
    """
    shell, environment = ["/bin/sh", "-c"], dict(os.environ)
    if not host.contained:
        environment = become(user)
        if not is_own:
            is_csh = environment["SHELL"].endswith("csh")  # It takes -l only by itself.
            shell = [environment["SHELL"], "-c" if is_csh else "-lc"]
    home = environment.get("HOME") or os.path.expanduser("~")
    hook = subprocess.Popen(
        [*shell, command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=home if os.path.isdir(home) else "/",
        env={**environment, **variables},
        start_new_session=True,
    )
    output = b""

    def keep_the_end() -> None:
        nonlocal output
        while hook.stdout and (more := os.read(hook.stdout.fileno(), 65536)):
            output = (output + more)[-KEPT_OUTPUT_BYTES:]

    reader = threading.Thread(target=keep_the_end, daemon=True)
    reader.start()
    try:
        status = hook.wait(timeout_s)
    except subprocess.TimeoutExpired:
        raise OSError(f"it was ended after {timeout_s:.3g} seconds") from None
    finally:
        kill_group(hook)
    if status:
        reader.join(1)
        last_lines = output.decode(errors="replace").strip().splitlines()[-1:]
        raise OSError(": ".join([f"status {status}", *last_lines]))


def become(user: str, more_groups: Sequence[int] = ()) -> dict[str, str]:
    """Gives the user's variables. With no such user, nothing runs as root instead."""
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise OSError(f'there is no user "{user}"') from None
    os.setgroups([*os.getgrouplist(user, account.pw_gid), *more_groups])
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    shell = account.pw_shell or "/bin/sh"
    environment = {"HOME": account.pw_dir, "USER": user, "LOGNAME": user, "SHELL": shell}
    return {**environment, "PATH": "/usr/local/bin:/usr/bin:/bin"}
