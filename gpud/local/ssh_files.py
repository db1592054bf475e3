"""Keeps the generated SSH config in step with the machines."""

import contextlib
import logging
import re

from gpud.home import Home
from gpud.local.own_ssh_config import OwnSshConfig
from gpud.local.ssh_config import generate, long_name
from gpud.machines.handle import MachineHandle
from gpud.machines.links import target_of
from gpud.machines.model import Event, Machine
from gpud.machines.reconciler import Reconciler
from gpud.remote.keys import write_known_hosts
from gpud.util.files import write_if_changed

# The store keeps each machine's login name, as ssh reads it before it can wake the machine.
_USERS = "ssh_users"
_CLASHES = "ssh_clashes"  # The store keeps the name clashes that the user has been told of.
# A login name comes from a cloud or an image, and is checked as an SSH config can run commands.
_LOGIN_NAME = re.compile(r"\w[\w.@-]*", re.ASCII)

log = logging.getLogger(__name__)


class SshFiles:
    def __init__(self, home: Home, reconciler: Reconciler) -> None:
        self._home = home
        self._reconciler = reconciler
        self._store = reconciler.services.store
        self._users = self._store.recall(_USERS, dict[str, str]) or {}
        self._is_behind = False
        self._host_keys: dict[str, tuple[str, ...]] = {}

    def note_change(self, handle: MachineHandle | None = None) -> None:
        """Rewrites the SSH files if need be, at start-up and after each commit of a machine."""
        if handle:
            self._pin(handle.machine)
            if not (self._learn_user(handle) or self._is_behind):
                return
        else:
            self._users = {k: v for k, v in self._users.items() if self._reconciler.get(k)}
            for each in self._reconciler.everything():
                self._learn_user(each)
        try:
            self._store.remember(_USERS, self._users)
            write_ssh_config(self._home, self._reconciler)
            self._is_behind = False
        except Exception as error:  # The commit is already made, so its caller must not fail.
            self._is_behind = True
            log.warning("the SSH config could not be written: %r", error)

    def _pin(self, machine: Machine) -> None:
        """Writes a machine's new host keys at once, as the disk may be full by the first login."""
        if machine.launch.host_keys not in ((), self._host_keys.get(machine.name)):
            with contextlib.suppress(OSError):
                write_host_keys(self._home, self._reconciler)
                self._host_keys[machine.name] = machine.launch.host_keys

    def _learn_user(self, handle: MachineHandle) -> bool:
        """Records the machine's login name, and returns whether its Host entry has changed."""
        name = handle.machine.name
        if handle.is_forgotten:
            return self._users.pop(name, None) is not None
        target = target_of(handle)
        if not target or self._users.get(name) == target.user:
            return False
        if not _LOGIN_NAME.fullmatch(target.user):
            return False
        self._users[name] = target.user
        return True


def write_ssh_config(home: Home, reconciler: Reconciler) -> None:
    store, own = reconciler.services.store, OwnSshConfig(home)
    users = store.recall(_USERS, dict[str, str]) or {}
    clashes = own.clashes(users)
    write_if_changed(home.ssh_config, generate(home, users, clashes).encode())
    if own.is_included:
        earlier = store.recall(_CLASHES, set[str]) or set()
        store.remember(_CLASHES, sorted(clashes))
        for name in sorted(clashes.keys() - earlier):
            told = store.record(name, [Event("alert", clashes[name])], reconciler.services.clock())
            reconciler.services.changed.publish(name, told)


def write_host_keys(home: Home, reconciler: Reconciler) -> None:
    machines = [each.machine for each in reconciler.everything()]
    write_known_hosts(home.known_hosts, {long_name(x.name): x.launch.host_keys for x in machines})
