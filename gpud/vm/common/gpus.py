"""What nvidia-smi says of the GPUs. A value that cannot be read is None, never zero."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from gpud.vm.common.host import Host
from gpud.vm.common.programs import NoAnswer, Program

QUERY_TIMEOUT_S = 10
GPU_QUERY = "--query-gpu=index,uuid,name,utilization.gpu,memory.used,memory.total,power.draw"
CLIENT_QUERY = "--query-compute-apps=gpu_uuid,pid,process_name,used_memory"
FORMAT = "--format=csv,noheader,nounits"
# Any program's GPU context takes more than this, so use below it is the driver's own.
OCCUPIED_MIB = 32


class Client(NamedTuple):
    """A process that has a GPU open."""

    pid: int
    name: str
    memory_mib: float | None = None


class Gpu(NamedTuple):
    number: int
    name: str
    util_percent: float | None = None
    memory_used_mib: float | None = None
    memory_total_mib: float | None = None
    clients: tuple[Client, ...] | None = None  # This is None if they cannot be listed.
    power_w: float | None = None
    driver_version: str | None = None

    @property
    def processes(self) -> list[Client]:
        """The GPU's clients, with the largest user of memory first."""
        return sorted(self.clients or (), key=lambda client: -(client.memory_mib or 0))

    @property
    def is_occupied(self) -> bool:
        """Whether a program has the GPU open. Unreadable memory use counts as yes."""
        used = self.memory_used_mib
        return bool(self.clients) or used is None or used >= OCCUPIED_MIB

    @property
    def is_working(self) -> bool:
        return bool(self.util_percent) and self.is_occupied


class Gpus(NamedTuple):
    each: tuple[Gpu, ...] = ()
    error: str | None = None  # This says why at least one GPU's use is not known.


def _amount(cell: str) -> float | None:
    return float(cell) if re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", cell) else None


def _rows(output: str) -> list[list[str]]:
    return [[cell.strip() for cell in line.split(",")] for line in output.splitlines()]


def _is_gpu(row: list[str]) -> bool:
    return len(row) >= 6 and row[0].isdecimal()


class GpuReader:
    def __init__(self, host: Host, expected: int) -> None:
        self._nvidia_smi = Program(host.path("/usr/bin/nvidia-smi"), QUERY_TIMEOUT_S)
        self._expected = expected

    def read(self) -> Gpus:
        if not self._expected:
            return Gpus()
        try:
            output = self._nvidia_smi.run(GPU_QUERY, FORMAT)[1]
            if "device handle" in output and not any(map(_is_gpu, _rows(output))):
                # One lost GPU can fail the whole query, while the others still answer by number.
                for number in range(self._expected):
                    output += "\n" + self._nvidia_smi.run(f"--id={number}", GPU_QUERY, FORMAT)[1]
        except NoAnswer as error:
            return Gpus(error=f"nvidia-smi {error}")

        rows = _rows(output)
        complaint = next((", ".join(row) for row in rows if any(row) and not _is_gpu(row)), "")
        rows = [row for row in rows if _is_gpu(row)]
        if not rows:
            return Gpus(error=complaint or "nvidia-smi lists no GPU")

        clients = {} if all(row[4] == "0" for row in rows) else self._clients()
        gpus = {}
        for number_text, uuid, name, util, used, total, *power in rows:
            on_it = None if clients is None else tuple(clients.get(uuid, ()))
            amounts = _amount(util), _amount(used), _amount(total)
            number = int(number_text)
            gpus[number] = Gpu(number, name, *amounts, on_it, _amount("".join(power)))
        problems = [
            f"GPU {number} does not report its use"
            for number, gpu in gpus.items()
            if gpu.util_percent is None
        ]
        if len(gpus) < self._expected:
            problems.insert(0, complaint or f"only {len(gpus)} of {self._expected} GPUs answer")
            for number in range(self._expected):
                gpus.setdefault(number, Gpu(number, f"GPU {number}"))
        return Gpus(tuple(sorted(gpus.values())), problems[0] if problems else None)

    def _clients(self) -> dict[str, list[Client]] | None:
        """Lists the processes by each GPU's UUID, or gives None if they cannot be listed."""
        try:
            status, output = self._nvidia_smi.run(CLIENT_QUERY, FORMAT)
        except NoAnswer:
            return None
        clients: dict[str, list[Client]] = {}
        for row in _rows(output):
            if len(row) >= 3 and row[1].isdecimal():
                client = Client(int(row[1]), os.path.basename(row[2]), _amount(row[-1]))
                clients.setdefault(row[0], []).append(client)
        return clients if clients or status == 0 else None
