"""Finds the login name of an adopted VM, and adds SSH keys to any VM."""

import re
from collections.abc import Callable

from gpud.clouds.errors import Invalid
from gpud.clouds.gcp import oslogin, wire
from gpud.clouds.gcp.api import Api
from gpud.clouds.gcp.labels import CHANGE_WAIT_S, LOGIN_NAME, afresh_if_stale
from gpud.clouds.gcp.naming import vm_path
from gpud.clouds.gcp.startup import DEFAULT_USER, USER_KEY
from gpud.clouds.interface import Instance

_KEYS = "ssh-keys"
_MARK = " added-by-gpud"


def login_of(api: Api, vm: wire.Vm) -> str:
    """Guesses the login name: the caller's own if the VM has it, or else the VM's first user."""
    if user := vm.metadata.get(USER_KEY):
        return user
    shared = api.metadata()
    if _has_os_login(api, vm):
        return oslogin.username(api)
    its_own = _users_in(vm.metadata)
    inherited = [] if vm.metadata.is_on("block-project-ssh-keys") else _users_in(shared)
    caller = re.sub(r"[^a-z0-9_-]", "_", api.login.email().partition("@")[0].lower())
    if caller in its_own + inherited:
        return caller
    # Among a whole project's people, no one's home is a better guess than another's.
    return next(iter(its_own or (inherited if len(inherited) == 1 else ())), DEFAULT_USER)


class Keys:
    def __init__(self, api: Api) -> None:
        self._api = api

    def authorize_key(self, instance: Instance, public_key: str) -> None:
        """The key never expires, as Google's agent takes sudo from a user who has no key left."""
        key = " ".join(public_key.split()[:2])
        vm = self._api.get(vm_path(instance.id), wire.Vm)
        if vm.status != "RUNNING":
            raise Invalid(f"{vm.name} takes a new key only while it runs.")
        if not _has_os_login(self._api, vm):
            entry = f"{instance.user}:{key}"

            def with_it(lines: list[str]) -> list[str]:
                is_there = any(line in (entry, entry + _MARK) for line in lines)
                return lines if is_there else [*lines, entry + _MARK]

            _change_keys(self._api, instance.id, with_it)
        elif (user := oslogin.register(self._api, key)) != instance.user:
            raise Invalid(
                f"Under OS Login this Google login is {user}, and {vm.name} is used as "
                f"{instance.user}. Log in to gcloud as that person."
            )


def take_back_keys(api: Api, instance_id: str) -> None:
    _change_keys(api, instance_id, lambda lines: [k for k in lines if not k.endswith(_MARK)])


def _has_os_login(api: Api, vm: wire.Vm) -> bool:
    """A VM's own switch wins over the project's."""
    switches = vm.metadata if vm.metadata.get(oslogin.SWITCH) else api.metadata()
    return switches.is_on(oslogin.SWITCH)


def _users_in(metadata: wire.Metadata) -> list[str]:
    return list(dict.fromkeys(re.findall(rf"(?m)^({LOGIN_NAME}):", metadata.get(_KEYS))))


def _change_keys(api: Api, instance_id: str, change: Callable[[list[str]], list[str]]) -> None:
    path = vm_path(instance_id)

    def attempt() -> None:
        metadata = api.get(path, wire.Vm).metadata
        before = metadata.get(_KEYS).splitlines()
        if (lines := change(before)) == before:
            return
        items = [{"key": e.key, "value": e.value} for e in metadata.items if e.key != _KEYS]
        items += [{"key": _KEYS, "value": "\n".join(lines)}] if lines else []
        body = {"fingerprint": metadata.fingerprint, "items": items}
        api.complete("set_metadata", path, body, CHANGE_WAIT_S)

    afresh_if_stale(attempt)
