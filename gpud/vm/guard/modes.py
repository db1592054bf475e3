"""The ways in which the guard's archive is run. Each imports only what it needs."""

from __future__ import annotations

import sys

from gpud.vm.common.host import Host


def main() -> None:
    mode, *words = sys.argv[1:] or ["guard"]
    if mode == "errand":  # This runs a `ChildTask`. A guard being replaced still uses this word.
        from gpud.vm.guard.child_tasks import run_child_task

        run_child_task(*words)
    elif mode == "command":
        from gpud.vm.guard.command import run_command

        run_command(Host.from_environment(), words)
    elif mode == "job":
        from gpud.vm.jobs.runner import run_job

        run_job(Host.from_environment(), *words)
    elif mode == "off":
        from gpud.vm.common.host import read_launch
        from gpud.vm.common.power import Power

        if launch := read_launch(host := Host.from_environment()):
            Power(host, launch).off()
    elif mode == "save_scratch":
        from gpud.vm.guard.scratch.last_save import save_for_image

        save_for_image(Host.from_environment())
    elif mode == "shutdown":
        from gpud.vm.guard.stop.shutdown import run_shutdown

        run_shutdown(Host.from_environment())
    elif mode == "guard":
        from gpud.vm.guard.service import serve

        serve(Host.from_environment())
