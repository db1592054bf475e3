"""The methods that plan and ask for a machine."""

from msgspec.structs import replace

from gpud import api
from gpud.errors import GpudError, suggestion
from gpud.machines import intents, planning
from gpud.machines.boot_source import boot_source_of
from gpud.machines.handle import MachineHandle
from gpud.machines.reconciler import Reconciler
from gpud.machines.rpc.machines import catch_up
from gpud.machines.up_request import UpRequests
from gpud.machines.views import machine_view, plan_view
from gpud.runtime.methods import Login, SocketMethod
from gpud.util.logins import redacted


class LaunchApi:
    def __init__(self, up_requests: UpRequests, reconciler: Reconciler) -> None:
        self._up_requests = up_requests
        self._reconciler = reconciler
        self._services = reconciler.services

    # A plan with no filters most likely means an existing machine, whose record may be lost.
    @SocketMethod(creates=True, needs_records=lambda params: not params["options"].get("filters"))
    async def plan(self, login: Login, name: str, options: api.UpOptions) -> api.Plan:
        services = self._services
        if handle := self._reconciler.get(name):
            await catch_up([handle])
        request = self._up_requests.draft(name, options)
        notes: list[str] = []
        query = request.query
        if request.handle and request.is_resume:
            proposal = await planning.propose_resume(
                request.handle, request.query.requirements.max_price
            )
        else:
            accounts, notes = await planning.open_accounts(
                services, list(request.query.clouds), login
            )
            boot_source = boot_source_of(services, request.draft)
            query = boot_source.shape(replace(query, clouds=tuple(accounts)))
            proposal = await planning.propose_launch(services, query, boot_source, accounts)
            if request.draft.status.was_ready:
                notes.append("Its earlier disk is gone, so it starts with none of its files.")
            others = [each.machine.name for each in self._reconciler.everything()]
            if near := suggestion(name, [other for other in others if other != name], 0.7):
                notes.append(f"This is a new machine.{near}")
        if proposal.action != "none" and (
            no := services.budget_objection(request.draft, proposal.offer)
        ):
            raise GpudError(no)
        return plan_view(services, request.draft, query, proposal, notes)

    # If `up` outlived a Ctrl-C, it could run after the `cancel` that the client sends next.
    @SocketMethod(creates=True, ends_on_hang_up=True)
    async def up(
        self, login: Login, name: str, options: api.UpOptions, price: float, may_create: bool = True
    ) -> api.MachineView:
        request = self._up_requests.draft(name, options)
        accounts: dict[str, str] = {}
        if not request.is_resume:
            if not may_create:
                raise GpudError(f"{name} has just been removed. Run `gpud up` again for a new one.")
            accounts, _ = await planning.open_accounts(
                self._services, list(request.query.clouds), login
            )
            # Another client may have created the machine during that wait.
            request = self._up_requests.draft(name, options)

        handle = request.handle or MachineHandle(request.draft, self._services)
        intents.require_startable(handle)
        machine = handle.machine
        transfers = machine.spec.policy.push, machine.spec.policy.pull
        if request.handle is None or transfers != (
            request.draft.spec.policy.push,
            request.draft.spec.policy.pull,
        ):
            request.draft.spec.sync_login = redacted(login)
        machine.spec = request.draft.spec
        if request.is_resume and (place := machine.place_to_watch or machine.place):
            accounts = {place.cloud: place.account}
        if options.get("repin"):
            machine.launch.host_keys = ()
        intents.ask_up(handle, accounts, price, request.wait_s)
        if request.handle is None:
            self._reconciler.track(handle)
        return machine_view(handle)
