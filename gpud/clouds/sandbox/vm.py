"""The process that is a VM, from boot to power-off. `power.power_on` starts it."""

import asyncio
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

from gpud.util.startup import quick_imports

with quick_imports():
    import asyncssh

from gpud.clouds.sandbox import disk
from gpud.clouds.sandbox.init import Init
from gpud.clouds.sandbox.power import VM_COMMAND
from gpud.clouds.sandbox.processes import end_processes
from gpud.clouds.sandbox.sshd import serve_ssh
from gpud.clouds.sandbox.state import Boot, State, VmRecord, erase
from gpud.util.files import write_atomically

BOOT_TIMEOUT_S = 60
GRACE_S = 2  # between asking its programs to end and killing them
_CHECK_S = 0.5


class Vm:
    def __init__(self, state: State, record: VmRecord, boot: Boot, listener: socket.socket) -> None:
        self._listener = listener
        self._state = state
        self._record = record
        self._boot = boot
        self._root = state.root(record.disk_id)

    async def run(self) -> None:
        try:
            disk.prepare_boot(self._root, self._record, self._boot)
            init = Init(self._root, disk.login_environment(self._root, self._record, self._boot))
            # Handlers also keep the VM's programs from inheriting a signal that was ignored.
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
                asyncio.get_running_loop().add_signal_handler(number, init.power_off_asked.set)
            await self._serve(init)
            if init.wants_reboot:
                self._reboot(init)
            with suppress(FileNotFoundError):
                self._note_guest_power_off()
        finally:
            end_processes(self._root, os.getpid(), GRACE_S)
            disk.lose_what_a_stop_erases(self._root, self._record, self._boot)
        init.reap()

    async def _serve(self, init: Init) -> None:
        host_key = self._host_key()
        os.umask(0o022)  # a VM's usual one, and not the daemon's
        os.chdir(self._root / disk.HOME)  # where SFTP's relative paths start
        script = self._state.path(self._record.id) / "boot.sh"
        if script.exists():
            booting = init.spawn_service("boot", ["/bin/sh", "-c", script.read_text()])
            await asyncio.wait_for(booting.wait(), BOOT_TIMEOUT_S)
        else:
            self._print_host_key(host_key)
        server = await serve_ssh(self._listener.dup(), init, host_key, self._public_keys)
        self._note_ready(self._listener.getsockname()[1])
        while not init.power_off_asked.is_set() and self._is_wanted():
            with suppress(TimeoutError):
                await asyncio.wait_for(init.power_off_asked.wait(), _CHECK_S)
        server.close()

    def _reboot(self, init: Init) -> None:
        """Starts afresh as the same process, keeping its port and scratch, unless it must stop."""
        end_processes(self._root, os.getpid(), GRACE_S)
        init.reap()
        if self._is_wanted():
            erase(self._boot.tmp)
            self._listener.set_inheritable(True)
            arguments = self._state.folder, self._record.id, self._boot.id, self._listener.fileno()
            os.chdir("/")
            os.execv(sys.executable, [*VM_COMMAND, *map(str, arguments)])

    def _host_key(self) -> asyncssh.SSHKey:
        """The private half is kept off the disk, so that no image carries it."""
        path = self._state.path(self._record.id) / "host_key"
        if not path.exists():
            new = asyncssh.generate_private_key("ssh-ed25519")
            write_atomically(path, new.export_private_key())
        key = asyncssh.read_private_key(path)
        key.write_public_key(self._root / "etc/ssh/ssh_host_ed25519_key.pub")
        return key

    def _print_host_key(self, key: asyncssh.SSHKey) -> None:
        """Prints the host key as cloud-init does, for a VM with no gpud boot script."""
        edge = "-----{} SSH HOST KEY KEYS-----\n"
        with (self._root / disk.CONSOLE).open("a") as console:
            public_key = key.export_public_key().decode()
            console.write(edge.format("BEGIN") + public_key + edge.format("END"))

    def _public_keys(self) -> list[str]:
        record = self._state.read(VmRecord, self._record.id) or self._record
        keys = [key for key, until in record.let_in_until.items() if time.time() < until]
        with suppress(OSError):
            authorized = self._root / disk.HOME / ".ssh/authorized_keys"
            keys += authorized.read_text(errors="replace").splitlines()
        return [record.public_key, *keys]

    def _is_wanted(self) -> bool:
        """Turns false once the VM's files are deleted, or a stop's signal never came."""
        record = self._state.read(VmRecord, self._record.id)
        has_files = (self._root / disk.INIT_PIPE).exists()
        return record is not None and record.cause is None and has_files

    def _note_ready(self, port: int) -> None:
        with self._state.locked(self._record.id):
            record = self._state.read(VmRecord, self._record.id)
            if record and record.boot:
                record.port, record.boot.ready = port, True
                self._state.write(record)

    def _note_guest_power_off(self) -> None:
        if not (self._root / disk.INIT_PIPE).exists():
            return  # writing would put back a folder that is being deleted
        with self._state.locked(self._record.id):
            record = self._state.read(VmRecord, self._record.id)
            if record and record.boot and record.cause is None:
                record.cause, record.boot.stop_asked_at = "guest", time.time()
                self._state.write(record)


def _listen(avoiding: int) -> socket.socket:
    """Listens on a port other than the last, as a real VM gets a new address at each start."""
    listener = socket.create_server(("127.0.0.1", 0))
    if listener.getsockname()[1] != avoiding:
        return listener
    with listener:
        return socket.create_server(("127.0.0.1", 0))


def main(folder: str, vm_id: str, boot_id: str, kept_listener: str = "") -> None:
    state = State(Path(folder))
    with state.locked(vm_id):
        record = state.read(VmRecord, vm_id)
    if record and record.boot and record.boot.id == boot_id and record.cause is None:
        if kept_listener:
            listener = socket.socket(fileno=int(kept_listener))
        else:
            listener = _listen(avoiding=record.port)
        asyncio.new_event_loop().run_until_complete(Vm(state, record, record.boot, listener).run())
        os._exit(0)  # its connections end with it, as when power goes


if __name__ == "__main__":
    main(*sys.argv[1:])
