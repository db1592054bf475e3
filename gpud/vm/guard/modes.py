"""The ways in which the guard's archive is run. Each imports only what it needs."""

from __future__ import annotations

import sys

from gpud.vm.common.host import Host


def main() -> None:
    mode, *words = sys.argv[1:] or ["guard"]
    host = Host.from_environment()
    if mode == "errand":  # This runs a `ChildTask`. A guard being replaced still uses this word.
        from gpud.vm.guard.child_tasks import run_child_task

        run_child_task(*words)
    elif mode == "command":
        from gpud.vm.guard.command import run_command

        run_command(host, words)
    elif mode == "job":
        from gpud.vm.jobs.runner import run_job

        run_job(host, *words)
    elif mode == "off":
        from gpud.vm.common.host import read_launch
        from gpud.vm.common.power import Power

        if launch := read_launch(host):
            Power(host, launch).off()
    elif mode == "save_scratch":
        from gpud.vm.guard.scratch.last_save import save_for_image

        save_for_image(host)
    elif mode == "shutdown":
        from gpud.vm.guard.stop.shutdown import run_shutdown

        run_shutdown(host)
    elif mode == "guard":
        from gpud.vm.guard.service import serve

        serve(host)
