"""The methods that let the user's own SSH tools wake and reach the machines."""

from gpud import api
from gpud.errors import GpudError
from gpud.local.ssh_files import write_ssh_config
from gpud.machines import intents
from gpud.machines.model import Event
from gpud.machines.rpc import Api
from gpud.machines.views import machine_view
from gpud.runtime.methods import SocketMethod, always

_REFUSED_CONNECTION = "a program in the background, such as an editor, tried to connect"


class SshApi(Api):
    @SocketMethod()
    async def wake(self, name: str, price: float) -> api.MachineView | None:
        """Starts a machine without raising its accepted price, so small rises cannot add up."""
        handle = self._reconciler.named(name)
        machine = handle.machine
        place = machine.disk.place if machine.disk else machine.place_to_watch
        if machine.removing or place is None:
            raise GpudError(f"{name} has no disk to start from. Run `gpud up {name}`.")
        if price > machine.ceiling:
            return None
        machine.status.used = True  # Cancelling the start must not delete its disk.
        accounts = place.accounts
        intents.ask_up(handle, accounts, machine.spec.accepted_price, None, "a connection wakes it")
        return machine_view(handle)

    @SocketMethod(read_only=always)
    async def report_refused_connection(self, name: str) -> None:
        handle = self._reconciler.named(name)
        is_down = handle.machine.phase in ("stopping", "stopped", "parked")
        if is_down and not handle.machine.status.was_connection_refused:
            handle.machine.status.was_connection_refused = True
            advice = f"That does not wake it. To start it: gpud up {name}"
            handle.commit(Event("alert", f"{_REFUSED_CONNECTION}. {advice}"))

    @SocketMethod(read_only=always)
    async def write_ssh_config(self) -> None:
        write_ssh_config(self._services.home, self._reconciler)
