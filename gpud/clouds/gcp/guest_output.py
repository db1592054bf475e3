"""What a VM tells through Google's API: its host keys, and why it stopped."""

import time

from gpud.clouds.boot import host_keys_from_console, stop_record_from_console
from gpud.clouds.errors import Invalid, NotFound, Throttled
from gpud.clouds.gcp import wire
from gpud.clouds.gcp.api import Api
from gpud.clouds.gcp.naming import is_adopted, vm_path
from gpud.clouds.interface import Instance, StopRecord
from gpud.vm.common.host import STOP_ATTRIBUTE

_ATTRIBUTE_GAP_S = 10  # Google allows ten queries a minute for each VM


class GuestOutput:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._printed: dict[str, list[str]] = {}  # by instance, as last read
        self._published: dict[str, tuple[float, list[str] | None]] = {}  # with when they were read

    def host_keys(self, instance: Instance) -> list[str]:
        """The console comes first, as any program on the VM can write a guest attribute.

        Whoever asks again has found its keys wrong. Google's agent may have replaced them, so
        those that it has published are then added.
        """
        path = vm_path(instance.id)
        try:
            console = self._api.compute("get_serial_port_output", path, wire.Console)
        except (NotFound, Throttled):  # it is not running yet
            return self._published_keys(instance) or []
        except Invalid:
            published = self._published_keys(instance)
            if published is None and not is_adopted(instance.id, instance.tags):
                raise
            return published or []
        printed = host_keys_from_console(console.contents)
        earlier, self._printed[instance.id] = self._printed.get(instance.id), printed
        if printed and printed != earlier:
            return printed
        return list(dict.fromkeys([*printed, *(self._published_keys(instance) or ())]))

    def stop_record(self, instance: Instance) -> StopRecord | None:
        """Reads the record from a guest attribute, as a stopped VM has no serial output."""
        namespace, key = STOP_ATTRIBUTE.split("/")
        line = (self._attributes(instance, namespace) or {}).get(key, "")
        return stop_record_from_console(line, instance.tags.token)

    def _published_keys(self, instance: Instance) -> list[str] | None:
        read_at, keys = self._published.get(instance.id, (0, None))
        if not 0 <= time.time() - read_at < _ATTRIBUTE_GAP_S:
            found = self._attributes(instance, "hostkeys")
            keys = None if found is None else [f"{kind} {key}" for kind, key in found.items()]
            self._published[instance.id] = time.time(), keys
        return keys

    def _attributes(self, instance: Instance, namespace: str) -> dict[str, str] | None:
        """Reads guest attributes. Returns None if that is forbidden, as by a company's policy."""
        path, query = vm_path(instance.id), f"{namespace}/"
        try:
            found = self._api.compute(
                "get_guest_attributes", path, wire.Attributes, query_path=query
            )
        except NotFound:
            return {}
        except Invalid:
            return None
        return {each.key: each.value for each in found.query_value.items}
