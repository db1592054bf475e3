"""Calls systemd without `daemon-reload`, which can cut containers off from their GPUs."""

from __future__ import annotations

from contextlib import suppress

from gpud.vm.common.host import Host
from gpud.vm.common.programs import NoAnswer, Program

TIMEOUT_S = 30
_MANAGER = "org.freedesktop.systemd1 /org/freedesktop/systemd1 org.freedesktop.systemd1.Manager"


def start_transient_unit(host: Host, name: str, mode: str, *properties: list[str]) -> None:
    """Starts a unit. Each property is its name, D-Bus type and value, as busctl takes them."""
    call = ["--", "call", *_MANAGER.split(), "StartTransientUnit", "ssa(sv)a(sa(sv))", name, mode]
    call += [str(len(properties)), *(word for each in properties for word in each), "0"]
    run_tool(host, "/usr/bin/busctl", *call)


def ask_systemctl(host: Host, *words: str) -> list[str]:
    """Runs systemctl, and gives the first word of each line that it prints."""
    with suppress(NoAnswer):
        _, output = Program(host.path("/usr/bin/systemctl"), TIMEOUT_S).run(*words)
        return [line.split()[0] for line in output.splitlines() if line.strip()]
    return []


def list_units(host: Host, *choice: str) -> list[str]:
    return ask_systemctl(host, "list-units", "--plain", "--no-legend", *choice)


def run_tool(
    host: Host, path: str, *words: str, timeout_s: float = TIMEOUT_S, highest_status: int = 0
) -> str:
    """Gives a system program's output, or raises OSError with the cause."""
    name = path.rpartition("/")[2]
    try:
        status, output = Program(host.path(path), timeout_s).run(*words)
    except NoAnswer as error:
        raise OSError(f"{name} {error}") from None
    if not 0 <= status <= highest_status:
        raise OSError(f"{name} failed: {output.strip()[-300:]}")
    return output
