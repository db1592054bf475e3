"""The methods that plan and ask for a machine."""

from msgspec.structs import replace

from gpud import api
from gpud.errors import GpudError, suggestion
from gpud.machines import intents, planning
from gpud.machines.boot_source import boot_source_of
from gpud.machines.handle import MachineHandle
from gpud.machines.rpc import Api
from gpud.machines.rpc.machines import catch_up
from gpud.machines.up_request import draft_up
from gpud.machines.views import machine_view, plan_view
from gpud.runtime.methods import Login, SocketMethod
from gpud.util.logins import redacted


class LaunchApi(Api):
    # A plan with no filters most likely means an existing machine, whose record may be lost.
    @SocketMethod(creates=True, needs_records=lambda params: not params["options"].get("filters"))
    async def plan(self, login: Login, name: str, options: api.UpOptions) -> api.Plan:
        services = self._services
        if handle := self._reconciler.get(name):
            await catch_up([handle])
        request = draft_up(self._reconciler, name, options)
        notes: list[str] = []
        draft, query = request.draft, request.query
        if request.handle and draft.holds_a_disk:
            proposal = await planning.propose_resume(request.handle, query.requirements.max_price)
        else:
            accounts, notes = await planning.open_accounts(services, query.clouds, login)
            boot_source = boot_source_of(services, draft)
            query = boot_source.shape(replace(query, clouds=tuple(accounts)))
            proposal = await planning.propose_launch(services, query, boot_source, accounts)
            if draft.status.was_ready:
                notes.append("Its earlier disk is gone, so it starts with none of its files.")
            others = [each.machine.name for each in self._reconciler.everything()]
            if near := suggestion(name, [other for other in others if other != name], 0.7):
                notes.append(f"This is a new machine.{near}")
        if proposal.action != "none" and (no := services.budget_objection(draft, proposal.offer)):
            raise GpudError(no)
        return plan_view(services, draft, query, proposal, notes)

    # If `up` outlived a Ctrl-C, it could run after the `cancel` that the client sends next.
    @SocketMethod(creates=True, ends_on_hang_up=True)
    async def up(
        self, login: Login, name: str, options: api.UpOptions, price: float, may_create: bool = True
    ) -> api.MachineView:
        request = draft_up(self._reconciler, name, options)
        accounts: dict[str, str] = {}
        if not request.draft.holds_a_disk:
            if not may_create:
                raise GpudError(f"{name} has just been removed. Run `gpud up` again for a new one.")
            accounts, _ = await planning.open_accounts(self._services, request.query.clouds, login)
            # Another client may have created the machine during that wait.
            request = draft_up(self._reconciler, name, options)

        handle = request.handle or MachineHandle(request.draft, self._services)
        intents.require_startable(handle)
        machine, spec = handle.machine, request.draft.spec
        if request.handle is None or intents.transfers_differ(machine.spec.policy, spec.policy):
            spec.sync_login = redacted(login)
        machine.spec = spec
        if request.draft.holds_a_disk and (place := machine.place_to_watch or machine.place):
            accounts = place.accounts
        if options.get("repin"):
            machine.launch.host_keys = ()
        intents.ask_up(handle, accounts, price, request.wait_s)
        if request.handle is None:
            handle.is_made_here = True
            self._reconciler.track(handle)
        return machine_view(handle)
