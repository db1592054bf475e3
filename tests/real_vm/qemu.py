"""One run of QEMU, from power-on to power-off, and the two ways into it that are no login."""

import base64
import json
import re
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.real_vm.image import INITRD, KERNEL

RELAY_ADDRESS = "10.0.2.100"  # The guest reaches nothing but the forwarded ports of this address.
_RELAY = "socat -lf /dev/null -t 0.1 - TCP:127.0.0.1"
_KERNEL_OPTIONS = (
    "rw console=ttyS0 quiet no_timer_check tsc=reliable mitigations=off cryptomgr.notests "
    "init_on_alloc=0 audit=0 nowatchdog systemd.gpt_auto=0"
)
# QEMU is killed when the thread that started it ends, so that thread lasts as long as the tests.
_PARENT = ThreadPoolExecutor(1)


def _clock_option():
    """The guest's counter is this computer's. On a busy one the guest measures its rate wrongly."""
    bogomips = re.search(r"bogomips\s*: ([\d.]+)", Path("/proc/cpuinfo").read_text())[1]
    return f"tsc_early_khz={float(bogomips) * 500:.0f}"  # Linux gives twice the rate in MHz.


class Qemu:
    def __init__(self, folder, *, address, ports, drives, firmware, kernel_options):
        """`ports` maps the guest's loopback ports to this computer's. `drives` are by serial."""
        self.folder = folder
        self._agent_lock = threading.Lock()
        network = ["user,id=net,restrict=on,ipv6=off"]
        network += [f"hostfwd=tcp:{address}:22-10.0.2.15:22"] if address else []
        network += [
            f"guestfwd=tcp:{RELAY_ADDRESS}:{inside}-cmd:{_RELAY}:{outside}"
            for inside, outside in ports.items()
        ]
        relays = [f"guest.relay={port}" for port in ports]
        command = [
            *("setpriv", "--pdeathsig=KILL", "qemu-system-x86_64", "-accel", "tcg,tb-size=512"),
            *("-machine", "q35", "-smp", "1", "-m", "1536", "-nodefaults", "-display", "none"),
            *("-kernel", KERNEL, "-initrd", INITRD, *firmware),
            *("-append", " ".join([_KERNEL_OPTIONS, _clock_option(), *relays, *kernel_options])),
            *("-serial", f"file:{folder}/console", "-serial", f"file:{folder}/journal"),
            *("-qmp", f"unix:{folder}/qmp,server=on,wait=off", "-device", "virtio-rng-pci"),
            *("-netdev", ",".join(network), "-device", "virtio-net-pci,netdev=net,romfile="),
            *("-chardev", f"socket,id=agent,path={folder}/agent,server=on,wait=off"),
            *("-device", "virtio-serial"),
            *("-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0"),
        ]
        for serial, file in drives.items():
            form = "qcow2" if file.suffix == ".qcow2" else "raw"
            command += ["-drive", f"if=none,id={serial},cache=unsafe,format={form},file={file}"]
            command += ["-device", f"virtio-blk-pci,drive={serial},serial={serial}"]
        self._process = _PARENT.submit(subprocess.Popen, command, stdin=subprocess.DEVNULL).result()

    @property
    def is_off(self):
        status = self._process.poll()
        assert not status, f"QEMU failed with status {status}"
        return status == 0

    def kill(self):
        self._process.kill()
        self._process.wait()

    def control(self, command, **arguments):
        """One of QEMU's own commands, as from the hypervisor."""
        return self._call("qmp", ("qmp_capabilities", {}), (command, arguments))

    def run(self, script):
        """Runs it as root through the guest's agent, which is a system service."""
        words = {"path": "/bin/sh", "arg": ["-c", script], "capture-output": True}
        started = self._ask_agent("guest-exec", words)
        while not (status := self._ask_agent("guest-exec-status", started))["exited"]:
            time.sleep(0.3)
        out, err = (base64.b64decode(status.get(f"{x}-data", "")).decode() for x in ("out", "err"))
        return subprocess.CompletedProcess(script, status.get("exitcode", -1), out, err)

    def _ask_agent(self, command, arguments):
        with self._agent_lock:
            return self._call("agent", (command, arguments))

    def _call(self, socket_name, *commands):
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(120)
            link.connect(str(self.folder / socket_name))
            with link.makefile("rb") as lines:
                for name, arguments in commands:
                    link.sendall(json.dumps({"execute": name, "arguments": arguments}).encode())
                    reply = next(
                        x for x in map(json.loads, lines) if x.keys() & {"return", "error"}
                    )
                    assert "return" in reply, reply
        return reply["return"]
