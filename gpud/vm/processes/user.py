"""Turns a child of the guard into an ordinary process of the login user."""

from __future__ import annotations

import os
import pwd
from contextlib import suppress
from typing import Sequence

from gpud.vm.common.host import Host


def become(user: str, more_groups: Sequence[int] = ()) -> dict[str, str]:
    """Becomes the user and gives their variables. A missing user raises, so root runs nothing."""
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


def reset_oom_score(host: Host) -> None:
    """Drops the guard's protection from the OOM killer, which a user's command must not inherit."""
    if not host.root:
        with suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
            score.write("0")
