"""The ways in which the guard's archive is run. Each imports only what it needs."""

from __future__ import annotations

import sys

from gpud.guard.host import Host


def main() -> None:
    mode, *words = sys.argv[1:] or ["guard"]
    if mode == "errand":
        from gpud.guard.errands import run_errand

        run_errand(*words)
    elif mode == "command":
        from gpud.guard.command import run_command

        run_command(Host.from_environment(), words)
    elif mode == "job":
        from gpud.guard.jobs.runner import run_job

        run_job(Host.from_environment(), *words)
    elif mode == "off":
        from gpud.guard.host import read_launch
        from gpud.guard.power import Power

        if launch := read_launch(host := Host.from_environment()):
            Power(host, launch).off()
    elif mode == "shutdown":
        from gpud.guard.shutdown import run_shutdown

        run_shutdown(Host.from_environment())
    elif mode == "guard":
        from gpud.guard.service import serve

        serve(Host.from_environment())
